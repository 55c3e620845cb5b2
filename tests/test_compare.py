import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, needs_gnn
from nlgcl_recbole.data.loading import _Tables
from nlgcl_recbole.reports.comparison import holm
from nlgcl_recbole.reports.tables import BEST, RUNNER_UP, Table
from nlgcl_recbole.workers.processes import Processes

METRICS = [f"{name}@{k}" for name in ("recall", "ndcg") for k in (10, 20, 50)]


def test_the_command_writes_the_table_in_every_form():
    """With real worker processes, on a file whose name is markup in every format."""
    clicks().to_csv("<b>R&D_1$.csv")
    done = command(
        *("compare", "--data=<b>R&D_1$.csv", "--models=NLGCL,sgl,recbole:NCL", "--seeds=2"),
        *("--epochs=3", "--workers=2", "--out=c"),
    )
    assert done.code == 0, done.err
    results = pd.read_csv("c/results.csv")
    assert results[["model", "preset", "seed"]].values.tolist() == [
        [model, preset, seed]
        for model, preset in (("NLGCL", "fast"), ("SGL", "fast"), ("recbole:NCL", "stock"))
        for seed in (2020, 2021)
    ]
    assert (results[[*METRICS, "epoch_seconds", "epochs", "seconds", "peak_mib"]] > 0).all(
        axis=None
    )
    scores = results["ndcg@20"][:2]
    forms = [
        done.out,
        *(Path("c", n).read_text() for n in ("results.md", "results.tex", "report.html")),
    ]
    for text in forms:
        assert f"{scores.mean():.4f}" in text and f"{scores.std():.4f}" in text
        for words in ("paired by user", "Holm", "Peak MiB", "capped at the 90 items"):
            assert words in text
    assert r"\<b\>R\&D\_1\$" in forms[1]
    assert r"\textless{}b\textgreater{}R\&D\_1\$" in forms[2] and r"\toprule" in forms[2]
    assert "&lt;b&gt;R&amp;D" in forms[3] and "<b>" not in forms[3]
    assert "data:image/svg+xml" in forms[3] and "http://" not in forms[3]

    # A row is the run that `train` makes from its settings.
    settings = json.loads(Path("c/settings.json").read_text())["SGL"] | {"seed": 2021}
    again = nl.train("<b>R&D_1$.csv", **settings).result["test"]
    assert again == pytest.approx(results.loc[3, METRICS].to_dict(), abs=1e-12)


def test_ranks_gain_and_tests_follow_from_the_runs(trials_here):
    found = nl.compare(clicks(), models=["BPR", "NLGCL", "recbole:Pop"], seeds=2, **QUICK)
    means = found.results.groupby("model", sort=False)["ndcg@10"].mean()
    accuracy, significance, _ = found.tables
    column = [row[accuracy.header.index("NDCG@10")] for row in accuracy.cells]
    ranks = {model: cell.rank for model, cell in zip(means.index, column, strict=False)}
    assert [ranks[model] for model in means.sort_values().index] == [None, RUNNER_UP, BEST]
    assert column[-1].text == f"{means['NLGCL'] / means.drop('NLGCL').max() - 1:+.1%}"

    def by_user(model, metric):
        return np.mean([entry.result.arrays[metric] for entry in found.runs[model]], 0)

    assert by_user("BPR", "ndcg@10").mean() == pytest.approx(means["BPR"])
    pairs = [(model, metric) for model in ("BPR", "recbole:Pop") for metric in METRICS]
    raw = np.nan_to_num(
        [ttest_rel(by_user("NLGCL", k), by_user(m, k)).pvalue for m, k in pairs], nan=1
    )
    assert [found.p_values[pair] for pair in pairs] == pytest.approx(holm(list(raw)))
    assert significance.rows[1][-1] == "worse, p < 0.001"


def test_a_baseline_that_wins_is_said_to(trials_here):
    hobbled = {"NLGCL.smooth_start": 0, "NLGCL.learning_rate": 1e-9}
    found = nl.compare(clicks(), models="NLGCL,recbole:EASE", seeds=1, **QUICK | hobbled)
    assert "recbole:EASE: beats NLGCL in Recall@10" in str(found)
    assert found.tables[0].rows[-1][2].startswith("-")


def test_a_row_that_learnt_nothing_says_so(trials_here):
    said = str(nl.compare(clicks(400), models="NLGCL,recbole:Random", seeds=1, **QUICK))
    assert "recbole:Random: ended near chance" in said and "NLGCL: ended" not in said


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8), st.floats(0.001, 0.999))
def test_holms_values_reject_what_his_procedure_does(p_values, level):
    rejected = set()
    for place, index in enumerate(np.argsort(p_values)):
        if p_values[index] * (len(p_values) - place) > level:
            break
        rejected.add(index)
    assert {index for index, p in enumerate(holm(p_values)) if p <= level} == rejected


