"""The text files of graph recommenders: LightGCN's line for each user, and SELFRec's triples."""

import re
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlgcl_recbole.data.readers import columns
from nlgcl_recbole.data.readers.decoding import text_lines
from nlgcl_recbole.data.readers.tables import Table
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
    cells = [words.values.take(firsts[line[places]]), words.values.take(places)]
    return Table(name, ["user", "item"], cells, "line", line[places] + 1)


def guess_columns(name: str, data: bytes, settings: TableSettings) -> list[str] | None:
    """Those of a given split's `train.txt`, if it has no header and only spaces between cells."""
    rows = filter(None, map(str.split, islice(text_lines(data), _LINES_TO_JUDGE)))
    first = next(rows, [])
    is_bare = re.search(r"\d", "".join(first)) and not re.search("[,;|]|::", "".join(first))
    if not is_bare or columns.names_all(first, ("user", "item"), settings):
        return None
    top = [first, *rows]
    widths, repeats = set(map(len, top)), len({row[0] for row in top}) < len(top)
    if widths == {2}:
        return ["user", "item"]
    if widths == {3} and (repeats or len({row[2] for row in top}) == 1):
        return ["user", "item", "rating"]
    if widths != {3} and not repeats:
        return USER_LINES
    raise UserError(
        f"{name} has no header, and begins with {columns.listing(first)}. Give --columns "
        "user,items if each line is a user with that user's items; or else name each column, as "
        "in --columns user,item,rating."
    )
