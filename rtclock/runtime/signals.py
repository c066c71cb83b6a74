"""Makes signals end a run in good order, so that files close and a sensor's motor stops."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def _exit(number: int, _: object) -> None:
    sys.exit(128 + number)


def _install(handlers: dict[Any, Any]) -> None:
    """Beneath rclpy's handlers, which call these in turn: only they can wake `rclpy.spin`."""
    ros = sys.modules.get("rclpy.signals") if signal.SIGTERM in handlers else None
    if ros:
        options = ros.get_current_signal_handlers_options()
        ros.uninstall_signal_handlers()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if ros:
        ros.install_signal_handlers(options)


@contextmanager
def stop_signals(handler: Callable[[int, Any], object] = _exit) -> Iterator[None]:
    """On the main thread, SIGINT, SIGTERM and a hang-up call `handler`.

    By default they unwind as Ctrl-C does, and those that the program handles are left alone.
    """
    before = {number: signal.getsignal(number) for number in _STOPS}
    for number, usual in list(before.items()):
        under_nohup = number.name == "SIGHUP" and usual == signal.SIG_IGN
        if under_nohup or (handler is _exit and usual != signal.SIG_DFL):
            del before[number]
    if threading.current_thread() is not threading.main_thread():
        before = {}
    _install(dict.fromkeys(before, handler))
    try:
        yield
    finally:  # The program may have set its own since.
        _install({n: usual for n, usual in before.items() if signal.getsignal(n) is handler})
