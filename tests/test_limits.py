"""Read-only folders, damaged caches and a limit on the address space."""

import os
import runpy
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numba
import numpy as np
import psutil
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, clicks
from nlgcl_recbole import memory

resource = pytest.importorskip("resource")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
KERNEL = """
from nlgcl_recbole.ops.numba.compiling import kernel

@kernel()
def doubled(x):
    return 2 * x
"""


@pytest.fixture
def new_kernel(monkeypatch):
    """Gives the kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.syspath_prepend(Path.cwd())
    Path("doubling.py").write_text(KERNEL)
    monkeypatch.setitem(sys.modules, "doubling", type(sys)("doubling"))
    return lambda: runpy.run_path(str(Path("doubling.py").resolve()), run_name="doubling")[
        "doubled"
    ]


def test_a_kernel_runs_where_no_cache_can_be_written(new_kernel, monkeypatch):
    # A file in a folder's place stops root too.
    Path("__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(Path("__pycache__").resolve()))
    doubled = new_kernel()
    assert doubled(21) == 42 and doubled.stats.cache_path is None


@pytest.mark.parametrize(("suffix", "share"), [("nbi", 0), ("nbi", 0.5), ("nbc", 0), ("nbc", 0.5)])
def test_a_damaged_cache_file_is_written_again(new_kernel, suffix, share):
    new_kernel()(1)
    (file,) = Path("__pycache__").glob(f"*.{suffix}")
    os.truncate(file, int(share * file.stat().st_size))
    for hits in (0, 1):
        doubled = new_kernel()
        assert doubled(21) == 42 and doubled.stats.cache_hits.total() == hits


@contextmanager
def limited(resource_name, value):
    before = resource.getrlimit(resource_name)
    resource.setrlimit(resource_name, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource_name, before)


def test_a_kernel_runs_on_a_full_disk(new_kernel):
    doubled = new_kernel()
    with limited(resource.RLIMIT_FSIZE, 10):
        assert doubled(21) == 42


@on_linux
@pytest.mark.parametrize("words", ["train", "recommend run"])
def test_too_little_address_space_is_refused_before_the_libraries_load(words):
    done = subprocess.run(
        [sys.executable, "-m", "nlgcl_recbole", *words.split()],
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (600 << 20,) * 2),
    )
    assert done.returncode == 2 and "600 MiB" in done.stderr and "ulimit -v" in done.stderr
    assert not list(Path().iterdir())


@on_linux
def test_a_limit_that_the_libraries_fit_in_is_enough_to_serve(shop):
    clicks(seed=1).to_csv("history.csv")
    words = "recommend", shop.path, "--history=history.csv", "--out=top.parquet"
    shop.recommend(history="history.csv")  # The compiler needs more than the cached kernels do.
    done = subprocess.run(
        [sys.executable, "-m", "nlgcl_recbole", *words],
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (900 << 20,) * 2),
    )
    assert done.returncode == 0 and Path("top.parquet").exists(), done.stderr


@on_linux
def test_a_job_that_would_pass_the_limit_is_a_user_error(shop, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1 << 60)
    with limited(resource.RLIMIT_AS, max(psutil.Process().memory_info().vms + 2**30, 8 << 30)):
        with pytest.raises(nl.UserError, match=r"training on \d+ users.*ulimit -v"):
            nl.train(clicks(), **QUICK | {"embedding_size": 2**20})
        with (
            pytest.raises(nl.UserError, match=r"MemoryError.*ulimit -v"),
            memory.explained(),
        ):
            np.empty(1 << 37)
        with pytest.raises(FileNotFoundError), memory.explained():
            Path("absent").read_text()
        assert len(nl.load(shop.path).recommend("u1")) == 10
