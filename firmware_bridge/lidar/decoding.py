"""Bytes in, points out, by our own parsers or the optional lds2d library. No port is involved."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.models import FORMATS, MODELS, Model, look_up
from firmware_bridge.lidar.stream import CHUNK_BYTES, COLUMNS, MAX_POINTS, STREAM
from rtclock.errors import InputError, check_number, require_extra
from rtclock.primitives.block import Block, Bytes
from rtclock.primitives.jit import entry_point, kernel
from rtclock.primitives.memory import copy_bytes, header, view
from rtclock.scans import Spin

Rows = NDArray[np.float64]

_USUAL_TURN_S = 0.1
_ANY_MODEL = Model("", (), ())
_STREAM_COUNTERS = ("bytes", "packets", "bad_packets", "skipped_bytes", "points", "clock_restarts")
_LDS2D_DISORDER_RAD = math.radians(2.0)  # Room for packets that overlap.
_OVERLAP_DEG = 5.0  # A longer step back is a step forward, over lost packets.
_SLOWEST_HZ = 1.0
_LEAST_STEP_DEG = 0.01
# lds2d's sensors leave their motor to the host. Its pins are the user's, so it gets none.
_NO_MOTOR = SimpleNamespace(set_duty=lambda duty: None)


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
        return self._rows[:, stream.ANGLE]

    @property
    def ranges_m(self) -> Rows:
        """inf is no return, and NaN a failed measurement. A Hokuyo also tells -inf (too near)."""
        return self._rows[:, stream.RANGE]

    @property
    def intensities(self) -> Rows:
        """In the sensor's own units, or NaN if it sends none."""
        return self._rows[:, stream.INTENSITY]

    @property
    def times_s(self) -> Rows:
        """By the sensor's clock or sample rate, from the start of the stream. They always rise."""
        return self._rows[:, stream.TIME]

    @property
    def begins_turn(self) -> NDArray[np.bool_]:
        return self._rows[:, stream.MARK].astype(np.int64) & stream.BEGINS_TURN != 0

    @property
    def doubted(self) -> NDArray[np.bool_]:
        """Those that are probably noise. Scans leave their beams unknown.

        LD06, LD19, STL-27L: within 1.5 m, weaker than 200, and 3% nearer than both neighbours. This
        was set on one real capture, where it doubts 0.4% of the points. LDROBOT's filter
        drops 7%, which would leave parts of real walls unknown.
        LDS-03: within 0.15 m, and no stronger than 65. YDLIDAR: under the model's minimum range.
        """
        return self._rows[:, stream.MARK].astype(np.int64) & stream.DOUBTED != 0


@kernel
def _decode(block: Bytes, data: Bytes, rows: Rows) -> int:
    """Returns the number of points, or -1. Those of the last chunk also stay in the stream."""
    s = header(block, STREAM)
    count = 0
    for start in range(0, data.size, CHUNK_BYTES):
        chunk = data[start : start + CHUNK_BYTES]
        copy_bytes(view(s.data)[s.end :], chunk)
        if not stream.decode_chunk(s, chunk.size):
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
            notes=stream.NOTES_BYTES,
            data=stream.MAX_PACKET_BYTES + CHUNK_BYTES,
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
    def spin(self) -> Spin:
        """A turn begins at the sensor's front, but a Hokuyo's in the blind sector behind it."""
        first_rad = math.radians(self.block["yaw_deg"]) + self.block["no_return_rad"]
        first_rad += math.pi if self.name == "hokuyo" else 0.0
        return Spin(first_rad % math.tau, self.block["sense"] < 0)

    @property
    def counters(self) -> Counters:
        return Counters(*(self.block[name] for name in _STREAM_COUNTERS))


