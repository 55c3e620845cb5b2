"""A limit on the address space, as `ulimit -v` and some batch schedulers set it.

Under one, the libraries fail in ways that name no cause, and OpenBLAS retries for ever.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nlgcl_recbole.errors import UserError

# What the libraries map before any data is read, as measured with the CPU build of torch.
_MIB_TO_SERVE, _MIB_TO_TRAIN, _MIB_A_CORE = 640, 1536, 96
# The most threads that NumPy's and SciPy's OpenBLAS start.
_MOST_CORES = 64
# With less than this beyond the libraries' own need, the allocators must not reserve ahead.
_AMPLE_MIB = 4096
_M_ARENA_MAX = -8


def limit() -> int | None:
    """In bytes. Only Linux enforces it."""
    if sys.platform != "linux":
        return None
    import resource

    soft = resource.getrlimit(resource.RLIMIT_AS)[0]
    return None if soft == resource.RLIM_INFINITY else soft


def _too_low(allowed: int, what_happened: str) -> UserError:
    return UserError(
        f"This process may use only {allowed / 2**20:,.0f} MiB of address space, and "
        f"{what_happened}. Lift the limit with `ulimit -v unlimited`, or ask your scheduler for "
        "more virtual memory: the libraries reserve several times the memory that they use."
    )


def require_libraries(with_torch: bool) -> None:
    """Call it before they are imported."""
    if allowed := limit():
        cores = min(len(os.sched_getaffinity(0)), _MOST_CORES)
        asked = os.environ.get("OPENBLAS_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
        cores = min(cores, int(asked) or cores) if asked.isdecimal() else cores
        needed = (_MIB_TO_TRAIN if with_torch else _MIB_TO_SERVE) + _MIB_A_CORE * cores
        if allowed < needed << 20:
            raise _too_low(allowed, f"the libraries alone need {needed:,} MiB")
        if allowed < (needed + _AMPLE_MIB) << 20:
            _reserve_nothing_ahead()


def _reserve_nothing_ahead() -> None:
    """Arrow takes 1 GiB at once, and glibc 64 MiB a thread. A later import then hangs or dies."""
    import ctypes

    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def require(needed: float, job: str) -> None:
    """`needed` is in bytes, beyond what is mapped already."""
    if allowed := limit():
        import psutil

        total = psutil.Process().memory_info().vms + needed
        if total > allowed:
            raise _too_low(
                allowed, f"{job[0].lower()}{job[1:]} needs over {total / 2**20:,.0f} MiB"
            )


@contextmanager
def explained() -> Iterator[None]:
    """Under a limit, these are how a failed allocation, import or thread shows."""
    try:
        yield
    except (MemoryError, ImportError, OSError, RuntimeError, SystemError) as error:
        if not (allowed := limit()) or not _is_exhaustion(error):
            raise
        reason = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
        raise _too_low(allowed, f"it seems to have run out ({reason[:120]})") from error


def _is_exhaustion(error: Exception) -> bool:
    signs = "alloc", "memory", "shared object", "thread"
    is_silent = isinstance(error, MemoryError | SystemError)
    return is_silent or any(sign in str(error).lower() for sign in signs)
