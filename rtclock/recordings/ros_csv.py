"""A LaserScan topic exported as CSV, with a scan per row.

Tools differ in how they write the ranges:
    a column each, under a header       rostopic echo -p, bagpy
    a list in one cell                  rosbag_to_csv, bag2csv
    a cell each, with no header         ros2 topic echo --csv
Under a header, columns are found by their names, in any order.
"""

import itertools
import re
from collections.abc import Iterable

import numpy as np

from rtclock.recordings.reading import Indices, Mask, Reading, count_of, in_seconds
from rtclock.recordings.sweeps import (
    chosen,
    has_geometry,
    joined,
    one_sensor,
    to_recording,
    with_nans_settled,
)
from rtclock.recordings.text import Dialect, Table, find_dialect, sample_of
from rtclock.scans import Floats, Recording

_HEADER = re.compile(rb"angle.?increment", re.IGNORECASE)
# Seconds, nanoseconds, a frame's name, and the seven numbers of a scan's geometry.
_ROS2_ROW = re.compile(
    rb'^[ "]*\d[\d., ]{0,16}?"?([,;\t])[ "]*\d[\d., ]{0,14}?"?\1'
    rb'[ "]*([^-+\d\s",;][^,;\t\n]{0,200})?'
    rb'(\1[ "]*-?\d(?:[\d.]{0,30}|\d*,\d+)(e[-+]\d+)?[ "]*){7}\1[^\n]{20}',
    re.MULTILINE | re.IGNORECASE,
)
_GEOMETRY = ("anglemin", "anglemax", "angleincrement", "rangemin", "rangemax")
_ROS2_PLACES = {"secs": 0, "nsecs": 1, "frameid": 2, "ranges": 10} | dict(
    zip(_GEOMETRY, (3, 4, 5, 8, 9), strict=True)
)
# How a column's name ends, without case or punctuation.
_ENDINGS = {name: name for name in (*_GEOMETRY, "frameid", "intensities0")} | {
    "ranges": "ranges0?",
    "secs": "(^|stamp)secs?",
    "nsecs": "(^|stamp)n(ano)?secs?",
    "stamp": "(^|header)stamp",
    "time": "^(rosbag)?time(stamp)?(ns)?",
}
_LIST = re.compile(rb"(?:\('f', *)?[\[(]( *(?:[-\d]|inf|nan)[^\[\]()\n]*)([\])]?)", re.IGNORECASE)
_LIST_TAG = re.compile(rb"#\d+")
_LIST_BLANKS = bytes.maketrans(b",;'\"", b"   ?")
_EXPORT_AGAIN = "name the bag itself, or export it again with rostopic echo -p"
_COUNT_SLACK = 0.05  # How far a driver's count may be from what its angles say.

_Rows = tuple[Table, Indices, Mask, Floats]  # The fields, counts, whole rows and their ranges.


def is_ros_csv(sample: bytes) -> bool:
    return bool(_HEADER.search(sample) or _ROS2_ROW.search(sample))


def _places(names: list[str], reading: Reading) -> dict[str, int]:
    lines = "\n".join(names)
    found = {field: re.search(f"(?m)(?:{ending})$", lines) for field, ending in _ENDINGS.items()}
    places = {field: lines.count("\n", 0, at.start()) for field, at in found.items() if at}
    if {"anglemin", "angleincrement", "ranges"} - places.keys():
        raise reading.error(
            f"needs the columns angle_min, angle_increment and ranges: {_EXPORT_AGAIN}"
        )
    return places


def _range_places(names: list[str], reading: Reading) -> Indices:
    """Where ranges0, ranges1 and so on are."""
    found = [re.search(r"ranges(\d{1,9})$", name) for name in names]
    numbered = sorted((int(each[1]), place) for place, each in enumerate(found) if each)
    if [beam for beam, _ in numbered] != [*range(len(numbered))]:
        raise reading.error(f"lacks or repeats some of ranges0, ranges1...: {_EXPORT_AGAIN}")
    return np.array([place for _, place in numbered], np.int64)


