import numpy as np
import pytest

from benchmarks.odometry import Drive, carmen_drive, errors, odometer_track, simulated_drive
from rtclock import InputError, Odometer, Scan, SimulatedRobot, Spin
from rtclock.testing import rooms
from rtclock.testing.matching import follow
from rtclock.testing.rooms import ANGLES_RAD, ROOM, scan
from tests.perception import scenes
from tests.perception.scenes import altered

pytestmark = scenes.BOUNDS_CHECKED

BARE_CORRIDOR = [(-99, -1, 99, -1), (-99, 1, 99, 1)]


def driving(plan, speed_m_s=0.5, turn_rad_s=0.0, start=(0, 0, 0), **sensor):
    robot = SimulatedRobot(walls=plan, start=start, people=0, **sensor)
    robot.drive(speed_m_s, turn_rad_s)
    return robot


@pytest.mark.parametrize(
    ("sensor", "most_m"),
    [
        ({}, 0.02),
        ({"people": 25}, 0.035),
        ({"scan_hz": 5, "dropout": 0.6}, 0.035),
        ({"field_of_view_rad": np.pi, "beams": 181}, 0.025),
        ({"beams": 2000}, 0.02),
    ],
)
def test_it_follows_the_simulated_robot(sensor, most_m):
    drive = simulated_drive(SimulatedRobot(7, **sensor), 30)
    found = errors(odometer_track(drive.recording), drive)
    assert found.median_m < most_m
    assert found.failures < 0.02


def test_it_follows_a_real_robots_wheels(data):
    drive = carmen_drive(data / "recordings" / "intel.clf.bz2")
    found = errors(odometer_track(drive.recording), drive)
    assert found.median_m <= 0.035
    assert found.failures <= 0.02


def test_the_order_of_the_beams_does_not_matter():
    ranges_m, order = rooms.drive().ranges_m[:50], np.random.default_rng(0).permutation(360)
    shuffled = follow(ranges_m[:, order], ANGLES_RAD[order] - 2 * np.pi)
    assert shuffled.pose == pytest.approx(follow(ranges_m).pose, abs=1e-3)


@pytest.mark.parametrize("code", [np.nan, 0.0, 3.0])
def test_any_code_for_no_return_gives_the_same_poses(code):
    ranges_m = rooms.drive(max_range_m=2.9).ranges_m[:100]
    coded = follow(np.where(np.isinf(ranges_m), code, ranges_m))
    assert coded.pose == pytest.approx(follow(ranges_m).pose)


def test_a_parked_sensor_does_not_drift():
    assert follow(scenes.parked().ranges_m).pose == pytest.approx((0, 0, 0), abs=0.01)


def test_it_learns_which_beams_end_on_the_robot():
    recording, track = simulated_drive(SimulatedRobot(4, max_range_m=3.5, robot_speed_m_s=0.2), 60)
    ranges_m = recording.ranges_m.copy()
    ranges_m[:, 130:230] = 0.35 / np.cos(np.radians(np.arange(-50, 50)))
    found = odometer_track(altered(recording, ranges_m=ranges_m))
    assert errors(found[300:], Drive(recording[300:], track[300:])).failures < 0.05


@pytest.mark.parametrize("noise_m", [0, 0.01, 0.03])
@pytest.mark.parametrize(("heading_rad", "blind"), [(0, 0), (np.pi / 2, 1)])
def test_a_bare_corridor_leaves_it_blind_along_the_corridor(noise_m, heading_rad, blind):
    robot, seen = driving(BARE_CORRIDOR, 0, start=(0, 0, heading_rad), noise_m=noise_m), []
    odometer = follow([robot.scan()])
    for scan_m in robot.record(3).ranges_m:
        odometer.update(scan_m)
        seen.append((*np.sqrt(odometer.motion_variance), odometer.quality))
    usual = np.median(seen, axis=0)
    assert usual[blind] > 0.09
    assert usual[1 - blind] < 0.02
    assert usual[3] < 0.05


def test_a_round_room_leaves_it_blind_to_turning():
    odometer = follow(2 + np.random.default_rng(0).normal(0, 0.01, (5, 360)))
    assert odometer.quality < 0.05
    assert odometer.motion_variance[2] > 0.04**2


def test_the_variances_cover_the_errors():
    robot, scores = driving(ROOM, 0.5, 0.3), []
    odometer = follow(robot.record(1).ranges_m)
    for scan_m in robot.record(10).ranges_m:
        odometer.update(scan_m)
        miss = np.subtract(odometer.motion, (0.05, 0, 0.03))
        scores.append(miss / np.sqrt(odometer.motion_variance))
        assert odometer.quality > 0.7
    assert np.mean(np.abs(scores) < 2) > 0.9
    assert np.std(scores, axis=0).min() > 0.25


def test_it_coasts_while_covered_and_then_finds_itself():
    odometer = follow([scan(ROOM, (0.05 * i, 0, 0)) for i in range(10)])
    for _ in range(8):
        odometer.update(np.full(360, np.nan))
        assert odometer.quality == 0
    assert odometer.pose.x_m == pytest.approx(0.85, abs=0.06)
    odometer.update(scan(ROOM, (0.45, 0, 0)))  # It had stopped.
    assert odometer.pose == pytest.approx((0.45, 0, 0), abs=0.01)
    assert odometer.motion == pytest.approx((0, 0, 0), abs=0.02)


def test_velocity_is_per_second_despite_lost_scans_and_rough_stamps():
    recording, rng = driving(ROOM, 0.5, 0.3).record(10), np.random.default_rng(0)
    odometer, velocities = Odometer(ANGLES_RAD), []
    assert odometer.velocity == (0, 0, 0)
    for i in np.flatnonzero(np.arange(100) % 9 < 7):
        odometer.update(recording.ranges_m[i], 1.8e9 + recording.times_s[i] + rng.uniform(0, 0.02))
        velocities.append(odometer.velocity)
    assert np.abs(np.subtract(velocities[10:], (0.5, 0, 0.3))).max() < 0.12
    with pytest.raises(InputError, match="needs times"):
        _ = follow(recording.ranges_m[:2]).velocity


def test_stamps_that_come_in_bursts_give_no_wild_velocity():
    odometer, speeds_m_s = Odometer(ANGLES_RAD), []
    for i, scan_m in enumerate(driving(ROOM, 0.5, 0.3).record(8).ranges_m):
        odometer.update(scan_m, 0.3 * (i // 3) + 1e-4 * i)
        speeds_m_s.append(odometer.velocity.x_m_s)
    assert speeds_m_s[20:] == pytest.approx([0.5] * 60, abs=0.12)


def test_bad_input_is_refused_and_changes_nothing():
    ranges_m = rooms.drive().ranges_m[:9]
    odometer = follow(ranges_m)
    before = odometer.block.bytes.copy()
    for call, message in [
        (lambda: odometer.update(np.ones(180)), "360 beams.*180"),
        (lambda: odometer.update(ranges_m[0], np.nan), "time_s"),
        (lambda: odometer.update(ranges_m[0], scans_elapsed=0), "scans_elapsed"),
        (lambda: Odometer(np.arange(360)), "radians"),
        (lambda: Odometer(ANGLES_RAD, "clockwise"), "Spin"),
        (
            lambda: odometer.update(Scan(ranges_m[0], ANGLES_RAD, 0, 0, spin=Spin(90, True))),
            "first_rad",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert (odometer.block.bytes == before).all()
