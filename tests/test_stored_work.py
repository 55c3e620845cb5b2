"""What earlier releases stored opens, resumes and is reused. See `fixtures/README.md`."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from pandas.testing import assert_frame_equal

import nlgcl_recbole as nl
from helpers import FIXTURES, QUICK, clicks, cut_short, pairs_of
from nlgcl_recbole.models.registry import our_models, resolve
from nlgcl_recbole.settings.rules import Statistics
from nlgcl_recbole.store import migrations

STORED = FIXTURES / "release-0.2"
SHOP = STORED / "shop/shop.inter"
SETTINGS = {"epochs": 2, "embedding_size": 8, "show_progress": False}


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_finished_run_gives_the_lists_and_the_metrics_that_it_gave(release):
    kept = FIXTURES / f"release-{release}"
    run = nl.load(kept / "run")
    tables = {
        "recommend": run.recommend(k=3),
        "history": run.recommend(history=kept / "new-users.csv", k=3),
        "similar": run.similar(k=2),
    }
    for name, table in tables.items():
        assert_frame_equal(table, pd.read_csv(kept / f"{name}.csv", dtype=str).astype(table.dtypes))
    assert nl.evaluate(run) == pytest.approx(run.result["test"])
    assert ("layer_mix" in run.model.weights) == (release == "0.2")


def test_a_finished_run_is_found_finished():
    shutil.copytree(STORED / "run", "r")
    assert nl.train(SHOP, out="r", resume=True).result == nl.load(STORED / "run").result


def test_an_unfinished_run_ends_as_its_own_release_ended_it(capsys):
    shutil.copytree(STORED / "unfinished", "r")
    run = nl.train(SHOP, out="r", resume=True, show_progress=True)
    assert "Resuming after epoch 2" in capsys.readouterr().err
    wanted = pd.read_csv(STORED / "unfinished-history.csv")
    assert_frame_equal(pd.DataFrame(run.result["history"])[wanted.columns], wanted, rtol=1e-3)


def test_a_run_that_was_given_eval_args_resumes():
    """Its `config` spells the ranking mode out, and its `given` does not."""
    shutil.copytree(STORED / "run", "r")
    result = json.loads(Path("r/result.json").read_text())
    result["plan"]["given"]["eval_args"] = result["config"]["eval_args"] | {"mode": "full"}
    Path("r/result.json").write_text(json.dumps(result))
    assert nl.train(SHOP, out="r", resume=True).result == result


def test_a_comparison_reuses_every_trial(trials_here):
    shutil.copytree(STORED / "comparison", "c")
    models = "NLGCL,SimGCL,recbole:BPR"
    found = nl.compare(SHOP, models=models, seeds=1, out="c", split="time", **SETTINGS)
    assert not trials_here
    wanted = pd.read_csv(STORED / "comparison/results.csv").drop(columns="error")
    assert_frame_equal(found.results.drop(columns="error"), wanted)


def test_a_search_suggests_the_points_that_it_stored(trials_here):
    shutil.copytree(STORED / "search", "s")
    found = nl.tune(SHOP, trials=9, out="s", threads=1, **SETTINGS)
    assert not trials_here
    assert found.best == yaml.safe_load((STORED / "search/best.yaml").read_text())
    assert_frame_equal(pd.read_csv("s/trials.csv"), pd.read_csv(STORED / "search/trials.csv"))


@pytest.mark.parametrize("name", ["NLGCL", "XSimGCL"])
def test_a_recbole_checkpoint_scores_as_it_did(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script"])
    nl.register()
    from recbole.quick_start import load_data_and_model
    from recbole.trainer import Trainer

    shutil.copytree(STORED / "shop", Path("shop"))
    config, model, _, _, _, test = load_data_and_model(str(STORED / f"{name}.pth"))
    wanted = json.loads((STORED / "checkpoint-metrics.json").read_text())[name]
    assert Trainer(config, model).evaluate(test, load_best_model=False) == wanted


@pytest.mark.parametrize("name", ["guessed", "misread"])
def test_a_run_that_release_0_2_began_resumes_with_its_own_pairs(name, monkeypatch, capsys):
    """One table is in cp1252, with `12001.0`, `NA` and returns; one has `7 ` and a `clk` of 0."""
    shutil.copytree(STORED / name, name)
    begun, data = nl.load(f"{name}/run"), Path(name, "log.csv")
    whole = data.read_bytes()
    data.write_bytes(b"".join(whole.splitlines(keepends=True)[:-3]))
    with pytest.raises(nl.UserError, match="data has changed"):
        nl.train(data, out=f"{name}/run", resume=True)
    data.write_bytes(whole)
    shutil.move(f"{name}/run", "r")
    data.rename("c.csv")
    cut_short(monkeypatch, 1, resume=True, embedding_size=4, split=None)
    run = nl.train(out="r", resume=True)
    assert run.result["epochs"] == 3
    assert ("in another way" in capsys.readouterr().err) == (name == "misread")
    for part, pairs in begun.model.pairs.items():
        assert (pairs != run.model.pairs[part]).nnz == 0
    assert (run.users, run.items) == (begun.users, begun.items)
    assert len(run.recommend(begun.users[0], k=1)) == 1


def test_a_run_that_release_0_2_began_is_not_asked_about_an_outcome():
    shutil.copytree(STORED / "guessed", "old")
    table = pd.read_csv("old/log.csv", encoding="cp1252", dtype=str, keep_default_na=False)
    table.assign(skipped=table.index % 2).to_csv("c.csv", index=False, encoding="cp1252")
    with pytest.raises(nl.UserError, match="not:skipped"):
        nl.train("c.csv", encoding="cp1252", missing_ids="keep")
    begun = pairs_of(nl.load("old/run"))
    assert pairs_of(nl.train("c.csv", out="old/run", resume=True)) == begun


def test_a_refitted_run_of_release_0_2_is_found_finished():
    clicks().to_csv("c.csv")
    result = nl.train("c.csv", out="r", refit=True, **QUICK).result
    del result["plan"]["is_legacy"], result["config"]["missing_ids"]
    Path("r/result.json").write_text(json.dumps(result))
    assert nl.train(out="r", resume=True).result["seconds"] == result["seconds"]


@pytest.mark.parametrize(
    ("model", "key"), [("LightGCL", "contrast_negatives"), ("BIGCF", "eval_noise")]
)
def test_a_setting_that_a_baseline_has_gained_changes_no_digest_and_no_plan(model, key):
    config = resolve({"model": model})
    assert key not in migrations.digested_settings(config)
    assert migrations.digested_settings(config.changed(**{key: True}))[key]
    stored = {name: value for name, value in config.recorded().items() if name != key}
    assert migrations.plan_of({"config": stored, "data": "", "path": ""}).config[key] is False


@pytest.mark.parametrize("model", [name for name in our_models() if name != "NLGCL"])
def test_a_baseline_of_release_0_2_goes_on_without_the_parts_of_fast(model):
    config, off = resolve({"model": model}), resolve({"model": model, "preset": "paper"}).recorded()
    parts = off.keys() & {"fitted_mix", "item_exponent", "cl_focus"}
    stored = {key: value for key, value in config.recorded().items() if key not in parts}
    plan = migrations.plan_of({"config": stored, "data": "", "path": ""})
    assert plan.config == stored | {key: off[key] for key in parts}
    digested = migrations.digested_settings(migrations.trial_as_begun(config))
    assert not digested.keys() & {*parts, "adam_beta1"}
    # Only then does a checkpoint with neither buffer get an item exponent of 0.5.
    assert config.model.fitted_mix or "item_exponent" not in config.rules


def test_a_trial_of_release_0_2_on_large_data_keeps_its_patience_and_precision():
    large = Statistics(15_000_000, 500_000, 100_000)
    now, begun = (c.settled(large) for c in (resolve(), migrations.trial_as_begun(resolve())))
    assert (now.training.stopping_step, now.training.grace) == (1, 2)
    assert (begun.training.stopping_step, begun.training.grace) == (2, 3)
    assert "precision" not in migrations.digested_settings(begun)


def as_of_release_0_2(folder):
    stored = json.loads((marker := Path(folder, "experiment.json")).read_text())
    del stored["plan"]["is_legacy"]
    marker.write_text(json.dumps(stored))


def test_a_setting_that_reached_nlgcl_alone_in_a_stored_comparison_still_does(trials_here):
    asked = {"seeds": 1, "out": "c", "item_exponent": 0.3, "adam_beta1": 0.8, **SETTINGS}
    nl.compare(SHOP, models="NLGCL", **asked)
    as_of_release_0_2("c")
    found = nl.compare(SHOP, models="NLGCL,LightGCN", **asked)
    used = [entry.result.config for entry in found.entries]
    assert [(own["item_exponent"], own["adam_beta1"]) for own in used] == [(0.3, 0.8), (0.5, 0.8)]


def test_the_winner_of_a_baselines_stored_search_is_repeated_by_its_file(trials_here):
    asked = {"model": "LightGCN", "trials": 1, "out": "s", **SETTINGS}
    nl.tune(SHOP, **asked)
    as_of_release_0_2("s")
    found = nl.tune(SHOP, **asked)
    again = nl.train(SHOP, config_files="s/best.yaml", blend=False, refit=False).result
    assert again["test"] == found.result["test"] and not again["config"]["fitted_mix"]
