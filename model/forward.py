"""The cached forward pass over the new tokens of any number of sequences.

All new tokens are packed into one [T, D] array, so the weights are read once and no row is padding for
another. Only attention tells the sequences apart.

The compiled unit is part of one block, not the whole model. Every layer reuses it, so a new shape compiles
in a fraction of a second, and the number of tokens and the cache's size do not multiply each other's shapes.
Calls are dispatched asynchronously: nothing here waits for the device.
"""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp

from needle.model.buckets import padded
from needle.model.cached_attention import CachedAttention, Span
from needle.model.config import ModelConfig
from needle.model.decoder import Block, Vocabulary, rope_rotation
from needle.model.params import Params, bind


def hidden_states(
    config: ModelConfig, params: Params, ids: jax.typing.ArrayLike, spans: list[Span]
) -> jax.Array:
    """Run `padded` ids [T] through every block, writing to the spans' caches. Returns [T, D]."""
    attention = CachedAttention(config, spans)
    positions = padded([span.position + offset for span in spans for offset in range(span.length)])
    x, rotation = _embed(config, params["vocabulary"], ids, positions)
    for layer in range(config.num_layers):
        block = params["blocks"][layer]
        heads = _project(config, attention.height, block, x, rotation)
        x = _finish(config, block, x, attention(layer, heads))
    return x


def logits_at(config: ModelConfig, params: Params, x: jax.Array, rows: Sequence[int]) -> jax.Array:
    """The output head is a large share of the weights, so it runs on the asked rows only. Returns [R, V]."""
    return _logits(config, params["vocabulary"], _take(x, padded(rows)))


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


@partial(jax.jit, static_argnums=0)
def _finish(config: ModelConfig, params: Params, x: jax.Array, heads: jax.Array) -> jax.Array:
    return bind(Block, config, params).finish(x, heads[: len(x), : config.num_heads])


@jax.jit
def _take(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x[rows]


@partial(jax.jit, static_argnums=0)
def _logits(config: ModelConfig, params: Params, x: jax.Array) -> jax.Array:
    return bind(Vocabulary, config, params).logits(x)
