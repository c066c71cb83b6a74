"""Scans: metres, radians counter-clockwise from the front, inf for no return, NaN if unmeasured.

Ranges are cleaned and binned here alone, for drivers, readers and pushed scans. Importing this
does not import Numba, so a kernel that wants one of the plain loops says `helper(keep_nearest)`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError, check_number

Ranges = NDArray[np.float32]
Floats = NDArray[np.float64]
Offset = tuple[float, float]  # Where a sensor sits: ahead of the robot's centre, and to its left.

MAX_BEAMS = 8192
TOO_CLOSE_M = 0.001  # An obstacle nearer than the sensor can measure. Not 0, which is no return.
CODES_BELOW_M = 0.02  # No sensor measures less, and Hokuyo's error codes are 1 to 19 mm.

_FILL_STEPS = 1.5  # Holes of up to this many sample steps are the sampling's, not lost data.
_ROUNDING = 1e-3  # Of a step: angles are often stored with few digits.
_CODE_ROUNDING = 1e-6  # A code may have passed through float32, or a change of unit.
_MOST_TURNS = 3  # From 0, either way. Larger angles are surely degrees.
_UNKNOWN_M = 3e38  # While binning, NaN ranks behind every return, but ahead of no return.


class Spin(NamedTuple):
    """The order of a scan's beams in time: the head turns once a scan, starting at `first_rad`."""

    first_rad: float
    clockwise: bool  # As the scan's angles have it, so an upside-down sensor turns the other way.


class Scan(NamedTuple):
    """One turn of a sensor: a range in metres for each angle, counter-clockwise from the front.

    inf is no return, NaN is unmeasured, and 0.001 is too near to measure. `time_s` is the turn's
    end, by `time.monotonic()` for a live sensor. `sequence` counts the source's scans.
    """

    ranges_m: NDArray[np.float32]
    angles_rad: NDArray[np.float64]
    time_s: float
    sequence: int
    intensities: NDArray[np.float32] | None = None  # For each beam, in the sensor's own units.
    offset_m: Offset = (0.0, 0.0)
    spin: Spin | None = None  # If its source knows.


def full_circle(beams: int) -> Floats:
    """The angles that a live spinning sensor's scans have."""
    return np.arange(beams, dtype=np.float64) * (math.tau / beams)


def check_angles(angles_rad: ArrayLike) -> NDArray[np.float64]:
    angles = np.asarray(angles_rad, np.float64)
    if angles.ndim != 1 or not 1 <= angles.size <= MAX_BEAMS or not np.isfinite(angles).all():
        raise InputError(
            f"angles_rad must be one finite angle for each of 1 to {MAX_BEAMS:,} beams; "
            f"its shape is {angles.shape}."
        )
    return angles


@dataclass(frozen=True, init=False, eq=False)
class Recording:
    """Scans of one geometry: `ranges_m` has a row per time and a column per angle, as in `Scan`.

    `offset_m` is how far the sensor sits ahead of the robot's centre, and to its left. A slice,
    such as `recording[:300]`, is a recording of those scans.
    """

    times_s: NDArray[np.float64]
    ranges_m: NDArray[np.float32]
    angles_rad: NDArray[np.float64]
    offset_m: Offset
    spin: Spin | None

    def __init__(
        self,
        times_s: ArrayLike,
        ranges_m: ArrayLike,
        angles_rad: ArrayLike,
        offset_m: Offset = (0.0, 0.0),
        spin: Spin | None = None,
    ) -> None:
        times, angles = np.asarray(times_s, np.float64), check_angles(angles_rad)
        ranges = np.ascontiguousarray(ranges_m, np.float32)
        if times.ndim != 1 or ranges.shape != (times.size, angles.size):
            raise InputError(
                f"ranges_m must have the shape (scans, beams) = ({times.size}, {angles.size}) to "
                f"match times_s and angles_rad, not {ranges.shape}."
            )
        if not np.isfinite(times).all():
            raise InputError("times_s must be finite: drop the scans that have no time.")
        vars(self).update(
            times_s=times, ranges_m=ranges, angles_rad=angles, offset_m=offset_m, spin=spin
        )

    def __len__(self) -> int:
        return self.times_s.size

    def __getitem__(self, scans: slice) -> "Recording":
        return replace(self, times_s=self.times_s[scans], ranges_m=self.ranges_m[scans])


def clean_range(range_m: float, min_range_m: float, max_range_m: float) -> float:
    """0 and what is too far are no return; -inf and what is too near are obstacles."""
    if range_m == 0 or range_m > max_range_m:
        return math.inf
    if range_m == -math.inf or 0 < range_m < min_range_m:
        return TOO_CLOSE_M
    return range_m if range_m > 0 else math.nan


