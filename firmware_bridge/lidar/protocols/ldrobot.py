"""LDROBOT LD06, LD19 and STL-27L: 47-byte packets of 12 points, with a clock and a CRC-8."""

import numpy as np

from firmware_bridge.lidar.stream import (
    NEED_MORE,
    NO_PACKET,
    STREAM,
    add_point,
    begin_turn,
    break_turn,
    follow_clock,
    metres,
    move_head,
    u8,
    u16,
)
from rtclock.primitives.memory import bytes_at, header, view

SYNC, FORMAT = 0x54, 0x2C
POINTS = 12
CLOCK_WRAP_MS = 30_000
_SIZE = 47
_TURN = 36_000  # In hundredths of a degree.
_LONGEST_GAP_MS = 70  # Less than a turn, so that a gap never joins two of them.
_SEAM_DEG = 10.0  # A packet's span. A gap this near to the zero spoils neither turn.
_RATE_GAIN = 0.02  # One packet's span gives the sample rate only to within a tenth.


def _crc_of(byte: int) -> int:
    for _ in range(8):
        byte = (byte << 1 ^ (0x4D if byte & 0x80 else 0)) & 0xFF
    return byte


CRC_TABLE = np.array([_crc_of(byte) for byte in range(256)], np.uint8)


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : s.end]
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
    jumped = follow_clock(s, u16(data, 44), CLOCK_WRAP_MS, _LONGEST_GAP_MS, POINTS)
    between_turns = max(min(s.head_deg, 360.0 - s.head_deg), first / 100.0) < _SEAM_DEG
    if jumped and not between_turns:
        break_turn(s)
    for point in range(POINTS):
        angle = first + point * step
        angle_deg = (angle - _TURN if angle >= _TURN else angle) / 100.0
        if move_head(s, angle_deg):
            begin_turn(s)
        add_point(s, angle_deg, metres(u16(data, 6 + 3 * point)), u8(data, 8 + 3 * point))
    return _SIZE
