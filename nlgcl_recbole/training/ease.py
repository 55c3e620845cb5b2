"""EASE as a training of one epoch and one step, so that it is judged as every model is."""

import time
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch

from nlgcl_recbole.scoring.ease import EaseScorer, item_weights
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.training.base import BaseTrainer, Validator


class EaseTrainer(BaseTrainer):
    def __init__(self, config: RunConfig, train: sp.csr_array) -> None:
        super().__init__(config.training, train, time.perf_counter())
        self._override(epochs=1)
        self.penalty, self.threads = config.model.reg_weight, config.run.threads or 1
        # A run saves the state of `model`, and items² numbers are too many to save.
        self.model = torch.nn.Module()

    def fit(
        self,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        began = time.perf_counter()
        self.best = item_weights(self.trained.matrix, self.penalty, self.threads)
        self.epoch, self.step_times = 1, [time.perf_counter() - began]
        self._end_epoch(0.0, began, validate, steps_an_epoch=1)

    def weights(self) -> np.ndarray:
        """They never change, so they need no copy."""
        return self.best

    def scorer(self, folds_in: bool = False) -> EaseScorer:
        return EaseScorer(self.trained, self.best, self.threads)

    def validator(self, valid: sp.csr_array, repeats: bool = False) -> Validator:
        evaluator, metric = self._valid_evaluator(valid, repeats), self.settings.valid_metric
        return lambda: evaluator.evaluate(self.scorer()).metrics[metric.lower()]
