"""Attention within a pack, one pair of tiles at a time, as in FlashAttention.

A tile of queries visits only the tiles that hold its own tokens or their ancestors, and in a sliding-window
layer only those that its window reaches. The scores are never stored, so the backward pass computes them
again.

Shapes: T rows in tiles of TILE, N query heads, K key and value heads, G = N / K, H the head size.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from needle.model.decoder import Heads
from needle.model.engine.attention import attend_part
from needle.model.engine.products import float_product
from needle.training.tuning.packing import TILE

_by_rows = jax.vmap(float_product)  # [K, A, B] and [K, C, B] -> [K, A, C]
_by_columns = jax.vmap(partial(float_product, axis=0))  # [K, A, B] and [K, B, C] -> [K, A, C]


class Window(NamedTuple):
    """A row sees only the `size` positions that end with its own."""

    size: int
    positions: jax.Array  # [T]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def attend_in_pack(dtype: str, heads: Heads, ends: jax.Array, window: Window | None = None) -> jax.Array:
    """Row i attends to row j when j <= i < ends[j]. Products are taken in `dtype`. Returns [T, N, H]."""
    return _forward(dtype, heads, ends, window)[0]


def _forward(dtype: str, heads: Heads, ends: jax.Array, window: Window | None) -> tuple[jax.Array, Any]:
    queries = _tiles(heads[0]).astype(dtype)  # [tiles, TILE, N, H]
    keys, values = (_tiles(array).swapaxes(1, 2).astype(dtype) for array in heads[1:])  # [tiles, K, TILE, H]

    def one_tile(tile: jax.Array) -> tuple[jax.Array, jax.Array]:
        def add(other: jax.Array, visible: jax.Array, so_far: Any) -> Any:
            mixed, mass = so_far
            new, new_mass = attend_part(
                queries[tile].astype(jnp.float32), keys[other], values[other], visible
            )
            total = jnp.logaddexp(mass, new_mass)
            return mixed * jnp.exp(mass - total) + new * jnp.exp(new_mass - total), total

        empty = jnp.zeros(queries.shape[1:]), jnp.full((*queries.shape[1:3], 1), -1e30)
        return _over_visible_tiles(tile, ends, window, add, empty)

    attended, mass = jax.lax.map(one_tile, jnp.arange(len(queries)))
    return attended.reshape(heads[0].shape), (queries, keys, values, ends, window, attended, mass)


def _backward(dtype: str, saved: Any, cotangent: jax.Array) -> tuple[Heads, None, None]:
    queries, keys, values, ends, window, attended, mass = saved
    groups, head_size = keys.shape[1], keys.shape[3]

    def grouped(array: jax.Array) -> jax.Array:
        """[TILE, N, X] -> [K, G * TILE, X]"""
        return array.swapaxes(0, 1).reshape(groups, -1, array.shape[-1])

    def one_tile(totals: Any, inputs: Any) -> tuple[Any, jax.Array]:
        tile, *arrays = inputs
        query, output, doutput, log_total = (grouped(array).astype(jnp.float32) for array in arrays)
        expected = (output * doutput).sum(-1, keepdims=True)
        # The gradients of keys and values are summed transposed, so that the scores are never transposed.
        # The barrier keeps XLA from folding these copies into the products, where it has no bfloat16 kernel.
        query_columns, doutput_columns = jax.lax.optimization_barrier(
            (query.swapaxes(1, 2).astype(dtype), doutput.swapaxes(1, 2).astype(dtype))
        )

        def add(other: jax.Array, visible: jax.Array, so_far: Any) -> Any:
            dquery, dkeys, dvalues = so_far
            mask = jnp.tile(jnp.where(visible, 0, -1e30), (query.shape[1] // TILE, 1))
            shares = jnp.exp(_by_rows(query, keys[other]) + mask - log_total)  # [K, G * TILE, TILE]
            dscores = shares * (_by_rows(doutput, values[other]) - expected)
            return (
                dquery + _by_columns(dscores, keys[other]),
                dkeys.at[other].add(_by_columns(query_columns.astype(jnp.float32), dscores.astype(dtype))),
                dvalues.at[other].add(_by_columns(doutput_columns.astype(jnp.float32), shares.astype(dtype))),
            )

        dquery, *totals = _over_visible_tiles(tile, ends, window, add, (jnp.zeros_like(query), *totals))
        return totals, dquery.reshape(-1, TILE, head_size).swapaxes(0, 1)

    zeros = [jnp.zeros((len(keys), groups, head_size, TILE))] * 2
    inputs = jnp.arange(len(keys)), queries, attended, _tiles(cotangent), mass
    totals, dqueries = jax.lax.scan(one_tile, zeros, inputs)
    dkeys, dvalues = (total.transpose(0, 3, 1, 2).reshape(-1, groups, head_size) for total in totals)
    return (dqueries.reshape(cotangent.shape), dkeys, dvalues), None, None


attend_in_pack.defvjp(_forward, _backward)


def _over_visible_tiles(
    tile: jax.Array, ends: jax.Array, window: Window | None, add: Callable[..., Any], start: Any
) -> Any:
    """Folds `add(other tile, visible [TILE, TILE], so far)` over the tiles that `tile` can see."""
    tiled_ends, offsets = _tiles(ends), jnp.arange(TILE)
    is_seen = (jnp.arange(len(tiled_ends)) <= tile) & (tiled_ends.max(axis=1) > tile * TILE)
    if window is not None:
        positions = _tiles(window.positions)
        too_early = positions[tile][:, None] - window.size  # [TILE, 1]: the last position that a row misses
        is_seen &= positions.max(axis=1) > too_early.min()
    (seen,) = jnp.nonzero(is_seen, size=len(is_seen))
    rows = (tile * TILE + offsets)[:, None]

    def visit(index: jax.Array, so_far: Any) -> Any:
        other = seen[index]
        visible = (other * TILE + offsets <= rows) & (rows < tiled_ends[other])
        return add(other, visible if window is None else visible & (positions[other] > too_early), so_far)

    return jax.lax.fori_loop(0, is_seen.sum(), visit, start)


def _tiles(array: jax.Array) -> jax.Array:
    return array.reshape(-1, TILE, *array.shape[1:])
