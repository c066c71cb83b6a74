"""A Hokuyo that speaks SCIP 2.0."""

import re

import numpy as np

from firmware_bridge.emulators.sensor import Integers, Sensor
from firmware_bridge.lidar.protocols.hokuyo import CLOCK_WRAP_MS, LINE_DIGITS, check_character

_SCAN_REQUEST = re.compile(rb"([MG])([DSE])(\d{4})(\d{4})(\d\d)(?:\d(\d\d))?")
_INTENSITY = 1800


def checked(text: bytes) -> bytes:
    return text + check_character(text) + b"\n"


def base64(values: Integers, width: int) -> bytes:
    digits = np.asarray(values)[..., None] >> 6 * np.arange(width)[::-1] & 63
    return (digits + ord("0")).astype(np.uint8).tobytes()


def scan_reply(echo: bytes, stamp_ms: Integers, digits: bytes) -> bytes:
    lines = [digits[at : at + LINE_DIGITS] for at in range(0, len(digits), LINE_DIGITS)]
    status = b"99" if echo.startswith(b"M") else b"00"
    return echo + b"\n" + b"".join(map(checked, [status, base64(stamp_ms, 4), *lines])) + b"\n"


class Hokuyo(Sensor):
    """By default a URG-04LX, which hangs if it is asked for intensities."""

    baud, turn_hz, max_range_m = 115_200, 10.0, 5.6
    streams_unasked = False
    product = "URG-04LX"
    nearest_mm, steps, first_step, last_step, front_step = 20, 1024, 44, 725, 384
    no_return_code = 0
    has_intensities = False
    boots_in_scip1 = False
    spoils_serial_check = False

    @property
    def start_request(self) -> bytes:  # type: ignore[override]
        return b"PP\nMD%04d%04d01000\n" % (self.first_step, self.last_step)

    def power_on(self) -> None:
        super().power_on()
        self._scip1, self._hung, self._laser_on = self.boots_in_scip1, False, False

    def _obey(self, requests: bytes) -> int:
        request, ended, _ = requests.replace(b"\r", b"\n").partition(b"\n")
        if ended and request and not self._hung:
            self._act(request)
        return len(request) + 1 if ended else 0

    def _act(self, request: bytes) -> None:
        if self._scip1:
            self._scip1 = request != b"SCIP2.0"
            self._replies += request + (b"\nE\n\n" if self._scip1 else b"\n0\n\n")
        elif scan := _SCAN_REQUEST.fullmatch(request):
            self._scan(scan)
        elif request in (b"QT", b"BM"):
            self._stop()
            self._laser_on = request == b"BM"
            self._answer(request, b"00")
        elif request.startswith(b"SS") and request[2:].isdigit():
            self._answer(request, b"00")
            self.baud = int(request[2:])
        elif information := self._information().get(request):
            lines = [f"{key}:{value}".encode() for key, value in information.items()]
            body = [line + b";" + check_character(line) + b"\n" for line in lines]
            if request == b"VV" and self.spoils_serial_check:
                body[-1] = lines[-1] + b";~\n"
            self._answer(request, b"00", b"".join(body))
        else:
            self._answer(request, b"0E")

    def _information(self) -> dict[bytes, dict[str, object]]:
        clock_ms = int(self.time_s * 1000 + self.faults.clock_offset_ms) % CLOCK_WRAP_MS
        return {
            b"VV": {
                "VEND": "rtclock",
                "PROD": self.product,
                "FIRM": "1.0.00(emulated)",
                "PROT": "SCIP 2.0",
                "SERI": "H0000000",
            },
            b"II": {
                "MODL": self.product,
                "LASR": "ON" if self._laser_on or self.streaming else "OFF",
                "SCSP": f"Initial({round(self.turn_hz * 60)}[rpm])",
                "MESM": "Measuring" if self.streaming else "Idle",
                "SBPS": f"{self.baud}[bps]",
                "TIME": f"{clock_ms:06X}",
                "STAT": "Sensor works well.",
            },
            b"PP": {
                "MODL": self.product,
                "DMIN": self.nearest_mm,
                "DMAX": round(self.max_range_m * 1000),
                "ARES": self.steps,
                "AMIN": self.first_step,
                "AMAX": self.last_step,
                "AFRT": self.front_step,
                "SCAN": round(self.turn_hz * 60),
            },
        }

    def _answer(self, request: bytes, status: bytes, body: bytes = b"") -> None:
        self._replies += request + b"\n" + checked(status) + body + b"\n"

    def _scan(self, request: re.Match[bytes]) -> None:
        first, last = int(request[3]), int(request[4])
        if request[2] == b"E" and not self.has_intensities:
            self._hung, self.streaming = True, False
        elif not first <= last <= self.last_step:
            self._answer(request[0], b"05" if last < first else b"04")
        elif request[1] == b"G" and not self._laser_on:
            self._answer(request[0], b"10")
        else:
            if request[1] == b"M":
                self._answer(request[0], b"00")
            self._request = request
            self._scans_left = 1 if request[1] == b"G" else int(request[6] or 0) or None
            self._start()

    def _encode_turn(self) -> tuple[bytes, float]:
        request = self._request
        if self._scans_left == 0:
            self.streaming = False
            return b"", 0.0
        echo = request[0]
        if self._scans_left is not None:
            self._scans_left -= 1
            echo = echo[:13] + b"%02d" % self._scans_left if request[1] == b"M" else echo
        steps = np.arange(int(request[3]), int(request[4]) + 1)
        ranges_mm = self._measure((self.front_step - steps) * (360.0 / self.steps))
        values = np.where(ranges_mm > 0, ranges_mm, self.no_return_code)
        values = np.minimum.reduceat(values, range(0, steps.size, int(request[5]) or 1))
        if request[2] == b"E":
            values = np.column_stack([values, np.full_like(values, _INTENSITY)])
        digits = base64(np.minimum(values, 4095), 2) if request[2] == b"S" else base64(values, 3)
        return scan_reply(echo, self._clock_ms(0.0, CLOCK_WRAP_MS), digits), 1 / self._speed_hz
