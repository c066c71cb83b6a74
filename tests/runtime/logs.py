"""Logs of simulated runs, made faster than real time, and ways to alter them."""

import time
from contextlib import contextmanager
from io import FileIO

import rtclock
from rtclock.recordings.mcap import Label, read_messages
from rtclock.runtime.log.format import Outgoing
from rtclock.runtime.log.recorder import Recorder
from rtclock.runtime.log.writer import PartWriter
from rtclock.runtime.services import Warnings
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.thread import TimedThread

ZONES = {"door": rtclock.Zone(-10, 10, near_m=1.5, far_m=2.5, settle_s=0.3, cue=0)}


class RecordedSimulation(rtclock.Simulation):
    def record(self, duration_s):
        for _ in range(round(duration_s / 0.5)):
            self.run(0.5)
            self.recorder.write()


@contextmanager
def recording(path, robot=None, law=None, engine=None, **settings):
    simulation = RecordedSimulation(robot or rtclock.SimulatedRobot(), law, engine)
    wiring = simulation.engine, LoopSettings(**settings), simulation.harness.feed, None
    simulation.harness = thread = TimedThread(*wiring, simulation.law)
    thread.pacing["deadline_ns"] = time.monotonic_ns() + 10**8
    simulation.set_clock(1000.0)
    simulation.recorder = Recorder(str(path), thread, Warnings())
    try:
        yield simulation
    finally:
        simulation.recorder.close()


def at_a_door(beams=90, period_s=6):
    room = [(0, 0, 6, 0), (0, 2, 6, 2), (0, 0, 0, 2), (6, 0, 6, 2)]
    door = rtclock.Door(3, 0, 3, 2, period_s=period_s, open_s=2)
    return rtclock.SimulatedRobot(0, beams, people=0, walls=room, doors=[door], start=(1, 1, 0))


@rtclock.control_law(state={"openings": 0, "was_open": 0}, params={"sway": 0.01}, keep=["openings"])
def doorkeeper(robot):
    """Counts openings, and rewards the cue agent for acting while the door is open."""
    door, state = robot.zones.door, robot.state
    state.openings += door.open and not state.was_open
    state.was_open = door.open
    robot.commands[1] = robot.params.sway * (robot.clearance(0.3) - 3)
    if robot.now.cue_action:
        robot.push_reward(1.0 if door.open else 0.0)


def door_engine(model=None, **settings):
    settings = {"learners": ["cue"], "tick_s": 0.01, "zones": ZONES} | settings
    return rtclock.Engine(model, **settings)


def messages_of(path):
    return [Outgoing(each.log_time, each.topic, each.data) for each in read_messages(path)]


def write_log(path, messages):
    writer = PartWriter(Label("0" * 32, 1))
    with FileIO(path, "w") as file:
        writer.append(file, writer.chunk(messages))
        writer.finish(file)
    return path


def altered(messages, target, topic, change):
    changed = [m._replace(data=change(m.data)) if m.topic == topic else m for m in messages]
    return write_log(target, changed)
