"""Scoring, masking and top-k, fused over tiles that stay in cache.

A query's scores fall into a few hundred groups, and each group's maximum is kept as they are made.
The `k`-th largest maximum is a bar that little more than `k` items pass, so few are looked at.
"""

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba.compiling import inlined, kernel
from nlgcl_recbole.ops.numba.panel import COLUMNS, ROWS, aligned, panel_product
from nlgcl_recbole.ops.numba.runtime import Buffers, Workers, all_cores
from nlgcl_recbole.ops.numba.sparse import Array, dot_rows

# A tile's queries, and its panels of `COLUMNS` items.
_QUERIES, _PANELS = 24, 96
_GROUPS_A_RANK, _HALVINGS = 4, 24
_NO_BONUS = np.zeros((0, 0), np.float32)


@inlined
def beats(score: float, item: int, other_score: float, other: int) -> bool:
    return score > other_score or (score == other_score and item < other)


@inlined
def insert(ids: Array, best: Array, filled: int, item: int, score: float) -> None:
    """Put an item into a sorted list that has `filled` entries, pushing the last out if full."""
    place = min(filled, len(best) - 1)
    while place > 0 and beats(score, item, best[place - 1], ids[place - 1]):
        ids[place], best[place] = ids[place - 1], best[place - 1]
        place -= 1
    ids[place], best[place] = item, score


@inlined
def bar_for(maxima: Array, k: int, bound: float) -> float:
    """A score that at least `k` of the maxima reach, and few more; all lie within `±bound`."""
    number = maxima.dtype.type
    bar, low, high = number(-np.inf), -bound, bound
    for _ in range(_HALVINGS):
        middle, count = number((low + high) / 2), np.int32(0)
        for group in range(len(maxima)):
            count = np.int32(count + np.int32(maxima[group] >= middle))
        if count < k:
            high = middle
        else:
            bar = low = middle
            if count <= k + k // 16:
                break
    return bar


@kernel(fastmath=False)
def _note_maxima(scores: Array, offsets: Array, maxima: Array) -> None:
    for r in range(len(scores)):
        for c in range(COLUMNS):
            score, top = scores[r, c] + offsets[c], maxima[r, c]
            scores[r, c] = score
            maxima[r, c] = score if score > top else top


@kernel()
def _rank(
    start: int,
    stop: int,
    queries: Array,
    panels: Array,
    offsets: Array,
    longest: float,
    indptr: Array,
    masked: Array,
    rows: Array,
    bonus: Array,
    ids: Array,
    best: Array,
) -> None:
    """Every score is summed in one order, so a list never depends on what it is batched with."""
    k, width = best.shape[1], queries.shape[1]
    most, tile = min(-(-(stop - start) // ROWS) * ROWS, _QUERIES), min(_PANELS, len(panels))
    sets = min(-(-_GROUPS_A_RANK * k // COLUMNS), tile)
    scores = aligned(tile * most * COLUMNS, queries).reshape(tile, most, COLUMNS)
    maxima = aligned(sets * most * COLUMNS, queries).reshape(sets, most, COLUMNS)
    block, own = np.zeros((most, width), queries.dtype), np.empty(sets * COLUMNS, queries.dtype)
    ids[start:stop], best[start:stop] = 0, -np.inf
    for low in range(start, stop, most):
        n = min(most, stop - low)
        block[:n] = queries[low : low + n]
        cursor, end = indptr[rows[low : low + n]], indptr[rows[low : low + n] + 1]
        filled = np.zeros(n, np.int64)
        for first in range(0, len(panels), tile):
            count = min(tile, len(panels) - first)
            maxima[:] = -np.inf
            for p in range(count):
                panel_product(scores[p], block, panels[first + p], False)
                item = (first + p) * COLUMNS
                for r in range(n if len(bonus) else 0):
                    own_scores, added = scores[p, r], bonus[low + r, item : item + COLUMNS]
                    for c in range(COLUMNS):
                        own_scores[c] += added[c]
                for r in range(n):
                    while cursor[r] < end[r] and masked[cursor[r]] < item + COLUMNS:
                        scores[p, r, masked[cursor[r]] - item] = -np.inf
                        cursor[r] += 1
                _note_maxima(scores[p], offsets[first + p], maxima[p % sets])

            for r in range(n):
                its_ids, its_best = ids[low + r], best[low + r]
                for s in range(sets):
                    for c in range(COLUMNS):
                        own[s * COLUMNS + c] = maxima[s, r, c]
                bar = its_best[k - 1]
                if filled[r] < k:
                    bound = longest * np.sqrt(dot_rows(block, r, block, r))
                    for group in range(len(own) if len(bonus) else 0):
                        bound = max(bound, own[group])
                    bar = bar_for(own, k, bound)
                for group in range(len(own)):
                    if own[group] < bar:
                        continue
                    c = group % COLUMNS
                    for p in range(group // COLUMNS, count, sets):
                        score, item = scores[p, r, c], (first + p) * COLUMNS + c
                        # An empty place holds item 0 at −inf, which a masked item does not beat.
                        if score >= bar and beats(score, item, its_best[k - 1], its_ids[k - 1]):
                            insert(its_ids, its_best, filled[r], item, score)
                            filled[r] += 1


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
        self.items, self.threads = items, threads or all_cores()
        self._spare = -len(items) % COLUMNS
        by_panel = np.pad(items, ((0, self._spare), (0, 0))).reshape(-1, COLUMNS, items.shape[1])
        self._panels = Buffers().empty((len(by_panel), items.shape[1], COLUMNS), items.dtype)
        self._panels[:] = by_panel.transpose(0, 2, 1)
        self._everything = self._offsets(allowed)
        self._longest = float(np.sqrt(np.einsum("ij,ij->i", items, items).max()))

    def _offsets(self, allowed: Array) -> Array:
        offsets = np.where(np.pad(allowed, (0, self._spare)), 0, -np.inf)
        return offsets.astype(self.items.dtype).reshape(-1, COLUMNS)

    def top_k(
        self,
        queries: Array,
        masked: sp.csr_array,
        rows: Array,
        k: int,
        allowed: Array | None = None,
        threads: int | None = None,
        bonus: Array = _NO_BONUS,
    ) -> tuple[Array, Array]:
        """`bonus` is added to the scores. It has a row for each query, in whole panels."""
        n = len(queries)
        ids, best = np.empty((n, k), np.int64), np.empty((n, k), queries.dtype)
        offsets = self._everything if allowed is None else self._offsets(allowed)
        arguments = self._panels, offsets, self._longest, masked.indptr, masked.indices, rows, bonus
        if n == 1:
            _rank(0, 1, queries, *arguments, ids, best)
        else:
            workers = Workers(threads or self.threads)
            workers.evenly(_rank, n, self.items.size, queries, *arguments, ids, best)
        return ids, best
