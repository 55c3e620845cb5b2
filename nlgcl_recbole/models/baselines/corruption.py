"""Random thinning of the graph, for the baselines that train on one."""

import torch
from torch import Tensor
from torch.nn.functional import dropout

from nlgcl_recbole.ops.graph import Graph


def chosen(count: int, odds: Tensor) -> Tensor:
    """A mask of `count` places, drawn without replacement in proportion to `odds`."""
    waits = -torch.rand_like(odds).log() / odds
    places = waits.topk(count, largest=False, sorted=False).indices
    return torch.zeros_like(odds, dtype=torch.bool).index_fill_(0, places, True)


def thinned(graph: Graph, rate: float, odds: Tensor | None = None) -> Graph:
    """`⌊(1 − rate) · pairs⌋` of the pairs, mirrored and renormalised."""
    odds = torch.ones(graph.n_pairs) if odds is None else odds
    return graph.keeping(chosen(int((1 - rate) * graph.n_pairs), odds))


def dropped_entries(graph: Graph, rate: float, like: Tensor) -> Tensor | None:
    """The entries of `Â` under dropout, each direction drawn apart; `None` for all of them."""
    return dropout(graph.weights(like.dtype).to(like.device), rate) if rate else None
