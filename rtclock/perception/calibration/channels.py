"""What calibration takes from a recording: true times, and the beams that become the OU channels.

Loggers stamp scans in bursts, so the times are mended. A recording that falls short is refused
with what to do instead.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError
from rtclock.models.ou.fit import fit_ou
from rtclock.perception.matching.match import ordered_beams
from rtclock.perception.matching.outline import BLIND_M, FARTHEST_M
from rtclock.perception.model import Method, OUChannels
from rtclock.scans import Floats, Recording

_PERIOD_SCANS = 50  # Long enough to span a burst of stamps.
_SMOOTHING_S = 1.5  # To each side.
_MAX_SMOOTHING_SCANS = 30
_HOLE_PERIODS = 4.0
_HOLE_S = 0.5
_DRAWS = 20
_RATE_TOLERANCE = 0.3  # A window further than this from the usual scan rate has lost scans.
_STAMP_TOLERANCE = 0.15  # Stamps further than this from the smoothed times came in a burst.


class Windows(NamedTuple):
    """Stretches of a recording, by first and last scan."""

    first: NDArray[np.int64]
    last: NDArray[np.int64]
    lengths_s: Floats


class Timeline:
    """The usual `period_s`, the `duration_s` without holes, and windows of known length."""

    def __init__(self, stamps_s: Floats) -> None:
        from scipy.ndimage import median_filter

        self._stamps_s = self._smooth_s = stamps_s
        self._stretch = np.arange(stamps_s.size)
        self.period_s = self.duration_s = 0.0
        lag = max(1, min(_PERIOD_SCANS, stamps_s.size // 8))
        if stamps_s.size > 1:
            self.period_s = max(float(np.median(stamps_s[lag:] - stamps_s[:-lag])) / lag, 0.0)
        if self.period_s == 0:
            return
        steady_s = self.period_s * np.arange(stamps_s.size)
        side = min(int(_SMOOTHING_S / self.period_s), _MAX_SMOOTHING_SCANS)
        self._smooth_s = steady_s + median_filter(stamps_s - steady_s, 2 * side + 1, mode="mirror")
        steps_s = np.diff(self._smooth_s)
        holes = np.abs(steps_s - self.period_s) > max(_HOLE_PERIODS * self.period_s, _HOLE_S)
        self._stretch = np.r_[0, np.cumsum(holes)]
        self.duration_s = float(steps_s[~holes].sum())

    def stretches(self) -> list[slice]:
        """The runs of scans between holes."""
        edges = np.r_[0, np.flatnonzero(np.diff(self._stretch)) + 1, self._stretch.size]
        return [slice(start, stop) for start, stop in pairwise(edges)]

    def windows(self, lengths_s: Floats, rng: np.random.Generator, gaps: int = 1) -> Windows:
        """A window of about each length, where one fits, that divides evenly into `gaps`."""
        count = self._stamps_s.size
        spans = np.maximum(np.rint(lengths_s / self.period_s), 1).astype(np.int64)
        spans = np.where(spans < gaps, spans, (spans + gaps // 2) // gaps * gaps)
        spans = spans[spans < count, None]
        first = rng.integers(0, count - spans, (spans.size, _DRAWS))
        last, nominal_s = first + spans, spans * self.period_s
        smooth_s = self._smooth_s[last] - self._smooth_s[first]
        stamped_s = self._stamps_s[last] - self._stamps_s[first]
        fits = self._stretch[first] == self._stretch[last]
        fits &= np.abs(smooth_s - nominal_s) <= _RATE_TOLERANCE * nominal_s
        trusted = fits & (np.abs(stamped_s - smooth_s) <= _STAMP_TOLERANCE * smooth_s)
        chosen = fits.any(axis=1), (1 * fits + trusted).argmax(axis=1)[fits.any(axis=1)]
        return Windows(first[chosen], last[chosen], np.where(trusted, stamped_s, smooth_s)[chosen])


_SURVEY_SCANS = 1000
_FIT_VALUES = 400_000  # Lambda and sigma are settled long before this many ranges.
_FIT_STRETCH = 64
_OU_CHANNELS = 128
_NO_RETURN_SHARE = 0.002  # A greatest range that recurs this often is a code for no return.
_BODY_M, _BODY_SPREAD_M = 1.0, 0.05
_FAR_BODY_M, _FAR_BODY_SPREAD_M = 2.0, 0.15
_MOVING_SPREAD_M, _MOVING_SHARE = 0.3, 0.25  # So many beams vary so much only if the sensor moves.
_BODY_MARGIN_M = 0.05
_MIN_DEVIATION = 0.02  # Of a squashed range: below this, z-scoring would only magnify noise.


class Channels(NamedTuple):
    beams: NDArray[np.int64]
    nearest_m: Floats
    farthest_m: float
    ou: OUChannels
    ou_means: Floats
    ou_scales: Floats


def survey(recording: Recording) -> Floats:
    """Scans from all over the recording, enough for its statistics."""
    return recording.ranges_m[:: -(-len(recording) // _SURVEY_SCANS)].astype(np.float64)


def paper_channels(recording: Recording, timeline: Timeline) -> Channels:
    """Every beam that varies, z-scored. No return counts as the beam's mean."""
    returns = np.ma.masked_invalid(survey(recording))
    beams = np.flatnonzero(np.ma.ptp(returns, axis=0).filled(0) > 0)
    means, scales = returns.mean(axis=0).data[beams], 1 / returns.std(axis=0).data[beams]
    stretches = [
        np.nan_to_num((part - means) * scales, posinf=0, neginf=0)
        for part in _fit_stretches(recording, timeline, beams)
    ]
    ou = OUChannels(*fit_ou(stretches, timeline.period_s), step=1, squash_m=0.0)
    return Channels(beams, np.zeros(beams.size), FARTHEST_M, ou, means, scales)


