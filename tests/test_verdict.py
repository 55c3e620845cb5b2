"""What is said of a run that stopped too early."""

import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command
from nlgcl_recbole.reports.verdict import still_climbing
from nlgcl_recbole.training.trainer import Trainer

DIP = [0.5, 0.3, 0.35, 0.4]


@pytest.mark.parametrize(
    ("scores", "is_said"),
    [
        (DIP, True),
        ([0.5, None, 0.3, None, 0.35, 0.33, 0.4], True),
        ([*DIP, 0.6, 0.59, 0.58], False),
        ([*DIP, 0.39], False),
        ([0.5, 0.49, 0.492, 0.495], False),
        ([0.5, 0.3, 0.4], False),
        ([0.0, 0.0, 0.0], False),
        ([None, None], False),
    ],
)
def test_only_a_climb_out_of_a_deep_dip_is_named(scores, is_said):
    assert bool(still_climbing([{"valid": score} for score in scores], "NDCG@10")) == is_said


def test_train_and_compare_say_so(monkeypatch, trials_here):
    monkeypatch.setattr(Trainer, "validator", lambda *_: iter(DIP).__next__)
    settings = QUICK | {"epochs": 4}
    clicks().to_csv("c.csv")
    flags = (f"--{key}={value}" for key, value in settings.items())
    assert "out of a dip" in command("train", "--data", "c.csv", *flags).out
    assert "out of a dip" in str(nl.compare("c.csv", models="BPR", seeds=1, **settings))
