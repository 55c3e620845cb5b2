"""A file of user ids or item ids."""

import csv
from collections.abc import Container
from pathlib import Path

from nlgcl_recbole.data import columns
from nlgcl_recbole.data.decoding import read_utf8, text_lines
from nlgcl_recbole.data.interactions import read_columns, reading
from nlgcl_recbole.data.tables import open_table
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings

_DELIMITED = {".csv", ".tsv", ".item", ".user"}
_STRUCTURED = {".parquet", ".jsonl", ".json", ".xlsx"}


def _single_column(path: Path, settings: TableSettings) -> list[str] | None:
    """Every cell, any header too; or `None` where there are several columns."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if suffixes & _STRUCTURED:
        table = open_table(path, [], settings)
        if len(table.header) > 1:
            return None
        cells = read_columns(table, {"id": 0})["id"].ids().categories.tolist()
        return table.header + cells if ".xlsx" in suffixes else cells
    lines = [line for line in text_lines(read_utf8(path, settings)[0]) if line.strip()]
    if not suffixes & _DELIMITED:
        return [line.rstrip("\r\n") for line in lines]
    if any(len(row) > 1 for separator in ",;\t" for row in csv.reader(lines, delimiter=separator)):
        return None
    return [row[0] for row in csv.reader(lines)]


def read_ids(path: Path, role: str, settings: TableSettings, known: Container[str]) -> list[str]:
    """A table's column for `role`; or a single column, or lines, with or without a header."""
    with reading(path):
        ids = _single_column(path, settings)
        if ids is None:
            table = open_table(path, [role], settings)
            if len(table.header) < 2:
                raise UserError(f"{path} must be one column of ids, or a table with a header.")
            index = columns.find(table.name, table.header, role, settings, required=True)
            assert index is not None
            return read_columns(table, {role: index})[role].ids().categories.tolist()
    if ids and ids[0] not in known and columns.names_all(ids[:1], [role], settings):
        del ids[0]
    return list(dict.fromkeys(name if name in known else name.strip() for name in ids))
