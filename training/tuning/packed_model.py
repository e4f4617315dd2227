"""The decoder's own blocks run over a pack. As in serving, the compiled unit is part of one block.

Shapes are those of `needle.model.decoder` and `packing`, for one device.
"""

from functools import partial

import jax
import jax.numpy as jnp

from needle.model.config import ModelConfig
from needle.model.decoder import attend, rope_rotation
from needle.model.params import Params
from needle.training.tuning.devices import Devices
from needle.training.tuning.methods import Method
from needle.training.tuning.packing import TILE, Layout

Heads = tuple[jax.Array, jax.Array, jax.Array]
Pair = tuple[Params, Params]  # one module's frozen and tuned parameters


class PackedModel:
    def __init__(self, method: Method, devices: Devices):
        self._embed = jax.jit(devices.each(partial(_embed, method)))
        self._project = jax.jit(devices.each(partial(_project, method)))
        self._attend = jax.jit(devices.each(partial(_attend, method.config)))
        self._finish = jax.jit(devices.each(partial(_finish, method)))

    def embed(self, layout: Layout, frozen: Params, tuned: Params) -> jax.Array:
        return self._embed((frozen, tuned), layout.ids)

    def block(self, layout: Layout, frozen: Params, tuned: Params, x: jax.Array) -> jax.Array:
        """[T, D] -> [T, D]"""
        heads = self._project((frozen, tuned), (x, layout.positions))
        return self._finish((frozen, tuned), (x, self._attend((), (heads, layout.ends, layout.ancestors))))


def _embed(method: Method, params: Pair, ids: jax.Array) -> jax.Array:
    return method.vocabulary(*params).embed(ids)


def _project(method: Method, params: Pair, inputs: tuple[jax.Array, jax.Array]) -> Heads:
    x, positions = inputs
    return method.block(*params).project(x, rope_rotation(positions, method.config))


def _finish(method: Method, params: Pair, inputs: tuple[jax.Array, jax.Array]) -> jax.Array:
    return method.block(*params).finish(*inputs)


def _attend(config: ModelConfig, _: tuple[()], inputs: tuple[Heads, jax.Array, jax.Array]) -> jax.Array:
    """A tile attends to its ancestors and itself, so the cost grows with T and not with its square."""
    (queries, keys, values), ends, ancestors = inputs

    @jax.checkpoint  # the scores are many times larger than anything else that a layer keeps
    def tile(inputs: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
        tile_queries, rows, above = inputs
        seen = jnp.concatenate([above, rows])
        visible = (seen >= 0) & (seen <= rows[:, None]) & (rows[:, None] < ends[seen])
        tile_keys, tile_values = (
            a[seen].swapaxes(0, 1).astype(config.attention_dtype) for a in (keys, values)
        )
        return attend(tile_queries, tile_keys, tile_values, visible)

    rows = jnp.arange(len(queries)).reshape(-1, TILE)
    tiles = queries.reshape(-1, TILE, *queries.shape[1:])
    return jax.lax.map(tile, (tiles, rows, ancestors)).reshape(queries.shape)
