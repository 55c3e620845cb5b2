"""A Bayesian search: what it costs beside its trials, and how near it comes to the default."""

import time

import pandas as pd

from benchmarks.common import Bench, Figures, nlgcl
from nlgcl_recbole.store.files import load_arrays

# On amazon-beauty the default is cl_temp 0.15, cl_reg 1e-4, learning_rate 0.022 and 2 layers.
# These span 0.05 to 1, 1e-7 to 1e-3 and 0.002 to 0.1, with centres at 0.22, 1e-5 and 0.014.
_WIDE = """\
cl_temp loguniform -3,0
cl_reg loguniform -16.1,-6.9
learning_rate loguniform -6.2,-2.3
n_layers choice [1,2,3,4]
"""


def search(bench: Bench) -> Figures:
    """24 trials on amazon-beauty. Retraining the winner counts as training."""
    data, out, space = (
        bench.splits / "amazon-beauty",
        bench.scratch / "search",
        bench.scratch / "wide.hyper",
    )
    space.write_text(_WIDE)
    default = bench.train(data)[1]
    start = time.perf_counter()
    flags = "--params_file", space, "--algo=bayes", "--trials=24", "--threads", bench.threads
    nlgcl("tune", "--data", data, "--out", out, *flags)
    wall = time.perf_counter() - start
    runs = [load_arrays(file)[1] for file in (out / "trials").iterdir()]
    inside = sum(epoch["seconds"] for run in runs for epoch in run["history"])
    best = pd.read_csv(out / "trials.csv")["valid_ndcg@10"].max()
    # The score that chose each epoch, on the same sample of users.
    usual = max(epoch["valid"] for epoch in default["history"])
    return {
        "amazon-beauty": {
            "whole command s": wall,
            "share outside training and validation": 1 - inside / wall,
            "best valid ndcg@10": best,
            "default valid ndcg@10": usual,
            "best / default": best / usual,
        }
    }
