"""Each baseline's loss and gradients, against RecBole's class or a dense twin."""

import sys

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from recbole.data.interaction import Interaction
from torch.testing import assert_close

import naive
import naive_baselines
import nlgcl_recbole as nl
from helpers import QUICK, clicks, needs_gnn, prepared
from nlgcl_recbole.models.baselines.k_means import k_means
from nlgcl_recbole.models.registry import our_models, resolve
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.pipeline.spaces import everyday_space

backends = pytest.mark.parametrize("backend", ["numba", "torch"])


def built(model, **settings):
    """A model with tables large enough for every term to matter, and a batch with repeats."""
    settings = {"model": model, "preset": "paper", "embedding_size": 8} | settings
    config, split = prepared(clicks(30, 40, 8), **settings)
    torch.manual_seed(0)
    model, train = build_trainer(config, split.train).model, split.train
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(std=0.7 if "embedding" in name else 0.3)
    rows = train[torch.randint(len(train), (50,)).numpy()]
    others = torch.randint(1, model.n_items, (50,))
    return model, Interaction({"user_id": rows.users, "item_id": rows.items, "neg_item_id": others})


def total(model, batch):
    losses = model.calculate_loss(batch)
    return (sum(losses) if isinstance(losses, tuple) else losses).sum()


def assert_same(ours, our_weights, theirs, their_weights, tolerance):
    assert_close(ours, theirs, rtol=tolerance, atol=0)
    grads = torch.autograd.grad(ours, our_weights), torch.autograd.grad(theirs, their_weights)
    for got, wanted in zip(*grads, strict=True):
        assert wanted.any()
        assert_close(got, wanted, rtol=0, atol=tolerance * wanted.abs().max().item())


def beside_upstream(host, name, backend, extra=None, **settings):
    """Both models with the same tables. Upstream counts the padding rows as candidates."""
    theirs, batch = built(f"{host}:{name}", **settings)
    ours, _ = built(name, backend=backend, **settings | (extra or {}))
    nodes = torch.arange(ours.graph.n_nodes).split([ours.n_users, ours.n_items])
    ours.all_nodes = lambda _: nodes
    for mine, other in zip(ours.tables, tables(theirs), strict=True):
        mine.data = other.data.clone()
    return ours, theirs, batch


def tables(model):
    return [model.user_embedding.weight, model.item_embedding.weight]


def assert_like_upstream(ours, theirs, batch, more=((), ())):
    losses = []
    for model in (ours, theirs):
        torch.manual_seed(1)
        losses.append(total(model, batch))
    assert_same(losses[0], [*ours.tables, *more[0]], losses[1], [*tables(theirs), *more[1]], 2e-4)
    ours.eval(), theirs.eval()
    assert_close(
        ours.full_sort_predict(batch),
        theirs.full_sort_predict(batch).view(-1),
        rtol=1e-4,
        atol=1e-4,
    )


@backends
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("BPR", {}),
        ("LightGCN", {"reg_weight": 0.3, "require_pow": False, "n_layers": 3}),
        ("LightGCN", {"reg_weight": 0.3, "require_pow": True}),
    ],
)
def test_the_plain_models_equal_recboles(backend, name, settings):
    assert_like_upstream(*beside_upstream("recbole", name, backend, **settings))


@backends
def test_ngcf_equals_recboles(backend):
    settings = {"message_dropout": 0.0, "reg_weight": 0.3, "hidden_size_list": [6, 5]}
    ours, theirs, batch = beside_upstream("recbole", "NGCF", backend, **settings)
    mine = [
        w
        for pair in zip(ours.of_sums, ours.of_products, strict=True)
        for m in pair
        for w in m.parameters()
    ]
    others = list(theirs.GNNlayers.parameters())
    for weight, other in zip(mine, others, strict=True):
        weight.data = other.data.clone()
    assert_like_upstream(ours, theirs, batch, (mine, others))


def dense(graph):
    matrix = torch.zeros(graph.n_nodes, graph.n_nodes)
    return matrix.index_put(tuple(graph.edge_index("cpu")), graph.weights(torch.float32))


