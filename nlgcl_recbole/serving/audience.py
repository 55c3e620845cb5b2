"""The users to whom an item has the highest score."""

from collections.abc import Iterator, Sequence

import numpy as np

from nlgcl_recbole.ops.numba.pairs import Pairs
from nlgcl_recbole.serving.known import known_rows
from nlgcl_recbole.serving.lists import Lists
from nlgcl_recbole.serving.recommender import Recommender

# Each block of items reads every user's history again, so a block is large.
_PAIRS_A_BLOCK = 1 << 24


def _highest(scores: np.ndarray, k: int) -> np.ndarray:
    """A tie goes to the first. An audience may be too long to build by insertion."""
    passed = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return passed[np.argsort(-scores[passed], kind="stable")[:k]]


def audiences(
    recommender: Recommender, names: Sequence[str] | None, k: int, exclude: str, threads: int | None
) -> Iterator[Lists]:
    """A stranger is in no audience, and an item with no training pair has none."""
    names = recommender.items.ids if names is None else names
    items, scorer = known_rows(recommender.items, names, "item"), recommender.scorer
    users = np.flatnonzero(scorer.has_user)
    mask, k = recommender.masks[exclude][users], min(k, len(users))
    size = max(1, _PAIRS_A_BLOCK // len(users))
    for low in range(0, max(len(items), 1), size):
        own = items[low : low + size]
        pairs = Pairs.of_rows(np.broadcast_to(own, (len(users), len(own))))
        scores = scorer.pair_scores(users, pairs, threads=threads).reshape(len(users), len(own))
        scores[mask[:, own].nonzero()] = scores[:, ~recommender.has_item[own]] = -np.inf
        scores = np.ascontiguousarray(scores.T)
        places = np.array([_highest(row, k) for row in scores], np.int64).reshape(-1, k)
        best = np.take_along_axis(scores, places, 1)
        yield Lists(names[low : low + size], np.where(best > -np.inf, users[places], 0), best)
