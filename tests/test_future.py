"""Splitting a log in time, the defaults for an own table, and `--repeats`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import clicks, command, cut_short, log, pairs_of, same_weights, write_atomic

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
    assert result["test"]["ndcg@10"] > 1.03 * result["test_model_alone"]["ndcg@10"]
    assert result["test"]["ndcg@10"] > result["references"]["trending"]["ndcg@10"]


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
