import copy
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtclock import InputError, SimulatedRobot
from rtclock.feed import ScanFeed
from rtclock.reference import simulator as reference
from rtclock.simulation.floor_plan import distances_to_walls
from rtclock.simulation.robot import PERSON_RADIUS_M, ROBOT_RADIUS_M, Door

pytestmark = pytest.mark.bounds

ROOM = [(0, 0, 8, 0), (8, 0, 8, 6), (8, 6, 0, 6), (0, 6, 0, 0)]
EXACT = {"noise_m": 0, "dropout": 0, "max_range_m": 100}
seeds = st.integers(0, 2**32)


def path(robot, scans):
    return np.array([(robot.scan(), robot.pose)[1] for _ in range(scans)])


@pytest.mark.parametrize(("view_rad", "scan_hz"), [(math.tau, 5.5), (math.pi, 10), (4.0, 75)])
@pytest.mark.parametrize(("speed", "turn"), [(2, 0), (0, 3)])
@pytest.mark.parametrize("clockwise", [False, True])
def test_each_beam_is_cast_from_the_pose_at_its_moment(view_rad, scan_hz, speed, turn, clockwise):
    settings = {"walls": ROOM, "start": (2, 2.5, 0), "people": 0, "field_of_view_rad": view_rad}
    robot = SimulatedRobot(0, 45, scan_hz, clockwise=clockwise, **settings, **EXACT)
    assert robot.spin == (robot.angles_rad[-1 if clockwise else 0], clockwise)
    robot.drive(speed, turn)
    for scan in range(4):
        moments_s = (scan + np.arange(45) / 45 * view_rad / math.tau) / scan_hz
        expected = [
            reference.cast_rays((2 + speed * t, 2.5, turn * t), [angle], ROOM)[0]
            for t, angle in zip(moments_s[:: -1 if clockwise else 1], robot.angles_rad, strict=True)
        ]
        np.testing.assert_allclose(robot.scan(), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_the_autopilot_keeps_going_and_out_of_walls(seed):
    robot = SimulatedRobot(seed, beams=1, scan_hz=4)
    places = path(robot, 2400)[:, :2]
    assert distances_to_walls(places, robot.walls).min() > ROBOT_RADIUS_M - 1e-3
    travel_m = np.hypot(*np.diff(places, axis=0).T)
    assert travel_m.max() < ROBOT_RADIUS_M * 2  # So it cannot have jumped a wall between scans.
    assert np.convolve(travel_m, np.ones(60), "valid").min() > 1  # In any 15 s.
    assert np.ptp(places, axis=0).max() > 8  # Longer than any room.


def test_speed_scales_the_whole_world():
    slow, fast = (SimulatedRobot(3, speed=s, scan_hz=10 * s) for s in (0.5, 2))
    np.testing.assert_array_equal(slow.record(40).ranges_m, fast.record(10).ranges_m)


def test_a_seed_gives_the_same_scans_however_they_are_taken():
    robot, recording = SimulatedRobot(5), SimulatedRobot(5).record(2)
    scans = [(robot.cast([0.3]), robot.scan())[1] for _ in range(20)]
    np.testing.assert_array_equal(scans, recording.ranges_m)
    assert recording.times_s[-1] == robot.time_s == 2
    assert not np.array_equal(robot.twin(6).record(2).ranges_m, recording.ranges_m)


@pytest.mark.parametrize(("people", "changes"), [(0, False), (6, True)])
def test_a_still_sensor_sees_only_people_move(people, changes):
    robot = SimulatedRobot(1, robot_speed_m_s=0, people=people, **EXACT)
    start, ranges_m = robot.pose, robot.record(30).ranges_m
    assert robot.pose == start
    assert np.ptp(ranges_m, axis=0).any() == changes


def test_noise_dropouts_and_the_range_limit():
    robot = SimulatedRobot(
        walls=ROOM, start=(2, 3, 0), people=0, speed=0, dropout=0.1, max_range_m=5.5
    )
    ranges_m = robot.record(200).ranges_m
    behind = ranges_m[:, 180]
    assert np.isinf(ranges_m[:, 0]).all()
    assert np.isinf(behind).mean() == pytest.approx(0.1, abs=0.02)
    assert behind[np.isfinite(behind)].mean() == pytest.approx(2, abs=0.002)
    assert behind[np.isfinite(behind)].std() == pytest.approx(0.014, rel=0.1)


def test_a_door_blocks_beams_and_the_robot_only_while_shut():
    door = Door(3, 0, 3, 6, period_s=10, open_s=2)
    robot = SimulatedRobot(walls=ROOM, doors=[door], start=(1, 3, 0), people=0, **EXACT)
    robot.drive(0, 0)
    assert robot.record(4).ranges_m[[10, 30], 0] == pytest.approx([7, 2])
    robot.drive(1, 0)
    robot.record(5.5)
    assert robot.pose.x_m == pytest.approx(3 - ROBOT_RADIUS_M)
    robot.record(2.5)
    assert robot.pose.x_m > 4


@given(seeds, st.sampled_from([math.tau, 4.0]), st.floats(0.0005, 0.3))
def test_pieces_give_the_same_turns_and_every_beam_once(seed, view_rad, piece_s):
    robot = SimulatedRobot(seed, beams=50, field_of_view_rad=view_rad)
    whole, feed = copy.deepcopy(robot), ScanFeed(robot.angles_rad, sectors=True)
    turns = 0
    while turns < 3:
        turns += robot.advance(piece_s, feed)
    expected = whole.record(turns / 10)
    _, stamps_ns, ranges_m = feed.read(0, 99)
    np.testing.assert_allclose(ranges_m, expected.ranges_m, rtol=1e-6)
    np.testing.assert_allclose(stamps_ns / 1e9, expected.times_s, atol=1e-7)
    beams = np.concatenate([s["ranges_m"][: s["count"]] for s in feed.sectors.read(0, 999)[2]])
    np.testing.assert_array_equal(beams[: ranges_m.size], ranges_m.ravel())
    np.testing.assert_allclose(robot.scan(), whole.scan(), rtol=1e-6)


def test_a_clockwise_sensor_publishes_its_last_beams_first():
    robot = SimulatedRobot(beams=40, clockwise=True)
    feed = ScanFeed(robot.angles_rad, sectors=True)
    robot.advance(0.024, feed)
    (sector,) = feed.sectors.read(0, 9)[2]
    assert (sector["first"], sector["count"]) == (30, 10)
    np.testing.assert_array_equal(sector["ranges_m"][:10], robot.scan()[30:])


def test_steering_acts_at_once():
    robot = SimulatedRobot(walls=ROOM, start=(1, 3, 0), people=0)
    for speed, turn, duration_s in [(1, 0, 0.031), (-0.5, 0, 0.002), (0, 2, 0.004), (0, 0, 0.1)]:
        robot.drive(speed, turn)
        robot.advance(duration_s)
    assert robot.pose == pytest.approx((1.03, 3, 0.008))
    assert (robot.distance_m, robot.time_s) == pytest.approx((0.032, 0.137))


@pytest.mark.parametrize(("late_s", "collisions"), [(-0.001, 0), (0.001, 1), (5, 1)])
def test_a_collision_is_a_stop_that_comes_too_late(late_s, collisions):
    robot = SimulatedRobot(walls=ROOM, start=(7, 3, 0), people=0)
    for speed, duration_s in [(1, 1 - ROBOT_RADIUS_M + late_s), (0, 1), (-1, 1)]:
        robot.drive(speed, 0)
        robot.advance(duration_s)
    assert robot.collisions == collisions
    robot.drive(1, 0)
    robot.advance(3)
    assert robot.collisions == collisions + 1


def test_people_keep_clear_of_a_steered_robot_but_can_be_run_into():
    still, reckless = (SimulatedRobot(2, 1, walls=ROOM, start=(4, 1, 0), people=12) for _ in "ab")
    still.drive(0, 1)
    gaps_m = [(still.scan(), np.hypot(*(still.people - (4, 1)).T).min())[1] for _ in range(1200)]
    assert 0.29 < min(gaps_m[100:]) - ROBOT_RADIUS_M - PERSON_RADIUS_M < 0.4
    reckless.drive(2, 1.25)
    while not reckless.collisions and reckless.time_s < 10:
        reckless.scan()
    assert distances_to_walls(np.array([reckless.pose[:2]]), reckless.walls)[0] > 0.5
    assert (still.collisions, reckless.collisions) == (0, 1)


def test_each_cycle_of_a_jittered_door_has_its_own_length():
    def openings_s(seed):
        doors = [Door(3, 0, 3, 6, 4, 1, jitter_s=1), (5, 0, 5, 6, 4, 1)]
        robot = SimulatedRobot(
            seed, 1, 40, walls=ROOM, doors=doors, start=(1, 3, 0), people=0, **EXACT
        )
        robot.drive(0, 0)
        seen = np.array([(robot.scan()[0] > 3, *robot.doors_open) for _ in range(6000)], int)
        np.testing.assert_array_equal(seen[1:, 0], seen[:-1, 1])
        return [np.flatnonzero(np.diff(door) > 0) / 40 for door in seen.T[1:]]

    jittered, steady = map(np.diff, openings_s(0))
    assert steady == pytest.approx(4, abs=0.03)
    assert 2.97 < jittered.min() < 3.3 < 4.7 < jittered.max() < 5.03
    assert not np.array_equal(jittered, np.diff(openings_s(1)[0]))


def test_a_copy_goes_its_own_way_at_its_own_speed():
    robot = SimulatedRobot(3)
    robot.advance(1.234)
    faster = copy.deepcopy(robot)
    faster.speed = 2
    faster.advance(1)
    assert (robot.speed, robot.time_s) == pytest.approx((1, 1.234))
    robot.advance(2)
    assert faster.pose == pytest.approx(robot.pose)
    np.testing.assert_allclose(faster.people, robot.people)


@pytest.mark.parametrize(
    "settings",
    [
        {"beams": 0},
        {"scan_hz": 0},
        {"speed": math.nan},
        {"seed": -1},
        {"dropout": 2},
        {"field_of_view_rad": 360},
        {"walls": [(0, 0, 1)]},
        {"walls": [(1, 1, 1, 1)]},
        {"walls": []},
        {"doors": [(0, 0, 1, 1, 2, 3)]},
        {"doors": [(0, 0, 1, 1, 5, 3, 2.5)]},
        {"doors": [(0, 0, 1, 1, 5)]},
        {"start": (0, math.inf, 0)},
    ],
)
def test_impossible_settings_are_refused_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings)).removesuffix("s")):
        SimulatedRobot(**settings)


def test_a_refused_call_changes_nothing():
    robot = SimulatedRobot()
    before = robot.block.bytes.copy()
    for call in (
        lambda: robot.drive(1, math.nan),
        lambda: robot.record(1e12),
        lambda: robot.cast([]),
    ):
        with pytest.raises(InputError):
            call()
    np.testing.assert_array_equal(robot.block.bytes, before)
