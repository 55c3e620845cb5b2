"""Saving a run's progress, and taking it up again."""

import time
from collections.abc import Callable
from typing import NamedTuple

from nlgcl_recbole.console import console
from nlgcl_recbole.data.split import Split
from nlgcl_recbole.group import current_group
from nlgcl_recbole.pipeline.fit import scorer_of, weights_of
from nlgcl_recbole.scoring.scorer import VectorScorer
from nlgcl_recbole.store.result import Arrays
from nlgcl_recbole.store.run_folder import Progress, RunFolder
from nlgcl_recbole.store.saved_model import SavedModel
from nlgcl_recbole.training import checkpoints
from nlgcl_recbole.training.base import BaseTrainer
from nlgcl_recbole.training.trainer import Trainer

_WORK_A_SAVE = 30


class Store(NamedTuple):
    """Where a training is saved, and how far it had come. Only the first process has one."""

    folder: RunFolder
    progress: Progress
    saved: Callable[[VectorScorer | None, Arrays], SavedModel]


def checkpointing(
    store: Store | None, split: Split, is_shown: bool, trainer: BaseTrainer
) -> Callable[[], None] | None:
    """Put `trainer` where it left off, and give what saves it after an epoch.

    That saves after the first epoch, and then as often as keeps saving to 3% of the time.
    """
    group, due = current_group(), 0.0
    if not isinstance(trainer, Trainer) or not group.first(store is not None):
        return None
    earlier = store.progress.trainer if store else None
    resumes, is_refit = group.first((bool(earlier), bool(store and store.progress.held_out)))
    if resumes:
        checkpoints.restore(trainer, earlier)
        if is_shown:
            console.print(f"Resuming after epoch {trainer.epoch}")

    def save_if_due() -> None:
        nonlocal due
        if group.first((start := time.perf_counter()) < due):
            return
        trainer.ops.release()
        state = checkpoints.capture(trainer)
        if store:
            store.folder.write_progress(
                Progress(store.progress.plan, store.progress.held_out, state)
            )
        del state
        if not is_refit:
            with trainer.best_in_place():
                model = scorer_of(trainer, split).portable(), weights_of(trainer)
                if store:
                    store.folder.write_model_so_far(store.saved(*model))
        end = time.perf_counter()
        due = end + _WORK_A_SAVE * (end - start)

    return save_if_due
