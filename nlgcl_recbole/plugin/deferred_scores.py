"""The denominator of a contrastive loss, `exp(a @ b.T / t).sum(1)`, as one operation.

Written out, it makes five arrays of batch × candidates in a step. So a large product is put off
until its use is known: that sum takes one array, and any other use gets the plain product.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_map_only

from nlgcl_recbole.ops.numba.runtime import Buffers

# With fewer scores than this, the plain way is as quick.
FEWEST_SCORES = 1 << 18
# Few enough to stay in cache from the product to the sum.
_SCORES_A_TILE = 1 << 21
_DIVISIONS = torch.div, Tensor.div, Tensor.__truediv__


def deferred_product(left: Tensor, right: Tensor, buffers: Buffers) -> Tensor | None:
    """`left @ right`, if it may be the start of such a sum."""
    fits = (left.shape[1], left.dtype) == (len(right), right.dtype)
    is_large = len(left) * right.shape[1] >= FEWEST_SCORES and len(right) < right.shape[1]
    if not (fits and is_large and left.requires_grad and torch.is_grad_enabled()):
        return None
    # Copies, since the caller may overwrite either before the product is made.
    return _Deferred.of(left.clone(), right.clone(), buffers)


class _Deferred(Tensor):
    """`left @ right`, over `temperature` if there is one, and then its `exp` if `is_raised`."""

    factors: tuple[Tensor, Tensor, Buffers]
    temperature: float | None
    is_raised: bool
    made: Tensor | None

    @classmethod
    def of(cls, *factors: Any, temperature: float | None = None, is_raised: bool = False) -> Tensor:
        left, right, _ = factors
        # NaN, so that code that reads it behind torch's back cannot go unnoticed.
        new = left.new_full((), torch.nan).expand(len(left), right.shape[1]).as_subclass(cls)
        new.factors, new.temperature, new.is_raised = factors, temperature, is_raised
        new.made = None
        return new

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Once made, it may have been changed in place.
        if args and isinstance(args[0], cls) and args[0].made is None and torch.is_grad_enabled():
            result = args[0]._continued(func, args[1:], kwargs)
            if result is not None:
                return result
        args, kwargs = tree_map_only(cls, cls._plain, (args, kwargs))
        return func(*args, **kwargs)

    def _continued(self, func: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor | None:
        given = [*args, *kwargs.values()]
        is_number = len(given) == 1 and isinstance(given[0], int | float)
        if self.is_raised:
            if func in (torch.sum, Tensor.sum) and is_number and given[0] in (1, -1):
                left, right, buffers = self.factors
                return _SumOfExp.apply(left / (self.temperature or 1), right, buffers)
        elif func in (torch.exp, Tensor.exp) and not given:
            return self.of(*self.factors, temperature=self.temperature, is_raised=True)
        elif func in _DIVISIONS and is_number and given[0] and self.temperature is None:
            return self.of(*self.factors, temperature=given[0])
        return None

    @torch.enable_grad()
    def _plain(self) -> Tensor:
        if self.made is None:
            left, right, _ = self.factors
            scores = left @ right
            scores = scores / self.temperature if self.temperature else scores
            self.made = scores.exp() if self.is_raised else scores
        return self.made


class _SumOfExp(torch.autograd.Function):
    """`exp(left @ right).sum(1)`. A batch repeats its users and items, and each is scored once."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, buffers: Buffers) -> Tensor:
        array = left.detach().contiguous().numpy()
        whole_rows = array.view(f"V{array[0].nbytes}").ravel()
        _, first, place = np.unique(whole_rows, return_index=True, return_inverse=True)
        distinct, slots = torch.from_numpy(array[first]), torch.from_numpy(place)
        raised = torch.from_numpy(buffers.empty((len(first), right.shape[1]), array.dtype))
        size = max(1, _SCORES_A_TILE // right.shape[1])
        sums = [
            torch.mm(rows, right, out=tile).exp_().sum(1)
            for rows, tile in zip(distinct.split(size), raised.split(size), strict=True)
        ]
        ctx.save_for_backward(distinct, slots, right, raised)
        return torch.cat(sums)[slots]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        distinct, slots, right, raised = ctx.saved_tensors
        left_grad, right_grad = (raised @ right.T).index_select(0, slots) * grad[:, None], None
        if ctx.needs_input_grad[1]:
            weights = grad.new_zeros(len(distinct)).index_add_(0, slots, grad)
            right_grad = (raised.T @ (distinct * weights[:, None])).T
        return left_grad, right_grad, None
