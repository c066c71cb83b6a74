"""Estimates a sensor's scan period as its scans come, from the gaps between the latest.

Stamps are rough: scans are lost, and drivers hand them over late or in bursts. A late scan is
followed by early ones and a lost one is not, which is how the two are told apart.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Bytes, Record, aligned_bytes, bounded, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header

RECENT_GAPS = 32
# Gaps may be in any unit, and the period is in the same.
CADENCE = layout(
    count=bounded(np.int64),
    period=np.float64,  # 0 until a gap has been seen
    lateness=np.float64,  # The most periods by which a recent scan came late.
    gaps=np.dtype((np.float64, (RECENT_GAPS,))),
)
_LONGEST_PERIODS = 8  # A pause counts as no more than this, so that it cannot swamp the rest.
_BURSTY = 0.5  # A median gap below this share of the mean is one within a burst.


@helper
def _median(values: NDArray[np.float64]) -> float:
    median = math.inf
    for candidate in values:
        at_most = 0
        for value in values:
            at_most += value <= candidate
        if 2 * at_most > values.size:
            median = min(median, candidate)
    return median


@helper
def _whole_periods(periods: float, lateness: float) -> float:
    return max(1.0, np.floor(periods - lateness + 0.5 + 1e-9))  # A tie goes up, however it rounds.


@helper
def periods_in(c: Record, gap: float) -> float:
    """How many scan periods a gap spans: more than 1 if scans were lost."""
    return _whole_periods(gap / c.period, c.lateness) if c.period > 0 else 1.0


@helper
def note_gap(c: Record, gap: float) -> None:
    pause = _LONGEST_PERIODS * c.period if c.count >= _LONGEST_PERIODS else math.inf
    c.gaps[c.count % RECENT_GAPS] = min(gap, pause or gap)
    c.count += 1
    gaps, total = c.gaps[: min(c.count, RECENT_GAPS)], 0.0
    for each in gaps:
        total += each
    if not total > 0:
        return
    usual, mean = _median(gaps), total / gaps.size
    if usual < _BURSTY * mean:
        usual = mean
    early = c.lateness = periods = 0.0
    for age in range(gaps.size):
        early = max(0.0, early + 1 - gaps[(c.count + age) % gaps.size] / usual)
        c.lateness = max(c.lateness, early)
    for each in gaps:
        periods += _whole_periods(each / usual, c.lateness)
    c.period = total / periods


@kernel
def _note(block: Bytes, gap: float) -> tuple[float, float]:
    c = header(block, CADENCE)
    periods = periods_in(c, gap)
    note_gap(c, gap)
    return periods, c.period


class Cadence:
    """The same estimator, for Python."""

    def __init__(self) -> None:
        self._bytes, self.period = aligned_bytes(CADENCE.itemsize), 0.0

    def note(self, gap: float) -> float:
        """Take the gap before a scan. Returns how many periods it spans."""
        periods, self.period = _note(self._bytes, float(gap))
        return periods
