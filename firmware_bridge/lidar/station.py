"""Points into scans of fixed size, and the compiled loop that does it all straight from a port.

One thread at a time drives a station. Others may read its feed, its points and its counters.
"""

import math
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
from numpy.typing import NDArray

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.decoding import Counters, Decoder, decoder
from firmware_bridge.lidar.dialogue import SAMPLE_BYTES
from firmware_bridge.lidar.models import FORMATS, MODELS
from firmware_bridge.lidar.sectors import (
    SWEEP,
    UNKNOWN,
    clean_point,
    fill_holes,
    keep_point,
    new_sweep,
    publish_points,
)
from firmware_bridge.lidar.stream import BEGINS_TURN, BREAKS_TURN, CHUNK_BYTES, ENDS_SCAN, STREAM
from rtclock.errors import check_integer
from rtclock.feed import ScanFeed
from rtclock.primitives import libc
from rtclock.primitives.block import BLOCK, Block, Bytes, Record, array, layout
from rtclock.primitives.jit import entry_point, helper, kernel, long_kernel
from rtclock.primitives.libc import POLLIN, monotonic_ns, poll, read_bytes, write_bytes
from rtclock.primitives.memory import copy_bytes, header, load_acquire, store_release, view
from rtclock.primitives.ring import Ring, ring_write
from rtclock.scans import MAX_BEAMS, full_circle, nearest_beam

Word = NDArray[np.int64]

DEFAULT_BEAMS = 360
POINTS_KEPT = 65_536  # Two seconds of the fastest sensor.
_SILENCE_NS = 250_000_000  # A turn is not continued across a longer pause.
_WAKE_MS = 50  # How soon a reader notices that it is asked to stop.

_LEAST_COVER = 0.5  # The share of its beams that a turn must have measured.
_LEAST_STAMP_GAP_NS = 1000
_SHORTEST_TURN_NS = 20_000_000  # Turns that arrive closer together were held up on the way.
_GAP_GAIN = 0.25
BACKLOG_BYTES = CHUNK_BYTES // 2
_NAP_SHARE = 0.9  # Of a turn: speed wanders, and the end of a turn should not be slept through.
_DRIBBLE_NS = 1_500_000  # Bytes that come more often than this are gathered for a millisecond.
_FEWEST_TURN_POINTS = 200  # Assumed until a whole turn has been counted.
_TIMING_NS = 1_500_000_000
_FEWER_POINTS = 0.9  # The next turn may have this share of the last one's points.

STATION = layout(
    stream=BLOCK,
    sweep=BLOCK,
    usual_points=np.int64,  # In a turn.
    ranges_m=array(np.float32),
    labels=array(np.float32),  # See sectors.py.
    intensities=BLOCK,  # A ring that keeps step with the feed.
    turn_points=np.int64,
    whole=np.bool_,  # The turn's beginning was seen.
    read_ns=np.int64,  # When bytes last came, and when points did.
    points_ns=np.int64,
    stamp_ns=np.int64,
    clock_offset_ns=np.int64,
    turn_ns=np.int64,  # When the latest whole turn arrived, with or without returns.
    turn_gap_ns=np.int64,  # How far apart turns arrive, or 0: a sample rate may be only a guess.
    blind_turns=np.int64,  # In a row.
    dropped_scans=np.int64,
    timed_ns=np.int64,  # Since when the sample rate is being timed; -1 once it has been.
    timed_points=np.int64,
    sample=array(np.uint8),  # The first bytes since `sampled` was 0, for explaining a failure.
    sampled=np.int64,
    deadline_ns=np.int64,  # For the next turn.
    stall_ns=np.int64,
    stopping=np.int64,
    unplugged=np.int64,
)


@helper
def _note_turn(t: Record, now_ns: int) -> None:
    gap_ns = now_ns - t.turn_ns
    if _SHORTEST_TURN_NS <= gap_ns < t.stall_ns:
        usual_ns = t.turn_gap_ns if t.turn_gap_ns else gap_ns
        t.turn_gap_ns = usual_ns + int(_GAP_GAIN * min(gap_ns - usual_ns, usual_ns))
    t.turn_ns, t.deadline_ns = now_ns, now_ns + t.stall_ns


@helper
def _time_samples(t: Record, s: Record, now_ns: int) -> None:
    """Once for each stream, judge its sample rate by the host's clock."""
    if not t.timed_ns:
        t.timed_ns, t.timed_points = now_ns, s.points
    elif t.timed_ns > 0 and now_ns - t.timed_ns > _TIMING_NS:
        stream.judge_rate(s, (s.points - t.timed_points) * 1e9 / (now_ns - t.timed_ns))
        t.timed_ns = -1


