"""The one rule that turns a value into an id."""

import re
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from nlgcl_recbole.host.errors import UserError

# Beyond this, a float cannot tell neighbouring whole numbers apart. Excel keeps 15 digits.
_EXACT_FLOATS = {"float16": 2**11, "float32": 2**24, "float": 10**15}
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
    if not isinstance(value, str):
        value = _as_text(value)
    text = value.strip().strip(_INVISIBLE).strip()
    whole = _WHOLE_FLOAT.fullmatch(text)
    return whole[1] if whole else text or None


def _as_text(value: Any) -> str:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, Collection) and getattr(value, "ndim", 1):
        raise UserError(f"An id must be a single value, not a {type(value).__name__}.")
    if isinstance(value, Real) and not isinstance(value, Integral):
        if value != value:
            return ""
        if abs(float(value)) >= _EXACT_FLOATS.get(type(value).__name__, _EXACT_FLOATS["float"]):
            raise UserError(f"The id {value} is a float too large to be exact. Save ids as text.")
        if float(value).is_integer():
            return str(int(float(value)))
    return str(value.item() if hasattr(value, "__dlpack__") else value)
