"""What a control law is given. docs/drive.md shows it in use."""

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
    """What a control law is given on each tick. Its methods work only inside a law.

    - `commands`: eight outputs from -1 to 1, kept from tick to tick. 0 must be safe.
    - `state.NAME`, `params.NAME`: the law's own numbers, and those that Python sets.
    - `scan_m`, `angles_rad`, `ages_s`: each beam's range, its direction from -pi to pi, and the
      time since it was measured. An unknown beam is 0, "too close" is 1 mm, and no return is inf. A
      return within 0.35 m stays until the beam has another. Stop by `clearance` or `nearest`,
      because `scan_m` knows nothing of the body, of specks or of what has vanished.
    - `motion`: the odometer's `x_m`, `y_m`, `heading_rad`, `forward_m_s`, `left_m_s` and
      `turn_rad_s`, and its `quality`, which is 0 where it cannot tell.
    - `zones.NAME`: a zone as a Snapshot has it, with `open` and `blocked` in place of `state`.

    `now` holds this tick's results. It has a Snapshot's times, counts, `pace` and `blocked`, and:

    - `elapsed`, `elapsed_s`: the slots and the seconds since the last tick.
    - `seconds`, `low`, `high`, `informative`: the latest trial's estimate, whose `seconds` is NaN
      without one. `intervals[i]` is a row of the same four.
    - `action`, `td_error`: the latest trial's answer, or -1, and the latest TD error.
    - `act_now`, `cue_action`: not 0 on the tick that the periodic learner or the cue agent acts.
      `act_number`, `cue_action_number` and `action_number` name actions for `push_reward`.
    - `cues`: a bit for each cue that is on.

    The methods from `start_interval` on do what the Engine's of the same names do. A law may call
    up to 8 of them in a tick. The next tick takes them, before other events.
    """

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
        """The range of the nearest obstacle in a sector, or 0 if part of the sector is unknown.

        Angles run counter-clockwise from the front. The range is from the sensor, or inf for none.
        """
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
        Without one it is measured from the sensor, and needs a width.
        """
        width_m = _width_m(self.sight, width_m)
        free_m = free_lane(self.sight, self.angles_rad.size, width_m, AHEAD)
        if free_m < self.lane.free_m:
            self.lane.free_m, self.lane.width_m = free_m, width_m
        return free_m

    def clearance_behind(self, width_m: float = 0.0) -> float:
        """As `clearance`, for reversing."""
        return free_lane(self.sight, self.angles_rad.size, _width_m(self.sight, width_m), -AHEAD)

    def clearance_turning(self) -> float:
        """The room left round the body when it turns on the spot. The sensor must see all round."""
        return free_circle(self.sight, self.angles_rad.size)

    def start_interval(self, index: int = 0) -> None:
        """Start one of the engine's `intervals` timers. A later index is ignored."""
        _ask(self.asks, EngineEvent.START_INTERVAL.value, _timer(index), 0, 0.0)

    def read_interval(self, index: int = 0) -> None:
        """Ask how long it has felt so far. `now.intervals[index]` is NaN until that is known."""
        _ask(self.asks, EngineEvent.READ_INTERVAL.value, _timer(index), 0, 0.0)

    def push_tone(self, number: int = 0) -> None:
        """A trial's first tone (1), its second (2), or whichever is due (0)."""
        _ask(self.asks, Event.TONE.value, 0, number, 0.0)

    def push_cue(self, cue: int = 0, on: bool = True) -> None:
        """Turn one of the cue agent's cues on or off."""
        if not 0 <= cue < MAX_CUES:
            raise IndexError("cues are numbered from 0 to 7")
        _ask(self.asks, Event.CUE.value, cue, 0, 1.0 if on else 0.0)

    def push_reward(self, value: float = 1.0, answers: int = 0) -> None:
        """The outcome of the action with the number `answers`, or for 0, of the latest."""
        if not abs(value) <= MAX_REWARD:
            raise ValueError("a reward must be a number, of at most a million")
        _ask(self.asks, Event.REWARD.value, 0, answers, 1.0 * value)

    def in_view(self, zone: Record, seen: bool = True) -> None:
        """Say whether the region of a zone, such as `robot.zones.door`, now lies on it."""
        _ask(self.asks, EngineEvent.ZONE_IN_VIEW.value, zone.index, 0, 1.0 if seen else 0.0)

    def observe(self, zone: Record, is_open: bool) -> None:
        """Say how a zone is now, as known by other means than its region of the scan."""
        _ask(self.asks, EngineEvent.ZONE_OBSERVED.value, zone.index, 0, 1.0 if is_open else 0.0)


def _offer_to_laws(method: Callable[..., Any]) -> None:
    @overload_method(types.NamedTuple, method.__name__, strict=False, jit_options=_LEAN)
    @wraps(method)  # Numba reads the signature.
    def choose(robot: Any, *arguments: Any, **keywords: Any) -> Any:
        return method if robot.instance_class is Robot else None


for _name, _method in vars(Robot).items():
    if not _name.startswith("_") and callable(_method):
        _offer_to_laws(_method)