@helper
def _finish_turn(t: Record, feed: Bytes, time_s: float, mark: int, now_ns: int) -> bool:
    """Publish the turn if it is fit, and clear it. Returns whether it was published."""
    ranges_m, labels = view(t.ranges_m), view(t.labels)
    beams, fit = ranges_m.size, False
    if t.whole and not mark & BREAKS_TURN:
        measured = fill_holes(ranges_m, labels, beams / max(t.turn_points, 1), np.int64(0), beams)
        fit = measured >= _LEAST_COVER * beams or mark & ENDS_SCAN != 0
    if fit:
        returns = 0
        for beam in range(beams):
            if labels[beam] == UNKNOWN:
                ranges_m[beam] = math.nan
            if labels[beam] < 0.0:
                labels[beam] = math.nan
            returns += math.isfinite(ranges_m[beam])
        t.usual_points = t.turn_points
        t.blind_turns = 0 if returns else t.blind_turns + 1
        _note_turn(t, now_ns)
        _time_samples(t, header(view(t.stream), STREAM), now_ns)
        fit = returns > 0  # A blind sensor must not be taken to see free space.
    if fit:
        # Dated back from the newest point, so that bytes that come in bursts do not show.
        stamp_ns = max(t.clock_offset_ns + int(time_s * 1e9), t.points_ns)
        t.stamp_ns = max(stamp_ns, t.stamp_ns + _LEAST_STAMP_GAP_NS)
        ring_write(view(t.intensities), t.stamp_ns, labels)
        ring_write(feed, t.stamp_ns, ranges_m)
    elif t.whole:
        t.dropped_scans += 1
    for beam in range(ranges_m.size):
        ranges_m[beam] = labels[beam] = math.nan
    t.turn_points, t.whole = 0, mark & BEGINS_TURN != 0
    return fit


@kernel
def _assemble(
    station: Bytes, feed: Bytes, sectors: Bytes, points: Bytes, disconnected: Word, now_ns: int
) -> bool:
    """Take in the points last decoded, the newest from `now_ns`. True if a scan came of them."""
    t = header(station, STATION)
    s = header(view(t.stream), STREAM)
    w = header(view(t.sweep), SWEEP)
    beams = view(t.ranges_m).size
    published = False
    if s.count:
        t.clock_offset_ns = now_ns - int(s.time_s * 1e9)
        disconnected[0] = load_acquire(t, "stopping")
        if sectors.size:
            w.step_beams = beams / (_FEWER_POINTS * t.usual_points)
            publish_points(w, s, sectors, t.clock_offset_ns)
    for index in range(s.count):
        row = view(s.rows)[index]
        mark = int(row[stream.MARK])
        if mark & (BEGINS_TURN | BREAKS_TURN):
            published |= _finish_turn(t, feed, row[stream.TIME], mark & ~ENDS_SCAN, now_ns)
        angle_rad, range_m, label = clean_point(s, row)
        keep_point(view(t.ranges_m), view(t.labels), nearest_beam(angle_rad, beams), range_m, label)
        t.turn_points += 1
        ring_write(points, now_ns, row)
        if mark & ENDS_SCAN:
            published |= _finish_turn(t, feed, row[stream.TIME], mark & ENDS_SCAN, now_ns)
    t.read_ns, t.points_ns = now_ns, now_ns if s.count else t.points_ns
    return published


@kernel
def _note_arrival(station: Bytes, chunk: Bytes, silence_ns: int) -> None:
    t = header(station, STATION)
    copy_bytes(view(t.sample)[t.sampled :], chunk)
    t.sampled = min(t.sampled + chunk.size, SAMPLE_BYTES)
    if silence_ns > _SILENCE_NS:
        stream.interrupt(header(view(t.stream), STREAM), silence_ns / 1e9)


@long_kernel
def _pump(
    station: Bytes,
    feed: Bytes,
    sectors: Bytes,
    points: Bytes,
    disconnected: Word,
    wants_sectors: Word,
    fd: int,
    bell_fd: int,
    nap_ms: int,
) -> bool:
    """Read until asked to stop, unplugged, misled or past the deadline. A scan rings `bell_fd`.

    With `nap_ms` 0 it wakes for each packet. Returns True as soon as that is not what is wanted.
    """
    t = header(station, STATION)
    s = header(view(t.stream), STREAM)
    while not load_acquire(t, "stopping"):
        if (wants_sectors[0] != 0) != (nap_ms == 0):
            return True
        events, _ = poll(fd, POLLIN, -1, _WAKE_MS)
        chunk = view(s.data)[s.end : s.end + CHUNK_BYTES]
        count = read_bytes(fd, chunk) if events else 0
        now_ns = monotonic_ns()
        silence_ns = now_ns - t.read_ns
        if count > 0:
            _note_arrival(station, chunk[:count], silence_ns)
            if not stream.decode_chunk(s, count):
                break
            if _assemble(station, feed, sectors, points, disconnected, now_ns):
                write_bytes(bell_fd, view(t.sample)[:1])
        elif events & ~POLLIN:
            disconnected[0] = 1
            store_release(t, "unplugged", 1)
            break
        if now_ns > t.deadline_ns or s.misfit:
            break
        if not events or count >= BACKLOG_BYTES:
            continue
        if nap_ms == 0:
            if silence_ns < _DRIBBLE_NS or count <= 0:
                poll(fd, 0, -1, 1)
        else:
            # Waking costs more than decoding, so let bytes gather until the turn nears its end.
            left_s = _NAP_SHARE * s.turn_s - (s.time_s - s.turn_began_s)
            wanted_ms = min(left_s * 1000.0, nap_ms) if t.whole and left_s > 0.0 else 0.0
            poll(fd, 0, -1, max(int(wanted_ms), 1))
    return False


