"""Splitting a log in time, the defaults for an own table, and `--repeats`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import clicks, command, cut_short, log, pairs_of, prepared, same_weights, write_atomic
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.scoring.past import Past

BRIEF = {"epochs": 3, "embedding_size": 16, "show_progress": False}
LOG, CUT, PAIR = log(), "2026-04-05", ["user_id", "item_id"]


def pairs(table):
    return set(table[PAIR].itertuples(index=False))


def ndcg(lists, wanted):
    """As the yardstick scores: an item that no list can hold is a miss."""
    gains, scores = 1 / np.log2(np.arange(10) + 2), []
    for user, own in pd.DataFrame(list(wanted), columns=PAIR).groupby("user_id"):
        is_hit = lists[lists.user_id == user].item_id.head(10).isin(own.item_id).to_numpy()
        scores.append(gains[: len(is_hit)] @ is_hit / gains[: len(own)].sum())
    return np.mean(scores)


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("log")
    LOG.sample(frac=1, random_state=0).to_csv(folder / "log.csv", index=False)
    return nl.train(folder / "log.csv", out=folder / "run", **BRIEF)


def test_an_own_log_is_judged_on_its_last_events_and_then_learnt_whole(default_run):
    result, tested = default_run.result, nl.Run(default_run.held_out_model(), {}, None)
    assert (result["config"]["split"], result["refit"]) == ("future", True)
    past = LOG[LOG.timestamp < LOG.timestamp.quantile(0.95)]
    earlier = past[past.timestamp < past.timestamp.quantile(0.95)]
    assert pairs_of(tested, "train") == pairs(earlier)
    assert pairs_of(tested, "valid") == pairs(past) - pairs(earlier)
    assert pairs_of(tested, "test") == pairs(LOG) - pairs(past)
    assert pairs_of(default_run, "train") == pairs(LOG)
    assert result["test"]["ndcg@10"] > result["references"]["trending"]["ndcg@10"]


def test_the_example_log_is_split_in_time_and_its_blend_is_well_ahead_of_the_model():
    result = nl.train(Path(__file__).parents[1] / "examples/clicks.csv", show_progress=False).result
    assert (result["config"]["split"], result["refit"]) == ("future", True)
    simpler = result["test_model_alone"], result["references"]["trending"]
    assert all(result["test"]["ndcg@10"] > 1.3 * metrics["ndcg@10"] for metrics in simpler)


def test_evaluate_takes_the_held_out_model_and_says_so(default_run):
    assert nl.evaluate(default_run.path) == pytest.approx(default_run.result["test"])
    done = command("evaluate", default_run.path, "--metrics=MRR", "--topk=3", "--per_user=u.csv")
    assert "held-out model" in done.err and "mrr@3" in done.out and "trending" in done.out
    assert set(pd.read_csv("u.csv").user_id) <= set(LOG.user_id)
    in_memory = nl.train(clicks(), **BRIEF)
    assert nl.evaluate(in_memory) == pytest.approx(in_memory.result["test"])


def test_a_stranger_gets_what_is_trending(default_run):
    found = default_run.recommend(["nobody"], 5, unknown="popular").item_id
    assert min(int(item[1:]) for item in found) > 260


@pytest.mark.parametrize("repeats", [False, True])
def test_the_printed_figure_counts_unseen_items_as_misses_and_new_users_apart(repeats):
    last = LOG.timestamp.max()
    late = [("u1", "unseen", last), ("u2", "unseen", last), ("newcomer", "i299", last)]
    table = pd.concat([LOG, pd.DataFrame(late, columns=LOG.columns)])
    run = nl.train(table, split_at=CUT, repeats=repeats, **BRIEF)
    past, future = table[table.timestamp < CUT], table[table.timestamp >= CUT]
    wanted = pairs(future[future.user_id.isin(past.user_id)]) - (set() if repeats else pairs(past))
    lists = run.recommend(exclude=None if repeats else "train")
    assert run.result["test"]["ndcg@10"] == pytest.approx(ndcg(lists, wanted))
    assert run.result["test_new_users"]["users"] == 1 and not run.result["refit"]
    assert bool(pairs(lists) & pairs(past)) == repeats


@pytest.mark.parametrize("settings", [{}, {"min_interactions": 14}, {"repeats": True}], ids=str)
def test_nothing_after_the_cut_reaches_the_model_a_signal_or_a_filter(settings):
    past, other = LOG[LOG.timestamp < CUT], log(seed=1, users=600, items=350)
    changed = pd.concat([other[other.timestamp >= CUT], past])
    one, two = (nl.train(t, split_at=CUT, **BRIEF | settings) for t in (LOG, changed))
    assert one.result["test"] != two.result["test"]
    assert same_weights(one, two) and one.result["valid"] == two.result["valid"]
    users = sorted({user for user, _ in pairs_of(one, "train")})
    assert_frame_equal(*(run.recommend(users, exclude="train") for run in (one, two)))


def test_the_k_core_of_the_saved_model_is_that_of_the_whole_log():
    run = nl.train(LOG, min_interactions=14, **BRIEF)
    whole = nl.train(LOG, min_interactions=14, split="random", **BRIEF)
    assert pairs_of(run, "train") == pairs_of(whole) != pairs(LOG)
    assert not pairs(run.recommend(sorted(set(LOG.user_id)), 300, unknown="popular")) & pairs(LOG)


@pytest.mark.parametrize(
    ("n_events", "said"), [(1800, "takes 10% of the events"), (500, "each user's latest")]
)
def test_few_returning_users_widen_the_windows_or_fall_back(n_events, said, capsys):
    run = nl.train(log(n_events, users=min(400, n_events // 5)), **BRIEF)
    assert said in capsys.readouterr().err
    assert nl.evaluate(run) == pytest.approx(run.result["test"])


def test_named_splits_atomic_files_and_given_splits_keep_their_protocol():
    seconds = LOG.assign(timestamp=np.arange(len(LOG)) + 1.7e9)
    cases = [(write_atomic(seconds, "a/a.inter"), {}), ((LOG[:8000], LOG[8000:]), {})]
    cases += [(LOG, {"split": "random"}), (LOG, {"eval_args": {"split": {"RS": [6, 2, 2]}}})]
    for data, settings in cases:
        result = nl.train(data, max_steps=1, **BRIEF | settings).result
        assert not result["refit"] and "popularity" in result["references"]
    for flags in ({"refit": False}, {"with_valid": True}):
        run = nl.train(LOG, max_steps=1, **BRIEF | flags)
        assert run.result["config"]["split"] == "future" and run.model.pairs["test"].nnz


def test_the_recorded_config_repeats_a_default_run(default_run):
    table = pd.read_csv(default_run.result["data"]["path"])
    assert same_weights(nl.train(table, refit=True, **default_run.result["config"]), default_run)


@pytest.mark.parametrize("model", ["NLGCL", "recbole:ItemKNN"])
def test_an_experiment_splits_as_train_does_and_resumes(model, trials_here):
    options = {"epochs": 2, "show_progress": False}
    for _ in range(2):
        (entry,) = nl.compare(LOG, models=model, seeds=1, out="c", **options).entries
    assert len(trials_here) == 1
    run = nl.train(LOG, model=model, refit=False, **options)
    assert entry.result.test == run.result["test_model_alone"]


@pytest.mark.parametrize("saves", [2, 4])
def test_a_default_run_resumes_in_either_training(saves, monkeypatch):
    LOG.to_csv("c.csv", index=False)
    unbroken = nl.train("c.csv", **BRIEF)
    cut_short(monkeypatch, saves, split=None)
    assert len(nl.load("r").recommend(["u1"])) == 10
    resumed = nl.train(out="r", resume=True)
    assert_frame_equal(resumed.recommend(), unbroken.recommend())
    assert nl.evaluate("r") == pytest.approx(unbroken.result["test"])
    assert not list(Path("r").glob("checkpoint*"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--split_at=soon", "Cannot read --split_at"),
        ("--split_at=01/04/2026", "Cannot read --split_at"),
        ("--split=future --rm_dup_inter=last", "even later ones"),
        ("--split_at=2030-01-01", "No event lies after"),
        ("--split_at=2026-01-02", "users return"),
        ("--split_at=2026-03-01 --split=time", "is for --split future"),
    ],
)
def test_a_bad_cut_is_refused(flags, message):
    LOG.to_csv("c.csv", index=False)
    done = command("train", "--data=c.csv", *flags.split())
    assert done.code == 2 and message in done.err


def test_times_that_cannot_be_read_name_both_ways_on():
    table = clicks().assign(date="last Tuesday")
    with pytest.raises(nl.UserError, match=r"(?s)--time_format.*--split random"):
        nl.train(table, **BRIEF)
    assert nl.train(table, split="random", **BRIEF).result["epochs"] == 3


def test_many_repeats_are_pointed_out_and_the_run_remembers_the_flag():
    pd.concat([LOG, LOG.assign(timestamp=LOG.timestamp + pd.Timedelta("1D"))]).to_csv("c.csv")
    words = "train", "--data=c.csv", "--epochs=2", "--embedding_size=8", "--no-refit", "--out"
    assert "add --repeats" in command(*words, "new").err
    assert "add --repeats" not in command(*words, "again", "--repeats").err
    assert not pairs(nl.load("new").recommend()) & pairs(LOG)
    assert len(pairs(nl.load("again").recommend()) & pairs(LOG)) > 400
    assert not pairs(nl.load("again").recommend(exclude="all")) & pairs(LOG)


@pytest.mark.parametrize(
    "data", [LOG[PAIR], (LOG[PAIR][:8000], LOG[PAIR][8000:])], ids=["one", "two"]
)
def test_repeats_need_no_times(data):
    run = nl.train(data, repeatable=True, refit=False, **BRIEF)
    assert pairs_of(run, "train") & pairs_of(run, "test")
    assert nl.evaluate(run) == pytest.approx(run.result["test"])


@pytest.mark.parametrize("stray", [-(2**63) + 1, 2 * 10**18], ids=["long ago", "years ahead"])
def test_one_stray_time_leaves_the_trends_as_they_were(stray):
    (users, user_ids), (items, item_ids) = (pd.factorize(LOG[side]) for side in PAIR)
    times = LOG.timestamp.to_numpy("M8[ns]").view(np.int64)
    usual, odd = (
        Past.of(Interactions(user_ids, item_ids, users + 1, items + 1, own), repeats=True).trends
        for own in (times, np.r_[stray, times[1:]])
    )
    np.testing.assert_allclose(np.delete(odd, 1, 0), np.delete(usual, 1, 0), rtol=0.05, atol=0.01)


@pytest.mark.parametrize("of", ["export", "user_id", "item_id"])
def test_a_date_that_orders_no_events_is_left_out(of):
    table = clicks()
    days = pd.factorize(table.assign(export=0)[of])[0]
    dated = table.assign(date=pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D"))
    assert prepared(dated)[1].checksum == prepared(table)[1].checksum


def test_the_fallback_does_not_hold_out_ties_by_the_order_of_the_file():
    table = clicks().sort_values(PAIR).assign(date="2026-01-02")
    table.loc[table.groupby("user_id").head(1).index, "date"] = "2026-01-01"
    test = prepared(table)[1].test
    held_out = {
        (test.user_ids[u - 1], test.item_ids[i - 1])
        for u, i in zip(test.users, test.items, strict=True)
    }
    assert len(held_out & pairs(table.groupby("user_id").tail(1))) < 0.3 * len(held_out)


def test_an_item_that_is_taken_again_counts_under_repeats():
    run = nl.train(LOG, repeats=True, refit=False, **BRIEF)
    oldest = LOG[LOG.user_id == "u5"].item_id.iloc[0]
    before, after = (
        run.recommend(["u5"], allow=[oldest], history=h) for h in (None, {"u5": [oldest]})
    )
    assert after.score[0] != before.score[0]
    past, user = run.model.past, np.array([run.users.index("u5") + 1])
    old, new = past.history(user).entries, past.history(user, again=past.pairs[user]).entries
    assert not new[:, :2].any() and np.allclose(new[:, 2:], old[:, 2:] + 1)
