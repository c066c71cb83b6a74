"""The LDROBOT, YDLIDAR and ROBOTIS sensors."""

import struct

import numpy as np

from firmware_bridge.emulators.sensor import Floats, Integers, Sensor, packet_bytes
from firmware_bridge.lidar.protocols import ldrobot, lds01, rplidar, ydlidar

_INTENSITY = 200
_YDLIDAR_INFO = bytes([10, 1, 1]) + bytes(16)  # After the model: firmware, hardware, serial number.


class Ld06(Sensor):
    baud, turn_hz, samples_per_s, max_range_m = 230_400, 10.0, 4500.0, 12.0
    variant = ldrobot.TIME_OF_FLIGHT

    def _offset_deg(self, ranges_mm: Integers) -> Floats:
        aside_mm = ldrobot.BEAM_SLOPE * ranges_mm + ldrobot.ASIDE_MM[self.variant]
        lean = np.where(ranges_mm, aside_mm / (ranges_mm + ldrobot.AHEAD_MM), ldrobot.BEAM_SLOPE)
        return -np.degrees(np.arctan(lean))

    def _encode_turn(self) -> tuple[bytes, float]:
        heads_deg, turn_s = self._sweep(ldrobot.POINTS)
        count = len(heads_deg)
        if self.variant == ldrobot.TIME_OF_FLIGHT:
            ranges_mm = self._measure(heads_deg)[..., None]
        else:
            ranges_mm = self._triangulate(heads_deg, self._offset_deg)[..., None]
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


class Lds02(Ld06):
    baud, turn_hz, samples_per_s, max_range_m = 115_200, 5.0, 2300.0, 8.0
    variant = ldrobot.LDS02


class Ld14p(Ld06):
    turn_hz, samples_per_s, max_range_m = 6.0, 4000.0, 8.0
    variant, start_request = ldrobot.LD14P, ldrobot.request(ldrobot.START)

    def _obey(self, requests: bytes) -> int:
        size = len(self.start_request)
        if len(requests) < size:
            return int(requests[0] != ldrobot.SYNC)
        command, value = struct.unpack_from("<xBxI", requests)
        if not requests.startswith(ldrobot.request(command, value)):
            return 1
        if command == ldrobot.START and not self.streaming:
            self._start()
        elif command == ldrobot.STOP:
            self._stop()
        elif command == ldrobot.SET_SPEED:
            self.asked_hz = float(np.clip(value / 360, *ldrobot.Ld14pDriver.scan_range_hz))
        return size


class _Unanswering(Sensor):
    """It starts and stops when it is told to, and acknowledges nothing."""

    streams_unasked, stop_request = False, b""

    def _obey(self, requests: bytes) -> int:
        if len(requests) < len(self.start_request):
            return 0
        if requests.startswith(self.start_request) and not self.streaming:
            self._start()
        elif requests.startswith(self.stop_request):
            self._stop()
        return 1


class Lds01(_Unanswering):
    baud, turn_hz, samples_per_s, max_range_m = 230_400, 5.0, 1800.0, 3.5
    start_request, stop_request = lds01.START, lds01.STOP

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
    variant, packet_points = ydlidar.X_SERIES, 40

    def _encode_turn(self) -> tuple[bytes, float]:
        count = round(self.samples_per_s / self._speed_hz)
        heads_deg = np.arange(count) * (360.0 / count)
        if self.variant in (ydlidar.X_SERIES, ydlidar.G2):
            ranges_mm = self._triangulate(heads_deg, _ydlidar_offset_deg)
        else:
            ranges_mm = self._measure(heads_deg)
        words = ranges_mm[:, None] * (1 if self.variant >= ydlidar.TX8 else 4)
        intensity_bytes = ydlidar.sample_bytes(self.variant) - 2
        intensities = np.where(words, _INTENSITY, 0) * (np.arange(intensity_bytes) == 0)
        samples = packet_bytes((intensities, "u1"), (words, "<u2"))
        checks = words[:, 0] ^ intensities.sum(axis=1)
        angles = np.rint(heads_deg * 64).astype(np.int64) << 1 | 1
        packets = []
        for part in np.split(np.arange(count), range(1, count, self.packet_points)):
            kind = round(10 * self._speed_hz) % 128 << 1 | 1 if part[0] == 0 else 0
            head = [ydlidar.SYNC, kind | len(part) << 8, angles[part[0]], angles[part[-1]]]
            check = np.bitwise_xor.reduce(np.append(head, checks[part]))
            packets += [np.append(head, check).astype("<u2").tobytes(), samples[part].tobytes()]
        return b"".join(packets), count / self.samples_per_s


class YdlidarTx8(YdlidarX2):
    samples_per_s, variant = 4000.0, ydlidar.TX8


class Lds03(_Unanswering, YdlidarX2):
    baud, turn_hz, samples_per_s, max_range_m = 230_400, 10.0, 4000.0, 12.0
    variant, packet_points = ydlidar.LDS03, 25
    start_request, stop_request = ydlidar.LDS03_START, ydlidar.LDS03_STOP


class YdlidarX4(YdlidarX2):
    baud, samples_per_s, max_range_m = 128_000, 5000.0, 10.0
    streams_unasked, start_request = False, ydlidar.SCAN
    model_code = 6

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
            self._replies += rplidar.INFO_REPLY + bytes([self.model_code]) + _YDLIDAR_INFO
        elif requests.startswith(ydlidar.GET_HEALTH):
            code = self.faults.health_code
            status = rplidar.HEALTH_ERROR if code else 0
            self._replies += rplidar.HEALTH_REPLY + struct.pack("<BH", status, code)
        return len(ydlidar.SCAN)


class YdlidarG2(YdlidarX4):
    baud, max_range_m, variant, model_code = 230_400, 12.0, ydlidar.G2, 15

    def _obey(self, requests: bytes) -> int:
        for step, request in {0: ydlidar.GET_SPEED, **ydlidar.SPEED_STEPS}.items():
            if requests.startswith(request):
                wanted_hz = (self.asked_hz or self.turn_hz) + step / 100
                self.asked_hz = float(np.clip(wanted_hz, *ydlidar.G2Driver.scan_range_hz))
                self._replies += ydlidar.SPEED_REPLY + struct.pack("<I", round(100 * self.asked_hz))
        return super()._obey(requests)


class YdlidarTmini(YdlidarG2):
    turn_hz, samples_per_s, variant, model_code = 6.0, 4000.0, ydlidar.TMINI, 151
