"""Write top-150 lists that need no training, for `score`.

    python -m benchmarks.yardstick.item_filter SPLIT_FOLDER OUT.csv [--popular]

The lists come from an item-item filter or, with --popular, from the items' counts.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

K, USERS_PER_BLOCK = 150, 1024


def top_lists(pairs: pd.DataFrame, popular: bool) -> pd.DataFrame:
    (u, users), (i, items) = (pd.factorize(pairs[column]) for column in pairs)
    seen = sparse.csr_array((np.ones(len(u), np.float32), (u, i)))
    normalised = sparse.csr_array(((np.bincount(u)[u] * np.bincount(i)[i]) ** -0.5, (u, i)))
    similarity = None if popular else normalised.T @ normalised
    top = []
    for start in range(0, len(users), USERS_PER_BLOCK):
        block = seen[start : start + USERS_PER_BLOCK]
        if similarity is None:
            scores = np.tile(np.bincount(i), (block.shape[0], 1))
        else:
            scores = (block @ similarity).toarray()
        scores[block.nonzero()] = -1
        best = np.argpartition(-scores, K)[:, :K]
        top.append(np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1))
    lists = {"user_id": users.repeat(K), "item_id": items[np.vstack(top).ravel()]}
    return pd.DataFrame({**lists, "rank": np.tile(np.arange(1, K + 1), len(users))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--popular", action="store_true")
    args = parser.parse_args()
    pairs = pd.read_csv(args.folder / f"{args.folder.name}.train.inter", sep="\t", dtype=str)
    top_lists(pairs, args.popular).to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
