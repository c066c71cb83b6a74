"""A running clock of felt time: the time that the scans show passing.

It counts scans, while the interval timer says how long a scan lasts. Its belief about that length
is updated from windows of five evenly spaced recent scans.

Between windows the pace may drift a little, or jump to anything. So a robot that is held
up for a moment barely moves the belief, and a change that lasts takes it over in a few seconds.

`c` is a FELT_CLOCK header and `s` its TIMER's. Moments and spans are in scan periods.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from rtclock.perception.follower import (
    FOLLOWER_FIELDS,
    Follower,
    floats_at,
    follow,
    periods_elapsed,
)
from rtclock.perception.model import TimeModel, check_model
from rtclock.perception.timer.estimate import SCRATCH
from rtclock.perception.timer.interval_timer import scratch_block, timer_block
from rtclock.perception.timer.kernel import TIMER, timer_weigh_ou
from rtclock.primitives.block import BLOCK, Block, Record, array, layout
from rtclock.primitives.jit import entry_point, helper
from rtclock.primitives.memory import address_of, call_address, copy_bytes, header, record_at, view
from rtclock.scans import Floats, Scan

_SHORTEST_S, _LONGEST_S = 0.002, 10.0
_CELL = 0.02  # In log seconds.
_CELLS = round(math.log(_LONGEST_S / _SHORTEST_S) / _CELL) + 1
_FIRST_SPREAD = 0.1
_DRIFT = 0.02  # In log seconds, after a second. It grows as the square root of time.
_JUMPS_PER_S = 0.003
_INDEPENDENT_S = 2.5  # Windows overlap and a robot's speed persists: so much of them counts as one.
_LEAST_SPREAD = 0.1  # A steady speed need not be the usual one.


def first_belief(period_s: float) -> Floats:
    z = (np.arange(_CELLS) * _CELL - math.log(period_s / _SHORTEST_S)) / _FIRST_SPREAD
    belief = (1 + z * z / 2) ** -1.5
    return belief / belief.sum()


@helper
def forget(belief: Floats, seconds: float) -> None:
    cells = seconds * (_DRIFT / _CELL) ** 2  # The drift's variance.
    passes = int(2 * cells) + 1
    for _ in range(passes):
        before = belief[0]
        for i in range(_CELLS):
            here, after = belief[i], belief[min(i + 1, _CELLS - 1)]
            belief[i] += cells / passes / 2 * (before + after - 2 * here)
            before = here
    jump = -math.expm1(-seconds * _JUMPS_PER_S)
    for i in range(_CELLS):
        belief[i] += jump * (1.0 / _CELLS - belief[i])


@helper
def weigh(belief: Floats, seconds: float, centre: float, below: float, above: float) -> float:
    """Take in `seconds` of a t likelihood of the log period. Returns the median period."""
    below, above = math.hypot(below, _LEAST_SPREAD), math.hypot(above, _LEAST_SPREAD)
    total = median = under = 0.0
    for i in range(_CELLS):
        excess = math.log(_SHORTEST_S) + i * _CELL - centre
        z = excess / (above if excess > 0 else below)
        belief[i] *= (1.0 + z * z / 4) ** (-2.5 * seconds / _INDEPENDENT_S)
        total += belief[i]
    for i in range(_CELLS):
        belief[i] /= total
        if under < 0.5:
            median = i - 0.5 + (0.5 - under) / belief[i]
        under += belief[i]
    return _SHORTEST_S * math.exp(median * _CELL)


KEPT = 64
_GAPS = 4
_MAX_MISFIT = 0.15  # How far a sample may be from its place, as a share of a gap.
_MISFIT_COST = 4.0  # Beside the log of how much too long or short a window is.


@helper
def keep_scan(c: Record, s: Record, window: float) -> bool:
    """Keep this scan unless it is too soon after the last: the ring must hold two windows."""
    kept_at, scan_m, beams, row = view(c.kept_at), view(c.scan_m), view(s.beams), c.kept % KEPT
    if c.kept and c.periods - kept_at[(c.kept - 1) % KEPT] < 2 * window / KEPT:
        return False
    kept_m = view(c.kept_m)[row]
    for channel in range(beams.size):
        kept_m[channel] = scan_m[beams[channel]]
    kept_at[row] = c.periods
    c.kept += 1
    return True


@helper
def choose_span(c: Record, wanted: float) -> float:
    """Of a window that ends now, and for which no sample was lost. It is 0 if there is none."""
    kept_at, best, least = view(c.kept_at), 0.0, math.inf
    for first in range(max(c.kept - KEPT, 0), c.kept - _GAPS):
        span = c.periods - kept_at[first % KEPT]
        cost, misfit = abs(math.log(span / wanted)), 0.0
        if cost < least:
            for sample in range(1, _GAPS):
                due = c.periods - span * sample / _GAPS
                misfit = max(misfit, abs(kept_at[_nearest_row(c, due)] - due) * _GAPS / span)
            if misfit <= _MAX_MISFIT and cost + _MISFIT_COST * misfit < least:
                best, least = span, cost + _MISFIT_COST * misfit
    return best


@helper
def fill_timer(c: Record, s: Record, span: float) -> None:
    """Leave the timer as if it had been given the window's samples."""
    samples_m = view(s.kept_m)
    for sample in range(_GAPS + 1):
        row = _nearest_row(c, c.periods - span * (_GAPS - sample) / _GAPS)
        copy_bytes(samples_m[sample], view(c.kept_m)[row])
    copy_bytes(samples_m[len(samples_m) - 1], samples_m[_GAPS])
    s.scans, s.stride = _GAPS + 1, 1


