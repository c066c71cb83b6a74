"""What a robot feels at 1 kHz: from a packet to its command, and from a tone to its answer."""

import time
from importlib.util import find_spec

from benchmarks.harness import Figure, Result, SkippedError
from firmware_bridge.emulators.reaction import (
    MAX_OBSTACLES,
    STEP_MM,
    WALL_MM,
    Changes,
    delays,
    measure_reaction,
    obstacle_course,
)
from rtclock.primitives import libc
from rtclock.runtime.latency import measure_answers, under_load

ROUNDS, PERIOD_S, ANSWERS_S = 3, 0.001, 60.0


def _whole_turns_p99_ms(loads: tuple[str, ...]) -> float:
    """The same rule, on each turn that lds2d gives."""
    import lds2d

    changes: Changes = []
    with (
        obstacle_course(MAX_OBSTACLES) as (folder, world),
        lds2d.Lidar.open("LD06", f"{folder}/lidar") as lidar,
        under_load(*loads),
    ):
        world.send("show")
        for scan in lidar.scans():
            nearest_mm = min((point.dist_mm for point in scan.valid_points), default=0)
            changes.append((time.monotonic_ns(), nearest_mm / 1000))
            if 0 < nearest_mm <= WALL_MM - STEP_MM * MAX_OBSTACLES:
                break
        return delays(world.recv()[0], changes).p99_ms


def run() -> list[Result | Figure]:
    if not (libc.AVAILABLE and find_spec("lds2d")):
        raise SkippedError('64-bit Linux and lds2d are needed: pip install ".[bench]"')
    results: list[Result | Figure] = []
    for loads, beside in (((), ""), (("python",), ", busy Python thread")):
        rounds = [
            (measure_reaction(PERIOD_S, MAX_OBSTACLES, loads), _whole_turns_p99_ms(loads))
            for _ in range(ROUNDS)
        ]
        ours, theirs = zip(*rounds, strict=True)
        to_command = [each.to_command.p99_ms for each in ours]
        work = f"LD06 packet to command, p99{beside}"
        results += [
            Result(work, "lds2d's whole turns", to_command, theirs, "ms", must=2, most=3),
            Figure(
                f"LD06 packet to the rig's port, p99{beside}", [r.to_rig.p99_ms for r in ours], "ms"
            ),
        ]
    cpu_percent = [100 * each.reader_cpu_share for each in ours]
    answers = measure_answers(PERIOD_S, ANSWERS_S, ("python",))
    work = f"Second tone to answer, busy Python thread, {answers.samples} trials"
    return [
        *results,
        Figure("Reading an LD06 a packet at a time", cpu_percent, "% of a core", must=2),
        Figure(f"{work}: median", [answers.p50_ms], "ms"),
        Figure(f"{work}: p99", [answers.p99_ms], "ms", must=3, aim=2),
    ]
