"""Scoring, masking and top-k, fused over tiles that stay in cache."""

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba.runtime import Workers, inlined, kernel, serial_blas
from nlgcl_recbole.ops.numba.sparse import Array, dot_rows

_QUERIES, _ITEMS, _LANE = 128, 1024, 32


@inlined
def _insert(ids: Array, best: Array, q: int, item: int, score: float) -> None:
    """Put an item into a sorted row, behind its equals, so that the lower id wins a tie."""
    place = best.shape[1] - 1
    while place > 0 and best[q, place - 1] < score:
        ids[q, place], best[q, place] = ids[q, place - 1], best[q, place - 1]
        place -= 1
    ids[q, place], best[q, place] = item, score


@inlined
def _lane_beats(row: Array, lane: int, bar: float) -> bool:
    """A handful of vector compares, which spare most lanes a closer look."""
    found = False
    for c in range(_LANE):
        found |= row[np.uint64(lane + c)] > bar
    return found


@kernel()
def _rank(
    start: int,
    stop: int,
    queries: Array,
    items: Array,
    allowed: Array,
    rounding: float,
    indptr: Array,
    masked: Array,
    rows: Array,
    ids: Array,
    best: Array,
) -> None:
    """BLAS rounds differently for each shape, so its scores only nominate. One dot product then
    decides, and a query's result never depends on what it is batched with."""
    space = np.empty(min(_QUERIES, stop - start) * _ITEMS, queries.dtype)
    ids[start:stop], best[start:stop], last = 0, -np.inf, best.shape[1] - 1
    for low in range(start, stop, _QUERIES):
        n = min(_QUERIES, stop - low)
        cursor = indptr[rows[low : low + n]]
        for first in range(0, len(items), _ITEMS):
            m = min(_ITEMS, len(items) - first)
            scores = space[: n * m].reshape(n, m)
            if n == 1:
                np.dot(items[first : first + m], queries[low], scores[0])
            else:
                np.dot(queries[low : low + n], items[first : first + m].T, scores)
            for r in range(n):
                q, row = low + r, scores[r]
                while cursor[r] < indptr[rows[q] + 1] and masked[cursor[r]] < first + m:
                    row[masked[cursor[r]] - first] = -np.inf
                    cursor[r] += 1
                slack = queries.dtype.type(rounding * np.sqrt(dot_rows(queries, q, queries, q)))
                bar = best[q, last] - slack
                for lane in range(0, m, _LANE):
                    if lane + _LANE <= m and not _lane_beats(row, lane, bar):
                        continue
                    for c in range(lane, min(lane + _LANE, m)):
                        if row[c] > bar and allowed[first + c]:
                            score = dot_rows(queries, q, items, first + c)
                            if score > best[q, last]:
                                _insert(ids, best, q, first + c, score)
                                bar = best[q, last] - slack


class Ranker:
    """Ranks one table of items. Item 0 is padding, and is never `allowed`."""

    def __init__(self, items: Array, workers: Workers) -> None:
        self.items, self.workers = items, workers
        self.everything = np.arange(len(items)) > 0
        longest = np.sqrt(np.einsum("ij,ij->i", items, items).max())
        # For a query of unit length, how far two orders of summation can differ.
        self.rounding = float(items.shape[1] * np.finfo(items.dtype).eps * longest)

    def top_k(
        self,
        queries: Array,
        masked: sp.csr_array,
        rows: Array,
        k: int,
        allowed: Array | None = None,
    ) -> tuple[Array, Array]:
        """See `Ops.top_k`. Query `q` is masked by row `rows[q]`, whose indices must be sorted."""
        n = len(queries)
        ids, best = np.empty((n, k), np.int64), np.empty((n, k), queries.dtype)
        allowed = self.everything if allowed is None else allowed
        arguments = self.items, allowed, self.rounding, masked.indptr, masked.indices, rows
        if n == 1:
            _rank(0, 1, queries, *arguments, ids, best)
        else:
            with serial_blas():
                self.workers.evenly(_rank, n, self.items.size, queries, *arguments, ids, best)
        return ids, best
