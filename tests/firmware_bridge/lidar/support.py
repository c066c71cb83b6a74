"""Rooms, streams and waits that the LIDAR tests share."""

import re
import struct
from functools import reduce

import numpy as np

from firmware_bridge import MODELS, Timeouts
from firmware_bridge.lidar.protocols.ldrobot import CRC_TABLE
from rtclock.testing.lidar import oval

IMPATIENT = Timeouts(start_s=0.6, stall_s=0.5, reply_s=0.1, reset_s=0.5, busy_s=0.3, retry_s=0.05)
PATIENT = Timeouts(start_s=30, stall_s=30, retry_s=0.05)  # A busy machine causes no restart.


def ld06_turn(ranges_mm, intensities=210, turn=0):
    """Forty packets, whose 480 points are 0.75 degrees apart from 0.1 degrees on."""
    samples = np.empty(480, "<u2,u1")
    samples["f0"], samples["f1"] = ranges_mm, intensities
    packets = []
    for index, points in enumerate(samples.reshape(40, 12)):
        first, stamp_ms = 900 * index + 10, int(100 * turn + 2.5 * index)
        body = b"T," + struct.pack("<HH36sHH", 3600, first, points.tobytes(), first + 825, stamp_ms)
        packets.append(body + bytes([reduce(lambda crc, byte: CRC_TABLE[crc ^ byte], body, 0)]))
    return packets


def sectors_of(feed, start=0):
    """A row of all the beams for each sector."""
    sectors = feed.sectors.read(start, feed.sectors.capacity)[2]
    rows = np.full((len(sectors), feed.angles_rad.size), np.nan, np.float32)
    for row, (first, count, ranges_m) in zip(rows, sectors.tolist(), strict=True):
        row[(first + np.arange(count)) % row.size] = ranges_m[:count]
    return rows


def reader_of(emulator):
    return emulator if emulator in MODELS else emulator.partition("-")[0]


def unhex(text):
    """`(AA BB)x3` is that group three times."""
    return bytes.fromhex(re.sub(r"\((.*?)\)x(\d+)", lambda m: f"{m[1]} " * int(m[2]), text))


def assert_sees_oval(scan_or_points, least_share=0.6):
    errors_m = scan_or_points.ranges_m - oval(scan_or_points.angles_rad)
    seen = np.isfinite(errors_m)
    assert seen.mean() >= least_share
    assert np.abs(errors_m[seen]).max() < 0.04
