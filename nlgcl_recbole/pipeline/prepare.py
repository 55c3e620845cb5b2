"""From a data set's tables to its split."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.dataset import OUTSIDE_CORE, REPEATED, split_interactions, within_core
from nlgcl_recbole.data.future import orders_events, split_future
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.loading import Loaded, load
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import DataSettings
from nlgcl_recbole.store import migrations
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import DataSummary
from nlgcl_recbole.store.saved_model import SavedModel
from nlgcl_recbole.training.isolation import isolated

# With a larger share of repeated rows, the user is told of `--repeats`.
_MANY_REPEATS = 0.2
# A user who gives one of these has chosen how their data is split.
_PROTOCOL_KEYS = "split", "split_at", "eval_args", "dataset", "rm_dup_inter", "keep_repeats"


class Prepared(NamedTuple):
    # With the split that the data has settled.
    config: RunConfig
    split: Split
    summary: DataSummary
    # The users and items of the rows that a filter dropped.
    filtered: list[pd.DataFrame]
    # Whether it is the user's own table, for which they have named no split.
    is_own: bool


def counted(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _counts(events: Interactions) -> tuple[int, int, int]:
    return events.statistics.users, events.statistics.items, events.matrix.nnz


def prepare(
    source: catalogue.Source,
    config: RunConfig,
    begun: Plan | None = None,
    model_so_far: SavedModel | None = None,
) -> Prepared:
    """`begun` is the plan of work that is being taken up again."""
    is_legacy, is_whole = bool(begun and begun.is_legacy), len(source.tables) == 1
    if config.data.split == "future" and not is_whole:
        raise UserError("--split future cuts one table, and this data is split already.")
    is_open = is_whole and not any(map(config.given.get, _PROTOCOL_KEYS))
    if begun and is_open:
        config = config.changed(split=begun.split)
    config = migrations.data_as_begun(config) if is_legacy else config
    with isolated(config.changed(device="cpu"), config.run.split_seed):
        doubts = not (is_legacy and model_so_far)
        loaded = load(source, config.data, doubts=doubts, time_if_any=is_open and not begun)
        report = loaded.report
        if not len(loaded.interactions):
            cause = "The filters leave nothing" if report.rows else "The data has no rows"
            raise UserError("\n".join([f"{cause} to train on.", *report.lines()]))
        console.print("\n".join(report.lines()))
        config = config.changed(split="future") if loaded.is_future else config
        split = _split(loaded, config.data)
    del loaded
    if begun and is_legacy:
        split = migrations.split_as_begun(split, report, begun.data, model_so_far)
    if report.dropped[REPEATED] > _MANY_REPEATS * report.rows:
        console.print(
            f"{report.dropped[REPEATED] / report.rows:.0%} of the rows repeat a pair. To recommend "
            "items that a user has taken before, add --repeats."
        )

    users, items = split.train.user_ids, split.train.item_ids
    counts = {"users": len(users), "items": len(items), "pairs": sum(split.sizes.values())}
    if split.pasts:
        counts = dict(zip(counts, _counts(split.pasts[-1]), strict=True))
    if config.run.show_progress:
        console.print(f"{source.name}: {counted(counts)}")
        if paper := catalogue.entry(config.data.dataset or "").get("paper_counts"):
            console.print(f"in the paper: {counted(paper)} (with repeats, and perhaps padding ids)")
    if not len(split.test) or (not len(split.valid) and config.training.eval_step):
        raise UserError(
            "The data is too small to split, or the split leaves a part empty: "
            f"{counted(split.sizes)}. Some users need at least three distinct items. To train "
            "for a fixed number of epochs with no validation, set eval_step to 0."
        )
    paths = [str(path.resolve()) for path in source.paths]
    summary = DataSummary(
        **counts | split.sizes,  # type: ignore[typeddict-item]
        name=source.name,
        path=paths[0] if len(paths) == 1 else paths or None,
        rows=report.rows,
        dropped=dict(report.dropped),
        has_dates=report.has_dates,
    )
    # Even an empty table holds a copy of every id.
    filtered = [table for table in report.filtered if len(table)]
    return Prepared(config, split, summary, filtered, is_open and not report.is_atomic)


def _split(loaded: Loaded, settings: DataSettings) -> Split:
    events, sizes, report, is_future = loaded
    if not is_future:
        return split_interactions(events, settings, sizes)
    if len(core := within_core(events, settings)) < len(events):
        if not len(core):
            raise UserError("The filters leave nothing to train on: lower min_interactions.")
        report.drop(OUTSIDE_CORE, dropped := len(events.distinct()) - len(core.distinct()))
        console.print(f"Dropped {dropped:,} rows: {OUTSIDE_CORE}")
    if not (settings.split_at or orders_events(events)):
        console.print(
            "The times are the same for all of a user's rows, or of an item's, so they are left "
            "out and the split is random."
        )
        split = split_interactions(replace(core.renumbered(), times=None), settings)
    elif future := split_future(events, settings, report.has_dates):
        split = future
    else:
        console.print(
            "Too few users return to judge the model on the end of the log, so each user's latest "
            "pairs are held out instead. That usually overstates accuracy."
        )
        # Among equal times, the file's order must not decide what is held out.
        shuffled = core.renumbered()[np.random.permutation(len(core))]
        by_user = settings.model_copy(update={"split": "time"}).expanded()
        split = split_interactions(shuffled, by_user)
    if len(core) < len(events) or sum(split.sizes.values()) < len(events.distinct()):
        # Whatever a k-core has kept out of a part, its user still knows.
        report.filtered.append(events.named())
    return split
