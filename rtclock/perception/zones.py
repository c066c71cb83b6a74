"""A named region of the scan, and the rule by which zones and doors are judged from one scan."""

import math
from enum import IntEnum
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.primitives.jit import helper


class ZoneState(IntEnum):
    """What a zone or a door was last seen to be. It is `UNSEEN` while it is hidden or unknown."""

    UNSEEN = 0
    OPEN = 1
    BLOCKED = 2


UNSEEN, OPEN, BLOCKED = (state.value for state in ZoneState)  # For kernels.


class Zone(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The beams from `from_deg` counter-clockwise to `to_deg`, between `near_m` and `far_m`.

    It is blocked if `blocked_share` of its beams end inside it, and anything nearer hides it. A new
    state must last `settle_s`. Without a region, it knows only what it is told by `observe`.
    `in_view=False` is for a robot that starts elsewhere.

    With `tones`, entering the `active` state is a trial's first tone, and leaving it the second.
    The cue numbered `cue` is on during that state.
    """

    from_deg: float | None = None
    to_deg: float | None = None
    far_m: float | None = None
    near_m: float = 0.0
    blocked_share: float = 0.5
    settle_s: float = 1.0
    in_view: bool = True
    active: Literal["open", "blocked"] = "open"
    tones: bool = False
    cue: int | None = None

    def __post_init__(self) -> None:
        if self.from_deg is not None and self.to_deg is not None and self.far_m is not None:
            check_number("from_deg", self.from_deg, -360, 360)
            check_number("to_deg", self.to_deg, self.from_deg, self.from_deg + 360, above=True)
            check_number("far_m", self.far_m, check_number("near_m", self.near_m, 0), above=True)
        elif (self.from_deg, self.to_deg, self.far_m) != (None, None, None):
            raise InputError("A zone's region needs all of from_deg, to_deg and far_m.")
        check_number("blocked_share", self.blocked_share, 0, 1, above=True)
        check_number("settle_s", self.settle_s, 0, 86_400, above=True)
        if self.active not in ("open", "blocked"):
            raise InputError(f"A zone's `active` is 'open' or 'blocked', not {self.active!r}.")
        if self.cue is not None:
            check_integer("A zone's cue", self.cue, 0, 7)


@helper
def in_sector(angle_rad: float, from_rad: float, width_rad: float) -> bool:
    offset_rad = angle_rad - from_rad + 1e-6  # A beam on the edge is inside, however it rounds.
    return offset_rad - math.tau * np.floor(offset_rad / math.tau) <= width_rad + 2e-6


@helper
def count_beams(
    ranges_m: NDArray[np.float32],
    angles_rad: NDArray[np.float64],
    from_rad: float,
    width_rad: float,
    near_m: float,
    far_m: float,
) -> tuple[int, int, int]:
    """A sector's beams that end before the zone or are unknown (0), end in it, and pass it."""
    hidden = inside = through = 0
    for beam in range(ranges_m.size):
        if in_sector(angles_rad[beam], from_rad, width_rad):
            hidden += ranges_m[beam] <= near_m
            inside += near_m < ranges_m[beam] <= far_m
            through += ranges_m[beam] > far_m
    return hidden, inside, through


@helper
def judge_beams(hidden: int, on: int, beyond: int, blocked_from: float, open_under: float) -> int:
    """The state of a thing, from how many beams end short of it, on it and beyond it.

    It is blocked if the share `blocked_from` end on it, and open if less than `open_under` would,
    even counting the hidden beams, which might be either.
    """
    beams = hidden + on + beyond
    if on and on >= blocked_from * beams:
        return BLOCKED
    return OPEN if on + hidden < open_under * beams else UNSEEN
