import os
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings
from llvmlite.binding import get_host_cpu_features
from threadpoolctl import threadpool_limits

import nlgcl_recbole as nl
from helpers import QUICK, clicks
from nlgcl_recbole.training import isolation

if not torch.cuda.is_available():
    # Triton then runs its kernels in NumPy. It reads this as it is imported.
    os.environ["TRITON_INTERPRET"] = "1"

# Tests hold `fast` to float32 twins and figures. Without this mark of AMD's, no CPU makes it choose
# bfloat16, here or in a worker; `test_precision.py` asks for that.
if "+sse4a" in (features := get_host_cpu_features().flatten()):
    os.environ["NUMBA_CPU_FEATURES"] = features.replace("+sse4a", "-sse4a")

if "PYTEST_XDIST_WORKER" in os.environ:
    # BLAS threads spin until all have a core, which is slow where another worker holds one.
    isolation.threadpool_limits = lambda _, kind: threadpool_limits(1, kind)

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
def blas_threads(monkeypatch):
    """BLAS takes the run's threads, as it does for a user and in any new process."""
    monkeypatch.setattr(isolation, "threadpool_limits", threadpool_limits)


@pytest.fixture
def trials_here(monkeypatch):
    """Runs trials in this process, which saves starting one, and lists them."""
    from nlgcl_recbole.experiments import trial
    from nlgcl_recbole.workers import pool, processes

    def run(_, task, shared):
        ran.append(
            SimpleNamespace(settings=task.arguments[0], group=task.group, tests=task.arguments[1])
        )
        return pool.perform(task, shared.key, shared.packed)

    ran = []
    monkeypatch.setattr(processes.Processes, "_run", run)
    monkeypatch.setattr(processes.Processes, "_start", lambda *_: None)
    monkeypatch.setattr(trial, "_warm_up", lambda *_: None)
    return ran


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A saved run on `clicks()`. Tests must not change it."""
    out = tmp_path_factory.mktemp("shop") / "run"
    return nl.train(clicks(), out=out, **QUICK | {"epochs": 8})


@pytest.fixture(scope="session")
def unblended(tmp_path_factory):
    """The same, where a score is the dot product of the model's vectors."""
    out = tmp_path_factory.mktemp("unblended") / "run"
    return nl.train(clicks(), out=out, blend=False, **QUICK | {"epochs": 8})
