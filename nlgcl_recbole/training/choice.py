"""From checked settings to a config and a trainer, for a model of ours or of RecBole's."""

import time
from collections.abc import Mapping
from typing import Any

from recbole.data.dataset import Dataset

from nlgcl_recbole.host.config import CheckedConfig
from nlgcl_recbole.host.upstream import is_upstream
from nlgcl_recbole.models import MODELS
from nlgcl_recbole.models.backends import backend_name
from nlgcl_recbole.training.course import Course
from nlgcl_recbole.training.footprint import require_room
from nlgcl_recbole.training.trainer import Trainer


def make_config(values: Mapping[str, Any], dataset: str) -> CheckedConfig:
    if is_upstream(values["model"]):
        from nlgcl_recbole.training.upstream import upstream_class

        return CheckedConfig(upstream_class(values["model"]), dataset, values)
    config = CheckedConfig(MODELS[values["model"]], dataset, values)
    config["backend"] = backend_name(values["backend"], config["device"])
    return config


def make_trainer(config: CheckedConfig, train: Dataset) -> Course:
    if is_upstream(config.full_name):
        from nlgcl_recbole.training.upstream import UpstreamTrainer

        return UpstreamTrainer(config, train)
    require_room(config, train.user_num, train.item_num, len(train))
    started = time.perf_counter()
    return Trainer(config, config.model_class(config, train).to(config["device"]), started)
