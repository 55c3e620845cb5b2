"""Rough scores from vectors that are rounded to bytes, with a bound on their error.

A CPU makes four times as many products of bytes as of float32s. Top-k uses them to rule items out.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nlgcl_recbole.ops.numba import vectors
from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.runtime import aligned
from nlgcl_recbole.ops.numba.sparse import Array
from nlgcl_recbole.ops.numba.vectors import I32, I64, arrays, broadcast, emitted, strip

# Queries are scored in groups of this many, against panels of this many items.
QUERIES, ITEMS = 4, vectors.RUN
# No rough score is as far from 0 as this.
LIMIT = 32767
# An item's bytes are unsigned. With a query's within these bounds, two products fit in 16 bits.
_ITEM_ZERO, _MOST_OF_A_QUERY = 128, 64
_LENGTH = math.sqrt(LIMIT)
# An item is an outlier if it is this many times as long as 99% of the items are at most.
_OUTLYING = 2
_EPSILON = float(np.finfo(np.float32).eps)


class Rounded(NamedTuple):
    """Items as bytes: `(item − mean) / steps`, rounded. The mean changes no item's rank."""

    # `[panels · pairs of columns, ITEMS]`, with a pair's two bytes in each number.
    panels: Array
    steps: Array
    # Of any row: the length once rounded, and that of what rounding changed; both in steps.
    longest: float
    largest_change: float
    # The length of any row as it was given.
    longest_given: float
    # These would loosen the bound for all, so they have no rough score, and always get a true one.
    outliers: Array

    @classmethod
    def of(cls, items: Array) -> Self:
        squares = np.einsum("ij,ij->i", items, items, dtype=float)
        is_outlier = squares > _OUTLYING**2 * np.quantile(squares, 0.99, method="higher")
        if is_outlier.any():
            items = np.where(is_outlier[:, None], items.mean(0, where=~is_outlier[:, None]), items)
        centred = items - items.mean(0)
        # Halfway to equal spreads, which shares a wide column's error between items and queries.
        steps = np.sqrt(np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=float) / len(items)))
        steps[steps == 0] = 1e-12 * steps.max() or 1
        centred /= steps.astype(items.dtype)
        step = max(_longest(centred) / _LENGTH, max(centred.max(), -centred.min()) / 127) or 1
        centred /= step
        whole = np.rint(centred)
        given = math.sqrt(squares[~is_outlier].max())
        lengths = _longest(whole), _longest(np.subtract(centred, whole, centred)), given
        spare = (0, -len(items) % ITEMS), (0, items.shape[1] % 2)
        pairs = np.pad((whole + _ITEM_ZERO).astype(np.uint8), spare).view(np.int16)
        by_panel = pairs.reshape(-1, ITEMS, pairs.shape[1]).transpose(0, 2, 1)
        panels = aligned(by_panel.shape, pairs.dtype)
        panels[:] = by_panel
        return cls(panels.reshape(-1, ITEMS), steps * step, *lengths, np.flatnonzero(is_outlier))


def _longest(rows: Array) -> float:
    """Summed in float32, and so raised by what that may lose."""
    return math.sqrt(np.einsum("ij,ij->i", rows, rows).max()) * (1 + _EPSILON * rows.shape[1])


