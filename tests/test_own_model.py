"""A user's subclass of one of our models, in every verb."""

import json
import shlex
import shutil
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, command, cut_short, examples, same_weights
from nlgcl_recbole.models.baselines.lightgcn import LightGCN
from nlgcl_recbole.models.contrast_forms import FORMS
from nlgcl_recbole.models.mix import Summands
from nlgcl_recbole.models.registry import our_models, requested, resolve
from nlgcl_recbole.pipeline.spaces import everyday_space

BRIEF = QUICK | {"epochs": 2, "blend": False, "threads": 1, "train_batch_size": 700}
MINE = "mine.py:Mine"
SOURCE = """
import nlgcl_recbole as nl
from nlgcl_recbole.models.contrast_forms import Sampled
from neighbour import scaled

SHARE = 1.0

class Even(Sampled):
    def pools(self):
        return self.batch.users.unique(), self.batch.items.unique()

class Mine(nl.NLGCL):
    defaults = {"gain": 2.0, "nl_form": "even"}

    def calculate_loss(self, interaction):
        ranking, penalty, contrast = super().calculate_loss(interaction)
        return ranking, penalty, scaled(contrast, SHARE * self.settings.gain)
"""


class Shallow(LightGCN):
    defaults = {"n_layers": 1, "shift": -1}
    choices = {"shift": [-1, 1]}


def forget_modules():
    sys.modules.pop("neighbour", None)
    FORMS.pop("even", None)


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))
    forget_modules()


@pytest.fixture(autouse=True)
def _files(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("mine.py").write_text(SOURCE)
    Path("neighbour.py").write_text("def scaled(loss, by):\n    return loss * by\n")
    clicks().to_csv("c.csv")
    yield
    forget_modules()


def test_its_code_and_settings_train_and_its_run_needs_neither_file():
    ours = nl.train("c.csv", model=requested(MINE).family, nl_form="even", **BRIEF)
    assert same_weights(nl.train("c.csv", model=MINE, gain=1, **BRIEF), ours)
    run = nl.train("c.csv", model=MINE, out="r", **BRIEF)
    assert not same_weights(run, ours)
    assert (run.result["config"]["model"], run.result["config"]["gain"]) == ("Mine", 2.0)
    assert not any(b"mine.py" in file.read_bytes() for file in Path("r").iterdir())
    Path("mine.py").unlink()
    forget_modules()
    assert len(nl.load("r").recommend("u1")) == 10
    assert nl.evaluate("r") == pytest.approx(run.result["test"])


def test_a_class_named_as_ours_is_not_ours():
    class NLGCL(nl.NLGCL):
        def calculate_loss(self, interaction):
            raise RuntimeError("the user's code")

    with pytest.raises(RuntimeError, match="the user's code"):
        nl.train("c.csv", model=NLGCL, **BRIEF)
    with pytest.raises(nl.UserError, match="Unknown model 'own_NLGCL'"):
        resolve(resolve({"model": NLGCL}).recorded())
    with pytest.raises(nl.UserError, match="must be a subclass"):
        nl.train("c.csv", model=type("NLGCL", (), {}))
    assert requested(nl.NLGCL) is our_models()["NLGCL"]


def test_resuming_and_updating_need_the_class_again(monkeypatch, capsys):
    cut_short(monkeypatch, 1, model=MINE, refit=True, **BRIEF)
    for other in ({}, {"model": "NLGCL"}, {"model": Shallow}):
        with pytest.raises(nl.UserError, match="own class Mine"):
            nl.train(out="r", resume=True, **other)
    edit("mine.py", "SHARE = 1.0", "SHARE = 3.0")
    with pytest.raises(nl.UserError, match="model_code was"):
        nl.train(out="r", resume=True, model=MINE)
    edit("mine.py", "SHARE = 3.0", "SHARE = 1.0")
    resumed = nl.train(out="r", resume=True, model=MINE)
    assert same_weights(resumed, nl.train("c.csv", model=MINE, refit=True, **BRIEF))

    clicks(130, seed=1).to_csv("new.csv")
    words = "update", "r", "--data=new.csv", "--out=r2"
    assert "own class Mine" in command(*words).err
    done = command(*words, "--model", MINE)
    assert done.code == 0 and "has changed" not in done.err and "u129" in nl.load("r2").users
    edit("mine.py", "SHARE = 1.0", "SHARE = 3.0")
    nl.update("r", "new.csv", model=MINE, epochs=0)
    assert "The code of Mine has changed" in capsys.readouterr().err


def test_no_stored_path_is_run():
    Path("trap.py").write_text("open('sprung', 'w').close()")
    Path("s.yaml").write_text("model: trap.py:Mine")
    result = nl.train("c.csv", out="r", **BRIEF).result
    result["plan"]["given"]["model"] = "trap.py:Mine"
    Path("r/result.json").write_text(json.dumps(result))
    for call in ({"config_files": "s.yaml"}, {"out": "r", "resume": True}):
        with pytest.raises(nl.UserError, match="Give it with --model"):
            nl.train("c.csv", **call)
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "is_same"),
    [
        ("mine.py", "class Mine", "# A remark.\nUNUSED = 1\n\nclass Mine", True),
        ("mine.py", "return ranking,", "return 2 * ranking,", False),
        ("mine.py", "SHARE = 1.0", "SHARE = 1.5", False),
        ("mine.py", "items.unique()", "items", False),
        ("neighbour.py", "loss * by", "loss / by", False),
    ],
)
def test_the_checksum_covers_the_code_that_the_class_uses(file, old, new, is_same):
    before = requested(MINE).checksum
    edit(file, old, new)
    assert (requested(MINE).checksum == before) == is_same


