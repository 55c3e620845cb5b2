"""A step's loss and gradients. On a GPU, one recording of them replaces hundreds of launches."""

from typing import NamedTuple

import torch
from recbole.data.interaction import Interaction
from torch import Tensor

from nlgcl_recbole.models.base import GeneralGraphRecommender


def backward(model: GeneralGraphRecommender, interaction: Interaction) -> Tensor:
    """Leaves the gradients on the parameters, and returns the parts of the loss."""
    parts = torch.stack(model.calculate_loss(interaction))
    parts.sum().backward()
    return parts.detach()


class _Recording(NamedTuple):
    """Each replay reads `interaction`, and writes `parts` and `grads`."""

    graph: torch.cuda.CUDAGraph
    interaction: Interaction
    parts: Tensor
    grads: list[Tensor | None]


class Replay:
    """`backward` through a CUDA graph for each size of batch."""

    def __init__(self) -> None:
        self._recordings: dict[int, _Recording | None] = {}
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, model: GeneralGraphRecommender, interaction: Interaction) -> Tensor:
        size = len(interaction)
        if size not in self._recordings:
            # The first step sends the graph and compiles kernels, which cannot be recorded.
            self._recordings[size] = None
            return backward(model, interaction)
        with torch.cuda.device(model.device):
            recording = self._recordings[size] or self._recorded(model, interaction)
            self._recordings[size] = recording
            for field in interaction.columns:
                recording.interaction[field].copy_(interaction[field])
            recording.graph.replay()
        for weight, grad in zip(model.parameters(), recording.grads, strict=True):
            weight.grad = grad
        return recording.parts.clone()

    def _recorded(self, model: GeneralGraphRecommender, like: Interaction) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        interaction = Interaction({field: like[field].clone() for field in like.columns})
        with torch.cuda.graph(graph, self._pool, torch.cuda.Stream(), "thread_local"):
            parts = backward(model, interaction)
        return _Recording(graph, interaction, parts, [weight.grad for weight in model.parameters()])
