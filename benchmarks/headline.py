"""The paper's headline on pinterest: the authors' code to its end, with and without repeats."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from benchmarks.common import Bench, Figures

_PAPERS_ROWS = 1_445_622
# The authors' files have one setting for all sets. The paper's text names these for pinterest.
_OF_THE_TEXT = "--n_layers=3", "--nl_groups=2", "--cl_temp=0.2", "--cl_reg=1e-5"
_RUNS = {
    "their files": ("distinct",),
    "their files, repeats": ("repeated", "--keep_repeats"),
    "their text, repeats": ("repeated", "--keep_repeats", *_OF_THE_TEXT),
}


def headline(bench: Bench) -> Figures:
    """Our copy has lost its repeats, so as many random pairs are repeated in their place."""
    files = sorted((bench.splits / "pinterest").glob("*.inter"))
    pairs = pd.concat(pd.read_csv(file, sep="\t") for file in files)
    repeats = pairs.sample(_PAPERS_ROWS - len(pairs), replace=True, random_state=0)
    for name, rows in {"distinct": pairs, "repeated": pd.concat([pairs, repeats])}.items():
        rows.to_csv(bench.scratch / f"{name}.inter", sep="\t", index=False)

    def measure(table: str, *flags: str) -> Figures:
        data = bench.scratch / f"{table}.inter"
        result = bench.train(data, "--preset=official", "--seed=2023", *flags)[1]
        figures = {key: result[key] for key in ("best_epoch", "epochs", "wall")}
        for part in ("test", "test_unseen"):
            figures |= {f"{part} {name}": value for name, value in result.get(part, {}).items()}
        return figures

    with ThreadPoolExecutor(len(_RUNS)) as pool:
        found = pool.map(lambda name: bench.kept(name, measure, *_RUNS[name]), _RUNS)
        return dict(zip(_RUNS, found, strict=True))
