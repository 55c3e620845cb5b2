"""`update`: what it adds, what it keeps, and what a reader finds meanwhile."""

import json
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from functools import reduce
from http.client import HTTPConnection
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import FIXTURES, QUICK, clicks, command, cut_short, examples, log, pairs_of
from nlgcl_recbole.data.growth import grown
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.models.registry import our_models
from nlgcl_recbole.store.run_folder import RunFolder
from nlgcl_recbole.training.trainer import Trainer

LOG = log()
OLD, DAY, NEXT = LOG[:8000], LOG[8000:8500], LOG[8500:]
TIMED, SILENT = QUICK | {"split": None}, {"show_progress": False}
NEWCOMER = pd.DataFrame({"user_id": "new", "item_id": ["i0", "i3", "i6", "i9", "fresh"]})


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return nl.train(OLD, out=tmp_path_factory.mktemp("update") / "run", **TIMED)


@pytest.fixture
def run(trained):
    return nl.load(shutil.copytree(trained.path, "r"))


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def rows_of(events):
    named = events.named().astype(str).assign(time=events.times)
    return sorted(named.itertuples(index=False, name=None))


def test_the_command_adds_the_events_and_leaves_the_run_alone(run):
    before = contents("r")
    DAY.to_csv("day.csv", index=False)
    done = command("update", "r", "--data", "day.csv", "--out", "r2")
    assert done.code == 0 and "Added 500 events" in done.out and "trending" in done.out
    assert contents("r") == before
    updated, whole = nl.load("r2"), LOG[:8500]
    assert pairs_of(updated) == set(zip(whole.user_id, whole.item_id, strict=True))
    assert updated.result == json.loads(Path("r2/result.json").read_text())
    assert_frame_equal(updated.recommend(), nl.update(run, DAY, **SILENT).recommend())
    assert nl.evaluate("r2") == pytest.approx(run.result["test"])
    assert nl.evaluate("r2", NEXT)["ndcg@10"] > 1.2 * nl.evaluate("r", NEXT)["ndcg@10"]


def test_the_signals_are_those_of_a_whole_training(run):
    updated = nl.update(nl.update(run, DAY, **SILENT), NEXT, **SILENT)
    whole = nl.train(LOG, **TIMED)
    assert (updated.users, updated.items) == (whole.users, whole.items)
    np.testing.assert_allclose(updated.model.past.entries, whole.model.past.entries, rtol=1e-5)
    np.testing.assert_allclose(updated.model.past.trends, whole.model.past.trends, rtol=1e-5)


def test_the_old_model_is_scored_on_the_new_events_first(run):
    day = pd.concat([DAY, DAY[:40].assign(item_id="unheard of"), DAY[:9].assign(user_id="new")])
    updated = nl.update(nl.update(run, day, **SILENT), NEXT, out="r2", **SILENT)
    first, second = updated.result["updates"]
    wanted = set(zip(day.user_id, day.item_id, strict=True)) - pairs_of(run)
    wanted = pd.DataFrame(sorted(wanted), columns=["user_id", "item_id"]).query("user_id != 'new'")
    counts, gain = wanted.user_id.value_counts(), 1 / np.log2(np.arange(10) + 2)
    hits = run.recommend(counts.index).astype({"user_id": str, "item_id": str}).merge(wanted)
    ideal = gain.cumsum()[counts[hits.user_id].clip(upper=10) - 1]
    ndcg = (gain[hits["rank"] - 1] / ideal).sum() / len(counts)
    assert first["before"] == pytest.approx({"ndcg@10": ndcg})
    assert (first["judged_users"], first["new_users"]) == (len(counts), 1)
    report = Path("r2/report.html").read_text()
    for figure in (first["before"], second["before"], *second["references"].values()):
        assert f"{figure['ndcg@10']:.4f}" in report


@pytest.mark.parametrize(
    "settings",
    [
        {"split": None},
        {"split": None, "refit": False},
        {"split": None, "with_valid": True, "repeats": True},
        {"split": "time"},
        {"weight_col": "plays"},
        {"weight_col": "plays", "refit": True},
        {"split": "time", "refit": True},
        {"repeats": True, "refit": True},
        {},
    ],
    ids=str,
)
def test_rows_that_the_run_holds_do_not_count_twice(settings):
    table = LOG.assign(plays=LOG.index % 7 + 1)
    run = nl.train(table[:8000], out="r", **QUICK | settings | {"epochs": 1})
    same = nl.update("r", table[:8000], **SILENT)
    assert same.result["updates"][0]["events"] == 0
    assert_frame_equal(same.recommend(), run.recommend())
    if "split" in settings or not settings:
        once, overlapping = (nl.update("r", table[n:], **SILENT) for n in (8000, 0))
        assert_frame_equal(once.recommend(), overlapping.recommend())
        assert pairs_of(once, "train") == set(zip(LOG.user_id, LOG.item_id, strict=True))


