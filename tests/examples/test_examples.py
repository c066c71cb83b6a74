import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rtclock

ROOT = Path(__file__).parents[2]


def printed_by(name):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples" / name], text=True, timeout=300
    )


def numbers(pattern, text):
    return [float(each) for each in re.search(pattern, text).groups()]


def test_own_loop():
    correct, episodes = numbers(r"(\d+) of (\d+) answers", printed_by("own_loop.py"))
    assert correct > 0.8 * episodes > 70


def test_background_loop():
    longer_s, shorter_s = numbers(
        r"(?s)seconds=([\d.]+).*seconds=([\d.]+)", printed_by("background_loop.py")
    )
    assert 6 > longer_s > shorter_s > 1


def test_the_wall_follower_hits_nothing_in_ten_minutes_on_twenty_seeds():
    law = runpy.run_path(ROOT / "examples" / "wall_follower.py")["follow_wall"]
    for seed in range(20):
        robot = rtclock.SimulatedRobot(seed)
        trace = rtclock.Simulation(robot, law).run(600)
        assert (seed, robot.collisions) == (seed, 0)
        assert robot.distance_m > 100
        assert trace.state["odometer_m"][-1] == pytest.approx(robot.distance_m, rel=0.05)


def test_the_courier_finds_the_doors_and_then_delivers_sooner():
    printed = printed_by("deliveries.py")
    doors, found, ours_s, shortest_s = numbers(
        r"(?s)(\d+) doors.*finds (\d+).*take (\d+) s each.*take (\d+) s", printed
    )
    assert found == doors == 4
    assert ours_s < 0.9 * shortest_s
    periods_s = [
        door.period_s
        for door in runpy.run_path(ROOT / "examples" / "deliveries.py")["make_building"](0).doors
    ]
    told_s = [float(each) for each in re.findall(r"every (\d+) s", printed)]
    assert len(told_s) >= 3
    assert all(min(abs(each / np.array(periods_s) - 1)) < 0.02 for each in told_s)


@pytest.mark.parametrize("page", ["README.md", "docs/programs.md", "docs/zones.md"])
def test_a_pages_python_runs(page, tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text())
    assert blocks
    for block in blocks:
        subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True, timeout=300)


def test_the_readmes_law_drives_through_ir_sim_in_lock_step():
    irsim = pytest.importorskip("irsim")
    irsim.util.random.set_seed(0)
    distance_m, collided = runpy.run_path(ROOT / "examples" / "ir_sim.py")["drive"](40)
    assert distance_m > 8
    assert not collided
