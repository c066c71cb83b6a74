"""A law in a loop on a fake clock, a wall that appears ahead, and all that can go wrong meanwhile.

Each source plays a `Story`, and ticks the loop between its own deliveries.
"""

import math
import re
import runpy
from functools import cache
from itertools import accumulate
from pathlib import Path

import numpy as np

import rtclock
from firmware_bridge import decoder
from firmware_bridge.lidar.station import Station
from rtclock.engine.background import serve_background
from rtclock.events import Command
from rtclock.feed import ScanFeed
from rtclock.primitives.ring import RingReader
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.paced import PacedHarness, run_slot
from rtclock.runtime.timed.worker import Worker
from rtclock.scans import full_circle
from rtclock.testing.lidar import sensor_for
from rtclock.testing.lockstep import RingLink

ROOT = Path(__file__).parents[2]
TICK_S, TICK_NS, TURN_S, WALL_M = 0.01, 10_000_000, 0.1, 0.3
ANGLES_RAD = full_circle(360)
SENSOR_TROUBLES = ("lossy", "nan", "dark", "zero", "mixed", "blind", "all nan", "frozen")
TROUBLES = (*SENSOR_TROUBLES, "gap", "unplugged", "restart", "overrun", "none")


@cache
def example(name):
    """A law as users find it."""
    if name == "creep":
        code, names = (
            re.search(r"(?s)```python\n(.*?)\nsimulation =", (ROOT / "docs/drive.md").read_text())[
                1
            ],
            {},
        )
        exec(code, names)
    else:
        file = {"follow_wall": "wall_follower.py", "head_for": "deliveries.py"}[name]
        names = runpy.run_path(ROOT / "examples" / file)
    return names[name]


class Story:
    """Spells of (trouble, seconds), before and after the wall appears."""

    def __init__(self, before, after, seed=0):
        spells = [("none", 1.0), *before, *after]
        ends_s = list(accumulate(seconds for _, seconds in spells))
        self.troubles = [name for name, seconds in spells for _ in range(round(seconds / TICK_S))]
        self.wall_s, self.end_s = ends_s[len(before)], ends_s[-1]
        self.random, self._latest_m = np.random.default_rng(seed), None

    def trouble(self, time_s):
        return self.troubles[min(round(time_s / TICK_S), len(self.troubles) - 1)]

    def ailment(self, time_s):
        """The sensor's trouble. It begins during other troubles before it, so that they overlap."""
        later = self.troubles[round(time_s / TICK_S) :]
        return next((each for each in later if each in (*SENSOR_TROUBLES, "none")), "none")

    def room(self, angles_rad, time_s):
        """What a sensor reports, before anything is lost on the way."""
        if self.ailment(time_s) != "frozen":
            ranges_m = np.full(angles_rad.size, self.random.uniform(2.9, 3.1))
            if time_s >= self.wall_s:
                ahead = np.cos(angles_rad) > 0.6
                ranges_m[ahead] = WALL_M / np.cos(angles_rad[ahead])
            self._latest_m = self.spoil(ranges_m, angles_rad, time_s)
        return self._latest_m

    def spoil(self, ranges_m, angles_rad, time_s):
        trouble, ahead = self.ailment(time_s), np.cos(angles_rad) > 0.5
        codes = {"nan": math.nan, "dark": math.inf, "zero": 0.0}
        if trouble in codes:
            return np.where(ahead, codes[trouble], ranges_m)
        if trouble == "mixed":
            return np.where(ahead, self.random.choice([*codes.values()], ahead.size), ranges_m)
        if trouble == "lossy":
            packets = (angles_rad % math.tau * 6).astype(int)
            return np.where(self.random.random(40)[packets] < 0.6, math.nan, ranges_m)
        everywhere = {"blind": math.inf, "all nan": math.nan}
        return np.full(ahead.size, everywhere[trouble]) if trouble in everywhere else ranges_m

    def delivers(self, time_s):
        return self.trouble(time_s) not in ("gap", "unplugged")

    def scans(self):
        """Each is delivered a turn after it was measured."""
        for time_s in np.arange(0, self.end_s, TURN_S):
            ranges_m = self.room(ANGLES_RAD, time_s)
            if self.delivers(time_s + TURN_S):
                yield time_s + TURN_S, ranges_m


