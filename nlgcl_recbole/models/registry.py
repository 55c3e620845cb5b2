"""The models by name. Each file in `properties/model/` registers one, and no model is imported."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pkgutil import resolve_name
from typing import Any

from nlgcl_recbole.errors import UserError, suggestion
from nlgcl_recbole.models import own_file
from nlgcl_recbole.models.ease import EASE
from nlgcl_recbole.models.own_settings import PREFIX, subclass_spec
from nlgcl_recbole.settings import properties, recbole_models
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.model_spec import CODE_KEY, ModelSpec, declared_schema
from nlgcl_recbole.settings.resolving import Overrides, resolve_for

# The model that trains where none is named, and that comparisons and studies are about.
DEFAULT: str = properties.ours("overall")["model"]
# The order of the paper's table. Further baselines follow these, and the default comes last.
_ORDER = "BPR NGCF LightGCN IMPGCN LayerGCN SGL NCL SimGCL XSimGCL LightGCL DCCF BIGCF"


def _spec(name: str) -> ModelSpec:
    values = properties.ours(f"model/{name}")
    module = values.pop("module", f"{__package__}.baselines.{name.lower()}")
    presets = values.pop("presets", {"paper": {}, "fast": {}})
    schema, types, at_most = (values.pop(key, {}) for key in ("schema", "types", "at_most"))
    values = {key: properties.with_numbers(value) for key, value in values.items()}
    schema = (
        resolve_name(schema) if schema else declared_schema(name, __name__, values, types, at_most)
    )
    return ModelSpec(name, module, schema, values, presets)


@cache
def our_models() -> Mapping[str, ModelSpec]:
    """Those that our trainer trains, and that a user may subclass."""
    baselines = [name for name in properties.names("model") if name != DEFAULT]
    return {name: _spec(name) for name in (*dict.fromkeys(_ORDER.split() + baselines), DEFAULT)}


def named_models() -> Mapping[str, ModelSpec]:
    """Those that a bare name stands for."""
    return {EASE.name: EASE, **our_models()}


def find(model: Any) -> ModelSpec:
    """A class; or in any case one of ours, `recbole:NAME` or `recbole_gnn:NAME`.

    Stored settings come here too, so it never runs a file.
    """
    if isinstance(model, ModelSpec):
        return model
    if isinstance(model, type):
        return spec_of(model)
    name, ours = str(model).strip(), named_models()
    if own_file.is_file(name):
        raise UserError(f"A file of settings cannot make {name} run. Give it with --model.")
    if ":" in name:
        return recbole_models.find(name)
    for option, spec in ours.items():
        if option.casefold() == name.casefold().replace("-", ""):
            return spec
    alike = [n for n in recbole_models.names("recbole") if n.casefold() == name.casefold()]
    hint = f" Did you mean recbole:{alike[0]}?" if alike else suggestion(name, ours)
    raise UserError(
        f"Unknown model {name!r}: the choices are {', '.join(ours)}, recbole:NAME, "
        f"recbole_gnn:NAME, and FILE.py:CLASS for a class of your own.{hint}"
    )


def spec_of(model: type) -> ModelSpec:
    """That of one of our classes, or of a subclass. A class's name alone decides nothing."""
    specs = {(spec.module, name): spec for name, spec in our_models().items()}
    for ancestor in model.__mro__:
        if spec := specs.get((ancestor.__module__, ancestor.__name__)):
            return spec if ancestor is model else subclass_spec(model, spec, named_models())
    raise UserError(
        f"{model.__name__} must be a subclass of one of our models, such as nl.NLGCL: see "
        "docs/extending.md. For one of RecBole's own, write recbole:NAME."
    )


def requested(model: Any) -> ModelSpec:
    """The model that the caller names, which may be `FILE.py:CLASS`.

    A verb asks once, so that all its trainings have the same code even if the file is edited.
    """
    if isinstance(model, str) and own_file.is_file(model):
        model = own_file.load_class(model)
    if not (spec := find(model)).own_class or spec.checksum:
        return spec
    from nlgcl_recbole.models.own_code import OwnCode

    code = OwnCode(spec.own_class)
    return replace(spec, checksum=code.checksum, pack=code.packed)


def require_again(stored: Mapping[str, Any], spec: ModelSpec | None) -> None:
    """A run holds the name of a user's class, and neither its code nor its path."""
    name = stored["model"]
    if CODE_KEY in stored and not (spec and spec.own_class and spec.name == name):
        raise UserError(
            f"The run was trained with your own class {name.removeprefix(PREFIX)}. Give it again, "
            "as --model FILE.py:CLASS or model=CLASS."
        )


def resolve(*overrides: Mapping[str, Any]) -> RunConfig:
    """The settings of the model that the overrides name."""
    named = [override["model"] for override in overrides if "model" in override]
    others_keys = {key for spec in our_models().values() for key in spec.schema.model_fields}
    return resolve_for(find([DEFAULT, *named][-1]), overrides, others_keys)


def received(settings: Mapping[str, Any], code: bytes | None) -> RunConfig:
    """In another process: from recorded settings, and the packed class if it is the user's own."""
    if not code:
        return resolve(settings)
    from nlgcl_recbole.models.own_code import unpacked

    spec = replace(spec_of(unpacked(code)), checksum=settings[CODE_KEY])
    return resolve({**settings, "model": spec})


def resolve_variant(overrides: Overrides, point: Mapping[str, Any]) -> RunConfig:
    """`point` is a study's or a search's own, so none of its keys counts as ignored."""
    config = resolve(*overrides, point)
    return replace(config, ignored=tuple(key for key in config.ignored if key not in point))


def __getattr__(name: str) -> Any:
    """pickle finds a schema here, by its model's name."""
    if name.startswith("_") or name not in our_models():
        raise AttributeError(name)
    return our_models()[name].schema
