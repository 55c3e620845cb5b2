"""`train`: check the request, claim the folder, and only then import what is heavy."""

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.data import catalogue
from nlgcl_recbole.host import properties
from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import DataSettings
from nlgcl_recbole.host.settings import K_CORE_KEYS, Settings, check, resolve

if TYPE_CHECKING:
    import pandas as pd

    from nlgcl_recbole.serving.run import Run


def train(
    data: "str | Path | pd.DataFrame | None" = None,
    *,
    out: str | Path | None = None,
    config_files: str | Path | Sequence[str | Path] | None = None,
    resume: bool = False,
    refit: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> "Run":
    """Train, evaluate and, with `out`, save a run.

    `data` is a table, a folder with a split, or a DataFrame; `dataset="yelp"` names a set
    instead. With neither, it is ML-100K. Other keywords are settings: see `docs/settings.md`.
    """
    started = time.perf_counter()
    if resume and (out is None or overwrite):
        raise UserError("--resume needs the --out of the run, and excludes --overwrite.")
    files = [config_files] if isinstance(config_files, str | os.PathLike) else config_files or ()
    layers = [*(properties.read_yaml(Path(file)) for file in files), settings]
    if data is not None:
        if settings.get("dataset"):
            raise UserError("Give --data or --dataset, not both.")
        layers.append({"dataset": None})
    checked = resolve(*layers)

    from nlgcl_recbole.serving.folder import RunFolder

    folder = None if out is None else RunFolder(out)
    with folder.claimed(resume=resume, overwrite=overwrite) if folder else nullcontext():
        earlier = folder.read_progress() if folder and resume else None
        if earlier:
            checked, refit = resolve(earlier.plan["given"], *layers), refit or earlier.plan["refit"]
            if data is None and not checked.values["dataset"]:
                data = earlier.plan["path"]
                if earlier.plan["from_frame"]:
                    raise UserError(f"{out} was trained on a DataFrame: pass it again to resume.")
        elif resume and data is None and not checked.values["dataset"]:
            raise UserError(f"{out} holds nothing to resume. Give --data or --dataset to start.")
        source = _source(data, checked)
        if checked.idle:
            console.print(f"These keys have no effect outside RecBole: {', '.join(checked.idle)}")

        from nlgcl_recbole.host.repairs import defer_scikit_learn

        defer_scikit_learn()
        from nlgcl_recbole.experiments.job import Job

        return Job(checked, source, folder, refit, earlier, started).run()


def _source(data: Any, settings: Settings) -> catalogue.Source:
    options = check(DataSettings, settings.values)
    if data is None:
        name = options.dataset or catalogue.BUNDLED
        source = catalogue.from_name(name, options, settings.values["show_progress"])
    elif isinstance(data, str | os.PathLike):
        source = catalogue.from_path(Path(data), options)
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        source = catalogue.Source("data", [data])
    else:
        raise UserError(f"data must be a path or a pandas DataFrame, not a {type(data).__name__}.")
    for key in ("min_interactions", *K_CORE_KEYS) if len(source.tables) > 1 else ():
        if settings.values[key] not in (None, 0, "[0,inf)"):
            reason = (
                f"{key} cannot filter a given split: test pairs would decide what is trained on."
            )
            if key in settings.given:
                raise UserError(reason)
            console.print(f"{reason} It is left off.")
            settings.values[key] = None
    return source
