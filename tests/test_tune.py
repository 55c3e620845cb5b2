import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import recbole
import yaml

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, command, cut_short, log, same_weights, write_atomic
from nlgcl_recbole.data.loading import _Tables
from nlgcl_recbole.experiments import trial
from nlgcl_recbole.models.registry import our_models, resolve
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.pipeline import auto, spaces
from nlgcl_recbole.settings import properties
from nlgcl_recbole.store.files import load_arrays
from nlgcl_recbole.store.result import FitResult
from nlgcl_recbole.training import initialisation
from nlgcl_recbole.training.trainer import Trainer

SCORE = "valid_ndcg@10"


def space(*lines):
    Path("s.hyper").write_text("\n".join(lines))
    return {"params_file": "s.hyper"}


def test_the_command_searches_every_valid_point_and_its_winner_repeats():
    """With a real worker process."""
    clicks().to_csv("c.csv")
    space("n_layers choice [1,2,3]", "nl_groups choice [1,2,3]", "cl_temp quniform 0.1,0.3,0.1")
    done = command("tune", "--data=c.csv", "--params_file=s.hyper", "--epochs=2", "--out=t")
    assert done.code == 0, done.err
    trials = pd.read_csv("t/trials.csv")
    assert sorted(trials[["n_layers", "nl_groups", "cl_temp"]].values.tolist()) == [
        [depth, groups, tau]
        for depth in (1, 2, 3)
        for groups in range(1, depth + 1)
        for tau in (0.1, 0.2, 0.3)
    ]
    assert set(trials.status) == {"ok"} and "settings conflict: 9." in done.out

    command("train", "--data=c.csv", "--config_files=t/best.yaml", "--blend=false", "--out=r")
    result = nl.load("r").result
    assert result["valid"]["ndcg@10"] == pytest.approx(trials[SCORE].max(), abs=1e-12)
    for text in (done.out, Path("t/report.html").read_text()):
        assert f"{result['test']['ndcg@10']:.4f}" in text


@pytest.mark.parametrize("algo", ["random", "bayes"])
def test_a_search_is_seeded_and_resumes(algo, trials_here):
    search = partial(nl.tune, clicks(), algo=algo, **QUICK | {"epochs": 1})
    first = search(trials=7, out="t").trials.drop(columns="seconds")
    assert len(first.drop_duplicates("cl_temp")) == 7
    assert first.cl_temp[0] == nl.train(clicks(), **QUICK).result["config"]["cl_temp"]
    pd.testing.assert_frame_equal(first, search(trials=7).trials.drop(columns="seconds"))
    assert search(trials=2, seed=1).trials.cl_temp[1] != first.cl_temp[1]

    trials_here.clear()
    longer = search(trials=29, out="t").trials.drop(columns="seconds")
    pd.testing.assert_frame_equal(first, longer[:7])
    assert sum(not asked.tests for asked in trials_here) == 22


def test_bayesian_search_learns_where_to_look(trials_here, monkeypatch):
    def bowl(_, settings, *__):
        history = [{"valid": -abs(settings["alpha"] - 0.8)}]
        return FitResult(history, 1, False, 1, 0, config=settings)

    monkeypatch.setattr(trial, "run_trial", bowl)
    late = {
        algo: nl.tune(clicks(), algo=algo, trials=60, **space("alpha uniform 0,1"), **QUICK)
        .trials[SCORE][20:]
        .mean()
        for algo in ("bayes", "random")
    }
    assert late["bayes"] > 0.8 * late["random"]


def test_a_small_space_ends_the_search_early(trials_here):
    found = nl.tune(clicks(), algo="bayes", trials=9, **space("n_layers choice [1,2]"), **QUICK)
    assert sorted(found.trials.n_layers) == [1, 2]


