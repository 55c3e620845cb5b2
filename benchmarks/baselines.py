"""The baselines: a step against RecBole's own class, and accuracy against published figures."""

import time

import numpy as np
import pandas as pd

from benchmarks.common import ML_100K, Bench, Figures, loaded, nlgcl
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.plugin.recbole_trainer import RecBoleModelTrainer
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.training.isolation import isolated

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


def _epoch(config: RunConfig, train: Interactions, is_stock: bool) -> tuple[float, float]:
    """The seconds and the mean loss of a new model's first epoch.

    The stock side is RecBole's model, sampler, loader and trainer with nothing of ours around them.
    RecBole does not ask torch for deterministic kernels on a CPU, so only our side pays for them.
    """
    with isolated(config.changed(reproducibility=not is_stock)):
        trainer = RecBoleModelTrainer(config, train)
        start = time.perf_counter()
        if is_stock:
            trainer.theirs.fit(trainer.loader, None, verbose=False, saved=False)
            loss = trainer.theirs.train_loss_dict[0] / len(trainer.loader)
        else:
            trainer.fit(None)
            loss = trainer.history[0]["loss"]
        return time.perf_counter() - start, loss


def recbole_epochs(bench: Bench) -> Figures:
    """On ML-100K, at RecBole's defaults and a batch of 4096: the median of three turns each."""
    figures = {}
    for model in _SAME_SETTINGS:
        settings = {"model": f"recbole:{model}", "threads": bench.threads, "device": "cpu"}
        config, split = loaded(ML_100K, epochs=1, **settings)
        # A warm-up, which loads the kernels.
        _epoch(config.changed(max_steps=1), split.train, is_stock=False)
        turns = [[_epoch(config, split.train, side) for side in (True, False)] for _ in range(3)]
        (stock, stock_loss), (ours, our_loss) = np.median(turns, axis=0)
        figures[model] = {
            "stock epoch s": stock,
            "our epoch s": ours,
            "ratio": ours / stock,
            "stock loss": stock_loss,
            "our loss": our_loss,
            "relative difference": abs(our_loss / stock_loss - 1),
        }
    return figures


def published(bench: Bench) -> Figures:
    """On ml-1m-r3, under `fast`."""
    data, out = bench.splits / "ml-1m-r3", bench.scratch / "comparison"
    flags = "--models", ",".join(PUBLISHED), "--seeds=1", "--threads", bench.threads
    no_parts = "--fitted_mix=false", "--item_exponent=0.5", "--cl_focus=0", "--adam_beta1=0.9"
    nlgcl("compare", "--data", data, "--out", out, *flags, *no_parts)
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
