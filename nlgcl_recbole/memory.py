"""Refusing a job that cannot fit, before it starts."""

from pathlib import Path

import psutil

from nlgcl_recbole import address_space
from nlgcl_recbole.errors import UserError

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available_bytes() -> int:
    """Free memory, within the container's limit if there is one."""
    texts = (path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists())
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(int(t) - used for t in texts if t.isdigit())])


def require(needed: float, job: str, advice: str, available: int | None = None) -> None:
    """`available` is for memory other than the host's."""
    free = available_bytes() if available is None else available
    if needed > free:
        raise UserError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory, and "
            f"{free / 2**30:,.1f} GiB is free. {advice}"
        )
    if available is None:
        address_space.require(needed, job)


def peak_mib() -> float:
    """The process's peak resident memory."""
    if psutil.WINDOWS:
        return psutil.Process().memory_info().peak_wset / 2**20
    if psutil.LINUX:
        # getrusage would count the peak of the parent process too.
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
