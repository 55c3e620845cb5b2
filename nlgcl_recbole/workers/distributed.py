"""A group's exchanges, on `torch.distributed`."""

import pickle
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from nlgcl_recbole.group import Group, T

# The others wait while the first reads or saves. It is the heartbeat that notices a loss.
NO_LIMIT = timedelta(days=20)


class Distributed(Group):
    """Torch's default group must have been joined."""

    def __init__(self, local_rank: int, local_size: int, threads: int) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.local_rank, self.local_size, self.threads = local_rank, local_size, threads
        self._on_cpus = dist.new_group(timeout=NO_LIMIT, backend="gloo")

    @cached_property
    def _on_gpus(self) -> Any:
        return dist.new_group(timeout=NO_LIMIT, backend="nccl")

    def _group_for(self, tensor: Tensor) -> Any:
        if not tensor.is_cuda:
            return self._on_cpus
        torch.cuda.set_device(tensor.device)
        return self._on_gpus

    def value_of(self, rank: int, value: T) -> T:
        """The arrays within `value` travel beside its pickle, and so are never copied."""
        buffers: list[pickle.PickleBuffer] = []
        outline: list[Any] = [None, None]
        if is_sender := rank == self.rank:
            outline[0] = pickle.dumps(value, 5, buffer_callback=buffers.append)
            outline[1] = [buffer.raw().nbytes for buffer in buffers]
        dist.broadcast_object_list(outline, rank, self._on_cpus)
        packed, sizes = outline
        blocks: list[Any] = [b.raw() for b in buffers] if is_sender else [*map(bytearray, sizes)]
        for block in filter(len, blocks):
            # Torch warns of a buffer that it cannot write to.
            writable = bytearray(block) if memoryview(block).readonly else block
            dist.broadcast(torch.frombuffer(writable, dtype=torch.uint8), rank, self._on_cpus)
        return value if is_sender else pickle.loads(packed, buffers=blocks)

    def add_up(self, *arrays: Any) -> None:
        for tensor in map(torch.as_tensor, arrays):
            dist.all_reduce(tensor, group=self._group_for(tensor))

    def exchange(
        self, sent: Any, sizes: Sequence[int], received: Any, due: Sequence[int]
    ) -> Callable[[], object]:
        group = self._group_for(sent)
        return dist.all_to_all_single(received, sent, [*due], [*sizes], group, async_op=True).wait

    def follow(self) -> None:
        """On the other processes: do what the first one's `run` sends, until it sends nothing."""
        while work := self.first(None):
            with self.at_work():
                work()
            # It holds the data, which would otherwise stay while the next arrives.
            del work
