"""What every training shares, whoever takes the steps: validation, stopping, the best weights."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
from recbole.config import Config
from recbole.data.dataset import Dataset
from torch import Tensor

from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.settings.resolving import check
from nlgcl_recbole.settings.schema import TrainingSettings
from nlgcl_recbole.training.progress import TrainingProgress
from nlgcl_recbole.training.stopping import EarlyStopping

Validator = Callable[[], float]
# With at most this many validation items in it, a user's list serves the test too.
_SPARE_RANKS = 6


class BaseTrainer(ABC):
    """Trains a model and leaves it with its best weights. `fit` never sees the test pairs.

    `started` is when the model's construction began: EASE does all of its work there.
    """

    model: Any
    best: Any

    def __init__(self, config: Config, seen: sp.csr_array, started: float | None) -> None:
        self.seen, self.started = seen, started or time.perf_counter()
        self.settings = check(TrainingSettings, config.final_config_dict)
        self.stopping = EarlyStopping(self.settings)
        self.epoch, self.is_capped = 0, False
        self.step_times: list[float] = []
        self.history: list[dict[str, Any]] = []

    @abstractmethod
    def fit(
        self,
        train: Dataset,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        """Without `validate`, the last epoch is the best."""

    @abstractmethod
    def weights(self) -> Any:
        """A copy of what the model has learnt."""

    @abstractmethod
    def metrics(self, evaluator: Evaluator) -> dict[str, float]: ...

    @abstractmethod
    def vectors(self) -> tuple[Tensor, Tensor] | None:
        """The users' and the items', if a score is their dot product."""

    @abstractmethod
    def fold_in(self) -> np.ndarray:
        """The table that serves new users, for a model that has vectors."""

    @property
    def steps(self) -> int:
        return len(self.step_times)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    @property
    def is_out_of_time(self) -> bool:
        return self.elapsed >= (self.settings.time_limit or np.inf)

    def summary(self) -> dict[str, Any]:
        return {
            "epochs": self.epoch,
            "best_epoch": self.stopping.best_epoch,
            "capped": self.is_capped,
            "steps": self.steps,
            "step_seconds": statistics.median(self.step_times),
            "history": self.history,
        }

    def evaluator(self, target: sp.csr_array, masked: sp.csr_array, depth: int = 1) -> Evaluator:
        """Every metric, on every user."""
        settings = self.settings
        options = settings.metrics, settings.topk, settings.tail_ratio
        return Evaluator(target, masked, *options, depth=depth, fold_in=self.fold_in)

    def evaluate(self, target: sp.csr_array, masked: sp.csr_array) -> dict[str, float]:
        return self.metrics(self.evaluator(target, masked))

    def held_out(self, pairs: Mapping[str, sp.csr_array]) -> tuple[dict[str, Any], Evaluator]:
        """The `valid` and `test` metrics, with earlier parts masked; and the test's evaluator."""
        train, valid = pairs["train"], pairs["valid"]
        tester = self.evaluator(pairs["test"], train + valid)
        figures: dict[str, Any] = {"valid": {}}
        if valid.nnz:
            tester.lender = self.evaluator(valid, train, tester.k + _SPARE_RANKS)
            figures["valid"] = self.metrics(tester.lender)
        figures["test"], tester.lender = self.metrics(tester), None
        return figures, tester

    def validator(self, valid: sp.csr_array) -> Validator:
        evaluator = self._valid_evaluator(valid)
        return lambda: self.metrics(evaluator)[self.settings.valid_metric.lower()]

    def _valid_evaluator(self, valid: sp.csr_array, depth: int = 1) -> Evaluator:
        """Only `valid_metric`, on at most `valid_users` users."""
        settings = self.settings
        name, _, k = settings.valid_metric.partition("@")
        options = settings.tail_ratio, settings.valid_users, depth
        return Evaluator(valid, self.seen, [name], [int(k or 1)], *options)

    def _progress(self, shown: bool, validate: Validator | None) -> TrainingProgress:
        if validate is None:
            self.settings.eval_step = 0
        return TrainingProgress(shown, self.settings.valid_metric, self.steps)

    def _steps_left(self, steps_an_epoch: int) -> int:
        """Between epochs: the steps still to take if validation improves no more."""
        if self.is_capped:
            return 0
        left = (self.stopping.last_epoch - self.epoch) * steps_an_epoch
        if self.settings.max_steps:
            left = min(left, self.settings.max_steps - self.steps)
        return max(0, left)

    def _end_epoch(
        self, loss: float, began: float, validate: Validator | None, steps_an_epoch: int
    ) -> None:
        """Validate if it is due, keep the weights if they are the best, and note the epoch."""
        every, score, is_late = self.settings.eval_step, None, self.is_out_of_time
        train_seconds = time.perf_counter() - began
        if not every or not self.epoch % every or is_late or not self._steps_left(steps_an_epoch):
            if validate and every:
                score = validate()
            if self.stopping.improves(self.epoch, score):
                self.best = self.weights()
        self.is_capped = is_late and (self.is_capped or self._steps_left(steps_an_epoch) > 0)
        row = {"epoch": self.epoch, "loss": loss, "valid": score}
        times = {"train_seconds": train_seconds, "seconds": time.perf_counter() - began}
        self.history.append(row | times | {"elapsed": self.elapsed})

    def _show_epoch(self, progress: TrainingProgress, steps_an_epoch: int) -> None:
        row, total = self.history[-1], self.steps + self._steps_left(steps_an_epoch)
        progress.epoch(self.epoch, self.steps, total, row["loss"], row["valid"])
