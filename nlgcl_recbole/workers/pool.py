"""What every pool does: run one function on many tasks, which share one large value."""

import pickle
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice
from typing import Any, NamedTuple
from uuid import uuid4

_AHEAD_A_WORKER = 3
# In a worker: the latest shared value, under its key.
_opened: dict[str, Any] = {}


class Shared:
    """A value that is pickled once, and that each worker opens once."""

    def __init__(self, value: Any) -> None:
        self.key, self.packed = uuid4().hex, pickle.dumps(value)

    def opened(self) -> Any:
        return pickle.loads(self.packed)


class Task(NamedTuple):
    """A worker calls `function(shared value, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    # The peak memory that a task sees in its process is that of its own group.
    group: str = ""


def forget_shared() -> None:
    _opened.clear()


def perform(task: Task, key: str, packed: bytes) -> Any:
    if key not in _opened:
        forget_shared()
        _opened[key] = pickle.loads(packed)
    return task.function(_opened[key], *task.arguments)


class Pool(ABC):
    """`count` workers of `threads` threads each. A thread for each hands it one task at a time."""

    def __init__(self, count: int, threads: int) -> None:
        self.count, self.threads, self._hands = count, threads, ThreadPoolExecutor(count)

    @abstractmethod
    def _run(self, task: Task, shared: Shared) -> Any: ...

    def run(self, tasks: Sequence[Task], shared: Shared) -> Iterator[tuple[int, Any]]:
        """Each task's place and result, as they end. A task whose worker died gives a `Failure`."""
        places = {self._hands.submit(self._run, task, shared): n for n, task in enumerate(tasks)}
        return ((places.pop(future), future.result()) for future in as_completed(places))

    def in_order(self, tasks: Sequence[Task], shared: Shared) -> Iterator[Any]:
        """Each task's result. Few are run ahead, so that a slow reader does not pile them up."""
        futures = (self._hands.submit(self._run, task, shared) for task in tasks)
        ahead = deque(islice(futures, _AHEAD_A_WORKER * self.count))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(islice(futures, 1))

    def close(self) -> None:
        self._hands.shutdown(wait=False, cancel_futures=True)
