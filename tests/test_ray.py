"""A real cluster of two nodes on this machine. `make test-ray` installs what it needs."""

import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import psutil
import pytest

import nlgcl_recbole as nl
from helpers import QUICK, ROOT, clicks, command, kill, wait_for
from nlgcl_recbole.models.registry import requested
from nlgcl_recbole.store.result import Failure
from nlgcl_recbole.workers.cluster import require_ray
from nlgcl_recbole.workers.pool import Pool


def has_a_current_ray():
    with suppress(nl.UserError):
        return require_ray() is None
    return False


@pytest.fixture
def cluster(monkeypatch):
    """The head's address, and the other node's process. Each node has one CPU."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address, nodes = f"127.0.0.1:{port}", []
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
    start += [
        "--node-ip-address=127.0.0.1",
        "--object-store-memory=200000000",
        "--disable-usage-stats",
    ]
    with TemporaryDirectory() as home:
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}"]
        try:
            for flags in (head, [f"--address={address}"]):
                with (log := Path(home, f"{len(nodes)}.log")).open("w") as file:
                    # Its own directory: a worker must not need the driver's files.
                    nodes.append(
                        psutil.Popen(
                            [*start, *flags],
                            cwd=home,
                            stdout=file,
                            stderr=file,
                            env=os.environ | {"PYTHONUNBUFFERED": "1"},
                        )
                    )
                wait_for(lambda log=log: "runtime started" in log.read_text() or nodes[-1].poll())
                assert nodes[-1].poll() is None, log.read_text()
            yield address, nodes[1]
        finally:
            for node in nodes:
                kill(node)


def is_at_work(node):
    with suppress(psutil.Error):
        return any("perform" in " ".join(c.cmdline()) for c in node.children(recursive=True))


@pytest.mark.skipif(not has_a_current_ray(), reason="no current Ray")
def test_a_search_that_loses_a_node_equals_a_serial_one(cluster):
    address, other_node = cluster
    Path("in").mkdir()
    clicks().to_csv("in/c.csv")
    Path("s.hyper").write_text("cl_temp quniform 0.1,0.6,0.1\nn_layers choice [1,2]\n")
    words = [
        "tune",
        "--data=in/c.csv",
        "--params_file=s.hyper",
        "--threads=1",
        "--stopping_step=40",
    ]
    assert command(*words, "--out=serial").code == 0

    search = psutil.Popen(
        [sys.executable, "-m", "nlgcl_recbole", *words, "--out=spread", "--ray", address],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_for(lambda: Path("spread/experiment.json").exists() or search.poll() is not None)
        shutil.rmtree("in")
        wait_for(
            lambda: any(Path("spread").glob("trials/*.safetensors")) and is_at_work(other_node)
        )
        kill(other_node)
        said = search.communicate(timeout=300)[1]
    finally:
        kill(search)
    assert search.returncode == 0, said
    serial, spread = (
        pd.read_csv(f"{out}/trials.csv").drop(columns="seconds") for out in ("serial", "spread")
    )
    assert serial.status.tolist() == ["ok"] * 12
    pd.testing.assert_frame_equal(serial, spread, check_exact=True)
    assert Path("serial/best.yaml").read_text() == Path("spread/best.yaml").read_text()


@pytest.mark.skipif(not has_a_current_ray(), reason="no current Ray")
def test_a_users_class_reaches_nodes_that_cannot_import_it(cluster):
    shutil.copy(ROOT / "examples/my_model.py", ".")
    model = requested("my_model.py:Aligned")
    Path("my_model.py").unlink()
    serial, spread = (
        nl.compare(clicks(), models=[model], seeds=1, threads=1, ray=ray, **QUICK).results
        for ray in (None, cluster[0])
    )
    assert spread.status.tolist() == ["ok"] and spread["ndcg@10"][0] == serial["ndcg@10"][0]


@pytest.mark.skipif(not has_a_current_ray(), reason="no current Ray")
def test_lists_from_a_cluster_that_loses_a_node_equal_those_made_here(cluster):
    address, other_node = cluster
    nl.train(clicks(3000, 900, 20), out="run", **QUICK)
    words = ["recommend", "run", "--k=800", "--explain"]
    assert command(*words, "--out=here.csv").code == 0
    spread = psutil.Popen(
        [sys.executable, "-m", "nlgcl_recbole", *words, "--out=spread.csv", "--ray", address],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_for(lambda: is_at_work(other_node) or spread.poll() is not None)
        assert spread.poll() is None, "it ended before the node could be lost"
        kill(other_node)
        said = spread.communicate(timeout=300)[1]
    finally:
        kill(spread)
    assert spread.returncode == 0, said
    assert Path("spread.csv").read_bytes() == Path("here.csv").read_bytes()


class StandIn(Pool):
    """A cluster whose workers get only pickles, and of which the first is the slowest."""

    def __init__(self, *_, **__):
        super().__init__(3, 1)

    def _run(self, task, shared):
        time.sleep(0.2 * (task.arguments[0].start == 0))
        function, arguments, _ = pickle.loads(pickle.dumps(task))
        return pickle.loads(pickle.dumps(function(shared.opened(), *arguments)))


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr("nlgcl_recbole.workers.cluster.version", lambda _: "2.50.0")
    monkeypatch.setattr("nlgcl_recbole.serving.request.Cluster", StandIn)
    monkeypatch.setattr("nlgcl_recbole.serving.lists._ROWS_A_BLOCK", 40)


def test_every_kind_of_request_gets_the_same_lists_from_a_pool(shop, stand_in):
    new = clicks(30, seed=1).replace("^u1", "new", regex=True)
    for asked in (
        {},
        {"history": new, "explain": True, "deny": ["i1", "i2"]},
        {"candidates": new, "unknown": "popular", "exclude": "train"},
    ):
        wanted = shop.recommend(k=4, **asked)
        assert wanted.user_id.nunique() > 20
        pd.testing.assert_frame_equal(shop.recommend(k=4, ray="auto", **asked), wanted)


def test_a_block_that_is_lost_for_good_leaves_no_file(shop, stand_in, monkeypatch):
    run = StandIn._run

    def fail_later(pool, task, shared):
        return Failure("Ray lost it") if task.arguments[0].start else run(pool, task, shared)

    monkeypatch.setattr(StandIn, "_run", fail_later)
    done = command("recommend", shop.path, "--ray=auto", "--out=lists.csv")
    assert done.code == 2 and "Ray lost it" in done.err and not list(Path().iterdir())


@pytest.mark.parametrize("verb", ["compare", "recommend"])
def test_an_old_ray_is_refused_with_the_remedy(verb, shop, monkeypatch):
    monkeypatch.setattr("nlgcl_recbole.workers.cluster.version", lambda _: "2.6.3")
    done = command(verb, *[shop.path] * (verb == "recommend"), "--ray=auto")
    assert done.code == 2 and "nlgcl-recbole[ray]" in done.err