def test_the_checksum_of_a_class_with_no_file_covers_what_it_encloses():
    import torch

    def made(factor):
        weights = torch.tensor([factor])

        class Made(nl.NLGCL):
            @staticmethod
            @torch.no_grad()
            def weights():
                return weights

        return requested(Made).checksum

    assert made(1.0) == made(1.0) != made(2.0)


def test_a_changed_class_reuses_no_trial(trials_here):
    def compared():
        trials_here.clear()
        nl.compare("c.csv", models=["BPR", MINE], seeds=1, out="c", **BRIEF)
        return [trial.group for trial in trials_here]

    assert compared() == ["BPR", "Mine"]
    edit("neighbour.py", "loss * by", "loss / by")
    assert compared() == ["Mine"]
    assert not compared()


def test_two_versions_of_a_file_each_keep_their_own_form(trials_here):
    Path("v2").mkdir()
    Path("v2/mine.py").write_text(SOURCE.replace("items.unique()", "items"))
    shutil.copy("neighbour.py", "v2")
    models, settings = {"old": MINE, "new": f"v2/{MINE}"}, BRIEF | {"gain": 100}
    found = nl.compare("c.csv", models=models, seeds=1, **settings)
    for entry in found.entries:
        alone = nl.train("c.csv", **entry.result.config | {"model": models[entry.name]})
        assert alone.result["history"][-1]["loss"] == entry.result.history[-1]["loss"]


def test_a_worker_needs_no_file():
    """In a real worker, which can import neither `mine.py` nor its neighbour."""
    Path("elsewhere").mkdir()
    for file in ("mine.py", "neighbour.py"):
        shutil.move(file, "elsewhere")
    spec = requested(f"elsewhere/{MINE}")
    shutil.rmtree("elsewhere")
    found = nl.compare("c.csv", models=[spec], seeds=1, **BRIEF)
    assert not found.results.error[0]
    settings = found.entries[0].result.config
    assert settings["model_code"] == spec.checksum
    again = nl.train("c.csv", **settings | {"model": spec})
    assert again.result["test"] == pytest.approx(found.entries[0].result.test)


def test_the_readmes_own_model_and_ablation_run_as_written(trials_here):
    shutil.copytree(ROOT / "examples", "examples")
    (block,) = [code for _, code in examples("README.md", "Research") if "my_model" in code]
    for line in block.replace("\\\n", "").splitlines():
        done = command(*shlex.split(line)[1:], "--epochs=2", "--threads=1")
        assert done.code == 0, done.err
    assert nl.load("runs/mine").result["config"]["pull"] == 0.3
    scores = pd.read_csv("runs/ablation/results.csv").groupby("model", sort=False)["ndcg@10"].mean()
    assert list(scores.index) == ["Aligned", "NLGCL", "plain"] and scores.nunique() == 3
    assert "Each model against Aligned" in done.out and "cl_reg=0.0" in done.out


