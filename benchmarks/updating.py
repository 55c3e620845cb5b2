"""`update` beside training again, and what weights do, on logs that are cut at one moment."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import nlgcl_recbole as nl
from benchmarks.accuracy import SEEDS
from benchmarks.common import Bench, Figures, race
from benchmarks.yardstick import future as yardstick

_LOGS = ("online-retail", "foursquare-us")
# The share of the past that is new, and the updates that share it.
_CASES = {"one update": (0.01, 1), "20 updates": (0.1, 20)}


def days_of(past: pd.DataFrame, share: float, n_updates: int) -> list[pd.DataFrame]:
    """The events that the first training gets, then each update's. No moment is cut in two."""
    cuts = past.timestamp.quantile(np.linspace(1 - share, 1, n_updates + 1)[:-1])
    day = np.searchsorted(cuts, past.timestamp, "right")
    return [past[day == number] for number in range(n_updates + 1)]


def _lists(run: nl.Run, users: Any) -> pd.DataFrame:
    lists = run.recommend(users, unknown="popular")
    assert lists is not None
    return lists.astype(dict.fromkeys(yardstick.PAIR, str))


def updated(run: nl.Run, days: list[pd.DataFrame], **options: Any) -> nl.Run:
    for day in days:
        run = nl.update(run, day, show_progress=False, **options)
    return run


def judged(run: nl.Run, first: nl.Run, days: list[pd.DataFrame], later: pd.DataFrame) -> Figures:
    """A user whom the run lacks gets what is trending."""
    past, active = pd.concat(days), pd.concat(days[1:]).user_id.unique()
    wanted = yardstick.wanted_pairs(past, later, False)
    lists = _lists(run, past.user_id.unique())
    is_active = lists.user_id.isin(active)
    of_active = wanted[wanted.get_level_values("user_id").isin(active)]
    idle = lists[~is_active]
    kept = idle.merge(_lists(first, idle.user_id.unique()), on=yardstick.PAIR)
    return {
        "ndcg@10": yardstick.score(lists, wanted)["ndcg@10"],
        "users with new events": yardstick.score(lists, of_active)["ndcg@10"],
        "rows with a new item": float((~lists.item_id.isin(first.items)).mean()),
        "idle users keep": len(kept) / len(idle),
    }


def _read(bench: Bench, name: str) -> list[pd.DataFrame]:
    return [yardstick.read(bench.splits / name / f"{part}.csv") for part in ("past", "future")]


def _trainer(bench: Bench, **settings: Any) -> Callable[..., nl.Run]:
    return partial(nl.train, threads=bench.threads, show_progress=False, **settings)


def _ways(bench: Bench, name: str, case: str, blend: bool, seed: int) -> Figures:
    (past, later), train = _read(bench, name), _trainer(bench, seed=seed, blend=blend)
    days = days_of(past, *_CASES[case])
    first = train(days[0])
    runs = {
        "train again": train(past),
        "no update": first,
        "signals only": updated(first, days[1:], threads=bench.threads, epochs=0),
        "update": updated(first, days[1:], threads=bench.threads),
    }
    return {way: judged(run, first, days, later) for way, run in runs.items()}


def updates(bench: Bench) -> Figures:
    """The mean of three seeds."""
    figures = {}
    for name in (name for name in bench.sets if name in _LOGS):
        for case, blend in (("one update", True), ("20 updates", True), ("one update", False)):
            title = f"{name}, {case}{'' if blend else ', model alone'}"
            seeds = [bench.kept(f"{title} {s}", _ways, bench, name, case, blend, s) for s in SEEDS]
            for way in seeds[0]:
                figures[f"{title}: {way}"] = pd.DataFrame(s[way] for s in seeds).mean().to_dict()
    return figures


def _times(bench: Bench, name: str) -> Figures:
    """From a file to a saved run, on both sides."""
    whole, train = bench.splits / name / "past.csv", _trainer(bench, overwrite=True)
    old, new = days_of(yardstick.read(whole), *_CASES["one update"])
    first, day, out = (Path(bench.scratch, part) for part in ("first", "day.csv", "next"))
    train(old, out=first)
    new.to_csv(day, index=False)
    options: Figures = {"out": out, "overwrite": True, "threads": bench.threads}
    seconds = race(
        3,
        train=lambda: train(whole, out=out),
        update=lambda: nl.update(first, day, show_progress=False, **options),
    )
    return seconds | {"update / train": seconds["update"] / seconds["train"]}


def update_time(bench: Bench) -> Figures:
    return {name: _times(bench, name) for name in bench.sets if name in _LOGS}


def _weighed(bench: Bench, repeats: bool, column: str | None, seed: int) -> Figures:
    past, later = _read(bench, "online-retail")
    run = _trainer(bench, seed=seed)(past, repeats=repeats, weight_col=column)
    lists, wanted = _lists(run, None), yardstick.wanted_pairs(past, later, repeats)
    bought = later.groupby(yardstick.PAIR).quantity.sum()[wanted]
    listed = bought.index.isin(pd.MultiIndex.from_frame(lists[yardstick.PAIR]))
    return {
        "ndcg@10": yardstick.score(lists, wanted)["ndcg@10"],
        "share of units": float(bought[listed].sum() / bought.sum()),
        "printed, model alone": run.result["test_model_alone"]["ndcg@10"],
    }


def weights(bench: Bench) -> Figures:
    """online-retail with and without its quantities, as the mean of three seeds."""
    figures = {}
    for repeats in (False, True):
        for column in (None, "quantity"):
            title = f"{column or 'no weights'}{', repeats' * repeats}"
            runs = (bench.kept(f"{title} {s}", _weighed, bench, repeats, column, s) for s in SEEDS)
            figures[title] = pd.DataFrame(runs).mean().to_dict()
    return figures
