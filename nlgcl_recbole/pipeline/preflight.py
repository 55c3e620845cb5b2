"""What every verb that trains does first, before anything heavy is imported."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from nlgcl_recbole.console import console
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.readers.sources import Tables
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.resolving import K_CORE_KEYS, Settings, check
from nlgcl_recbole.settings.schema import DataSettings

Table: TypeAlias = Tables | None
Files: TypeAlias = str | Path | Sequence[str | Path] | None


def layers_of(
    data: Table, config_files: Files, settings: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """The user's settings, weakest first."""
    is_several = isinstance(config_files, list | tuple)
    files: Any = config_files if is_several else [config_files] if config_files else []
    if not all(isinstance(file, str | os.PathLike) for file in files):
        raise UserError(f"config_files must be a path or a list of paths, not {config_files!r}.")
    layers = [*(properties.read_yaml(Path(file)) for file in files), dict(settings)]
    if data is not None:
        if settings.get("dataset"):
            raise UserError("Give --data or --dataset, not both.")
        layers.append({"dataset": None})
    return layers


def require_validation(settings: Settings) -> None:
    if not settings.values["eval_step"]:
        raise UserError("A search chooses on validation data, so eval_step cannot be 0.")


def refuse_varied(keys: Iterable[str], settings: Mapping[str, Any], by: str) -> None:
    """A value in a config file gives way without a word, since such a file serves many runs."""
    for key in keys:
        if key in settings:
            raise UserError(f"{by} varies {key}, so it cannot be set.")


def mention_idle(settings: Settings) -> None:
    if settings.idle:
        console.print(f"These keys have no effect here: {', '.join(settings.idle)}")


def import_recbole() -> None:
    from nlgcl_recbole.compat.repairs import defer_scikit_learn

    defer_scikit_learn()


def source_of(data: Any, settings: Settings) -> catalogue.Source:
    options = check(DataSettings, settings.values)
    if data is None:
        name = options.dataset or catalogue.BUNDLED
        source = catalogue.from_name(name, options, settings.values["show_progress"])
    else:
        source = catalogue.from_data(data, options)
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
