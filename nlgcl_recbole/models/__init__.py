"""The models, by name."""

from typing import Any

from nlgcl_recbole.host.repairs import repair_config
from nlgcl_recbole.models.base import GeneralGraphRecommender
from nlgcl_recbole.models.nlgcl import NLGCL

__all__ = ["MODELS", "NLGCL", "GeneralGraphRecommender"]

MODELS: dict[str, Any] = {"NLGCL": NLGCL}

# Whoever holds a model class needs a `Config` to build it with.
repair_config()
