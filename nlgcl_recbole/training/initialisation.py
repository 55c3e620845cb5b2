"""The smooth start: tables that already reflect the graph's communities."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.ops.columns import Columns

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
    like, graph, columns = model.tables[0], model.plain_graph(), model.ops.columns
    of_users, of_items = graph.degrees(like).sqrt()[:, None].split([graph.n_users, graph.n_items])
    # Rows for the users are drawn too, so that a seed gives the start that stored work had.
    x = columns.own(torch.randn(graph.n_nodes, columns.width)[graph.n_users :]).to(like)
    for hop in range(2 * rounds + 1):
        items, x = x, model.ops.across(graph, x, to_users=hop % 2 == 0)
        # Each side's top singular vector only encodes degree, and would swamp the rest.
        top = normalize(of_items if hop % 2 else of_users, dim=0)
        x = _orthonormal(x.addmm_(top, top.T @ x, alpha=-1), columns)
    # Learning popularity from nothing makes validation dip for the first epochs on dense data.
    direction = _POPULARITY * columns.own(normalize(torch.randn(columns.width), dim=0)).to(like)
    fame = of_items.square().log1p()
    return columns.unit(x) + direction, columns.unit(items) + direction * (fame - fame.mean())


def _orthonormal(x: Tensor, columns: Columns) -> Tensor:
    """The nearest orthonormal columns. The floor serves graphs with fewer nodes than columns."""
    whole = columns.whole(x)
    values, vectors = torch.linalg.eigh(columns.whole(whole.T @ x).cpu().double())
    turn = vectors / values.clamp(min=1e-6 * values[-1] + 1e-30).sqrt() @ vectors.T
    return whole @ columns.own(turn).to(x)
