"""The one question on which a step's code differs between a CPU and a GPU."""

import torch


def is_cpu(device: torch.device) -> bool:
    """Whether reading a value is free. Elsewhere no shape within a step may depend on a value."""
    return device.type == "cpu"
