import ctypes
import math
import sys
import threading
import time

import numpy as np
import pytest

from rtclock import InputError, Recording, SimulatedRobot
from rtclock.events import Command
from rtclock.primitives import libc
from rtclock.recordings.collector import ScanCollector
from rtclock.runtime.sources import PushedSource, RecordingSource, SimulatorSource, playing_times_s
from tests.runtime.fakes import wait_until


class FakeClock:
    """Each sleep overruns by the next of `overruns_s`. After the last, it sleeps until stopped."""

    def __init__(self, overruns_s):
        self.time_ns, self.overruns_s, self.spent = 0, list(overruns_s), threading.Event()

    def now_ns(self):
        return self.time_ns

    def wait(self, stop, duration_s):
        if not self.overruns_s:
            self.spent.set()
            return stop.wait()
        self.time_ns += round((duration_s + self.overruns_s.pop(0)) * 1e9)
        return False


def play(kind, what, overruns_s):
    clock = FakeClock(overruns_s)
    source = kind(what, clock=clock)
    collector = ScanCollector(source.feed)
    with source:
        while not (source.finished or clock.spent.wait(0.001)):
            pass
    collector.collect()
    return source, collector.recording()


def test_the_simulator_keeps_its_phase_through_late_wakes():
    _, played = play(SimulatorSource, SimulatedRobot(4, scan_hz=5), [0, 0.03, 0.3] + [0] * 28)
    assert played.times_s == pytest.approx([0, 0.2, 0.4, 0.6, 0.8], abs=1e-6)
    np.testing.assert_allclose(played.ranges_m, SimulatedRobot(4, scan_hz=5).record(1).ranges_m)


def test_a_suspend_is_not_made_up_in_a_burst():
    _, played = play(SimulatorSource, SimulatedRobot(), [0, 3600] + [0] * 12)
    assert np.diff(played.times_s) == pytest.approx([0.1, 0.1], abs=1e-6)


def test_sectors_come_every_few_milliseconds_when_they_are_wanted():
    clock = FakeClock([0] * 25)
    source = SimulatorSource(clock=clock)
    source.feed.wants_sectors[0] = 1
    with source:
        clock.spent.wait(60)
    _, stamps_ns, sectors = source.feed.sectors.read(0, 99)
    assert np.diff(stamps_ns) == pytest.approx(4e6, abs=10)
    assert (sectors["count"].sum(), source.feed.written) == (360, 1)


def hold_the_gil_until(condition):
    usual_s, end_s = sys.getswitchinterval(), time.monotonic() + 30
    sys.setswitchinterval(600)
    time.sleep(0.05)  # A thread that already waits for the GIL would ask for it sooner.
    try:
        while not condition():
            assert time.monotonic() < end_s
            ctypes.PyDLL(None).usleep(1000)
    finally:
        sys.setswitchinterval(usual_s)


@pytest.mark.skipif(not libc.AVAILABLE, reason="needs 64-bit Linux")
@pytest.mark.parametrize("ending", ["zero", "safe", "silence"])
def test_the_simulator_plays_steers_and_stops_while_python_holds_the_gil(ending):
    robot = SimulatedRobot(walls=[(0, 0, 99, 0), (0, 9, 99, 9)], start=(1, 4, 0), people=0)
    source = SimulatorSource(robot)
    link = source.link()

    def send(kind, *values, ahead_s=60):
        for channel, value in enumerate(values):
            link.commands.write(time.monotonic_ns() + ahead_s * 10**9, (kind, channel, 0, value))

    def story():
        while source.feed.written < 2:
            yield
        assert robot.distance_m == 0
        send(Command.OUTPUT, 0.5, -1.0)
        while not (robot.distance_m > 0.02 and robot.pose.heading_rad < -0.04):
            yield
        assert (robot.block["speed_m_s"], robot.block["turn_rad_s"]) == (0.5, -1)
        kind = {"zero": Command.OUTPUT, "safe": Command.SAFE, "silence": Command.ALIVE}[ending]
        send(kind, 0.0, 0.0, ahead_s=0 if ending == "silence" else 60)
        while robot.block["speed_m_s"] or robot.block["turn_rad_s"]:
            yield

    with source:
        steps = story()
        hold_the_gil_until(lambda: next(steps, True))


