"""How much memory training will take, worked out before anything is allocated."""

import torch
from recbole.config import Config

from nlgcl_recbole import memory
from nlgcl_recbole.models.backends import backend_name
from nlgcl_recbole.models.baselines.contrastive import ANCHORS_PER_DRAW


def training_bytes(config: Config, users: int, items: int, pairs: int) -> float:
    """Beyond the libraries and the loaded data. `docs/own-data.md` checks it against runs."""
    width, layers = (
        config["embedding_size"],
        config["n_layers"] or len(config["hidden_size_list"] or ()),
    )
    width = max([width, *(config["hidden_size_list"] or ())])
    portable = backend_name(config["backend"], config["device"]) != "numba"
    # Weights, two moments, the average and the best; then each layer with its gradients.
    tables = (9 + config.model_class.arrays_a_layer * layers) * (1.5 if portable else 1)
    batch = min(config["train_batch_size"], pairs * config["train_neg_sample_args"]["sample_num"])
    draws = 0.0
    candidates = config["nl_candidates" if config["nl_form"] == "sampled" else "cl_candidates"]
    if candidates:
        run = config["nl_anchors_per_draw"] or ANCHORS_PER_DRAW
        runs = min(batch, max(users, items)) / run + config["threads"]
        draws = 4 * candidates * (runs * width + 64 * config["threads"])
    edges = (70 + 150 * (config["nl_form"] == "exact") + 60 * portable) * pairs
    if config["backend"] == "recbole_gnn":
        edges += 16 * width * pairs
    ranks = 12 * users * max(config["topk"])
    return 4 * width * (tables * (users + items) + 4 * width) + edges + 300 * batch + draws + ranks


def require_room(config: Config, users: int, items: int, pairs: int) -> None:
    """A model that is not ours has no estimate."""
    if not hasattr(config.model_class, "arrays_a_layer"):
        return
    device = config["device"]
    memory.require(
        training_bytes(config, users, items, pairs),
        f"Training on {users:,} users, {items:,} items and {pairs:,} pairs",
        "Lower embedding_size or n_layers, or drop rare users and items with min_interactions.",
        torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None,
    )
