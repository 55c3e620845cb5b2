"""The run folder. `docs/run-folder.md` describes the format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nlgcl_recbole import __version__
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.store import files
from nlgcl_recbole.store.saved_model import SavedModel

FORMAT_VERSION = 1
_KIND = "nlgcl-recbole run"


class _Damaged(UserError):
    pass


class Progress(NamedTuple):
    """How far a run has come. A finished one has only its `plan`."""

    plan: dict[str, Any]
    figures: dict[str, Any] | None
    trainer: dict[str, Any]
    arrays: dict[str, np.ndarray] | None


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.marker, self.result = self.path / "run.json", self.path / "result.json"
        self.model = self.path / "model.safetensors"
        self.checkpoint = self.path / "checkpoint.safetensors"
        self.report, self.lock = self.path / "report.html", self.path / files.LOCK

    @contextmanager
    def _reading(self, file: Path) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            reason = error if file.exists() else "it is missing"
            raise _Damaged(
                f"{self.path} is damaged: cannot read {file.name} ({reason}). Restore it from a "
                "copy, or train again with --overwrite."
            ) from None

    def _read_json(self, file: Path) -> dict[str, Any]:
        with self._reading(file):
            content = json.loads(file.read_bytes())
            if file == self.marker and dict(content).get("kind") != _KIND:
                raise UserError(f"{self.path} is not a run folder: its run.json is not ours.")
            if content["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{self.path} has format version {content['format_version']}, from a newer "
                    f"release; this one reads up to {FORMAT_VERSION}. Upgrade nlgcl-recbole."
                )
        return content

    def check(self) -> None:
        if not self.path.is_dir():
            raise UserError(f"There is no run folder {self.path}.")
        if not self.marker.exists():
            raise UserError(f"{self.path} is not a run folder: it has no run.json.")
        self._read_json(self.marker)

    def read_result(self) -> dict[str, Any] | None:
        """`None` while the run is unfinished."""
        if not self.result.exists() and self.checkpoint.exists():
            return None
        return self._read_json(self.result)

    def read_model(self) -> SavedModel:
        self.check()
        if not self.model.exists() and not self.result.exists():
            raise UserError(
                f"{self.path} holds no model yet. Run its training command again with --resume."
            )
        with self._reading(self.model):
            return SavedModel.from_arrays(*files.load_arrays(self.model))

    def read_progress(self) -> Progress | None:
        if self.checkpoint.exists():
            with self._reading(self.checkpoint):
                arrays, facts = files.load_arrays(self.checkpoint)
                return Progress(**facts, arrays=arrays)
        if not self.result.exists():
            return None
        result = self._read_json(self.result)
        with self._reading(self.result):
            return Progress(result["plan"] | {"config": result["config"]}, None, {}, None)

    @contextmanager
    def claimed(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        """Hold the folder for one run."""
        is_new, is_marked = not self.path.exists(), self._is_marked(overwrite)
        with files.locked(self.path):
            finished = self.result.exists() or (
                self.model.exists() and not self.checkpoint.exists()
            )
            if finished and not (overwrite or (resume and self.result.exists())):
                raise UserError(
                    f"{self.path} holds a finished run. Choose another --out, or add --overwrite."
                )
            if self.checkpoint.exists() and not (resume or overwrite):
                raise UserError(
                    f"{self.path} holds an unfinished run. Add --resume to go on with it, or "
                    "--overwrite to start again."
                )
            files.remove_leftovers(self.path)
            try:
                if not is_marked:
                    marker = {"kind": _KIND, "format_version": FORMAT_VERSION}
                    files.write_json(self.marker, marker | {"written_by": __version__})
                yield
            finally:
                if not self._holds_files():
                    with suppress(OSError):
                        self.marker.unlink(missing_ok=True)
                        self.lock.unlink(missing_ok=True)
                        if is_new:
                            self.path.rmdir()

    def _holds_files(self) -> bool:
        return any(file.exists() for file in (self.result, self.model, self.checkpoint))

    def _is_marked(self, overwrite: bool) -> bool:
        """Even `--overwrite` replaces only a run: other programs use these file names too."""
        if not self.marker.exists():
            if self._holds_files() or self.report.exists():
                raise UserError(
                    f"{self.path} is not a run folder, and a run would replace files in it. "
                    "Choose another --out."
                )
            return False
        try:
            self.check()
        except _Damaged:
            if overwrite and self._holds_files():
                return False
            raise
        return True

    def write_progress(self, progress: Progress) -> None:
        facts = progress._asdict()
        with files.replacing(self.checkpoint) as partial:
            files.save_arrays(partial, facts.pop("arrays"), facts)

    def write_model_so_far(self, model: SavedModel) -> None:
        with files.replacing(self.model) as partial:
            files.save_arrays(partial, *model.to_arrays())

    def finish(self, model: SavedModel, result: dict[str, Any], report: str) -> None:
        paths = self.model, self.result, self.report
        with files.replacing_all(*paths) as (model_file, result_file, report_file):
            report_file.write_text(report, "utf-8")
            files.save_arrays(model_file, *model.to_arrays())
            result_file.write_text(json.dumps(result, indent=2) + "\n")
        self.checkpoint.unlink(missing_ok=True)
