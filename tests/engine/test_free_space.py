"""What a law may take as free space by default, with a body, and what it is told when it stands."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rtclock
from rtclock import Blocked, Body, Engine, Fault
from rtclock.engine.harness import Harness
from rtclock.scans import full_circle

pytestmark = pytest.mark.bounds
ANGLES_RAD = full_circle(360)
DEGREES = (np.arange(360) + 180) % 360 - 180
TICK_S = 0.02


@rtclock.control_law(
    state=dict.fromkeys(("ahead_m", "behind_m", "round_m"), 0), params={"stop_m": 0.6}
)
def creep(robot):
    state = robot.state
    state.ahead_m, state.behind_m = robot.clearance(0.5), robot.clearance_behind(0.5)
    state.round_m = robot.clearance_turning()
    robot.commands[0] = 0.4 if state.ahead_m > robot.params.stop_m else 0.0


class Robot:
    def __init__(self, angles_rad=ANGLES_RAD, offset_m=(0, 0), **settings):
        self.engine = Engine(tick_s=TICK_S, law=creep, **settings)
        self.angles_rad, self.offset_m, self.random = angles_rad, offset_m, np.random.default_rng(0)

    def show(self, ranges_m, scans=1, noise_m=0.003):
        """Whether it drives after each scan."""
        drives = []
        for _ in range(scans):
            noisy_m = ranges_m + self.random.normal(0, noise_m, self.angles_rad.size)
            self.engine.push_scan(
                rtclock.Scan(noisy_m, self.angles_rad, 0, 0, offset_m=self.offset_m)
            )
            drives.append([self.engine.step() for _ in range(5)][-1].commands[0] > 0)
        self.now = self.engine.snapshot()
        return drives


def room(ahead_m=3.0, behind_m=2.0, side_m=1.5, reach_m=12.0):
    with np.errstate(divide="ignore"):
        cos, sin = np.cos(ANGLES_RAD), np.sin(ANGLES_RAD)
        ranges_m = np.minimum(np.where(cos > 0, ahead_m, behind_m) / abs(cos), side_m / abs(sin))
    return np.where(ranges_m < reach_m, ranges_m, np.inf)


def with_arc(ranges_m, from_deg, to_deg, range_m):
    return np.where((from_deg <= DEGREES) & (to_deg >= DEGREES), range_m, ranges_m)


HALL = room(ahead_m=50, behind_m=50, side_m=2.5, reach_m=3.5)


@pytest.mark.parametrize("reach_m", [3.5, 5.6, 8])
@pytest.mark.parametrize("behind_m", [1, 50])
def test_a_corridor_longer_than_the_sensors_range_is_free(reach_m, behind_m):
    assert all(Robot().show(room(50, behind_m, 1.2, reach_m), 10))


def test_the_strict_rule_stands_in_a_hall_and_says_why():
    assert all(Robot().show(HALL, 5))
    robot = Robot(strict=True)
    assert not any(robot.show(HALL, 5))
    assert robot.now.blocked == Blocked.UNSEEN
    assert "open_space" in robot.engine.why_standing()


@given(st.integers(-44, 44), st.integers(11, 60), st.sets(st.integers(-60, 60), max_size=2))
def test_what_hides_a_wall_stops_the_robot_until_the_wall_returns(bearing, half_deg, strays):
    robot, walls_m = Robot(), with_arc(room(), 100, 180, math.inf)
    assert all(robot.show(walls_m, 3))
    dark_m = with_arc(walls_m, bearing - half_deg, bearing + half_deg, math.inf)
    for stray in strays if half_deg >= 20 else ():
        dark_m[bearing + 4 * (stray // 4)] = 9.0
    assert not any(robot.show(dark_m, 12)[1:])
    assert robot.now.blocked == Blocked.VANISHED
    assert all(robot.show(walls_m, 2))


@pytest.mark.parametrize("open_space", [False, True])
def test_a_dark_sector_in_a_room_is_unknown_from_the_start_unless_space_is_open(open_space):
    dark_m = with_arc(room(), -29, 29, math.inf)
    dark_m[[-10, 10]] = 7.0
    assert Robot(open_space=open_space).show(dark_m, 10) == [open_space] * 10


@pytest.mark.parametrize("gap_m", [0.0, 1.5])
def test_it_stops_short_of_a_black_box_that_it_drives_at(gap_m):
    """The box is 0.6 m wide, and stands against the far wall or before it."""
    robot, box_m = Robot(), 3.0
    while box_m > 0:
        ranges_m, half_deg = room(box_m + gap_m, 4 - box_m), math.degrees(math.atan2(0.3, box_m))
        if not robot.show(with_arc(ranges_m, -half_deg, half_deg, math.inf))[0]:
            break
        box_m -= 0.04
    assert 0.6 < box_m < 1.8


@pytest.mark.parametrize("open_space", [False, True])
def test_what_came_too_near_to_measure_stays_at_any_stopping_distance(open_space):
    for half_deg, stop_m in ((60, 0.25), (5, 0.4)):
        robot = Robot(open_space=open_space)
        robot.engine.set(stop_m=stop_m)
        robot.show(with_arc(HALL, -half_deg, half_deg, 0.33 / np.cos(ANGLES_RAD)), 5)
        assert not any(robot.show(with_arc(HALL, -half_deg, half_deg, math.inf), 30)[1:])


def test_a_crowd_in_a_bare_corridor_does_not_release_a_robot_that_stands():
    walls = [(-30, -1, 30, -1), (-30, 1, 30, 1)]
    parked = rtclock.SimulatedRobot(5, walls=walls, start=(0, 0, 0), people=6, robot_speed_m_s=0)
    robot, drives, drift_m = Robot(), [], 0.0
    for scan, ranges_m in enumerate(parked.record(30).ranges_m):
        board_m = 0.3 / np.cos(ANGLES_RAD) if scan < 10 else math.inf
        drives += robot.show(with_arc(ranges_m, -20, 20, board_m), noise_m=0.001)
        drift_m = max(drift_m, abs(robot.now.motion.x_m) if robot.now.motion else 0)
    assert drift_m > 0.3  # The odometer took the people for landmarks.
    assert not any(drives)


def test_someone_who_stands_and_then_walks_off_leaves_no_ghost():
    robot = Robot()
    robot.show(HALL, 3)
    for aside_m in [0] * 10 + [*np.arange(0, 1.8, 0.1)]:
        edges_deg = np.degrees(np.arctan2([aside_m - 0.2, aside_m + 0.2], 0.5))
        robot.show(with_arc(HALL, *edges_deg, math.hypot(aside_m, 0.5)))
    assert all(robot.show(HALL, 5)[2:])


def test_a_speck_is_passed_but_a_post_or_two_beams_are_not():
    robot = Robot()
    robot.show(HALL, 3)
    assert all(robot.show(with_arc(HALL, 2, 2, 0.3)) + robot.show(HALL, 10))
    assert robot.show(with_arc(HALL, 2, 2, 0.45)) + robot.show(with_arc(HALL, 7, 7, 0.42)) == [1, 0]
    robot.show(HALL, 5)
    assert robot.show(with_arc(HALL, 2, 3, 0.45)) == [False]
    assert robot.now.blocked == Blocked.OBSTACLE


def test_sunlight_seldom_stops_it():
    robot, random, drives = Robot(), np.random.default_rng(1), []
    for _ in range(200):
        ranges_m = room()
        ranges_m[random.integers(0, 360, 3)] = random.uniform(0.1, 1, 3)
        drives += robot.show(ranges_m)
    assert np.mean(drives) > 0.9


@pytest.mark.parametrize("reads", [0.17, math.nan])
def test_its_own_posts_stop_it_until_it_has_a_body_and_it_says_so(reads):
    posts_m = with_arc(with_arc(room(), 38, 43, reads), -43, -38, reads)
    robot = Robot()
    assert not any(robot.show(posts_m, 12))
    assert robot.now.blocked == Blocked.ITSELF
    advice = robot.engine.why_standing()
    assert "38, -43 degrees never change" in advice
    size = advice.rpartition(" ")[2]
    robot = Robot(body=Body(0.2, 0.2, 0.4) if math.isnan(reads) else Body.parse(size))
    assert all(robot.show(posts_m, 5))
    assert not any(robot.show(with_arc(posts_m, -5, 5, 0.7), 2))


def test_a_wall_that_never_changes_is_not_taken_for_the_robot():
    robot = Robot()
    robot.show(room(ahead_m=0.3), 15)
    assert robot.now.blocked == Blocked.OBSTACLE


def test_what_fills_the_body_is_not_free():
    assert not any(Robot(body=Body(0.4, 0.2, 0.5)).show(with_arc(room(), -30, 30, 0.2), 5))


@pytest.mark.parametrize("told", [False, True])
def test_clearances_are_the_bodys_wherever_the_sensor_sits(told):
    sits = {"sensor_ahead_m": 0.1, "sensor_left_m": 0.2} if told else {}
    robot = Robot(offset_m=(9, 9) if told else (0.1, 0.2), body=Body(0.3, 0.4, 0.6, **sits))
    robot.show(room(3.0, 2.0, 1.5), 3)
    expected = {"ahead_m": 2.8, "behind_m": 1.5, "round_m": 1.3 - 0.5}
    assert robot.now.state == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("left_m", "box_deg", "drives"), [(0.2, -42, 0), (0, -42, 1), (0.2, 20, 1)]
)
def test_without_a_body_the_lane_is_still_the_robots(left_m, box_deg, drives):
    robot = Robot(offset_m=(0, left_m))
    assert robot.show(with_arc(room(), box_deg - 3, box_deg + 3, 0.47), 3)[-1] == drives


@pytest.mark.parametrize(("from_deg", "to_deg"), [(0, 180), (-135, 0), (-5, 5)])
def test_a_view_that_does_not_span_the_front_gives_no_clearance(from_deg, to_deg):
    robot = Robot(np.radians(np.arange(from_deg, to_deg + 1)))
    assert not any(robot.show(3.0, 3))
    assert robot.now.state == {"ahead_m": 0, "behind_m": 0, "round_m": 0}
    assert "does not span" in robot.engine.why_standing()


@pytest.mark.parametrize("frozen", [abs(DEGREES) < 91, DEGREES != 7, DEGREES == DEGREES])
@pytest.mark.parametrize("old_scans", [1, 2])
def test_scans_that_are_frozen_in_part_or_alternate_are_a_fault(frozen, old_scans):
    robot, random = Robot(), np.random.default_rng(0)
    old_m = room() + random.normal(0, 0.01, (old_scans, 360))
    for scan in range(15):
        robot.show(
            np.where(frozen, old_m[scan % old_scans], random.normal(room(), 0.01)), noise_m=0
        )
    assert robot.now.faults == (Fault.FROZEN_SCANS,)


def test_while_the_worker_lags_no_return_is_unknown():
    robot = Robot()
    assert all(robot.show(HALL, 3))
    robot.engine.background.block["recall"] = 0
    assert robot.show(HALL, 3) == [True, False, False]


@pytest.mark.parametrize("text", ["0.1,0.2", "a,b,c", "0.1,0.1,0", "0.1,-1,0.4", "nan,1,1"])
def test_a_bad_body_is_named(text):
    with pytest.raises(rtclock.InputError, match=r"FRONT,BACK,WIDTH|_m must"):
        Body.parse(text)


def test_it_drives_through_real_robots_recordings(data):
    for path in sorted((data / "driving").glob("*.npz")):
        saved = np.load(path)
        body = Body(*saved["body_m"].tolist()) if "body_m" in saved else None
        robot = Robot(saved["angles_rad"], body=body)
        states = [robot.show(row, noise_m=0) and robot.now.blocked for row in saved["ranges_m"]]
        doubts = np.isin(states, [Blocked.VANISHED, Blocked.UNSEEN, Blocked.ITSELF])
        assert doubts[saved["drove_ahead"]].mean() < 0.1, path.name


def test_a_loop_without_scans_gives_no_clearance_from_the_scans_of_before():
    robot = Robot(miss_budget=1.0, hole_s=100)
    robot.show(room(), 3)
    robot.engine.lend(robot, None, creep, needs_scans=False)
    robot.engine.block["out"]["scans"] = 0  # Or they would be stale.
    harness = Harness(robot.engine, law=creep)  # The stepper knows only its address.
    harness.stepper()()
    assert robot.engine.snapshot().state == {"ahead_m": 0, "behind_m": 0, "round_m": 0}
