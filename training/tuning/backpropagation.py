"""Run a packed batch through the model, and backpropagate any loss that is computed from its logits.

Backpropagation is written out layer by layer to bound memory. Frozen layers store no activations, tuned
layers can be recomputed, and logits exist for only one chunk of reply tokens at a time.

Shapes: T rows of a pack, R reply tokens of a chunk, D the hidden size, V the vocabulary.
"""

from collections.abc import Mapping, Sequence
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
    is compiled, so pass the same one at every step. No turn may be in two terms of one pass.
    """

    function: TokenFunction
    inputs: Mapping[TokenizedTurn, Any]  # for each turn, a tree of arrays [reply, ...]


@dataclass
class Round:
    """One pack for each device. Several passes over it compute the frozen layers at the bottom only once."""

    packs: list[Pack]
    layout: PackLayout  # on the devices
    lower_states: jax.Array | None = None  # [T, D]: the input of the lowest tuned layer
    recorded: tuple[jax.Array, Tape] | None = None  # a forward pass that the backward pass can use

    @property
    def turns(self) -> set[TokenizedTurn]:
        return {turn for pack in self.packs for turn in pack.turns}


class TrainableModel:
    """The frozen weights on the devices, and the forward and backward passes over rounds of packs."""

    def __init__(self, method: Method, frozen: Params, recipe: Recipe, devices: DeviceMesh):
        self.method, self.frozen, self.devices = method, frozen, devices
        self._replicated = devices.replicate(frozen)
        self._pack_tokens, self._rematerialize = recipe.pack_tokens, recipe.rematerialize
        self._layers = packed_model(method, devices)
        self._split = partial(pack_rounds, pack_tokens=self._pack_tokens, devices=devices.count)
        self._lower = LowerStates(self._split, self._gathered_lower_states, method.config.hidden_size)
        self._trim_memory = MemoryTrimmer(slack=2**28)

    def pack(self, turns: Sequence[TokenizedTurn]) -> list[Round]:
        return [Round(packs, self.devices.split(joint_layout(packs))) for packs in self._split(turns)]

    def expect_again(self, turns: Sequence[TokenizedTurn]) -> None:
        """Several steps will have these turns, so the frozen layers should compute them only once."""
        if self.method.frozen_layers:
            self._lower.keep(turns)

    def starting_states(
        self, turns: Sequence[TokenizedTurn], rounds: Sequence[Round] = ()
    ) -> dict[TokenizedTurn, np.ndarray]:
        """The starting model's last hidden states [reply, D], which are far smaller than its logits.

        If the turns are packed already, with or without others, pass their `rounds`.
        """
        states: dict[TokenizedTurn, np.ndarray] = {}
        for current in (each for each in rounds or self.pack(turns) if each.turns.intersection(turns)):
            shares = np.split(self.devices.gather(self._forward(UNTUNED, current)[0]), len(current.packs))
            for pack, share in zip(current.packs, shares, strict=True):
                states |= {turn: share[rows] for turn, rows in zip(pack.turns, pack.reply_rows, strict=True)}
        return states

    def forward(self, tuned: Params, current: Round, term: TokenTerm) -> TurnValues:
        """The term's values in one round, whose activations are then in `current.recorded`."""
        x, _ = current.recorded = self._forward(tuned, current, record=True)
        head = partial(self._layers.head, term.function, tuned["vocabulary"])
        chunks = map(self.devices.split, reply_chunks(current.packs, term.inputs))
        parts = [head(self._layers.select(each, x), self._replicated["vocabulary"], each) for each in chunks]
        return self._turn_values(current.packs, term, parts)

    def backward(
        self, tuned: Params, current: Round, terms: Sequence[TokenTerm], gradients: Params
    ) -> TurnValues:
        """Add the gradient of each term's "loss" in one round to `gradients`, and return the values."""
        x, tape = current.recorded or self._forward(tuned, current, record=True)
        current.lower_states = current.recorded = None
        dx: Any = None
        values: TurnValues = {}
        for term in terms:
            parts = []
            for chunk in map(self.devices.split, reply_chunks(current.packs, term.inputs)):
                rows, scatter = jax.vjp(partial(self._layers.select, chunk), x)
                (dhead, drows), part = self._layers.head_gradients(
                    term.function, tuned["vocabulary"], rows, self._replicated["vocabulary"], chunk
                )
                parts.append(part)
                gradients["vocabulary"] = _accumulate(gradients.get("vocabulary"), dhead)
                dx = _accumulate(dx, *scatter(drows))
            values |= self._turn_values(current.packs, term, parts)
        self._backward(tuned, current.layout, tape, dx, gradients)
        self._trim_memory()
        return values

    def _turn_values(self, packs: list[Pack], term: TokenTerm, parts: list[Any]) -> TurnValues:
        """`parts` has the values of each chunk, in the layout of `reply_chunks`."""
        if not parts:
            return {}
        shares = jax.tree.map(lambda array: self.devices.gather(array).reshape(len(packs), -1), parts)
        joined, values = jax.tree.map(lambda *each: np.hstack(each), *shares), {}  # [devices, tokens] each
        for device, pack in enumerate(packs):
            end = 0
            for turn in filter(term.inputs.__contains__, pack.turns):
                start, end = end, end + turn.reply_length
                values[turn] = {name: array[device, start:end] for name, array in joined.items()}
        return values

    def _forward(self, tuned: Params, current: Round, record: bool = False) -> tuple[jax.Array, Tape]:
        """The last hidden states [T, D], and with `record`, what the backward pass needs."""
        lowest, layout = self.method.frozen_layers, current.layout
        if (x := current.lower_states) is None:
            if self._lower.has_any(current.packs):
                x = self.devices.split(self._lower.of(current.packs, len(layout.ids) // self.devices.count))
            else:
                x = self._lower_states(tuned, layout)
            current.lower_states = x if lowest else None
        # One long prompt can make a pack larger than the recipe allows for.
        oversized = len(x) > self.devices.count * round_up(self._pack_tokens, TILE)
        stored: Stored = "input" if self._rematerialize or oversized else "activations"
        layers = range(lowest, self.method.config.num_layers)
        return self._layers.run(layers, layout, (self._replicated, tuned), x, stored if record else None)

    def _lower_states(self, tuned: Params, layout: PackLayout) -> jax.Array:
        x = self._layers.embed(layout, self._replicated["vocabulary"], tuned["vocabulary"])
        return self._layers.run(range(self.method.frozen_layers), layout, (self._replicated, UNTUNED), x)[0]

    def _gathered_lower_states(self, packs: list[Pack]) -> np.ndarray:
        x = self._lower_states(UNTUNED, self.devices.split(joint_layout(packs)))
        return self.devices.gather(x).reshape(len(packs), -1, x.shape[1])

    def _backward(self, tuned: Params, layout: PackLayout, tape: Tape, dx: Any, gradients: Params) -> None:
        """Each layer's activations are freed as soon as they have been used."""
        blocks = gradients.setdefault("blocks", {})
        while tape:
            layer, backward = tape.pop()
            dblock, dx = backward(dx)
            blocks[layer] = _accumulate(blocks.get(layer), dblock)
        if tuned["vocabulary"]:
            embed = partial(self._layers.embed, layout, self._replicated["vocabulary"])
            [dembedding] = jax.vjp(embed, tuned["vocabulary"])[1](dx)
            gradients["vocabulary"] = _accumulate(gradients["vocabulary"], dembedding)
        jax.block_until_ready(dx)  # otherwise JAX would queue every round's activations at once


def _accumulate(total: Any, part: Any) -> Any:
    return part if total is None else add_into(total, part)
