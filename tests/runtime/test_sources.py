import threading

import numpy as np
import pytest

from rtclock import InputError, Recording, SimulatedRobot
from rtclock.recordings.collector import ScanCollector
from rtclock.runtime.sources import RecordingSource, SimulatorSource, playing_times_s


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
    _, played = play(SimulatorSource, SimulatedRobot(4, scan_hz=5), [0, 0.03, 0.03, 0, 0])
    assert played.times_s == pytest.approx([0, 0.23, 0.43, 0.6, 0.8])
    np.testing.assert_array_equal(played.ranges_m, SimulatedRobot(4, scan_hz=5).record(1).ranges_m)


def test_a_suspend_is_not_made_up_in_a_burst():
    _, played = play(SimulatorSource, SimulatedRobot(), [0, 3600, 0, 0, 0])
    assert np.diff(played.times_s)[2:] == pytest.approx([0.1, 0.1])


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