@kernel
def _add_points(block: Bytes, measurements: Rows, sense: float) -> None:
    """Rows of clockwise degrees, millimetres, quality and turns a second."""
    s = header(block, STREAM)
    s.count = 0
    for index in range(min(len(measurements), len(view(s.rows)))):
        row = measurements[index]
        head_deg = sense * row[0] % 360.0
        step_deg = (head_deg - s.head_deg + _OVERLAP_DEG) % 360.0 - _OVERLAP_DEG
        # Timed by how far the head went, which also covers lost packets.
        s.sample_s = max(step_deg, _LEAST_STEP_DEG) / (360.0 * max(row[3], _SLOWEST_HZ))
        s.lost = False
        if stream.move_head(s, head_deg):
            stream.begin_turn(s)
        stream.add_point(s, row[0], stream.metres(row[1]), row[2])
    s.points += s.count


class _Relay:
    """lds2d pulls bytes for ever, so it runs on a thread that waits to be given each chunk."""

    def __init__(self, name: str) -> None:
        import lds2d  # type: ignore[import-untyped]

        self.chunks: SimpleQueue[bytes | None] = SimpleQueue()
        self.packets: SimpleQueue[list[Any] | Exception] = SimpleQueue()
        self._decoded: list[Any] = []
        kind = lds2d.core.driver_for(name)
        driver = kind(self, _NO_MOTOR) if kind.NEEDS_MOTOR else kind(self)
        self.counter_clockwise = not getattr(kind, "CW", True)
        # Its drivers' own interface, since `points` leaves out the speed.
        threading.Thread(target=self._run, args=[driver._packets()], daemon=True).start()
        self.packets.get()

    def read(self, _: int) -> bytes:
        """lds2d asks for more once it has given all the packets of the last chunk."""
        self.packets.put(self._decoded)
        self._decoded = []
        if (chunk := self.chunks.get()) is None:
            raise EOFError
        return chunk

    def _run(self, packets: Iterator[Any]) -> None:
        try:
            with suppress(EOFError):
                for packet in packets:
                    self._decoded.append(packet)
        except Exception as error:
            self.packets.put(error)


class Lds2dDecoder(Decoder):
    """It counts bytes, good packets and points only: lds2d does not tell what it skips."""

    def begin(self, name: str, samples_per_s: float | None = None) -> None:
        require_extra("lds2d", "lds2d")
        self.name = name
        if hasattr(self, "_end_relay"):
            self._end_relay()
        self._relay = _Relay(MODELS[name].lds2d or name)
        self._end_relay: Any = weakref.finalize(self, self._relay.chunks.put, None)
        self._sense = -1.0 if self._relay.counter_clockwise else 1.0
        self.block["sense"] = self.block["direction"] * self._sense
        self.block["disorder_rad"] = _LDS2D_DISORDER_RAD

    def _points_of(self, data: bytes) -> Points:
        parts = [np.empty((0, COLUMNS))]
        for start in range(0, len(data), CHUNK_BYTES):
            self._relay.chunks.put(data[start : start + CHUNK_BYTES])
            packets = self._relay.packets.get()
            if isinstance(packets, Exception):
                self.begin(self.name)
                raise RuntimeError(f"lds2d failed to decode the {self.name}.") from packets
            rows = [(p.angle_deg, p.dist_mm, p.quality, hz) for hz, each in packets for p in each]
            _add_points(self.block.bytes, np.array(rows, float).reshape(-1, 4), self._sense)
            self.block["packets"] += len(packets)
            parts.append(self.block["rows"][: self.block["count"]].copy())
        self.block["bytes"] += len(data)
        return Points(np.concatenate(parts))


def decoder(
    name: str,
    *,
    yaw_rad: float = 0.0,
    upside_down: bool = False,
    samples_per_s: float | None = None,
) -> Decoder:
    """A `Decoder` for a model, or for an RPLIDAR's stream, such as "rplidar-express"."""
    kind = Lds2dDecoder if name in MODELS and MODELS[name].lds2d else Decoder
    return kind(name, yaw_rad=yaw_rad, upside_down=upside_down, samples_per_s=samples_per_s)
