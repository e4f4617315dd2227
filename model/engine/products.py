"""Matrix products, each in the form that is fastest for its number of rows on this processor.

XLA's matrix kernels repack the weights on every call. With a few rows that takes longer than the product, so
a fused multiply and sum, which reads the weights once, takes their place. All forms agree up to rounding.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

from needle.model.engine import processor

_LEAST_WIDENED_ROWS = 96
_SLICE_ROWS = 512  # of a matrix: so few stay in the processor's cache between their widening and their use
_MOST_WIDENED = 2**24  # weights: a larger matrix, such as the output head, is always widened in slices
_MIN_SIDE = 256  # XLA keeps smaller products from its kernel library, and has no other for mixed types

_pinned = jax.lax.optimization_barrier  # stops XLA from rewriting one form into another
_fusing = ContextVar("fusing", default=False)  # only a program compiled with the right options may fuse


def is_fused(rows: int) -> bool:
    """Whether so few rows are faster as a fused multiply and sum."""
    return rows <= 4


def compiled(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """Like `jax.jit`, but the result takes the number of rows first, and fuses the products of a few."""

    @wraps(function)
    def fusing(*arguments: Any) -> Any:
        previous = _fusing.set(True)
        try:
            return function(*arguments)
        finally:
            _fusing.reset(previous)

    @cache
    def program(fuses: bool) -> Callable[..., Any]:
        if fuses and (options := processor.fusing_options()):
            return jax.jit(fusing, compiler_options=options, **jit_options)
        return jax.jit(function, **jit_options)

    return lambda rows, *arguments: program(is_fused(rows))(*arguments)


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def float_product(rows: jax.Array, weight: jax.Array, axis: int = 1) -> jax.Array:
    """float32 [N, in] times a matrix whose `axis` is `in` -> float32 [N, out], in the matrix's type."""
    return _float_product(rows.astype(weight.dtype), weight, axis)


def _float_product(rows: jax.Array, weight: jax.Array, axis: int) -> jax.Array:
    count = len(rows)
    if _fusing.get() and axis == 1:
        wide = _pinned(_pinned(rows).astype(jnp.float32))
        return _pinned((weight.astype(jnp.float32)[:, None] * wide).sum(2)).T
    if _fusing.get() and count == 1:  # without its kernel library, XLA has no bfloat16 product for one row
        return (rows.astype(jnp.float32).T * weight.astype(jnp.float32)).sum(0, keepdims=True)
    if weight.dtype == jnp.bfloat16 and processor.emulates_bfloat16():
        is_sliced = weight.size > _MOST_WIDENED or (axis == 1 and count < _LEAST_WIDENED_ROWS)
        if is_sliced and len(weight) >= 2 * _SLICE_ROWS and weight.shape[1] >= _MIN_SIDE:
            return _sliced_product(_pinned(rows).astype(jnp.float32), weight, axis)
        if count >= _LEAST_WIDENED_ROWS:
            rows, weight = _pinned((rows.astype(jnp.float32), weight.astype(jnp.float32)))
            return _dot(rows, weight, jnp.float32, axis)
    has_kernel = weight.dtype == jnp.bfloat16 and processor.has_bfloat16_instructions()
    if has_kernel and axis == 1 and 12 <= count <= 32 and min(weight.shape) >= _MIN_SIDE:
        return _swapped_dot(rows, weight, jnp.float32, lanes=16)
    return _dot(rows, weight, jnp.float32, axis)


@jax.jit(static_argnums=2, inline=True)  # outside `jit`, its loop would otherwise be compiled at every call
def _sliced_product(rows: jax.Array, weight: jax.Array, axis: int) -> jax.Array:
    """Widens a bfloat16 matrix to float32 a few hundred rows at a time, so that it is never copied whole."""

    def widened(first: jax.Array | int, size: int) -> jax.Array:
        # To slice bfloat16, XLA would widen the whole matrix, so we slice its bits. The barrier keeps
        # that view inside the loop, where it is not a copy.
        bits = _pinned((weight, first))[0].view(jnp.uint16)
        return _pinned(jax.lax.dynamic_slice_in_dim(bits, first, size).view(weight.dtype).astype(jnp.float32))

    rest = len(weight) % _SLICE_ROWS
    firsts, last = jnp.arange(0, len(weight) - rest, _SLICE_ROWS), len(weight) - rest
    if axis == 0:

        def share(first: jax.Array | int, size: int = _SLICE_ROWS) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(rows, first, size, 1) @ widened(first, size)

        start = share(last, rest) if rest else jnp.zeros((len(rows), weight.shape[1]))
        return jax.lax.scan(lambda total, first: (total + share(first), None), start, firsts)[0]

    def columns(first: jax.Array | int, size: int = _SLICE_ROWS) -> jax.Array:
        return _pinned(_dot(widened(first, size), rows, jnp.float32))  # [size, N], as in `_swapped_dot`

    result = jax.lax.map(columns, firsts).reshape(last, -1)
    return (jnp.concatenate([result, columns(last, rest)]) if rest else result).T


def _swapped_dot(rows: jax.Array, weight: jax.Array, result: jax.typing.DTypeLike, lanes: int) -> jax.Array:
    """The kernel repacks only its right operand, so the rows go there, padded to a multiple of `lanes`."""
    padded = jnp.pad(rows, ((0, -len(rows) % lanes), (0, 0)))
    return _pinned(_dot(weight, padded, result)).T[: len(rows)]


