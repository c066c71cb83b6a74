"""Times the real tick under load, beside cyclictest: the usual measure of a kernel's wake-ups."""

import json
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rtclock.engine.control_law import ControlLaw
from rtclock.engine.engine import Engine
from rtclock.engine.robot import Robot
from rtclock.engine.state import News
from rtclock.errors import InputError, RtclockError
from rtclock.models.agents.discrimination_task import DiscriminationTask
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.model import TimeModel
from rtclock.perception.zones import Zone
from rtclock.primitives.ring import RingReader
from rtclock.runtime.loop import Loop
from rtclock.runtime.services import Warnings, repeating
from rtclock.runtime.sources import SimulatorSource
from rtclock.runtime.timed.realtime import Realtime
from rtclock.runtime.timing import Delays, Distribution, Timing
from rtclock.simulation.robot import SimulatedRobot

LOADS = ("python", "cpu", "disk")

# Each ends by itself if its parent dies.
_CPU = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"
_DISK = """import os, sys, tempfile
with tempfile.TemporaryFile(dir=".") as file:
    data = os.urandom(1 << 24)
    while os.getppid() == int(sys.argv[1]):
        file.seek(0), file.write(data), file.flush(), os.fsync(file.fileno())
"""


@contextmanager
def _process(program: str) -> Iterator[None]:
    command = [sys.executable, "-I", "-c", program, str(os.getpid())]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()


def check_loads(kinds: Iterable[str]) -> None:
    for kind in kinds:
        if kind not in LOADS:
            raise InputError(f"There is no load {kind!r}; the loads are {', '.join(LOADS)}.")
        if kind == "disk" and not os.access(".", os.W_OK):
            raise InputError("The disk load writes in the current folder: go to a writable one.")


@contextmanager
def under_load(*kinds: str) -> Iterator[None]:
    """A busy Python thread; a busy process per core; or 16 MB rewritten in the current folder."""
    check_loads(kinds)
    with ExitStack() as stack:
        if "python" in kinds:
            stack.enter_context(repeating("a load", lambda: sum(range(1000)), 0, Warnings()))
        for _ in range((os.cpu_count() or 1) if "cpu" in kinds else 0):
            stack.enter_context(_process(_CPU))
        if "disk" in kinds:
            stack.enter_context(_process(_DISK))
        yield


_HISTOGRAM_US = 50_000


def find_cyclictest() -> str:
    if path := shutil.which("cyclictest"):
        return path
    raise RtclockError("cyclictest is not installed: it is in the package rt-tests.")


