"""A control law steering the simulated robot, as fast as the machine allows."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.control_law import ControlLaw, LawFunction
from rtclock.engine.controls import Controls
from rtclock.engine.engine import Engine
from rtclock.engine.harness import SLOT, work_now
from rtclock.engine.output import CUE_OVERFLOW, Output
from rtclock.engine.state import ENGINE, Fault
from rtclock.errors import InputError, RtclockError, check_number
from rtclock.feed import ScanFeed
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import long_kernel
from rtclock.primitives.memory import header, record_at, view
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.paced import LOOP, PacedHarness, close_slot, open_slot
from rtclock.runtime.timed.pacing import PACING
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
    state: dict[str, NDArray[np.float64]]  # the law's


@long_kernel
def _run_slots(block: Bytes, robot: Bytes, slots: int) -> None:
    loop = header(block, LOOP)
    s, pacing = record_at(loop.slot, SLOT), header(view(loop.pacing), PACING)
    e = record_at(s.call.engine, ENGINE)
    for _ in range(slots):
        now_ns = pacing.deadline_ns
        advance_robot(robot, e.tick_s, now_ns, s.feed, s.sectors)
        served = open_slot(block, now_ns)
        close_slot(block, now_ns)
        if s.call.law:
            steer_robot(robot, e.out.commands[0], e.out.commands[1])
        work_now(s, served)


class Simulation(Controls):
    """A law steering a SimulatedRobot, with the ticks of a Loop but as fast as the machine allows.

    Commands 0 and 1 are shares of 1 m/s ahead and of 1 rad/s to the left. Without a law the robot
    is on autopilot. Without an engine it makes one from the keyword settings, at 100 Hz and with no
    learners. Its wall clock is the robot's. Between runs it takes `set`, `snapshot` and the other
    calls that an Engine and a Loop share.
    """

    def __init__(
        self,
        robot: SimulatedRobot,
        law: ControlLaw | LawFunction | None = None,
        engine: Engine | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(robot, SimulatedRobot):
            raise InputError(f"A Simulation needs a SimulatedRobot first, not {robot!r}.")
        if engine is None:
            settings.setdefault("tick_s", _TICK_S)
            settings.setdefault("learners", [])
            engine, law = Engine(law=law, **settings), None
        elif settings.keys() - {"body"} or not isinstance(engine, Engine):
            raise InputError("A Simulation takes an rtclock.Engine, or else the settings for one.")
        elif settings:
            engine.set_body(settings["body"])
        super().__init__(engine.settings, engine.law_for(law))
        self.engine, self.robot = engine, robot
        feed = ScanFeed(robot.angles_rad, sectors=True, spin=robot.spin)
        engine.lend(self, feed.angles_rad, self.law, spin=feed.spin)
        self.harness = PacedHarness(engine, LoopSettings(), feed, None, self.law)
        self.follows_wall_clock = False
        if engine.follows_wall_clock:
            self.set_clock(robot.time_s)
        if self.law:
            robot.drive(0.0, 0.0)

    def _running_harness(self, what: str) -> PacedHarness:
        engine, harness = self.engine, self.harness
        if what != "snapshot" and (
            engine.borrower is not self or engine.timers is not harness.estimator.timers
        ):
            raise RtclockError("The engine has been used elsewhere since: make a new Simulation.")
        return harness

    def run(self, duration_s: float) -> Trace:
        """Carry on for this long. Raises if the law fails.

        The trace has ten rows a second of `times_s`, the true `poses` as (x_m, y_m, heading_rad),
        the `commands`, and the law's `state` by name.
        """
        harness, out, s = self._running_harness("run"), self.engine.block["out"], self.settings
        slots = s.slots(check_number("duration_s", duration_s, 0, _LONGEST_RUN_S, above=True))
        each, names = s.slots(_SAMPLE_S), [*self.law.state] if self.law else []
        commands, state, robot = out["commands"], out["named_state"][: len(names)], self.robot
        rows = np.empty((math.ceil(slots / each), 4 + commands.size + state.size))
        for index, row in enumerate(rows):
            _run_slots(harness.block.bytes, robot.block.bytes, min(each, slots - index * each))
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
        return self.harness.unread_news()
