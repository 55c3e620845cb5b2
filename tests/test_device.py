"""The path that a GPU takes. It runs on the CPU too, watched for whatever would make a GPU wait."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import nlgcl_recbole as nl
from helpers import QUICK, clicks, cut_short, loaded, needs_gpu, prepared
from nlgcl_recbole.models import contrast_forms
from nlgcl_recbole.models.registry import our_models
from nlgcl_recbole.ops import devices
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.training import trainer as trainer_module
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.sampler import Batches

_CROSSINGS = {"item", "tolist", "numpy", "cpu", "tensor", "new_tensor", "__bool__", "__float__"}
_READING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    """Settings that take a GPU's path."""
    if request.param == "cpu":
        monkeypatch.setattr(devices, "is_cpu", lambda _: False)
    return {"device": request.param} | ({"backend": "torch"} if request.param == "cpu" else {})


class NoCrossing(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        arrays = [argument for argument in args if isinstance(argument, np.ndarray)]
        if function.__name__ in _CROSSINGS or arrays:
            raise RuntimeError(f"{function.__name__} would synchronize")
        return function(*args, **(kwargs or {}))


class NoReading(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        is_lookup = function is torch.ops.aten.index.Tensor and args[1][0].dtype != torch.bool
        is_upload = function is torch.ops.aten.lift_fresh.default
        if is_upload or (_READING & set(function.tags) and not is_lookup):
            raise RuntimeError(f"{function} would synchronize")
        return function(*args, **(kwargs or {}))


@contextmanager
def no_waiting(device):
    if device["device"] == "cpu":
        with NoCrossing(), NoReading():
            yield
        return
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("wait", [lambda x: x.nonzero(), lambda x: x.tolist(), lambda x: x[x > 0]])
def test_the_watch_notices_a_wait(device, wait):
    ones = torch.ones(3, device=device["device"])
    with pytest.raises(RuntimeError, match="synchroniz"), no_waiting(device):
        wait(ones)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "paper"},
        {"preset": "official"},
        {"nl_scope": "entire", "train_neg_sample_args": {"distribution": "popularity"}},
        {"clip_grad_norm": {"max_norm": 1}, "train_neg_sample_args": {"sample_num": 2}},
        {"model": "LightGCN"},
        {"model": "BPR"},
        {"model": "IMPGCN"},
    ],
    ids=str,
)
def test_neither_sampling_nor_a_step_waits_for_the_device(device, settings):
    config, split = prepared(clicks(), train_batch_size=300, **device | settings)
    with isolated(config):
        trainer = build_trainer(config, split.train)
        batches = Batches(trainer.model, trainer.train, trainer.settings).epoch(0, 1)
        # The first step sends the graph, and the second is recorded.
        first, _ = trainer.step(next(batches)), trainer.step(next(batches))
        with no_waiting(device):
            later = [trainer.step(batch) for batch in batches]
    assert len(later) > 2 and later[0].sum() != first.sum()


@pytest.mark.parametrize("size", [3, 500])
@pytest.mark.parametrize("scope", ["heterogeneous", "entire"])
@pytest.mark.parametrize("form", ["exact", "sampled", "official"])
def test_the_loss_and_its_gradient_are_those_of_a_cpu(device, monkeypatch, form, scope, size):
    results = []
    for where in (device, {"device": "cpu"}):
        config, (train, _, _) = loaded(clicks(), nl_form=form, nl_scope=scope, **where)
        torch.manual_seed(1)
        model, batch = nl.NLGCL(config, train).to(config["device"]), train.inter_feat[:size]
        batch["neg_item_id"] = batch["item_id"].flip(0)
        monkeypatch.setattr(contrast_forms, "draw", lambda pool, *_: pool[None, :40])
        parts = model.calculate_loss(batch.to(config["device"]))
        results.append([torch.stack(parts), *torch.autograd.grad(sum(parts), model.tables)])
        monkeypatch.undo()
    assert_close(*results, rtol=1e-3, atol=1e-5, check_device=False)


@pytest.mark.parametrize("distribution", ["uniform", "popularity"])
def test_an_epoch_holds_each_pair_once_with_an_unseen_negative(device, distribution):
    negatives = {"distribution": distribution}
    config, split = prepared(clicks(), train_neg_sample_args=negatives, **device)
    trainer = build_trainer(config, split.train)
    batches, seen = Batches(trainer.model, trainer.train, trainer.settings), split.train.matrix
    first, again, second = (
        np.concatenate([np.stack([*b.cpu().numpy().values()]) for b in batches.epoch(0, n)], 1)
        for n in (1, 1, 2)
    )
    users, items, others = first
    assert sorted(zip(users, items, strict=True)) == sorted(zip(*seen.nonzero(), strict=True))
    assert not seen[users, others].any() and set(others) == set(range(1, seen.shape[1]))
    assert (first == again).all() and (first != second).mean() > 0.9


@needs_gpu
@pytest.mark.parametrize("backend", ["torch", "triton"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "paper"}, {"preset": "official"}, {"model": "LightGCN"}, {"model": "BPR"}],
    ids=str,
)
def test_replayed_steps_on_cuda_end_as_launched_ones_do(backend, settings, monkeypatch):
    settings = QUICK | settings | {"device": "cuda", "backend": backend, "train_batch_size": 300}
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    replayed = nl.train(clicks(), **settings)
    monkeypatch.setattr(trainer_module, "Replay", lambda: trainer_module.backward)
    launched = nl.train(clicks(), **settings)
    assert len(replays) == replayed.result["steps"] - 2
    tolerance = 0 if backend == "triton" else 1e-3
    assert_close(replayed.model.weights, launched.model.weights, rtol=0, atol=tolerance)


def test_a_subclass_or_a_new_form_is_not_replayed(monkeypatch):
    config, split = prepared(clicks())
    model = build_trainer(config, split.train).model
    assert model.can_replay
    with monkeypatch.context() as patch:
        patch.setitem(contrast_forms.FORMS, "sampled", contrast_forms.ContrastForm)
        assert not model.can_replay
    model.__class__ = type("Mine", (nl.NLGCL,), {})
    assert not model.can_replay


def test_it_learns_as_well_as_on_a_cpu(device):
    result = nl.train(epochs=6, show_progress=False, **device).result
    assert 0.30 < result["test"]["ndcg@10"] < 0.36


@pytest.mark.parametrize("model", our_models())
def test_every_model_trains_and_serves(device, model):
    run = nl.train(clicks(), model=model, **QUICK | device)
    assert nl.evaluate(run) == pytest.approx(run.result["test"], abs=0.01)


def test_steps_are_counted_and_divergence_is_found_between_readings(device):
    result = nl.train(clicks(), max_steps=37, train_batch_size=50, **QUICK | device).result
    assert (result["steps"], result["epochs"]) == (37, 2)
    with pytest.raises(nl.UserError, match=r"diverged.*learning_rate"):
        nl.train(clicks(), learning_rate=1e3, **QUICK | device)


def test_a_resumed_run_ends_with_the_same_weights(device, monkeypatch):
    clicks().to_csv("c.csv")
    unbroken = nl.train("c.csv", **QUICK | device)
    cut_short(monkeypatch, 1, **device)
    resumed = nl.train(out="r", resume=True)
    tolerance = 0 if device["device"] == "cpu" else 1e-3
    assert_close(resumed.model.weights, unbroken.model.weights, rtol=0, atol=tolerance)
