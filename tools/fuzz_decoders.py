"""Fuzz the LIDAR decoders, bounds checks on: python tools/fuzz_decoders.py [SECONDS_EACH] [SEED]

Inputs are emulators' streams, mutated and spliced. Some have their checksums mended afterwards, so
that senseless fields also reach the code behind the checks.
"""

import os
import re
import struct
import sys
import time
from functools import reduce
from operator import xor
from random import Random

os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads this when it is imported.

import numpy as np

from firmware_bridge import Decoder
from firmware_bridge.emulators.lidar import SENDERS, make_sensor
from firmware_bridge.lidar.models import FORMATS
from firmware_bridge.lidar.protocols import ldrobot, lds01, ydlidar
from firmware_bridge.lidar.protocols.hokuyo import check_character
from firmware_bridge.lidar.protocols.rplidar import STREAMS
from firmware_bridge.lidar.station import Station
from rtclock.feed import SECTOR_BEAMS
from rtclock.scans import TOO_CLOSE_M

TAIL_POINTS = 300


def mend(name: str, data: bytearray) -> None:
    """Give everything that starts like a packet a good checksum."""
    if name == "hokuyo":
        lines = data.split(b"\n")
        for line in lines:
            if len(line) > 2 and not re.match(rb"[MG][DSE]\d", line):
                line[-1:] = check_character(line[:-1].removesuffix(b";"))
        data[:] = b"\n".join(lines)
        return
    parse = FORMATS[name].parse
    sync = {ldrobot.parse: rb"T,", ydlidar.parse: rb"\xaaU", lds01.parse: rb"\xfa[\xa0-\xdb]"}
    for match in re.finditer(sync.get(parse, rb"[\xa0-\xaf][\x50-\x5f]"), bytes(data[:-1100])):
        at = match.start()
        if parse is ldrobot.parse:
            crc = reduce(lambda crc, byte: ldrobot.CRC_TABLE[crc ^ byte], data[at : at + 46], 0)
            data[at + 46] = crc
        elif parse is lds01.parse:
            data[at + 40] = ~sum(data[at : at + 40]) & 0xFF
        elif parse is ydlidar.parse:
            form = {2: "H", 3: "BH", 4: "HH"}[ydlidar.sample_bytes(FORMATS[name].variant)]
            words = struct.unpack_from("<5H" + form * data[at + 3], data, at)
            struct.pack_into("<H", data, at + 8, reduce(xor, words) ^ words[4])
        elif name != "rplidar-standard":
            check = reduce(xor, data[at + 2 : at + STREAMS[name.removeprefix("rplidar-")].size])
            data[at : at + 2] = 0xA0 | check & 0xF, 0x50 | check >> 4


def mutate(name: str, streams: dict[str, bytes], rng: Random) -> bytes:
    data = bytearray(streams[name][: rng.randrange(1, 8000)])
    for _ in range(rng.choice([1, 5, 50, 300])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 1, 2, 4, 47, 300])
        donor = streams[rng.choice([name, *streams])]
        start = rng.randrange(len(donor))
        patches = rng.randbytes(size), bytes(rng.choices(b"\0\xff\n09", k=1)) * size
        patch = rng.choice([*patches, donor[start : start + size], b""])
        data[at : at + rng.choice([0, size, size])] = patch
    if rng.random() < 0.5:
        mend(name, data)
    return bytes(data) * rng.choice([1, 1, 1, 8])


def check(name: str, data: bytes, clean: bytes, rng: Random) -> None:
    # Mending can forge a valid PP reply, and a cut-off scan can swallow the true one that follows.
    data += clean * (2 if name == "hokuyo" else 1)
    decoder = Decoder(name)
    points = decoder.feed(data)
    assert ((points.angles_rad >= 0) & (points.angles_rad < 2 * np.pi)).all(), "angles"
    assert (points.ranges_m[np.isfinite(points.ranges_m)] > 0).all(), "ranges"
    assert np.isfinite(points.times_s).all(), "times"
    assert (np.diff(points.times_s) >= 0).all(), "order"
    expected = Decoder(name).feed(clean)
    tails = (np.c_[p.angles_rad, p.ranges_m][-TAIL_POINTS:] for p in (points, expected))
    assert np.array_equal(*tails), "recovery"

    beams = rng.choice([1, 2, 360, 8192])
    station, at = Station(Decoder(name), beams), 0
    while at < len(data):
        size = rng.choice([1, 7, 100, 4096, 4096])
        station.receive(data[at : at + size], 0)
        at += size
    assert station.decoder.counters == decoder.counters, "chunking"
    kept = station.points.read(0, len(points))[2]
    assert np.array_equal(kept, points._rows[len(points) - len(kept) :], equal_nan=True), "chunking"
    _, stamps_ns, sectors = station.feed.sectors.read(0, station.feed.sectors.capacity)
    assert (np.diff(stamps_ns) >= 0).all(), "sector order"
    assert ((sectors["first"] >= 0) & (sectors["first"] < beams)).all(), "sector beams"
    said_m = sectors["ranges_m"][np.arange(SECTOR_BEAMS) < sectors["count"][:, None]]
    ranges_m = [*points.ranges_m.astype(np.float32), np.float32(TOO_CLOSE_M)]
    assert np.isin(said_m[~np.isnan(said_m)], ranges_m).all(), "sector ranges"


def main(seconds: float = 30.0, seed: float = 0) -> None:
    streams = {
        name: make_sensor(model, room=lambda a: 2 + np.sin(3 * a), **settings).capture(0.5)
        for name, (model, settings) in SENDERS.items()
    }
    for name, clean in streams.items():
        check(name, b"", clean, Random(0))  # Compiles.
        cases, total_bytes, end_s = 0, 0, time.process_time() + seconds
        while time.process_time() < end_s:
            rng = Random(f"{seed} {name} {cases}")
            data = mutate(name, streams, rng)
            try:
                check(name, data, clean, rng)
            except Exception as error:
                raise AssertionError(f"{name}, seed {seed}, case {cases}") from error
            cases, total_bytes = cases + 1, total_bytes + len(data)
        print(f"{name}: {cases:,} cases, {total_bytes / 1e6:.0f} MB, no failure", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
