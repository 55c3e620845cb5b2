"""The blend: its operations against naive twins, its exact lists, and its fit."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, log, pairs_of, python, same_weights
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.ops.numba import ordering
from nlgcl_recbole.scoring import blend_fit, links
from nlgcl_recbole.scoring.evaluator import Evaluation, hits
from nlgcl_recbole.scoring.past import Past
from nlgcl_recbole.scoring.protocol import Question
from nlgcl_recbole.scoring.scorer import TrainingPairs, VectorScorer
from nlgcl_recbole.settings.schema import MetricSettings

seeds = st.integers(0, 2**31)
N_USERS, N_ITEMS = 31, 141


def events(seed, is_timed):
    """Some users and items have no pair, some pairs repeat, and some times are equal."""
    rng = np.random.default_rng(seed)
    users, items = rng.integers(1, N_USERS - 2, 500), rng.integers(1, N_ITEMS - 5, 500)
    times = rng.integers(0, 200, 500) if is_timed else None
    return Interactions([""] * (N_USERS - 1), [""] * (N_ITEMS - 1), users, items, times)


def random_blend(seed, is_timed, repeats):
    rng, past = np.random.default_rng(seed), Past.of(events(seed, is_timed), repeats)
    tables = (rng.normal(size=(n, 5)).astype("f") for n in (N_USERS, N_ITEMS, N_ITEMS))
    model = VectorScorer(TrainingPairs(past.pairs), *tables)
    blend = blend_fit.blend_of(model, past, links.by_cooccurrence(past, 1), 2)
    return replace(blend, weights=blend.weights.shaped(rng.normal(size=len(blend.weights.flat))))


def dense(items, weights):
    matrix = np.zeros((len(items), len(items)))
    np.add.at(matrix, (np.arange(len(items))[:, None], items), weights)
    return matrix


def assert_keeps_the_largest(found, whole):
    np.fill_diagonal(whole, 0)
    kept = dense(*found)
    assert_allclose(kept[kept != 0], whole[kept != 0], rtol=2e-3, atol=1e-6)
    wanted = -np.sort(-abs(whole), 1)[:, : links.N_LINKS]
    assert_allclose(-np.sort(-abs(found[1]), 1), wanted, rtol=2e-3, atol=1e-6)


def random_past(seed):
    seen = np.random.default_rng(seed).random((N_USERS, N_ITEMS)) < 0.05 + seed % 3 / 6
    seen[0] = seen[:, 0] = False
    return seen, Past.of_pairs(sp.csr_array(seen))


def ridge_system(seen):
    return seen.T * seen.sum(1).clip(min=1) ** -0.5 @ seen + np.diag(10 + 0.1 * seen.sum(0))


@given(seeds)
def test_links_are_the_largest_entries_of_their_dense_matrices(seed):
    seen, past = random_past(seed)
    normalised = seen / np.sqrt(np.outer(seen.sum(1), seen.sum(0)).clip(min=1))
    assert_keeps_the_largest(links.by_cooccurrence(past, 2), normalised.T @ normalised)
    inverse = np.linalg.inv(ridge_system(seen))
    assert_keeps_the_largest(links.by_ridge(past, 2), -inverse / np.diag(inverse))


@given(seeds)
def test_with_times_links_lead_to_what_was_taken_lately(seed):
    past = Past.of(events(seed, True), False)
    seen, fresh = past.pairs.toarray(), np.zeros(past.pairs.shape)
    fresh[seen] = 2 ** (-past.entries[:, 0] / 2)
    sums = seen.T / seen.sum(1).clip(min=1) @ fresh
    wanted = sums / np.sqrt(np.outer(seen.sum(0).clip(min=1), 1 + fresh.sum(0)))
    assert_keeps_the_largest(links.by_cooccurrence(past, 2), wanted)


@given(seeds)
def test_in_a_large_catalogue_each_item_is_regressed_on_its_neighbours(seed):
    seen, past = random_past(seed)
    with patch.object(links, "_EXACT_RIDGE_ITEMS", 0), patch.object(links, "N_LINKS", 70):
        items, weights = links.by_ridge(past, 2)
    system, solved, unexplained = ridge_system(seen), np.zeros(items.shape), np.zeros(N_ITEMS)
    for item, near in enumerate(items):
        near = near[near > 0]
        assert len(near) == min(70, np.count_nonzero(system[item]) - 1)
        matrix, right, own = system[near][:, near], system[item, near], np.zeros(len(near))
        for _ in range(5):
            own += np.linalg.solve(np.tril(matrix), right - matrix @ own)
        # Five sweeps of Gauss-Seidel come near the solution.
        assert np.linalg.norm(right - matrix @ own) <= 0.05 * np.linalg.norm(right)
        solved[item, : len(near)], unexplained[item] = own, system[item, item] - own @ right
    assert_allclose(weights, solved * unexplained[items] / unexplained[:, None], atol=1e-5)


@pytest.mark.parametrize("exact_items", [3000, 1500])
def test_cosine_links_are_the_nearest_vectors_or_in_a_large_catalogue_nearly_so(
    exact_items, monkeypatch
):
    monkeypatch.setattr(links, "_EXACT_COSINE_ITEMS", exact_items)
    monkeypatch.setattr(links, "_ITEMS_A_CLUSTER", 50)
    vectors = np.random.default_rng(0).normal(size=(3000, 4)).astype("f")
    vectors[::7] = 0
    whole = (links.unit(vectors) @ links.unit(vectors).T).clip(min=0) ** 3
    np.fill_diagonal(whole, 0)
    items, weights = links.by_cosine(vectors, 3, 2)
    assert_allclose(weights, np.take_along_axis(whole, items, 1), atol=1e-5)
    share = weights.sum() / np.sort(whole, 1)[:, -links.N_LINKS :].sum()
    assert share == pytest.approx(1, abs=1e-5 if exact_items == 3000 else 0.02)


def test_the_order_in_which_users_are_ranked_changes_no_list(monkeypatch):
    blend, users = random_blend(0, True, False), np.arange(N_USERS)
    wanted = blend.top_k(users, blend.past.pairs, 20)
    monkeypatch.setattr(ordering, "FEWEST_USERS", 1)
    assert_array_equal(blend.top_k(users, blend.past.pairs, 20), wanted)


def naive_scores(blend, rows, repeats):
    """The equation of `docs/blend.md`, one user at a time."""
    table, weights = pd.DataFrame(rows.columns), blend.weights
    is_timed = "times" in table
    ages = table.times.max() - table.times if is_timed else 0.0 * table.users
    table["age"] = ages / (ages.quantile(0.05) or 0.05 * ages.max() or 1)
    firsts = table.groupby(["users", "items"]).age.agg(["min", "max", "size"]).reset_index()
    count = np.bincount(firsts["items"], minlength=N_ITEMS)
    rate = (np.bincount(firsts["items"], firsts["size"] > 1, N_ITEMS) + 1) / (count + 4)
    dated = (table["items"], table.age) if repeats else (firsts["items"], firsts["max"])
    trends = [0.3 + np.bincount(dated[0], 2 ** (-dated[1] / h), N_ITEMS) for h in (0.1, 0.5, 2, 8)]
    item_age = firsts.groupby("items")["min"].max().reindex(range(N_ITEMS), fill_value=0)
    logs = np.log([count.clip(min=1), *[*trends, 0.1 + item_age] * is_timed]).T
    logs -= count @ logs / count.sum()
    logs = np.c_[logs, logs[:, 2] ** 2 / 4] if is_timed else logs
    z, directions = blend.item_vectors, links.unit(blend.item_vectors)
    compared = directions if is_timed else z / np.sqrt(count @ (z**2).sum(1) / count.sum())
    kinds = [dense(*(side[:, kind] for side in blend.links)) for kind in range(3 - is_timed)]

    scores = {}
    for user, own in table.groupby("users"):
        age = own.groupby("items").age.min()
        items, place, vector = age.index, age.rank() - 1, blend.user_vectors[user]
        ways = [0 * age + 1, *[1 / (1 + age), (1 + place / 2) ** -1.5] * is_timed]
        score = weights.model[0] * z @ vector + logs @ weights.popularity
        score += weights.model[1] * 5 * compared @ vector / np.linalg.norm(vector)
        for way, shares in enumerate(way.to_numpy() / way.sum() for way in ways):
            score += weights.history[way] * 5 * compared @ (shares @ directions[items])
            if way == 1:
                vogue = logs[:, [0, 2]]
                score += vogue @ (weights.taste_for_trends * (shares @ vogue[items]))
            for kind, matrix in enumerate(kinds):
                x = shares @ matrix[items]
                size = x.clip(min=0)
                score += weights.links[kind, way] @ [np.sqrt(size), x, size / (size + 0.01)]
        if repeats:
            counts = [(2 ** (-own.age / h)).groupby(own["items"]).sum() for h in (2, 8)]
            of_pair = [0 * age + 1, np.log(0.1 + age), *np.log1p([place, *counts])]
            more = [np.log(rate[items]), logs[items, 0], 0 * age + np.log(len(items) / 10)]
            score[items] += weights.own_items @ [*of_pair, *more]
        scores[user] = score
    return np.array(list(scores)), np.array(list(scores.values()))


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_scores_signals_and_lists_follow_the_equation(seed, is_timed, repeats):
    blend = random_blend(seed, is_timed, repeats)
    users, wanted = naive_scores(blend, events(seed, is_timed), repeats)
    ranked = np.flatnonzero(blend.trained.has_item)
    assert_allclose(blend.scores(users, ranked), wanted[:, ranked], atol=2e-3)
    signals = blend.signals(users, np.tile(ranked, (len(users), 1)))
    assert_allclose(signals @ blend.weights.flat, wanted[:, ranked], atol=2e-3)
    items, scores = blend.top_k(users, blend.past.pairs, 20)
    wanted[blend.past.pairs[users].toarray() | ~blend.trained.has_item] = -np.inf
    assert_allclose(scores, -np.sort(-wanted, 1)[:, :20], atol=2e-3)
    assert_allclose(scores, np.take_along_axis(wanted, items, 1), atol=2e-3)


@given(seeds, st.booleans(), st.booleans(), st.integers(1, 40))
def test_a_short_list_starts_a_long_one_alone_or_in_a_batch_under_any_allow_list(
    seed, is_timed, repeats, k
):
    rng, blend = np.random.default_rng(seed), random_blend(seed % 4, is_timed, repeats)
    users, mask = np.arange(1, N_USERS), blend.past.pairs
    recent = sp.csr_array(rng.random((len(users), N_ITEMS)) < 0.01 * (seed % 2))
    everything = blend.top_k(users, mask, N_ITEMS, recent=recent)
    allowed = blend.trained.has_item & (rng.random(N_ITEMS) < 0.5)
    for row in rng.choice(len(users), 4):
        found = blend.top_k(users[[row]], mask, k, recent=recent[[row]], allowed=allowed)
        is_kept, n = allowed[everything[0][row]], np.count_nonzero(found[0])
        assert n == min(k, is_kept.sum())
        for short, long in zip(found, everything, strict=True):
            assert_array_equal(short[0, :n], long[row][is_kept][:n])


@given(seeds)
def test_the_fit_has_the_gradient_and_the_curvature_of_its_objective(seed):
    blend = random_blend(seed % 4, True, False)
    target = sp.csr_array(np.random.default_rng(seed).random((N_USERS, N_ITEMS)) < 0.05)
    settings = MetricSettings(metrics="NDCG", topk=30, tail_ratio=None)
    ranking = Question(target > blend.past.pairs, blend.past.pairs).evaluator(settings)
    lists, at = blend_fit.Shortlists(blend, ranking.evaluate(blend)), blend.weights.flat / 5
    signals, wanted = (torch.tensor(array).double() for array in (lists.signals, lists.wanted))

    def loss(weights):
        return -(wanted * (signals @ weights).log_softmax(1)).sum()

    value, chances = lists.loss(at)
    gradient, hessian = lists.derivatives(chances)
    at = torch.tensor(at).double()
    assert value == pytest.approx(loss(at).item(), rel=1e-4)
    assert_allclose(gradient, torch.autograd.functional.jacobian(loss, at), atol=1e-3)
    assert_allclose(hessian, torch.autograd.functional.hessian(loss, at), atol=1e-3)


@given(seeds)
def test_hits_mark_the_ranked_items_that_are_wanted(seed):
    seen, past = random_past(seed)
    ranked = np.random.default_rng(seed).integers(N_ITEMS, size=(N_USERS, 9))
    assert_array_equal(hits(ranked, past.pairs), np.take_along_axis(seen, ranked, 1))


def test_the_blend_leaves_the_model_alone_and_a_trial_equals_it(trials_here):
    blended, alone = (nl.train(clicks(), blend=on, **QUICK) for on in (True, False))
    assert same_weights(blended, alone) and not alone.result["blend"]
    assert blended.result["blend"] and blended.result["test_model_alone"] == alone.result["test"]
    (entry,) = nl.compare(clicks(), models="NLGCL", seeds=1, **QUICK).entries
    assert entry.result.test == alone.result["test"]
    for settings in ({"preset": "paper"}, {"preset": "official"}, {"model": "recbole:BPR"}):
        assert not nl.train(clicks(), **QUICK | settings).result["config"]["blend"]


def test_on_data_with_no_pattern_but_popularity_the_blend_keeps_up_with_it():
    rng = np.random.default_rng(0)
    thin = pd.DataFrame({"user": np.arange(9000) // 3, "item": rng.zipf(1.3, 9000) % 800})
    result = nl.train(thin, **QUICK).result
    popular = result["references"]["popularity"]["ndcg@10"]
    assert result["test"]["ndcg@10"] > 0.97 * popular > result["test_model_alone"]["ndcg@10"]
    thin.to_csv("thin.csv")
    said = command("train", "--data=thin.csv", "--out=r", "--epochs=3", "--no-refit").out
    assert "leans on popularity" in said and "leans on" in Path("r/report.html").read_text()
    assert len(np.unique(nl.load("r").user_vectors, axis=0)) > 1000


def test_a_metric_of_variety_does_not_judge_the_blend():
    metrics = {"metrics": ["NDCG", "GiniIndex"], "eval_step": 3}
    usual, varied = (
        nl.train(clicks(), valid_metric=name, fitted_mix=False, **QUICK | metrics).result["blend"]
        for name in ("NDCG@10", "GiniIndex@10")
    )
    assert varied == usual and usual["metric"] == "NDCG@10"


def judged(values):
    return Evaluation({"ndcg@10": values.mean()}, {"ndcg@10": values}, values, *[None] * 4)


@pytest.mark.parametrize(
    ("users", "gain", "spread", "goes"),
    [(4000, 0.004, 0, True), (4000, 0.006, 0, False), (4000, 0, 0.2, False), (100, 0, 0, False)],
)
def test_links_go_only_if_many_users_show_that_they_add_nothing(users, gain, spread, goes):
    without = np.ones(users) - gain + np.tile([spread, -spread], users // 2)
    assert blend_fit._is_as_good(judged(without), judged(np.ones(users))) == goes


def test_a_blend_without_its_links_reports_and_serves_the_dot_product(monkeypatch):
    monkeypatch.setattr(blend_fit, "_is_as_good", lambda *_: True)
    run = nl.train(clicks(), out="r", **QUICK)
    blend, users = run.recommender.scorer, np.arange(1, 121)
    assert run.result["blend"]["dot_product_share"] == 1 and not blend.weights.links.any()
    assert nl.evaluate("r") == pytest.approx(run.result["test"])
    items, scores = blend.top_k(users, blend.trained.matrix, 5)
    products = blend.queries(users) @ blend.item_table.T
    assert_allclose(scores, np.take_along_axis(products, items, 1), atol=1e-5)
    assert run.recommend(explain=True)["because_1"].notna().any()
    updated = nl.update("r", clicks(seed=1), show_progress=False).recommender.scorer
    assert not updated.has_terms and (updated.weights.model != blend.weights.model).all()


@pytest.mark.parametrize(("lead", "trust"), [(-0.01, 0), (0.05, 0.25), (0.1, 1), (0.3, 1)])
def test_a_lead_over_popularity_is_trusted_from_two_standard_errors(lead, trust):
    # The standard error of these hundred differences is 0.05.
    differences = lead + np.tile([0.5, -0.5], 50)
    assert blend_fit._trust(judged(differences), judged(np.zeros(100))) == pytest.approx(trust)


def test_a_refit_on_a_log_also_learns_from_the_test_window_and_no_tested_model_does():
    settings = QUICK | {"split": "future"}
    refitted = nl.train(log(), refit=True, **settings)
    summary = refitted.result["blend"]
    assert summary["refit_weights"] != summary["weights"]
    assert_allclose(refitted.model.scorer.weights.flat, summary["refit_weights"], rtol=1e-6)
    for stage in ({"refit": False}, {"with_valid": True}):
        run = nl.train(log(), **settings | stage)
        assert "refit_weights" not in run.result["blend"]
        assert run.result["test"] == refitted.result["test"]
        assert_allclose(run.model.scorer.weights.flat, summary["weights"], rtol=1e-6)


def test_the_references_are_popularity_and_an_item_filter_on_the_same_pairs():
    run = nl.train(clicks(items=60), preset="paper", topk=10, metrics="Recall", **QUICK)
    train, valid, test = (part.toarray() for part in run.model.pairs.values())
    normalised = train / np.sqrt(np.outer(train.sum(1), train.sum(0)).clip(min=1))
    counts = np.tile(train.sum(0) - np.arange(61) / 100, (len(train), 1))
    for name, scores in {
        "popularity": counts,
        "item_filter": train @ normalised.T @ normalised,
    }.items():
        scores[train | valid] = scores[:, 0] = -np.inf
        found = np.take_along_axis(test, np.argsort(-scores, 1)[:, :10], 1)
        recall = (found.sum(1) / test.sum(1).clip(min=1))[test.any(1)].mean()
        assert run.result["references"][name]["recall@10"] == pytest.approx(recall)
    assert nl.evaluate(run).references == run.result["references"]


def test_train_and_evaluate_say_when_a_reference_wins():
    clicks().to_csv("c.csv")
    trained = command("train", "--data=c.csv", "--out=r", "--preset=paper", "--epochs=1")
    for said in (trained.out, command("evaluate", "r").out, Path("r/report.html").read_text()):
        assert "item filter" in said and "beats this model in ndcg@10" in said
    assert "beats" not in command("train", "--out=good", "--epochs=4").out


def test_a_saved_blend_serves_the_same_without_torch_and_exports_its_dot_product(capsys):
    run = nl.train(log(), out="r", epochs=3, show_progress=False)
    history = {"new": ["i298", "i295"], "u3": ["i297"]}
    assert_frame_equal(nl.load("r").recommend(history=history), run.recommend(history=history))
    code = (
        "import sys, nlgcl_recbole as nl; nl.load('r').recommend(); print('torch' in sys.modules)"
    )
    assert python(code).strip() == "False"
    assert "What each signal adds" in Path("r/report.html").read_text()
    assert json.loads(Path("r/run.json").read_text())["format_version"] == 2

    run.export("vectors")
    assert f"{run.result['blend']['dot_product_share']:.0%}" in capsys.readouterr().err
    scorer = run.model.scorer
    dot = replace(scorer, weights=scorer.weights._replace(links=0 * scorer.weights.links))
    users, items = (np.load(f"vectors/{side}_vectors.npy") for side in ("user", "item"))
    assert_allclose(users @ items.T, dot.scores(np.arange(1, len(users) + 1))[:, 1:], atol=1e-4)


def test_a_history_that_the_run_holds_changes_nothing(shop):
    own = [item for user, item in pairs_of(shop, "train") if user == "u5"]
    assert_frame_equal(shop.recommend(history={"u5": own}), shop.recommend(["u5"]))


def test_links_that_point_outside_the_items_are_refused(shop):
    from nlgcl_recbole.store import files

    shutil.copytree(shop.path, "r")
    arrays, metadata = files.load_arrays(Path("r/model.safetensors"))
    arrays["links/items"][3, 0, 0] = len(shop.items) + 1
    files.save_arrays(Path("r/model.safetensors"), arrays, metadata)
    with pytest.raises(nl.UserError, match="links do not fit"):
        nl.load("r")


def test_an_item_that_only_one_giant_took_has_no_links():
    giant = pd.DataFrame({"user_id": "giant", "item_id": [f"i{n}" for n in range(3000)]})
    run = nl.train(pd.concat([clicks(), giant]), refit=True, **QUICK | {"epochs": 1})
    has_links = run.model.scorer.links.weights[1:, :2].any((1, 2))
    assert set(np.array(run.items)[has_links]) == set(clicks().item_id)
