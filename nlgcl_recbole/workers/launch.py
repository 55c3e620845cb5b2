"""Starting or joining the processes of one training, and ending them all when one is lost."""

import _thread
import os
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import loky  # noqa: F401  (it registers the start method)
import numpy as np
import torch
import torch.distributed as dist
from torch.multiprocessing import start_processes

from nlgcl_recbole import memory
from nlgcl_recbole.compat.startup import import_recbole
from nlgcl_recbole.console import console
from nlgcl_recbole.errors import UserError
from nlgcl_recbole.group import Group
from nlgcl_recbole.ops.numba.runtime import all_cores
from nlgcl_recbole.version import __version__
from nlgcl_recbole.workers.distributed import NO_LIMIT, Distributed
from nlgcl_recbole.workers.heartbeat import LOST, Heartbeat

# How long the machines may take to join, and how long one may then be silent.
_TO_JOIN, _SILENCE = timedelta(minutes=5), timedelta(seconds=30)
# For a process to stop by itself, once it has learnt of a failure.
_GRACE_SECONDS = 2
_INTERFACES = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"


@contextmanager
def _joined(
    local: tuple[int, int, int],
    silence: timedelta,
    give_up: Callable[[Heartbeat], None],
    **meeting: Any,
) -> Iterator[Distributed]:
    """`local` is what `Distributed` takes. A failure elsewhere is raised as a `UserError`."""
    if dist.is_initialized():
        raise UserError(
            "This program has a torch.distributed group of its own, so leave out nproc."
        )
    with ExitStack() as stack:
        # Torch puts a hook of its own there.
        stack.callback(setattr, sys, "excepthook", sys.excepthook)
        try:
            dist.init_process_group("gloo", **meeting)
            stack.callback(dist.destroy_process_group)
            group, heartbeat = Distributed(*local), Heartbeat(silence, give_up)
        except RuntimeError as error:
            raise UserError(
                f"The processes could not join: {str(error).splitlines()[0]} Between machines, set "
                "GLOO_SOCKET_IFNAME on each to its interface on the shared network."
            ) from None
        try:
            _require_same_versions(group)
            yield group
            if not group.rank:
                group.first(None)
        except BaseException as error:
            # A broken exchange raises the first, and `give_up` the second.
            was_told = bool(heartbeat.failure)
            heartbeat.end(_described(error))
            is_elsewhere = not heartbeat.failure.startswith(f"Process {group.rank} ")
            is_sign = isinstance(error.__cause__ or error, RuntimeError) or (
                was_told and isinstance(error, KeyboardInterrupt)
            )
            if is_elsewhere and is_sign:
                raise UserError(heartbeat.failure) from None
            raise
        heartbeat.end()


def _described(error: BaseException) -> str:
    if isinstance(error, UserError):
        return str(error)
    if not isinstance(error, Exception):
        return "It was interrupted."
    return "".join(traceback.format_exception(error)).strip()


def _require_same_versions(group: Group) -> None:
    """Each process draws the same random numbers for itself."""
    own = f"nlgcl-recbole {__version__}, torch {torch.__version__} and NumPy {np.__version__}"
    if len(found := dict.fromkeys(group.each(own))) > 1:
        raise UserError(f"The machines have different versions: {'; '.join(found)}.")


def _be_quiet() -> None:
    """The first process says all that there is to say."""
    console.quiet = True
    warnings.simplefilter("ignore")


def _leave(failure: str, speaks: bool) -> NoReturn:
    """The main thread may be waiting for a peer that will never answer, so it is not asked."""
    if speaks:
        console.quiet = False
        console.print(f"Error: {failure}")
    os._exit(2)


@contextmanager
def _on_loopback() -> Iterator[None]:
    before = {name: os.environ[name] for name in _INTERFACES if name in os.environ}
    # On Linux and macOS alike, loopback is the first interface.
    os.environ.update(dict.fromkeys(_INTERFACES, socket.if_indextoname(1)))
    try:
        yield
    finally:
        for name in _INTERFACES:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def local_group(size: int) -> Iterator[Group]:
    """This process becomes the first. They meet through a private file, which needs no port."""
    threads = max(1, torch.get_num_threads() // size)
    is_main = threading.current_thread() is threading.main_thread()
    with TemporaryDirectory(prefix="nlgcl-") as folder, _on_loopback():
        path = str(Path(folder, "store"))
        store = dist.FileStore(path)
        # Unlike `spawn`, loky does not run the caller's script again.
        arguments = size, threads, path, os.getpid()
        others = start_processes(_follow_here, arguments, size - 1, False, False, "loky").processes

        def end_others() -> None:
            for process in others:
                with suppress(ProcessLookupError):
                    if process.is_alive():
                        os.kill(process.pid, signal.SIGKILL)

        def give_up(heartbeat: Heartbeat) -> None:
            end_others()
            if not heartbeat.has_ended.wait(_GRACE_SECONDS) and is_main:
                _thread.interrupt_main()

        try:
            while store.add("started", 0) < len(others):
                if not all(process.is_alive() for process in others):
                    raise UserError(LOST)
                time.sleep(0.02)
            meeting = {"store": store, "rank": 0, "world_size": size, "timeout": _SILENCE}
            # No link can drop here, and a process that dies closes its sockets.
            with _joined((0, size, threads), NO_LIMIT, give_up, **meeting) as group:
                yield group
        finally:
            end_others()
            for process in others:
                process.join()


def _follow_here(place: int, size: int, threads: int, path: str, parent: int) -> None:
    rank = place + 1
    memory.keep_freed()
    _be_quiet()
    # Torch's launcher has this signal sent when the parent dies.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if os.getppid() != parent:
        return

    def leave(failure: str) -> NoReturn:
        """The first process says what went wrong, unless it is the one that was lost."""
        time.sleep(_GRACE_SECONDS if rank == 1 else 0)
        if stands_in := rank == 1 and os.getppid() != parent:
            shutil.rmtree(Path(path).parent, ignore_errors=True)
        _leave(failure, stands_in)

    store = dist.FileStore(path)
    store.add("started", 1)
    meeting = {"store": store, "rank": rank, "world_size": size, "timeout": _TO_JOIN}
    try:
        with _joined((rank, size, threads), NO_LIMIT, lambda h: leave(h.failure), **meeting) as own:
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            import_recbole()
            own.follow()
    except Exception as error:
        leave(str(error))


@contextmanager
def torchrun_group() -> Iterator[Distributed]:
    """Each machine reports a failure once, through its first process."""
    rank, size = (int(os.environ[name]) for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE"))

    def leave(failure: str) -> NoReturn:
        # torchrun ends the rest as soon as one has gone, so the one that speaks goes first.
        time.sleep(_GRACE_SECONDS if rank else 0)
        _leave(failure, not rank)

    local = rank, size, max(1, all_cores() // size)
    try:
        with _joined(
            local, _SILENCE, lambda heartbeat: leave(heartbeat.failure), timeout=_TO_JOIN
        ) as group:
            if group.rank:
                _be_quiet()
            yield group
    except UserError as error:
        console.quiet = False
        if rank:
            leave(str(error))
        raise
