"""A process's share of the columns of every table, and the ways back to whole rows.

Propagation and the optimiser treat each column apart, so they need nothing from here.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nlgcl_recbole.group import ALONE, Group

# Sparse products take this many columns at once.
_STRIP = 8


class Columns:
    """For one process they are all its own, and nothing is exchanged."""

    def __init__(self, width: int = 0, group: Group = ALONE) -> None:
        self.width, self.group, self.is_split = width, group, group.size > 1
        step = _STRIP if width >= _STRIP * group.size else 1
        cuts = [int(n * width / group.size / step + 0.5) * step for n in range(group.size)]
        self.shares = [slice(*ends) for ends in pairwise([*cuts, width])]
        self.widths = [share.stop - share.start for share in self.shares]
        self.start = cuts[group.rank]

    def own(self, whole: Tensor) -> Tensor:
        return whole[..., self.shares[self.group.rank]].contiguous() if self.is_split else whole

    def total(self, part: Tensor) -> Tensor:
        """From a sum over this process's columns to the sum over all."""
        return _Total.apply(part, self.group) if self.is_split else part

    def unit(self, x: Tensor) -> Tensor:
        """Each row, scaled so that the whole row has length 1."""
        if not self.is_split:
            return normalize(x)
        squares = _ForOwnColumns.apply(self.total(x.square().sum(1, keepdim=True)), self.group)
        return x * squares.clamp(min=1e-24).rsqrt()

    def whole(self, x: Tensor, only_first: bool = False) -> Tensor:
        """With every process's columns, and no gradient. With `only_first`, others get no rows."""
        if not self.is_split:
            return x
        takers = [not (only_first and rank) for rank in range(self.group.size)]
        is_taker = takers[self.group.rank]
        out = x.new_empty(len(x) * is_taker, self.width)
        size = self.rows_a_round(x.device)
        for low in range(0, len(x), size):
            block = x.detach()[low : low + size]
            sent, sizes = block.repeat(sum(takers), 1), [block.numel() * one for one in takers]
            due = [len(block) * is_taker * width for width in self.widths]
            self.group.exchange(sent.view(-1), sizes, received := x.new_empty(sum(due)), due)()
            pieces = zip(received.split(due), self.widths, strict=True)
            out[low : low + size] = torch.cat([part.view(-1, width) for part, width in pieces], 1)
        return out

    def rows_a_round(self, device: torch.device) -> int:
        """To exchange at once: few enough to stay in a CPU's cache."""
        return max(1, (1 << (20 if device.type == "cpu" else 25)) // self.width)


WHOLE = Columns()


class _Total(torch.autograd.Function):
    """Every process goes on alike from the sum, so each has its whole gradient already."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, group: Group) -> Tensor:
        group.add_up(total := part.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class _ForOwnColumns(torch.autograd.Function):
    """A value that each process applies to its own columns gets a gradient from all of them."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return value.view_as(value)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Total.apply(grad, ctx.group), None
