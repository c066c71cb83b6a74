"""Time zones as tables that compiled code can read, and times as people hold them."""

import time
from bisect import bisect_left
from datetime import datetime, timedelta, timezone
from functools import cache
from itertools import pairwise
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError
from rtclock.models.schedule.state import DAY_S, MAX_TIME_S, OFFSETS

LOCAL = "local"  # The machine's own time zone.
Times = NDArray[np.float64]
_WEEK_S, _LAST_S = 7 * 86_400, 4_102_444_800  # Offsets are looked up from 1970 until 2100.
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# From how many seconds each unit is used, its size, and its name.
_UNITS = ((2 * 86_400, 86_400, "days"), (7200, 3600, "h"), (600, 60, "min"), (0, 1, "s"))


def zone_of(name: str | None) -> Any:
    """As `datetime.astimezone` takes it, for which None is the machine's."""
    if name in (None, LOCAL):
        return None if name else timezone.utc
    try:
        return ZoneInfo(str(name))
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(
            f"There is no time zone {name!r:.60}: give one such as 'Europe/Berlin', or '{LOCAL}'."
        ) from error


def offset_table(name: str | None) -> Times:
    """Two rows: from when each offset from UTC holds, and that offset."""
    return _offset_table(name, (time.tzname, time.timezone))


@cache
def _offset_table(name: str | None, _machine: object) -> Times:
    zone = zone_of(name)

    def offset_s(time_s: int) -> float:
        return datetime.fromtimestamp(time_s, zone).astimezone(zone).utcoffset().total_seconds()  # type: ignore[union-attr]

    changes = [(-np.inf, offset_s(_WEEK_S))]
    for end_s in range(_WEEK_S, _LAST_S if name else 0, _WEEK_S):
        if (new := offset_s(end_s)) != changes[-1][1]:
            week = range(end_s - _WEEK_S, end_s + 1)
            changes.append((week[bisect_left(week, True, key=lambda t: offset_s(t) == new)], new))
    return np.array((changes + [(np.inf, 0)] * OFFSETS)[:OFFSETS]).T


def _from_wall_clock(wall_s: Times, name: str | None) -> Times:
    """In the hour that comes twice, a time is the first, unless the times have just gone back."""
    from_s, offsets_s = offset_table(name)
    flat = wall_s.ravel()
    first, second = (
        flat - offsets_s[np.searchsorted(from_s + shift_s, flat, "right").clip(1) - 1]
        for shift_s in (np.maximum(offsets_s, np.roll(offsets_s, 1)), offsets_s)
    )
    twice = np.flatnonzero(second > first)
    for before, at in pairwise(twice):
        if first[at] < first[before] < first[at] + DAY_S:
            first[at] = second[at]
    return first.reshape(wall_s.shape)


def to_seconds(argument: str, times: Any, name: str | None) -> Times:
    """A new array. A date without an offset is local time in the zone of this name."""
    try:
        if getattr(getattr(times, "dtype", None), "tz", None):  # pandas
            times, name = np.asarray(times, "datetime64[us]"), None
        values = np.asarray(times)
        if values.dtype.kind == "O":
            each = [_one_in_seconds(value, name) for value in values.flat]
            return np.array(each, np.float64).reshape(values.shape)
        if values.dtype.kind == "M":
            wall_s = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            return _from_wall_clock(np.asarray(wall_s), name)
        if values.dtype.kind == "m":
            return np.asarray(values / np.timedelta64(1, "s"))
        return values.astype(np.float64, order="C", casting="same_kind")
    except (TypeError, ValueError, OverflowError) as error:
        raise bad_time(argument, times) from error


def _one_in_seconds(value: Any, name: str | None) -> float:
    if isinstance(value, datetime):
        value = getattr(value, "to_pydatetime", lambda warn: value)(warn=False)
        return (value if value.tzinfo else value.replace(tzinfo=zone_of(name))).timestamp()
    return value.total_seconds() if isinstance(value, timedelta) else value + 0.0


def like(asked: Any, time_s: float, name: str | None) -> Any:
    """A time in the form in which another was asked. Infinity is a date that is later than any."""
    if not isinstance(asked, timedelta | np.timedelta64 | datetime | np.datetime64):
        return time_s
    elapsed = timedelta(seconds=min(time_s, MAX_TIME_S))
    if isinstance(asked, timedelta | np.timedelta64):
        return np.timedelta64(elapsed) if isinstance(asked, np.timedelta64) else elapsed
    own_zone = getattr(asked, "tzinfo", None)
    date = (_EPOCH + elapsed).astimezone(own_zone or zone_of(name))
    date = date if own_zone else date.replace(tzinfo=None)
    return np.datetime64(date) if isinstance(asked, np.datetime64) else date


def in_words(duration_s: float) -> str:
    size_s, unit = next(each[1:] for each in _UNITS if duration_s >= each[0])
    return f"{duration_s / size_s:.3g} {unit}"


def bad_time(argument: str, value: object) -> InputError:
    return InputError(
        f"{argument} must be datetimes, or seconds that are finite and within {MAX_TIME_S:g} of "
        f"zero, not {value!r:.60}."
    )
