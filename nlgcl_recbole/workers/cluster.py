"""Workers on a Ray cluster."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from threading import Lock
from typing import Any

from nlgcl_recbole.errors import UserError
from nlgcl_recbole.store.result import Failure
from nlgcl_recbole.workers.pool import Pool, Shared, Task, perform

_OLDEST_RAY = (2, 10)


def require_ray() -> None:
    with suppress(PackageNotFoundError):
        if tuple(map(int, version("ray").split(".")[:2])) >= _OLDEST_RAY:
            return
    raise UserError("--ray needs a current Ray: pip install 'nlgcl-recbole[ray]'.")


class Cluster(Pool):
    """Ray places the tasks, shares out the GPUs, and runs a lost worker's task again."""

    def __init__(
        self, address: str, count: int | None, threads: int | None, may_use_gpu: bool
    ) -> None:
        import ray

        self._shared: dict[str, Any] = {}
        self._lock = Lock()
        self._running: set[Any] = set()
        self._is_ours = not ray.is_initialized()
        try:
            if self._is_ours:
                ray.init(address, logging_level="error", log_to_driver=False)
        except (ray.exceptions.RayError, RuntimeError, ValueError, OSError) as error:
            raise UserError(f"Cannot reach the Ray cluster at {address}: {error}") from None
        held = ray.cluster_resources()
        gpus = int(held.get("GPU", 0) > 0 and may_use_gpu)
        threads, nodes = threads or 1, [node for node in ray.nodes() if node["Alive"]]
        count = count or max(1, int(held["GPU"] if gpus else held["CPU"] // threads))
        super().__init__(count, threads)
        if threads > max(node["Resources"].get("CPU", 0) for node in nodes):
            self.close()
            raise UserError(f"No node of the cluster has {threads} CPUs: lower --threads.")
        needs: dict[str, Any] = {"num_cpus": threads, "num_gpus": gpus, "max_retries": 3}
        # The process of a task in a group ends with it. So does one that has used a GPU: Ray may
        # give its next task another, and it would keep the first, and the memory that it holds.
        limits = 1 if gpus else 0, 1
        self._remote = [ray.remote(**needs, max_calls=calls)(perform) for calls in limits]

    def _run(self, task: Task, shared: Shared) -> Any:
        import ray

        with self._lock:
            if shared.key not in self._shared:
                self._shared[shared.key] = ray.put(shared.packed)
        running = self._remote[bool(task.group)].remote(task, shared.key, self._shared[shared.key])
        self._running.add(running)
        try:
            return ray.get(running)
        except ray.exceptions.RayError as error:
            return Failure(f"Ray lost it: {str(error).strip().splitlines()[-1]}")
        finally:
            self._running.discard(running)

    def close(self) -> None:
        import ray

        super().close()
        for task in list(self._running):
            ray.cancel(task, force=True)
        if self._is_ours:
            ray.shutdown()
