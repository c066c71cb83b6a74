"""Plays scenes to a control law through the real tick, and times the law's steps."""

import math
import time
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.control_law import CompiledLaw, ControlLaw
from rtclock.engine.engine import Engine
from rtclock.engine.harness import Harness
from rtclock.engine.state import (
    INPUT_EVENT,
    MAX_EVENTS,
    MAX_ZONES,
    NO_SCAN,
    EngineEvent,
    Fault,
    unknown_report,
)
from rtclock.errors import InputError
from rtclock.events import Event
from rtclock.feed import SECTOR, SECTOR_BEAMS
from rtclock.perception.recall import build_recall, recall
from rtclock.perception.zones import Zone
from rtclock.primitives.jit import compiled, entry_point, kernel
from rtclock.primitives.memory import call_address
from rtclock.testing.scene import SECTORS, Scene, beam_angles_rad

_TURN_S = 0.1
_EPOCH_S = 1.8e9
_REPEATS = 7
_RECENT_TURNS = 3
_EVENTS: dict[str, tuple[int, int, float]] = {
    "tone": (Event.TONE, 0, 0.0),
    "reward": (Event.REWARD, 0, 1.0),
    "cue on": (Event.CUE, 0, 1.0),
    "cue off": (Event.CUE, 0, 0.0),
}


@kernel
def _call(function: int, argument: int) -> int:
    return call_address(function, argument)


def _compile_with_its_zones(law: ControlLaw) -> tuple[CompiledLaw, list[str]]:
    """Each name that the compiler misses is tried as a zone's."""
    zones: list[str] = []
    while True:
        try:
            return law.compile(zones), zones
        except InputError as error:
            if not isinstance(error.__context__, KeyError) or len(zones) == MAX_ZONES:
                raise
            if (name := error.__context__.args[0]) in zones:
                law.compile(zones[:-1])  # It is no zone, and this raises without calling it one.
            zones.append(name)


