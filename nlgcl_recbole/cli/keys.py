"""Settings on the command line, as `--KEY=VALUE` or `--KEY VALUE`."""

import re
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer
import yaml

from nlgcl_recbole.cli.options import given
from nlgcl_recbole.errors import UserError

# Values of these keys are text as typed: `[5,10]` is no list here, and `007` no number.
_TEXT_KEYS = (
    "_interval",
    "_FIELD",
    "_path",
    "_url",
    "_PREFIX",
    "_format",
    "_col",
    "_separator",
    "sheet",
    "gpu_id",
)
# These settings may stand with no value.
_SWITCHES = ("repeats", "keep_repeats", "core_counts_repeats", "blend")


def value_of(key: str, typed: str) -> Any:
    if typed in ("None", "~", "null"):
        return None
    if key.endswith(_TEXT_KEYS) and key != "val_interval":
        return typed
    try:
        return yaml.safe_load(typed) if typed[:1] in ("[", "{") else _flag_or_text(typed)
    except yaml.YAMLError:
        raise UserError(f"Cannot read {typed!r} for {key}: write it as YAML.") from None


def _flag_or_text(typed: str) -> bool | str:
    """The settings' own checks turn text into numbers."""
    return {"true": True, "false": False}.get(typed.lower(), typed)


def parse_keys(words: Sequence[str]) -> dict[str, Any]:
    """`--KEY=VALUE` and `--KEY VALUE`; `--config_files` takes any number of values."""
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if word.startswith("--"):
            key, equals, value = word[2:].partition("=")
            groups.append((key.replace("-", "_"), [value] if equals else []))
        elif groups and (groups[-1][0] == "config_files" or not groups[-1][1]):
            groups[-1][1].append(word)
        else:
            raise UserError(
                f"Unexpected {word!r}. Write --data FILE, or --KEY VALUE for a setting."
            )
    keys: dict[str, Any] = {}
    for key, values in groups:
        if not values and key in _SWITCHES:
            values = ["true"]
        if not values:
            raise UserError(
                f"--{key} is not a flag of this command, and as a setting it needs a value."
            )
        if key == "config_files":
            # RecBole's scripts take the files as one word, with spaces between them.
            files = [f for v in values for f in ([v] if Path(v).exists() else v.split())]
            keys[key] = [*keys.get(key, []), *files]
        else:
            keys[key] = value_of(key, values[0])
    return keys


def arguments_of(context: typer.Context) -> dict[str, Any]:
    """A verb's options and settings. With no `--out`, a new folder in `runs/` is named."""
    arguments = given(**context.params) | parse_keys(context.args)
    if isinstance(typed := arguments.get("event_weights"), str):
        arguments["event_weights"] = value_of("event_weights", typed)
    # In Python, a tuple is a given split.
    if paths := list(arguments.pop("data", ())):
        arguments["data"] = paths
    if "out" not in arguments and not arguments.get("resume"):
        stem = Path(arguments.get("dataset") or (paths or ["run"])[0]).name.split(".")[0]
        name = re.sub(r"[][*?]", "", stem).strip("-_") or "run"
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        arguments["out"] = Path("runs", f"{name}-{stamp}")
    return arguments
