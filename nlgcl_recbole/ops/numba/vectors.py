"""Shared by the inner loops that are written as LLVM vector code; and the simplest of them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from nlgcl_recbole.ops.numba.runtime import CACHE_LINE

I32, I64, BYTES = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
# Untyped, because callers do not pass the typing context.
emitted: Any = intrinsic
RUN, _DOT_LANES = 64, 16


def cpu_has(feature: str) -> bool:
    """Whether the CPU that numba compiles for has these instructions."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def arrays(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """The arguments, with each array as a structure that has `data` and `shape`."""
    return [
        context.make_array(kind)(context, builder, value)
        if isinstance(kind, types.Array)
        else value
        for kind, value in zip(signature.args, arguments, strict=True)
    ]


def strip(builder: Any, array: Any, row: Any, column: Any, pointer: Any) -> Any:
    """The address of `array[row, column]` in a C-contiguous matrix, as a `pointer`."""
    offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [offset]), pointer)


def broadcast(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def _add_product(builder: Any, total: Any, one: Any, other: Any) -> None:
    product = builder.fmul(one, other, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def multiply_add(builder: Any, total: Any, factor: Any, terms: Any) -> None:
    """`*total += factor · terms`, for a scalar `factor`."""
    _add_product(builder, total, broadcast(builder, factor, terms.type.count), terms)


def prefetch(builder: Any, address: Any, byte: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [BYTES, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.gep(address, [byte]), *map(I32, (0, 3, 1))])


@emitted
def prefetch_row(typing: Any, x: Any, row: Any) -> Any:
    """Asks for `x[row]`, so that it is in cache when its turn comes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, index = arrays(context, builder, signature, arguments)
        size = builder.extract_value(array.strides, 0)
        first = builder.gep(builder.bitcast(array.data, BYTES), [builder.mul(index, size)])
        with cgutils.for_range_slice(builder, I64(0), size, I64(CACHE_LINE)) as (byte, _):
            prefetch(builder, first, byte)

    return types.void(x, types.int64), emit


@emitted
def dot_rows(typing: Any, x: Any, i: Any, y: Any, j: Any) -> Any:
    """`x[i] · y[j]`. It has the same bits in every kernel that is compiled without `fastmath`."""
    if not (x.layout == y.layout == "C" and x.dtype == y.dtype):
        return None
    return x.dtype(x, types.int64, y, types.int64), _emit_dot


def _emit_dot(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    x, i, y, j = arrays(context, builder, signature, arguments)
    number, width = context.get_data_type(signature.return_type), builder.extract_value(x.shape, 1)

    def summed(start: Any, stop: Any, lanes: int) -> Any:
        vector = ir.VectorType(number, lanes)
        total = cgutils.alloca_once(builder, vector)
        builder.store(vector(None), total)
        with cgutils.for_range_slice(builder, start, stop, I64(lanes)) as (column, _):
            places = (strip(builder, *row, column, vector.as_pointer()) for row in ((x, i), (y, j)))
            _add_product(builder, total, *(builder.load(place, align=1) for place in places))
        sums = builder.load(total)
        while lanes := lanes // 2:
            halves = (ir.VectorType(I32, lanes)([*range(n, n + lanes)]) for n in (0, lanes))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, half) for half in halves))
        return builder.extract_element(sums, I32(0))

    whole = builder.sub(width, builder.urem(width, I64(_DOT_LANES)))
    return builder.fadd(summed(I64(0), whole, _DOT_LANES), summed(whole, width, 1))


@emitted
def find_at_least(typing: Any, values: Any, bar: Any, places: Any) -> Any:
    """Writes where the whole numbers reach `bar`, and counts them. They come in runs of `RUN`."""
    if not values.layout == places.layout == "C":
        return None
    return types.int64(values, values.dtype, places), _emit_find


def _emit_find(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    values, bar, places = arrays(context, builder, signature, arguments)
    run, count = ir.VectorType(bar.type, RUN), cgutils.alloca_once(builder, I64)
    builder.store(I64(0), count)
    with cgutils.for_range_slice(builder, I64(0), values.nitems, I64(RUN)) as (first, _):
        own = builder.bitcast(builder.gep(values.data, [first]), run.as_pointer())
        reached = builder.icmp_signed(
            ">=", builder.load(own, align=1), broadcast(builder, bar, RUN)
        )
        bits = cgutils.alloca_once_value(builder, builder.bitcast(reached, I64))
        before, found = builder.load(count), builder.ctpop(builder.load(bits))
        with cgutils.for_range(builder, found) as loop:
            left = builder.load(bits)
            place = builder.trunc(builder.add(first, builder.cttz(left, cgutils.true_bit)), I32)
            builder.store(place, builder.gep(places.data, [builder.add(before, loop.index)]))
            builder.store(builder.and_(left, builder.sub(left, I64(1))), bits)
        builder.store(builder.add(before, found), count)
    return builder.load(count)
