"""Matrix products in bfloat16, float32 or int8, in the forms that XLA's fast CPU kernels accept.

Weights are [out, in], as checkpoints store them. Inputs and outputs are float32.
"""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from needle.model.unsigned_product import is_quicker, unsigned_product

_ROTATION_BLOCK = 64
_pinned = jax.lax.optimization_barrier


class Linear(nnx.Module):
    def __init__(self, inputs: int, outputs: int, precision: str, *, bias: bool = False, rngs: nnx.Rngs):
        weight = 0.02 * jax.random.normal(rngs.params(), (outputs, inputs))
        stored = store(weight, precision)
        self.weight = nnx.Param(stored["weight"])  # [out, in]
        self.scale = nnx.Param(stored["scale"]) if "scale" in stored else None  # [out], int8 only
        self.row_sum = nnx.Param(stored["row_sum"]) if "scale" in stored else None  # [out], int8 only
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None  # [out]

    def __call__(self, x: jax.Array) -> jax.Array:
        """[..., in] -> [..., out]"""
        rows = x.reshape(-1, x.shape[-1])
        count = len(rows)
        if count == 1:  # one bfloat16 or int8 row falls off the fast kernel, and is ten times slower than two
            rows = jnp.pad(rows, ((0, 1), (0, 0)))
        weight = self.weight[...]
        if self.scale is None:
            y = float_product(rows, weight)
        else:
            integers, row_scale = _quantize(rows)
            y = self._integer_product(integers) * row_scale[:, None] * self.scale[...]
        if self.bias is not None:
            y += self.bias[...]
        return y[:count].reshape(*x.shape[:-1], -1)

    def _integer_product(self, integers: jax.Array) -> jax.Array:
        weight = self.weight[...]
        if self.row_sum is None or not is_quicker(weight):
            return _product(integers, weight, jnp.int32)
        shifted = (integers.astype(jnp.int32) + 128).astype(jnp.uint8)
        return unsigned_product(shifted, weight) - 128 * self.row_sum[...]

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


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def float_product(rows: jax.Array, weight: jax.Array, axis: int = 1) -> jax.Array:
    """float32 [N, in] times a matrix whose `axis` is `in` -> float32 [N, out], in the matrix's type."""
    return _product(rows.astype(weight.dtype), weight, jnp.float32, axis)


def _forward(rows: jax.Array, weight: jax.Array, axis: int) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return float_product(rows, weight, axis), (rows.astype(weight.dtype), weight)


def _backward(
    axis: int, saved: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    # Left in float32, the cotangent would widen the weight and lose the fast kernel.
    rows, weight = saved
    cotangent = cotangent.astype(weight.dtype)
    left, right = (cotangent, rows) if axis else (rows, cotangent)
    # The kernel cannot read its left operand transposed, so the narrower one is copied into that form.
    if right.shape[1] < left.shape[1]:
        change = _pinned(_product(_pinned(right.T), left, jnp.float32, 0)).T
    else:
        change = _product(_pinned(left.T), right, jnp.float32, 0)
    return _product(cotangent, weight, jnp.float32, 1 - axis), change.astype(weight.dtype)


float_product.defvjp(_forward, _backward)


def _product(rows: jax.Array, weight: jax.Array, result: jax.typing.DTypeLike, axis: int = 1) -> jax.Array:
    return jax.lax.dot_general(rows, weight, (((1,), (axis,)), ((), ())), preferred_element_type=result)


@jax.jit
def _quantize(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    """[N, in] -> rotated int8 rows [N, in] and their scales [N]"""
    rows = _rotate(rows)
    scale = jnp.maximum(jnp.abs(rows).max(axis=-1), 1e-12) / 127
    return jnp.round(rows / scale[:, None]).astype(jnp.int8), scale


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
