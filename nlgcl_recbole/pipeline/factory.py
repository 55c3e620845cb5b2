"""From settings to a trainer on this machine, for a model of ours or of RecBole's."""

import time

import torch

from nlgcl_recbole.data.dataset import InteractionsDataset
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import current_group
from nlgcl_recbole.models.backends import backend_name, precision_for
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.ops.graph import Graph
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.recbole_config import RecBoleConfig
from nlgcl_recbole.training.base import BaseTrainer
from nlgcl_recbole.training.ease import EaseTrainer
from nlgcl_recbole.training.memory import require_room
from nlgcl_recbole.training.trainer import Trainer


def on_this_machine(config: RunConfig) -> RunConfig:
    """With the device, the thread count, the back end and the precision filled in."""
    run = config.changed(device="cpu").run if config.spec == EASE else config.run
    name = run.device or (
        "cuda" if run.use_gpu and run.gpu_id and torch.cuda.is_available() else "cpu"
    )
    device = torch.device(f"cuda:{run.gpu_id or 0}" if name == "cuda" else name)
    if device.type == "cuda" and (group := current_group()).size > 1:
        if (n_gpus := torch.cuda.device_count()) < group.local_size:
            raise UserError(
                f"Each of a machine's {group.local_size} processes needs a GPU of its own, and "
                f"torch finds {n_gpus}. Start fewer, or add --device cpu."
            )
        device = torch.device("cuda", group.local_rank)
    if (device.index or 0) >= (available := getattr(torch, device.type).device_count()):
        raise UserError(
            f"There is no device {device}: torch finds {available} of that kind. "
            "Use --device cpu, or another --gpu_id."
        )
    backend = backend_name(run.backend, device) if config.spec.is_ours else run.backend
    threads = run.threads or torch.get_num_threads()
    precision = precision_for(run.precision, backend)
    return config.changed(device=str(device), threads=threads, backend=backend, precision=precision)


def build_trainer(
    config: RunConfig, train: Interactions, graph: Graph | None = None
) -> BaseTrainer:
    """Models that are given one `graph` share what is derived from it."""
    if config.spec == EASE:
        return EaseTrainer(config, train.matrix)
    if not config.spec.is_ours:
        from nlgcl_recbole.plugin.recbole_trainer import RecBoleModelTrainer

        return RecBoleModelTrainer(config, train)
    require_room(config, train.matrix.shape, len(train))
    recboles = RecBoleConfig(config, config.spec.load())
    dataset = InteractionsDataset(recboles, train)
    dataset.shared_graph, started = graph, time.perf_counter()
    model = recboles.model_class(recboles, dataset).to(config.run.device)
    return Trainer(model, config.training, config.run.seed, started)
