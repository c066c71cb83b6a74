"""`rtclock forecast` and `rtclock doors` on a small input, a usual one and ten times that."""

import json
import math
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from rosbags import rosbag2

from benchmarks.bench_commands import rtclock
from benchmarks.bench_doors import building
from benchmarks.harness import Figure, interleave
from rtclock import Recording, SimulatedRobot
from tests.recordings.writers import ROS2, laser_scans

DAYS, MINUTES, SCAN_HZ = (3, 30, 300), (1, 10, 100), 5


def write_log(path: Path, days: int) -> None:
    """An office door, sampled once a minute."""
    times = pd.date_range("2026-01-05", periods=1440 * days, freq="min", tz="Europe/Berlin")
    is_busy = (times.hour >= 9) & (times.hour < 17) & (times.weekday < 5)
    is_open = is_busy ^ (np.random.default_rng(0).random(times.size) < 0.01)
    pd.DataFrame({"time": times, "state": np.where(is_open, "on", "off")}).to_csv(path, index=False)


def write_patrol(path: Path, minutes: int) -> None:
    walls, doors = building()
    robot = SimulatedRobot(scan_hz=SCAN_HZ, walls=walls, doors=doors, start=(24, 24, 0))
    times_s = np.arange(minutes * 60 * SCAN_HZ) / SCAN_HZ
    ranges_m, poses = zip(*((robot.scan(), robot.pose) for _ in times_s), strict=True)
    scans = laser_scans(Recording(times_s, np.array(ranges_m), robot.angles_rad), ROS2)

    def make(kind: str, *fields: object) -> object:
        return ROS2.types[f"geometry_msgs/msg/{kind}"](*fields)

    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as bag:
        kinds = {"/scan": "sensor_msgs/msg/LaserScan", "/pose": "geometry_msgs/msg/PoseStamped"}
        topics = [bag.add_connection(*each, typestore=ROS2) for each in kinds.items()]
        for (time_ns, scan), (x_m, y_m, heading) in zip(scans, poses, strict=True):
            turn = make("Quaternion", 0, 0, math.sin(heading / 2), math.cos(heading / 2))
            header = type(scan.header)(scan.header.stamp, "map")
            pose = make("PoseStamped", header, make("Pose", make("Point", x_m, y_m, 0), turn))
            for topic, message in zip(topics, (scan, pose), strict=True):
                bag.write(topic, time_ns, ROS2.serialize_cdr(message, topic.msgtype))


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        jobs = {}
        for days in DAYS:
            write_log(Path(folder, f"{days}.csv"), days)
            work = f"`rtclock forecast`, {days} days at a row a minute"
            jobs[work] = partial(rtclock, folder, f"forecast {days}.csv --json")
        assert json.loads(jobs[work]())["skill"] > 0.5
        for minutes in MINUTES:
            write_patrol(Path(folder, f"bag{minutes}"), minutes)
            work = f"`rtclock doors`, a bag of {minutes} min at {SCAN_HZ} Hz"
            jobs[work] = partial(rtclock, folder, f"doors bag{minutes} --pose-topic /pose --json")
        assert json.loads(jobs[work]())["doors"]
        for work, seconds in interleave(jobs, rounds=3).items():
            yield Figure(work, list(seconds), "s")
