"""The one rule that turns a value into an id."""

import re
from collections.abc import Iterable
from typing import Any

from nlgcl_recbole.errors import UserError

# Beyond this, a float cannot tell neighbouring whole numbers apart. Excel keeps 15 digits.
_EXACT_FLOATS = {"float16": 2**11, "float32": 2**24, "float64": 10**15, "float": 10**15}
# How programs write an empty cell, in lower case.
MISSING_WORDS = ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "(null)", "none", "nil"]
MISSING_WORDS += ["undefined", "unknown", "missing", "-", "?", "\\n"]
# The zero-width space and the byte-order mark come with pasted text and joined files.
_INVISIBLE = "\u200b\ufeff"
_WHOLE_FLOAT = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


def as_id(value: Any) -> str | None:
    """Text with no spaces around it, in which `7.0` is `7`. A missing or blank value has none."""
    if type(value) in (int, bool):
        return str(value)
    text = value if isinstance(value, str) else _as_text(value)
    text = text.strip().strip(_INVISIBLE).strip()
    whole = ".0" in text and _WHOLE_FLOAT.fullmatch(text)
    return whole[1] if whole else text or None


def is_several(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return not is_scalar and isinstance(value, Iterable)


def _as_text(value: Any) -> str:
    kind = type(value).__name__
    if kind in _EXACT_FLOATS:
        if abs(float(value)) >= _EXACT_FLOATS[kind]:
            raise UserError(f"The id {value} is a float too large to be exact. Save ids as text.")
        return "" if value != value else str(int(value) if value.is_integer() else value)
    if value is None or kind in ("NAType", "NaTType"):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if is_several(value):
        raise UserError(f"An id must be a single value, not a {kind}.")
    return _as_text(value.item()) if kind in ("Tensor", "ndarray") else str(value)