def test_a_search_takes_the_parents_space_and_the_classs_choices(trials_here):
    space = everyday_space(resolve({"model": Shallow}))
    assert space.keys() == {"shift", *everyday_space(resolve({"model": "LightGCN"}))}
    fixed = {key: 0.01 for key in space if key not in ("shift", "n_layers")} | {"n_layers": 1}
    found = nl.tune("c.csv", model=Shallow, algo="exhaustive", out="s", **BRIEF | fixed)
    assert found.trials["shift"].tolist() == [-1, 1] and found.best["model"] == "Shallow"
    again = nl.train("c.csv", model=Shallow, config_files="s/best.yaml", show_progress=False)
    assert again.result["test"] == pytest.approx(found.result["test"])


def test_a_classs_default_outranks_the_presets_rule_but_not_the_user():
    config = resolve({"model": Shallow})
    assert config.model.n_layers == 1 and "n_layers" not in config.rules
    assert resolve({"model": Shallow, "n_layers": "4"}).model.n_layers == 4


def test_a_study_varies_the_class(trials_here):
    found = nl.study("scope", "c.csv", model=MINE, **BRIEF)
    assert found.results.status.tolist() == ["ok"] * 3
    assert {trial.settings["model"] for trial in trials_here} == {"Mine"}
    assert "Every row differs from the published NLGCL by the code of the class Mine" in str(found)
    with pytest.raises(nl.UserError, match="Only uniformity and sparsity"):
        nl.study("scope", "c.csv", model=Shallow)


@pytest.mark.parametrize(
    ("model", "body", "message"),
    [
        ("mine.py", "pass", "Name the class too"),
        ("absent.py:Mine", "pass", "Cannot read the model"),
        ("mine.py:Mien", "pass", "Did you mean Mine"),
        (MINE, "1 / 0", "mine.py, line 3, raised ZeroDivisionError"),
        (MINE, "def", "raised SyntaxError"),
        (MINE, "defaults = [1]", "must be a dict"),
        (MINE, "defaults = {'epochs': 1}", "cannot set epochs"),
        (MINE, "defaults = {'threshold': 1}", "choose another name"),
        (MINE, "defaults = {'gain': None}", "Give it a number"),
        (MINE, "defaults = {'cl_temp': -1}", "Bad value -1 for cl_temp"),
        (MINE, "choices = {'gain': [1]}", "see gain"),
    ],
)
def test_mistakes_are_named(model, body, message):
    Path("mine.py").write_text(f"import nlgcl_recbole as nl\nclass Mine(nl.NLGCL):\n    {body}")
    done = command("train", "--data=c.csv", "--model", model)
    assert done.code == 2 and message in done.err


def test_a_class_that_cannot_be_copied_says_so(trials_here):
    locked = type("Locked", (nl.NLGCL,), {"lock": threading.Lock()})
    with pytest.raises(nl.UserError, match="cannot be sent to a worker"):
        nl.compare("c.csv", models=[locked], **BRIEF)


def test_early_stopping_judges_the_vectors_of_an_own_forward():
    class Reversed(LightGCN):
        def forward(self):
            users, items = super().forward()
            return users, -items

    result = nl.train("c.csv", model=Reversed, **BRIEF).result
    best = max(epoch["valid"] for epoch in result["history"])
    assert best == pytest.approx(result["valid"]["ndcg@10"])


def test_another_number_of_summands_must_be_declared():
    class Ends(LightGCN):
        def summands(self):
            layers, share = super().summands()
            return Summands([layers[0], layers[-1]], share)

    with pytest.raises(nl.UserError, match="Set n_summands"):
        nl.train("c.csv", model=Ends, **BRIEF)
    Ends.n_summands = 2
    assert nl.train("c.csv", model=Ends, **BRIEF).result["layer_mix"]
