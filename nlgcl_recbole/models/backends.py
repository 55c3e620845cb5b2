"""Choosing the back end of the fast operations."""

import shutil
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import torch

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.ops.interface import Ops


def backend_name(chosen: str | None, device: torch.device) -> str:
    if device.type == "cuda":
        return chosen or ("triton" if _runs_triton(device) else "torch")
    return chosen or ("numba" if device.type == "cpu" else "torch")


def _runs_triton(device: torch.device) -> bool:
    """Triton builds its launchers with a C compiler, against Python's headers."""
    return bool(
        device.type == "cuda"
        and find_spec("triton")
        and (shutil.which("gcc") or shutil.which("clang"))
        and Path(sysconfig.get_path("include"), "Python.h").exists()
        and torch.version.cuda
        and torch.cuda.get_device_capability(device) >= (8, 0)
    )


def precision_for(chosen: str | None, backend: str | None) -> str:
    """bfloat16 where it is asked for and can be had; with nothing chosen, where it also gains."""
    has_it = gains = backend == "triton"
    if backend == "numba" and chosen != "float32":
        from nlgcl_recbole.ops.numba.vectors import cpu_has

        # Of the CPUs with this instruction only AMD's, which `sse4a` marks, run it at full rate.
        has_it, gains = cpu_has("avx512bf16"), cpu_has("sse4a")
    return "bfloat16" if has_it and (chosen == "bfloat16" if chosen else gains) else "float32"


def load_backend(
    name: str, device: torch.device, threads: int, width: int, precision: str = "float32"
) -> Ops:
    """Each back end is imported only when used: PyG alone takes seconds."""
    if name == "numba":
        if device.type != "cpu":
            raise UserError(f"The numba back end runs on a CPU only, and the device is {device}.")
        from nlgcl_recbole.ops.numba.backend import NumbaOps

        return NumbaOps(threads, precision == "bfloat16")
    if name == "triton":
        if not _runs_triton(device):
            raise UserError(
                "The triton back end needs an NVIDIA GPU of compute capability 8 or more, Triton, "
                "a C compiler and Python's headers. --backend torch needs none of them."
            )
        from nlgcl_recbole.ops.triton.backend import TritonOps

        return TritonOps(precision == "bfloat16")

    from nlgcl_recbole.ops.torch.backend import TorchOps

    if name == "torch":
        if device.type in ("cpu", "cuda"):
            return TorchOps()
        # Other devices have no CSR product.
        from nlgcl_recbole.ops.torch.pyg import LGConv

        return TorchOps(LGConv(normalize=False))
    if name != "recbole_gnn":
        raise UserError(f"Unknown backend {name!r}: choose numba, triton, torch or recbole_gnn.")
    try:
        from recbole_gnn.model.layers import LightGCNConv
    except ImportError as error:
        raise UserError(
            f"--backend=recbole_gnn needs a RecBole-GNN checkout on PYTHONPATH, and torch_sparse "
            f"({error}). The default back end needs neither."
        ) from None
    return TorchOps(LightGCNConv(width))
