"""Updating the weights, and their running average."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.nn.utils import clip_grad_norm_

from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.ops.interface import AdamStep
from nlgcl_recbole.settings.schema import TrainingSettings

_TORCH_LEARNERS = {"adamw": "AdamW", "sgd": "SGD", "adagrad": "Adagrad", "rmsprop": "RMSprop"}


class Adam:
    """Adam on the model's back end. It is no `torch.optim.Optimizer`, whose first use imports
    torch's compiler and takes longer than training on a small set does."""

    def __init__(self, model: GeneralGraphRecommender, settings: TrainingSettings) -> None:
        self.ops, self.weights = model.ops, list(model.parameters())
        rate, decay = settings.learning_rate, settings.weight_decay
        self.next_step = AdamStep(1, rate, decay, settings.adam_beta1)
        self.moments = [(torch.zeros_like(w), torch.zeros_like(w)) for w in self.weights]

    def step(self) -> None:
        for weight, moments in zip(self.weights, self.moments, strict=True):
            if weight.grad is not None:
                self.ops.adam(weight, weight.grad, *moments, self.next_step)
        self.next_step = self.next_step._replace(number=self.next_step.number + 1)

    def state_dict(self) -> dict[str, Any]:
        """In the shape of torch's."""
        step = torch.tensor(self.next_step.number - 1)
        state = [{"step": step, "exp_avg": mean, "exp_avg_sq": var} for mean, var in self.moments]
        return {"state": dict(enumerate(state))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for index, saved in state["state"].items():
            self.next_step = self.next_step._replace(number=int(saved["step"]) + 1)
            self.moments[index][0].copy_(saved["exp_avg"])
            self.moments[index][1].copy_(saved["exp_avg_sq"])


def build_optimiser(model: GeneralGraphRecommender, settings: TrainingSettings) -> Any:
    if settings.learner == "adam":
        return Adam(model, settings)
    learner = getattr(torch.optim, _TORCH_LEARNERS[settings.learner])
    return learner(model.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)


def clip_gradients(model: GeneralGraphRecommender, max_norm: float, **options: Any) -> None:
    weights, columns = list(model.parameters()), model.ops.columns
    if columns.is_split:
        # The other processes' norms count too, as the gradient of a weight that nothing uses.
        norms = columns.group.each(float(clip_grad_norm_(weights, math.inf, **options)))
        del norms[columns.group.rank]
        weights.append(others := nn.Parameter(weights[0].new_zeros(len(norms))))
        others.grad = others.new_tensor(norms)
    clip_grad_norm_(weights, max_norm, **options)


class WeightAverage:
    """An exponential average over the steps taken. With a decay of 0 it is the weights."""

    def __init__(self, model: GeneralGraphRecommender, decay: float) -> None:
        self.ops, self.decay, self.steps = model.ops, decay, 0
        self.weights = list(model.parameters()) if decay else []
        self.averages = [weight.detach().clone() for weight in self.weights]

    def update(self) -> None:
        self.steps += 1
        share = (1 - self.decay) / (1 - self.decay**self.steps)
        for average, weight in zip(self.averages, self.weights, strict=True):
            self.ops.blend(average, weight, share)

    @contextmanager
    def in_place_of_weights(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for index, weight in enumerate(self.weights):
            weight.data, self.averages[index] = self.averages[index], weight.data
