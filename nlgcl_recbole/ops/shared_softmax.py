"""A contrast's softmaxes, where each process holds only some columns of the rows."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from nlgcl_recbole.ops.columns import Columns
from nlgcl_recbole.ops.interface import Softmax

# From whole rows `x` and `y` and a softmax over them: its log-partitions' sum, and both gradients.
LogPartitions = Callable[[Tensor, Tensor, Softmax], Sequence[Tensor]]


@torch.no_grad()
def shared_log_partitions(
    columns: Columns,
    tables: Sequence[Tensor],
    softmaxes: Sequence[Softmax],
    of_whole_rows: LogPartitions,
    grads: Sequence[Tensor],
) -> Tensor:
    """Each process takes a share of the anchors, and gets whole rows of them and their candidates.

    It gives that share's value, and adds all shares' gradients to `grads`, in its own columns.
    """
    x, rank = tables[0], columns.group.rank
    value = x.new_zeros(())
    for shares in _rounds(columns, softmaxes, x.device):
        wanted = [ids.ravel() for share in shares for ids in (share.anchors, share.candidates)]
        sizes, own = [*map(len, wanted)], shares[rank]
        counts = [a + c for a, c in zip(sizes[::2], sizes[1::2], strict=True)]
        sent = x.new_empty(sum(sizes), x.shape[1])
        for n, piece in enumerate(sent.split(sizes)):
            torch.index_select(tables[n % 2], 0, wanted[n], out=piece)
        rows = columns.to_rows(sent, counts, x.new_empty(counts[rank], columns.width))

        parts: Sequence[Tensor] = [rows]
        if n_anchors := len(own.anchors):
            anchors, candidates = rows[:n_anchors], rows[n_anchors:]
            places = [torch.arange(len(r), device=x.device) for r in (anchors, candidates)]
            local = own._replace(anchors=places[0], candidates=places[1].view_as(own.candidates))
            part, *parts = of_whole_rows(anchors, candidates, local)
            value += part
        for n, piece in enumerate(columns.to_columns(parts, counts, sent).split(sizes)):
            grads[n % 2].index_add_(0, wanted[n], piece)
    return value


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
