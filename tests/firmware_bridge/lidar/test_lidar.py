import ctypes
import signal
import sys
import threading
import time

import numpy as np
import pytest

from firmware_bridge import Lidar, Timeouts, read_capture
from firmware_bridge.emulators.lidar import SENDERS
from firmware_bridge.emulators.rplidar import Mode
from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.lidar.protocols import rplidar
from rtclock import DeviceError, InputError
from rtclock.testing.lidar import oval, sensor_for, stream
from tests.firmware_bridge.lidar.support import IMPATIENT, assert_sees_oval, ld06_turn, reader_of
from tests.firmware_bridge.waiting import wait_until


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Python reads the port")
def test_scans_are_read_while_the_gil_is_held(port, connect, stack):
    terminal = stack.enter_context(PseudoTerminal(port))
    lidar = connect("lds01")
    terminal.write(b"\0")
    wait_until(lambda: lidar.counters.bytes)
    data = stream("lds01", 0.22)
    holding_the_gil = ctypes.PyDLL(None)
    holding_the_gil.write(terminal.fileno(), data, len(data))
    holding_the_gil.usleep(1_000_000)
    released_s = time.monotonic()
    assert lidar.latest().time_s < released_s - 0.1


def test_a_one_way_sensor_may_start_late(port, connect, stack):
    terminal = stack.enter_context(PseudoTerminal(port))
    lidar = connect("ld06", IMPATIENT)
    assert lidar.state == "starting"
    wait_until(lambda: "silent" in lidar.health())
    wait_until(lambda: lidar._connection._started)
    terminal.write(stream("ld06", 0.42))
    assert_sees_oval(lidar.read(10))
    assert lidar.counters.reconnects == 0


def test_a_missing_port_can_be_waited_for(emulate, connect):
    lidar = connect("rplidar", wait_for_port=True)
    assert lidar.state == "disconnected"
    emulate("rplidar")
    assert_sees_oval(lidar.read())


def test_closing_ends_iteration_and_gives_sigterm_back(emulate, connect):
    handler = signal.getsignal(signal.SIGTERM)
    emulate("ld06")
    with connect("ld06") as lidar:
        lidar.read(10)
        closing = threading.Timer(0.3, lidar.close)
        closing.start()
        assert len(list(lidar)) < 100
        closing.join()
    assert (lidar.finished, lidar.calibration_scans()) == (True, None)
    assert signal.getsignal(signal.SIGTERM) is handler
    with pytest.raises(DeviceError, match="finished"):
        lidar.read()


@pytest.mark.parametrize(("firmware", "stream_name"), [((1, 15), "standard"), ((1, 20), "express")])
def test_old_rplidar_firmware_is_not_asked_for_its_modes(emulate, connect, firmware, stream_name):
    emulator = emulate("rplidar", firmware=firmware)
    lidar = connect("rplidar")
    assert_sees_oval(lidar.read(10))
    assert lidar._station.decoder.name == f"rplidar-{stream_name}"
    assert bytes([0xA5, rplidar.GET_SETTING]) not in emulator.requests


@pytest.mark.parametrize("named", ["ydlidar-tmini-plus", "ydlidar-tmini-plus-sh"])
@pytest.mark.parametrize("sensor", ["ydlidar-tmini-plus", "ydlidar-tmini-plus-sh"])
def test_either_tmini_plus_is_read_by_either_name(emulate, connect, sensor, named):
    emulate(sensor)
    scan = connect(named).read(10)
    assert_sees_oval(scan, least_share=0.99)
    assert np.nanmedian(scan.intensities) == 200


def test_modes_are_chosen_by_name(emulate, connect):
    emulator = emulate(
        "rplidar", modes=(Mode("Standard", "standard", 500), Mode("Far", "ultra", 250)), best_mode=0
    )
    with pytest.raises(DeviceError, match="standard, far, ultra"):
        connect("rplidar", mode="dense")
    connect("rplidar", mode="FAR").read(10)
    assert emulator.sensor.samples_per_s == 4000


