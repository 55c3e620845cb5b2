"""What a run or an experiment was begun with, and so must keep when it is taken up again."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nlgcl_recbole.errors import UserError

# These say where and how the data is stored, or what is shown. The data is compared by content.
FREE_TO_CHANGE = {"show_progress", "dataset", "data_path", "download_url", "encoding"}
FREE_TO_CHANGE |= {"columns", "sheet", "quantity_col", "missing_ids"}
# These may also differ between the sittings of one experiment.
MACHINE_KEYS = FREE_TO_CHANGE | {"threads", "device", "use_gpu", "gpu_id"}
# Trials' digests hold these. To read its table, a run may need one that it was begun without; and
# another machine may lack its precision.
_MAY_DIFFER = {"user_col", "label_col", "time_col", "time_format", "precision"}


def _same(one: Any, other: Any) -> bool:
    """An experiment's plan holds a number as text if a flag gave it, but not if Python did."""
    if isinstance(one, str) != isinstance(other, str):
        with suppress(TypeError, ValueError):
            return float(one) == float(other)
    return one == other


@dataclass(frozen=True)
class Plan:
    config: Mapping[str, Any]
    # The split's checksum, and the files that it was read from.
    data: str
    path: str | list[str] | None
    # Whether release 0.2 began it: see `migrations`.
    is_legacy: bool = False
    # The setting, as the data settled it.
    split: str | None = None
    # The rest is for runs alone.
    given: Mapping[str, Any] = field(default_factory=dict)
    from_frame: bool = False
    refit: bool = False
    with_valid: bool = False
    nproc: int = 1
    # The `trials` of `--auto` and, once its search has ended, the settings `chosen`.
    auto: Mapping[str, Any] | None = None

    @property
    def fits_twice(self) -> bool:
        """Whether a second training, on more pairs, makes the model that is saved."""
        return self.refit or self.with_valid

    def _compared(self) -> dict[str, Any]:
        values = {**self.config, "refit": self.refit, "with_valid": self.with_valid}
        if "eval_args" in values:
            # Its two spellings mean the same.
            values["eval_args"] = values["eval_args"] | {"mode": "full"}
        return values

    def refuse_changes(self, now: "Plan") -> None:
        old, new = self._compared(), now._compared()
        free = FREE_TO_CHANGE | _MAY_DIFFER | ({"threads"} if self.nproc != now.nproc else set())
        changes = [
            f"{key} was {old.get(key)!r} and is now {new.get(key)!r}"
            for key in old | new
            if key not in free and not _same(old.get(key), new.get(key))
        ]
        if self.data != now.data:
            changes.insert(0, f"the data has changed ({now.path or 'its pairs or their split'})")
        if changes:
            raise UserError(
                f"Cannot resume: {'; '.join(changes)}. To start again, use --overwrite."
            )