@backends
@pytest.mark.parametrize("kind", ["ED", "ND", "RW"])
def test_sgl_equals_recboles_on_the_same_corrupted_graphs(backend, kind):
    settings = {"type": kind, "reg_weight": 30.0, "ssl_weight": 0.4, "drop_ratio": 0.3}
    ours, theirs, batch = beside_upstream("recbole", "SGL", backend, **settings)
    ours.begin_epoch(0)
    views = [[dense(graph).to_sparse() for graph in view] for view in ours.views]
    theirs.sub_graph1, theirs.sub_graph2 = (view if kind == "RW" else view[0] for view in views)
    assert_like_upstream(ours, theirs, batch)


@backends
@pytest.mark.parametrize(("layers", "hyper_layers"), [(3, 1), (1, 2)])
def test_ncl_equals_recboles_on_the_same_clusters(backend, layers, hyper_layers):
    settings = {"n_layers": layers, "hyper_layers": hyper_layers, "num_clusters": 4, "alpha": 1.5}
    settings |= {"ssl_reg": 1e-3, "proto_reg": 2e-3, "reg_weight": 0.3, "warm_up_step": 0}
    ours, theirs, batch = beside_upstream("recbole", "NCL", backend, **settings)
    ours.begin_epoch(0)
    theirs.user_centroids, theirs.item_centroids = torch.nn.functional.normalize(
        ours.centres
    ).split(4)
    theirs.user_2cluster, theirs.item_2cluster = (ours.cluster % 4).split(
        [ours.n_users, ours.n_items]
    )
    assert_like_upstream(ours, theirs, batch)


@needs_gnn
@pytest.mark.parametrize(("name", "extra"), [("SimGCL", {"cl_reduction": "sum"}), ("XSimGCL", {})])
def test_the_noisy_models_equal_recbole_gnns(name, extra):
    # The torch back end draws its noise as they do.
    assert_like_upstream(*beside_upstream("recbole_gnn", name, "torch", extra, reg_weight=0.3))


@pytest.mark.parametrize("has_parts", [False, True])
@backends
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("IMPGCN", {"reg_weight": 0.3, "n_layers": 4}),
        ("LayerGCN", {"reg_weight": 0.3, "dropout": 0}),
        ("SimGCL", {"reg_weight": 0.3, "n_layers": 3}),
        ("XSimGCL", {"reg_weight": 0.3, "n_layers": 3, "layer_cl": 2}),
        ("LightGCL", {"lambda1": 0.3, "lambda2": 0.01, "temp": 2}),
        ("LightGCL", {"lambda1": 0.3, "temp": 2, "contrast_negatives": True}),
        ("DCCF", {"emb_reg": 0.01, "n_intents": 5, "temp": 0.4}),
        ("BIGCF", {"reg_weight": 0.3, "n_intents": 5}),
    ],
)
def test_the_other_models_follow_their_equations(backend, name, settings, has_parts):
    # numba's noise is its own, and has its own twin.
    quiet = {"eps": 0} if "SimGCL" in name and backend == "numba" else {}
    parts = {"item_exponent": 0.25, "cl_focus": 0.8, "fitted_mix": True} if has_parts else {}
    parts = {key: value for key, value in parts.items() if key in our_models()[name].keys}
    model, batch = built(name, backend=backend, **settings | quiet | parts)
    model.double().train(name != "IMPGCN")
    nodes, weights = model.batch(batch, compact=False)[1:], list(model.parameters())
    torch.manual_seed(1)
    ours = total(model, batch)
    torch.manual_seed(1)
    twin = getattr(naive_baselines, name)
    adjacency = naive.adjacency(model.seen, model.settings.item_exponent)
    loss, final = twin(model, adjacency, torch.cat(model.tables), *nodes)
    assert_same(ours, weights, loss, weights, 1e-9)
    assert_close(torch.cat(model.vectors()), final)


@pytest.mark.parametrize("name", our_models())
def test_a_mix_of_zeros_is_the_published_model_and_any_other_changes_no_loss(name):
    (plain, batch), (mixed, _) = (built(name, fitted_mix=on) for on in (False, True))
    assert_close(mixed.vectors(), plain.vectors())
    mixed.layer_mix.normal_()
    assert not torch.allclose(mixed.vectors()[1], plain.vectors()[1])
    losses = []
    for model in (plain, mixed):
        torch.manual_seed(1)
        losses.append(total(model, batch))
    assert torch.equal(*losses)


