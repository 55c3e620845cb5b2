import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, pairs_of

BRIEF = QUICK | {"epochs": 1}


@pytest.mark.parametrize(
    ("name", "preset", "key", "values"),
    [
        ("scope", "fast", "nl_scope", ["heterogeneous", "entire", "heterogeneous"]),
        ("form", "official", "nl_form", ["exact", "sampled", "official"]),
        ("groups", "paper", "nl_groups", [1, 2, 3, 4]),
        ("offset", "official", "nl_offset", [0, 1, 2]),
        ("depth", "fast", "nl_groups", [1, 1, 2, 1, 2, 3, 1, 2, 3, 4]),
        ("weights", "fast", "cl_temp", [0.1, 0.2, 0.3, 0.4] * 3),
        ("recipe", "fast", "nl_form", ["sampled"] * 4 + ["exact"] + ["sampled"] * 4),
        ("recipe", "paper", "average_decay", [0, 0, 0, 0.9] + [0] * 5),
    ],
)
def test_a_study_trains_its_variants_and_writes_its_files(name, preset, key, values, trials_here):
    found = nl.study(name, clicks(), preset=preset, out="s", **BRIEF)
    assert [entry.result.config[key] for entry in found.entries] == values
    results = pd.read_csv("s/results.csv")
    assert set(results.status) == {"ok"} and set(results.preset) == {preset}
    last = nl.train(clicks(), **found.entries[-1].result.config)
    assert results["ndcg@20"].iloc[-1] == pytest.approx(last.result["test"]["ndcg@20"], abs=1e-12)
    assert Path(f"s/{name}.png").read_bytes()[1:4] == b"PNG"
    assert Path(f"s/{name}.pdf").read_bytes()[:4] == b"%PDF"
    assert f"{results['ndcg@20'].iloc[-1]:.4f}" in Path("s/report.html").read_text()


def test_a_variant_that_the_settings_rule_out_is_named(trials_here):
    found = nl.study("groups", clicks(), n_layers=1, **BRIEF)
    assert list(found.runs) == ["G = 1"]
    assert "G = 2: left out. nl_groups (2) cannot exceed n_layers (1)" in str(found)


def test_uniformity_measures_the_vectors_that_train_gives(trials_here):
    found = nl.study("uniformity", clicks(), models="NLGCL,recbole:Pop", out="s", **BRIEF)
    assert found.results.status.tolist() == ["ok", "failed"]
    run = nl.train(clicks(), **found.entries[0].result.config)
    users, items = (
        dict(zip(ids, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
        for ids, vectors in ((run.users, run.user_vectors), (run.items, run.item_vectors))
    )
    apart = [np.square(users[u] - items[i]).sum() for u, i in pairs_of(run, "test")]
    near = [
        np.exp(-2 * np.square(users[u] - users[v]).sum()) for u in users for v in users if u < v
    ]
    assert found.results.alignment[0] == pytest.approx(np.mean(apart), rel=1e-4)
    assert found.results.user_uniformity[0] == pytest.approx(np.log(np.mean(near)), rel=1e-4)
    assert (
        len(found.entries[0].result.arrays["angles"]) == 120 and Path("s/uniformity.png").exists()
    )


def test_sparsitys_groups_add_up_to_the_whole(trials_here):
    uneven = clicks(each=25).sample(frac=0.7, random_state=0)
    found = nl.study("sparsity", uneven, models="NLGCL,recbole:Pop", seeds=2, out="s", **BRIEF)
    strata = pd.read_csv("s/strata.csv").query("model == 'NLGCL'")
    users, items = (strata[strata.by == by] for by in ("activity", "popularity"))
    whole = found.results.groupby("variant").mean(numeric_only=True)
    assert np.average(users.score, weights=users["size"]) == pytest.approx(
        whole["ndcg@10"]["NLGCL"]
    )
    assert (users["size"].sum(), items["size"].sum()) == (120, found.data["test"])
    lows = [int(label.split()[0]) for label in items.training_pairs]
    assert len(lows) > 2 and lows == sorted(lows)
    run = nl.train(uneven, **found.entries[0].result.config)
    lists, held = run.recommend(exclude="train", k=20), pairs_of(run, "valid")
    lists = lists[[pair not in held for pair in zip(lists.user_id, lists.item_id, strict=True)]]
    lists = lists.groupby("user_id").head(10)
    hits = pairs_of(run, "test") & set(zip(lists.user_id, lists.item_id, strict=True))
    assert found.entries[0].result.arrays["found"].sum() == len(hits)
    assert found.results.coverage[0] == lists.item_id.nunique() / 90
    assert whole.coverage["recbole:Pop"] < 0.5 < whole.coverage["NLGCL"] <= 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["deepth"], "Did you mean depth"),
        (["scope", "--models=SGL"], "Only uniformity and sparsity"),
        (["weights", "--cl_temp=0.1"], "varies cl_temp"),
        (["recipe", "--smooth_start=0"], "varies smooth_start"),
    ],
)
def test_mistakes_are_named(words, message):
    done = command("study", *words)
    assert done.code == 2 and message in done.err


def test_a_runs_report_has_its_curves_and_keeps_names_as_text():
    clicks().to_csv("<i>.csv")
    run = nl.train("<i>.csv", out="r", **QUICK)
    report = Path("r/report.html").read_text()
    assert 'alt="Learning curves"' in report and f"{run.result['test']['ndcg@10']:.4f}" in report
    assert "&lt;i&gt;" in report and "<i>" not in report

    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    with pytest.raises(nl.UserError, match="not a run folder"):
        nl.train("<i>.csv", out="mine", **QUICK)


BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
FRAME = """<iframe src="s/report.html"></iframe><script>onload = () => {
  const page = frames[0].document, widths = [...page.images].map(image => image.naturalWidth > 0);
  document.body.textContent = [page.querySelector("h1").textContent, widths,
    page.querySelectorAll("tbody tr").length,
    getComputedStyle(page.querySelector(".best")).fontWeight].join("|");
}</script>"""


@pytest.mark.skipif(not BROWSER, reason="no Chromium on PATH")
def test_a_browser_draws_a_report(trials_here):
    clicks().to_csv("<img src=x>.csv")
    nl.study("scope", "<img src=x>.csv", out="s", **BRIEF)
    Path("frame.html").write_text(FRAME)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", "--allow-file-access-from-files"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    words = [
        BROWSER,
        *flags,
        "--user-data-dir=profile",
        "--dump-dom",
        Path("frame.html").resolve().as_uri(),
    ]
    shown = subprocess.run(words, capture_output=True, text=True, timeout=120).stdout
    assert "<body>The study scope on &lt;img src=x&gt;|true|3|700" in shown
