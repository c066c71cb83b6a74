"""A recording's true times, mended: loggers stamp scans in bursts, out of order and with holes."""

import numpy as np
from numpy.typing import NDArray

from rtclock.perception.model import Floats

_PERIOD_SCANS = 50  # Long enough to span a burst of stamps.
_SMOOTHING_S = 1.5  # To each side.
_MAX_SMOOTHING_SCANS = 30
_HOLE_PERIODS = 4.0
_HOLE_S = 0.5
_DRAWS = 20
_PACE_TOLERANCE = 0.25


class Timeline:
    """Smoothed `times_s`, the usual `period_s`, and windows of scans that hold no hole."""

    def __init__(self, stamps_s: Floats) -> None:
        from scipy.ndimage import median_filter

        count = stamps_s.size
        lag = max(1, min(_PERIOD_SCANS, count // 8))
        self.period_s = float(np.median(stamps_s[lag:] - stamps_s[:-lag])) / lag if count > 1 else 0
        self.times_s, self.duration_s = stamps_s, 0.0
        self._stretch = np.arange(count)
        if self.period_s <= 0:
            return
        steady_s = self.period_s * np.arange(count)
        side = min(int(_SMOOTHING_S / self.period_s), _MAX_SMOOTHING_SCANS)
        self.times_s = steady_s + median_filter(stamps_s - steady_s, 2 * side + 1, mode="nearest")
        steps_s = np.diff(self.times_s)
        holes = np.abs(steps_s - self.period_s) > max(_HOLE_PERIODS * self.period_s, _HOLE_S)
        self._stretch = np.r_[0, np.cumsum(holes)]
        self.duration_s = float(steps_s[~holes].sum())

    def stretches(self) -> list[slice]:
        """The runs of scans between holes."""
        edges = np.r_[0, np.flatnonzero(np.diff(self._stretch)) + 1, self._stretch.size]
        return [slice(*pair) for pair in zip(edges[:-1], edges[1:], strict=True)]

    def windows(
        self, lengths_s: Floats, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first and last scan of a window of about each length, where there is room for one."""
        count = self.times_s.size
        spans = np.maximum(np.rint(lengths_s / self.period_s), 1).astype(np.int64)
        spans = spans[spans < count, None]
        firsts = rng.integers(0, count - spans, (spans.size, _DRAWS))
        pace = (self.times_s[firsts + spans] - self.times_s[firsts]) / (spans * self.period_s)
        fits = self._stretch[firsts] == self._stretch[firsts + spans]
        fits &= np.abs(pace - 1) <= _PACE_TOLERANCE
        found = fits.any(axis=1)
        first = firsts[found, fits[found].argmax(axis=1)]
        return first, first + spans[found, 0]
