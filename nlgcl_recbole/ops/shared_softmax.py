"""A contrast's softmaxes, where each process holds only some columns of the rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, cycle, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from nlgcl_recbole.ops.columns import Columns
from nlgcl_recbole.ops.interface import Softmax


class Kernels(NamedTuple):
    """A back end's part. Its `rows` may have spare columns, which hold zeros."""

    # `(table, ids, rows)`: sets `rows` to `table[ids]`, or adds them to it.
    take: Callable[[Tensor, Tensor, Tensor], object]
    add: Callable[[Tensor, Tensor, Tensor], object]
    # `(rows, softmax)`: the sum of its log-partitions, and the gradient in `rows`. Those are
    # `[processes, anchors + candidates, columns]`, since joining them would cost a pass.
    log_partitions: Callable[[Tensor, Softmax], tuple[Tensor | float, Tensor]]


class _Travelling(NamedTuple):
    rows: Tensor
    wait: Callable[[], object]

    def arrived(self) -> Tensor:
        self.wait()
        return self.rows


def renumbered(softmax: Softmax) -> Softmax:
    """Over a table that holds its anchors, and then its candidates."""
    places = torch.arange(_n_rows(softmax), device=softmax.anchors.device)
    anchors, candidates = places.tensor_split([len(softmax.anchors)])
    return softmax._replace(anchors=anchors, candidates=candidates.view_as(softmax.candidates))


@torch.no_grad()
def shared_log_partitions(
    columns: Columns,
    tables: Sequence[Tensor],
    softmaxes: Sequence[Softmax],
    kernels: Kernels,
    grads: Sequence[Tensor],
) -> Tensor:
    """Each process takes a share of the anchors, and gets whole rows of them and their candidates.

    It gives that share's value, and adds all shares' gradients to `grads`, in its own columns.
    A dot product takes columns in any order, so its own come last, and are never sent.
    """
    x, group, width = tables[0], columns.group, max(columns.widths)
    others = [rank for rank in range(group.size) if rank != group.rank]
    new = x.new_empty if x.shape[1] == width else x.new_zeros

    def sizes(pieces: Sequence[Softmax]) -> list[list[int]]:
        """By rank: the numbers in their rows of our columns, and in our rows of theirs."""
        sides = pieces, [pieces[group.rank]] * group.size
        return [[_n_rows(one) * width * (n in others) for n, one in enumerate(s)] for s in sides]

    def fetch(pieces: Sequence[Softmax]) -> _Travelling:
        (theirs, ours), own = sizes(pieces), pieces[group.rank]
        sent, rows = new(sum(theirs) // width, width), new(group.size, _n_rows(own), width)
        _move(kernels.take, tables, [pieces[rank] for rank in others], sent)
        wait = group.exchange(sent.view(-1), theirs, rows[:-1].view(-1), ours)
        _move(kernels.take, tables, [own], rows[-1])
        return _Travelling(rows, wait)

    def send_back(pieces: Sequence[Softmax], grad: Tensor) -> _Travelling:
        theirs, ours = sizes(pieces)
        received = x.new_empty(sum(theirs) // width, width)
        wait = group.exchange(grad[:-1].view(-1), ours, received.view(-1), theirs)
        _move(kernels.add, grads, [pieces[group.rank]], grad[-1])
        return _Travelling(received, wait)

    def add(pieces: Sequence[Softmax], back: _Travelling) -> None:
        _move(kernels.add, grads, [pieces[rank] for rank in others], back.arrived())

    # While a round is computed, the next one's rows and the last one's gradients travel.
    value, rounds = x.new_zeros(()), [*_rounds(columns, softmaxes, x.device)]
    coming, returning = [*map(fetch, rounds[:1])], []
    for number, pieces in enumerate(rounds):
        coming += map(fetch, rounds[number + 1 : number + 2])
        own, rows = pieces[group.rank], coming.pop(0).arrived()
        part, grad = kernels.log_partitions(rows, own) if len(own.anchors) else (0.0, rows)
        value += part
        returning.append((pieces, send_back(pieces, grad)))
        if number:
            add(*returning.pop(0))
    for last in returning:
        add(*last)
    return value


def _n_rows(piece: Softmax) -> int:
    return len(piece.anchors) + piece.candidates.numel()


def _move(
    kernel: Callable[..., object], tables: Sequence[Tensor], pieces: Sequence[Softmax], rows: Tensor
) -> None:
    """`rows` has each piece's anchors of the first table, and then its candidates of the second."""
    wanted = [ids.ravel() for piece in pieces for ids in (piece.anchors, piece.candidates)]
    for table, ids, own in zip(cycle(tables), wanted, rows.split([*map(len, wanted)])):
        kernel(table, ids, own)


def _rounds(
    columns: Columns, softmaxes: Sequence[Softmax], device: torch.device
) -> Iterator[list[Softmax]]:
    """Each round has a piece of a softmax for each process. A piece may be empty."""
    size = columns.group.size
    for softmax in softmaxes:
        (anchors, weights), (_, _, candidates, counts) = softmax.runs(), softmax
        if len(anchors) == 1:
            # All meet the same candidates, so the one run is cut into several.
            cut = Softmax(*softmax[:2], candidates[:1].expand(size, -1))
            (anchors, weights), candidates = cut.runs(), cut.candidates
            counts = None if counts is None else counts[:1].expand(size, -1)
        rows_a_run = anchors.shape[1] + candidates.shape[1]
        runs_a_piece = max(1, columns.rows_a_round(device) // rows_a_run)
        n_pieces = -(-len(anchors) // (runs_a_piece * size)) * size
        sizes = ((len(anchors) + n) // n_pieces for n in range(n_pieces))
        pieces = [
            Softmax(
                anchors[low:high].ravel(),
                weights[low:high].ravel(),
                candidates[low:high],
                None if counts is None else counts[low:high],
            )
            for low, high in pairwise(accumulate(sizes, initial=0))
        ]
        yield from (pieces[first : first + size] for first in range(0, n_pieces, size))
