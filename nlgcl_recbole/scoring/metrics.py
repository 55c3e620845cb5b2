"""RecBole's top-k metrics in whole-array NumPy, so that they need neither it nor torch.

Each takes lists that are already cut to `k`. The tests hold them to RecBole's classes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# RecBole's default for `tail_ratio`.
_USUAL_TAIL = 0.1


class Hits(NamedTuple):
    """The wanted items in the users' lists, by user and then by rank. Ranks start at 1."""

    users: np.ndarray
    ranks: np.ndarray
    # How many items each user wants.
    n_wanted: np.ndarray
    k: int

    def cut(self, k: int) -> "Hits":
        is_kept = self.ranks <= k
        return Hits(self.users[is_kept], self.ranks[is_kept], self.n_wanted, k)

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """For each user: the sum of their hits' values, or else the count of their hits."""
        return np.bincount(self.users, values, len(self.n_wanted)).astype(float)

    @property
    def so_far(self) -> np.ndarray:
        """1 for a user's first hit, 2 for their second, and so on."""
        return np.arange(1, len(self.users) + 1) - np.searchsorted(self.users, self.users)

    @property
    def most(self) -> np.ndarray:
        """The hits of each user's ideal list."""
        return np.minimum(self.n_wanted, self.k)


def _ndcg(hits: Hits) -> np.ndarray:
    gains = 1 / np.log2(np.arange(2, hits.k + 2))
    return hits.sums(gains[hits.ranks - 1]) / gains.cumsum()[hits.most - 1]


BY_USER: dict[str, Callable[[Hits], np.ndarray]] = {
    "recall": lambda hits: hits.sums() / hits.n_wanted,
    "precision": lambda hits: hits.sums() / hits.k,
    "hit": lambda hits: hits.sums().clip(max=1),
    "mrr": lambda hits: hits.sums((hits.so_far == 1) / hits.ranks),
    "map": lambda hits: hits.sums(hits.so_far / hits.ranks) / hits.most,
    "ndcg": _ndcg,
}


class Exposure(NamedTuple):
    """For each item, padding included: the lists that hold it, and its training pairs."""

    listed: np.ndarray
    popularity: np.ndarray
    tail_ratio: float | None

    @property
    def shares(self) -> np.ndarray:
        return self.listed / self.listed.sum()


def _entropy(items: Exposure) -> float:
    """RecBole divides it by the number of listed items."""
    shares = items.shares[items.listed > 0]
    return np.mean(-shares * np.log(shares))


def _gini(items: Exposure) -> float:
    n = len(items.listed)
    return np.sum(np.arange(1 - n, n, 2) * np.sort(items.shares)) / n


def _tail_share(items: Exposure) -> float:
    """A ratio above 1 is the most pairs that an item of the tail has."""
    ratio, trained = max(items.tail_ratio or 0, 0) or _USUAL_TAIL, np.flatnonzero(items.popularity)
    counts = items.popularity[trained]
    size = np.sum(counts <= ratio) if ratio > 1 else max(int(len(trained) * ratio), 1)
    return items.shares[trained[np.argsort(counts, kind="stable")[:size]]].sum()


OVERALL: dict[str, Callable[[Exposure], float]] = {
    "itemcoverage": lambda items: float(np.mean(items.listed > 0)),
    "averagepopularity": lambda items: np.sum(items.shares * items.popularity),
    "shannonentropy": _entropy,
    "giniindex": _gini,
    "tailpercentage": _tail_share,
}
