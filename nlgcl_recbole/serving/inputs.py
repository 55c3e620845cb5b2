"""The tables and id lists that one call on a run is given."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, compress, groupby
from numbers import Number
from pathlib import Path
from typing import Any, TypeAlias
from uuid import UUID

import pandas as pd

from nlgcl_recbole.console import console
from nlgcl_recbole.data.id_map import IdMap
from nlgcl_recbole.data.readers import sources
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.data.readers.sources import Tables, TableSource, table_sources
from nlgcl_recbole.data.readers.tables import EmptyTable
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.serving.known import Form, Known, Matched, is_there
from nlgcl_recbole.settings.schema import TableSettings

# An id; text as it is typed after a flag; a `Path`; a table or a column; or any list of ids.
Ids: TypeAlias = Any

# Where there is a table of pairs as well, these describe that one.
_LAYOUT_OPTIONS = {"columns", "sheet", "field_separator"}
_LIST_OPTIONS = _LAYOUT_OPTIONS | {"encoding", "user_col", "item_col", "missing_ids"}
_SHOWN = 5


class Typed(tuple[str, ...]):
    """The text after each use of a flag. In any other list, a string is an id and nothing else."""


class Inputs:
    """Reads by the call's `options`. The run's column names, encoding and `min_rating` carry over.

    `has_pairs` says that the call has a table of interactions, and `has_given` one of pairs to
    score. `paths` lists what has been read.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        options: dict[str, Any],
        has_pairs: bool,
        has_given: bool = False,
    ) -> None:
        self.config, self.options, self.has_pairs = config, options, has_pairs
        self.has_table = has_pairs or has_given
        self.paths: list[Path] = []
        self.has_workbook = False
        if options:
            if not has_pairs and (unused := options.keys() - _LIST_OPTIONS):
                need = (
                    "filters rows, and no given pair is dropped"
                    if has_given
                    else "needs a table of pairs"
                )
                raise UserError(f"Unknown option {min(unused)}, or it {need}.")
            self.settings(None)

    def settings(self, role: str | None) -> TableSettings:
        """For a list of users or of items, or for `given` pairs; or else for the main table."""
        from nlgcl_recbole.settings.resolving import table_options

        given = table_options(self.options)
        ignored = _LAYOUT_OPTIONS if role and self.has_table else set()
        # Columns such as `item,_` can describe only lists of that role, and the run's own none.
        if (named := set(given.columns or ()) - {"_"}) in ({"user"}, {"item"}):
            ignored = ignored - {"columns"} if named == {role} else ignored | {"columns"}
        config = {**self.config, "columns": None} if role else self.config
        return given.model_copy(update=dict.fromkeys(ignored)).remembering(config)

    def note(self, tables: list[TableSource]) -> bool:
        """Whether any is a path."""
        self.paths += (paths := [table for table in tables if isinstance(table, Path)])
        if sum(str(path) in ("-", "/dev/stdin", "/dev/fd/0") for path in self.paths) > 1:
            raise UserError("Standard input can be read only once, and it is given twice.")
        return bool(paths)

    def pairs(self, tables: Tables, flag: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The interactions; and the pairs that a rating, a label or a quantity rules out."""
        from nlgcl_recbole.data.readers.rows import LoadReport, read_interactions

        tables, report = table_sources(tables, flag), LoadReport()
        has_path = self.note(tables)
        pairs = read_interactions(tables, self.settings(None), report)
        if report.dropped or has_path:
            console.print("\n".join(report.lines()))
        return pairs, report.filtered[0]

    def given_pairs(self, tables: Tables, flag: str) -> pd.DataFrame:
        """Every row's ids. A list of `(user, item)` tuples counts as a table here."""
        from nlgcl_recbole.data.readers.given_pairs import read_given_pairs

        if isinstance(tables, list) and all(isinstance(p, tuple) and len(p) == 2 for p in tables):
            tables = {"user": [user for user, _ in tables], "item": [item for _, item in tables]}
        self.note(tables := table_sources(tables, flag))
        return read_given_pairs(tables, self.settings("given" if self.has_pairs else None))

    def ids(self, ids: Ids, flag: str, *maps: IdMap) -> list[str] | None:
        """Distinct, and spelled as in `maps`. A filter keeps only those that match."""
        return None if ids is None else _IdArgument(self, flag, Known(*maps)).read(ids)

    def finish(self) -> None:
        """Once every list is read: refuse a `--sheet` that none of them used."""
        if not self.has_table:
            sources.refuse_unused_sheet(self.options.get("sheet"), self.has_workbook)


class _IdArgument:
    """`users` or `items`; or a filter, in which an unknown id has no effect and so goes unseen."""

    def __init__(self, inputs: Inputs, flag: str, known: Known) -> None:
        self.inputs, self.flag, self.known = inputs, flag, known
        self.role = "user" if flag == "users" else "item"
        self.is_filter, self.must_match = flag in ("allow", "deny"), flag == "allow"

    def read(self, ids: Ids) -> list[str]:
        """It says how many ids match, except where a program asks for users or items."""
        is_said = self.is_filter or isinstance(ids, Typed)
        if type(ids) is list and not is_said and all(type(name) is str for name in ids):
            return list(self.known.matched(ids))
        names: Matched = {}
        given: Matched = {}
        lines, is_table = [], _is_id_table(ids)
        for is_path, group in groupby([ids] if is_table else self._parts(ids), _is_path):
            if is_path:
                for path in table_sources(list(group)):
                    names |= (listed := self._table(path))
                    lines.append(_matches(f"--{self.flag} {path}", listed))
            else:
                given |= self._table(ids) if is_table else self.known.matched(group)
                names |= given
        if is_said and (given or not lines):
            lines.insert(0, _matches(f"--{self.flag}", given))
        if isinstance(ids, str | Typed):
            advice = "leave it out" if self.is_filter else "give it in a file"
            self._refuse_misread(given, "typed", advice)
        elif self.is_filter:
            self._refuse_objects(ids, given)
        if self.must_match and not any(names.values()):
            raise UserError(f"The run knows none of the allowed items. {'. '.join(lines)}.")
        if lines:
            # Not through the console, whose rendering takes longer than one user's ranking.
            print(*lines, sep="\n", file=console.file)
        return list(compress(names, names.values()) if self.is_filter else names)

    def _parts(self, ids: Ids) -> Iterable[Any]:
        """Ids and paths, in the order given."""
        if isinstance(ids, str):
            return self._typed(ids)
        if isinstance(ids, Typed):
            return chain.from_iterable(
                [sources.STDIN] if text == "-" and text not in self.known else self._typed(text)
                for text in ids
            )
        if isinstance(ids, os.PathLike | Number | bytes | UUID) or getattr(ids, "ndim", 1) == 0:
            return [ids]
        if not isinstance(ids, Iterable):
            kinds = "ids, a path, or a column or table of ids"
            raise UserError(f"{self.flag} must be {kinds}; not a {type(ids).__name__}.")
        return ids

    def _cells(self, text: str) -> Iterator[str]:
        """The text, or else each line, stays whole if it is an id or a file."""
        for line in [text] if text in self.known else io.StringIO(text, newline=None):
            is_whole = line in self.known or is_there(line.strip())
            try:
                yield from [line] if is_whole else next(csv.reader([line], skipinitialspace=True))
            except csv.Error as error:
                raise UserError(f"--{self.flag}: cannot read the list of ids: {error}") from None

    def _typed(self, text: str) -> Iterator[str | Path]:
        """Typed text, as ids and files. A known id is never taken for a file."""
        if not (cells := list(filter(str.strip, self._cells(text)))):
            raise UserError(f"--{self.flag}: the list of ids is empty.")
        known, may_look = self.known, len(cells) == 1 and self.is_filter
        for cell in cells:
            name = cell.strip()
            is_id = cell in known or not (is_there(name) or known.is_file_name(name, may_look))
            try:
                yield from [cell] if is_id else table_sources(name)
            except UserError as error:
                raise UserError(f"--{self.flag}: {name!r} is not a known id. {error}") from None

    def _table(self, source: TableSource) -> Matched:
        from nlgcl_recbole.data.readers.formats import Opener
        from nlgcl_recbole.data.readers.id_lists import read_ids

        role, settings = self.role, self.inputs.settings(self.role)
        may_doubt = self.inputs.note([source]) and settings.columns != [role]
        advice = f"give --columns {role}. For a table, give --{role}_col, or --columns {role},_"
        opener = Opener([role], settings)
        names: Matched = {}
        with suppress(EmptyTable):
            for table in opener.open([source]):
                ids, are_lines = read_ids(table, role, settings, self.known)
                names |= (listed := self.known.matched(ids))
                if may_doubt and (are_lines or self.is_filter):
                    form: Form = "lines" if are_lines else "values"
                    self._refuse_misread(listed, form, advice, f" {table.name}")
        self.inputs.has_workbook |= opener.has_workbook
        return names

    def _refuse_misread(self, names: Matched, form: Form, advice: str, file: str = "") -> None:
        if name := self.known.misread(names, form):
            raise UserError(
                f"--{self.flag}{file}: {listing([name])} is not a known id, but holds one. Give "
                f"each id on its own, with no brackets or quotes. If this is one id, {advice}."
            )

    def _refuse_objects(self, ids: Ids, names: Matched) -> None:
        """What a program may pass for a filter, in the belief that it is read in another way."""
        flag, unknown = self.flag, [name for name, is_known in names.items() if not is_known]
        for name in unknown:
            if "." in name and sources.looks_like_file(name) and not _is_id_table(ids):
                raise UserError(
                    f"{flag}: {name!r} is not a known id. In a list, give a file as a pathlib.Path."
                )
        if len(unknown) == len(names) > 0 and all(n.lower() in ("true", "false") for n in names):
            raise UserError(f"{flag} takes ids, not True and False. Select the ids with that mask.")
        if isinstance(ids, Mapping) and names == self.known.matched(ids):
            lists = filter(pd.api.types.is_list_like, ids.values())
            if any(value in self.known for value in chain.from_iterable(lists)):
                raise UserError(f"{flag} is one list of items for everyone, not a dict of lists.")
        self._refuse_misread(names, "values", "leave it out: the run cannot list it")


def _is_id_table(ids: Ids) -> bool:
    """A dict whose values are no lists has ids for its keys."""
    if isinstance(ids, Mapping):
        return any(map(pd.api.types.is_list_like, ids.values()))
    # A plain column of pandas is read as a list, which is many times as fast for a short one.
    if isinstance(ids, pd.Series | pd.Index):
        is_keyed = any(ids.index.names) if isinstance(ids, pd.Series) else ids.nlevels > 1
        return is_keyed and not pd.api.types.is_bool_dtype(ids)
    return sources.is_table(ids)


def _is_path(part: Any) -> bool:
    return type(part) is not str and isinstance(part, os.PathLike)


def _matches(what: str, names: Matched) -> str:
    others = [name for name, is_known in names.items() if not is_known]
    said = f"{what}: {len(names) - len(others):,} of {len(names):,} ids matched"
    more = f" and {len(others) - _SHOWN:,} more" if len(others) > _SHOWN else ""
    return f"{said}. Unknown: {listing(others[:_SHOWN])}{more}" if others else said
