"""What a GPU would refuse, found without one."""

import sys
from contextlib import closing
from threading import Barrier
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
import torch

import nlgcl_recbole as nl
from fake_cuda import fake_cuda
from helpers import QUICK, clicks, cut_short, log, prepared, same_weights
from nlgcl_recbole.models.registry import our_models
from nlgcl_recbole.pipeline.fit import attempt, fit
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.memory import require_room, training_bytes
from nlgcl_recbole.workers import processes
from nlgcl_recbole.workers.cluster import Cluster
from nlgcl_recbole.workers.pool import Shared, Task

SECOND_GPU = QUICK | {"device": "cuda:1", "epochs": 2, "train_batch_size": 2000, "blend": False}
# These bring in the code that is off by default, or that starts after a warm-up.
WIDER = {
    "NCL": {"warm_up_step": 0},
    "NGCF": {"node_dropout": 0.1},
    "LightGCL": {"dropout": 0.1, "contrast_negatives": True},
    "BIGCF": {"eval_noise": True},
}


@pytest.fixture(autouse=True)
def cuda(monkeypatch):
    # Its plots would take a third of the time.
    monkeypatch.setattr("nlgcl_recbole.reports.run.run_report", lambda *_: "")
    with fake_cuda() as fake:
        yield fake


class Careless(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x + 1)
    backward = staticmethod(lambda _, grad: grad * torch.ones(3))


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: x + x.to("cuda:0"),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.index_select(0, torch.arange(2)),
        lambda x: (2 * x)[1:].numpy(),
        lambda x: np.asarray(x),
        lambda x: Careless.apply(x.requires_grad_()).sum().backward(),
    ],
)
def test_the_fake_refuses_what_cuda_does(fault):
    ones = torch.ones(3, device="cuda:1")
    assert (ones[torch.arange(2)] * torch.tensor(2)).cpu().numpy().tolist() == [2, 2]
    with pytest.raises((RuntimeError, TypeError), match=r"mixes devices|to numpy"):
        fault(ones)


@pytest.mark.parametrize("model", our_models())
def test_every_model_trains_resumes_and_updates(cuda, model, monkeypatch):
    settings = SECOND_GPU | {"model": model, "smooth_rounds": 1} | WIDER.get(model, {})
    clicks(30, 40, 8).to_csv("c.csv")
    unbroken = nl.train("c.csv", **settings)
    assert cuda.peak and unbroken.result["epochs"] == 2
    cut_short(monkeypatch, 1, **settings)
    resumed = nl.train(out="r", resume=True)
    assert resumed.result["history"][1]["loss"] == unbroken.result["history"][1]["loss"]
    assert same_weights(resumed, unbroken)
    updated = nl.update(resumed, clicks(33, 42, 2, seed=1), device="cuda:1", show_progress=False)
    assert len(updated.users) == 33


@pytest.mark.parametrize(
    "settings",
    [{"preset": "paper"}, {"preset": "official"}, {"model": "SGL", "type": "ND"}],
    ids=str,
)
def test_other_forms_train(settings):
    assert nl.train(clicks(30, 40, 8), **SECOND_GPU | settings).result["test"]


def test_the_blend_is_fitted_refitted_and_updated():
    events = log(1500, 60, 50)
    run = nl.train(events[:1400], **SECOND_GPU | {"blend": True, "split": None})
    assert run.result["blend"] and run.result["refit"]
    updated = nl.update(run, events[1400:], device="cuda:1", show_progress=False)
    assert len(updated.recommend(updated.users[0], k=3)) == 3


def test_the_memory_estimate_covers_the_tiles(cuda):
    """Few pairs of many users and items, so that the scores outweigh all else."""
    users = np.arange(9000) % 3000
    table = pd.DataFrame({"user_id": users, "item_id": np.arange(9000) * 7 % 3001})
    config, split = prepared(table, **SECOND_GPU | {"model": "BPR", "epochs": 1, "topk": [10]})
    fit(config, split, tests=False)
    assert 4 * 3000**2 < cuda.peak < training_bytes(config, 3001, 3002, len(split.train))


def test_torchs_cache_counts_as_free_memory(monkeypatch):
    config, split = prepared(clicks(), **SECOND_GPU)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (0, 1 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 1 << 30)
    require_room(config, split.train.matrix.shape, len(split.train))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 1 << 30)
    with pytest.raises(nl.UserError, match=r"0\.0 GiB is free"):
        require_room(config, split.train.matrix.shape, len(split.train))


@pytest.mark.parametrize(("backend", "is_asked"), [("triton", True), ("torch", False)])
def test_deterministic_kernels_are_asked_for_only_where_a_run_then_repeats(backend, is_asked):
    config, _ = prepared(clicks(30, 40, 8), backend=backend, **SECOND_GPU)
    with isolated(config):
        assert torch.are_deterministic_algorithms_enabled() == is_asked


def test_local_workers_take_the_gpus_in_turn(monkeypatch):
    """The pool's threads stand in for its processes, and each waits until all three have begun."""
    places, barrier = [], Barrier(3, timeout=20)

    def started(_, initializer, initargs, env):
        places.append(initargs[1])
        return MagicMock(submit=lambda *_: SimpleNamespace(result=barrier.wait))

    monkeypatch.setattr("loky.ProcessPoolExecutor", started)
    with closing(processes.Processes(3, 1)) as pool:
        list(pool.run([Task(print, ())] * 3, Shared(None)))
    config, split = prepared(clicks(30, 40, 8), **SECOND_GPU | {"model": "BPR", "epochs": 1})

    def device_at(place, device):
        monkeypatch.setattr(processes, "_place", place)
        return attempt(config.changed(device=device), split, tests=False).config["device"]

    assert [device_at(place, "cuda") for place in places] == ["cuda:0", "cuda:1", "cuda:0"]
    assert device_at(1, "cuda:0") == "cuda:0"


@pytest.mark.parametrize(("may_use_gpu", "most_calls"), [(True, 1), (False, 0)])
def test_a_ray_worker_that_has_used_a_gpu_is_not_reused(monkeypatch, may_use_gpu, most_calls):
    node = {"Alive": True, "Resources": {"CPU": 4, "GPU": 2}}
    ray = MagicMock(cluster_resources=lambda: node["Resources"], nodes=lambda: [node])
    ray.remote = lambda **needs: lambda _: SimpleNamespace(remote=lambda *_: needs["max_calls"])
    ray.get = lambda result: result
    monkeypatch.setitem(sys.modules, "ray", ray)
    with closing(Cluster("mock", None, 1, may_use_gpu)) as pool:
        assert list(pool.run([Task(print, ())], Shared(None))) == [(0, most_calls)]
