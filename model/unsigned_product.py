"""uint8 rows times int8 weights: the one integer product for which x86 has an instruction (VNNI).

With that instruction, XLA's kernel for it is twice as quick as int8 times int8; without, up to nine times
slower. `lax.dot_general` cannot reach the kernel, since it widens operands of different types, so this
primitive emits the same operation with the types kept.
"""

from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

_MIN_SIDE = 256  # XLA keeps smaller products from its kernel library, and has no other for mixed types
_WITH_VNNI = {"AVX512_CLX", "AVX512_ICL"}  # NumPy's names for groups of CPU features


def _shape(rows: Any, weight: Any) -> Any:
    return jax.core.ShapedArray((rows.shape[0], weight.shape[0]), jnp.int32)


def _lower(context: Any, rows: Any, weight: Any) -> list[Any]:
    result = ir.RankedTensorType.get(context.avals_out[0].shape, ir.IntegerType.get_signless(32))
    return [stablehlo.dot_general(result, rows, weight, stablehlo.DotDimensionNumbers.get([], [], [1], [1]))]


_primitive = Primitive("unsigned_product")
_primitive.def_abstract_eval(_shape)
mlir.register_lowering(_primitive, _lower)


@jax.jit
def unsigned_product(rows: jax.Array, weight: jax.Array) -> jax.Array:
    """uint8 [N, in] and int8 [out, in] -> int32 [N, out]"""
    # The barrier stops XLA from folding a neighbouring transpose in, which would lose the kernel.
    return jax.lax.optimization_barrier(_primitive.bind(rows, weight))


def is_quicker(weight: jax.Array) -> bool:
    return min(weight.shape) >= _MIN_SIDE and _has_instruction() and has_kernel()


@cache
def _has_instruction() -> bool:
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    return jax.default_backend() == "cpu" and not _WITH_VNNI.isdisjoint(found)


@cache
def has_kernel() -> bool:
    rows = jax.ShapeDtypeStruct((2, _MIN_SIDE), jnp.uint8)
    try:
        unsigned_product.lower(rows, jax.ShapeDtypeStruct((_MIN_SIDE, _MIN_SIDE), jnp.int8)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