def nearest_beam(angle_rad: float, beams: int) -> int:
    """Of `beams` round the circle from 0, for an angle from 0 to 2 pi."""
    beam = int(angle_rad * (beams / math.tau) + 0.5)
    return beam if 0 <= beam < beams else 0


def keep_nearest(scan_m: Ranges, beam: int, range_m: float) -> bool:
    """A beam starts as NaN and keeps its shortest range, so that a thin post is never lost.

    Returns whether it took this one.
    """
    taken = not (math.isnan(range_m) or range_m >= scan_m[beam])
    if taken:
        scan_m[beam] = range_m
    return taken


def fill_between_samples(turn_m: Ranges, sample_step_beams: float, first: int, count: int) -> int:
    """Give beams that fell between two samples the nearer one, among `count` beams from `first`.

    A hole is filled when the beam after it is among them. Returns how many of them have a range.
    """
    beams = turn_m.size
    widest = math.ceil(min(_FILL_STEPS * sample_step_beams, beams))
    before = first - 1
    while first - before <= widest and math.isnan(turn_m[before % beams]):
        before -= 1
    measured = 0
    for place in range(first, first + count):
        if not math.isnan(turn_m[place if place < beams else place % beams]):
            measured += 1
            if place - before <= widest:
                for hole in range(before + 1, place):
                    nearer = before if hole - before < place - hole else place
                    turn_m[hole % beams] = turn_m[nearer % beams]
                    measured += hole >= first
            before = place
    return measured


def _clean(
    ranges_m: Ranges, min_range_m: float, max_range_m: float, codes: Floats, codes_below_m: float
) -> None:
    # Without short circuits, so that the loops use vector instructions.
    for code in codes:
        margin = _CODE_ROUNDING * abs(code) if math.isfinite(code) else 0.0
        low, high, is_nan = np.float32(code - margin), np.float32(code + margin), math.isnan(code)
        for index in range(ranges_m.size):
            value = ranges_m[index]
            is_code = ((low <= value) & (value <= high)) | (is_nan & math.isnan(value))
            ranges_m[index] = np.float32(math.inf) if is_code else value
    for index in range(ranges_m.size):
        is_code = (-math.inf < ranges_m[index]) & (ranges_m[index] < codes_below_m)
        ranges_m[index] = clean_range(0.0 if is_code else ranges_m[index], min_range_m, max_range_m)


def _bin(
    scans_m: Ranges,
    step_rad: float,
    ranges_m: Ranges,
    offsets_rad: Floats,
    counts: NDArray[np.int64],
    widths_rad: Floats,
) -> None:
    """Bin `counts[row]` points into each row. Their angles are offsets from that of beam 0."""
    circle, last_beam = math.tau / abs(step_rad), scans_m.shape[1] - 1.0
    if abs(circle - np.rint(circle)) < _ROUNDING:
        circle = np.rint(circle)
    beams_per_rad, end = math.copysign(circle, step_rad) / math.tau, 0
    for row in range(counts.size):
        scan_m, start, end = scans_m[row], end, end + counts[row]
        reach = min(max(widths_rad[row] / abs(step_rad), 1.0), circle) / 2
        for index in range(start, end):
            range_m = _UNKNOWN_M if math.isnan(ranges_m[index]) else ranges_m[index]
            place = offsets_rad[index] * beams_per_rad
            # Evenly spaced points often lie on the borders of beams, and must all fall one way.
            place = place + _ROUNDING if widths_rad[row] else np.rint(place)
            place -= circle * np.floor((place + reach) / circle)
            for _ in range(2):  # A point at the seam reaches both ends.
                if -reach <= place <= last_beam + reach:
                    low, high = max(place - reach, 0.0), min(place + reach, last_beam)
                    for beam in range(math.ceil(low), math.floor(high) + 1):
                        keep_nearest(scan_m, beam, range_m)
                place += circle
        for beam in range(scan_m.size):
            if scan_m[beam] == np.float32(_UNKNOWN_M):
                scan_m[beam] = math.nan


@cache
def _kernel(function: Callable[..., None]) -> Any:
    from rtclock.primitives.jit import helper, kernel

    helper(clean_range)
    helper(keep_nearest)
    return kernel(function)


