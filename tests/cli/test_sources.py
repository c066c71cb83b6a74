import math
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from rtclock import InputError, SimulatedRobot
from rtclock.cli.sources import SourceOptions, load_scans, open_source, with_source_options
from rtclock.recordings.npz import save_recording
from rtclock.runtime.sources import RecordingSource, SimulatorSource


def test_one_parameter_becomes_every_option_and_shares_the_seed():
    seen, app = [], typer.Typer()

    @app.command()
    @with_source_options
    def command(source: str, options: SourceOptions, seed: int | None = None) -> None:
        seen.append((source, msgspec.to_builtins(options), seed))

    CliRunner().invoke(app, ["sim"])
    CliRunner().invoke(app, ["sim", "--seed", "3", "--scan-hz", "5.5", "--upside-down"])
    assert seen == [("sim", {}, None), ("sim", {"scan_hz": 5.5, "upside_down": True, "seed": 3}, 3)]


def test_parsing_options_does_not_load_numpy():
    code = "import sys, rtclock.cli.record; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_simulator_takes_its_options():
    options = SourceOptions(seed=2, beams=90, scan_hz=5.0, sim_speed=2.0)
    expected = SimulatedRobot(2, 90, 5, 2).record(4)
    np.testing.assert_array_equal(load_scans("sim", options, 4).ranges_m, expected.ranges_m)
    assert isinstance(open_source("sim", options), SimulatorSource)


def test_a_file_is_a_file_even_with_a_model_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_recording("ld06:monday.npz", SimulatedRobot().record(3))
    assert len(load_scans("ld06:monday.npz", SourceOptions())) == 30
    start = load_scans("ld06:monday.npz", SourceOptions(yaw_deg=90), 1.05)
    assert (len(start), start.angles_rad[0]) == (11, math.pi / 2)
    assert isinstance(open_source("ld06:monday.npz", SourceOptions()), RecordingSource)


def test_a_raw_capture_is_read_at_once(data):
    scans = load_scans(f"ld06:{data / 'serial' / 'ld06.bin'}", SourceOptions(beams=180))
    assert len(scans) > 200
    assert scans.angles_rad.size == 180


def test_a_sensor_is_listened_to(monkeypatch):
    class Brief(SimulatorSource):
        def health(self):
            self.finished = self.feed.written > 50
            return "ok"

    monkeypatch.setattr(
        "firmware_bridge.Lidar", lambda *_, **__: Brief(SimulatedRobot(scan_hz=100))
    )
    assert len(load_scans("ld06:port", SourceOptions(), 60)) > 0


@pytest.mark.parametrize("spec", ["", "missing.bag", "ld06", "ld06:", "ld07:port"])
def test_a_mistaken_source_lists_the_choices(spec):
    with pytest.raises(InputError, match=r"MODEL:PORT.*rplidar"):
        load_scans(spec, SourceOptions())


def test_a_sensors_options_reach_it(monkeypatch):
    monkeypatch.setattr("firmware_bridge.Lidar", lambda *_, **settings: settings)
    line = {"baud": 256_000, "mode": "express", "invert_dtr": True, "wait_for_port": True}
    assert open_source("rplidar:port", SourceOptions(**line)).items() >= line.items()


def test_a_played_file_keeps_what_is_too_close_as_an_obstacle(tmp_path, monkeypatch):
    path = tmp_path / "scans.txt"
    path.write_text(f"-inf 0.25 {'2.5 ' * 30}\n" * 3)
    monkeypatch.setattr("rtclock.runtime.sources.RecordingSource", lambda recording: recording)
    options = SourceOptions(columns="ranges", fov_deg=90, scan_hz=10, min_range_m=0.3)
    played = open_source(str(path), options)
    assert played.ranges_m[0, :3].tolist() == pytest.approx([0.001, 0.001, 2.5])
    assert played.angles_rad[-1] == pytest.approx(0.7854, abs=1e-4)
