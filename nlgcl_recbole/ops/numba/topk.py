"""Exact top-k, at the cost of rough scores for all items and true ones for a few.

A query's rough scores fall into a few hundred groups. The `k`-th largest of the groups' maxima,
less twice the error of a rough score, is a bar that the best `k` items pass and few others do.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import screen
from nlgcl_recbole.ops.numba.compiling import helper, kernel
from nlgcl_recbole.ops.numba.runtime import Workers, aligned, all_cores
from nlgcl_recbole.ops.numba.screen import ITEMS, LIMIT, QUERIES, Rounded
from nlgcl_recbole.ops.numba.selection import LOWEST, bar_for, best_into, keep_from, keep_near_best
from nlgcl_recbole.ops.numba.sparse import Array, Csr
from nlgcl_recbole.ops.numba.vectors import dot_rows, find_at_least, prefetch_row

# The queries that share one pass over the items.
_TILE = 24
_LOOK_AHEAD = 6
_GROUPS_A_RANK, _FEWEST_GROUPS = 4, 256
# The rough score of an item that is left out.
_OUT = -LIMIT - 1
_NOTHING = np.float32(-np.inf)


class _Scratch(NamedTuple):
    """A thread's memory: first for a tile of queries, and then for one."""

    queries: Array
    units_and_errors: Array
    rough: Array
    groups: Array
    maxima: Array
    items: Array
    scores: Array
    # Zeros, between queries.
    bonus: Array


@helper()
def _fold(rough: Array, groups: Array, maxima: Array) -> None:
    """`maxima[g] = max rough[g::len(groups)]`."""
    for group in range(len(groups)):
        groups[group] = _OUT
    for first in range(0, len(rough), len(groups)):
        run = rough[first : first + len(groups)]
        for group in range(len(run)):
            groups[group] = run[group] if run[group] > groups[group] else groups[group]
    for group in range(len(groups)):
        maxima[group] = groups[group]


@helper(fastmath=False)
def _shortlist(
    rough: Array, unit: float, error: float, linked: Array, added: Array, k: int, own: _Scratch
) -> int:
    """Puts the items that may be among the best `k` into `own.items`, and counts them."""
    items, scores, largest = own.items, own.scores, np.float32(0)
    for entry in range(len(linked)):
        item, size = np.uint32(linked[entry]), abs(added[entry])
        score = np.float32(unit) * rough[item] + added[entry]
        items[entry], scores[entry] = item, _NOTHING if rough[item] == _OUT else score
        rough[item], largest = _OUT, size if size > largest else largest
    # Sums in float32 have errors of their own.
    slack = 2 * error + 1e-6 * (largest + unit * LIMIT)

    _fold(rough, own.groups, own.maxima)
    bar = bar_for(own.maxima, k, float(_OUT), float(LIMIT))
    is_bar = slack < unit * (bar + LIMIT - 1)
    kept = keep_from(unit * bar - slack if is_bar else LOWEST, items, scores[: len(linked)])
    found = kept + find_at_least(
        rough, int(bar - slack / unit - 1) if is_bar else -LIMIT, items[kept:]
    )
    for place in range(kept, found):
        scores[place] = unit * rough[items[place]]
    return keep_near_best(items, scores[:found], k, slack)


