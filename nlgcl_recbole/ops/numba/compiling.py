"""Compiling the kernels, with a cache on disk that may be absent, damaged or full."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

# No `nnan` or `ninf`: a diverged weight must stay visible.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


class _OptionalCache(FunctionCache):
    """A cache only saves time, so a fault in it costs a compilation and no more."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:
            # Unpickling a damaged file can raise anything. A new index lets it be written again.
            try:
                self.flush()
            except OSError:
                self.disable()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def awaits_cache(function: Any) -> bool:
    """Whether a kernel has a cache on disk, and is neither there nor in memory."""
    with suppress(Exception):
        return not (function.signatures or function._cache._cache_file._load_index())
    return False


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with our options. A kernel allocates nothing, so its caller passes scratch."""
    chosen: Any = {"nogil": True, "error_model": "numpy", "fastmath": _FAST_MATH} | options
    # Counting references slows both the code and its compilation.
    chosen |= {"_nrt": False, "no_cfunc_wrapper": True}

    def compiled(function: Callable[..., Any]) -> Any:
        dispatcher: Any = numba.njit(**chosen)(function)
        # numba raises this where it can write to no folder. A shared one would be no answer:
        # cache files are pickles, which another user could replace.
        with suppress(RuntimeError):
            dispatcher._cache = _OptionalCache(function)
        return dispatcher

    return compiled


def helper(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A kernel that only kernels call, which spares compiling its wrapper for Python."""
    return kernel(no_cpython_wrapper=True, **options)
