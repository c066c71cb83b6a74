"""Closes open sensors when the program ends, so that their motors stop."""

import atexit
import threading
from collections.abc import Callable
from contextlib import ExitStack

from rtclock.runtime.signals import exit_on_sigterm

_closers: list[Callable[[], None]] = []
_sigterm = ExitStack()  # Held while any sensor is open: SIGTERM would otherwise skip `atexit`.


def close_at_exit(close: Callable[[], None]) -> None:
    _closers.append(close)
    _sigterm.enter_context(exit_on_sigterm())


def forget(close: Callable[[], None]) -> None:
    if close in _closers:
        _closers.remove(close)
    if not _closers and threading.current_thread() is threading.main_thread():
        _sigterm.close()


@atexit.register
def _close_all() -> None:
    for close in list(_closers):
        close()
