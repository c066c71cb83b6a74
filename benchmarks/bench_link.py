"""The rig link's latency in a 1 kHz loop, beside a busy Python thread.

Another process plays the rig, and notes when it reads each action and writes each outcome. So both
figures include the pseudo-terminal's own delay, and neither includes a real wire's.
"""

import multiprocessing
import os
import random
import select
import tempfile
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import numpy as np

import rtclock
from benchmarks.harness import Figure, SkippedError
from firmware_bridge.emulators.terminal import PseudoTerminal
from firmware_bridge.rig.firmware.rig_protocol import Device, Outputs
from firmware_bridge.rig.link import RigLink
from rtclock.engine.state import INPUT_EVENT
from rtclock.events import Command, Event
from rtclock.primitives import libc
from rtclock.runtime.latency import under_load

TICK_S = 0.001
GAP_S = 0.005  # between actions, to gather enough for a 99th percentile
BAUD = 921_600  # so that the link lets them through at that rate
ROUNDS, ROUND_S = 3, 4.0
RIG_PRIORITY = 40
ANSWER_MS = 1000


class _Lever(Outputs):
    pressed = False

    def pulse(self, name: str, size: int, now_ms: int) -> bool:
        self.pressed = True
        return True

    def make_safe(self) -> None:
        self.pressed = False


def _play_rig(path: str, parent: Connection) -> None:
    """Sends its parent, by action number, when the action was read and its outcome written."""
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(RIG_PRIORITY))
    lever, rng = _Lever(), random.Random(0)
    times_ns: dict[int, tuple[int, int]] = {}
    device = Device(lever, ANSWER_MS, ANSWER_MS, bytes_per_s=BAUD // 10)
    with PseudoTerminal(path) as terminal:
        parent.send("ready")
        fds = [terminal.fileno(), parent.fileno()]
        while parent.fileno() not in select.select(fds, [], [], 0.01)[0]:
            data, read_ns = terminal.read(), time.monotonic_ns()
            now_ms, numbers = read_ns // 1_000_000, []
            for line in data.splitlines(keepends=True):
                device.receive(line, now_ms)
                if lever.pressed:
                    lever.pressed = False
                    device.answer(0, now_ms)
                    numbers.append(int(line.split()[-2]))
            if numbers:
                time.sleep(rng.uniform(0, TICK_S))  # Events come at any phase of the tick.
            data, written_ns = device.poll(now_ms), time.monotonic_ns()
            terminal.write(data)
            times_ns |= dict.fromkeys(numbers, (read_ns, written_ns))
    parent.send(times_ns)


def _run_loop(path: str) -> tuple[dict[int, int], dict[int, int]]:
    """By action number: when its tick began, and when the tick that took its outcome did."""
    engine = rtclock.Engine(tick_s=TICK_S, min_gap_s=GAP_S, hold_s=GAP_S, search_budget=10**6)
    with (
        RigLink(path, baud=BAUD) as link,
        rtclock.Loop(engine, link=link, task="fixed-interval", duration_s=ROUND_S) as loop,
        under_load("python"),
    ):
        loop.wait()
    _, stamps, commands = link.commands.read(0, link.commands.written)
    is_action = commands["kind"] == Command.ACTION
    journal, taken_ns = loop.journal, {}
    for entry in journal.read(0, journal.written)[2]:
        events = entry["inputs"]["events"].reshape(-1).view(INPUT_EVENT)
        for event in events[: entry["inputs"]["event_count"]]:
            if event["kind"] == Event.REWARD:
                taken_ns[event["number"]] = entry["began_ns"]
    return dict(zip(commands["number"][is_action], stamps[is_action], strict=True)), taken_ns


def _p99_us() -> tuple[float, float]:
    """From an event's bytes to its tick, and from an action's tick to its bytes."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        rig = context.Process(target=_play_rig, args=(f"{folder}/rig", theirs), daemon=True)
        rig.start()
        ours.recv()
        acted_ns, taken_ns = _run_loop(f"{folder}/rig")
        ours.send("stop")
        rig_ns = ours.recv()
        rig.join()
    assert len(taken_ns) > 0.9 * len(acted_ns) > 100, "too few actions were answered"
    inward = [taken_ns[number] - rig_ns[number][1] for number in taken_ns]
    outward = [rig_ns[number][0] - acted_ns[number] for number in rig_ns]
    return np.percentile(inward, 99) / 1000, np.percentile(outward, 99) / 1000


def run() -> list[Figure]:
    if not libc.AVAILABLE:
        raise SkippedError("the compiled link needs 64-bit Linux")
    ours = [sum(_p99_us()) for _ in range(ROUNDS)]
    work = "Rig link beside a busy thread: p99 event to tick, plus p99 action to port"
    return [Figure(work, ours, "us", must=2e6 * TICK_S)]
