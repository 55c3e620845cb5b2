"""Refusing a job that cannot fit, before it starts.

Under a limit on the address space, as `ulimit -v` and some batch schedulers set it, the libraries
fail in ways that name no cause, and OpenBLAS retries for ever.
"""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nlgcl_recbole.errors import UserError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# What the libraries map before any data is read, as measured with the CPU build of torch.
_MIB_TO_SERVE, _MIB_TO_TRAIN, _MIB_A_CORE = 640, 1536, 96
# The most threads that NumPy's and SciPy's OpenBLAS start.
_MOST_CORES = 64
# With less than this beyond the libraries' own need, the allocators must not reserve ahead.
_AMPLE_MIB = 4096
# The numbers of glibc's settings.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def address_space_limit() -> int | None:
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
    if allowed := address_space_limit():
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
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    _glibc("mallopt", _M_ARENA_MAX, 1)


def keep_freed() -> None:
    """Spares each step faulting its small arrays in again. It lasts, so only our own processes
    call it."""
    _glibc("mallopt", _M_MMAP_THRESHOLD, 32 << 20)
    _glibc("mallopt", _M_TRIM_THRESHOLD, 256 << 20)


def _glibc(name: str, *arguments: int) -> bool:
    """Calls the function, and says whether this system has it."""
    import ctypes

    if function := sys.platform == "linux" and getattr(ctypes.CDLL(None), name, None):
        function(*arguments)
    return bool(function)


@contextmanager
def explained() -> Iterator[None]:
    """Under a limit, these are how a failed allocation, import or thread shows."""
    try:
        yield
    except (MemoryError, ImportError, OSError, RuntimeError, SystemError) as error:
        if not (allowed := address_space_limit()) or not _is_exhaustion(error):
            raise
        reason = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(": ")
        raise _too_low(allowed, f"it seems to have run out ({reason[:120]})") from error


def _is_exhaustion(error: Exception) -> bool:
    signs = "alloc", "memory", "shared object", "thread"
    is_silent = isinstance(error, MemoryError | SystemError)
    return is_silent or any(sign in str(error).lower() for sign in signs)


def available_bytes() -> int:
    """Free memory, within the container's limit if there is one."""
    import psutil

    texts = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(t) - used for t in texts if t.isdigit())])


def require(
    needed: float, job: str, advice: str, available: int | None = None, sharers: int = 1
) -> None:
    """`available` is for memory other than the CPU's, which `sharers` processes divide."""
    free = available_bytes() // sharers if available is None else available
    if needed > free:
        raise UserError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free{' for each' * (sharers > 1)}. {advice}"
        )
    if available is None and (allowed := address_space_limit()):
        import psutil

        if (total := psutil.Process().memory_info().vms + needed) > allowed:
            need = f"needs over {total / 2**20:,.0f} MiB"
            raise _too_low(allowed, f"{job[0].lower()}{job[1:]} {need}")


def peak_mib() -> float:
    """The process's peak resident memory."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset / 2**20
    if sys.platform == "linux":
        # getrusage would count the peak of the parent process too.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def give_back() -> bool:
    """Return freed memory to the system, where large arrays can use it. Only glibc can."""
    return _glibc("malloc_trim", 0)


def reset_peak() -> bool:
    """Give freed memory back, and count the peak from here."""
    gc.collect()
    if not give_back():
        return False
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return False
    return True
