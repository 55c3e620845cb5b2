"""An objective for those who build RecBole's `HyperTuning` themselves."""

import json
import math
from collections.abc import Mapping
from typing import Any

import joblib

from nlgcl_recbole.console import console
from nlgcl_recbole.data.readers import sources
from nlgcl_recbole.errors import Conflict, UserError
from nlgcl_recbole.experiments.spaces import unquoted
from nlgcl_recbole.experiments.splits import Data, Split
from nlgcl_recbole.experiments.trial import Trial, run_here
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.settings import rules
from nlgcl_recbole.settings.resolving import Settings, resolve
from nlgcl_recbole.settings.schema import DataSettings
from nlgcl_recbole.training.stopping import sign_of

# The latest split, under all that it depends on.
_prepared: dict[str, Split] = {}


def _split(data: preflight.Table, settings: Settings) -> Split:
    source, values = preflight.source_of(data, settings), settings.values
    stamps = [joblib.hash(sources.stamp(table)) for table in source.tables]
    keys = (*DataSettings.model_fields, "seed", "split_seed")
    facts = json.dumps([stamps, [values[key] for key in keys]], default=str)
    if facts not in _prepared:
        _prepared.clear()
        _prepared[facts] = Data.for_any_model(values, source).split()
    return _prepared[facts]


def objective_function(
    config_dict: Mapping[str, Any] | None = None,
    config_file_list: preflight.Files = None,
    *,
    data: preflight.Table = None,
) -> dict[str, Any]:
    """Train once, and answer as RecBole's function of this name does.

    It never reads the test pairs, so `test_result` is empty. Settings that conflict, and a training
    that fails, get the worst possible score. Bind `data` with `functools.partial` to use a table.
    """
    if not isinstance(config_dict, Mapping | None):
        raise UserError(f"config_dict must be a dict of settings, not {config_dict!r}.")
    point = {
        key: value if key in DataSettings.model_fields else unquoted(value)
        for key, value in (config_dict or {}).items()
    }
    layers = preflight.layers_of(data, config_file_list, point)
    try:
        settings = resolve(*layers)
    except Conflict as error:
        measure = [
            {k: v for k, v in layer.items() if k in ("model", "valid_metric")} for layer in layers
        ]
        values, facts = resolve(*measure).values, {"error": str(error)}
    else:
        preflight.require_validation(settings)
        split = _split(data, settings)
        values = settings.values | rules.derive(settings.values, *split.statistics)
        facts = run_here(Trial("", values | {"show_progress": False}, False), split).facts
    if "error" in facts:
        console.print(f"This trial gets the worst score. {facts['error']}")
    metric = values["valid_metric"].lower()
    score = facts.get("score", -sign_of(metric) * math.inf)
    return {
        "model": values["model"],
        "best_valid_score": score,
        "valid_score_bigger": sign_of(metric) > 0,
        "best_valid_result": {metric: score},
        "test_result": {},
    }
