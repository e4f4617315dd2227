"""The cached forward pass over the new tokens of any number of sequences.

All new tokens are packed into one [T, D] array, so the weights are read once and no row is padding for
another. Attention then runs for each sequence against its own cache, in tiles of queries.

The compiled unit is part of one block, not the whole model. Every layer reuses it, so a new shape compiles
in a fraction of a second, and the number of tokens and the cache's size do not multiply each other's shapes.
Calls are dispatched asynchronously: nothing here waits for the device.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from needle.model.cache import KVCache, Layer
from needle.model.config import ModelConfig
from needle.model.decoder import Block, Vocabulary, attend, rope_rotation, split_heads
from needle.model.params import Params, bind

ROW_COUNTS = (2, 4, 8, 12, 16, 24, 32, 40, 48, 64, 96, 128, 160, 192, 224, 256)
MAX_ROWS = ROW_COUNTS[-1]
_TILE_SIZES = (2, 4, 8, 16, 32, 48, 64)


class Span(NamedTuple):
    """`length` consecutive rows that continue `cache` at `position`."""

    cache: KVCache
    position: int
    length: int


class _Tile(NamedTuple):
    cache: KVCache
    size: int
    place: jax.Array  # [3]: first row, position of that row, rows in use


def bucket(count: int, sizes: Sequence[int] = ROW_COUNTS) -> int:
    return next(size for size in sizes if size >= count)


def padded(values: Sequence[float], dtype: type = np.int32) -> np.ndarray:
    array: np.ndarray = np.zeros(bucket(len(values)), dtype)
    array[: len(values)] = values
    return array


def hidden_states(
    config: ModelConfig, params: Params, ids: jax.typing.ArrayLike, spans: list[Span]
) -> jax.Array:
    """Run `padded` ids [T] through every block, writing to the spans' caches. Returns [T, D]."""
    tiles = _tiles(spans)
    positions = padded([span.position + offset for span in spans for offset in range(span.length)])
    # Several tiles share a buffer of one fixed height, which keeps T out of attention's shapes.
    height = tiles[0].size if len(tiles) == 1 else MAX_ROWS + _TILE_SIZES[-1]
    x, rotation = _embed(config, params["vocabulary"], ids, positions)
    for layer in range(config.num_layers):
        block = params["blocks"][layer]
        heads = _project(config, height, block, x, rotation)
        for cache, size, place in tiles:
            heads, cache.layers[layer] = _attend(config, size, heads, cache.layers[layer], place)
        x = _finish(config, block, x, heads)
    return x


def logits_at(config: ModelConfig, params: Params, x: jax.Array, rows: Sequence[int]) -> jax.Array:
    """The output head is a large share of the weights, so it runs on the asked rows only. Returns [R, V]."""
    return _logits(config, params["vocabulary"], _take(x, padded(rows)))


def _tiles(spans: list[Span]) -> list[_Tile]:
    tiles, row = [], 0
    for cache, position, count in spans:
        for offset in range(0, count, _TILE_SIZES[-1]):
            used = min(count - offset, _TILE_SIZES[-1])
            size = bucket(used, _TILE_SIZES)
            cache.reserve(position + offset + size)
            tiles.append(
                _Tile(
                    cache, size, jax.device_put(np.array([row + offset, position + offset, used], np.int32))
                )
            )
        row += count
    return tiles


@partial(jax.jit, static_argnums=0)
def _embed(
    config: ModelConfig, params: Params, ids: jax.Array, positions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    return bind(Vocabulary, config, params).embed(ids), rope_rotation(positions, config)


@partial(jax.jit, static_argnums=(0, 1))
def _project(
    config: ModelConfig, height: int, params: Params, x: jax.Array, rotation: jax.Array
) -> jax.Array:
    """[T, D] -> queries, keys and values side by side [height, N + 2K, H]"""
    heads = jnp.concatenate(bind(Block, config, params).project(x, rotation), axis=1)
    return jnp.pad(heads, ((0, height - len(x)), (0, 0), (0, 0)))


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=(2, 3))
def _attend(
    config: ModelConfig, size: int, heads: jax.Array, layer: Layer, place: jax.Array
) -> tuple[jax.Array, Layer]:
    """Add one tile's keys and values to the cache, and overwrite its queries with what they attend to."""
    row, position, used = place
    queries, *new = split_heads(jax.lax.dynamic_slice_in_dim(heads, row, size), config)
    keys, values = (
        jax.lax.dynamic_update_slice_in_dim(old, rows.swapaxes(0, 1).astype(old.dtype), position, axis=1)
        for old, rows in zip(layer, new, strict=True)
    )
    offsets = jnp.arange(size)
    attended = attend(queries, keys, values, position + offsets[:, None] >= jnp.arange(keys.shape[1]))
    attended = jnp.where(offsets[:, None, None] < used, attended, queries)  # the rest are another tile's
    return jax.lax.dynamic_update_slice(heads, attended, (row, 0, 0)), (keys, values)


@partial(jax.jit, static_argnums=0)
def _finish(config: ModelConfig, params: Params, x: jax.Array, heads: jax.Array) -> jax.Array:
    return bind(Block, config, params).finish(x, heads[: len(x), : config.num_heads])


@jax.jit
def _take(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x[rows]


@partial(jax.jit, static_argnums=0)
def _logits(config: ModelConfig, params: Params, x: jax.Array) -> jax.Array:
    return bind(Vocabulary, config, params).logits(x)
