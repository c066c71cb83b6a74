import math

import numpy as np
import pytest

import rtclock
from rtclock import Engine, Outcome, Zone, ZoneState

UNSEEN, OPEN, BLOCKED = ZoneState
ROOM = [(0, 0, 8, 0), (0, 4, 8, 4), (0, 0, 0, 4), (8, 0, 8, 4)]
REGION = {"from_deg": -10, "to_deg": 10, "near_m": 1.8, "far_m": 2.5}


def watching(zone=None, open_s=5, model=None, engine=None, **robot):
    """A still robot, 2 m from a door that opens every 20 s."""
    door = rtclock.Door(4, 0, 4, 4, period_s=20, open_s=open_s)
    robot = {"people": 0, "robot_speed_m_s": 0} | robot
    robot = rtclock.SimulatedRobot(walls=ROOM, doors=[door], start=(2, 2, 0), **robot)
    zones = {"door": zone or Zone(**REGION)}
    engine = Engine(model, **{"tick_s": 0.02, "learners": [], "zones": zones} | (engine or {}))
    return rtclock.Simulation(robot, engine=engine)


def changes(simulation, duration_s):
    """Each new state of the door, and the time that it is dated from."""
    found = {}
    for _ in range(2 * duration_s):
        simulation.run(0.5)
        door = simulation.snapshot().zones["door"]
        found[door.since_s] = door.state
    return [(state, since_s) for since_s, state in found.items() if since_s]


def door_of(simulation, after_s):
    simulation.run(after_s)
    return simulation.snapshot().zones["door"].state


def test_a_noisy_sensor_gives_each_change_once_and_dates_it():
    states, times_s = zip(*changes(watching(noise_m=0.08, dropout=0.2), 59), strict=True)
    assert states == (OPEN, BLOCKED) * 3
    assert times_s == pytest.approx([0, 5, 20, 25, 40, 45], abs=0.35)


@pytest.mark.parametrize("seed", range(3))
def test_people_walking_by_never_open_or_close_the_door(seed):
    simulation = watching(seed=seed, people=4, open_s=8)
    found = changes(simulation, 200)
    seen = [(state, since_s) for state, since_s in found if state != UNSEEN]
    assert all((state == OPEN) == ((since_s + 0.1) % 20 < 8.1) for state, since_s in seen)
    assert 19 <= len(seen) <= 30


def stepped(engine, ranges_m, duration_s):
    """Ten scans a second, of one range all round."""
    for _ in range(round(duration_s * 10)):
        if ranges_m is not None:
            engine.push_scan(rtclock.Scan(np.full(360, ranges_m), np.radians(np.arange(360)), 0, 0))
        output = engine.step()
    return output.zones["door"]


@pytest.mark.parametrize("instead", [1.0, math.inf, math.nan, None])
def test_a_door_that_is_hidden_or_not_scanned_is_unseen_but_not_for_a_moment(instead):
    engine = Engine(tick_s=0.1, zones={"door": Zone(**REGION)})
    assert stepped(engine, 2.0, 1.5) == BLOCKED
    assert stepped(engine, instead, 0.8) == stepped(engine, 2.0, 0.5) == BLOCKED
    assert stepped(engine, instead, 2.0) == UNSEEN
    assert stepped(engine, 5.0, 1.5) == OPEN


def test_a_door_that_will_not_settle_becomes_unseen():
    engine = Engine(tick_s=0.1, zones={"door": Zone(**REGION)})
    stepped(engine, 2.0, 1.5)
    states = [stepped(engine, ranges_m, 0.6) for ranges_m in (5.0, 1.0) * 2]
    assert states == [BLOCKED] * 3 + [UNSEEN]


def test_a_zone_is_read_only_while_it_is_in_view():
    simulation = watching(Zone(**REGION, in_view=False))
    assert door_of(simulation, 7) == UNSEEN
    simulation.in_view("door")
    assert door_of(simulation, 1.2) == BLOCKED
    simulation.in_view("door", False)
    assert door_of(simulation, 1.2) == UNSEEN
    with pytest.raises(rtclock.InputError, match="no zone 'gate'"):
        simulation.in_view("gate")


