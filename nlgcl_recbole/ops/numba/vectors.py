"""Shared by the two inner loops that are written as LLVM vector code."""

from typing import Any

from llvmlite import ir
from numba.extending import intrinsic

I32, I64 = ir.IntType(32), ir.IntType(64)
# Untyped, because callers do not pass the typing context.
emitted: Any = intrinsic


def strip(builder: Any, array: Any, row: Any, column: Any, pointer: Any) -> Any:
    """The address of `array[row, column]` in a C-contiguous matrix, as a `pointer`."""
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset]), pointer)


def multiply_add(builder: Any, total: Any, factor: Any, terms: Any) -> None:
    """`*total += factor · terms`, for a scalar `factor`."""
    factor = builder.insert_element(terms.type(None), factor, I32(0))
    factor = builder.shuffle_vector(factor, factor, ir.VectorType(I32, terms.type.count)(None))
    product = builder.fmul(factor, terms, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
