"""Faults that people report when connecting."""

import errno
import os
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
import serial

from firmware_bridge import Lidar, Timeouts
from firmware_bridge.emulators.rplidar import Rplidar
from firmware_bridge.emulators.spinning import YdlidarX4
from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.lidar import connection, device
from firmware_bridge.lidar.protocols import rplidar
from firmware_bridge.ports import open_port
from rtclock import DeviceError, RtclockError
from rtclock.testing.lidar import oval, sensor_for
from tests.firmware_bridge.lidar.support import IMPATIENT, assert_sees_oval
from tests.firmware_bridge.waiting import side_by_side, wait_until

RESET = rplidar.request(rplidar.RESET)


def test_a_sensor_left_streaming_connects_first_time(emulate, connect):
    def descriptor_lookalike(angles_rad):
        return np.full(angles_rad.size, 0x5AA5 / 1000)

    def check(first_attempt):
        settings = {"room": descriptor_lookalike, "max_range_m": 30, "turn_hz": 30}
        emulator = emulate("rplidar-c1", {"bytes_after_stop": 200}, **settings)
        for attempt in range(first_attempt, first_attempt + 5):
            with emulator._lock:
                emulator.sensor.receive(emulator.sensor.start_request)
            time.sleep(0.005 + attempt * 0.0007)
            asked = len(emulator.requests)
            with connect("rplidar") as lidar:
                assert np.nanmedian(lidar.read(10).ranges_m) == pytest.approx(23.205)
            assert emulator.requests[asked:].count(rplidar.request(rplidar.GET_INFO)) == 1
            wait_until(lambda: not emulator.sensor.streaming)

    side_by_side(check, range(0, 20, 5))


def test_boot_text_after_a_reset_is_skipped(emulate, connect):
    def check(banner):
        emulator = emulate("rplidar", {"health_code": 7}, banner=banner)
        assert_sees_oval(connect("rplidar").read(10))
        assert emulator.requests.count(RESET) == 1

    side_by_side(check, [b"", b"RP LIDAR\r\n", Rplidar.banner * 5])


def test_a_slow_motor_is_waited_for(emulate, connect):
    """The bare sensors have one that takes 2.5 s."""
    emulator = emulate("rplidar", {"start_delay_s": 1000})
    lidar = connect("rplidar")
    assert (lidar.state, lidar.health(), lidar.latest()) == ("starting", "starting", None)
    with emulator._lock:
        emulator.faults.start_delay_s = 0
        emulator.sensor._start()
    assert_sees_oval(next(iter(lidar)))


def test_a_motor_that_never_turns_is_named(emulate, connect):
    emulate("rplidar", {"start_delay_s": 1000})
    with pytest.raises(DeviceError, match="motor may not be turning"):
        next(iter(connect("rplidar", Timeouts(start_s=0.3))))


def test_the_baud_rate_is_found(emulate, connect):
    def check(model):
        emulator = emulate(model, {"strict_baud": True})
        assert_sees_oval(connect(model).read(10))
        assert emulator._terminal.baud == emulator.sensor.baud

    side_by_side(check, ["rplidar-a3", "rplidar-s2"])


def test_failure_lists_the_rates_and_tells_silence_from_noise(emulate, connect):
    emulator = emulate("ld06", {"strict_baud": True, "silent": True})
    with pytest.raises(DeviceError, match=r"115200, 256000, 460800, 1000000 baud.*is silent"):
        connect("rplidar", IMPATIENT)
    emulator.faults.silent = False
    with pytest.raises(DeviceError, match=r"no answer at 256000 baud.*noise"):
        connect("rplidar", IMPATIENT, baud=256_000)


@pytest.mark.parametrize(
    ("model", "invert_dtr", "running"),
    [("rplidar", False, False), ("ydlidar-x4", False, True), ("ydlidar-x4", True, False)],
)
def test_dtr_runs_the_motor_and_then_stops_it(
    emulate, connect, monkeypatch, model, invert_dtr, running
):
    levels, set_line = [], serial.Serial._update_dtr_state

    def recorded(port):
        levels.append(port.dtr)
        set_line(port)  # A pseudo-terminal refuses this, which must not matter.

    monkeypatch.setattr(serial.Serial, "_update_dtr_state", recorded)
    emulate(model)
    with connect(model, invert_dtr=invert_dtr) as lidar:
        lidar.read(10)
        assert set(levels) == {running}
    assert levels[-1] != running


def test_a_one_way_sensor_is_asked_nothing(emulate, connect):
    def check(model):
        emulator = emulate(model)
        wait_until(lambda: emulator.summary()["bytes_sent"] > 37)
        with connect(model) as lidar:
            assert_sees_oval(lidar.read(10))
        assert emulator.requests == b""

    side_by_side(check, ["ydlidar-x2", "ld06"])


def test_an_x4_that_answers_nothing_still_works(emulate, connect):
    emulate("ydlidar-x2")
    assert_sees_oval(connect("ydlidar-x4", Timeouts(reply_s=0.1)).read(10))


class YdlidarThatAnswersRplidarRequests(Rplidar):
    model_byte, firmware, modes = 6, (1, 1), Rplidar.modes[:1]

    def _encode_turn(self):
        return sensor_for("ydlidar").capture(1 / YdlidarX4.turn_hz)[7:], 1 / YdlidarX4.turn_hz


