"""The result of one training, which folders store and reports read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self, TypedDict

import numpy as np

from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.scorer import VectorScorer

Metrics = Mapping[str, float]
Arrays = Mapping[str, np.ndarray]
_NOT_JSON = ("fitted", "arrays", "scorer", "weights", "past")


class Epoch(TypedDict):
    """A row of the history. `docs/run-folder.md` explains the keys."""

    epoch: int
    loss: float
    valid: float | None
    train_seconds: float
    seconds: float
    elapsed: float


class DataSummary(TypedDict):
    name: str
    path: str | list[str] | None
    users: int
    items: int
    pairs: int
    train: int
    valid: int
    test: int
    rows: int
    dropped: dict[str, int]
    # Whether the times are dates, and not plain numbers.
    has_dates: bool


class BlendSummary(TypedDict, total=False):
    """All but the weights need validation pairs. `scoring/blend_fit.py` explains them."""

    weights: list[float]
    # Those of a refit on a future split.
    refit_weights: list[float]
    contributions: dict[str, float]
    metric: str
    dot_product_share: float | None
    toward_popularity: float


class Update(TypedDict):
    """An entry of a result's `updates`. `docs/run-folder.md` explains the keys."""

    name: str
    until: str | None
    rows: int
    dropped: dict[str, int]
    events: int
    new_users: int
    new_items: int
    judged_users: int
    before: Metrics
    references: Mapping[str, Metrics]
    epochs: int
    learning_rate: float
    seconds: float


@dataclass(frozen=True, eq=False)
class FitResult:
    history: Sequence[Epoch]
    best_epoch: int
    capped: bool
    steps: int
    step_seconds: float
    # Of building, training and validating the model.
    seconds: float = 0.0
    # The same within this process, which is less after a resume; and of the test.
    train_seconds: float = 0.0
    test_seconds: float = 0.0
    # Of the blend and the references, with their tests.
    blend_seconds: float = 0.0
    peak_mib: float = 0.0
    config: Mapping[str, Any] = field(default_factory=dict)
    # Both are empty unless the model was tested.
    valid: Metrics = field(default_factory=dict)
    test: Metrics = field(default_factory=dict)
    # Under `keep_repeats`: `test`, without the pairs that training has seen.
    test_unseen: Metrics = field(default_factory=dict)
    # A run's `valid` and `test` are those of what it serves. A trial has no references.
    test_model_alone: Metrics = field(default_factory=dict)
    test_new_users: Metrics = field(default_factory=dict)
    references: Mapping[str, Metrics] = field(default_factory=dict)
    blend: BlendSummary | None = None
    # What the model printed, in a trial.
    remarks: Sequence[str] = ()
    # The model's buffers that validation chose.
    fitted: Mapping[str, list[Any]] = field(default_factory=dict)
    # Each test user's metrics, and what a study measured.
    arrays: Arrays = field(default_factory=dict)
    # A trial keeps none of these either.
    past: Past | None = None
    scorer: VectorScorer | None = None
    weights: Arrays = field(default_factory=dict)

    @property
    def epochs(self) -> int:
        return len(self.history)

    @property
    def score(self) -> float:
        """That of the best validation."""
        return self.history[self.best_epoch - 1]["valid"] or 0.0

    def metadata(self) -> dict[str, Any]:
        """All that JSON can hold."""
        plain = {name: value for name, value in vars(self).items() if name not in _NOT_JSON}
        return {"epochs": self.epochs, "score": self.score, **plain, **self.fitted}

    @classmethod
    def from_stored(cls, arrays: Arrays, metadata: Mapping[str, Any]) -> Self:
        names = {"epochs", "score", *(own.name for own in fields(cls))}
        fitted = {key: value for key, value in metadata.items() if key not in names}
        own = {key: metadata[key] for key in metadata.keys() & names - {"epochs", "score"}}
        return cls(**own, fitted=fitted, arrays=arrays)


class Reference(NamedTuple):
    """The metrics of a simple recommender, under the names that a `FitResult` gives them."""

    test: Metrics
    test_unseen: Metrics
    knows_validation: bool


class Failure(NamedTuple):
    """Why a trial gave no result."""

    error: str
