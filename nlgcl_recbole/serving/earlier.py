"""Telling an earlier table of results, which may be replaced, from a user's own file."""

import csv
import re
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nlgcl_recbole.serving.lists import (
    AUDIENCE,
    EXPLAINED,
    RECOMMENDED,
    SCORED,
    SIMILAR,
    SIMILAR_USERS,
)

_TOP_ROWS = 100
Rows = Sequence[Sequence[Any]]


def _top_rows(path: Path) -> Rows:
    """The header and the first rows, read strictly as we write them."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(path) as table:
            batch = next(table.iter_batches(_TOP_ROWS), None)
            top = batch.to_pylist() if batch else []
            return [table.schema_arrow.names, *(list(row.values()) for row in top)]
    if suffix == ".xlsx":
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            with CalamineWorkbook.from_path(path) as book:
                # A further sheet is somebody's own work.
                (name,) = book.sheet_names
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                return sheet.to_python(False, _TOP_ROWS)
        except CalamineError as error:
            raise ValueError(error) from None
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file, delimiter="\t" if suffix == ".tsv" else ",")
        try:
            return list(islice(rows, _TOP_ROWS))
        except csv.Error as error:
            raise ValueError(error) from None


def _are_lists(rows: Rows, *headers: tuple[str, ...]) -> bool:
    """Logs of what was shown have these columns too, but not one whole list each, best first."""
    if tuple(rows[0]) not in headers:
        return False
    owners = []
    for owner, group in groupby(rows[1:], itemgetter(0)):
        ranks, scores = zip(*((float(str(r[2])), float(str(r[3]))) for r in group), strict=True)
        if ranks != tuple(range(1, len(ranks) + 1)) or list(scores) != sorted(scores, reverse=True):
            return False
        owners.append(owner)
    return len(set(owners)) == len(owners)


def _are_user_metrics(rows: Rows) -> bool:
    first, *names = map(str, rows[0])
    is_metric = re.compile(r"[a-z]+@\d+").fullmatch
    return first == "user_id" and bool(names) and all(map(is_metric, names))


class Kind(NamedTuple):
    """What one verb writes."""

    name: str
    fits: Callable[[Rows], bool]

    def wrote(self, path: Path) -> bool:
        return self.fits(_top_rows(path))


def scores_by(score: Callable[[list[str], list[str]], np.ndarray]) -> Kind:
    """Any table of ratings may look like ours, so the run must give these pairs these scores."""

    def fits(rows: Rows) -> bool:
        if tuple(rows[0]) != SCORED:
            return False
        users, items, cells = zip(*rows[1:], strict=True)
        found = np.array([np.nan if cell in ("", None) else float(str(cell)) for cell in cells])
        wanted = score(list(map(str, users)), list(map(str, items)))
        return not np.isnan(found).all() and np.allclose(found, wanted, 1e-6, 0, equal_nan=True)

    return Kind("output of score for this run", fits)


_HEADERS = [(*RECOMMENDED, *a, *b) for a in ((), ("source",)) for b in ((), EXPLAINED)]
RECOMMENDATIONS = Kind("output of recommend", lambda rows: _are_lists(rows, *_HEADERS))
NEIGHBOURS = Kind("output of similar", lambda rows: _are_lists(rows, SIMILAR))
USER_NEIGHBOURS = Kind("output of similar --users", lambda rows: _are_lists(rows, SIMILAR_USERS))
AUDIENCES = Kind("output of audience", lambda rows: _are_lists(rows, AUDIENCE))
USER_METRICS = Kind("output of evaluate", _are_user_metrics)
