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
from nlgcl_recbole.data.growth import recoded
from nlgcl_recbole.data.loading import table_settings
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import Group, current_group
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline.blending import served
from nlgcl_recbole.pipeline.checkpointing import Store, checkpointing
from nlgcl_recbole.pipeline.factory import on_this_machine
from nlgcl_recbole.pipeline.fit import fit
from nlgcl_recbole.pipeline.prepare import Prepared, counted, prepare
from nlgcl_recbole.pipeline.sharing import require_shareable, together
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.scorer import VectorScorer
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import Arrays, FitResult
from nlgcl_recbole.store.run_folder import Progress, RunFolder
from nlgcl_recbole.store.saved_model import RuledOut, SavedModel
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.memory import require_room

_SHOWN = {"train_batch_size": "batch", "learning_rate": "rate", "n_layers": "layers"}
_RESULT_KEYS: tuple[str, ...]
_RESULT_KEYS = "valid", "test", "epochs", "best_epoch", "capped", "steps", "step_seconds", "history"
_RESULT_KEYS += "test_model_alone", "test_new_users", "references", "blend"


def run(
    source: Source,
    config: RunConfig,
    folder: RunFolder | None,
    earlier: Progress | None,
    started: float,
    group: Group,
    **stages: bool | None,
) -> Run:
    """`earlier` is what a resumed run had stored. `stages` are `auto`, `refit` and `with_valid`."""
    begun = earlier.plan if earlier else None
    config = _as_begun(config, begun, group) if begun else config
    config = on_this_machine(config.changed(threads=config.run.threads or group.threads))
    require_shareable(group, config)

    began = time.perf_counter()
    # A run of release 0.2 may have to go on with the pairs that its stored model holds.
    needs_model = begun and begun.is_legacy and folder and folder.model.exists()
    data = prepare(source, config, begun, folder.read_model() if folder and needs_model else None)
    seconds = {"load": time.perf_counter() - began}
    config = data.config.settled(data.split.train.statistics)
    plan = _plan(config, source, data, stages, begun, group)
    _say(config, f"Split{' in time' * data.split.is_future}: {counted(data.split.sizes)}")
    if plan.with_valid and not len(data.split.valid):
        raise UserError("--with_valid needs validation pairs, and this split has none.")
    if plan.fits_twice or group.size > 1:
        shape, pairs = data.split.train.matrix.shape, data.summary["pairs"]
        trained = pairs if plan.fits_twice else len(data.split.train)
        together(group, _require_room, config, shape, trained, pairs)

    if plan.auto and "chosen" not in plan.auto:
        began = time.perf_counter()
        config, plan = _search(config, data.split, plan, folder, group)
        seconds["search"] = time.perf_counter() - began
    _say(config, _headline(config, group))
    if config.given.get("precision") == "bfloat16" != config.run.precision:
        console.print("This CPU or back end has no bfloat16 products, so they are in float32.")
    if folder and earlier and earlier.is_finished:
        _say(config, f"{folder.path} is finished already.")
        return load(folder.path)

    progress = (earlier or Progress(plan))._replace(plan=plan)
    fits, model, tested_model = _fit_once_or_twice(config, data, progress, folder, group)
    seconds["train"] = sum(result.train_seconds for result in fits)
    seconds["evaluate"] = sum(result.test_seconds for result in fits)
    seconds["blend"] = sum(result.blend_seconds for result in fits)
    held_out = replace(fits[0], config=plan.config)
    tested_again = fits[-1].test if plan.with_valid else {}
    whose = "the held-out run, before the refit" if plan.fits_twice else "this model"
    result = {
        "format_version": RunFolder.version,
        **{key: held_out.metadata()[key] for key in (*_RESULT_KEYS, *held_out.fitted)},
        **({"test_unseen": held_out.test_unseen} if held_out.test_unseen else {}),
        **({"test_with_valid": tested_again} if tested_again else {}),
        "refit": plan.refit,
        "metrics_from": whose,
        "data": data.summary,
        "seconds": seconds | {"total": time.perf_counter() - started},
        "peak_mib": memory.peak_mib(),
        **({"peaks_mib": group.run(_peaks, _peaks)} if group.size > 1 else {}),
        "config": plan.config,
        "plan": {key: value for key, value in vars(plan).items() if key != "config"},
    }
    if folder:
        from nlgcl_recbole.reports.run import run_report

        folder.finish(model, result, run_report(held_out, data.summary, whose, tested_again))
    threads = config.run.threads if group.size == 1 else None
    return Run(model, result, folder.path if folder else None, threads, tested_model)


def _require_room(config: RunConfig, *sizes: Any) -> None:
    require_room(on_this_machine(config), *sizes)


def _peaks() -> list[float]:
    return current_group().each(memory.peak_mib())


def _say(config: RunConfig, line: str) -> None:
    if config.run.show_progress:
        console.print(line)


def _headline(config: RunConfig, group: Group) -> str:
    run, keys = config.run, config.spec.keys
    values = {key: value for key, value in config.recorded().items() if key in keys}
    names = _SHOWN | {key: "temperature" for key in values if "temp" in key}
    shown = ", ".join(f"{name} {values[key]:,}" for key, name in names.items() if values.get(key))
    return (
        f"{run.model}, preset {run.preset}: {shown or 'no steps'}; "
        f"{run.backend or 'torch'} on {run.device}, {run.threads} threads"
        + f" in each of {group.size} processes" * (group.size > 1)
        + ", products in bfloat16" * (run.precision == "bfloat16")
    )


