"""JSON Lines, and a JSON array of objects."""

import json
import re
from array import array
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from nlgcl_recbole.data.readers.decoding import text_lines
from nlgcl_recbole.data.readers.tables import EmptyTable, Table, as_text
from nlgcl_recbole.errors import UserError

_RECORDS_A_CHUNK = 1 << 13
_MOST_KEYS = 2000
# Numbers are kept as they are written, so long ids stay whole.
_decode = json.JSONDecoder(parse_int=str, parse_float=str).decode


class JsonTable(Table):
    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.line_numbers = name, array("q")
        is_array = re.match(rb"\s*\[", data)
        records, chunks = self._array(data) if is_array else self._lines(data), []
        while chunk := list(islice(records, _RECORDS_A_CHUNK)):
            if len(keys := dict.fromkeys(chain.from_iterable(chunk))) > _MOST_KEYS:
                raise UserError(f"{name} must hold an object for each row, with the same keys.")
            cells = [as_text([record.get(key) for record in chunk]) for key in keys]
            chunks.append(pa.table(cells, [key.encode(errors="replace") for key in keys]))
        if not any(chunks):
            raise EmptyTable(f"{name} is empty.")
        table = pa.concat_tables(chunks, promote_options="default")
        super().__init__(name, table.column_names, table.columns, "record")
        if not is_array:
            self.unit, self.numbers = "line", self.line_numbers

    def _array(self, data: bytes) -> Iterator[dict[str, Any]]:
        try:
            records = _decode(data.decode(errors="surrogateescape"))
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{self.name} is not a JSON array: {error}.") from None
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
            self.line_numbers.append(number)
            yield record
