"""JSON Lines, and a JSON array of objects."""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from nlgcl_recbole.data.readers.decoding import text_lines
from nlgcl_recbole.data.readers.tables import EmptyTable, Table, as_text, nested
from nlgcl_recbole.errors import UserError

_RECORDS_A_CHUNK = 1 << 13
_MOST_KEYS = 2000
# Numbers are kept as they are written, so long ids stay whole.
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode


class JsonTable(Table):
    """It is parsed once, and each key's values are kept as an Arrow column."""

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.numbers = name, array("q")
        self.unit = "record" if re.match(rb"\s*\[", data) else "line"
        chunks: dict[str, list[pa.Array]] = {}
        with_lists: set[str] = set()
        records, done = (self._array if self.unit == "record" else self._lines)(data), 0
        while chunk := list(islice(records, _RECORDS_A_CHUNK)):
            for key in dict.fromkeys(chain.from_iterable(chunk)):
                if len(chunks) > _MOST_KEYS:
                    raise UserError(f"{name} must hold an object for each row, with the same keys.")
                chunks.setdefault(key, [pa.nulls(done, pa.string())])
            for key, column in chunks.items():
                if key not in with_lists:
                    cells = as_text([record.get(key) for record in chunk])
                    column += cells.chunks
                    if pa.types.is_nested(cells.type):
                        with_lists.add(key)
            done += len(chunk)
        if not chunks:
            raise EmptyTable(f"{name} is empty.")
        self.header = list(chunks)
        self.columns = [
            nested(done) if key in with_lists else pa.chunked_array(column)
            for key, column in chunks.items()
        ]

    def _array(self, data: bytes) -> Iterator[dict[str, Any]]:
        try:
            records = _decode(data.decode(errors="surrogateescape"))
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{self.name} is not a JSON array: {error}.") from None
        self.numbers.extend(range(1, len(records) + 1))
        for record in records:
            if isinstance(record, list):
                record = {str(place): value for place, value in enumerate(record)}
            yield record if isinstance(record, dict) else {"id": record}

    def _lines(self, data: bytes) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(text_lines(data), 1):
            if line.isspace():
                continue
            try:
                record = _decode(line)
            except (json.JSONDecodeError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise UserError(
                    f"{self.name}, line {number}: JSON must be an array of objects, or hold one "
                    f"whole object on each line, and this is {line.strip()[:60]!r}."
                )
            self.numbers.append(number)
            yield record

    def read(self, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
        return [self.columns[index] for index in wanted]

    def place(self, row: int) -> str:
        return f"{self.name}, {self.unit} {self.numbers[row]}"
