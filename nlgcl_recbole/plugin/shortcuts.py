"""Quicker ways to the same numbers, beneath the unchanged code of RecBole's models on a CPU.

Each shortcut takes the arguments of the torch function that it stands in for, and returns `None`
for a call that it does not know, which torch then makes as usual.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from nlgcl_recbole.ops.numba.backend import NumbaOps
from nlgcl_recbole.ops.numba.runtime import Buffers
from nlgcl_recbole.ops.numba.sparse import Csr, group_by_row
from nlgcl_recbole.plugin.deferred_scores import deferred_product

_DENSE_PRODUCTS = torch.mm, torch.matmul, Tensor.mm, Tensor.matmul, Tensor.__matmul__
# Torch's pool spins between its operations, so a short product is done before a helper has a core.
_ENTRIES_A_THREAD = 1 << 18


def _is_table(x: Any) -> bool:
    """What the kernels take: a plain dense matrix of floats on the CPU."""
    return (
        type(x) in (Tensor, torch.nn.Parameter)
        and x.layout == torch.strided
        and x.dtype in (torch.float32, torch.float64)
        and x.is_cpu
        and x.dim() == 2
        and x.numel() > 0
    )


def _within(ids: np.ndarray, size: int) -> bool:
    """The kernels check no bounds."""
    return len(ids) > 0 and ids.min() >= 0 and ids.max() < size


class _Kernels:
    """Our kernels, on as many threads as a product is worth."""

    def __init__(self, threads: int) -> None:
        self._threads, self._ops = threads, cache(NumbaOps)

    def product(self, matrix: Csr, x: Tensor) -> Tensor:
        ops = self._ops(max(1, min(self._threads, len(matrix.weights) // _ENTRIES_A_THREAD)))
        rows, array = np.arange(len(matrix.indptr) - 1), x.detach().contiguous().numpy()
        return torch.from_numpy(ops.at_rows(matrix, rows, matrix.indptr, array))


class _Matrix:
    """A copy of a sparse matrix's entries, sorted into rows when it is first multiplied."""

    def __init__(
        self, kernels: _Kernels, shape: tuple[int, ...], places: np.ndarray, values: np.ndarray
    ) -> None:
        self.kernels, self.shape, self.places, self.values = kernels, shape, places, values

    @cached_property
    def transposed(self) -> "_Matrix":
        return _Matrix(self.kernels, self.shape[::-1], self.places[::-1], self.values)

    @cached_property
    def csr(self) -> Csr:
        return group_by_row(self.shape[0], self.places[0], self.places[1], self.values)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: _Matrix, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.kernels.product(matrix.csr, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, _Product.apply(ctx.matrix.transposed, grad)


class _Rows(torch.autograd.Function):
    """`table[ids]`, whose gradient is a sparse product."""

    @staticmethod
    def forward(ctx: Any, kernels: _Kernels, table: Tensor, ids: Tensor) -> Tensor:
        places = np.stack([ids.numpy(), np.arange(len(ids))])
        ones = torch.ones(len(ids), dtype=table.dtype).numpy()
        ctx.matrix = _Matrix(kernels, (len(table), len(ids)), places, ones)
        return table.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, None]:
        return None, _Product.apply(ctx.matrix, grad), None


class Shortcuts(TorchFunctionMode):
    """It acts within its `with` block, on that thread alone."""

    def __init__(self, threads: int) -> None:
        super().__init__()
        self._kernels, self._buffers = _Kernels(threads), Buffers()
        self._matrices = WeakIdKeyDictionary()
        self._shortcuts: dict[Any, Callable[..., Tensor | None]] = {
            **dict.fromkeys(_DENSE_PRODUCTS, self._product),
            **dict.fromkeys((torch.sparse.mm, torch.spmm), self._sparse_product),
            Tensor.__getitem__: self._index,
            torch.nn.functional.embedding: self._embedding,
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        shortcut, kwargs = self._shortcuts.get(func), kwargs or {}
        result = shortcut(*args, **kwargs) if shortcut and len(args) == 2 else None
        return func(*args, **kwargs) if result is None else result

    def _product(self, left: Any, right: Any, **options: Any) -> Tensor | None:
        if not options and _is_table(left) and _is_table(right):
            return deferred_product(left, right, self._buffers)
        return self._sparse_product(left, right, **options)

    def _sparse_product(self, sparse: Any, x: Any, **options: Any) -> Tensor | None:
        if options or not _is_table(x) or type(sparse) is not Tensor or not sparse.is_sparse:
            return None
        form = sparse.sparse_dim(), sparse.shape[1:], sparse.dtype, sparse.device
        if sparse.requires_grad or form != (2, x.shape[:1], x.dtype, x.device):
            return None
        places, values = sparse._indices().numpy(), sparse._values().numpy()
        matrix = self._matrices.get(sparse)
        # Torch's version counter would miss a write to the arrays that the matrix was made from.
        if not (
            matrix
            and matrix.shape == sparse.shape
            and np.array_equal(matrix.values, values)
            and np.array_equal(matrix.places, places)
        ):
            if not all(map(_within, places, sparse.shape)):
                return None
            matrix = _Matrix(self._kernels, sparse.shape, places.copy(), values.copy())
            self._matrices[sparse] = matrix
        return _Product.apply(matrix, x)

    def _index(self, table: Any, ids: Any) -> Tensor | None:
        # The data loader indexes each column by a list, which NumPy reads faster than torch.
        if type(ids) is list and set(map(type, ids)) == {int}:
            return table[torch.from_numpy(np.fromiter(ids, np.int64, len(ids)))]
        is_ids = type(ids) is Tensor and (ids.dtype, ids.dim(), ids.is_cpu) == (torch.long, 1, True)
        if is_ids and _is_table(table) and _within(ids.numpy(), len(table)):
            return _Rows.apply(self._kernels, table, ids)
        return None

    def _embedding(self, ids: Any, table: Any, **options: Any) -> Tensor | None:
        # It counts only beside `max_norm`.
        options.pop("norm_type", None)
        is_plain = all(value is None or value is False for value in options.values())
        return self._index(table, ids) if is_plain else None
