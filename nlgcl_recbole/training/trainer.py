"""The training loop of every model of ours."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice

import numpy as np
import scipy.sparse as sp
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.data.pairs import pair_columns
from nlgcl_recbole.models import NLGCL, GeneralGraphRecommender
from nlgcl_recbole.ops import devices
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.settings.recbole_config import torch_threads
from nlgcl_recbole.training import mixing
from nlgcl_recbole.training.base import BaseTrainer, Validator
from nlgcl_recbole.training.fold_in import fold_in_table
from nlgcl_recbole.training.initialisation import add_smooth_start
from nlgcl_recbole.training.optimiser import WeightAverage, build_optimiser
from nlgcl_recbole.training.progress import TrainingProgress
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.stopping import DivergenceGuard

# Reading a loss makes the host wait for a GPU, so there it is done between runs of steps.
_STEPS_A_READING = 16


class Trainer(BaseTrainer):
    model: GeneralGraphRecommender

    def __init__(
        self, config: Config, model: GeneralGraphRecommender, started: float | None = None
    ) -> None:
        super().__init__(config, model.seen, started)
        self.model, self.seed = model, config["seed"]
        self.optimiser = build_optimiser(model, self.settings)
        self.average = WeightAverage(model, self.settings.average_decay)
        self.guard = DivergenceGuard(self.settings.learning_rate, model.loss_settings)
        self.best = self.weights()

    def metrics(self, evaluator: Evaluator) -> dict[str, float]:
        self.model.eval()
        return evaluator.score(self.model.ops, *self.vectors(), self.seen)

    def validator(self, valid: sp.csr_array) -> Validator:
        model = self.model
        if not (isinstance(model, NLGCL) and model.settings.fitted_mix):
            return super().validator(valid)
        evaluator = self._valid_evaluator(valid, mixing.CANDIDATES)

        def score_of(final: Tensor) -> float:
            vectors = final[: model.n_users], final[model.n_users :]
            metrics = evaluator.score(model.ops, *vectors, self.seen)
            return metrics[self.settings.valid_metric.lower()]

        return lambda: mixing.validate_and_fit_mix(model, evaluator, score_of, self.stopping.sign)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.model.vectors()

    @torch.no_grad()
    def fold_in(self) -> np.ndarray:
        model = self.model
        users, passed = self.vectors()[0], model.passed_to_users()
        model.ops.release()
        return fold_in_table(model.ops, model.plain_graph(), users, passed)

    def fit(
        self,
        train: Dataset,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        model, settings = self.model, self.settings
        batches = Batches(model, pair_columns(train), settings)
        # After each of its own operations torch's pool spins, and takes cores from our kernels.
        is_alone = model.backend == "numba" and not model.is_dense
        with (
            torch_threads(1) if is_alone else nullcontext(),
            self._progress(show_progress, validate) as progress,
        ):
            if settings.smooth_start and model.is_untrained:
                add_smooth_start(model, settings.smooth_start, settings.smooth_rounds)
            while self._steps_left(len(batches)):
                began = time.perf_counter()
                loss = self._train_epoch(batches, progress)
                with self.average.in_place_of_weights():
                    self._end_epoch(loss, began, validate, len(batches))
                if after_epoch:
                    after_epoch()
                self._show_epoch(progress, len(batches))
        model.load_state_dict(self.best)
        model.eval()
        model.ops.release()

    def weights(self) -> dict[str, Tensor]:
        return {name: weight.clone() for name, weight in self.model.state_dict().items()}

    @contextmanager
    def best_in_place(self) -> Iterator[None]:
        current = self.weights()
        self.model.load_state_dict(self.best)
        try:
            yield
        finally:
            self.model.load_state_dict(current)

    def step(self, interaction: Interaction) -> Tensor:
        """One update, and the parts of its loss."""
        model, clipping = self.model, self.settings.clip_grad_norm
        parts = torch.stack(model.calculate_loss(interaction))
        parts.sum().backward()
        if clipping:
            torch.nn.utils.clip_grad_norm_(model.parameters(), **clipping.model_dump())
        self.optimiser.step()
        model.zero_grad()
        self.average.update()
        return parts.detach()

    def _train_epoch(self, batches: Batches, progress: TrainingProgress) -> float:
        left = self._steps_left(len(batches))
        self.model.train(epoch=self.epoch)
        self.epoch += 1
        losses: list[float] = []
        total, started = self.steps + left, time.perf_counter()
        steps = map(self.step, islice(batches.epoch(self.seed, self.epoch), left))
        run = 1 if devices.is_cpu(self.model.device) else _STEPS_A_READING
        while unread := list(islice(steps, run)):
            read = torch.stack(unread).tolist()
            previous, started = started, time.perf_counter()
            for parts in read:
                self.guard.check(self.steps + 1, parts)
                losses.append(sum(parts))
                self.step_times.append((started - previous) / len(read))
            progress.step(self.epoch, self.steps, total, losses[-1])
            if len(losses) < min(left, len(batches)) and self.is_out_of_time:
                self.is_capped = True
                break
        return statistics.fmean(losses)
