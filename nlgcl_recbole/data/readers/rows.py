"""From a table's rows to interactions, with an account of every row that is left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from nlgcl_recbole.data.readers import adjacency, columns, outcomes, times
from nlgcl_recbole.data.readers.cells import Column, read_columns
from nlgcl_recbole.data.readers.formats import open_tables, reading, stacked
from nlgcl_recbole.data.readers.sources import Tables, table_sources
from nlgcl_recbole.data.readers.tables import Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

_IDS = ("user", "item")


@dataclass
class LoadReport:
    """What was read, and how many rows were dropped for each reason."""

    read: list[str] = field(default_factory=list)
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    # The `user` and `item` of rows that a filter on ratings, outcomes or other values dropped.
    filtered: list[pd.DataFrame] = field(default_factory=list)
    # For `user` and `item`: the ids that the input writes in another way, and how.
    spellings: dict[str, dict[str, str]] = field(default_factory=lambda: {r: {} for r in _IDS})
    # The name of the first table whose times are dates, and of the first whose are plain numbers.
    time_kinds: dict[str, str] = field(default_factory=dict)

    def drop(self, reason: str, count: int | np.integer) -> None:
        if count:
            self.dropped[reason] += int(count)

    def lines(self) -> list[str]:
        dropped = (f"Dropped {n:,} rows: {why}" for why, n in self.dropped.items())
        return [*dict.fromkeys(self.read), *dropped]


@dataclass
class Request:
    """What to read besides the ids."""

    time: bool = False
    # The caller filters by time, and needs it as the table writes it too, in `written time`.
    written_time: bool = False
    # The caller filters by rating, so the column is returned, and zeros need no question.
    rating: bool = False
    # A run that began without a question about a doubtful outcome is resumed without one.
    doubts: bool = True
    # Further columns by name, as numbers (True) or as text (False), where the table has them.
    others: Mapping[str, bool] = field(default_factory=dict)


def read_interactions(
    data: Tables, settings: TableSettings, report: LoadReport, request: Request | None = None
) -> pd.DataFrame:
    """The columns `user` and `item`, as categories; and what `request` asks for.

    It adds one frame to `report.filtered`.
    """
    kept, filtered = [], []
    for table in stacked(open_tables(table_sources(data), _IDS, settings)):
        with reading(table.name):
            rows = _Rows(table, settings, report, request or Request())
            filtered.append(rows.drop_refusals())
            kept.append(rows.frame())
    report.filtered.append(joined(filtered))
    return joined(kept)


def read_parts(
    parts: Sequence[Tables], settings: TableSettings, report: LoadReport, request: Request
) -> list[pd.DataFrame]:
    """One table, or each part of a given split."""
    first = table_sources(parts[0])[0]
    if len(parts) > 1 and isinstance(first, Path) and first.is_file():
        with reading(str(first)):
            layout = adjacency.split_columns(first, settings)
        settings = settings.model_copy(update={"columns": layout})
    return [read_interactions(part, settings, report, request) for part in parts]


def read_features(
    path: Path, role: str, settings: TableSettings, others: Mapping[str, bool]
) -> pd.DataFrame:
    """The ids of a `.user` or `.item` file as `role`, and those of `others` that it has."""
    settings = settings.model_copy(update={"columns": None})
    (table,) = open_tables([path], [role], settings)
    ids = columns.find(table.name, table.header, role, settings, required=True)
    assert ids is not None
    wanted = {f"other {n}": found[0] for n in others if (found := columns.named(table.header, n))}
    return pd.DataFrame(
        {
            key: column.numbers() if others.get(key.partition(" ")[2]) else column.ids()
            for key, column in read_columns(table, {role: ids} | wanted).items()
        }
    )


def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The rows of all, in the columns that all have."""
    if len(frames) == 1:
        return frames[0]
    whole: dict[str, Any] = {}
    for name in (name for name in frames[0] if all(name in frame for frame in frames)):
        parts = [frame[name] for frame in frames]
        if isinstance(parts[0].dtype, pd.CategoricalDtype):
            whole[name] = union_categoricals([p for p in parts if len(p.cat.categories)] or parts)
        else:
            whole[name] = np.concatenate(parts)
    return pd.DataFrame(whole, copy=False)


def _roles(table: Table, settings: TableSettings, request: Request) -> dict[str, int]:
    by_rating = request.rating or settings.insists_on("min_rating")
    roles = {"user": True, "item": True, "label": False, "quantity": False, "rating": by_rating}
    found = {
        role: index
        for role, required in roles.items()
        if (index := columns.find(table.name, table.header, role, settings, required=required))
        is not None
    }
    if found["user"] == found["item"]:
        raise UserError(f"{table.name}: --user_col and --item_col name the same column.")
    for role in ("label", "quantity"):
        taken = [found[other] for other in (*_IDS, *["rating"] * by_rating)]
        if found.get(role) in taken:
            del found[role]
    if not columns.named(table.header, settings.user_col or "\0"):
        columns.refuse_session_for_person(table.name, table.header, found["user"], found.values())
    return found


