"""The smooth start: tables that already reflect the graph's communities."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nlgcl_recbole.models.base import GeneralGraphRecommender

# The length of the direction that carries popularity, beside rows of length 1.
_POPULARITY = 0.3


@torch.no_grad()
def add_smooth_start(model: GeneralGraphRecommender, strength: float, rounds: int) -> None:
    def start() -> tuple[tuple[Tensor, Tensor], Tensor]:
        return _smooth_rows(model, rounds), torch.get_rng_state()

    # With the random state in the key, and restored, a shared start changes no result.
    key = rounds, model.tables[0].shape, model.backend, torch.get_rng_state().numpy().tobytes()
    rows, state = model.graph.cached(key, start) if model.is_graph_shared else start()
    torch.set_rng_state(state)
    for table, side in zip(model.tables, rows, strict=True):
        table.add_(side, alpha=strength)


def _smooth_rows(model: GeneralGraphRecommender, rounds: int) -> tuple[Tensor, Tensor]:
    """Unit rows of noise that has crossed the graph and back `rounds` times.

    This is a subspace iteration. Run to its end, it would keep only `d` singular vectors; stopped
    early, it keeps a trace of many more.
    """
    like, graph = model.tables[0], model.plain_graph()
    root_degree = graph.degrees(like).sqrt()
    is_item = torch.arange(graph.n_nodes, device=like.device) >= graph.n_users
    # Each side's top singular vector only encodes degree, and would swamp the rest.
    top = normalize(torch.stack([root_degree * is_item, root_degree * ~is_item], 1), dim=0)
    x = torch.randn(graph.n_nodes, like.shape[1]).to(like).mul_(is_item[:, None])
    for _ in range(2 * rounds + 1):
        items = x
        x = model.ops.product(graph, x)
        x = _orthonormal(x.addmm_(top, top.T @ x, alpha=-1))
    # Learning popularity from nothing makes validation dip for the first epochs on dense data.
    direction = _POPULARITY * normalize(torch.randn(like.shape[1]), dim=0).to(like)
    fame = root_degree[graph.n_users :, None].square().log1p()
    users = normalize(x[: graph.n_users]) + direction
    items = normalize(items[graph.n_users :]) + direction * (fame - fame.mean())
    return users, items


def _orthonormal(x: Tensor) -> Tensor:
    """The nearest orthonormal columns. The floor serves graphs with fewer nodes than columns."""
    values, vectors = torch.linalg.eigh((x.T @ x).cpu().double())
    return x @ (vectors / values.clamp(min=1e-6 * values[-1] + 1e-30).sqrt() @ vectors.T).to(x)
