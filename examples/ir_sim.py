"""A law drives a robot in another simulator, ir-sim, in lock-step: pip install ir-sim

Any simulator will do. Push its scan, call `step()`, and give it the commands.
"""

from pathlib import Path

import irsim
import numpy as np

import rtclock


@rtclock.control_law(params={"speed": 0.4})
def wander(robot):
    free = robot.clearance(0.5) > 0.6
    robot.commands[0] = robot.params.speed if free else 0.0
    robot.commands[1] = 0.0 if free else 1.0


def drive(duration_s: float) -> tuple[float, bool]:
    """How far the robot went, and whether it hit anything."""
    world = irsim.make(str(Path(__file__).with_suffix(".yaml")), display=False, log_level="ERROR")
    engine, distance_m = rtclock.Engine(tick_s=world.step_time, law=wander), 0.0
    for number in range(round(duration_s / world.step_time)):
        scan = world.get_lidar_scan()
        ranges_m = np.where(scan["ranges"] < scan["range_max"], scan["ranges"], np.inf)
        angles_rad = np.linspace(scan["angle_min"], scan["angle_max"], ranges_m.size)
        engine.push_scan(rtclock.Scan(ranges_m, angles_rad, world.time, number))
        forward_m_s, turn_rad_s = engine.step().commands[:2]
        world.step(np.array([[forward_m_s], [turn_rad_s]]))
        distance_m += forward_m_s * world.step_time
    return distance_m, world.robot.collision


if __name__ == "__main__":
    distance_m, collided = drive(60)
    print(f"It drove {distance_m:.1f} m, and hit {'something' if collided else 'nothing'}.")
