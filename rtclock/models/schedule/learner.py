"""The learner that watches something open and close, and forecasts it."""

import math
from typing import Any, NamedTuple

import numpy as np

from rtclock.errors import InputError
from rtclock.models.learner import Learner, SavedFields
from rtclock.models.schedule.kernel import (
    ANSWERS,
    OBSERVE,
    PROBABILITY,
    SERVED,
    WAIT,
    schedule_ask,
    schedule_observe,
    schedule_serve,
)
from rtclock.models.schedule.saved import SAVED, check_loaded, from_version_1
from rtclock.models.schedule.state import MAX_TIME_S, NOTHING, PERIODS, SCHEDULE, SLOT_S, SLOTS
from rtclock.models.schedule.times import Times, bad_time, like, offset_table, to_seconds
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point

_OPENING, _ARRIVAL, _OPEN_FOR = slice(1, 4), 4, 5  # Places among the ANSWERS.
_FEW_LEAPS = 4


class Opening(NamedTuple):
    """When it will open: the median, and an interval that holds nine times in ten.

    They are seconds, or datetimes if it was asked with one.
    """

    time_s: Any
    low_s: Any
    high_s: Any


class Schedule(Learner):
    """Learns when something is open from observations with any gaps, and forecasts it.

    It finds periods from seconds to ten days untold. Times are datetimes, or seconds on any one
    clock: use Unix time for a schedule that is to outlive a restart. `timezone` is a name such as
    "Europe/Berlin", or "local" for the machine's. It sets when days begin, and what a datetime
    without an offset means. The default is UTC. Without the right zone, it takes about a week to
    follow daylight saving.

    It takes 100 kB however long it runs, and its file under 60 kB. It remembers its last 256 to 512
    stays, which are stretches in view and in one state, and a calendar of the week in five-minute
    slots. A gap counts as in view if it is like the usual gaps, and the state seldom changes across
    those. The model is fitted at the next question, which now and then takes some milliseconds:
    every 256 stays or six hours, and sooner while it is young or no rhythm holds.

    After a leap of the clock it keeps its periods, and finds their phase again in about two cycles.
    While `frozen`, it follows the phase and the last sight, and learns nothing else. Threads may
    share a schedule.
    """

    KIND = "schedule"
    MIGRATIONS = (from_version_1,)

    def __init__(self, timezone: str | None = None) -> None:
        super().__init__(Block(SCHEDULE, observed=NOTHING), {})
        self._serve = 0  # Compiled on first use, so that a schedule loads without the compiler.
        self._use_timezone(timezone)

    def _entry_point(self) -> int:
        self._serve = entry_point(schedule_serve)
        return self._serve

    def saved_fields(self) -> SavedFields:
        return SAVED

    def after_loading(self) -> None:
        check_loaded(self.block)
        self._use_timezone(self.timezone)

    @property
    def timezone(self) -> str | None:
        """If it is changed, what has been learned stays at the same moments of today."""
        return self.block["timezone"].tobytes().rstrip(b"\0").decode(errors="replace") or None

    @timezone.setter
    def timezone(self, name: str | None) -> None:
        s = self.block
        old_s = self._offset_s()
        self._use_timezone(name)
        slots = round((self._offset_s() - old_s) / SLOT_S)
        week = np.roll(np.hstack(list(s["tallies"][:7])), slots, axis=1)
        s["tallies"], s["today"] = (np.roll(s[each], slots, -1) for each in ("tallies", "today"))
        s["tallies"][:7] = week.reshape(2, 7, SLOTS).swapaxes(0, 1)

    def _offset_s(self) -> float:
        s = self.block
        return float(s["offset_s"][np.searchsorted(s["offset_from_s"], s["last_s"], "right") - 1])

    def _use_timezone(self, name: str | None) -> None:
        s = self.block
        s["offset_from_s"], s["offset_s"] = offset_table(name)
        s["timezone"] = list(str(name or "").encode().ljust(s["timezone"].size, b"\0"))
        s["fitted"] = 0

    @Learner.frozen.setter  # type: ignore[attr-defined]
    def frozen(self, frozen: bool) -> None:
        s = self.block
        if frozen and not s["frozen"]:  # What it has seen since the last fit counts as learned.
            s["settled"], s["fitted"] = max(s["stays"] - 1, 0), 0
        s["frozen"] = bool(frozen)

    def doubt(self) -> None:
        """Keep what it has learned, but trust none of it until new observations bear it out."""
        s = self.block
        s["doubted"], s["products"], s["fitted"] = s["stays"], 0, 0

    def observe(self, time_s: Any, is_open: Any, *, holds: bool = False) -> None:
        """Say what was seen at one time, or at many in order. Say nothing while it is out of view.

        With `holds`, each state lasts until the next report, as in a log of changes.
        """
        if isinstance(time_s, float) and type(is_open) is bool:
            serve = self._serve or self._entry_point()
            if schedule_observe(self.block.bytes, serve, time_s, is_open, bool(holds)) != SERVED:
                raise bad_time("time_s", time_s)
        elif type(time_s) is int and type(is_open) is bool and abs(time_s) <= MAX_TIME_S:
            self.observe(float(time_s), is_open, holds=holds)
        else:
            times_s = self._seconds("time_s", time_s)
            states = _as_states(is_open, times_s.shape)
            _check_order(times_s.ravel())
            self._ask("time_s", OBSERVE, times_s, states.ctypes.data, holds)

    def _seconds(self, argument: str, times: Any) -> Times:
        if isinstance(times, float) or (type(times) is np.ndarray and times.dtype == np.float64):
            return np.array(times, order="C")
        return to_seconds(argument, times, self.timezone)

    def _ask(
        self, argument: str, job: int, times_s: Times, states: int = 0, holds: bool = False
    ) -> Any:
        serve = self._serve or self._entry_point()
        values = times_s.ravel()
        if schedule_ask(self.block.bytes, serve, job, values, states, bool(holds)) != SERVED:
            raise bad_time(argument, values[~(np.abs(values) <= MAX_TIME_S)][0].item())
        return values if times_s.ndim == 1 else values.reshape(times_s.shape)[()]

    def probability(self, times_s: Any) -> Any:
        """The chance of "open" at each time, in the same shape. 0.5 before any observation."""
        return self._ask("times_s", PROBABILITY, self._seconds("times_s", times_s))

    def expected_wait(self, times_s: Any) -> Any:
        """The seconds for which one who arrives at each time should expect to wait.

        The shortest and the longest 2% of waits are left out, so it is 0 if the chance of "open"
        is 98%. No wait counts as more than 15 days.
        """
        return self._ask("times_s", WAIT, self._seconds("times_s", times_s))

    def _forecast(self, after_s: Any) -> list[float]:
        time_s = self._seconds("after_s", after_s)
        if time_s.ndim:
            raise InputError(f"after_s must be one time, not {time_s.size}.")
        if not abs(time_s) <= MAX_TIME_S:
            raise bad_time("after_s", after_s)
        return self._ask("after_s", 0, np.full(ANSWERS, time_s)).tolist()

    def next_opening(self, after_s: Any) -> Opening | None:
        """The first change from closed to open after a time; None if none is likely in 15 days."""
        times_s = self._forecast(after_s)[_OPENING]
        if math.isnan(times_s[0]):
            return None
        name = self.timezone
        return Opening(*(like(after_s, time_s, name) for time_s in times_s))

    def best_arrival(self, after_s: Any) -> Any:
        """When to arrive, at `after_s` or later, so as to wait least; None as above.

        Arriving 100 s later must save at least 1 s of waiting.
        """
        time_s = self._forecast(after_s)[_ARRIVAL]
        return None if math.isnan(time_s) else like(after_s, time_s, self.timezone)

    @property
    def periods(self) -> list[float]:
        """In seconds, strongest first. Empty if it sees no schedule."""
        answers = self._forecast(self.block["last_s"])
        found = zip(answers[-PERIODS:], answers[-2 * PERIODS : -PERIODS], strict=True)
        return [period_s for strength, period_s in sorted(found, reverse=True) if strength]

    @property
    def open_for_s(self) -> float | None:
        """How long an opening usually lasts, or None if it cannot tell."""
        open_for_s = self._forecast(self.block["last_s"])[_OPEN_FOR]
        return open_for_s if open_for_s > 0 else None


def _check_order(times_s: Times) -> None:
    """A clock may leap back now and then, but a table that is newest first would teach nothing."""
    steps_back = np.count_nonzero(times_s[1:] < times_s[:-1])
    if steps_back > max(_FEW_LEAPS, times_s.size / 3):
        raise InputError(f"time_s goes back {steps_back:,} times: sort the rows, oldest first.")


def _as_states(is_open: Any, shape: tuple[int, ...]) -> Any:
    states = wrong = np.asarray(is_open)
    if states.dtype.kind in "biufO":
        wrong = states[(states != 0) & (states != 1)]
    if wrong.size:
        raise InputError(f"is_open must be True or False, not {wrong.ravel().tolist()[0]!r:.60}.")
    if states.ndim and states.shape != shape:
        raise InputError(f"is_open has the shape {states.shape}, but time_s has {shape}.")
    return np.full(shape, states, np.uint8)
