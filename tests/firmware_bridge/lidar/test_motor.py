"""Pausing a sensor, and setting its rate."""

import time

import numpy as np
import pytest

from firmware_bridge import Lidar
from rtclock import DeviceError, Engine, InputError, Loop
from rtclock.testing.lidar import stream
from tests.firmware_bridge.lidar.support import assert_sees_oval
from tests.firmware_bridge.waiting import side_by_side, wait_until


def test_a_paused_sensor_stops_and_is_disconnected_until_it_is_resumed(emulate, connect):
    def check(model):
        emulator = emulate(model)
        lidar = connect(model)
        lidar.read(10)
        lidar.pause()
        assert (lidar.health(), lidar.finished, lidar.feed.disconnected[0]) == ("paused", False, 1)
        wait_until(lambda: not emulator.sensor.streaming)
        resumed_s = time.monotonic()
        lidar.resume()
        scan = lidar.read(10)
        assert_sees_oval(scan)
        assert scan.time_s > resumed_s
        assert (lidar.feed.disconnected[0], lidar.counters.reconnects) == (0, 0)
        lidar.pause()
        lidar.close()
        assert lidar.finished

    side_by_side(check, ["rplidar-a2", "ld14p", "ydlidar-g2", "lds01", "lds03", "hokuyo"])


def test_a_law_drives_by_the_sensor_and_is_held_safe_while_it_is_paused(emulate, connect):
    def law(robot):
        robot.commands[0] = 1.0 if robot.scan_m[0] > 1.0 else 0.0

    rng = np.random.default_rng(0)
    emulate("lds03", room=lambda angles_rad: rng.normal(2.0, 0.01, angles_rad.size))
    lidar = connect("lds03")
    with Loop(Engine(None, tick_s=0.01), source=lidar, law=law) as loop:
        wait_until(lambda: loop.snapshot().commands[0] == 1.0)
        assert lidar.feed.wants_sectors[0]
        lidar.pause()
        wait_until(lambda: loop.snapshot().commands[0] == 0.0)
        assert loop.snapshot().faults
        lidar.resume()
        wait_until(lambda: loop.snapshot().commands[0] == 1.0)


def test_what_a_sensor_sent_while_paused_is_not_taken_for_new(emulate, connect):
    emulator = emulate("ydlidar-x2", room=lambda angles_rad: np.full(angles_rad.size, 3.0))
    lidar = connect("ydlidar-x2")
    lidar.read(10)
    lidar.pause()
    sent = emulator.summary()["bytes_sent"]
    wait_until(lambda: emulator.summary()["bytes_sent"] > sent + 2500)  # Over two turns.
    emulator.sensor.room = lambda angles_rad: np.full(angles_rad.size, 1.0)
    wait_until(lambda: emulator.sensor._ranges_mm[0] == 1000)
    with emulator._lock:  # So the last of the old room has been written.
        scans = lidar.feed.written
    lidar.resume()
    lidar.read(10)
    assert np.nanmax(lidar.feed.read(scans, 9)[2]) == 1.0


def test_the_scan_rate_is_set_and_outlives_a_pulled_cable(emulate, connect):
    def turns_at(lidar, scan_hz):
        lidar.read(10), lidar.read(10), lidar.read(10)
        return 1 / lidar._station.decoder.block["turn_s"] == pytest.approx(scan_hz, rel=0.03)

    def check(model):
        emulator = emulate(model)
        lidar = connect(model, scan_hz=8)
        assert turns_at(lidar, 8)
        lidar.set_scan_rate(6.6)
        assert turns_at(lidar, 6.6)
        emulator.unplug()
        wait_until(lambda: lidar.state == "disconnected")
        emulator.replug()
        assert turns_at(lidar, 6.6)
        wait_until(lambda: lidar.scan_hz == pytest.approx(6.6, rel=0.1))

    side_by_side(check, ["rplidar-a2", "rplidar-s1", "ld14p", "ydlidar-g2", "ydlidar-tmini-plus"])


def test_a_unit_that_cannot_change_its_rate_says_so_and_scans_on(emulate, connect):
    emulate("rplidar-a1")
    lidar = connect("rplidar")
    with pytest.raises(InputError, match="scan_hz"):
        lidar.set_scan_rate(100)
    with pytest.raises(DeviceError, match="cannot be set"):
        lidar.set_scan_rate(10)
    assert_sees_oval(lidar.read(10))


def test_what_has_no_motor_control_refuses(emulate, connect, tmp_path):
    emulate("ld06")
    lidar = connect("ld06")
    with pytest.raises(InputError, match="cannot be stopped"):
        lidar.pause()
    with pytest.raises(InputError, match="cannot be set"):
        lidar.set_scan_rate(8)
    assert_sees_oval(lidar.read(10))
    (tmp_path / "raw").write_bytes(stream("ld14p"))
    with Lidar("ld14p", tmp_path / "raw") as played, pytest.raises(InputError, match="capture"):
        played.pause()