class Drive:
    """Keeps the outputs that the link was last told, for each tick."""

    def __init__(self, law, story=None, **settings):
        self.engine = rtclock.Engine(tick_s=TICK_S, learners=[], motion=False, **settings)
        self.law, self.story, self.slot, self.starts = law, story, 0, 0
        self.outputs, self.history = [0.0] * 8, []

    def start(self, feed):
        if self.starts:
            self.engine.take_back()
        self.feed, link, self.outputs = feed, RingLink(), [0.0] * 8
        self.engine.lend(self, feed.angles_rad, self.law)
        self.harness = PacedHarness(self.engine, LoopSettings(), feed, link, self.law)
        self.harness.skip_the_past()
        self.worker = Worker("following", serve_background)
        self.worker.start(self.engine.background.block.address)
        self.worker.stop()  # From here on it works only when it is called.
        self.harness.pacing["deadline_ns"] = (self.slot + 1) * TICK_NS
        self.commands, self.starts = RingReader(link.commands), self.starts + 1
        return self

    def until(self, time_s):
        """Run the slots that are due before this time."""
        while (self.slot + 1) * TICK_S < time_s - 1e-9:
            trouble = self.story.trouble((self.slot + 1) * TICK_S) if self.story else None
            if trouble == "restart" and self.story.trouble(self.slot * TICK_S) != trouble:
                self.start(self.feed)
            self.slot += 1
            if self.story:
                self.feed.disconnected[0] = trouble == "unplugged"
            if trouble != "overrun":
                self._tick(self.slot * TICK_NS)

    def _tick(self, now_ns):
        run_slot(self.harness.block, now_ns, lambda: now_ns)
        self.worker.work_now()
        for kind, channel, _, value in self.commands.drain()[1].tolist():
            if kind == Command.SAFE:
                self.outputs = [0.0] * 8
            elif kind == Command.OUTPUT:
                self.outputs[channel] = value
        self.history.append(
            (now_ns / 1e9, *self.outputs[:2], self.engine.block["out"]["faults"].item())
        )

    def show(self, ranges_m, scans=1, gap_s=TURN_S):
        """Each scan, a little changed as by noise, and then the gap."""
        for _ in range(scans):
            self.feed.write(0, np.asarray(ranges_m) * (1 + 1e-5 * (self.feed.written % 5)))
            self.until((self.slot + 1) * TICK_S + gap_s)
        return self

    def driving_s(self, after_s=0.0, output=0):
        """The times of the ticks at which it was told to go ahead."""
        return [row[0] for row in self.history if row[0] > after_s and row[1 + output] > 0]


def play_rows(story, drive):
    drive.start(ScanFeed(ANGLES_RAD))
    for time_s, ranges_m in story.scans():
        drive.until(time_s)
        drive.feed.write(0, ranges_m)
    return TURN_S


class _Clock:
    def __init__(self, drive):
        self.drive, self.time_s = drive, TURN_S

    def now_ns(self):
        return round(self.time_s * 1e9)

    def wait(self, stop, duration_s):
        self.time_s += duration_s
        self.drive.until(self.time_s)
        return False


def play_pushed(story, drive):
    source = rtclock.PushedSource(180, clock=_Clock(drive))
    drive.start(source.feed)
    for time_s, ranges_m in story.scans():
        drive.until(time_s)
        source.push(np.where(np.isinf(ranges_m), 65.535, ranges_m), ANGLES_RAD, no_return=65.535)
    return TURN_S


def play_recording(story, drive):
    recording = rtclock.Recording(*zip(*story.scans(), strict=True), ANGLES_RAD)
    source = rtclock.RecordingSource(recording, clock=_Clock(drive))
    drive.start(source.feed)
    source._play()  # Its thread's work, done here so that its waits tick the loop.
    return TURN_S


def play_simulator(story, drive):
    """The wall is a door that closes."""
    walls = [(0, 0, 6, 0), (0, 6, 6, 6), (0, 0, 0, 6), (6, 0, 6, 6)]
    door = rtclock.Door(3 + WALL_M, 2.6, 3 + WALL_M, 3.4, period_s=1000, open_s=story.wall_s)
    robot = rtclock.SimulatedRobot(
        people=0, robot_speed_m_s=0, walls=walls, doors=[door], start=(3, 3, 0)
    )
    measured, feed = (ScanFeed(ANGLES_RAD, sectors=True) for _ in range(2))
    scans, sectors, latest_m = RingReader(measured), RingReader(measured.sectors), np.zeros(360)
    drive.start(feed)
    for time_s in np.arange(0.02, story.end_s, 0.02):
        drive.until(time_s)
        robot.advance(0.02, measured)
        for first, count, ranges_m in sectors.drain()[1].tolist():
            beams = (first + np.arange(count)) % 360
            if story.ailment(time_s) != "frozen":
                latest_m[beams] = story.spoil(ranges_m[:count], ANGLES_RAD[beams], time_s)
            if story.delivers(time_s):
                feed.sectors.write(0, (first, count, np.resize(latest_m[beams], 30)))
        if len(scans.drain()[1]) and story.delivers(time_s):
            feed.write(0, latest_m)
    return TURN_S


def play_serial(name, story, drive, flip_rate=0.0):
    sensor = sensor_for(name, lambda angles_rad: story.room(angles_rad, sensor.time_s))
    station = Station(decoder(name), 360)
    drive.start(station.feed)
    for time_s in np.arange(TICK_S, story.end_s, TICK_S):
        drive.until(time_s)
        data, trouble = np.frombuffer(sensor.capture(TICK_S), np.uint8), story.trouble(time_s)
        if flip_rate:
            data = data ^ (story.random.random(data.size) < flip_rate).astype(np.uint8) << 3
        if story.delivers(time_s) and not (trouble == "lossy" and story.random.random() < 0.3):
            station.receive(data.tobytes(), round(time_s * 1e9))
    return 1 / sensor.turn_hz
