"""Bent scans, things that move and late stamps, through `Odometer` and through the engine."""

import math

import numpy as np
import pytest

from benchmarks.odometry import moves, simulated_drive
from rtclock import Engine, Odometer, Scan, SimulatedRobot, Simulation, Spin
from rtclock.engine.output import Motion
from rtclock.reference.simulator import cast_rays
from rtclock.testing.rooms import ANGLES_RAD, ROOM, scan, walls
from tests.perception import scenes

pytestmark = scenes.BOUNDS_CHECKED

HALF_CIRCLE = np.radians(np.arange(-90, 91))
CORRIDOR = [(-99, -1, 99, -1), (-99, 1, 99, 1)]
CELL = walls((-1, -1.5), (3, -1.5), (3, 1.5), (-1, 1.5))
both_ways = pytest.mark.parametrize("clockwise", [False, True])


def by_odometer(scans):
    """Rows of (x, y, heading, forward speed, quality)."""
    odometer = Odometer(scans[0].angles_rad)
    for each in scans:
        odometer.update(each)
        yield (*odometer.pose, odometer.velocity.x_m_s, odometer.quality)


def by_engine(scans, tick_s=0.001):
    engine, slot = Engine(tick_s=tick_s, motion=True, learners=[]), 0
    for each in scans:
        engine.push_scan(each)
        elapsed = max(round(each.time_s / tick_s) - slot, 1)
        engine.step(elapsed)
        slot += elapsed
        motion = Motion(*engine.background.block["report"]["motion"].item())
        yield (*motion[:4], motion.quality)


every_interface = pytest.mark.parametrize("follow", [by_odometer, by_engine])


def stamped(ranges_m, angles_rad=ANGLES_RAD, period_s=0.1, spin=None):
    return [Scan(r, angles_rad, period_s * (i + 1), i, spin=spin) for i, r in enumerate(ranges_m)]


def heading_error_deg(heading_rad, true_rad):
    return abs(math.degrees(math.remainder(heading_rad - true_rad, math.tau)))


@every_interface
@both_ways
@pytest.mark.parametrize("turn_rad_s", [1.8, -1.8])
@pytest.mark.parametrize("told", [True, False])
def test_a_fast_turn_is_measured_truly(follow, clockwise, turn_rad_s, told):
    robot = SimulatedRobot(1, scan_hz=5, clockwise=clockwise)
    robot.drive(0, turn_rad_s)
    scans = stamped(robot.record(10.2).ranges_m, period_s=0.2, spin=robot.spin if told else None)
    assert heading_error_deg(list(follow(scans))[-1][2], 10 * turn_rad_s) < 3


@both_ways
@pytest.mark.parametrize("turn_rad_s", [1.8, -1.8])
def test_a_simulation_tells_its_order(clockwise, turn_rad_s):
    # With a blind sector, a steady turn shows nothing of the order.
    robot = SimulatedRobot(3, scan_hz=5, clockwise=clockwise, field_of_view_rad=4.2)
    robot.drive(0, turn_rad_s)
    simulation = Simulation(robot)
    simulation.run(10.25)
    assert heading_error_deg(simulation.snapshot().motion.heading_rad, 10 * turn_rad_s) < 3


@both_ways
@pytest.mark.parametrize("seed", range(4))
def test_a_sudden_turn_from_rest_is_followed(seed, clockwise):
    robot = SimulatedRobot(seed, scan_hz=5, clockwise=clockwise, robot_speed_m_s=0)
    resting_m = robot.record(1).ranges_m
    robot.drive(0, 1.8)
    scans = stamped([*resting_m, *robot.record(10).ranges_m], period_s=0.2, spin=robot.spin)
    assert heading_error_deg(list(by_odometer(scans))[-1][2], 18) < 10


@both_ways
def test_the_order_is_found_wherever_a_driver_puts_the_seam(clockwise):
    robot = SimulatedRobot(2, scan_hz=5, clockwise=clockwise)
    robot.drive(0, 1.8)
    scans = stamped(np.roll(robot.record(10.2).ranges_m, 90, axis=1), period_s=0.2)
    assert heading_error_deg(list(by_odometer(scans))[-1][2], 18) < 3