ROWS = st.lists(st.tuples(*[st.integers(1, 3)] * 3), max_size=12)


@given(ROWS, ROWS)
def test_growing_is_the_union_of_two_bags_of_rows(held, table):
    def events(rows, ids):
        return Interactions(ids, ids, *np.array(rows, np.int64).reshape(-1, 3).T)

    held, table = events(held, [*"abc"]), events(table, [*"dba"])
    whole = grown(held, table)
    new = whole[len(held) :]
    old, given_rows = rows_of(held), rows_of(table)
    wanted = [r for r in {*old, *given_rows} for _ in range(max(old.count(r), given_rows.count(r)))]
    assert rows_of(whole) == sorted(wanted) == sorted(old + rows_of(new))


@pytest.mark.parametrize("model", our_models())
def test_every_model_goes_on_from_its_weights(model):
    run = nl.train(clicks(), model=model, refit=True, blend=False, **QUICK | {"epochs": 5})
    updated = nl.update(run, NEWCOMER, **SILENT)
    old, new = (one.model.weights["item_embedding.weight"][1:91] for one in (run, updated))
    assert 0 < np.linalg.norm(new - old) < 0.2 * np.linalg.norm(old)
    assert len(updated.recommend(["new"])) == 10
    assert "fresh" in set(updated.recommend(["u0"], k=91).item_id)


def test_a_new_user_gets_their_community_and_idle_users_keep_their_lists():
    run = nl.train(clicks(), refit=True, blend=False, **QUICK | {"epochs": 8})
    updated = nl.update(run, NEWCOMER, **SILENT)
    assert all(int(item[1:]) % 3 == 0 for item in updated.recommend(["new"], k=5).item_id)
    kept = run.recommend().merge(updated.recommend(), on=["user_id", "item_id"])
    assert len(kept) > 0.9 * 10 * len(run.users)


def test_no_epochs_leave_the_weights_and_refresh_the_signals(run):
    updated = nl.update(run, DAY, epochs=0, **SILENT)
    table, rows = "user_embedding.weight", slice(1, len(run.users) + 1)
    assert np.array_equal(updated.model.weights[table][rows], run.model.weights[table][rows])
    assert updated.model.past.pairs.nnz > run.model.past.pairs.nnz
    assert np.array_equal(updated.model.scorer.weights.flat, run.model.scorer.weights.flat)


def test_recent_pairs_are_drawn_more_often(run, monkeypatch):
    step, drawn = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda t, batch: drawn.append(batch) or step(t, batch))
    updated = nl.update(run, DAY, **SILENT)
    users, items = (
        np.concatenate([b[side].cpu() for b in drawn]) for side in ("user_id", "item_id")
    )
    new = pairs_of(updated) - pairs_of(run)
    is_new = [
        (updated.users[u - 1], updated.items[i - 1]) in new
        for u, i in zip(users, items, strict=True)
    ]
    assert len(users) == len(pairs_of(updated))
    assert 2 * len(new) < sum(is_new) < 0.8 * len(users)


def test_the_new_events_teach_the_blend(run):
    """Its trends are turned against it, and two updates turn them back."""
    blend = run.model.scorer
    wrong = blend.weights._replace(popularity=-0.1 * blend.weights.popularity)
    spoilt = nl.Run(replace(run.model, scorer=replace(blend, weights=wrong)), run.result, None)
    days = LOG[8000:8300], LOG[8300:8600]
    taught, untaught = (
        reduce(
            lambda run, day, n=n: nl.update(run, day, epochs=n, learning_rate=1e-9), days, spoilt
        )
        for n in (1, 0)
    )
    assert (
        nl.evaluate(taught, LOG[8600:])["ndcg@10"]
        > 1.2 * nl.evaluate(untaught, LOG[8600:])["ndcg@10"]
    )


def test_the_runs_filters_go_on():
    table = clicks().assign(rating=5)
    disliked = pd.DataFrame({"user_id": ["u0", "later"], "item_id": "i1", "rating": 1})
    table = pd.concat([table.query("user_id != 'u0' or item_id != 'i1'"), disliked])
    run = nl.train(table, min_rating=3, min_interactions=3, **QUICK)

    def rows(user, *items, rating=5):
        return pd.DataFrame({"user_id": user, "item_id": items, "rating": rating})

    run = nl.update(run, [rows("later", "i4", "i7"), rows("later", "i10", rating=2)], **SILENT)
    with pytest.raises(nl.UserError, match="not trained on"):
        run.recommend(["later"])
    run = nl.update(run, rows("later", "i13"), **SILENT)
    listed = set(run.recommend(["later"], k=90).item_id)
    assert set(run.items) - listed == {"i1", "i4", "i7", "i10", "i13"}
    assert "i1" not in set(run.recommend(["u0"], k=90).item_id)


