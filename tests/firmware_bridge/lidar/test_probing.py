"""`probe`, with its default time-outs, on a fake clock and port."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from firmware_bridge import Faults, probe
from firmware_bridge.emulators.lidar import make_sensor
from firmware_bridge.lidar import dialogue, identify
from rtclock import DeviceError
from rtclock.testing.lidar import oval
from tests.firmware_bridge.lidar.support import reader_of


class Cable:
    """Time passes only while the host waits. At a wrong rate, all is noise."""

    def __init__(self, sensor):
        self.sensor, self.now_s, self.baudrate = sensor, 0.0, 0
        self._rng = np.random.default_rng(0)

    def wait(self, duration_s):
        self.now_s += duration_s

    def write(self, data):
        if self.baudrate == self.sensor.baud:
            self.sensor.receive(data)

    def read(self, _=None):
        data = self.sensor.advance(self.now_s)
        return data if self.baudrate == self.sensor.baud else self._rng.bytes(len(data))

    reset_input_buffer = read


@pytest.fixture
def plug(monkeypatch):
    def plug(model, **settings):
        cable = Cable(make_sensor(model, room=oval, **settings))
        monkeypatch.setattr(identify, "open_port", lambda *_: nullcontext(cable))
        monkeypatch.setattr(identify, "threading", SimpleNamespace(Event=lambda: cable))
        monkeypatch.setattr(dialogue, "time", SimpleNamespace(monotonic=lambda: cable.now_s))
        monkeypatch.setattr(dialogue, "write_what_fits", Cable.write)
        return cable.sensor

    return plug


@pytest.mark.parametrize(
    "model",
    [
        *("ld06", "stl27l", "ld14p", "lds01", "lds02", "lds03", "rplidar-a3", "hokuyo"),
        *(f"ydlidar-{name}" for name in ("x2", "x3", "x4", "g2", "tmini-plus", "tmini-plus-sh")),
    ],
)
def test_it_names_the_sensor_and_leaves_it_idle(plug, model):
    sensor = plug(model)
    assert probe("port") == reader_of(model)
    assert sensor.streaming == sensor.streams_unasked


@pytest.mark.parametrize(
    "model", ["ydlidar-g2", "ydlidar-tmini-plus", "ydlidar-tmini-plus-sh", "lds03"]
)
def test_it_tells_look_alikes_that_were_left_streaming(plug, model):
    plug(model)._start()
    assert probe("port") == model


def test_it_finds_one_that_was_left_stopped(plug):
    plug("ld14p")._stop()
    assert probe("port") == "ld14p"


def test_it_takes_a_ydlidar_that_tells_no_speed_by_its_baud(plug):
    plug("ydlidar-x2", turn_hz=12.8)  # Which overflows the field to 0.
    assert probe("port") == "ydlidar-x2"


def test_it_does_not_guess_between_models_that_read_differently(plug):
    plug("ydlidar-tx8")
    with pytest.raises(DeviceError, match=r"ydlidar-tx8.*ydlidar-x3"):
        probe("port")


def test_a_silent_port_has_nothing(plug):
    plug("ld06", faults=Faults(silent=True))
    assert probe("port") is None
