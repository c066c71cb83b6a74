"""The ordinary threads that work beside the timed one, and how they talk to the user."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("rtclock")

_REPEAT_AFTER_S = 30.0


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
    name: str, work: Callable[[], None], every_s: float, warn: Warnings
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
