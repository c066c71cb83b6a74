"""Compiles kernels ahead of use. Each part fills the cache, so parts can run in other processes."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from rtclock.building.door_map import DoorMap
from rtclock.building.routes import Routes
from rtclock.cadence import Cadence
from rtclock.engine.background import copy_if_idle
from rtclock.engine.engine import Engine
from rtclock.engine.estimator import serve_estimates
from rtclock.engine.parts.acts import serve_acts
from rtclock.engine.parts.cues import serve_cues
from rtclock.engine.parts.timers import serve_timers
from rtclock.engine.parts.trial import serve_trial
from rtclock.engine.parts.zones import serve_zones
from rtclock.engine.tasks import serve_tasks
from rtclock.models.agents.microstimuli import Microstimuli
from rtclock.models.agents.td_learner import TDLearner
from rtclock.models.agents.timing_agent import State, TimingAgent
from rtclock.models.sbf_sinusoidal import SbfSinusoidal
from rtclock.models.schedule.learner import Schedule
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.calibration.evaluation import beats_guess
from rtclock.perception.felt_clock import FeltClock
from rtclock.perception.odometer.odometer import Odometer
from rtclock.perception.recall import recall
from rtclock.primitives.jit import cache_folder, entry_point
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.simulation import Simulation
from rtclock.runtime.sources import SimulatorSource
from rtclock.runtime.timed.thread import TimedThread
from rtclock.scans import Scan
from rtclock.scans import warm_up as warm_up_scans
from rtclock.simulation.robot import SimulatedRobot


def compile_loop() -> None:
    engine = Engine(learners=[], perceives_time=False)
    engine.step()
    for soft in (False, True):
        TimedThread(engine, LoopSettings(soft=soft), None, None, None).compile_threads()
    copy_if_idle(*3 * [engine.background.block.bytes])
    entry_point(recall)
    Cadence().note(1.0)


def compile_parts() -> None:
    """Those of the tick that may be off."""
    parts = serve_trial, serve_acts, serve_cues, serve_zones, serve_timers
    for serve in (*parts, serve_estimates, serve_tasks):
        entry_point(serve)


def compile_simulation() -> None:
    robot = SimulatedRobot()
    with SimulatorSource(robot) as source:
        source.link()
    Simulation(robot, motion=False, perceives_time=False).run(0.001)


def compile_schedule() -> None:
    schedule = Schedule()
    schedule.observe(0.0, True)
    schedule.next_opening(0.0)


def compile_doors() -> None:
    DoorMap().update(Scan(np.ones(1, np.float32), np.zeros(1), 0.0, 0), None)
    Routes(DoorMap(), {0: (0, 0)}).best(0, 0, 0.0)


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
    scans = SimulatedRobot().record(90.0)
    for model in (calibrate(scans), calibrate(scans, method="paper")):
        beats_guess(model, scans)
    for follower in (Odometer(scans.angles_rad), FeltClock(model)):
        follower.update(scans.ranges_m[0])
    warm_up_scans()


def _run_part(part: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    part()


@contextmanager
def compiling_aside(*parts: Callable[[], None], spare_cores: int = 1) -> Iterator[None]:
    """Compile `parts` on all but `spare_cores` while the block runs, and wait for them at its end.

    Without such a core or a cache to share, they are left to compile when first used.
    """
    cores = min(len(parts), (os.cpu_count() or 1) - spare_cores)
    if cores < 1 or cache_folder() is None:
        yield
        return
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        compiling = pool.map_async(_run_part, parts, chunksize=1)
        yield
        compiling.get()
