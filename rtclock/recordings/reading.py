"""How to read a recording, where the file itself does not say."""

import math
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number, printable
from rtclock.scans import CODES_BELOW_M, MAX_BEAMS, Floats, Ranges, clean_in_place

Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

MAX_RANGES = 2**29  # 2 GiB: 41 hours of 360 beams at 10 Hz.
_SLOWEST_SCAN_S = 5.0  # Sets the unit of numeric stamps, since the next smaller is a thousandth.
_LARGEST_STEP = 1e15
_JUMP_S = 3600.0  # Between two scans, more is a clock being set rather than a pause.
_UNSET_JUMP_S = 10.0  # The same, next to a stamp of 0 or less.
_LEAST_M = 1e-30  # Within float32, in which ranges are compared.


class Listener(Protocol):
    """Gets a bag's messages of other `types`, and what is needed to join them to its scans."""

    types: Collection[str]
    stamps_s: Floats  # of each scan, as the bag has it
    frame: str

    def add(self, topic: str, type_name: str, data: bytes, is_cdr: bool) -> None: ...


@dataclass(frozen=True)
class Reading:
    """One call of `read_recording`, which describes the fields."""

    path: Path
    topic: str | None
    columns: str | None
    units: str | None
    decimal: str | None
    scan_hz: float | None
    field_of_view_rad: float | None
    min_range_m: float | None
    max_range_m: float | None
    keep_too_close: bool
    beams: int | None
    yaw_rad: float | None
    upside_down: bool
    base_frame: str | None
    progress: Callable[[float], None]
    listener: Listener | None

    def __post_init__(self) -> None:
        check_number("yaw_rad", self.yaw_rad or 0.0)
        if self.scan_hz is not None:
            check_number("scan_hz", self.scan_hz, 0, above=True)
        if self.field_of_view_rad is not None:
            view_deg = math.degrees(check_number("field_of_view_rad", self.field_of_view_rad))
            check_number("The field of view, in degrees,", round(view_deg, 1), 0, 360, above=True)
        if self.min_range_m is not None:
            check_number("min_range_m", self.min_range_m, 0)
        if self.max_range_m is not None:
            check_number("max_range_m", self.max_range_m, 0, above=True)
        if self.beams is not None:
            check_integer("beams", self.beams, 1, MAX_BEAMS)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path} {problem}.")

    def warn(self, problem: str) -> None:
        warnings.warn(printable(f"{self.path} {problem}."), stacklevel=2)

    def check_size(self, ranges: int) -> None:
        if ranges > MAX_RANGES:
            raise self.error(f"holds more than {MAX_RANGES:,} ranges: split it into shorter files")

    def clean(self, ranges_m: Ranges, low_m: float = 0.0, high_m: float = math.inf) -> None:
        """In place, given the limits that the file states."""
        low_m = max(_LEAST_M, low_m if self.min_range_m is None else self.min_range_m)
        high_m = min(high_m if high_m > 0 else math.inf, self.max_range_m or math.inf)
        if self.keep_too_close:
            clean_in_place(ranges_m, low_m, high_m, (), min(low_m, CODES_BELOW_M))
        else:
            clean_in_place(ranges_m, low_m, high_m, -math.inf, low_m)

    def mounted(self, angles_rad: Floats) -> Floats:
        """The sensor's angles as the robot's."""
        return (self.yaw_rad or 0.0) + (-angles_rad if self.upside_down else angles_rad)

    def times_s(self, stamps_s: Floats) -> Floats:
        """Seconds from the first scan. `stamps_s` is NaN or constant if the file has none."""
        if self.listener:
            self.listener.stamps_s = stamps_s
        if self.scan_hz is not None:
            return np.arange(len(stamps_s)) / self.scan_hz
        if not np.isfinite(stamps_s).all() or (len(stamps_s) > 1 and np.ptp(stamps_s) == 0):
            raise self.error(
                "has no usable time stamps: set scan_hz (--scan-hz) to the sensor's scans a second"
            )
        steps_s = np.diff(stamps_s)
        unset = np.minimum(stamps_s[:-1], stamps_s[1:]) <= 0
        usual_s = np.median(np.abs(steps_s)) if steps_s.size else 0.0
        unset_jump_s = np.clip(2 * usual_s, _UNSET_JUMP_S, _JUMP_S)  # Slow scans may start at 0.
        jumps = np.abs(steps_s) > np.where(unset, unset_jump_s, _JUMP_S)
        if not jumps.any() or jumps.all():
            return stamps_s - stamps_s[0]
        first = int(jumps.argmax())
        self.warn(
            f"has a clock that jumps by {steps_s[first]:+,.0f} s after scan {first + 1:,}: "
            f"closed up {count_of(int(jumps.sum()), 'jump')}, and kept every scan"
        )
        steps_s[jumps | (unset & (steps_s == 0))] = np.median(steps_s[~jumps])
        return np.append(0.0, np.cumsum(steps_s))


def in_seconds(stamps: Floats) -> Floats:
    """From whichever of s, ms, us and ns puts scans 5 ms to 5 s apart; NaN if none does."""
    steps = np.diff(stamps[np.isfinite(stamps)])
    if not steps.size:
        return stamps
    usual = np.median(steps)
    if not 0 < usual < _LARGEST_STEP:
        return stamps * np.nan
    return stamps / 1000.0 ** max(0, math.ceil(math.log(usual / _SLOWEST_SCAN_S, 1000)))


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
