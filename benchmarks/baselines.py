"""The baselines: a step against RecBole's own class, and accuracy against published figures."""

import pandas as pd

from benchmarks.common import Bench, Figures, nlgcl

# Test NDCG@10 on ML-1M, from RecBole-GNN's results/general/ml-1m.md.
PUBLISHED = {
    "BPR": 0.2401,
    "LightGCN": 0.2538,
    "SGL": 0.2505,
    "NCL": 0.2702,
    "SimGCL": 0.2667,
    "XSimGCL": 0.2750,
}
# RecBole's defaults, where ours follow RecBole-GNN; and NCL with its prototypes on.
_SAME_SETTINGS = {"LightGCN": ["--require_pow=false"], "SGL": [], "NCL": ["--warm_up_step=0"]}


def steps(bench: Bench) -> Figures:
    """On pinterest, at the published settings. Deterministic kernels would slow RecBole's side."""
    brief = ["--preset=paper", "--max_steps=8", "--eval_step=0", "--reproducibility=false"]
    figures = {}
    for model, flags in _SAME_SETTINGS.items():
        ours, theirs = (
            bench.train(bench.splits / "pinterest", f"--model={name}", *brief, *flags)[1]
            for name in (model, f"recbole:{model}")
        )
        figures[model] = {
            "our step s": ours["step_seconds"],
            "RecBole's step s": theirs["step_seconds"],
            "speed-up": theirs["step_seconds"] / ours["step_seconds"],
        }
    return figures


def published(bench: Bench) -> Figures:
    """On ml-1m-r3, under `fast`."""
    data, out = bench.splits / "ml-1m-r3", bench.scratch / "comparison"
    flags = "--models", ",".join(PUBLISHED), "--seeds=1", "--threads", bench.threads
    nlgcl("compare", "--data", data, "--out", out, *flags)
    results = pd.read_csv(out / "results.csv", index_col="model")
    return {
        model: {
            "test ndcg@10": results.loc[model, "ndcg@10"],
            "published": figure,
            "share": results.loc[model, "ndcg@10"] / figure,
            "seconds": results.loc[model, "seconds"],
        }
        for model, figure in PUBLISHED.items()
    }
