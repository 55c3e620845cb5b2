"""Explanations, against the real scores with an item really removed."""

from dataclasses import replace
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.stats import rankdata

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, log, pairs_of
from nlgcl_recbole.ops.numba.leave_out import sums_without
from nlgcl_recbole.ops.numba.pairs import Pairs
from nlgcl_recbole.scoring import batches, explain
from nlgcl_recbole.scoring.blend import Weights
from nlgcl_recbole.scoring.scorer import TrainingPairs
from test_blend import N_ITEMS, random_blend, seeds
from test_serving_pairs import read_back, repeats  # noqa: F401

CAUSES = ["because_1", "because_2", "because_3"]


@pytest.fixture(scope="module")
def timed():
    return nl.train(log(3000, 100, 90), epochs=2, show_progress=False)


@pytest.fixture(params=["shop", "unblended", "timed", "repeats"])
def run(request):
    return request.getfixturevalue(request.param)


def without(scorer, user, item):
    """The scorer with one pair gone. What is known of the items stays as it is."""
    old = scorer.trained.matrix
    pairs, vectors = old.copy(), scorer.user_vectors.copy()
    pairs[user, item] = False
    is_kept, n = pairs.data.copy(), old[[user]].nnz
    pairs.eliminate_zeros()
    vectors[user] = (vectors[user] * n**0.5 - scorer.fold_in[item]) / (n - 1) ** 0.5
    trained = TrainingPairs(pairs)
    trained.has_item = scorer.trained.has_item
    scorer = replace(scorer, trained=trained, user_vectors=vectors)
    if not (past := getattr(scorer, "past", None)):
        return scorer
    entries, own = past.entries[is_kept], slice(*pairs.indptr[user : user + 2])
    if entries.shape[1]:
        entries[own, 1] = rankdata(entries[own, 0]) - 1
    weights = None if past.weights is None else past.weights[is_kept]
    less = replace(past, pairs=pairs, entries=entries, weights=weights)
    vars(less).update(popularity=past.popularity, item_signals=past.item_signals)
    changed = replace(scorer, past=less)
    vars(changed).update(_usual_length=scorer._usual_length)
    return changed


@given(seeds)
def test_sums_with_one_entry_left_out_equal_their_naive_twin(seed):
    rng = np.random.default_rng(seed)
    indptr = np.append(0, rng.integers(0, 9, 6).cumsum())
    places, n = rng.integers(4, size=indptr[-1]).astype("f"), indptr[-1]
    weights, values = rng.random((3, n), "f"), rng.random((n, 5), "f")
    order = np.lexsort((places, np.arange(6).repeat(np.diff(indptr))))
    sums_without(indptr, order, places, weights, values, found := np.empty_like(values))
    for row in (range(*ends) for ends in pairwise(indptr)):
        for gone in row:
            moves = {n: 1 + int(np.sign(places[n] - places[gone])) for n in row if n != gone}
            wanted = sum(weights[move, n] * values[n] for n, move in moves.items())
            assert_allclose(found[gone], wanted, atol=1e-5)


@given(seeds, st.booleans(), st.booleans())
def test_each_part_is_the_score_under_its_own_weights_and_they_add_up(seed, is_timed, again):
    rng, blend = np.random.default_rng(seed), random_blend(seed % 4, is_timed, again)
    users, ranked = np.flatnonzero(blend.has_user), np.count_nonzero(blend.trained.has_item)
    recent = sp.csr_array(rng.random((len(users), N_ITEMS)) < 0.01 * (seed % 2))
    nothing = sp.csr_array(blend.basis.shape, dtype=bool)
    items, scores = blend.top_k(users, nothing, ranked, recent=recent)
    parts, means = explain.breakdown(blend, users, items, recent).parts()
    assert_allclose(parts.sum(0), scores, atol=2e-4)
    usual = blend.trained.popularity[items]
    assert_allclose((parts * usual).sum(2) / usual.sum(1), means, atol=2e-4)
    zeros = Weights(*(0 * group for group in blend.weights))
    for name, part in zip(explain.SIGNALS, parts, strict=True):
        alone = replace(blend, weights=zeros._replace(**{name: getattr(blend.weights, name)}))
        assert_allclose(
            part.ravel(), alone.pair_scores(users, Pairs.of_rows(items), recent), atol=2e-4
        )


@given(seeds, st.booleans(), st.booleans(), st.booleans())
def test_scores_without_an_item_are_those_of_a_past_without_it(seed, is_timed, again, is_weighed):
    rng, blend = np.random.default_rng(seed), random_blend(seed % 4, is_timed, again)
    if is_weighed:
        weights = rng.uniform(0.5, 3, blend.past.pairs.nnz).astype("f")
        past = replace(blend.past, weights=weights)
        zeros = Weights.zeros(past, len(blend.weights.links))
        blend = replace(blend, past=past, weights=zeros.shaped(rng.normal(size=len(zeros.flat))))
    users, items = np.flatnonzero(blend.has_user), np.flatnonzero(blend.trained.has_item)
    parts = explain.breakdown(blend, users, np.tile(items, (len(users), 1)))
    found = parts.scores_without()
    for entry in rng.choice(len(found), 8):
        user = users[parts.own.owners[entry]]
        wanted = without(blend, user, parts.own.items[entry]).scores(np.array([user]), items)
        assert_allclose(found[entry], wanted[0], atol=5e-4)


