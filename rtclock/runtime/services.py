"""The ordinary threads that work beside the timed one, and how they talk to the user."""

import atexit
import io
import logging
import os
import queue
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

log = logging.getLogger("rtclock")

_REPEAT_AFTER_S = 30.0
_WAITING_WRITES = 1000
_WRITE_WAIT_S, _EXIT_WAIT_S = 0.05, 0.5


class _Outlet(io.RawIOBase):
    """Writes from a thread, so that a terminal or a pipe that nobody reads holds nothing up."""

    def __init__(self, fd: int) -> None:
        self._fd, self._waiting = fd, queue.Queue[bytes](_WAITING_WRITES)
        threading.Thread(None, self._pour, "rtclock: output", daemon=True).start()
        atexit.register(self._wait, _EXIT_WAIT_S)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._fd

    def isatty(self) -> bool:
        return os.isatty(self._fd)

    @property
    def behind(self) -> bool:
        return self._waiting.unfinished_tasks > 0

    def write(self, data: Any) -> int:
        wait_s = 0 if self.behind else _WRITE_WAIT_S  # A short wait keeps two streams in order.
        with suppress(queue.Full):
            self._waiting.put_nowait(bytes(data))
        self._wait(wait_s)
        return len(data)

    def _wait(self, timeout_s: float) -> None:
        with self._waiting.all_tasks_done:
            self._waiting.all_tasks_done.wait_for(lambda: not self.behind, timeout_s)

    def _pour(self) -> None:
        while True:
            data = self._waiting.get()
            with suppress(OSError):
                while data:
                    data = data[os.write(self._fd, data) :]
            self._waiting.task_done()


@cache
def _outlet(stream: Any) -> Any:
    text = stream.encoding, stream.errors
    return io.TextIOWrapper(_Outlet(stream.fileno()), *text, line_buffering=True)


def _unblocked(stream: Any) -> Any:
    may_block = stream and stream in (sys.__stdout__, sys.__stderr__) and not stream.seekable()
    return _outlet(stream) if may_block else stream


def unblock_output() -> None:
    """For a process of rtclock's own: from now on, printing never waits for a reader."""
    sys.stdout, sys.stderr = _unblocked(sys.stdout), _unblocked(sys.stderr)


class _LastResort(logging.Handler):
    """As Python's own, for a program that has not set logging up. But it never blocks."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.handlers == [self] and not logging.root.handlers:
            with suppress(OSError):
                print(self.format(record), file=_unblocked(sys.stderr))


log.addHandler(_LastResort(logging.WARNING))


class Warnings:
    """Logs each kind of trouble at once, and then at most twice a minute."""

    def __init__(self, clock_s: Callable[[], float] = time.monotonic) -> None:
        self._clock_s = clock_s
        self._said_s: dict[str, float] = {}
        self._held: Counter[str] = Counter()

    def __call__(self, kind: str, message: str) -> None:
        now_s = self._clock_s()
        if kind in self._said_s and now_s - self._said_s[kind] < _REPEAT_AFTER_S:
            self._held[kind] += 1
            return
        self._said_s[kind] = now_s
        held = self._held.pop(kind, 0)
        log.warning("%s%s", message, f" ({held} more like it since the last)" if held else "")


@contextmanager
def repeating(
    name: str, work: Callable[[], object], every_s: float, warn: Warnings
) -> Iterator[None]:
    """Call `work` on a thread of its own. A failure is reported, and the next call tries again."""
    stop = threading.Event()

    def run() -> None:
        while not stop.wait(every_s):
            try:
                work()
            except Exception as error:
                warn(name, f"{name} failed: {error}")

    thread = threading.Thread(target=run, name=f"rtclock: {name}", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def notify_systemd(message: str) -> None:
    """For `Type=notify`. Does nothing outside a systemd service, and never waits."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # in the abstract namespace
            address = "\0" + address[1:]
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)
