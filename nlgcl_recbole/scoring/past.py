"""What is known of users and items at one moment. `docs/blend.md` defines each signal."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from nlgcl_recbole.data.interactions import Interactions

# Ages and half-lives are in windows. A window is the time that this share of the events, the
# latest ones, took.
_WINDOW = 0.05
_TREND_HALF_LIVES, _OWN_HALF_LIVES = (0.1, 0.5, 2, 8), (2, 8)
# Added to a decayed count, so that an item with no recent pair still has a logarithm.
_FLOOR = 0.3
# A row is a stray if it follows the last 1% of the events by this many times what the 4% took.
_STRAY = 2
# The columns of `Past.entries`, which the decayed counts follow.
_AGE, _PLACE = 0, 1


class History(NamedTuple):
    """Some users' items, as CSR rows, with the row of `Past.entries` and the weight of each."""

    indptr: np.ndarray
    items: np.ndarray
    entries: np.ndarray
    weights: np.ndarray

    @property
    def owners(self) -> np.ndarray:
        return np.arange(len(self.indptr) - 1).repeat(np.diff(self.indptr))

    def mean(self, table: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """For each user, the mean of their items' rows of `table`, weighted by `shares`."""
        shape = len(self.indptr) - 1, len(table)
        return sp.csr_array((shares, self.items, self.indptr), shape) @ table

    @property
    def places(self) -> np.ndarray:
        """How many of the user's items are later than each. Where that is unknown, none are."""
        return self.entries[:, _PLACE : _PLACE + 1].sum(1)

    def moved_up(self, by: float) -> "History":
        """The same with every place lower by this much, as when a later item is removed."""
        entries = self.entries.copy()
        entries[:, _PLACE : _PLACE + 1] = (self.places[:, None] - by).clip(min=0)
        return self._replace(entries=entries)

    def worth(self, is_timed: bool) -> list[np.ndarray]:
        """The ways to weigh each item: by its weight; and by age and by place."""
        ways = [self.weights]
        if is_timed:
            decays = 1 / (1 + self.entries[:, _AGE]), (1 + self.entries[:, _PLACE] / 2) ** -1.5
            ways += [self.weights * decay for decay in decays]
        return ways

    def shares(self, is_timed: bool) -> np.ndarray:
        """`[entries, ways]`: each item's share of its user's `worth`."""
        owners = self.owners
        shares = [way / np.bincount(owners, way)[owners] for way in self.worth(is_timed)]
        return np.stack(shares, 1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Past:
    pairs: sp.csr_array
    # For each pair: the age of its last event, how many of the user's pairs are later, and its
    # events under each of two decays. With neither times nor repeats, there are no columns.
    entries: np.ndarray
    # For each item, its pairs under each decay. Without times, there are no columns.
    trends: np.ndarray
    # For each item, how many users took it again. It is empty unless repeats count.
    repeaters: np.ndarray
    # For each pair, if the events have weights.
    weights: np.ndarray | None = None

    @classmethod
    def of_pairs(cls, pairs: sp.csr_array, weights: np.ndarray | None = None) -> Self:
        entries, trends = (np.zeros((n, 0), np.float32) for n in (pairs.nnz, pairs.shape[1]))
        return cls(pairs, entries, trends, np.zeros(0, np.float32), weights)

    @classmethod
    def of(cls, events: Interactions, repeats: bool) -> Self:
        pairs, n_items, weights = events.matrix, events.matrix.shape[1], events.pair_weights
        if events.times is None and not repeats:
            return cls.of_pairs(pairs, weights)
        ages = np.zeros(len(events)) if events.times is None else ages_of(events.times)
        keys = events.users << 32 | events.items
        order = np.argsort(keys)
        ages, items, keys = ages[order], events.items[order], keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        latest = np.minimum.reduceat(ages, starts)
        counts = [np.add.reduceat(np.exp2(-ages / life), starts) for life in _OWN_HALF_LIVES]
        entries = np.stack([latest, _places(pairs.indptr, latest), *counts], 1, dtype=np.float32)
        sizes = np.diff(starts, append=len(keys))
        repeaters = np.bincount(pairs.indices, sizes > 1, n_items)
        worth = 1 if weights is None else weights.repeat(sizes if repeats else 1)
        if not repeats:
            ages, items, repeaters = np.maximum.reduceat(ages, starts), pairs.indices, repeaters[:0]
        lives = () if events.times is None else _TREND_HALF_LIVES
        trends = np.zeros((n_items, len(lives)), np.float32)
        for column, life in enumerate(lives):
            trends[:, column] = np.bincount(items, worth * np.exp2(-ages / life), n_items)
        return cls(pairs, entries, trends, repeaters.astype(np.float32), weights)

    @property
    def is_timed(self) -> bool:
        return self.trends.shape[1] > 0

    @property
    def repeats(self) -> bool:
        return len(self.repeaters) > 0

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.pairs.indices, minlength=self.pairs.shape[1])

    @property
    def trend(self) -> np.ndarray:
        """What a user with no history is ranked by. Popularity orders the items of long ago."""
        return self.trends[:, 1] + 1e-6 * self.popularity if self.is_timed else self.popularity

    @cached_property
    def item_signals(self) -> np.ndarray:
        """`[items, signals]`: the centred logarithms of popularity and, with times, of the trends
        and the item's age; then the square of one trend's, which lets its slope bend."""
        columns = [np.bincount(self.pairs.indices, self.weights, len(self.trends)).clip(min=1)]
        if self.is_timed:
            ages = np.zeros(len(self.trends), np.float32)
            np.maximum.at(ages, self.pairs.indices, self.entries[:, _AGE])
            columns += [*(_FLOOR + self.trends.T), 0.1 + ages]
        logs = np.log(columns).T
        logs -= self.popularity @ logs / self.pairs.nnz
        return np.hstack([logs, logs[:, 2:3] ** 2 / 4], dtype=np.float32)

    @cached_property
    def vogue(self) -> np.ndarray:
        """The item signals that some users follow more than others: popularity, and a trend."""
        return self.item_signals[:, [0, 2] if self.is_timed else []].copy()

    @property
    def freshness(self) -> np.ndarray | np.float32:
        """Each pair's weight, which with times halves every two windows."""
        weights = np.float32(1) if self.weights is None else self.weights
        return weights * np.exp2(-self.entries[:, _AGE] / 2) if self.is_timed else weights

    def own_signals(self, history: History, fewer: int = 0) -> np.ndarray:
        """`[entries, signals]`: what says that a user will take one of their own items again.

        Each user counts as having `fewer` items less.
        """
        if not self.repeats:
            return np.zeros((len(history.items), 0), np.float32)
        items, (age, place, *counts) = history.items, history.entries.T
        rate = np.log((self.repeaters[items] + 1) / (self.popularity[items] + 4))
        of_pair = np.ones_like(age), np.log(0.1 + age), *np.log1p([place, *counts])
        size = np.log((np.diff(history.indptr) - fewer).clip(min=1)[history.owners] / 10)
        weight = [] if self.weights is None else [np.log(history.weights)]
        signals = [*of_pair, rate, self.item_signals[items, 0], size, *weight]
        return np.stack(signals, 1, dtype=np.float32)

    def history(
        self,
        users: np.ndarray,
        fresh: sp.csr_array | None = None,
        again: sp.csr_array | None = None,
    ) -> History:
        """For each user, `fresh` marks further items and `again` own ones, taken just now."""
        lows = self.pairs.indptr[users]
        counts = self.pairs.indptr[users + 1] - lows
        indptr = np.append(0, counts.cumsum(dtype=np.int64))
        places = np.arange(indptr[-1]) + (lows - indptr[:-1]).repeat(counts)
        items, entries = self.pairs.indices[places].astype(np.int32), self.entries[places]
        weights = np.ones(len(items), np.float32) if self.weights is None else self.weights[places]
        if again is not None and len(items):
            is_again = again[np.arange(len(users)).repeat(counts), items]
            entries[is_again, : _PLACE + 1] = 0
            entries[is_again, _PLACE + 1 :] += 1
        if fresh is None or not fresh.nnz:
            return History(indptr, items, entries, weights)
        added, now = np.diff(fresh.indptr), np.ones((fresh.nnz, entries.shape[1]), np.float32)
        if entries.shape[1]:
            entries[:, _PLACE] += added.repeat(counts)
            now[:, _AGE], now[:, _PLACE] = 0, (added.repeat(added) - 1) / 2
        at = indptr[1:].repeat(added)
        items, entries = np.insert(items, at, fresh.indices), np.insert(entries, at, now, 0)
        return History(indptr + fresh.indptr, items, entries, np.insert(weights, at, 1))


def ages_of(times: np.ndarray) -> np.ndarray:
    """In windows. A few stray rows long after the rest count as of the present."""
    times = times.astype(float)
    early, late = np.quantile(times, [1 - _WINDOW, 0.99])
    ages = (times[times <= late + _STRAY * (late - early)].max() - times).clip(min=0)
    return ages / (np.quantile(ages, _WINDOW) or _WINDOW * ages.max() or 1)


def _places(indptr: np.ndarray, ages: np.ndarray) -> np.ndarray:
    """Each pair's rank by age within its row, from 0. Pairs of one moment share their mean rank."""
    rows = np.arange(len(indptr) - 1).repeat(np.diff(indptr))
    order = np.lexsort((ages, rows))
    starts = np.flatnonzero((np.diff(ages[order], prepend=-1) != 0) | np.diff(rows, prepend=-1))
    sizes, places = np.diff(starts, append=len(ages)), np.empty(len(ages))
    places[order] = (starts + (sizes - 1) / 2).repeat(sizes) - indptr[rows]
    return places
