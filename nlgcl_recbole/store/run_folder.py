"""The folder of one run."""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.store import files, migrations
from nlgcl_recbole.store.folder import Damaged, Folder
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import Arrays, FitResult
from nlgcl_recbole.store.saved_model import SavedModel


class TrainerState(NamedTuple):
    arrays: Arrays
    metadata: Mapping[str, Any]


class Progress(NamedTuple):
    """How far a run has come."""

    plan: Plan
    # That of the first training, once it has ended and a refit is under way.
    held_out: FitResult | None = None
    trainer: TrainerState | None = None
    is_finished: bool = False


class RunFolder(Folder):
    remedy = "Restore it from a copy, or train again with --overwrite."
    version = 2

    def __init__(self, path: Path) -> None:
        super().__init__(path, "run.json", "run")
        self.result, self.report = path / "result.json", path / "report.html"
        self.model, self.checkpoint = path / "model.safetensors", path / "checkpoint.safetensors"
        # A refitted run keeps the model that was tested, which waits under the second name.
        self.held_out = path / "held_out.safetensors"
        self._next_held_out = path / "checkpoint-held_out.safetensors"

    def holds_work(self) -> bool:
        return any(file.exists() for file in (self.result, self.model, self.checkpoint))

    def read_result(self) -> dict[str, Any] | None:
        """`None` while the run is unfinished."""
        if not self.result.exists() and self.checkpoint.exists():
            return None
        return self.read_json(self.result)

    def read(self) -> tuple[SavedModel, dict[str, Any] | None]:
        """A model and the result that belongs to it, even while an update replaces them."""
        model, result = self._read_model()
        if result is None and "updates" in ((result := self.read_result()) or {}):
            return self._read_model()
        return model, result

    def read_model(self) -> SavedModel:
        return self._read_model()[0]

    def _read_model(self) -> tuple[SavedModel, dict[str, Any] | None]:
        if not self.path.is_dir():
            raise UserError(f"There is no run folder {self.path}.")
        if not self.marker.exists():
            raise UserError(f"{self.path} is not a run folder: it has no run.json.")
        self.read_json(self.marker)
        if not self.model.exists() and not self.result.exists():
            raise UserError(
                f"{self.path} holds no model yet. Run its training command again with --resume."
            )
        with self.reading(self.model):
            arrays, metadata = files.load_arrays(self.model)
            return SavedModel.from_arrays(arrays, metadata), metadata.get("result")

    def read_held_out(self) -> SavedModel | None:
        if not self.held_out.exists():
            return None
        with self.reading(self.held_out):
            return SavedModel.from_arrays(*files.load_arrays(self.held_out))

    def read_progress(self) -> Progress | None:
        if self.checkpoint.exists():
            with self.reading(self.checkpoint):
                arrays, stored = files.load_arrays(self.checkpoint)
                held_out = stored["figures"] and FitResult.from_stored({}, stored["figures"])
                trainer = TrainerState(arrays, stored["trainer"]) if arrays else None
                return Progress(migrations.plan_of(stored["plan"]), held_out, trainer)
        if not self.result.exists():
            return None
        result = self.read_json(self.result)
        with self.reading(self.result):
            plan = migrations.plan_of(result["plan"] | {"config": result["config"]})
            return Progress(plan, is_finished=True)

    @contextmanager
    def claimed(self, *, resume: bool, overwrite: bool) -> Iterator[None]:
        is_marked = self._is_marked(overwrite)
        with self.held():
            has_result, has_checkpoint = self.result.exists(), self.checkpoint.exists()
            is_finished = has_result or (self.model.exists() and not has_checkpoint)
            if is_finished and not (overwrite or (resume and has_result)):
                raise UserError(
                    f"{self.path} holds a finished run. Choose another --out, or add --overwrite."
                )
            if has_checkpoint and not (resume or overwrite):
                raise UserError(
                    f"{self.path} holds an unfinished run. Add --resume to go on with it, or "
                    "--overwrite to start again."
                )
            if not is_marked:
                self.mark()
            yield

    def _is_marked(self, overwrite: bool) -> bool:
        """Even `--overwrite` replaces only a run: other programs use these file names too."""
        if not self.marker.exists():
            if self.holds_work() or self.report.exists() or self.held_out.exists():
                raise UserError(
                    f"{self.path} is not a run folder, and a run would replace files in it. "
                    "Choose another --out."
                )
            return False
        try:
            return bool(self.read_json(self.marker))
        except Damaged:
            if overwrite and self.holds_work():
                return False
            raise

    def write_progress(self, progress: Progress) -> None:
        arrays, trainer = progress.trainer or ({}, {})
        held_out = progress.held_out and progress.held_out.metadata()
        stored = {"plan": vars(progress.plan), "figures": held_out, "trainer": trainer}
        with files.replacing(self.checkpoint) as partial:
            files.save_arrays(partial, arrays, stored)

    def write_model_so_far(self, model: SavedModel) -> None:
        """A finished run that is being overwritten stays whole until the new one ends."""
        if not self.result.exists():
            self.mark()
            with files.replacing(self.model) as partial:
                files.save_arrays(partial, *model.to_arrays())

    def write_held_out(self, model: SavedModel) -> None:
        with files.replacing(self._next_held_out) as partial:
            files.save_arrays(partial, *model.to_arrays())

    def finish(self, model: SavedModel, result: Mapping[str, Any], report: str) -> None:
        keeps_held_out = bool(result.get("refit")) and self._next_held_out.exists()
        copy = (lambda file: shutil.copyfile(self._next_held_out, file)) if keeps_held_out else None
        self._replace_run(*model.to_arrays(), result, report, copy)

    def write_updated(
        self, model: SavedModel, held_out: SavedModel | None, result: Mapping[str, Any], report: str
    ) -> None:
        """The model's file holds the result too, so one rename moves readers to the new run."""
        arrays, metadata = model.to_arrays()
        save = (lambda file: files.save_arrays(file, *held_out.to_arrays())) if held_out else None
        self._replace_run(arrays, metadata | {"result": result}, result, report, save, may_mix=True)

    def _replace_run(
        self,
        arrays: Arrays,
        metadata: Mapping[str, Any],
        result: Mapping[str, Any],
        report: str,
        write_held_out: Callable[[Path], object] | None,
        may_mix: bool = False,
    ) -> None:
        paths = [self.model, self.result, self.report]
        if write_held_out:
            # Where old and new files may mix, it must be there before the model that needs it.
            paths.insert(0 if may_mix else 1, self.held_out)
        with files.replacing_all(*paths, may_mix=may_mix) as partials:
            partial_of = dict(zip(paths, partials, strict=True))
            partial_of[self.report].write_text(report, "utf-8")
            files.save_arrays(partial_of[self.model], arrays, metadata)
            if write_held_out:
                write_held_out(partial_of[self.held_out])
            partial_of[self.result].write_text(json.dumps(result, indent=2) + "\n")
            self.mark()
        if not write_held_out:
            self.held_out.unlink(missing_ok=True)
        for file in (self.checkpoint, self._next_held_out):
            file.unlink(missing_ok=True)
