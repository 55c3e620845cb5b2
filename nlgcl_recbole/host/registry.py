"""Putting a model where RecBole and RecBole-GNN look for one."""

import importlib
import sys
from functools import wraps
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any

from recbole.config import Config

from nlgcl_recbole.host.schema import TableSettings
from nlgcl_recbole.host.settings import model_defaults

_registered: set[type] = set()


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
    setattr(importlib.import_module(f"{host}.data.dataset"), f"{name}Dataset", dataset)
    setattr(importlib.import_module(f"{host}.trainer"), f"{name}Trainer", trainer)
    if not _registered:
        _supply_defaults()
    _registered.add(model)


def _supply_defaults() -> None:
    """RecBole reads a model's defaults from its own folder alone."""
    stock = Config._load_internal_config_dict

    @wraps(stock)
    def load(self: Config, model: str, model_class: Any, dataset: str) -> None:
        stock(self, model, model_class, dataset)
        for ours in _registered:
            if issubclass(model_class, ours):
                preset = self.external_config_dict.get("preset")
                defaults = model_defaults(ours.__name__, preset)
                # RecBole's entry points read files with RecBole's reader.
                for key in TableSettings.model_fields:
                    del defaults[key]
                self.internal_config_dict |= defaults

    Config._load_internal_config_dict = load