def _as_begun(config: RunConfig, plan: Plan, group: Group) -> RunConfig:
    """The run's training settings, where none is given now: defaults change between releases."""
    if plan.config["model"] != config.run.model:
        return config
    keys = {
        "blend",
        "backend",
        "precision",
        *vars(config.training),
        *vars(config.model),
    } - config.given.keys()
    kept = {key: value for key, value in plan.config.items() if key in keys}
    threads = plan.config["threads"] if plan.nproc == group.size else None
    return config.changed(**kept, threads=config.run.threads or threads)


def _plan(
    config: RunConfig,
    source: Source,
    data: Prepared,
    stages: dict[str, bool | None],
    begun: Plan | None,
    group: Group,
) -> Plan:
    plan = Plan(
        config.recorded() | table_settings(config.data).model_dump(),
        data.split.checksum,
        data.summary["path"],
        is_legacy=bool(begun and begun.is_legacy),
        given=config.given,
        from_frame=not isinstance(source.tables[0], Path),
        split=config.data.split,
        refit=data.is_own and not stages["with_valid"]
        if stages["refit"] is None
        else stages["refit"],
        with_valid=bool(stages["with_valid"]),
        nproc=group.size,
        auto=begun.auto if begun else {"trials": []} if stages["auto"] else None,
    )
    if begun:
        begun.refuse_changes(plan)
    return plan


def _search(
    config: RunConfig, split: Split, plan: Plan, folder: RunFolder | None, group: Group
) -> tuple[RunConfig, Plan]:
    from nlgcl_recbole.pipeline.auto import Tried, search

    def keep(trials: list[Tried]) -> None:
        if folder:
            folder.write_progress(Progress(replace(plan, auto={"trials": trials})))

    assert plan.auto
    chosen, trials = search(config, split, group, partial(_say, config), plan.auto["trials"], keep)
    # They count as given, so that a resumed run needs no second search.
    changes: dict[str, Any] = {key: {**getattr(plan, key), **chosen} for key in ("config", "given")}
    auto = {"chosen": chosen, "trials": trials}
    return config.changed(**chosen), replace(plan, **changes, auto=auto)


def _served_fit(
    config: RunConfig,
    split: Split,
    first: FitResult | None,
    refits: bool,
    store: Store | None = None,
) -> FitResult:
    """What every process does. A second training takes what validation chose in the `first`."""
    watch = partial(checkpointing, store, split, config.run.show_progress)
    config = on_this_machine(config)
    result = fit(config, split, serves=True, fitted=first.fitted if first else {}, watch=watch)
    with isolated(config):
        return served(result, config, split, first.blend if first else None, refits)


def _fit_and_serve(
    config: RunConfig,
    split: Split,
    data: Prepared,
    at: Progress,
    folder: RunFolder | None,
    group: Group,
) -> tuple[FitResult, SavedModel]:
    ids, first = (split.train.user_ids, split.train.item_ids), at.held_out
    ruled_out = RuledOut.of(data.filtered, *ids)

    def saved(scorer: VectorScorer | None, weights: Arrays, past: Past | None = None) -> SavedModel:
        past = past or Past.of_pairs(split.train.matrix)
        return SavedModel(*ids, scorer, split.pairs, ruled_out, weights, at.plan.config, past)

    store = Store(folder, at, saved) if folder else None
    result = together(group, _served_fit, config, split, first, at.plan.refit, store=store)
    model = saved(result.scorer, result.weights, result.past)
    if (first or not at.plan.fits_twice) and (events := data.split.events):
        model = replace(model, events=recoded(events, *ids))
    return replace(result, scorer=None, weights={}, past=None), model


def _fit_once_or_twice(
    config: RunConfig,
    data: Prepared,
    progress: Progress,
    folder: RunFolder | None,
    group: Group,
) -> tuple[list[FitResult], SavedModel, SavedModel | None]:
    """The held-out training; then any second one, with the epochs that validation chose.

    With no folder to keep it, the held-out model of a refit is returned too.
    """
    plan, tested = progress.plan, None
    if progress.held_out:
        first = replace(progress.held_out, train_seconds=0.0, test_seconds=0.0, blend_seconds=0.0)
    else:
        first, model = _fit_and_serve(config, data.split, data, progress, folder, group)
        if not plan.fits_twice:
            return [first], model, None
        if folder and config.spec.is_ours:
            folder.write_model_so_far(model)
        tested = replace(model, weights={}) if plan.refit else None
        if folder and tested:
            folder.write_held_out(tested)
            tested = None
        del model
        progress = Progress(plan, first)
    more, size = data.split.for_refit(keeps_test=plan.with_valid), config.training.train_batch_size
    preset = resolve({"model": config.spec, "preset": config.run.preset})
    usual = preset.settled(data.split.train.statistics).training.train_batch_size
    if "train_batch_size" in preset.rules and size == usual:
        # A derived batch grows with the pairs, so that an epoch has as many steps as before.
        size = math.ceil(len(more.train) / math.ceil(len(data.split.train) / size))
    # One window in time is a noisy judge, and a stop too early costs more than one too late.
    epochs = first.epochs if data.split.is_future else first.best_epoch
    _say(config, f"Refitting on {len(more.train):,} pairs for {epochs} epochs")
    config = config.changed(epochs=epochs, train_batch_size=size)
    second, model = _fit_and_serve(config, more, data, progress, folder, group)
    return [first, second], model, tested