def test_a_subclass_with_its_own_readout_is_mixed_and_validated_by_that():
    class First(our_models()["LightGCN"].load()):
        def readout(self):
            return torch.cat(self.tables)

    model, _ = built(First, fitted_mix=True)
    assert_close(model.vectors(), model.tables)
    result = nl.train(clicks(), model=First, blend=False, **QUICK).result
    assert result["valid"]["ndcg@10"] == pytest.approx(
        max(row["valid"] for row in result["history"])
    )


@pytest.mark.parametrize("name", ["SGL", "NCL"])
def test_the_focus_is_a_mean_weighted_by_each_pairs_score(name):
    plain, batch = built(name, warm_up_step=0, item_exponent=0.3)
    plain.begin_epoch(0)
    scores = plain.predict(batch)
    shares = (0.8 * (scores - scores.mean()) / scores.std(correction=0)).sigmoid()
    singly = torch.stack([sum(plain.calculate_loss(batch[[n]])[2:]) for n in range(len(batch))])
    plain.settings = plain.settings.model_copy(update={"cl_focus": 0.8})
    assert_close(sum(plain.calculate_loss(batch)[2:]), singly @ shares / shares.mean())


def test_a_thinned_graph_keeps_the_item_exponent():
    model, _ = built("SGL", item_exponent=0.2)
    model.begin_epoch(0)
    view = dense(model.views[0][0])
    kept = sp.csr_array(view[: model.n_users, model.n_users :].numpy() > 0)
    assert_close(view, naive.adjacency(kept, 0.2).float())


def test_groups_have_no_effect_below_three_layers():
    grouped, plain = built("IMPGCN", n_layers=2)[0], built("LightGCN")[0]
    plain.load_state_dict(grouped.state_dict(), strict=False)
    assert_close(grouped.vectors(), plain.vectors())


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in ("IMPGCN", "LayerGCN", "SimGCL", "XSimGCL", "BIGCF")),
        ("NGCF", {"node_dropout": 0.3, "message_dropout": 0}),
        ("NGCF", {}),
        ("LightGCL", {"dropout": 0.3}),
    ],
)
def test_dropout_and_noise_act_in_training_only(name, settings):
    model, batch = built(name, **settings)
    losses, vectors = [], []
    for _ in range(2):
        model.train()
        losses.append(total(model, batch).item())
        vectors.append(torch.cat(model.vectors()))
    assert losses[0] != losses[1]
    assert torch.equal(*vectors)


@pytest.mark.parametrize("name", ["SGL", "NCL"])
def test_padding_is_no_candidate(name):
    model, batch = built(name, warm_up_step=0)
    model.begin_epoch(0)
    assert not any(grad[0].any() for grad in torch.autograd.grad(total(model, batch), model.tables))


def test_sgl_drops_its_share_of_pairs_or_nodes_anew_each_epoch():
    model, _ = built("SGL", drop_ratio=0.25)
    graphs = []
    for epoch in range(2):
        model.begin_epoch(epoch)
        graphs += [view[0] for view in model.views]
    assert {graph.n_pairs for graph in graphs} == {int(0.75 * model.graph.n_pairs)}
    assert len({graph.indices.tobytes() for graph in graphs}) == 4

    model, _ = built("SGL", drop_ratio=0.25, type="ND")
    model.begin_epoch(0)
    kept, whole = dense(model.views[0][0]) > 0, dense(model.graph) > 0
    alive = kept.any(1)
    assert torch.equal(kept, whole & alive & alive[:, None])
    assert (~alive[1 : model.n_users]).sum() == 7


def test_layergcn_prunes_popular_pairs_hardest_in_even_epochs():
    model, _ = built("LayerGCN", dropout=0.5)
    weights, means = dense(model.graph), [[], []]
    for epoch in range(60):
        model.begin_epoch(epoch)
        assert model.pruned.n_pairs == model.graph.n_pairs // 2
        means[epoch % 2].append(weights[dense(model.pruned) > 0].mean())
    usual = weights[weights > 0].mean().item()
    assert np.mean(means[0]) > 1.02 * usual
    assert np.mean(means[1]) == pytest.approx(usual, rel=0.01)


