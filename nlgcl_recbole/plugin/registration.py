"""Putting a model where RecBole and RecBole-GNN look for one."""

import importlib
import sys
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any
from warnings import warn

from recbole.config import Config

from nlgcl_recbole.settings.resolving import model_defaults
from nlgcl_recbole.settings.schema import TableSettings

_WHY_NO_CACHE = "a cache would outlive its file, and the settings derived from it."
# For each of our models under each host: the host, the dataset class and the trainer class.
_registered: dict[type, tuple[str, type, type]] = {}


def module_name(host: str, model: str) -> str:
    return f"{host}.model.general_recommender.{model.lower()}"


def is_taken(host: str, model: str) -> bool:
    """Whether `host` (`recbole` or `recbole_gnn`) has a model of this name, ours or its own."""
    return find_spec(module_name(host, model)) is not None


def add_model(host: str, model: type, dataset: type, trainer: type) -> None:
    name = model.__name__
    module = module_from_spec(ModuleSpec(module_name(host, name), loader=None))
    setattr(module, name, model)
    sys.modules[module.__name__] = module
    if not _registered:
        _supply_defaults()
    _registered[model] = host, dataset, trainer
    _name_companions(name, host, dataset, trainer)


def _name_companions(model: str, host: str, dataset: type, trainer: type) -> None:
    """A host finds a model's dataset and trainer by the model's name."""
    for module, kind, ours in (
        ("data.dataset", "Dataset", dataset),
        ("trainer", "Trainer", trainer),
    ):
        vars(importlib.import_module(f"{host}.{module}")).setdefault(model + kind, ours)


def _supply_defaults() -> None:
    """RecBole reads a model's defaults from its own folder alone."""
    stock = Config._load_internal_config_dict

    @wraps(stock)
    def load(self: Config, model: str, model_class: Any, dataset: str) -> None:
        stock(self, model, model_class, dataset)
        for ours, companions in _registered.items():
            if issubclass(model_class, ours):
                _name_companions(model, *companions)
                preset = self.external_config_dict.get("preset")
                defaults = model_defaults(ours.__name__, preset)
                # RecBole's entry points read files with RecBole's reader.
                for key in TableSettings.model_fields:
                    del defaults[key]
                self.internal_config_dict |= defaults
                for cache in ("save_dataset", "save_dataloaders"):
                    if self.external_config_dict.pop(cache, False):
                        warn(f"{cache} is off for {model}: {_WHY_NO_CACHE}", stacklevel=1)

    Config._load_internal_config_dict = load
