"""The inner loop of every sparse product, with its sum held in vector registers.

numba's own loops store the running sum after each neighbour, and take twice as long.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from nlgcl_recbole.ops.numba.runtime import CACHE_LINE
from nlgcl_recbole.ops.numba.vectors import BYTES, I64, emitted, multiply_add, prefetch, strip

# A row is summed in strips of these many columns, the widest first.
_STRIPS = (64, 32, 16, 8, 1)
# How many neighbours ahead a row is asked for, so that it is in cache when its turn comes.
_LOOK_AHEAD = 24


@emitted
def add_rows(
    typing: Any, out: Any, row: Any, x: Any, ids: Any, w: Any, first: Any, last: Any
) -> Any:
    """`out[row] += Σ w[e] · x[ids[e]]` for `first ≤ e < last`, on C-contiguous arrays."""
    is_contiguous = all(array.layout == "C" for array in (out, x, ids, w))
    if not (is_contiguous and out.dtype == x.dtype == w.dtype):
        return None
    return types.void(out, types.int64, x, ids, w, types.int64, types.int64), _emit


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    out, x, ids, w = (
        context.make_array(signature.args[place])(context, builder, arguments[place])
        for place in (0, 2, 3, 4)
    )
    row, first, last = arguments[1], arguments[5], arguments[6]
    width = builder.extract_value(x.shape, 1)
    number = context.get_data_type(signature.args[0].dtype)

    def neighbour(edge: Any) -> Any:
        return builder.sext(builder.load(builder.gep(ids.data, [edge])), I64)

    done = I64(0)
    for lanes in _STRIPS:
        vector = ir.VectorType(number, lanes)
        total = cgutils.alloca_once(builder, vector)
        stop = builder.sub(width, builder.urem(width, I64(lanes)))
        with cgutils.for_range_slice(builder, done, stop, I64(lanes)) as (column, _):
            target = strip(builder, out, row, column, vector.as_pointer())
            builder.store(builder.load(target, align=1), total)
            with cgutils.for_range_slice(builder, first, last, I64(1)) as (edge, _):
                ahead = builder.add(edge, I64(_LOOK_AHEAD))
                ahead = builder.select(builder.icmp_signed("<", ahead, ids.nitems), ahead, edge)
                soon = strip(builder, x, neighbour(ahead), column, BYTES)
                for byte in range(0, lanes * context.get_abi_sizeof(number), CACHE_LINE):
                    prefetch(builder, soon, I64(byte))

                weight = builder.load(builder.gep(w.data, [edge]))
                source = strip(builder, x, neighbour(edge), column, vector.as_pointer())
                multiply_add(builder, total, weight, builder.load(source, align=1))
            builder.store(builder.load(total), target, align=1)
        done = stop
