"""Rotary position embeddings (RoPE), and the scalings that stretch them over a longer context.

Shapes: T tokens, N heads, H the head size.
"""

import jax
import jax.numpy as jnp

from needle.model.files.rope_config import RopeConfig


def rope_frequencies(rope: RopeConfig, head_size: int) -> jax.Array:
    """The angle by which each pair of features turns from one position to the next: [H / 2]"""
    plain = 1.0 / rope.theta ** (jnp.arange(0, head_size, 2) / head_size)
    if rope.scaling == "linear":
        return plain / rope.factor
    if rope.scaling == "llama3":
        turns = rope.original_positions * plain / (2 * jnp.pi)
        kept = jnp.clip((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
        return kept * plain + (1 - kept) * plain / rope.factor
    return plain


def rope_rotation(positions: jax.Array, rope: RopeConfig, head_size: int) -> jax.Array:
    """[T] -> cosines and sines [2, T, 1, H / 2]"""
    frequencies = rope_frequencies(rope, head_size)
    angles = positions[:, None, None] * frequencies
    return jnp.stack([jnp.cos(angles), jnp.sin(angles)])


def rotate(heads: jax.Array, rotation: jax.Array) -> jax.Array:
    """[T, N, H] -> [T, N, H]"""
    cos, sin = rotation
    first, second = jnp.split(heads, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
