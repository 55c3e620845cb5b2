"""What lets a saved model serve users whom it never saw."""

import numpy as np
import torch

from nlgcl_recbole.models import GeneralGraphRecommender


@torch.no_grad()
def fold_in_table(model: GeneralGraphRecommender) -> np.ndarray:
    """What each item passes to a neighbouring user's `Z`: `Σ_{l<L} eˡ_i / ((L + 1) √d_i)`."""
    layers = [layer[model.n_users :] for layer in model.propagate().layers]
    degree = model.graph.degree[model.n_users :, None]
    passed = torch.stack(layers[:-1]).sum(0).cpu().numpy() / len(layers)
    return (passed * (degree > 0) / np.sqrt(degree.clip(min=1))).astype(np.float32)
