"""An objective for those who build RecBole's `HyperTuning` themselves."""

import json
import math
from collections.abc import Mapping
from typing import Any

import joblib

from nlgcl_recbole.console import console
from nlgcl_recbole.data.readers import sources
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.errors import Conflict, UserError
from nlgcl_recbole.experiments.trial import shared_graph
from nlgcl_recbole.models.registry import resolve
from nlgcl_recbole.pipeline import preflight
from nlgcl_recbole.pipeline.fit import attempt
from nlgcl_recbole.pipeline.prepare import prepare
from nlgcl_recbole.pipeline.spaces import unquoted
from nlgcl_recbole.settings.config import RunConfig
from nlgcl_recbole.settings.schema import DataSettings, sign_of
from nlgcl_recbole.store.result import Failure

# The latest split, under all that it depends on.
_prepared: dict[str, Split] = {}


def _split(data: preflight.Table, config: RunConfig) -> Split:
    source, config = preflight.locate(data, config)
    stamps = [joblib.hash(sources.stamp(table)) for table in source.tables]
    key = json.dumps([stamps, config.data.model_dump(), config.run.seed, config.run.split_seed])
    if key not in _prepared:
        _prepared.clear()
        _prepared[key] = prepare(source, config).split
    return _prepared[key]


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
    overrides = preflight.overrides_of(data, config_file_list, point)
    try:
        config = resolve(*overrides)
        preflight.require_validation(config)
        split = _split(data, config)
        quiet = config.changed(show_progress=False).settled(split.train.statistics)
        outcome = attempt(quiet, split, tests=False, graph=shared_graph(split))
    except Conflict as error:
        measure = ({k: o[k] for k in ("model", "valid_metric") if k in o} for o in overrides)
        config, outcome = resolve(*measure), Failure(str(error))
    metric = config.training.valid_metric.lower()
    if isinstance(outcome, Failure):
        console.print(f"This trial gets the worst score. {outcome.error}")
    score = -sign_of(metric) * math.inf if isinstance(outcome, Failure) else outcome.score
    return {
        "model": config.spec.name,
        "best_valid_score": score,
        "valid_score_bigger": sign_of(metric) > 0,
        "best_valid_result": {metric: score},
        "test_result": {},
    }
