"""A simulator's time, which may run fast or slow, pause, or begin again; and a loop on that time.

Slots, scans and the journal are stamped by it. A link's commands are not: it is by the machine's
clock that motors must stop.
"""

import threading
import time
from collections.abc import Callable

from rtclock.primitives.block import Block
from rtclock.runtime.timed.paced import run_slot

_JUMP_NS = 2_000_000_000  # A step that is this much longer than the rate explains is a seek.
_LONGEST_GAP_NS = 250_000_000  # A longer wait for news is a pause, and says nothing of the rate.
_RATE_HALF_LIFE_NS = 500_000_000
_CATCH_UP_NS = 1_000_000_000
_LONGEST_SLEEP_S = 0.05


class SimulatedClock:
    """Is told the time by one thread, as seldom as ten times a second, and runs on in between.

    `now_ns` never goes back or leaps. A jump changes only `epoch_ns`, which is added to it to
    give the simulator's own time.
    """

    def __init__(self, machine_ns: Callable[[], int] = time.monotonic_ns) -> None:
        self._machine_ns, self.epoch_ns = machine_ns, 0
        self.started, self._told = threading.Event(), threading.Event()
        self._ran_ns = self._took_ns = 0.0  # Fading sums, of its steps and of the machine's.
        # Replaced whole, for other threads: its time when last told and the machine's, the rate,
        # and the least and the most that it may read until it is told again.
        self._state = (start_ns := machine_ns()), start_ns, 1.0, start_ns, start_ns

    def tell(self, time_ns: int) -> None:
        (told_ns, at_ns, rate, *_), machine_ns = self._state, self._machine_ns()
        step_ns, gap_ns = time_ns - self.epoch_ns - told_ns, machine_ns - at_ns
        if not (self.started.is_set() and 0 <= step_ns <= _JUMP_NS + rate * gap_ns):
            self.epoch_ns, step_ns = time_ns - told_ns, 0
        elif gap_ns := min(gap_ns, _LONGEST_GAP_NS):
            kept = 0.5 ** (gap_ns / _RATE_HALF_LIFE_NS)
            self._ran_ns = kept * self._ran_ns + step_ns
            self._took_ns = kept * self._took_ns + gap_ns
            rate = self._ran_ns / self._took_ns or rate
        told_ns += step_ns
        self._state = told_ns, machine_ns, rate, self.now_ns(), told_ns + step_ns
        self._told.set()
        if not self.started.is_set():
            self.started.set()

    def now_ns(self) -> int:
        told_ns, at_ns, rate, least_ns, most_ns = self._state
        return max(least_ns, min(most_ns, told_ns + int(rate * (self._machine_ns() - at_ns))))

    def sleep_towards(self, due_ns: int) -> None:
        """It may wake early, since a pause can last for ever."""
        self._told.clear()
        *_, rate, _, most_ns = self._state
        if due_ns > most_ns:
            self._told.wait(_LONGEST_SLEEP_S)
        else:
            time.sleep(min(max(0, due_ns - self.now_ns()) / rate / 1e9, _LONGEST_SLEEP_S))


def run_simulated_loop(loop: Block, clock: SimulatedClock) -> None:
    """Time comes in steps, so slots that fall due together are all served, as if each on time."""
    pacing, first_cpu_ns = loop.children["pacing"], time.thread_time_ns()
    pacing["deadline_ns"] = clock.now_ns()
    while not loop["stop"] and pacing["ticks"] + pacing["missed"] < pacing["slot_limit"]:
        due_ns, now_ns = pacing["deadline_ns"], clock.now_ns()
        if now_ns < due_ns:
            clock.sleep_towards(due_ns)
            continue
        began_ns = now_ns if now_ns - due_ns > _CATCH_UP_NS else due_ns
        loop["machine_ahead_ns"] = time.monotonic_ns() - began_ns
        run_slot(loop, began_ns, lambda: time.monotonic_ns() - loop["machine_ahead_ns"])
        loop["cpu_ns"] = time.thread_time_ns() - first_cpu_ns
