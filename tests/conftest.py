import pytest
from hypothesis import HealthCheck, settings

import nlgcl_recbole as nl
from helpers import QUICK, clicks

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trials_here(monkeypatch):
    """Runs trials in this process, which saves starting one, and lists them."""
    from nlgcl_recbole.experiments import trial, workers

    def run(_, asked, split):
        ran.append(asked)
        return trial.run_trial(asked, split.checksum, split.packed)

    ran = []
    monkeypatch.setattr(workers.Processes, "run", run)
    monkeypatch.setattr(trial._Worker, "is_warm", True)
    monkeypatch.setattr(trial._Worker, "split", None)
    return ran


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A saved run on `clicks()`. Tests must not change it."""
    out = tmp_path_factory.mktemp("shop") / "run"
    return nl.train(clicks(), out=out, **QUICK | {"epochs": 8})
