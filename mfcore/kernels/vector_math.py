"""NumPy's functions for the vectors of `simd`."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def square_root(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(vector.piece, [vector.piece])
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.sqrt.v{vector.piece.count}f32")
        pieces = cgutils.unpack_tuple(builder, args[0], vector.llvm.count)
        return cgutils.pack_array(builder, [builder.call(function, [piece]) for piece in pieces])

    return vector(vector), emit
