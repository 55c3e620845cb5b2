"""The tables and id lists that one call on a run is given."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, groupby
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import UUID

import pandas as pd

from nlgcl_recbole.data.columns import listing
from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.sources import (
    STDIN,
    Tables,
    TableSource,
    is_table,
    looks_like_file,
    table_sources,
)
from nlgcl_recbole.host.console import console
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.serving.ids import IdMap

if TYPE_CHECKING:
    from nlgcl_recbole.host.schema import TableSettings

# An id; text as it is typed after a flag; a `Path`; a table or a column; or any list of ids.
Ids: TypeAlias = Any
# Ids in the order given, and whether each is known.
Matched: TypeAlias = dict[str, bool]

# Where there is a table of pairs as well, these describe that one.
_LAYOUT_OPTIONS = {"columns", "sheet", "field_separator"}
_LIST_OPTIONS = _LAYOUT_OPTIONS | {"encoding", "user_col", "item_col", "missing_ids"}
# A folder, or an extension of any kind; but no e-mail address.
_PATH_SHAPES = re.compile(r"[/\\]"), re.compile(r"^[^@]*\.[A-Za-z][A-Za-z0-9]{0,7}$")
_OTHER_SEPARATORS, _WRAPPING = re.compile(r"[\s,;|]+"), "[](){}'\""
_FILTERS, _SHOWN = ("allow", "deny"), 5


class Typed(tuple[str, ...]):
    """The text after each use of a flag. In any other list, a string is an id and nothing else."""


class _Known:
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

    def is_file_name(self, text: str) -> bool:
        """Where the run's ids are themselves shaped like paths, only a table's suffix tells."""
        return looks_like_file(text) or any(
            shape.search(text) and not any(any(map(shape.search, m.ids)) for m in self.maps)
            for shape in _PATH_SHAPES
        )

    def are_in(self, text: str) -> bool:
        """As in a list that is written in some other way: `a b`, `a;b` or `[a, b]`."""
        parts = [part.strip(_WRAPPING) for part in _OTHER_SEPARATORS.split(text)]
        return text.strip(_WRAPPING) in self or sum(part in self for part in parts) > 1


def _is_there(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _cells(text: str, known: _Known, flag: str) -> Iterator[str]:
    for line in io.StringIO(text, newline=None):
        try:
            is_whole = line in known or _is_there(line.strip())
            yield from [line] if is_whole else next(csv.reader([line], skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"--{flag}: cannot read the list of ids: {error}") from None


def _understood(text: str, known: _Known, flag: str) -> Iterator[str | Path]:
    """Typed text, as ids and files. A known id is never taken for a file."""
    is_whole = text in known or _is_there(text)
    cells = [text] if is_whole else [cell for cell in _cells(text, known, flag) if cell.strip()]
    if not cells:
        raise UserError(f"--{flag}: the list of ids is empty.")
    for cell in cells:
        name = cell if is_whole else cell.strip()
        if cell in known:
            yield cell
        elif _is_there(name) or known.is_file_name(name):
            try:
                yield from table_sources(name)
            except UserError as error:
                raise UserError(f"--{flag}: {name!r} is not a known id. {error}") from None
        elif known.are_in(name):
            raise UserError(
                f"--{flag}: {listing([name])} is not a known id, but holds one. Write ids as "
                "ID,ID with no brackets or quotes; or, if this is one id, give it in a file."
            )
        else:
            yield cell


def _parts(ids: Ids, known: _Known, flag: str) -> Iterable[Any]:
    """Ids and paths, in the order given."""
    if isinstance(ids, str):
        return _understood(ids, known, flag)
    if isinstance(ids, Typed):
        return chain.from_iterable(
            [STDIN] if text == "-" and text not in known else _understood(text, known, flag)
            for text in ids
        )
    if isinstance(ids, os.PathLike | Number | bytes | UUID) or getattr(ids, "ndim", 1) == 0:
        return [ids]
    if not isinstance(ids, Iterable):
        raise UserError(
            f"{flag} must be ids, a path, or a column or table of ids; not a {type(ids).__name__}."
        )
    return ids


def _is_id_table(ids: Ids) -> bool:
    """A dict whose values are no lists has ids for its keys."""
    if isinstance(ids, Mapping):
        return any(map(pd.api.types.is_list_like, ids.values()))
    # A plain column of pandas is read as a list, which is many times as fast for a short one.
    if isinstance(ids, pd.Series | pd.Index):
        return any(ids.index.names) if isinstance(ids, pd.Series) else ids.nlevels > 1
    return is_table(ids)


def _is_path(part: Any) -> bool:
    return type(part) is not str and isinstance(part, os.PathLike)


def _refuse_file_names(names: Matched, flag: str) -> None:
    for name, is_known in names.items():
        if not is_known and "." in name and looks_like_file(name):
            raise UserError(
                f"{flag}: {name!r} is not a known id. In a list, give a file as a pathlib.Path."
            )


def _matches(what: str, names: Matched) -> str:
    others = [name for name, is_known in names.items() if not is_known]
    said = f"{what}: {len(names) - len(others):,} of {len(names):,} ids matched"
    more = f" and {len(others) - _SHOWN:,} more" if len(others) > _SHOWN else ""
    return f"{said}. Unknown: {listing(others[:_SHOWN])}{more}" if others else said


class Inputs:
    """Reads by the call's `options`. The run's column names, encoding and `min_rating` carry over.

    `paths` lists what has been read.
    """

    def __init__(self, config: dict[str, Any], options: dict[str, Any], has_pairs: bool) -> None:
        self.config, self.options, self.has_pairs = config, options, has_pairs
        self.paths: list[Path] = []
        if options:
            if not has_pairs and (unused := options.keys() - _LIST_OPTIONS):
                raise UserError(f"Unknown option {min(unused)}, or it needs a table of pairs.")
            self._settings(None)

    def _settings(self, role: str | None) -> "TableSettings":
        """For a list of users or of items, or else for the pairs."""
        from nlgcl_recbole.host.settings import table_options

        given = table_options(self.options)
        ignored = _LAYOUT_OPTIONS if role and self.has_pairs else set()
        # Columns such as `item,_` can describe only lists of that role.
        if (named := set(given.columns or ()) - {"_"}) in ({"user"}, {"item"}):
            ignored = ignored - {"columns"} if named == {role} else ignored | {"columns"}
        return given.model_copy(update=dict.fromkeys(ignored)).remembering(self.config)

    def _note(self, sources: list[TableSource]) -> bool:
        """Whether any is a path."""
        self.paths += (paths := [source for source in sources if isinstance(source, Path)])
        if self.paths.count(STDIN) > 1:
            raise UserError("Standard input can be read only once, and - is given twice.")
        return bool(paths)

    def pairs(self, tables: Tables, flag: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The interactions; and the pairs that a rating, a label or a quantity rules out."""
        from nlgcl_recbole.data.interactions import Account, read_interactions

        sources, account = table_sources(tables, flag), Account()
        has_path = self._note(sources)
        pairs = read_interactions(sources, self._settings(None), account)
        if account.dropped or has_path:
            console.print("\n".join(account.lines()))
        return pairs, account.filtered[0]

    def ids(self, ids: Ids, flag: str, *maps: IdMap) -> list[str] | None:
        """Distinct, and spelled as in `maps`. It says how many match; a filter keeps only those.

        Users or items that a program asks for get no such line: an unknown one shows in the result.
        """
        if ids is None:
            return None
        known, is_said = _Known(*maps), flag in _FILTERS or isinstance(ids, Typed)
        if type(ids) is list and not is_said and all(type(name) is str for name in ids):
            return list(known.matched(ids))
        names: Matched = {}
        given: Matched = {}
        lines = []
        parts = [ids] if (is_one_table := _is_id_table(ids)) else _parts(ids, known, flag)
        for is_path, group in groupby(parts, _is_path):
            if not is_path:
                given |= known.matched(self._read(ids, flag, known) if is_one_table else group)
                names |= given
                continue
            for path in table_sources(list(group)):
                names |= (listed := known.matched(self._read(path, flag, known)))
                lines.append(_matches(f"--{flag} {path}", listed))
        if is_said and (given or not lines):
            lines.insert(0, _matches(f"--{flag}", given))
        if flag in _FILTERS and not is_one_table:
            _refuse_file_names(given, flag)
        if flag == "allow" and not any(names.values()):
            raise UserError(f"The run knows none of the allowed items. {'. '.join(lines)}.")
        if lines:
            # Not through the console, whose rendering takes longer than one user's ranking.
            print(*lines, sep="\n", file=console.file)
        return list(compress(names, names.values()) if flag in _FILTERS else names)

    def _read(self, source: TableSource, flag: str, known: _Known) -> list[str]:
        from nlgcl_recbole.data.id_lists import read_ids

        self._note([source])
        role = "user" if flag == "users" else "item"
        return read_ids(source, role, self._settings(role), known)