@pytest.mark.parametrize(
    "settings", [{"beams": 0}, {"mode": "boost"}, {"baud": -1}, {"yaw_rad": float("inf")}]
)
def test_bad_settings_are_named(port, settings):
    with PseudoTerminal(port), pytest.raises(InputError, match=next(iter(settings))):
        Lidar("ld06", port, **settings)


@pytest.mark.parametrize("name", SENDERS)
def test_a_capture_is_a_recording_at_the_sensors_rate(tmp_path, name):
    (tmp_path / "raw").write_bytes(stream(name, 1.5))
    recording = read_capture(reader_of(SENDERS[name][0]), tmp_path / "raw", beams=180)
    turn_s = 1 / sensor_for(name).turn_hz
    assert np.diff(recording.times_s) == pytest.approx(turn_s, rel=0.03)
    assert np.nanmax(np.abs(recording.ranges_m - oval(recording.angles_rad))) < 0.04


def test_a_capture_without_a_descriptor_is_recognised_if_it_can_be(tmp_path):
    path = tmp_path / "raw"
    for name in "rplidar-standard", "rplidar-ultra":
        path.write_bytes(stream(name)[100:])
        assert len(read_capture("rplidar", path)) == 3
    path.write_bytes(stream("rplidar-dense")[100:])
    with pytest.raises(InputError, match='mode="dense"'):
        read_capture("rplidar", path)
    assert len(read_capture("rplidar", path, mode="dense")) == 5
    with pytest.raises(InputError, match="try the model rplidar"):
        read_capture("ld06", path)


def test_a_capture_plays_at_its_own_pace_and_finishes(tmp_path):
    (tmp_path / "raw").write_bytes(stream("ld06"))
    started_s = time.monotonic()
    with Lidar("ld06", tmp_path / "raw") as lidar:
        last = list(lidar)[-1]
        assert time.monotonic() - started_s > 0.4
        assert lidar.finished
        assert last.sequence + 1 == len(lidar.calibration_scans()) == 5
        np.testing.assert_array_equal(last.ranges_m, lidar.calibration_scans().ranges_m[-1])


def test_scans_carry_the_intensity_of_each_beams_point(emulate, connect, stack, port):
    terminal, ranges_mm = stack.enter_context(PseudoTerminal(port)), 2000 + np.arange(480) * 7 % 50
    lidar = connect("ld06", beams=720)
    for turn in range(3):
        terminal.write(b"".join(ld06_turn(ranges_mm, ranges_mm - 1800, turn)))
        wait_until(lambda turn=turn: lidar.counters.packets == 40 * (turn + 1))
    scan = lidar.read(10)
    np.testing.assert_allclose(scan.intensities, 1000 * scan.ranges_m - 1800, atol=0.01)
    assert lidar.feed.dtype == np.dtype((np.float32, (720,)))
    with Lidar("ydlidar-x2", emulate("ydlidar-x2", path=port.with_name("x2")).path) as without:
        assert without.read(10).intensities is None


def test_leaving_keeps_a_sigterm_handler_that_was_installed_meanwhile(port):
    usual = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with PseudoTerminal(port), Lidar("ld06", port):
            assert signal.signal(signal.SIGTERM, print) != signal.SIG_DFL
        assert signal.getsignal(signal.SIGTERM) is print
    finally:
        signal.signal(signal.SIGTERM, usual)


def test_a_port_that_takes_no_bytes_costs_no_cpu(port, connect):
    termios = pytest.importorskip("termios")
    with PseudoTerminal(port) as terminal:
        termios.tcflow(terminal._port_fd, termios.TCOOFF)
        before_s = time.thread_time()
        with pytest.raises(DeviceError, match="no answer"):
            connect("rplidar", Timeouts(reply_s=0.2), baud=115_200)
        assert time.thread_time() - before_s < 0.1
