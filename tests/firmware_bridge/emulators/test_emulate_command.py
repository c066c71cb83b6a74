import json
import subprocess
import sys

import numpy as np
import pytest

from firmware_bridge import Lidar
from rtclock.cli.main import main


def test_it_plays_the_simulated_room_until_it_is_stopped(tmp_path):
    port = tmp_path / "port"
    command = [sys.executable, "-m", "rtclock", "emulate", "rplidar-s1", "--port", port, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            assert f"--source rplidar:{port}" in child.stderr.readline().decode()
            with Lidar("rplidar", port) as lidar:
                ranges_m = lidar.read(20).ranges_m
        finally:
            child.terminate()
        assert json.loads(child.stdout.read())["bytes_sent"] > 1000
    assert (child.returncode, port.is_symlink()) == (0, False)
    assert np.isfinite(ranges_m).mean() > 0.5
    assert np.ptp(ranges_m[np.isfinite(ranges_m)]) > 1


def test_the_rig_runs_for_its_duration(tmp_path, capsys):
    options = ["--duration", "0.1", "--unplug-every", "0.05", "--fault", "error_rate=0.1", "--json"]
    with pytest.raises(SystemExit) as ended:
        main(["emulate", "rig", "--port", str(tmp_path / "port"), *options])
    assert ended.value.code == 0
    assert json.loads(capsys.readouterr().out)["correct"] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ld07"], "Choose one of: rplidar"),
        (["ld06", "--fault", "gremlins=1"], "Choose from: flip_rate"),
        (["ld06", "--fault", "flip_rate=often"], "needs a float"),
        (["ld06", "--fault", "flip_rate=2"], "at most 1"),
        (["ld06", "--task", "discrimination"], "is for `rtclock emulate rig`"),
        (["ld06", "--duration", "-1"], "above 0"),
    ],
)
def test_mistakes_are_explained(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main(["emulate", *arguments, "--port", str(tmp_path / "port")])
