"""What a control law is given, and what it may do."""

import math

import numpy as np
import pytest

import rtclock
from rtclock import InputError, RtclockError
from rtclock.feed import ScanFeed
from tests.runtime.driving import ANGLES_RAD, TICK_S, Drive

READINGS = ("near_m", "free_m", "age_s", "speed_m_s", "pace", "ticks", "runs", "felt_s")
NONE, TONE, START, READ, RAISE, NAN, TOO_MANY = range(7)


@rtclock.control_law(
    state=dict.fromkeys((*READINGS, "asked"), 0),
    params={"from_deg": -10, "to_deg": 10, "width_m": 0.5, "speed": 0, "ask": NONE},
    keep=["runs"],
)
def probe(robot):
    """One law for every test, since each takes seconds to compile."""
    state, params = robot.state, robot.params
    state.near_m = robot.nearest(math.radians(params.from_deg), math.radians(params.to_deg))
    state.free_m, state.age_s = robot.clearance(params.width_m), robot.ages_s[0]
    state.speed_m_s, state.pace = robot.motion.forward_m_s, robot.now.pace
    state.felt_s = robot.now.intervals[0][0]
    state.runs += state.ticks == 0
    state.ticks += 1
    robot.commands[0] = params.speed
    ask, state.asked = params.ask if params.ask != state.asked else NONE, params.ask
    if ask == TONE:
        robot.push_tone()
    elif ask == START:
        robot.start_interval(0)
    elif ask == READ:
        robot.read_interval(0)
    elif ask == RAISE:
        robot.commands[1] = robot.scan_m[10_000]
    elif ask == NAN:
        robot.commands[1] = math.nan
    elif ask == TOO_MANY:
        for _ in range(9):
            robot.push_cue(0, True)


def state_of(drive):
    return dict(zip(READINGS, drive.engine.block["out"]["named_state"].tolist(), strict=False))


def reading(ranges_m, angles_rad=ANGLES_RAD, **params):
    return state_of(Drive(probe.with_params(**params)).start(ScanFeed(angles_rad)).show(ranges_m))


def post_at(degrees, range_m):
    return np.where(np.arange(360) == degrees % 360, range_m, 5.0)


@pytest.mark.parametrize(
    ("from_deg", "to_deg", "post_deg", "seen"),
    [
        (-10, 10, -10, True),
        (-10, 10, 11, False),
        (350, 10, 3, True),
        (170, -170, 181, True),
        (170, 190, -175, True),
        (170, -170, 0, False),
        (-180, 180, 77, True),
    ],
)
def test_nearest_goes_counter_clockwise_across_either_seam(from_deg, to_deg, post_deg, seen):
    near_m = reading(post_at(post_deg, 1.0), from_deg=from_deg, to_deg=to_deg)["near_m"]
    assert near_m == (1.0 if seen else 5.0)


@pytest.mark.parametrize("sense", [1, -1])
@pytest.mark.parametrize(
    ("from_deg", "to_deg", "near_m"), [(-90, 90, 2), (80, 100, 0), (170, 190, 0), (80, -80, 0)]
)
def test_what_the_sensor_does_not_cover_is_not_free(sense, from_deg, to_deg, near_m):
    angles_rad = sense * np.radians(np.arange(-90, 91))
    assert reading([2.0] * 181, angles_rad, from_deg=from_deg, to_deg=to_deg)["near_m"] == near_m


def test_a_sensor_that_faces_backwards_gives_no_clearance():
    assert reading([2.0] * 181, np.radians(np.arange(90, 271)))["free_m"] == 0


@pytest.mark.parametrize(("width_m", "free_m"), [(0.5, 5.0), (0.7, math.cos(math.radians(20)))])
def test_clearance_is_measured_along_a_lane_of_the_given_width(width_m, free_m):
    assert reading(post_at(-20, 1.0), width_m=width_m)["free_m"] == pytest.approx(free_m, rel=0.01)


def test_a_beams_age_runs_from_its_last_measurement():
    drive = Drive(probe).start(ScanFeed(ANGLES_RAD)).show(post_at(0, 2.0), 3)
    assert state_of(drive)["age_s"] == pytest.approx(0.09)
    drive.show(post_at(0, math.nan))
    assert state_of(drive)["age_s"] == pytest.approx(0.19)
    assert state_of(drive)["near_m"] == pytest.approx(2.0, rel=1e-4)


