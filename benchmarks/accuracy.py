"""Test accuracy, confirmed by a scorer that shares no code with us."""

import pandas as pd

from benchmarks.common import ML_100K, SETS, Bench, Figures, nlgcl

SEEDS = (2020, 2021, 2022)
# Their test files are those of the papers, which train on all the other pairs.
_PUBLISHED_SPLITS = ("yelp2018", "gowalla")
_METRICS = ("ndcg@10", "recall@20", "ndcg@20")


def summary(result: Figures) -> Figures:
    tested = result["test_with_valid" if "test_with_valid" in result else "test"]
    return {
        "valid ndcg@10": result["valid"]["ndcg@10"],
        **{f"test {name}": tested[name] for name in _METRICS},
        **{f"model alone {name}": result["test_model_alone"][name] for name in _METRICS[::2]},
        **{f"{n} {k}": m[k] for n, m in result["references"].items() for k in _METRICS[::2]},
        **{key: result[key] for key in ("best_epoch", "epochs", "steps", "step_seconds")},
        **{key: result[key] for key in ("wall", "peak_mib")},
    }


def _scored(bench: Bench, name: str, *flags: str) -> Figures:
    """A run's figures, beside those that `score.py` finds in its recommendations."""
    run, result = bench.train(bench.splits / name, *flags)
    # The scorer drops each user's validation items from the list, so it must be long enough.
    valid = pd.read_csv(bench.splits / name / f"{name}.valid.inter", sep="\t")
    k = min(60, 20 + int(valid.iloc[:, 0].value_counts().max()))
    lists = "--exclude", "train", "--out", run / "lists.csv", "--threads", bench.threads
    nlgcl("recommend", run, "-k", k, *lists)
    outside = bench.run_yardstick("score", run / "lists.csv", bench.splits / name)
    return summary(result) | {f"score.py {metric}": outside[metric] for metric in _METRICS[::2]}


def _over_seeds(bench: Bench, sets: list[str], *flags: str) -> Figures:
    figures = {}
    for name in sets:
        options = ([*flags, f"--seed={seed}"] for seed in SEEDS)
        runs = pd.DataFrame(
            bench.kept(" ".join([name, *own]), _scored, bench, name, *own) for own in options
        )
        spreads = runs[["test ndcg@10", "test ndcg@20"]].std().add_suffix(" sd")
        figures[name] = runs.mean().to_dict() | spreads.to_dict()
    return figures


def defaults(bench: Bench) -> Figures:
    bench.warm_up()
    return _over_seeds(bench, [name for name in bench.sets if name in SETS]) | {
        "ml-100k": summary(bench.train(ML_100K)[1])
    }


def auto(bench: Bench) -> Figures:
    return _over_seeds(bench, [name for name in bench.sets if name in SETS], "--auto")


def with_valid(bench: Bench) -> Figures:
    sets = [name for name in bench.sets if name in _PUBLISHED_SPLITS]
    return _over_seeds(bench, sets, "--with_valid")


def presets(bench: Bench) -> Figures:
    """The two published settings, each trained to its end on amazon-beauty."""
    return {p: _scored(bench, "amazon-beauty", f"--preset={p}") for p in ("official", "paper")}
