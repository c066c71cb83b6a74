"""YDLIDAR's packets, whose 16-bit words XOR to zero. The LDS-03 sends them too.

Models share the header, but differ in what a sample means, and no packet says which it is.
"""

import math
import struct

import numpy as np

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.dialogue import Driver, Line, Started, UnansweringDriver
from firmware_bridge.lidar.protocols import rplidar
from firmware_bridge.lidar.stream import NEED_MORE, NO_PACKET, STREAM, metres, u8, u16
from rtclock.errors import DeviceError
from rtclock.primitives.block import Bytes, Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import bytes_at, header, view

SCAN, STOP, FORCE_STOP = b"\xa5\x60", b"\xa5\x65", b"\xa5\x00"
GET_INFO, GET_HEALTH = b"\xa5\x90", b"\xa5\x92"
SCAN_REPLY = rplidar.STREAMS["standard"].descriptor
GET_SPEED, SPEED_REPLY = b"\xa5\x0d", rplidar.descriptor(4, 0x04)
# Requests by how they change the speed, in hundredths of a hertz.
SPEED_STEPS = {100: b"\xa5\x0b", -100: b"\xa5\x0c", 10: b"\xa5\x09", -10: b"\xa5\x0a"}
LDS03_START, LDS03_STOP = b"\xaa\x55\xf0\x0f", b"\xaa\x55\xf5\x0a"
SYNC = 0x55AA
# The first two triangulate, and the last two count whole millimetres rather than quarters.
X_SERIES, G2, TMINI, LDS03, TX8, TMINI_SH = range(6)
LENS_OFFSET_MM, LENS_CROSSING_MM = 21.8, 155.3  # The maker's constants for the angle correction.
FAR_DEG = -math.degrees(math.atan(LENS_OFFSET_MM / LENS_CROSSING_MM))
_HEADER_SIZE = 10
_MAX_POINTS = 80
_STEPS_PER_DEG = 64
_TURN = 360 * _STEPS_PER_DEG
_LDS03_GHOSTS_MM, _LDS03_WEAK = 150, 65  # As ROBOTIS's driver has them.
_MAX_SPEED_STEPS = 32

_INFO_REPLY = np.frombuffer(rplidar.INFO_REPLY, np.uint8)
_FIRST_TIME_OF_FLIGHT_CODE = 100
_MODELS_BY_CODE = {
    6: "ydlidar-x4",
    15: "ydlidar-g2",
    100: "ydlidar-tx8",
    **dict.fromkeys((140, 150, 151), "ydlidar-tmini-plus"),
    152: "ydlidar-tmini-plus-sh",
}


