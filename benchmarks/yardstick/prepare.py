"""Turn the public data sets into the files that `split` and `future cut` read.

    python -m benchmarks.yardstick.prepare CLONES DATA [NAME ...]

CLONES holds a clone of each set's GitHub repository, under the repository's name.
`docs/benchmark-data.md` lists them. Each recipe fixes the row order, on which the splits depend.
"""

import argparse
import io
import json
import tarfile
import zipfile
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.yardstick.split import ITEM, USER

# A set's tables, by the ending of the file that each is written to.
Tables = dict[str, pd.DataFrame]
PAIR, EVENT = [USER, ITEM], ["user_id", "item_id", "timestamp"]

# These files are pickles, which can run code. Only the known ones are opened.
_PINTEREST_SHA256 = {
    "traindata.npy": "b88e913c90f2bcc37c1405fd0e824e9aec32d07f074416d6d786df65b9d125ad",
    "valdata.npy": "0189b5b80a6c1aca1d9cf7f5223de415f0af2095fac4591fa57a2824f03d1221",
    "testdata.npy": "4f6301d830a83bd06be77fbef2756e72dce5975114ff558b6dc461ef5a3ef7c6",
}


def _pairs(lines: bytes) -> pd.DataFrame:
    """Each line holds a user, and then that user's items."""
    rows = (list(map(int, line.split())) for line in lines.splitlines())
    return pd.DataFrame([(row[0], item) for row in rows for item in row[1:]], columns=PAIR)


def _given_split(train: pd.DataFrame, test: pd.DataFrame) -> Tables:
    return {"train.inter": train, "test.inter": test}


def _log(events: pd.DataFrame) -> Tables:
    return {"csv": events.sort_values("timestamp", kind="stable")}


def pinterest(clones: Path) -> Tables:
    """EGLN's three parts together are NCF's training and test pairs. This is the training pairs."""
    pairs: set[tuple[int, int]] = set()
    for name, checksum in _PINTEREST_SHA256.items():
        content = (clones / "SIGIR2021-EGLN/datasets/pinterest_data" / name).read_bytes()
        if sha256(content).hexdigest() != checksum:
            raise SystemExit(f"{name} is not the file that the benchmarks were measured on")
        items_of = np.load(io.BytesIO(content), allow_pickle=True).item()
        pairs.update((user, item) for user, items in items_of.items() for item in items)
    test = clones / "neural_collaborative_filtering/Data/pinterest-20.test.rating"
    pairs -= set(map(tuple, np.loadtxt(test, dtype=int, usecols=(0, 1)).tolist()))
    return {"inter": pd.DataFrame(sorted(pairs), columns=PAIR)}


def amazon_beauty(clones: Path) -> Tables:
    return {"inter": _pairs((clones / "CIKM2020-S3Rec/data/Beauty.txt").read_bytes())}


def ml_1m_r3(clones: Path) -> Tables:
    files = (clones / f"LightGCNpp/data/ml-1m/{part}.txt" for part in ("train", "valid", "test"))
    return {"inter": pd.concat(_pairs(file.read_bytes()) for file in files).sort_values(PAIR)}


def ml_1m_thin(clones: Path) -> Tables:
    """Each user keeps a geometric number of random pairs, two on average."""
    pairs = ml_1m_r3(clones)["inter"]
    pairs = pairs.iloc[np.random.RandomState(0).permutation(len(pairs))]
    codes, users = pd.factorize(pairs[USER])
    kept = np.random.default_rng(1).geometric(0.5, len(users))
    return {"inter": pairs[pairs.groupby(USER).cumcount().to_numpy() < kept[codes]]}


def yelp2018(clones: Path) -> Tables:
    with tarfile.open(clones / "BSL/data/yelp2018.tar.gz") as archive:
        files = (archive.extractfile(f"yelp2018/{part}.txt") for part in ("train", "test"))
        train, test = (_pairs(file.read()) for file in files if file)
    return _given_split(train, test.sort_values(PAIR))


