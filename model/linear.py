"""A linear layer whose weights are bfloat16, float32 or int8, and the low-rank changes that LoRA adds.

Weights are [out, in], as checkpoints store them. Inputs and outputs are float32.
"""

from collections.abc import Sequence
from functools import cache
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from needle.model.engine.products import float_product, integer_product

NO_INT8_GRADIENTS = "gradients do not pass through int8 weights: load the model without quantize"
_ROTATION_BLOCK = 64


class LowRank(nnx.Module):
    """LoRA's change to a linear layer. Each part of a fused matrix has its own factors, as in PEFT."""

    def __init__(
        self, down: jax.Array, ups: Sequence[jax.Array], scale: float | jax.Array, rank_axis: int = 1
    ):
        self.down = nnx.LoRAParam(down)  # [parts * rank, in]
        self.ups = nnx.List(map(nnx.LoRAParam, ups))  # [the part's out, rank] each, unless `rank_axis` is 0
        self.scale, self.rank_axis = scale, rank_axis  # the scale may be one for each row: [N, 1]

    def __call__(self, rows: jax.Array) -> jax.Array:
        """[N, in] -> [N, out]"""
        lows = jnp.split(float_product(rows, self.down[...]) * self.scale, len(self.ups), axis=1)
        pairs = zip(lows, self.ups, strict=True)
        return jnp.concatenate([float_product(low, up[...], self.rank_axis) for low, up in pairs], axis=1)


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, precision: str, *, bias: bool = False, rngs: nnx.Rngs):
        weight = 0.02 * jax.random.normal(rngs.params(), (outputs, inputs))
        stored = store(weight, precision)
        self.weight = nnx.Param(stored["weight"])  # [out, in]
        self.scale = nnx.Param(stored["scale"]) if "scale" in stored else None  # [out], int8 only
        self.row_sum = nnx.Param(stored["row_sum"]) if "scale" in stored else None  # [out], int8 only
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None  # [out]
        self.lora: nnx.List[LowRank] = nnx.List()

    def __call__(self, x: jax.Array) -> jax.Array:
        """[..., in] -> [..., out]"""
        rows = x.reshape(-1, x.shape[-1])
        if self.scale is None or self.row_sum is None:
            y = float_product(rows, self.weight[...])
        else:
            integers, row_scale = _quantize(rows)
            y = integer_product(integers, self.weight[...], self.row_sum[...])
            y = y * row_scale[:, None] * self.scale[...]
        if self.bias is not None:
            y += self.bias[...]
        for change in self.lora:
            y += change(rows)
        return y.reshape(*x.shape[:-1], -1)

    def rows(self, ids: jax.Array) -> jax.Array:
        """Use the matrix as an embedding table: [...] -> [..., in]"""
        rows = self.weight[...][ids].astype(jnp.float32)
        return rows if self.scale is None else _rotate(rows * self.scale[...][ids][..., None])


def store(weight: jax.Array, precision: str) -> dict[str, jax.Array]:
    """The parameters of a `Linear` that holds `weight` [out, in]."""
    if precision != "int8":
        return {"weight": weight.astype(precision)}
    integers, scale = _quantize(weight.astype(jnp.float32))
    return {"weight": integers, "scale": scale, "row_sum": integers.sum(axis=1, dtype=jnp.int32)}


@jax.custom_jvp
@jax.jit
def _quantize(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[N, in] -> rotated int8 rows [N, in] and their scales [N]"""
    rows = _rotate(rows)
    scale = jnp.maximum(jnp.abs(rows).max(axis=-1), 1e-12) / 127
    return jnp.round(rows / scale[:, None]).astype(jnp.int8), scale


@_quantize.defjvp
def _refuse_gradient(*_: object) -> NoReturn:
    """Rounding has a derivative of 0, so JAX's own result would be wrong without any sign of it."""
    raise ValueError(NO_INT8_GRADIENTS)


def _rotate(x: jax.Array) -> jax.Array:
    """Spread each outlier over its block, so that one scale a row loses little.

    The rotation is orthogonal and its own inverse: applied to weights and inputs alike, it cancels.
    """
    block = int(np.gcd(x.shape[-1], _ROTATION_BLOCK))
    return (x.reshape(-1, block) @ _hadamard(block)).reshape(x.shape)


@cache
def _hadamard(size: int) -> np.ndarray:
    index = np.arange(size)
    return ((-1.0) ** np.bitwise_count(index[:, None] & index) / np.sqrt(size)).astype(np.float32)
