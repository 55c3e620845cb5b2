"""A contrast's softmaxes, where each process holds only some columns of the rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, cycle, pairwise

import torch
from torch import Tensor

from nlgcl_recbole.ops.columns import Columns, Later
from nlgcl_recbole.ops.interface import Softmax

# From whole rows `x` and `y` and a softmax over them: its log-partitions' sum, and both gradients.
LogPartitions = Callable[[Tensor, Tensor, Softmax], Sequence[Tensor]]
# From a table, some of its ids, and a row for each of those.
RowMover = Callable[[Tensor, Tensor, Tensor], object]


@torch.no_grad()
def shared_log_partitions(
    columns: Columns,
    tables: Sequence[Tensor],
    softmaxes: Sequence[Softmax],
    of_whole_rows: LogPartitions,
    grads: Sequence[Tensor],
    take: RowMover = lambda table, ids, out: torch.index_select(table, 0, ids, out=out),
    add_at: RowMover = lambda table, ids, rows: table.index_add_(0, ids, rows),
) -> Tensor:
    """Each process takes a share of the anchors, and gets whole rows of them and their candidates.

    It gives that share's value, and adds all shares' gradients to `grads`, in its own columns.
    """
    x, rank = tables[0], columns.group.rank
    value, rounds = x.new_zeros(()), [*_rounds(columns, softmaxes, x.device)]

    def fetch(pieces: Sequence[Softmax]) -> Later:
        wanted = _wanted(pieces)
        sent = x.new_empty(sum(map(len, wanted)), x.shape[1])
        for table, ids, out in zip(cycle(tables), wanted, sent.split([*map(len, wanted)])):
            take(table, ids, out)
        return columns.to_rows(sent, _counts(pieces))

    def add(pieces: Sequence[Softmax], returning: Later) -> None:
        wanted = _wanted(pieces)
        for grad, ids, rows in zip(cycle(grads), wanted, returning().split([*map(len, wanted)])):
            add_at(grad, ids, rows)

    # While a round is computed, the next one's rows and the last one's gradients travel.
    coming, returning = [*map(fetch, rounds[:1])], []
    for number, pieces in enumerate(rounds):
        coming += map(fetch, rounds[number + 1 : number + 2])
        own, parts = pieces[rank], [rows := coming.pop(0)()]
        if n_anchors := len(own.anchors):
            anchors, candidates = rows[:n_anchors], rows[n_anchors:]
            places = [torch.arange(len(side), device=x.device) for side in (anchors, candidates)]
            local = own._replace(anchors=places[0], candidates=places[1].view_as(own.candidates))
            part, *parts = of_whole_rows(anchors, candidates, local)
            value += part
        returning.append((pieces, columns.to_columns(parts, _counts(pieces))))
        if number:
            add(*returning.pop(0))
    for last in returning:
        add(*last)
    return value


def _wanted(pieces: Sequence[Softmax]) -> list[Tensor]:
    """For each process in turn: its rows of the first table, and then those of the second."""
    return [ids.ravel() for piece in pieces for ids in (piece.anchors, piece.candidates)]


def _counts(pieces: Sequence[Softmax]) -> list[int]:
    return [len(piece.anchors) + piece.candidates.numel() for piece in pieces]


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
