"""Stopping on Ctrl-C and SIGTERM, wherever they land."""

import _thread
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Timer
from typing import Any

_SIGNAL_OF = {KeyboardInterrupt: signal.SIGINT, SystemExit: signal.SIGTERM}


@contextmanager
def signals_as_exceptions() -> Iterator[None]:
    """An exception lets temporary files be removed.

    Python drops one that is raised in a finaliser or a callback from C, so it is sent again.
    """
    report = sys.unraisablehook

    def send_again(dropped: Any) -> None:
        if dropped.exc_type in _SIGNAL_OF:
            Timer(0.05, _thread.interrupt_main, [_SIGNAL_OF[dropped.exc_type]]).start()
        else:
            report(dropped)

    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = report
        signal.signal(signal.SIGTERM, before)
