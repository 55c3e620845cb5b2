"""Between our settings and RecBole's `Config`, which its models and data sets are built from."""

from typing import Any

import torch
from recbole.config import Config

from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import ModelSpec
from nlgcl_recbole.settings.rules import Rule, Statistics, derive, usual_values


class RecBoleConfig(Config):
    """It reads no `sys.argv`, evaluates no strings and leaves `CUDA_VISIBLE_DEVICES` alone."""

    def __init__(self, source: RunConfig, model: type) -> None:
        self.source, values = source, properties.shared_defaults() | source.recorded()
        super().__init__(model, source.data.dataset or "data", config_dict=values)

    def _build_yaml_loader(self) -> None:
        """RecBole's method alters PyYAML for the whole process."""

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _load_internal_config_dict(self, model: str, model_class: Any, dataset: str) -> None:
        self.internal_config_dict = {"MODEL_TYPE": model_class.type}

    def _init_device(self) -> None:
        device = torch.device(self["device"])
        self.final_config_dict |= {"device": device, "single_spec": True, "local_rank": 0}


class _Provisional:
    """In a `Config` that the user made, a number that nobody chose and that `settle` will replace.

    A mark on the value lets the user still set the key, as in `config["n_layers"] = 2`.
    """

    rule: Rule


class _ProvisionalInt(_Provisional, int):
    pass


class _ProvisionalFloat(_Provisional, float):
    pass


def provisional(value: Any) -> Any:
    if not isinstance(value, Rule):
        return value
    number = (_ProvisionalInt if isinstance(value.usual, int) else _ProvisionalFloat)(value.usual)
    number.rule = value
    return number


def settle(config: Config, data: Statistics) -> None:
    values = config.final_config_dict
    rules = {key: value.rule for key, value in values.items() if isinstance(value, _Provisional)}
    values |= derive(rules, data, config["n_layers"])
    # RecBole pickles the whole `Config` into checkpoints, which must not depend on our marks.
    for key, value in config.internal_config_dict.items():
        if isinstance(value, _Provisional):
            config.internal_config_dict[key] = value.rule.usual


def model_settings(config: Config, spec: ModelSpec, train: Any) -> Any:
    if isinstance(config, RecBoleConfig):
        return config.source.model
    # A dataset of the user's own class has settled nothing, and without `register()` their
    # `Config` lacks our defaults.
    settle(config, train.statistics)
    defaults = usual_values(spec.defaults(config["preset"]))
    return spec.schema.check(defaults | config.final_config_dict)
