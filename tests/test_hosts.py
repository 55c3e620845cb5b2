"""One training on two hosts, which are network namespaces. `make test-hosts` runs it, as root."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import nlgcl_recbole as nl
from helpers import clicks, kill, wait_for
from nlgcl_recbole.workers.heartbeat import LOST

pytestmark = pytest.mark.skipif("NLGCL_TEST_HOSTS" not in os.environ, reason="make test-hosts")
HOSTS = [f"nlgcl-{os.getpid()}-{number}" for number in (0, 1)]
SETTINGS = {"split": "random", "threads": 1, "device": "cpu", "epochs": 40, "stopping_step": 40}


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@pytest.fixture
def hosts():
    try:
        for host in HOSTS:
            ip("netns", "add", host)
        ip("-n", HOSTS[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", HOSTS[1])
        for number, host in enumerate(HOSTS, 1):
            ip("-n", host, "address", "add", f"192.0.2.{number}/24", "dev", "wire")
            ip("-n", host, "link", "set", "wire", "up")
            ip("-n", host, "link", "set", "lo", "up")
        yield
    finally:
        for host in HOSTS:
            for pid in ip("netns", "pids", host).split():
                kill(psutil.Process(int(pid)))
            ip("netns", "delete", host)


def start(number, processes, *flags):
    """The second host has an empty folder where the first has the data and the run."""
    hide = ["sh", "-c", 'mount -t tmpfs none "$PWD" && cd "$PWD" && exec "$@"', "sh"] * number
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={number}"]
    launch += [f"--nproc-per-node={processes}", "--master-addr=192.0.2.1"]
    return psutil.Popen(
        [
            "ip",
            "netns",
            "exec",
            HOSTS[number],
            *hide,
            *launch,
            "-m",
            "nlgcl_recbole",
            "train",
            *flags,
        ],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"},
        stderr=subprocess.PIPE,
        text=True,
    )


def test_two_hosts_end_when_their_link_is_cut_and_then_resume(hosts):
    clicks().to_csv("c.csv")
    flags = "--data=c.csv", "--out=r", *(f"--{key}={value}" for key, value in SETTINGS.items())
    nodes = [start(0, 1, *flags), start(1, 2)]
    wait_for(lambda: Path("r/checkpoint.safetensors").exists() or nodes[0].poll() is not None)
    ip("-n", HOSTS[1], "link", "set", "wire", "down")
    deadline = time.monotonic() + 60
    for node, host in zip(nodes, HOSTS, strict=True):
        said = node.communicate(timeout=deadline - time.monotonic())[1]
        assert node.returncode and said.count(LOST) == 1, said
        assert not ip("netns", "pids", host)
    assert not Path("r/result.json").exists()

    ip("-n", HOSTS[1], "link", "set", "wire", "up")
    nodes = [start(0, 1, "--out=r", "--resume"), start(1, 1)]
    said = [node.communicate(timeout=300)[1] for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0] and "Resuming" in said[0], said
    results = nl.load("r").result, nl.train("c.csv", **SETTINGS).result
    losses = [[epoch["loss"] for epoch in result["history"]] for result in results]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
