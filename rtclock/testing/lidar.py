"""What holds for every LIDAR decoder on any bytes, and each beside its reference."""

import math
import struct
from functools import cache, reduce
from operator import xor
from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from firmware_bridge import Points, decoder
from firmware_bridge.emulators.hokuyo import base64, scan_reply
from firmware_bridge.emulators.lidar import SENDERS, make_sensor
from firmware_bridge.lidar.models import FORMATS
from firmware_bridge.lidar.protocols.ldrobot import CRC_TABLE
from firmware_bridge.lidar.station import Station
from rtclock.reference import lidar as reference
from rtclock.testing.properties import SEEDS, for_all


def oval(angles_rad: NDArray[Any]) -> NDArray[Any]:
    """A smooth room that looks different when mirrored or turned."""
    return 2 + 0.5 * np.sin(angles_rad) + 0.3 * np.cos(3 * angles_rad)


def sensor_for(name: str, room: Any = oval, **more: Any) -> Any:
    model, settings = SENDERS[name]
    return make_sensor(model, room=room, **settings, **more)


@cache
def stream(name: str, duration_s: float = 0.7) -> bytes:
    return sensor_for(name).capture(duration_s)


def table(points: Points) -> NDArray[Any]:
    return np.column_stack([points.angles_rad, points.ranges_m])


def assert_points(
    points: Points, expected: Any, picks: Any = slice(None), tolerance_deg: float = 1e-09
) -> None:
    """`expected` is (clockwise degrees, mm), with 0 mm for no return."""
    degrees, mm = np.array(expected, float).T
    assert len(points.ranges_m[picks]) == len(mm)
    away_deg = (np.degrees(points.angles_rad[picks]) + degrees + 180) % 360 - 180
    assert np.abs(away_deg).max() <= tolerance_deg
    np.testing.assert_array_equal(points.ranges_m[picks], np.where(mm == 0, np.inf, mm / 1000))


# (where, bytes removed, bytes put in)
edits = st.tuples(st.integers(0, 3000), st.integers(0, 200), st.binary(max_size=200))


def edited(data: bytes, changes: list[Any]) -> bytes:
    for at, removed, inserted in changes:
        data = data[:at] + inserted + data[at + removed :]
    return data


def everything(points: Points) -> NDArray[Any]:
    return np.column_stack([table(points), points.intensities, points.times_s, points.begins_turn])


@for_all(
    st.lists(edits, max_size=4),
    st.lists(st.integers(1, 5000), min_size=1, max_size=8),
    each=FORMATS,
)
def any_chunking_gives_the_same_output(name: str, changes: list[Any], sizes: list[int]) -> None:
    data = edited(stream(name), changes)
    whole, split = decoder(name), decoder(name)
    expected = everything(whole.feed(data))
    parts: list[NDArray[Any]] = []
    at = 0
    while at < len(data):
        size = sizes[len(parts) % len(sizes)]
        parts.append(split.feed(data[at : at + size])._rows)
        at += size
    np.testing.assert_array_equal(everything(Points(np.vstack(parts))), expected)
    assert split.counters == whole.counters


@for_all(
    st.lists(st.binary(max_size=300) | st.slices(5000), max_size=12),
    st.integers(1, 40),
    each=FORMATS,
)
def arbitrary_bytes_give_only_lawful_points(name: str, pieces: list[Any], repeats: int) -> None:
    data = b"".join(p if isinstance(p, bytes) else stream(name)[p.start : p.stop] for p in pieces)
    station = Station(decoder(name), 90)
    station.receive(data * repeats, 1)
    points = decoder(name).feed(data * repeats)
    assert station.counters.points == len(points)
    assert ((points.angles_rad >= 0) & (points.angles_rad < math.tau)).all()
    assert (points.ranges_m[np.isfinite(points.ranges_m)] > 0).all()
    assert (np.diff(points.times_s) > 0).all()


@for_all(st.lists(edits, min_size=1, max_size=3), each=FORMATS)
def it_recovers_after_corruption(name: str, changes: list[Any]) -> None:
    data = stream(name, 1.5)
    clean = table(decoder(name).feed(data))
    untouched = len(clean) - len(decoder(name).feed(data[:6500]))
    assert untouched > 500
    found = table(decoder(name).feed(edited(data, changes)))
    np.testing.assert_array_equal(found[-untouched:], clean[-untouched:])


def exactly(size: int) -> st.SearchStrategy[bytes]:
    return st.binary(min_size=size, max_size=size)


