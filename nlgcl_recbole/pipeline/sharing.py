"""One training on several processes: which may be shared, and how the others are set to work."""

from collections.abc import Callable, Mapping
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import ALONE, Group, T, current_group
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.registry import received
from nlgcl_recbole.pipeline.factory import build_trainer, on_this_machine
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.training.isolation import isolated
from nlgcl_recbole.training.replay import backward
from nlgcl_recbole.training.sampler import Batches
from nlgcl_recbole.training.trainer import Trainer

# Of a result's size. The trial is in float64, so that even a faint term shows above rounding.
_TOLERANCE = 1e-11
# For a difference in each part of `_results`.
_REASONS = (
    "it reads whole rows of its tables outside our operations",
    "it saves a buffer that depends on a process's own columns",
)


def together(
    group: Group, function: Callable[..., T], config: RunConfig, *arguments: Any, **own: Any
) -> T:
    """Every process calls `function`. Only this one, the first, passes the keywords."""
    here = partial(function, config, *arguments, **own)
    if group.size == 1:
        return here()
    code = pack() if (pack := config.spec.pack) else None
    return group.run(here, partial(_call, function, config.recorded(), code, *arguments))


def _call(
    function: Callable[..., Any], settings: Mapping[str, Any], code: bytes | None, *arguments: Any
) -> None:
    function(received(settings, code), *arguments)


def _refusal(config: RunConfig, reason: str) -> UserError:
    return UserError(
        f"{config.run.model} cannot be trained by several processes: {reason}. Use one process, "
        "or see docs/many-processes.md."
    )


def require_shareable(group: Group, config: RunConfig) -> None:
    """The model is tried on a small graph, both whole and shared, and must give the same.

    A class could declare this instead, but a wrong declaration would train a wrong model silently.
    """
    if group.size == 1:
        return
    if not config.spec.is_ours or config.spec == EASE:
        raise _refusal(config, "it does not run on our operations")
    if (width := config.model.embedding_size) < group.size:
        raise UserError(f"{group.size} processes cannot share an embedding_size of {width}.")
    if config.run.device not in ("cpu", "cuda:0"):
        raise UserError(
            "Several processes train on CPUs, or take a machine's GPUs in turn. To choose GPUs, "
            "set CUDA_VISIBLE_DEVICES."
        )
    together(group, _compare_shared_with_whole, config)


def _compare_shared_with_whole(config: RunConfig) -> None:
    # Each process must find its device, before the trial takes a CPU.
    config = on_this_machine(config).changed(device="cpu", backend="torch", train_batch_size=512)
    group = current_group()
    try:
        with ALONE.at_work():
            wanted = _results(config)
        found = _results(config)
    except UserError:
        raise
    except (RuntimeError, ValueError, LookupError) as error:
        raise _refusal(
            config, f"with only some columns of its tables it raised {error!r}"
        ) from error
    for reason, whole, shared in zip(_REASONS, wanted, found, strict=True):
        if not all(group.each(len(whole) == len(shared) and all(map(_is_same, whole, shared)))):
            raise _refusal(config, reason)


def _is_same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool(torch.dist(one, other) <= _TOLERANCE * one.norm())


def _results(config: RunConfig) -> tuple[list[Tensor], list[Tensor]]:
    """The loss's parts and the gradients in the first and the last epoch, with the vectors; and
    the buffers that a run saves."""
    ids = [str(number) for number in range(200)]
    users, items = np.random.default_rng(0).integers(1, len(ids) + 1, (2, 3000))
    pairs, results = Interactions(ids, ids, users, items).deduplicated(), []
    with isolated(config), redirect_stderr(StringIO()):
        trainer = build_trainer(config, pairs)
        assert isinstance(trainer, Trainer)
        model, whole = trainer.model.double(), trainer.model.ops.columns.whole
        if len([*model.parameters()]) > len(model.tables):
            raise _refusal(config, "it has weights beside its two tables")
        for epoch in (0, config.training.epochs - 1):
            model.train(epoch=epoch).zero_grad()
            batch = next(Batches(model, pairs, config.training).epoch(0, epoch))
            results += [*backward(model, batch)]
            results += [whole(table.grad) for table in model.tables if table.grad is not None]
        results += [whole(side) for side in model.eval().vectors()]
        saved = model.state_dict()
        buffers = (buffer for name, buffer in model.named_buffers() if name in saved)
        # Unlike a loss, a buffer may hold infinities.
        return results, [buffer.double().nan_to_num(0, 1, -1) for buffer in buffers]
