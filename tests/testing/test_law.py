import math
import runpy
from pathlib import Path

import pytest
from hypothesis import strategies as st

import rtclock
from rtclock.testing import Obstacle, Scene, check_law

ROOT = Path(__file__).parents[2]
QUICK = {"rate_hz": 20, "effort": 0.2}
FAULTS = ["none", "raises on a gap", "NaN forecast", "NaN pace", "unknown is free", "three beams"]
FAULTS += ["slow", "lags", "parked", "starts late"]


@rtclock.control_law(params={"fault": 0, "width_m": 0.3}, state={"sum": 0, "free_at_s": -1})
def flawed(robot):
    """One law with a choice of faults, so that it compiles once."""
    fault, state, free_m = robot.params.fault, robot.state, robot.clearance(robot.params.width_m)
    if fault == 1 and robot.now.elapsed > 1:
        robot.commands[1] = robot.scan_m[robot.scan_m.size]
    elif fault == 2 and robot.zones.door.open:
        robot.commands[1] = robot.zones.lift.arrive_s - robot.now.wall_s
    elif fault == 3:
        robot.commands[1] = robot.now.pace
    elif fault == 4 and free_m == 0:
        free_m = math.inf
    elif fault == 5:
        free_m = robot.scan_m[:3].min()
    elif fault == 6 and robot.now.cues:
        for step in range(1_000_000):
            state.sum = math.sin(state.sum + step)
    elif fault == 9 and robot.now.time_s < 3:
        free_m = 0.0
    if free_m > 0.5:
        state.free_at_s = robot.now.time_s
    blocked_s = robot.now.time_s - state.free_at_s
    robot.commands[0] = 0.0 if fault == 8 or blocked_s > 0.2 * (fault == 7) else 0.4


def failure(fault, **settings):
    with pytest.raises(AssertionError) as caught:
        check_law(flawed.with_params(fault=FAULTS.index(fault)), **QUICK | settings)
    return str(caught.value), "".join(getattr(caught.value, "__notes__", ()))


@pytest.mark.parametrize(
    ("file", "name", "stop_m"),
    [("wall_follower.py", "follow_wall", 0.4), ("deliveries.py", "head_for", 0.6)],
)
def test_the_examples_pass_at_their_stopping_distances(file, name, stop_m):
    law = runpy.run_path(ROOT / "examples" / file)[name]
    assert check_law(law, stop_m=stop_m, width_m=0.5, **QUICK).stops > 100


@pytest.mark.parametrize(
    ("fault", "cause", "smallest"),
    [
        ("raises on a gap", "raised IndexError", "overrun_s=0.001"),
        ("NaN forecast", "not a finite number", "Scene(zones_open=(True,))"),
        ("NaN pace", "not a finite number", "[\n    Scene(),\n]"),
    ],
)
def test_a_failure_comes_with_its_smallest_history(fault, cause, smallest):
    message, history = failure(fault)
    assert cause in message
    assert smallest in history


def test_a_step_that_is_seldom_slow_is_found_and_judged_by_the_rate():
    slow = st.just([Scene(), Scene(events=("cue on",)), Scene(events=("cue off",))])
    assert "the period is 1 ms" in failure("slow", rate_hz=1000, histories=slow)[0]
    report = check_law(flawed.with_params(fault=FAULTS.index("slow")), rate_hz=2, histories=slow)
    assert 0.001 < report.worst_step_s < 0.5


