"""The bytes of a file or a pipe, perhaps compressed; and text as UTF-8."""

import codecs
import io
import lzma
import sys
import zlib
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

from fsspec.implementations.local import LocalFileSystem

from nlgcl_recbole import memory
from nlgcl_recbole.data.readers.columns import listing
from nlgcl_recbole.data.readers.sources import STDIN, name_of
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TableSettings

# The mark of UTF-32 begins with that of UTF-16, so it comes first.
_MARKED = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")


def _open(path: Path) -> IO[bytes]:
    if path == STDIN:
        if not sys.stdin or sys.stdin.closed:
            raise OSError("it can be read only once.")
        return sys.stdin.buffer
    if path.suffix.lower() != ".zip":
        if not path.is_file():
            return path.open("rb")
        return LocalFileSystem().open(str(path.absolute()), compression="infer")
    with ZipFile(path) as zipped:
        names = [n for n in zipped.namelist() if not (n.endswith("/") or n.startswith("__MACOSX"))]
        if len(names) != 1:
            raise BadZipFile(f"it must hold one table, and holds {listing(names) or 'nothing'}.")
        return zipped.open(names[0])


def read_bytes(path: Path) -> bytes:
    room = memory.available_bytes() // 4
    job = f"Reading {name_of(path)}"
    advice = "Keep only the columns that are needed, or use Parquet."
    if path != STDIN:
        memory.require(4 * path.stat().st_size, job, advice, 4 * room)
    try:
        with _open(path) as file:
            raw = b"".join(islice(iter(lambda: file.read(1 << 24), b""), (room >> 24) + 1))
    except (OSError, EOFError, BadZipFile, RuntimeError, lzma.LZMAError, zlib.error) as error:
        raise UserError(f"Cannot read {name_of(path)}: {error}") from None
    memory.require(4 * len(raw), f"{job}, even in part,", advice, 4 * room)
    return raw


def as_utf8(raw: bytes, settings: TableSettings) -> bytes:
    """Bytes that are not valid stay so, since they matter only in a column that is used."""
    encoding = settings.encoding or "utf-8"
    for marked in _MARKED:
        if raw.startswith(mark := "\ufeff".encode(marked)):
            raw, encoding = raw[len(mark) :], marked
            break
    else:
        # The code page of a run's own table does not apply to a file that is UTF-8.
        if settings.encoding and not settings.insists_on("encoding") and is_utf8(raw):
            return raw
    if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
        return raw
    return raw.decode(encoding, "surrogateescape").encode(errors="surrogatepass")


def is_utf8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True


def text_lines(data: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8", "surrogateescape", newline="")
