"""A RecBole `Config` made from checked settings, with none of the stock one's side effects."""

import copy
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from threadpoolctl import threadpool_limits

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import recbole_models
from nlgcl_recbole.settings.resolving import recorded


class CheckedConfig(Config):
    """It reads no `sys.argv`, evaluates no strings and leaves `CUDA_VISIBLE_DEVICES` alone."""

    def __init__(self, model: type, dataset: str, values: Mapping[str, Any]) -> None:
        super().__init__(model, dataset, config_dict=copy.deepcopy(dict(values)))
        # RecBole knows `recbole:SGL` as `SGL`.
        self.full_name: str = values["model"]
        self["data_path"] = values["data_path"]
        self["threads"] = values["threads"] or torch.get_num_threads()

    def recorded(self) -> dict[str, Any]:
        return recorded(self.final_config_dict | {"model": self.full_name})

    def _build_yaml_loader(self) -> None:
        """The stock method alters PyYAML for the whole process."""

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _load_internal_config_dict(self, model: str, model_class: Any, dataset: str) -> None:
        self.internal_config_dict = {"MODEL_TYPE": model_class.type}

    def _init_device(self) -> None:
        name = self["device"]
        if name is None:
            on_gpu = self["use_gpu"] and self["gpu_id"] and torch.cuda.is_available()
            name = "cuda" if on_gpu else "cpu"
        device = torch.device(f"cuda:{self['gpu_id'] or 0}" if name == "cuda" else name)
        available = getattr(torch, device.type).device_count()
        if (device.index or 0) >= available:
            raise UserError(
                f"There is no device {device}: torch finds {available} of that kind. "
                "Use --device cpu, or another --gpu_id."
            )
        self.final_config_dict |= {"device": device, "single_spec": True, "local_rank": 0}


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """RecBole's samplers and models draw from Python's and NumPy's global generators."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


@contextmanager
def isolated(config: Config, seed: int | None = None) -> Iterator[None]:
    """Apply the seed and the thread count, and give the caller's own back afterwards."""
    device, seed = config["device"], config["seed"] if seed is None else seed
    on_gpu = device.type == "cuda"
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    # Unless torch is told otherwise, sums on a GPU differ from run to run. So do the gradients of
    # indexing on a CPU, which RecBole's own models use.
    is_loose = on_gpu or config["preset"] == recbole_models.PRESET
    switch = is_loose and config["reproducibility"] and not was_deterministic
    with (
        torch.random.fork_rng([device] if on_gpu else []),
        _seeded_globals(seed),
        threadpool_limits(config["threads"], "blas"),
        torch_threads(config["threads"]),
    ):
        torch.manual_seed(seed)
        if switch:
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if switch:
                torch.use_deterministic_algorithms(False)
