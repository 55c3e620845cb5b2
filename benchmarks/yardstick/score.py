"""Score a file of recommendations with code that shares nothing with the product.

    python -m benchmarks.yardstick.score RECOMMENDATIONS.csv SPLIT_FOLDER

The CSV has the columns user_id, item_id and rank (1 is best). SPLIT_FOLDER is one that `split`
wrote. Items of a user's validation pairs are dropped from the list before scoring, as RecBole's
test protocol masks them, so ask for a longer list than the largest K (150 is enough for K = 20).
Recommending a training item is an error. Prints Recall and NDCG at 10 and 20 as JSON.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.yardstick.split import ITEM, USER, read_pairs


def score(recommendations: Path, folder: Path) -> dict[str, float]:
    train, valid, test = (
        pd.MultiIndex.from_frame(read_pairs(folder / f"{folder.name}.{part}.inter"))
        for part in ("train", "valid", "test")
    )
    rows = pd.read_csv(recommendations, dtype={"user_id": str, "item_id": str}, na_filter=False)
    pairs = pd.MultiIndex.from_frame(rows[["user_id", "item_id"]], names=[USER, ITEM])
    if pairs.has_duplicates or pairs.isin(train).any():
        raise SystemExit("the list repeats a pair or recommends a training item")

    rows = rows.assign(hit=pairs.isin(test))[~pairs.isin(valid)].sort_values(["user_id", "rank"])
    rows["position"] = rows.groupby("user_id").cumcount()
    wanted = test.get_level_values(USER).value_counts()

    result = {}
    for k in (10, 20):
        gain = 1 / np.log2(np.arange(k) + 2)
        hits = rows[rows.hit & (rows.position < k)]
        n_wanted = wanted[hits.user_id].to_numpy()
        ideal = gain.cumsum()[np.minimum(n_wanted, k) - 1]
        result[f"recall@{k}"] = float((1 / n_wanted).sum() / len(wanted))
        result[f"ndcg@{k}"] = float((gain[hits.position] / ideal).sum() / len(wanted))
    return result


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    print(json.dumps(score(Path(sys.argv[1]), Path(sys.argv[2]).resolve())))
