import errno
import json
import signal
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from rtclock import SimulatedRobot, read_recording
from rtclock.cli import record
from rtclock.cli.main import main
from rtclock.runtime.sources import RecordingSource, SimulatorSource
from tests.firmware_bridge.waiting import wait_until


def test_a_drive_is_saved_and_found_enough(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["record", "sim", "-o", str(tmp_path / "a.npz"), "--duration", "60", "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["scans"], result["beams"], result["enough_motion"]) == (600, 360, True)
    assert len(read_recording(tmp_path / "a.npz")) == 600


@pytest.mark.parametrize(("robot_speed_m_s", "duration_s"), [(0, 60), (0.5, 5)])
def test_a_still_or_short_recording_is_not_enough(robot_speed_m_s, duration_s):
    robot = SimulatedRobot(robot_speed_m_s=robot_speed_m_s, people=0)
    assert not record.judge_motion(robot.record(duration_s)).enough


def test_a_file_is_replaced_only_when_asked(tmp_path):
    path = tmp_path / "a.npz"
    path.write_text("precious")
    arguments = ["record", "sim", "-o", str(path), "--duration", "1"]
    with pytest.raises(SystemExit, match="--force"):
        main(arguments)
    assert path.read_text() == "precious"
    with pytest.raises(SystemExit, match="0"):
        main([*arguments, "--force"])
    assert len(read_recording(path)) == 10


def test_a_missing_folder_is_found_before_recording(tmp_path):
    with pytest.raises(SystemExit, match="another folder"):
        main(["record", "sim", "-o", str(tmp_path / "no" / "a.npz")])


def test_scans_are_saved_on_the_way_and_when_the_source_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "_REVIEW_EVERY_S", 0.01)
    path = tmp_path / "a.npz"

    class Failing(SimulatorSource):
        def health(self):
            if path.exists():
                self.before = self.feed.written
                raise OSError("unplugged")
            return "ok"

    with Failing(SimulatedRobot(scan_hz=50)) as source, pytest.raises(OSError, match="unplugged"):
        record._record_live(source, path, 60, [])
    assert len(read_recording(path)) >= source.before - 1


def test_a_silent_sensor_leaves_no_file(tmp_path):
    unopened = RecordingSource(SimulatedRobot().record(1))
    with pytest.raises(OSError, match="No scan came"):
        record._record_live(unopened, tmp_path / "a.npz", 0.1, [])
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_loses_nothing(tmp_path, number):
    expected = SimulatedRobot().record(60).ranges_m
    program = "from rtclock.cli import main, record; record._REVIEW_EVERY_S = 0.2; main.main()"
    command = [sys.executable, "-c", program, "record", "sim", "-o", tmp_path / "a.npz", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_until((tmp_path / "a.npz").exists, 200)  # It may have to compile first.
        finally:
            process.send_signal(number)
        result = json.loads(process.communicate(timeout=60)[0])
    saved = read_recording(tmp_path / "a.npz").ranges_m
    assert (process.returncode, len(saved)) == (0, result["scans"])
    np.testing.assert_array_equal(saved, expected[: len(saved)])


@pytest.mark.parametrize("review_s", [0.3, 60])
def test_recording_stops_while_every_scan_still_fits(tmp_path, monkeypatch, capsys, review_s):
    def free_bytes(_):
        with suppress(FileNotFoundError):
            return 250_000 - sum(each.stat().st_size for each in tmp_path.iterdir())
        return 0

    def sync(_):
        if free_bytes(None) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(record, "_REVIEW_EVERY_S", review_s)
    monkeypatch.setattr(record, "_free_bytes", free_bytes)
    monkeypatch.setattr("os.fsync", sync)
    with SimulatorSource(SimulatedRobot(scan_hz=50)) as source:
        recording, _ = record._record_live(source, tmp_path / "a.npz", 20, [])
    assert len(read_recording(tmp_path / "a.npz")) == len(recording) > 30
    assert "nearly full" in capsys.readouterr().err


def test_scans_that_cannot_be_saved_are_put_elsewhere(tmp_path, monkeypatch):
    class Brief(SimulatorSource):
        def health(self):
            self.finished = self.feed.written > 25
            return "ok"

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with (
        Brief(SimulatedRobot(scan_hz=50)) as source,
        pytest.raises(OSError, match=r"All \d+ scans are in"),
    ):
        record._record_live(source, tmp_path / "unmounted" / "a.npz", 60, [])
    assert len(read_recording(next(tmp_path.glob("*/a.npz"))))
