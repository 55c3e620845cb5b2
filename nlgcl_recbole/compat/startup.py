"""Importing torch and RecBole without the parts that a run has no use for."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any


@contextmanager
def collector_paused() -> Iterator[None]:
    """Imports make a million lasting objects, which the collector would scan again and again."""
    was_enabled, n_modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > n_modules and not gc.get_freeze_count():
            # This moves them to the oldest generation, unscanned.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()


def import_with_stand_in(module: str, dependency: str, **names: Any) -> None:
    if module in sys.modules:
        return
    real = sys.modules.get(dependency)
    sys.modules[dependency] = ModuleType(dependency)
    vars(sys.modules[dependency]).update(names)
    try:
        importlib.import_module(module)
    finally:
        del sys.modules[dependency]
        if real:
            sys.modules[dependency] = real


def _call(module: str, name: str, *args: Any, **kwargs: Any) -> Any:
    return getattr(importlib.import_module(module), name)(*args, **kwargs)


def _import_deferring(module: str, dependency: str, *names: str) -> None:
    """The dependency is imported when `module` first calls one of its `names`."""
    late = {name: partial(_call, dependency, name) for name in names}
    import_with_stand_in(module, dependency, **late)


def import_recbole() -> None:
    """It imports TensorBoard for its own trainer, and scikit-learn for three rating metrics."""
    with collector_paused():
        importlib.import_module("torch")
        _import_deferring("recbole.utils", "torch.utils.tensorboard", "SummaryWriter")
        ratings = "auc", "mean_absolute_error", "mean_squared_error"
        _import_deferring("recbole.evaluator", "sklearn.metrics", *ratings)
