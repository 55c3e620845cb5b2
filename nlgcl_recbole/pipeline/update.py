"""`update`: check the request, claim the folder, and only then import what is heavy."""

import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlgcl_recbole.compat.startup import import_recbole
from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.readers.columns import NO_COLUMN
from nlgcl_recbole.data.readers.sources import Tables
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.registry import requested, require_again, resolve
from nlgcl_recbole.serving.run import Run, load
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import CODE_KEY
from nlgcl_recbole.settings.resolving import table_options
from nlgcl_recbole.settings.schema import TableSettings, UpdateSettings
from nlgcl_recbole.store import migrations
from nlgcl_recbole.store.run_folder import RunFolder

# A run may be updated on another machine than the one that trained it.
_OF_THE_MACHINE = "threads", "device", "backend", "use_gpu", "gpu_id", "show_progress"
# A new table has to fit these, or its rows would not compare with the run's.
_BINDING: tuple[str, ...]
_BINDING = "weight_col", "event_weights", "time_col", "time_format", "field_separator"
_BINDING += "label_col", "min_rating"


def update(
    run: Run | str | Path,
    data: Tables,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    epochs: int = 1,
    learning_rate: float | None = None,
    all_new: bool = False,
    model: str | type | None = None,
    **options: Any,
) -> Run:
    """A run that also knows the events in `data`, and has trained on for `epochs`.

    `run` stays as it is, unless `overwrite` is given with its folder as `out`, or with no `out`.
    With `all_new`, no row is taken for one that the run holds. A run of your own class needs
    that class again, as `model`.
    `options` are `threads`, `device` and `show_progress`, and those that say how to read `data`.
    """
    started, overwrite = time.perf_counter(), arguments.flag("overwrite", overwrite)
    settings = UpdateSettings.check(
        {"epochs": epochs, "learning_rate": learning_rate, "all_new": all_new}
    )
    machine = {key: options.pop(key) for key in _OF_THE_MACHINE if key in options}
    if out is None and overwrite:
        out = run.path if isinstance(run, Run) else run
    folder = None if out is None else RunFolder(arguments.path("out", out))
    # The run is read under the lock, so that two updates in place cannot lose one's events.
    with folder.claimed(resume=False, overwrite=overwrite) if folder else nullcontext():
        if (
            isinstance(run, Run)
            and folder
            and run.path
            and run.path.resolve() == folder.path.resolve()
        ):
            run = folder.path
        run = run if isinstance(run, Run) else load(run)
        config, reading = _config(run, model, machine), _reading(run, options)
        source = catalogue.from_data(
            data, config.data.model_copy(update={"benchmark_filename": None})
        )
        if len(source.tables) > 1:
            raise UserError("An update takes one table or a list of them, and this is a split.")
        import_recbole()
        from nlgcl_recbole.pipeline.continuation import continued
        from nlgcl_recbole.reports.updates import update_report

        held_out = run.held_out_model()
        if run.model.pairs["test"].nnz:
            held_out = replace(run.model, weights={}, events=None)
        updated, entry = continued(run, source, config, reading, settings, started)
        result = run.result | {
            "format_version": RunFolder.version,
            "config": updated.config,
            "metrics_from": "the held-out run, before any update",
            "updates": [*run.result.get("updates", ()), entry],
        }
        if folder:
            folder.write_updated(updated, held_out, result, update_report(result))
            return Run(updated, result, folder.path, machine.get("threads"))
    return Run(updated, result, None, machine.get("threads"), held_out)


def _config(run: Run, model: str | type | None, machine: dict[str, Any]) -> RunConfig:
    if not run.result:
        raise UserError(f"{run.path} is unfinished. Finish it with nlgcl train --resume.")
    if ":" in (name := run.model.config["model"]) or name == EASE.name:
        whose = "RecBole's" if ":" in name else "its"
        raise UserError(
            f"{name} runs under {whose} own trainer, which cannot take new users and items. "
            "Train again on all the data."
        )
    stored = migrations.settings_of(run.model)
    spec = None if model is None else requested(model)
    require_again(stored, spec)
    if spec and spec.name != name:
        raise UserError(f"The run's model is {name}, and an update cannot make it {spec.name}.")
    if spec and spec.checksum != stored.get(CODE_KEY, ""):
        console.print(f"The code of {name} has changed since the run was trained.")
    kept = {key: stored[key] for key in stored.keys() - set(_OF_THE_MACHINE)}
    return resolve(kept, machine, {"model": spec or name})


def _reading(run: Run, options: dict[str, Any]) -> TableSettings:
    config = run.model.config
    binding = {key: config[key] for key in _BINDING if config.get(key) is not None}
    if options.get("rating_col") == NO_COLUMN:
        binding.pop("min_rating", None)
    reading = table_options(binding | options).remembering(config)
    for key in ("weight_col", "event_weights"):
        if getattr(reading, key) and key not in binding:
            raise UserError(
                f"The run was trained without --{key}, so its weights would not compare with the "
                "new ones. Leave it out, or train again."
            )
    kinds, given = binding.get("event_weights", {}), reading.event_weights or {}
    if changed := [kind for kind in kinds if given.get(kind, kinds[kind]) != kinds[kind]]:
        raise UserError(
            f"The run weighs {changed[0]!r} as {kinds[changed[0]]:g}. An update may add kinds of "
            "event; to change a weight, train again."
        )
    return reading.model_copy(update={"event_weights": kinds | given or None})
