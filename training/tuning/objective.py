"""The loss of a batch and its gradient: cross-entropy on replies, and divergence from the starting model.

Backpropagation is written out layer by layer. So frozen layers keep nothing, rematerialisation is a choice
of what to keep, and logits exist only for one chunk of target positions at a time.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from needle.model.params import Params
from needle.training.recipe import Recipe
from needle.training.tuning.devices import Devices
from needle.training.tuning.losses import cross_entropy, decision, divergence
from needle.training.tuning.methods import Method
from needle.training.tuning.packed_model import PackedModel
from needle.training.tuning.packing import TILE, Layout, Turn, joint_layout, pack_rounds, round_up
from needle.training.tuning.targets import Targets, target_chunks

Tape = list[tuple[int, Callable]]  # each tuned layer with its backward function

_LEAST_ANCHORED = 64  # tokens in the mean: in a step with only a few, each would otherwise swamp the gradient


class Outcome(NamedTuple):
    loss: jax.Array  # mean cross-entropy of the reply tokens
    divergence: jax.Array  # mean KL from the starting model, where turns have a reference
    gradients: Params
    tokens: int  # as computed: a shared prefix counts once


class Objective:
    def __init__(self, method: Method, frozen: Params, recipe: Recipe, devices: Devices, opening: int):
        """`opening` is the token that starts a call."""
        self._opening = opening
        self._frozen = devices.replicate(frozen)
        self._recipe = recipe
        self._devices = devices
        self._model = PackedModel(method, devices)
        self._take = jax.jit(devices.each(lambda _, inputs: inputs[0][inputs[1]]))
        loss = devices.each(partial(_chunk_loss, method, opening))

        def total(tuned: Params, x: jax.Array, frozen: Params, targets: Targets) -> jax.Array:
            return loss((frozen, tuned), (x, targets)).sum()

        self._head = jax.jit(jax.value_and_grad(total, (0, 1)))

    def __call__(self, tuned: Params, turns: Sequence[Turn]) -> Outcome:
        terms = self._weights(turns)
        totals: dict[str, Any] = dict.fromkeys(terms, 0.0)
        gradients: Params = {"vocabulary": None, "blocks": dict.fromkeys(tuned["blocks"])}
        tokens = 0
        for packs in pack_rounds(turns, self._recipe.pack_tokens, self._devices.count):
            layout = self._devices.split(joint_layout(packs))
            x, tape = self._forward(tuned, layout)
            dx: Any = None
            for term, weights in terms.items():
                for targets in map(self._devices.split, target_chunks(packs, weights)):
                    loss, head, spread = self._chunk(tuned["vocabulary"], x, targets)
                    totals[term] += loss
                    gradients["vocabulary"], dx = _sum(gradients["vocabulary"], head), _sum(dx, spread)
            self._backward(tuned, layout, tape, dx, gradients)
            tokens += sum(map(len, packs))
        return Outcome(
            totals["loss"], totals["divergence"] / (self._recipe.kl_weight or 1), gradients, tokens
        )

    def references(self, turns: Sequence[Turn]) -> dict[Turn, np.ndarray]:
        """The starting model's last hidden states at each turn's targets: [reply, D]."""
        states: dict[Turn, np.ndarray] = {}
        for packs in pack_rounds(turns, self._recipe.pack_tokens, self._devices.count):
            x, _ = self._forward({"vocabulary": {}, "blocks": {}}, self._devices.split(joint_layout(packs)))
            for pack, share in zip(packs, np.split(self._devices.gather(x), len(packs)), strict=True):
                states |= {turn: share[rows] for turn, rows in zip(pack.turns, pack.target_rows, strict=True)}
        return states

    def _forward(self, tuned: Params, layout: Layout) -> tuple[jax.Array, Tape]:
        """The last hidden states [T, D], and what the backward pass needs."""
        x = self._model.embed(layout, self._frozen["vocabulary"], tuned["vocabulary"])
        tape: Tape = []
        outgrown = len(x) > self._devices.count * round_up(self._recipe.pack_tokens, TILE)  # by a long prompt
        for layer, frozen in self._frozen["blocks"].items():
            block = partial(self._model.block, layout, frozen)
            if layer not in tuned["blocks"]:
                x = block({}, x)
            elif self._recipe.rematerialize or outgrown:
                tape.append((layer, partial(_recomputed, block, [tuned["blocks"][layer], x])))
                x = block(tuned["blocks"][layer], x)
            else:
                x, backward = jax.vjp(block, tuned["blocks"][layer], x)
                tape.append((layer, backward))
        return x, tape

    def _chunk(self, tuned: Params, x: jax.Array, targets: Targets) -> tuple[jax.Array, Params, jax.Array]:
        """The loss of `targets`, and its gradients for the vocabulary and for x [T, D]."""
        rows, spread = jax.vjp(lambda x: self._take((), (x, targets.rows)), x)
        loss, (head, drows) = self._head(tuned, rows, self._frozen["vocabulary"], targets)
        return loss, head, spread(drows)[0]

    def _backward(self, tuned: Params, layout: Layout, tape: Tape, dx: jax.Array, gradients: Params) -> None:
        """Add to `gradients`, freeing each layer's activations once they are used."""
        while tape:
            layer, backward = tape.pop()
            block, dx = backward(dx)
            gradients["blocks"][layer] = _sum(gradients["blocks"][layer], block)
        if tuned["vocabulary"]:
            embed = partial(self._model.embed, layout, self._frozen["vocabulary"])
            gradients["vocabulary"] = _sum(
                gradients["vocabulary"], *_recomputed(embed, [tuned["vocabulary"]], dx)
            )
        jax.block_until_ready(dx)  # or every round's activations would be queued at once

    def _weights(self, turns: Sequence[Turn]) -> dict[str, dict[Turn, np.ndarray]]:
        """Each target's weights, for the two terms."""
        taught = {turn: self._reply_weights(turn) for turn in turns if turn.reference is None}
        total = sum(weights.sum() for weights in taught.values())
        anchors = [turn for turn in turns if turn.reference is not None]
        pull = self._recipe.kl_weight / max(sum(turn.targets for turn in anchors), _LEAST_ANCHORED)
        return {
            "loss": {turn: weights / total for turn, weights in taught.items()},
            "divergence": {turn: np.full((turn.targets, 1), pull, np.float32) for turn in anchors},
        }

    def _reply_weights(self, turn: Turn) -> np.ndarray:
        """[reply, 1] for the tokens, and a second column if the choice to call has a loss of its own."""
        recipe, tokens = self._recipe, np.ones((turn.targets, 1), np.float32)
        if not (recipe.call_weight or recipe.no_call_weight):
            return tokens
        choice = np.zeros_like(tokens)
        choice[0] = recipe.call_weight if turn.ids[turn.start] == self._opening else recipe.no_call_weight
        return np.hstack([tokens, choice])


def _chunk_loss(
    method: Method, opening: int, params: tuple[Params, Params], inputs: tuple[jax.Array, Targets]
) -> jax.Array:
    x, (_, weights, wanted) = inputs
    logits = method.vocabulary(*params).logits(x)
    if wanted.ndim == 2:
        losses = [divergence(logits, method.vocabulary(params[0], {}).logits(jnp.asarray(wanted)))]
    elif weights.shape[1] == 2:
        losses = [cross_entropy(logits, wanted), decision(logits, jnp.asarray(wanted), opening)]
    else:
        losses = [cross_entropy(logits, wanted)]
    return (weights * jnp.stack(losses, axis=1)).sum()[None]


def _recomputed(function: Callable, inputs: list[Any], cotangent: jax.Array) -> Any:
    return jax.vjp(function, *inputs)[1](cotangent)


def _sum(total: Any, part: Any) -> Any:
    return part if total is None else _add(total, part)


@jax.jit(donate_argnums=0)
def _add(total: Any, part: Any) -> Any:
    return jax.tree.map(jnp.add, total, part)
