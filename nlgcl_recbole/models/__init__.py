"""The models, by name."""

from importlib import import_module
from typing import Any

from nlgcl_recbole.compat.repairs import repair_config
from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.models.nlgcl import NLGCL
from nlgcl_recbole.settings.model_schemas import MODEL_SETTINGS

__all__ = ["MODELS", "NLGCL", "GeneralGraphRecommender"]

MODELS: dict[str, Any] = {
    name: getattr(import_module(f"{__name__}.baselines.{name.lower()}"), name)
    for name in MODEL_SETTINGS
    if name != "NLGCL"
} | {"NLGCL": NLGCL}

# Whoever holds a model class needs a `Config` to build it with.
repair_config()
