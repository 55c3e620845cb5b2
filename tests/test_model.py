import json

import numpy as np
import pytest
import torch
from recbole.data.interaction import Interaction
from torch.testing import assert_close

import naive
import nlgcl_recbole as nl
from helpers import FIXTURES, clicks, loaded, needs_gnn
from nlgcl_recbole.data.dataset import InteractionsDataset
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.models import contrast_forms
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.settings.recbole_config import RecBoleConfig

OFFICIAL = json.loads((FIXTURES / "official-loss.json").read_text())
BACKENDS = ["numba", "torch", pytest.param("recbole_gnn", marks=needs_gnn)]


def tiny_model(edges=OFFICIAL["edges"], **settings):
    """The graph and the tables of official-loss.json, in float64."""
    tables = [torch.tensor(OFFICIAL[f"{s}_table"], dtype=torch.float64) for s in ("user", "item")]
    ids = ([str(code) for code in range(1, len(table))] for table in tables)
    config = RecBoleConfig(resolve({"embedding_size": 4, "device": "cpu"} | settings), nl.NLGCL)
    dataset = InteractionsDataset(config, Interactions(*ids, *np.array(edges).T))
    model = nl.NLGCL(config, dataset).double()
    named = dict(zip(("user_embedding.weight", "item_embedding.weight"), tables, strict=True))
    model.load_state_dict(model.state_dict() | named)
    return model


def interaction(triples):
    return Interaction(dict(zip(("user_id", "item_id", "neg_item_id"), triples.T, strict=True)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("case", OFFICIAL["cases"], ids=lambda case: case["settings"]["n_layers"])
def test_the_official_form_is_what_the_authors_code_computes(backend, case):
    model = tiny_model(preset="official", backend=backend, **case["settings"])
    parts = model.calculate_loss(interaction(torch.tensor(OFFICIAL["batch"])))
    sum(parts).backward()

    wanted = [case["bpr_loss"], case["weighted_reg_loss"], case["weighted_cl_loss"]]
    assert [part.item() for part in parts] == pytest.approx(wanted, abs=1e-7, rel=0)
    for side, table, final in zip(("user", "item"), model.tables, model.vectors(), strict=True):
        np.testing.assert_allclose(table.grad, case[f"{side}_table_grad"], atol=1e-10, rtol=0)
        np.testing.assert_allclose(final, case[f"final_{side}_embeddings"], atol=1e-10, rtol=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("form", ["exact", "sampled", "official"])
@pytest.mark.parametrize("scope", ["heterogeneous", "entire"])
@pytest.mark.parametrize(("layers", "groups"), [(1, 1), (2, 1), (3, 2), (3, 3)])
def test_every_form_follows_its_equations(backend, form, scope, layers, groups, monkeypatch):
    # Item 7 is left with no edges.
    edges = [edge for edge in OFFICIAL["edges"] if edge[1] != 7]
    triples = torch.tensor([[*edge, 1 + sum(edge) % 7] for edge in edges[2:] + edges[2:5]])
    model = tiny_model(
        edges,
        backend=backend,
        nl_form=form,
        nl_scope=scope,
        n_layers=layers,
        nl_groups=groups,
        nl_offset=int(layers - groups == 1 and scope == "entire"),
        nl_candidates=5,
        nl_anchors_per_draw=4,
        alpha=0.7,
        nl_focus=0.4 * layers - 0.4,
        item_exponent=0.3 if groups == 1 else 0.5,
        cl_temp=0.15,
        reg_weight=0.01,
        require_pow=layers == 3,
    )
    # Only a batch with fewer triples than the graph has nodes is compact.
    triples = triples[-9:] if groups == 1 else triples
    nodes = model.batch(interaction(triples)).nodes
    assert (nodes is not None) == (groups == 1)
    nodes = torch.arange(model.graph.n_nodes) if nodes is None else nodes
    draws, draw = [], contrast_forms.draw
    monkeypatch.setattr(contrast_forms, "draw", lambda *a: draws.append(draw(*a)) or draws[-1])
    parts = model.calculate_loss(interaction(triples))
    grad = torch.cat(torch.autograd.grad(sum(parts), model.tables))

    table = torch.cat(model.tables).detach().requires_grad_()
    wanted = naive.nlgcl_loss(model.seen, table, triples, model.settings, [nodes[d] for d in draws])
    assert_close(torch.stack(parts), torch.stack(wanted), atol=1e-11, rtol=1e-11)
    assert_close(grad, torch.autograd.grad(sum(wanted), table)[0], atol=1e-11, rtol=1e-9)


@pytest.mark.parametrize("backend", BACKENDS[1:])
@pytest.mark.parametrize("preset", ["fast", "paper", "official"])
def test_back_ends_agree_under_a_seed(backend, preset):
    results = []
    for name in ("numba", backend):
        config, (train, _, _) = loaded(clicks(), backend=name, preset=preset)
        torch.manual_seed(1)
        model, batch = nl.NLGCL(config, train), train.inter_feat[:500]
        batch["neg_item_id"] = batch["item_id"].flip(0)
        parts = model.calculate_loss(batch)
        results.append([torch.stack(parts), *torch.autograd.grad(sum(parts), model.tables)])
    assert_close(*results, rtol=1e-4, atol=1e-6)


def test_scores_are_products_of_final_vectors_and_follow_the_weights():
    model = tiny_model().eval()
    pairs = interaction(torch.tensor(OFFICIAL["batch"]))
    for _ in range(2):
        table, settings = torch.cat(model.tables).detach(), model.settings
        layers = naive.layers(model.seen, table, settings.n_layers, settings.item_exponent)
        final = naive.mixed(model.seen, layers, model.layer_mix)
        scores = final[:7] @ final[7:].T
        assert_close(model.predict(pairs), scores[pairs["user_id"], pairs["item_id"]])
        assert_close(model.full_sort_predict(pairs), scores[pairs["user_id"]].flatten())
        noise = {name: torch.randn_like(value) for name, value in model.state_dict().items()}
        model.load_state_dict(noise | {"item_exponent": model.item_exponent})


@pytest.mark.parametrize("then", [{"item_exponent": 0.1}, {"preset": "paper", "n_layers": 3}])
def test_weights_score_as_they_did_under_another_config(then):
    saved, fresh = (
        nl.NLGCL(config, train)
        for config, (train, _, _) in (loaded(clicks(), **s) for s in (then, {"item_exponent": 0.3}))
    )
    fresh.layer_mix.fill_(1)
    fresh.load_state_dict(saved.state_dict())
    assert_close(fresh.forward(), saved.forward())


def test_the_graph_is_offered_as_recbole_gnn_does():
    model = tiny_model(item_exponent=0.3)
    dense = torch.zeros(15, 15, dtype=torch.float64)
    dense[tuple(model.edge_index)] = model.edge_weight
    assert_close(dense, naive.adjacency(model.seen, 0.3))
    assert not model.use_sparse
