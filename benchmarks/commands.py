"""Every command, and the same call from Python, on a small and on a large input."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import nlgcl_recbole as nl
from benchmarks.common import Bench, Figures, nlgcl, planted_pairs

# Pairs, users and items.
_SHAPES = {"small": (20_000, 1_000, 600), "large": (1_000_000, 40_000, 8_000)}


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _refused() -> None:
    try:
        nlgcl("train", "--cl_temp=-1")
    except RuntimeError:
        return
    raise AssertionError("A negative temperature was accepted")


def _one_input(folder: Path, shape: tuple[int, int, int], threads: int) -> Figures:
    folder.mkdir()
    table, data, run = planted_pairs(*shape), folder / "pairs.csv", folder / "run"
    table.to_csv(data, index=False)
    history = table[table["user_id"] % 10 == 0].astype(str)
    history["user_id"] = "new" + history["user_id"]
    history.to_csv(new := folder / "new.csv", index=False)
    out = "--out", folder / "lists.csv"
    # As many pairs as were trained on, of which few are the users' own.
    asked = table.assign(item_id=table["item_id"].to_numpy()[::-1])
    asked.to_csv(pairs := folder / "asked.csv", index=False)
    # The searches and experiments are cut to one epoch a training, so that their overhead shows.
    brief = "--data", data, "--threads", threads, "--epochs=1", "--out"
    two = "compare", "--models=NLGCL,LightGCN", "--seeds=1"
    lines: dict[str, tuple[Any, ...]] = {
        "--help": ("--help",),
        "train": ("train", "--data", data, "--threads", threads, "--out", run),
        "train --auto": ("train", "--auto", *brief, folder / "auto"),
        "update": ("update", run, "--data", new, "--threads", threads, "--out", folder / "updated"),
        "recommend": ("recommend", run, *out),
        "recommend --users": ("recommend", run, "--users=1"),
        "recommend --history": ("recommend", run, "--history", new, *out),
        "recommend --candidates": ("recommend", run, "--candidates", pairs, *out),
        "recommend --explain": ("recommend", run, "--explain", *out),
        "score": ("score", run, "--pairs", pairs, "--out", folder / "scores.csv"),
        "audience": ("audience", run, "--items=1"),
        "similar": ("similar", run, "--items=1"),
        "similar --users": ("similar", run, "--users=1"),
        "evaluate": ("evaluate", run),
        "export": ("export", run, "--out", folder / "exported"),
        "compare": (*two, *brief, folder / "compare"),
        "compare --blend": (*two, "--blend", *brief, folder / "blended"),
        "tune": ("tune", "--trials=2", *brief, folder / "tune"),
        "study": ("study", "scope", *brief, folder / "study"),
    }
    shell = {name: _seconds(lambda: nlgcl(*words)) for name, words in lines.items()}  # noqa: B023
    shell["a bad setting"] = _seconds(_refused)

    quiet: dict[str, Any] = {"threads": threads, "show_progress": False}
    short: dict[str, Any] = quiet | {"epochs": 1}
    saved = nl.load(run, threads=threads)
    nl.train(table[:5000], **short).recommend(candidates=table[:5000], explain=True)
    compare = partial(nl.compare, table, models="NLGCL,LightGCN", seeds=1, **short)
    calls: dict[str, Callable[[], Any]] = {
        "train": lambda: nl.train(table, **quiet),
        "train --auto": lambda: nl.train(table, auto=True, **short),
        "update": lambda: nl.update(saved, history, **quiet),
        "load": lambda: nl.load(run),
        "recommend": saved.recommend,
        "recommend --users": lambda: saved.recommend("1"),
        "recommend --history": lambda: saved.recommend(history=history),
        "recommend --candidates": lambda: saved.recommend(candidates=asked),
        "recommend --explain": lambda: saved.recommend(explain=True),
        "score": lambda: saved.score(asked),
        "audience": lambda: saved.audience("1"),
        "similar": lambda: saved.similar("1"),
        "similar --users": lambda: saved.similar_users("1"),
        "evaluate": lambda: nl.evaluate(saved),
        "export": lambda: saved.export(folder / "again"),
        "compare": compare,
        "compare --blend": lambda: compare(blend=True),
        "tune": lambda: nl.tune(table, trials=2, **short),
        "study": lambda: nl.study("scope", table, **short),
    }
    return {"command": shell, "Python": {name: _seconds(call) for name, call in calls.items()}}


def commands(bench: Bench) -> Figures:
    bench.warm_up()
    columns = {
        f"{size}, {way}": pd.Series(seconds)
        for size, shape in _SHAPES.items()
        for way, seconds in _one_input(bench.scratch / size, shape, bench.threads).items()
    }
    return pd.DataFrame(columns).to_dict()
