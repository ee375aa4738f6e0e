"""The JIT decorator, and a row of float32 as one value that lives in vector registers.

A kernel's first argument, `lanes`, carries the row width in its type, so each width is compiled once and its
loops unroll. LLVM splits a row over whatever registers the CPU has.
"""

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANE = 8  # Rows are padded to a multiple of this many floats, which fill one 256-bit register.
CACHE_LINE = 64
Lanes = tuple[int, ...]
ONE_LANE = (0,)

# Not the "no NaN" and "no infinity" flags: a model that diverges must show it.
_FAST_MATH = ("contract", "reassoc", "nsz", "arcp")
_FUSE = ("contract",)
_OPTIONS = {"nogil": True, "fastmath": set(_FAST_MATH), "error_model": "numpy", "no_cfunc_wrapper": True}
inlined: Callable[[Callable], Any] = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def kernel(function: Callable) -> Any:
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba has no folder that it may write to, so each process compiles for itself.
        return numba.njit(**_OPTIONS)(function)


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
    """Held as pieces of one size: LLVM makes poor code of a single vector whose length is no power of two."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.piece = ir.VectorType(ir.FloatType(), 2 * LANE if width % (2 * LANE) == 0 else LANE)
        self.llvm = ir.ArrayType(self.piece, width // self.piece.count)
        super().__init__(name=f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _row_start(context: Any, builder: Any, signature: Any, args: Any, width: int) -> Any:
    """Where row args[1] of the array args[0] starts."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(data, [builder.mul(index, index.type(width))])


def _addresses(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> list[Any]:
    """The address of each piece of row args[1] of the array args[0]."""
    start = builder.bitcast(_row_start(context, builder, signature, args, vector.width), vector.piece.as_pointer())
    return [builder.gep(start, [cgutils.int32_t(piece)]) for piece in range(vector.llvm.count)]


def _pieces(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> list[Any]:
    """A scalar stands for a vector full of it."""
    if isinstance(kind, Vector):
        return cgutils.unpack_tuple(builder, value, vector.llvm.count)
    scalar = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.Constant(vector.piece, ir.Undefined), scalar, cgutils.int32_t(0))
    return [_pick(builder, first, [0] * vector.piece.count)] * vector.llvm.count


def _pairs(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Iterator[tuple[Any, ...]]:
    """The matching pieces of two operands."""
    operands = (_pieces(context, builder, *operand, vector) for operand in zip(args, signature.args, strict=True))
    return zip(*operands, strict=True)


def _pick(builder: Any, value: Any, positions: Any, second: Any = None) -> Any:
    """These lanes of the value. Positions past its end go on into `second`."""
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(positions)), list(positions))
    return builder.shuffle_vector(value, value if second is None else second, mask)


def _is_packed(matrix: Any) -> bool:
    return matrix.dtype == types.float32 and matrix.layout == "C"


