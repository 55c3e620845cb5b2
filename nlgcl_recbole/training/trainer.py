"""The training loop of every model of ours."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice

import numpy as np
import scipy.sparse as sp
import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.ops import devices
from nlgcl_recbole.scoring.evaluator import Evaluation
from nlgcl_recbole.scoring.scorer import VectorScorer
from nlgcl_recbole.settings.schema import TrainingSettings
from nlgcl_recbole.training.base import BaseTrainer, Validator
from nlgcl_recbole.training.fold_in import fold_in_table
from nlgcl_recbole.training.initialisation import add_smooth_start
from nlgcl_recbole.training.isolation import torch_threads
from nlgcl_recbole.training.optimiser import WeightAverage, build_optimiser, clip_gradients
from nlgcl_recbole.training.progress import TrainingProgress
from nlgcl_recbole.training.replay import Replay, backward
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.stopping import DivergenceGuard

# Reading a loss makes the CPU wait for a GPU, so there it is done between runs of steps.
_STEPS_A_READING = 16


class Trainer(BaseTrainer):
    model: GeneralGraphRecommender
    # How much to favour each training pair in the batches.
    emphasis: np.ndarray | None = None

    def __init__(
        self,
        model: GeneralGraphRecommender,
        settings: TrainingSettings,
        seed: int,
        started: float | None = None,
    ) -> None:
        super().__init__(settings, model.seen, started or time.perf_counter())
        self.model, self.ops, self.seed, self.train = model, model.ops, seed, model.interactions
        self.optimiser = build_optimiser(model, settings)
        self.average = WeightAverage(model, settings.average_decay)
        self.guard = DivergenceGuard(settings.learning_rate, model.loss_settings)
        self.best = self.weights()
        is_nvidia = model.device.type == "cuda" and torch.version.cuda
        can_record = is_nvidia and model.backend != "recbole_gnn" and not self.ops.columns.is_split
        self._backward = Replay() if can_record and model.can_replay else backward

    @torch.no_grad()
    def scorer(self, folds_in: bool = False) -> VectorScorer:
        model, table = self.model.eval(), None
        users, items = model.vectors()
        if folds_in:
            passed = model.passed_to_users()
            self.ops.release()
            table = fold_in_table(self.ops, model.plain_graph(), users, passed)
        whole = self.ops.columns.whole
        return self._vector_scorer(whole(users), whole(items), table)

    def validator(self, valid: sp.csr_array, repeats: bool = False) -> Validator:
        model, metric = self.model, self.settings.valid_metric.lower()
        evaluator = self._valid_evaluator(valid, repeats, model.validation_depth)
        whole = self.ops.columns.whole

        def judge(users: Tensor, items: Tensor) -> Evaluation:
            return evaluator.evaluate(self._vector_scorer(whole(users), whole(items)))

        @torch.no_grad()
        def validate() -> float:
            buffers, evaluation = model.eval().fit_readout(judge)
            model.load_state_dict(buffers, strict=False)
            return evaluation.metrics[metric]

        return validate

    def fit(
        self,
        validate: Validator | None,
        show_progress: bool = False,
        after_epoch: Callable[[], None] | None = None,
    ) -> None:
        model, settings = self.model, self.settings
        batches = Batches(model, self.train, settings, self.emphasis)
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
                if self.ops.columns.is_split:
                    # Validation gathers whole tables, which take the place of a step's buffers.
                    self.ops.release()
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
        parts = self._backward(model, interaction)
        if clipping:
            clip_gradients(model, **clipping.model_dump())
        self.optimiser.step()
        model.zero_grad()
        self.average.update()
        return parts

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
