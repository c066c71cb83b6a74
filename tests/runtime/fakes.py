"""A link made of rings alone, and a loop whose clock the test moves."""

import time

from rtclock.events import EVENT
from rtclock.primitives.ring import Ring, RingReader
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.paced import run_soft_loop
from rtclock.runtime.timed.thread import TimedThread


class FakeLink:
    wake_fd = -1

    def __init__(self):
        self.events, self.commands = Ring(64, EVENT), Ring(100_000, EVENT)
        self._sent = RingReader(self.commands)

    def health(self):
        return "ok"

    def send(self, kind, channel=0, number=0, value=0.0):
        assert self.events.write(0, (kind, channel, number, value), lossless=True)

    def received(self):
        return self._sent.drain()[1]


class FakeClock:
    """Sleeps and steps take no time, except those that the test names by their count from 1."""

    def __init__(self, late_wake_ups_ns=None, long_steps_ns=None):
        self.now_ns, self.sleeps, self.thread = 0, 0, None
        self._late_ns, self._long_ns = late_wake_ups_ns or {}, dict(long_steps_ns or {})

    def monotonic_ns(self):
        pacing = self.thread.pacing
        if pacing["began_ns"] > pacing["ended_ns"]:
            self.now_ns += self._long_ns.pop(pacing["ticks"] + 1, 0)
        return self.now_ns

    def sleep(self, seconds):
        self.sleeps += 1
        self.now_ns += round(seconds * 1e9) + self._late_ns.get(self.sleeps, 0)


def run_on(clock, engine, **settings):
    clock.thread = TimedThread(engine, LoopSettings(soft=True, **settings), None, None, None)
    run_soft_loop(clock.thread.block, clock)
    return clock.thread


def wait_until(condition, timeout_s=60.0):
    """Returns the condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.005)
    return value
