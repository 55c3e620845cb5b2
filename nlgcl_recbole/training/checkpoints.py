"""A trainer's state between two epochs, as named arrays and plain data."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch

from nlgcl_recbole.store.result import Arrays
from nlgcl_recbole.store.run_folder import TrainerState
from nlgcl_recbole.training.base import BaseTrainer
from nlgcl_recbole.training.trainer import Trainer


def _tensors(trainer: Trainer) -> dict[str, torch.Tensor]:
    """The trainer's own tensors, not copies."""
    tensors = {f"weights/{name}": value for name, value in trainer.model.state_dict().items()}
    tensors |= {f"best/{name}": value for name, value in trainer.best.items()}
    return tensors | {f"average/{i}": value for i, value in enumerate(trainer.average.averages)}


def _random_states(device: torch.device) -> dict[str, torch.Tensor]:
    """Some models draw on the CPU even where they train on a GPU."""
    if device.type == "cpu":
        return {"random": torch.get_rng_state()}
    own = getattr(torch, device.type).get_rng_state(device)
    return {"random": own, "random_on_cpu": torch.get_rng_state()}


def _restore_random(device: torch.device, arrays: Arrays) -> None:
    if device.type == "cpu":
        return torch.set_rng_state(torch.from_numpy(arrays["random"]))
    getattr(torch, device.type).set_rng_state(torch.from_numpy(arrays["random"]), device)
    if "random_on_cpu" in arrays:
        torch.set_rng_state(torch.from_numpy(arrays["random_on_cpu"]))


def _is_shared(name: str, array: torch.Tensor | np.ndarray) -> bool:
    """Where processes share a model, its only weights are the two tables."""
    return name.endswith("_embedding.weight") or (
        name.startswith(("average/", "optimiser/")) and array.ndim == 2
    )


def gathered(trainer: BaseTrainer, tensors: Mapping[str, torch.Tensor]) -> dict[str, np.ndarray]:
    """With all processes' columns, which only the first one gets."""
    return {
        name: (trainer.ops.columns.whole(x, only_first=True) if _is_shared(name, x) else x)
        .cpu()
        .numpy()
        for name, x in tensors.items()
    }


def _scattered(trainer: Trainer, saved: TrainerState | None) -> TrainerState:
    """Each process's own columns of what the first one has read."""
    columns = trainer.ops.columns

    def cut(share: slice) -> TrainerState | None:
        if not (saved and columns.is_split):
            return saved
        arrays = saved.arrays.items()
        own = {k: x[:, share].copy() if _is_shared(k, x) else x for k, x in arrays}
        return saved._replace(arrays=own)

    for rank, share in enumerate(columns.shares):
        if (state := columns.group.first(cut(share))) and rank == columns.group.rank:
            kept = state
    return kept


def capture(trainer: Trainer) -> TrainerState:
    tensors = _tensors(trainer) | _random_states(trainer.model.device)
    for index, state in trainer.optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{k}": v for k, v in state.items() if v is not None}
    arrays = gathered(trainer, tensors)
    metadata = {
        "history": trainer.history,
        "best": [trainer.stopping.best_score, trainer.stopping.best_epoch],
        "first_loss": trainer.guard.first,
        "capped": trainer.is_capped,
    }
    return TrainerState(arrays | {"step_times": np.array(trainer.step_times)}, metadata)


def restore(trainer: Trainer, saved: TrainerState | None) -> None:
    """Only the first process has what was `saved`."""
    arrays, metadata = _scattered(trainer, saved)
    for name, tensor in _tensors(trainer).items():
        tensor.copy_(torch.from_numpy(arrays[name]))
    state: dict[int, dict[str, torch.Tensor]] = defaultdict(dict)
    for name, array in arrays.items():
        if name.startswith("optimiser/"):
            _, index, key = name.split("/")
            state[int(index)][key] = torch.from_numpy(array)
    trainer.optimiser.load_state_dict(trainer.optimiser.state_dict() | {"state": dict(state)})
    _restore_random(trainer.model.device, arrays)
    trainer.step_times = arrays["step_times"].tolist()
    trainer.average.steps = trainer.steps
    trainer.epoch, trainer.history = len(metadata["history"]), metadata["history"]
    for row in trainer.history:
        if row["valid"] is not None:
            trainer.stopping.improves(row["epoch"], row["valid"])
    # With no validation, the history does not show which epoch counts as the best.
    trainer.stopping.best_epoch = metadata["best"][1]
    trainer.guard.first, trainer.is_capped = metadata["first_loss"], metadata["capped"]
    trainer.started -= trainer.history[-1]["elapsed"]