def test_ncl_waits_for_its_warm_up_and_caps_its_clusters(capsys):
    model, batch = built("NCL", warm_up_step=2, num_clusters=35)
    assert "capped at the 30 users" in capsys.readouterr().err
    model.begin_epoch(1)
    assert model.calculate_loss(batch)[3] == 0
    model.begin_epoch(2)
    assert model.calculate_loss(batch)[3] > 0
    nearest = torch.cdist(model.tables[1][1:], model.centres[30:]).argmin(1)
    assert torch.equal(model.cluster[model.n_users + 1 :], nearest + 30)


@backends
def test_ncl_clusters_without_faiss_until_each_centre_is_its_rows_mean(backend, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    model, _ = built("NCL", backend=backend, warm_up_step=0, num_clusters=4)
    model.begin_epoch(0)
    rows, cluster = model.tables[0][1:], model.cluster[1 : model.n_users]
    assert torch.equal(cluster, torch.cdist(rows, model.centres[:4]).argmin(1))
    assert_close(model.centres[:4], torch.stack([rows[cluster == c].mean(0) for c in range(4)]))


def test_a_centre_with_no_rows_stays_where_it_is():
    model, rows = built("NCL")[0], torch.ones(5, 3)
    assert torch.equal(k_means(model.ops, rows, 3, 2)[0], rows[:3])


def test_bigcf_can_evaluate_with_noise_of_its_intents_size():
    plain, noisy = (built("BIGCF", eval_noise=noise)[0] for noise in (False, True))
    centre = torch.cat(plain.vectors())
    noise = (torch.cat(noisy.vectors()) - centre) / plain.intents(centre, plain.n_users)
    assert noise.std().item() == pytest.approx(1, abs=0.1)
    assert torch.equal(torch.cat(noisy.forward()), torch.cat(noisy.vectors()))


@pytest.mark.parametrize(
    ("name", "authors"),
    [
        ("DCCF", {"embedding_size": 32, "n_layers": 2, "temp": 1, "ssl_reg": 0.1, "cen_reg": 5e-3}),
        ("LightGCL", {"contrast_negatives": True, "lambda1": 0.2, "temp": 0.2, "lambda2": 1e-7}),
        ("BIGCF", {"eval_noise": True}),
    ],
)
def test_the_search_space_holds_the_authors_settings(name, authors):
    space = everyday_space(resolve({"model": name}))
    for key, value in authors.items():
        values = space[key].values
        # The bounds are logarithms, written to two places.
        assert value in values or 0.99 * values[0] < value < 1.01 * values[-1]


@pytest.mark.parametrize("name", our_models())
def test_under_fast_no_weight_depends_on_the_batch(name):
    """A batch of each triple twice is worth the same, but for the count of its candidates."""
    model, batch = built(name, preset="fast", **({"nl_candidates": 9} if name == "NLGCL" else {}))
    twice = batch[torch.arange(len(batch)).repeat(2)]
    model.eval()
    if name == "NLGCL":
        model.draw = lambda pool, _: pool.unique()[None]
    grads = []
    for triples in (batch, twice):
        torch.manual_seed(1)
        model.begin_epoch(9)
        grads.append(torch.autograd.grad(total(model, triples), model.tables))
    assert_close(*grads, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(("name", "depth"), [("NLGCL", 3), ("IMPGCN", 6), ("SimGCL", 2)])
def test_the_papers_depth_for_a_data_set_is_nlgcls_alone(name, depth):
    values = resolve({"model": name, "preset": "paper", "dataset": "pinterest"}).recorded()
    assert values["n_layers"] == depth


def test_sampled_candidates_estimate_the_whole_softmaxs_gradient():
    grads = []
    for candidates, rounds in ((None, 1), (20, 200)):
        model, batch = built("SimGCL", eps=0, temperature=1, cl_candidates=candidates)
        contrast = sum(model.calculate_loss(batch)[2] for _ in range(rounds)) / rounds
        grads.append(torch.cat(torch.autograd.grad(contrast, model.tables)).ravel())
    assert not torch.equal(*grads)
    assert torch.cosine_similarity(*grads, 0) > 0.98


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "XSimGCL", "layer_cl": 9}, "cannot exceed n_layers"),
        ({"model": "SGL", "preset": "official"}, "choose paper or fast"),
        ({"model": "SGL", "cl_temp": 1}, "Unknown setting cl_temp"),
        ({"model": "itemknn"}, "Did you mean recbole:ItemKNN"),
        ({"model": "SimGLC"}, "Did you mean SimGCL"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(nl.UserError, match=message):
        nl.train(clicks(), **settings)
