import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer as StockTrainer

import nlgcl_recbole as nl
from helpers import clicks, write_atomic
from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.models.backends import load_backend
from nlgcl_recbole.ops.numba.backend import NumbaOps
from nlgcl_recbole.scoring import evaluator
from nlgcl_recbole.scoring.evaluator import Evaluator
from nlgcl_recbole.settings.schema import RANKING_METRICS
from nlgcl_recbole.training.trainer import Trainer


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_every_ranking_metric_equals_stock_recboles(backend, monkeypatch):
    monkeypatch.setattr(evaluator, "_RANKS_A_BLOCK", 1000)
    monkeypatch.setattr(evaluator, "_SCORES_A_BLOCK", 1000)
    nl.register()
    write_atomic(clicks(each=25).sample(frac=0.8, random_state=0), "shop/shop.inter")
    keys = {"metrics": list(RANKING_METRICS), "topk": [1, 7, 20], "metric_decimal_place": 12}
    config = Config("NLGCL", "shop", config_dict=keys | {"data_path": ".", "backend": backend})
    train, valid, test = data_preparation(config, create_dataset(config))
    model = nl.NLGCL(config, train.dataset)
    stock, ours = StockTrainer(config, model), Trainer(config, model)
    stock.eval_collector.data_collect(train)

    masked = model.seen
    for loader in (valid, test):
        target = pair_matrix(loader.dataset)
        wanted = stock.evaluate(loader, load_best_model=False)
        assert len(wanted) == 3 * len(RANKING_METRICS) - 2
        assert ours.evaluate(target, masked) == pytest.approx(dict(wanted), abs=1e-6)
        masked = masked + target

    with torch.no_grad():
        model.item_embedding.weight[3] = torch.nan
    with pytest.raises(nl.UserError, match="not finite"):
        ours.evaluate(target, masked)


@given(st.integers(0, 2**31), st.integers(0, 6), st.floats(0, 0.4), st.booleans())
def test_lists_borrowed_from_a_deeper_ranking_are_those_of_a_fresh_one(seed, spare, share, overlap):
    torch.manual_seed(seed)
    draws = np.pad(
        np.random.default_rng(seed).random((30, 24)), ((0, 0), (1, 0)), constant_values=1
    )
    train, valid = sp.csr_array(draws < 0.3), sp.csr_array((draws > 0.3) & (draws < 0.31 + share))
    test = sp.csr_array(((draws > 0.9) & (draws < 1)) | (overlap & (draws < 0.02)))
    vectors, k = (NumbaOps(1), torch.randn(30, 4), torch.randn(25, 4), train), 1 + seed % 20
    fresh, borrower = (Evaluator(test, train + valid, ["NDCG"], [k]) for _ in range(2))
    borrower.lender = Evaluator(valid, train, ["NDCG"], [k], depth=k + spare)
    borrower.lender.score(*vectors)
    assert borrower.score(*vectors) == fresh.score(*vectors)
    np.testing.assert_array_equal(borrower.ranked, fresh.ranked)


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
    ours = Evaluator(target, masked, ["NDCG", "GAUC"], [k], fold_in=lambda: table)
    if way == "no vectors":
        result = ours.score_with(lambda ids: users[ids] @ items.T, seen)
    else:
        ops = load_backend(way, torch.device("cpu"), 1, 4)
        ours.lender = Evaluator(sp.csr_array(valid), seen, ["NDCG"], [k], depth=k + 3)
        ours.lender.score(ops, users, items, seen)
        result = ours.score(ops, users, items, seen)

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
