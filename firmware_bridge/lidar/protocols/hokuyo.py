"""Hokuyo's SCIP 2.0. A reply is an echo, a status, and lines that each end in a checksum."""

import math
import re
import time

import numpy as np

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.dialogue import Driver, Line, Started, log
from firmware_bridge.lidar.stream import NEED_MORE, NO_PACKET, STREAM, u8, u16
from rtclock.errors import DeviceError
from rtclock.primitives.block import Bytes, Record, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import bytes_at, header, view

CLOCK_WRAP_MS = 2**24
LINE_DIGITS = 64
_LF, _ZERO, _NINE, _A, _Z, _SEMICOLON = b"\n09AZ;"
_STREAMED, _SINGLE, _SHORT, _PLAIN, _WITH_INTENSITY = b"MGSDE"
_LONGEST_ECHO = 32
_STATUS_SIZE, _STAMP_SIZE = 4, 6
_LONGEST_GAP_MS = 10_000  # A scan takes over a second at the slowest rate, and nine may be skipped.
_FIRST_RANGE_MM = 20  # Below are error codes.


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


_PARAMETERS = _word(b"PP")
_KEYS = np.array([_word(key) for key in (b"DMIN", b"DMAX", b"ARES", b"AFRT", b"SCAN")])
_NEAREST, _FARTHEST, _STEPS, _FRONT, _RPM = range(5)
# Until a PP reply says otherwise, a scan is from the smaller of these that has room for it.
_URG_04LX = np.array([20, 5600, 1024, 384, 600])
_UTM_30LX = np.array([23, 60_000, 1440, 540, 2400])
_URG_LAST_STEP = 768

_NOTES = layout(searched=np.int64, told=np.bool_, parameters=np.dtype((np.int64, 5)))


def parse(address: int) -> int:
    s = header(bytes_at(address, 0), STREAM)
    data = view(s.data)[s.start : min(s.end, s.start + stream.MAX_PACKET_BYTES)]
    notes = header(view(s.notes), _NOTES)
    body = _body_start(data)
    if body < 0:
        return body
    # Counted from the stream's start, so that no byte is searched twice, whatever is skipped.
    origin = s.bytes - (s.end - s.start)
    end = max(body, notes.searched - origin)
    while end < data.size and not (data[end] == _LF and data[end - 1] == _LF):
        end += 1
    notes.searched = origin + end
    if end >= data.size:
        return NEED_MORE if end < stream.MAX_PACKET_BYTES else NO_PACKET

    if (data[0] == _STREAMED or data[0] == _SINGLE) and end > body:
        if not _read_scan(s, notes, data[: body - _STATUS_SIZE], data[body:end]):
            return -(end + 1)
    elif not _read_information(notes, u16(data, 0) == _PARAMETERS, data[body:end]):
        return -(end + 1)
    s.lost = False
    return end + 1


@helper
def _body_start(data: Bytes) -> int:
    """Past an echo (two letters, digits, perhaps a tag) and a good status; or a verdict."""
    tagged = False
    for index in range(_LONGEST_ECHO):
        if index == data.size:
            return NEED_MORE
        if index >= 2 and data[index] == _LF:
            body = index + 1 + _STATUS_SIZE
            if data.size < body:
                return NEED_MORE
            return body if _line_checks(data, index + 1, 2) else NO_PACKET
        tagged |= index >= 2 and data[index] == _SEMICOLON
        if not (tagged or (_A <= data[index] <= _Z if index < 2 else _is_digit(data[index]))):
            break
    return NO_PACKET


@helper
def _is_digit(character: int) -> bool:
    return _ZERO <= character <= _NINE


@helper
def _line_checks(data: Bytes, start: int, length: int) -> bool:
    """Whether `length` base-64 digits are followed by their check and a line feed."""
    total = stray_bits = 0
    for index in range(start, start + length):
        total += u8(data, index)
        stray_bits |= (u8(data, index) - _ZERO) >> 6  # The sum is blind to the top two bits.
    end = start + length
    return not stray_bits and data[end] == total % 64 + _ZERO and data[end + 1] == _LF


@helper
def _decimal(data: Bytes, start: int, most: int) -> int:
    """The number written at `start`, or -1."""
    value = -1
    for index in range(start, min(start + most, data.size)):
        if not _is_digit(data[index]):
            break
        value = 10 * max(value, 0) + u8(data, index) - _ZERO
    return value


@helper
def _read_information(notes: Record, is_parameters: bool, body: Bytes) -> bool:
    """Check lines of `KEY:value;c`. A PP reply's parameters are kept only if all are good."""
    for keep in range(1 + is_parameters):
        start = total = found = 0
        for end in range(body.size):
            if body[end] != _LF:
                total += u8(body, end)
                continue
            check = u8(body, max(end - 1, 0))
            if check - _ZERO not in ((total - check - _SEMICOLON) % 64, (total - check) % 64):
                return False
            for index in range(_KEYS.size if end - start > 5 else 0):
                value = _decimal(body, start + 5, 6)
                key = u16(body, start) | u16(body, start + 2) << 16
                if key == _KEYS[index] and value >= (index != _FRONT):
                    found |= 1 << index
                    if keep:
                        notes.parameters[index], notes.told = value, True
            start, total = end + 1, 0
        if is_parameters and found != (1 << _KEYS.size) - 1:
            return False
    return True


