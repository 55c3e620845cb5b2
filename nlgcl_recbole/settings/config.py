"""The settings of one run, checked and frozen."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from nlgcl_recbole.settings.model_spec import CODE_KEY, ModelSpec
from nlgcl_recbole.settings.rules import Rule, Statistics, derive
from nlgcl_recbole.settings.schema import DataSettings, RunSettings, TrainingSettings

_GROUPS = ("run", "data", "training", "model")


@dataclass(frozen=True)
class RunConfig:
    spec: ModelSpec
    run: RunSettings
    data: DataSettings
    training: TrainingSettings
    # An instance of `spec.schema`.
    model: Any
    # The settings that `settled` has yet to derive. Until then, each has a usual value.
    rules: Mapping[str, Rule]
    # What the user set, in a config file or directly.
    given: Mapping[str, Any]
    # Given keys that only RecBole's own entry points use.
    idle: tuple[str, ...] = ()
    # Keys that the model, learner or preset would not read, and that the user has changed.
    ignored: tuple[str, ...] = ()

    def recorded(self) -> dict[str, Any]:
        """Every setting, as plain data that can be stored, and given again."""
        values = {k: v for name in _GROUPS for k, v in getattr(self, name).model_dump().items()}
        return values | ({CODE_KEY: self.spec.checksum} if self.spec.own_class else {})

    def changed(self, **values: Any) -> Self:
        """A key that is changed is no longer derived."""
        groups, merged = {name: getattr(self, name) for name in _GROUPS}, self.recorded() | values
        checked = {n: g.check(merged) for n, g in groups.items() if vars(g).keys() & values.keys()}
        rules = {key: rule for key, rule in self.rules.items() if key not in values}
        return replace(self, rules=rules, **checked)

    def settled(self, data: Statistics) -> Self:
        return self.changed(**derive(self.rules, data, getattr(self.model, "n_layers", None)))
