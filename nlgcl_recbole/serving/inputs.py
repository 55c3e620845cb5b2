"""The tables and id lists that one call on a run is given."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress, groupby
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import UUID

import pandas as pd

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.data.readers.sources import (
    STDIN,
    Tables,
    TableSource,
    is_table,
    looks_like_file,
    table_sources,
)
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.serving.known import Known, Matched, is_there

if TYPE_CHECKING:
    from nlgcl_recbole.settings.schema import TableSettings

# An id; text as it is typed after a flag; a `Path`; a table or a column; or any list of ids.
Ids: TypeAlias = Any

# Where there is a table of pairs as well, these describe that one.
_LAYOUT_OPTIONS = {"columns", "sheet", "field_separator"}
_LIST_OPTIONS = _LAYOUT_OPTIONS | {"encoding", "user_col", "item_col", "missing_ids"}
_FILTERS, _SHOWN = ("allow", "deny"), 5


class Typed(tuple[str, ...]):
    """The text after each use of a flag. In any other list, a string is an id and nothing else."""


def _cells(text: str, known: Known, flag: str) -> Iterator[str]:
    for line in io.StringIO(text, newline=None):
        try:
            is_whole = line in known or is_there(line.strip())
            yield from [line] if is_whole else next(csv.reader([line], skipinitialspace=True))
        except csv.Error as error:
            raise UserError(f"--{flag}: cannot read the list of ids: {error}") from None


def _understood(text: str, known: Known, flag: str) -> Iterator[str | Path]:
    """Typed text, as ids and files. A known id is never taken for a file."""
    is_whole = text in known or is_there(text)
    cells = [text] if is_whole else [cell for cell in _cells(text, known, flag) if cell.strip()]
    if not cells:
        raise UserError(f"--{flag}: the list of ids is empty.")
    for cell in cells:
        name = cell if is_whole else cell.strip()
        if cell in known:
            yield cell
        elif is_there(name) or known.is_file_name(name, len(cells) == 1 and flag in _FILTERS):
            try:
                yield from table_sources(name)
            except UserError as error:
                raise UserError(f"--{flag}: {name!r} is not a known id. {error}") from None
        elif known.are_in(name, is_typed=True):
            raise UserError(
                f"--{flag}: {listing([name])} is not a known id, but holds one. Write ids as "
                "ID,ID with no brackets or quotes; or, if this is one id, "
                + ("leave it out." if flag in _FILTERS else "give it in a file.")
            )
        else:
            yield cell


def _parts(ids: Ids, known: Known, flag: str) -> Iterable[Any]:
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
        is_keyed = any(ids.index.names) if isinstance(ids, pd.Series) else ids.nlevels > 1
        return is_keyed and not pd.api.types.is_bool_dtype(ids)
    return is_table(ids)


def _is_path(part: Any) -> bool:
    return type(part) is not str and isinstance(part, os.PathLike)


def _refuse_misread(names: Matched, what: str, known: Known, advice: str) -> None:
    """An unknown id in a filter has no effect, so one that was meant otherwise would go unseen."""
    for name, is_known in names.items():
        if not is_known and known.are_in(name):
            raise UserError(
                f"{what}: {listing([name])} is not a known id, but holds one. Give each id on its "
                f"own, with no brackets or quotes. If this is one id, {advice}."
            )


def _refuse_objects(ids: Ids, names: Matched, flag: str, known: Known) -> None:
    """What a program may pass for a filter, in the belief that it is read in another way."""
    for name, is_known in names.items():
        if not is_known and "." in name and looks_like_file(name) and not _is_id_table(ids):
            raise UserError(
                f"{flag}: {name!r} is not a known id. In a list, give a file as a pathlib.Path."
            )
    if names and all(name.lower() in ("true", "false") and not names[name] for name in names):
        raise UserError(f"{flag} takes ids, not True and False. Select the ids with that mask.")
    if isinstance(ids, Mapping) and names == known.matched(ids):
        lists = filter(pd.api.types.is_list_like, ids.values())
        if any(value in known for value in chain.from_iterable(lists)):
            raise UserError(f"{flag} is one list of items for everyone, not a dict of lists.")
    _refuse_misread(names, flag, known, "leave it out: the run cannot list it")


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
        from nlgcl_recbole.settings.resolving import table_options

        given = table_options(self.options)
        ignored = _LAYOUT_OPTIONS if role and self.has_pairs else set()
        # Columns such as `item,_` can describe only lists of that role.
        if (named := set(given.columns or ()) - {"_"}) in ({"user"}, {"item"}):
            ignored = ignored - {"columns"} if named == {role} else ignored | {"columns"}
        return given.model_copy(update=dict.fromkeys(ignored)).remembering(self.config)

    def _note(self, sources: list[TableSource]) -> bool:
        """Whether any is a path."""
        self.paths += (paths := [source for source in sources if isinstance(source, Path)])
        if sum(str(path) in ("-", "/dev/stdin", "/dev/fd/0") for path in self.paths) > 1:
            raise UserError("Standard input can be read only once, and it is given twice.")
        return bool(paths)

    def pairs(self, tables: Tables, flag: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The interactions; and the pairs that a rating, a label or a quantity rules out."""
        from nlgcl_recbole.data.readers.rows import LoadReport, read_interactions

        sources, report = table_sources(tables, flag), LoadReport()
        has_path = self._note(sources)
        pairs = read_interactions(sources, self._settings(None), report)
        if report.dropped or has_path:
            console.print("\n".join(report.lines()))
        return pairs, report.filtered[0]

    def ids(self, ids: Ids, flag: str, *maps: IdMap) -> list[str] | None:
        """Distinct, and spelled as in `maps`. It says how many match; a filter keeps only those.

        Users or items that a program asks for get no such line: an unknown one shows in the result.
        """
        if ids is None:
            return None
        known, is_said = Known(*maps), flag in _FILTERS or isinstance(ids, Typed)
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
                lines.append(_matches(what := f"--{flag} {path}", listed))
                if flag in _FILTERS and self._settings("item").columns != ["item"]:
                    _refuse_misread(listed, what, known, "leave it out, or give --columns item")
        if is_said and (given or not lines):
            lines.insert(0, _matches(f"--{flag}", given))
        if flag in _FILTERS:
            _refuse_objects(ids, given, flag, known)
        if flag == "allow" and not any(names.values()):
            raise UserError(f"The run knows none of the allowed items. {'. '.join(lines)}.")
        if lines:
            # Not through the console, whose rendering takes longer than one user's ranking.
            print(*lines, sep="\n", file=console.file)
        return list(compress(names, names.values()) if flag in _FILTERS else names)

    def _read(self, source: TableSource, flag: str, known: Known) -> list[str]:
        from nlgcl_recbole.data.readers.id_lists import read_ids

        self._note([source])
        role = "user" if flag == "users" else "item"
        return read_ids(source, role, self._settings(role), known)
