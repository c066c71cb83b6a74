"""What a control law is given. docs/laws.md describes it."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload_method
from numpy.typing import NDArray

from rtclock.engine.parts.lane import AHEAD, free_circle, free_lane
from rtclock.engine.parts.sight import UNKNOWN_M
from rtclock.engine.state import MAX_CUES, MAX_EVENTS, MAX_INTERVALS, MAX_REWARD, EngineEvent
from rtclock.events import Event
from rtclock.perception.zones import in_sector
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import view
from rtclock.primitives.pipeline import HelperCompiler

_LEAN = {"pipeline_class": HelperCompiler, "no_cfunc_wrapper": True}


@helper
def _width_m(sight: Record, given_m: float) -> float:
    width_m = given_m or 2.0 * sight.outline.half_width_m
    if not width_m > 0:
        raise ValueError("clearance needs the robot's width, or a body")
    return width_m


@helper
def _ask(asks: Record, kind: int, channel: int, number: int, value: float) -> None:
    if not 0 <= asks.count < MAX_EVENTS:
        raise ValueError("a law may ask for at most 8 things in one tick")
    asks.kinds[asks.count], asks.channels[asks.count] = kind, channel
    asks.numbers[asks.count], asks.values[asks.count] = number, value
    asks.count += 1


@helper
def _timer(index: int) -> int:
    if not 0 <= index < MAX_INTERVALS:
        raise IndexError("there is no such interval")
    return 1 + index


class Robot(NamedTuple):
    """Its methods work only inside a law, where they are compiled."""

    scan_m: NDArray[np.float32]
    angles_rad: NDArray[np.float64]
    ages_s: NDArray[np.float32]
    now: Record
    motion: Record
    zones: Record
    state: Any
    params: Record
    commands: NDArray[np.float64]
    sight: Record  # These three are for the methods.
    lane: Record
    asks: Record

    def nearest(self, from_rad: float, to_rad: float) -> float:
        """The range of the nearest obstacle in a sector, or 0 if part of the sector is unknown."""
        sure_m, angles_rad = view(self.sight.sure_m), self.angles_rad
        width_rad = to_rad - from_rad if to_rad >= from_rad else to_rad - from_rad + math.tau
        nearest_m, beams = math.inf, 0
        for beam in range(angles_rad.size):
            if in_sector(angles_rad[beam], from_rad, width_rad):
                nearest_m, beams = min(nearest_m, sure_m[beam]), beams + 1
        covered = (beams + 2) * self.sight.spacing_rad >= min(width_rad, math.tau)
        return nearest_m if beams and covered else UNKNOWN_M

    def clearance(self, width_m: float = 0.0) -> float:
        """How far a lane of this width is free ahead, or 0 if that is unknown.

        With a body it is measured from the body's front, and the width defaults to the body's.
        """
        width_m = _width_m(self.sight, width_m)
        free_m = free_lane(self.sight, self.angles_rad.size, width_m, AHEAD)
        if free_m < self.lane.free_m:
            self.lane.free_m, self.lane.width_m = free_m, width_m
        return free_m

    def clearance_behind(self, width_m: float = 0.0) -> float:
        """The same for reversing."""
        return free_lane(self.sight, self.angles_rad.size, _width_m(self.sight, width_m), -AHEAD)

    def clearance_turning(self) -> float:
        """The room left round the body when it turns on the spot. The sensor must see all round."""
        return free_circle(self.sight, self.angles_rad.size)

    def start_interval(self, index: int = 0) -> None:
        _ask(self.asks, EngineEvent.START_INTERVAL.value, _timer(index), 0, 0.0)

    def read_interval(self, index: int = 0) -> None:
        _ask(self.asks, EngineEvent.READ_INTERVAL.value, _timer(index), 0, 0.0)

    def push_tone(self, number: int = 0) -> None:
        _ask(self.asks, Event.TONE.value, 0, number, 0.0)

    def push_cue(self, cue: int = 0, on: bool = True) -> None:
        if not 0 <= cue < MAX_CUES:
            raise IndexError("cues are numbered from 0 to 7")
        _ask(self.asks, Event.CUE.value, cue, 0, 1.0 if on else 0.0)

    def push_reward(self, value: float = 1.0, answers: int = 0) -> None:
        if not abs(value) <= MAX_REWARD:
            raise ValueError("a reward must be a number, of at most a million")
        _ask(self.asks, Event.REWARD.value, 0, answers, 1.0 * value)

    def in_view(self, zone: Record, seen: bool = True) -> None:
        _ask(self.asks, EngineEvent.ZONE_IN_VIEW.value, zone.index, 0, 1.0 if seen else 0.0)

    def observe(self, zone: Record, is_open: bool) -> None:
        _ask(self.asks, EngineEvent.ZONE_OBSERVED.value, zone.index, 0, 1.0 if is_open else 0.0)


def _offer_to_laws(method: Callable[..., Any]) -> None:
    @overload_method(types.NamedTuple, method.__name__, strict=False, jit_options=_LEAN)
    @wraps(method)  # Numba reads the signature.
    def choose(robot: Any, *arguments: Any, **keywords: Any) -> Any:
        return method if robot.instance_class is Robot else None


for _name, _method in vars(Robot).items():
    if not _name.startswith("_") and callable(_method):
        _offer_to_laws(_method)
