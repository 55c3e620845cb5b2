"""Workers in processes of this machine."""

import os
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from threading import Lock, Thread, get_ident
from typing import Any

from nlgcl_recbole import memory
from nlgcl_recbole.compat.startup import import_recbole
from nlgcl_recbole.store.result import Failure
from nlgcl_recbole.workers.pool import Pool, Shared, Task, forget_shared, perform

# What a worker may hold beyond its imports, and still count as new: room for the loaded kernels.
_SPARE_MIB = 128
# In a worker: its place among the pool's workers, and its size before its first task.
_place, _fresh_mib = 0, 0.0


def own_gpu(n_gpus: int) -> int:
    """The workers of a pool take the GPUs in turn. Any other process takes the first."""
    return _place % n_gpus


def _serve(parent: int, place: int) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""
    global _place
    _place = place

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


def _get_ready(imports: Callable[[], None] | None) -> None:
    global _fresh_mib
    if imports:
        imports()
    _fresh_mib = memory.peak_mib()


def _is_renewed() -> bool:
    """In a worker: drop what the last group left. Will the next one's peak be its own?"""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return False
    forget_shared()
    return memory.reset_peak() and memory.peak_mib() <= _fresh_mib + _SPARE_MIB


class Processes(Pool):
    """Each worker is a pool of one, so that a crash takes one task with it.

    A worker begins with `imports`, and the first does so at once, while the caller reads its data.
    """

    def __init__(
        self, count: int, threads: int | None, imports: Callable[[], None] | None = None
    ) -> None:
        self._imports, self._lock, self._is_closed = imports, Lock(), False
        # By place: each worker, and the group that it served last.
        self._pools: dict[int, Any] = {}
        self._groups: dict[int, str] = {}
        self._places: dict[int, int] = {}
        super().__init__(count, threads or 1)
        try:
            self._start(0)
            import_recbole()
            import torch
        except BaseException:
            self.close()
            raise
        self.threads = threads or max(1, torch.get_num_threads() // count)

    def _start(self, place: int) -> None:
        """Under the lock, once there are threads: filelock refuses two forks at once."""
        from loky import ProcessPoolExecutor

        # loky would take the data that a worker holds for a leak, and restart it with a warning.
        env = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}
        pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(), place), env=env)
        self._pools[place] = pool
        # If an import fails, the first task meets the same error and reports it.
        pool.submit(_get_ready, self._imports)

    def _own_place(self) -> int:
        with self._lock:
            return self._places.setdefault(get_ident(), len(self._places))

    def _retire(self, place: int) -> None:
        with self._lock:
            self._groups.pop(place, None)
            if pool := self._pools.pop(place, None):
                pool.shutdown(kill_workers=True)

    def _submit(self, pool: Any, *call: Any) -> Any:
        with self._lock:
            if self._is_closed:
                raise BrokenExecutor
            return pool.submit(*call)

    def _pool(self, group: str) -> Any:
        """A worker goes on to another group only if it can be made as good as new."""
        place = self._own_place()
        if self._groups.get(place, group) != group:
            is_renewed = False
            with suppress(BrokenExecutor):
                is_renewed = self._submit(self._pools[place], _is_renewed).result()
            if not is_renewed:
                self._retire(place)
        with self._lock:
            if self._is_closed:
                raise BrokenExecutor
            if place not in self._pools:
                self._start(place)
            self._groups[place] = group
            return self._pools[place]

    def _run(self, task: Task, shared: Shared) -> Any:
        try:
            pool = self._pool(task.group)
            return self._submit(pool, perform, task, shared.key, shared.packed).result()
        except BrokenExecutor:
            self._retire(self._own_place())
            return Failure("Its process died; the usual cause is a lack of memory.")

    def close(self) -> None:
        super().close()
        with self._lock:
            self._is_closed = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)