class Station:
    """A decoder, the scan being put together, and the rings that both are published in."""

    def __init__(self, decoder: Decoder, beams: int, *, sectors: bool = True) -> None:
        beams = check_integer("beams", beams, 1, MAX_BEAMS)
        self.decoder = decoder
        self.feed = ScanFeed(full_circle(beams), sectors=sectors, spin=decoder.spin)
        self.points = Ring(POINTS_KEPT, np.dtype((np.float64, (stream.COLUMNS,))))
        self.intensities = Ring(self.feed.capacity, self.feed.dtype)
        self.block = Block(
            STATION,
            stream=decoder.block,
            sweep=new_sweep(beams),
            intensities=self.intensities.block,
            usual_points=_FEWEST_TURN_POINTS,
            ranges_m=np.full(beams, np.nan),
            labels=np.full(beams, np.nan),
            sample=SAMPLE_BYTES,
        )
        self._shared = (
            self.block.bytes,
            self.feed.block.bytes,
            self.feed.sectors.block.bytes if self.feed.sectors else np.zeros(0, np.uint8),
            self.points.block.bytes,
            self.feed.disconnected,
        )

    @property
    def counters(self) -> Counters:
        scans, dropped = self.feed.written, self.block["dropped_scans"]
        return replace(self.decoder.counters, scans=scans, dropped_scans=dropped)

    @property
    def period_ns(self) -> int:
        """How long a turn takes: by the sensor's word, until two have been seen to arrive."""
        told_ns = int(self.decoder.block["turn_s"] * 1e9)
        return self.block["turn_gap_ns"] or max(told_ns, _SHORTEST_TURN_NS)

    @property
    def sample(self) -> bytes:
        return self.block["sample"][: self.block["sampled"]].tobytes()

    def decode(self, chunk: bytes) -> int:
        """Decode up to CHUNK_BYTES, but not none. Returns the sensor's time in nanoseconds."""
        self.decoder.feed(chunk)
        return int(self.decoder.block["time_s"] * 1e9)

    def assemble(self, now_ns: int) -> bool:
        return _assemble(*self._shared, now_ns)

    def receive(self, data: bytes, now_ns: int) -> bool:
        """What the compiled loop does with the bytes that it reads. True if a scan came of them."""
        published = False
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = data[start : start + CHUNK_BYTES]
            self._note(chunk, now_ns - self.block["read_ns"])
            self.decode(chunk)
            published |= self.assemble(now_ns)
        return published

    def begin(self, name: str, samples_per_s: float | None, now_ns: int) -> None:
        """Expect a new stream, which may start anywhere in a packet."""
        self.decoder.begin(name, samples_per_s)
        silence_ns = now_ns - self.block["read_ns"] if self.decoder.block["points"] else 0
        self._note(b"", max(silence_ns, _SILENCE_NS + 1))
        self.block["read_ns"], self.block["timed_ns"] = now_ns, 0
        self.block["sampled"] = self.block["blind_turns"] = self.block["unplugged"] = 0

    def pump(self, fd: int, bell_fd: int, nap_ms: int) -> bool:
        return _pump(*self._shared, self.feed.wants_sectors, fd, bell_fd, nap_ms)

    def _note(self, chunk: bytes, silence_ns: int) -> None:
        _note_arrival(self.block.bytes, np.frombuffer(bytearray(chunk), np.uint8), silence_ns)


def compile_station(model: str, *, pump: bool) -> None:
    """Compile or load all that reading this model needs, so that a port never waits for it."""
    formats = MODELS[model].formats
    for name in formats[1:]:
        entry_point(FORMATS[name].parse)
    station = Station(decoder(formats[0]), 1)
    station.receive(b"\0", 0)
    if pump:
        station.block["stopping"] = 1
        station.pump(-1, -1, 0)


def warm_up() -> None:
    """Compile every decoder into the cache."""
    for model, row in MODELS.items():
        if row.lds2d is None or find_spec("lds2d"):
            compile_station(model, pump=libc.AVAILABLE)