def assert_names_the_largest_falls(table, falls):
    """`falls` has a row for each row of the table, and a column for each of the user's items."""
    for named, (_, fall) in zip(table[CAUSES].to_numpy(), falls.iterrows(), strict=True):
        found, wanted = fall[named[pd.notna(named)]], fall.nlargest(3).clip(lower=0)
        assert (found > 0).all()
        assert_allclose([*found, 0, 0, 0][: len(wanted)], wanted, atol=5e-4)


@pytest.mark.parametrize("user", ["new", "u3"])
def test_removing_a_named_item_from_the_history_lowers_the_score_most(run, user):
    own = {item for who, item in pairs_of(run) if who == user}
    history = [item for item in run.items[::7] if item not in own]
    options = {"k": 999, "exclude": "none"}
    table = run.recommend(history={user: history}, explain=True, **options)
    assert_frame_equal(table.iloc[:, :4], run.recommend(history={user: history}, **options))
    scores, falls = table.set_index("item_id").score, {}
    for gone in history:
        less = run.recommend(history={user: [n for n in history if n != gone]}, **options)
        falls[gone] = (scores - less.set_index("item_id").score)[scores.index]
    if not own:
        assert_names_the_largest_falls(table, pd.DataFrame(falls))
    named = table.melt("item_id", CAUSES).query("value in @history")
    assert len(named) > 20
    assert all(falls[gone][item] > 0 for item, _, gone in named.to_numpy())


def test_removing_a_named_item_of_a_trained_user_lowers_the_score_most(run):
    scorer, ids = run.recommender.scorer, run.recommender.items
    for user in np.arange(1, 6)[:, None]:
        table = run.recommend([run.users[user[0] - 1]], 40, explain=True)
        falls = {
            ids.by_row[gone]: table.score
            - without(scorer, user[0], gone).scores(user, ids.rows(table.item_id))[0]
            for gone in scorer.basis[user].indices
        }
        assert_names_the_largest_falls(table, pd.DataFrame(falls))


def test_the_signal_is_the_part_furthest_above_its_mean(run):
    table, recommender = run.recommend("u5", 999, exclude="none", explain=True), run.recommender
    users, items = recommender.users.rows(["u5"]), recommender.items.rows(table.item_id)
    parts = explain.breakdown(recommender.scorer, users, items[None]).parts()[0][:, 0]
    assert_allclose(parts.sum(0), table.score, atol=1e-4)
    lifts = parts - np.average(parts, 1, run.model.past.trend[items], keepdims=True)
    wanted = np.where(lifts.max(0) > 0, np.array(explain.SIGNALS)[lifts.argmax(0)], "")
    assert table.signal.fillna("").tolist() == wanted.tolist()


def test_under_repeats_an_own_item_explains_itself(repeats):  # noqa: F811
    table = repeats.recommend(explain=True).query("signal == 'own_items'")
    assert len(table) > 10 and (table.item_id == table.because_1).mean() > 0.9


def test_a_stranger_has_popularity_and_a_single_item_is_its_own_reason(run):
    table = run.recommend(["who", "one"], 3, history={"one": "i3"}, unknown="popular", explain=True)
    assert list(table)[4:] == ["source", "signal", *CAUSES]
    assert set(table.signal[:3]) == {"popularity"} and table[CAUSES][:3].isna().all(axis=None)
    assert set(table.because_1[3:]) == {"i3"} and table.because_2.isna().all()


def test_an_explanation_does_not_depend_on_its_batch(run):
    whole = run.recommend(k=40, explain=True)
    with patch.object(batches, "_LOAD_A_BATCH", 1), patch.object(explain, "_ITEMS_AT_ONCE", 17):
        assert_frame_equal(run.recommend(k=40, explain=True), whole)


def test_a_very_long_history_is_explained():
    wide = pd.DataFrame({"user_id": "giant", "item_id": [f"x{n}" for n in range(6000)]})
    run = nl.train(pd.concat([clicks(), wide]), **QUICK | {"epochs": 1})
    history = [*wide.item_id, "i0", "i3", "i6"]
    table = run.recommend(history={"new": history}, explain=True).dropna(subset="because_1")
    assert len(table)
    for item, score, gone in table[["item_id", "score", "because_1"]].to_numpy():
        less = {"new": [name for name in history if name != gone]}
        assert run.recommend(history=less, candidates={"new": item}).score[0] < score


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", None])
def test_named_items_keep_their_ids_in_every_format(suffix):
    odd = {"i0": 'a,"b"', "i3": "=1+1", "i6": "007"}
    run = nl.train(clicks().replace(odd), out="run", **QUICK)
    words = "recommend", "run", "--explain", "--unknown=popular", "--users=who,u0,u3,u6,u9", "-k50"
    done = command(*words, *([f"--out=o.{suffix}"] if suffix else []))
    written = read_back(suffix, done)
    wanted = run.recommend("who,u0,u3,u6,u9", 50, unknown="popular", explain=True)[CAUSES]
    assert written[CAUSES].to_numpy().tolist() == wanted.fillna("").to_numpy().tolist()
    assert {*odd.values(), ""} <= set(written[CAUSES].to_numpy().flat)
