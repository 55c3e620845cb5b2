"""The numba kernels as autograd functions."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nlgcl_recbole import memory
from nlgcl_recbole.ops.columns import WHOLE
from nlgcl_recbole.ops.gradients import KnownGradients, Product
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import AdamStep, Positives, Propagated, Softmax
from nlgcl_recbole.ops.numba import contrast, sparse, topk, update
from nlgcl_recbole.ops.numba.bands import bands_of
from nlgcl_recbole.ops.numba.noise import perturb
from nlgcl_recbole.ops.numba.panel import COLUMNS
from nlgcl_recbole.ops.numba.runtime import SHARES_A_THREAD, Buffers, Workers, with_scratch
from nlgcl_recbole.ops.numba.sparse import Array, Csr, load_of
from nlgcl_recbole.ops.shared_softmax import Kernels, renumbered, shared_log_partitions

_CANDIDATES_A_THREAD = 1 << 13


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def _flat(tensor: Tensor) -> Array:
    """A view to write through, never a copy."""
    return tensor.detach().view(-1).numpy()


def _all_rows(graph: Graph) -> tuple[Array, Array]:
    return graph.cached("all rows", lambda: (np.arange(graph.n_nodes), load_of(graph.degree)))


def _matrix(graph: Graph, weights: Tensor) -> Csr:
    return Csr(graph.indptr, graph.indices, _array(weights))


def _take(table: Tensor, ids: Tensor, out: Tensor) -> None:
    sparse.take_rows(0, len(ids), _array(table), _array(ids), out.numpy())


def _add_at(table: Tensor, ids: Tensor, rows: Tensor) -> None:
    sparse.add_at(_array(ids)[None], _array(rows)[None], 0, table.numpy())


class _Side(NamedTuple):
    """One table of a contrast, with what scales each row, and its gradient so far."""

    rows: Array
    inverse: Array
    grad: Array

    def as_one_share(self) -> "_Side":
        return _Side(self.rows[None], self.inverse, self.grad[None])


class NumbaOps:
    """`Ops` on a CPU. `in_bfloat16` is for the products of a float32 contrast."""

    columns = WHOLE

    def __init__(self, threads: int, in_bfloat16: bool = False) -> None:
        self.workers, self.in_bfloat16 = Workers(threads), in_bfloat16
        self.buffers = Buffers()

    def propagate(
        self,
        graph: Graph,
        tables: Sequence[Tensor],
        n_layers: int,
        rows: Tensor | None = None,
        noise: float = 0.0,
    ) -> Propagated:
        *layers, mean = _Propagate.apply(self, graph, n_layers, rows, noise, *tables)
        return Propagated(layers, mean)

    def product(self, graph: Graph, x: Tensor, weights: Tensor | None = None) -> Tensor:
        return Product.apply(self, self._multiply, graph, x, weights)

    def _multiply(self, graph: Graph, x: Tensor, weights: Tensor | None) -> Tensor:
        matrix = _matrix(graph, graph.weights(x.dtype) if weights is None else weights)
        return torch.from_numpy(self.at_rows(matrix, *_all_rows(graph), _array(x)))

    def across(self, graph: Graph, x: Tensor, to_users: bool) -> Tensor:
        n_users, n_items = graph.n_users, graph.n_items
        n_rows, n_given = (n_users, n_items) if to_users else (n_items, n_users)
        if len(x) != n_given:
            raise ValueError(f"`x` must have {n_given} rows, and has {len(x)}")
        out = self.rows_like(_array(x), n_rows)
        self._across(graph, _array(x), to_users, False, out)
        return torch.from_numpy(out)

    def pair_scores(self, table: Tensor, left: Tensor, right: Tensor) -> Tensor:
        return self.columns.total(_PairScores.apply(self, table, _array(left), _array(right)))

    def contrast(
        self,
        x_tensor: Tensor,
        y_tensor: Tensor,
        positives: Positives,
        softmaxes: Sequence[Softmax],
        temperature: float,
        cosine: bool = True,
    ) -> Tensor:
        columns, workers, temperature = self.columns, self.workers, float(temperature)
        x, y = (self._side(table, cosine) for table in (x_tensor, y_tensor))
        gradients, width = (torch.from_numpy(x.grad), torch.from_numpy(y.grad)), x.rows.shape[1]

        def of_shares(rows: Tensor, softmax: Softmax) -> tuple[float, Tensor]:
            inverse = x.inverse[_array(softmax.anchors)], y.inverse[_array(softmax.candidates)]
            grad = torch.zeros_like(rows)
            both = _Side(rows.numpy(), np.append(*inverse), grad.numpy())
            return self._log_partitions(both, both, renumbered(softmax), temperature, cosine), grad

        if columns.is_split:
            tables, kernels = (x_tensor, y_tensor), Kernels(_take, _add_at, of_shares)
            value = float(shared_log_partitions(columns, tables, softmaxes, kernels, gradients))
        else:
            sides = x.as_one_share(), y.as_one_share()
            value = sum(self._log_partitions(*sides, one, temperature, cosine) for one in softmaxes)

        if positives.index is None:
            a, b, w = map(_array, (positives.anchors, positives.partners, positives.weights))
            matrices = (
                sparse.group_by_row(len(x.rows), a, b, w),
                sparse.group_by_row(len(y.rows), b, a, w),
            )
            positives.index = [(matrix, load_of(np.diff(matrix.indptr))) for matrix in matrices]
        for (matrix, load), (own, other) in zip(positives.index, [(x, y), (y, x)], strict=True):
            along, pulls = np.empty_like(own.inverse), np.empty(len(own.rows))
            given = matrix, *own[:2], *other[:2], temperature, cosine and not columns.is_split
            filled = own.grad, along, pulls, np.empty_like(matrix.weights)
            workers.by_load(contrast.add_pulls, load, width, *given, *filled)
            if cosine and columns.is_split:
                columns.group.add_up(along)
                workers.evenly(
                    contrast.through_lengths, len(along), width, *own[:2], along, own.grad
                )
        # Either side's pulls add up to the positives' whole term.
        total = columns.total(x_tensor.new_tensor(value + pulls.sum()))
        return KnownGradients.apply(x_tensor, y_tensor, total, gradients)

    def _side(self, table: Tensor, cosine: bool) -> _Side:
        rows = _array(table)
        squares, grad = np.empty(len(rows), rows.dtype), self.rows_like(rows, len(rows))
        self.workers.evenly(contrast.begin, len(rows), rows.shape[1], rows, squares, grad)
        if not cosine:
            return _Side(rows, np.ones_like(squares), grad)
        self.columns.group.add_up(squares)
        return _Side(rows, 1 / np.fmax(np.sqrt(squares), contrast.NORM_FLOOR), grad)

    def _log_partitions(
        self, x: _Side, y: _Side, softmax: Softmax, temperature: float, cosine: bool
    ) -> float:
        """Their weighted sum. Its gradients in the unit rows are added to those of both sides."""
        width, kind = len(x.rows) * x.rows.shape[2], x.rows.dtype
        candidates, jobs = _array(softmax.candidates), _jobs(softmax, self.workers.threads)
        counts = np.ones(candidates.shape) if softmax.counts is None else _array(softmax.counts)
        values = np.empty(len(jobs))
        padded = (-(-size // COLUMNS) * COLUMNS for size in (candidates.shape[1], width))
        grads = self.buffers.empty((len(jobs), *padded), kind)
        self.workers.by_load(
            partial(contrast.softmax_jobs, self.in_bfloat16 and kind == np.float32),
            np.append(0, jobs[:, 1]),
            candidates.shape[1] * width,
            *(*x[:2], *y[:2], _array(softmax.anchors), _array(softmax.weights)),
            *(candidates, counts.astype(kind), jobs, temperature, cosine),
            *(values, x.grad, grads),
        )
        of_jobs = candidates[jobs[:, 2]]
        for number, share in enumerate(y.grad):
            sparse.add_at(of_jobs, grads, number * share.shape[1], share)
        return values.sum()

    def adam(self, weight: Tensor, grad: Tensor, mean: Tensor, var: Tensor, step: AdamStep) -> None:
        rate = step.rate / (1 - step.beta1**step.number)
        unbias_var = (1 - step.beta2**step.number) ** -0.5
        scalars = [rate, step.weight_decay, 1 - step.beta1, 1 - step.beta2, unbias_var, step.eps]
        arrays = _flat(weight), _array(grad).ravel(), _flat(mean), _flat(var)
        constants = np.array(scalars, arrays[0].dtype)
        self.workers.evenly(update.adam, weight.numel(), 4, *arrays, constants)
        torch.autograd.graph.increment_version(weight)

    def blend(self, average: Tensor, weight: Tensor, share: float) -> None:
        self.workers.evenly(update.blend, weight.numel(), 2, _flat(average), _flat(weight), share)

    def release(self) -> None:
        self.buffers = Buffers()
        memory.give_back()

    def ranker(self, device: torch.device, items: Array, allowed: Array) -> topk.Ranker:
        return topk.Ranker(items, allowed, self.workers.threads)

    def rows_like(self, x: Array, n_rows: int) -> Array:
        return self.buffers.empty((n_rows, x.shape[1]), x.dtype)

    def take(self, x: Array, rows: Array, out: Array) -> Array:
        self.workers.evenly(sparse.take_rows, len(rows), x.shape[1], x, rows, out)
        return out

    def only(self, x: Array, rows: Array) -> Array:
        """`x[rows]`, unless `x` holds just those rows already."""
        return x if len(x) == len(rows) else self.take(x, rows, self.rows_like(x, len(rows)))

    def at_rows(self, matrix: Csr, rows: Array, load: Array, x: Array) -> Array:
        """`matrix[rows] @ x`."""
        out = self.rows_like(x, len(rows))
        self.workers.by_load(sparse.product, load, x.shape[1], matrix, rows, x, False, out)
        return out

    def at_all_rows(self, graph: Graph, x: Array, onto: Array | None = None) -> Array:
        """`Â x`, added to `onto` if that is given."""
        out, first_item = self.rows_like(x, len(x)) if onto is None else onto, graph.n_users
        self._across(graph, x[first_item:], True, onto is not None, out[:first_item])
        self._across(graph, x[:first_item], False, onto is not None, out[first_item:])
        return out

    def _across(self, graph: Graph, x: Array, to_users: bool, adds: bool, out: Array) -> None:
        rows = _all_rows(graph)[0]
        for columns, matrix, load in bands_of(graph, torch.from_numpy(x).dtype, to_users):
            given = matrix, rows, x[columns], adds or bool(columns.start), out
            self.workers.by_load(sparse.product, load, x.shape[1], *given)


class _Propagate(torch.autograd.Function):
    """The last layer is computed at `rows` alone, and its gradient starts from them alone."""

    @staticmethod
    def forward(
        ctx: Any,
        ops: NumbaOps,
        graph: Graph,
        n_layers: int,
        rows: Tensor | None,
        noise: float,
        *tables: Tensor,
    ) -> tuple[Tensor, ...]:
        dtype, nodes = tables[0].dtype, _all_rows(graph)[0]
        wanted = nodes if rows is None else _array(rows)
        # With every node wanted, a compact layer must not be mistaken for a whole one.
        if len(wanted) == len(nodes) and not np.array_equal(wanted, nodes):
            raise ValueError("`rows` must be in ascending order")
        # The gradient has one place for each node.
        if np.bincount(wanted).max(initial=0) > 1:
            raise ValueError("`rows` must not repeat a node")

        layer, start = ops.rows_like(_array(tables[0]), len(nodes)), 0
        for table in tables:
            ops.take(_array(table), nodes[: len(table)], layer[start : start + len(table)])
            start += len(table)
        layers = [ops.only(layer, wanted)]
        for depth in range(1, n_layers + 1):
            if depth < n_layers or len(wanted) == len(nodes):
                layer = ops.at_all_rows(graph, layer)
            else:
                matrix = _matrix(graph, graph.weights(dtype))
                layer = ops.at_rows(matrix, wanted, load_of(graph.degree[wanted]), layer)
            if noise:
                key = int(torch.randint(1 << 32, ()))
                width = ops.columns.width or layer.shape[1]
                add = with_scratch(perturb, width, layer.dtype)
                ops.workers.evenly(add, len(layer), 4 * width, layer, noise, key, ops.columns.start)
            layers.append(ops.only(layer, wanted))
        mean = ops.rows_like(layer, len(wanted))
        ops.workers.evenly(sparse.mean_of, len(mean), mean.shape[1], tuple(layers), mean)

        ctx.set_materialize_grads(False)
        ctx.state = ops, graph, dtype, wanted, [len(table) for table in tables]
        return tuple(torch.from_numpy(array) for array in (*layers, mean))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        ops, graph, dtype, wanted, sizes = ctx.state
        n_nodes, share = sum(sizes), 1 / (len(grads) - 1)
        some = _array(next(grad for grad in grads if grad is not None))
        *of_layers, of_mean = (some[:0] if grad is None else _array(grad) for grad in grads)
        of_mean = of_mean if len(of_mean) else np.zeros_like(some)
        places, slot = np.arange(len(wanted), dtype=np.int32), np.full(n_nodes, -1, np.int32)
        slot[wanted] = places

        def direct(of_layer: Array, slot: Array) -> Array:
            out, given = ops.rows_like(some, len(slot)), (slot, of_layer, of_mean, share)
            ops.workers.evenly(sparse.direct_gradient, *out.shape, *given, out)
            return out

        # Horner's rule: a layer's gradient is its direct one, plus `Â` times the one above.
        above = direct(of_layers.pop(), places)
        for of_layer in reversed(of_layers):
            out = direct(of_layer, slot)
            if len(above) == n_nodes:
                ops.at_all_rows(graph, above, out)
            else:
                add = with_scratch(sparse.add_compact_product, len(above) + 1, np.int32, out.dtype)
                given = _matrix(graph, graph.weights(dtype)), slot, above, out
                ops.workers.by_load(add, _all_rows(graph)[1], out.shape[1], *given)
            above = out
        return None, None, None, None, None, *torch.from_numpy(above).split(sizes)


class _PairScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ops: NumbaOps, table: Tensor, left: Array, right: Array) -> Tensor:
        x = _array(table)
        scores = np.empty(len(left), x.dtype)
        ops.workers.evenly(sparse.pair_dots, len(left), x.shape[1], x, left, right, scores)
        ctx.save_for_backward(table)
        ctx.state = ops, left, right
        return torch.from_numpy(scores)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        ops, left, right = ctx.state
        x = _array(ctx.saved_tensors[0])
        matrix = sparse.group_by_row(len(x), left, right, _array(grad), both_ways=True)
        out = ops.at_rows(matrix, np.arange(len(x)), load_of(np.diff(matrix.indptr)), x)
        return None, torch.from_numpy(out), None, None


def _jobs(softmax: Softmax, threads: int) -> Array:
    """Cut the anchors into rows of (first, last, group), enough to keep each thread busy."""
    n, run = len(softmax.anchors), softmax.run_length
    groups = -(-n // run)
    # Each job packs every candidate and keeps a gradient for it, so wide softmaxes get few jobs.
    room = max(1, _CANDIDATES_A_THREAD // softmax.candidates.shape[1])
    jobs = threads * min(SHARES_A_THREAD, room)
    parts = max(1, min(jobs // groups, -(-run // contrast.MOST_ANCHORS)))
    firsts = np.arange(groups)[:, None] * run
    cuts = firsts + np.minimum(run, n - firsts) * np.arange(parts + 1) // parts
    group = np.repeat(np.arange(groups), parts)
    rows = np.stack([cuts[:, :-1].ravel(), cuts[:, 1:].ravel(), group], axis=1)
    return rows[rows[:, 0] < rows[:, 1]]
