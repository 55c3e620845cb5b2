"""Putting our models where RecBole and RecBole-GNN look for one."""

import sys
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any
from warnings import warn

from recbole.config import Config
from recbole.data.dataset import Dataset

from nlgcl_recbole.compat.repairs import repair_recbole
from nlgcl_recbole.data import catalogue
from nlgcl_recbole.data.dataset import PairDataset, interactions_of
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.models.own_settings import PREFIX
from nlgcl_recbole.models.registry import our_models, spec_of
from nlgcl_recbole.plugin.trainer import PluginTrainer
from nlgcl_recbole.settings.properties import recbole_folder
from nlgcl_recbole.settings.recbole_config import provisional, settle
from nlgcl_recbole.settings.recbole_models import LIBRARIES, module_name, names
from nlgcl_recbole.settings.schema import TableSettings
from nlgcl_recbole.store import migrations

_WHY_NO_CACHE = "a cache would outlive its file, and the settings derived from it."
# For each class that we have registered: its library, and its dataset's class.
_registered: dict[type, tuple[str, type]] = {}


class PluginDataset(PairDataset):
    """It keeps RecBole's reader."""

    def _download(self) -> None:
        config, folder = self.config, Path(self.dataset_path)
        catalogue.fetch(self.dataset_name, folder, config["download_url"], config["show_progress"])

    def build(self) -> list[Dataset]:
        """RecBole makes its data loaders next, so the batch size must be settled here."""
        parts = super().build()
        settle(self.config, interactions_of(parts[0]).statistics)
        return parts


def register(*own: type) -> None:
    """Make RecBole, and RecBole-GNN if it is importable, know our models by name.

    It also repairs what stops RecBole on today's libraries. A model that either already has is
    never replaced. A subclass of ours becomes known once a `Config` is given it, or as `own`.
    """
    repair_recbole()
    models = [spec.load() for spec in our_models().values()]
    migrations.map_pickled_paths(models)
    has_gnn = find_spec("recbole_gnn") and find_spec("torch_sparse")
    # RecBole-GNN falls back on RecBole's trainers, so it would get ours for its own model.
    theirs = {name for library in LIBRARIES for name in names(library)}
    for model in (model for model in models if model.__name__ not in theirs):
        if not find_spec(module_name("recbole", model.__name__)):
            _add("recbole", model, PluginDataset)
        if has_gnn and not find_spec(module_name("recbole_gnn", model.__name__)):
            _add("recbole_gnn", *_recbole_gnn_classes(model))
    for model in own:
        if not (isinstance(model, type) and _is_own(model)):
            raise UserError(f"register takes subclasses of our models, not {model!r}.")
        _add_own(model)


def _recbole_gnn_classes(model: type) -> tuple[type, type]:
    from recbole_gnn.data.dataset import GeneralGraphDataset
    from recbole_gnn.model.abstract_recommender import GeneralGraphRecommender as Theirs

    class GraphDataset(PluginDataset, GeneralGraphDataset):
        pass

    home = module_name("recbole_gnn", model.__name__)
    return type(model.__name__, (model, Theirs), {"__module__": home}), GraphDataset


def _add(library: str, model: type, dataset: type) -> None:
    if not _registered:
        _supply_defaults()
    _registered[model] = library, dataset
    _publish(model.__name__, model, library, dataset)


def _is_own(model: type) -> bool:
    ours = tuple(spec.load() for spec in our_models().values())
    return issubclass(model, ours) and model not in (*ours, *_registered)


def _add_own(model: type) -> str:
    """The name that it is known by, which is never that of a model of RecBole's or of ours."""
    name = spec_of(model).name
    if any(recbole_folder().glob(f"model/*_recommender/{name.lower()}.py")):
        name = PREFIX + name
    parents = (companions for ours, companions in _registered.items() if issubclass(model, ours))
    for library, dataset in {("recbole", PluginDataset), *parents}:
        _publish(name, model, library, dataset)
    return name


def _publish(name: str, model: type, library: str, dataset: type) -> None:
    """Both libraries find a model's class, dataset and trainer by the model's name."""
    module = module_from_spec(ModuleSpec(module_name(library, name), loader=None))
    setattr(module, name, model)
    sys.modules[module.__name__] = module
    vars(import_module(f"{library}.data.dataset")).setdefault(f"{name}Dataset", dataset)
    vars(import_module(f"{library}.trainer")).setdefault(f"{name}Trainer", PluginTrainer)


def _supply_defaults() -> None:
    """RecBole reads a model's defaults from its own folder alone."""
    original = Config._load_internal_config_dict

    @wraps(original)
    def load(self: Config, model: str, model_class: Any, dataset: str) -> None:
        if is_own := _is_own(model_class):
            self.model = model = _add_own(model_class)
        original(self, model, model_class, dataset)
        if is_own or model_class in _registered:
            defaults = spec_of(model_class).defaults(self.external_config_dict.get("preset"))
            # RecBole's entry points read files with RecBole's reader.
            for key in (key for key in defaults if key not in TableSettings.model_fields):
                self.internal_config_dict[key] = provisional(defaults[key])
            for cache in ("save_dataset", "save_dataloaders"):
                if self.external_config_dict.pop(cache, False):
                    warn(f"{cache} is off for {model}: {_WHY_NO_CACHE}", stacklevel=1)

    Config._load_internal_config_dict = load