@for_all(st.integers(0, 35999), st.integers(0, 35999), exactly(40), each=reference.LDROBOT)
def ldrobot_matches_the_reference(name: str, first: int, last: int, free: bytes) -> None:
    body = b"T," + struct.pack("<2sH36sH2s", free, first, free[2:], last, free[38:])
    packet = body + bytes([reduce(lambda crc, byte: CRC_TABLE[crc ^ byte], body, 0)])
    assert_points(decoder(name).feed(packet), reference.LDROBOT[name](packet))


@for_all(st.integers(0, 59), exactly(38))
def lds01_matches_the_reference(index: int, free: bytes) -> None:
    body = bytes([0xFA, 0xA0 + index]) + free
    packet = body + bytes([255 - sum(body) % 256] * 2)
    assert_points(decoder("lds01").feed(packet), reference.lds01(packet))


CAPSULE_BYTES = {"express": 80, "dense": 80, "ultra": 128, "ultra-dense": 160}
sixty_fourths = st.integers(0, 360 * 64 - 1)


@for_all(
    sixty_fourths,
    sixty_fourths,
    st.lists(st.integers(0, 65535), min_size=1, max_size=80),
    each=[*(name for name in FORMATS if "ydlidar" in name), "lds03"],
)
def ydlidar_matches_the_reference(name: str, first: int, last: int, samples: list[int]) -> None:
    count, form = len(samples), "H"
    head = [0x55AA, count << 8, 2 * first + 1, 2 * last + 1]
    if name not in ("ydlidar", "ydlidar-tx8"):
        form = "HH" if name.endswith("-sh") else "BH"
        samples = [value for word in samples for value in (word % 251, word)]
    packet = struct.pack("<5H" + form * count, *head, reduce(xor, head + samples), *samples)
    assert_points(decoder(name).feed(packet), reference.YDLIDAR[name](packet))


@for_all(sixty_fourths, st.integers(0, 65535))
def standard_nodes_match_the_reference(angle: int, quarters_mm: int) -> None:
    node = struct.pack("<BHH", 0x3E, 2 * angle + 1, quarters_mm)
    assert_points(decoder("rplidar-standard").feed(node), reference.rplidar_standard(node))


@for_all(sixty_fourths, sixty_fourths, exactly(256), SEEDS, each=CAPSULE_BYTES)
def capsules_match_the_reference(
    kind: str, first: int, second: int, simple: bytes, seed: int
) -> None:
    size = CAPSULE_BYTES[kind]
    for free in simple, np.random.default_rng(seed).bytes(256):
        pair = []
        for angle, samples in (first, free[:size]), (second, free[-size:]):
            body = free[: 6 * (kind == "ultra-dense")] + struct.pack("<H", angle) + samples
            check = reduce(xor, body)
            pair.append(bytes([0xA0 | check & 15, 0x50 | check >> 4]) + body)
        expected = getattr(reference, f"rplidar_{kind}".replace("-", "_"))(*pair)
        assert_points(decoder(f"rplidar-{kind}").feed(b"".join(pair)), expected)


@for_all(st.integers(0, 500), st.lists(st.integers(20, 5600), min_size=1, max_size=200))
def hokuyo_matches_the_reference(first: int, ranges_mm: list[int]) -> None:
    echo = b"MD%04d%04d01000" % (first, first + len(ranges_mm) - 1)
    reply = scan_reply(echo, np.array(0), base64(np.array(ranges_mm), 3))
    assert_points(decoder("hokuyo").feed(reply), reference.hokuyo(reply, 1024, 384))


@for_all(st.integers(1, 700), st.floats(-7, 7), st.booleans(), st.lists(edits, max_size=2))
def scans_match_the_reference(
    beams: int, yaw_rad: float, upside_down: bool, changes: list[Any]
) -> None:
    yaw_rad += 1e-4  # Off the exact ties.
    mounting: dict[str, Any] = {"yaw_rad": yaw_rad, "upside_down": upside_down}
    data = edited(stream("ydlidar", 0.16), [(100 + at // 3, n, b) for at, n, b in changes])
    points = decoder("ydlidar", **mounting).feed(data)
    station = Station(decoder("ydlidar", **mounting), beams)
    station.receive(data, 1)
    turn = slice(*np.flatnonzero(points.begins_turn)[:2])
    expected = reference.bin_turn(points.angles_rad[turn], points.ranges_m[turn], beams)
    np.testing.assert_array_equal(station.feed.read(0, 1)[2], [expected])
