"""What needs no ROS: the age of scans, the odometry's sums and the settings."""

import math
import subprocess
import sys
from types import SimpleNamespace as Fields

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import rtclock
from rtclock.cli.run_settings import gather_settings
from rtclock.engine.output import Motion
from rtclock.ros.freshness import Freshness
from rtclock.runtime.odometry import Track, sensor_transform
from rtclock.transforms import SENSOR_FRAME, Placement, Transforms, steps_of

NOW_S = 1.8e9


def passes(ages_s, unsynced=False, turn_s=0.1):
    """Of scans that come ten a second, with stamps this old."""
    freshness = Freshness(unsynced)
    return [
        not freshness.objection(NOW_S + n / 10 - age_s, turn_s, NOW_S + n / 10, n / 10)
        for n, age_s in enumerate(ages_s)
    ]


@pytest.mark.parametrize("offset_s", [0, -3, 3600, NOW_S - 5])
def test_a_queue_that_builds_up_is_refused_until_it_clears_whatever_the_clock(offset_s):
    delays_s = np.r_[[0.1] * 10, np.arange(0.18, 2, 0.08), [2] * 300, [0.12] * 3]
    assert passes(offset_s + delays_s) == (delays_s < 0.4).tolist()


def test_scans_that_are_old_from_the_start_pass_only_if_the_clock_is_said_to_be_off():
    assert not any(passes([2.0] * 100))
    assert all(passes([2.0] * 100, unsynced=True))
    assert all(passes([0.7] * 5, turn_s=0.5))
    assert not any(passes([0.7] * 5, turn_s=100))


def test_a_clock_may_drift_or_restart_but_old_scans_may_not_be_replayed():
    assert all(passes(1000 + 2e-5 * np.arange(50_000)))
    restarted = passes([1000] * 5 + [1020] * 15)
    assert (restarted[5], restarted[-1]) == (False, True)
    assert not any(passes([0.1] + [3600] * 50)[1:])


def test_no_scan_passes_for_a_second_after_its_senders_clock_went_back():
    passed = passes([1000] * 5 + [1020] * 15)
    assert (all(passed[:5]), any(passed[5:14]), all(passed[16:])) == (True, False, True)


def test_a_sender_whose_clock_stood_still_for_minutes_is_trusted_again():
    """As after a robot's computer has slept: its stamps rise, but lag far more than before."""
    freshness, turns_s = Freshness(), np.arange(20) / 10
    assert not any(freshness.objection(5 + t, 0.1, NOW_S + t, t) for t in turns_s)
    passed = [not freshness.objection(7 + t, 0.1, NOW_S + 300 + t, 300 + t) for t in turns_s]
    assert (any(passed[:9]), all(passed[11:])) == (False, True)


def test_a_repeated_stamp_is_refused_and_so_is_an_unstamped_scan_after_a_pause():
    same, unstamped = Freshness(), Freshness()
    assert [not same.objection(5.0, 0, 5 + t, t) for t in (0, 0.1)] == [True, False]
    came_s = (0, 0.1, 3, 3.1)
    assert [not unstamped.objection(0, 0, NOW_S, t) for t in came_s] == [True, True, False, True]


def filled(track, mounting):
    return as_fields(track.fields(mounting))


def as_fields(value):
    is_message = isinstance(value, dict)
    return Fields(**{k: as_fields(v) for k, v in value.items()}) if is_message else value


def test_a_base_that_turns_on_the_spot_stays_there_though_its_sensor_swings():
    track = Track()
    track.add(Motion(-0.2, 0.2, math.pi / 2, 0.0, 0.2, 1.0, 1.0, 0.01, 0.02, 0.04), 0.0)
    base = filled(track, Placement(0.2, 0.0, math.pi, True, "base_link"))
    at, twist = base.pose.pose.position, base.twist.twist
    assert (at.x, at.y, twist.linear.x, twist.linear.y, twist.angular.z) == pytest.approx(
        (0, 0, 0, 0, 1), abs=1e-6
    )
    assert base.twist.covariance[::7] == pytest.approx([0.01, 0.0216, 1e6, 1e6, 1e6, 0.04])

    sensor = filled(track, Placement(0, 0, math.pi / 2, True))
    q, twist = sensor.pose.pose.orientation, sensor.twist.twist
    to_odom = Rotation.from_quat([q.x, q.y, q.z, q.w])
    assert to_odom.apply([twist.linear.x, twist.linear.y, 0]) == pytest.approx(
        [-0.2, 0, 0], abs=1e-6
    )
    assert to_odom.apply([0, 0, twist.angular.z]) == pytest.approx([0, 0, 1])


@pytest.mark.parametrize("flipped", [False, True])
def test_a_logs_scans_hang_from_the_sensors_own_frame_as_the_user_turned_them(flipped):
    mounting, tree = Placement(0, 0, 0.5, flipped), Transforms()
    (step,) = sensor_transform(mounting, "laser")["transforms"]
    tree.add(steps_of(Fields(transforms=[as_fields(step)])), static=True)
    assert tree.lookup(SENSOR_FRAME, "laser")[:4] == pytest.approx(mounting[:4])


@pytest.mark.parametrize("seed", range(3))
def test_the_poses_covariance_covers_its_true_error(seed):
    robot, track, covered = rtclock.SimulatedRobot(seed), Track(), []
    odometer = rtclock.Odometer(robot.angles_rad)
    odometer.update(robot.scan(), 0.0)
    start = robot.pose
    for time_s in np.arange(1, 600) / 10:
        odometer.update(robot.scan(), time_s)
        variances = np.multiply(odometer.motion_variance, 100)
        track.add(Motion(*odometer.pose, *odometer.velocity, 1.0, *variances), time_s)
        if round(time_s * 10) % 20 == 0:
            moved = complex(*np.subtract(robot.pose, start)[:2]) * np.exp(-1j * start.heading_rad)
            error_m = np.subtract(odometer.pose[:2], (moved.real, moved.imag))
            covariance = filled(track, Placement()).pose.covariance.reshape(6, 6)[:2, :2]
            covered.append(error_m @ np.linalg.solve(covariance, error_m))
    assert np.mean(np.less(covered, 9.21)) >= 0.9  # The 99% ellipse.
    assert np.median(covered) > 0.01


def test_with_ros_a_tasks_tones_and_rewards_are_not_made_up():
    options = {"": {"source": "ros2:/scan", "task": "both"}}
    engine = gather_settings(None, options).engine_settings()
    assert (engine.learners, engine.discrimination) == (("agent", "period"), None)
    assert engine.fixed_interval is None


@pytest.mark.parametrize(
    "arguments", ["run --source ros2:/scan", "record ros2:/scan -o s.npz", "emulate ros"]
)
def test_without_rclpy_one_line_says_what_to_do(arguments, tmp_path):
    code = "import sys; sys.modules['rclpy'] = None; from rtclock.cli.main import main; main()"
    command = [sys.executable, "-c", code, *arguments.split()]
    ran = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, "setup.bash" in line) == (1, True)
