"""Sparse products and row-wise kernels. Each handles the rows `start` to `stop`."""

from typing import NamedTuple

import numpy as np

from nlgcl_recbole.ops.numba.compiling import kernel
from nlgcl_recbole.ops.numba.gather import add_rows
from nlgcl_recbole.ops.numba.vectors import dot_rows

Array = np.ndarray


class Csr(NamedTuple):
    indptr: Array
    indices: Array
    weights: Array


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
    for query in range(len(keys)):
        low, size = indptr[rows[query]], indptr[rows[query] + 1] - indptr[rows[query]]
        while size > 1:
            low += size // 2 * (values[low + size // 2 - 1] <= keys[query])
            size -= size // 2
        out[query] = low + (size > 0 and values[low] <= keys[query])


@kernel()
def product(start: int, stop: int, matrix: Csr, rows: Array, x: Array, out: Array) -> None:
    """`out = matrix[rows] @ x`."""
    indptr, indices, weights = matrix
    for r in range(start, stop):
        for k in range(x.shape[1]):
            out[r, k] = 0
        add_rows(out, r, x, indices, weights, indptr[rows[r]], indptr[rows[r] + 1])


@kernel()
def horner_step(
    start: int,
    stop: int,
    matrix: Csr,
    slot: Array,
    above: Array,
    of_layer: Array,
    of_mean: Array,
    share: float,
    out: Array,
    ids: Array,
    w: Array,
) -> None:
    """`out = matrix @ above + of_layer + share · of_mean`: one layer's gradient.

    `of_layer` (which may be empty) and `of_mean` hold node `v` at row `slot[v]`, and are zero
    where that is −1. So does `above`, if it has fewer rows than there are nodes. `ids` and
    `w` are scratch, longer than any row.
    """
    indptr, indices, weights = matrix
    compact = len(above) < len(out)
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
        if compact:
            # Unsigned, so that numba checks no index for being negative.
            kept = np.uint64(0)
            for e in range(np.uint64(indptr[v]), np.uint64(indptr[v + 1])):
                place = slot[np.uint32(indices[e])]
                ids[kept], w[kept] = place, weights[e]
                kept += np.uint64(place >= 0)
            add_rows(out, v, above, ids[:kept], w, 0, np.int64(kept))
        else:
            add_rows(out, v, above, indices, weights, indptr[v], indptr[v + 1])


@kernel()
def take_rows(start: int, stop: int, x: Array, rows: Array, out: Array) -> None:
    for r in range(start, stop):
        row = rows[r]
        for k in range(x.shape[1]):
            out[r, k] = x[row, k]


@kernel()
def combine(start: int, stop: int, a: float, x: Array, b: float, y: Array, out: Array) -> None:
    """`out = a · x + b · y`, on flat arrays; `out` must be neither."""
    wx, wy = out.dtype.type(a), out.dtype.type(b)
    x, y, out = x[start:stop], y[start:stop], out[start:stop]
    for k in range(len(out)):
        out[k] = wx * x[k] + wy * y[k]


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
        out[p] = dot_rows(table, left[p], table, right[p])
