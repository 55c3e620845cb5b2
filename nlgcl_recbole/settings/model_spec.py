"""What is known of a model before its code is imported."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, create_model, model_validator

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import properties, schema
from nlgcl_recbole.settings.rules import Rule

# What stands in the place of a preset for a model of RecBole's: its own defaults.
NO_PRESET = "stock"
# Parts of our own training, which RecBole's trainers lack.
OUR_TRAINING_KEYS = {"smooth_start", "smooth_rounds", "average_decay", "backend", "precision"}
# A fair table needs these to be the same for every model.
PROTOCOL_KEYS = {*schema.DataSettings.model_fields, *schema.RunSettings.model_fields}
PROTOCOL_KEYS -= {"preset", "backend", "precision"}
PROTOCOL_KEYS |= {"metrics", "topk", "tail_ratio", "valid_metric", "valid_users", "time_limit"}
PROTOCOL_KEYS |= {"epochs", "max_steps", "eval_step", "stopping_step", "grace_epochs"}
PROTOCOL_KEYS |= {"min_progress"}
# Among the recorded settings of a user's model: the checksum of its code.
CODE_KEY = "model_code"
_NAMED_TYPES = {"whole": schema.Whole, "positive": schema.Positive, "rate": schema.Rate}
_NAMED_TYPES["share"] = schema.Share
_TYPE_OF_DEFAULT = {
    bool: bool,
    int: schema.Count,
    float: schema.Weight,
    str: str,
    type(None): schema.Count | None,
    list: Annotated[list[schema.Count], Field(min_length=1), BeforeValidator(schema.listed)],
}


@dataclass(frozen=True)
class ModelSpec:
    """`name` is as users write it, such as `SGL` or `recbole:SGL`. `module` holds the class."""

    name: str
    module: str
    schema: type[schema.ModelSettings]
    # Values, and under `rules` those to derive; then the same for each preset.
    own_defaults: Mapping[str, Any]
    presets: Mapping[str, Mapping[str, Any]]
    # The rest is for a user's subclass of our model `parent`.
    own_class: type | None = None
    parent: str = ""
    class_defaults: Mapping[str, Any] = field(default_factory=dict)
    class_choices: Mapping[str, Sequence[float]] = field(default_factory=dict)
    # Of its code, as it was when a verb was given it; and what packs that code for a worker.
    checksum: str = ""
    pack: Callable[[], bytes] | None = None

    @property
    def family(self) -> str:
        """The published model, whose search space and settings for named data sets it takes."""
        return self.parent or self.name

    @property
    def is_ours(self) -> bool:
        """Whether it runs under our trainer, as a user's subclass does too."""
        return ":" not in self.name

    @property
    def keys(self) -> set[str]:
        """The settings that bear on a run of this model."""
        keys = {key for s in (*schema.COMMON_SETTINGS, self.schema) for key in s.model_fields}
        return keys if self.is_ours else keys - OUR_TRAINING_KEYS

    def load(self) -> Any:
        return self.own_class or getattr(import_module(self.module), self.name.rpartition(":")[2])

    def defaults(self, preset: str | None) -> dict[str, Any]:
        """Our defaults, without RecBole's overall ones. A derived setting's value is its `Rule`."""
        values = properties.ours("overall") | {"model": self.name}
        known = properties.names("preset")
        name = str(preset or values["preset"]).casefold()
        if name not in known and (self.is_ours or name != NO_PRESET):
            raise UserError(f"Unknown preset {preset!r}: the choices are {', '.join(known)}.")
        if not self.is_ours:
            return {**values, **self.own_defaults, "preset": NO_PRESET}
        if name not in self.presets:
            raise UserError(
                f"{self.name} has no preset {name}: choose {' or '.join(self.presets)}."
            )
        recipe = properties.ours(f"preset/{name}")
        laws = recipe.pop("laws", {})
        for layer in (recipe, self.own_defaults, self.presets[name] or {}):
            values |= {key: value for key, value in layer.items() if key != "rules"}
            for key, rule in layer.get("rules", {}).items():
                values[key] = Rule(laws.get(rule.get("law"), {}) | rule)
        return {**values, **self.class_defaults, "preset": name}


def built_schema(
    name: str,
    module: str,
    kinds: Mapping[str, Any],
    base: type[schema.ModelSettings] = schema.ModelSettings,
    **validators: Any,
) -> type[schema.ModelSettings]:
    """To be pickled, it must be what `module` gives for the attribute `name`."""
    fields: dict[str, Any] = {key: (kind, ...) for key, kind in kinds.items()}
    return create_model(name, __base__=base, __module__=module, __validators__=validators, **fields)


def declared_schema(
    name: str, module: str, defaults: Mapping[str, Any], types: Mapping, at_most: Mapping
) -> type[schema.ModelSettings]:
    """The schema that a model's YAML declares. `docs/extending.md` has the rules."""
    kinds: dict[str, Any] = {key: _TYPE_OF_DEFAULT.get(type(v)) for key, v in defaults.items()}
    for key, kind in types.items():
        kinds[key] = Literal[*kind] if isinstance(kind, list) else _NAMED_TYPES.get(kind)
    if unknown := [key for key, kind in kinds.items() if kind is None]:
        raise UserError(f"{name}.yaml gives {unknown[0]} no known type: see docs/extending.md.")
    others = {key: limit for key, limit in at_most.items() if isinstance(limit, str)}
    kinds |= {k: Annotated[kinds[k], Field(le=at_most[k])] for k in at_most if k not in others}

    def within_limits(settings: Any) -> Any:
        for key, other in others.items():
            if (value := getattr(settings, key)) > (most := getattr(settings, other)):
                raise ValueError(f"{key} ({value}) cannot exceed {other} ({most})")
        return settings

    return built_schema(name, module, kinds, limits=model_validator(mode="after")(within_limits))
