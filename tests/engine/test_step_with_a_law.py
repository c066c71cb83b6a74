"""A law under `Engine.step` has what it has in a loop."""

import pickle
import time
from copy import deepcopy

import numpy as np
import pytest

import rtclock
from rtclock import Engine, Fault, InputError

pytestmark = pytest.mark.bounds
TICK_S = 0.02


@rtclock.control_law(state={"ticks": 0}, params={"speed": 0.4, "beam": 0}, keep=["ticks"])
def wander(robot):
    free = robot.clearance(0.5) > 0.6 and robot.scan_m[int(robot.params.beam)] >= 0
    robot.commands[0] = robot.params.speed if free else 0.0
    robot.commands[1] = 0.0 if free else 1.0
    robot.state.ticks += 1


def drive(engine, robot, scans):
    for number in range(scans):
        engine.push_scan(rtclock.Scan(robot.scan(), robot.angles_rad, robot.time_s, number))
        for _ in range(5):
            output = engine.step()
        robot.drive(*output.commands[:2])
    return output


@pytest.fixture
def started():
    engine, robot = Engine(tick_s=TICK_S, law=wander), rtclock.SimulatedRobot(people=0)
    robot.drive(0, 0)
    assert any(drive(engine, robot, 10).commands)
    return engine, robot


def test_it_steers_a_robot_and_knows_how_fast_it_goes(started):
    engine, robot = started
    speeds_m_s = []
    for _ in range(60):
        if drive(engine, robot, 5).commands[0]:
            speeds_m_s.append(engine.snapshot().motion.forward_m_s)
    assert (robot.distance_m > 5, robot.collisions) == (True, 0)
    assert np.median(speeds_m_s) == pytest.approx(0.4, abs=0.03)


def test_outputs_are_safe_before_the_first_scan_and_when_scans_stop(started):
    for engine, steps in ((Engine(tick_s=TICK_S, law=wander), 1), (started[0], 20)):
        output = [engine.step() for _ in range(steps)][-1]
        assert (output.faults, output.commands) == ((Fault.STALE_SCANS,), (0,) * 8)


def test_a_law_that_fails_is_stopped_for_good_and_explained(started):
    engine, robot = started
    engine.set(beam=1000)
    with pytest.warns(RuntimeWarning, match="wander raised IndexError"):
        engine.step()
    engine.set(beam=0)
    output = drive(engine, robot, 2)
    assert (output.faults, output.commands) == ((Fault.LAW,), (0,) * 8)


def test_ranges_without_angles_are_refused():
    with pytest.raises(InputError, match="push a Scan"):
        Engine(law=wander).push_scan(np.ones(360))


@pytest.mark.parametrize("copy", [deepcopy, lambda engine: pickle.loads(pickle.dumps(engine))])
def test_a_copy_drives_alike(started, copy):
    engine, robot = started
    engine.set_clock(0)
    engine.set(speed=0.2)
    twin = copy(engine)
    drive(twin, deepcopy(robot), 20)
    drive(engine, robot, 20)
    assert repr(twin.snapshot()) == repr(engine.snapshot())


def test_what_it_keeps_is_resumed(started, tmp_path):
    started[0].save(tmp_path / "state")
    engine = Engine(tick_s=TICK_S, law=wander)
    engine.resume(tmp_path / "state")
    assert engine.snapshot().state == {"ticks": 50}


def test_a_parameter_set_for_one_law_never_reaches_another(started):
    engine, robot = started
    engine.set(speed=1.0)
    simulation = rtclock.Simulation(robot, wander.with_params(speed=0.1), engine)
    assert simulation.run(10).commands[:, 0].max() == 0.1


def test_the_wall_clock_follows_the_machines_but_not_back_from_a_fast_simulation(monkeypatch):
    clock = {"unix": 1e9, "since_boot": 50.0}
    monkeypatch.setattr(time, "time", lambda: clock["unix"])
    monkeypatch.setattr(time, "monotonic", lambda: clock["since_boot"])
    engine = Engine(tick_s=1.0, zones={"door": rtclock.Zone(settle_s=1e4)})

    def after(steps, unix_s, since_boot_s):
        clock.update(unix=unix_s, since_boot=since_boot_s)
        for _ in range(steps):
            engine.step()
        now = engine.snapshot()
        return now.wall_s, now.wall_s - now.zones["door"].since_s

    engine.observe("door", True)
    assert after(11, 1e9, 50) == (1e9 + 10, 10)
    assert after(1, 1e9 + 100, 150)[0] == 1e9 + 100
    assert after(1, 5e8, 151) == (5e8, pytest.approx(101, abs=90))


def felt_by_a_helper(robot):
    robot.commands[0] = helper(robot.now)


def helper(now):
    return now.pace


def test_only_the_parts_that_a_law_can_use_are_on():
    call = Engine(law=wander).harness
    call.compile()
    assert not any(call.call[name] for name in call.call.dtype.names if name.startswith("serve_"))
    assert rtclock.ControlLaw(felt_by_a_helper).reads_time
    with pytest.raises(InputError, match="perceives_time=True"):
        Engine(law=wander).push_tone()


def test_a_law_of_four_arguments_is_shown_its_rewrite():
    def creep(scan, now, state, out):
        out[0] = 1

    with pytest.raises(InputError, match=r"scan, now, out = robot\.scan_m, robot\.now"):
        Engine(law=creep)
