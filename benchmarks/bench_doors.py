"""A door map that is finding, and is full of doors, beside the odometer on the same scans."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from benchmarks.harness import Result, interleave
from rtclock import Door, DoorMap, Odometer, Scan, SimulatedRobot

ROUNDS, SCANS, ROOM_M, ROOMS = 7, 3000, 7.0, 8


def building() -> tuple[list[tuple[float, ...]], list[Door]]:
    """8 by 8 rooms, each with a door to the east and an open doorway to the north."""
    walls, doors, side_m = [], [], ROOMS * ROOM_M
    for x, y in np.ndindex(ROOMS, ROOMS):
        x_m, y_m = (x + 1) * ROOM_M, (y + 1) * ROOM_M
        walls += [(x_m, y_m - 7, x_m, y_m - 4), (x_m, y_m - 3, x_m, y_m)]
        walls += [(x_m - 7, y_m, x_m - 4, y_m), (x_m - 2.5, y_m, x_m, y_m)]
        doors.append(Door(x_m, y_m - 4, x_m, y_m - 3, 30 + len(doors), 15))
    far_m = side_m + ROOM_M / 2  # A corridor behind the last rooms keeps the robot in.
    corners = [(0, 0), (far_m, 0), (far_m, far_m), (0, far_m), (0, 0)]
    return [*walls, *((*a, *b) for a, b in pairwise(corners))], doors


def compare(scan_hz: float) -> Result:
    walls, doors = building()
    robot = SimulatedRobot(scan_hz=scan_hz, walls=walls, doors=doors, start=(24, 24, 0), people=20)
    drive = [(robot.scan(), robot.pose) for _ in range(SCANS)]
    door_map = DoorMap({f"door{k}": (d[:2], d[2:4]) for k, d in enumerate(doors)})
    odometer, numbers = Odometer(robot.angles_rad), {"ours": 0, "theirs": 0}

    def scans(whose: str) -> Iterator[tuple[Scan, tuple[float, ...]]]:
        for ranges_m, pose in drive[:: -1 if numbers[whose] // SCANS % 2 else 1]:  # There and back.
            numbers[whose] += 1
            yield Scan(ranges_m, robot.angles_rad, numbers[whose] / scan_hz, numbers[whose]), pose

    seconds = interleave(
        {
            "ours": lambda: [door_map.update(scan, pose) for scan, pose in scans("ours")],
            "theirs": lambda: [odometer.update(scan) for scan, _ in scans("theirs")],
        },
        ROUNDS,
    )
    assert door_map.trouble is None
    ours, theirs = (seconds[whose] * 1e6 / SCANS for whose in numbers)
    work = f"`DoorMap.update`, finding, 64 doors, 360 beams at {scan_hz:g} Hz"
    return Result(work, "`Odometer.update`", ours, theirs, "us", must=1 / 4, aim=1 / 2)


def run() -> Iterator[Result]:
    return map(compare, (5.0, 10.0))
