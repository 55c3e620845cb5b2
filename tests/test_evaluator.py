from collections import Counter
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.evaluator import DataStruct, metrics_dict
from recbole.trainer import Trainer as StockTrainer

import nlgcl_recbole as nl
from helpers import clicks, write_atomic
from nlgcl_recbole.data.dataset import interactions_of
from nlgcl_recbole.models.backends import load_backend
from nlgcl_recbole.plugin.recbole_trainer import CallingScorer
from nlgcl_recbole.scoring import evaluator
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.scoring.scorer import TrainingPairs, VectorScorer
from nlgcl_recbole.settings.schema import (
    RANKING_METRICS,
    TOP_K_METRICS,
    MetricSettings,
    TrainingSettings,
)
from nlgcl_recbole.training.trainer import Trainer


def asking(k, *metrics):
    return MetricSettings(metrics=metrics, topk=k, tail_ratio=None)


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_every_ranking_metric_equals_stock_recboles(backend, monkeypatch):
    monkeypatch.setattr(evaluator, "_RANKS_A_BLOCK", 1000)
    monkeypatch.setattr(evaluator, "SCORES_A_BLOCK", 1000)
    nl.register()
    write_atomic(clicks(each=25).sample(frac=0.8, random_state=0), "shop/shop.inter")
    keys = {"metrics": list(RANKING_METRICS), "topk": [1, 7, 20], "metric_decimal_place": 12}
    config = Config("NLGCL", "shop", config_dict=keys | {"data_path": ".", "backend": backend})
    train, valid, test = data_preparation(config, create_dataset(config))
    model = nl.NLGCL(config, train.dataset)
    settings = TrainingSettings.check(config.final_config_dict)
    stock, ours = StockTrainer(config, model), Trainer(model, settings, 0)
    stock.eval_collector.data_collect(train)

    masked = model.seen
    for loader in (valid, test):
        target = interactions_of(loader.dataset).matrix
        wanted = stock.evaluate(loader, load_best_model=False)
        assert len(wanted) == 3 * len(RANKING_METRICS) - 2
        found = Evaluator(target, masked, settings).evaluate(ours.scorer()).metrics
        assert found == pytest.approx(dict(wanted), abs=1e-6)
        masked = masked + target

    with torch.no_grad():
        model.item_embedding.weight[3] = torch.nan
    with pytest.raises(nl.UserError, match="not finite"):
        ours.scorer()


@given(st.integers(0, 2**31), st.sampled_from([None, 0.01, 0.5, 1, 3]))
def test_each_users_metrics_equal_those_of_recboles_classes(seed, tail_ratio):
    """With lists that run out, items with no training pair, and users with no hit."""
    nl.register()
    rng = np.random.default_rng(seed)
    draws = np.pad(rng.random((20, 24)), ((0, 0), (1, 0)), constant_values=0.5)
    train, test = sp.csr_array(draws < 0.15), sp.csr_array(draws > rng.uniform(0.5, 0.95))
    vectors = (rng.normal(size=(n, 4)).astype(np.float32) for n in draws.shape)
    topk = [1, 5, 6 + seed % 20]
    settings = MetricSettings(metrics=TOP_K_METRICS, topk=topk, tail_ratio=tail_ratio)
    ours = Evaluator(test, train, settings).evaluate(VectorScorer(TrainingPairs(train), *vectors))

    wanted, seen = ours.target.toarray(), DataStruct()
    rows = np.c_[np.take_along_axis(wanted, ours.ranked, 1), wanted.sum(1)]
    seen.set("rec.topk", torch.from_numpy(rows))
    seen.set("rec.items", torch.from_numpy(ours.ranked))
    seen.set("data.num_items", 25)
    seen.set("data.count_items", Counter(train.indices.tolist()))
    config, stock, by_user = settings.model_dump() | {"metric_decimal_place": 15}, {}, {}
    for metric in (metrics_dict[name.lower()](config) for name in TOP_K_METRICS):
        stock |= metric.calculate_metric(seen)
        if metric.metric_need == ["rec.topk"]:
            metric.topk_result = lambda name, rows: {f"{name}@{k}": rows[:, k - 1] for k in topk}
            by_user |= metric.calculate_metric(seen)
    assert ours.metrics == pytest.approx(stock, abs=1e-12)
    np.testing.assert_equal(ours.per_user, by_user)


