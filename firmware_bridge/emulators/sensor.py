"""What every emulated LIDAR shares: a room, a turning head, a pace and faults. No port."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import check_number

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.int64]
Room = Callable[[Floats], ArrayLike]  # Called once a turn: angles in radians to ranges in metres.

_ROOM_ANGLES = 7200
_SLOWEST_SHARE = 0.5  # Of full speed, when a motor starts.
_WANDER_RAD_PER_S = 5.0
_TRIANGULATION_ROUNDS = 4
_TRIANGULATION_TOLERANCE_DEG = 0.2
_LIMITS = {"flip_rate": 1, "drop_rate": 1, "speed_wander": 0.5}


@dataclass
class Faults:
    """What goes wrong in a `LidarEmulator`: by default nothing. All can change while it runs."""

    flip_rate: float = 0.0  # The chance that a byte has a bit flipped.
    drop_rate: float = 0.0  # The chance that a byte is lost.
    burst_s: float = 0.0  # The adapter holds bytes back for this long.
    silent: bool = False  # The stream is lost, though requests are still answered.
    blind: bool = False  # No point has a return.
    strict_baud: bool = False  # At any other rate, requests are lost and the stream is noise.
    start_delay_s: float = 0.0  # From the start command to the first point.
    spin_up_s: float = 0.0  # The motor takes this long to go from half speed to full.
    speed_wander: float = 0.0  # The share by which the speed swings.
    bytes_after_stop: int = 0
    clock_offset_ms: int = 0  # Added to the sensor's clock.
    health_code: int = 0  # An RPLIDAR with this error ignores scan requests.
    reset_heals: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            check_number(field.name, getattr(self, field.name), 0, _LIMITS.get(field.name, 2**32))


class Sensor:
    """Give it the host's bytes with `receive`, and take its own with `advance`."""

    baud: int
    turn_hz: float
    samples_per_s: float
    max_range_m: float
    streams_unasked = True
    start_request = b""  # What `capture` sends.

    def __init__(self, room: Room, faults: Faults | None = None, **settings: Any) -> None:
        vars(self).update(settings)
        self.room, self.faults = room, faults or Faults()
        self.time_s = 0.0
        self._ranges_mm = np.zeros(_ROOM_ANGLES)
        self.power_on()

    def power_on(self) -> None:
        self.streaming = False
        self._requests = bytearray()
        self._replies = bytearray()
        self._turn = b""
        self._sent = 0
        self._head_deg = 0.0
        self.asked_hz = 0.0  # By the host, in place of `turn_hz`.
        self._started_s = self._turn_began_s = self._turn_ends_s = 0.0
        if self.streams_unasked:
            self._start()

    def receive(self, data: bytes) -> None:
        self._requests += data
        while self._requests and (used := self._obey(bytes(self._requests))):
            del self._requests[:used]

    def advance(self, time_s: float) -> bytes:
        """All that it sends up to this time."""
        self.time_s = time_s
        replies, self._replies = bytes(self._replies), bytearray()
        stream = bytearray()
        while self.streaming and time_s >= self._turn_began_s:
            turn_s = self._turn_ends_s - self._turn_began_s
            if time_s < self._turn_ends_s:
                due = int(len(self._turn) * (time_s - self._turn_began_s) / turn_s)
                stream += self._turn[self._sent : due]
                self._sent = due
                break
            stream += self._turn[self._sent :]
            self._turn_began_s, self._sent = self._turn_ends_s, 0
            self._look()
            self._turn, turn_s = self._encode_turn()
            self._turn_ends_s += turn_s
        return replies if self.faults.silent else replies + bytes(stream)

    def capture(self, duration_s: float) -> bytes:
        """The next `duration_s` of its stream, at once."""
        if not self.streaming:
            self.receive(self.start_request)
        return self.advance(self.time_s + duration_s)

    def _obey(self, requests: bytes) -> int:
        """Act on the first request. Returns its size, or 0 if it is not all there."""
        return len(requests)

    def _encode_turn(self) -> tuple[bytes, float]:
        """About one turn of packets, and how long they take."""
        raise NotImplementedError

    def _start(self) -> None:
        self.streaming, self._turn, self._sent = True, b"", 0
        self._started_s = self.time_s + self.faults.start_delay_s
        self._turn_began_s = self._turn_ends_s = self._started_s

    def _stop(self) -> None:
        if self.streaming:
            self._replies += (self._turn * 2)[self._sent :][: self.faults.bytes_after_stop]
        self.streaming = False

    @property
    def _speed_hz(self) -> float:
        running_s = self._turn_began_s - self._started_s
        spun_up = min(1.0, running_s / self.faults.spin_up_s) if self.faults.spin_up_s else 1.0
        wander = self.faults.speed_wander * math.sin(_WANDER_RAD_PER_S * running_s)
        share = (_SLOWEST_SHARE + (1 - _SLOWEST_SHARE) * spun_up) * (1 + wander)
        return (self.asked_hz or self.turn_hz) * share

    def _clock_ms(self, after_s: Floats | float, wrap_ms: int) -> Integers:
        elapsed_ms = np.floor((self._turn_began_s + np.asarray(after_s)) * 1000).astype(np.int64)
        return (elapsed_ms + self.faults.clock_offset_ms) % wrap_ms

    def _sweep(self, packet_points: int) -> tuple[Floats, float]:
        """The head's clockwise angles for about a turn, a row per packet, and the time taken."""
        step_deg = 360.0 * self._speed_hz / self.samples_per_s
        points = math.ceil(360.0 / step_deg / packet_points) * packet_points
        heads_deg = (self._head_deg + step_deg * np.arange(points)) % 360.0
        self._head_deg = (self._head_deg + step_deg * points) % 360.0
        return heads_deg.reshape(-1, packet_points), points / self.samples_per_s

    def _look(self) -> None:
        angles_rad = np.arange(_ROOM_ANGLES) * (math.tau / _ROOM_ANGLES)
        ranges_m = np.asarray(self.room(angles_rad), np.float64)
        seen = (ranges_m > 0) & (ranges_m <= self.max_range_m) & (not self.faults.blind)
        self._ranges_mm = np.where(seen, np.round(ranges_m * 1000), 0.0)

    def _measure(self, clockwise_deg: Floats) -> Integers:
        """Whole millimetres, or 0 for no return."""
        index = np.rint(clockwise_deg * (-_ROOM_ANGLES / 360.0)).astype(np.int64)
        return self._ranges_mm[index % _ROOM_ANGLES].astype(np.int64)

    def _triangulate(self, heads_deg: Floats, offset_deg: Callable[[Integers], Floats]) -> Integers:
        """For a beam that leaves at an angle which depends on the range. Edges cast shadows."""
        ranges_mm = self._measure(heads_deg)
        for _ in range(_TRIANGULATION_ROUNDS):
            used_deg = offset_deg(ranges_mm)
            ranges_mm = self._measure(heads_deg + used_deg)
        settled = np.abs(offset_deg(ranges_mm) - used_deg) < _TRIANGULATION_TOLERANCE_DEG
        return np.where(settled, ranges_mm, 0)


def packet_bytes(*columns: tuple[ArrayLike, str]) -> NDArray[np.uint8]:
    """Pack (values, dtype) side by side, along the last axis. Leading axes must agree."""
    parts = [np.ascontiguousarray(values).astype(dtype).view(np.uint8) for values, dtype in columns]
    return np.concatenate(parts, axis=-1)
