"""What every training shares, whoever takes the steps: validation, stopping, the best weights."""

import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from torch import Tensor

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import current_group
from nlgcl_recbole.ops.interface import Ops
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.scoring.protocol import Question
from nlgcl_recbole.scoring.scorer import Scorer, TrainingPairs, VectorScorer
from nlgcl_recbole.settings.schema import TrainingSettings
from nlgcl_recbole.store.result import Epoch, FitResult
from nlgcl_recbole.training.progress import TrainingProgress
from nlgcl_recbole.training.stopping import EarlyStopping

# Gives the model's score in `valid_metric`.
Validator = Callable[[], float]


def refuse_divergence(is_sound: Tensor) -> None:
    if not is_sound:
        raise UserError(
            "Training diverged: the model's scores are not finite, so metrics would mean "
            "nothing. The likely cause is learning_rate."
        )


class BaseTrainer(ABC):
    """Trains a model and leaves it with its best weights. It never sees the test pairs.

    `started` is when the model's construction began: EASE does all of its work there.
    """

    model: Any
    ops: Ops
    best: Any

    def __init__(self, settings: TrainingSettings, train: sp.csr_array, started: float) -> None:
        self.settings, self.trained, self.started = settings, TrainingPairs(train), started
        self.stopping = EarlyStopping(settings)
        self.epoch, self.is_capped = 0, False
        self.step_times: list[float] = []
        self.history: list[Epoch] = []

    @abstractmethod
    def fit(
        self,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        """Without `validate`, the last epoch is the best."""

    @abstractmethod
    def weights(self) -> Any:
        """A copy of what the model has learnt."""

    @abstractmethod
    def scorer(self, folds_in: bool = False) -> Scorer:
        """One that `folds_in` also serves users whom the model never saw, and is slower to make."""

    @abstractmethod
    def validator(self, valid: sp.csr_array, repeats: bool = False) -> Validator: ...

    @property
    def steps(self) -> int:
        return len(self.step_times)

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self.started

    @property
    def is_out_of_time(self) -> bool:
        limit = self.settings.time_limit
        return bool(limit and current_group().first(self.elapsed >= limit))

    def result(self) -> FitResult:
        buffers = getattr(self.model, "fitted_buffers", ())
        return FitResult(
            self.history,
            self.stopping.best_epoch,
            self.is_capped,
            self.steps,
            statistics.median(self.step_times or [0.0]),
            self.elapsed,
            fitted={name: getattr(self.model, name).tolist() for name in buffers},
        )

    def _vector_scorer(
        self, users: Tensor, items: Tensor, fold_in: np.ndarray | None = None
    ) -> VectorScorer:
        refuse_divergence((users.sum() + items.sum()).isfinite())
        ranker = partial(self.ops.ranker, items.device)
        vectors = users.cpu().numpy(), items.cpu().numpy()
        return VectorScorer(self.trained, *vectors, fold_in, make_ranker=ranker)

    def _valid_evaluator(self, valid: sp.csr_array, repeats: bool, depth: int = 1) -> Evaluator:
        question = Question(valid, self.trained.matrix, repeats)
        return question.validator(self.settings, self.settings.valid_users, depth)

    def _override(self, **settings: Any) -> None:
        self.settings = self.stopping.settings = self.settings.model_copy(update=settings)

    def _progress(self, shown: bool, validate: Validator | None) -> TrainingProgress:
        if validate is None:
            self._override(eval_step=0)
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
        self.history.append(
            Epoch(
                epoch=self.epoch,
                loss=loss,
                valid=score,
                train_seconds=train_seconds,
                seconds=time.perf_counter() - began,
                elapsed=self.elapsed,
            )
        )

    def _show_epoch(self, progress: TrainingProgress, steps_an_epoch: int) -> None:
        row, total = self.history[-1], self.steps + self._steps_left(steps_an_epoch)
        progress.epoch(self.epoch, self.steps, total, row["loss"], row["valid"])