@helper
def sample_bytes(variant: int) -> int:
    """A range is a sample's last word, and what comes before it is an intensity."""
    return 2 if variant in (X_SERIES, TX8) else 4 if variant == TMINI_SH else 3


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : s.end]
    if data[0] == _INFO_REPLY[0] and s.variant == X_SERIES:
        return _hear_greeting(s, data)
    if data[0] != SYNC & 0xFF or (data.size > 1 and data[1] != SYNC >> 8):
        return NO_PACKET
    if data.size < _HEADER_SIZE:
        return NEED_MORE
    points, first, last = u8(data, 3), u16(data, 4) >> 1, u16(data, 6) >> 1
    if not (0 < points <= _MAX_POINTS and data[4] & data[6] & 1 and max(first, last) <= _TURN):
        return -_HEADER_SIZE
    width = sample_bytes(s.variant)
    size = _HEADER_SIZE + width * points
    if data.size < size:
        return NEED_MORE
    check = 0
    for word in range((_HEADER_SIZE if width == 3 else size) // 2):
        check ^= u16(data, 2 * word)
    for point in range(points if width == 3 else 0):
        check ^= u8(data, _HEADER_SIZE + 3 * point) ^ u16(data, _HEADER_SIZE + 3 * point + 1)
    if check:
        return -size

    if data[2] & 1 and s.time_s > s.turn_began_s:
        s.told_hz = (u8(data, 2) >> 1) / 10.0
        s.told_rate = s.told_hz * (s.time_s - s.turn_began_s) / s.sample_s
        stream.judge_rate(s, s.told_rate)
    step = (last - first) % _TURN / max(points - 1, 1)
    for point in range(0 if s.misfit else points):
        angle = first + point * step
        angle_deg = (angle - _TURN if angle >= _TURN else angle) / _STEPS_PER_DEG
        stream.move_head(s, angle_deg)
        if point == 0 and data[2] & 1:
            stream.begin_turn(s)
        at = _HEADER_SIZE + width * point
        word = u16(data, at + width - 2)
        range_mm, intensity = word * (1.0 if s.variant >= TX8 else 0.25), math.nan
        if width == 3:  # The word's two lowest bits are flags, or the top of the intensity.
            range_mm, intensity = float(word >> 2), float(data[at])
            if s.variant == G2:
                intensity += (word & 3) << 8
            elif s.variant == LDS03:
                intensity = float((word & 3) << 6 | u8(data, at) >> 2)
        range_m = metres(range_mm)
        if 0 < range_mm < s.nearest_mm:
            range_m = math.nan
            s.mark |= stream.DOUBTED
        elif range_mm and s.variant <= G2:
            slope = LENS_OFFSET_MM * (LENS_CROSSING_MM - range_mm) / (LENS_CROSSING_MM * range_mm)
            angle_deg += math.degrees(math.atan(slope))
        elif s.variant == LDS03 and 0 < range_mm <= _LDS03_GHOSTS_MM and intensity <= _LDS03_WEAK:
            s.mark |= stream.DOUBTED
        stream.add_point(s, angle_deg, range_m, intensity)
    if width == 4 and not s.misfit:  # In the loop above, this would slow every other model.
        for point in range(points):
            row = view(s.rows)[s.count - points + point]
            row[stream.INTENSITY] = u16(data, _HEADER_SIZE + 4 * point)
    return size


@helper
def _hear_greeting(s: Record, data: Bytes) -> int:
    """A one-way sensor may give its model code when it is switched on."""
    for index in range(_INFO_REPLY.size):
        if data[index] != _INFO_REPLY[index]:
            return NO_PACKET
        if index + 1 == data.size:
            return NEED_MORE
    s.misfit |= data[_INFO_REPLY.size] >= _FIRST_TIME_OF_FLIGHT_CODE
    return NO_PACKET


class OneWayDriver(Driver):
    """It takes no commands, so it is asked nothing."""

    can_stop = True
    silence_advice = "The motor may not be turning: check its power, or set invert_dtr=True."

    def stop(self, line: Line) -> None:
        self.halt_motor(line)


class X4Driver(OneWayDriver):
    models: tuple[str, ...] = ("ydlidar-x4",)  # Its own, and any that it also reads.

    def answers(self, line: Line) -> bool:
        return _MODELS_BY_CODE.get(self._model_code(line)) == self.models[0]

    def start(self, line: Line) -> Started:
        """No reply is insisted on: the X4 Pro gives none, and streams all the same."""
        model_code = self._model_code(line)
        other = _MODELS_BY_CODE.get(model_code)
        if other not in (None, *self.models):
            raise DeviceError(f"the sensor says that it is another model: try {other}.")
        if other is None and model_code >= _FIRST_TIME_OF_FLIGHT_CODE:
            raise DeviceError(f"its time-of-flight model, code {model_code}, is not supported.")
        line.send(GET_HEALTH)
        status, code = struct.unpack("<BH", line.expect(rplidar.HEALTH_REPLY, 3) or bytes(3))
        if status == rplidar.HEALTH_ERROR:
            raise DeviceError(f"the sensor reports error code {code:#06x}. Switch it off and on.")
        if self.scan_hz:
            _set_speed(line, round(100 * self.scan_hz))
        line.send(SCAN)
        line.expect(SCAN_REPLY, 0)
        return Started(other if other in self.models[1:] else self.decoder)

    def stop(self, line: Line) -> None:
        line.send(FORCE_STOP + STOP)
        self.halt_motor(line)

    def _model_code(self, line: Line) -> int:
        """0 if it does not tell."""
        line.send(FORCE_STOP + STOP)
        line.drain()
        line.send(GET_INFO)
        return (line.expect(rplidar.INFO_REPLY, rplidar.INFO_SIZE) or bytes(1))[0]


class G2Driver(X4Driver):
    models, running_dtr, scan_range_hz = ("ydlidar-g2",), False, (5.0, 12.0)


class TminiDriver(X4Driver):
    """An SH is sold as a T-mini Plus too, so either name reads the one that answers."""

    models = ("ydlidar-tmini-plus", "ydlidar-tmini-plus-sh")
    running_dtr, scan_range_hz = False, (6.0, 12.0)


class TminiShDriver(TminiDriver):
    models = TminiDriver.models[::-1]


def _set_speed(line: Line, hundredths_hz: int) -> None:
    """It can only be stepped, and each reply tells the speed reached."""
    request = GET_SPEED
    for _ in range(_MAX_SPEED_STEPS):
        line.send(request)
        if (reply := line.expect(SPEED_REPLY, 4)) is None:
            break
        error = hundredths_hz - int.from_bytes(reply, "little")
        step = min(SPEED_STEPS, key=lambda step: abs(error - step))
        if abs(error - step) >= abs(error):
            return
        request = SPEED_STEPS[step]
    raise DeviceError(f"the sensor will not turn at {hundredths_hz / 100:g} Hz.")


class Lds03Driver(UnansweringDriver):
    start_request, stop_request, running_dtr = LDS03_START, LDS03_STOP, False
    heads, body_size = (struct.pack("<HB", SYNC, 0),) * 3, _HEADER_SIZE
