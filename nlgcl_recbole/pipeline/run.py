"""One run from its tables to its folder: prepare, perhaps search, fit, perhaps fit again, save."""

import math
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nlgcl_recbole import memory
from nlgcl_recbole.console import console
from nlgcl_recbole.data.catalogue import Source
from nlgcl_recbole.data.loading import table_settings
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.checkpointing import checkpointing
from nlgcl_recbole.pipeline.factory import on_this_machine
from nlgcl_recbole.pipeline.fit import fit
from nlgcl_recbole.pipeline.prepare import Prepared, counted, prepare
from nlgcl_recbole.scoring.scorer import VectorScorer
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.store.folder import FORMAT_VERSION
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import Arrays, FitResult
from nlgcl_recbole.store.run_folder import Progress, RunFolder
from nlgcl_recbole.store.saved_model import SavedModel
from nlgcl_recbole.training.memory import require_room

_SHOWN = {"train_batch_size": "batch", "learning_rate": "rate", "n_layers": "layers"}
_RESULT_KEYS = "valid", "test", "epochs", "best_epoch", "capped", "steps", "step_seconds", "history"


def run(
    source: Source,
    config: RunConfig,
    folder: RunFolder | None,
    earlier: Progress | None,
    started: float,
    **stages: bool,
) -> Run:
    """`earlier` is what a resumed run had stored. `stages` are `auto`, `refit` and `with_valid`."""
    keeps_steps = "train_batch_size" in config.rules
    begun = earlier.plan if earlier else None
    config = on_this_machine(_as_begun(config, begun) if begun else config)

    began = time.perf_counter()
    # A run of release 0.2 may have to go on with the pairs that its stored model holds.
    needs_model = begun and begun.is_legacy and folder and folder.model.exists()
    data = prepare(source, config, begun, folder.read_model() if folder and needs_model else None)
    seconds = {"load": time.perf_counter() - began}
    config = config.settled(data.split.train.statistics)
    plan = _plan(config, source, data, stages, begun)
    _say(config, f"Split: {counted(data.split.sizes)}")
    if plan.with_valid and not len(data.split.valid):
        raise UserError("--with_valid needs validation pairs, and this split has none.")
    if plan.fits_twice:
        require_room(config, data.split.train.matrix.shape, data.summary["pairs"])

    if plan.auto and "chosen" not in plan.auto:
        began = time.perf_counter()
        config, plan = _search(config, data.split, plan, folder)
        seconds["search"] = time.perf_counter() - began
    _say(config, _headline(config))
    if folder and earlier and earlier.is_finished:
        _say(config, f"{folder.path} is finished already.")
        return load(folder.path)

    progress = (earlier or Progress(plan))._replace(plan=plan)
    fits, model = _fit_once_or_twice(config, data, progress, folder, keeps_steps)
    seconds["train"] = sum(result.train_seconds for result in fits)
    seconds["evaluate"] = sum(result.test_seconds for result in fits)
    held_out = replace(fits[0], config=plan.config)
    tested_again = fits[-1].test if plan.with_valid else {}
    whose = "the held-out run, before the refit" if plan.fits_twice else "this model"
    result = {
        "format_version": FORMAT_VERSION,
        **{key: held_out.metadata()[key] for key in (*_RESULT_KEYS, *held_out.fitted)},
        **({"test_with_valid": tested_again} if tested_again else {}),
        "refit": plan.refit,
        "metrics_from": whose,
        "data": data.summary,
        "seconds": seconds | {"total": time.perf_counter() - started},
        "peak_mib": memory.peak_mib(),
        "config": plan.config,
        "plan": {key: value for key, value in vars(plan).items() if key != "config"},
    }
    if folder:
        from nlgcl_recbole.reports.run import run_report

        folder.finish(model, result, run_report(held_out, data.summary, whose, tested_again))
    return Run(model, result, folder.path if folder else None, config.run.threads)


def _say(config: RunConfig, line: str) -> None:
    if config.run.show_progress:
        console.print(line)