def test_new_weights_add_to_the_old():
    table = clicks().assign(event="view")
    run = nl.train(table, event_weights={"view": 1, "buy": 6}, out="r", **QUICK)
    with pytest.raises(nl.UserError, match="no event column"):
        nl.update(run, clicks())
    table[:1].assign(event="wish").to_csv("day.csv", index=False)
    kinds = "--event_weights", "{wish: 2}"
    assert command("update", "r", "--data", "day.csv", "--overwrite", *kinds).code == 0
    assert sorted(nl.load("r").model.past.weights)[-2:] == [1, 2]
    again = nl.update("r", [table.assign(event="wish")[:2], table[2:4]], **SILENT)
    assert again.result["updates"][-1]["events"] == 1
    with pytest.raises(nl.UserError, match="weighs 'buy' as 6"):
        nl.update("r", table, event_weights={"buy": 4})


def test_tables_may_overlap_and_hold_their_weights_in_any_precision():
    table = LOG.assign(plays=LOG.index / 7 + 1)
    run = nl.train(table[:8000], weight_col="plays", **TIMED | {"epochs": 1, "refit": False})
    days = [table[7000:8600].astype({"plays": "float32"}), table[7500:]]
    Path("days").mkdir()
    for number, day in enumerate(days):
        day.to_parquet(f"days/{number}.parquet", index=False)
    for data in (days, "days"):
        assert len(nl.update(run, data, **SILENT).model.events) == len(table)


def test_with_no_times_a_row_like_a_held_one_counts_only_if_it_is_said_to_be_new(capsys):
    run = nl.train(clicks(), repeats=True, **QUICK)
    assert len(nl.update(run, clicks()[:9]).model.events) == 1680
    assert "add --all_new" in capsys.readouterr().err
    assert len(nl.update(run, clicks()[:9], all_new=True).model.events) == 1689


def test_updates_in_place_from_one_loaded_run_lose_nothing(run):
    for day in (DAY, NEXT):
        nl.update(run, day, overwrite=True, **SILENT)
    assert len(nl.load("r").model.events) == len(LOG)


def test_a_logs_events_outside_the_first_k_core_wait_too():
    early = OLD[4000:4002].assign(user_id="slow", item_id=["i0", "i3"])
    nl.train(pd.concat([OLD, early]), min_interactions=3, out="r", **TIMED | {"epochs": 1})
    updated = nl.update("r", [early, DAY[:1].assign(user_id="slow", item_id="i6")], **SILENT)
    assert updated.result["updates"][0]["events"] == 1
    assert {item for user, item in pairs_of(updated) if user == "slow"} == {"i0", "i3", "i6"}


@pytest.mark.parametrize("named", [{"label_col": "ok"}, {"min_rating": 1}])
def test_a_table_that_lacks_the_column_of_a_filter_is_refused(named):
    run = nl.train(clicks().assign(ok=1, rating=5), **QUICK | named)
    with pytest.raises(nl.UserError, match="has no"):
        nl.update(run, NEWCOMER)
    assert "new" in nl.update(run, NEWCOMER, label_col="none", rating_col="none").users


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_run_of_format_1_is_updated(release):
    old = nl.load(shutil.copytree(FIXTURES / f"release-{release}/run", "r"))
    day = pd.DataFrame({"user_id": "new", "item_id": old.items[:3], "rating": 5})
    nl.update("r", day, overwrite=True, **SILENT)
    updated = nl.load("r")
    assert pairs_of(updated) == pairs_of(old) | {("new", item) for item in old.items[:3]}
    assert updated.model.weights.keys() == old.model.weights.keys()
    assert len(updated.recommend(["new"], k=2)) == 2
    assert nl.evaluate("r") == pytest.approx(old.result["test"])


def test_a_day_with_no_events_changes_no_list(run):
    DAY[:0].to_csv("day.csv", index=False)
    assert command("update", "r", "--data", "day.csv", "--out", "r2").code == 0
    assert_frame_equal(nl.load("r2").recommend(), run.recommend())


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DAY, {"out": "r"}, "add --overwrite"),
        (DAY.drop(columns="timestamp"), {}, "no time column"),
        (DAY.assign(timestamp=range(500)), {}, "one order"),
        (DAY.assign(plays=1), {"weight_col": "plays"}, "without --weight_col"),
        ((DAY, NEXT), {}, "this is a split"),
        (DAY, {"epochs": -1}, "epochs"),
        (DAY, {"n_layers": 1}, "Unknown setting n_layers"),
        (DAY, {"learning_rate": 1e9}, "diverged"),
    ],
)
def test_a_bad_update_is_refused_and_nothing_is_lost(run, data, options, message):
    before = contents("r")
    with pytest.raises(nl.UserError, match=message):
        nl.update("r", data, **SILENT | {"out": "r2"} | options)
    assert contents("r") == before and not Path("r2").exists()