def test_a_diverged_trial_is_recorded_and_the_search_goes_on(trials_here):
    found = nl.tune(clicks(), **space("learning_rate choice [1e9,0.02]"), **QUICK)
    assert found.trials.status.tolist() == ["failed", "ok"]
    assert "diverged" in found.trials.error[0] and found.best["learning_rate"] == 0.02
    nl.tune(
        clicks(), out="t", **space("epochs choice [1,50]"), stopping_step=1, show_progress=False
    )
    assert pd.read_csv("t/trials.csv").epochs.tolist() == [1, 50]
    with pytest.raises(nl.UserError, match="No trial gave a result"):
        nl.tune(clicks(), out="t", overwrite=True, **space("learning_rate choice [1e9]"), **QUICK)
    assert pd.read_csv("t/trials.csv").status.tolist() == ["failed"]
    assert not Path("t/best.yaml").exists()


def test_the_choice_ignores_the_test_pairs_and_only_the_winner_sees_them(trials_here):
    pairs, found = clicks(), []
    write_atomic(pairs[pairs.index % 7 > 1], "d/d.train.inter")
    write_atomic(pairs[pairs.index % 7 == 1], "d/d.valid.inter")
    for step in (7, 14):
        write_atomic(pairs[::step], "d/d.test.inter")
        found.append(nl.tune("d", trials=3, **QUICK))
    assert found[0].trials[SCORE].tolist() == found[1].trials[SCORE].tolist()
    assert found[0].result["test"] != found[1].result["test"]
    assert [asked.tests for asked in trials_here] == [False, False, False, True] * 2


def test_the_data_the_graph_and_the_start_are_prepared_once(trials_here, monkeypatch):
    calls = []
    for owner, name in (
        (_Tables, "_load_data"),
        (Graph, "__init__"),
        (initialisation, "_smooth_rows"),
    ):
        stock = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, stock=stock, name=name: calls.append(name) or stock(*a)
        )
    found = nl.tune(clicks(), **space("cl_temp choice [0.1,0.2,0.3,0.4]"), **QUICK)
    assert calls == ["_load_data", "__init__", "_smooth_rows"]
    alone = nl.train(clicks(), cl_temp=0.4, blend=False, **QUICK).result["valid"]["ndcg@10"]
    assert found.trials[SCORE][3] == alone


def test_the_winner_is_tested_as_if_it_were_trained_again(trials_here, monkeypatch):
    """On a split in time, whose test has users that training never saw."""
    fits, fit = [], Trainer.fit
    monkeypatch.setattr(Trainer, "fit", lambda *args: fits.append(fit(*args)))
    keys = space("learning_rate choice [1e-5,0.05,1e-4]") | QUICK | {"split": "future"}
    kept = nl.tune(events := log(), out="t", **keys).winner
    assert len(fits) == 3 and kept.point == {"learning_rate": 0.05}
    # A stored trial has no model, so this one is trained again.
    (stored,) = (file for file in Path("t/trials").iterdir() if load_arrays(file)[1]["test"])
    stored.unlink()
    again = nl.tune(events, out="t", **keys).winner.result
    assert len(fits) == 4 and (again.valid, again.test) == (kept.result.valid, kept.result.test)
    np.testing.assert_equal(dict(kept.result.arrays), dict(again.arrays))


def test_it_tunes_recboles_own_models(trials_here):
    found = nl.tune(clicks(), model="recbole:EASE", trials=3, show_progress=False)
    assert found.trials.reg_weight[0] == 250 and found.trials[SCORE].nunique() > 1
    assert nl.train(clicks(), **found.best).result["test"] == found.result["test"]


@pytest.mark.parametrize(
    "model",
    [
        *our_models(),
        "recbole:SGL",
        *(
            f"recbole:{name}"
            for name in ("ItemKNN", "NeuMF", "SLIMElastic", "ADMMSLIM", "AsymKNN", "NCEPLRec")
            # RecBole 1.2.0 has no AsymKNN.
            if name != "AsymKNN" or recbole.__version__ != "1.2.0"
        ),
    ],
)
def test_each_model_has_a_sound_space(model):
    everyday = spaces.everyday_space(resolve({"model": model}))
    assert spaces.size(everyday) == math.inf
    spaces.check_space(everyday, [{"model": model}])


def test_recboles_reader_takes_our_files():
    from recbole.trainer import HyperTuning

    for file in (properties.our_folder() / "hyper").glob("*.hyper"):
        assert list(HyperTuning._build_space_from_file(file)) == list(spaces.read_space(file))
    assert spaces.size(spaces.named_space("NLGCL-paper")) == 3 * 4 * 4 * 4


