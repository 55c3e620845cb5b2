"""Choosing the back end of the fast operations."""

import torch

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.interface import Ops


def backend_name(chosen: str | None, device: torch.device) -> str:
    return chosen or ("numba" if device.type == "cpu" else "torch")


def load_backend(name: str, device: torch.device, threads: int, width: int) -> Ops:
    """Each back end is imported only when used: PyG alone takes seconds."""
    if name == "numba":
        if device.type != "cpu":
            raise UserError(f"The numba back end runs on a CPU only, and the device is {device}.")
        from nlgcl_recbole.ops.numba.backend import NumbaOps

        return NumbaOps(threads)

    from nlgcl_recbole.ops.torch.backend import TorchOps

    if name == "torch":
        if device.type in ("cpu", "cuda"):
            return TorchOps()
        # Other devices have no CSR product.
        from nlgcl_recbole.ops.torch.pyg import LGConv

        return TorchOps(LGConv(normalize=False))
    if name != "recbole_gnn":
        raise UserError(f"Unknown backend {name!r}: the choices are numba, torch and recbole_gnn.")
    try:
        from recbole_gnn.model.layers import LightGCNConv
    except ImportError as error:
        raise UserError(
            f"--backend=recbole_gnn needs a RecBole-GNN checkout on PYTHONPATH, and torch_sparse "
            f"({error}). The default back end needs neither."
        ) from None
    return TorchOps(LightGCNConv(width))