def test_all_share_one_load_one_split_one_rule_and_one_budget(trials_here, monkeypatch):
    loads, load = [], _Tables._load_data
    monkeypatch.setattr(_Tables, "_load_data", lambda *args: loads.append(load(*args)))
    settings = QUICK | {"preset": "official", "SGL.preset": "fast", "SGL.ssl_tau": 0.3}
    found = nl.compare(clicks(), models="NLGCL,SGL,NCL,recbole:EASE", seeds=2, trials=3, **settings)
    assert len(loads) == 1
    assert found.results.preset.unique().tolist() == ["official", "fast", "paper", "stock"]
    rule = ("split_seed", "stopping_step", "grace_epochs", "epochs", "valid_users", "valid_metric")
    assert len({tuple(trial.settings[key] for key in rule) for trial in trials_here}) == 1
    for model, runs in found.runs.items():
        tuned = [t for t in trials_here if t.settings["model"] == model and not t.group]
        assert len(tuned) == 3
        assert runs[0].config.recorded() in [trial.settings for trial in tuned]
    assert {t.settings["ssl_tau"] for t in trials_here if t.settings["model"] == "SGL"} == {0.3}


def test_failed_and_capped_rows_say_so_and_the_rest_go_on(trials_here):
    settings = QUICK | {"BPR.learning_rate": 1e9, "time_limit": 1e-9, "epochs": 9}
    found = nl.compare(
        clicks(), models="BPR,NLGCL", seeds=1, out="c", **settings | {"BPR.smooth_start": 1e30}
    )
    assert found.results.status.tolist() == ["failed", "capped"]
    assert "diverged" in found.results.error[0]
    assert [row[0] for row in found.tables[0].rows[:2]] == ["BPR (failed)", "NLGCL (capped)"]

    mended = settings | {"BPR.learning_rate": 0.01, "preset": "fast"}
    found = nl.compare(clicks(), models="BPR,NLGCL", seeds=1, out="c", **mended)
    assert found.results.status.tolist() == ["capped", "capped"] and len(trials_here) == 3


def test_the_table_claims_no_tuning_or_training_that_did_not_happen(trials_here):
    said = str(nl.compare(clicks(), models="BPR,recbole:Pop", seeds=1, trials=2, max_steps=2))
    assert "recbole:Pop: not tuned" in said and "BPR: tuning chose" in said
    assert "more than 2 steps" in said and len(trials_here) == 2 + 2


def test_a_worker_that_dies_costs_one_run(monkeypatch):
    pool_for = Processes._pool

    def doomed(self, purpose):
        pool = pool_for(self, purpose)
        if purpose == "BPR":
            pool.submit(os._exit, 9)
        return pool

    monkeypatch.setattr(Processes, "_pool", doomed)
    found = nl.compare(clicks(), models="BPR,NLGCL", seeds=1, **QUICK)
    assert found.results.status.tolist() == ["failed", "ok"]
    assert "process died" in found.results.error[0]


def test_running_again_resumes_and_changes_are_refused_by_name(trials_here):
    first = nl.compare(clicks(), models="NLGCL,BPR", seeds=1, out="c", **QUICK).results
    next(Path("c/trials").iterdir()).write_bytes(b"damaged")
    more = nl.compare(clicks(), models="NLGCL,BPR", seeds=2, out="c", **QUICK).results
    assert len(trials_here) == 2 + 1 + 2
    assert more[METRICS][::2].values.tolist() == first[METRICS].values.tolist()

    with pytest.raises(nl.UserError, match="epochs was 3 and is now 2"):
        nl.compare(clicks(), models="NLGCL", out="c", **QUICK | {"epochs": 2})
    with pytest.raises(nl.UserError, match="the data has changed"):
        nl.compare(clicks(seed=1), models="NLGCL", out="c", **QUICK)
    assert len(pd.read_csv("c/results.csv")) == 4
    fresh = nl.compare(clicks(seed=1), models="NLGCL", seeds=1, out="c", overwrite=True, **QUICK)
    assert fresh.results["ndcg@10"][0] != first["ndcg@10"][0]


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_signal_keeps_the_finished_runs_and_leaves_no_worker(name, status):
    clicks().to_csv("c.csv")
    words = ["compare", "--data=c.csv", "--models=BPR", "--seeds=1000", "--epochs=3", "--out=c"]
    process = psutil.Popen(
        [sys.executable, "-m", "nlgcl_recbole", *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not any(Path("c").glob("trials/*.safetensors")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(getattr(signal, name))
    # The pipe closes only once the workers, which share it, have ended too.
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == status
    again = command(*words, "--seeds=1")
    assert again.code == 0 and "(stored)" in again.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--models=NLGCL,SLG"], "Did you mean SGL"),
        (["--model=SGL"], "takes --models"),
        (["--seeds=0"], "for seeds"),
        (["--ssl_tua=1"], "Unknown setting ssl_tua"),
        (["--BPR.reg_weight=1"], "names no model of this comparison"),
        (["--SGL.epochs=1"], "the same for every model"),
        (["--out=."], "holds other files"),
    ],
)
def test_mistakes_stop_it_before_any_training(words, message, trials_here):
    Path("results.csv").write_text("mine")
    done = command("compare", *words)
    assert done.code == 2 and message in done.err
    assert not trials_here
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_a_cell_stays_text():
    table = Table("t", ["a"], [["[x]|{y}\\ 5%"]])
    assert r"| \[x\]\|{y}\\ 5% |" in table.markdown()
    assert r"{[}x{]}\textbar{}\{y\}\textbackslash{} 5\% \\" in table.latex()


@needs_gnn
def test_recbole_gnns_simgcl_runs_with_its_defect_noted():
    found = nl.compare(clicks(), models="SimGCL,recbole_gnn:SimGCL", seeds=1, **QUICK)
    assert found.results.status.tolist() == ["ok", "ok"]
    assert "recbole_gnn:SimGCL: it sums its contrast" in str(found)
