"""What every verb that trains does first, before anything heavy is imported."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.readers.sources import Tables
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.registry import requested
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import K_CORE_KEYS

Table: TypeAlias = Tables | None
Files: TypeAlias = str | Path | Sequence[str | Path] | None


def overrides_of(data: Table, config_files: Files, settings: Mapping[str, Any]) -> Overrides:
    is_several = isinstance(config_files, list | tuple)
    files: Any = config_files if is_several else [config_files] if config_files else []
    if not all(isinstance(file, str | os.PathLike) for file in files):
        raise UserError(f"config_files must be a path or a list of paths, not {config_files!r}.")
    if "model" in settings:
        settings = {**settings, "model": requested(settings["model"])}
    overrides = [*(properties.read_yaml(Path(file)) for file in files), settings]
    if data is not None and settings.get("dataset"):
        raise UserError("Give --data or --dataset, not both.")
    return overrides if data is None else [*overrides, {"dataset": None}]


def require_validation(config: RunConfig) -> None:
    if not config.training.eval_step:
        raise UserError("A search chooses on validation data, so eval_step cannot be 0.")


def refuse_varied(keys: Iterable[str], settings: Mapping[str, Any], by: str) -> None:
    """A value in a config file gives way without a word, since such a file serves many runs."""
    for key in keys:
        if key in settings:
            raise UserError(f"{by} varies {key}, so it cannot be set.")


def mention_idle(config: RunConfig) -> None:
    if config.idle:
        console.print(f"These keys have no effect here: {', '.join(config.idle)}")


def locate(data: Table, config: RunConfig) -> tuple[catalogue.Source, RunConfig]:
    """The data's tables; and the settings, less a named set's k-core if it is a given split."""
    if data is None:
        name = config.data.dataset or catalogue.BUNDLED
        source = catalogue.from_name(name, config.data, config.run.show_progress)
    else:
        source = catalogue.from_data(data, config.data)
    for key in ("min_interactions", *K_CORE_KEYS) if len(source.tables) > 1 else ():
        if getattr(config.data, key) not in (None, 0, "[0,inf)"):
            reason = (
                f"{key} cannot filter a given split: test pairs would decide what is trained on."
            )
            if key in config.given:
                raise UserError(reason)
            console.print(f"{reason} It is left off.")
            config = config.changed(**{key: None})
    return source, config
