"""Run a packed batch through the model, and backpropagate any loss that is computed from its logits.

Backpropagation is written out layer by layer to bound memory. Frozen layers store no activations, tuned
layers can be recomputed, and logits exist for only one chunk of reply tokens at a time.

Shapes: T rows of a pack, R reply tokens of a chunk, D the hidden size, V the vocabulary.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from needle.model.engine.allocator import MemoryTrimmer
from needle.model.params import Params
from needle.training.tuning.devices import DeviceMesh
from needle.training.tuning.lower_states import LowerStates
from needle.training.tuning.methods import Method
from needle.training.tuning.packed_model import Stored, Tape, TokenFunction, add_into, packed_model
from needle.training.tuning.packing import (
    TILE,
    Pack,
    PackLayout,
    joint_layout,
    pack_rounds,
    reply_chunks,
    round_up,
)
from needle.training.tuning.recipe import Recipe
from needle.training.tuning.rows import TokenizedTurn

UNTUNED: Params = {"vocabulary": {}, "blocks": {}}  # as `tuned`, this gives the starting model

TurnValues = dict[TokenizedTurn, dict[str, np.ndarray]]  # for each turn, named arrays [reply]


class TokenTerm(NamedTuple):
    """Values to compute at every reply token of some turns.

    `function(logits, inputs, starting_head)` returns named arrays [R], and the one named "loss" is
    differentiated. `starting_head` turns the starting model's hidden states into its logits. The function
    is compiled, so pass the same one at every step.
    """

    function: TokenFunction
    inputs: Mapping[TokenizedTurn, Any]  # for each turn, a tree of arrays [reply, ...]


@dataclass
class Round:
    """One pack for each device. Several passes over it compute the frozen layers at the bottom only once."""

    packs: list[Pack]
    lower_states: jax.Array | None = None  # [T, D]: the input of the lowest tuned layer
    recorded: tuple[jax.Array, Tape] | None = None  # a forward pass that the backward pass can use


class TrainableModel:
    """The frozen weights on the devices, and the forward and backward passes over one round of packs."""

    def __init__(self, method: Method, frozen: Params, recipe: Recipe, devices: DeviceMesh):
        self.method, self.frozen, self.devices = method, frozen, devices
        self._replicated = devices.replicate(frozen)
        self._pack_tokens, self._rematerialize = recipe.pack_tokens, recipe.rematerialize
        self._layers = packed_model(method, devices)
        self._split = partial(pack_rounds, pack_tokens=self._pack_tokens, devices=devices.count)
        self._lower = LowerStates(self._split, self._gathered_lower_states, method.config.hidden_size)
        self._trim_memory = MemoryTrimmer(slack=2**28)

    def pack(self, turns: Sequence[TokenizedTurn]) -> list[Round]:
        return list(map(Round, self._split(turns)))

    def expect_again(self, turns: Sequence[TokenizedTurn]) -> None:
        """Several steps will have these turns, so the frozen layers should compute them only once."""
        if self.method.frozen_layers:
            self._lower.keep(turns)

    def starting_states(self, turns: Sequence[TokenizedTurn]) -> dict[TokenizedTurn, np.ndarray]:
        """The starting model's last hidden states [reply, D], which are far smaller than its logits."""
        return dict(pair for each in self.pack(turns) for pair in self.starting_round(each))

    def starting_round(self, current: Round) -> Iterator[tuple[TokenizedTurn, np.ndarray]]:
        packs = current.packs
        x = self._forward(UNTUNED, current, self.devices.split(joint_layout(packs)))
        for pack, share in zip(packs, np.split(self.devices.gather(x), len(packs)), strict=True):
            yield from ((turn, share[rows]) for turn, rows in zip(pack.turns, pack.reply_rows, strict=True))

    def evaluate_round(self, tuned: Params, current: Round, term: TokenTerm, record: bool) -> TurnValues:
        """The term's values for its turns in the round. `record` keeps the activations."""
        chunks = list(map(self.devices.split, reply_chunks(current.packs, term.inputs)))
        if not chunks:
            return {}
        tape: Tape = []
        x = self._forward(
            tuned, current, self.devices.split(joint_layout(current.packs)), tape if record else None
        )
        current.recorded = (x, tape) if record else None
        head, frozen = (
            partial(self._layers.head, term.function, tuned["vocabulary"]),
            self._replicated["vocabulary"],
        )
        parts = [head(self._layers.select(chunk, x), frozen, chunk) for chunk in chunks]
        return self._turn_values(current.packs, term, parts)

    def backpropagate_round(
        self, tuned: Params, current: Round, terms: Sequence[TokenTerm], gradients: Params
    ) -> list[TurnValues]:
        """Add the round's gradients to `gradients`. Returns each term's values for its turns in the round."""
        packs = current.packs
        layout, frozen = self.devices.split(joint_layout(packs)), self._replicated["vocabulary"]
        tape: Tape = []
        x, tape = current.recorded or (self._forward(tuned, current, layout, tape), tape)
        current.lower_states = current.recorded = None
        dx: Any = None
        parts: list[list[dict[str, jax.Array]]] = [[] for _ in terms]
        for (function, inputs), computed in zip(terms, parts, strict=True):
            for chunk in map(self.devices.split, reply_chunks(packs, inputs)):
                rows, scatter = jax.vjp(partial(self._layers.select, chunk), x)
                (dhead, drows), values = self._layers.head_gradients(
                    function, tuned["vocabulary"], rows, frozen, chunk
                )
                computed.append(values)
                gradients["vocabulary"] = _accumulate(gradients["vocabulary"], dhead)
                dx = _accumulate(dx, *scatter(drows))
        if dx is not None:
            self._backward(tuned, layout, tape, dx, gradients)
        self._trim_memory()
        return [self._turn_values(packs, term, computed) for term, computed in zip(terms, parts, strict=True)]

    def _turn_values(
        self, packs: list[Pack], term: TokenTerm, parts: list[dict[str, jax.Array]]
    ) -> TurnValues:
        """`parts` has the values of each chunk, in the layout of `reply_chunks`."""

        def joined(*arrays: jax.Array) -> np.ndarray:
            return np.concatenate(
                [self.devices.gather(each).reshape(len(packs), -1) for each in arrays], axis=1
            )

        named, values = jax.tree.map(joined, *parts) if parts else {}, {}  # [devices, reply tokens] each
        for device, pack in enumerate(packs):
            end = 0
            for turn in filter(term.inputs.__contains__, pack.turns):
                start, end = end, end + turn.reply_length
                values[turn] = {name: array[device, start:end] for name, array in named.items()}
        return values

    def _forward(
        self, tuned: Params, current: Round, layout: PackLayout, tape: Tape | None = None
    ) -> jax.Array:
        """The last hidden states [T, D]. What the backward pass needs is appended to `tape`, if given."""
        lowest = self.method.frozen_layers
        if (x := current.lower_states) is None:
            if self._lower.has_any(current.packs):
                x = self.devices.split(self._lower.of(current.packs, len(layout.ids) // self.devices.count))
            else:
                x = self._lower_states(tuned, layout)
            current.lower_states = x if lowest else None
        # One long prompt can make a pack larger than the recipe allows for.
        oversized = len(x) > self.devices.count * round_up(self._pack_tokens, TILE)
        stored: Stored = (
            None if tape is None else "input" if self._rematerialize or oversized else "activations"
        )
        layers = range(lowest, self.method.config.num_layers)
        x, recorded = self._layers.run(layers, layout, self._replicated, tuned, x, stored)
        if tape is not None:
            tape += recorded
        return x

    def _lower_states(self, tuned: Params, layout: PackLayout) -> jax.Array:
        x = self._layers.embed(layout, self._replicated["vocabulary"], tuned["vocabulary"])
        return self._layers.run(range(self.method.frozen_layers), layout, self._replicated, UNTUNED, x)[0]

    def _gathered_lower_states(self, packs: list[Pack]) -> np.ndarray:
        x = self._lower_states(UNTUNED, self.devices.split(joint_layout(packs)))
        return self.devices.gather(x).reshape(len(packs), -1, x.shape[1])

    def _backward(self, tuned: Params, layout: PackLayout, tape: Tape, dx: Any, gradients: Params) -> None:
        """Each layer's activations are freed as soon as they have been used."""
        while tape:
            layer, backward = tape.pop()
            dblock, dx = backward(dx)
            gradients["blocks"][layer] = _accumulate(gradients["blocks"][layer], dblock)
        if tuned["vocabulary"]:
            embed = partial(self._layers.embed, layout, self._replicated["vocabulary"])
            [dembedding] = jax.vjp(embed, tuned["vocabulary"])[1](dx)
            gradients["vocabulary"] = _accumulate(gradients["vocabulary"], dembedding)
        jax.block_until_ready(dx)  # otherwise JAX would queue every round's activations at once


class PackedBatch:
    """One step's turns at the weights `tuned`. They are processed in rounds of one pack for each device."""

    def __init__(self, model: TrainableModel, tuned: Params, turns: Sequence[TokenizedTurn]):
        self.gradients: Params = {"vocabulary": None, "blocks": dict.fromkeys(tuned["blocks"])}
        self._model, self._tuned, self._rounds = model, tuned, model.pack(turns)

    @property
    def tokens(self) -> int:
        """The number of tokens that a forward pass computes, in which a shared prefix counts once."""
        return sum(len(pack) for each in self._rounds for pack in each.packs)

    def starting_states(self, turns: Sequence[TokenizedTurn]) -> dict[TokenizedTurn, np.ndarray]:
        """The starting model's last hidden states [reply, D] for some of the batch's turns."""
        wanted = set(turns)
        rounds = [each for each in self._rounds if any(wanted.intersection(p.turns) for p in each.packs)]
        return dict(pair for each in rounds for pair in self._model.starting_round(each))

    def forward(self, term: TokenTerm) -> TurnValues:
        """The term's values. Memory holds the activations of one round, so those of the largest are kept."""
        values: TurnValues = {}
        for each in self._rounds:
            values |= self._model.evaluate_round(self._tuned, each, term, record=each is self._rounds[-1])
        return values

    def backward(self, *terms: TokenTerm) -> list[TurnValues]:
        """Add the gradient of every term's "loss" to `gradients`, and return each term's values."""
        values: list[TurnValues] = [{} for _ in terms]
        for each in reversed(self._rounds):
            parts = self._model.backpropagate_round(self._tuned, each, terms, self.gradients)
            values = [earlier | part for earlier, part in zip(values, parts, strict=True)]
        return values


def _accumulate(total: Any, part: Any) -> Any:
    if total is None or part is None:
        return part if total is None else total
    return add_into(total, part)
