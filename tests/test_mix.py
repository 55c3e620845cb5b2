"""The fitted mix of layers, the item exponent, and training on the validation pairs too."""

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import naive
import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, cut_short, pairs_of, prepared, same_weights
from nlgcl_recbole.models.mix import Layers, Shortlists
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.scoring.evaluator import Evaluator

seeds = st.integers(0, 2**31)


def random_layers(seed, depth):
    """Seven users and nine items, of which some have no pair."""
    torch.manual_seed(seed)
    seen = sp.csr_array((torch.rand(7, 9) < 0.3).numpy() | np.eye(7, 9, 2, dtype=bool))
    layers = naive.layers(seen, torch.randn(16, 5).double(), depth)
    return seen, layers, Layers(layers, Graph(seen).degrees(layers[0]), 7)


@given(seeds, st.integers(1, 3))
def test_the_mix_follows_its_equation_and_zeros_give_the_mean(seed, depth):
    seen, layers, fast = random_layers(seed, depth)
    mix = torch.randn(2, depth + 1, 3).double() / 2
    assert_close(fast.mixed(mix), naive.mixed(seen, layers, mix))
    assert_close(fast.mixed(0 * mix), sum(layers) / len(layers))


@given(seeds, st.integers(1, 3))
def test_the_fit_has_the_gradient_and_the_curvature_of_its_objective(seed, depth):
    seen, layers, fast = random_layers(seed, depth)
    mix = torch.randn(2, depth + 1, 3).double() / 3
    users, items = torch.tensor([1, 4, 5]), torch.randint(1, 9, (3, 6))
    items[1, 4:] = 0
    wanted = torch.rand(3, 6).double() * (items > 0)

    def scores(mix):
        final = naive.mixed(seen, layers, mix.view(2, -1, 3))
        return (final[users, None] * final[7 + items]).sum(2)

    def loss(scores):
        return -(wanted * (scores - 1e9 * (items == 0)).log_softmax(1)).sum()

    gradient, hessian = Shortlists(fast, users, items, wanted).derivatives(mix)
    slopes = torch.autograd.functional.jacobian(scores, mix.ravel()).flatten(0, 1)
    curvature = torch.autograd.functional.hessian(loss, scores(mix)).view(18, 18)
    assert_close(
        gradient, torch.autograd.functional.jacobian(lambda m: loss(scores(m)), mix.ravel())
    )
    assert_close(hessian, slopes.T @ curvature @ slopes)


@given(seeds, st.floats(0, 1))
def test_the_item_exponent_reweighs_edges_and_leaves_the_plain_graph_alone(seed, exponent):
    seen, _, _ = random_layers(seed, 1)
    graph, edges = Graph(seen), naive.adjacency(seen) > 0
    weights = graph.with_item_exponent(exponent).weights(torch.float64)
    assert_close(weights, naive.adjacency(seen, exponent)[edges])
    assert_close(graph.weights(torch.float64), naive.adjacency(seen)[edges])


def test_the_mix_gains_on_pairs_that_it_was_not_fitted_to():
    plain, fitted = (nl.train(fitted_mix=on, epochs=8, show_progress=False) for on in (False, True))
    assert (
        fitted.result["test_model_alone"]["ndcg@10"]
        > 1.02 * plain.result["test_model_alone"]["ndcg@10"]
    )
    assert "layer_mix" not in plain.result and "layer_mix" not in plain.model.weights


def test_a_mix_that_scores_much_worse_is_not_taken(monkeypatch):
    config, split = prepared(clicks(users=600, items=300), **QUICK)
    torch.manual_seed(0)
    trainer = build_trainer(config, split.train)
    trainer.fit(None)
    worse = torch.zeros_like(trainer.model.layer_mix)
    worse[1, :, 2] = -15
    monkeypatch.setattr(Shortlists, "improved", lambda *_: worse)
    score = trainer.validator(split.valid.matrix)()
    assert not trainer.model.layer_mix.any()
    plain = Evaluator(split.valid.matrix, split.train.matrix, config.training)
    assert score == pytest.approx(plain.evaluate(trainer.scorer()).metrics["ndcg@10"])


@pytest.mark.parametrize("flag", ["refit", "with_valid"])
def test_a_second_training_keeps_the_mix_and_resumes(flag, monkeypatch):
    options = QUICK | {"epochs": 6, flag: True}
    clicks().to_csv("c.csv")
    run = nl.train("c.csv", **options)
    assert np.any(run.result["layer_mix"])
    np.testing.assert_array_equal(run.model.weights["layer_mix"], run.result["layer_mix"])
    cut_short(monkeypatch, run.result["epochs"] + 1, **options)
    resumed = nl.train(out="r", resume=True)
    assert same_weights(resumed, run)
    assert resumed.result.get("test_with_valid") == run.result.get("test_with_valid")


def test_with_valid_trains_on_two_parts_and_tests_on_the_third():
    clicks().to_csv("c.csv")
    done = command("train", "--data=c.csv", "--out=r", "--with_valid", "--epochs=3")
    usual, run = nl.train("c.csv", epochs=3, refit=False), nl.load("r")
    assert "test_with_valid" in done.out
    assert pairs_of(run, "train") == pairs_of(usual, "train", "valid")
    assert pairs_of(run, "test") == pairs_of(usual, "test")
    assert run.result["test"] == usual.result["test"] != run.result["test_with_valid"]
    assert nl.evaluate(run) == pytest.approx(run.result["test_with_valid"])
    with pytest.raises(nl.UserError, match="not both"):
        nl.train("c.csv", refit=True, with_valid=True)
    with pytest.raises(nl.UserError, match="needs validation pairs"):
        nl.train("c.csv", with_valid=True, eval_step=0, eval_args={"split": {"RS": [8, 0, 2]}})
