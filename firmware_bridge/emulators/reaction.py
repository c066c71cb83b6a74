"""From the LD06 packet that shows an obstacle to the command that answers it.

Another process plays the sensor, a packet at a time, and the rig. Every seventh packet shows
something nearer than any before, and the rule commands the nearest range, so that each command
tells which packets it has seen. The figures include pseudo-terminals' delay, but no wire's.
"""

import multiprocessing
import os
import select
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.lidar.device import Lidar
from firmware_bridge.lidar.protocols.ldrobot import with_crc
from firmware_bridge.rig.firmware.rig_protocol import Device, Outputs
from firmware_bridge.rig.link import RigLink
from rtclock.engine.control_law import ControlLaw
from rtclock.engine.engine import Engine
from rtclock.engine.robot import Robot
from rtclock.events import Command
from rtclock.primitives.ring import RingReader
from rtclock.runtime.latency import simulator_model, under_load
from rtclock.runtime.loop import Loop
from rtclock.runtime.timing import Delays

MAX_OBSTACLES, _PACKETS_APART = 300, 7
_PACKET_NS, _PACKET_CENTIDEG = 2_666_667, 960
WALL_MM, STEP_MM, _FULL_SCALE_M = 9000, 20, 10.0
OBSTACLES_PER_S = 1e9 / _PACKET_NS / _PACKETS_APART
_LEAD_IN_S, _LEAD_OUT_S = 1.0, 0.4
_PRIORITY, _ANSWER_MS = 40, 1000

Changes = list[tuple[int, float]]  # When a command was given, and the metres that it stands for.


class Reaction(NamedTuple):
    to_command: Delays  # the start of the tick that gives it
    to_rig: Delays
    reader_cpu_share: float


def _packet(index: int, range_mm: int) -> bytes:
    first, stamp_ms = index * _PACKET_CENTIDEG, index * _PACKET_NS // 10**6 % 30_000
    body = b"T," + struct.pack("<HH", 3600, first % 36_000) + struct.pack("<HB", range_mm, 220) * 12
    body += struct.pack("<HH", (first + _PACKET_CENTIDEG * 11 // 12) % 36_000, stamp_ms)
    return with_crc(body)


class _Drive(Outputs):
    def __init__(self) -> None:
        self.changes: Changes = []

    def drive(self, channel: int, value: int) -> None:
        if channel == 0:
            self.changes.append((time.monotonic_ns(), value * _FULL_SCALE_M / 1000))

    def make_safe(self) -> None:
        pass


def _play(folder: str, obstacles: int, parent: Connection) -> None:
    """Shows the obstacles once told to. Sends back when it wrote each, and what the rig drove."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_PRIORITY))
    drive = _Drive()
    shown: Changes = []
    device = Device(drive, _ANSWER_MS, _ANSWER_MS)
    with PseudoTerminal(f"{folder}/lidar") as lidar, PseudoTerminal(f"{folder}/rig") as rig:
        parent.send("ready")
        began_ns, index = time.monotonic_ns(), 0
        while len(shown) < obstacles or time.monotonic_ns() < shown[-1][0] + _LEAD_OUT_S * 1e9:
            showing = index % _PACKETS_APART == 0 and len(shown) < obstacles and parent.poll()
            range_mm = WALL_MM - STEP_MM * (len(shown) + 1) if showing else WALL_MM + index % 7
            packet, index = _packet(index, range_mm), index + 1
            while (left_ns := began_ns + index * _PACKET_NS - time.monotonic_ns()) > 0:
                select.select([rig], [], [], left_ns / 1e9)
                now_ms = time.monotonic_ns() // 10**6
                device.receive(rig.read(), now_ms)
                rig.write(device.poll(now_ms))
            if showing:
                shown.append((time.monotonic_ns(), range_mm / 1000))
            lidar.write(packet)
        parent.send((shown, drive.changes))
        time.sleep(60)  # The ports stay until the host has left them, and ends this process.


@contextmanager
def obstacle_course(obstacles: int) -> Iterator[tuple[str, Connection]]:
    """A folder with the ports `lidar` and `rig`, and the line on which to say "show"."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        child = context.Process(target=_play, args=(folder, obstacles, theirs), daemon=True)
        child.start()
        try:
            ours.recv()
            yield folder, ours
        finally:
            child.terminate()
            child.join()


def delays(shown: Changes, changes: Changes) -> Delays:
    times_ns, commanded_m = np.array([each for each in changes if each[1] > 0]).reshape(-1, 2).T
    answered_ns = [
        times_ns[commanded_m < range_m + STEP_MM / 2000].min(initial=np.inf) - written_ns
        for written_ns, range_m in shown
    ]
    return Delays.of(answered_ns)


def _nearest(robot: Robot) -> None:
    nearest_m = _FULL_SCALE_M
    for range_m in robot.scan_m:
        if 0 < range_m < nearest_m:
            nearest_m = range_m
    robot.commands[0] = nearest_m / _FULL_SCALE_M


_LAW = ControlLaw(_nearest)


def measure_reaction(
    period_s: float, obstacles: int, loads: tuple[str, ...] = (), **settings: Any
) -> Reaction:
    """`settings` are a Loop's."""
    changes: Changes = []
    engine = Engine(simulator_model(), tick_s=period_s)
    with (
        obstacle_course(min(obstacles, MAX_OBSTACLES)) as (folder, world),
        Lidar("ld06", f"{folder}/lidar") as lidar,
        RigLink(f"{folder}/rig") as link,
        Loop(engine, lidar, link, _LAW, **settings),
        under_load(*loads),
    ):
        time.sleep(_LEAD_IN_S)
        commands, clock = RingReader(link.commands), lidar.cpu_clock()
        cpu_s, began_s = time.clock_gettime(clock), time.monotonic()
        world.send("show")
        while not world.poll(0.1):
            for stamp_ns, command in zip(*commands.drain(), strict=True):
                if command["kind"] == Command.OUTPUT and command["channel"] == 0:
                    changes.append((stamp_ns, command["value"] * _FULL_SCALE_M))
        cpu_share = (time.clock_gettime(clock) - cpu_s) / (time.monotonic() - began_s)
        shown, driven = world.recv()
    return Reaction(delays(shown, changes), delays(shown, driven), cpu_share)
