"""The command that does what a call of `compare`, `tune` or `study` does, for its report."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from nlgcl_recbole.experiments.model_set import labelled


def command_line(
    verb: str, data: Any, options: Mapping[str, Any], settings: Mapping[str, Any]
) -> str:
    """`TABLE` stands for data in memory, and `FILE.py` for the file of a class that was passed."""
    words = ["nlgcl", *verb.split()]
    for table in data if isinstance(data, list) else [] if data is None else [data]:
        words += ["--data", _typed(table) if isinstance(table, str | os.PathLike) else "TABLE"]
    given = {key: value for key, value in options.items() if value is not None} | dict(settings)
    if models := given.get("models"):
        named = ((f"{label}=" if label else "") + _typed(m) for label, m in labelled(models))
        given["models"] = ",".join(named)
    for key, value in given.items():
        is_several = key == "config_files" and isinstance(value, list | tuple)
        for one in value if is_several else [value]:
            words += [f"--{key}", _typed(one)]
    return shlex.join(words)


def _typed(value: Any) -> str:
    if isinstance(value, type):
        return f"FILE.py:{value.__name__}"
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=str)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
