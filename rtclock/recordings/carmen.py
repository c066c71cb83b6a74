"""CARMEN logs: a message per line, which ends with a stamp, a host and the logger's stamp.

FLASER n ranges pose(3) odometry(3)
ROBOTLASER1 type first fov step max accuracy mode n ranges m remissions motion(10 or 11)
RAWLASER1, the same without the motion
"""

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from rtclock.recordings.reading import Indices, Reading, count_of
from rtclock.recordings.sweeps import Sweeps, chosen, has_geometry, joined, to_recording
from rtclock.recordings.text import Dialect, Table
from rtclock.scans import Floats, Recording

# Logs often hold the front laser under several names, so the first of these is the default.
_FRONT_LASER = ("ROBOTLASER1", "FLASER", "RAWLASER1")
_NAME = re.compile(rb"\n[ \t]*([FR]LASER|(?:ROBOT|RAW)LASER\d)[ \t]", re.IGNORECASE)
_ANY_MESSAGE = re.compile(rb"\n(PARAM|ODOM) |" + _NAME.pattern, re.IGNORECASE)
_STATED_LIMIT = re.compile(rb"\nPARAM\s+robot_front_laser_max\s+(\d+\.?\d*)")
_STAMP_CELLS = 3
_SICK_RANGE_M, _SICK_LAST_CODE_M = 80.0, 82.0  # Between them lie its codes for no return.


def is_carmen(block: bytes) -> bool:
    return bool(_ANY_MESSAGE.search(b"\n" + block))


def _whole_numbers(values: Floats) -> Indices:
    return np.where((values >= 0) & (values < 2**31), values, -1).astype(np.int64)


def _sweeps(table: Table, name: str, limit_m: float, unstamped: bool) -> Sweeps:
    """The whole scans of a table of `name` messages."""
    if name in ("FLASER", "RLASER"):
        start, counts = 2, _whole_numbers(table.column(1))
        first_rad = np.full(len(table), -math.pi / 2)
        step_rad = math.pi / np.maximum(1, counts - counts % 2)  # 180 beams end at 89 degrees.
        max_m = np.full(len(table), limit_m)
        spare, usual = table.widths - start - counts, [6]
    else:
        start, counts = 9, _whole_numbers(table.column(8))
        first_rad, step_rad, max_m = table.column(2), table.column(4), table.column(5)
        spare = table.widths - start - counts - 1 - _whole_numbers(table.column(start + counts))
        usual = [10, 11] if name.startswith("ROBOT") else [0]
    max_m = np.where(max_m < _SICK_LAST_CODE_M, np.minimum(max_m, _SICK_RANGE_M), max_m)
    stamped = np.isin(spare - _STAMP_CELLS, usual)
    stamps_s = np.where(stamped, table.column(table.widths - _STAMP_CELLS), np.nan)
    whole = has_geometry(first_rad, step_rad, counts)
    whole &= np.isin(spare, [0, *usual]) if unstamped else np.isfinite(stamps_s)
    per_scan = (stamps_s, first_rad, step_rad, np.zeros(len(table)), max_m, counts)
    whole, ranges_m = table.runs(whole, start, counts)
    return chosen(whole, per_scan, ranges_m)


def _choose_name(names: list[str], reading: Reading) -> str:
    if reading.topic is not None:
        choices = [name for name in names if name == reading.topic.upper()]
    else:
        choices = [name for name in _FRONT_LASER if name in names][:1] or names
    if len(choices) != 1:
        raise reading.error(f"has the lasers {', '.join(names)}: set topic (--topic) to one")
    return choices[0]


def _parts(blocks: Iterator[bytes], reading: Reading) -> Iterator[Sweeps]:
    limit_m = _SICK_RANGE_M
    for block in blocks:
        if stated := _STATED_LIMIT.search(b"\n" + block):
            limit_m = float(stated[1])
        if names := {name.decode().upper() for name in _NAME.findall(b"\n" + block)}:
            break
    else:
        raise reading.error("is a CARMEN log without FLASER, ROBOTLASER or RAWLASER messages")
    blocks, name = itertools.chain([block], blocks), _choose_name(sorted(names), reading)
    prefixes = tuple(spelt.encode() for spelt in (name, name.lower(), name.title()))
    unstamped, dropped = None, 0
    for block in blocks:
        lines = [line for line in block.split(b"\n") if line.lstrip().startswith(prefixes)]
        table = Table(b"\n".join(lines), Dialect())
        sweeps = _sweeps(table, name, limit_m, bool(unstamped))
        if unstamped is None and (unstamped := not sweeps.counts.size):
            sweeps = _sweeps(table, name, limit_m, unstamped)
        dropped += len(table) - sweeps.counts.size
        yield sweeps
    if dropped:
        reading.warn(f"is cut off or damaged: dropped {count_of(dropped, f'{name} line')}")


def read_carmen(blocks: Iterator[bytes], reading: Reading) -> Recording:
    return to_recording(joined(_parts(blocks, reading), reading), reading)
