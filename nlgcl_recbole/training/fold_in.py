"""What lets a saved model serve users whom it never saw."""

from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor

from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.ops.interface import Ops

_RIDGE = 0.3
_ITERATIONS_FROM_A_GUESS, _ITERATIONS_FROM_NOTHING = 4, 10


@torch.no_grad()
def fold_in_table(ops: Ops, graph: Graph, users: Tensor, passed: Tensor | None) -> np.ndarray:
    """Rows `F` such that `Σ_{i∈S} F_i / √|S|` is near the vector of a user with the items `S`.

    It is a ridge regression on the trained `users`. Where propagation is known to pass the row
    `passed[i] / √d_i` from an item to its users, only the rest is fitted.
    """
    no_items = users.new_zeros(graph.n_items, users.shape[1])
    iterations = _ITERATIONS_FROM_NOTHING if passed is None else _ITERATIONS_FROM_A_GUESS
    passed = no_items if passed is None else passed
    degree = graph.degrees(users)[graph.n_users :, None]
    ridge = _RIDGE / degree.clamp(min=1)

    to_users, to_items = (partial(ops.across, graph, to_users=way) for way in (True, False))

    def normal_product(flat: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(flat).to(users).view_as(no_items)
        return (to_items(to_users(rows)) + ridge * rows).cpu().numpy().ravel()

    wanted = to_items(users - to_users(passed)).cpu().numpy().ravel()
    system = LinearOperator((passed.numel(),) * 2, normal_product, dtype=np.float32)
    correction, _ = cg(system, wanted, maxiter=iterations)
    rows = passed + torch.from_numpy(correction).to(passed).view_as(passed)
    rows = ops.columns.whole(torch.where(degree > 0, rows / degree.sqrt(), 0))
    return rows.float().cpu().numpy()
