"""An adapter that the engine applies to some rows of a step, beside weights that stay as they are.

The base and any number of adapters can then share one copy of the weights, even within one forward pass.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from needle.model.engine.buckets import padded
from needle.model.engine.cache import PrefixStore
from needle.model.files.adapter import Adapter
from needle.model.files.config import ModelConfig
from needle.model.files.names import linear_modules
from needle.model.params import Params


class UnmergedAdapter:
    def __init__(self, adapter: Adapter, config: ModelConfig):
        self.prefixes = PrefixStore()  # keys and values depend on the adapter, so each has its own
        blocks: Params = {}
        for module in linear_modules(config):
            parts = [(rows, adapter[name]) for name, rows in module.parts if name in adapter]
            if not parts:
                continue
            # The parts of a fused matrix become one pair of factors, whose second is block-diagonal.
            down = np.vstack([factors.down for _, factors in parts])  # [ranks, in]
            up = np.zeros((module.leaves["weight"].shape[0], len(down)), np.float32)  # [out, ranks]
            column = 0
            for rows, factors in parts:
                up[rows, column : column + len(factors.down)] = factors.scale * factors.up
                column += len(factors.down)
            blocks.setdefault(module.layer, {})[module.name] = (down, np.ascontiguousarray(up.T))
        self.blocks: dict[int, Params] = jax.device_put(blocks)


class Change(NamedTuple):
    """What one adapter changes in one block."""

    factors: Params  # by the linear layer's name: [ranks, in] and [ranks, out]
    gate: jax.Array  # [T, 1]: 1 for the rows that use the adapter, and 0 for the others


class StepAdapters:
    def __init__(self, of_rows: Sequence[UnmergedAdapter | None]):
        self._gates = {
            adapter: jax.device_put(padded([each is adapter for each in of_rows], np.float32)[:, None])
            for adapter in dict.fromkeys(of_rows)
            if adapter
        }

    def changes(self, layer: int) -> tuple[Change, ...]:
        gates = self._gates.items()
        return tuple(Change(each.blocks[layer], gate) for each, gate in gates if layer in each.blocks)
