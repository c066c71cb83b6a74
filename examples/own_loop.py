"""Your loop calls rtclock: push scans, tones and rewards, and call `step()`.

The loop here runs as fast as it can on a simulated robot. On a real one, push each scan from
wherever it arrives, such as a ROS callback, and step at your own rate.
"""

import random

import rtclock

TICK_S, BOUNDARY_S = 0.1, 1.5

robot = rtclock.SimulatedRobot(scan_hz=1 / TICK_S)
model = rtclock.calibrate(robot.record(120.0))
engine = rtclock.Engine(model, tick_s=TICK_S, learners=["agent"])


def run_for(duration_s: float) -> rtclock.Output:
    for _ in range(round(duration_s / TICK_S)):
        engine.push_scan(robot.scan())
        output = engine.step()
    return output


random.seed(0)
for trial in range(1, 101):
    interval_s = random.choice([0.6, 1.0, 2.0, 2.6])
    engine.push_tone()
    run_for(interval_s)
    engine.push_tone()
    output = run_for(2 * TICK_S)  # One step hears the tone, and the next has the estimate.
    if output.estimate and output.action is not None:
        right = rtclock.Action.LONG if interval_s > BOUNDARY_S else rtclock.Action.SHORT
        engine.push_reward(1.0 if output.action == right else 0.0)
        if trial % 20 == 0:
            print(f"{interval_s} s felt like {output.estimate.seconds:.2f} s: {output.action.name}")
    run_for(0.5)

now = engine.snapshot()
print(f"{now.correct} of {now.episodes} answers were correct")
