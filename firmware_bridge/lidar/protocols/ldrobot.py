"""LDROBOT's sensors: 47-byte packets of 12 points, with a clock and a CRC-8."""

import math
import struct
from functools import reduce

import numpy as np

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.dialogue import Line, Started, UnansweringDriver
from firmware_bridge.lidar.stream import NEED_MORE, NO_PACKET, STREAM, metres, u8, u16
from rtclock.primitives.block import layout
from rtclock.primitives.memory import bytes_at, header, view

SYNC, FORMAT = 0x54, 0x2C
START, STOP, SET_SPEED = 0xA0, 0xA1, 0xA2
TIME_OF_FLIGHT, LD14P, LDS02 = range(3)
# The two that triangulate: how the beam leans from the head's angle, and where it starts.
BEAM_SLOPE, AHEAD_MM = 0.11923, 5.9
ASIDE_MM = np.array([0.0, -18.975571, -20.14])
POINTS = 12
CLOCK_WRAP_MS = 30_000
_SIZE = 47
_TURN = 36_000  # In hundredths of a degree.
_LONGEST_GAP_MS = 70  # Less than a turn, so that a gap never joins two of them.
_SEAM_DEG = 10.0  # A packet's span. A gap this near to the zero spoils neither turn.
_RATE_GAIN = 0.02  # One packet's span gives the sample rate only to within a tenth.

# Where its spot straddles an edge, an LD06 invents a weak point a few centimetres away. Further
# off, a lone weak point is more often a thin object.
_WEAK, _GHOSTS_MM, _APART = 200, 1500, 1.03
_NOTES = layout(before_mm=np.int64)


def _crc_of(byte: int) -> int:
    for _ in range(8):
        byte = (byte << 1 ^ (0x4D if byte & 0x80 else 0)) & 0xFF
    return byte


CRC_TABLE = np.array([_crc_of(byte) for byte in range(256)], np.uint8)


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : s.end]
    notes = header(view(s.notes), _NOTES)
    if data[0] != SYNC or (data.size > 1 and data[1] != FORMAT):
        return NO_PACKET
    if data.size < _SIZE:
        return NEED_MORE
    crc = CRC_TABLE[0]
    for index in range(_SIZE):
        crc = CRC_TABLE[crc ^ data[index]]
    speed_deg_per_s, first, last = u16(data, 2), u16(data, 4), u16(data, 42)
    if crc or first > _TURN or last > _TURN:
        return -_SIZE

    step = (last - first) % _TURN / (POINTS - 1)
    if speed_deg_per_s and step:
        sample_s = step / 100.0 / speed_deg_per_s
        s.sample_s += (sample_s - s.sample_s) * (_RATE_GAIN if s.clocked else 1.0)
    jumped = stream.follow_clock(s, u16(data, 44), CLOCK_WRAP_MS, _LONGEST_GAP_MS, POINTS)
    between_turns = max(min(s.head_deg, 360.0 - s.head_deg), first / 100.0) < _SEAM_DEG
    if jumped and not between_turns:
        stream.break_turn(s)
    for point in range(POINTS):
        angle = first + point * step
        angle_deg = (angle - _TURN if angle >= _TURN else angle) / 100.0
        if stream.move_head(s, angle_deg):
            stream.begin_turn(s)
        range_mm, intensity = u16(data, 6 + 3 * point), u8(data, 8 + 3 * point)
        if s.variant != TIME_OF_FLIGHT:
            lean = (BEAM_SLOPE * range_mm + ASIDE_MM[s.variant]) / (range_mm + AHEAD_MM)
            angle_deg -= math.degrees(math.atan(lean if range_mm else BEAM_SLOPE))
        elif intensity < _WEAK and 0 < range_mm < _GHOSTS_MM:
            # The last point is judged by one neighbour, rather than wait for the next packet.
            after_mm = u16(data, 9 + 3 * point) if point < POINTS - 1 else 0
            apart_mm = _APART * range_mm
            if not (0 < notes.before_mm <= apart_mm or 0 < after_mm <= apart_mm):
                s.mark |= stream.DOUBTED
        notes.before_mm = range_mm
        stream.add_point(s, angle_deg, metres(range_mm), intensity)
    return _SIZE


def with_crc(body: bytes) -> bytes:
    return body + bytes([reduce(lambda crc, byte: CRC_TABLE[crc ^ byte], body, 0)])


def request(command: int, value: int = 0) -> bytes:
    return with_crc(struct.pack("<BBBI", SYNC, command, 4, value))


class Ld14pDriver(UnansweringDriver):
    """No reply is waited for: it streams unasked, and its RX is often not wired."""

    start_request, stop_request, scan_range_hz = request(START), request(STOP), (2.0, 8.0)
    heads, body_size = (bytes([SYNC, FORMAT]),) * 3, _SIZE - 2

    def start(self, line: Line) -> Started:
        started = super().start(line)
        if self.scan_hz:
            line.send(request(SET_SPEED, round(360 * self.scan_hz)))
        return started
