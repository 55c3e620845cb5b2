"""From a file of ten million rows to a split that is ready to train on."""

import sys
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from benchmarks.common import Bench, Figures, loaded, planted_pairs, python


def _stock(folder: Path) -> int:
    from recbole.config import Config
    from recbole.data.dataset import Dataset

    config = Config("BPR", "planted", config_dict={"data_path": str(folder.parent)})
    return len(Dataset(config).build()[0])


def _ours(folder: Path) -> int:
    return len(loaded(folder / "planted.csv")[1].train)


def loading(bench: Bench) -> Figures:
    """Each side runs in a process of its own, and imports are not timed."""
    folder = bench.scratch / "planted"
    folder.mkdir()
    table = pa.table(planted_pairs(10_000_000, 300_000, 60_000))
    for name, header, separator in (
        ("planted.csv", "user_id,item_id\n", ","),
        ("planted.inter", "user_id:token\titem_id:token\n", "\t"),
    ):
        with (folder / name).open("wb") as file:
            file.write(header.encode())
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
            pyarrow.csv.write_csv(table, file, options)
    ours, stock = (python("-m", __name__, side, folder).split() for side in ("ours", "stock"))
    assert ours[0] == stock[0], "both sides must keep the same training pairs"
    seconds = {"ours s": float(ours[1]), "stock RecBole s": float(stock[1])}
    return {"ten million rows": seconds | {"speed-up": float(stock[1]) / float(ours[1])}}


if __name__ == "__main__":
    import nlgcl_recbole.models.nlgcl  # noqa: F401

    load, start = {"ours": _ours, "stock": _stock}[sys.argv[1]], time.perf_counter()
    print(load(Path(sys.argv[2])), time.perf_counter() - start)
