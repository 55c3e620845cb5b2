"""Settings that the chosen form, learner or preset would not read."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import nlgcl_recbole as nl
from helpers import FIXTURES, QUICK, clicks, command, same_weights
from nlgcl_recbole.experiments import runner
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.settings.unused import refuse_ignored

ONE_STEP = QUICK | {"max_steps": 1}
IGNORED = [
    ({"preset": "paper"}, "nl_focus", 0.5),
    ({"preset": "official"}, "nl_candidates", 64),
    ({"nl_form": "exact"}, "nl_anchors_per_draw", 8),
    ({"preset": "paper", "model": "SGL"}, "smooth_rounds", 5),
    ({"preset": "paper", "model": "BPR"}, "require_pow", False),
    ({"learner": "adamw"}, "adam_beta1", 0.5),
    ({"model": "recbole:BPR"}, "adam_beta1", 0.5),
    ({"model": "recbole:BPR"}, "warm_up_step", 5),
    ({"model": "recbole:BPR"}, "average_decay", 0.5),
]


@pytest.mark.parametrize(("base", "key", "value"), IGNORED)
def test_a_setting_is_refused_where_it_would_change_nothing(base, key, value):
    flags = [f"--{name}={given}" for name, given in (base | {key: value}).items()]
    done = command("train", "--data=absent.csv", "--out=r", *flags)
    assert done.code == 2 and f"{key} would have no effect" in done.err
    assert not list(Path().iterdir())

    # A whole config loads all the same, and shows that the refusal is right.
    usual = nl.train(clicks(), **ONE_STEP | base)
    assert same_weights(nl.train(clicks(), **usual.result["config"] | {key: value}), usual)


@pytest.mark.parametrize(
    "settings",
    [
        {"preset": "paper", "nl_focus": "0", "nl_candidates": "256"},
        {"preset": "paper", "nl_focus": 0.5, "nl_form": "sampled"},
        {"preset": "paper", "smooth_rounds": 5, "smooth_start": 1},
        {"nl_form": "exact", "nl_focus": 0},
        {"learner": "sgd", "adam_beta1": 0.3},
        {"cl_reg": 0, "cl_temp": 0.3, "smooth_start": 0, "smooth_rounds": 5},
        {"model": "recbole:NCL", "warm_up_step": 5, "smooth_start": "0"},
    ],
    ids=str,
)
def test_a_presets_own_value_and_a_setting_that_is_read_are_accepted(settings):
    assert resolve(settings).ignored == ()


def test_stored_settings_load_and_a_file_of_the_users_own_does_not():
    config = json.loads((FIXTURES / "release-0.2/run/result.json").read_text())["config"]
    stored = config | {"nl_form": "exact", "nl_focus": 0.93}
    assert resolve(stored).ignored == ()
    assert resolve(stored, {"nl_focus": 0.5}).ignored == ("nl_focus",)

    Path("best.yaml").write_text("model: NLGCL\npreset: paper\nseed: 1\nthreads: 1\nnl_focus: 0.5")
    assert nl.train(clicks(), config_files="best.yaml", **ONE_STEP).result["config"]["seed"] == 1
    Path("own.yaml").write_text("preset: paper\nnl_focus: 0.5")
    with pytest.raises(nl.UserError, match="--nl_form sampled"):
        nl.train(clicks(), config_files="own.yaml")


def test_a_shared_key_needs_one_row_that_reads_it(trials_here):
    shared = ONE_STEP | {"preset": "paper", "seeds": 1}
    nl.compare(clicks(), models="BPR,LightGCN", require_pow=False, out="c", **shared)
    assert trials_here[1].settings["require_pow"] is False
    for settings in json.loads(Path("c/settings.json").read_text()).values():
        refuse_ignored([resolve(settings)])

    found = nl.study("form", clicks(), nl_candidates=7, **shared)
    assert found.results.status.tolist() == ["ok"] * 3
    assert (trials_here[3].group, trials_here[3].settings["nl_candidates"]) == ("sampled", 7)

    for keys in ({"nl_focus": 0.5}, {"BPR.require_pow": False}):
        with pytest.raises(nl.UserError, match="would have no effect"):
            nl.compare("absent.csv", models="NLGCL,BPR", **shared | keys)
    with pytest.raises(nl.UserError, match="nl_candidates would have no effect"):
        nl.study("scope", "absent.csv", nl_candidates=7, **shared)


def test_a_search_needs_one_point_that_reads_a_key(trials_here):
    Path("s.hyper").write_text("nl_focus choice [0.5]")
    with pytest.raises(nl.UserError, match=r"nl_focus cannot be searched.*--nl_form sampled"):
        nl.tune("absent.csv", params_file="s.hyper", preset="paper")
    with pytest.raises(nl.UserError, match="nl_focus would have no effect"):
        nl.tune("absent.csv", nl_focus=0.5, preset="paper")

    Path("s.hyper").write_text("nl_focus choice [0.5]\nnl_form choice ['exact','sampled']")
    found = nl.tune(clicks(), params_file="s.hyper", preset="paper", out="t", **ONE_STEP)
    assert len(found.trials) == 2
    assert resolve(yaml.safe_load(Path("t/best.yaml").read_text())).ignored == ()


def test_an_experiment_goes_on_as_release_0_2_began_it(trials_here, monkeypatch):
    """That release took an ignored setting, and gave four layers a warm-up of three epochs."""
    settings = ONE_STEP | {"n_layers": 4, "learner": "sgd", "adam_beta1": 0.5, "seeds": 1}
    with monkeypatch.context() as patch:
        patch.setattr(runner, "refuse_ignored", lambda *_, **__: None)
        nl.compare(
            clicks(), models="NLGCL", warm_up_step=3, precision="float32", out="c", **settings
        )
    marker = json.loads(Path("c/experiment.json").read_text())
    del marker["plan"]["is_legacy"], marker["plan"]["config"]["warm_up_step"]
    Path("c/experiment.json").write_text(json.dumps(marker))

    for _ in range(2):
        nl.compare(clicks(), models="NLGCL", out="c", **settings)
    assert len(trials_here) == 1
    with pytest.raises(nl.UserError, match="adam_beta1"):
        nl.compare(clicks(), models="NLGCL", out="c", overwrite=True, **settings)
    shutil.rmtree("c")
    nl.compare(clicks(), models="NLGCL", out="c", **settings | {"learner": "adam"})
    assert trials_here[-1].settings["grace_epochs"] == 13