def test_a_space_as_people_save_it():
    text = "\ufeff# mine\r\n\r\ncl_temp\tchoice  [0.1, 0.2] \r\ntopk Choice ['[5,10]']\r\n"
    Path("s.hyper").write_bytes(text.encode())
    assert spaces.read_space(Path("s.hyper")) == {
        "cl_temp": ("choice", [0.1, 0.2]),
        "topk": ("choice", [[5, 10]]),
    }


@pytest.mark.parametrize(
    ("line", "words", "message"),
    [
        ("cl_temp choice [open('x','w')]", [], "line 1: cannot read"),
        ("cl_temp normal 0,1", [], "line 1: cannot read"),
        ("cl_temp uniform 1,0", [], "line 1: cannot read"),
        ("cl_tmp choice [0.1]", [], "Did you mean cl_temp"),
        ("cl_temp choice [0.1,-1]", [], "Bad value -1 for cl_temp"),
        ("n_layers uniform 1,4", [], "for n_layers"),
        ("seed choice [1,2]", [], "cannot be searched"),
        ("checkpoint_dir choice ['a','b']", [], "cannot be searched"),
        ("cl_temp uniform 0.1,1", ["--algo=exhaustive"], "choice and quniform ranges only"),
        ("cl_temp choice [0.1,0.2]", ["--algo=exhaustive", "--trials=1"], "all 2 points"),
        ("cl_temp choice [0.1]", ["--algo=grid"], "for algo"),
        ("cl_temp choice [0.1]", ["--cl_temp=0.2"], "varies cl_temp"),
        ("eval_step choice [0,1]", [], "cannot be searched"),
        ("cl_temp choice [0.1]", ["--eval_step=0"], "eval_step cannot be 0"),
        ("", [], "lists no setting"),
    ],
)
def test_mistakes_stop_it_before_the_data_loads(line, words, message):
    space(line)
    done = command("tune", "--data=absent.csv", "--params_file=s.hyper", *words)
    assert done.code == 2 and message in done.err
    assert [path.name for path in Path().iterdir()] == ["s.hyper"]


def test_the_documented_use_of_hyper_tuning_runs(monkeypatch):
    loads, load = [], _Tables._load_data
    monkeypatch.setattr(_Tables, "_load_data", lambda *args: loads.append(load(*args)))
    clicks().to_csv("clicks.csv")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tuning.md").read_text(), re.S)
    exec(next(block for block in blocks if "HyperTuning" in block), names := {})
    search = names["search"]
    assert len(search.params2result) == 4 and len(loads) == 1
    assert (
        nl.train("clicks.csv", blend=False, **search.best_params).result["valid"]["ndcg@10"]
        == search.best_score
    )


def test_the_objective_survives_bad_points_and_sees_a_changed_file():
    Path("fixed.yaml").write_text(yaml.safe_dump(QUICK))
    scores = []
    for seed in (0, 1):
        clicks(seed=seed).to_csv("c.csv")
        scores.append(nl.objective_function({}, ["fixed.yaml"], data="c.csv")["best_valid_score"])
    assert scores[0] != scores[1]
    for point in ({"n_layers": 1, "nl_groups": 2}, {"learning_rate": 1e9}):
        assert (
            nl.objective_function(point, ["fixed.yaml"], data="c.csv")["best_valid_score"]
            == -math.inf
        )


def test_the_objective_takes_recboles_quoted_lists_and_reads_a_frame_once(capsys):
    objective = partial(nl.objective_function, data=clicks(seed=5))
    quoted, plain = (
        objective(QUICK | {"model": "NGCF", "hidden_size_list": sizes})
        for sizes in ("[8,4]", [8, 4])
    )
    assert quoted == plain and quoted["best_valid_score"] > 0
    assert capsys.readouterr().err.count("Read 1,680 rows") == 1


