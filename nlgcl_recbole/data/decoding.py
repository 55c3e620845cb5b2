"""A text file, perhaps compressed, as UTF-8."""

import io
import lzma
import zlib
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import charset_normalizer
from fsspec.implementations.local import LocalFileSystem

from nlgcl_recbole.data.columns import listing
from nlgcl_recbole.host import memory
from nlgcl_recbole.host.errors import UserError
from nlgcl_recbole.host.schema import TableSettings

_UNICODE = ["ascii", "utf_8", "utf_16", "utf_32"]
# The Windows code pages that their letters tell apart.
_CODE_PAGES = ["cp1252", "cp1251", "cp932", "gb18030"]


def _open(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        return LocalFileSystem().open(str(path.absolute()), compression="infer")
    with ZipFile(path) as zipped:
        names = [n for n in zipped.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
        if len(names) != 1:
            raise BadZipFile(f"it must hold one table, and holds {listing(names) or 'nothing'}.")
        return zipped.open(names[0])


def _read(path: Path) -> bytes:
    room = memory.available_bytes() // 4
    job, advice = f"Reading {path}", "Keep only the columns that are needed, or use Parquet."
    memory.require(4 * path.stat().st_size, job, advice)
    try:
        with _open(path) as file:
            raw = b"".join(islice(iter(lambda: file.read(1 << 24), b""), (room >> 24) + 1))
    except (OSError, EOFError, BadZipFile, RuntimeError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    memory.require(4 * len(raw), f"{job}, even in part,", advice, 4 * room)
    return raw


def read_utf8(path: Path, settings: TableSettings) -> tuple[bytes, str]:
    """The content, with no byte-order mark, and the encoding that it had."""
    raw, encoding = _read(path), settings.encoding
    if encoding and settings.insists_on("encoding"):
        return raw.decode(encoding).removeprefix("\ufeff").encode(), encoding
    candidates = _UNICODE + ([encoding] if encoding else _CODE_PAGES)
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=candidates, threshold=100, preemptive_behaviour=False
    )
    # What is valid UTF-8 is UTF-8, however unlikely its letters are as a language.
    match = min(matches, key=lambda m: "utf_8" not in m.could_be_from_charset, default=None)
    if match is None:
        raise UserError(f"{path} is not readable as text. Set --encoding.")
    return str(match).removeprefix("\ufeff").encode(), match.encoding


def text_lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