@pytest.mark.parametrize("turn_rad", [0.36, -0.36])
def test_scans_of_one_moment_are_left_as_they_are(turn_rad):
    noise_m = np.random.default_rng(0).normal(0, 0.01, (51, 360))
    scans = stamped([scan(ROOM, (0, 0, turn_rad * i)) for i in range(51)] + noise_m)
    assert heading_error_deg(list(by_odometer(scans))[-1][2], 50 * turn_rad) < 1


def test_the_heading_drifts_little_in_a_minute():
    drifts_deg = []
    for seed in range(4):
        recording, track = simulated_drive(SimulatedRobot(seed), 60)
        heading_rad = list(by_odometer(stamped(recording.ranges_m)))[-1][2]
        drifts_deg.append(heading_error_deg(heading_rad, track[-1, 2] - track[0, 2]))
    assert np.mean(drifts_deg) < 1


def test_a_jump_is_not_taken_for_motion_during_the_scan():
    ranges_m = [scan(ROOM, (0, 0, 0))] * 9 + [scan(ROOM, (0.5, 0.2, 0.6))] * 5
    rows = np.array(list(by_odometer(stamped(ranges_m, spin=Spin(0, False)))))
    np.testing.assert_allclose(rows[9:, :3], [(0.5, 0.2, 0.6)] * 5, atol=0.02)


def test_a_scan_that_comes_twice_does_not_move_the_pose_back():
    robot = SimulatedRobot(walls=ROOM, start=(0, 0, 0), people=0, scan_hz=5)
    robot.drive(0.5, 0)
    ranges_m = np.repeat(robot.record(3).ranges_m, 2, axis=0)
    x_m = np.array(list(by_odometer(stamped(ranges_m, spin=robot.spin))))[:, 0]
    assert np.diff(x_m[8:]).min() >= 0
    assert x_m[-1] - x_m[9] == pytest.approx(1.0, abs=0.03)


@every_interface
@pytest.mark.parametrize("plan", [ROOM, CELL, CORRIDOR, []])
@pytest.mark.parametrize("step_m", [0.01, 0.05, -0.05])
def test_a_board_that_moves_does_not_move_a_parked_sensor(follow, plan, step_m):
    rng, board_m = np.random.default_rng(0), np.arange(0.45, 1.66, abs(step_m))
    ranges_m = [
        cast_rays((0, 0, 0), HALF_CIRCLE, [*plan, (x, -0.6, x, 0.6)]) + rng.normal(0, 0.01, 181)
        for x in board_m[:: 1 if step_m > 0 else -1]
    ]
    rows = np.array(list(follow(stamped(ranges_m, HALF_CIRCLE))))
    # With nothing else in view, the scans are also those of a robot that drives up to the board.
    assert np.abs(rows[:, :4]).max() < 0.01 if plan else rows[:, 4].max() <= 0.2


def test_a_board_that_moves_does_not_move_a_simulated_robot():
    plan, sensor = [(0.45, -0.6, 0.45, 0.6), *CELL], {"field_of_view_rad": math.pi, "beams": 181}
    robot = SimulatedRobot(walls=plan, start=(0, 0, 0), people=0, robot_speed_m_s=0, **sensor)
    simulation = Simulation(robot)
    for _ in range(40):
        simulation.run(0.1)
        robot.block["walls"][0, [0, 2]] += 0.03
    assert robot.cast([0.0])[0] == pytest.approx(1.65)
    assert simulation.snapshot().motion[:3] == pytest.approx((0, 0, 0), abs=0.01)


@pytest.mark.parametrize("length_m", [1.5, 2.0])
def test_a_turn_from_rest_is_seen_on_a_lone_piece_of_wall(length_m):
    robot = SimulatedRobot(
        walls=[(0.6, -length_m / 2, 0.6, length_m / 2)], start=(0, 0, 0), people=0
    )
    robot.drive(0, 0)
    resting_m = robot.record(1).ranges_m
    robot.drive(0, 0.5)
    scans = stamped([*resting_m, *robot.record(3).ranges_m])
    assert heading_error_deg(list(by_odometer(scans))[-1][2], 1.5) < 10


