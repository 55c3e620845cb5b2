"""One run from its tables to its folder: prepare, perhaps search, fit, perhaps fit again, save."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nlgcl_recbole import memory
from nlgcl_recbole.console import console
from nlgcl_recbole.data.catalogue import Source
from nlgcl_recbole.data.loading import table_settings
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.factory import on_this_machine
from nlgcl_recbole.pipeline.fit import fit
from nlgcl_recbole.pipeline.prepare import Prepared, counted, prepare
from nlgcl_recbole.pipeline.resume import checkpointing
from nlgcl_recbole.scoring.scorer import VectorScorer
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.store.folder import FORMAT_VERSION
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import Arrays, FitResult
from nlgcl_recbole.store.run_folder import Progress, RunFolder
from nlgcl_recbole.store.saved_model import RuledOut, SavedModel
from nlgcl_recbole.training.memory import require_room

_SHOWN = {"train_batch_size": "batch", "learning_rate": "rate", "n_layers": "layers"}
_RESULT_KEYS = "valid", "test", "epochs", "best_epoch", "capped", "steps", "step_seconds", "history"


class Stages(NamedTuple):
    """Optional stages. Under `refit` or `with_valid`, a second training makes the saved model."""

    auto: bool
    refit: bool
    with_valid: bool


def run(
    source: Source,
    config: RunConfig,
    stages: Stages,
    folder: RunFolder | None,
    earlier: Progress | None,
    started: float,
) -> Run:
    clock, keeps_steps = time.perf_counter, "train_batch_size" in config.rules
    config = on_this_machine(_as_begun(config, earlier.plan) if earlier else config)
    began, begun = clock(), earlier and earlier.plan
    is_legacy = folder and begun and begun.is_legacy and folder.model.exists()
    data = prepare(source, config, begun, folder.read_model() if folder and is_legacy else None)
    split, seconds = data.split, {"load": clock() - began}
    config = config.settled(split.train.statistics)
    _say(config, f"Split: {counted(split.sizes)}")
    if stages.with_valid and not len(split.valid):
        raise UserError("--with_valid needs validation pairs, and this split has none.")
    if fits_twice := stages.refit or stages.with_valid:
        require_room(config, split.train.matrix.shape, data.summary["pairs"])

    plan = _plan(config, source, data, stages, begun)
    if plan.auto is not None and "chosen" not in plan.auto:
        began = clock()
        config, plan = _search(config, split, plan, folder)
        seconds["search"] = clock() - began
    _say(config, _headline(config))
    if folder and earlier and earlier.is_finished:
        _say(config, f"{folder.path} is finished already.")
        return load(folder.path)

    progress = (earlier or Progress(plan))._replace(plan=plan)
    fit_saving = partial(_fit, folder=folder, ruled_out=data.ruled_out)
    fits = []
    if not (held_out := progress.held_out):
        held_out, model = fit_saving(config, split, progress)
        fits.append(held_out)
        if fits_twice and folder and config.spec.is_ours:
            folder.write_model_so_far(model)
        progress = Progress(plan, held_out)
    result = {key: held_out.metadata()[key] for key in _RESULT_KEYS} | dict(held_out.fitted)
    if fits_twice:
        model = None  # type: ignore[assignment]
        more = split.for_refit(keeps_test=stages.with_valid)
        config = _for_refit(config, held_out, split, more, keeps_steps)
        _say(config, f"Refitting on {len(more.train):,} pairs for {held_out.best_epoch} epochs")
        again, model = fit_saving(config, more, progress)
        fits.append(again)
        result |= {"test_with_valid": again.test} if stages.with_valid else {}

    seconds["train"] = sum(one.train_seconds for one in fits)
    seconds["evaluate"] = sum(one.test_seconds for one in fits)
    result = {"format_version": FORMAT_VERSION, **result, "refit": stages.refit} | {
        "metrics_from": "the held-out run, before the refit" if fits_twice else "this model",
        "data": data.summary,
        "seconds": seconds | {"total": clock() - started},
        "peak_mib": memory.peak_mib(),
        "config": plan.config,
        "plan": {key: value for key, value in vars(plan).items() if key != "config"},
    }
    if folder:
        from nlgcl_recbole.reports.run import run_report

        folder.finish(model, result, run_report(result))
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
    config: RunConfig, source: Source, data: Prepared, stages: Stages, begun: Plan | None
) -> Plan:
    plan = Plan(
        config.recorded() | table_settings(config.data).model_dump(),
        data.split.checksum,
        data.summary["path"],
        is_legacy=bool(begun and begun.is_legacy),
        given=config.given,
        from_frame=not isinstance(source.tables[0], Path),
        refit=stages.refit,
        with_valid=stages.with_valid,
        auto=begun.auto if begun else {"trials": []} if stages.auto else None,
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


def _fit(
    config: RunConfig,
    split: Split,
    progress: Progress,
    folder: RunFolder | None,
    ruled_out: RuledOut,
) -> tuple[FitResult, SavedModel]:
    def saved(scorer: VectorScorer | None, weights: Arrays) -> SavedModel:
        ids = split.train.user_ids, split.train.item_ids
        return SavedModel(*ids, scorer, split.pairs, ruled_out, weights, progress.plan.config)

    shown, fitted = config.run.show_progress, progress.held_out.fitted if progress.held_out else {}
    watch = partial(checkpointing, folder, progress, saved, shown) if folder else None
    result = fit(config, split, serves=True, fitted=fitted, watch=watch)
    return replace(result, scorer=None, weights={}), saved(result.scorer, result.weights)


def _for_refit(
    config: RunConfig, held_out: FitResult, split: Split, more: Split, keeps_steps: bool
) -> RunConfig:
    """The epochs that validation chose. A derived batch grows, so that an epoch keeps its steps."""
    size = config.training.train_batch_size
    if keeps_steps:
        steps_an_epoch = -(-len(split.train) // size)
        size = -(-len(more.train) // steps_an_epoch)
    return config.changed(epochs=held_out.best_epoch, train_batch_size=size)
