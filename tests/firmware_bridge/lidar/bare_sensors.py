"""The least that a sensor could do, written from the makers' protocols with none of our code."""

import math
import os
import select
import struct
import threading
import time
import tty
from contextlib import suppress
from functools import reduce
from operator import xor


def range_mm(clockwise_deg):
    """A round room of 2 m, with a post 1 m ahead and 0.5 m to the left."""
    return 1118 if abs(-clockwise_deg % 360 - 26.565) < 3 else 2000


class Bare:
    """Sends `turn()` in ten parts, ten times a second, while `streaming`."""

    turn_s, streaming, after_s = 0.1, True, 0.0

    def __init__(self, path, **settings):
        vars(self).update(settings)
        self.path, self.heard, self._open = path, b"", True
        self._fd, self._port_fd = os.openpty()
        tty.setraw(self._port_fd)
        os.set_blocking(self._fd, False)
        path.symlink_to(os.ttyname(self._port_fd))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        if self._open:
            self._open = False
            self._thread.join()
            self.path.unlink()
            os.close(self._fd)
            os.close(self._port_fd)

    def obey(self, requests):
        """Returns what is left of them."""
        return b""

    def send(self, data):
        with suppress(BlockingIOError):
            os.write(self._fd, data)

    def _serve(self):
        requests, parts, due_s = b"", [], time.monotonic()
        while self._open:
            if select.select([self._fd], [], [], max(0, due_s - time.monotonic()))[0]:
                data = os.read(self._fd, 4096)
                self.heard += data
                requests += data
                while requests != (requests := self.obey(requests)):
                    pass
                continue
            due_s += self.turn_s / 10
            if not self.streaming or time.monotonic() < self.after_s:
                parts = []
                continue
            if not parts:
                turn = self.turn()
                parts = [turn[len(turn) * i // 10 : len(turn) * (i + 1) // 10] for i in range(10)]
            self.send(parts.pop(0))


class Rplidar(Bare):
    """Knows STOP, RESET, GET_INFO, GET_HEALTH and SCAN, and whatever `extra` adds."""

    streaming, model, health, spin_up_s, points = False, 0x18, 0, 0.0, 360
    banner, extra, _deaf_until_s = b"", (), 0.0

    def obey(self, requests):
        request = requests[requests.find(0xA5) :] if 0xA5 in requests else b""
        size = 2 if len(request) < 2 or request[1] < 0x80 else 4 + sum(request[2:3])
        if len(request) < size:
            return request
        if time.monotonic() > self._deaf_until_s:
            self._act(request[1])
        return request[size:]

    def _act(self, command):
        if command == 0x25:
            self.streaming = False
        elif command == 0x40:
            self.streaming, self.health, self._deaf_until_s = False, 0, time.monotonic() + 0.7
            threading.Timer(0.69, self.send, [self.banner]).start()
        elif command == 0x50:
            self.send(bytes.fromhex("A55A1400000004") + bytes([self.model, 29, 1, 7]) + bytes(16))
        elif command == 0x52:
            self.send(bytes.fromhex("A55A0300000006") + struct.pack("<BH", self.health, 0))
        elif command == 0x20 and not self.health:
            self.send(bytes.fromhex("A55A0500004081"))
            self.streaming, self.after_s = True, time.monotonic() + self.spin_up_s
        elif command == 0x59 and command in self.extra:
            self.send(bytes.fromhex("A55A0400000015") + struct.pack("<HH", 508, 254))
        elif command == 0x82 and command in self.extra:
            self.send(bytes.fromhex("A55A5400004082"))
            self.streaming, self.turn = True, self._express_turn

    def turn(self):
        angles = [360 * i / self.points for i in range(self.points)]
        return b"".join(
            struct.pack("<BHH", 0x3E - (a == 0), round(a * 64) << 1 | 1, 4 * range_mm(a))
            for a in angles
        )

    def _express_turn(self):
        data = b""
        for first in range(0, 360, 24):
            mm = [4 * range_mm(first + 0.75 * k) for k in range(32)]
            body = struct.pack("<H", first * 64)
            body += b"".join(struct.pack("<HHx", *mm[k : k + 2]) for k in range(0, 32, 2))
            check = reduce(xor, body)
            data += bytes([0xA0 | check & 15, 0x50 | check >> 4]) + body
        return data


class Ld06(Bare):
    clock_ms, packet_ms, turn_ms = 29_500, 2.5, 0

    def turn(self):
        data, self.clock_ms = b"", self.clock_ms + self.turn_ms
        for first in range(0, 36_000, 900):
            body = struct.pack("<BBHH", 0x54, 0x2C, 3600, first)
            body += b"".join(
                struct.pack("<HB", range_mm((first + 75 * i) / 100), 200) for i in range(12)
            )
            self.clock_ms += self.packet_ms
            body += struct.pack("<HH", first + 825, int(self.clock_ms) % 30_000)
            crc = 0
            for byte in body:
                crc = _CRC[crc ^ byte]
            data += body + bytes([crc])
        return data


_CRC = [reduce(lambda c, _: (c << 1 ^ 0x4D * (c >> 7)) & 255, range(8), b) for b in range(256)]


class Ydlidar(Bare):
    def turn(self):
        packets = [(1, 0, 1), *((0, first, 40) for first in range(1, 321, 40)), (0, 321, 39)]
        data = b""
        for start, first, count in packets:
            head = [0x55AA, start | count << 8, first << 7 | 1, first + count - 1 << 7 | 1]
            samples = [4 * self._seen_mm(first + i) for i in range(count)]
            data += struct.pack(f"<{5 + count}H", *head, reduce(xor, head + samples), *samples)
        return data

    @staticmethod
    def _seen_mm(head_deg):
        return range_mm(head_deg + math.degrees(math.atan(21.8 * (155.3 - 1118) / 155.3 / 1118)))


class Lds01(Bare):
    turn_s, streaming = 0.2, False

    def obey(self, requests):
        self.streaming = {b"b": True, b"e": False}.get(requests[:1], self.streaming)
        return requests[1:]

    def turn(self):
        data = b""
        for j in range(60):
            body = struct.pack("<BBH", 0xFA, 0xA0 + j, 3000)
            body += b"".join(struct.pack("<HHH", 900, range_mm(6 * j + i), 0) for i in range(6))
            data += body + bytes([255 - sum(body) % 256] * 2)
        return data


def _checked(text, before=b""):
    return text + before + bytes([sum(text) % 64 + 48]) + b"\n"


_URG = b"MODL:URG-04LX DMIN:20 DMAX:5600 ARES:1024 AMIN:44 AMAX:725 AFRT:384 SCAN:600"


class Hokuyo(Bare):
    """Answers the requests in `knows`, and others with the status `otherwise` or not at all."""

    streaming, knows, otherwise, in_scip1 = False, (b"QT", b"PP", b"MD"), b"", False
    parameters = b"".join(_checked(line, b";") for line in _URG.split())
    scan = None  # Or one to repeat, from its timestamp on.

    def obey(self, requests):
        line, ended, rest = requests.partition(b"\n")
        if not ended:
            return requests
        if line == b"SCIP2.0" and self.in_scip1:
            self.in_scip1 = False
            self.send(line + b"\n0\n\n")
        elif line[:2] in self.knows and not self.in_scip1:
            self.streaming, self._echo = line[:2] == b"MD", line
            self.send(line + b"\n00P\n" + (self.parameters if line == b"PP" else b"") + b"\n")
        elif line and self.otherwise:
            self.send(line + b"\n" + self.otherwise + b"\n\n")
        return rest

    def turn(self):
        mm = [range_mm((384 - step) * 360 / 1024) for step in range(44, 726)]
        digits = bytes(48 + (value >> shift & 63) for value in mm for shift in (12, 6, 0))
        lines = [b"0000", *(digits[at : at + 64] for at in range(0, len(digits), 64))]
        return self._echo + b"\n99b\n" + (self.scan or b"".join(map(_checked, lines))) + b"\n"
