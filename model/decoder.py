"""The decoder: one Flax NNX module for every supported family.

A block is written as the steps before attention (`project`) and after it (`finish`), so that the plain
forward pass here and the cached one in `forward.py` run the same code.

Shapes: B batch, T new tokens, S attended tokens, D hidden size, V vocabulary,
N query heads, K key/value heads, G = N / K, H head size.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name

from needle.model.engine import processor
from needle.model.engine.products import float_product, is_fused
from needle.model.files.config import ModelConfig
from needle.model.linear import Linear
from needle.model.rope import rope_rotation, rotate

KEPT = (
    "kept"  # names the results that training stores for the backward pass, since they are slow to recompute
)
_MOST_UNROLLED_HEADS = 8  # more would be slow to compile
_LEAST_SEPARATE_SCORES = 8192  # for each head, with bfloat16 instructions
_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "gelu_pytorch_tanh": partial(jax.nn.gelu, approximate=True),
}


class RMSNorm(nnx.Module):
    def __init__(self, size: int, config: ModelConfig):
        self.weight = nnx.Param(jnp.ones(size) - config.norm_offset)
        self.epsilon, self.offset = config.norm_epsilon, config.norm_offset

    def __call__(self, x: jax.Array) -> jax.Array:
        gain = self.weight[...] + self.offset if self.offset else self.weight[...]
        return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + self.epsilon) * gain


class Block(nnx.Module):
    def __init__(self, config: ModelConfig, *, rngs: nnx.Rngs):
        def linear(inputs: int, outputs: int, bias: bool = False) -> Linear:
            return Linear(inputs, outputs, config.precision, bias=bias, rngs=rngs)

        self.config = config
        hidden, head = config.hidden_size, config.head_size
        self.attention_norm = RMSNorm(hidden, config)
        self.qkv = linear(hidden, (config.num_heads + 2 * config.num_kv_heads) * head, config.qkv_bias)
        self.query_norm = RMSNorm(head, config) if config.qk_norm else None
        self.key_norm = RMSNorm(head, config) if config.qk_norm else None
        self.output = linear(config.num_heads * head, hidden, config.output_bias)
        self.mlp_norm = RMSNorm(hidden, config)
        self.gate_up = linear(hidden, 2 * config.mlp_size)
        self.down = linear(config.mlp_size, hidden)
        self.attention_output_norm = RMSNorm(hidden, config) if config.output_norms else None
        self.mlp_output_norm = RMSNorm(hidden, config) if config.output_norms else None

    def project(self, x: jax.Array, rotation: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """x [T, D] and the layer's rotation -> queries [T, N, H], keys [T, K, H], values [T, K, H]"""
        config = self.config
        heads = self.qkv(self.attention_norm(x)).reshape(len(x), -1, config.head_size)
        queries, keys, values = split_heads(heads, config)
        if self.query_norm is not None and self.key_norm is not None:
            queries, keys = self.query_norm(queries), self.key_norm(keys)
        return rotate(queries, rotation) * config.attention_scale, rotate(keys, rotation), values

    def finish(self, x: jax.Array, attended: jax.Array) -> jax.Array:
        """x [T, D] and attention's output [T, N, H] -> [T, D]"""
        x = self._add(x, self.output(attended.reshape(len(x), -1)), self.attention_output_norm)
        gate, up = jnp.split(checkpoint_name(self.gate_up(self.mlp_norm(x)), KEPT), 2, axis=-1)
        return self._add(x, self.down(_ACTIVATIONS[self.config.activation](gate) * up), self.mlp_output_norm)

    def _add(self, x: jax.Array, change: jax.Array, norm: RMSNorm | None) -> jax.Array:
        change = checkpoint_name(change, KEPT)
        return x + self.config.residual_scale * (change if norm is None else norm(change))


class Vocabulary(nnx.Module):
    """The two ends of the decoder: from token ids, and back to logits."""

    def __init__(self, config: ModelConfig, *, rngs: nnx.Rngs):
        self.config = config
        shape = (config.hidden_size, config.vocab_size, config.precision)
        self.embedding = Linear(*shape, rngs=rngs)
        self.norm = RMSNorm(config.hidden_size, config)
        self.head = None if config.tied_embeddings else Linear(*shape, rngs=rngs)

    def embed(self, ids: jax.Array) -> jax.Array:
        """[T] -> [T, D]"""
        return self.embedding.rows(ids) * self.config.embedding_scale

    def logits(self, x: jax.Array) -> jax.Array:
        """[T, D] -> [T, V]"""
        head = self.embedding if self.head is None else self.head
        return head(self.norm(x)) / self.config.logit_divisor


class Decoder(nnx.Module):
    def __init__(self, config: ModelConfig, *, rngs: nnx.Rngs):
        self.config = config
        self.vocabulary = Vocabulary(config, rngs=rngs)
        self.blocks = nnx.List([Block(config, rngs=rngs) for _ in range(config.num_layers)])

    def __call__(self, ids: jax.Array) -> jax.Array:
        """Causal logits with no cache: [B, T] -> [B, T, V]"""
        ids = jnp.asarray(ids)
        positions = jnp.arange(ids.shape[1])
        rotations = rope_rotations(jnp.tile(positions, len(ids)), self.config)
        x = self.vocabulary.embed(ids.reshape(-1))
        for layer, block in enumerate(self.blocks):
            kind = self.config.attention_kind(layer)
            visible = causal_mask(positions, positions, kind.window)
            heads = block.project(x, rotations[self.config.attention_kinds.index(kind)])
            queries, keys, values = (a.reshape(*ids.shape, *a.shape[1:]) for a in heads)
            keys, values = (a.swapaxes(1, 2).astype(self.config.attention_dtype) for a in (keys, values))
            x = block.finish(x, jax.vmap(attend, (0, 0, 0, None))(queries, keys, values, visible))
        return self.vocabulary.logits(x).reshape(*ids.shape, -1)


def causal_mask(queries: jax.Array, keys: jax.Array, window: int | None) -> jax.Array:
    """The positions of queries [T] and keys [S] -> whether each query sees each key [T, S]"""
    visible = queries[:, None] >= keys
    return visible if window is None else visible & (queries[:, None] - window < keys)


def attend(queries: jax.Array, keys: jax.Array, values: jax.Array, visible: jax.Array) -> jax.Array:
    """queries [T, N, H], keys and values [K, S, H], visible [T, S] -> [T, N, H]"""
    return attend_part(queries, keys, values, visible)[0]


def attend_part(
    queries: jax.Array, keys: jax.Array, values: jax.Array, visible: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`attend`, and the log of the keys' total weight [T, N, 1], by which results are mixed."""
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


def split_heads(heads: jax.Array, config: ModelConfig) -> list[jax.Array]:
    """[T, N + 2K, H] -> queries, keys, values"""
    return jnp.split(heads, [config.num_heads, config.num_heads + config.num_kv_heads], axis=1)


def rope_rotations(positions: jax.Array, config: ModelConfig) -> list[jax.Array]:
    """[T] -> a rotation for each of `config.attention_kinds`"""
    return [rope_rotation(positions, kind.rope, config.head_size) for kind in config.attention_kinds]
