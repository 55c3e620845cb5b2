"""One training on several processes of one thread each, against one such process."""

import socket
import statistics
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.accuracy import SEEDS
from benchmarks.common import Bench, Figures, loaded, planted_pairs
from benchmarks.scale import SHAPES
from nlgcl_recbole import memory
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.group import ALONE, Group
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.pipeline.sharing import together
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.memory import training_bytes
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.trainer import Trainer
from nlgcl_recbole.workers.launch import local_group

_STEPS, _ROUNDS = 4, 3


def _graph(bench: Bench, name: str) -> Path:
    if not (path := bench.keep / f"{name}.parquet").exists():
        planted_pairs(*SHAPES[name]).to_parquet(path)
    return path


def _sent() -> int:
    return psutil.net_io_counters(pernic=True)[socket.if_indextoname(1)].bytes_sent


def _step(config: RunConfig, train: Interactions) -> tuple[float, float]:
    """After a first step: the median seconds, and the bytes that all processes send in one."""
    with isolated(config):
        trainer = build_trainer(config, train)
        assert isinstance(trainer, Trainer)
        batches = Batches(trainer.model, train, config.training).epoch(0, 1)
        trainer.step(next(batches))
        before, times = _sent(), [time.perf_counter()]
        for _ in range(_STEPS):
            trainer.step(next(batches))
            times.append(time.perf_counter())
        return float(np.median(np.diff(times))), (_sent() - before) / _STEPS


def _steps(bench: Bench, name: str) -> Figures:
    config, split = loaded(_graph(bench, name), split="random", threads=1, device="cpu")

    def on(group: Group) -> tuple[float, float]:
        return together(group, _step, config, split.train)

    with local_group(2) as two:
        rounds = [(on(ALONE)[0], *on(two)) for _ in range(_ROUNDS)]
    with local_group(4) as four:
        sent_by_four = on(four)[1]
    alone, shared, sent = (statistics.median(column) for column in zip(*rounds, strict=True))
    speed_ups = [one / other for one, other, _ in rounds]
    return {
        **{"one process s": alone, "two processes s": shared},
        **{f"speed-up, round {n}": ratio for n, ratio in enumerate(speed_ups, 1)},
        **{"MB sent by each of 2": sent / 2e6, "MB sent by each of 4": sent_by_four / 4e6},
    }


def shared_steps(bench: Bench) -> Figures:
    """The traffic is that of the loopback interface, so nothing else should use it."""
    # As in the command.
    memory.keep_freed()
    return {name: _steps(bench, name) for name in ("a tenth", "15 million")}


def _run(bench: Bench, data: Path, processes: int, *flags: str) -> Figures:
    threads = f"--threads={max(1, bench.threads // processes)}"
    result = bench.train(data, f"--nproc={processes}", threads, *flags)[1]
    config, sizes = resolve(result["config"]), result["data"]
    estimate = training_bytes(config, sizes["users"], sizes["items"], sizes["train"], processes)
    return {
        "command s": result["wall"],
        "epochs": result["epochs"],
        "test ndcg@10": result["test"]["ndcg@10"],
        "highest peak MiB": max(result.get("peaks_mib", [result["peak_mib"]])),
        "estimate MiB": estimate / 2**20,
    }


def shared_runs(bench: Bench) -> Figures:
    """The whole default command, with all the processes on the same cores."""
    bench.warm_up()
    large = _graph(bench, "15 million")
    runs = {f"15 million, {n}": (large, n, "--split=random") for n in (1, 2, 4)}
    for seed in SEEDS if "pinterest" in bench.sets else ():
        given = bench.splits / "pinterest"
        runs |= {f"pinterest {seed}, {n}": (given, n, f"--seed={seed}") for n in (1, 2)}
    return {name: bench.kept(f"shared {name}", _run, bench, *run) for name, run in runs.items()}