@intrinsic
def load(_: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """matrix[index], with no bounds check."""
    vector = Vector(LANE * lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, signature, args, vector)
        return cgutils.pack_array(builder, [builder.load(address, align=4) for address in addresses])

    return (vector(matrix, index, lanes), emit) if _is_packed(matrix) else None


@intrinsic
def store(_: Any, matrix: Any, index: Any, vector: Any) -> Any:
    """matrix[index] = vector, with no bounds check."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for piece, address in enumerate(_addresses(context, builder, signature, args, vector)):
            builder.store(builder.extract_value(args[2], piece), address, align=4)

    return (types.void(matrix, index, vector), emit) if _is_packed(matrix) else None


@intrinsic
def prefetch(_: Any, matrix: Any, index: Any, lanes: Any) -> Any:
    """Start to bring matrix[index] into the cache."""
    width = LANE * lanes.count

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = ir.IntType(32)
        start = builder.bitcast(_row_start(context, builder, signature, args, width), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        for offset in range(0, 4 * width, CACHE_LINE):
            builder.call(function, [builder.gep(start, [word(offset)]), word(0), word(3), word(1)])

    return types.void(matrix, index, lanes), emit


@inlined
def prefetch_span(array, first, stop):  # type: ignore[no-untyped-def]
    """Start to bring array[first:stop] into the cache. Its elements have four bytes, and it may end before `stop`."""
    for lane in range(first // LANE, stop // LANE + 2, 2):
        prefetch(array, lane, ONE_LANE)


@intrinsic
def filled(_: Any, value: Any, lanes: Any) -> Any:
    """A vector with this value everywhere."""
    vector = Vector(LANE * lanes.count)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, _pieces(context, builder, args[0], value, vector))

    return vector(value, lanes), emit


def _sum_of_products(builder: Any, pairs: Any) -> Any:
    total, *rest = (builder.fmul(*pair, flags=_FUSE) for pair in pairs)
    for product in rest:
        total = builder.fadd(total, product, flags=_FUSE)
    return total


@intrinsic
def batch_dots(_: Any, matrix: Any, indices: Any, first: Any, vector: Any) -> Any:
    """matrix[indices[first : first + LANE]] @ vector, for uint32 indices and with no bounds check.

    The rows' sums are folded together, which takes a third of the shuffles that a `dot` for each row would.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size, pieces = vector.piece.count, cgutils.unpack_tuple(builder, args[3], vector.llvm.count)
        start = _row_start(context, builder, types.void(indices, first), args[1:3], 1)
        sums = []
        for lane in range(LANE):
            index = builder.load(builder.gep(start, [cgutils.int32_t(lane)]))
            addresses = _addresses(context, builder, types.void(matrix, indices.dtype), (args[0], index), vector)
            row = [builder.load(address, align=4) for address in addresses]
            sums.append(_sum_of_products(builder, zip(row, pieces, strict=True)))
        # A shuffle is cheapest within a group of four lanes. After two folds, each group holds a part of four sums.
        groups = range(0, size, 4)
        evens = [group + offset for group in groups for offset in (0, 2, size, size + 2)]
        odds = [position + 1 for position in evens]
        for _ in range(2):
            pairs = zip(sums[::2], sums[1::2], strict=True)
            sums = [builder.fadd(_pick(builder, a, evens, b), _pick(builder, a, odds, b)) for a, b in pairs]
        parts = (
            _pick(builder, sums[0], [*range(group, group + 4), *range(size + group, size + group + 4)], sums[1])
            for group in groups
        )
        return cgutils.pack_array(builder, [reduce(builder.fadd, parts)])

    return (Vector(LANE)(matrix, indices, first, vector), emit) if _is_packed(matrix) else None


@intrinsic
def dot(_: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = _sum_of_products(builder, _pairs(context, builder, signature, args, left))
        while half := total.type.count // 2:
            total = builder.fadd(_pick(builder, total, range(half)), _pick(builder, total, range(half, 2 * half)))
        return builder.extract_element(total, cgutils.int32_t(0))

    return (types.float32(left, right), emit) if left == right else None


@intrinsic
def add_pair_products(_: Any, totals: Any, pair: Any, pairs: Any) -> Any:
    """Add, to an int32 total in each lane, the dot product of two int16 pairs: the one given and the lane's own.

    The vectors hold these as raw bits. Most processors do this in one instruction, with twice a float's throughput.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        size = totals.piece.count
        halves, words, wide = (
            ir.VectorType(ir.IntType(bits), count * size) for bits, count in ((16, 2), (32, 1), (32, 2))
        )
        operands = (_pieces(context, builder, *operand, totals) for operand in zip(args, signature.args, strict=True))
        sums = []
        for total, *factors in zip(*operands, strict=True):
            products = builder.mul(*(builder.sext(builder.bitcast(each, halves), wide) for each in factors))
            dots = builder.add(*(_pick(builder, products, range(half, 2 * size, 2)) for half in (0, 1)))
            sums.append(builder.bitcast(builder.add(builder.bitcast(total, words), dots), totals.piece))
        return cgutils.pack_array(builder, sums)

    return (totals(totals, pair, pairs), emit) if pair == types.float32 else None


@intrinsic
def totals_as_floats(_: Any, totals: Any) -> Any:
    """The values of the totals that `add_pair_products` made."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = ir.VectorType(ir.IntType(32), totals.piece.count)
        pieces = cgutils.unpack_tuple(builder, args[0], totals.llvm.count)
        return cgutils.pack_array(
            builder, [builder.sitofp(builder.bitcast(each, words), totals.piece) for each in pieces]
        )

    return totals(totals), emit


@intrinsic
def above(_: Any, vector: Any, limit: Any) -> Any:
    """A uint64 with a bit for each of 64 lanes that is over the limit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits, size = ir.IntType(64)(0), vector.piece.count
        for piece, pair in enumerate(_pairs(context, builder, signature, args, vector)):
            is_over = builder.zext(builder.bitcast(builder.fcmp_ordered(">", *pair), ir.IntType(size)), bits.type)
            bits = builder.or_(bits, builder.shl(is_over, bits.type(piece * size)))
        return bits

    return (types.uint64(vector, limit), emit) if vector.width == 64 else None


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


def _define(operators: tuple[Callable, ...], instruction: str) -> None:
    """Give vectors an arithmetic operator. Either side may be a scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pairs = _pairs(context, builder, signature, args, vector)
            return cgutils.pack_array(builder, [getattr(builder, instruction)(*pair, flags=_FUSE) for pair in pairs])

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
