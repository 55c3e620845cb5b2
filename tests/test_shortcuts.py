"""What runs beneath RecBole's own models, against plain torch."""

from contextlib import nullcontext

import pytest
import torch
from torch.nn.functional import embedding

from helpers import clicks, prepared
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.plugin import deferred_scores
from nlgcl_recbole.plugin.shortcuts import Shortcuts
from nlgcl_recbole.training.isolation import isolated

IDS = torch.tensor([3, 0, 3, 5, 3])


@pytest.fixture(autouse=True)
def _small_products_count(monkeypatch):
    monkeypatch.setattr(deferred_scores, "FEWEST_SCORES", 1)
    monkeypatch.setattr(deferred_scores, "_SCORES_A_TILE", 20)


def made_by(tensor):
    """The names of the operations in a tensor's history."""
    nodes, seen = [tensor.grad_fn], set()
    while nodes:
        if (node := nodes.pop()) and node not in seen:
            seen.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
    return {node.name().removesuffix("Backward") for node in seen}


def matrix(values):
    """Not square, out of order, with a repeated entry and an empty row."""
    return torch.sparse_coo_tensor(
        [[3, 0, 3, 1], [8, 2, 8, 0]], values, (4, 9), check_invariants=True
    )


def changed_between_products(x):
    sparse = matrix([1.0, 2, 3, 4])
    # Writes through these leave torch's version counter as it is.
    places, values = sparse._indices().numpy(), sparse._values().numpy()
    first = torch.sparse.mm(sparse, x)
    values[1] = 7
    second = torch.sparse.mm(sparse, x).detach()
    places[0, 1] = 2
    third = torch.sparse.mm(sparse, x).detach()
    # Torch's own gradient would read the changed matrix.
    places[0, 1], values[1] = 0, 2
    return first + 2 * second + 3 * third


def masked_in_place(x):
    scores = x[IDS] @ x.T
    scores[:, 0] = -torch.inf
    return scores.exp().sum(1)


def factor_overwritten(x):
    other = x.detach().clone()
    scores = (x @ other.T).exp()
    other.zero_()
    return scores.sum(1).detach() * x.sum()


def first_read_without_gradients(x):
    scores = x @ x.T / 2
    with torch.no_grad():
        top = scores.max()
    return scores - top


CASES = {
    "sparse": (lambda x: matrix([1.0, 2, 3, 4]) @ x, {"_Product"}),
    "sparse that changes": (changed_between_products, {"_Product"}),
    "sparse that learns": (lambda x: torch.sparse.mm(matrix(x[:4, 0]), x), set()),
    "rows": (lambda x: x[IDS], {"_Rows"}),
    "rows from the end": (lambda x: x[IDS - 1], set()),
    "rows by a list": (lambda x: x[[2, -1, 2]] + x[[True] + [False] * 8], set()),
    "embedding": (lambda x: embedding(IDS, x), {"_Rows"}),
    "embedding with padding": (lambda x: embedding(IDS, x, padding_idx=0), set()),
    "denominator": (lambda x: torch.exp(x[IDS] @ x.T / 0.5).sum(dim=1), {"_Rows", "_SumOfExp"}),
    "fixed candidates": (lambda x: x.mm(x.detach().T).exp().sum(-1), {"_SumOfExp"}),
    "other axis": (lambda x: (x[:5] @ x.T / 2).exp().sum(0), set()),
    "kept axis": (lambda x: (x @ x.T).exp().sum(1, keepdim=True), set()),
    "divided twice": (lambda x: (x @ x.T / 2 / 3).exp().sum(1), set()),
    "in a list": (lambda x: torch.cat([x @ x.T, x], dim=1), set()),
    "masked in place": (masked_in_place, {"_Rows"}),
    "factor overwritten": (factor_overwritten, set()),
    "first read without gradients": (first_read_without_gradients, set()),
}


@pytest.mark.parametrize(("function", "taken"), CASES.values(), ids=CASES)
def test_values_and_gradients_are_torchs(function, taken):
    def outcome(mode):
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(9, 3, generator=generator).requires_grad_()
        with mode:
            y = function(x)
            (y * torch.randn(y.shape, generator=generator)).sum().backward()
        return y, x.grad

    quick = outcome(Shortcuts(2))
    torch.testing.assert_close(quick, outcome(nullcontext()), rtol=1e-4, atol=1e-5)
    assert made_by(quick[0]) & {"_Product", "_Rows", "_SumOfExp"} == taken


def test_an_index_out_of_range_raises_as_in_torch():
    x, sparse = torch.ones(9, 3), matrix([1.0, 2, 3, 4])
    sparse._indices()[1, 0] = 9
    with Shortcuts(1), pytest.raises(IndexError):
        x[IDS + 4]
    with Shortcuts(1), pytest.raises(RuntimeError, match="out of"):
        torch.sparse.mm(sparse, x)


@pytest.mark.parametrize("name", ["LightGCN", "SGL", "NCL"])
def test_training_takes_the_shortcuts_and_has_stock_losses_and_gradients(name, monkeypatch):
    # One row a tile would be slow.
    monkeypatch.setattr(deferred_scores, "_SCORES_A_TILE", 5000)
    own = {"warm_up_step": 0, "ssl_reg": 1e-3, "proto_reg": 1e-3} if name == "NCL" else {}
    config, split = prepared(clicks(), model=f"recbole:{name}", epochs=2, threads=1, **own)

    def outcome(fit):
        with isolated(config):
            trainer, losses = build_trainer(config, split.train), []
            # The trainer checks each step's loss.
            trainer.theirs._check_nan = losses.append
            fit(trainer)
        return losses, [weight.grad for weight in trainer.model.parameters()]

    ours = outcome(lambda trainer: trainer.fit(None))
    stock = outcome(lambda trainer: trainer.theirs.fit(trainer.loader, saved=False, verbose=False))
    torch.testing.assert_close(ours[0], stock[0])
    for grad, expected in zip(ours[1], stock[1], strict=True):
        assert (grad - expected).abs().max() < 1e-4 * expected.abs().max()
    taken = {"_Product", "_Rows"} | (set() if name == "LightGCN" else {"_SumOfExp"})
    assert taken <= made_by(ours[0][-1]) and not taken & made_by(stock[0][-1])