@kernel(fastmath=False)
def _rank(
    start: int,
    stop: int,
    queries: Array,
    table: Array,
    rounded: Rounded,
    barred: Array,
    mask_ends: Array,
    masked: Array,
    bonus: Csr,
    own: _Scratch,
    ids: Array,
    best: Array,
) -> None:
    for query in range(start, stop):
        row = (query - start) % len(own.rough)
        if not row:
            for place in range(len(own.rough)):
                if query + place < stop:
                    worth = screen.round_query(queries[query + place], rounded, own.queries[place])
                    own.units_and_errors[place, 0], own.units_and_errors[place, 1] = worth
            screen.rough_scores(own.rough, own.queries, rounded.panels)
        rough, entries = own.rough[row], slice(bonus.indptr[query], bonus.indptr[query + 1])
        for place in range(len(barred)):
            rough[barred[place]] = _OUT
        for entry in range(mask_ends[query, 0], mask_ends[query, 1]):
            rough[masked[entry]] = _OUT
        linked, added = bonus.indices[entries], bonus.weights[entries]
        unit, error = own.units_and_errors[row, 0], own.units_and_errors[row, 1]
        count = _shortlist(rough, unit, error, linked, added, ids.shape[1], own)

        for entry in range(len(linked)):
            own.bonus[np.uint32(linked[entry])] = added[entry]
        for place in range(count):
            item = own.items[place]
            prefetch_row(
                table, own.items[place + _LOOK_AHEAD if place + _LOOK_AHEAD < count else 0]
            )
            own.scores[place] = dot_rows(queries, query, table, item) + own.bonus[item]
        for entry in range(len(linked)):
            own.bonus[np.uint32(linked[entry])] = 0
        best_into(own.items, own.scores[:count], ids[query], best[query])


@kernel()
def mark_hits(ranked: Array, indptr: Array, wanted: Array, marks: Array, out: Array) -> None:
    """Whether each ranked item is in its row of a CSR matrix. `marks` is false for every item."""
    for row in range(len(ranked)):
        for entry in range(indptr[row], indptr[row + 1]):
            marks[wanted[entry]] = True
        for place in range(ranked.shape[1]):
            out[row, place] = marks[ranked[row, place]]
        for entry in range(indptr[row], indptr[row + 1]):
            marks[wanted[entry]] = False


class Ranker:
    """See `ops.ranking.Ranker`. By default it uses every core."""

    def __init__(self, items: Array, allowed: Array, threads: int | None = None) -> None:
        self.items, self.threads = np.ascontiguousarray(items, np.float32), threads or all_cores()
        self._rounded, self._width = Rounded.of(self.items), -(-len(items) // ITEMS) * ITEMS
        self._usually_barred = self._barred(allowed)

    def _barred(self, allowed: Array) -> Array:
        return np.append(np.flatnonzero(~allowed), np.arange(len(allowed), self._width))

    def _scratch(self, n_queries: int, k: int) -> _Scratch:
        tile, width = min(-(-n_queries // QUERIES) * QUERIES, _TILE), self._width
        groups = min(max(-(-_GROUPS_A_RANK * k // ITEMS) * ITEMS, _FEWEST_GROUPS), width)
        return _Scratch(
            np.zeros((tile, (self.items.shape[1] + 1) // 2 + 1), np.int32),
            np.empty((tile, 2)),
            aligned((tile, width), np.int16),
            np.empty(groups, np.int16),
            np.empty(groups, np.float32),
            np.empty(width + 1, np.int32),
            np.empty(width + 1, np.float32),
            np.zeros(width, np.float32),
        )

    def top_k(
        self,
        queries: Array,
        masked: sp.csr_array,
        rows: Array,
        k: int,
        allowed: Array | None = None,
        threads: int | None = None,
        bonus: Csr | None = None,
    ) -> tuple[Array, Array]:
        """`bonus` adds to the scores of some items, each at most once, in a row for each query."""
        n, queries = len(queries), np.ascontiguousarray(queries, np.float32)
        ids, best = np.zeros((n, k), np.int32), np.full((n, k), -np.inf, np.float32)
        barred = self._usually_barred if allowed is None else self._barred(allowed)
        ends = masked.indptr[np.add.outer(rows, (0, 1))].astype(np.int64)
        # Only these queries' part, since another type of index would compile the kernel again.
        first, last = ends.min(initial=masked.nnz), ends.max(initial=0)
        ends, hidden = ends - first, masked.indices[first:last].astype(np.int32, copy=False)
        bonus = bonus or Csr(np.zeros(n + 1, np.int64), ids.ravel()[:0], best.ravel()[:0])
        given = queries, self.items, self._rounded, barred, ends, hidden, bonus

        def rank(start: int, stop: int) -> None:
            _rank(start, stop, *given, self._scratch(stop - start, k), ids, best)

        Workers(threads or self.threads).evenly(rank, n, self.items.size // 4)
        return ids.astype(np.int64), best
