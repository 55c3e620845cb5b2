"""A folder that we write to: marked with its kind and format version, and locked while in use.

`docs/run-folder.md` describes the formats.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.store import files
from nlgcl_recbole.version import __version__


class Damaged(UserError):
    pass


class Folder(ABC):
    # What to do about a file that cannot be read.
    remedy: str
    # The format that is written, and the newest that is read.
    version: int

    def __init__(self, path: Path, marker: str, kind: str) -> None:
        self.path, self.marker, self.kind = path, path / marker, f"nlgcl-recbole {kind}"

    @abstractmethod
    def holds_work(self) -> bool: ...

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            reason = error if file.exists() else "it is missing"
            raise Damaged(
                f"{self.path} is damaged: cannot read {file.name} ({reason}). {self.remedy}"
            ) from None

    def read_json(self, file: Path) -> dict[str, Any]:
        with self.reading(file):
            content = json.loads(file.read_bytes())
            if file == self.marker and (kind := dict(content).get("kind")) != self.kind:
                whose = kind if str(kind).startswith("nlgcl-recbole") else "another program"
                raise UserError(
                    f"{self.path} is not a {self.kind.split()[1]} folder: its {file.name} was "
                    f"written by {whose}."
                )
            if content["format_version"] > self.version:
                raise UserError(
                    f"{self.path} has format version {content['format_version']}, from a newer "
                    f"release; this one reads up to {self.version}. Upgrade nlgcl-recbole."
                )
        return content

    def mark(self, **content: Any) -> None:
        marker = {"kind": self.kind, "format_version": self.version, "written_by": __version__}
        files.write_json(self.marker, marker | content)

    @contextmanager
    def held(self) -> Iterator[None]:
        """For one writer. If it stores nothing, it leaves no trace."""
        is_new = not self.path.exists()
        with files.locked(self.path):
            files.remove_leftovers(self.path)
            try:
                yield
            finally:
                if not self.holds_work():
                    with suppress(OSError):
                        self.marker.unlink(missing_ok=True)
                        (self.path / files.LOCK).unlink(missing_ok=True)
                        if is_new:
                            self.path.rmdir()