def _headline(config: RunConfig) -> str:
    run, values = config.run, config.recorded()
    names = _SHOWN | {key: "temperature" for key in values if "temp" in key}
    shown = ", ".join(f"{name} {values[key]:,}" for key, name in names.items() if values.get(key))
    return (
        f"{run.model}, preset {run.preset}: {shown}; "
        f"{run.backend or 'torch'} on {run.device}, {run.threads} threads"
    )


def _as_begun(config: RunConfig, plan: Plan) -> RunConfig:
    """The run's training settings, where none is given now: defaults change between releases."""
    if plan.config["model"] != config.run.model:
        return config
    keys = {*vars(config.training), *vars(config.model)} - config.given.keys()
    kept = {key: value for key, value in plan.config.items() if key in keys}
    return config.changed(**kept, threads=config.run.threads or plan.config["threads"])


def _plan(
    config: RunConfig, source: Source, data: Prepared, stages: dict[str, bool], begun: Plan | None
) -> Plan:
    plan = Plan(
        config.recorded() | table_settings(config.data).model_dump(),
        data.split.checksum,
        data.summary["path"],
        is_legacy=bool(begun and begun.is_legacy),
        given=config.given,
        from_frame=not isinstance(source.tables[0], Path),
        refit=stages["refit"],
        with_valid=stages["with_valid"],
        auto=begun.auto if begun else {"trials": []} if stages["auto"] else None,
    )
    if begun:
        begun.refuse_changes(plan)
    return plan


def _search(
    config: RunConfig, split: Split, plan: Plan, folder: RunFolder | None
) -> tuple[RunConfig, Plan]:
    from nlgcl_recbole.pipeline.auto import Tried, search

    def keep(trials: list[Tried]) -> None:
        if folder:
            folder.write_progress(Progress(replace(plan, auto={"trials": trials})))

    assert plan.auto
    chosen, trials = search(config, split, partial(_say, config), plan.auto["trials"], keep)
    # They count as given, so that a resumed run needs no second search.
    changes: dict[str, Any] = {key: {**getattr(plan, key), **chosen} for key in ("config", "given")}
    auto = {"chosen": chosen, "trials": trials}
    return config.changed(**chosen), replace(plan, **changes, auto=auto)


def _fit_once_or_twice(
    config: RunConfig,
    data: Prepared,
    progress: Progress,
    folder: RunFolder | None,
    keeps_steps: bool,
) -> tuple[list[FitResult], SavedModel]:
    """The held-out training; then any second one, with the epochs that validation chose."""
    plan, shown = progress.plan, config.run.show_progress

    def fit_on(split: Split, config: RunConfig, at: Progress) -> tuple[FitResult, SavedModel]:
        def saved(scorer: VectorScorer | None, weights: Arrays) -> SavedModel:
            ids = split.train.user_ids, split.train.item_ids
            return SavedModel(*ids, scorer, split.pairs, data.ruled_out, weights, plan.config)

        watch = partial(checkpointing, folder, at, saved, shown) if folder else None
        fitted = at.held_out.fitted if at.held_out else {}
        result = fit(config, split, serves=True, fitted=fitted, watch=watch)
        return replace(result, scorer=None, weights={}), saved(result.scorer, result.weights)

    if progress.held_out:
        first = replace(progress.held_out, train_seconds=0.0, test_seconds=0.0)
    else:
        first, model = fit_on(data.split, config, progress)
        if not plan.fits_twice:
            return [first], model
        if folder and config.spec.is_ours:
            folder.write_model_so_far(model)
        del model
        progress = Progress(plan, first)
    more, size = data.split.for_refit(keeps_test=plan.with_valid), config.training.train_batch_size
    if keeps_steps:
        # A derived batch grows with the pairs, so that an epoch has as many steps as before.
        size = math.ceil(len(more.train) / math.ceil(len(data.split.train) / size))
    _say(config, f"Refitting on {len(more.train):,} pairs for {first.best_epoch} epochs")
    config = config.changed(epochs=first.best_epoch, train_batch_size=size)
    second, model = fit_on(more, config, progress)
    return [first, second], model
