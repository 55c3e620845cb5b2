"""What a caller may give as a table, and the files that it stands for. Nothing here is heavy."""

import glob
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from nlgcl_recbole.errors import UserError, suggestion

# A `Path` to a file, a pipe or a folder, or a value that `is_table`.
TableSource: TypeAlias = Any
# One source, or a list of them. A path may be text, a glob, or `-`.
Tables: TypeAlias = Any

STDIN = Path("-")
FORMATS = {
    "text": (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data", ".inter"),
    "json": (".json", ".jsonl", ".ndjson"),
    "parquet": (".parquet", ".pq"),
    "feather": (".feather", ".arrow", ".ipc"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "matrix": (".npz",),
}
# The words in a name that make a file a part of a given split.
PART_WORDS = {
    "train": "train|training|trn",
    "valid": "val|vali|valid|validation|dev|eval|tune",
    "test": "test|testing|tst",
}
# An attribute of each kind of table, so that no library need be imported to tell.
_MARKS = ["iloc", "get_loc", "to_arrow", "sink_ipc", "tocoo"]
_MARKS += ["__arrow_c_stream__", "__arrow_c_array__"]
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zip)$")
# What lies beside the data: hidden files, markers such as `_SUCCESS`, lock files and notes.
_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e)\b", re.IGNORECASE)


def suffix_of(name: str) -> str:
    """In lower case, and under any compression."""
    return Path(_COMPRESSED.sub("", name.lower())).suffix


def format_of(name: str) -> str | None:
    suffix = suffix_of(name)
    return next((kind for kind, suffixes in FORMATS.items() if suffix in suffixes), None)


def looks_like_file(text: str) -> bool:
    return bool(format_of(text) or _COMPRESSED.search(text.lower()))


def is_table(value: Any) -> bool:
    """A pandas, Polars or Arrow table or column, a SciPy sparse matrix, or a dict."""
    return isinstance(value, Mapping) or any(hasattr(type(value), mark) for mark in _MARKS)


def name_of(source: TableSource) -> str:
    if isinstance(source, Path):
        return "standard input" if source == STDIN else str(source)
    return f"the {type(source).__name__}"


def refuse_unused_sheet(sheet: str | None, has_workbook: bool) -> None:
    if sheet is not None and not has_workbook:
        raise UserError(f"--sheet {sheet!r} is given, but no input is a workbook.")


def stamp(data: Tables) -> list[Any]:
    """What changes when the tables do: each file's size and time, or the value in memory."""
    stamps = []
    for source in table_sources(data):
        if not isinstance(source, Path) or not (source.is_file() or source.is_dir()):
            stamps.append(source)
            continue
        files = files_in(source) if source.is_dir() else [source]
        stamps += [(f.resolve(), f.stat().st_mtime_ns, f.stat().st_size) for f in files]
    return stamps


def table_sources(data: Tables, what: str = "data") -> list[TableSource]:
    """The tables whose rows are read as one. `what` names the argument in a message."""
    sources = []
    for value in data if isinstance(data, list | tuple) else [data]:
        if isinstance(value, str | os.PathLike):
            sources += _paths(os.fsdecode(value))
        elif is_table(value):
            sources.append(value)
        else:
            raise UserError(
                f"{what} must be a path, a pandas, Polars or Arrow table, a SciPy sparse matrix, "
                f"a dict of each user's items, or a list of those. It holds a "
                f"{type(value).__name__}."
            )
    if not sources:
        raise UserError(f"{what} is an empty list.")
    return sources


def _paths(typed: str) -> list[Path]:
    if not typed:
        raise UserError("The path of the table is empty.")
    name = os.path.expanduser(typed)  # noqa: PTH111 (Path raises for an unknown user)
    if typed == "-" or os.path.exists(name):  # noqa: PTH110 (Path raises if long)
        return [Path(name)]
    matches = [Path(match) for match in sorted(glob.glob(name, recursive=True))]  # noqa: PTH207
    folders = {path for path in matches if path.is_dir()} & {path.parent for path in matches}
    if found := [p for p in matches if p not in folders and not _NOT_DATA.match(p.name)]:
        return found
    near = glob.glob(str(Path(glob.escape(name)).parent / "*"))  # noqa: PTH207
    raise UserError(f"There is no file or folder {typed}.{suggestion(typed, near)}")


def files_in(folder: Path) -> list[Path]:
    """The tables in a folder and below it. Parts that a database exports may have no suffix."""
    if (folder / "_delta_log").exists():
        raise UserError(f"{folder} is a Delta table, which keeps deleted rows. Export it first.")
    # A run's own folder may lie among the data.
    ours = {f.parent for name in ("run.json", "experiment.json") for f in folder.rglob(name)}
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and ours.isdisjoint(path.parents)
        and (looks_like_file(path.name) or not path.suffix)
        and not any(map(_NOT_DATA.match, path.relative_to(folder).parts))
    )
