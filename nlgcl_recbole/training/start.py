"""The smooth start: tables that already reflect the graph's communities."""

import torch
from torch.nn.functional import normalize

from nlgcl_recbole.models import GeneralGraphRecommender

_ROUNDS, _STEPS_A_ROUND = 3, 4


@torch.no_grad()
def add_smooth_start(model: GeneralGraphRecommender, strength: float) -> None:
    """Add `strength` × unit rows of noise that `(I + Â) / 2` has smoothed: a subspace iteration."""
    like, graph = model.tables[0], model.graph
    degree = torch.from_numpy(graph.degree).to(like)[:, None]
    # The top eigenvector only encodes degree, and would swamp the rest.
    top = normalize(degree.sqrt(), dim=0)
    x = torch.randn(graph.n_nodes, like.shape[1]).to(like).mul_(degree > 0)
    for _ in range(_ROUNDS):
        for _ in range(_STEPS_A_ROUND):
            x = model.ops.propagate(graph, [x], 1).mean
        x.addmm_(top, top.T @ x, alpha=-1)
        # Orthonormal columns. The floor serves graphs with fewer nodes than columns.
        values, vectors = torch.linalg.eigh((x.T @ x).cpu().double())
        x = x @ (vectors / values.clamp(min=1e-6 * values[-1] + 1e-30).sqrt() @ vectors.T).to(x)
    parts = normalize(x).split([graph.n_users, graph.n_items])
    for table, part in zip(model.tables, parts, strict=True):
        table.add_(part, alpha=strength)
