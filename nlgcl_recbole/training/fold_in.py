"""What lets a saved model serve users whom it never saw."""

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, cg

from nlgcl_recbole.models import GeneralGraphRecommender

_RIDGE, _ITERATIONS = 0.3, 4


@torch.no_grad()
def fold_in_table(model: GeneralGraphRecommender) -> np.ndarray:
    """Rows `F` such that `Σ_{i∈S} F_i / √|S|` is near the vector of a user with the items `S`.

    Propagation passes `Σ_{l<L} eˡ_i / ((L + 1) √d_i)` from an item to its users. A ridge
    regression on the trained users then makes up for a newcomer's missing `e⁰`.
    """
    graph, n_users = model.graph, model.n_users
    layers = model.propagate().layers
    passed = torch.stack([layer[n_users:] for layer in layers[:-1]]).sum(0) / len(layers)
    # What the users' own rows add to their vectors, as seen from the items.
    wanted = (layers[1][n_users:] / len(layers)).cpu().numpy().ravel()
    del layers
    degree = torch.from_numpy(graph.degree[n_users:, None]).to(passed)
    no_users, ridge = torch.zeros_like(model.tables[0]), _RIDGE / degree.clamp(min=1)

    def normal_product(flat: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(flat).to(passed).view_as(passed)
        there_and_back = model.ops.propagate(graph, [no_users, rows], 2).layers[2][n_users:]
        return (there_and_back + ridge * rows).cpu().numpy().ravel()

    system = LinearOperator((passed.numel(),) * 2, normal_product, dtype=np.float32)
    correction, _ = cg(system, wanted, maxiter=_ITERATIONS)
    rows = passed + torch.from_numpy(correction).to(passed).view_as(passed)
    return torch.where(degree > 0, rows / degree.sqrt(), 0).float().cpu().numpy()
