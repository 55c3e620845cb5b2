"""Names and defaults of RecBole's and RecBole-GNN's own models, found without importing them."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from nlgcl_recbole.errors import UserError, suggestion
from nlgcl_recbole.settings import properties
from nlgcl_recbole.settings.model_spec import ModelSpec, built_schema
from nlgcl_recbole.settings.schema import COMMON_SETTINGS, Number, listed

LIBRARIES = ("recbole", "recbole_gnn")


def module_name(library: str, model: str) -> str:
    return f"{library}.model.general_recommender.{model.lower()}"


def _folder(library: str) -> Path | None:
    spec = find_spec(library)
    places = list(spec.submodule_search_locations or []) if spec else []
    return Path(places[0]) if places else None


def names(library: str) -> list[str]:
    """A general recommender is a class in the file of its own name."""
    folder = _folder(library)
    files = sorted((folder / "model/general_recommender").glob("*.py")) if folder else []
    classes = (re.search(rf"^class ({f.stem})\(", f.read_text("utf-8"), re.I | re.M) for f in files)
    return [found[1] for found in classes if found]


def find(model: str) -> ModelSpec:
    """`model` is `library:Name`, in any case."""
    library, _, name = model.casefold().replace("-", "_").partition(":")
    if library not in LIBRARIES:
        raise UserError(f"Unknown model {model!r}: write recbole:NAME or recbole_gnn:NAME.")
    if not _folder(library):
        raise UserError(f"{model} needs a RecBole-GNN checkout on PYTHONPATH: see docs/recbole.md.")
    known = names(library)
    for option in known:
        if option.casefold() == name:
            return _spec(library, option)
    raise UserError(
        f"Unknown model {model!r}: the general recommenders of {library} are {', '.join(known)}."
        + suggestion(name, known)
    )


def _own_values(library: str, name: str) -> dict[str, Any]:
    """RecBole-GNN lays its file over RecBole's of the same name."""
    overall = properties.recboles("overall")
    values = {key: overall[key] for key in ("require_pow", "eval_batch_size")}
    for folder in map(_folder, LIBRARIES[: LIBRARIES.index(library) + 1]):
        if folder and (file := folder / f"properties/model/{name}.yaml").exists():
            values |= properties.read_yaml(file)
    if library == "recbole_gnn":
        values["enable_sparse"] = False
    return {key: properties.with_numbers(value) for key, value in values.items()}


def type_of(default: Any) -> Any:
    if isinstance(default, list | tuple):
        return Annotated[list[int | float], BeforeValidator(listed)]
    if isinstance(default, bool | str):
        return type(default)
    if isinstance(default, int | float):
        return Annotated[float if isinstance(default, float) else int | float, Number]
    return str | None


@cache
def _spec(library: str, name: str) -> ModelSpec:
    """Each of the model's keys takes a value of its default's type."""
    own, ours = _own_values(library, name), properties.ours("recbole_models")
    common = {key for shared in COMMON_SETTINGS for key in shared.model_fields}
    kinds = {key: type_of(value) for key, value in own.items() if key not in common}
    schema = built_schema(f"{library}:{name}", __name__, kinds)
    defaults = ours | own | {"train_batch_size": ours["train_batch_size"]}
    return ModelSpec(f"{library}:{name}", module_name(library, name), schema, defaults, presets={})


def __getattr__(name: str) -> Any:
    """pickle finds a schema here, by its model's name."""
    if ":" not in name:
        raise AttributeError(name)
    return find(name).schema