@helper
def _read_scan(s: Record, notes: Record, echo: Bytes, body: Bytes) -> bool:
    first, last, cluster = _decimal(echo, 2, 4), _decimal(echo, 6, 4), max(_decimal(echo, 10, 2), 1)
    if not (0 <= first <= last and echo[1] in (_SHORT, _PLAIN, _WITH_INTENSITY)):
        return False
    points = (last - first) // cluster + 1
    width = 2 if echo[1] == _SHORT else 3
    stride = 2 * width if echo[1] == _WITH_INTENSITY else width
    if not _scan_checks(body, points * stride):
        return False

    known = notes.parameters
    if not notes.told:
        for index in range(_KEYS.size):
            known[index] = _URG_04LX[index] if last <= _URG_LAST_STEP else _UTM_30LX[index]
    s.sample_s = cluster * 60.0 / (known[_RPM] * known[_STEPS])
    if stream.follow_clock(s, _base64(body, 0, 4), CLOCK_WRAP_MS, _LONGEST_GAP_MS, points):
        stream.break_turn(s)
    stream.begin_turn(s)
    lines = body[_STAMP_SIZE:]
    for point in range(points):
        step = first + point * cluster + (min(cluster, last + 1 - first - point * cluster) - 1) / 2
        range_m = _range_m(notes, _base64(lines, point * stride, width))
        intensity = _base64(lines, point * stride + width, width) if stride > width else math.nan
        stream.add_point(s, (known[_FRONT] - step) * 360.0 / known[_STEPS], range_m, intensity)
    view(s.rows)[s.count - 1, stream.MARK] += stream.ENDS_SCAN
    return True


@helper
def _scan_checks(body: Bytes, digits: int) -> bool:
    """The echo has no check of its own, so the length must be exactly what it promises."""
    lines = -(-digits // LINE_DIGITS)
    if body.size != _STAMP_SIZE + digits + 2 * lines or not _line_checks(body, 0, 4):
        return False
    for line in range(lines):
        length = min(LINE_DIGITS, digits - line * LINE_DIGITS)
        if not _line_checks(body, _STAMP_SIZE + line * (LINE_DIGITS + 2), length):
            return False
    return True


@helper
def _base64(lines: Bytes, start: int, width: int) -> int:
    """`start` counts digits only: values straddle the ends of lines."""
    value = 0
    for digit in range(start, start + width):
        value = value << 6 | u8(lines, digit + digit // LINE_DIGITS * 2) - _ZERO
    return value


@helper
def _range_m(notes: Record, value: int) -> float:
    """inf if nothing is in range, -inf if something is too near, NaN if the measurement failed."""
    known = notes.parameters
    if value > known[_FARTHEST]:
        return math.inf
    if value >= _FIRST_RANGE_MM:
        return value / 1000.0 if value >= known[_NEAREST] else -math.inf
    if known[_STEPS] == _URG_04LX[_STEPS]:
        return math.inf if value == 0 or value == 6 else math.nan
    return math.inf if value == 1 else -math.inf if value == 2 else math.nan


_READY, _SCAN_FOLLOWS, _UNKNOWN_COMMAND = b"00P", b"99b", b"0Ee"
_FAST_BAUD = 115_200
_BAUD_CHANGE_S = 0.15


def check_character(text: bytes) -> bytes:
    return bytes([sum(text) % 64 + ord("0")])


class HokuyoDriver(Driver):
    can_stop = True

    def answers(self, line: Line) -> bool:
        line.send(b"\nQT\n")  # Ends a line that another program left unfinished, and any stream.
        line.drain()
        status = _ask(line, b"QT")[:1]
        if status == [_READY]:
            return True
        if status == [_UNKNOWN_COMMAND]:
            _ask(line, b"TM2")  # Leaves clock mode.
        line.send(b"SCIP2.0\n")
        line.drain()
        return _ask(line, b"PP")[:1] == [_READY]

    def start(self, line: Line) -> Started:
        self.find_baud(line)
        may_speed_up = len(self.bauds) > 1 and line.port.baudrate < _FAST_BAUD
        if may_speed_up and _ask(line, b"SS%06d" % _FAST_BAUD)[:1] == [_READY]:
            time.sleep(_BAUD_CHANGE_S)
            line.set_baud(_FAST_BAUD)
        if not all(map(_is_intact, _ask(line, b"VV")[1:])):
            log.warning("The Hokuyo's VV reply fails its checksum, as on some good URG-04LX units.")
        parameters = _ask(line, b"PP")
        preamble = b"\n".join([b"PP", *parameters, b"\n"])
        steps = re.search(rb"AMIN:(\d{1,4});.\nAMAX:(\d{1,4});", preamble)
        if not (steps and all(map(_is_intact, parameters[1:]))):
            raise DeviceError("its parameters (PP) arrived damaged. Check the cable.")
        # Ranges only: asking a URG-04LX for intensities hangs it until it is switched off.
        status = _ask(line, b"MD%04d%04d01000" % (int(steps[1]), int(steps[2])))[:1]
        if status not in ([_READY], [_SCAN_FOLLOWS], []):  # If none, the wait for scans will tell.
            code = status[0][:2].decode(errors="replace")
            raise DeviceError(f"the sensor will not scan (status {code}). Switch it off and on.")
        return Started(self.decoder, preamble=preamble)

    def stop(self, line: Line) -> None:
        line.send(b"QT\n")


def _ask(line: Line, request: bytes) -> list[bytes]:
    """The reply's lines after the echo; none if there is no reply."""
    line.send(request + b"\n")
    if line.expect(request + b"\n", 0) is not None:
        for _ in line.listen(line.timeouts.reply_s):
            reply, ended, rest = line.unread.partition(b"\n\n")
            if ended:
                line.unread = rest
                return bytes(reply).split(b"\n")
    return []


def _is_intact(information: bytes) -> bool:
    """Sensors differ on whether the semicolon before the check is summed."""
    checks = check_character(information[:-2]), check_character(information[:-1])
    return information[-1:] in checks