def run_cyclictest(period_s: float, duration_s: float, like: Realtime) -> Distribution:
    """Its lateness. Unlike ours, that leaves out the slots that it misses."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder) / "cyclictest.json"
        command = [
            find_cyclictest(),
            "--quiet",
            "--default-system",  # The loop does not touch power settings either.
            f"--interval={round(period_s * 1e6)}",
            f"--loops={max(1, round(duration_s / period_s))}",
            f"--histogram={_HISTOGRAM_US}",
            f"--json={report}",
            *([f"--priority={like.fifo_priority}"] if like.fifo_priority else []),
            *([] if like.cpu is None else [f"--affinity={like.cpu}"]),
            *(["--mlockall"] if like.locked_memory == "all" else []),
        ]
        ran = subprocess.run(command, capture_output=True, text=True)
        if ran.returncode or not report.exists():
            raise RtclockError(f"cyclictest failed: {(ran.stderr or ran.stdout).strip()[:300]}")
        thread = json.loads(report.read_text())["thread"]["0"]
    counts = {int(us): count for us, count in thread["histogram"].items()}
    counts[thread["max"]] = counts.get(thread["max"], 0) + thread["cycles"] - sum(counts.values())
    tops_us, numbers = zip(*sorted(counts.items()), strict=True)
    return Distribution(np.array(tops_us, float), np.array(numbers), float(thread["max"]))


_CALIBRATION_S = 90.0
_MISSED_SHARE = 0.001
_INTERVAL_S, _ANSWER_WAIT_S, _GRACE_S = 0.45, 0.1, 5.0
_PUSH_NS = 1_000_000


@cache
def simulator_model() -> TimeModel:
    return calibrate(SimulatedRobot(seed=1).record(_CALIBRATION_S))


def busy_law(robot: Robot) -> None:
    """Looks at the scan as a driving law would, and sets the cue agent a task."""
    robot.commands[0] = min(robot.clearance(0.5), 1.0)
    robot.commands[1] = min(robot.nearest(-1.4, -0.6), 1.0) - robot.motion.turn_rad_s
    robot.state.phase_s = robot.now.time_s % 2.0
    robot.push_cue(0, robot.state.phase_s < 1.0)
    if robot.now.cue_action:
        robot.push_reward(0.5 < robot.state.phase_s < 0.7, robot.now.cue_action_number)


BUSY_LAW = ControlLaw(busy_law, state={"phase_s": 0.0})


def measure_loop(
    period_s: float, duration_s: float, loads: tuple[str, ...] = (), **settings: Any
) -> Timing:
    """`settings` are a Loop's."""
    engine = Engine(
        simulator_model(),
        tick_s=period_s,
        learners=["agent", "period", "cue"],
        zones={"ahead": Zone(-15, 15, far_m=2.0)},
        discrimination=DiscriminationTask(),
        fixed_interval=FixedIntervalTask(period_s=max(3.0, period_s)),
    )
    settings["lock_all_memory"] = True
    with (
        SimulatorSource(SimulatedRobot()) as source,
        Loop(engine, source, law=BUSY_LAW, duration_s=period_s, **settings) as rehearsal,
    ):
        rehearsal.wait()  # It compiles without load.
    with (
        SimulatorSource(SimulatedRobot()) as source,
        under_load(*loads),
        Loop(engine, source, law=BUSY_LAW, duration_s=duration_s, **settings) as loop,
    ):
        loop.wait()
    return loop.timing()


def measure_answers(
    period_s: float, duration_s: float, loads: tuple[str, ...] = (), **settings: Any
) -> Delays:
    """From pushing a trial's second tone to the tick that has its estimate and the answer."""
    engine = Engine(simulator_model(), tick_s=period_s, learners=["agent"])
    delays_ns: list[float] = []
    with SimulatorSource() as source, under_load(*loads), Loop(engine, source, **settings) as loop:
        journal, end_s = RingReader(loop.journal), time.monotonic() + duration_s
        while time.monotonic() < end_s or (not delays_ns and time.monotonic() < end_s + _GRACE_S):
            loop.push_tone(1)
            time.sleep(max(_INTERVAL_S, 3 * period_s))
            pushed_ns = time.monotonic_ns()
            loop.push_tone(2)
            promptly = time.monotonic_ns() - pushed_ns < _PUSH_NS  # Else Python held the tone up.
            time.sleep(_ANSWER_WAIT_S + 3 * period_s)
            ticks = journal.drain()[1]
            answered_ns = ticks["began_ns"][ticks["out"]["news"] & News.ESTIMATE != 0]
            if promptly:
                delays_ns.append(answered_ns[-1] - pushed_ns if answered_ns.size else math.inf)
    return Delays.of(delays_ns)


def holds_rate(timing: Timing, period_s: float) -> bool:
    """At most 0.1% of slots were missed, and a tick at p99 in both measures ends in its slot."""
    in_slot = timing.lateness_us.p99 + timing.step_us.p99 < period_s * 1e6
    return in_slot and timing.missed <= _MISSED_SHARE * (timing.ticks + timing.missed)


def describe_hardware() -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            name, _, value = line.partition(":")
            if name.strip() in ("model name", "Model"):
                cpu = value.strip()
    return {
        "cpu": cpu,
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "preempt_rt": "PREEMPT_RT" in platform.version(),
    }
