"""All that exists so that work stored by release 0.2 (commit ae01938) still opens and goes on."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from nlgcl_recbole.console import console
from nlgcl_recbole.data.ids import as_id
from nlgcl_recbole.data.interactions import Interactions
from nlgcl_recbole.data.split import PARTS, Split
from nlgcl_recbole.settings.rules import Rule
from nlgcl_recbole.store.plan import Plan
from nlgcl_recbole.store.saved_model import SavedModel

if TYPE_CHECKING:
    from nlgcl_recbole.data.readers.rows import LoadReport
    from nlgcl_recbole.settings.config import RunConfig

# A trial's digest leaves these keys out where they have these values.
_UNDIGESTED: dict[str, Any] = {"fitted_mix": False}
_UNDIGESTED |= {"adam_beta1": 0.9, "min_progress": 0, "nl_focus": 0, "item_exponent": 0.5}
# Settings that it lacked, with the values at which it ran.
_ADDED: dict[str, Any] = {"blend": False, "repeats": False, "split_at": None}
_ADDED |= dict.fromkeys(["weight_col", "event_col", "event_weights"])
_ADDED |= {"core_counts_repeats": False, "keep_repeats": False, "precision": "float32"}
_UNDIGESTED |= _ADDED
_ADDED_TO_MODEL = {"LightGCL": {"contrast_negatives": False}, "BIGCF": {"eval_noise": False}}
_NOT_SEARCHED = {**_ADDED_TO_MODEL, "DCCF": ("embedding_size", "n_layers", "cen_reg")}
# Its baselines had none of the parts that `fast` adds to a model.
_NO_MIX = {"fitted_mix": False, "adam_beta1": 0.9}
_NO_EXPONENT = _NO_MIX | {"item_exponent": 0.5}
_NO_PARTS = {"BPR": _NO_MIX} | dict.fromkeys(
    ["NGCF", "LightGCN", "IMPGCN", "LayerGCN"], _NO_EXPONENT
)
_NO_PARTS |= dict.fromkeys(
    ["SGL", "NCL", "SimGCL", "XSimGCL", "LightGCL", "DCCF", "BIGCF"], _NO_EXPONENT | {"cl_focus": 0}
)
_PATIENCE = Rule({"value": 2, "scale": {"pairs": [1_000_000, -0.45]}, "within": [2, 12]})


def _lacked(model: str) -> dict[str, Any]:
    return _ADDED | _ADDED_TO_MODEL.get(model, {}) | _NO_PARTS.get(model, {})


def plan_of(stored: Mapping[str, Any], is_run: bool = True) -> Plan:
    plan = Plan(**{"is_legacy": True, **stored})
    # A run's plan has every setting, and an experiment's only those that were given.
    if not is_run:
        return plan
    return replace(plan, config={**_lacked(plan.config["model"]), **plan.config})


def settings_of(model: SavedModel) -> dict[str, Any]:
    """With the values at which it was trained for the settings that its release lacked."""
    lacked = _UNDIGESTED if "nl_form" in model.config else _lacked(model.config["model"])
    return {**lacked, **model.config}


def digested_settings(config: "RunConfig") -> dict[str, Any]:
    """What a trial's digest is made from. It also covers defaults that bear on no run."""
    from nlgcl_recbole.settings.properties import shared_defaults

    values = shared_defaults() | config.recorded()
    left_out = (_UNDIGESTED | _lacked(config.run.model)).items()
    return {key: value for key, value in values.items() if (key, value) not in left_out}


def parts_as_begun(config: "RunConfig", for_all: Collection[str] = ()) -> dict[str, Any]:
    """The parts that a baseline lacked, and has not been given since.

    Of the settings `for_all` of an experiment's models, only the momentum reached a baseline.
    """
    asked = config.given.keys() - (set(for_all) - {"adam_beta1"})
    parts = _NO_PARTS.get(config.run.model, {})
    return {key: value for key, value in parts.items() if key not in asked}


