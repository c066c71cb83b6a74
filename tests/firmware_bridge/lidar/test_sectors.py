"""What a control law is given between whole turns."""

import math
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge import Faults, Lidar, decoder
from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.lidar.models import FORMATS
from firmware_bridge.lidar.station import Station
from rtclock.testing.lidar import oval, sensor_for, stream
from tests.firmware_bridge.lidar.support import ld06_turn, sectors_of
from tests.firmware_bridge.waiting import wait_until

every_format = pytest.mark.parametrize("name", FORMATS)
both_readers = pytest.mark.parametrize("compiled", [False, True][: 1 + (sys.platform == "linux")])


def received(name, data, beams=360, size=50, **mounting):
    station = Station(decoder(name, **mounting), beams)
    for at in range(0, len(data), size):
        station.receive(data[at : at + size], 1)
    return station


def latest(rows):
    """What each beam was last said to hold."""
    last = len(rows) - 1 - np.argmax(~np.isnan(rows[::-1]), axis=0)
    return rows[last, np.arange(rows.shape[1])]


@pytest.mark.bounds
@every_format
@pytest.mark.parametrize("beams", [1, 7, 360, 2000])
@pytest.mark.parametrize("mounting", [{}, {"upside_down": True, "yaw_rad": 1.0}])
def test_sectors_cover_the_turn_and_are_never_further(name, beams, mounting):
    station = received(name, stream(name), beams, **mounting)
    turn_m, sectors_m = station.feed.read(1, 1)[2][0], latest(sectors_of(station.feed))
    covered = ~np.isnan(turn_m)
    assert not np.isnan(sectors_m[covered]).any()
    assert (sectors_m[covered] <= turn_m[covered] + 0.03).all()
    if beams >= 360:
        np.testing.assert_allclose(sectors_m[covered], turn_m[covered], atol=0.05)
        assert (np.isnan(sectors_m) != np.isnan(turn_m)).mean() < 0.01


@pytest.mark.bounds
@every_format
@given(st.floats(-1.5, 1.5), st.sampled_from([1, 12, 90]), st.integers(20, 5000))
def test_a_thin_post_is_never_hidden_by_the_rest_of_its_beam(name, centre, beams, size):
    beam = round(centre * beams / math.tau) % beams

    def room(angles_rad):
        away = (angles_rad - beam * math.tau / beams + math.pi) % math.tau - math.pi
        return np.where(np.abs(away) < 0.03, 1.0, 3.0)

    station = received(name, sensor_for(name, room).capture(0.7), beams, size)
    said_m = sectors_of(station.feed)[:, beam]
    said_m = said_m[~np.isnan(said_m)]
    seen = np.argmax(said_m < 1.1)
    assert len(said_m[seen:]) >= 2
    assert said_m[seen:].max() < 1.1


def test_a_packet_is_published_whole_the_moment_that_it_shows_something_nearer():
    station = received("ld06", b"".join(ld06_turn(2000) + ld06_turn(2000, turn=1)))
    for index, packet in enumerate(ld06_turn(300, turn=2)):
        before = station.feed.sectors.written
        station.receive(packet, 10**6 * (index + 1))
        near = np.flatnonzero((sectors_of(station.feed, before) == np.float32(0.3)).any(axis=0))
        assert set(-near % 360) >= set(range(9 * index, 9 * index + 9))
        stamp_ns = station.feed.sectors.read(before, 1)[1][0]
        assert stamp_ns == pytest.approx(10**6 * (index + 1), abs=2)


def test_a_lost_packet_leaves_its_beams_unsaid():
    station = received("ld06", b"".join(ld06_turn(1000) + ld06_turn(1000, turn=1)))
    before, packets = station.feed.sectors.written, ld06_turn(3000, turn=2)
    station.receive(b"".join(packets[:10] + packets[11:]), 1)
    said_m = latest(sectors_of(station.feed, before))[-np.arange(358)]
    assert np.flatnonzero(np.isnan(said_m)).tolist() == list(range(90, 99))
    assert set(np.delete(said_m, range(90, 99))) == {3.0}


