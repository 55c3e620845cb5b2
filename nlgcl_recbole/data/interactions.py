"""From a table's rows to interactions, with an account of every row that is left out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from nlgcl_recbole.data import columns
from nlgcl_recbole.data.cells import Column
from nlgcl_recbole.data.sources import table_sources
from nlgcl_recbole.data.tables import Table, TableSource, open_table
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings


@dataclass
class Account:
    """What was read, and how many rows were dropped for each reason."""

    read: list[str] = field(default_factory=list)
    rows: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    # The `user` and `item` of rows that a filter on ratings or values dropped.
    filtered: list[pd.DataFrame] = field(default_factory=list)
    # The encoding of text that was not Unicode.
    code_page: str | None = None

    def drop(self, reason: str, count: int | np.integer) -> None:
        if count:
            self.dropped[reason] += int(count)

    def lines(self) -> list[str]:
        return [*self.read, *(f"Dropped {n:,} rows: {why}" for why, n in self.dropped.items())]


@dataclass
class Request:
    """What to read besides the ids."""

    time: bool = False
    # The caller filters by rating, so the column is returned, and zeros need no question.
    rating: bool = False
    # Further columns by name, as numbers (True) or as text (False), where the table has them.
    others: Mapping[str, bool] = field(default_factory=dict)


@contextmanager
def reading(source: TableSource) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        name = "the DataFrame" if isinstance(source, pd.DataFrame) else source
        raise UserError(f"Cannot read {name}: {error}") from None


def read_columns(table: Table, indices: Mapping[str, int]) -> dict[str, Column]:
    cells = table.read(list(indices.values()))
    return {key: Column(table, i, c) for (key, i), c in zip(indices.items(), cells, strict=True)}


def read_interactions(
    source: TableSource, settings: TableSettings, account: Account, request: Request | None = None
) -> pd.DataFrame:
    """The columns `user` and `item`, as categories; and what `request` asks for."""
    (source,) = table_sources(source)
    with reading(source):
        table = open_table(source, ("user", "item"), settings)
        return _interactions(table, settings, account, request or Request())


def _roles(table: Table, settings: TableSettings, request: Request) -> dict[str, int]:
    by_rating = request.rating or settings.insists_on("min_rating")
    roles = {"user": True, "item": True, "label": False, "rating": by_rating}
    found = {
        role: columns.find(table.name, table.header, role, settings, required=required)
        for role, required in (roles | ({"time": True} if request.time else {})).items()
    }
    if found["user"] == found["item"]:
        raise UserError(f"{table.name}: --user_col and --item_col name the same column.")
    if by_rating and found["label"] == found["rating"]:
        del found["label"]
    return {role: index for role, index in found.items() if index is not None}


def _interactions(
    table: Table, settings: TableSettings, account: Account, request: Request
) -> pd.DataFrame:
    roles = _roles(table, settings, request)
    others = {
        f"other {name}": found[0]
        for name in request.others
        if (found := columns.named(table.header, name))
    }
    read = read_columns(table, roles | others)
    users, items = read["user"].ids(), read["item"].ids()
    used = ", ".join(f"{role} = {read[role].name}" for role in roles)
    encoding = (
        "" if table.encoding in ("", "ascii", "utf_8") else f", with --encoding {table.encoding}"
    )
    account.read.append(f"Read {len(users):,} rows from {table.name}{encoding} ({used})")
    if table.encoding and not table.encoding.startswith(("ascii", "utf")):
        account.code_page = table.encoding
    account.rows += len(users)
    keep = np.ones(len(users), bool)

    def drop(reason: str, rows: np.ndarray) -> None:
        account.drop(reason, np.count_nonzero(rows & keep))
        keep[rows] = False

    drop("no user or no item id", users.isna() | items.isna())
    headers = (users == read["user"].name) & (items == read["item"].name)
    drop("a repeat of the header", headers)
    if headers.any():
        for column in read.values():
            column.blank(headers)
        users, items = read["user"].ids(), read["item"].ids()
    frame = {"user": users, "item": items}

    if "label" in read:
        drop(f"{read['label'].name} is not positive", _not_clicked(read["label"], settings))
    if "rating" in read:
        by_rating = request.rating or settings.min_rating is not None
        ratings = read["rating"].numbers(strict=by_rating)
        if ratings is not None and settings.min_rating is not None:
            account.filtered.append(pd.DataFrame(frame)[keep & ~(ratings >= settings.min_rating)])
            drop("no rating", np.isnan(ratings))
            drop(f"rating below {settings.min_rating:g}", ratings < settings.min_rating)
        elif ratings is not None and not by_rating and (ratings[keep] <= 0).any():
            raise UserError(
                f"{table.name}: {read['rating'].name} runs from {np.nanmin(ratings):g} to "
                f"{np.nanmax(ratings):g}, and zero or less may mean dislike. Give --min_rating, "
                "the lowest rating that counts as an interaction."
            )
        if request.rating:
            frame["rating"] = ratings
    if request.time:
        frame["time"] = read["time"].times(keep, settings.time_format)
    for name, is_number in request.others.items():
        if other := read.get(f"other {name}"):
            frame[f"other {name}"] = other.numbers() if is_number else other.ids()
    result = pd.DataFrame(frame, copy=False)
    return result if keep.all() else result[keep].reset_index(drop=True)


def _not_clicked(column: Column, settings: TableSettings) -> np.ndarray:
    chosen = settings.label_col is not None
    is_vague = not chosen and columns.folded(column.name) == "label"
    # A label with many words is a category. One with two says yes and no, in words unknown here.
    if is_vague and column.numbers(strict=False) is None and len(column.cells.unique()) > 2:
        return np.zeros(len(column.cells), bool)
    values = column.numbers(advice=" Write it as 0 and 1, or ignore it with --label_col none.")
    assert values is not None
    if is_vague and (values > 1).any():
        if (values <= 0).any():
            raise UserError(
                f"{column.table.name}: {column.name} is not a 0/1 column. Give --label_col "
                f"{column.name} to drop its rows of zero or less, or --label_col none to keep them."
            )
        return np.zeros(len(values), bool)
    return ~(values > 0)
