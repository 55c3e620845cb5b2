"""The autograd functions that every back end shares."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nlgcl_recbole.ops import devices
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import Ops

Multiply = Callable[[Graph, Tensor, Tensor | None], Tensor]


class Product(torch.autograd.Function):
    """Every edge has both directions, so the transpose is the same graph with mirrored weights."""

    @staticmethod
    def forward(
        ctx: Any, ops: Ops, multiply: Multiply, graph: Graph, x: Tensor, weights: Tensor | None
    ) -> Tensor:
        ctx.state = ops, multiply, graph
        ctx.save_for_backward(x if ctx.needs_input_grad[4] else None, weights)
        return multiply(graph, x, weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (ops, multiply, graph), (x, weights) = ctx.state, ctx.saved_tensors
        grad, weight_grad = grad.contiguous(), None
        if x is not None:
            rows, columns = graph.edge_index(x.device)
            weight_grad = ops.pair_scores(torch.cat([grad, x]), rows, columns + len(x))
        if weights is not None:
            weights = weights.index_select(0, graph.mirror(weights.device))
        return None, None, None, multiply(graph, grad, weights), weight_grad


class KnownGradients(torch.autograd.Function):
    """A `value` whose gradients in `x` and `y` were made with it, while each tile was at hand."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, value: Tensor, grads: Sequence[Tensor]) -> Tensor:
        ctx.save_for_backward(*grads)
        return value.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # Callers fold their weight into the terms, which spares two passes here.
        is_one = devices.is_cpu(grad.device) and grad == 1
        return *(saved if is_one else saved * grad for saved in ctx.saved_tensors), None, None
