"""From checked settings to a config and a trainer, for a model of ours or of RecBole's."""

import time
from collections.abc import Mapping
from typing import Any

from recbole.data.dataset import Dataset

from nlgcl_recbole.models import MODELS
from nlgcl_recbole.models.backends import backend_name
from nlgcl_recbole.settings.recbole_config import CheckedConfig
from nlgcl_recbole.settings.recbole_models import is_recboles
from nlgcl_recbole.training.base import BaseTrainer
from nlgcl_recbole.training.memory import require_room
from nlgcl_recbole.training.trainer import Trainer


def make_config(values: Mapping[str, Any], dataset: str) -> CheckedConfig:
    if is_recboles(values["model"]):
        from nlgcl_recbole.plugin.recbole_trainer import upstream_class

        return CheckedConfig(upstream_class(values["model"]), dataset, values)
    config = CheckedConfig(MODELS[values["model"]], dataset, values)
    config["backend"] = backend_name(values["backend"], config["device"])
    return config


def make_trainer(config: CheckedConfig, train: Dataset) -> BaseTrainer:
    if is_recboles(config.full_name):
        from nlgcl_recbole.plugin.recbole_trainer import RecBoleModelTrainer

        return RecBoleModelTrainer(config, train)
    require_room(config, train.user_num, train.item_num, len(train))
    started = time.perf_counter()
    return Trainer(config, config.model_class(config, train).to(config["device"]), started)