class _Rows:
    """One table's columns, and which of its rows are still kept."""

    def __init__(
        self, table: Table, settings: TableSettings, report: LoadReport, request: Request
    ) -> None:
        self.table, self.settings, self.report, self.request = table, settings, report, request
        self.roles = _roles(table, settings, request)
        self.indices = self.roles | {
            f"other {name}": found[0]
            for name in request.others
            if (found := columns.named(table.header, name))
        }
        used = list(self.indices.values())
        # A column such as `label` may prove to be no outcome, and must not hide one.
        sure = [r for r, n in self.roles.items() if not columns.is_a(table.header[n], "vague")]
        self.doubtful = {
            f"maybe {role} {index}": (role, index)
            for role in ("label", "quantity")
            if request.doubts and role not in sure
            for index in outcomes.doubtful_columns(table, role, settings, used)
        }
        timed = times.time_columns(table, settings, used) if request.time else []
        extra = {key: index for key, (_, index) in self.doubtful.items()}
        extra |= {f"time {index}": index for index in timed}
        self.read = read = read_columns(table, self.indices | extra)
        self.timed = [read[f"time {index}"] for index in timed]
        self.ratings: np.ndarray | None = None

        users, items = (read[role].ids(settings.missing_ids) for role in _IDS)
        report.rows += len(users)
        self.keep = np.ones(len(users), bool)
        headers = (users == read["user"].name) & (items == read["item"].name)
        self.drop("a repeat of the header", headers)
        if headers.any():
            for column in read.values():
                column.blank(headers)
            users, items = (read[role].ids(settings.missing_ids) for role in _IDS)
        self.drop("no user or no item id", users.isna() | items.isna())
        self.ids = pd.DataFrame({"user": users, "item": items}, copy=False)
        for role in _IDS:
            report.spellings[role] = read[role].spellings | report.spellings[role]

    def drop(self, reason: str, rows: np.ndarray) -> None:
        self.report.drop(reason, np.count_nonzero(rows & self.keep))
        self.keep[rows] = False

    def drop_refusals(self) -> pd.DataFrame:
        """Drop the rows that say no, by an outcome, a return or a rating; and give their ids."""
        before, read = self.keep.copy(), self.read
        if label := read.get("label"):
            if (says_no := outcomes.says_no(label, self.settings)) is None:
                del self.roles["label"], self.indices["label"]
            else:
                self.drop(f"{label.name} is not positive", says_no)
        for key, (role, _) in self.doubtful.items():
            if role not in self.roles:
                outcomes.refuse_doubt(read[key], role)
        if quantity := read.get("quantity"):
            self.drop(f"{quantity.name} is negative", quantity.is_negative())
        if rating := read.get("rating"):
            self._drop_low_ratings(rating)
        return self.ids[before & ~self.keep]

    def _drop_low_ratings(self, column: Column) -> None:
        lowest = self.settings.min_rating
        by_rating = self.request.rating or lowest is not None
        column.is_optional = not by_rating
        self.ratings = ratings = column.numbers(strict=by_rating)
        if ratings is not None and lowest is not None:
            self.drop("no rating", np.isnan(ratings))
            self.drop(f"rating below {lowest:g}", ratings < lowest)
        elif ratings is not None and not by_rating and (ratings[self.keep] <= 0).any():
            raise UserError(
                f"{self.table.name}: {column.name} runs from {np.nanmin(ratings):g} to "
                f"{np.nanmax(ratings):g}, and zero or less may mean dislike. Give --min_rating, "
                "the lowest rating that counts as an interaction."
            )

    def frame(self) -> pd.DataFrame:
        frame, request, keep = self.ids, self.request, self.keep
        if request.rating:
            frame["rating"] = self.ratings
        for name, is_number in request.others.items():
            if other := self.read.get(f"other {name}"):
                frame[f"other {name}"] = other.numbers() if is_number else other.ids()
        frame = frame if keep.all() else frame[keep].reset_index(drop=True)
        names, notes = {role: self.read[role].name for role in self.roles}, list(self.table.notes)
        used = set(self.indices.values())
        if request.time:
            found, sources = self._times()
            frame["time"], names["time"] = found.values, found.name
            if request.written_time:
                frame["written time"] = found.values if found.written is None else found.written
            used |= {index for column in sources for index in column.indices}
            notes += [times.span(found)] if len(frame) else []
        header = self.table.header
        if unused := [c.strip() for n, c in enumerate(header) if n not in used and c.strip(" _")]:
            notes.append(f"Columns not used: {columns.listing(unused)}")
        roles = ", ".join(f"{role} = {name}" for role, name in names.items())
        self.report.read += [f"Read {len(keep):,} rows from {self.table.name} ({roles})", *notes]
        return frame

    def _times(self) -> tuple[times.Times, list[Column]]:
        """Those of the rows that are kept: a dropped row needs none."""
        found = self.timed
        if not self.keep.any():
            return times.Times(found[0].name, "date", np.zeros(0, np.int64)), found[:1]
        for column in found:
            column.keep_only(self.keep)
        result, kinds = times.row_times(found, self.settings), self.report.time_kinds
        kinds.setdefault(result[0].kind, self.table.name)
        if len(kinds) > 1:
            raise UserError(
                f"The times of {kinds['date']} are dates, and those of {kinds['number']} are "
                "plain numbers, so they cannot be put in one order."
            )
        return result