@helper
def _nearest_row(c: Record, moment: float) -> int:
    """Of two that are equally near, the earlier."""
    kept_at, best, least = view(c.kept_at), 0, math.inf
    for number in range(max(c.kept - KEPT, 0), c.kept):
        if abs(kept_at[number % KEPT] - moment) < least:
            best, least = number % KEPT, abs(kept_at[number % KEPT] - moment)
    return best


FELT_CLOCK = layout(
    **FOLLOWER_FIELDS,
    seconds=np.float64,
    seconds_per_scan=np.float64,
    has_evidence=np.bool_,  # Until then, seconds_per_scan is the calibration's scan period.
    scans=np.int64,
    periods=np.float64,  # Scan periods since the first scan.
    calibrated_period_s=np.float64,
    window_s=np.float64,
    windows=np.int64,  # How many were timed,
    timed_at=np.float64,  # when the latest was, in periods,
    misses=np.int64,  # and how many in a row told nothing.
    kept=np.int64,  # How many scans have gone into the ring `kept_m`.
    kept_m=array(np.float32, ndim=2),
    kept_at=array(np.float64),  # In periods.
    belief=array(np.float64),
    timer=BLOCK,
    scratch=BLOCK,
)

_WINDOW_EVERY_S = 0.5
# Every second window is short, since scans of a world that has sped up may not match in a long one.
_LENGTHS = (0.35, 1.0)
_AFTER_MISSES = (1.0, 1.0, 0.5, 0.5, 2.0, 2.0)  # The pace may be far from what is believed.
_SLOWEST_PLAN = 0.5  # Windows are never planned for a slower pace, or a crawl would end unnoticed.


def felt_clock_update(address: int) -> int:
    """Take the scan in the FELT_CLOCK block at this address. For `call_address`."""
    c = record_at(address, FELT_CLOCK)
    s, w = header(view(c.timer), TIMER), header(view(c.scratch), SCRATCH)
    elapsed = periods_elapsed(c.scans_elapsed) if c.scans else 0.0
    c.scans += 1
    c.periods += elapsed
    c.seconds += elapsed * c.seconds_per_scan
    period_s = max(c.seconds_per_scan, _SLOWEST_PLAN * c.calibrated_period_s)
    window, since = c.window_s / period_s, c.periods - c.timed_at
    if not keep_scan(c, s, window) or since * period_s < _WINDOW_EVERY_S:
        return 1
    length = _LENGTHS[c.windows % len(_LENGTHS)] * _AFTER_MISSES[c.misses % len(_AFTER_MISSES)]
    span = choose_span(c, length * window)
    if span == 0:
        return 1
    fill_timer(c, s, span)
    timer_weigh_ou(view(c.timer))
    w.timer = address_of(s)
    call_address(w.entry, address_of(w))
    c.windows += 1
    c.timed_at, c.misses = c.periods, 0 if w.informative else c.misses + 1
    if w.informative:  # Otherwise nothing is forgotten either, so a stop erases nothing.
        fresh_s = min(min(since, span) * max(period_s, math.exp(w.centre) / span), c.window_s)
        belief, centre = view(c.belief), w.centre - math.log(span)
        forget(belief, fresh_s)
        c.seconds_per_scan, c.has_evidence = weigh(belief, fresh_s, centre, w.below, w.above), True
    return 1


_WINDOW_S = 3.0
_WINDOW_SHARE = 0.4  # Of the model's longest interval, if that is less.
_SECONDS = floats_at(FELT_CLOCK, "seconds", 2)


class FeltClock(Follower):
    """A running clock that goes at the world's pace, given a `model` from `calibrate`.

    Give `update` every scan, and read `seconds`. It is never told the time. Any thread may call it,
    copies and pickles carry on independently, and its memory is fixed: 400 kB for 360 beams.
    """

    def __init__(self, model: TimeModel) -> None:
        super().__init__(model)
        self.model = check_model("FeltClock", model)
        self._geometry = model.geometry
        period_s = model.settings.scan_period_s
        self.block = Block(
            FELT_CLOCK,
            entry=entry_point(felt_clock_update),
            scan_m=model.angles_rad.size,
            scans_elapsed=1.0,
            seconds_per_scan=period_s,
            calibrated_period_s=period_s,
            window_s=min(_WINDOW_S, _WINDOW_SHARE * model.max_interval_s),
            kept_m=(KEPT, model.beams.size),
            kept_at=KEPT,
            belief=first_belief(period_s),
            timer=timer_block(model),
            scratch=scratch_block(model),
        )

    def update(self, ranges_m: ArrayLike | Scan, *, scans_elapsed: float | None = None) -> None:
        """Take the next scan: a `Scan`, or its ranges in metres.

        `scans_elapsed` is 2 after one lost scan, and so on. `Scan`s tell it by their `sequence`.
        """
        with self._lock:
            follow(self.block.bytes, *self._take(ranges_m, scans_elapsed))

    @property
    def seconds(self) -> float:
        """Felt time since the first scan. It never decreases."""
        return self._read(_SECONDS)[0]

    @property
    def seconds_per_scan(self) -> float:
        """How long a scan period feels now. Times the sensor's rate in Hz, that is the pace."""
        return self._read(_SECONDS)[1]

    @property
    def has_evidence(self) -> bool:
        """Whether it has seen enough motion to judge by. Until then it runs as at calibration."""
        return self.block["has_evidence"]