def test_runs_that_cannot_go_on_are_refused_with_the_reason(monkeypatch):
    clicks().to_csv("c.csv", index=False)
    cut_short(monkeypatch, 2)
    with pytest.raises(nl.UserError, match="unfinished"):
        nl.update("r", NEWCOMER)
    theirs = nl.train(clicks(), model="recbole:BPR", **QUICK | {"epochs": 1})
    with pytest.raises(nl.UserError, match="RecBole's own trainer"):
        nl.update(theirs, NEWCOMER)


@pytest.mark.parametrize("renames", range(5))
def test_a_kill_at_any_rename_leaves_the_old_run_or_the_new(run, renames, monkeypatch):
    new, rename, done = nl.update(run, DAY, **SILENT), Path.replace, []

    def until_killed(path, target):
        if len(done) == renames:
            raise KeyboardInterrupt
        done.append(rename(path, target))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", until_killed)
        nl.update("r", DAY, overwrite=True, **SILENT)
    found = nl.load("r")
    assert ("updates" in found.result) == (renames > 2)
    assert_frame_equal(found.recommend(), (new if renames > 2 else run).recommend())
    assert nl.evaluate(found) == pytest.approx(run.result["test"])
    assert_frame_equal(nl.update("r", DAY, overwrite=True, **SILENT).recommend(), new.recommend())


def test_a_reader_never_pairs_the_old_model_with_the_new_result(run, monkeypatch):
    read_result = RunFolder.read_result

    def after_an_update(folder):
        monkeypatch.setattr(RunFolder, "read_result", read_result)
        nl.update("r", DAY, overwrite=True, **SILENT)
        return read_result(folder)

    monkeypatch.setattr(RunFolder, "read_result", after_an_update)
    found = nl.load("r")
    assert "updates" in found.result and len(found.model.events) == 8500


def test_two_updates_cannot_write_one_run(run):
    with RunFolder(Path("r")).held(), pytest.raises(nl.UserError, match="Another run"):
        nl.update("r", DAY, overwrite=True)


def test_the_docs_service_swaps_in_the_docs_nightly_update(trained):
    shutil.copytree(trained.path, "runs/shop")
    pd.concat([DAY, DAY[:3].assign(user_id="zoë")]).to_csv("yesterday.csv", index=False)
    ((_, nightly),), ((_, code),) = (
        examples("docs/every-day.md", part) for part in ("The nightly update", "A web service")
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def source_for_zoe():
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", "/zo%C3%AB")
        rows = json.load(connection.getresponse())
        assert [row["rank"] for row in rows] == list(range(1, 11))
        return rows[0]["source"]

    words = [sys.executable, "-c", code, "runs/shop", str(port)]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            sources = [source_for_zoe()]
            with subprocess.Popen(
                [sys.executable, "-m", "nlgcl_recbole", *nightly.split()[1:]]
            ) as job:
                while job.poll() is None:
                    sources.append(source_for_zoe())
            sources.append(source_for_zoe())
        finally:
            server.kill()
    assert job.returncode == 0
    assert [source for source, _ in groupby(sources)] == ["popular", "model"]


def test_an_own_models_rows_for_each_item_outlast_an_update():
    class Biased(nl.NLGCL):
        def setup(self):
            super().setup()
            self.bias = torch.nn.Parameter(torch.zeros(self.n_items))

        def calculate_loss(self, interaction):
            ranking, *rest = super().calculate_loss(interaction)
            return ranking - self.bias[interaction[self.ITEM_ID]].mean(), *rest

    run = nl.train(clicks(), model=Biased, **QUICK)
    old, new = run.model.weights["bias"], nl.update(run, NEWCOMER, model=Biased, epochs=0)
    assert old.any() and np.array_equal(new.model.weights["bias"], [*old, 0])


def test_a_k_core_that_counts_repeats_counts_those_of_an_update():
    run = nl.train(clicks(), min_interactions=3, core_counts_repeats=True, **QUICK)
    thrice = pd.DataFrame({"user_id": "new", "item_id": ["i0"] * 3})
    assert ("new", "i0") in pairs_of(nl.update(run, thrice, **SILENT))
