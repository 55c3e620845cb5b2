"""Measure recommendations on what users did next, with code that shares nothing with the product.

    python -m benchmarks.yardstick.future cut DATA OUT NAME [NAME ...]
    python -m benchmarks.yardstick.future score RECOMMENDATIONS.csv FOLDER [--repeats]

`cut` divides the log DATA/logs/NAME.csv.xz at one moment. OUT/NAME/past.csv gets the first 95% of
the events, and is all that a model may see; future.csv gets the rest.

`score` takes a CSV with the columns user_id, item_id and rank (1 is best), and prints NDCG@10 and
Recall@10 as JSON. It scores the users of the past who have a wanted item in the future. That is an
item that is new to the user or, with --repeats, any item. Items that the past never shows are
wanted too, and so count as misses.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd

PAIR = ["user_id", "item_id"]
K = 10


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=dict.fromkeys(PAIR, str), keep_default_na=False)


def cut(log: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    is_past = log.timestamp < log.timestamp.quantile(0.95)
    return log[is_past], log[~is_past]


def wanted_pairs(past: pd.DataFrame, future: pd.DataFrame, repeats: bool) -> pd.MultiIndex:
    wanted = pd.MultiIndex.from_frame(future.loc[future.user_id.isin(past.user_id), PAIR]).unique()
    return wanted if repeats else wanted[~wanted.isin(pd.MultiIndex.from_frame(past[PAIR]))]


def score(lists: pd.DataFrame, wanted: pd.MultiIndex) -> dict[str, float]:
    lists = lists[lists["rank"] <= K]
    if lists.duplicated(PAIR).any() or lists.duplicated(["user_id", "rank"]).any():
        raise SystemExit("a list repeats an item or a rank")
    hits = lists[pd.MultiIndex.from_frame(lists[PAIR]).isin(wanted)]
    counts = wanted.get_level_values("user_id").value_counts()
    n_wanted, gain = counts[hits.user_id].to_numpy(), 1 / np.log2(np.arange(K) + 2)
    ideal = gain.cumsum()[np.minimum(n_wanted, K) - 1]
    return {
        "ndcg@10": float((gain[hits["rank"] - 1] / ideal).sum() / len(counts)),
        "recall@10": float((1 / n_wanted).sum() / len(counts)),
        "users": len(counts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    cutting, scoring = verbs.add_parser("cut"), verbs.add_parser("score")
    cutting.add_argument("data", type=Path)
    cutting.add_argument("out", type=Path)
    cutting.add_argument("names", nargs="+")
    scoring.add_argument("recommendations", type=Path)
    scoring.add_argument("folder", type=Path)
    scoring.add_argument("--repeats", action="store_true")
    args = parser.parse_args()

    if args.verb == "score":
        past, future = read(args.folder / "past.csv"), read(args.folder / "future.csv")
        wanted = wanted_pairs(past, future, args.repeats)
        print(json.dumps(score(read(args.recommendations), wanted)))
        return
    for name in args.names:
        parts, folder = cut(read(args.data / "logs" / f"{name}.csv.xz")), args.out / name
        folder.mkdir(parents=True, exist_ok=True)
        for label, part in zip(("past", "future"), parts, strict=True):
            part.to_csv(folder / f"{label}.csv", index=False)
            print(f"{name}, {label}: {len(part):,} events")


if __name__ == "__main__":
    main()
