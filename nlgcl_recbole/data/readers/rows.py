"""From a table's rows to interactions, with an account of every row that is left out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from nlgcl_recbole.data.readers import columns, outcomes, times, weights
from nlgcl_recbole.data.readers.cells import Column, read_columns
from nlgcl_recbole.data.readers.formats import Opener, reading
from nlgcl_recbole.data.readers.sources import Tables, refuse_unused_sheet, table_sources
from nlgcl_recbole.data.readers.tables import Stack, Table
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
    is_atomic: bool = False
    has_dates: bool = False

    def add(self, other: "LoadReport") -> None:
        self.read += other.read
        self.rows += other.rows
        self.dropped += other.dropped
        self.filtered += other.filtered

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
    # The time is wanted if the table has one, and is not one of RecBole's atomic files.
    time_if_any: bool = False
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
    """The columns `user` and `item`, as categories; any `weight`; and what `request` asks for."""
    return read_parts([data], settings, report, request or Request())[0]


def read_parts(
    parts: Sequence[Tables], settings: TableSettings, report: LoadReport, request: Request
) -> list[pd.DataFrame]:
    """One table, or each part of a given split. Each adds one frame to `report.filtered`."""
    opener, frames, named = Opener(_IDS, settings, is_split=len(parts) > 1), [], {}
    for part in parts:
        kept, filtered = [], []
        tables = opener.open(table_sources(part))
        for _, alike in groupby(tables, lambda t: (type(t), t.header, list(t.partition))):
            with reading((stack := Stack(list(alike))).name):
                rows = _Rows(stack, settings, report, request)
                of_kinds = rows.weigh_kinds()
                filtered.append(rows.drop_refusals())
                kept.append(rows.frame(rows.weigh_amounts(of_kinds)))
            named[rows.time_kind] = stack.name
        report.filtered.append(joined(filtered))
        frames.append(joined(kept))
    if settings.insists_on("sheet"):
        refuse_unused_sheet(settings.sheet, opener.has_workbook)
    report.has_dates = "date" in named
    if "date" in named and "number" in named:
        raise UserError(
            f"The times of {named['date']} are dates, and those of {named['number']} are plain "
            "numbers, so they cannot be put in one order."
        )
    return frames


def read_features(
    path: Path, role: str, settings: TableSettings, others: Mapping[str, bool]
) -> pd.DataFrame:
    """The ids of a `.user` or `.item` file as `role`, and those of `others` that it has."""
    (table,) = Opener([role], settings.model_copy(update={"columns": None})).open([path])
    ids, places = columns.require(table, role, settings), columns.places(table.header, others)
    read = read_columns(table, [ids, *places.values()])
    return pd.DataFrame({role: read[ids].ids()} | _other_columns(read, places, others))


def _other_columns(
    read: Mapping[int, Column], places: Mapping[str, int], is_number: Mapping[str, bool]
) -> dict[str, Any]:
    return {
        f"other {name}": read[index].numbers() if is_number[name] else read[index].ids()
        for name, index in places.items()
    }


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
    roles = columns.require_ids(table, settings)
    if request.rating or settings.insists_on("min_rating"):
        roles["rating"] = columns.require(table, "rating", settings)
    taken = list(roles.values())
    roles |= weights.places(table, settings, taken[:2])
    for role in ("label", "quantity", "rating"):
        index = columns.find(table, role, settings)
        # A negative quantity is a return even where it is the weight.
        is_weight = index == roles.get("weight") and role != "quantity"
        if index is not None and index not in taken and not is_weight:
            roles[role] = index
    if not columns.is_chosen(table.header[roles["user"]], "user", settings):
        columns.refuse_session_for_person(table, roles)
    return roles


class _Rows:
    """One table's columns, and which of its rows are still kept."""

    time_kind: str | None = None

    def __init__(
        self, table: Table, settings: TableSettings, report: LoadReport, request: Request
    ) -> None:
        self.table, self.settings, self.report, self.request = table, settings, report, request
        roles = _roles(table, settings, request)
        self.others = columns.places(table.header, request.others)
        # A column that only has the name of an event may still be an outcome, or a time.
        is_weighed = bool(settings.event_weights)
        used = [n for role, n in roles.items() if role != "event" or is_weighed]
        used += self.others.values()
        may_ask = {
            "label": settings.label_col is None,
            "quantity": settings.quantity_col is None and "quantity" not in roles,
        }
        self.doubtful = {
            role: outcomes.doubtful_columns(table, role, used) if is_open and request.doubts else []
            for role, is_open in may_ask.items()
        }
        report.is_atomic |= (is_atomic := columns.is_atomic(table.header))
        is_timed = request.time_if_any and not is_atomic and times.has_time(table, settings)
        with self._unless_split_at_random():
            self.timed = (
                times.time_columns(table, settings, used) if request.time or is_timed else []
            )
        read = read_columns(table, chain(roles.values(), used, self.timed, *self.doubtful.values()))

        users, items = (read[roles[role]].ids(settings.missing_ids) for role in _IDS)
        self.count = len(users)
        report.rows += self.count
        repeats = (users == read[roles["user"]].name) & (items == read[roles["item"]].name)
        if repeats.any():
            report.drop("a repeat of the header", repeats.sum())
            read = {index: column.only(~repeats) for index, column in read.items()}
            users, items = (read[roles[role]].ids(settings.missing_ids) for role in _IDS)
        self.read, self.roles = read, {role: read[index] for role, index in roles.items()}
        self.keep = np.ones(len(users), bool)
        self.drop("no user or no item id", users.isna() | items.isna())
        self.ids = pd.DataFrame({"user": users, "item": items}, copy=False)
        for role in _IDS:
            report.spellings[role] = self.roles[role].spellings | report.spellings[role]

    @contextmanager
    def _unless_split_at_random(self) -> Iterator[None]:
        """The user did not ask for times, so a fault in them names the way around it."""
        try:
            yield
        except UserError as error:
            if self.request.time:
                raise
            hint = (
                ""
                if "--time_format" in str(error)
                else " --time_format says how times are written."
            )
            raise UserError(
                f"{error}{hint} To train without the times, add --split random."
            ) from None

    def drop(self, reason: str, rows: np.ndarray) -> None:
        self.report.drop(reason, np.count_nonzero(rows & self.keep))
        self.keep[rows] = False

    def weigh_kinds(self) -> np.ndarray | None:
        """A kind that weighs nothing goes first, as if its rows were not in the table."""
        event, by_kind = self.roles.get("event"), self.settings.event_weights
        if not (event and by_kind):
            return None
        found = weights.of_kinds(event, by_kind, self.keep)
        self.drop(f"its {event.name} has a weight of 0", found == 0)
        return found

    def weigh_amounts(self, of_kinds: np.ndarray | None) -> np.ndarray | None:
        if not (column := self.roles.get("weight")):
            return of_kinds
        amounts = weights.of_amounts(column, self.keep)
        self.drop(f"{column.name} is 0", amounts == 0)
        return amounts if of_kinds is None else amounts * of_kinds

    def drop_refusals(self) -> pd.DataFrame:
        """Drop the rows that say no, by an outcome, a return or a rating; and give their ids."""
        before = self.keep.copy()
        if label := self.roles.get("label"):
            if (says_no := outcomes.says_no(label, self.settings)) is None:
                del self.roles["label"]
            else:
                self.drop(f"{label.name} is not positive", says_no)
        for index in self.doubtful["label"]:
            outcomes.refuse_doubtful_outcome(self.read[index], self.roles.get("label"))
        for index in self.doubtful["quantity"]:
            outcomes.refuse_doubtful_quantity(self.read[index])
        if quantity := self.roles.get("quantity"):
            quantity.refuse_unreadable()
            self.drop(f"{quantity.name} is negative", quantity.is_negative())
        if rating := self.roles.get("rating"):
            self._drop_low_ratings(rating)
        return self.ids[before & ~self.keep]

    def _drop_low_ratings(self, column: Column) -> None:
        lowest, ratings = self.settings.min_rating, column.loose_numbers
        if lowest is not None:
            self.drop("no rating", np.isnan(column.numbers()))
            self.drop(f"rating below {lowest:g}", ratings < lowest)
        elif not self.request.rating and (ratings[self.keep] <= 0).any():
            raise UserError(
                f"{self.table.name}: {column.name} runs from {np.nanmin(ratings):g} to "
                f"{np.nanmax(ratings):g}, and zero or less may mean dislike. Give --min_rating, "
                "the lowest rating that counts as an interaction."
            )

    def frame(self, row_weights: np.ndarray | None) -> pd.DataFrame:
        """The rows that are kept. It also reports what was read."""
        request, roles, notes = self.request, dict(self.roles), list(self.table.notes)
        frame = self.ids.assign(**_other_columns(self.read, self.others, request.others))
        if request.rating:
            frame["rating"] = roles["rating"].numbers()
        if row_weights is not None:
            frame["weight"] = row_weights
        if event := roles.get("event"):
            notes += weights.kind_counts(event, are_weighed := bool(self.settings.event_weights))
            if not are_weighed:
                del roles["event"]
        frame = frame if self.keep.all() else frame[self.keep].reset_index(drop=True)
        if self.timed:
            # A dropped row needs no time.
            kept = [self.read[n].only(self.keep) for n in self.timed]
            with self._unless_split_at_random():
                found = times.row_times(kept, self.settings)
            frame["time"], roles["time"] = found.values, found.column
            if request.written_time:
                frame["written time"] = found.values if found.written is None else found.written
            if len(frame):
                self.time_kind = found.kind
                notes.append(times.span(found))
        used = set(self.others.values()).union(*(column.indices for column in roles.values()))
        names = (name.strip() for n, name in enumerate(self.table.header) if n not in used)
        if unused := [name for name in names if name.strip("_")]:
            notes.append(f"Columns not used: {columns.listing(unused)}")
        said = ", ".join(f"{role} = {column.name}" for role, column in roles.items())
        self.report.read += [f"Read {self.count:,} rows from {self.table.name} ({said})", *notes]
        return frame
