"""The cached forward pass over the new tokens of any number of sequences.

All new tokens are packed into one [T, D] array, so the weights are read once and no row is padding for
another. Only attention tells the sequences apart.

Each compiled program is one block or a part of one, and not the whole model. Every layer reuses it, so a
new shape compiles in a fraction of a second. Attention is compiled apart from the rest of a block, so that
each number of rows does not need a program for each size of cache.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from needle.model.decoder import Vocabulary, rope_rotations
from needle.model.engine import processor
from needle.model.engine.buckets import padded
from needle.model.engine.cache import Layer
from needle.model.engine.cached_attention import CachedAttention, Span, attend_own
from needle.model.engine.products import compiled, is_fused
from needle.model.engine.unmerged import Change, StepAdapters, changed_block
from needle.model.files.config import ModelConfig
from needle.model.params import Params, bind


def hidden_states(
    config: ModelConfig,
    params: Params,
    ids: jax.typing.ArrayLike,
    spans: list[Span],
    observe: Callable[[int, jax.Array], None] | None = None,
    *,
    cache_only: bool = False,
) -> jax.Array:
    """Run `padded` ids [T] through every block, writing to the spans' caches. Returns [T, D].

    `observe` is given each layer's number and output. With `cache_only` the result is of no use, because the
    last block may stop once it has cached its keys and values.
    """
    attention = CachedAttention(config, spans)
    positions = padded([span.position + offset for span in spans for offset in range(span.length)])
    x, rotations = _embed(config, params["vocabulary"], ids, positions)
    rotation_of = dict(zip(config.attention_kinds, rotations, strict=True))
    rows, tile = len(x), attention.only_tile
    adapters = StepAdapters([span.adapter for span in spans for _ in range(span.length)])
    for layer in range(config.num_layers):
        block, kind = params["blocks"][layer], config.attention_kind(layer)
        rotation, changes = rotation_of[kind], adapters.changes(layer)
        if tile and is_fused(rows):
            cached = tile.cache.layers
            x, cached[layer] = _whole_block(
                rows, config, kind.window, block, changes, x, rotation, cached[layer], tile.place
            )
        else:
            heads = _project(config, attention.height, block, changes, x, rotation)
            heads = attention(layer, kind.window, heads)
            if cache_only and layer == config.num_layers - 1:
                return heads
            x = _finish(config, block, changes, x, heads)
        if observe:
            observe(layer, x)
    return x


def logits_at(config: ModelConfig, params: Params, x: jax.Array, rows: Sequence[int]) -> jax.Array:
    """The output head is a large share of the weights, so it runs on the asked rows only. Returns [R, V]."""
    # On a CPU, NumPy picks the rows without a compiled program for each pair of sizes.
    chosen = np.asarray(x)[padded(rows)] if processor.is_cpu() else _take(x, padded(rows))
    return _logits(len(chosen), config, params["vocabulary"], chosen)


@partial(jax.jit, static_argnums=0)
def _embed(
    config: ModelConfig, params: Params, ids: jax.Array, positions: jax.Array
) -> tuple[jax.Array, list[jax.Array]]:
    return bind(Vocabulary, config, params).embed(ids), rope_rotations(positions, config)


@partial(compiled, static_argnums=(0, 1), donate_argnums=6)
def _whole_block(
    config: ModelConfig,
    window: int | None,
    params: Params,
    changes: Sequence[Change],
    x: jax.Array,
    rotation: jax.Array,
    cached: Layer,
    place: jax.Array,
) -> tuple[jax.Array, Layer]:
    """With a few rows, starting three programs for each block would take a quarter of the step."""
    block = changed_block(config, params, changes)
    heads = jnp.concatenate(block.project(x, rotation), axis=1)
    heads, cached = attend_own(config, window, len(x), heads, cached, None, place)
    return block.finish(x, heads[:, : config.num_heads]), cached


@partial(jax.jit, static_argnums=(0, 1))
def _project(
    config: ModelConfig,
    height: int,
    params: Params,
    changes: Sequence[Change],
    x: jax.Array,
    rotation: jax.Array,
) -> jax.Array:
    """[T, D] -> queries, keys and values side by side [height, N + 2K, H]"""
    heads = jnp.concatenate(changed_block(config, params, changes).project(x, rotation), axis=1)
    return jnp.pad(heads, ((0, height - len(x)), (0, 0), (0, 0)))


@partial(jax.jit, static_argnums=0)
def _finish(
    config: ModelConfig, params: Params, changes: Sequence[Change], x: jax.Array, heads: jax.Array
) -> jax.Array:
    return changed_block(config, params, changes).finish(x, heads[: len(x), : config.num_heads])


@jax.jit
def _take(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x[rows]


@partial(compiled, static_argnums=0)
def _logits(config: ModelConfig, params: Params, x: jax.Array) -> jax.Array:
    return bind(Vocabulary, config, params).logits(x)