def gowalla(clones: Path) -> Tables:
    with zipfile.ZipFile(clones / "grecx_datasets/gowalla/light_gcn_gowalla.zip") as archive:
        files = (f"light_gcn_gowalla/{part}.txt" for part in ("train", "test"))
        train, test = (_pairs(archive.read(file)) for file in files)
    return _given_split(train, test.sort_values(PAIR))


def amazon_book_part(clones: Path) -> Tables:
    """The repository holds only the first fifth of Amazon-Book's users."""
    files = (clones / f"NGCF-PyTorch/Data/amazon-book/{part}.txt" for part in ("train", "test"))
    return _given_split(*(_pairs(file.read_bytes()) for file in files))


def online_retail(clones: Path) -> Tables:
    """Without returns, anonymous rows, and codes such as POST that are not products."""
    days = sorted((clones / "Spark-The-Definitive-Guide/data/retail-data/by-day").glob("*.csv"))
    rows = pd.concat(pd.read_csv(day, dtype={"InvoiceNo": str, "StockCode": str}) for day in days)
    rows = rows[rows.CustomerID.notna() & (rows.Quantity > 0) & rows.StockCode.str.match(r"\d{5}")]
    columns = {
        "user_id": rows.CustomerID.astype(int),
        "item_id": rows.StockCode,
        "timestamp": pd.to_datetime(rows.InvoiceDate).astype("datetime64[s]").astype("int64"),
        "quantity": rows.Quantity,
        "basket_id": rows.InvoiceNo,
    }
    return _log(pd.DataFrame(columns))


def movietweetings_100k(clones: Path) -> Tables:
    file = clones / "MovieTweetings/snapshots/100K/ratings.dat"
    return _log(pd.read_csv(file, sep="::", engine="python", usecols=[0, 1, 3], names=EVENT))


def amazon_beauty_time(clones: Path) -> Tables:
    """Items get back their Amazon ids."""
    folder = clones / "ASReP/data/Beauty"
    files = (folder / f"{part}.txt" for part in ("train", "valid", "test"))
    events = pd.concat(pd.read_csv(file, sep="\t", names=EVENT) for file in files)
    names = {code: name for name, code in json.loads((folder / "imap.json").read_text()).items()}
    return _log(events.assign(item_id=events.item_id.map(names)))


def foursquare_us(clones: Path) -> Tables:
    file = clones / "LBSNDatasets/Foursquare/Foursquare_3/Foursquare_checkins.txt"
    return _log(pd.read_csv(file, sep="\t", names=EVENT).astype(int))


RECIPES: dict[str, Callable[[Path], Tables]] = {
    "pinterest": pinterest,
    "amazon-beauty": amazon_beauty,
    "ml-1m-r3": ml_1m_r3,
    "ml-1m-thin": ml_1m_thin,
    "yelp2018": yelp2018,
    "gowalla": gowalla,
    "amazon-book-part": amazon_book_part,
    "online-retail": online_retail,
    "movietweetings-100k": movietweetings_100k,
    "amazon-beauty-time": amazon_beauty_time,
    "foursquare-us": foursquare_us,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(RECIPES)}; all by default")
    args = parser.parse_args()
    if unknown := set(args.names) - set(RECIPES):
        parser.error(f"there is no data set {unknown.pop()}")

    for name in args.names or RECIPES:
        for ending, table in RECIPES[name](args.clones).items():
            folder, separator = (args.data / "logs", ",") if ending == "csv" else (args.data, "\t")
            folder.mkdir(parents=True, exist_ok=True)
            table.to_csv(folder / f"{name}.{ending}.xz", sep=separator, index=False)
            users, items = table.iloc[:, :2].nunique()
            print(f"{name}.{ending}: {users:,} users, {items:,} items, {len(table):,} rows")


if __name__ == "__main__":
    main()