def trial_as_begun(config: "RunConfig", for_all: Collection[str] = ()) -> "RunConfig":
    """The warm-up was not derived from the data, and parts that it lacked must be asked for."""
    if "stopping_step" in config.rules:
        config = replace(config, rules={**config.rules, "stopping_step": _PATIENCE})
    off = {"precision": config.given.get("precision", "float32")} | parts_as_begun(config, for_all)
    return config.changed(warm_up_step=config.training.warm_up_step, **off)


def space_as_begun(model: str, space: Mapping[str, Any]) -> dict[str, Any]:
    """A model's usual search space had fewer keys, and further ones would change every draw."""
    return {key: own for key, own in space.items() if key not in _NOT_SEARCHED.get(model, ())}


def data_as_begun(config: "RunConfig") -> "RunConfig":
    """The k-core of a named set counted distinct pairs."""
    return config.changed(core_counts_repeats=config.given.get("core_counts_repeats", False))


def overrides_as_begun(plan: Plan) -> dict[str, Any]:
    """A run kept returns and `NA`, and guessed its code page."""
    reading = {"encoding": plan.config["encoding"], "quantity_col": "none", "missing_ids": "keep"}
    return reading if plan.is_legacy else {}


def split_as_begun(
    split: Split, report: "LoadReport", checksum: str, model: SavedModel | None
) -> Split:
    """Ids were kept as the input wrote them, such as `12001.0`, and no times were kept.

    Where today's reader takes other pairs from the same table, those of the stored `model` go on.
    """
    ids = [
        [spelt.get(name, name) for name in names]
        for names, spelt in zip(
            (split.train.user_ids, split.train.item_ids), report.spellings.values(), strict=True
        )
    ]
    train, valid, test = (replace(p, user_ids=ids[0], item_ids=ids[1], times=None) for p in split)
    as_written = Split(train, valid, test)
    if as_written.checksum == checksum or not model:
        return as_written
    train, valid, test = (
        Interactions.of_pairs(model.users, model.items, model.pairs[part]) for part in PARTS
    )
    stored = Split(train, valid, test)
    # A refitted model no longer holds the split.
    if stored.checksum != checksum or not _is_of_the_same_table(split, report, model):
        return as_written
    console.print(
        "An earlier release began this run, and read the table in another way. The run goes on "
        "with the pairs that it began with; --overwrite starts again."
    )
    return stored


def _is_of_the_same_table(split: Split, report: "LoadReport", model: SavedModel) -> bool:
    """Today's reader keeps no pair that the run did not see, and has lost none that it holds."""

    def named(users: Sequence[str], items: Sequence[str], *parts: sp.csr_array) -> pd.MultiIndex:
        sides = zip((users, items), sum(parts[1:], parts[0]).nonzero(), strict=True)
        return pd.MultiIndex.from_arrays(
            [np.array(["", *map(as_id, ids)], object)[codes] for ids, codes in sides]
        )

    kept = named(split.train.user_ids, split.train.item_ids, *split.pairs.values())
    dropped = [pd.MultiIndex.from_frame(frame.astype(object)) for frame in report.filtered]
    held = named(model.users, model.items, *model.pairs.values())
    seen = held.append(named(model.users, model.items, model.ruled_out.pairs))
    return bool(kept.isin(seen).all() and held.isin(kept.append(dropped)).all())


def map_pickled_paths(models: Sequence[type]) -> None:
    """A RecBole checkpoint pickles the model's class, and two classes that marked a number."""
    rules = ModuleType("nlgcl_recbole.host.rules")
    for name, number in {"ProvisionalInt": int, "ProvisionalFloat": float}.items():
        # A subclass takes the pickled attributes, and is pickled again as a plain number.
        plain = {"__reduce_ex__": lambda self, _, number=number: (number, (number(self),))}
        setattr(rules, name, type(name, (number,), plain))
    sys.modules[rules.__name__] = rules
    for model in models:
        module = sys.modules[model.__module__]
        sys.modules.setdefault(f"nlgcl_recbole.models.{model.__name__.lower()}", module)
