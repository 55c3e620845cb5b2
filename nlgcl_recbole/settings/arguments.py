"""Checks of what a caller passes in Python, where no parser has looked at it."""

import os
from collections.abc import Hashable
from numbers import Integral
from pathlib import Path
from typing import Any

from nlgcl_recbole.errors import UserError


def count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise UserError(f"{name} must be a whole number of at least 1, not {value!r}.")
    return int(value)


def threads(value: Any) -> int | None:
    return None if value is None else count("threads", value)


def choice(name: str, value: Any, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise UserError(f"{name} must be {listed}, not {value!r}.")


def flag(name: str, value: Any) -> bool:
    """The text `"no"` would count as yes."""
    if not isinstance(value, Hashable) or value not in {True, False, None}:
        raise UserError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UserError(f"{name} must be a path, not a {type(value).__name__}.")
    if "\0" in (text := os.fsdecode(value)):
        raise UserError(f"{name} must be a path, not {text!r}.")
    return Path(text)
