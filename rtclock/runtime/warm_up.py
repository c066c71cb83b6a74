"""Compiles kernels ahead of use. Each part fills the cache, so parts can run in other processes."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rtclock.engine.background_kernel import copy_if_idle
from rtclock.engine.engine import Engine
from rtclock.models.agents.microstimuli import Microstimuli
from rtclock.models.agents.td_learner import TDLearner
from rtclock.models.agents.timing_agent import State, TimingAgent
from rtclock.models.sbf_sinusoidal import SbfSinusoidal
from rtclock.models.schedule.learner import Schedule
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.calibration.evaluation import beats_guess
from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.odometer.odometer import Odometer
from rtclock.primitives.jit import cache_folder
from rtclock.recordings.text import Dialect, Table
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.simulation import Simulation
from rtclock.runtime.sources import SimulatorSource
from rtclock.runtime.timed.thread import TimedThread
from rtclock.scans import warm_up as warm_up_scans
from rtclock.simulation.robot import SimulatedRobot


def compile_loop(soft: bool = False) -> None:
    engine = Engine()
    engine.step()
    TimedThread(engine, LoopSettings(soft=soft), None, None, None).compile()
    engine.background.work_now(engine.block)
    copy_if_idle(*3 * [engine.background.block.bytes])


def compile_simulation() -> None:
    robot = SimulatedRobot()
    with SimulatorSource(robot):
        pass
    Simulation(robot, engine=Engine(motion=False)).run(0.001)


def compile_schedule() -> None:
    schedule = Schedule()
    schedule.observe(0.0, True)
    schedule.next_opening(0.0)


def compile_learners() -> None:
    """What the learners' own classes call, beyond what the tick does."""
    agent, stimuli, sinusoidal = TimingAgent(), Microstimuli(), SbfSinusoidal(2)
    agent.start()
    agent.step(0.0, State.TONE)
    agent.end(0.0)
    TDLearner(stimuli.size).start(stimuli.step())
    sinusoidal.step()
    sinusoidal.run(1)


def compile_perception() -> None:
    Table(b"1", Dialect())
    scans = SimulatedRobot().record(90.0)
    for model in (calibrate(scans), calibrate(scans, method="paper")):
        beats_guess(model, scans)
    for follower in (Odometer(scans.angles_rad), FeltClock(model)):
        follower.update(scans.ranges_m[0])
    warm_up_scans()


def _run_parts(parts: Sequence[Callable[[], None]]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    for part in parts:
        part()


@contextmanager
def compiling_aside(*parts: Callable[[], None]) -> Iterator[None]:
    """Compile `parts` on another core while the block runs, and wait for them at its end.

    Without a second core or a cache to share, they are left to compile when first used.
    """
    if (os.cpu_count() or 1) < 2 or cache_folder() is None:
        yield
        return
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_run_parts, args=(parts,), daemon=True)
    process.start()
    try:
        yield
        process.join()
    finally:
        process.terminate()
