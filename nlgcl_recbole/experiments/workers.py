"""Where trials run: in processes of this machine, or on a Ray cluster."""

import os
import signal
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, as_completed
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from threading import Lock, Thread, get_ident
from typing import TYPE_CHECKING, Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.pipeline.preflight import import_recbole

if TYPE_CHECKING:
    from nlgcl_recbole.experiments.splits import Split
    from nlgcl_recbole.experiments.trial import Outcome, Trial

_OLDEST_RAY = (2, 10)


def _serve(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()
    import_recbole()


class Processes:
    """Each worker is a pool of one, so that a crash takes one trial with it.

    It is replaced for each group of trials.
    """

    def __init__(self, count: int, threads: int | None) -> None:
        import torch

        self.count, self.threads = count, threads or max(1, torch.get_num_threads() // count)
        self._pools: dict[int, tuple[str, Any]] = {}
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
                pool = ProcessPoolExecutor(1, initializer=_serve, initargs=(os.getpid(),))
                self._pools[get_ident()] = group, pool
            return pool

    def run(self, trial: "Trial", split: "Split") -> "Outcome":
        from nlgcl_recbole.experiments.trial import Outcome, run_trial

        try:
            pool = self._pool(trial.group)
            # A first task starts the process, and filelock refuses two forks at once.
            with self._lock:
                task = pool.submit(run_trial, trial, split.checksum, split.packed)
            return task.result()
        except BrokenExecutor:
            with self._lock:
                self._pools.pop(get_ident(), None)
            return Outcome({"error": "Its process died; the usual cause is a lack of memory."})

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for _, pool in self._pools.values():
                pool.shutdown(kill_workers=True)


def require_ray() -> None:
    with suppress(PackageNotFoundError):
        if tuple(map(int, version("ray").split(".")[:2])) >= _OLDEST_RAY:
            return
    raise UserError("--ray needs a current Ray: pip install 'nlgcl-recbole[ray]'.")


class Cluster:
    """Ray places the trials, shares out the GPUs, and runs a lost worker's trial again."""

    def __init__(
        self, address: str, count: int | None, threads: int | None, may_use_gpu: bool
    ) -> None:
        import ray

        from nlgcl_recbole.experiments.trial import run_trial

        self._shared: dict[str, Any] = {}
        self._running: set[Any] = set()
        self._is_ours = not ray.is_initialized()
        try:
            if self._is_ours:
                ray.init(address, logging_level="error", log_to_driver=False)
        except (ray.exceptions.RayError, RuntimeError, ValueError, OSError) as error:
            raise UserError(f"Cannot reach the Ray cluster at {address}: {error}") from None
        held = ray.cluster_resources()
        gpus = int(held.get("GPU", 0) > 0 and may_use_gpu)
        self.threads = threads or 1
        if self.threads > max(
            node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]
        ):
            self.close()
            raise UserError(f"No node of the cluster has {self.threads} CPUs: lower --threads.")
        self.count = count or int(held["GPU"] if gpus else held["CPU"] // self.threads)
        needs: dict[str, Any] = {"num_cpus": self.threads, "num_gpus": gpus, "max_retries": 3}
        # A tested run reports its peak memory, so its process ends with it.
        self._tasks = {
            is_tested: ray.remote(**needs, max_calls=int(is_tested))(run_trial)
            for is_tested in (False, True)
        }

    def run(self, trial: "Trial", split: "Split") -> "Outcome":
        import ray

        from nlgcl_recbole.experiments.trial import Outcome

        if split.checksum not in self._shared:
            self._shared[split.checksum] = ray.put(split.packed)
        task = self._tasks[trial.is_tested].remote(
            trial, split.checksum, self._shared[split.checksum]
        )
        self._running.add(task)
        try:
            return ray.get(task)
        except ray.exceptions.RayError as error:
            return Outcome({"error": f"Ray lost it: {str(error).strip().splitlines()[-1]}"})
        finally:
            self._running.discard(task)

    def close(self) -> None:
        import ray

        for task in list(self._running):
            ray.cancel(task, force=True)
        if self._is_ours:
            ray.shutdown()


class Workers:
    """A thread for each worker hands it trials, one at a time."""

    def __init__(self, place: Processes | Cluster) -> None:
        self.place, self._hands = place, ThreadPoolExecutor(place.count)

    def run(self, trials: Sequence["Trial"], split: "Split") -> Iterator[tuple["Trial", "Outcome"]]:
        """In the order in which they end."""
        futures = {self._hands.submit(self.place.run, trial, split): trial for trial in trials}
        return ((futures[future], future.result()) for future in as_completed(futures))

    def close(self) -> None:
        self._hands.shutdown(wait=False, cancel_futures=True)
        self.place.close()
