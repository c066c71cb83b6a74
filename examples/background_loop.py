"""rtclock's loop runs in the background; your Python pushes events and reads snapshots.

For a real sensor, put `firmware_bridge.Lidar("rplidar", "/dev/ttyUSB0")` in the source's place.
"""

import time

import rtclock

model = rtclock.calibrate(rtclock.SimulatedRobot(seed=1).record(120.0))
engine = rtclock.Engine(model, learners=[])  # Only perceive.

with rtclock.SimulatorSource() as source, rtclock.Loop(engine, source) as loop:
    time.sleep(0.5)
    loop.start_interval(0)
    time.sleep(1.0)
    loop.start_interval(1)  # Intervals may overlap.
    time.sleep(2.0)
    loop.read_interval(0)
    loop.read_interval(1)
    while None in (felt := loop.snapshot().intervals[:2]):
        time.sleep(0.01)

for true_s, estimate in zip((3, 2), felt, strict=True):
    print(f"{true_s} s: {estimate}")
print(loop.timing())
