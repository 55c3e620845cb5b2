"""The models of a comparison, and which of the user's settings each one takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.model_schemas import MODEL_SETTINGS
from nlgcl_recbole.settings.resolving import (
    Settings,
    check,
    keys_of,
    model_name,
    presets_of,
    resolve,
)
from nlgcl_recbole.settings.schema import DataSettings, RunSettings, TrainingSettings, listed

# A fair table needs these to be the same for all.
_SHARED = {*DataSettings.model_fields, *RunSettings.model_fields} - {"preset", "backend"}
_SHARED |= {"metrics", "topk", "tail_ratio", "valid_metric", "valid_users", "time_limit"}
_SHARED |= {"epochs", "max_steps", "eval_step", "stopping_step", "grace_epochs", "min_progress"}
# Gives every value of some settings, with those that a preset derives.
Settle = Callable[[Settings], Mapping[str, Any]]


class ModelSet:
    """A key goes to each model that has it, and `MODEL.key` to that model alone."""

    def __init__(self, models: str | Sequence[str], layers: Sequence[Mapping[str, Any]]) -> None:
        asked = [name for name in listed(models) if name]
        every = [
            n for name in asked for n in (MODEL_SETTINGS if str(name).lower() == "all" else [name])
        ]
        self.models = list(dict.fromkeys(map(model_name, every)))
        if not self.models:
            raise UserError("Name the models to compare, as in --models NLGCL,SGL.")
        self._keys = {model: keys_of(model) for model in self.models}
        self.layers = {
            model: [self._for(model, layer) for layer in layers] for model in self.models
        }
        self.rows = [resolve(*own) for own in self.layers.values()]
        self.shared = self.rows[0]
        # What a later sitting must keep. One model's own keys may change, as when it has failed.
        given, usual = (
            {k: v for layer in layers for k, v in layer.items() if k != "model"},
            properties.ours("overall"),
        )
        usual = properties.recboles("overall") | usual
        self.plan = {k: v for k, v in given.items() if "." not in k and str(v) != str(usual.get(k))}

    def stopping_rule(self, settled: Settle) -> dict[str, Any]:
        """Where the models' own rules differ, all get the most generous."""
        own = [
            check(TrainingSettings, settled(resolve(*layers))) for layers in self.layers.values()
        ]
        samples = [settings.valid_users or 0 for settings in own]
        return {
            "epochs": max(settings.epochs for settings in own),
            "stopping_step": max(settings.stopping_step for settings in own),
            "min_progress": min(settings.min_progress for settings in own),
            "grace_epochs": max(settings.grace for settings in own),
            "valid_users": max(samples) if all(samples) else None,
        }

    def _for(self, model: str, layer: Mapping[str, Any]) -> dict[str, Any]:
        general, own = {"model": model}, {}
        for key, value in layer.items():
            owner, _, name = key.rpartition(".")
            if owner and self._owner(owner, name) == model:
                own[name] = value
            elif not owner and key != "model" and self._takes(model, key):
                general[key] = value
        # The authors' code has no baselines, so they run as published.
        if str(general.get("preset")).casefold() == "official" and "official" not in presets_of(
            model
        ):
            general["preset"] = "paper"
        return (properties.Winner if isinstance(layer, properties.Winner) else dict)(general | own)

    def _takes(self, model: str, key: str) -> bool:
        """A key that no model has goes to all, and is refused or found idle there."""
        return key in self._keys[model] or not any(key in keys for keys in self._keys.values())

    def _owner(self, name: str, key: str) -> str:
        if (owner := model_name(name)) not in self.models:
            raise UserError(f"{name}.{key} names no model of this comparison.")
        if key in _SHARED:
            raise UserError(f"{key} is the same for every model: set it without `{name}.`")
        return owner