def test_an_observation_counts_at_once_and_lapses():
    simulation = watching(Zone())
    simulation.observe("door", True)
    assert [door_of(simulation, each) for each in (0.02, 0.9, 0.2)] == [OPEN, OPEN, UNSEEN]


def test_a_door_sounds_a_trials_tones_but_not_when_first_seen(sim_model):
    simulation = watching(Zone(**REGION, tones=True), open_s=3, model=sim_model, people=0)
    simulation.run(19)
    assert math.isnan(simulation.snapshot().interval_s)
    simulation.run(6)
    assert simulation.snapshot().interval_s == pytest.approx(3, abs=0.15)
    assert simulation.snapshot().estimate is not None


def test_losing_sight_of_the_door_drops_its_trial(sim_model):
    simulation = watching(Zone(**REGION, tones=True), model=sim_model)
    simulation.run(22)
    simulation.in_view("door", False)
    simulation.run(2)
    assert [each.outcome for each in simulation.news() if each.outcome] == [Outcome.INTERRUPTED]


def test_a_door_that_is_open_when_first_seen_starts_no_cue_trial():
    settings = {"learners": ["cue"], "cue_trial_s": 5}
    simulation = watching(Zone(**REGION, cue=0), engine=settings)
    simulation.run(19)
    assert simulation.snapshot().cue_trials == 0
    simulation.run(20)
    assert simulation.snapshot().cue_trials == 1


def test_forecasts_are_right_at_once_after_a_restart(tmp_path):
    first = watching()
    first.run(210)
    first.engine.save(tmp_path / "robot.state")
    first.robot.record(97)
    engine = Engine(tick_s=0.02, learners=[], zones={"door": Zone(**REGION, in_view=False)})
    engine.resume(tmp_path / "robot.state")
    second = rtclock.Simulation(first.robot, engine=engine)
    second.run(0.06)
    door = second.snapshot().zones["door"]
    assert door.state == UNSEEN
    assert (door.opens_s, door.period_s) == pytest.approx((320, 20), abs=0.5)
    assert door.probability < 0.2
    assert 320 <= door.arrive_s + 1 <= 326


def test_a_zone_teaches_its_schedule_nothing_from_another_place():
    simulation = watching()
    simulation.run(110)
    learned = simulation.schedule("door").probability([122.0, 132.0])
    for forward_m_s, turn_rad_s in ((-0.4, 0), (0.4, 1.5)):  # Too far off, and then turned away.
        simulation.robot.drive(forward_m_s, turn_rad_s)
        simulation.run(2)
        simulation.robot.drive(0, 0)
        assert door_of(simulation, 100) != BLOCKED
    assert learned[0] > 2 * learned[1]
    assert simulation.schedule("door").probability([122.0, 132.0]) == pytest.approx(
        learned, abs=0.05
    )


def test_an_opening_is_learned_by_a_robot_that_leaves_at_once():
    simulation = watching()
    for cycle in range(1, 15):
        simulation.run(20 * cycle - 6 - simulation.robot.time_s)
        simulation.in_view("door")
        simulation.run(6.2)
        simulation.in_view("door", False)
    simulation.run(1)
    assert simulation.schedule("door").probability([295.0, 301.0]).round().tolist() == [0, 1]


def test_a_sensor_that_freezes_on_a_still_robot_leaves_its_zone_unseen():
    engine, random = Engine(tick_s=0.1, zones={"door": Zone(**REGION)}), np.random.default_rng(0)
    for _ in range(20):
        state = stepped(engine, ranges_m := random.normal(5, 0.01, 360), 0.1)
    assert (state, stepped(engine, ranges_m, 2.5)) == (OPEN, UNSEEN)


@pytest.mark.parametrize(("far_m", "trusted"), [(2.5, True), (3.5, False)])
def test_a_schedule_is_doubted_once_its_zones_region_is_edited(tmp_path, far_m, trusted):
    first = watching()
    first.run(210)
    first.engine.save(tmp_path / "robot.state")
    engine = Engine(zones={"door": Zone(**REGION | {"far_m": far_m})}, timezone="Asia/Tokyo")
    engine.resume(tmp_path / "robot.state")
    assert (engine.schedules["door"].probability(222.0) > 0.8) == trusted
    assert engine.schedules["door"].timezone == "Asia/Tokyo"
