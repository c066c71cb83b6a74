"""A control law steering the simulated robot, as fast as the machine allows."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.background_kernel import serve_background
from rtclock.engine.engine import Engine
from rtclock.engine.law.control_law import ControlLaw, LawFunction
from rtclock.engine.output import CUE_OVERFLOW, Output
from rtclock.engine.state import ENGINE, Fault
from rtclock.errors import InputError, RtclockError, check_number
from rtclock.feed import ScanFeed
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import entry_point, long_kernel
from rtclock.primitives.memory import bytes_at, call_address, header, view
from rtclock.runtime.runner import Runner
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.estimator import serve_estimates
from rtclock.runtime.timed.harness import Harness
from rtclock.runtime.timed.pacing import PACING
from rtclock.runtime.timed.slot import LOOP, Sleeper, close_slot, open_slot
from rtclock.simulation.robot import SimulatedRobot
from rtclock.simulation.sensor import advance_robot, steer_robot

_TICK_S = 0.01
_SAMPLE_S = 0.1
_LONGEST_RUN_S = 7 * 86_400


class Trace(NamedTuple):
    """Ten rows a second."""

    times_s: NDArray[np.float64]  # the robot's
    poses: NDArray[np.float64]  # true (x_m, y_m, heading_rad)
    commands: NDArray[np.float64]
    state: dict[str, NDArray[np.float64]]  # the law's, if it is named


@long_kernel
def _run_slots(
    block: Bytes, robot: Bytes, slots: int, estimate: int, estimator: int, follow: int
) -> None:
    """`estimate` and `follow` are the workers' jobs, which here run between the slots."""
    loop = header(block, LOOP)
    pacing, e = header(view(loop.pacing), PACING), header(bytes_at(loop.call.engine, 0), ENGINE)
    for _ in range(slots):
        now_ns = pacing.deadline_ns
        advance_robot(robot, e.tick_s, now_ns, loop.feed_ring, loop.sector_ring)
        wake = open_slot(block, now_ns)
        close_slot(block, now_ns)
        if loop.call.law:
            steer_robot(robot, e.out.commands[0], e.out.commands[1])
        if wake >> Sleeper.ESTIMATOR.value & 1:
            call_address(estimate, estimator)
        if wake >> Sleeper.BACKGROUND.value & 1:
            call_address(follow, loop.background)


class Simulation(Runner):
    """The slots of a Loop, on the robot's clock. It takes a Loop's calls between its runs.

    Commands 0 and 1 are shares of 1 m/s ahead and of 1 rad/s to the left. Without a law the robot
    is on autopilot. The default engine has no learners, and ticks at 100 Hz.
    """

    def __init__(
        self,
        robot: SimulatedRobot,
        law: ControlLaw | LawFunction | None = None,
        engine: Engine | None = None,
    ) -> None:
        if not isinstance(robot, SimulatedRobot):
            raise InputError(f"A Simulation needs a SimulatedRobot first, not {robot!r}.")
        super().__init__(engine or Engine(tick_s=_TICK_S, learners=[]), law)
        self.robot, feed = robot, ScanFeed(robot.angles_rad, sectors=True)
        waiting = self.engine.lend(feed.angles_rad, self.law, needs_scans=True, silence=True)
        self._wiring = Harness(self.engine, LoopSettings(), feed, None, self.law)
        self.engine.in_loop = False  # So that it can be saved between runs.
        self._ticks_before = self.engine.block["out"]["slot"].item()
        if self.follows_wall_clock:
            self.set_clock(robot.time_s)
        for event in waiting:
            self._queue(event)
        if self.law:
            robot.drive(0.0, 0.0)

    @property
    def _harness(self) -> Harness:
        return self._wiring

    def run(self, duration_s: float) -> Trace:
        """Carry on for this long. Raises if the law fails."""
        harness, out, s = self._wiring, self.engine.block["out"], self.settings
        stepped = out["slot"] != self._ticks_before + harness.journal.written
        if stepped or self.engine.in_loop or self.engine.timers is not harness.estimator.timers:
            raise RtclockError("The engine has been used elsewhere since: make a new Simulation.")
        slots = s.slots(check_number("duration_s", duration_s, 0, _LONGEST_RUN_S, above=True))
        each, names = s.slots(_SAMPLE_S), self.law.state_names if self.law else ()
        estimator = harness.estimator.block.address
        jobs = entry_point(serve_estimates), estimator, entry_point(serve_background)
        commands, state, robot = out["commands"], out["named_state"][: len(names)], self.robot
        rows = np.empty((math.ceil(slots / each), 4 + commands.size + state.size))
        for index, row in enumerate(rows):
            _run_slots(
                harness.block.bytes, robot.block.bytes, min(each, slots - index * each), *jobs
            )
            if out["faults"] & Fault.LAW and harness.compiled_law:
                cause = harness.compiled_law.explain_failure(self.engine.block)
                raise RtclockError(f"At {robot.time_s:.1f} s, {cause}.")
            row[:] = (robot.time_s, *robot.pose, *commands, *state)
        if out["cue_overflows"]:
            warnings.warn(CUE_OVERFLOW, RuntimeWarning, stacklevel=2)
        times_s, poses, sent, named = np.split(rows, [1, 4, 4 + commands.size], axis=1)
        return Trace(times_s[:, 0], poses, sent, dict(zip(names, named.T, strict=True)))

    def news(self) -> list[Output]:
        """The output of each tick at which something happened, up to 6 s back."""
        return self._unread_news()
