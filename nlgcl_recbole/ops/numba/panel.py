"""The product of two panels that are already in cache, summed in vector registers.

BLAS repacks its operands at every call, and on thin products that takes a third of its time. Here
the contrast and top-k pack once, and do their other work between one panel and the next.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nlgcl_recbole.ops.numba.compiling import inlined
from nlgcl_recbole.ops.numba.runtime import CACHE_LINE
from nlgcl_recbole.ops.numba.vectors import I64, emitted, multiply_add, strip

# `out` must have a multiple of this many rows, and of this many columns.
ROWS, COLUMNS = 4, 64


@inlined
def aligned(size: int, like: np.ndarray) -> np.ndarray:
    """Zeros that start at a cache line: a vector that straddles two takes twice as long."""
    block = np.zeros(size + CACHE_LINE, like.dtype)
    skip = (CACHE_LINE - np.int64(block.ctypes.data) % CACHE_LINE) // block.itemsize
    return block[skip : skip + size]


@emitted
def panel_product(typing: Any, out: Any, a: Any, b: Any, keep: Any) -> Any:
    """`out = a @ b`, or with `keep`, `out += a @ b`. Only `a` may be a transposed view."""
    if not (out.layout == b.layout == "C" and out.dtype == a.dtype == b.dtype):
        return None
    return types.void(out, a, b, types.boolean), _emit


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    out, a, b = (
        context.make_array(signature.args[n])(context, builder, arguments[n]) for n in range(3)
    )
    number = context.get_data_type(signature.args[0].dtype)
    # Four rows of sums take 16 of AVX-512's 32 registers, or 8 of AVX2's 16.
    strip_bytes = 256 if "+avx512f" in context.codegen().magic_tuple()[2] else 64
    vector = ir.VectorType(number, strip_bytes // context.get_abi_sizeof(number))
    n_rows, width = cgutils.unpack_tuple(builder, out.shape)
    depth = builder.extract_value(b.shape, 0)
    sums = [cgutils.alloca_once(builder, vector) for _ in range(ROWS)]

    at = partial(strip, builder, pointer=vector.as_pointer())

    with (
        cgutils.for_range_slice(builder, I64(0), width, I64(vector.count)) as (column, _),
        cgutils.for_range_slice(builder, I64(0), n_rows, I64(ROWS)) as (first, _),
    ):
        rows = [builder.add(first, I64(n)) for n in range(ROWS)]
        for row, total in zip(rows, sums, strict=True):
            builder.store(vector(None), total)
            with builder.if_then(arguments[3]):
                builder.store(builder.load(at(out, row, column), align=1), total)
        with cgutils.for_range(builder, depth) as loop:
            terms = builder.load(at(b, loop.index, column), align=1)
            for row, total in zip(rows, sums, strict=True):
                place = [row, loop.index]
                factor = cgutils.get_item_pointer(context, builder, signature.args[1], a, place)
                multiply_add(builder, total, builder.load(factor), terms)
        for row, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), at(out, row, column), align=1)
