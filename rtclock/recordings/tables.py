"""Tables with a point or a scan per row, as people and cheap sensors' sample programs write them.

What their columns and units are comes from the user, the header, or else the numbers.
"""

import math
import re
from collections.abc import Iterable, Set
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rtclock.recordings.reading import Indices, Mask, Reading, count_of, in_seconds
from rtclock.recordings.sweeps import (
    JITTER_RAD,
    SAMPLE_SIZE,
    chosen,
    joined,
    to_recording,
    whole_turns,
    wrapped,
)
from rtclock.recordings.text import WORD, Table, find_dialect, sample_of
from rtclock.scans import CODES_BELOW_M, Beams, Floats, Ranges, Recording, full_circle

_CLOCK = re.compile(rb"(\d{1,2}):(\d\d):(\d\d(?:[.,]\d+)?)\s*([ap]m)?", re.IGNORECASE)
_MAX_DEGREES = 720.0
_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_RADIANS = {"rad": 1.0, "deg": math.pi / 180}
_WORDS = {
    "angle": r"angles?|theta|azimuth|bearing|deg|rad",
    "distance": r"distances?|dist|ranges?|radius|rho|r|mm",
    "time": r"time|timestamp|stamp|t|clock|datetime|millis|seconds",
    "mm": r"mm|millimet(er|re)s?",
    "cm": r"cm|centimet(er|re)s?",
    "m": r"m|met(er|re)s?",
    "deg": r"deg|degrees?|°",
    "rad": r"rad|radians?",
}
_ROLES = ("angle", "distance", "time")
_ROWS_JUDGED, _ROWS_CHECKED = 20_000, 16
_SWEEPING_SHARE = 0.7  # Of an angle's changes go the same way; a distance's go both ways alike.
_MAX_QUALITY = 255
_USUAL_PERCENT = 95  # Judging by this share of the rows ignores a stray one, such as a total.
_METRES_BELOW = 40.0  # The usual returns reach less far than this.
_FARTHEST_PERCENT = 99
_LARGE_HALL_CM, _LONGEST_REACH_CM = 3000.0, 6000.0  # Few of these sensors see 30 m, and none 60 m.
_CODES_BELOW, _NEAREST_MM = 1000 * CODES_BELOW_M, 100.0  # Few can measure anything between these.
_TELLING_SHARE = 0.1  # Of the returns.
_MAX_RADIANS = 6.5
_DEFAULT_BEAMS = 360
_LABEL = re.compile(rb"\b[A-Za-z][\w()\[\]]* ?[:=](?=\s*[-+]?\d)")
_UNIT = re.compile(r"(?<=\d) ?(mm|cm|m|deg|rad|°)(?!\w)".encode())
_LONGEST_STRAY = 3  # Points in a row that leave the sweep, after which it goes on.
_WILD_PERCENT = 0.5
_EDGE_STEPS = 3  # A turn is whole if it starts and ends within this many points of its edges.
_CLOCK_TEXT = "S40"  # Room for a date and a time.
_DAY_S = 86_400.0
_UNIX_TIME_S = 1.2e9, 2.2e9  # From 2008 to 2039.
_SLAMTEC_LABELS = ["theta:", "Dist:", "Q:"]
_FEWEST_BEAMS = 24  # No table of points has so many numbers in a row.
_COLUMN = re.compile(r"\s*(time|ranges|-)(?::(\d{1,6}))?\s*", re.IGNORECASE)


class _Columns(NamedTuple):
    angle: int
    distance: int
    time: int  # -1 if there is none.
    has_clock: bool  # The time is a time of day, not a number.
    units: frozenset[str]  # Those that the user or the header gave.


def _means(meaning: str, name: str) -> bool:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|°", name)
    return any(re.fullmatch(_WORDS[meaning], word.lower()) for word in words)


def _named(names: list[str]) -> dict[str, list[int]]:
    return {role: [i for i, name in enumerate(names) if _means(role, name)] for role in _ROLES}


def _names_x_and_y(names: list[str]) -> bool:
    return {"x", "y"} <= {re.sub(r"[\W_].*", "", name.lower()) for name in names}


def _is_angle(values: Floats) -> bool:
    steps = np.diff(values)
    rising = np.mean(steps[steps != 0] > 0) if steps.any() else 0.5
    is_small = np.percentile(np.abs(values), _USUAL_PERCENT) <= _MAX_DEGREES
    return is_small and _SWEEPING_SHARE <= max(rising, 1 - rising) < 1