@partial(float_product.defjvp, symbolic_zeros=True)
def _jvp(axis: int, primals: tuple[jax.Array, jax.Array], tangents: Any) -> tuple[jax.Array, jax.Array]:
    (rows, weight), (drows, dweight) = primals, tangents
    pairs = (drows, weight), (rows.astype(weight.dtype), dweight)
    terms = [_tangent.bind(*pair, axis=axis) for pair in pairs if SymbolicZero not in map(type, pair)]
    return float_product(rows, weight, axis), sum(terms[1:], terms[0])


def _plain_product(rows: jax.Array, weight: jax.Array, *, axis: int) -> jax.Array:
    return _dot(rows.astype(weight.dtype), weight, jnp.float32, axis)


def _rows_gradient(cotangent: jax.Array, rows: Any, weight: jax.Array, *, axis: int) -> jax.Array:
    return float_product(cotangent, weight, 1 - axis).astype(rows.aval.dtype)


def _weight_gradient(cotangent: jax.Array, rows: jax.Array, weight: Any, *, axis: int) -> jax.Array:
    dtype = weight.aval.dtype
    left, right = (array.astype(dtype) for array in ((cotangent, rows) if axis else (rows, cotangent)))
    # The kernel cannot read its left operand transposed, so the narrower one is copied into that form.
    if right.shape[1] < left.shape[1]:
        return _pinned(float_product(_pinned(right.T), left, 0)).T.astype(dtype)
    return float_product(_pinned(left.T), right, 0).astype(dtype)


# JAX's own gradient of a product would widen the weight and lose the fast kernel, and `jax.custom_vjp` would
# rule out `jax.jvp`. So the tangent is a primitive: a plain product, which JAX transposes with our rules.
_tangent = Primitive("tangent_product")
_tangent.def_impl(_plain_product)
_tangent.def_abstract_eval(
    lambda rows, weight, axis: rows.update(
        shape=(rows.shape[0], weight.shape[1 - axis]), dtype=jnp.dtype("float32")
    )
)
mlir.register_lowering(_tangent, mlir.lower_fun(_plain_product, multiple_results=False))
ad.defbilinear(_tangent, _rows_gradient, _weight_gradient)
batching.primitive_batchers[_tangent] = lambda arrays, dimensions, axis: (
    jax.vmap(partial(_plain_product, axis=axis), dimensions)(*arrays),
    0,
)


def integer_product(rows: jax.Array, weight: jax.Array, row_sum: jax.Array) -> jax.Array:
    """int8 [N, in] and [out, in], with the sum of each of the latter's rows -> int32 [N, out], exactly."""
    if _fusing.get():
        # From 16-bit rows, LLVM makes x86's instruction that multiplies and adds pairs.
        wide = _pinned(rows.astype(jnp.int16)).astype(jnp.int32)
        return _pinned((weight.astype(jnp.int32)[:, None] * wide).sum(2)).T
    if min(weight.shape) >= _MIN_SIDE and processor.has_int8_instructions() and has_unsigned_kernel():
        return _unsigned_product((rows.astype(jnp.int32) + 128).astype(jnp.uint8), weight) - 128 * row_sum
    if min(weight.shape) >= _MIN_SIDE and processor.emulates_bfloat16() and 12 <= len(rows) <= 64:
        return _swapped_dot(rows, weight, jnp.int32, lanes=8)
    return _dot(rows, weight, jnp.int32)


def _dot(rows: jax.Array, weight: jax.Array, result: jax.typing.DTypeLike, axis: int = 1) -> jax.Array:
    if len(rows) == 1:  # XLA's fast kernels need two rows, and are ten times as fast as what it uses for one
        return _dot(jnp.pad(rows, ((0, 1), (0, 0))), weight, result, axis)[:1]
    # An accelerator would otherwise round float32 operands to about three digits.
    precision = "highest" if weight.dtype == jnp.float32 and not processor.is_cpu() else None
    return jax.lax.dot_general(rows, weight, (((1,), (axis,)), ((), ())), precision, result)


# uint8 times int8 is the one integer product for which x86 has an instruction (VNNI). With it, XLA's kernel
# is twice as fast as for int8 times int8, and without it up to nine times slower. `lax.dot_general` cannot
# reach that kernel because it widens operands of different types, so this primitive keeps the types.
def _shape(rows: Any, weight: Any) -> Any:
    return jax.core.ShapedArray((rows.shape[0], weight.shape[0]), jnp.int32)


def _lower(context: Any, rows: Any, weight: Any) -> list[Any]:
    result = ir.RankedTensorType.get(context.avals_out[0].shape, ir.IntegerType.get_signless(32))
    return [stablehlo.dot_general(result, rows, weight, stablehlo.DotDimensionNumbers.get([], [], [1], [1]))]


_primitive = Primitive("unsigned_product")
_primitive.def_abstract_eval(_shape)
mlir.register_lowering(_primitive, _lower)


@jax.jit
def _unsigned_product(rows: jax.Array, weight: jax.Array) -> jax.Array:
    """uint8 [N, in] and int8 [out, in] -> int32 [N, out]"""
    # The barrier stops XLA from folding a neighbouring transpose in, which would lose the kernel.
    return jax.lax.optimization_barrier(_primitive.bind(rows, weight))


@cache
def has_unsigned_kernel() -> bool:
    rows = jax.ShapeDtypeStruct((2, _MIN_SIDE), jnp.uint8)
    try:
        _unsigned_product.lower(rows, jax.ShapeDtypeStruct((_MIN_SIDE, _MIN_SIDE), jnp.int8)).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