def robust_channels(recording: Recording, timeline: Timeline) -> Channels:
    """Beams in counter-clockwise order, thinned for the matcher, with ranges squashed for OU."""
    ranges_m = survey(recording)
    farthest_m = _farthest_m(ranges_m)
    beams = ordered_beams(recording.angles_rad, np.sum(~np.isnan(ranges_m), axis=0) > 0)
    ranges_m = ranges_m[:, beams]
    step = -(-beams.size // _OU_CHANNELS)
    squash_m = float(np.median(ranges_m[(ranges_m > BLIND_M) & (ranges_m < farthest_m)]))

    def squashed(part_m: Floats) -> np.ma.MaskedArray:
        finite_m = np.nan_to_num(part_m, posinf=0, neginf=0)
        returns = np.ma.masked_outside(finite_m, BLIND_M, farthest_m)
        return returns / (returns + squash_m)

    values = squashed(ranges_m[:, ::step])
    means = values.mean(axis=0).filled(0)
    scales = 1 / np.maximum(values.std(axis=0).filled(0), _MIN_DEVIATION)
    stretches = [
        _hold((squashed(part) - means) * scales)
        for part in _fit_stretches(recording, timeline, beams[::step])
    ]
    ou = OUChannels(*fit_ou(stretches, timeline.period_s), step=step, squash_m=squash_m)
    return Channels(beams, _nearest_m(ranges_m), farthest_m, ou, means, scales)


def _farthest_m(ranges_m: Floats) -> float:
    returns = ranges_m[(ranges_m > BLIND_M) & (ranges_m < FARTHEST_M)]
    is_code = np.mean(returns == returns.max()) > _NO_RETURN_SHARE and returns.min() < returns.max()
    return float(returns.max() * 0.999) if is_code else FARTHEST_M


def _nearest_m(ranges_m: Floats) -> Floats:
    """A beam that nearly always ends at one short range ends on the robot.

    If the other beams show the sensor moving, so does a longer or noisier one that never sees
    further. Passers-by only shorten a still sensor's ranges, so the upper ones show its motion.
    """
    returns = np.sort(np.where(ranges_m > BLIND_M, ranges_m, np.inf).clip(max=FARTHEST_M), axis=0)
    counts = (returns < FARTHEST_M).sum(axis=0)
    ranks = np.outer((0.1, 0.5, 0.8, 0.98), counts).astype(int)
    low, middle, high, top = np.take_along_axis(returns, ranks, axis=0)
    body = (high < _BODY_M) & (high - low < _BODY_SPREAD_M)
    if np.mean((high - middle)[counts > 0] > _MOVING_SPREAD_M) > _MOVING_SHARE:
        body |= (top < _FAR_BODY_M) & (top - low < _FAR_BODY_SPREAD_M)
    return np.where(body, high + np.maximum(_BODY_MARGIN_M, high - low), BLIND_M)


def _fit_stretches(
    recording: Recording, timeline: Timeline, beams: NDArray[np.int64]
) -> list[Floats]:
    """Runs of consecutive scans: all of a short recording, or pieces from all over a long one."""
    runs = [run for run in timeline.stretches() if run.stop - run.start > 1]
    if len(recording) * beams.size > _FIT_VALUES:
        runs = [
            slice(first, min(first + _FIT_STRETCH, run.stop))
            for run in runs
            for first in range(run.start, run.stop - 1, _FIT_STRETCH)
        ]
        runs = runs[:: -(-len(recording) * beams.size // _FIT_VALUES)]
    return [recording.ranges_m[run, beams].astype(np.float64) for run in runs]


def _hold(values: np.ma.MaskedArray) -> Floats:
    """Fill each column's gaps as the timer does: with its last value, or else its first."""
    present = ~np.ma.getmaskarray(values)
    rows = np.where(present, np.arange(len(values))[:, None], present.argmax(axis=0))
    return np.take_along_axis(values.filled(0), np.maximum.accumulate(rows), axis=0)


_MIN_INTERVALS, _MIN_DURATION_S, _MIN_SCANS = 1.5, 5.0, 20
_MAX_USUAL_RANGE_M = 200.0
_MAX_VIEW_RAD = 4 * math.pi


class CalibrationError(InputError):
    """`calibrate` cannot make a model from this recording. The message says what it lacks."""


def check_times(recording: Recording, timeline: Timeline, max_interval_s: float) -> None:
    if len(recording) >= _MIN_SCANS and timeline.period_s == 0:
        raise CalibrationError(
            "The recording's times do not increase, so it says nothing about how long things take: "
            "give each scan its time in seconds."
        )
    needed_s = max(_MIN_INTERVALS * max_interval_s, _MIN_DURATION_S)
    if len(recording) < _MIN_SCANS or timeline.duration_s < needed_s:
        raise CalibrationError(
            f"The recording is too short: {len(recording)} scans over {timeline.duration_s:.1f} s, "
            f"where intervals up to {max_interval_s:g} s need at least {_MIN_SCANS} scans and "
            f"{needed_s:.1f} s. Record a minute or more, or lower max_interval_s."
        )
    if timeline.period_s > max_interval_s / 2:
        raise CalibrationError(
            f"Scans come {timeline.period_s:.3g} s apart, too seldom for intervals up to "
            f"{max_interval_s:g} s: check that times are in seconds, or raise max_interval_s."
        )


def check_ranges(recording: Recording, method: Method) -> None:
    ranges_m = survey(recording)
    in_sight = np.isfinite(ranges_m) & (ranges_m > BLIND_M)
    if not in_sight.any():
        raise CalibrationError(
            "No beam has a return: check that the sensor can see, and that ranges are in metres."
        )
    if method != "paper" and np.median(ranges_m[in_sight]) > _MAX_USUAL_RANGE_M:
        raise CalibrationError(
            f"Most ranges are over {_MAX_USUAL_RANGE_M:g}, as millimetres would be: give metres."
        )
    if not np.ma.ptp(np.ma.masked_invalid(ranges_m), axis=0).filled(0).any():
        raise too_still(0.0)
    if method != "paper" and np.ptp(recording.angles_rad) > _MAX_VIEW_RAD:
        raise CalibrationError("The angles span over two turns, as degrees would: give radians.")


def too_still(changing_s: float) -> CalibrationError:
    return CalibrationError(
        f"The sensor and the scene are still for all but {changing_s:.0f} s of the recording, and "
        "time shows only as change: record a minute or more of the robot moving."
    )
