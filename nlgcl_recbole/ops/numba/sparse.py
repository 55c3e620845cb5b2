"""Sparse products and row-wise kernels. Each handles the rows `start` to `stop`."""

from typing import NamedTuple

import numpy as np

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.gather import add_rows
from nlgcl_recbole.ops.numba.vectors import dot_rows, prefetch_row

Array = np.ndarray
# Writing a row costs about as much as reading this many neighbours.
_ROW_COST = 4
# A loop that jumps about in a large array asks for its memory this many turns ahead.
AHEAD = 16


class Csr(NamedTuple):
    indptr: Array
    indices: Array
    weights: Array


def load_of(entries: Array) -> Array:
    """The cumulative work of sparse rows with this many entries each."""
    return np.concatenate([[0], np.cumsum(entries + _ROW_COST)])


def group_by_row(
    n_rows: int, rows: Array, columns: Array, weights: Array, both_ways: bool = False
) -> Csr:
    """A stable counting sort of weighted pairs, and perhaps their mirrors. Repeats stay apart."""
    ways = [(rows, columns), (columns, rows)][: 1 + both_ways]
    indptr = np.zeros(n_rows + 2, np.int64)
    indices, ordered = (np.empty(len(ways) * len(rows), t) for t in (np.int32, weights.dtype))
    for way in ways:
        indptr[2:] += np.bincount(way[0], minlength=n_rows)
    indptr.cumsum(out=indptr)
    for way in ways:
        _fill_rows(*way, weights, indptr, indices, ordered)
    return Csr(indptr[:-1], indices, ordered)


@kernel()
def _fill_rows(
    rows: Array, columns: Array, weights: Array, indptr: Array, indices: Array, ordered: Array
) -> None:
    """`indptr[row + 1]` moves from the row's start to its end."""
    for pair in range(len(rows)):
        place = indptr[rows[pair] + 1]
        indptr[rows[pair] + 1] = place + 1
        indices[place] = columns[pair]
        ordered[place] = weights[pair]


@kernel()
def search_rows(indptr: Array, values: Array, rows: Array, keys: Array, out: Array) -> None:
    """The place after the last of `values` in each row that is at most its key. A row ascends."""
    one = np.uint64(1)
    for query in range(len(keys)):
        # Unsigned, so that numba checks no index for being negative.
        low, key = np.uint64(indptr[rows[query]]), keys[query]
        size = np.uint64(indptr[rows[query] + 1]) - low
        while size > one:
            half = size >> one
            low += half * np.uint64(values[low + half - one] <= key)
            size -= half
        out[query] = low + np.uint64(size > 0 and values[low] <= key)


@kernel()
def product(
    start: int, stop: int, matrix: Csr, rows: Array, x: Array, adds: bool, out: Array
) -> None:
    """`out = matrix[rows] @ x`, or if it `adds`, `out += matrix[rows] @ x`."""
    indptr, indices, weights = matrix
    for r in range(start, stop):
        for k in range(0 if adds else x.shape[1]):
            out[r, k] = 0
        add_rows(out, r, x, indices, weights, indptr[rows[r]], indptr[rows[r] + 1])


@kernel()
def add_compact_product(
    start: int, stop: int, matrix: Csr, slot: Array, x: Array, out: Array, ids: Array, w: Array
) -> None:
    """`out += matrix @ x`, where `x` holds node `v` at row `slot[v]`, and is zero where that is −1.

    `ids` and `w` are scratch, longer than `x`.
    """
    indptr, indices, weights = matrix
    for v in range(start, stop):
        # Unsigned, so that numba checks no index for being negative.
        kept = np.uint64(0)
        for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
            place = slot[np.uint32(indices[e])]
            ids[kept], w[kept] = place, weights[e]
            kept += np.uint64(place >= 0)
        add_rows(out, v, x, ids[:kept], w, 0, np.int64(kept))


@kernel()
def direct_gradient(
    start: int, stop: int, slot: Array, of_layer: Array, of_mean: Array, share: float, out: Array
) -> None:
    """`out = (of_layer + share · of_mean)[slot]`, or 0 at a slot of −1. `of_layer` may be empty."""
    scale = out.dtype.type(share)
    for v in range(start, stop):
        own = slot[v]
        if own < 0:
            for k in range(out.shape[1]):
                out[v, k] = 0
        elif len(of_layer):
            for k in range(out.shape[1]):
                out[v, k] = of_layer[own, k] + scale * of_mean[own, k]
        else:
            for k in range(out.shape[1]):
                out[v, k] = scale * of_mean[own, k]


@kernel()
def take_rows(start: int, stop: int, x: Array, rows: Array, out: Array) -> None:
    for r in range(start, stop):
        if r + AHEAD < stop:
            prefetch_row(x, rows[r + AHEAD])
        row = rows[r]
        for k in range(x.shape[1]):
            out[r, k] = x[row, k]


@kernel()
def add_at(ids: Array, rows: Array, first: int, out: Array) -> None:
    """`out[ids[n, p]] += rows[n, p, first:]`, where ids may repeat. `rows` may be padded."""
    for n in range(len(ids)):
        for p in range(ids.shape[1]):
            if p + AHEAD < ids.shape[1]:
                prefetch_row(out, ids[n, p + AHEAD])
            row, added = ids[n, p], rows[n, p][first:]
            for k in range(out.shape[1]):
                out[row, k] += added[k]


@kernel()
def mean_of(start: int, stop: int, layers: tuple[Array, ...], out: Array) -> None:
    share = out.dtype.type(1 / len(layers))
    for r in range(start, stop):
        for k in range(out.shape[1]):
            out[r, k] = 0
        for layer in layers:
            for k in range(out.shape[1]):
                out[r, k] += share * layer[r, k]


@kernel()
def pair_dots(start: int, stop: int, table: Array, left: Array, right: Array, out: Array) -> None:
    for p in range(start, stop):
        if p + AHEAD < stop:
            prefetch_row(table, right[p + AHEAD])
        out[p] = dot_rows(table, left[p], table, right[p])
