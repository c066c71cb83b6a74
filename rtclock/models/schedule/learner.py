"""The learner that watches something open and close, and forecasts it."""

import math
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError
from rtclock.models.learner import Learner, SavedFields
from rtclock.models.schedule.ages import AGES_AN_OCTAVE, YOUNGEST_S
from rtclock.models.schedule.kernel import SERVED, schedule_ask, schedule_observe, schedule_serve
from rtclock.models.schedule.saved import SAVED, check_loaded
from rtclock.models.schedule.state import (
    AGES,
    BINS,
    CALENDAR,
    CELLS,
    MAX_TIME_S,
    NOTHING,
    PACES,
    RHYTHM,
    RHYTHMS,
    SCHEDULE,
)
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point

_FASTEST_PACE_HZ = 8.0


class Opening(NamedTuple):
    """When it will open: the median, and an interval that holds nine times in ten."""

    time_s: float
    low_s: float
    high_s: float


def _build_block() -> Block:
    angles = 2 * np.pi * np.arange(BINS) / BINS
    paces_hz = _FASTEST_PACE_HZ * 0.5 ** (np.arange(PACES) / 2)
    bits = CELLS.bit_length() - 1
    block = Block(
        SCHEDULE,
        observed=NOTHING,
        background_weight=1,
        pace_hz=np.median(paces_hz),
        pace_belief=1 / PACES,
        paces_hz=paces_hz,
        cosines=np.cos(angles),
        sines=np.sin(angles),
        ages_s=np.append(0, YOUNGEST_S * 2 ** (np.arange(1, AGES + 1) / AGES_AN_OCTAVE)),
        bit_reversed=np.arange(CELLS).reshape([2] * bits).T.ravel(),
        calendar=Block(CALENDAR),
        **{f"rhythm_{k}": Block(RHYTHM, profile=0.5, baseline=1) for k in range(RHYTHMS)},
    )
    for name in ("probability", "opening_s", "opening_low_s", "opening_high_s", "arrival_s"):
        block[name] = math.nan
    block["open_for_s"] = block["period_s"] = math.nan
    return block


def _bad_time(name: str, value: object) -> InputError:
    return InputError(
        f"{name} must be in seconds, finite and within {MAX_TIME_S:g} of zero, not {value!r:.60}."
    )


class Schedule(Learner):
    """Learns when something is open from observations with any gaps, and forecasts it.

    It finds periods from seconds to a week untold. Times are seconds on any one clock: use Unix
    time for a schedule that is to outlive a restart.
    """

    KIND = "schedule"

    def __init__(self) -> None:
        super().__init__(_build_block(), {})
        self._serve = 0  # Compiled on first use, so that a schedule loads without the compiler.

    def _entry_point(self) -> int:
        self._serve = entry_point(schedule_serve)
        return self._serve

    def saved_fields(self) -> SavedFields:
        return SAVED

    def after_loading(self) -> None:
        check_loaded(self.block)

    def observe(self, time_s: float, is_open: bool) -> None:
        """Say what was seen at a time. Say nothing while it is out of view."""
        if type(is_open) is not bool:
            if not isinstance(is_open, np.bool_ | Real) or is_open not in (0, 1):
                raise InputError(f"is_open must be True or False, not {is_open!r:.60}.")
            is_open = bool(is_open)
        if not isinstance(time_s, float):
            time_s = self._check_time("time_s", time_s)
        serve = self._serve or self._entry_point()
        if schedule_observe(self.block.bytes, serve, time_s, is_open) != SERVED:
            raise _bad_time("time_s", time_s)

    @staticmethod
    def _check_time(name: str, time_s: float) -> float:
        if not (isinstance(time_s, Real) and abs(time_s) <= MAX_TIME_S):
            raise _bad_time(name, time_s)
        return float(time_s)

    def probability(self, times_s: ArrayLike) -> NDArray[np.float64]:
        """The chance of "open" at each time, in the same shape. 0.5 before any observation."""
        try:
            values = np.asarray(times_s).astype(np.float64, order="C", casting="same_kind")
        except (TypeError, ValueError) as error:
            raise _bad_time("times_s", times_s) from error
        serve = self._serve or self._entry_point()
        if schedule_ask(self.block.bytes, serve, values.ravel(), False) != SERVED:
            raise _bad_time("times_s", values[~(np.abs(values) <= MAX_TIME_S)][0].item())
        return values if values.ndim else values[()]

    def _forecast(self, after_s: float) -> Block:
        times_s = np.array([self._check_time("after_s", after_s)])
        schedule_ask(self.block.bytes, self._serve or self._entry_point(), times_s, True)
        return self.block

    def next_opening(self, after_s: float) -> Opening | None:
        """The first change from closed to open after a time, or None if it knows of none."""
        block = self._forecast(after_s)
        opening = Opening(block["opening_s"], block["opening_low_s"], block["opening_high_s"])
        return None if math.isnan(opening.time_s) else opening

    def best_arrival(self, after_s: float) -> float | None:
        """When to arrive, at `after_s` or soon after, so as to wait least; None as above."""
        arrival_s = self._forecast(after_s)["arrival_s"]
        return None if math.isnan(arrival_s) else arrival_s

    @property
    def periods(self) -> list[float]:
        """In seconds, strongest first. Empty if it sees no schedule."""
        block = self._forecast(self.block["last_s"])
        order = np.argsort(-block["strengths"])[: np.count_nonzero(block["strengths"])]
        return block["periods_s"][order].tolist()

    @property
    def open_for_s(self) -> float | None:
        """How long an opening usually lasts, or None if it cannot tell."""
        open_for_s = self._forecast(self.block["last_s"])["open_for_s"]
        return None if math.isnan(open_for_s) else open_for_s
