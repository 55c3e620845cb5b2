import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer as StockTrainer

import nlgcl_recbole as nl
from helpers import clicks, write_atomic
from nlgcl_recbole.data.pairs import pair_matrix
from nlgcl_recbole.host.schema import RANKING_METRICS
from nlgcl_recbole.training import evaluator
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
