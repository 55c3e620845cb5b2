"""What RecBole needs to run on today's libraries. Each repair acts only where it is needed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from nlgcl_recbole.compat.startup import import_with_stand_in
from nlgcl_recbole.console import console


@contextmanager
def swapped(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def restore_numpy_aliases() -> None:
    """RecBole's metrics use `np.float` and its kin, which NumPy removed."""
    aliases = {"bool": np.bool_, "int": np.int_, "float": np.float64, "complex": np.complex128}
    aliases |= {"object": np.object_, "str": np.str_, "long": np.int_, "unicode": np.str_}
    for name, value in aliases.items():
        if name not in vars(np):
            setattr(np, name, value)


def repair_recbole() -> None:
    """Make RecBole's own entry points work. Calling it again changes nothing."""
    repair_models()
    _import_quick_start()
    _trust_own_checkpoints()
    _repair_exhaustive_search()
    _repair_collector()
    _allow_few_items()


def repair_models() -> None:
    """Make RecBole's own models work."""
    from scipy.sparse import dok_matrix

    repair_config()
    # LightGCN, NGCF and NCL fill their graph through a private method that SciPy removed.
    if not hasattr(dok_matrix, "_update"):
        dok_matrix._update = lambda self, entries: self._dict.update(entries)


def repair_config() -> None:
    """`Config` makes its aliases from `np.float_` and others that NumPy 2 removed."""
    from recbole.config import Config

    restore_numpy_aliases()
    if "float_" not in vars(np):
        Config.compatibility_settings = lambda self: None


def _import_quick_start() -> None:
    """`quick_start` imports Ray, which may be absent, or 2.6, which fails under NumPy 2.

    It needs only `tune.report`, and a current Ray refuses that call outside a trial.
    """
    import_with_stand_in("recbole.quick_start", "ray", tune=SimpleNamespace(report=_report_to_ray))


def _report_to_ray(**metrics: float) -> None:
    tune = sys.modules.get("ray.tune")
    if tune and not hasattr(tune, "get_context"):
        tune.report(**metrics)
    elif tune and tune.get_context().get_trial_id():
        tune.report(metrics)


class _Patched:
    """A module with some names replaced, as seen from one other module only."""

    def __init__(self, module: Any, **replaced: Any) -> None:
        self.__dict__ |= {"_module": module, **replaced}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _trust_own_checkpoints() -> None:
    """RecBole pickles its `Config` into checkpoints, which `torch.load` now refuses by default.

    Only RecBole's own loading changes: `torch.load` stays safe for the rest of the process.
    """
    import recbole.quick_start
    import recbole.trainer.trainer
    import torch

    if isinstance(recbole.trainer.trainer.torch, _Patched):
        return
    load = partial(torch.load, weights_only=False)
    recbole.trainer.trainer.torch = _Patched(torch, load=load)
    original = recbole.quick_start.load_data_and_model

    # This function imports torch in its body, so the swap lasts for the call.
    @wraps(original)
    def load_data_and_model(model_file: Any) -> Any:
        with swapped(torch, "load", load):
            return original(model_file)

    _rebind(original, load_data_and_model)


def _rebind(old: Callable[..., Any], new: Callable[..., Any]) -> None:
    """Reach the modules that imported a function by name before it was repaired."""
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get(old.__name__) is old:
            setattr(module, old.__name__, new)


def _repair_exhaustive_search() -> None:
    """The search hands hyperopt a `RandomState`, where it now expects a `Generator`."""
    from recbole.trainer import hyper_tuning

    hyper_tuning.np = _Patched(np, random=_Patched(np.random, RandomState=np.random.default_rng))


def _repair_collector() -> None:
    """1.2.1 calls `.cpu()` on the counts that ItemCoverage and its kin need, as if tensors."""
    import recbole
    from recbole.evaluator import Collector

    original = Collector.get_data_struct
    if recbole.__version__ != "1.2.1" or hasattr(original, "__wrapped__"):
        return

    @wraps(original)
    def get_data_struct(self: Any) -> Any:
        held = self.data_struct._data_dict
        counts = {key: held.pop(key) for key in list(held) if not hasattr(held[key], "cpu")}
        collected = original(self)
        for entries in (held, collected._data_dict):
            entries.update(counts)
        return collected

    Collector.get_data_struct = get_data_struct


def _allow_few_items() -> None:
    """The collector asks torch for the best `k` items, even where there are fewer."""
    from recbole.evaluator import Collector
    from torch.nn.functional import pad

    original = Collector.eval_batch_collect
    if hasattr(original, "__wrapped__"):
        return

    @wraps(original)
    def eval_batch_collect(self: Any, scores_tensor: Any, *args: Any, **kwargs: Any) -> None:
        n_items = scores_tensor.shape[-1]
        is_ranked = self.register.need("rec.topk") or self.register.need("rec.items")
        if not is_ranked or n_items >= max(self.topk):
            return original(self, scores_tensor, *args, **kwargs)
        padded = pad(scores_tensor, (0, max(self.topk) - n_items), value=-np.inf)
        original(self, padded, *args, **kwargs)
        if "rec.items" in self.data_struct:
            # A list that has run out ends in the padding id, as our own do.
            lists = self.data_struct.get("rec.items")
            lists[lists >= n_items] = 0
        return None

    Collector.eval_batch_collect = eval_batch_collect


def capped_clusters(wanted: int, points: int, side: str) -> int:
    """k-means raises when it has fewer points than centres, as NCL's 1000 have on ML-100K."""
    if wanted > points:
        console.print(f"num_clusters is {wanted:,}, and is capped at the {points:,} {side}.")
    return min(wanted, points)