@given(st.integers(0, 2**31), st.integers(0, 6), st.floats(0, 0.4), st.booleans())
def test_lists_reused_from_a_deeper_ranking_are_those_of_a_fresh_one(seed, spare, share, overlap):
    torch.manual_seed(seed)
    draws = np.pad(
        np.random.default_rng(seed).random((30, 24)), ((0, 0), (1, 0)), constant_values=1
    )
    train, valid = sp.csr_array(draws < 0.3), sp.csr_array((draws > 0.3) & (draws < 0.31 + share))
    test = sp.csr_array(((draws > 0.9) & (draws < 1)) | (overlap & (draws < 0.02)))
    scorer = VectorScorer(
        TrainingPairs(train), torch.randn(30, 4).numpy(), torch.randn(25, 4).numpy()
    )
    k = 1 + seed % 20
    deeper = Evaluator(valid, train, asking(k, "NDCG"), depth=k + spare).evaluate(scorer)
    tester = Evaluator(test, train + valid, asking(k, "NDCG"))
    fresh, reused = tester.evaluate(scorer), tester.evaluate(scorer, reuse=deeper)
    assert reused.metrics == fresh.metrics
    np.testing.assert_array_equal(reused.ranked, fresh.ranked)


@given(st.integers(0, 2**31), st.sampled_from(["numba", "torch", "no vectors"]))
def test_nodes_with_no_training_pair_are_never_ranked_by_their_vectors(seed, way):
    torch.manual_seed(seed)
    rng, k = np.random.default_rng(seed), 1 + seed % 20
    draws = rng.random((30, 25))
    draws[:, 0] = draws[0] = 0.5
    train = (draws < 0.3) & (rng.random((30, 1)) < 0.7) & (rng.random(25) < 0.7)
    valid, test = (draws > 0.3) & (draws < 0.35), draws > 0.9
    users, items, table = torch.randn(30, 4), torch.randn(25, 4), torch.randn(25, 4).numpy()
    seen, target, masked = map(sp.csr_array, (train, test, train | valid))
    scorer = CallingScorer(TrainingPairs(seen), lambda ids: users[ids] @ items.T)
    if way != "no vectors":
        ranker = partial(load_backend(way, users.device, 1, 4).ranker, users.device)
        scorer = VectorScorer(
            scorer.trained, users.numpy(), items.numpy(), table, make_ranker=ranker
        )
    deeper = Evaluator(sp.csr_array(valid), seen, asking(k, "NDCG"), depth=k + 3).evaluate(scorer)
    ours = Evaluator(target, masked, asking(k, "NDCG", "GAUC")).evaluate(scorer, reuse=deeper)
    result = ours.metrics
    is_trained, areas = train.any(0), []
    for user, ranked in zip(ours.users, ours.ranked, strict=True):
        scores = train.sum(0) - np.arange(25) / 100
        if train[user].any():
            scores = (items @ users[user]).numpy()
        elif (known := valid[user] & is_trained).any() and way != "no vectors":
            scores = items.numpy() @ table[known].sum(0)
        is_open = ~(train | valid)[user] & (np.arange(25) > 0)
        wanted = [item for item in np.argsort(-scores) if is_open[item] and is_trained[item]]
        assert ranked.tolist() == (wanted + [0] * k)[:k]
        scores = np.where(is_trained, scores, -1e9)
        gaps = scores[test[user], None] - scores[is_open & ~test[user]]
        areas.append((np.sign(gaps).mean() + 1) / 2)
    assert result["gauc"] == pytest.approx(np.average(areas, weights=test.sum(1)[ours.users]))