def test_a_recording_that_ended_before_its_loop_began_plays_again():
    recording = Recording([0, 1, 2], np.arange(1, 4)[:, None], [0])
    clock = FakeClock([0] * 3)
    with RecordingSource(recording, clock=clock) as source:
        wait_until(lambda: source.finished)
        source.begin()
        assert (source.finished, source.health()) == (False, "ok")
        clock.spent.wait(60)
        clock.overruns_s = [0] * 3
        source.begin()
        wait_until(lambda: source.finished)
    source.begin()
    assert source.finished
    assert source.feed.read(0, 9)[2].ravel().tolist() == [1, 2, 3] * 2


def test_pushed_scans_of_any_length_land_on_the_same_beams():
    with PushedSource(4) as source:
        source.push([1, 0, 65.535, 0.01], range_min_m=0.1, no_return=65.535)
        source.push(
            [3, 9, 4, 9, 1, 9, 2, 9], angle_min_rad=-math.pi, angle_increment_rad=math.pi / 4
        )
        source.push([4, 1, 2, 3], np.radians([271, 2, 88, 181]))
    source.push([5, 5, 5, 5])
    expected = [[1, np.inf, np.inf, 0.001], [1, 2, 3, 4], [1, 2, 3, 4]]
    np.testing.assert_allclose(source.feed.read(0, 9)[2], expected)
    assert (source.finished, source.feed.disconnected[0], source.health()) == (True, 1, "closed")


def test_a_pushed_source_says_what_is_wrong():
    clock = FakeClock([])
    source = PushedSource(2, clock=clock)
    assert "no scan" in source.health()
    for scan_m, wait_s, health in [
        ([1, 2], 0.9, "ok"),
        ([1, 2], 0.9, "ok"),
        ([1, 2], 0, "same scan"),
        ([0, math.nan], 0, "no returns"),
        ([1, 3], 1.1, "stopped"),
    ]:
        source.push(scan_m)
        clock.time_ns += round(wait_s * 1e9)
        assert health in source.health()
    with pytest.raises(InputError, match="angle_min_rad and angle_increment_rad"):
        source.push([1, 2, 3])
    assert "refused" in source.health()


def test_the_twin_has_the_same_sensor_and_other_scans():
    source = SimulatorSource(SimulatedRobot(beams=90, scan_hz=5))
    scans = source.calibration_scans()
    assert scans.ranges_m.shape == (600, 90)
    assert source.robot.time_s == 0
    assert not np.array_equal(scans.ranges_m[0], source.robot.scan())


def test_a_recording_plays_once_in_order_at_its_own_pace():
    recording = Recording([100, 100.5, 100.5, 102], np.arange(1, 5)[:, None], [0])
    source, played = play(RecordingSource, recording, [0] * 9)
    assert played.times_s.tolist() == [0, 0.5, 0.5, 2]
    assert played.ranges_m.ravel().tolist() == [1, 2, 3, 4]
    assert (source.finished, source.health()) == (True, "the recording has ended")
    assert source.calibration_scans() is recording
    with pytest.raises(InputError, match="opened before"), source:
        pass


@pytest.mark.parametrize(
    ("times_s", "due_s"),
    [
        ([7], [0]),
        ([0, 2, 1, 3], [0, 1, 2, 3]),
        ([500, 501, 0, 1], [0, 1, 2, 3]),
        ([0, 1, 200, 201], [0, 1, 2, 3]),
        ([0, 1, 1e9, 3], [0, 1, 2, 3]),
    ],
)
def test_backward_stamps_and_jumps_keep_the_pace(times_s, due_s):
    assert playing_times_s(np.array(times_s, float)).tolist() == due_s


def test_an_empty_recording_is_refused():
    with pytest.raises(InputError, match="with scans"):
        RecordingSource(SimulatedRobot().record(0))
