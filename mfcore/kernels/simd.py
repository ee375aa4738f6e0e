"""The JIT decorator, and a row of float32 as one value that lives in vector registers.

A kernel's first argument, `lanes`, carries the row width in its type, so each width is compiled for once and its
loops unroll. LLVM splits a row over whatever registers the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANE = 8
CACHE_LINE = 64
Lanes = tuple[int, ...]

# Not the "no NaN" and "no infinity" flags: a model that diverges must show it.
_FAST_MATH = ("contract", "reassoc", "nsz", "arcp")
_OPTIONS = {"nogil": True, "fastmath": set(_FAST_MATH), "error_model": "numpy", "no_cfunc_wrapper": True}
kernel: Callable[[Callable], Any] = numba.njit(cache=True, **_OPTIONS)
inlined: Callable[[Callable], Any] = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def lanes_of(matrix: np.ndarray) -> Lanes:
    return (0,) * (matrix.shape[1] // LANE)


def padded_zeros(rows: int, columns: int) -> np.ndarray:
    """A float32 matrix that starts on a cache line, widened to whole lanes."""
    width = max(1, -(-columns // LANE)) * LANE
    memory = np.zeros(rows * width + CACHE_LINE, np.float32)
    start = -memory.ctypes.data % CACHE_LINE // memory.itemsize
    return memory[start : start + rows * width].reshape(rows, width)


def padded(matrix: np.ndarray) -> np.ndarray:
    """A copy in the layout that kernels need."""
    copy = padded_zeros(*matrix.shape)
    copy[:, : matrix.shape[1]] = matrix
    return copy


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = ir.VectorType(ir.FloatType(), width)
        super().__init__(name=f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _address(context: Any, builder: Any, signature: Any, args: Any, stride: int) -> Any:
    """Where row args[1] of the array args[0] starts."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, index.type(stride))])


def _is_packed(matrix: Any) -> bool:
    return matrix.dtype == types.float32 and matrix.layout == "C"


def _pick(builder: Any, value: Any, positions: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), list(positions))
    return builder.shuffle_vector(value, value, mask)


@intrinsic
def load(_: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """matrix[index], with no bounds check."""
    vector = Vector(LANE * lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector.width)
        return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return (vector(matrix, index, lanes), emit) if _is_packed(matrix) else None


@intrinsic
def store(_: Any, matrix: Any, index: Any, vector: Any) -> Any:
    """matrix[index] = vector, with no bounds check."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature, args, vector.width)
        builder.store(args[2], builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return (types.void(matrix, index, vector), emit) if _is_packed(matrix) else None


@intrinsic
def prefetch(_: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """Start to bring matrix[index] into the cache."""
    width = LANE * lanes.count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        start = builder.bitcast(_address(context, builder, signature, args, width), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for offset in range(0, 4 * width, CACHE_LINE):
            builder.call(function, [builder.gep(start, [word(offset)]), word(0), word(3), word(1)])

    return types.void(matrix, index, lanes), emit


@intrinsic
def filled(_: Any, value: Any, lanes: Any) -> Any:
    """A vector with this value everywhere."""
    vector = Vector(LANE * lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_vector(context, builder, args[0], value, vector)

    return vector(value, lanes), emit


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = 2 * LANE if left.width % (2 * LANE) == 0 else LANE
        total = None
        for start in range(0, left.width, width):
            parts = (_pick(builder, arg, range(start, start + width)) for arg in args)
            product = builder.fmul(*parts, flags=("contract",))
            total = product if total is None else builder.fadd(total, product, flags=("contract",))
        while width := width // 2:
            total = builder.fadd(_pick(builder, total, range(width)), _pick(builder, total, range(width, 2 * width)))
        return builder.extract_element(total, ir.IntType(32)(0))

    return (types.float32(left, right), emit) if left == right else None


@intrinsic
def above(_: Any, vector: Any, limit: Any) -> Any:
    """A uint64 with a bit for each of 64 lanes that is over the limit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_over = builder.fcmp_ordered(">", args[0], _as_vector(context, builder, args[1], limit, vector))
        return builder.bitcast(is_over, ir.IntType(64))

    return (types.uint64(vector, limit), emit) if vector.width == 64 else None


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(vector.llvm, ir.Undefined), scalar, ir.IntType(32)(0))
    return _pick(builder, first, [0] * vector.width)


def _define(operators: tuple[Callable, ...], instruction: str) -> None:
    """Give vectors an arithmetic operator. A scalar on either side stands for a vector full of it."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = (_as_vector(context, builder, *pair, vector) for pair in zip(args, signature.args, strict=True))
            return getattr(builder, instruction)(*operands, flags=("contract",))

        return vector(left, right), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba wants the lambda's very signature.
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)

    for symbol in operators:
        overload(symbol, inline="always")(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
