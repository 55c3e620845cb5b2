"""One update: read the new events, judge the old model on them, and train on."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from nlgcl_recbole.console import console
from nlgcl_recbole.data.catalogue import Source
from nlgcl_recbole.data.dataset import REPEATED, core_counts_rows, within_core
from nlgcl_recbole.data.growth import grown
from nlgcl_recbole.data.interactions import Interactions, first_of_each_pair
from nlgcl_recbole.data.loading import load
from nlgcl_recbole.data.pairs import binary_matrix
from nlgcl_recbole.data.readers.rows import LoadReport
from nlgcl_recbole.data.readers.sources import TableSource, files_in, table_sources
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.blending import served
from nlgcl_recbole.pipeline.factory import on_this_machine
from nlgcl_recbole.pipeline.fit import fit
from nlgcl_recbole.scoring import blend_fit
from nlgcl_recbole.scoring.blend import BlendScorer
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.scoring.links import by_cooccurrence
from nlgcl_recbole.scoring.protocol import Question
from nlgcl_recbole.scoring.references import references
from nlgcl_recbole.serving.run import Run
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import (
    K_CORE_KEYS,
    DataSettings,
    TableSettings,
    UpdateSettings,
    accuracy_metric,
)
from nlgcl_recbole.store.result import BlendSummary, Metrics, Update
from nlgcl_recbole.store.saved_model import RuledOut, SavedModel
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.warm_start import warm_start

# Of the first training's rate. More moves the lists of users who have done nothing new.
_RATE_SHARE = 0.2
_UNLIMITED = {"max_steps": None, "time_limit": None}


def continued(
    run: Run,
    source: Source,
    config: RunConfig,
    reading: TableSettings,
    settings: UpdateSettings,
    started: float,
) -> tuple[SavedModel, Update]:
    old, config = run.model, on_this_machine(config)
    events, new, report = _read(run, source, config.data, reading, settings.all_new)
    metric, threads = accuracy_metric(config.training.valid_metric), config.run.threads or 1
    judging = config.training.model_copy(update={"valid_metric": metric})
    validator = partial(_question(old, new).validator, judging)
    scores = _judged(old, evaluator := validator(None), threads)

    rate = settings.learning_rate or _RATE_SHARE * config.training.learning_rate
    epochs = settings.epochs if len(new) else 0
    ruled_out = [*old.ruled_out.tables(old.users, old.items), *report.filtered]
    if len(new):
        # Epochs count on, so that each update draws other batches and a warm-up stays over.
        done = run.result["epochs"] + sum(u["epochs"] for u in run.result.get("updates", ()))
        config = config.changed(
            epochs=done + epochs, learning_rate=rate, smooth_start=0, **_UNLIMITED
        )
        sample = validator(blend_fit.MOST_USERS) if epochs else None
        blend = _blend_weights(old, sample, new, threads)
        model = _trained_on(old, events, ruled_out, blend, config, done)
    else:
        model = replace(old, ruled_out=RuledOut.of(ruled_out, old.users, old.items))
    if reading.event_weights:
        model = replace(model, config={**model.config, "event_weights": reading.event_weights})
    return model, Update(
        name=source.name,
        until=_last_time(new, report.has_dates),
        rows=report.rows,
        dropped=dict(report.dropped),
        events=len(new),
        new_users=len(model.users) - len(old.users),
        new_items=len(model.items) - len(old.items),
        judged_users=len(evaluator.users),
        before=scores.pop("before"),
        references=scores,
        epochs=epochs,
        learning_rate=rate,
        seconds=time.perf_counter() - started,
    )


def _read(
    run: Run, source: Source, settings: DataSettings, reading: TableSettings, all_new: bool
) -> tuple[Interactions, Interactions, LoadReport]:
    """All the events, and the new ones. The k-core needs them all, and so comes later."""
    events = held = run.model.all_events()
    report = LoadReport(has_dates=run.result["data"].get("has_dates", False))
    changes = {
        **dict.fromkeys([*K_CORE_KEYS, "rm_dup_inter"]),
        "repeats": True,
        "split": "random" if held.times is None else "future",
        "eval_args": settings.eval_args.model_copy(update={"order": "RO"}),
    }
    settings, counts = settings.model_copy(update=changes), _counts_rows(held, settings)
    hint = ". If they are further events, add --all_new" * (counts and held.times is None)
    for one in _tables(source):
        table, _, read, _ = load(Source(source.name, [[one]]), settings, reading)
        report.add(read)
        if held.times is not None and len(table) and read.has_dates != report.has_dates:
            raise UserError(
                f"The run's times are {'dates' if report.has_dates else 'plain numbers'} and the "
                "new ones are not, so they cannot be put in one order."
            )
        if not counts:
            report.drop(REPEATED, len(table) - len(table := table.deduplicated()))
        before, events = len(events), grown(events, table, all_new and counts)
        report.drop(f"the run holds it already{hint}", before + len(table) - len(events))
    console.print("\n".join(report.lines()))
    events = replace(events, is_repeat=~first_of_each_pair(events.users, events.items))
    return events, events[len(held) :], report


def _counts_rows(events: Interactions, settings: DataSettings) -> bool:
    """Whether a further row of a pair changes anything."""
    return settings.repeats or core_counts_rows(vars(settings)) or not events.is_plain


def _tables(source: Source) -> Iterator[TableSource]:
    """One at a time, since they may overlap too. A folder whose names hold a column stays whole."""
    for one in table_sources(source.tables[0]):
        if isinstance(one, Path) and one.is_dir() and not any(one.rglob("*=*")):
            yield from files_in(one) or [one]
        else:
            yield one


def _last_time(events: Interactions, has_dates: bool) -> str | None:
    if events.times is None or not len(events):
        return None
    return str(pd.Timestamp(events.times.max()).floor("s") if has_dates else events.times.max())


def _question(old: SavedModel, new: Interactions) -> Question:
    """As a future split asks: of returning users, with new items as misses."""
    shape = len(old.users) + 1, len(new.item_ids) + 1
    new = new[np.isin(new.users, np.flatnonzero(old.served_scorer().trained.has_user))]
    earlier = sum(old.pairs.values(), old.past.pairs)
    earlier.resize(shape)
    target = binary_matrix(new.users, new.items, shape)
    return Question(target if old.repeats else target > earlier, earlier, old.repeats)


def _judged(old: SavedModel, evaluator: Evaluator, threads: int) -> dict[str, Metrics]:
    """The run's metric as `before`, and each reference's."""
    if not len(evaluator.users):
        return {"before": {}}
    scorers = references(old.past, by_cooccurrence(old.past, threads), threads)
    scorers["before"] = old.served_scorer().on_threads(threads)
    return {name: evaluator.evaluate(scorer).metrics for name, scorer in scorers.items()}


def _blend_weights(
    old: SavedModel, sample: Evaluator | None, new: Interactions, threads: int
) -> BlendSummary | None:
    """The old run never saw the new events, so they can teach its blend as validation pairs do."""
    if not isinstance(blend := old.scorer, BlendScorer):
        return None
    weights = blend.weights
    if sample and len(sample.users):
        weights = blend_fit.nudged(blend.on_threads(threads), sample, new.weighted_matrix)
    return BlendSummary(weights=weights.flat.tolist())


def _trained_on(
    old: SavedModel,
    events: Interactions,
    ruled_out: list[pd.DataFrame],
    blend: BlendSummary | None,
    config: RunConfig,
    epochs_done: int,
) -> SavedModel:
    core, ids = within_core(events, config.data), (events.user_ids, events.item_ids)
    if not len(train := core.distinct()):
        raise UserError("The run's k-core leaves nothing to train on.")
    split = Split(train, train[:0], train[:0], (core, core), old.repeats)
    watch = partial(warm_start, old.weights, old.pairs["train"], epochs_done)
    result = fit(config, split, tests=False, serves=True, watch=watch)
    with isolated(config):
        result = served(result, config, split, blend, refits=False)
    assert result.past
    # Events outside the k-core are kept, since later ones may bring them in.
    is_whole = len(core) == len(events)
    known = RuledOut.of(ruled_out if is_whole else [*ruled_out, events.named()], *ids)
    kept = events if not is_whole or _counts_rows(events, config.data) else None
    return SavedModel(
        *ids, result.scorer, split.pairs, known, result.weights, old.config, result.past, kept
    )
