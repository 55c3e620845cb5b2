"""The folder of a comparison, a search or a study."""

import json
from contextlib import suppress
from pathlib import Path

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.store import files, migrations
from nlgcl_recbole.store.folder import Folder
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.result import FitResult


class ExperimentFolder(Folder):
    """It keeps each finished trial under a digest of its settings."""

    remedy, version = "Choose another --out.", 1

    def __init__(self, path: Path, verb: str) -> None:
        super().__init__(path, "experiment.json", verb)
        self.trials = path / "trials"

    def holds_work(self) -> bool:
        return self.marker.exists()

    def read_plan(self) -> Plan | None:
        if self.marker.exists():
            with self.reading(self.marker):
                return migrations.plan_of(self.read_json(self.marker)["plan"], is_run=False)
        if any(not file.name.startswith(".") for file in self.path.glob("*")):
            raise UserError(f"{self.path} holds other files. Choose an empty or new --out.")
        return None

    def begin(self, plan: Plan, overwrite: bool) -> None:
        """Take up the same experiment, or with `overwrite`, forget the earlier one's trials."""
        files.remove_leftovers(self.trials)
        stored = json.loads(json.dumps(vars(plan), default=str))
        if overwrite:
            for file in self.trials.glob("*.safetensors"):
                file.unlink()
        elif earlier := self.read_plan():
            earlier.refuse_changes(Plan(**stored))
        self.mark(plan=stored)

    def get(self, digest: str) -> FitResult | None:
        """A damaged file only costs its trial."""
        with suppress(OSError, ValueError):
            return FitResult.from_stored(*files.load_arrays(self.trials / f"{digest}.safetensors"))
        return None

    def put(self, digest: str, result: FitResult) -> None:
        with files.replacing(self.trials / f"{digest}.safetensors") as partial:
            files.save_arrays(partial, result.arrays, result.metadata())
