"""RPLIDAR's express, ultra, dense and ultra-dense streams.

A capsule gives only its first angle, so it is held until the next one shows how far the head went.
"""

import math

import numpy as np

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.stream import NEED_MORE, NO_PACKET, STREAM, metres, u8, u16
from rtclock.primitives.block import Bytes, Record, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import bytes_at, copy_bytes, header, view

EXPRESS, ULTRA, DENSE, ULTRA_DENSE = 0x82, 0x84, 0x85, 0x86  # As in the descriptor.
RESTART_FLAG = 0x8000
_POINTS = np.array([32, 0, 96, 40, 64])  # By stream, from EXPRESS on.
ULTRA_DENSE_BASES_MM = np.array([0, 2046, 8187, 24567])  # Where each of its scales begins.
_TURN = 360 * 64
_FINE = 1024  # Angles are stepped in 1/65536 degree, and reported in 1/64.
_USUAL_TURN_S = 0.1  # Sensors with dense streams differ in sample rate, but not in this.
_STEADY_SHARE = 0.1
_LOST_CAPSULE_RATIO = 1.6

_NOTES_SIZE = 64  # The held capsule follows.
_NOTES = layout(
    holding=np.bool_, dropped=np.bool_, steady=np.bool_, doubted=np.bool_, span=np.int64
)


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : s.end]
    notes, held = header(view(s.notes), _NOTES), view(s.notes)[_NOTES_SIZE:]
    size = 170 if s.variant == ULTRA_DENSE else 132 if s.variant == ULTRA else 84
    angle_at = 8 if s.variant == ULTRA_DENSE else 2
    if data[0] >> 4 != 0xA or (data.size > 1 and data[1] >> 4 != 0x5):
        return NO_PACKET
    if data.size < size:
        return NEED_MORE
    check = u8(data, 0) & 0xF | (u8(data, 1) & 0xF) << 4
    for index in range(2, size):
        check ^= u8(data, index)
    angle = u16(data, angle_at) % RESTART_FLAG
    if check or angle > _TURN:
        return -size

    held_angle = u16(held, angle_at) % RESTART_FLAG
    span = (angle - held_angle) % _TURN
    if u16(data, angle_at) & RESTART_FLAG:
        stream.break_turn(s)
        s.head_deg, notes.steady = 0.0, False
    elif notes.holding and not s.lost and _is_one_capsule(notes, span):
        s.lost, notes.dropped = notes.dropped, False
        _release(s, held, data, held_angle, span)
    else:
        notes.dropped = True
    copy_bytes(held, data[:size])
    notes.holding, s.lost = True, False
    return size


@helper
def _is_one_capsule(notes: Record, span: int) -> bool:
    """A capsule that is lost whole leaves no trace but a doubled span."""
    notes.doubted = notes.steady and not notes.doubted and span > _LOST_CAPSULE_RATIO * notes.span
    if not notes.doubted:
        notes.steady = abs(span - notes.span) < _STEADY_SHARE * span
        notes.span = span
    return not notes.doubted


@helper
def _release(s: Record, held: Bytes, following: Bytes, angle: int, span: int) -> None:
    points = _POINTS[s.variant - EXPRESS]
    first, step = angle * _FINE, span * _FINE // points
    rate_known = s.sample_s > 0.0
    if not rate_known:
        s.slew_s = _USUAL_TURN_S * max(span, 1) / _TURN / points
    for point in range(points):
        quality = math.nan
        if s.variant == ULTRA:
            range_mm = _ultra_range_mm(held, following, point)
            offset = _ultra_offset(range_mm)
        elif s.variant == DENSE:
            range_mm, offset = u16(held, 4 + 2 * point), 0
        elif s.variant == ULTRA_DENSE:
            group, second = 10 + 5 * (point >> 1), point & 1
            word = u16(held, group + 2 * second) | (u8(held, group + 4) >> 4 * second & 0xF) << 16
            scale = word & 3
            range_mm = (word >> 2) % (1024 << scale) * (2 + scale) + ULTRA_DENSE_BASES_MM[scale]
            quality, offset = float(word >> 12 + scale << scale), 0
        else:
            group, second = 4 + 5 * (point >> 1), point & 1
            word = u16(held, group + 2 * second)
            eighths_deg = (word & 3) << 4 | u8(held, group + 4) >> 4 * second & 0xF  # Unsigned.
            range_mm, offset = word >> 2, eighths_deg * 8 * _FINE
        head = first + point * step
        if stream.move_head(s, head % (_TURN * _FINE) / (64.0 * _FINE)):
            stream.begin_turn(s)
        stream.add_point(s, (head - offset) // _FINE / 64.0, metres(range_mm), quality)


# Ultra's 12-bit ranges: for each scale, its first code and the range in mm that this stands for.
ULTRA_CODES = np.array([0, 512, 1280, 1792, 3328])
ULTRA_RANGES_MM = np.array([0, 512, 2048, 4096, 16384])
ULTRA_NO_RETURN = 511


@helper
def _ultra_base(capsule: Bytes, word: int) -> tuple[int, int]:
    """A word's range in mm, and the scale of differences from it."""
    code = u16(capsule, 4 + 4 * word) & 0xFFF
    level = 0
    for boundary in range(1, ULTRA_CODES.size):
        level += code >= ULTRA_CODES[boundary]
    return ULTRA_RANGES_MM[level] + (code - ULTRA_CODES[level] << level), 1 << level


@helper
def _ultra_range_mm(held: Bytes, following: Bytes, point: int) -> int:
    word, place = point // 3, point % 3
    base_mm, scale = _ultra_base(held, word)
    if place == 0:
        return base_mm
    if place == 2 or base_mm == 0:
        base_mm, scale = _ultra_base(held, word + 1) if word < 31 else _ultra_base(following, 0)
    bits = (u16(held, 4 + 4 * word) | u16(held, 6 + 4 * word) << 16) >> 2 + 10 * place & 0x3FF
    difference = (bits ^ 0x200) - 0x200
    no_return = difference == ULTRA_NO_RETURN or difference == -ULTRA_NO_RETURN - 1
    return 0 if no_return else max(0, base_mm + difference * scale)


@helper
def _ultra_offset(range_mm: int) -> int:
    """The maker's fit of the angle between head and beam, with its rounding."""
    fine_rad = 8578
    if range_mm >= 50:
        q = int(98361 / (4 * range_mm))
        fine_rad = 9150 - 64 * q - q * q * q // 98304
    return int(fine_rad * 180 / 3.14159265)
