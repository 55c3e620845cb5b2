"""A comparison's labels, stars, captions and appendix."""

import html
import json
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command
from nlgcl_recbole.experiments.model_set import ModelSet
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.reports.differences import changes, described

MARKUP = r"a<b>&$\x$_1"


def test_a_labels_settings_reach_its_row_alone():
    given = {"cl_temp": 0.5, "no_cl.cl_reg": 0, "nlgcl.alpha": 0.1, "v1.2.n_layers": 4}
    models = ["NLGCL", "No-CL=nlgcl", {"v1.2": nl.NLGCL}, "NLGCL"]
    model_set = ModelSet(models, [given])
    assert {
        label: row.given for label, row in zip(model_set.specs, model_set.rows, strict=True)
    } == {
        "NLGCL": {"model": "NLGCL", "cl_temp": 0.5, "alpha": 0.1},
        "No-CL": {"model": "NLGCL", "cl_temp": 0.5, "cl_reg": 0},
        "v1.2": {"model": "NLGCL", "cl_temp": 0.5, "n_layers": 4},
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--models=a=SGL,A=NCL"], "Two models are called A"),
        (["--models=SGL=NLGCL"], "another model's name"),
        (["--models==SGL"], "A label starts with"),
        (["--models=@a=SGL"], "A label starts with"),
        (["--models=a="], "Unknown model"),
        (["--models=a=SGL", "--SGL.ssl_tau=1"], "names no model of this comparison, which has a"),
        (["--models=a=SGL", "--a.cl_temp=1"], "Unknown setting cl_temp"),
        (["--models=a=SGL", "--a.epochs=1"], "the same for every model"),
    ],
)
def test_a_bad_label_is_named(words, message):
    done = command("compare", *words)
    assert done.code == 2 and message in done.err


def test_differences_follow_from_the_settings():
    paper = {"preset": "paper"}
    assert described(resolve(paper)) == "follows the published NLGCL."
    assert changes(resolve(paper, {"adam_beta1": 0.5, "cl_reg": 0, "epochs": 1})) == [
        "a momentum of 0.5",
        "cl_reg=0.0",
    ]
    parts = "layer mix", "item exponent", "focus", "momentum", "smooth start", "weight average"
    assert all(part in described(resolve({})) for part in parts)
    assert not re.search("mix|focus", described(resolve({"fitted_mix": False, "nl_focus": 0})))
    assert changes(resolve({"model": "recbole:BPR"})) == ["train_batch_size=4096"]


def test_a_caption_tells_what_ran(trials_here):
    found = nl.compare(clicks(), models="NLGCL,SGL,BPR", seeds=1, eval_step=0, **QUICK)
    assert "layer mix" not in str(found)
    for precision, wanted in {"bfloat16": ["NLGCL", "SGL"], "float32": []}.items():
        for entry in found.entries:
            entry.result.config["precision"] = precision
        assert [e.name for e in found.entries if "bfloat16" in described(e.as_run)] == wanted


def test_a_row_that_departs_from_its_authors_says_so():
    said = {"DCCF": "a width of 32", "LightGCL": "lambda2 1e-7", "BIGCF": "evaluate with noise"}
    for model, words in said.items():
        assert words in described(resolve({"model": model, "preset": "paper"}))
    narrow = resolve({"model": "DCCF", "preset": "paper", "embedding_size": 32})
    assert described(narrow) == "follows the published DCCF."
    noisy = resolve({"model": "BIGCF", "preset": "paper", "eval_noise": True})
    assert described(noisy) == "follows the published BIGCF."


def test_every_format_has_stars_and_captions_and_the_appendix_repeats_the_table(trials_here):
    clicks().to_csv("my clicks.csv")
    models = ["NLGCL", f"{MARKUP}=NLGCL", "recbole:Random"]
    settings = QUICK | {f"{MARKUP}.fitted_mix": False, "topk": [5, 10], "threads": 1}
    found = nl.compare("my clicks.csv", models=models, seeds=1, trials=2, out="c", **settings)
    accuracy, stars = found.tables[0], set()
    for model, row in zip(found.runs, accuracy.cells, strict=False):
        for metric, cell in zip(found.metrics, row[2:], strict=True):
            p = found.p_values.get((model, metric), 1)
            wanted = 3 if p < 0.001 else 2 if p < 0.01 else 1 if p < 0.05 else 0
            assert cell.text.count("*") == wanted
            stars.add(wanted)
    assert stars >= {0, 3}

    markdown, latex, page = (
        Path("c", name).read_text() for name in ("results.md", "results.tex", "report.html")
    )
    for text in (markdown, latex, page):
        assert MARKUP not in text
        assert text.count("a layer mix fitted on validation pairs") == 3
        assert text.count("in 2 trials on the validation pairs") == 3 * 2
        assert text.count("recbole:Random: not tuned") == 3
    assert str(found).count("a layer mix fitted") == 1
    assert r"\*\*\* |" in markdown and "{*}{*}{*} &" in latex and "***</td>" in page

    rows = [
        re.findall(r"<td.*?>(.*?)</td>", line) for line in page.split("Appendix", 1)[1].split("\n")
    ]
    appendix = {row[0]: [*map(html.unescape, row[1:])] for row in rows if row}
    assert appendix["fitted_mix"] == ["True", "False", ""]
    assert appendix["torch"] == [version("torch")]
    assert [json.loads(Path("c/experiment.json").read_text())["plan"]["data"]] in appendix.values()
    trials_here.clear()
    done = command(*shlex.split(appendix["Command"][0])[1:])
    assert done.code == 0, done.err
    assert not trials_here and str(found) in done.out
