"""PyG's `LGConv`, on releases of torch and Python that are newer than PyG 2.8."""

import sys
from types import SimpleNamespace
from typing import Any, get_type_hints

import torch

__all__ = ["LGConv"]

# PyG scripts two classes as it is imported, and torch 2.16 has removed that function.
if _removed := not hasattr(torch.jit, "script"):
    vars(torch.jit)["script"] = lambda unscripted: unscripted
try:
    from torch_geometric import inspector
    from torch_geometric.nn import LGConv
finally:
    if _removed:
        del vars(torch.jit)["script"]


def _eval_type(value: Any, names: dict[str, Any]) -> Any:
    return get_type_hints(SimpleNamespace(__annotations__={"value": value}), names)["value"]


# PyG reads type hints through a private function, whose arguments changed in Python 3.15.
if sys.version_info >= (3, 15):
    inspector.eval_type = _eval_type
