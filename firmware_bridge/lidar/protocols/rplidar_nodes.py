"""RPLIDAR's standard stream: five bytes to a point, with two check bits and no checksum.

One in four misaligned windows passes those bits, so alignment is judged by the angles as well.
"""

import numpy as np

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.stream import NEED_MORE, NO_PACKET, STREAM, metres, u8, u16
from rtclock.primitives.block import Bytes, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import bytes_at, header, view

_SIZE = 5
_DESCRIPTOR = np.frombuffer(bytes.fromhex("A55A0500004081"), np.uint8)
_RUN = 8  # This many neighbouring nodes in a row prove an alignment.
_NOTES = layout(run=np.int64)


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : s.end]
    notes = header(view(s.notes), _NOTES)
    if data.size < _SIZE:
        return NEED_MORE
    angle_deg = _angle_deg(data, 0)
    if angle_deg < 0.0:
        verdict = _descriptor(data)
        if verdict > 0:
            s.lost, notes.run = False, 0
        return verdict
    # A new stream starts on a node, so it is believed until it has shown a run to compare with.
    near = _are_neighbours(s.head_deg, angle_deg)
    if s.lost or (notes.run >= _RUN and not near):
        verdict = _prove_alignment(data)
        if verdict != _SIZE:
            return verdict
        s.lost, notes.run = True, _RUN
    else:
        notes.run = notes.run + 1 if near else 0

    stream.move_head(s, angle_deg)
    if data[0] & 1:
        stream.begin_turn(s)
    stream.add_point(s, angle_deg, metres(u16(data, 3) / 4.0), u8(data, 0) >> 2)
    return _SIZE


@helper
def _angle_deg(data: Bytes, at: int) -> float:
    """Negative unless these five bytes could be a node."""
    flags, word = u8(data, at), u16(data, at + 1)
    angle_deg = (word >> 1) / 64.0
    return angle_deg if (flags ^ flags >> 1) & word & 1 and angle_deg < 360.0 else -1.0


@helper
def _are_neighbours(first_deg: float, second_deg: float) -> bool:
    apart_deg = abs(first_deg - second_deg)
    return not stream.MAX_BACKSTEP_DEG < apart_deg < 360.0 - stream.MAX_BACKSTEP_DEG


@helper
def _prove_alignment(data: Bytes) -> int:
    """Equal angles or a second start flag mean that other fields are being read as those."""
    starts = u8(data, 0) & 1
    for at in range(_SIZE, _RUN * _SIZE, _SIZE):
        if data.size < at + _SIZE:
            return NEED_MORE
        before_deg, angle_deg = _angle_deg(data, at - _SIZE), _angle_deg(data, at)
        starts += u8(data, at) & 1
        moved = angle_deg != before_deg and _are_neighbours(before_deg, angle_deg)
        if angle_deg < 0.0 or starts > 1 or not moved:
            return NO_PACKET
    return _SIZE


@helper
def _descriptor(data: Bytes) -> int:
    for index in range(_DESCRIPTOR.size):
        if index == data.size:
            return NEED_MORE
        if data[index] != _DESCRIPTOR[index]:
            return NO_PACKET
    return _DESCRIPTOR.size
