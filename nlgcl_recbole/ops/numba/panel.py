"""The product of two panels that are already in cache, summed in vector registers.

BLAS repacks its operands at every call, and on thin products that takes a third of its time. Here
the contrast packs once, and does its other work between one panel and the next.
"""

from itertools import chain
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from nlgcl_recbole.ops.numba import vectors
from nlgcl_recbole.ops.numba.compiling import helper
from nlgcl_recbole.ops.numba.sparse import Array
from nlgcl_recbole.ops.numba.vectors import (
    I32,
    I64,
    arrays,
    broadcast,
    emitted,
    multiply_add,
    strip,
)

# `out` must have a multiple of this many rows, and of this many columns.
ROWS, COLUMNS = 4, 64


@emitted
def shaped(typing: Any, flat: Any, rows: Any, columns: Any) -> Any:
    """The start of a flat array as a matrix. It compiles far sooner than `reshape`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, *shape = arrays(context, builder, signature, arguments)
        matrix, size = context.make_array(signature.return_type)(context, builder), source.itemsize
        strides = builder.mul(size, shape[1]), size
        populate_array(matrix, source.data, shape, strides, size, None)
        return matrix._getvalue()

    return flat.copy(ndim=2)(flat, types.int64, types.int64), emit


@emitted
def panel_product(typing: Any, out: Any, a: Any, b: Any, keep: Any) -> Any:
    """`out = a @ b`, or with `keep`, `out += a @ b`. Only `a` may be a transposed view.

    Each entry of a `uint32` factor holds two bfloat16s, whose products are summed in float32.
    """
    if not (out.layout == b.layout == "C" and a.dtype == b.dtype):
        return None
    return types.void(out, a, b, types.boolean), _emit


def _add_pair_products(builder: Any, total: Any, factor: Any, terms: Any) -> None:
    vector = total.type.pointee
    if vectors.cpu_has("avx512bf16"):
        # LLVM's own name for this instruction takes other types from one release to the next.
        binding.initialize_native_asmparser()
        operands = builder.load(total), broadcast(builder, factor, vector.count), terms
        kind = ir.FunctionType(vector, [operand.type for operand in operands])
        builder.store(builder.asm(kind, "vdpbf16ps $3, $2, $0", "=v,0,v,v", operands, False), total)
        return
    # The same arithmetic, slowly, so that any CPU can test what is built on it.
    for part, number in ((builder.and_, -1 << 16), (builder.shl, 16)):
        one = builder.bitcast(part(factor, I32(number)), vector.element)
        others = builder.bitcast(part(terms, terms.type([number] * vector.count)), vector)
        multiply_add(builder, total, one, others)


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    out, a, b, keep = arrays(context, builder, signature, arguments)
    number, of_factors = (context.get_data_type(kind.dtype) for kind in signature.args[:2])
    add = multiply_add if number == of_factors else _add_pair_products
    # Four rows of sums take 16 of AVX-512's 32 registers, or 8 of AVX2's 16.
    size, count = (64, 4) if vectors.cpu_has("avx512f") else (32, 2)
    lanes = size // context.get_abi_sizeof(number)
    vector = ir.VectorType(number, lanes)
    n_rows, width = cgutils.unpack_tuple(builder, out.shape)
    sums = [[cgutils.alloca_once(builder, vector) for _ in range(count)] for _ in range(ROWS)]

    def places(array: Any, row: Any, kind: Any) -> list[Any]:
        first = strip(builder, array, row, column, ir.VectorType(kind, lanes).as_pointer())
        return [builder.gep(first, [I64(n)]) for n in range(count)]

    with (
        cgutils.for_range_slice(builder, I64(0), width, I64(count * lanes)) as (column, _),
        cgutils.for_range_slice(builder, I64(0), n_rows, I64(ROWS)) as (first, _),
    ):
        rows = [builder.add(first, I64(n)) for n in range(ROWS)]
        targets = [place for row in rows for place in places(out, row, number)]
        for total in chain(*sums):
            builder.store(vector(None), total)
        with builder.if_then(keep):
            for total, place in zip(chain(*sums), targets, strict=True):
                builder.store(builder.load(place, align=1), total)
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as loop:
            terms = [builder.load(place, align=1) for place in places(b, loop.index, of_factors)]
            for row, totals in zip(rows, sums, strict=True):
                entry = [row, loop.index]
                factor = cgutils.get_item_pointer(context, builder, signature.args[1], a, entry)
                for total, term in zip(totals, terms, strict=True):
                    add(builder, total, builder.load(factor), term)
        for total, place in zip(chain(*sums), targets, strict=True):
            builder.store(builder.load(total), place, align=1)


@helper()
def _paired(low: Array, high: Array, out: Array) -> None:
    """Rounds two rows of float32s to bfloat16s, which are their upper halves."""
    half = np.uint32(1 << 15)
    for k in range(len(out)):
        one, other = np.float32(low[k]).view(np.uint32), np.float32(high[k]).view(np.uint32)
        out[k] = np.uint32(one + half) >> np.uint32(16) | np.uint32(other + half) & np.uint32(
            0xFFFF0000
        )


@helper()
def _pair_rows(x: Array, out: Array) -> None:
    for row in range(len(out)):
        _paired(x[row], x[len(out) + row], out[row])


@helper()
def multiply(out: Array, a: Array, b: Array, keep: bool, spare: Array | None) -> None:
    """`panel_product`; in bfloat16 if it is given a `spare` row for each factor."""
    if spare is None:
        panel_product(out, a, b, keep)
    else:
        half = len(b) // 2
        pairs, others = shaped(spare[0], len(a), half), shaped(spare[1], half, b.shape[1])
        for row in range(len(a)):
            _paired(a[row], a[row][half:], pairs[row])
        _pair_rows(b, others)
        panel_product(out, pairs, others, keep)


@helper()
def multiply_transposed(out: Array, a: Array, b: Array, keep: bool, spare: Array | None) -> None:
    """As `multiply`, with `a.T`."""
    if spare is None:
        panel_product(out, a.T, b, keep)
    else:
        half = len(b) // 2
        pairs, others = shaped(spare[0], half, a.shape[1]), shaped(spare[1], half, b.shape[1])
        _pair_rows(a, pairs)
        _pair_rows(b, others)
        panel_product(out, pairs.T, others, keep)
