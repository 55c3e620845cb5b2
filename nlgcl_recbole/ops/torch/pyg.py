"""PyG's `LGConv`, on every release of torch."""

import torch

__all__ = ["LGConv"]

# PyG 2.8 scripts two classes as it is imported, and torch 2.16 has removed that function.
if _removed := not hasattr(torch.jit, "script"):
    vars(torch.jit)["script"] = lambda unscripted: unscripted
try:
    from torch_geometric.nn import LGConv
finally:
    if _removed:
        del vars(torch.jit)["script"]
