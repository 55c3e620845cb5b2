"""The training loop."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from typing import Any

import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset

from nlgcl_recbole.data.pairs import pair_columns
from nlgcl_recbole.host.config import torch_threads
from nlgcl_recbole.host.schema import TrainingSettings
from nlgcl_recbole.host.settings import check
from nlgcl_recbole.models import GeneralGraphRecommender
from nlgcl_recbole.training.evaluator import Evaluator
from nlgcl_recbole.training.optimiser import WeightAverage, build_optimiser
from nlgcl_recbole.training.progress import TrainingProgress
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.start import add_smooth_start
from nlgcl_recbole.training.stopping import DivergenceGuard, EarlyStopping

Validator = Callable[[], float]


class Trainer:
    """Trains a model and leaves it with its best weights. It never sees the test pairs."""

    def __init__(self, config: Config, model: GeneralGraphRecommender) -> None:
        self.model, self.seed = model, config["seed"]
        self.settings = settings = check(TrainingSettings, config.final_config_dict)
        self.optimiser = build_optimiser(model, settings)
        self.average = WeightAverage(model, settings.average_decay)
        self.stopping = EarlyStopping(settings)
        self.guard = DivergenceGuard(settings.learning_rate, model.loss_settings)
        self.epoch = 0
        self.best = self.weights()
        self.step_times: list[float] = []
        self.history: list[dict[str, Any]] = []

    @property
    def steps(self) -> int:
        return len(self.step_times)

    def evaluate(self, target: sp.csr_array, masked: sp.csr_array) -> dict[str, float]:
        """Every metric, on every user."""
        metrics, topk, tail_ratio = (
            self.settings.metrics,
            self.settings.topk,
            self.settings.tail_ratio,
        )
        return Evaluator(target, masked, metrics, topk, tail_ratio).of_model(self.model)

    def validator(self, valid: sp.csr_array) -> Validator:
        """Only `valid_metric`, on at most `valid_users` users."""
        settings = self.settings
        name, _, k = settings.valid_metric.partition("@")
        evaluator = Evaluator(
            valid, self.model.seen, [name], [int(k or 1)], settings.tail_ratio, settings.valid_users
        )
        return lambda: evaluator.of_model(self.model)[settings.valid_metric.lower()]

    def fit(
        self,
        train: Dataset,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        """Without `validate`, the last epoch is the best."""
        model, settings = self.model, self.settings
        if validate is None:
            settings.eval_step = 0
        batches = Batches(model, pair_columns(train), settings)
        # After each of its own operations torch's pool spins, and takes cores from our kernels.
        threads = torch_threads(1) if model.backend == "numba" else nullcontext()
        with (
            threads,
            TrainingProgress(show_progress, settings.valid_metric, self.steps) as progress,
        ):
            if settings.smooth_start and model.is_untrained:
                add_smooth_start(model, settings.smooth_start, settings.smooth_rounds)
            while self._steps_left(len(batches)):
                started = time.perf_counter()
                loss = self._train_epoch(batches, progress)
                score = self._validate(validate, is_last=not self._steps_left(len(batches)))
                seconds = time.perf_counter() - started
                self.history.append(
                    {"epoch": self.epoch, "loss": loss, "valid": score, "seconds": seconds}
                )
                if after_epoch:
                    after_epoch()
                total = self.steps + self._steps_left(len(batches))
                progress.epoch(self.epoch, self.steps, total, loss, score)
        model.load_state_dict(self.best)
        model.eval()

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: weight.clone() for name, weight in self.model.state_dict().items()}

    @contextmanager
    def best_in_place(self) -> Iterator[None]:
        current = self.weights()
        self.model.load_state_dict(self.best)
        try:
            yield
        finally:
            self.model.load_state_dict(current)

    def _steps_left(self, steps_an_epoch: int) -> int:
        """Between epochs: the steps still to take if validation improves no more."""
        left = max(0, self.stopping.last_epoch - self.epoch) * steps_an_epoch
        return min(left, self.settings.max_steps - self.steps) if self.settings.max_steps else left

    def _validate(self, validate: Validator | None, *, is_last: bool) -> float | None:
        every, score = self.settings.eval_step, None
        if every and self.epoch % every and not is_last:
            return None
        with self.average.in_place_of_weights():
            if validate and every:
                score = validate()
            if self.stopping.improves(self.epoch, score):
                self.best = self.weights()
        return score

    def _train_epoch(self, batches: Batches, progress: TrainingProgress) -> float:
        model, clipping = self.model, self.settings.clip_grad_norm
        left = self._steps_left(len(batches))
        self.epoch += 1
        model.train()
        losses, total, started = [], self.steps + left, time.perf_counter()
        for interaction in islice(batches.epoch(self.seed, self.epoch), left):
            parts = torch.stack(model.calculate_loss(interaction))
            values = parts.tolist()
            self.guard.check(self.steps + 1, values)
            parts.sum().backward()
            if clipping:
                torch.nn.utils.clip_grad_norm_(model.parameters(), **clipping.model_dump())
            self.optimiser.step()
            model.zero_grad()
            self.average.update()
            losses.append(sum(values))
            previous, started = started, time.perf_counter()
            self.step_times.append(started - previous)
            progress.step(self.epoch, self.steps, total, losses[-1])
        return statistics.fmean(losses)
