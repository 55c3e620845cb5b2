"""Three simple recommenders for a log: trending items, an item filter, and a user's own items.

    python -m benchmarks.yardstick.rivals FOLDER [--repeats]

FOLDER is one that `future cut` wrote. Each rival takes the settings that do best on the last 5% of
the past, and is then built on all of the past. Prints each one's NDCG@10 as JSON, scored as
`future score` does. A user's own items compete only under --repeats.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.yardstick.future import PAIR, K, cut, read, score, wanted_pairs


class Past:
    """The past as matrices. A half-life is in units of `window` seconds."""

    def __init__(
        self, past: pd.DataFrame, future: pd.DataFrame, window: float, repeats: bool
    ) -> None:
        self.wanted, self.repeats = wanted_pairs(past, future, repeats), repeats
        (self.u, self.users), (self.i, self.items) = (pd.factorize(past[c]) for c in PAIR)
        self.age = (past.timestamp.max() - past.timestamp.to_numpy()) / window
        self.counted = np.full(len(past), True) if repeats else ~past.duplicated(PAIR).to_numpy()
        self.rows = self.users.get_indexer(self.wanted.get_level_values("user_id").unique())
        self.seen = self.history(np.inf).sign()
        by_user, by_item = (sparse.diags_array(self.seen.sum(axis) ** -0.5) for axis in (1, 0))
        normalised = by_user @ self.seen @ by_item
        self.similarity = (normalised.T @ normalised).astype(np.float32)

    def history(self, half_life: float) -> sparse.csr_array:
        return sparse.csr_array((np.exp2(-self.age / half_life) + 1e-12, (self.u, self.i)))

    def counts(self, half_life: float) -> np.ndarray:
        return np.bincount(self.i, np.exp2(-self.age / half_life) * self.counted)

    def trending(self, half_life: float) -> list[np.ndarray]:
        return [np.tile(self.counts(half_life), (len(self.rows), 1))]

    def item_filter(self, half_life: float) -> list[np.ndarray]:
        """Neighbours of the user's recent items, times the item's trend to the power 0, ½ or 1."""
        scores = (self.history(half_life)[self.rows].astype(np.float32) @ self.similarity).toarray()
        trend = ((self.counts(0.5) + 0.1) / (self.counts(np.inf) + 1)).astype(np.float32)
        return [(scores + 1e-20) * trend**power for power in (0, 0.5, 1)]

    def own_items(self, half_life: float) -> list[np.ndarray]:
        trend = self.counts(1)
        return [self.history(half_life)[self.rows].toarray() + 1e-13 * trend / trend.max()]

    def ndcg(self, scores: np.ndarray) -> float:
        if not self.repeats:
            scores[self.seen[self.rows].nonzero()] = -1
        best = np.argpartition(-scores, K)[:, :K]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        lists = {"user_id": self.users[self.rows].repeat(K), "item_id": self.items[best.ravel()]}
        ranks = np.tile(np.arange(1, K + 1), len(best))
        return score(pd.DataFrame(lists).assign(rank=ranks), self.wanted)["ndcg@10"]


def main(folder: Path, repeats: bool) -> None:
    past, future = read(folder / "past.csv"), read(folder / "future.csv")
    earlier, latest = cut(past)
    window = past.timestamp.max() - earlier.timestamp.max()
    tuning, final = Past(earlier, latest, window, repeats), Past(past, future, window, repeats)
    grids: dict[str, tuple[float, ...]] = {
        "trending": (0.1, 0.5, 2, 8, np.inf),
        "item_filter": (1, 4, np.inf),
    }
    if repeats:
        grids["own_items"] = (1, 4, 16, np.inf)

    figures = {}
    for name, half_lives in grids.items():
        tried = itertools.chain.from_iterable(
            ((tuning.ndcg(scores), life, n) for n, scores in enumerate(getattr(tuning, name)(life)))
            for life in half_lives
        )
        _, life, variant = max(tried)
        figures[name] = round(final.ndcg(getattr(final, name)(life)[variant]), 4)
    print(json.dumps(figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", action="store_true")
    main(**vars(parser.parse_args()))
