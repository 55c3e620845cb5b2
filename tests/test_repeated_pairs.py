"""The paper's k-core and RecBole's own split, against stock RecBole on a table with repeats."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import data_preparation
from recbole.data.dataset import Dataset
from recbole.model.general_recommender import BPR
from recbole.trainer import Trainer

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, log, pairs_of, prepared, write_atomic
from nlgcl_recbole.settings import properties

BRIEF = QUICK | {"epochs": 1, "blend": False}
FILTERS = {
    "load_col": {"inter": ["user_id", "item_id", "rating", "timestamp"]},
    "val_interval": {"rating": "[3,inf)"},
    "user_inter_num_interval": "[15,inf)",
    "item_inter_num_interval": "[15,inf)",
}


@pytest.fixture(autouse=True)
def reviews():
    """A stand-in for Yelp. Many users reach 15 good reviews only by their repeats."""
    table, rng = clicks(100, 45, 16), np.random.default_rng(0)
    table = pd.concat([table, table.sample(300, random_state=0)]).sample(frac=1, random_state=0)
    table["rating"] = rng.choice([2, 5], len(table), p=[0.1, 0.9])
    table["timestamp"] = rng.permutation(len(table))
    write_atomic(table, "dataset/yelp/yelp.inter")
    return table


def stock(**settings):
    """RecBole's config, and its data set before the split."""
    nl.register()
    metrics = {"metrics": ["Recall", "NDCG"], "valid_metric": "NDCG@10", "metric_decimal_place": 9}
    settings = FILTERS | metrics | {"embedding_size": 16, "eval_batch_size": 10**6} | settings
    config = Config("BPR", "yelp", config_dict=settings | {"data_path": "dataset"})
    dataset = Dataset(config)
    torch.manual_seed(config["seed"])
    return config, dataset


def rows_of(dataset):
    fields = "user_id", "item_id"
    ids = (dataset.id2token(field, np.asarray(dataset.inter_feat[field])) for field in fields)
    return list(zip(*ids, strict=True))


def test_a_named_set_keeps_recboles_users_and_items_and_then_drops_repeats():
    rows, run = rows_of(stock()[1]), nl.train(dataset="yelp", **BRIEF)
    assert pairs_of(run) == set(rows)
    assert run.result["data"]["pairs"] == len(set(rows)) < len(rows)
    assert run.result["data"]["dropped"]["a repeated pair"] == len(rows) - len(set(rows))
    assert "test_unseen" not in run.result
    distinct = nl.train(dataset="yelp", core_counts_repeats=False, **BRIEF)
    assert pairs_of(distinct) < pairs_of(run)


@pytest.mark.parametrize(
    "settings",
    [{}, {"seed": 7}, {"eval_args": {"order": "TO", "split": {"LS": "valid_and_test"}}}],
    ids=str,
)
def test_keep_repeats_gives_recboles_ids_and_rows(settings):
    theirs = stock(**settings)[1].build()
    _, ours = prepared("dataset/yelp/yelp.inter", keep_repeats=True, **FILTERS | settings)
    assert ours.train.item_ids == theirs[0].field2id_token["item_id"][1:].tolist()
    for part, other in zip(ours, theirs, strict=True):
        assert list(part.named().itertuples(index=False)) == rows_of(other)
    assert (ours.train.matrix * ours.test.matrix).nnz


def test_both_figures_are_those_of_recboles_evaluator():
    flags = "--model=BPR --preset=paper --embedding_size=16 --epochs=5 --learning_rate=0.05"
    done = command("train", "--dataset=yelp", "--keep_repeats", "--out=r", *flags.split())
    run = nl.load("r")
    for key in ("test", "test_unseen"):
        config, dataset = stock()
        train, valid, test = dataset.build()
        if key == "test_unseen":
            seen = set(rows_of(train))
            test.inter_feat = test.inter_feat[torch.tensor([r not in seen for r in rows_of(test)])]
        dataset.build = lambda parts=(train, valid, test): list(parts)
        model = BPR(config, train)
        model.load_state_dict({name: torch.tensor(w) for name, w in run.model.weights.items()})
        loader = data_preparation(config, dataset)[2]
        for name, value in Trainer(config, model).evaluate(loader, load_best_model=False).items():
            assert run.result[key][name] == pytest.approx(value, abs=1e-7)
            assert f"{run.result[key][name]:.4f}" in done.out
    assert run.result["test_unseen"] != run.result["test"] == nl.evaluate(run)


def test_with_the_blend_both_figures_are_the_blends(reviews):
    run = nl.train(reviews, keep_repeats=True, epochs=1, show_progress=False)
    unseen = pd.DataFrame(pairs_of(run, "test") - pairs_of(run, "train"), columns=["user", "item"])
    assert run.result["blend"] and not run.result["refit"]
    assert run.result["test_unseen"] == pytest.approx(nl.evaluate(run, unseen))
    lists = run.recommend(k=5)
    assert not set(zip(lists.user_id, lists.item_id, strict=True)) & pairs_of(run)


def test_a_given_split_keeps_the_test_pairs_that_its_training_file_holds():
    table = clicks().sample(frac=1, random_state=0)
    run = nl.train((table[100:], table[:130]), keep_repeats=True, **BRIEF)
    assert pairs_of(run, "test") == set(table[:130].itertuples(index=False))


@pytest.mark.parametrize("other", [{"repeats": True}, {"split": "future"}, {"split_at": "2026-03"}])
def test_keep_repeats_is_for_recboles_splits_alone(other):
    with pytest.raises(nl.UserError, match="only reproduces RecBole's own split"):
        nl.train(log(50), keep_repeats=True, **other)


@pytest.mark.parametrize("keep_repeats", [False, True])
def test_an_update_loses_no_user_whom_repeats_kept_in_the_core(keep_repeats):
    run = nl.train(dataset="yelp", keep_repeats=keep_repeats, out="r", **BRIEF)
    taken = pairs_of(run)
    new = [(run.users[0], item) for item in run.items if (run.users[0], item) not in taken]
    table = pd.DataFrame(new, columns=["user_id", "item_id"]).assign(rating=5)
    first = nl.update("r", table[:1], show_progress=False)
    assert pairs_of(nl.update(first, table[1:], show_progress=False)) == taken | set(new)


def test_work_that_release_0_2_began_on_a_named_set_keeps_its_k_core(trials_here, monkeypatch):
    entry, old = properties.dataset_entry, {"core_counts_repeats": False}
    with monkeypatch.context() as patch:
        patch.setattr(properties, "dataset_entry", lambda name: entry(name) | old)
        nl.train(dataset="yelp", out="r", **BRIEF)
        then = {"BPR.precision": "float32", "BPR.fitted_mix": False, "BPR.adam_beta1": 0.9}
        nl.compare(dataset="yelp", models="BPR", seeds=1, out="c", warm_up_step=0, **BRIEF | then)
    for file in map(Path, ("r/result.json", "c/experiment.json")):
        stored = json.loads(file.read_text())
        del stored["plan"]["is_legacy"]
        for key in (*old, "keep_repeats"):
            stored.get("config", {}).pop(key, None)
        file.write_text(json.dumps(stored))
    assert nl.train(out="r", resume=True).result == nl.load("r").result
    nl.compare(dataset="yelp", models="BPR", seeds=1, out="c", warm_up_step=0, **BRIEF)
    assert len(trials_here) == 1
    with pytest.raises(nl.UserError, match="core_counts_repeats was False"):
        nl.train(out="r", resume=True, core_counts_repeats=True)
