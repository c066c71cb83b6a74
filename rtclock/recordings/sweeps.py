"""Scans as logs hold them, each with its own first angle, step and count; and their fixed bins."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.recordings.reading import Indices, Mask, Reading, count_of
from rtclock.scans import (
    CODES_BELOW_M,
    MAX_BEAMS,
    Beams,
    Floats,
    Ranges,
    Recording,
    clean_in_place,
    full_circle,
)

# Some drivers write their limit for no return. So the largest range counts as one if this share
# of all readings have it, and it is the stated limit or further than any wall would stay.
_PILE_SHARE = 0.005
_FAR_M = 30.0
_TOO_CLOSE_SHARE = 0.1  # Of the returns. More than this under the stated minimum is suspect.
_FINEST_RAD, _WILD_RAD = 1e-7, 1e4  # Steps and angles beyond these are damage.
_DISTINCT_SHARE, _SET_SHARE = 0.5, 0.9  # Of stamps that are of any use.
_RANGES_AT_ONCE = 2**18  # Each takes an angle while it is binned.
JITTER_RAD = math.radians(20)  # A sensor's angles step back by less than this.
_SECTOR_SHARE = 0.75  # Of its own span: a sector starts further than this from the one before.
_MOST_NAMED = 32
_MASK_RAD = math.radians(20)
SAMPLE_SIZE = 2**16  # Enough values to judge all of a file's by.


class Sweeps(NamedTuple):
    """An entry per scan, and all their ranges end to end."""

    stamps_s: Floats  # From ROS, two columns: when sent and when recorded.
    first_rad: Floats
    step_rad: Floats
    min_range_m: Floats
    max_range_m: Floats
    counts: Indices
    ranges_m: Ranges

    def only(self, rows: Mask) -> "Sweeps":
        return chosen(rows, self[:-1], self.ranges_m[np.repeat(rows, self.counts)])


def chosen(rows: Mask, per_scan: Iterable[NDArray[Any]], ranges_m: ArrayLike) -> Sweeps:
    """Of the fields in `per_scan`, the entries of `rows`, whose ranges are `ranges_m`."""
    with np.errstate(over="ignore"):
        return Sweeps._make([*(each[rows] for each in per_scan), np.asarray(ranges_m, np.float32)])


def joined(parts: Iterable[Sweeps], reading: Reading) -> Sweeps:
    kept, ranges = [], 0
    for part in parts:
        kept.append(part)
        ranges += part.ranges_m.size
        reading.check_size(ranges)
    if not ranges:
        raise reading.error("holds no whole scan")
    return Sweeps(*map(np.concatenate, zip(*kept, strict=True)))


def settle_nans(ranges_m: Ranges, step_rad: float, sends_inf: bool) -> None:
    """NaN in a LaserScan is no return, as LDROBOT's and Hokuyo's drivers send it. In place.

    But if the sender has inf for that, a wide run of NaN is a filter's mask, and is unmeasured.
    """
    if not (is_nan := np.isnan(ranges_m)).any():
        return
    if sends_inf:
        runs = np.diff(np.flatnonzero(np.diff(is_nan, prepend=False, append=False)))[::2]
        is_nan[is_nan.nonzero()] = np.repeat(runs * abs(step_rad) < _MASK_RAD, runs)
    ranges_m[is_nan] = np.inf


def with_nans_settled(sweeps: Sweeps) -> Sweeps:
    settle_nans(sweeps.ranges_m, float(np.median(sweeps.step_rad)), math.inf in sweeps.ranges_m)
    return sweeps


def one_sensor(
    sweeps: Sweeps, frames: Sequence[str], topic: str, reading: Reading
) -> tuple[Sweeps, str]:
    """Sensors that share a topic differ in their frame_id. The user names it as TOPIC:FRAME."""
    names = sorted({frame.strip("/") for frame in set(frames)})
    wanted = (reading.topic or topic).strip("/")
    if len(names) == 1 and (wanted == topic.strip("/") or not topic):
        return sweeps, names[0]
    for name in names:
        if wanted in (name, f"{topic}:{name}".strip("/"), f"{topic}:/{name}".strip("/")):
            return sweeps.only(np.array([frame.strip("/") == name for frame in frames])), name
    if len(names) == 1:
        raise reading.error(f"has no scan topic {reading.topic}: set topic (--topic) to {topic}")
    choices = ", ".join(f"{topic}:{name}" if topic else name for name in names[:_MOST_NAMED])
    raise reading.error(
        f"has several sensors (frame_id) on one topic: set topic (--topic) to one of {choices}"
    )


def _clean(sweeps: Sweeps, reading: Reading) -> None:
    ranges = sweeps.ranges_m
    low, high = (float(np.median(m)) for m in (sweeps.min_range_m, sweeps.max_range_m))
    sample = ranges[:: ranges.size // SAMPLE_SIZE | 1]  # A view, which cleaning changes too.
    returns = sample[np.isfinite(sample) & (sample >= CODES_BELOW_M)].astype(np.float64)
    if reading.min_range_m is None and (returns < low).sum() > _TOO_CLOSE_SHARE * returns.size:
        reading.warn(
            f"states a range_min of {low:g} m, which rules out {(returns < low).mean():.0%} of "
            "its returns: if that is wrong, set min_range_m (--min-range-m)"
        )
    reading.clean(ranges, low, high)
    largest = float(sample.max(initial=0, where=np.isfinite(sample)))
    limit = min(high if high > 0 else math.inf, reading.max_range_m or math.inf, _FAR_M)
    if largest >= np.float32(limit) and (sample == largest).mean() >= _PILE_SHARE:
        clean_in_place(ranges, no_return=largest)


def _times_s(stamps_s: Floats, reading: Reading) -> Floats:
    """Of ROS's two stamps, the sensor's, unless its driver left them out; then the recorder's."""
    if stamps_s.ndim == 1:
        return reading.times_s(stamps_s)
    for column in np.where(np.isfinite(stamps_s), stamps_s, 0.0).T:
        distinct, are_set = np.count_nonzero(np.diff(column)) + 1, (column > 0).sum() + 1
        if distinct > _DISTINCT_SHARE * column.size and are_set >= _SET_SHARE * column.size:
            return reading.times_s(column)
    return reading.times_s(np.full(len(stamps_s), np.nan))