def test_another_makers_sensor_is_named(emulate, connect):
    emulate("rplidar").sensor = YdlidarThatAnswersRplidarRequests(oval)
    lidar = connect("rplidar", Timeouts(start_s=1.0))
    with pytest.raises(DeviceError, match="look like YDLIDAR"):
        lidar.read()
    assert len(lidar.points()) == 0


def test_a_one_way_sensor_opened_as_an_rplidar_is_named(emulate, connect):
    emulate("ld06")
    with pytest.raises(DeviceError, match="try the model ld06"):
        connect("rplidar", IMPATIENT, baud=230_400)


def test_a_wrong_device_is_described_and_a_mended_link_followed(emulate, connect, stack, port):
    gps = stack.enter_context(PseudoTerminal(port.with_name("gps")))
    port.symlink_to(gps.path)
    lidar = connect("ld06", IMPATIENT)
    gps.write(b"$GPGGA,123519,4807.038,N,01131.000,E*47\r\n" * 10)
    with pytest.raises(DeviceError, match=r"410 bytes seen, 0 valid packets.*GPGGA") as caught:
        lidar.read()
    assert os.path.realpath(port) in str(caught.value)
    port.unlink()
    port.symlink_to(emulate("ld06", path=port.with_name("lidar")).path)
    assert_sees_oval(lidar.read(10))


def test_each_failure_to_open_has_its_own_message(port, monkeypatch):
    def fails(message):
        with (
            pytest.raises(RtclockError, match=message),
            Lidar("ld06", port, timeouts=IMPATIENT) as lidar,
        ):
            lidar.read()

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    fails("does not exist")
    port.write_text("hello")
    fails("regular file, not a serial port")
    port.unlink()
    with PseudoTerminal(port):
        fails("is silent")
        monkeypatch.setattr(serial.serialposix.os, "open", refuse)
        fails(f"No permission.*group is {port.group()}")


def test_a_port_in_use_is_left_alone(emulate, connect):
    emulator = emulate("rplidar")
    first = connect("rplidar")
    first.read(10)
    asked = emulator.requests
    with pytest.raises(DeviceError, match="is in use"):
        connect("rplidar", Timeouts(busy_s=1000))
    first.read(10), first.read(10)
    assert (emulator.requests, first.counters.skipped_bytes) == (asked, 0)


def test_a_reader_that_steals_bytes_shows_in_the_counters(emulate, connect, stack, port):
    emulate("ld06")
    lidar = connect("ld06")
    lidar.read(10)
    before, thief = lidar.counters.bad_packets, os.open(port, os.O_RDONLY | os.O_NOCTTY)
    stack.callback(os.close, thief)
    wait_until(lambda: os.read(thief, 5) is not None and lidar.counters.bad_packets > before + 3)


def test_an_old_urg_is_switched_to_scip_2_and_never_wedged(emulate, connect, caplog):
    emulator = emulate("hokuyo", boots_in_scip1=True, spoils_serial_check=True)
    assert_sees_oval(connect("hokuyo").read(10))
    assert b"SCIP2.0\n" in emulator.requests
    assert b"ME" not in emulator.requests
    assert "VV reply fails its checksum" in caplog.text


def test_a_urg_at_its_slow_default_rate_is_sped_up(emulate, connect):
    emulator = emulate("hokuyo", {"strict_baud": True}, baud=19_200)
    assert_sees_oval(connect("hokuyo").read(10))
    assert emulator.sensor.baud == 115_200


def test_a_port_that_a_service_holds_is_waited_for(emulate, connect, port, monkeypatch):
    emulate("hokuyo")
    with open_port(port, 115_200) as service:
        service.write(b"AT")
    naps_s, really_open = [], os.open
    clock = SimpleNamespace(
        monotonic=lambda: sum(naps_s), monotonic_ns=time.monotonic_ns, sleep=naps_s.append
    )
    monkeypatch.setattr(connection, "time", clock)

    def open_unless_held(path, *rest):  # The real lock, TIOCEXCL, does not bind root.
        if clock.monotonic() < 3.0:
            raise OSError(errno.EBUSY, "Device or resource busy")
        return really_open(path, *rest)

    monkeypatch.setattr(serial.serialposix.os, "open", open_unless_held)
    with pytest.raises(DeviceError, match="ModemManager"):
        connect("hokuyo", IMPATIENT)
    naps_s.clear()
    assert_sees_oval(connect("hokuyo").read(10))


@pytest.mark.parametrize("model", ["ld06", "rplidar"])
def test_a_port_that_vanishes_is_waited_for(emulate, connect, port, model):
    terminal = PseudoTerminal(port)
    opened = threading.Event()

    def vanish_once_opened():
        wait_until(terminal.read if model == "rplidar" else opened.is_set)
        terminal.unplug()

    threading.Thread(target=vanish_once_opened).start()
    lidar = connect(model)
    opened.set()
    wait_until(lambda: "brltty" in lidar.health())
    assert lidar.state == "disconnected"
    emulate(model)
    assert_sees_oval(lidar.read(10))


def test_a_port_that_vanishes_during_compilation_is_waited_for(emulate, connect, port, monkeypatch):
    terminal = PseudoTerminal(port)
    monkeypatch.setattr(device, "compile_station", lambda *_, **__: terminal.unplug())
    lidar = connect("ld06")
    assert "brltty" in lidar.health()
    emulate("ld06")
    assert_sees_oval(lidar.read(10))
