"""Why an item has its score: the signals that add up to it, and the user's items that raise it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.ops.numba import links
from nlgcl_recbole.ops.numba.leave_out import sums_without
from nlgcl_recbole.ops.numba.pairs import Pairs, best_of, dots
from nlgcl_recbole.scoring.batches import in_batches
from nlgcl_recbole.scoring.blend import BlendScorer, Weights
from nlgcl_recbole.scoring.scorer import VectorScorer, rows_of

SIGNALS, N_CAUSES = Weights._fields, 3
# A fall of less than this share of the parts' sizes may be rounding.
_ROUNDING = 1e-5
# A long history times a long list would not fit in memory.
_ITEMS_AT_ONCE, _NUMBERS_A_PAIR = 32, 8


class Reasons(NamedTuple):
    """For a row of items each."""

    # The place in `SIGNALS` of the part that is furthest above its mean; −1 if none is above.
    signals: np.ndarray
    # The user's items without which the score would fall most. Item 0 fills a short list.
    causes: np.ndarray


class Breakdown:
    """The scores of some users at a row of `items` each, where they are a model's alone."""

    def __init__(
        self,
        scorer: VectorScorer,
        users: np.ndarray,
        items: np.ndarray,
        recent: sp.csr_array | None = None,
    ) -> None:
        self.scorer, self.users, self.items, self.recent = scorer, users, items, recent
        self.vectors, self.pairs = scorer.vectors_of(users, recent), Pairs.of_rows(items)

    @cached_property
    def own(self) -> Pairs:
        """The users' own items. Each is an entry."""
        own = self.scorer.items_of(self.users, self.recent)
        return Pairs(own.indptr.astype(np.int64), own.indices)

    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        """`[signals, users, items]`, which sum to the scores; and each one's mean over all
        items, `[signals, users]`.

        An item counts by its popularity. Beside a long tail that nobody takes, popularity would
        explain nearly every row.
        """
        values, means = self._dot_part(self.vectors)
        return values[None], means[None]

    def scores_without(self) -> np.ndarray:
        """`[entries, items]`: the scores of each entry's user, had they never had that item."""
        return self._dots_without(self._vectors_without())

    def _dot_part(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = dots(queries, self.scorer.item_table, self.pairs).reshape(self.items.shape)
        return values, (queries * self.scorer.usual_item).sum(1)

    @cached_property
    def _pairs_by_entry(self) -> Pairs:
        return Pairs.of_rows(self.items[self.own.owners])

    @cached_property
    def _others(self) -> np.ndarray:
        """For each entry, how many further items its user has."""
        return np.diff(self.own.indptr).astype(np.float32)[self.own.owners, None] - 1

    def _vectors_without(self) -> np.ndarray:
        """The reverse of the way in which `vectors_of` adds an item."""
        assert self.scorer.fold_in is not None
        sums = self.vectors[self.own.owners] * np.sqrt(self._others + 1)
        sums -= self.scorer.fold_in[self.own.items]
        return sums * ((self._others > 0) / np.sqrt(self._others.clip(min=1)))

    def _dots_without(self, queries: np.ndarray) -> np.ndarray:
        scores = dots(queries, self.scorer.item_table, self._pairs_by_entry)
        return scores.reshape(-1, self.items.shape[1])


class BlendBreakdown(Breakdown):
    scorer: BlendScorer

    def __init__(
        self,
        scorer: BlendScorer,
        users: np.ndarray,
        items: np.ndarray,
        recent: sp.csr_array | None = None,
    ) -> None:
        super().__init__(scorer, users, items, recent)
        self.history = scorer.history_of(users, recent)
        self.own = Pairs(self.history.indptr, self.history.items)
        # When an item goes, later ones keep their place, those of its moment move up by half a
        # place, and earlier ones by a whole one.
        self._moved = [self.history.moved_up(by) for by in (0, 0.5, 1)]

    def parts(self) -> tuple[np.ndarray, np.ndarray]:
        scorer, history, shape = self.scorer, self.history, self.items.shape
        shares = history.shares(scorer.past.is_timed)
        vectors, (taste, vogue) = self.vectors, scorer.tastes(history, shares)
        # A query is a sum of one term for each of its arguments, and a constant for popularity.
        constant = scorer.query(0 * vectors, 0 * taste, 0 * vogue)
        of_model = scorer.query(vectors, 0 * taste, 0 * vogue) - constant
        of_history = scorer.query(0 * vectors, taste, 0 * vogue) - constant
        of_trends = scorer.query(0 * vectors, 0 * taste, vogue) - constant
        parts = [self._dot_part(query) for query in (of_model, of_history, constant, of_trends)]

        weighed = links.Histories(history.indptr, history.items, shares)
        linked = links.terms(links.sums(weighed, scorer.links, self.pairs), scorer.weights.links)
        own, usual = scorer.own_terms(history), scorer.usual_shares
        tiles = links.term_rows(weighed, scorer.links, own[:0], scorer.weights.links)
        mean = np.concatenate([tile @ usual for tile in tiles])
        parts.append((linked.reshape(shape), mean))
        mean = np.bincount(history.owners, own * usual[history.items], len(self.users))
        parts.append((np.append(0, own)[self.own.find(self.pairs)].reshape(shape), mean))
        values, means = zip(*parts, strict=True)
        return np.stack(values), np.stack(means)

    def scores_without(self) -> np.ndarray:
        scorer, items, weights = self.scorer, self.history.items, self.scorer.weights
        ways = range(len(weights.history))
        directions = scorer.directions[items]
        taste = np.zeros_like(directions)
        for way in ways:
            taste += weights.history[way] * self._means_without(directions, way)
        vogue = scorer.past.vogue[items]
        vogue = self._means_without(vogue, 1) if scorer.past.is_timed else vogue
        scores = self._dots_without(scorer.query(self._vectors_without(), taste, vogue))

        alone = links.Histories(np.arange(len(items) + 1), items, np.ones((len(items), 1), "f"))
        linked = links.sums(alone, scorer.links, self._pairs_by_entry)
        linked = linked.reshape(len(items), scores.shape[1] * len(weights.links))
        sums = np.stack([self._means_without(linked, way) for way in ways], 2)
        sums = sums.reshape(scores.size, *weights.links.shape[:2])
        scores += links.terms(sums, weights.links).reshape(scores.shape)
        return scores + self._own_terms_without() if scorer.past.repeats else scores

    @cached_property
    def _ways(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries in order of place; and their weights, `[ways, moves, entries]`."""
        worth = [moved.worth(self.scorer.past.is_timed) for moved in self._moved]
        return np.lexsort((self.history.places, self.own.owners)), np.stack(worth, 1)

    def _means_without(self, values: np.ndarray, way: int) -> np.ndarray:
        """`History.mean` of a row of `values` for each entry, with each left out in turn."""
        (order, worth), places = self._ways, self.history.places
        sums, totals = np.empty_like(values), np.empty_like(self._others)
        for table, out in ((values, sums), (np.ones_like(totals), totals)):
            sums_without(self.own.indptr, order, places, worth[way], table, out)
        return sums / np.where(self._others > 0, totals, np.inf)

    def _own_terms_without(self) -> np.ndarray:
        found = self.own.find(self.pairs).reshape(self.items.shape)[self.own.owners] - 1
        terms = np.stack([self.scorer.own_terms(moved, fewer=1) for moved in self._moved])
        places = self.history.places
        moves = 1 + np.sign(places[found] - places[:, None]).astype(int)
        is_kept = (found >= 0) & (found != np.arange(len(found))[:, None])
        return np.where(is_kept, terms[moves, found], 0)


def breakdown(
    scorer: VectorScorer, users: np.ndarray, items: np.ndarray, recent: sp.csr_array | None = None
) -> Breakdown:
    if isinstance(scorer, BlendScorer):
        return BlendBreakdown(scorer, users, items, recent)
    return Breakdown(scorer, users, items, recent)


def _reasons(scores: Breakdown) -> Reasons:
    (values, means), own = scores.parts(), scores.own
    lifts = values - means[..., None]
    signals = np.where(lifts.max(0) > 0, lifts.argmax(0), -1)
    falls = values.sum(0)[own.owners] - scores.scores_without()
    falls[falls <= _ROUNDING * abs(values).sum(0)[own.owners]] = -np.inf
    causes = [best_of(own, fall, N_CAUSES)[0] for fall in np.ascontiguousarray(falls.T, "f")]
    return Reasons(signals, np.stack(causes, 1))


def explain(
    scorer: VectorScorer,
    users: np.ndarray,
    items: np.ndarray,
    recent: sp.csr_array | None,
    threads: int | None,
) -> Reasons:
    """`items` has a list for each user, as `top_k` gives them."""
    signals, causes = np.zeros(items.shape, np.int8), np.zeros((*items.shape, N_CAUSES), np.int32)

    def work(batch: slice) -> None:
        for low in range(0, np.count_nonzero(items[batch].any(0)), _ITEMS_AT_ONCE):
            cells = batch, slice(low, low + _ITEMS_AT_ONCE)
            scores = breakdown(scorer, users[batch], items[cells], rows_of(recent, batch))
            signals[cells], causes[cells] = _reasons(scores)

    width = scorer.item_table.shape[1] + _NUMBERS_A_PAIR * min(items.shape[1], _ITEMS_AT_ONCE)
    in_batches(work, (1 + scorer.sizes(users, recent)) * width, threads)
    signals[scorer.strangers(users, recent)] = SIGNALS.index("popularity")
    return Reasons(signals, causes)