def test_named_state_is_traced_and_only_what_is_kept_survives_a_restart(tmp_path):
    path = tmp_path / "robot.state"
    for run in (1, 2, 3):
        engine = rtclock.Engine(tick_s=TICK_S, learners=[])
        if path.exists():
            engine.resume(path)
        simulation = rtclock.Simulation(rtclock.SimulatedRobot(), probe, engine)
        trace, state = simulation.run(1), simulation.snapshot().state
        assert state["runs"] == run
        assert 80 < state["ticks"] == trace.state["ticks"][-1] <= 100
        engine.save(path)


def test_a_parameter_takes_effect_on_the_next_tick_and_commands_are_clamped():
    simulation = rtclock.Simulation(rtclock.SimulatedRobot(), probe)
    simulation.run(0.5)
    for speed, command in ((0.25, 0.25), (-7, -1)):
        simulation.set(speed=speed)
        assert simulation.run(TICK_S).commands[-1, 0] == command
    with pytest.raises(InputError, match="no parameter 'sped'"):
        simulation.set(sped=1)


def test_a_law_sounds_tones_and_times_an_interval(sim_model):
    engine = rtclock.Engine(sim_model, tick_s=TICK_S, learners=[])
    simulation = rtclock.Simulation(rtclock.SimulatedRobot(), probe.with_params(speed=0.1), engine)
    for ask, duration_s in ((NONE, 1), (TONE, 0.5), (START, 1), (TONE, 1), (READ, 0.1)):
        simulation.set(ask=ask)
        simulation.run(duration_s)
    now = simulation.snapshot()
    assert now.interval_s == pytest.approx(1.5)
    assert now.state["felt_s"] == now.intervals[0].seconds > 0


@pytest.mark.parametrize("lost", [0.0, 0.2])
def test_motion_and_pace_hold_when_scans_are_dropped(sim_model, lost):
    robot, random = rtclock.SimulatedRobot(seed=3), np.random.default_rng(0)
    engine = rtclock.Engine(sim_model, tick_s=TICK_S, learners=[])
    drive = Drive(probe)
    drive.engine, states = engine, []
    drive.start(ScanFeed(robot.angles_rad))
    for scan in range(400):
        ranges_m = robot.scan()
        if random.random() >= lost:
            drive.feed.write(0, ranges_m)
        drive.until(0.1 * (scan + 1))
        states.append(state_of(drive))
    speed_m_s, pace = np.mean([(each["speed_m_s"], each["pace"]) for each in states[100:]], axis=0)
    twin = robot.twin(3)
    twin.record(10)
    assert speed_m_s == pytest.approx((robot.distance_m - twin.distance_m) / 30, rel=0.1)
    assert pace == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"ask": RAISE}, "probe raised IndexError"),
        ({"ask": NAN}, "probe gave a command that is not a finite number"),
        ({"ask": TOO_MANY}, "at most 8 things"),
        ({"width_m": 0}, "needs the robot's width"),
    ],
)
def test_a_law_that_fails_is_stopped_and_told_why(params, cause):
    simulation = rtclock.Simulation(rtclock.SimulatedRobot(), probe.with_params(speed=0.1))
    simulation.run(0.5)
    simulation.set(**params)
    with pytest.raises(RtclockError, match=cause):
        simulation.run(0.5)
    assert simulation.snapshot().commands == (0,) * 8
    assert simulation.snapshot().faults == (rtclock.Fault.LAW,)


def misspelt(robot):
    robot.state.cuont += 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: rtclock.ControlLaw(misspelt, {"count": 0}).compile(), "cuont"),
        (lambda: rtclock.ControlLaw(misspelt, {"count": 0}, keep=["total"]), "keep names 'total'"),
        (lambda: rtclock.ControlLaw(misspelt, {"top speed": 0}), "top speed"),
        (lambda: rtclock.ControlLaw(misspelt, params={"gain": math.nan}), "gain"),
        (lambda: rtclock.ControlLaw(lambda scan_m, commands: None), r"function of one argument"),
    ],
)
def test_a_mistake_in_a_law_is_named(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
