"""The loss of a batch and its gradient: cross-entropy on replies, and divergence from the starting model.

Backpropagation is written out layer by layer. So frozen layers keep nothing, rematerialisation is a choice
of what to keep, and logits exist only for one chunk of target positions at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from needle.model.params import Params
from needle.training.recipe import Recipe
from needle.training.tuning.devices import Devices
from needle.training.tuning.losses import cross_entropy, divergence
from needle.training.tuning.methods import Method
from needle.training.tuning.packed_model import PackedModel
from needle.training.tuning.packing import CHUNK, Layout, Pack, Turn, joint_layout, pack_rounds, round_up

_LEAST_ANCHORED = 64  # tokens in the mean: in a step with only a few, each would otherwise swamp the gradient


class Targets(NamedTuple):
    rows: np.ndarray  # [CHUNK]
    weights: np.ndarray  # [CHUNK], 0 on padding
    wanted: np.ndarray  # token ids [CHUNK], or reference states [CHUNK, D]


class Outcome(NamedTuple):
    loss: jax.Array  # mean cross-entropy of the reply tokens
    divergence: jax.Array  # mean KL from the starting model, where turns have a reference
    gradients: Params
    tokens: int  # as computed: a shared prefix counts once


class Objective:
    def __init__(self, method: Method, frozen: Params, recipe: Recipe, devices: Devices):
        self._frozen = devices.replicate(frozen)
        self._recipe = recipe
        self._devices = devices
        self._model = PackedModel(method, devices)
        self._take = jax.jit(devices.each(lambda _, inputs: inputs[0][inputs[1]]))
        loss = devices.each(partial(_chunk_loss, method))

        def total(tuned: Params, x: jax.Array, frozen: Params, targets: Targets) -> jax.Array:
            return loss((frozen, tuned), (x, targets)).sum()

        self._head = jax.jit(jax.value_and_grad(total, (0, 1)))

    def __call__(self, tuned: Params, turns: Sequence[Turn]) -> Outcome:
        kl_weight = self._recipe.kl_weight
        taught = sum(
            turn.targets + self._recipe.decision_weight - 1 for turn in turns if turn.reference is None
        )
        anchored = sum(turn.targets for turn in turns if turn.reference is not None)
        scales = {False: 1 / max(taught, 1e-9), True: kl_weight / max(anchored, _LEAST_ANCHORED)}
        losses: dict[bool, Any] = {False: 0.0, True: 0.0}
        gradients: Params = {"vocabulary": None, "blocks": dict.fromkeys(tuned["blocks"])}
        tokens = 0
        for packs in pack_rounds(turns, self._recipe.pack_tokens, self._devices.count):
            layout = self._devices.split(joint_layout(packs))
            x, tape = self._forward(tuned, layout)
            dx = None
            for is_anchor, scale in scales.items():
                for targets in self._devices.split(list(self._chunks(packs, is_anchor, scale))):
                    rows, spread = jax.vjp(lambda x, rows=targets.rows: self._take((), (x, rows)), x)
                    loss, (head, drows) = self._head(
                        tuned["vocabulary"], rows, self._frozen["vocabulary"], targets
                    )
                    losses[is_anchor] += loss
                    gradients["vocabulary"], dx = (
                        _sum(gradients["vocabulary"], head),
                        _sum(dx, *spread(drows)),
                    )
            while tape:
                layer, backward = tape.pop()
                block, dx = backward(dx)
                gradients["blocks"][layer] = _sum(gradients["blocks"][layer], block)
            if tuned["vocabulary"]:
                _, backward = jax.vjp(
                    partial(self._model.embed, layout, self._frozen["vocabulary"]), tuned["vocabulary"]
                )
                gradients["vocabulary"] = _sum(gradients["vocabulary"], *backward(dx))
            jax.block_until_ready(dx)  # or every round's activations would be queued at once
            tokens += sum(map(len, packs))
        return Outcome(losses[False], losses[True] / (kl_weight or 1), gradients, tokens)

    def references(self, turns: Sequence[Turn]) -> dict[Turn, np.ndarray]:
        """The starting model's last hidden states at each turn's targets: [reply, D]."""
        states: dict[Turn, np.ndarray] = {}
        for packs in pack_rounds(turns, self._recipe.pack_tokens, self._devices.count):
            x, _ = self._forward({"vocabulary": {}, "blocks": {}}, self._devices.split(joint_layout(packs)))
            for pack, share in zip(packs, np.split(self._devices.gather(x), len(packs)), strict=True):
                states |= {turn: share[rows] for turn, rows in zip(pack.turns, pack.target_rows, strict=True)}
        return states

    def _forward(self, tuned: Params, layout: Layout) -> tuple[jax.Array, list[tuple[int, Callable]]]:
        """The last hidden states [T, D], and the backward function of each tuned layer."""
        x = self._model.embed(layout, self._frozen["vocabulary"], tuned["vocabulary"])
        tape: list[tuple[int, Callable]] = []
        for layer, frozen in self._frozen["blocks"].items():
            block = partial(self._model.block, layout, frozen)
            if layer not in tuned["blocks"]:
                x = block({}, x)
            elif self._recipe.rematerialize:
                tape.append((layer, partial(_recomputed, block, tuned["blocks"][layer], x)))
                x = block(tuned["blocks"][layer], x)
            else:
                x, backward = jax.vjp(block, tuned["blocks"][layer], x)
                tape.append((layer, backward))
        return x, tape

    def _chunks(self, packs: list[Pack], is_anchor: bool, scale: float) -> Iterator[Targets]:
        """The round's targets of one kind, each chunk with every device's share."""
        shares = [
            [
                self._targets(turn, rows, scale)
                for turn, rows in zip(pack.turns, pack.target_rows, strict=True)
                if (turn.reference is not None) == is_anchor
            ]
            for pack in packs
        ]
        if not any(shares):
            return
        size = round_up(max(sum(len(each.rows) for each in share) for share in shares), CHUNK)
        blank = jax.tree.map(lambda a: np.zeros((size, *a.shape[1:]), a.dtype), next(filter(None, shares))[0])
        padded = [jax.tree.map(lambda *parts: np.concatenate(parts), *share, blank) for share in shares]
        for first in range(0, size, CHUNK):
            yield Targets(
                *(np.concatenate([a[first : first + CHUNK] for a in f]) for f in zip(*padded, strict=True))
            )

    def _targets(self, turn: Turn, rows: np.ndarray, scale: float) -> Targets:
        weights = np.full(len(rows), scale, np.float32)
        if turn.reference is not None:
            return Targets(rows, weights, turn.reference)
        weights[0] *= self._recipe.decision_weight
        return Targets(rows, weights, turn.ids[turn.start :])


def _chunk_loss(
    method: Method, params: tuple[Params, Params], inputs: tuple[jax.Array, Targets]
) -> jax.Array:
    x, (_, weights, wanted) = inputs
    logits = method.vocabulary(*params).logits(x)
    if wanted.ndim == 1:
        losses = cross_entropy(logits, wanted)
    else:
        losses = divergence(logits, method.vocabulary(params[0], {}).logits(jnp.asarray(wanted)))
    return (weights * losses).sum(keepdims=True)


def _recomputed(block: Callable, tuned: Params, x: jax.Array, cotangent: jax.Array) -> Any:
    return jax.vjp(block, tuned, x)[1](cotangent)


def _sum(total: Any, part: Any) -> Any:
    return part if total is None else _add(total, part)


@jax.jit(donate_argnums=0)
def _add(total: Any, part: Any) -> Any:
    return jax.tree.map(jnp.add, total, part)
