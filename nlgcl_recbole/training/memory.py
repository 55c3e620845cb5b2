"""How much memory training will take, worked out before anything is allocated."""

import torch

from nlgcl_recbole import memory
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import current_group
from nlgcl_recbole.ops.torch.backend import tile_entries
from nlgcl_recbole.settings.config import RunConfig

# A tile of scores is made while the one before it is still held.
_TILES = 2
_BYTES_A_SENT_PAIR = 25


def training_bytes(
    config: RunConfig, users: int, items: int, pairs: int, processes: int = 1
) -> float:
    """Of each process, beyond its libraries and data. `docs/own-data.md` checks it against runs."""
    width, arrays, bytes_a_pair, draws = config.spec.load().step_memory(config.model)
    settings, threads = config.training, config.run.threads or 1
    portable = config.run.backend != "numba"
    # Weights, two moments, the average and the best; then each layer with its gradients.
    tables = (9 + arrays) * (1.5 if portable else 1)
    if processes > 1:
        # The first process gathers five whole tables for a checkpoint, in place of the layers.
        tables = max(tables / processes + 1, 5 / processes + 5)
    batch = min(settings.train_batch_size, pairs * settings.train_neg_sample_args.sample_num)
    candidates, anchors = draws or (0, 1)
    runs = min(batch, max(users, items)) / anchors + threads
    drawn = 4 * candidates * (runs * width + 64 * threads)
    edges = (70 + bytes_a_pair + 60 * portable) * pairs
    if config.run.backend == "recbole_gnn":
        edges += 16 * width * pairs
    ranks = 12 * users * max(settings.topk)
    tiles = 4 * _TILES * tile_entries(torch.device(config.run.device or "cpu")) * portable
    step = 4 * width * (tables * (users + items) + 4 * width) + 300 * batch + drawn + tiles
    # The blend comes once the trainer has gone. Most of it is the links, and their search.
    blend = (20 * width * (users + items) + 7500 * items) * config.run.blend
    return max(step, blend) + edges + ranks


def _free_on_gpu(device: torch.device) -> int:
    """The driver counts torch's cache as used, but torch can use it again."""
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def require_room(config: RunConfig, shape: tuple[int, int], pairs: int, unsent: int = 0) -> None:
    """`unsent` pairs are yet to reach the other processes. A model not of ours has no estimate."""
    if not config.spec.is_ours:
        return
    (users, items), group, refusal = shape, current_group(), ""
    device = torch.device(config.run.device or "cpu")
    each = f", in each of {group.size} processes," * (group.size > 1)
    data = _BYTES_A_SENT_PAIR * unsent * (group.rank > 0 and device.type == "cpu")
    try:
        memory.require(
            training_bytes(config, users, items, pairs, group.size) + data,
            f"Training on {users:,} users, {items:,} items and {pairs:,} pairs{each}",
            "Lower embedding_size or n_layers, or drop rare users and items with min_interactions.",
            _free_on_gpu(device) if device.type == "cuda" else None,
            group.local_size,
        )
    except UserError as error:
        refusal = str(error)
    # All refuse together, and none allocates before the others have looked.
    if refusals := [*filter(None, group.each(refusal))]:
        raise UserError(refusals[0])
