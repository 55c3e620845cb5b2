"""The ids that a run knows, and the signs that text was meant as something other than one id."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.data.readers.sources import looks_like_file
from nlgcl_recbole.errors import UserError

# Ids in the order given, and whether each is known.
Matched: TypeAlias = dict[str, bool]
# Text after a flag; the whole lines of a file; or the values of a list or a table's column.
Form: TypeAlias = Literal["typed", "lines", "values"]

# A folder, or an extension of any kind; but no e-mail address.
_PATH_SHAPES = re.compile(r"[/\\]"), re.compile(r"^[^@]*\.[A-Za-z][A-Za-z0-9]{0,7}$")
# With the commas and the semicolon of Chinese and Japanese keyboards.
_SEPARATORS = "\n\t,;|\uff0c\u3001\uff1b"
# Brackets, straight and curled quotes, and the `=` of a spreadsheet's `="007"`.
_WRAPPING = " [](){}'\"`=\u2018\u2019\u201c\u201d"
_BULLET = re.compile("^[-*\u2022] ")
_MARKED = re.compile(f"[{re.escape(_SEPARATORS + _WRAPPING.strip())}]|::|{_BULLET.pattern}")


def known_rows(ids: IdMap, names: Sequence[str], role: str) -> np.ndarray:
    if not (rows := ids.rows(names)).all():
        raise UserError(
            f"The model does not know these {role}s: {listing(compress(names, rows == 0))}."
        )
    return rows


def learnt_rows(ids: IdMap, column: pd.Categorical, is_learnt: np.ndarray) -> np.ndarray:
    """0 for an id that is empty or unknown, or that the model has not learnt."""
    # An empty id has the code −1, so it takes the entry that is added at the end.
    rows = np.append(ids.rows(column.categories.tolist()), 0)
    return (rows * is_learnt[rows])[column.codes]


def is_there(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _is_near_a_file(text: str) -> bool:
    """It names a folder that is there, or a table but for the ending."""
    folder, name = os.path.split(text)
    if folder.strip("/"):
        return is_there(folder)
    stem = glob.escape(Path(name).stem)
    return any(map(looks_like_file, glob.iglob(f"{stem}.*")))  # noqa: PTH207


class Known:
    """The ids of several maps, each in the spelling of the first map that has it."""

    def __init__(self, *maps: IdMap) -> None:
        self.maps = maps

    def _spelled(self, value: Any) -> tuple[str | None, bool]:
        if isinstance(value, str) and value in self.maps[0].row_of:
            return str(value), True
        if name := as_id(value):
            for ids in self.maps:
                if row := ids.row(name):
                    return ids.ids[row - 1], True
        return name, False

    def __contains__(self, name: object) -> bool:
        return self._spelled(name)[1]

    def matched(self, values: Iterable[Any]) -> Matched:
        """Without repeats and blanks."""
        return {name: is_known for name, is_known in map(self._spelled, values) if name}

    def is_file_name(self, text: str, may_look: bool) -> bool:
        """Where the run's ids are shaped like paths too, only a suffix or a near file tells."""
        has_shape = any(
            shape.search(text) and not any(any(map(shape.search, m.ids)) for m in self.maps)
            for shape in _PATH_SHAPES
        )
        return looks_like_file(text) or has_shape or (may_look and _is_near_a_file(text))

    def misread(self, names: Matched, form: Form) -> str | None:
        """An unknown entry that is ids written in another way: `['a']`, `a;x` or `a b`.

        A character that the run's ids hold separates nothing. But lines may be the rows of a table
        with no header, so they are also split at any that the file's own known lines lack.
        """
        if not (unknown := [name for name, is_known in names.items() if not is_known]):
            return None
        in_ids = {c for c in f"{_SEPARATORS}: " for ids in self.maps if c in ids.characters}
        in_lines = set("".join(compress(names, names.values()))) if form == "lines" else in_ids
        for name in filter(_MARKED.search, unknown):
            bare = _BULLET.sub("", name)
            if any(self._is_id(cell) for cell in {*_cells(bare, in_ids), *_cells(bare, in_lines)}):
                return name
        if " " in in_lines and form != "typed":
            return None
        # Each distinct word is looked up once, which clears most long lists.
        kept = in_ids if form == "lines" else set()
        found = set(filter(self._is_id, set(_words(" ".join(unknown), kept))))
        for name in unknown if found else ():
            is_id = [word in found for word in _words(name, kept)]
            if sum(is_id) > 1 or (form == "lines" and any(is_id[:1])):
                return name
        return None

    def _is_id(self, text: str) -> bool:
        return self._spelled(text.strip(_WRAPPING))[1]


def _cells(text: str, kept: set[str]) -> list[str]:
    """The text between separators, except for those that are `kept`."""
    for separator in (*_SEPARATORS, "::"):
        text = text if separator[0] in kept else text.replace(separator, "\0")
    return text.split("\0")


def _words(text: str, kept: set[str]) -> list[str]:
    return " ".join(_cells(text, kept)).split()
