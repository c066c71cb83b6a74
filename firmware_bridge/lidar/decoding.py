"""Bytes in, points out. No port is involved."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.lidar.models import FORMATS, MODELS, Model, look_up
from firmware_bridge.lidar.stream import (
    ANGLE,
    BEGINS_TURN,
    CHUNK_BYTES,
    COLUMNS,
    DOUBTED,
    INTENSITY,
    MARK,
    MAX_PACKET_BYTES,
    MAX_POINTS,
    NOTES_BYTES,
    RANGE,
    STREAM,
    TIME,
    decode_chunk,
)
from rtclock.errors import InputError, check_number
from rtclock.primitives.block import Block, Bytes
from rtclock.primitives.jit import entry_point, kernel
from rtclock.primitives.memory import copy_bytes, header, view

Rows = NDArray[np.float64]

_USUAL_TURN_S = 0.1
_ANY_MODEL = Model("", (), ())
_STREAM_COUNTERS = ("bytes", "packets", "bad_packets", "skipped_bytes", "points", "clock_restarts")


@dataclass(frozen=True)
class Counters:
    """Totals since the start. The last four are a Lidar's, and stay 0 for a decoder."""

    bytes: int
    packets: int
    bad_packets: int
    skipped_bytes: int
    points: int
    clock_restarts: int
    scans: int = 0
    dropped_scans: int = 0  # Turns that were broken or had no returns.
    skipped_scans: int = 0  # Good ones that a newer one replaced before they were asked for.
    reconnects: int = 0


class Points:
    """Measurements in the order in which they were made."""

    __slots__ = ("_rows",)

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"Points(angles_rad={self.angles_rad}, ranges_m={self.ranges_m})"

    @property
    def angles_rad(self) -> Rows:
        """Counter-clockwise from the front, in [0, 2 pi)."""
        return self._rows[:, ANGLE]

    @property
    def ranges_m(self) -> Rows:
        """inf is no return, and NaN a failed measurement. A Hokuyo also tells -inf (too near)."""
        return self._rows[:, RANGE]

    @property
    def intensities(self) -> Rows:
        """In the sensor's own units, or NaN if it sends none."""
        return self._rows[:, INTENSITY]

    @property
    def times_s(self) -> Rows:
        """By the sensor's clock or sample rate, from the start of the stream. They always rise."""
        return self._rows[:, TIME]

    @property
    def begins_turn(self) -> NDArray[np.bool_]:
        return self._rows[:, MARK].astype(np.int64) & BEGINS_TURN != 0

    @property
    def doubted(self) -> NDArray[np.bool_]:
        """Those that are probably noise. Scans leave their beams unknown."""
        return self._rows[:, MARK].astype(np.int64) & DOUBTED != 0


@kernel
def _decode(stream: Bytes, data: Bytes, rows: Rows) -> int:
    """Returns the number of points, or -1. Those of the last chunk also stay in the stream."""
    s = header(stream, STREAM)
    count = 0
    for start in range(0, data.size, CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        copy_bytes(view(s.data)[s.end :], chunk)
        if not decode_chunk(s, chunk.size):
            return -1
        copy_bytes(rows[count:], view(s.rows)[: s.count])
        count += s.count
    return count


class Decoder:
    """Turns one sensor's bytes into points, however they are split and whatever is among them.

    `name` is a wire format, or a model that has only one. `yaw_rad` is where the sensor's front
    points, counter-clockwise from the robot's. `samples_per_s` dates the points of a sensor that
    sends neither its time nor its speed.
    """

    def __init__(
        self,
        name: str,
        *,
        yaw_rad: float = 0.0,
        upside_down: bool = False,
        samples_per_s: float | None = None,
    ) -> None:
        self.block = Block(
            STREAM,
            notes=NOTES_BYTES,
            data=MAX_PACKET_BYTES + CHUNK_BYTES,
            rows=(MAX_POINTS, COLUMNS),
            yaw_deg=math.degrees(check_number("yaw_rad", yaw_rad) % math.tau),
            direction=1.0 if upside_down else -1.0,
            turn_s=_USUAL_TURN_S,
            turn_began_s=math.nan,
        )
        self._scratch = np.empty((MAX_POINTS, COLUMNS))
        self.begin(name, samples_per_s)

    def begin(self, name: str, samples_per_s: float | None = None) -> None:
        """Forget unfinished packets and expect this format. Times and counters carry on."""
        model = MODELS[name] if name in MODELS and len(MODELS[name].formats) == 1 else _ANY_MODEL
        name = model.formats[0] if model.formats else name
        if samples_per_s is None:
            samples_per_s = model.samples_per_s
        wire = look_up("decoder", name, FORMATS)
        self._least_bytes_per_point, rate = wire.least_bytes_per_point, wire.samples_per_s
        if samples_per_s is not None:
            rate = check_number("samples_per_s", samples_per_s, 0, above=True)
        self.name = name
        self.block["parser"], self.block["variant"] = entry_point(wire.parse), wire.variant
        self.block["sense"] = self.block["direction"] * (-1 if wire.counter_clockwise else 1)
        self.block["disorder_rad"] = math.radians(wire.disorder_deg)
        self.block["no_return_rad"] = self.block["direction"] * math.radians(wire.no_return_deg)
        self.block["nearest_mm"] = model.nearest_mm or wire.nearest_mm
        self.block["foreign_rate"] = model.foreign_rate
        self.block["sample_s"], self.block["slew_s"] = 1 / rate if rate else 0.0, 0.0
        self.block["notes"] = self.block["end"] = 0

    def feed(self, data: bytes | bytearray | memoryview) -> Points:
        """The points that these bytes complete."""
        if type(data) is not bytes:
            try:
                data = memoryview(data).tobytes()
            except TypeError:
                raise InputError(f"data must be bytes, not {type(data).__name__}.") from None
        return self._points_of(data)

    def _points_of(self, data: bytes) -> Points:
        small = len(data) <= CHUNK_BYTES
        rows = self._scratch
        if not small:
            rows = np.empty((int(len(data) / self._least_bytes_per_point) + MAX_POINTS, COLUMNS))
        count = _decode(self.block.bytes, np.frombuffer(data, np.uint8), rows)
        if count < 0:
            raise RuntimeError(f"The {self.name} parser failed, which is a bug in it.")
        return Points(rows[:count].copy() if small else rows[:count])

    @property
    def counters(self) -> Counters:
        return Counters(*(self.block[name] for name in _STREAM_COUNTERS))