def clean_in_place(
    ranges_m: Ranges,
    min_range_m: float = 0.0,
    max_range_m: float = math.inf,
    no_return: float | Sequence[float] = (),
    codes_below_m: float = -math.inf,
) -> None:
    """`clean_range` over a contiguous array.

    The values in `no_return`, even NaN, become inf, and so do finite ones under `codes_below_m`.
    """
    # Limits are compared as float32, like the ranges. Drivers that state none send 0 or NaN.
    low_m = float(np.float32(min(min_range_m, _UNKNOWN_M)))
    high_m = float(np.float32(max_range_m)) if 0 < max_range_m < _UNKNOWN_M else math.inf
    below_m = float(np.float32(min(codes_below_m, _UNKNOWN_M)))
    codes = np.array(no_return, np.float64, ndmin=1)
    _kernel(_clean)(ranges_m.reshape(-1), low_m, high_m, codes, below_m)


class Beams:
    """Evenly spaced directions, and the way from points or scans of any length onto them."""

    def __init__(self, angles_rad: ArrayLike) -> None:
        self.angles_rad = check_angles(angles_rad)
        angles, count = np.unwrap(self.angles_rad), self.angles_rad.size
        self._step_rad = float(angles[-1] - angles[0]) / (count - 1) if count > 1 else math.tau
        even = np.linspace(angles[0], angles[-1], count)
        if not np.abs(angles - even).max() < abs(self._step_rad) / 4:
            raise InputError("angles_rad must be evenly spaced, for scans to be binned onto them.")

    def bin(
        self, ranges_m: Ranges, angles_rad: Floats, counts: ArrayLike, widths_rad: ArrayLike
    ) -> Ranges:
        """A scan for each of `counts`, from clean points laid end to end.

        A point counts for the beam that it falls in, and for any other within its scan's width.
        A beam takes the shortest of its points, or NaN if it has none.
        """
        sizes = np.array(counts, np.int64, ndmin=1)
        if sizes.min(initial=0) < 0 or not sizes.sum() == ranges_m.size == angles_rad.size:
            raise InputError(f"{ranges_m.size} ranges need as many angles, not {angles_rad.size}.")
        scans_m = np.full((sizes.size, self.angles_rad.size), np.nan, np.float32)
        offsets_rad = np.subtract(angles_rad, self.angles_rad[0], dtype=np.float64)
        widths = np.full(sizes.size, np.abs(widths_rad), np.float64)
        points_m = np.require(ranges_m, np.float32, ["C", "W"])
        _kernel(_bin)(scans_m, self._step_rad, points_m, offsets_rad, sizes, widths)
        return scans_m

    def scan(
        self,
        ranges_m: ArrayLike,
        angles_rad: ArrayLike | None = None,
        *,
        first_rad: float | None = None,
        step_rad: float | None = None,
        min_range_m: float = 0.0,
        max_range_m: float = math.inf,
        no_return: float | Sequence[float] = (),
        codes_below_m: float = -math.inf,
    ) -> Ranges:
        """One scan of any length, cleaned and binned.

        Its directions are `angles_rad`, in any order; or `first_rad` and `step_rad`; or these.
        """
        ranges = _row("ranges_m", ranges_m, np.float32)
        clean_in_place(ranges, min_range_m, max_range_m, no_return, codes_below_m)
        if angles_rad is not None:
            angles = _row("angles_rad", angles_rad, np.float64)
            if angles.size == ranges.size and np.array_equal(angles, self.angles_rad):
                return ranges
        elif first_rad is not None and step_rad is not None:
            first, step = check_number("first_rad", first_rad), check_number("step_rad", step_rad)
            angles = first + step * np.arange(ranges.size)
        elif first_rad is None and step_rad is None and ranges.size == self.angles_rad.size:
            return ranges
        else:
            raise InputError(
                f"A scan of {ranges.size} ranges, for {self.angles_rad.size} beams, needs its "
                "angles_rad, or both first_rad and step_rad."
            )
        if not (np.abs(angles) <= _MOST_TURNS * math.tau).all():
            raise InputError("A scan's angles must be finite, and in radians rather than degrees.")
        width_rad = step if angles_rad is None else _sample_width_rad(angles)
        return self.bin(ranges, angles, ranges.size, width_rad)[0]


def _row(name: str, values: ArrayLike, dtype: type) -> NDArray[Any]:
    try:
        with np.errstate(over="ignore"):
            row: NDArray[Any] = np.array(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a row of numbers: {error}") from error
    if row.ndim != 1:
        raise InputError(f"{name} must be a row of numbers; its shape is {row.shape}.")
    return row


def _sample_width_rad(angles_rad: Floats) -> float:
    """Wide enough that uneven sampling leaves no holes, but lost data does."""
    steps = np.sort(np.diff(np.sort(angles_rad % math.tau)))
    if steps.size < 2:
        return 0.0
    return float(steps[steps <= _FILL_STEPS * steps[(steps.size - 1) // 2]][-1])


def warm_up() -> None:
    Beams([0.0]).scan([1.0], first_rad=0.0, step_rad=1.0)
