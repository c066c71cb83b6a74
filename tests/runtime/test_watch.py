import pytest

import rtclock
from rtclock.runtime.services import Warnings
from rtclock.runtime.watch import Watch


@pytest.mark.parametrize(("speed", "warnings"), [(1.0, 0), (0.4, 1)])
def test_a_pace_that_stays_far_from_one_is_reported_once(sim_model, caplog, speed, warnings):
    engine = rtclock.Engine(sim_model, tick_s=0.01, learners=[])
    simulation = rtclock.Simulation(rtclock.SimulatedRobot(speed=speed), engine=engine)
    watch = Watch(simulation.harness, None, Warnings(lambda: simulation.robot.time_s))
    for _ in range(90):
        simulation.run(1)
        watch.look()
    assert caplog.text.count("felt time has run at") == warnings