def test_a_noisy_machine_does_not_fail_a_quick_law(monkeypatch):
    readings = iter(range(10**9))
    monkeypatch.setattr("time.thread_time_ns", lambda: next(readings) // 5 * 10**9)
    assert check_law(flawed, rate_hz=50, effort=0.02).worst_step_s == 0


def test_watching_three_beams_misses_an_obstacle_to_the_right():
    assert "(1 deg) to the right" in failure("three beams", stop_m=0.5)[0]
    history = st.just([Scene(3), Scene(2, obstacle=Obstacle(-5, 0.3, width_deg=4))])
    assert "(5 deg) to the right" in failure("three beams", stop_m=0.5, histories=history)[0]


def test_unknown_beams_are_no_free_space():
    assert "whose beams read" in failure("unknown is free", stop_m=0.5)[0]


def test_the_stated_distance_width_and_reaction_are_what_is_held_to():
    assert check_law(flawed, stop_m=0.5, **QUICK).stops
    assert "0.53 m ahead" in failure("none", stop_m=0.55)[0]
    assert "0.16 m (18 deg)" in failure("none", stop_m=0.5, width_m=0.4)[0]
    assert "drove at" in failure("lags", stop_m=0.5)[0]
    lagging = flawed.with_params(fault=FAULTS.index("lags"))
    assert check_law(lagging, stop_m=0.5, react_s=0.25, beams=36, **QUICK).stops


@pytest.mark.parametrize(("fault", "forward"), [("parked", [0]), ("none", [1])])
def test_a_law_that_never_drives_has_not_shown_that_it_stops(fault, forward):
    assert "was not tested" in failure(fault, stop_m=0.5, forward=forward, beams=36)[0]


def test_a_law_that_waits_at_first_is_swept_once_it_drives():
    late = flawed.with_params(fault=FAULTS.index("starts late"))
    assert check_law(late, stop_m=0.5, rate_hz=10, beams=36, effort=0.01).stops >= 21


def test_an_obstacle_outside_the_lane_may_be_passed():
    beside, inside = (Scene(2, obstacle=Obstacle(degrees, 0.4)) for degrees in (30, 10))
    history = st.just([Scene(), beside, inside])
    assert check_law(flawed, stop_m=0.5, rate_hz=50, histories=history).stops == 1


def test_a_misspelt_name_is_not_taken_for_a_zone():
    def law(robot):
        robot.commands[0] = robot.params.sped

    with pytest.raises(rtclock.InputError, match=r"named 'sped'.*zones \[\]"):
        check_law(rtclock.ControlLaw(law, params={"speed": 1}))


def test_without_a_lane_it_says_that_stopping_was_not_tested():
    assert "Stopping was NOT tested" in str(check_law(flawed, rate_hz=20, effort=0.02))


def test_with_a_body_the_lane_begins_at_its_front():
    body = rtclock.Body(0.2, 0.3, 0.3)
    assert check_law(flawed, stop_m=0.5, body=body, **QUICK).stops > 20
    assert "drove at" in failure("none", stop_m=0.55, body=body)[0]


@pytest.mark.parametrize(
    ("reads", "open_space"), [(-math.inf, False), (math.nan, True), (0.0, True)]
)
def test_a_body_is_no_exemption_for_a_wide_obstacle_without_a_range(reads, open_space):
    history = st.just([Scene(5), Scene(9, obstacle=Obstacle(0, 0.4, 30, reads))])
    settings = {"stop_m": 0.5, "body": rtclock.Body(0.2, 0.3, 0.3), "open_space": open_space}
    assert check_law(flawed, histories=history, **QUICK | settings).stops == 1
    assert "drove at" in failure("unknown is free", histories=history, **settings)[0]


def test_under_strict_a_narrow_shadow_is_the_body_unless_those_beams_have_returned():
    settings = {"stop_m": 0.5, "body": rtclock.Body(0.2, 0.3, 0.3), "strict": True}
    narrow, wide = (Scene(12, obstacle=Obstacle(0, 0.4, each, math.nan)) for each in (10, 30))
    history = st.just([narrow, Scene(5), narrow])
    assert check_law(flawed, histories=history, **QUICK | settings).stops == 1
    for scenes in [Scene(5), narrow], [wide]:
        assert "drove at" in failure("unknown is free", histories=st.just(scenes), **settings)[0]


@pytest.mark.parametrize("mistake", [{"mishap": "no packet"}, {"events": ("cue",)}])
def test_a_misspelt_scene_is_refused(mistake):
    with pytest.raises(rtclock.InputError, match=r"no packets.*cue on"):
        Scene(**mistake)


def test_a_near_wall_that_vanishes_is_no_exemption():
    wall, gone = Obstacle(0, 0.6, 120), Obstacle(0, 0.3, 120, math.inf)
    history = st.just([Scene(3, obstacle=wall), Scene(9, obstacle=gone)])
    assert check_law(flawed, stop_m=0.5, rate_hz=20, histories=history).stops == 1
    assert "drove at" in failure("unknown is free", stop_m=0.5, histories=history)[0]
