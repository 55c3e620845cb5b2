"""python -m benchmarks.device [--device cuda] [--data SPLIT] [--only steps default models]

Times on a GPU. Without `--data`, it makes a graph of pinterest's shape.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, softplus

import nlgcl_recbole as nl
from benchmarks.common import Figures, loaded, nlgcl, planted_pairs, race
from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.models.registry import our_models
from nlgcl_recbole.pipeline.factory import build_trainer
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.trainer import Trainer

_STEPS = 50


def _plain_step(model: GeneralGraphRecommender, batches: Iterator[Interaction]) -> Callable:
    """The authors' objective by autograd, a sparse product and dense softmaxes."""
    settings, table = model.settings, torch.cat(model.tables).detach().requires_grad_()
    with warnings.catch_warnings(action="ignore"):
        size = [len(table)] * 2
        matrix = torch.sparse_coo_tensor(model.edge_index, model.edge_weight, size).to_sparse_csr()
    optimiser = torch.optim.Adam([table])

    class Spread(torch.autograd.Function):
        """The matrix is symmetric, which spares the plain way a transpose at each step."""

        @staticmethod
        def forward(ctx: Any, x: Tensor) -> Tensor:
            return matrix @ x

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> Tensor:
            return matrix @ grads[0]

    def softmax_loss(anchors: Tensor, candidates: Tensor) -> Tensor:
        logits = normalize(anchors) @ normalize(candidates).T / settings.cl_temp
        own = torch.arange(len(logits), device=logits.device)
        return cross_entropy(logits, own, reduction="sum")

    def step() -> None:
        _, u, i, j = model.batch(next(batches), compact=False)
        layers = [table]
        for _ in range(settings.n_layers):
            layers.append(Spread.apply(layers[-1]))
        z = torch.stack(layers).mean(0)
        loss = softplus((z[u] * (z[j] - z[i])).sum(1)).mean()
        loss += settings.reg_weight * sum(table[ids].norm() for ids in (u, i, j)) / len(u)
        for lower, upper in pairwise(layers):
            loss += settings.cl_reg * settings.alpha * softmax_loss(upper[i], lower[u])
            loss += settings.cl_reg * (1 - settings.alpha) * softmax_loss(upper[u], lower[i])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


@contextmanager
def _training(data: Path, **settings: Any) -> Iterator[Trainer]:
    config, split = loaded(data, **settings)
    with isolated(config):
        trainer = build_trainer(config, split.train)
        assert isinstance(trainer, Trainer)
        yield trainer


def _repeated(step: Callable[[], Any], device: str, deterministic: bool) -> Callable[[], None]:
    def run() -> None:
        torch.use_deterministic_algorithms(deterministic, warn_only=True)
        for _ in range(_STEPS):
            step()
        getattr(torch, torch.device(device).type).synchronize()
        torch.use_deterministic_algorithms(False)

    return run


def _step_seconds(data: Path, device: str, preset: str, **settings: Any) -> Figures:
    """Both sides sample on the device. The plain side never pays for deterministic kernels."""
    with _training(data, device=device, preset=preset, **settings) as trainer:
        batches = Batches(trainer.model, trainer.train, trainer.settings)
        endless = chain.from_iterable(batches.epoch(0, number) for number in count())
        repeatable = torch.are_deterministic_algorithms_enabled()
        calls = {"ours": _repeated(lambda: trainer.step(next(endless)), device, repeatable)}
        if preset == "official":
            calls["plain"] = _repeated(_plain_step(trainer.model, endless), device, False)
        seconds = {name: total / _STEPS for name, total in race(3, **calls).items()}
    figures = {"ms": 1000 * seconds["ours"], "epoch s": seconds["ours"] * len(batches)}
    if plain := seconds.get("plain"):
        figures |= {"plain ms": 1000 * plain, "plain epoch s": plain * len(batches)}
        figures["speed-up"] = plain / seconds["ours"]
    return figures


def steps(data: Path, device: str) -> Figures:
    ways = ("precision", "float32"), ("precision", "bfloat16"), ("backend", "torch")
    return {
        f"{preset}, {value}": _step_seconds(data, device, preset, **{key: value})
        for preset in ("official", "paper", "fast")
        for key, value in ways
    }


def _described(result: Figures) -> Figures:
    counts = {"epochs": result["epochs"], "step ms": 1000 * result["step_seconds"]}
    seconds = {f"{phase} s": spent for phase, spent in result["seconds"].items()}
    return counts | seconds | {"ndcg@10": result["test"]["ndcg@10"]}


def _trained(data: Path, **settings: Any) -> Figures:
    return _described(nl.train(data, show_progress=False, **settings).result)


def default(data: Path, device: str) -> Figures:
    """The default model, on the device and on this machine's CPU."""
    figures = {}
    for where in dict.fromkeys([device, "cpu"]):
        _trained(data, device=where, max_steps=2)
        figures[f"{where}, warm Python"] = _trained(data, device=where)
        with TemporaryDirectory() as out:
            start = time.perf_counter()
            nlgcl("train", "--data", data, "--out", out, "--device", where)
            wall = {"total s": time.perf_counter() - start}
            result = json.loads(Path(out, "result.json").read_text())
        figures[f"{where}, command"] = _described(result) | wall
    return figures


def models(data: Path, device: str) -> Figures:
    return {model: _trained(data, model=model, device=device) for model in our_models()}


def main() -> None:
    known = {measure.__name__: measure for measure in (steps, default, models)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--data", type=Path, help="a table, or a folder with a split")
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        if not (data := arguments.data):
            data = Path(scratch, "planted.parquet")
            planted_pairs(1_400_000, 55_000, 10_000).to_parquet(data)
        for name in arguments.only:
            table = pd.DataFrame(known[name](data, arguments.device)).T
            print(table.to_string(float_format="{:.4g}".format, na_rep=""), flush=True)


if __name__ == "__main__":
    main()
