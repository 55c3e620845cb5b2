"""What every model of ours must do."""

import pandas as pd
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, cut_short, pairs_of, same_weights, write_atomic
from nlgcl_recbole.models.registry import our_models

pytestmark = pytest.mark.parametrize("model", our_models())


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_it_finds_the_one_missing_item_of_each_user(model, preset):
    """Three blocks of users and items, with the diagonal withheld. Four columns cannot memorise."""
    pairs = [(f"u{u}", f"i{i}", u == i) for u in range(90) for i in range(90) if u % 3 == i % 3]
    frame = pd.DataFrame(pairs, columns=["user_id", "item_id", "withheld"])
    for part, is_withheld in (("train", False), ("test", True)):
        write_atomic(frame[frame.withheld == is_withheld].iloc[:, :2], f"toy/toy.{part}.inter")
    no_validation = {"eval_step": 0, "eval_args": {"split": {"RS": [1, 0, 0]}}}
    settings = {"epochs": 40, "learning_rate": 0.03, "train_batch_size": 3000, "topk": [1]}
    settings |= {"embedding_size": 4}
    run = nl.train("toy", model=model, preset=preset, **QUICK | no_validation | settings)
    assert run.result["test"]["recall@1"] > 0.9


def test_it_lands_between_a_floor_and_a_ceiling_on_ml_100k(model):
    """Popularity gets 0.15, and a model that has seen the test pairs more than 0.4."""
    result = nl.train(model=model, epochs=8, show_progress=False).result
    assert 0.22 < result["test"]["ndcg@10"] < 0.35


@pytest.mark.usefixtures("blas_threads")
def test_it_repeats_resumes_and_serves_as_it_was_saved(model, monkeypatch):
    settings = QUICK | {"model": model, "epochs": 6, "stopping_step": 6, "threads": 2}
    clicks().to_csv("c.csv")
    run = nl.train("c.csv", **settings)
    assert not same_weights(run, nl.train("c.csv", **settings, seed=1, split_seed=2020))

    cut_short(monkeypatch, 5, **settings)
    nl.train(out="r", resume=True)
    saved = nl.load("r")
    assert same_weights(run, saved)
    assert [row["loss"] for row in saved.result["history"]] == [
        row["loss"] for row in run.result["history"]
    ]
    assert nl.evaluate(saved) == run.result["test"]
    lists = saved.recommend(k=5)
    pd.testing.assert_frame_equal(lists, run.recommend(k=5))
    assert not set(zip(lists.user_id, lists.item_id, strict=True)) & pairs_of(run)

    history = pd.DataFrame({"user_id": "new", "item_id": [f"i{3 * n}" for n in range(10)]})
    found = saved.recommend(history=history).item_id
    assert sum(int(item[1:]) % 3 == 0 for item in found) >= 8
