"""Write the fixed train/valid/test files on which the project's figures are measured.

    python -m benchmarks.yardstick.split DATA OUT NAME [NAME ...] [--seed N]

DATA is the folder that `prepare` wrote. OUT/NAME/ gets NAME.train.inter, NAME.valid.inter and
NAME.test.inter. A whole data set is cut 8:1:1 per user, at random. One that comes with a test file
keeps it. Those test files hold each user's latest pairs, so validation gets the last 5% of each
user's training pairs.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

USER, ITEM = "user_id:token", "item_id:token"


def read_pairs(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, usecols=[USER, ITEM])


def hold_out(pairs: pd.DataFrame, share: float, n_parts: int, seed: int) -> list[pd.DataFrame]:
    """Return the rest, then `n_parts` parts that each hold `share` of every user's pairs.

    A part gets at least one pair of a user who can spare it, as in RecBole's ratio split.
    """
    pairs = pairs.drop_duplicates()
    pairs = pairs.iloc[np.random.RandomState(seed).permutation(len(pairs))]
    by_user = pairs.groupby(USER, sort=False)
    position = by_user.cumcount().to_numpy()
    count = by_user[ITEM].transform("size").to_numpy()
    part_size = np.maximum((count * share).astype(int), 1)
    part = np.where(position < count - 1, position // part_size, n_parts)
    return [pairs[part >= n_parts], *(pairs[part == k] for k in reversed(range(n_parts)))]


def hold_out_last(pairs: pd.DataFrame, share: float) -> list[pd.DataFrame]:
    """Return the rest, then the last `share` of every user's rows.

    The second part gets at least one row of a user who can spare it.
    """
    by_user = pairs.groupby(USER, sort=False)
    count = by_user[ITEM].transform("size")
    is_last = by_user.cumcount(ascending=False) < np.maximum((count * share).astype(int), 1)
    return [pairs[~is_last | (count == 1)], pairs[is_last & (count > 1)]]


def split(data: Path, name: str, seed: int) -> list[pd.DataFrame]:
    """The train, validation and test pairs of a data set."""
    given_test = data / f"{name}.test.inter.xz"
    if given_test.exists():
        given_train = read_pairs(data / f"{name}.train.inter.xz")
        return [*hold_out_last(given_train, 0.05), read_pairs(given_test)]
    return hold_out(read_pairs(data / f"{name}.inter.xz"), 0.1, 2, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    for name in args.names:
        parts, folder = split(args.data, name, args.seed), args.out / name
        folder.mkdir(parents=True, exist_ok=True)
        for label, part in zip(("train", "valid", "test"), parts, strict=True):
            part.to_csv(folder / f"{name}.{label}.inter", sep="\t", index=False)
            print(f"{name}.{label}: {len(part):,} pairs")


if __name__ == "__main__":
    main()
