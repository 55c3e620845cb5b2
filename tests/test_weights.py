"""`weight_col` and `event_weights`: how they are read, and what they reach."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, log, pairs_of, prepared, same_weights
from nlgcl_recbole.data.interactions import Interactions, damped
from nlgcl_recbole.data.readers.rows import LoadReport, read_interactions
from nlgcl_recbole.models.registry import our_models
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.settings.schema import TableSettings
from nlgcl_recbole.training.sampler import Batches

KINDS = {"view": 1, "purchase": 5}


def plays(seed=0):
    table = clicks()
    return table.assign(plays=np.random.default_rng(seed).integers(1, 30, len(table)))


def two_tastes(favoured):
    """Every user takes items of two groups, and plays those of one of them far more."""
    rng, rows = np.random.default_rng(0), []
    for user in range(300):
        for place, group in enumerate(rng.choice(6, 2, replace=False)):
            amount = 20 if place == favoured else 1
            rows += [(f"u{user}", f"{group}-{n}", amount) for n in rng.choice(20, 6, replace=False)]
    return pd.DataFrame(rows, columns=["user_id", "item_id", "plays"])


@pytest.mark.parametrize("blend", [False, True])
def test_lists_lean_toward_what_weighs_more(blend):
    first_group = two_tastes(0).groupby("user_id").item_id.first().str[0]

    def share_of_first(favoured):
        run = nl.train(two_tastes(favoured), weight_col="plays", blend=blend, **QUICK)
        lists = run.recommend(k=5)
        return (lists.item_id.str[0] == lists.user_id.map(first_group)).mean()

    assert share_of_first(0) > share_of_first(1) + 0.4


@given(st.lists(st.floats(1e-6, 1e12), min_size=1, max_size=30), st.floats(1e-3, 1e3))
def test_damping_keeps_the_order_within_bounds_in_any_unit(amounts, unit):
    amounts = np.sort(amounts)
    weights = damped(amounts)
    assert (np.diff(weights) >= 0).all() and weights[0] > 0.16 and weights[-1] <= 6
    np.testing.assert_allclose(damped(amounts * unit), weights, rtol=1e-5)


@given(st.integers(0, 1000), st.sampled_from([0.5, 0.3]))
def test_the_graph_is_the_normalised_matrix_of_summed_and_damped_weights(seed, exponent):
    rng = np.random.default_rng(seed)
    users, items, amounts = rng.integers(1, 7, 25), rng.integers(1, 9, 25), rng.uniform(1, 50, 25)
    events = Interactions([*"abcdefg"], [*"abcdefghi"], users, items, weights=amounts)
    dense = np.zeros(events.matrix.shape)
    np.add.at(dense, (users, items), amounts)
    dense[dense > 0] = damped(dense[dense > 0])
    of_users, of_items = (np.where(d, d, 1) for d in (dense.sum(1)[:, None], dense.sum(0)))
    wanted = dense / of_users**0.5 / of_items**exponent
    wanted *= np.linalg.norm(dense / (of_users * of_items) ** 0.5) / np.linalg.norm(wanted)

    graph = Graph(events.matrix, events.deduplicated().pair_weights).with_item_exponent(exponent)
    found = np.zeros((graph.n_nodes,) * 2)
    found[tuple(graph.edge_index(torch.device("cpu")))] = graph.weights(torch.float64)
    np.testing.assert_allclose(found[:8, 8:], wanted, rtol=1e-5)
    np.testing.assert_allclose(found, found.T)


def test_an_epoch_holds_each_pair_in_proportion_to_its_weight():
    config, split = prepared(plays(), weight_col="plays", split="random")
    trainer = build_trainer(config, train := split.train)
    batches, counts = Batches(trainer.model, train, config.training), np.zeros(train.matrix.shape)
    for batch in (batch for epoch in range(100) for batch in batches.epoch(0, epoch)):
        np.add.at(counts, (batch["user_id"], batch["item_id"]), 1 / 100)
    weights = damped(train.weights)
    np.testing.assert_allclose(counts[train.users, train.items], weights / weights.mean(), atol=0.2)
    assert np.array_equal(trainer.model.graph.pair_weights, train.pair_weights)


def test_weights_reach_the_blend_and_outlast_saving():
    table = log(3000).assign(plays=np.random.default_rng(0).integers(1, 30, 3000))
    run = nl.train(table, weight_col="plays", repeats=True, out="r", **QUICK | {"split": None})
    pd.testing.assert_frame_equal(nl.load("r").recommend(), run.recommend())
    totals = table.groupby(["user_id", "item_id"]).plays.sum()
    users, items = run.model.past.pairs.nonzero()
    named = [(run.users[u - 1], run.items[i - 1]) for u, i in zip(users, items, strict=True)]
    np.testing.assert_allclose(run.model.past.weights, damped(totals[named].to_numpy(float)))
    history = run.model.past.history(np.array([1]))
    shares = history.shares(True)[:, 0]
    np.testing.assert_allclose(shares, history.weights / history.weights.sum(), rtol=1e-5)
    assert shares.std() > 0


@pytest.mark.parametrize("model", our_models())
def test_every_model_trains_with_weights(model):
    settings = QUICK | {"model": model, "epochs": 1, "blend": False}
    assert not same_weights(*(nl.train(plays(), weight_col=c, **settings) for c in (None, "plays")))


def test_a_trial_weighs_as_train_does(trials_here):
    settings = QUICK | {"weight_col": "plays", "threads": 1}
    found = nl.compare(plays(), models="NLGCL", seeds=1, out="c", **settings)
    wanted = nl.train(plays(), **settings).result["test_model_alone"]["ndcg@10"]
    assert found.results["ndcg@10"][0] == pytest.approx(wanted)


def test_a_model_that_takes_no_weights_refuses_them():
    with pytest.raises(nl.UserError, match="takes no weights"):
        nl.train(plays(), model="recbole:BPR", weight_col="plays")


def test_later_events_do_not_weigh_on_the_training_pairs():
    table = log().assign(plays=1)
    changed = table.assign(plays=np.where(table.index < 8400, 1, 1000))
    one, other = (prepared(t, weight_col="plays")[1].train for t in (table, changed))
    assert np.array_equal(one.weights, other.weights) and one.weights.max() > 1

    train = plays()
    test = pd.concat([train[:50].assign(plays=1000), plays().assign(item_id="i0")])
    _, split = prepared((train, test), weight_col="plays")
    assert split.train.weights.max() < 30


def test_a_kind_that_weighs_nothing_is_as_if_it_were_not_in_the_table():
    kept = clicks().assign(what=np.resize([" View", "purchase", "view"], 1680))
    pd.concat([kept, clicks(seed=1).assign(what="shown")]).to_csv("all.csv", index=False)
    flags = "--event_col", "what", "--event_weights", "{view: 1, purchase: 5, shown: 0}"
    quick = [f"--{key}={value}" for key, value in QUICK.items()]
    done = command("train", "--data", "all.csv", "--out", "r", *flags, *quick)
    assert "1,680 'shown', 1,120 'view', 560 'purchase'" in done.err
    assert "Dropped 1,680 rows: its what has a weight of 0" in done.err
    wanted = nl.train(kept, event_col="what", event_weights=KINDS, **QUICK)
    pd.testing.assert_frame_equal(nl.load("r").recommend(), wanted.recommend())
    assert np.unique(wanted.model.past.weights) == pytest.approx([1, np.log2(6)])


@pytest.mark.parametrize("kinds", [["view", "cart"], [1, 2], [1.0, 2.0]])
def test_an_event_column_is_counted_and_found_by_its_name(kinds, capsys):
    table = clicks().assign(event_type=np.resize(kinds, 1680))
    assert prepared(table)[1].train.weights is None
    assert "Kinds of event_type: 840 " in capsys.readouterr().err
    names = [kind if isinstance(kind, str) else int(kind) for kind in kinds]
    _, split = prepared(table, event_weights=dict(zip(names, (1, 3), strict=True)))
    assert set(split.train.weights) == {1, 3}
    prepared(table.assign(event_type="view"))
    assert capsys.readouterr().err.count("Kinds of") == 1


@pytest.mark.parametrize("column", ["seconds", "play_count", "score"])
@pytest.mark.parametrize("cell", ["-1", "", "NA", "lots", "inf", "1e300", '"1,234"'])
def test_a_bad_weight_is_refused_with_its_line(column, cell):
    Path("t.csv").write_text(f"user_id,item_id,{column}\n,a,{cell}\nu,a,2\nu,b,{cell}\n")
    with pytest.raises(nl.UserError, match=rf"line 4: {column} .* is no weight"):
        prepared("t.csv", weight_col=column)


@pytest.mark.parametrize(("other", "is_clear"), [("40", 0), ("2,5", 0), ("0.25", 1), ("7.125", 1)])
def test_a_point_that_may_mark_thousands_is_asked_about(other, is_clear):
    Path("t.csv").write_text(f"user_id;item_id;plays\nu;a;1.500\nu;b;{other}\n")
    read = partial(
        read_interactions, Path("t.csv"), TableSettings(weight_col="plays"), LoadReport()
    )
    if is_clear:
        assert read()["weight"][0] == 1.5
    else:
        with pytest.raises(nl.UserError, match=r"line 2.*thousands mark"):
            read()


def test_returns_and_zeros_are_dropped_and_counted():
    table = plays().rename(columns={"plays": "Quantity"})
    table.loc[:2, "Quantity"] = 0, -4, 10**12
    run = nl.train(table, weight_col="quantity", **QUICK)
    assert run.result["data"]["dropped"] == {"Quantity is negative": 1, "Quantity is 0": 1}
    assert len(pairs_of(run)) == len(table) - 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--event_weights", "{view: 1}"], "line 3: action 'buy' is not in --event_weights"),
        (["--event_weights", "{view:1}"], "a space after each colon"),
        (["--event_weights", "view=1"], "a space after each colon"),
        (["--event_weights", "{view: -1, buy: 1}"], "event_weights"),
        (["--event_weights", "{view: 1, View: 2}"], "twice"),
        (["--event_weights", "{view: 1}", "--event_col", "kind"], "no column 'kind'"),
        (["--event_weights", "{view: 0, buy: 0}"], "leave nothing"),
        (["--weight_col", "plays"], "no column 'plays'"),
        (["--weight_col", "item_id"], "a column of ids"),
    ],
)
def test_bad_options_are_refused(flags, message):
    Path("t.csv").write_text("user_id,item_id,action\nu,1,view\nu,2,buy\n")
    done = command("train", "--data", "t.csv", *flags)
    assert done.code == 2 and message in done.err


def test_an_event_column_of_yes_and_no_is_still_asked_about():
    with pytest.raises(nl.UserError, match="may be an outcome"):
        prepared(clicks().assign(interaction=np.resize([0, 1], 1680)))


def test_a_history_needs_no_weights_but_drops_the_same_kinds():
    table = plays().assign(event="view")
    run = nl.train(table, weight_col="plays", event_weights=KINDS | {"shown": 0}, **QUICK)
    plain = pd.DataFrame({"user_id": "new", "item_id": ["i0", "i3"]})
    rows = pd.DataFrame({"user_id": "new", "item_id": ["i0", "i3", "i1"]})
    more = run.recommend(history=rows.assign(event=["view", "view", "shown"]))
    pd.testing.assert_frame_equal(run.recommend(history=plain), more)
