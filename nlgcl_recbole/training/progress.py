"""Showing training as it goes: a bar on a terminal, and a line an epoch anywhere."""

import time
from typing import Self

from rich.progress import TextColumn

from nlgcl_recbole.console import console, progress_bar


class TrainingProgress:
    """The time left is that to the earliest stop, so it grows while validation improves."""

    def __init__(self, shown: bool, metric: str, first_step: int) -> None:
        self.shown, self.metric, self.first_step = shown, metric, first_step
        self.bar = progress_bar(shown, TextColumn("loss {task.fields[loss]}{task.fields[score]}"))
        self.task = self.bar.add_task("epoch 1", loss="…", score="")
        self.started = time.perf_counter()

    def __enter__(self) -> Self:
        if not self.bar.disable:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def step(self, epoch: int, done: int, total: int, loss: float | None) -> None:
        shown = "…" if loss is None else f"{loss:.4f}"
        self.bar.update(
            self.task, description=f"epoch {epoch}", completed=done, total=total, loss=shown
        )

    def epoch(self, epoch: int, done: int, total: int, loss: float, score: float | None) -> None:
        if not self.shown:
            return
        metric = "" if score is None else f"  valid {self.metric} {score:.4f}"
        if metric:
            self.bar.update(self.task, score=metric)
        spent = time.perf_counter() - self.started
        left = spent / (done - self.first_step) * (total - done)
        ending = f", at least {left:.1f} s left" if left > 0 else ""
        console.print(f"epoch {epoch:>3}  loss {loss:.4f}{metric}  {spent:.1f} s{ending}")
