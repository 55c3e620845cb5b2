"""The text files of graph recommenders: LightGCN's line for each user, and SELFRec's triples."""

import re
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.decoding import as_utf8, read_bytes, text_lines
from nlgcl_recbole.data.readers.sources import suffix_of
from nlgcl_recbole.data.readers.tables import ArrowTable, Table
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# The value of `--columns` for a line that holds a user and all of that user's items.
USER_LINES = ["user", "items"]
_LINES_TO_JUDGE = 20_000


def user_lines(name: str, data: bytes, separator: str | None) -> Table:
    separator = separator or ("," if re.match(rb"\s*[^\s,]+,", data) else None)
    data = data.replace(separator.encode(), b" ") if separator else data
    lines = pa.array(data.splitlines(), pa.large_binary()).view(pa.large_string())
    words = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
    line, firsts = words.value_parent_indices().to_numpy(), words.offsets.to_numpy()
    places = np.flatnonzero(np.arange(len(line)) != firsts[line])
    table = {"user": words.values.take(firsts[line[places]]), "item": words.values.take(places)}
    return ArrowTable(name, pa.table(table), "line", line[places] + 1)


def split_columns(train: Path, settings: TableSettings) -> list[str] | None:
    """The columns of a given split's `train.txt`, if it has no header. Its other files follow it,
    since a test file with two items a user could not be told from triples."""
    if settings.columns or suffix_of(train.name) != ".txt":
        return settings.columns
    lines = islice(text_lines(as_utf8(read_bytes(train), settings)), _LINES_TO_JUDGE)
    rows = [row for line in lines if (row := line.split())]
    if (
        not rows
        or re.search("[,;|]|::", "".join(rows[0]))
        or not re.search(r"\d", "".join(rows[0]))
    ):
        return None
    if columns.names_all(rows[0], ("user", "item"), settings):
        return None
    widths, repeats = set(map(len, rows)), len({row[0] for row in rows}) < len(rows)
    if widths == {2}:
        return ["user", "item"]
    if widths == {3} and (repeats or len({row[2] for row in rows}) == 1):
        return ["user", "item", "rating"]
    if widths != {3} and not repeats:
        return USER_LINES
    raise UserError(
        f"{train} has no header, and begins with {columns.listing(rows[0])}. Give --columns "
        "user,items if each line is a user with that user's items; or else name each column, as "
        "in --columns user,item,rating."
    )
