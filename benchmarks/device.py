"""python -m benchmarks.device [--device cuda] [--data SPLIT]: our step against the plain way's.

It needs no outside file: without `--data`, it makes a graph of pinterest's shape.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from itertools import chain, count, pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from recbole.data.interaction import Interaction
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, softplus

from benchmarks.common import Figures, loaded, planted_pairs, race
from nlgcl_recbole.data.pairs import pair_columns
from nlgcl_recbole.host.config import isolated
from nlgcl_recbole.models import GeneralGraphRecommender
from nlgcl_recbole.training.choice import make_trainer
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.trainer import Trainer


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


def measure(data: Any, device: str, steps: int, reproducible: bool) -> Figures:
    """Both sides sample on the device. `reproducible` asks for torch's deterministic kernels."""
    common = {"device": device, "backend": "torch", "reproducibility": reproducible}

    def repeated(step: Callable[[], Any]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(steps):
                step()
            getattr(torch, torch.device(device).type).synchronize()

        return run

    config, split = loaded(data, preset="official", **common)
    with isolated(config):
        trainer = make_trainer(config, split.parts["train"])
        assert isinstance(trainer, Trainer)
        batches = Batches(trainer.model, pair_columns(split.parts["train"]), trainer.settings)
        endless = chain.from_iterable(batches.epoch(0, number) for number in count())
        plain = repeated(_plain_step(trainer.model, endless))
        seconds = race(3, ours=repeated(lambda: trainer.step(next(endless))), plain=plain)
    config, split = loaded(data, **common)
    with isolated(config):
        default = make_trainer(config, split.parts["train"])
        default.fit(split.parts["train"], default.validator(split.pairs["valid"]))
        tested = default.held_out(split.pairs)[0]["test"]
    return {
        "plain step s": seconds["plain"] / steps,
        "official step s": seconds["ours"] / steps,
        "step speed-up": seconds["plain"] / seconds["ours"],
        "plain epoch s": seconds["plain"] / steps * len(batches),
        "default training and evaluation s": default.elapsed,
        "test ndcg@10": tested["ndcg@10"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.device")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--data", type=Path, help="a table, or a folder with a split")
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_args()
    data = arguments.data or planted_pairs(1_400_000, 55_000, 10_000)
    modes = {"default": True, "--reproducibility=false": False}
    figures = {n: measure(data, arguments.device, arguments.steps, on) for n, on in modes.items()}
    print(pd.DataFrame(figures).to_string())


if __name__ == "__main__":
    main()