def _is_time(values: Floats, turns: int) -> bool:
    """It never falls, and it does not just count rows or turns."""
    steps = np.diff(values)
    counts = np.isin(steps, (0, 1)).all() and (steps.all() or steps.sum() <= 2 * turns)
    return bool((steps >= 0).all() and not counts)


def _is_distance(values: Floats) -> bool:
    """It falls as well as rises, and is neither a flag nor a quality."""
    is_byte = np.percentile(values, _USUAL_PERCENT) <= _MAX_QUALITY and not (values % 1).any()
    return bool((np.diff(values) < 0).any() and not is_byte)


def _guessed(table: Table, rows: np.ndarray) -> dict[str, list[int]]:
    numbers, clocks = {}, []
    for index in range(int(np.median(table.widths[rows]))):
        values = table.column(index)[rows]
        if np.isfinite(values).mean() > 0.5:
            numbers[index] = values[np.isfinite(values)]
        elif _CLOCK.search(table.cells(index)[rows[len(rows) // 2]]):
            clocks.append(index)
    angles = [index for index, values in numbers.items() if _is_angle(values)]
    sweep = numbers[angles[0]] if angles else np.zeros(1)
    turns = 1 + int((np.abs(np.diff(sweep)) > np.ptp(sweep) / 2).sum())
    times = [index for index, values in numbers.items() if _is_time(values, turns)]
    rest = [i for i, values in numbers.items() if i not in angles and _is_distance(values)]
    return {"angle": angles, "distance": rest, "time": clocks or times}


def _stated_units(reading: Reading) -> set[str]:
    words = re.findall(r"[^\s,]+", reading.units or "")
    units = [next((u for u in _METRES | _RADIANS if _means(u, word)), None) for word in words]
    if None in units or any(len(kind.keys() & units) > 1 for kind in (_METRES, _RADIANS)):
        raise reading.error(
            f"cannot have the units {reading.units!r}: give mm, cm or m, deg or rad, as in mm,deg"
        )
    return {unit for unit in units if unit}


def _find_columns(table: Table, rows: Indices, labels: list[str], reading: Reading) -> _Columns:
    """`rows` are those that hold numbers, and `labels` are names found inside them."""
    above = [table.row(row) for row in range(max(0, rows[0] - 10), rows[0])]
    headers = [row for row in [*above, labels] if any(_named(row).values())]
    width = np.median(table.widths[rows])
    header = next((row for row in reversed(headers) if len(row) >= width), [])
    if reading.columns is not None:
        header = reading.columns.split(",")
    elif not _named(header)["angle"] and any(map(_names_x_and_y, above)):
        raise reading.error(
            "has x and y, not angles and distances: write it with the header time,angle,distance"
        )
    found = _named(header)
    if reading.columns is None and any(len(places) != 1 for places in found.values()):
        guess = _guessed(table, rows)
        taken = {places[0] for places in found.values() if len(places) == 1}
        for role in _ROLES:
            if len(found[role]) != 1:
                allowed = found[role] or set(guess[role]) - taken
                found[role] = [place for place in guess[role] if place in allowed]
    angles, distances, times = (found[role] for role in _ROLES)
    are_clear = len(angles) == len(distances) == 1 and angles != distances
    if not are_clear or max(angles + distances) >= width:
        example = ", ".join(table.row(rows[0])[:8])
        raise reading.error(
            f"has unclear columns (a row is: {example}): set columns (--columns) to their "
            "names in order, with - for one to skip, as in time,-,angle,distance"
        )
    units = _stated_units(reading)
    for place, kind in ((angles[0], _RADIANS), (distances[0], _METRES)):
        if place < len(header) and not units & kind.keys():
            units |= {unit for unit in kind if _means(unit, header[place])}
    time = times[0] if times else -1
    has_clock = bool(times) and bool(np.isnan(table.column(time)[rows]).all())
    return _Columns(angles[0], distances[0], time, has_clock, frozenset(units))


def _in_degrees(angles: Floats, columns: _Columns) -> bool:
    if stated := columns.units & _RADIANS.keys():
        return "deg" in stated
    return bool(np.percentile(np.abs(angles[:_ROWS_JUDGED]), _USUAL_PERCENT) > _MAX_RADIANS)


def _look_like_centimetres(returns: Floats) -> bool:
    """Many would be too near to measure in millimetres, or they have every tenth and no finer."""
    too_near = np.mean((returns >= _CODES_BELOW) & (returns < _NEAREST_MM)) > _TELLING_SHARE
    hundredths = np.unique(np.rint(returns * 100) % 100)
    return bool(too_near) or np.array_equal(hundredths, np.arange(0, 100, 10))


def _metres_per_unit(distances: Floats | Ranges, units: Set[str], reading: Reading) -> float:
    if stated := units & _METRES.keys():
        return _METRES[min(stated)]
    sample = distances[:: len(distances) // _ROWS_JUDGED | 1].astype(np.float64)
    returns = sample[np.isfinite(sample) & (sample > 0)]
    if returns.size and np.ptp(returns):
        returns = returns[returns < returns.max()]  # The largest may be a code for no return.
    if not returns.size or np.percentile(returns, _USUAL_PERCENT) <= _METRES_BELOW:
        return _METRES["m"]
    far = np.percentile(returns, _FARTHEST_PERCENT)
    # RPLIDAR and YDLIDAR count quarters of a millimetre.
    in_quarters = not (returns % 0.25).any() and np.mean(returns % 0.5 != 0) > _TELLING_SHARE
    if far < _LONGEST_REACH_CM and not in_quarters:
        doubt = (
            f"has distances up to about {far:.0f}, which may be {far / 1000:.2g} m in mm or "
            f"{far / 100:.2g} m in cm: set units (--units) to mm or cm"
        )
        if far < _LARGE_HALL_CM or _look_like_centimetres(returns):
            raise reading.error(doubt)
        reading.warn(f"{doubt}. It was read as mm, which is likelier")
    return _METRES["mm"]


def _doubt_time_unit(stamps: Floats, reading: Reading) -> None:
    """Scans that are many seconds apart look like quick ones, stamped in the next smaller unit."""
    stamps_s = in_seconds(stamps)
    are_dates = (_UNIX_TIME_S[0] < 1000 * stamps_s) & (1000 * stamps_s < _UNIX_TIME_S[1])
    if reading.scan_hz is None and (are_dates & (stamps_s != stamps)).any():
        step_s = np.nanmedian(np.diff(stamps_s))
        reading.warn(
            f"was read as scans {step_s:.3g} s apart. If its stamps are Unix time, they are "
            f"{1000 * step_s:.4g} s apart: then set scan_hz (--scan-hz) to {0.001 / step_s:.4g}"
        )


def _layout(width: int, reading: Reading) -> tuple[int, int, int]:
    """The places of the time (or -1) and of the first range, and the number of ranges."""
    found = [_COLUMN.fullmatch(name) for name in (reading.columns or "").split(",")]
    runs = [(each[1].lower(), int(each[2] or 0)) for each in found if each]
    names = [name for name, _ in runs]
    if all(found) and names.count("ranges") == 1 and reading.field_of_view_rad:
        rest = width - sum(count or 1 for name, count in runs if name != "ranges")
        counts = [count or (rest if name == "ranges" else 1) for name, count in runs]
        starts = dict(zip(names, np.cumsum([0, *counts]).tolist(), strict=False))
        beams = counts[names.index("ranges")]
        if beams > 1 and sum(counts) <= width:
            return starts.get("time", -1), starts["ranges"], beams
    raise reading.error(
        f"has a scan per row, of {width:,} cells, and does not state its angles. Set "
        "field_of_view_rad (--fov-deg, such as 360 or 240), and columns (--columns) to the "
        "cells in order: ranges for the run of ranges, time, and - for one to skip. For example "
        "-,-,time,ranges, or with counts time,-:23,ranges:682. Without a time, set scan_hz "
        "(--scan-hz) too"
    )


def _check_ranges(table: Table, rows: Indices, places: range, reading: Reading) -> None:
    """Refuses `columns` that would take a column of times or of words for a beam."""
    header = table.row(rows[0] - 1) if rows[0] else []
    times = _named(header)["time"] if len(header) == table.widths[rows[0]] else []
    checked = np.isin(np.arange(len(table)), rows[:_ROWS_CHECKED])
    are_words = (table.numbers(places, checked) == WORD).all(0)
    for place in places:
        if place in times or are_words[place - places.start]:
            raise reading.error(
                f"has {'its times' if place in times else 'no numbers'} in column {place + 1}, "
                "among the ranges: set columns (--columns) to the cells in order, with - for one "
                "to skip, as in ranges,time or time,ranges,-"
            )


def _read_scan_rows(
    tables: Iterable[Table], first: Table, are_scans: Mask, reading: Reading
) -> Recording:
    """`are_scans` marks the rows of the `first` table that have many numbers."""
    width = int(np.bincount(first.widths[are_scans]).argmax())
    time, start, beams = _layout(width, reading)
    rows = np.flatnonzero(are_scans & (first.widths == width))
    _check_ranges(first, rows, range(start, start + beams), reading)
    view_rad = reading.field_of_view_rad or math.tau
    is_circle = math.isclose(view_rad, math.tau, rel_tol=1e-3)
    geometry = (0.0, math.tau / beams) if is_circle else (-view_rad / 2, view_rad / (beams - 1))
    parts, dropped = [], 0
    for table in tables:
        counts = np.full(len(table), beams)
        whole, ranges = table.runs(table.widths == width, start, counts)
        dropped += int((table.count_numbers(~whole) > 1).sum())
        fixed = (np.full(len(table), value) for value in (*geometry, CODES_BELOW_M, math.inf))
        per_scan = (table.column(time), *fixed, counts)
        parts.append(chosen(whole, per_scan, ranges))
    if dropped:
        reading.warn(f"has rows of another length, or damaged: dropped {count_of(dropped, 'row')}")
    sweeps = joined(parts, reading)
    stamped = np.isfinite(sweeps.stamps_s)
    if reading.scan_hz is None and 0.5 < stamped.mean() < 1:
        reading.warn(f"has rows without a time: dropped {count_of(int((~stamped).sum()), 'row')}")
        sweeps = sweeps.only(stamped)
    scale = _metres_per_unit(sweeps.ranges_m, _stated_units(reading), reading)
    ranges_m = (sweeps.ranges_m / np.float32(1 / scale)).astype(np.float32, copy=False)
    _doubt_time_unit(sweeps.stamps_s, reading)
    stamps_s = in_seconds(sweeps.stamps_s)
    return to_recording(sweeps._replace(stamps_s=stamps_s, ranges_m=ranges_m), reading)


class _Wording:
    """Labels and units written inside each row, as in "theta: 0.23 Dist: 240 mm"."""

    def __init__(self, sample: bytes) -> None:
        lines = [line for line in sample.split(b"\n") if line.strip()] or [b""]
        labels, units = (kind.findall(lines[len(lines) // 2]) for kind in (_LABEL, _UNIT))
        self.labels = [label.decode() for label in labels] if len(labels) >= 2 else []
        self.units = b",".join(units).decode()
        self.known_units = "mm" if self.labels == _SLAMTEC_LABELS else self.units

    def removed(self, block: bytes) -> bytes:
        for label in self.labels:
            block = block.replace(label.encode(), b" ")
        if self.labels:  # Slamtec's program marks the first point of a turn with an S.
            block = (b"\n" + block).replace(b"\nS ", b"\n")
        return _UNIT.sub(b"", block) if self.units else block


def _clock_s(text: bytes) -> float:
    if not (found := _CLOCK.search(text)):
        return math.nan
    hours, half = int(found[1]), (found[4] or b"").lower()
    hours = hours % 12 + 12 * (half == b"pm") if half else hours
    return hours * 3600 + int(found[2]) * 60 + float(found[3].replace(b",", b"."))


def _points(tables: Iterable[Table], columns: _Columns, reading: Reading) -> list[np.ndarray]:
    """Angles, distances and stamps. Times of day stay text, since only one a turn is needed."""
    parts, points, dropped = [], 0, 0
    for table in tables:
        has_number = columns.time >= 0 and not columns.has_clock
        time = columns.time if has_number else columns.angle
        angles, distances, stamps = table.numbers([columns.angle, columns.distance, time]).T
        whole = (np.abs(angles) <= _MAX_DEGREES) & (distances != WORD)
        dropped += int((~whole & np.logical_or.accumulate(whole | (points > 0))).sum())
        stamps = np.where(has_number & (stamps != WORD), stamps, np.nan)
        if columns.has_clock:  # It may follow a date, or be followed by PM.
            pairs = zip(table.cells(columns.time), table.cells(columns.time + 1), strict=True)
            stamps = np.array([*map(table.separator.join, pairs)], _CLOCK_TEXT)
        parts.append((angles[whole], distances[whole], stamps[whole]))
        points += int(whole.sum())
        reading.check_size(4 * points)  # A point takes that much more memory than a range.
    if dropped:
        reading.warn(f"is cut off or has other text: dropped {count_of(dropped, 'row')}")
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _turn_stamps_s(cells: np.ndarray, has_clock: bool, reading: Reading) -> Floats:
    """From a stamp for each turn; NaN if they cannot tell turns apart."""
    stamps = np.array([_clock_s(text) for text in cells]) if has_clock else cells
    known = np.flatnonzero(np.isfinite(stamps))
    if len(stamps) < 2 or len(known) <= len(stamps) / 2:
        return stamps
    stamps = np.unwrap(stamps[known], period=_DAY_S) if has_clock else stamps[known]
    elapsed = np.interp(np.arange(len(cells)), known, stamps - stamps[0])
    if has_clock and np.median(np.diff(elapsed)) > 0:
        return elapsed  # A time of day is in seconds, however far apart the scans are.
    _doubt_time_unit(stamps, reading)
    return in_seconds(elapsed)


def _in_the_sweep(angles_rad: Floats, reading: Reading) -> Indices:
    """The places of all points but those whose angle is a glitch, which could start a turn."""
    sample = angles_rad[:: angles_rad.size // SAMPLE_SIZE | 1]
    low, high = np.percentile(sample, [_WILD_PERCENT, 100 - _WILD_PERCENT], method="nearest")
    low, high = min(low, high - math.tau), max(high, low + math.tau)  # Room for a whole circle.
    good = (angles_rad > low - JITTER_RAD) & (angles_rad < high + JITTER_RAD)
    if wild := int((~good).sum()):
        reading.warn(f"has angles outside its sweep: dropped {count_of(wild, 'point')}")
    far = np.flatnonzero(np.abs(wrapped(np.diff(angles_rad))) > JITTER_RAD)
    for length in range(1, _LONGEST_STRAY + 1):
        before = far[np.isin(far + length, far)]
        across = np.abs(wrapped(angles_rad[before + length + 1] - angles_rad[before]))
        good[before[across < JITTER_RAD, None] + np.arange(1, length + 1)] = False
    return np.flatnonzero(good)


def _read_points(tables: Iterable[Table], columns: _Columns, reading: Reading) -> Recording:
    angles, distances, stamps = _points(tables, columns, reading)
    if len(angles) < 2:
        raise reading.error("holds no whole scan")
    scale = _metres_per_unit(distances, columns.units, reading)
    # These sensors count degrees clockwise. Radians come from software that has turned them round.
    angles_rad = -np.radians(angles) if _in_degrees(angles, columns) else angles
    if (kept := _in_the_sweep(angles_rad, reading)).size < 2:
        raise reading.error("holds no whole scan")
    members, counts = whole_turns(angles_rad[kept], _EDGE_STEPS, "point", reading)
    kept, beams = kept[members], Beams(full_circle(reading.beams or _DEFAULT_BEAMS))
    reading.check_size(counts.size * beams.angles_rad.size)
    lasts = np.sort(kept[np.cumsum(counts) - 1])
    times_s = reading.times_s(_turn_stamps_s(stamps[lasts], columns.has_clock, reading))
    with np.errstate(over="ignore"):
        ranges_m = (distances[kept] * scale).astype(np.float32)
    reading.clean(ranges_m)
    scans_m = beams.bin(ranges_m, reading.mounted(angles_rad[kept]), counts, 0.0)
    return Recording(times_s, scans_m, beams.angles_rad)


def read_table(first_block: bytes, blocks: Iterable[bytes], reading: Reading) -> Recording | None:
    """`blocks` is the whole file, `first_block` included. None if it has no rows of numbers."""
    wording = _Wording(sample_of(first_block))
    reading = replace(reading, units=reading.units or wording.known_units)
    start = wording.removed(first_block)
    dialect = find_dialect(sample_of(start), reading)
    table = Table(start, dialect)
    tables = (Table(wording.removed(block), dialect) for block in blocks)
    numbers = table.count_numbers()
    are_scans = numbers >= _FEWEST_BEAMS
    if 2 * numbers[are_scans].sum() > numbers.sum():
        return _read_scan_rows(tables, table, are_scans, reading)
    if not len(rows := np.flatnonzero(numbers >= 2)[:_ROWS_JUDGED]):
        return None
    return _read_points(tables, _find_columns(table, rows, wording.labels, reading), reading)
