"""The models of a comparison, and which of the user's settings each one takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.registry import find, our_models, resolve
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import ModelSpec
from nlgcl_recbole.settings.resolving import Overrides
from nlgcl_recbole.settings.schema import DataSettings, RunSettings, listed

# A fair table needs these to be the same for all.
_SHARED = {*DataSettings.model_fields, *RunSettings.model_fields} - {"preset", "backend"}
_SHARED |= {"metrics", "topk", "tail_ratio", "valid_metric", "valid_users", "time_limit"}
_SHARED |= {"epochs", "max_steps", "eval_step", "stopping_step", "grace_epochs", "min_progress"}
# Fills in the settings that a preset derives from the data.
Settle = Callable[[RunConfig], RunConfig]


class ModelSet:
    """A key goes to each model that has it, and `MODEL.key` to that model alone."""

    def __init__(self, models: str | Sequence[str], overrides: Overrides) -> None:
        asked = [name for name in listed(models) if name]
        groups = (our_models() if str(name).lower() == "all" else [name] for name in asked)
        self.specs = {spec.name: spec for names in groups for spec in map(find, names)}
        if not self.specs:
            raise UserError("Name the models to compare, as in --models SGL,SimGCL.")
        self._known = {key for spec in self.specs.values() for key in spec.keys}
        self.overrides = {
            name: [self._for(spec, override) for override in overrides]
            for name, spec in self.specs.items()
        }
        self.rows = [resolve(*own) for own in self.overrides.values()]
        # What a later sitting must keep. One model's own keys may change, as when it has failed.
        given = {k: v for override in overrides for k, v in override.items() if k != "model"}
        usual = properties.recboles("overall") | properties.ours("overall")
        self.kept = {k: v for k, v in given.items() if "." not in k and str(v) != str(usual.get(k))}

    def with_one_stopping_rule(self, settled: Settle) -> dict[str, Overrides]:
        """Each model's overrides. Where the models' own rules differ, all get the most generous."""
        own = [settled(row).training for row in self.rows]
        samples = [settings.valid_users or 0 for settings in own]
        rule = {
            "epochs": max(settings.epochs for settings in own),
            "stopping_step": max(settings.stopping_step for settings in own),
            "min_progress": min(settings.min_progress for settings in own),
            "grace_epochs": max(settings.grace for settings in own),
            "valid_users": max(samples) if all(samples) else None,
        }
        return {model: [*overrides, rule] for model, overrides in self.overrides.items()}

    def _for(self, spec: ModelSpec, override: Mapping[str, Any]) -> dict[str, Any]:
        general, own = {"model": spec.name}, {}
        for key, value in override.items():
            owner, _, name = key.rpartition(".")
            if owner and self._owner(owner, name) == spec.name:
                own[name] = value
            # A key that no model has goes to all, and is refused or found idle there.
            elif not owner and key != "model" and (key in spec.keys or key not in self._known):
                general[key] = value
        # The authors' code has no baselines, so they run as published.
        if str(general.get("preset")).casefold() == "official" and "official" not in spec.presets:
            general["preset"] = "paper"
        taken = general | own
        return properties.Winner(taken) if isinstance(override, properties.Winner) else taken

    def _owner(self, name: str, key: str) -> str:
        if (owner := find(name).name) not in self.specs:
            raise UserError(f"{name}.{key} names no model of this comparison.")
        if key in _SHARED:
            raise UserError(f"{key} is the same for every model: set it without `{name}.`")
        return owner