class Stage:
    """Its sensor sees all round, ten times a second, and sends each turn in sectors."""

    def __init__(self, law: ControlLaw, tick_s: float, beams: int, **settings: Any) -> None:
        self.law, self.zones = _compile_with_its_zones(law)
        self.engine = Engine(
            tick_s=tick_s,
            learners=["agent", "period", "cue"],
            zones=dict.fromkeys(self.zones, Zone()),
            motion=False,
            **settings,
        )
        self.tick_s, self.angles_rad = tick_s, beam_angles_rad(beams)
        self.turn_ticks = self.engine.settings.slots(_TURN_S)
        self.engine.lend(self, self.angles_rad, law)
        self.harness = Harness(self.engine, law=law)
        self.harness.slot["inputs_given"] = True
        self.block = block = self.engine.block
        self.out, self._inputs = block["out"], block["inputs"]
        block["epoch_s"] = _EPOCH_S
        self.commands: NDArray[np.float64] = self.out["commands"]
        self._fresh, self._twin = block.bytes.copy(), block.over(block.bytes.copy())
        self._call = compiled(_call, "(int64, int64)")
        # Without the GIL, so that another thread can notice a law that never returns.
        self._tick = self.harness.stepper(keep_gil=False)
        self.ticks = self.worst_step_ns = 0  # of all histories
        self.restart()

    def restart(self) -> None:
        self.block.bytes[:] = self._fresh
        self._turns = self._slowest_tick_ns = 0
        self._recall = build_recall(self.angles_rad)
        self.recent_m = np.full((_RECENT_TURNS, self.angles_rad.size), np.nan)  # oldest first

    @property
    def hole_ticks(self) -> float:
        return self.block.children["safety"]["limit_slots"]

    def _recall_scan(self) -> None:
        """As a loop's worker would. The scenes stand still, whatever motion the law is told."""
        block, report = self._recall, self._inputs["report"]
        block["scan_m"] = self.block["scan_m"][: self.angles_rad.size]
        block["outline"] = self.block.children["sight"]["outline"]
        self._call(entry_point(recall), block.address)
        report["verdicts"], report["recalled_slot"] = block["verdicts"], self.out["slot"]

    def play(self, scene: Scene) -> Iterator[int]:
        """Yields after each tick, with their count. Raises if the law fails or is too slow."""
        tick, clock_ns = self._tick, time.thread_time_ns
        faults, period_ns, count = self.out["faults"], self.tick_s * 1e9, 0
        for has_inputs in self._inputs_of(scene):
            commands, state = self.commands.copy(), self.out["named_state"].copy()
            began_ns = clock_ns()
            tick()
            tick_ns = clock_ns() - began_ns
            self.ticks, count = self.ticks + 1, count + 1
            if faults:
                if faults & Fault.LAW:
                    self.fail(self.law.explain_failure(self.block))
            elif tick_ns > min(self._slowest_tick_ns, period_ns):
                self._slowest_tick_ns = tick_ns
                self._time_again(commands, state)
            if has_inputs:
                inputs = self._inputs
                if inputs["scan_index"] != NO_SCAN:
                    self._recall_scan()
                inputs["scan_index"] = NO_SCAN
                inputs["sector_count"] = inputs["event_count"] = 0
            yield count

    def fail(self, cause: str) -> None:
        raise AssertionError(f"At {self.out['time_s']:.3f} s, {cause.removesuffix('.')}.")

    def _time_again(self, commands: np.ndarray, state: np.ndarray) -> None:
        """The law's latest step alone: the least CPU time of repeats, which noise cannot lower."""
        part = self._twin.children["law"]
        times_ns: list[int] = []
        self._twin.bytes[:] = self.block.bytes
        for _ in range(_REPEATS):
            part.bytes[:] = self.block.children["law"].bytes
            part["now"]["commands"], part["now"]["named_state"] = commands, state
            part["asks"]["count"] = 0
            address, began_ns = self._twin.address, time.thread_time_ns()
            self._call(self.law.address, address)
            times_ns.append(time.thread_time_ns() - began_ns)
            if times_ns[-1] <= min(self.worst_step_ns, self.tick_s * 1e9):
                return
        self.worst_step_ns = max(self.worst_step_ns, step_ns := min(times_ns))
        if step_ns > self.tick_s * 1e9:
            self.fail(
                f"a step of the control law {self.law.name} took {step_ns / 1e6:.3g} ms, and the "
                f"period is {self.tick_s * 1e3:.3g} ms"
            )

    def _inputs_of(self, scene: Scene) -> Iterator[bool]:
        """Writes each tick's inputs, and yields whether it had any."""
        self.harness.call["elapsed"] = 1 + math.ceil(scene.overrun_s / self.tick_s)
        self._show_results(scene)
        events = [_EVENTS[name] for name in scene.events]
        beams = self.angles_rad.size
        ticks = (np.arange(beams) * SECTORS // beams + 1) * (self.turn_ticks - 1) // SECTORS
        due = {tick: np.flatnonzero(ticks == tick) for tick in np.unique(ticks).tolist()}
        for _ in range(scene.turns):
            scan_m = scene.scan_m(self.angles_rad, self._turns)
            self._move(scene)
            for zone, is_open in zip(range(len(self.zones)), cycle(scene.zones_open)):
                if is_open is not None:
                    events.append((EngineEvent.ZONE_OBSERVED, zone, float(is_open)))
            for index in range(self.turn_ticks):
                has_inputs = index in (0, self.turn_ticks - 1) or index in due or bool(events)
                if events:
                    self._send_events(events[:MAX_EVENTS])
                    del events[:MAX_EVENTS]
                if index in due and scene.mishap not in ("no sectors", "no packets"):
                    self._send_sectors(scan_m, due[index])
                if index == self.turn_ticks - 1 and scene.mishap != "no packets":
                    self.block["scan_m"][:beams], self._inputs["scan_index"] = scan_m, self._turns
                yield has_inputs
            self._turns += 1
            self.recent_m = np.roll(self.recent_m, -1, axis=0)
            self.recent_m[-1] = np.nan if scene.mishap == "no packets" else scan_m

    def _send_events(self, events: list[tuple[int, int, float]]) -> None:
        slots = self._inputs["events"].reshape(-1).view(INPUT_EVENT)
        slots[: len(events)] = [(kind, at, 0, value, 0, 0, 0) for kind, at, value in events]
        self._inputs["event_count"] = len(events)

    def _send_sectors(self, scan_m: NDArray[np.float32], beams: NDArray[np.int64]) -> None:
        sectors, firsts = self.block["sectors"].reshape(-1).view(SECTOR), beams[::SECTOR_BEAMS]
        for sector, first in zip(sectors, firsts, strict=False):
            count = min(SECTOR_BEAMS, beams[-1] + 1 - first)
            sector["first"], sector["count"] = first, count
            sector["ranges_m"][:count] = scan_m[first : first + count]
        self._inputs["sector_count"] = firsts.size

    def _show_results(self, scene: Scene) -> None:
        """What the workers beside the tick would report, which the scene says outright."""
        report, unknown, out = self._inputs["report"], unknown_report(), self.out
        report["pace"] = math.nan if scene.pace is None else scene.pace
        report["forecasts"] = unknown["forecasts"]
        if scene.forecast:
            probability, wait_s = scene.forecast
            report["forecasts"][:, 0] = probability
            if wait_s is not None:
                at_s = _EPOCH_S + out["time_s"] + wait_s
                report["forecasts"][:, 1:] = at_s, at_s - wait_s / 10, at_s + 1, at_s, wait_s + 30
        seconds = math.nan if scene.estimate_s is None else scene.estimate_s
        estimate = seconds, seconds / 2, seconds * 2, float(seconds > 0)
        out["seconds"], out["low"], out["high"], out["informative"] = estimate
        out["intervals"] = estimate if scene.estimate_s is not None else math.nan

    def _move(self, scene: Scene) -> None:
        motion, turn_s = self._inputs["report"]["motion"], self.turn_ticks * self.tick_s
        forward, left, turn = scene.velocity or (0.0, 0.0, 0.0)
        heading_rad = motion["heading_rad"].item()
        step_m = complex(forward, left) * np.exp(1j * heading_rad) * turn_s
        pose = motion["x_m"] + step_m.real, motion["y_m"] + step_m.imag, heading_rad + turn * turn_s
        quality, variance = (0.9, 1e-4) if scene.velocity else (0.0, math.inf)
        motion[()] = (*pose, forward, left, turn, quality, variance, variance, variance)
