"""sensor_msgs/LaserScan from its bytes. Its layout has never changed, so no schema is needed."""

import array
import struct

import numpy as np

from rtclock.recordings.reading import Floats, Reading, count_of
from rtclock.recordings.sweeps import Sweeps, has_geometry

TYPE_NAMES = ("sensor_msgs/msg/LaserScan", "sensor_msgs/LaserScan")

# Four bytes (ROS 1's sequence number, or CDR's encoding), the stamp and the frame name's length;
# then the name; then the angles, two times, the range limits and the count; then the ranges.
_LITTLE, _BIG = ((struct.Struct(f"{o}4xIII"), struct.Struct(f"{o}f4xf8xffI")) for o in "<>")
_CDR_BIG_ENDIAN = b"\0\0"
_RANGE_BYTES = 4
_DISTINCT_SHARE = 0.5


def best_stamps_s(sent_s: Floats, received_s: Floats) -> Floats:
    """The sensor's stamps, unless its driver left them out; then the recorder's. Or else NaN."""
    for stamps_s in (sent_s, received_s):
        distinct = np.count_nonzero(np.diff(stamps_s)) + 1
        if (stamps_s[1:] > 0).all() and distinct > _DISTINCT_SHARE * len(stamps_s):
            return stamps_s
    return np.full(len(sent_s), np.nan)


class LaserScans:
    """Gathers the messages of one topic."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._fields = array.array("d")
        self._ranges = bytearray()
        self._malformed = 0

    def add(self, data: bytes, received_ns: int, is_cdr: bool) -> None:
        is_big = is_cdr and data[:2] == _CDR_BIG_ENDIAN
        head, body = _BIG if is_big else _LITTLE
        try:
            seconds, nanoseconds, name_size = head.unpack_from(data)
            at = head.size + (name_size + 3 & -4 if is_cdr else name_size)
            fields = body.unpack_from(data, at)
        except struct.error:
            self._malformed += 1
            return
        at, size = at + body.size, fields[-1] * _RANGE_BYTES
        if at + size > len(data):
            self._malformed += 1
            return
        ranges = data[at : at + size]
        self._ranges += np.frombuffer(ranges, ">f4").astype("<f4").tobytes() if is_big else ranges
        self._fields.fromlist([seconds + nanoseconds / 1e9, received_ns / 1e9, *fields])
        self._reading.check_size(len(self._ranges) // _RANGE_BYTES)

    def sweeps(self) -> Sweeps:
        fields = np.frombuffer(self._fields).reshape(-1, 7)
        counts, ranges_m = fields[:, -1].astype(np.int64), np.frombuffer(self._ranges, "<f4")
        usable = has_geometry(fields[:, 2], fields[:, 3], counts)
        if not usable.any():
            raise self._reading.error("holds no whole scan")
        if dropped := self._malformed + int((~usable).sum()):
            self._reading.warn(f"has empty or malformed scans: dropped {count_of(dropped, 'scan')}")
            ranges_m = ranges_m[np.repeat(usable, counts)]
        sent_s, received_s, first_rad, step_rad, low_m, high_m, _ = fields[usable].T
        stamps_s = best_stamps_s(sent_s, received_s)
        return Sweeps(stamps_s, first_rad, step_rad, low_m, high_m, counts[usable], ranges_m)
