"""An RPLIDAR: its requests, and its five streams."""

import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.emulators.sensor import Floats, Integers, Sensor, packet_bytes
from firmware_bridge.lidar.protocols import rplidar as wire
from firmware_bridge.lidar.protocols import rplidar_capsules as capsules

_QUALITY = 15
_HAS_PAYLOAD = 0x80
_REQUEST_PATIENCE_S = 0.05  # Half a request is forgotten after this.
_CAPSULE_POINTS = {"express": 32, "ultra": 96, "dense": 40, "ultra-dense": 64}
_PREFERRED = {wire.SET_RPM: 600, wire.SET_PWM: 660}
_LEAST_SHARE = 0.1  # Of the preferred speed.


class Mode(NamedTuple):
    name: str
    stream: str
    sample_us: float


# Logged from an A-series unit. The other families' tables follow their data sheets' rates.
A_MODES = (
    Mode("Standard", "standard", 508),
    Mode("Express", "express", 254),
    Mode("Boost", "ultra", 127),
    Mode("Stability", "ultra", 201),
)


def dense_modes(sample_us: float, stream: str = "dense") -> tuple[Mode, ...]:
    return Mode("Standard", "standard", 2 * sample_us), Mode("DenseBoost", stream, sample_us)


def _offset_deg(ranges_mm: Integers) -> Floats:
    """From head to beam, clockwise: the maker's fit for the ultra stream."""
    q = 98361 // (4 * np.maximum(ranges_mm, 1))
    return -np.degrees(np.where(ranges_mm < 50, 8578, 9150 - 64 * q - q**3 // 98304) / 65536)


def _express_eighths(ranges_mm: Integers) -> Integers:
    return np.clip(np.rint(-8 * _offset_deg(ranges_mm)), 0, 63).astype(np.int64)


def _ultra_base(ranges_mm: Integers) -> tuple[Integers, Integers, Integers]:
    """Codes, the ranges that they stand for, and their scales."""
    level = np.searchsorted(capsules.ULTRA_RANGES_MM, ranges_mm, "right") - 1
    first_code, first_mm = capsules.ULTRA_CODES[level], capsules.ULTRA_RANGES_MM[level]
    steps = (ranges_mm - first_mm) >> level
    return first_code + steps, first_mm + (steps << level), 1 << level


def _ultra_difference(ranges_mm: Integers, base_mm: Integers, scale: Integers) -> Integers:
    difference = np.rint((ranges_mm - base_mm) / scale).astype(np.int64)
    fits = (ranges_mm > 0) & (np.abs(difference) < capsules.ULTRA_NO_RETURN)
    return np.where(fits, difference, capsules.ULTRA_NO_RETURN) & 0x3FF


class Rplidar(Sensor):
    baud, turn_hz, samples_per_s, max_range_m = 115_200, 7.0, 2000.0, 12.0
    streams_unasked = False
    model_byte, firmware = 0x18, (1, 29)
    modes: tuple[Mode, ...] = A_MODES
    best_mode = 2
    has_motor_board = False
    banner = b"RP LIDAR System.\r\nFirmware Ver 1.29 - rtm, HW Ver 7\r\nModel: 18\r\n"
    boot_s = 0.7

    @property
    def start_request(self) -> bytes:  # type: ignore[override]
        if self.best_mode == 0:
            return wire.request(wire.SCAN)
        return wire.request(wire.EXPRESS_SCAN, struct.pack("<BI", self.best_mode, 0))

    def power_on(self) -> None:
        super().power_on()
        self.motor_setting = 0  # The last PWM or rpm asked for.
        self._booted_s: float | None = None
        self._heard_s = 0.0

    def receive(self, data: bytes) -> None:
        if self.time_s - self._heard_s > _REQUEST_PATIENCE_S:
            self._requests.clear()
        self._heard_s = self.time_s
        super().receive(data)

    def advance(self, time_s: float) -> bytes:
        if self._booted_s is not None and time_s >= self._booted_s:
            self._replies += self.banner
            self._booted_s = None
        return super().advance(time_s)

    def _obey(self, requests: bytes) -> int:
        if requests[0] != wire.SYNC[0] or self._booted_s is not None:
            return 1
        size = 2
        if len(requests) > 1 and requests[1] >= _HAS_PAYLOAD:
            size = 4 + (requests[2] if len(requests) > 2 else 0)
        if len(requests) < size:
            return 0
        command, payload = requests[1], requests[3 : size - 1]
        if requests[:size] == wire.request(command, payload):
            self._act(command, payload)
        return size

    def _act(self, command: int, payload: bytes) -> None:
        if command in (wire.SET_PWM, wire.SET_RPM):
            self.motor_setting = int.from_bytes(payload, "little")
            share = max(self.motor_setting / _PREFERRED[command], _LEAST_SHARE)
            self.asked_hz = self.turn_hz * share if self.motor_setting else 0.0
            return
        self._stop()
        code = self.faults.health_code
        if command == wire.RESET:
            self._booted_s = self.time_s + self.boot_s
            self.faults.health_code = 0 if self.faults.reset_heals else code
        elif command == wire.GET_INFO:
            info = bytes([self.model_byte, *self.firmware[::-1], 7])
            self._replies += wire.INFO_REPLY + info.ljust(wire.INFO_SIZE, b"\x01")
        elif command == wire.GET_HEALTH:
            status = wire.HEALTH_ERROR if code else 0
            self._replies += wire.HEALTH_REPLY + struct.pack("<BH", status, code)
        elif command == wire.GET_SAMPLE_RATE:
            periods_us = (round(mode.sample_us) for mode in self.modes[:2])
            self._replies += wire.SAMPLE_RATE_REPLY + struct.pack("<HH", *periods_us)
        elif command == wire.GET_BOARD:
            self._replies += wire.BOARD_REPLY + struct.pack("<I", self.has_motor_board)
        elif command == wire.GET_SETTING:
            self._tell_setting(payload)
        elif command in (wire.SCAN, wire.FORCE_SCAN) and not code:
            self._scan(0)
        elif command == wire.EXPRESS_SCAN and not code:
            self._scan(payload[0] or 1)  # To this request, mode 0 is the first express mode.

    def _tell_setting(self, payload: bytes) -> None:
        key, number = int.from_bytes(payload[:4], "little"), int.from_bytes(payload[4:], "little")
        if number >= len(self.modes):
            return
        mode = self.modes[number]
        value = {
            wire.MOTOR_KEY: struct.pack("<HH", *_PREFERRED.values()),
            wire.MODE_COUNT_KEY: struct.pack("<H", len(self.modes)),
            wire.BEST_MODE_KEY: struct.pack("<H", self.best_mode),
            wire.SAMPLE_PERIOD_KEY: struct.pack("<I", round(256 * mode.sample_us)),
            wire.RANGE_KEY: struct.pack("<I", round(256 * self.max_range_m)),
            wire.STREAM_KEY: bytes([wire.STREAMS[mode.stream].kind]),
            wire.NAME_KEY: mode.name.encode() + b"\0",
        }.get(key)
        if value is not None:
            head = wire.descriptor(4 + len(value), wire.SETTING_REPLY_TYPE)
            self._replies += head + payload[:4] + value

    def _scan(self, number: int) -> None:
        if number < len(self.modes):
            _, self._stream, sample_us = self.modes[number]
            self.samples_per_s = 1e6 / sample_us
            self._replies += wire.STREAMS[self._stream].descriptor
            self._restarted = True
            self._start()

    def _encode_turn(self) -> tuple[bytes, float]:
        if self._stream == "standard":
            return self._encode_nodes()
        heads_deg, turn_s = self._sweep(_CAPSULE_POINTS[self._stream])
        angles = np.rint(heads_deg[:, :1] * 64).astype(np.int64) % (360 * 64)
        angles[0] |= capsules.RESTART_FLAG * self._restarted
        self._restarted = False
        status = np.zeros((len(angles), 6 * (self._stream == "ultra-dense")))  # And a time.
        body = packet_bytes(
            (status, "u1"), (angles, "<u2"), (self._encode_samples(heads_deg), "u1")
        )
        check = np.bitwise_xor.reduce(body, axis=1)
        return np.column_stack([0xA0 | check & 0xF, 0x50 | check >> 4, body]).tobytes(), turn_s

    def _encode_nodes(self) -> tuple[bytes, float]:
        heads_deg, turn_s = self._sweep(1)
        ranges_mm = self._measure(heads_deg)
        first = heads_deg < 360.0 * self._speed_hz / self.samples_per_s
        flags = np.where(ranges_mm, _QUALITY << 2, 0) | np.where(first, 1, 2)
        angles = (heads_deg * 64).astype(np.int64) << 1 | 1
        quarters_mm = np.where(ranges_mm < 2**14, 4 * ranges_mm, 0)
        return packet_bytes((flags, "u1"), (angles, "<u2"), (quarters_mm, "<u2")).tobytes(), turn_s

    def _encode_samples(self, heads_deg: Floats) -> NDArray[np.uint8]:
        count = len(heads_deg)
        if self._stream == "dense":
            return packet_bytes((self._measure(heads_deg), "<u2"))
        if self._stream == "ultra-dense":
            pairs_mm = self._measure(heads_deg).reshape(count, -1, 2)
            scales = np.searchsorted(capsules.ULTRA_DENSE_BASES_MM, pairs_mm, "right") - 1
            steps = (pairs_mm - capsules.ULTRA_DENSE_BASES_MM[scales]) // (2 + scales)
            words = np.where(pairs_mm, 8 * _QUALITY << 12, 0) | steps << 2 | scales
            high = words[..., :1] >> 16 | words[..., 1:] >> 16 << 4
            return packet_bytes((words, "<u2"), (high, "u1")).reshape(count, -1)
        if self._stream == "express":
            ranges_mm = self._triangulate(heads_deg, lambda mm: _express_eighths(mm) / -8)
            pairs_mm = np.where(ranges_mm < 2**14, ranges_mm, 0).reshape(count, -1, 2)
            eighths = _express_eighths(pairs_mm)
            low = eighths[..., :1] & 0xF | (eighths[..., 1:] & 0xF) << 4
            groups = packet_bytes((pairs_mm << 2 | eighths >> 4, "<u2"), (low, "u1"))
            return groups.reshape(count, -1)
        # The last word leans on the first sample of the next turn, which is therefore kept.
        ranges_mm = self._triangulate(np.append(heads_deg, self._head_deg), _offset_deg)
        if self._turn:
            ranges_mm[0] = self._promised_mm
        self._promised_mm: int = ranges_mm[-1]
        codes, bases_mm, scales = _ultra_base(ranges_mm[::3])
        here = np.arange(codes.size - 1)
        lean = np.where(bases_mm[:-1] > 0, here, here + 1)
        second = _ultra_difference(ranges_mm[1::3], bases_mm[lean], scales[lean])
        third = _ultra_difference(ranges_mm[2::3], bases_mm[1:], scales[1:])
        return packet_bytes(((codes[:-1] | second << 12 | third << 22).reshape(count, -1), "<u4"))