def test_a_robot_that_sets_off_by_a_wall_and_a_post_is_followed_but_unsure():
    plan = [(-20, -0.9, 20, -0.9), (1.2, 0.7, 1.2, 0.9)]
    robot = SimulatedRobot(walls=plan, start=(0, 0, 0), people=0, max_range_m=2)
    robot.drive(0, 0)
    resting_m = robot.record(1).ranges_m
    robot.drive(0.2, 0)
    rows = np.array(list(by_odometer(stamped([*resting_m, *robot.record(3).ranges_m]))))
    assert rows[-1, 0] == pytest.approx(0.6, abs=0.1)
    assert rows[:, 4].max() <= 0.2


@pytest.mark.parametrize(("step_m", "waits"), [(0.1, 10), (0.03, 0)])
def test_a_passer_by_in_a_bare_corridor_leaves_it_parked(step_m, waits):
    places_m = [99] * 10 + [1] * waits + list(np.arange(1, 2, step_m))
    ranges_m = [cast_rays((0, 0, 0), ANGLES_RAD, [*CORRIDOR, (x, 0, x, 0.5)]) for x in places_m]
    noise_m = np.random.default_rng(0).normal(0, 0.01, np.shape(ranges_m))
    assert np.abs(np.array(list(by_odometer(stamped(ranges_m + noise_m))))[:, 0]).max() < 0.03


@pytest.mark.parametrize("plan", [CORRIDOR, CORRIDOR[:1]])
@pytest.mark.parametrize("y", [0.15, 0.4])
def test_it_is_never_sure_of_a_move_that_one_small_thing_shows(plan, y):
    places_m = np.arange(1.65, 0.45, -0.02)
    ranges_m = [cast_rays((0, 0, 0), HALF_CIRCLE, [*plan, (x, -y, x, y)]) for x in places_m]
    noise_m = np.random.default_rng(0).normal(0, 0.01, np.shape(ranges_m))
    rows = np.array(list(by_odometer(stamped(ranges_m + noise_m, HALF_CIRCLE))))
    assert rows[np.abs(rows[:, 3]) > 0.05, 4].max(initial=0) <= 0.2


def test_a_repeated_scan_does_not_end_its_coasting():
    ranges_m = [scan(ROOM, (0.03 * i, 0, 0)) for i in range(10)]
    rows = list(by_odometer(stamped([*ranges_m, ranges_m[-1], *np.full((3, 360), np.inf)])))
    assert rows[-1][0] - rows[-4][0] == pytest.approx(0.09, abs=0.02)


def test_a_robot_that_creeps_off_is_followed():
    robot = SimulatedRobot(walls=ROOM, start=(0, 0, 0), people=0)
    robot.drive(0.01, 0)
    x_m = list(by_odometer(stamped(robot.record(20).ranges_m)))[-1][0]
    assert x_m == pytest.approx(0.2, abs=0.03)


def test_among_people_and_its_own_posts_a_weak_sensor_is_right_or_unsure():
    sure, wrong = [], []
    for seed in range(3):
        robot = SimulatedRobot(seed, scan_hz=5, robot_speed_m_s=0.25, max_range_m=2, dropout=0.3)
        recording, track = simulated_drive(robot, 60)
        recording.ranges_m[:, np.arange(360) % 90 // 10 == 4] = 0.16
        rows = np.array(list(by_odometer(stamped(recording.ranges_m, period_s=0.2))))
        sure.append(np.minimum(rows[1:-1, 4], rows[2:, 4]) > 0.3)
        wrong.append(abs(moves(rows, 2)[0] - moves(track, 2)[0]) > 0.06)
    assert np.mean(sure) > 0.2
    assert np.mean(np.logical_and(sure, wrong)) < 0.01


@every_interface
def test_late_stamps_leave_the_speed_alone(follow):
    robot = SimulatedRobot(walls=ROOM, start=(0, 0, 0), people=0)
    robot.drive(0.4, 0)
    even = stamped(robot.record(6).ranges_m)
    late = [each._replace(time_s=each.time_s + 0.099 * (each.sequence % 4 == 3)) for each in even]
    speeds_m_s = [np.array(list(follow(scans)))[2:, 3] for scans in (late, even)]
    assert speeds_m_s[0] == pytest.approx(speeds_m_s[1], abs=0.06)
