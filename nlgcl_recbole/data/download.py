"""Downloading and unpacking an archive of atomic files: all of it, or nothing."""

import re
import shutil
import tempfile
import zlib
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile

import pooch
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from nlgcl_recbole.console import console, progress_bar
from nlgcl_recbole.errors import UserError

_TIMEOUT_SECONDS = 30
_ATOMIC_SUFFIX = re.compile(r"((\.(train|valid|test))?\.inter|\.user|\.item)$")


class _Bar:
    """The part of tqdm's interface that pooch drives."""

    def __init__(self, progress: Progress, label: str) -> None:
        self.progress, self.task, self.total = progress, progress.add_task(label), 0

    def update(self, size: int) -> None:
        self.progress.update(self.task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        self.progress.stop_task(self.task)


def _unpack(archive: Path, into: Path, name: str) -> None:
    """Files are named after the data set, so no name in the archive chooses a path."""
    with ZipFile(archive) as zipped:
        members = {}
        for member in zipped.infolist():
            file = PurePosixPath(member.filename).name
            if file[:1] != "." and (suffix := _ATOMIC_SUFFIX.search(file)):
                if suffix[0] in members:
                    raise BadZipFile(f"it holds more than one {suffix[0]} file")
                members[suffix[0]] = member
        if not any(suffix.endswith(".inter") for suffix in members):
            raise BadZipFile("it holds no .inter file")
        size = sum(member.file_size for member in members.values())
        if size > shutil.disk_usage(into).free:
            raise OSError(f"the disk has no room for {size / 2**30:.1f} GiB")
        for suffix_text, member in members.items():
            with zipped.open(member) as packed, (into / (name + suffix_text)).open("wb") as out:
                shutil.copyfileobj(packed, out, 1 << 20)


def download(url: str, folder: Path, name: str, show_progress: bool) -> None:
    if show_progress:
        console.print(f"Downloading {name} from {url}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".download-", dir=folder.parent) as scratch:
            archive, unpacked = Path(scratch, "archive.zip"), Path(scratch, "unpacked")
            with progress_bar(show_progress, DownloadColumn(), TransferSpeedColumn()) as progress:
                get = pooch.HTTPDownloader(_Bar(progress, name), 1 << 18, timeout=_TIMEOUT_SECONDS)
                get(url, str(archive), None)
            unpacked.mkdir()
            _unpack(archive, unpacked, name)
            if not folder.exists():
                unpacked.rename(folder)
                return
            # The interactions come last, as they mark the set as present.
            for file in sorted(unpacked.iterdir(), key=lambda path: path.suffix == ".inter"):
                if not (folder / file.name).exists():
                    file.rename(folder / file.name)
    except (OSError, EOFError, BadZipFile, zlib.error) as error:
        raise UserError(
            f"Could not download {name}: {error}\nNothing was kept. To place it by hand, fetch "
            f"{url}, unzip it, and put its .inter file at {folder / name}.inter."
        ) from None
