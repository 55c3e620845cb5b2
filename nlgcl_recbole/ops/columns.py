"""A process's share of the columns of every table, and the ways back to whole rows.

Propagation and the optimiser treat each column apart, so they need nothing from here.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nlgcl_recbole.group import ALONE, Group

# Sparse products take this many columns at once.
_STRIP = 8
# Waits for an exchange that is under way, and gives its result.
Later = Callable[[], Tensor]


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
            sent = block.repeat(sum(takers), 1)
            out[low : low + size] = self.to_rows(sent, [len(block) * takes for takes in takers])()
        return out

    def rows_a_round(self, device: torch.device) -> int:
        """To exchange at once: few enough to stay in a CPU's cache."""
        return max(1, (1 << (20 if device.type == "cpu" else 25)) // self.width)

    def to_rows(self, sent: Tensor, counts: Sequence[int]) -> Later:
        """`sent` holds `counts[n]` rows for process `n`. This one gets its own, made whole."""
        n_rows = counts[self.group.rank]
        due, received = (
            [n_rows * width for width in self.widths],
            sent.new_empty(n_rows * self.width),
        )
        wait = self.group.exchange(
            sent.view(-1), [n * sent.shape[1] for n in counts], received, due
        )

        def rows() -> Tensor:
            wait()
            pieces = zip(received.split(due), self.widths, strict=True)
            return torch.cat([piece.view(-1, width) for piece, width in pieces], 1)

        return rows

    def to_columns(self, parts: Sequence[Tensor], counts: Sequence[int]) -> Later:
        """The reverse of `to_rows`, for the rows of `parts` in turn."""
        sizes, own = (
            [counts[self.group.rank] * w for w in self.widths],
            self.widths[self.group.rank],
        )
        sent, received = parts[0].new_empty(sum(sizes)), parts[0].new_empty(sum(counts), own)
        for piece, share, width in zip(sent.split(sizes), self.shares, self.widths, strict=True):
            torch.cat([part[:, share] for part in parts], out=piece.view(-1, width))
        wait = self.group.exchange(sent, sizes, received.view(-1), [n * own for n in counts])

        def columns() -> Tensor:
            wait()
            return received

        return columns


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
