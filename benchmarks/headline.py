"""The paper's headline on pinterest: the authors' code to its end, and what repeated pairs add."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from benchmarks.common import Bench, Figures
from nlgcl_recbole.ops.numba.runtime import all_cores

_PAPERS_ROWS = 1_445_622
# The authors' files have one setting for all sets. The paper's text names these for pinterest.
_OF_THE_TEXT = "--n_layers=3", "--nl_groups=2", "--cl_temp=0.2", "--cl_reg=1e-5"
_SOONER = "--learning_rate=5e-3", "--warm_up_step=0", "--stopping_step=20", "--epochs=20"
_RUNS = {
    "their files": ("--preset=official",),
    "their files, sooner": ("--preset=official", *_SOONER),
    "their text": ("--preset=official", *_OF_THE_TEXT),
    "fast": ("--blend=false",),
}


def headline(bench: Bench) -> Figures:
    """Our copy has lost its repeats, so as many random pairs are repeated in their place."""
    files = sorted((bench.splits / "pinterest").glob("*.inter"))
    pairs = pd.concat(pd.read_csv(file, sep="\t") for file in files)
    repeats = pairs.sample(_PAPERS_ROWS - len(pairs), replace=True, random_state=0)
    pd.concat([pairs, repeats]).to_csv(data := bench.scratch / "rows.inter", sep="\t", index=False)

    def measure(*flags: str) -> Figures:
        result = bench.train(data, "--keep_repeats", "--seed=2023", *flags)[1]
        figures = {key: result[key] for key in ("best_epoch", "epochs", "wall")}
        for part in ("test", "test_unseen"):
            figures |= {f"{part} {name}": value for name, value in result[part].items()}
        return figures

    with ThreadPoolExecutor(max(1, all_cores() // bench.threads)) as pool:
        found = pool.map(lambda name: bench.kept(name, measure, *_RUNS[name]), _RUNS)
        return dict(zip(_RUNS, found, strict=True))
