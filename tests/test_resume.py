"""Runs that are cut short, by real signals and real write errors."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks, command, cut_short, same_weights

resource = pytest.importorskip("resource")
LONG = {"epochs": 60, "stopping_step": 60, "embedding_size": 16}


@pytest.fixture(autouse=True)
def _clicks():
    clicks().to_csv("c.csv")


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
@pytest.mark.usefixtures("blas_threads")
def test_a_signal_leaves_a_usable_run_that_resumes_to_the_same_weights(name, status):
    words = ["train", "--data=c.csv", "--out=r", *(f"--{k}={v}" for k, v in LONG.items())]
    process = subprocess.Popen(
        [sys.executable, "-m", "nlgcl_recbole", *words],
        stderr=subprocess.PIPE,
        text=True,
        # A shell makes its background jobs ignore SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("r/model.safetensors").exists():
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(getattr(signal, name))
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status

    assert len(nl.load("r").recommend("u1")) == 10
    assert "--resume" in command(*words).err
    done = command("train", "--out=r", "--resume")
    assert done.code == 0 and "Resuming after epoch" in done.err
    unbroken = nl.train("c.csv", **LONG)
    assert same_weights(nl.load("r"), unbroken)
    assert nl.load("r").result["test"] == unbroken.result["test"]


SIGNAL_IN_A_FINALISER = """
import signal, sys, time
import nlgcl_recbole as nl
from nlgcl_recbole.cli import main

class Dropped:
    def __del__(self):
        signal.raise_signal(getattr(signal, sys.argv[1]))

def train(**_):
    Dropped()
    for _ in range(2000):
        time.sleep(0.01)

nl.train = train
signal.signal(signal.SIGINT, signal.default_int_handler)
main(["train"])
"""


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_that_lands_in_a_finaliser_still_stops_the_command(name, status):
    done = subprocess.run([sys.executable, "-c", SIGNAL_IN_A_FINALISER, name], capture_output=True)
    assert done.returncode == status
    assert b"Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("saves", "settings"),
    [
        (1, {}),
        (3, {}),
        (2, {"preset": "official"}),
        (2, {"backend": "torch", "learner": "adagrad"}),
        (1, {"eval_step": 2, "max_steps": 9}),
        (2, {"refit": True}),
        (4, {"refit": True}),
    ],
    ids=str,
)
def test_resuming_from_any_epoch_gives_the_unbroken_run(monkeypatch, saves, settings):
    cut_short(monkeypatch, saves, **settings)
    resumed, unbroken = nl.train(out="r", resume=True), nl.train("c.csv", **QUICK | settings)
    assert same_weights(resumed, unbroken)
    for key in ("test", "epochs", "best_epoch", "steps", "refit"):
        assert resumed.result[key] == unbroken.result[key]
    assert same_weights(nl.train(out="r", resume=True), unbroken)


def test_resuming_refuses_changes_by_name(monkeypatch):
    cut_short(monkeypatch, 2)
    with pytest.raises(nl.UserError, match=r"alpha was 0\.5 and is now 0\.9"):
        nl.train("c.csv", out="r", resume=True, alpha=0.9)
    clicks(seed=1).to_csv("c.csv")
    with pytest.raises(nl.UserError, match=r"data has changed .*c\.csv"):
        nl.train("c.csv", out="r", resume=True)
    clicks().to_csv("moved.csv")
    assert nl.train("moved.csv", out="r", resume=True).result["epochs"] == 3


def test_a_full_disk_keeps_the_last_good_state(monkeypatch):
    cut_short(monkeypatch, 2)
    Path("out.csv").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    nl.load("r").recommend()
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        failed = [command("train", "--out=r", "--resume")]
        failed.append(command("recommend", "r", "--out=out.csv", "--overwrite"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(done.code == 2 and "Cannot write" in done.err for done in failed)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert same_weights(nl.train(out="r", resume=True), nl.train("c.csv", **QUICK))


def test_a_run_on_a_dataframe_asks_for_it_again(shop):
    with pytest.raises(nl.UserError, match="pass it again"):
        nl.train(out=shutil.copytree(shop.path, "r"), resume=True)


def test_during_a_refit_the_saved_model_is_the_held_out_runs_best(monkeypatch):
    cut_short(monkeypatch, 4, refit=True)
    assert same_weights(nl.load("r"), nl.train("c.csv", **QUICK))