def test_the_walk_climbs_one_key_at_a_time():
    ranges = {
        "a": spaces.Range("loguniform", [0, 6 * math.log(2)]),
        "b": spaces.Range("choice", [1, 2, 3]),
    }
    tried = []

    def merit(point):
        tried.append(point)
        return -abs(math.log2(point.get("a", 8) / 2)) + point.get("b", 2)

    assert auto.walk(ranges, {"a": 8, "b": 2}, merit) == {"a": 2, "b": 3}
    assert tried == [{}, {"a": 16}, {"a": 4}, {"a": 2}, {"a": 1}, {"a": 2, "b": 3}]
    assert auto.walk(ranges, {"a": 0, "b": 3}, lambda point: point.get("a", 0)) == {"a": 64}
    assert auto.walk(ranges, {"a": 8, "b": 2}, lambda point: 1 + 1e-5 * point.get("a", 0)) == {}


def test_auto_takes_its_best_trial_trains_it_patiently_and_resumes_without_searching(monkeypatch):
    clicks().to_csv("c.csv")
    monkeypatch.setattr(auto, "_GAIN", 0)
    run = nl.train("c.csv", auto=True, reg_weight=0.01, **QUICK)
    found = run.result["plan"]["auto"]
    assert list(found["trials"][1]["settings"]) == ["cl_temp"]
    assert not any("reg_weight" in tried["settings"] for tried in found["trials"])
    best = max(found["trials"], key=lambda tried: tried["valid"])
    assert best["settings"] and best["settings"].items() <= found["chosen"].items()
    assert found["chosen"]["nl_candidates"] == 512
    assert found["chosen"] and found["chosen"].items() <= run.result["config"].items()

    monkeypatch.setattr(auto, "_GAIN", 9)
    long = nl.train("c.csv", auto=True, nl_candidates=99, embedding_size=8, show_progress=False)
    usual = nl.train("c.csv", nl_candidates=99, embedding_size=8, show_progress=False).result
    first, *others = long.result["plan"]["auto"]["trials"]
    assert first["settings"] == {}
    assert first["valid"] == max(row["valid"] for row in usual["history"][: first["epochs"]])
    assert {tried["epochs"] for tried in others} == {first["epochs"]} != {usual["epochs"]}
    assert long.result["config"]["nl_candidates"] == 99
    assert long.result["config"]["stopping_step"] > usual["config"]["stopping_step"]

    monkeypatch.setattr(auto, "_GAIN", 0)
    cut_short(monkeypatch, len(found["trials"]) + 1, auto=True, reg_weight=0.01)
    monkeypatch.setattr(auto, "search", None)
    resumed = nl.train(out="r", resume=True, auto=True)
    assert same_weights(resumed, run) and resumed.result["plan"]["auto"] == found


@pytest.mark.parametrize(("finished", "flags"), [(1, ["--auto"]), (3, [])])
def test_auto_goes_on_from_its_finished_trials(monkeypatch, finished, flags):
    clicks().to_csv("c.csv")
    monkeypatch.setattr(auto, "_GAIN", 0)
    monkeypatch.setattr(auto, "_MOST_TRIALS", 4)
    unbroken = nl.train("c.csv", auto=True, **QUICK)
    trials = unbroken.result["plan"]["auto"]["trials"]
    cut_short(monkeypatch, finished, auto=True)

    ran, attempt = [], auto.attempt
    monkeypatch.setattr(auto, "attempt", lambda *a, **k: ran.append(1) or attempt(*a, **k))
    assert "--resume" in command("train", "--data=c.csv", "--out=r", "--auto").err
    assert "alpha was" in command("train", "--out=r", "--resume", "--alpha=0.9").err
    assert command("train", "--out=r", "--resume", *flags).code == 0
    assert len(ran) == len(trials) - finished > 0
    resumed = nl.load("r")
    assert resumed.result["plan"] == unbroken.result["plan"] and same_weights(resumed, unbroken)


def test_the_objective_notices_a_change_in_one_of_several_files():
    pairs, point = clicks(), QUICK | {"epochs": 1}
    pairs[:800].to_csv("a.csv")
    scores = []
    for end in (1200, None):
        pairs[800:end].to_csv("b.csv")
        scores.append(nl.objective_function(point, data=["a.csv", "b.csv"])["best_valid_score"])
    assert scores[0] != scores[1] == nl.objective_function(point, data=pairs)["best_valid_score"]
