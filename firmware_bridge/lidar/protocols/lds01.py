"""ROBOTIS LDS-01: 60 packets of 6 points to a turn, each with two copies of an 8-bit sum."""

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.dialogue import UnansweringDriver
from firmware_bridge.lidar.stream import NEED_MORE, NO_PACKET, STREAM, metres, u8, u16
from rtclock.primitives.memory import bytes_at, header, view

START, STOP = b"b", b"e"
SYNC, FIRST_INDEX = 0xFA, 0xA0
POINTS, PACKETS = 6, 60
_SIZE = 42
_DEG_PER_S = 0.6  # Per unit of speed, which is a tenth of an rpm.


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : s.end]
    if data[0] != SYNC or (data.size > 1 and not 0 <= u8(data, 1) - FIRST_INDEX < PACKETS):
        return NO_PACKET
    if data.size < _SIZE:
        return NEED_MORE
    total = 0
    for index in range(_SIZE - 2):
        total += u8(data, index)
    check = ~total & 0xFF
    if check != data[_SIZE - 2] and check != data[_SIZE - 1]:
        return -_SIZE

    if u16(data, 2):
        s.sample_s = 1.0 / (_DEG_PER_S * u16(data, 2))
    for point in range(POINTS):
        angle_deg = float(POINTS * (u8(data, 1) - FIRST_INDEX) + point)
        if stream.move_head(s, angle_deg) or angle_deg == 0.0:
            stream.begin_turn(s)
        stream.add_point(s, angle_deg, metres(u16(data, 6 + 6 * point)), u16(data, 4 + 6 * point))
    return _SIZE


class Lds01Driver(UnansweringDriver):
    start_request, stop_request = START, STOP
    heads = tuple(bytes([SYNC, FIRST_INDEX + index]) for index in range(3))
    body_size = _SIZE - 2