def test_nothing_from_before_a_silence_is_published_after_it():
    station = received("ld06", b"".join(ld06_turn(1000) + ld06_turn(2000, turn=1)[:5]))
    before = station.feed.sectors.written
    station.receive(b"".join(ld06_turn(3000, turn=1)[5:]), 10**9)
    said_m = sectors_of(station.feed, before)
    assert set(said_m[~np.isnan(said_m)]) == {3.0}


@every_format
def test_a_blind_sensor_shows_no_free_space(name):
    station = received(name, sensor_for(name, faults=Faults(blind=True)).capture(0.5))
    assert station.counters.points
    assert station.feed.sectors.written == 0


def test_open_space_is_free_until_a_whole_turn_has_had_no_return():
    sensor = sensor_for("ld06", lambda angles_rad: np.where(angles_rad < 0.2, 1.0, np.inf))
    station = received("ld06", sensor.capture(0.3))
    assert np.isposinf(latest(sectors_of(station.feed))).sum() > 340
    sensor.faults.blind = True
    station.receive(sensor.capture(0.25), 1)
    before = station.feed.sectors.written
    station.receive(sensor.capture(0.2), 1)
    assert station.feed.sectors.written == before


@pytest.mark.deadline
@both_readers
def test_a_port_is_not_napped_through_while_sectors_are_wanted(port, stack, connect, compiled):
    terminal = stack.enter_context(PseudoTerminal(port))
    lidar = connect("ld06", compiled_reader=compiled)
    lidar.feed.wants_sectors[0] = 1
    terminal.write(b"".join(ld06_turn(3000)))
    wait_until(lambda: lidar.feed.sectors.written)
    delays_ms = []
    for packet in ld06_turn(500, turn=1):
        time.sleep(0.002)
        before, written_ns = lidar.feed.sectors.written, time.monotonic_ns()
        terminal.write(packet)
        wait_until(lambda before=before: lidar.feed.sectors.written > before)
        delays_ms.append((lidar.feed.sectors.read(before, 1)[1][0] - written_ns) / 1e6)
    assert np.percentile(delays_ms[:25], 25) < 0.5  # A nap would hold every one of them.


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Python reads the port")
def test_the_reader_has_priority_only_while_a_law_waits_for_it(emulate, connect):
    asking = "import os; os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(48))"
    if subprocess.run([sys.executable, "-c", asking], capture_output=True).returncode:
        pytest.skip("realtime priority is not allowed")
    emulate("ld06")
    lidar = connect("ld06")
    reader = lidar._thread.native_id
    for wanted, policy in (0, os.SCHED_OTHER), (1, os.SCHED_FIFO), (0, os.SCHED_OTHER):
        lidar.feed.wants_sectors[0] = wanted
        lidar.read(10)
        wait_until(lambda policy=policy: os.sched_getscheduler(reader) == policy, 10)
    assert os.sched_getaffinity(reader) == os.sched_getaffinity(0)
    assert lidar.counters.reconnects == 0


def test_a_played_capture_gives_sectors(tmp_path):
    (tmp_path / "raw").write_bytes(stream("ld06", 0.5))
    with Lidar("ld06", tmp_path / "raw") as lidar:
        lidar.feed.wants_sectors[0] = 1
        wait_until(lambda: lidar.finished)
        said_m = latest(sectors_of(lidar.feed))
        np.testing.assert_allclose(said_m, oval(lidar.feed.angles_rad), atol=0.03)
        stamps_ns = lidar.feed.sectors.read(0, 9999)[1]
        assert np.diff(stamps_ns[-50:]).max() < 4e6


@both_readers
def test_the_feed_says_when_no_scan_can_come(emulate, connect, compiled):
    lidar = connect("ld06", wait_for_port=True, compiled_reader=compiled)
    disconnected = lidar.feed.disconnected
    assert disconnected[0]
    emulator = emulate("ld06")
    lidar.read(10)
    assert not disconnected[0]
    emulator.unplug()
    wait_until(lambda: lidar.state == "disconnected")
    assert disconnected[0]
    emulator.replug()
    wait_until(lambda: not disconnected[0])
    lidar.close()
    assert disconnected[0]
