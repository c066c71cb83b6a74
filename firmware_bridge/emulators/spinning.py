"""The LDROBOT, YDLIDAR and LDS-01 sensors."""

import struct

import numpy as np

from firmware_bridge.emulators.sensor import Floats, Integers, Sensor, packet_bytes
from firmware_bridge.lidar.protocols import ldrobot, lds01, rplidar, ydlidar

_INTENSITY = 200
_YDLIDAR_POINTS = 40
_YDLIDAR_INFO = bytes([6, 10, 1, 1]) + bytes(16)  # Model, firmware, hardware, serial number.


class Ld06(Sensor):
    baud, turn_hz, samples_per_s, max_range_m = 230_400, 10.0, 4500.0, 12.0

    def _encode_turn(self) -> tuple[bytes, float]:
        heads_deg, turn_s = self._sweep(ldrobot.POINTS)
        count = len(heads_deg)
        ranges_mm = self._measure(heads_deg)[..., None]
        samples = packet_bytes((ranges_mm, "<u2"), (np.where(ranges_mm, _INTENSITY, 0), "u1"))
        angles = np.rint(heads_deg * 100) % 36_000
        stamps_ms = self._clock_ms(np.arange(count) * turn_s / count, ldrobot.CLOCK_WRAP_MS)
        packets = packet_bytes(
            (np.tile([ldrobot.SYNC, ldrobot.FORMAT], (count, 1)), "u1"),
            (np.full((count, 1), round(360 * self._speed_hz)), "<u2"),
            (angles[:, :1], "<u2"),
            (samples.reshape(count, -1), "u1"),
            (angles[:, -1:], "<u2"),
            (stamps_ms[:, None], "<u2"),
        )
        crc = np.zeros(count, np.uint8)
        for column in packets.T:
            crc = ldrobot.CRC_TABLE[crc ^ column]
        return np.column_stack([packets, crc]).tobytes(), turn_s


class Lds01(Sensor):
    baud, turn_hz, samples_per_s, max_range_m = 230_400, 5.0, 1800.0, 3.5
    streams_unasked, start_request = False, lds01.START

    def _obey(self, requests: bytes) -> int:
        if requests.startswith(lds01.START) and not self.streaming:
            self._start()
        elif requests.startswith(lds01.STOP):
            self._stop()
        return 1

    def _encode_turn(self) -> tuple[bytes, float]:
        ranges_mm = self._measure(np.arange(360.0)).reshape(lds01.PACKETS, lds01.POINTS)
        samples = np.stack([np.where(ranges_mm, _INTENSITY, 0), ranges_mm, 0 * ranges_mm], -1)
        packets = packet_bytes(
            ([[lds01.SYNC, lds01.FIRST_INDEX + index] for index in range(lds01.PACKETS)], "u1"),
            (np.full((lds01.PACKETS, 1), round(600 * self._speed_hz)), "<u2"),
            (samples.reshape(lds01.PACKETS, -1), "<u2"),
        )
        check = ~packets.sum(axis=1, dtype=np.uint8)
        return np.column_stack([packets, check, check]).tobytes(), 1 / self._speed_hz


def _ydlidar_offset_deg(ranges_mm: Integers) -> Floats:
    ranges = np.where(ranges_mm > 0, ranges_mm, ydlidar.LENS_CROSSING_MM)
    return np.degrees(
        np.arctan(ydlidar.LENS_OFFSET_MM * (1 / ranges - 1 / ydlidar.LENS_CROSSING_MM))
    )


class YdlidarX2(Sensor):
    baud, turn_hz, samples_per_s, max_range_m = 115_200, 7.0, 3000.0, 8.0

    def _encode_turn(self) -> tuple[bytes, float]:
        count = round(self.samples_per_s / self._speed_hz)
        heads_deg = np.arange(count) * (360.0 / count)
        quarters_mm = 4 * self._triangulate(heads_deg, _ydlidar_offset_deg)
        angles = np.rint(heads_deg * 64).astype(np.int64) << 1 | 1
        packets = []
        for part in np.split(np.arange(count), range(1, count, _YDLIDAR_POINTS)):
            kind = round(10 * self._speed_hz) << 1 | 1 if part[0] == 0 else 0
            head = [ydlidar.SYNC, kind | len(part) << 8, angles[part[0]], angles[part[-1]], 0]
            words = np.concatenate([head, quarters_mm[part]]).astype("<u2")
            words[4] = np.bitwise_xor.reduce(words)
            packets.append(words.tobytes())
        return b"".join(packets), count / self.samples_per_s


class YdlidarX4(YdlidarX2):
    baud, samples_per_s, max_range_m = 128_000, 5000.0, 10.0
    streams_unasked, start_request = False, ydlidar.SCAN

    def _obey(self, requests: bytes) -> int:
        if requests[0] != ydlidar.SCAN[0]:
            return 1
        if len(requests) < len(ydlidar.SCAN):
            return 0
        if requests.startswith(ydlidar.SCAN):
            self._replies += ydlidar.SCAN_REPLY
            self._start()
        elif requests.startswith(ydlidar.STOP):
            self._stop()
        elif requests.startswith(ydlidar.GET_INFO):
            self._replies += rplidar.INFO_REPLY + _YDLIDAR_INFO
        elif requests.startswith(ydlidar.GET_HEALTH):
            code = self.faults.health_code
            status = rplidar.HEALTH_ERROR if code else 0
            self._replies += rplidar.HEALTH_REPLY + struct.pack("<BH", status, code)
        return len(ydlidar.SCAN)
