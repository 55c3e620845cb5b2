"""One training of a comparison, a search or a study, as a worker runs it."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from io import StringIO
from json import dumps
from typing import TYPE_CHECKING, Any

import numpy as np

from nlgcl_recbole import address_space, memory
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.preflight import import_recbole
from nlgcl_recbole.pipeline.resume import FREE_TO_CHANGE
from nlgcl_recbole.settings import recbole_models

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.splits import Split
    from nlgcl_recbole.scoring.evaluator import Evaluator
    from nlgcl_recbole.training.base import BaseTrainer

# These may differ between the sittings of one experiment.
MACHINE_KEYS = FREE_TO_CHANGE | {"threads", "device", "use_gpu", "gpu_id"}
# Digests of format 1 lack these keys, and their trials ran at these values.
_UNSAID = {"adam_beta1": 0.9, "min_progress": 0, "nl_focus": 0, "item_exponent": 0.5}
_UNSAID |= {"fitted_mix": False}
# Further arrays to take from a trained model.
Probe = Callable[["BaseTrainer", "Split", "Evaluator"], dict[str, np.ndarray]]


@dataclass
class Trial:
    """`settings` are complete and checked. Only one that `is_tested` reads the test pairs, or has a
    `probe`."""

    label: str
    settings: dict[str, Any]
    is_tested: bool
    probe: Probe | None = None
    # A process serves one group alone, so that its peak memory is that group's.
    group: str = ""

    @cached_property
    def key(self) -> str:
        settings = {
            key: value
            for key, value in self.settings.items()
            if key not in MACHINE_KEYS and (key, value) not in _UNSAID.items()
        }
        facts = settings, self.is_tested, self.probe and self.probe.__name__
        return sha256(dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:20]


@dataclass
class Outcome:
    """`facts` has the keys of a run's result, or `error`. `arrays` has each test user's metrics."""

    facts: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def error(self) -> str | None:
        return self.facts.get("error")


class _Worker:
    """What a process keeps from one trial to the next."""

    split: "Split | None" = None
    is_warm = False


def run_trial(trial: Trial, checksum: str, packed: bytes) -> Outcome:
    """In a worker. `packed` is the pickled split, which is opened only if it is a new one."""
    import_recbole()
    if _Worker.split is None or _Worker.split.checksum != checksum:
        _Worker.split = pickle.loads(packed)
    assert _Worker.split
    try:
        if not _Worker.is_warm:
            _warm_up(trial.settings, _Worker.split)
        return run_here(trial, _Worker.split)
    except Exception as error:
        traceback.print_exc()
        return Outcome({"error": f"{type(error).__name__}: {error}"})


def run_here(trial: Trial, split: "Split") -> Outcome:
    try:
        with address_space.explained(), redirect_stderr(StringIO()) as said:
            outcome = _run(trial, split)
    except UserError as error:
        return Outcome({"error": str(error)})
    outcome.facts["remarks"] = list(dict.fromkeys(said.getvalue().splitlines()))
    return outcome


def _warm_up(settings: dict[str, Any], split: "Split") -> None:
    """A step on a few pairs, so that no model's time includes imports or compilation."""
    from nlgcl_recbole.pipeline.factory import make_config, make_trainer
    from nlgcl_recbole.settings.recbole_config import isolated

    brief: dict[str, Any] = {"max_steps": 1, "smooth_rounds": 1, "valid_users": 8}
    brief["warm_up_step"] = 0
    if recbole_models.is_recboles(settings["model"]):
        # The model itself may be costly to build, whatever the pairs.
        brief |= {"model": "recbole:BPR", "embedding_size": 8}
    whole = split.parts["train"]
    few = whole.copy(whole.inter_feat[:256])
    with (
        suppress(UserError),
        isolated(config := make_config(settings | brief, "trial")),
        redirect_stderr(StringIO()),
    ):
        trainer = make_trainer(config, few)
        trainer.fit(few, trainer.validator(split.pairs["train"]))
    _Worker.is_warm = True


def _run(trial: Trial, split: "Split") -> Outcome:
    from nlgcl_recbole.pipeline.factory import make_config, make_trainer
    from nlgcl_recbole.settings.recbole_config import isolated

    config, valid = make_config(trial.settings, "trial"), split.pairs["valid"]
    with isolated(config):
        # A tested run is timed, so it prepares everything itself.
        dataset = split.parts["train"] if trial.is_tested else split.shared_train
        trainer = make_trainer(config, dataset)
        trainer.fit(dataset, trainer.validator(valid) if valid.nnz else None)
        facts = trainer.summary() | {
            "seconds": trainer.elapsed,
            "score": trainer.stopping.best_score,
        }
        arrays = {}
        if trial.is_tested:
            metrics, evaluator = trainer.held_out(split.pairs)
            facts, arrays = facts | metrics, evaluator.per_user
        used = config.recorded() | {"dataset": trial.settings["dataset"]}
        facts |= {"peak_mib": memory.peak_mib(), "config": used}
        if trial.probe:
            arrays |= trial.probe(trainer, split, evaluator)
        return Outcome(facts, arrays)
