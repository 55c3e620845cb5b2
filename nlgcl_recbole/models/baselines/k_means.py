"""Euclidean k-means for NCL. faiss has one, but its OpenMP library clashes with torch's."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nlgcl_recbole.ops.interface import Ops


def k_means(ops: Ops, rows: Tensor, count: int, steps: int) -> tuple[Tensor, Tensor]:
    """The centres after `steps` of Lloyd's, and each row's nearest. They start at random rows."""
    points, places = rows.detach().float().cpu().numpy(), np.arange(len(rows))
    centres = points[torch.randperm(len(points))[:count].numpy()]
    # The nearest centre has the highest x · c − ‖c‖² / 2, which the back end's top-k can find.
    queries = np.pad(points, ((0, 0), (0, 1)), constant_values=1)
    no_mask, every_centre = sp.csr_array((len(points), count), dtype=bool), np.ones(count, bool)

    def nearest() -> np.ndarray:
        keys = np.c_[centres, np.square(centres).sum(1) / -2]
        ranker = ops.ranker(rows.device, keys, every_centre)
        return ranker.top_k(queries, no_mask, places, 1)[0][:, 0]

    for _ in range(steps):
        members = sp.csr_array((queries[:, -1], (nearest(), places)), (count, len(points)))
        sums = members @ queries
        # A centre with no rows stays where it is.
        np.divide(sums[:, :-1], sums[:, -1:], out=centres, where=sums[:, -1:] > 0)
    return torch.from_numpy(centres), torch.from_numpy(nearest())
