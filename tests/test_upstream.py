"""RecBole's and RecBole-GNN's own models, through our command."""

import random
from pathlib import Path

import numpy as np
import pytest

import nlgcl_recbole as nl
from helpers import clicks, command, needs_gnn, pairs_of, prepared, same_weights, write_atomic
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.settings import recbole_models

QUIET = {"show_progress": False}
BY_CHANCE = 0.06


@pytest.mark.parametrize("name", recbole_models.names("recbole"))
def test_every_general_recommender_has_its_own_defaults_and_a_batch_of_4096(name):
    values = resolve({"model": f"recbole:{name.lower()}", "preset": "fast"}).recorded()
    assert (values["model"], values["preset"]) == (f"recbole:{name}", "stock")
    assert (values["train_batch_size"], values["learning_rate"]) == (4096, 0.001)
    assert (values["smooth_start"], values["average_decay"]) == (0, 0)
    assert resolve(values).recorded() == values


@pytest.mark.parametrize(
    "model",
    [
        *(f"recbole:{name}" for name in ("BPR", "NGCF", "LightGCN", "SGL", "NCL")),
        *(pytest.param(f"recbole_gnn:{n}", marks=needs_gnn) for n in ("SimGCL", "NCL", "LightGCL")),
    ],
)
def test_a_model_with_vectors_learns_on_our_split_and_recommends(model, shop):
    # In RecBole 1.2.0, NGCF's dropout stays on in evaluation.
    own = {"message_dropout": 0} if model == "recbole:NGCF" else {}
    own |= {"epochs": 25, "learning_rate": 0.02, "refit": False}
    run = nl.train(clicks(), model=model, out="r", **QUIET | own)
    assert run.result["test"]["ndcg@10"] > 2 * BY_CHANCE
    assert pairs_of(run, "test") == pairs_of(shop, "test")
    # The best epoch's weights are back, with no stale vectors.
    assert run.result["valid"]["ndcg@10"] == max(row["valid"] for row in run.result["history"])
    assert nl.evaluate("r") == run.result["test"]
    assert len(nl.load("r").recommend("u1", k=4)) == 4
    assert [path.name for path in Path().iterdir()] == ["r"]


@pytest.mark.parametrize("name", ["EASE", "ItemKNN", "MultiVAE", "NeuMF", "Pop"])
def test_a_model_without_vectors_gives_metrics_and_refuses_the_rest(name):
    clicks().to_csv("c.csv")
    done = command("train", "--data=c.csv", f"--model=recbole:{name}", "--epochs=2", "--out=r")
    assert done.code == 0 and "ndcg@10" in done.out
    assert nl.load("r").result["test"]["recall@50"] > 0.3
    for words in (["recommend"], ["similar", "--items=i1"], ["export", "--out=v"], ["evaluate"]):
        refused = command(words[0], "r", *words[1:])
        assert refused.code == 2 and "has no user and item vectors" in refused.err


def test_eases_metrics_equal_stock_recboles():
    nl.register()
    from recbole.quick_start import run_recbole

    write_atomic(clicks(), "shop/shop.inter")
    keys = {"data_path": ".", "metrics": ["Recall", "NDCG", "GAUC"], "topk": [10], **QUIET}
    ours = nl.train(dataset="shop", model="recbole:EASE", **keys).result["test"]
    stock = run_recbole("EASE", "shop", config_dict=keys | {"valid_metric": "NDCG@10"})
    assert ours == pytest.approx(dict(stock["test_result"]), abs=1e-4)


def test_the_class_and_the_trainer_are_recboles_own():
    config, split = prepared(clicks(), model="recbole:NCL")
    trainer = build_trainer(config, split.train)
    assert type(trainer.model).__module__ == "recbole.model.general_recommender.ncl"
    assert type(trainer.theirs).__name__ == "NCLTrainer"
    assert trainer.model.k == 90


def test_it_repeats_and_leaves_the_global_generators_alone():
    before = random.getstate(), np.random.get_state()[1].tolist()
    one, two = (nl.train(clicks(), model="recbole:SGL", epochs=2, **QUIET) for _ in range(2))
    assert same_weights(one, two)
    assert before == (random.getstate(), np.random.get_state()[1].tolist())


@pytest.mark.parametrize("model", ["recbole:BPR", "BPR"])
def test_one_stopping_rule_and_the_same_limits_hold_for_theirs_and_ours(model):
    def result(**settings):
        return nl.train(clicks(), model=model, train_batch_size=200, **QUIET | settings).result

    unmixed = {} if ":" in model else {"fitted_mix": False}
    flat = result(learning_rate=1e-30, stopping_step=3, grace_epochs=0, average_decay=0, **unmixed)
    assert (flat["best_epoch"], flat["epochs"], flat["capped"]) == (1, 4, False)
    assert result(max_steps=11)["steps"] == 11
    capped = result(time_limit=1e-9)
    assert (capped["steps"], capped["capped"]) == (1, True)
    assert capped["history"][0]["valid"] is not None
    assert not result(time_limit=1000, epochs=1)["capped"]


def test_a_limit_ends_a_trainer_that_makes_several_passes_an_epoch():
    result = nl.train(clicks(), model="recbole:RecVAE", max_steps=1, **QUIET).result
    assert (result["epochs"], result["steps"]) == (1, 4)


def test_our_recipe_is_reported_as_idle_for_their_models():
    settings = resolve({"model": "recbole:BPR", "smooth_start": 2, "eval_batch_size": 99})
    assert settings.idle == ("smooth_start",) and settings.model.eval_batch_size == 99


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "recbole:SASRec"}, "the general recommenders of recbole are"),
        ({"model": "torch:SGL"}, "write recbole:NAME"),
        ({"model": "recbole:EASE", "reg_weight": "much"}, "Bad value 'much' for reg_weight"),
        ({"model": "recbole:EASE", "n_layers": 2}, "Unknown setting n_layers"),
        ({"model": "recbole:NeuMF", "mf_train": False, "mlp_train": False}, "raised"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(nl.UserError, match=message):
        nl.train(clicks(), **settings)
