"""Attention to one part of a sequence, in the form that is fastest on this processor.

The engine and the trainer build their mixers from it. Shapes are those of `decoder.py`.
"""

import jax
import jax.numpy as jnp

from needle.model.engine import processor
from needle.model.engine.products import float_product, is_fused

_MOST_UNROLLED_HEADS = 8  # more would be slow to compile
_LEAST_SEPARATE_SCORES = 8192  # for each head, with bfloat16 instructions


def attend_part(
    queries: jax.Array, keys: jax.Array, values: jax.Array, visible: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """queries [T, N, H], keys and values [K, S, H], visible [T, S] -> what the queries attend to [T, N, H]

    It also returns the log of the keys' total weight [T, N, 1], by which the results of parts are mixed.
    """
    tokens, _, head = queries.shape
    groups = len(keys)
    # The query heads that share a key head become rows of one product: [K, G * T, H].
    rows = queries.swapaxes(0, 1).reshape(groups, -1, head)
    mask = jnp.tile(jnp.where(visible, 0, -1e30), (len(rows[0]) // tokens, 1))
    if _separates_heads(tokens, keys.shape[1], groups):
        if processor.emulates_bfloat16():
            keys, values = keys.astype(jnp.float32), values.astype(jnp.float32)
        heads = zip(rows, keys, values, strict=True)
        results = jax.tree.map(lambda *each: jnp.stack(each), *(_attend_head(*head, mask) for head in heads))
    else:
        results = jax.vmap(_attend_head, (0, 0, 0, None))(rows, keys, values, mask)
    mixed, mass = (a.reshape(-1, tokens, a.shape[-1]).swapaxes(0, 1) for a in results)
    return mixed, mass


def _separates_heads(queries: int, keys: int, heads: int) -> bool:
    """XLA runs separate products on separate threads, which is often faster than sharing out each one."""
    if is_fused(queries) or heads > _MOST_UNROLLED_HEADS:
        return False
    is_large = queries * keys >= _LEAST_SEPARATE_SCORES
    return processor.emulates_bfloat16() or (processor.has_bfloat16_instructions() and is_large)


def _attend_head(
    rows: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """rows [R, H], keys and values [S, H], an additive mask [R, S] -> [R, H] and log weights [R, 1]"""
    scores = float_product(rows, keys) + mask
    peak = jax.lax.stop_gradient(scores.max(axis=-1, keepdims=True))
    weights = jnp.exp(scores - peak).astype(values.dtype)  # rounded at once, which saves a pass over them
    total = weights.sum(axis=-1, keepdims=True, dtype=jnp.float32)
    return float_product(weights.astype(jnp.float32), values, 0) / total, peak + jnp.log(total)