class _Export:
    """One file's layout, and the rows of its blocks."""

    def __init__(self, first_block: bytes, reading: Reading) -> None:
        found = _HEADER.search(sample_of(first_block))
        self.start = first_block.rfind(b"\n", 0, found.start()) + 1 if found else 0
        self.header = first_block[self.start :].partition(b"\n")[0] if found else b""
        rows = sample_of(first_block[self.start + len(self.header) :])
        if not rows.strip():
            raise reading.error("holds no whole scan")
        self._has_lists = any(mark in rows for mark in (b"[", b"(")) and bool(_LIST.search(rows))
        self._dialect = find_dialect(_LIST.sub(b"", rows) if self._has_lists else rows, reading)
        cells = Table(self.header, self._dialect).row(0) if self.header else []
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        self.places = _places(names, reading) if names else _ROS2_PLACES
        self.in_nanoseconds = any(name.startswith("field") for name in names)
        self._range_places, self._width = _range_places(names, reading), len(names)
        self._first_span = np.nan
        if b"..." in rows and re.search(rb"[,;\t][ '\"]*\.\.\.", rows):
            raise reading.error(
                "has scans cut short with '...': name the bag itself, or export it again with "
                "ros2 topic echo --csv --full-length"
            )

    def column(self, table: Table, name: str) -> Floats:
        return table.column(self.places.get(name, -1))

    def _spans(self, table: Table) -> Floats:
        """The steps from each scan's first angle to its last."""
        first, last, step = (self.column(table, name) for name in _GEOMETRY[:3])
        with np.errstate(all="ignore"):
            return np.rint((last - first) / step)

    def _usable(self, table: Table) -> Mask:
        first, step = self.column(table, "anglemin"), self.column(table, "angleincrement")
        return has_geometry(first, step, table.widths)

    def _listed(self, block: bytes) -> _Rows:
        """Each list is set aside, and its number left in its cell."""
        lists: dict[bytes, bytes] = {}

        def set_aside(found: re.Match[bytes]) -> bytes:
            tag = b"#%d" % len(lists)
            lists[tag] = found[1].translate(_LIST_BLANKS).strip() if found[2] else b""
            return tag

        fields = Table(_LIST.sub(set_aside, block), self._dialect)
        tags = map(_LIST_TAG.search, fields.cells(self.places["ranges"]))
        ranges = Table(b"\n".join((tag and lists.get(tag[0])) or b"?" for tag in tags), Dialect())
        return fields, ranges.widths, *ranges.runs(self._usable(fields), 0, ranges.widths)

    def _under_header(self, table: Table) -> _Rows:
        """The header fits the first scan only. A later one is as much longer as its angles say."""
        spans, start, order = self._spans(table), self.places["ranges"], self._range_places
        if (np.diff(order) != 1).any():  # In another order, only the header's beams have names.
            counts = np.full(len(table), order.size)
            whole = self._usable(table) & (table.widths <= self._width)
            return table, counts, *table.runs(whole, 0, counts, order)
        if np.isnan(self._first_span):
            self._first_span = next(iter(spans[np.isfinite(spans)]), np.nan)
        more = np.nan_to_num(spans - self._first_span, posinf=0, neginf=0)
        counts = np.clip(order.size + more, 0, 2**31).astype(np.int64)
        cells_per_beam = 2 if self.places.get("intensities0", 0) > start else 1
        whole = self._usable(table) & (table.widths >= start + cells_per_beam * counts)
        return table, counts, *table.runs(whole, start, counts)

    def _unnamed(self, table: Table, is_ended: bool) -> _Rows:
        """Only a row's length tells whether as many intensities follow its ranges."""
        start, expected = self.places["ranges"], self._spans(table) + 1
        cells = table.widths - start
        cells_per_beam = np.where(cells > 1.5 * expected, 2, 1)
        counts, odd = np.divmod(cells, cells_per_beam)
        whole = (odd == 0) & (np.abs(counts - expected) <= 2 + _COUNT_SLACK * expected)
        if not is_ended and len(table) > 1:  # A cut of a few cells would pass for a shorter scan.
            whole[-1] &= cells[-1] - cells[-2] == cells_per_beam[-2] * (expected[-1] - expected[-2])
        return table, counts, *table.runs(whole & self._usable(table), start, counts)

    def rows(self, block: bytes) -> _Rows:
        block = block.replace(self.header, b"") if self.header else block
        if self._has_lists:
            return self._listed(block)
        table = Table(block, self._dialect)
        if self._range_places.size:
            return self._under_header(table)
        return self._unnamed(table, block.endswith(b"\n"))


def read_ros_csv(first_block: bytes, blocks: Iterable[bytes], reading: Reading) -> Recording:
    """`blocks` is the whole file, `first_block` included."""
    export = _Export(first_block, reading)
    parts, frames, dropped, skip = [], [], 0, export.start
    for block in blocks:
        table, counts, whole, ranges_m = export.rows(block[skip:])
        skip = 0
        first, _, step, low, high = (export.column(table, name) for name in _GEOMETRY)
        dropped += int((~whole).sum())
        stamps = [export.column(table, name) for name in ("secs", "nsecs", "stamp", "time")]
        per_scan = (np.column_stack(stamps), first, step, *np.nan_to_num([low, high]), counts)
        parts.append(chosen(whole, per_scan, ranges_m))
        names = itertools.compress(table.cells(export.places.get("frameid", -1)), whole)
        frames += [name.strip(b" '").decode(errors="replace") for name in names]
    if dropped:
        reading.warn(f"is cut off or damaged: dropped {count_of(dropped, 'row')}")
    sweeps = with_nans_settled(one_sensor(joined(parts, reading), frames, "", reading)[0])
    seconds, nanoseconds, *others = sweeps.stamps_s.T
    sent_s, received_s = (
        each / 1e9 if export.in_nanoseconds else in_seconds(each) for each in others
    )
    if "secs" in export.places:
        sent_s = seconds + nanoseconds / 1e9
    return to_recording(sweeps._replace(stamps_s=np.column_stack([sent_s, received_s])), reading)
