"""Workers in processes of this machine."""

import os
import signal
import time
from concurrent.futures import BrokenExecutor
from threading import Lock, Thread, get_ident
from typing import Any

from nlgcl_recbole.store.result import Failure
from nlgcl_recbole.workers.pool import Pool, Shared, Task, perform

# In a worker: its place among the pool's workers.
_place = 0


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


class Processes(Pool):
    """Each worker is a pool of one, so that a crash takes one task with it."""

    def __init__(self, count: int, threads: int | None) -> None:
        import torch

        super().__init__(count, threads or max(1, torch.get_num_threads() // count))
        self._pools: dict[int, tuple[str, Any]] = {}
        self._places: dict[int, int] = {}
        self._lock, self._is_closed = Lock(), False

    def _pool(self, group: str) -> Any:
        from loky import ProcessPoolExecutor

        with self._lock:
            if self._is_closed:
                raise BrokenExecutor
            served, pool = self._pools.get(get_ident(), (None, None))
            if served != group:
                if pool:
                    pool.shutdown(kill_workers=True)
                place = self._places.setdefault(get_ident(), len(self._places))
                pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(), place))
                self._pools[get_ident()] = group, pool
            return pool

    def _run(self, task: Task, shared: Shared) -> Any:
        try:
            pool = self._pool(task.group)
            # A first task starts the process, and filelock refuses two forks at once.
            with self._lock:
                future = pool.submit(perform, task, shared.key, shared.packed)
            return future.result()
        except BrokenExecutor:
            with self._lock:
                self._pools.pop(get_ident(), None)
            return Failure("Its process died; the usual cause is a lack of memory.")

    def close(self) -> None:
        super().close()
        with self._lock:
            self._is_closed = True
            for _, pool in self._pools.values():
                pool.shutdown(kill_workers=True)