@kernel()
def round_query(query: Array, items: Rounded, out: Array) -> tuple[float, float]:
    """What a unit of its rough scores is worth, and how far one can be from the true score.

    `out` gets each pair of bytes twice, which is the size that a CPU broadcasts fastest; and last,
    in the same way, the number that cancels the items' zero.
    """
    width, squares, largest, given = len(query), 0.0, 0.0, 0.0
    for k in range(width):
        scaled = abs(query[k] * items.steps[k])
        squares, given = squares + scaled * scaled, given + float(query[k]) * query[k]
        largest = scaled if scaled > largest else largest
    # Rounding adds at most half of `√width` to the query's length.
    room = (LIMIT - 1) / (items.longest + 1) - math.sqrt(width) / 2
    unit = math.sqrt(squares) / room if room > 1 else 2.01 * largest
    unit = unit if unit > largest / _MOST_OF_A_QUERY else largest / _MOST_OF_A_QUERY
    changes, total = 0.0, 0
    for pair in range(len(out)):
        out[pair] = 0
    for k in range(width if unit else 0):
        scaled = query[k] * items.steps[k] / unit
        whole = math.floor(scaled + 0.5)
        changes, total = changes + (scaled - whole) * (scaled - whole), total + whole
        out[k // 2] |= ((whole & 0xFF) << 8 * (k % 2)) * 0x10001
    out[-1] = (-_ITEM_ZERO * total & 0xFFFF) * 0x10001
    error = unit * math.sqrt(changes) * items.longest + math.sqrt(squares) * items.largest_change
    # The true score is rounded too, at each of its terms.
    return unit, error + _EPSILON * (width + 8) * math.sqrt(given) * items.longest_given


@emitted
def rough_scores(typing: Any, out: Any, queries: Any, panels: Any) -> Any:
    """`out[query, item]`. Sums may wrap around on the way, since the last one fits."""
    if not out.layout == queries.layout == panels.layout == "C":
        return None
    return types.void(out, queries, panels), _emit


def _pair_products(builder: Any, unsigned: Any, signed: Any) -> Any:
    """In each 16-bit lane, the sum of the products of its two bytes."""
    lanes = unsigned.type
    if vectors.cpu_has("avx2"):
        name = "avx512.pmaddubs.w.512" if lanes.count == 32 else "avx2.pmadd.ub.sw"
        as_bytes = ir.VectorType(ir.IntType(8), 2 * lanes.count)
        kind = ir.FunctionType(lanes, [as_bytes, as_bytes])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.{name}")
        return builder.call(function, [builder.bitcast(x, as_bytes) for x in (unsigned, signed)])
    eight = lanes([8] * lanes.count)
    low, high = (
        builder.mul(builder.lshr(one, eight), builder.ashr(other, eight))
        for one, other in ([builder.shl(x, eight) for x in (unsigned, signed)], [unsigned, signed])
    )
    return builder.add(low, high)


def _emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    out, queries, panels = arrays(context, builder, signature, arguments)
    lanes = ir.VectorType(ir.IntType(16), 32 if vectors.cpu_has("avx512bw") else 16)
    n_queries, n_items = cgutils.unpack_tuple(builder, out.shape)
    depth = builder.sub(builder.extract_value(queries.shape, 1), I64(1))
    sums = [[cgutils.alloca_once(builder, lanes) for _ in range(2)] for _ in range(QUERIES)]

    def of_query(row: Any, pair: Any) -> Any:
        twice = builder.load(strip(builder, queries, row, pair, I32.as_pointer()))
        return builder.bitcast(broadcast(builder, twice, lanes.count // 2), lanes)

    def halves(array: Any, row: Any, column: Any) -> list[Any]:
        columns = column, builder.add(column, I64(lanes.count))
        return [strip(builder, array, row, own, lanes.as_pointer()) for own in columns]

    with (
        cgutils.for_range_slice(builder, I64(0), n_items, I64(2 * lanes.count)) as (item, _),
        cgutils.for_range_slice(builder, I64(0), n_queries, I64(QUERIES)) as (first, _),
    ):
        rows = [builder.add(first, I64(n)) for n in range(QUERIES)]
        panel, column = builder.udiv(item, I64(ITEMS)), builder.urem(item, I64(ITEMS))
        for row, totals in zip(rows, sums, strict=True):
            for total in totals:
                builder.store(of_query(row, depth), total)
        with cgutils.for_range(builder, depth) as loop:
            places = halves(panels, builder.add(builder.mul(panel, depth), loop.index), column)
            terms = [builder.load(place, align=1) for place in places]
            for row, totals in zip(rows, sums, strict=True):
                factor = of_query(row, loop.index)
                for total, term in zip(totals, terms, strict=True):
                    product = _pair_products(builder, term, factor)
                    builder.store(builder.add(builder.load(total), product), total)
        for row, totals in zip(rows, sums, strict=True):
            for total, place in zip(totals, halves(out, row, item), strict=True):
                builder.store(builder.load(total), place, align=1)
