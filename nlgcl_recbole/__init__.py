"""NLGCL as a RecBole plug-in. Each name is imported on first use, so importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.version import __version__

_HOMES = {
    "NLGCL": "models.nlgcl",
    "Run": "serving.run",
    "UserError": "errors",
    "compare": "experiments.compare",
    "evaluate": "pipeline.evaluate",
    "load": "serving.run",
    "objective_function": "experiments.objective",
    "register": "plugin.registration",
    "study": "experiments.study",
    "train": "pipeline.train",
    "tune": "experiments.tune",
    "update": "pipeline.update",
}
_VERBS = "compare", "evaluate", "load", "study", "train", "tune", "update"
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from nlgcl_recbole.errors import UserError
    from nlgcl_recbole.experiments.compare import compare
    from nlgcl_recbole.experiments.objective import objective_function
    from nlgcl_recbole.experiments.study import study
    from nlgcl_recbole.experiments.tune import tune
    from nlgcl_recbole.models.nlgcl import NLGCL
    from nlgcl_recbole.pipeline.evaluate import evaluate
    from nlgcl_recbole.pipeline.train import train
    from nlgcl_recbole.pipeline.update import update
    from nlgcl_recbole.plugin.registration import register
    from nlgcl_recbole.serving.run import Run, load


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from nlgcl_recbole import memory

    if name != "UserError":
        memory.require_libraries(with_torch=name not in ("Run", "load", "evaluate"))
    with memory.explained():
        found = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return memory.explained()(found) if name in _VERBS and memory.address_space_limit() else found


def __dir__() -> list[str]:
    return __all__
