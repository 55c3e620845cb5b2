"""Exact top-k, at the cost of rough scores for all items and true ones for a few.

A query's rough scores fall into a few hundred groups. The `k`-th largest of the groups' maxima,
less twice the error of a rough score, is a bar that the best `k` items pass and few others do.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import screen
from nlgcl_recbole.ops.numba.compiling import helper, kernel
from nlgcl_recbole.ops.numba.pairs import Pairs, dots
from nlgcl_recbole.ops.numba.runtime import Workers, aligned, all_cores
from nlgcl_recbole.ops.numba.screen import ITEMS, LIMIT, QUERIES, Rounded
from nlgcl_recbole.ops.numba.selection import bar_for, best_into, keep_near_best
from nlgcl_recbole.ops.numba.sparse import Array, Csr
from nlgcl_recbole.ops.numba.vectors import dot_rows, find_at_least, prefetch_row

# The queries that share one pass over the items. The scores of more would leave the cache.
_TILE = 12
_LOOK_AHEAD = 12
_GROUPS_A_RANK, _FEWEST_GROUPS = 4, 256
# The rough score of an item that is left out.
_OUT = -LIMIT - 1
# Below this, float32 cannot hold a unit's inverse.
_SMALLEST_UNIT = 1e-37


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
def _add_bonus(rough: Array, unit: float, linked: Array, added: Array, bonus: Array) -> float:
    """In whole units, up to `LIMIT`. It gives the largest size of any of them.

    An item that is cut off there passes any bar, and can only make the bar too low.
    """
    per_unit, largest, most = np.float32(1 / unit), np.float32(0), np.float32(LIMIT)
    for entry in range(len(linked)):
        item, size = np.uint32(linked[entry]), abs(added[entry])
        total = np.float32(rough[item]) + per_unit * added[entry]
        total = total if total < most else most
        total = total if total > -most else -most
        rough[item], bonus[item] = _OUT if rough[item] == _OUT else np.int16(total), added[entry]
        largest = size if size > largest else largest
    return float(largest)


@helper(fastmath=False)
def _shortlist(rough: Array, slack: float, k: int, items: Array, own: _Scratch) -> int:
    """Puts those that may be among the best `k` into `items`, and counts them."""
    _fold(rough, own.groups, own.maxima)
    bar = bar_for(own.maxima, k, float(_OUT), float(LIMIT)) - slack
    found = find_at_least(rough, int(bar - 1) if bar > 1 - LIMIT else -LIMIT, items)
    for place in range(found):
        own.scores[place] = rough[items[place]]
    return keep_near_best(items, own.scores[:found], k, slack)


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
        count = 0
        for place in range(len(rounded.outliers)):
            own.items[count] = outlier = rounded.outliers[place]
            count += rough[outlier] != _OUT
            rough[outlier] = _OUT
        largest = _add_bonus(rough, unit, linked, added, own.bonus)
        # A bonus is rounded to a unit, and sums in float32 have errors of their own.
        slack = (2 * error + 1e-6 * largest) / unit + 2.1 if unit > _SMALLEST_UNIT else np.inf
        count += _shortlist(rough, slack, ids.shape[1], own.items[count:], own)
        for place in range(count):
            item = own.items[place]
            prefetch_row(
                table, own.items[place + _LOOK_AHEAD if place + _LOOK_AHEAD < count else 0]
            )
            own.scores[place] = dot_rows(queries, query, table, item) + own.bonus[item]
        for entry in range(len(linked)):
            own.bonus[np.uint32(linked[entry])] = 0
        best_into(own.items, own.scores[:count], ids[query], best[query])


@kernel(fastmath=False)
def _rank_alike(
    start: int,
    stop: int,
    scores: Array,
    order: Array,
    is_out: Array,
    barred: Array,
    mask_ends: Array,
    masked: Array,
    bonus: Csr,
    own: _Scratch,
    ids: Array,
    best: Array,
) -> None:
    """Only the items with a bonus, and the first `k` others in `order`, can be among the best."""
    # Marks are bits: 1 for all queries, and 2 for this one.
    for place in range(len(barred)):
        is_out[barred[place]] = 1
    for query in range(start, stop):
        hidden, count = masked[mask_ends[query, 0] : mask_ends[query, 1]], 0
        for place in range(len(hidden)):
            is_out[hidden[place]] |= 2
        for entry in range(bonus.indptr[query], bonus.indptr[query + 1]):
            item = np.uint32(bonus.indices[entry])
            own.items[count], own.scores[count] = item, scores[item] + bonus.weights[entry]
            count += not is_out[item]
            is_out[item] |= 2
        place, enough = 0, count + ids.shape[1]
        while place < len(order) and count < enough:
            own.items[count], own.scores[count] = order[place], scores[order[place]]
            count, place = count + (not is_out[order[place]]), place + 1
        for place in range(len(hidden)):
            is_out[hidden[place]] &= 1
        for entry in range(bonus.indptr[query], bonus.indptr[query + 1]):
            is_out[bonus.indices[entry]] &= 1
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
        self._last_alike: tuple[bytes, Array, Array] | None = None

    def _barred(self, allowed: Array) -> Array:
        return np.append(np.flatnonzero(~allowed), np.arange(len(allowed), self._width))

    def _ranked_alike(self, queries: Array) -> tuple[Array, Array] | None:
        """Where all are one query, as for popularity: each item's score, and the items by it."""
        if (queries[0] != queries[-1]).any() or (queries != queries[0]).any():
            return None
        key, known = queries[0].tobytes(), self._last_alike
        if not known or known[0] != key:
            scores = dots(queries[:1], self.items, Pairs.of_rows(np.arange(len(self.items))[None]))
            known = self._last_alike = key, scores, np.argsort(-scores, kind="stable")
        return known[1:]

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
        bonus = bonus or Csr(np.zeros(n + 1, np.int64), ids.ravel()[:0], best.ravel()[:0])
        alike = self._ranked_alike(queries) if n > QUERIES else None

        def rank(start: int, stop: int) -> None:
            own = self._scratch(0 if alike else stop - start, k)
            shared = barred, ends, masked.indices, bonus, own, ids, best
            if alike:
                _rank_alike(start, stop, *alike, np.zeros(self._width, np.uint8), *shared)
            else:
                _rank(start, stop, queries, self.items, self._rounded, *shared)

        Workers(threads or self.threads).evenly(rank, n, self.items.size // 4)
        return ids.astype(np.int64), best
