"""A batch of triples, its distinct nodes, and draws from them."""

from typing import NamedTuple

import torch
from torch import Tensor

from nlgcl_recbole.ops import devices


class Batch(NamedTuple):
    """`users`, `items` and `negatives` index `nodes`, which is `None` for all of the graph."""

    nodes: Tensor | None
    users: Tensor
    items: Tensor
    negatives: Tensor

    @property
    def size(self) -> int:
        return len(self.users)

    def compact(self, n_nodes: int) -> "Batch":
        """The same triples over only the nodes that they use."""
        columns = self.users, self.items, self.negatives
        used = torch.zeros(n_nodes, dtype=torch.bool, device=self.users.device)
        for column in columns:
            used.index_fill_(0, column, True)
        slot = used.cumsum(0) - 1
        return Batch(used.nonzero()[:, 0], *(slot.index_select(0, column) for column in columns))


def distinct(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Sorted distinct ids and their counts; counting is faster than `torch.unique`'s sort."""
    counts = torch.bincount(ids)
    present = counts.nonzero()[:, 0]
    return present, counts.index_select(0, present)


def tally(ids: Tensor, n_rows: int, most: int) -> tuple[Tensor, Tensor]:
    """As `distinct`, for at most `most` distinct ids below `n_rows`.

    On a GPU there are always as many as there could be: the rest are other ids, with a count of 0.
    """
    if devices.is_cpu(ids.device):
        return distinct(ids)
    # Two short sorts take a fraction of the launches of `index_add_` and `topk`.
    every = torch.arange(n_rows + 1, dtype=torch.int32, device=ids.device)
    counts = torch.searchsorted(ids.int().sort().values, every).diff()
    present = (counts == 0).byte().argsort(stable=True)[: min(len(ids), most)]
    return present, counts.index_select(0, present)


def focused(scores: Tensor, focus: float) -> Tensor:
    """Each pair's share of a mean, in which the pairs that the model finds unlikely count less."""
    spread = scores.std(correction=0).clamp(min=1e-12)
    weights = (focus * (scores - scores.mean()) / spread).sigmoid()
    return weights / weights.sum()


def draw(pool: Tensor, n_anchors: int, n_candidates: int, anchors_per_draw: int) -> Tensor:
    """Uniform draws from `pool`, with replacement: a row for each run of anchors."""
    runs = -(-n_anchors // anchors_per_draw)
    return pool.take(torch.randint(len(pool), (runs, n_candidates), device=pool.device))
