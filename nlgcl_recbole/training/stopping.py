"""When to stop: no progress on validation, or divergence."""

import math
from collections.abc import Sequence
from itertools import chain, repeat

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings.schema import TrainingSettings, sign_of

# Healthy losses fall from their first value. Adam's bounded steps rarely reach infinity.
_EXPLOSION = 30


class EarlyStopping:
    """Stops after `stopping_step` validations in a row with no progress.

    Progress is a gain of at least `min_progress` of the score at the last progress. A smaller gain
    still makes the best epoch. The epochs of `grace` use up no patience.
    """

    def __init__(self, settings: TrainingSettings) -> None:
        self.settings = settings
        self.sign = sign_of(settings.valid_metric)
        self.best_score, self.best_epoch = 0.0, 0
        self.marked_score, self.marked_epoch = 0.0, 0

    def improves(self, epoch: int, score: float | None) -> bool:
        """With no score to go by, the latest epoch is the best."""
        if score is not None:
            if self.best_epoch and not self.sign * score > self.sign * self.best_score:
                return False
            self.best_score = score
        self.best_epoch = epoch
        gain = self.sign * (self.best_score - self.marked_score)
        if not self.marked_epoch or gain >= self.settings.min_progress * abs(self.marked_score):
            self.marked_score, self.marked_epoch = self.best_score, epoch
        return True

    @property
    def last_epoch(self) -> int:
        """Where training ends, unless the score improves before then."""
        settings, every = self.settings, self.settings.eval_step
        if not every:
            return settings.epochs
        counted_from = max(self.marked_epoch or every, settings.grace // every * every)
        return min(counted_from + settings.stopping_step * every, settings.epochs)


class DivergenceGuard:
    """`weights` names the setting that scales each part of the model's loss."""

    def __init__(self, rate: float, weights: Sequence[str]) -> None:
        self.rate, self.weights = rate, weights
        self.first: float | None = None

    def check(self, step: int, parts: Sequence[float]) -> None:
        loss = sum(parts)
        if self.first is None:
            for part, weight in zip(parts, chain(self.weights, repeat("the loss")), strict=False):
                if not math.isfinite(part):
                    raise UserError(
                        f"Training diverged at once: the first loss is {loss}. Check {weight}."
                    )
            self.first = loss
        if not loss - self.first < _EXPLOSION * max(1.0, abs(self.first)):
            raise UserError(
                f"Training diverged at step {step}: the loss went from {self.first:.4g} to "
                f"{loss:.4g}. The likely cause is learning_rate ({self.rate:g}); try a tenth of it."
            )
