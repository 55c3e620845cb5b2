"""Time the plain baseline: NLGCL by autograd, sparse products and a dense B x B InfoNCE.

    python -m benchmarks.yardstick.plain SPLIT_FOLDER [--threads 2] [--steps 10] [--layers 2]

This is the fixed baseline of every speed ratio. It does the arithmetic of one training step at
the published settings and of one full-ranking evaluation, and prints their seconds as JSON.
Only its timing matters: negatives are not checked against the user's history. Under the same
allocator settings its step is a little faster than the authors' code on its torch_sparse path
(0.47 to 0.54 s against 0.57 s, on Pinterest with two threads).
"""

import argparse
import ctypes
import json
import math
import resource
import statistics
import time
import warnings
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import torch.nn.functional as F

from benchmarks.yardstick.split import ITEM, USER, read_pairs

BATCH, WIDTH, TEMPERATURE, NL_WEIGHT, REG_WEIGHT = 4096, 64, 0.2, 1e-5, 1e-4
SCORES_PER_CHUNK = 4_096_000


class Propagate(torch.autograd.Function):
    """One product with the symmetric adjacency, so the backward pass needs no transpose."""

    @staticmethod
    def forward(ctx: Any, adjacency: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        ctx.adjacency = adjacency
        return adjacency @ x

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[None, torch.Tensor]:
        return None, ctx.adjacency @ grads[0]


def normalised_adjacency(users: torch.Tensor, items: torch.Tensor, n: int) -> torch.Tensor:
    ends = torch.stack([torch.cat([users, items]), torch.cat([items, users])])
    weight = torch.bincount(ends[0], minlength=n).float().rsqrt()[ends].prod(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.sparse_coo_tensor(ends, weight, (n, n)).coalesce().to_sparse_csr()


def propagate(adjacency: torch.Tensor, table: torch.Tensor, depth: int) -> list[torch.Tensor]:
    layers = [table]
    for _ in range(depth):
        layers.append(Propagate.apply(adjacency, layers[-1]))
    return layers


def info_nce(anchors: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    logits = F.normalize(anchors) @ F.normalize(candidates).T / TEMPERATURE
    return F.cross_entropy(logits, torch.arange(len(logits)), reduction="sum")


def loss(
    layers: list[torch.Tensor], u: torch.Tensor, i: torch.Tensor, j: torch.Tensor
) -> torch.Tensor:
    final = torch.stack(layers).mean(0)
    ranking = F.softplus((final[u] * (final[j] - final[i])).sum(1)).mean()
    penalty = sum(layers[0][ids].norm() for ids in (u, i, j)) / len(u)
    contrast = sum(
        info_nce(upper[i], lower[u]) + info_nce(upper[u], lower[i])
        for lower, upper in pairwise(layers)
    )
    return ranking + REG_WEIGHT * penalty + NL_WEIGHT * contrast / 2


@torch.no_grad()
def rank_everyone(final: torch.Tensor, n_users: int) -> None:
    items = final[n_users:]
    for users in final[:n_users].split(max(1, SCORES_PER_CHUNK // len(items))):
        (users @ items.T).topk(50)


def reuse_freed_memory() -> None:
    """Stop glibc unmapping large blocks: on some machines the page faults double a step."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL("libc.so.6")
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--layers", type=int, default=2)
    args = parser.parse_args()
    reuse_freed_memory()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)

    folder = args.folder.resolve()
    pairs = read_pairs(folder / f"{folder.name}.train.inter")
    users, items = (torch.tensor(pd.factorize(pairs[column])[0]) for column in (USER, ITEM))
    n_users = int(users.max()) + 1
    items += n_users
    n = int(items.max()) + 1
    adjacency = normalised_adjacency(users, items, n)
    table = torch.nn.init.xavier_uniform_(torch.empty(n, WIDTH)).requires_grad_()
    optimiser = torch.optim.Adam([table], lr=1e-3)

    seconds = []
    for _ in range(args.steps + 1):
        start = time.perf_counter()
        batch = torch.randint(len(users), (BATCH,))
        negatives = torch.randint(n_users, n, (BATCH,))
        layers = propagate(adjacency, table, args.layers)
        optimiser.zero_grad()
        loss(layers, users[batch], items[batch], negatives).backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)

    start = time.perf_counter()
    rank_everyone(torch.stack(propagate(adjacency, table.detach(), args.layers)).mean(0), n_users)
    step = statistics.median(seconds[1:])
    figures = {
        "step_seconds": step,
        "epoch_seconds": step * math.ceil(len(users) / BATCH),
        "eval_seconds": time.perf_counter() - start,
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
