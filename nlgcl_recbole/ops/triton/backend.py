"""`Ops` on a GPU. Sums into repeated rows are sorted first, so that they need no atomics."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import rms_norm

from nlgcl_recbole.ops.gradients import KnownGradients
from nlgcl_recbole.ops.interface import Positives, Softmax
from nlgcl_recbole.ops.torch.backend import TorchOps
from nlgcl_recbole.ops.triton import kernels


class _Sparse(NamedTuple):
    """A CSR matrix."""

    indptr: Tensor
    indices: Tensor
    weights: Tensor

    @classmethod
    def of(cls, rows: Tensor, columns: Tensor, weights: Tensor, n_rows: int) -> Self:
        rows, order = rows.int().sort(stable=True)
        starts = torch.arange(n_rows + 1, dtype=rows.dtype, device=rows.device)
        return cls(torch.searchsorted(rows, starts), columns[order], weights[order])

    def __matmul__(self, table: Tensor) -> Tensor:
        return kernels.weighted_sums(*self, table)


class TritonOps(TorchOps):
    def __init__(self, in_bfloat16: bool = False) -> None:
        super().__init__()
        self.in_bfloat16 = in_bfloat16

    def _csr_product(self, indptr: Tensor, indices: Tensor, weights: Tensor, x: Tensor) -> Tensor:
        return _Sparse(indptr, indices, weights) @ x

    def pair_scores(self, table: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.columns.total(_PairScores.apply(table, left, right))

    def contrast(
        self,
        x: Tensor,
        y: Tensor,
        positives: Positives,
        softmaxes: Sequence[Softmax],
        temperature: float,
        cosine: bool = True,
    ) -> Tensor:
        if x.dtype != torch.float32 or x.shape[1] > kernels.WIDEST or self.columns.is_split:
            return super().contrast(x, y, positives, softmaxes, temperature, cosine)
        if cosine:
            # Unlike `normalize`, this is one kernel each way. It gives a row the length `√width`.
            width = x.shape[1]
            x, y = (rms_norm(rows, [width], eps=1e-20) for rows in (x, y))
            temperature *= width
        x = x / temperature
        return KnownGradients.apply(x, y, *_contrast(x, y, positives, softmaxes, self.in_bfloat16))


class _PairScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(table, left, right)
        return kernels.pair_dots(table, left, right)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        table, left, right = ctx.saved_tensors
        both_ways = torch.cat([left, right]), torch.cat([right, left]), grad.repeat(2)
        return _Sparse.of(*both_ways, len(table)) @ table, None, None


@torch.no_grad()
def _contrast(
    x: Tensor, y: Tensor, positives: Positives, softmaxes: Sequence[Softmax], in_bfloat16: bool
) -> tuple[Tensor, Sequence[Tensor]]:
    if positives.index is None:
        anchors, partners, weights = positives.anchors, positives.partners, -positives.weights
        by_anchor = _Sparse.of(anchors, partners, weights, len(x))
        positives.index = by_anchor, _Sparse.of(partners, anchors, weights, len(y))
    x_grad, y_grad = positives.index[0] @ y, positives.index[1] @ x
    value, of_anchors, of_candidates = (x * x_grad).sum(), [], []
    for softmax in softmaxes:
        anchors, weights = softmax.runs()
        chosen = softmax.candidates[: len(anchors)]
        rows, candidates, ones = x[anchors], y[chosen], x.new_ones(chosen.shape)
        log_counts = (ones if softmax.counts is None else softmax.counts[: len(anchors)]).log()
        log_totals, means = kernels.attend(rows, candidates, log_counts, ones, in_bfloat16)
        value += (weights * log_totals).sum()
        of_anchors.append((anchors, weights, means))
        # A candidate's gradient is a softmax too: over the anchors, each less its own total.
        log_chances, means = kernels.attend(candidates, rows, -log_totals, weights, in_bfloat16)
        of_candidates.append((chosen, (log_chances + log_counts).exp(), means))
    return value, (x_grad + _summed(of_anchors, len(x)), y_grad + _summed(of_candidates, len(y)))


def _summed(parts: Sequence[Sequence[Tensor]], n_rows: int) -> Tensor:
    """From parts of `ids`, `weights` and `rows`: for each id, the weighted sum of its rows."""
    kinds = zip(*parts, strict=True)
    ids, weights, rows = (torch.cat([part.flatten(0, 1) for part in kind]) for kind in kinds)
    return _Sparse.of(ids, torch.arange(len(ids), device=ids.device), weights, n_rows) @ rows
