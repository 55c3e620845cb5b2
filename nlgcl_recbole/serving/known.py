"""The ids that a run knows, and the signs that text was meant as something other than one id."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.readers.sources import looks_like_file

# Ids in the order given, and whether each is known.
Matched: TypeAlias = dict[str, bool]

# A folder, or an extension of any kind; but no e-mail address.
_PATH_SHAPES = re.compile(r"[/\\]"), re.compile(r"^[^@]*\.[A-Za-z][A-Za-z0-9]{0,7}$")
# With the commas and the semicolon of Chinese and Japanese keyboards.
_SEPARATORS = "\n\t,;|\uff0c\u3001\uff1b"
# Brackets, straight and curled quotes, and the `=` of a spreadsheet's `="007"`.
_WRAPPING = " [](){}'\"`=\u2018\u2019\u201c\u201d"
_MARK = re.compile(f"[{re.escape(_SEPARATORS + _WRAPPING)}]")
_BETWEEN_WORDS, _BULLET = re.compile(rf"[\s{_SEPARATORS}]+"), re.compile("^[-*\u2022] ")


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
        exact = self.maps[0].row_of
        if isinstance(value, str) and value in exact:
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

    def _is_in_an_id(self, character: str) -> bool:
        return any(character in ids.characters for ids in self.maps)

    def are_in(self, text: str, is_typed: bool = False) -> bool:
        """Whether unknown text is ids that are written in another way: `a b`, `a;x` or `['a']`.

        A character that the run's own ids hold is weak evidence, and counts only in typed text.
        """
        if not _MARK.search(text):
            return False
        cells = [text]
        for separator in _SEPARATORS:
            if separator in text and not self._is_in_an_id(separator):
                cells = [part for cell in cells for part in cell.split(separator)]
        if any(_BULLET.sub("", cell).strip(_WRAPPING) in self for cell in cells):
            return True
        words = _BETWEEN_WORDS.split(text) if is_typed or not self._is_in_an_id(" ") else ()
        return sum(word.strip(_WRAPPING) in self for word in words) > 1
