"""A file of user ids or item ids."""

from pathlib import Path

from nlgcl_recbole.data import columns
from nlgcl_recbole.data.interactions import read_columns, reading
from nlgcl_recbole.data.tables import open_table
from nlgcl_recbole.host.schema import TableSettings


def read_ids(path: Path, role: str) -> list[str]:
    """The column that `role` names; or the one column of a file with no header."""
    settings = TableSettings()
    with reading(path):
        table = open_table(path, [role], settings)
        unnamed = len(table.header) == 1 and not columns.names_all(table.header, [role], settings)
        index = (
            0 if unnamed else columns.find(table.name, table.header, role, settings, required=True)
        )
        assert index is not None
        ids = read_columns(table, {role: index})[role].ids().categories.tolist()
    has_schema = path.suffix.lower() in (".parquet", ".jsonl")
    return table.header + ids if unnamed and not has_schema else ids
