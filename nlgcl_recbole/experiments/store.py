"""The folder of a comparison, a search or a study. `docs/run-folder.md` describes the format."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.experiments.trial import Outcome, Trial
from nlgcl_recbole.pipeline.resume import refuse_changes
from nlgcl_recbole.settings import arguments
from nlgcl_recbole.store import files

FORMAT_VERSION = 1


class Store:
    """It keeps each finished trial under a digest of its settings."""

    def __init__(self, path: str | Path, verb: str) -> None:
        self.path, self.kind = arguments.path("out", path), f"nlgcl-recbole {verb}"
        self.marker, self.trials = self.path / "experiment.json", self.path / "trials"
        # Release 0.2 gave every trial of `fast` the same warm-up, and its digests hold that one.
        self.derives_warm_up = True

    def _earlier_plan(self) -> dict[str, Any] | None:
        if not self.marker.exists():
            if any(not file.name.startswith(".") for file in self.path.glob("*")):
                raise UserError(f"{self.path} holds other files. Choose an empty or new --out.")
            return None
        try:
            marker = json.loads(self.marker.read_bytes())
            kind, version, plan = marker["kind"], marker["format_version"], marker["plan"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise UserError(f"Cannot read {self.marker} ({error}). Choose another --out.") from None
        if kind != self.kind:
            raise UserError(f"{self.path} was written by {kind}. Choose another --out.")
        if version > FORMAT_VERSION:
            raise UserError(f"{self.path} is from a newer release. Upgrade nlgcl-recbole.")
        return plan

    def begun_with(self) -> dict[str, Any]:
        """The settings that a later sitting must repeat."""
        return (self._earlier_plan() or {}).get("config", {})

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self._earlier_plan()
        is_new = not self.path.exists()
        with files.locked(self.path):
            for folder in (self.path, self.trials):
                files.remove_leftovers(folder)
            try:
                yield
            finally:
                if is_new and not self.marker.exists():
                    shutil.rmtree(self.path, ignore_errors=True)

    def begin(self, plan: dict[str, Any], overwrite: bool) -> None:
        """Take up the same experiment, or with `overwrite`, forget the earlier one's trials."""
        plan = json.loads(json.dumps(plan, default=str))
        if overwrite:
            for file in self.trials.glob("*.safetensors"):
                file.unlink()
        elif earlier := self._earlier_plan():
            refuse_changes(earlier, plan)
            self.derives_warm_up = earlier.get("derives_warm_up", False)
        plan["derives_warm_up"] = self.derives_warm_up
        files.write_json(
            self.marker, {"kind": self.kind, "format_version": FORMAT_VERSION, "plan": plan}
        )

    def _file(self, trial: Trial) -> Path:
        return self.trials / f"{trial.key}.safetensors"

    def get(self, trial: Trial) -> Outcome | None:
        """A damaged file only costs its trial."""
        with suppress(OSError, ValueError):
            arrays, facts = files.load_arrays(self._file(trial))
            return Outcome(facts, arrays)
        return None

    def put(self, trial: Trial, outcome: Outcome) -> None:
        with files.replacing(self._file(trial)) as partial:
            files.save_arrays(partial, outcome.arrays, outcome.facts)
