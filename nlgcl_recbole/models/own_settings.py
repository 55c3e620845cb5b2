"""The settings that a user's subclass of one of our models declares."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.model_spec import CODE_KEY, PROTOCOL_KEYS, ModelSpec, built_schema
from nlgcl_recbole.settings.recbole_models import type_of
from nlgcl_recbole.settings.schema import ExperimentSettings

# Goes before the name of a class that would otherwise pass for another model.
PREFIX = "own_"
# The verbs would take these for themselves.
_ARGUMENTS = {*ExperimentSettings.model_fields, "data", "out", "models", "name", "auto", "resume"}
_ARGUMENTS |= {"refit", "with_valid", "config_files", "params_file", "nproc"}


def subclass_spec(model: type, parent: ModelSpec, taken: Collection[str]) -> ModelSpec:
    """`parent` is that of the model that it derives from, and `taken` are our models' names."""
    name, defaults, choices = model.__name__, _dict(model, "defaults"), _dict(model, "choices")
    added = {key: value for key, value in defaults.items() if key not in parent.keys}
    for key in (*defaults, *choices):
        if key in PROTOCOL_KEYS or key == "preset":
            raise UserError(f"{name} cannot set {key}, which is the run's: give it as a setting.")
    for key, value in added.items():
        if not _is_free(key, parent):
            raise UserError(f"{name} cannot have a setting named {key!r}: choose another name.")
        if not (isinstance(value, int | float | str) or _are_numbers(value)):
            raise UserError(
                f"{name}.defaults gives {key} the value {value!r}. Give it a number, True or "
                "False, text, or a list of numbers."
            )
    for key, values in choices.items():
        if not _are_numbers(values) or key not in parent.keys | added.keys():
            raise UserError(f"{name}.choices must map settings to lists of numbers: see {key}.")
    kinds = {key: type_of(value) for key, value in added.items()}
    return replace(
        parent,
        name=PREFIX * (name.casefold() in map(str.casefold, taken)) + name,
        schema=built_schema(name, __name__, kinds, parent.schema) if kinds else parent.schema,
        own_class=model,
        parent=parent.name,
        class_defaults=defaults,
        class_choices=choices,
    )


def _dict(model: type, attribute: str) -> dict[str, Any]:
    """A class adds to what its ancestors declare."""
    layers = [vars(ancestor).get(attribute, {}) for ancestor in reversed(model.__mro__)]
    if not all(isinstance(layer, Mapping) for layer in layers):
        raise UserError(f"{model.__name__}.{attribute} must be a dict, with settings as its keys.")
    return {str(key): value for layer in layers for key, value in layer.items()}


def _is_free(key: str, parent: ModelSpec) -> bool:
    is_used = key in {*_ARGUMENTS, *properties.shared_defaults(), CODE_KEY}
    return key.isidentifier() and not (is_used or key[0] == "_" or hasattr(parent.schema, key))


def _are_numbers(values: Any) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return is_list and all(isinstance(value, int | float) for value in values)
