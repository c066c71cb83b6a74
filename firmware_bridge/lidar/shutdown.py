"""Closes open sensors when the program ends, so that their motors stop."""

import atexit
import signal
import threading
from collections.abc import Callable

_closers: list[Callable[[], None]] = []


def close_at_exit(close: Callable[[], None]) -> None:
    """SIGTERM would skip all clean-up, so it is taken over unless the program handles it itself."""
    _closers.append(close)
    _swap_handler(signal.SIG_DFL, _on_terminate)


def forget(close: Callable[[], None]) -> None:
    if close in _closers:
        _closers.remove(close)
    if not _closers:
        _swap_handler(_on_terminate, signal.SIG_DFL)


def _swap_handler(old: object, new: Callable[..., None] | signal.Handlers) -> None:
    on_main_thread = threading.current_thread() is threading.main_thread()
    if on_main_thread and signal.getsignal(signal.SIGTERM) is old:
        signal.signal(signal.SIGTERM, new)


@atexit.register
def _close_all() -> None:
    for close in list(_closers):
        close()


def _on_terminate(*_: object) -> None:
    _close_all()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
