"""Saving a run's progress, and taking it up again."""

import time
from collections.abc import Callable

from nlgcl_recbole.console import console
from nlgcl_recbole.store.run_folder import Progress, RunFolder
from nlgcl_recbole.store.saved_model import SavedModel
from nlgcl_recbole.training import checkpoints
from nlgcl_recbole.training.base import BaseTrainer
from nlgcl_recbole.training.trainer import Trainer

_WORK_A_SAVE = 30


def checkpointing(
    folder: RunFolder,
    progress: Progress,
    saved: Callable[[Trainer], SavedModel],
    is_shown: bool,
    trainer: BaseTrainer,
) -> Callable[[], None] | None:
    """Put `trainer` where `progress` left off, and give what saves it after an epoch.

    That saves after the first epoch, and then as often as keeps saving to 3% of the time.
    """
    if not isinstance(trainer, Trainer):
        return None
    if progress.trainer:
        checkpoints.restore(trainer, progress.trainer)
        if is_shown:
            console.print(f"Resuming after epoch {trainer.epoch}")
    plan, held_out, due = progress.plan, progress.held_out, 0.0

    def save_if_due() -> None:
        nonlocal due
        if (start := time.perf_counter()) < due:
            return
        folder.write_progress(Progress(plan, held_out, checkpoints.capture(trainer)))
        if not held_out:
            with trainer.best_in_place():
                folder.write_model_so_far(saved(trainer))
        end = time.perf_counter()
        due = end + _WORK_A_SAVE * (end - start)

    return save_if_due
