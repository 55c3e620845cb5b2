"""Noticing that another process of a group has failed, died or been cut off.

A collective's own timeout cannot do that, since a sound process may keep the others waiting for
as long as its data takes to read.
"""

from collections.abc import Callable
from datetime import timedelta
from threading import Event, Thread
from typing import Any

import torch.distributed as dist

_PAUSE_SECONDS = 0.5
_AT_WORK, _DONE = None, ""
LOST = (
    "Lost one of the training's processes: it was killed, perhaps for lack of memory, or the "
    "network between them failed. --resume goes on from the last checkpoint."
)


class Heartbeat:
    """A thread that swaps each process's state with the others, until all are done or one fails.

    Then `failure` says why, and `give_up` is called unless this process has ended its work.
    """

    def __init__(self, silence: timedelta, give_up: Callable[["Heartbeat"], None]) -> None:
        self.failure, self.has_ended = "", Event()
        self._state: str | None = _AT_WORK
        self._group, self._give_up = dist.new_group(timeout=silence, backend="gloo"), give_up
        self._thread = Thread(target=self._beat, name="nlgcl heartbeat", daemon=True)
        self._thread.start()

    def end(self, error: str = _DONE) -> None:
        """Wait until the others know. If one left sooner, what it had sent last could be lost."""
        self._state = error
        self.has_ended.set()
        self._thread.join()

    def _beat(self) -> None:
        states: list[Any] = [_AT_WORK] * dist.get_world_size()
        while not self.failure and _AT_WORK in states:
            self.has_ended.wait(_PAUSE_SECONDS)
            try:
                dist.all_gather_object(states, self._state, self._group)
            except RuntimeError:
                self.failure = LOST
            else:
                failures = (f"Process {n} stopped: {s}" for n, s in enumerate(states) if s)
                self.failure = next(failures, "")
        if self.failure and not self.has_ended.is_set():
            self._give_up(self)