def _usual_angles(sweeps: Sweeps, reading: Reading) -> Floats:
    """The rising angles of a scan with the commonest count, or `beams` over the same span."""
    first_rad, step_rad = sweeps.first_rad, sweeps.step_rad
    counts, frequencies = np.unique(sweeps.counts, return_counts=True)
    count = counts[frequencies.argmax()]
    alike = np.flatnonzero(sweeps.counts == count)
    usual = alike[np.argsort(first_rad[alike])[len(alike) // 2]]
    angles = np.sort(first_rad[usual] + step_rad[usual] * np.arange(count))
    if reading.beams is None:
        if count > MAX_BEAMS:
            raise reading.error(
                f"has {count:,} beams: set beams (--beams), to {MAX_BEAMS:,} at most"
            )
        return angles
    if abs(step_rad[usual]) * (count + 1.5) >= math.tau:  # A beam short, give or take rounding.
        return full_circle(reading.beams)
    return np.linspace(angles[0], angles[-1], reading.beams)


def _binned(sweeps: Sweeps, per_scan: Indices, angles_rad: Floats, reading: Reading) -> Ranges:
    """A scan of each run of `per_scan` sweeps."""
    reading.check_size(per_scan.size * angles_rad.size)
    beams, scans_m = Beams(angles_rad), np.empty((per_scan.size, angles_rad.size), np.float32)
    sweep_at, range_at = (np.append(0, np.cumsum(each)) for each in (per_scan, sweeps.counts))
    at_once = max(1, _RANGES_AT_ONCE * per_scan.size // sweeps.ranges_m.size)
    for scan in range(0, per_scan.size, at_once):
        edges = sweep_at[scan : scan + at_once + 1]
        rows, start, end = slice(edges[0], edges[-1]), range_at[edges[0]], range_at[edges[-1]]
        first, step, offset = (
            np.repeat(each[rows], sweeps.counts[rows])
            for each in (sweeps.first_rad, sweeps.step_rad, range_at)
        )
        angles = first + step * (np.arange(start, end) - offset)
        counts, widths = np.diff(range_at[edges]), sweeps.step_rad[edges[:-1]]
        scans_m[scan : scan + at_once] = beams.bin(
            sweeps.ranges_m[start:end], angles, counts, widths
        )
    return scans_m


def wrapped(angles_rad: Floats) -> Floats:
    return angles_rad - math.tau * np.rint(angles_rad / math.tau)


def whole_turns(
    angles_rad: Floats, edge_steps: float, noun: str, reading: Reading
) -> tuple[Indices, Indices]:
    """The places of the angles that lie in whole turns, turn after turn, and each turn's count.

    A turn ends where the angle wraps, and is whole if it comes within `edge_steps` of both ends.
    Start flags are not used: they come several degrees early.
    """
    steps = wrapped(np.diff(angles_rad))
    moving = steps[:SAMPLE_SIZE][steps[:SAMPLE_SIZE] != 0]
    usual = np.median(moving) if moving.size else 1.0
    angles, steps = (angles_rad, steps) if usual > 0 else (-angles_rad, -steps)
    steps[steps < -JITTER_RAD] += math.tau
    low, span = angles.min(), min(np.ptp(angles), math.tau)
    travel = np.cumsum(np.append(angles[0] - low, steps)) + 1e-6  # Rounding must not move an edge.
    turns = np.floor(travel / math.tau).astype(np.int64)
    edge, last = edge_steps * abs(usual), int(turns.max())
    first = int(travel[0] > edge)
    end = last + int(travel.max() - last * math.tau >= span - edge)
    members = np.flatnonzero((turns >= first) & (turns < end))
    if not members.size:
        raise reading.error("holds no whole scan")
    if partial := first + last + 1 - end:
        rest = count_of(angles.size - members.size, noun)
        dropped = f"{count_of(partial, 'partial turn')} ({rest})"
        reading.warn(f"starts or is cut off within a turn: dropped {dropped}")
    turns = turns[members] - first
    counts = np.bincount(turns)
    return members[np.argsort(turns, kind="stable")], counts[counts > 0]


def _are_sectors(sweeps: Sweeps) -> bool:
    """Whether each sweep carries on from the one before, rather than looking where that did."""
    if sweeps.counts.size < 3:
        return False
    span_rad = np.median(np.abs(sweeps.step_rad) * sweeps.counts)
    return bool(np.median(np.abs(wrapped(np.diff(sweeps.first_rad)))) > _SECTOR_SHARE * span_rad)


def _joined_into_turns(sweeps: Sweeps, reading: Reading) -> Recording:
    members, per_turn = whole_turns(sweeps.first_rad, 0.5, "sector", reading)
    sweeps = sweeps.only(np.isin(np.arange(sweeps.counts.size), members))
    times_s = _times_s(sweeps.stamps_s[np.cumsum(per_turn) - per_turn], reading)
    usual = np.clip(np.rint(math.tau / np.median(np.abs(sweeps.step_rad))), 1, MAX_BEAMS)
    angles_rad = full_circle(reading.beams or int(usual))
    return Recording(times_s, _binned(sweeps, per_turn, angles_rad, reading), angles_rad)


def to_recording(sweeps: Sweeps, reading: Reading) -> Recording:
    _clean(sweeps, reading)
    first_rad = reading.mounted(sweeps.first_rad)
    step_rad = -sweeps.step_rad if reading.upside_down else sweeps.step_rad
    sweeps = sweeps._replace(first_rad=first_rad, step_rad=step_rad)
    if _are_sectors(sweeps):
        return _joined_into_turns(sweeps, reading)
    times_s, angles_rad = _times_s(sweeps.stamps_s, reading), _usual_angles(sweeps, reading)
    shapes = np.column_stack([first_rad, step_rad, sweeps.counts])
    if reading.beams is None and step_rad[0] > 0 and (shapes == shapes[0]).all():
        return Recording(times_s, sweeps.ranges_m.reshape(len(times_s), -1), angles_rad)
    scans_m = _binned(sweeps, np.ones_like(sweeps.counts), angles_rad, reading)
    return Recording(times_s, scans_m, angles_rad)


def has_geometry(first_rad: Floats, step_rad: Floats, counts: Indices) -> Mask:
    has_step = (np.abs(step_rad) > _FINEST_RAD) & (np.abs(step_rad) < _WILD_RAD)
    return (np.abs(first_rad) < _WILD_RAD) & has_step & (counts > 0)
