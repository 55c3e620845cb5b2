"""`Ops` in plain torch."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import normalize, pad

from nlgcl_recbole.ops.columns import WHOLE
from nlgcl_recbole.ops.gradients import KnownGradients, Product
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import AdamStep, Positives, Propagated, Softmax
from nlgcl_recbole.ops.shared_softmax import Kernels, renumbered, shared_log_partitions

Conv = Callable[[Tensor, Tensor, Tensor | None], Tensor]


def tile_entries(device: torch.device) -> int:
    """8 MiB suits a CPU's cache, and a GPU needs more to stay busy."""
    return 1 << (21 if device.type == "cpu" else 25)


def _tile_rows(columns: int, device: torch.device) -> int:
    return max(1, tile_entries(device) // columns)


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    return table.index_select(0, ids.ravel()).view(*ids.shape, -1)


class TorchOps:
    """`Ops` on any device. `conv(x, edge_index, edge_weight)` propagates, if it is given."""

    columns = WHOLE

    def __init__(self, conv: Conv | None = None) -> None:
        self.conv = conv

    def _multiply(self, graph: Graph, x: Tensor, weights: Tensor | None) -> Tensor:
        device = x.device
        if weights is None:
            key = "weights", x.dtype, device
            weights = graph.cached(key, lambda: graph.weights(x.dtype).to(device))
        if self.conv:
            # A message runs from the first row of an edge list to the second.
            return self.conv(x, graph.edge_index(device).flip(0), weights)
        # An edge list makes a message for each edge; a CSR product does not.
        placed = (torch.as_tensor(a, device=device).long() for a in (graph.indptr, graph.indices))
        indptr, indices = graph.cached(("csr", device), lambda: list(placed))
        return self._csr_product(indptr, indices, weights.detach(), x)

    def _csr_product(self, indptr: Tensor, indices: Tensor, weights: Tensor, x: Tensor) -> Tensor:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            matrix = torch.sparse_csr_tensor(indptr, indices, weights, [len(x)] * 2)
        return matrix @ x

    def product(self, graph: Graph, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return Product.apply(self, self._multiply, graph, x, weights)

    def across(self, graph: Graph, x: Tensor, to_users: bool) -> Tensor:
        spare = (graph.n_users, 0) if to_users else (0, graph.n_items)
        both = self._multiply(graph, pad(x.detach(), (0, 0, *spare)), None)
        return both[: graph.n_users] if to_users else both[graph.n_users :]

    def propagate(
        self,
        graph: Graph,
        tables: Sequence[Tensor],
        n_layers: int,
        rows: Tensor | None = None,
        noise: float = 0.0,
    ) -> Propagated:
        layers = [torch.cat(list(tables))]
        for _ in range(n_layers):
            layer = self.product(graph, layers[-1])
            if noise:
                drawn = layer.new_empty(len(layer), self.columns.width or layer.shape[1]).uniform_()
                layer = layer + noise * layer.detach().sign() * self.columns.own(normalize(drawn))
            layers.append(layer)
        if rows is not None:
            layers = [layer.index_select(0, rows) for layer in layers]
        return Propagated(layers, sum(layers[1:], layers[0]) / len(layers))

    def pair_scores(self, table: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.columns.total(_PairScores.apply(table, table, left, right))

    def contrast(
        self,
        x: Tensor,
        y: Tensor,
        positives: Positives,
        softmaxes: Sequence[Softmax],
        temperature: float,
        cosine: bool = True,
    ) -> Tensor:
        columns = self.columns
        if cosine:
            x, y = columns.unit(x), columns.unit(y)
        x = x / temperature
        pulls = _PairScores.apply(x, y, positives.anchors, positives.partners)
        if columns.is_split:
            grads = [torch.zeros_like(x), torch.zeros_like(y)]
            value = shared_log_partitions(columns, (x, y), softmaxes, _SHARED, grads)
        else:
            value, *grads = _log_partitions(x, y, *softmaxes)
        return columns.total(KnownGradients.apply(x, y, value, grads) - pulls @ positives.weights)

    @torch.no_grad()
    def adam(self, weight: Tensor, grad: Tensor, mean: Tensor, var: Tensor, step: AdamStep) -> None:
        if step.weight_decay:
            grad = grad.add(weight, alpha=step.weight_decay)
        mean.lerp_(grad, 1 - step.beta1)
        var.mul_(step.beta2).addcmul_(grad, grad, value=1 - step.beta2)
        spread = var.div(1 - step.beta2**step.number).sqrt_().add_(step.eps)
        weight.addcdiv_(mean, spread, value=-step.rate / (1 - step.beta1**step.number))

    @torch.no_grad()
    def blend(self, average: Tensor, weight: Tensor, share: float) -> None:
        average.lerp_(weight, share)

    def release(self) -> None:
        """Torch's allocator already shares it."""

    def ranker(self, device: torch.device, items: np.ndarray, allowed: np.ndarray) -> "_Ranker":
        return _Ranker(torch.from_numpy(items).to(device), allowed)


class _Ranker(NamedTuple):
    items: Tensor
    allowed: np.ndarray

    def top_k(
        self,
        queries: np.ndarray,
        masked: sp.csr_array,
        rows: np.ndarray,
        k: int,
        allowed: np.ndarray | None = None,
        threads: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        items, masked = self.items, masked[rows]
        barred = np.flatnonzero(~(self.allowed if allowed is None else allowed))
        arrays = queries, barred, *(side.astype(np.int64) for side in masked.nonzero())
        sent, left_out, owners, columns = (torch.from_numpy(a).to(items.device) for a in arrays)
        ids = torch.zeros(len(sent), k, dtype=torch.int64, device=items.device)
        best = sent.new_full(ids.shape, -torch.inf)
        tile, found = _tile_rows(len(items), items.device), min(k, len(items))
        for low in range(0, len(sent), tile):
            block = slice(low, low + tile)
            scores = (sent[block] @ items.T).index_fill_(1, left_out, -torch.inf)
            hidden = slice(masked.indptr[low], masked.indptr[low + len(scores)])
            places = (owners[hidden] - low) * len(items) + columns[hidden]
            scores.view(-1).index_fill_(0, places, -torch.inf)
            best[block, :found], ids[block, :found] = scores.topk(found)
        return ids.masked_fill_(best == -torch.inf, 0).cpu().numpy(), best.cpu().numpy()


class _PairScores(torch.autograd.Function):
    """`x[left] · y[right]` in chunks, keeping none of the gathered rows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(x, y, left, right)
        ctx.tile = _tile_rows(x.shape[1], x.device)
        chunks = zip(left.split(ctx.tile), right.split(ctx.tile), strict=True)
        return torch.cat([(x.index_select(0, a) * y.index_select(0, b)).sum(1) for a, b in chunks])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y, left, right = ctx.saved_tensors
        x_grad, y_grad = torch.zeros_like(x), torch.zeros_like(y)
        for a, b, g in zip(*(t.split(ctx.tile) for t in (left, right, grad)), strict=True):
            x_grad.index_add_(0, a, y.index_select(0, b).mul_(g[:, None]))
            y_grad.index_add_(0, b, x.index_select(0, a).mul_(g[:, None]))
        return x_grad, y_grad, None, None


@torch.no_grad()
def _log_partitions(x: Tensor, y: Tensor, *softmaxes: Softmax) -> Sequence[Tensor]:
    """`Σ_a w_a log Σ_c count_c exp(x_a · y_c)`, and its gradients in `x` and `y`, tile by tile."""
    value, x_grad, y_grad = x.new_zeros(()), torch.zeros_like(x), torch.zeros_like(y)
    for softmax in softmaxes:
        run, tile = softmax.run_length, _tile_rows(softmax.candidates.shape[1], x.device)
        (anchors, weights), runs = softmax.runs(), max(1, tile // run)
        for first in range(0, len(anchors), runs):
            block = slice(first, min(first + runs, len(anchors)))
            chosen = softmax.candidates[block]
            candidates = _rows(y, chosen)
            candidate_grad = torch.zeros_like(candidates)
            for low in range(0, run, tile):
                ids, w = anchors[block, low : low + tile], weights[block, low : low + tile]
                rows = _rows(x, ids)
                logits = rows @ candidates.mT
                if softmax.counts is not None:
                    logits += softmax.counts[block, None].to(x.dtype).log()
                shift = logits.amax(2, keepdim=True)
                total = logits.sub_(shift).exp_().sum(2, keepdim=True)
                value += (w[..., None] * (total.log() + shift)).sum()
                scale = w[..., None] / total
                anchor_grad = (logits @ candidates).mul_(scale)
                x_grad.index_add_(0, ids.ravel(), anchor_grad.flatten(0, 1))
                candidate_grad.baddbmm_(logits.mT, rows.mul_(scale))
            y_grad.index_add_(0, chosen.ravel(), candidate_grad.flatten(0, 1))
    return value, x_grad, y_grad


def _log_partitions_of_shares(rows: Tensor, softmax: Softmax) -> tuple[Tensor, Tensor]:
    whole = rows.transpose(0, 1).flatten(1)
    value, of_anchors, of_candidates = _log_partitions(whole, whole, renumbered(softmax))
    return value, torch.stack((of_anchors + of_candidates).chunk(len(rows), 1))


_SHARED = Kernels(
    lambda table, ids, rows: rows[:, : table.shape[1]].copy_(table.index_select(0, ids)),
    lambda table, ids, rows: table.index_add_(0, ids, rows[:, : table.shape[1]]),
    _log_partitions_of_shares,
)
