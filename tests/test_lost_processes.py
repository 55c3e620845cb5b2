"""`--nproc` and torchrun as users start them, and what happens when a process is lost."""

import os
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch.distributed as dist

import nlgcl_recbole as nl
from helpers import clicks, command, kill, wait_for
from nlgcl_recbole.workers.heartbeat import LOST
from nlgcl_recbole.workers.launch import local_group

TRAIN = ["-m", "nlgcl_recbole", "train", "--out=r", "--threads=1", "--device=cpu"]
SETTINGS = {"split": "random", "embedding_size": 16, "epochs": 25, "stopping_step": 25}
FLAGS = ["--data=c.csv", *(f"--{key}={value}" for key, value in SETTINGS.items())]


def followers(first):
    return [child for child in first.children() if "LokyProcess" in " ".join(child.cmdline())]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("victim", "then"), [(2, 2), (0, 1)])
def test_when_a_process_is_killed_the_rest_end_and_the_run_resumes(victim, then):
    clicks().to_csv("c.csv")
    first = psutil.Popen(
        [sys.executable, *TRAIN, *FLAGS, "--nproc=3"], stderr=subprocess.PIPE, text=True
    )
    try:
        wait_for(lambda: Path("r/checkpoint.safetensors").exists() or first.poll() is not None)
        family, group = first.children(recursive=True), [first, *followers(first)]
        # Each psutil that we allow has one of these two names.
        sockets = [
            s for p in group for s in (getattr(p, "net_connections", None) or p.connections)()
        ]
        group[victim].kill()
        # The pipe closes once every process has ended.
        said = first.communicate(timeout=60)[1]
        wait_for(lambda: all(map(is_gone, family)))
    finally:
        kill(first)
    listening = {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}
    assert len(group) == 3 and listening and listening <= {"127.0.0.1", "::1"}
    assert said.count("Error") == 1 and LOST in said and "Traceback" not in said
    assert first.returncode == (2 if victim else -9) and not Path("r/result.json").exists()

    resumed = nl.train(out="r", resume=True, nproc=then).result
    whole = nl.train("c.csv", threads=1, device="cpu", **SETTINGS).result
    losses = [[epoch["loss"] for epoch in result["history"]] for result in (resumed, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


def be_busy():
    for _ in range(600):
        time.sleep(0.1)


def test_a_failure_elsewhere_stops_a_busy_caller_and_leaves_its_program_as_it_was():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread can be interrupted")
    before, failure = (dict(os.environ), sys.excepthook), "(?s)Process 1 stopped: .*ZeroDivision"
    with pytest.raises(nl.UserError, match=failure), local_group(2) as group:
        other = followers(psutil.Process())[-1]
        group.run(be_busy, partial(divmod, 1, 0))
    assert (dict(os.environ), sys.excepthook) == before
    assert is_gone(other) and not dist.is_initialized()


def test_torchrun_gives_one_run_and_one_report():
    clicks().to_csv("c.csv")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={port}"]
    done = subprocess.run(
        [sys.executable, *launch, *TRAIN, *FLAGS, "--epochs=2"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved in") == done.stderr.count("epoch   2") == 1
    assert len(nl.load("r").result["peaks_mib"]) == 2


def test_a_bad_number_of_processes_is_refused(monkeypatch):
    assert "nproc must be a whole number" in command("train", "--nproc=0").err
    Path("s.yaml").write_text("nproc: 2")
    assert "--nproc" in command("train", "--config_files", "s.yaml").err
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    assert "--nproc-per-node" in command("train", "--nproc=2").err
