"""How far the robot can go by what it sees, and why it can go no further."""

import math

import numpy as np

from rtclock.engine.parts.sight import AHEAD_COSINE, UNKNOWN_M
from rtclock.engine.state import Blocked
from rtclock.perception.body import Body
from rtclock.perception.recall import BINS, DARK_GAP
from rtclock.primitives.block import Block, Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import view

AHEAD = 1.0
# Lanes are measured in integers, whose least can be found with vector instructions.
_STEPS_PER_M, _LONGEST_M = np.float32(2**23), np.float32(255)
_NO_END = np.int32(_STEPS_PER_M * _LONGEST_M)
_OWN_M, _OWN_CHANGE_M = 0.5, 0.05  # A part of the robot is this near, and its range changes less.
_OWN_TURNS = 10
_MEASURED_M = 0.01  # Less is a code, and says nothing of where the part is.
_MOST_NAMED = 8


@helper
def _steps_to(p: Record, beam: int, half_width_m: float, sense: float) -> np.int32:
    """How far along a lane this beam ends it, in whole steps. Without branches, for vectors."""
    range_m, cosine = view(p.sure_m)[beam], np.float32(sense) * view(p.cosines)[beam]
    along_m = range_m * cosine - (p.outline.front_x_m if sense > 0 else -p.outline.back_x_m)
    beside_m = abs(range_m * view(p.sines)[beam] - p.outline.centre_y_m)
    ends = (along_m > 0) & (along_m < _LONGEST_M) & (beside_m <= np.float32(half_width_m))
    along_m = along_m if ends & (range_m != UNKNOWN_M) else _LONGEST_M
    is_unknown = (range_m == UNKNOWN_M) & (cosine > np.float32(AHEAD_COSINE))
    return np.int32((np.float32(UNKNOWN_M) if is_unknown else along_m) * _STEPS_PER_M)


@helper
def free_lane(p: Record, beams: int, width_m: float, sense: float) -> float:
    """How far a lane is free, ahead (1) or behind (-1)."""
    if not (beams and (p.covers_ahead if sense > 0 else p.covers_behind)):
        return UNKNOWN_M
    steps = _NO_END
    for beam in range(beams):
        steps = min(steps, _steps_to(p, beam, width_m / 2, sense))
    return math.inf if steps == _NO_END else steps / float(_STEPS_PER_M)


@helper
def free_circle(p: Record, beams: int) -> float:
    """The room outside the circle that the body sweeps."""
    sure_m, outline, squared = view(p.sure_m), p.outline, math.inf
    if not (beams and p.circular):
        return UNKNOWN_M
    for beam in range(beams):
        if sure_m[beam] == UNKNOWN_M:
            return UNKNOWN_M
        if sure_m[beam] < math.inf:
            x_m = sure_m[beam] * view(p.cosines)[beam] - outline.centre_x_m
            y_m = sure_m[beam] * view(p.sines)[beam] - outline.centre_y_m
            squared = min(squared, x_m * x_m + y_m * y_m)
    return max(math.sqrt(squared) - outline.radius_m, 0.0)


@helper
def _never_changes(p: Record, beam: int) -> bool:
    """It has always ended at one place near by, or never been measured."""
    farthest_m, seen_m = view(p.farthest_m)[beam], view(p.seen_m)[beam]
    usually = farthest_m == 0 or view(p.returning_turns)[beam] > p.turns // 2
    return usually and farthest_m < _OWN_M and abs(farthest_m - seen_m) < _OWN_CHANGE_M


@helper
def what_blocks(e: Record, p: Record, width_m: float, free_m: float) -> Blocked:
    if not (e.beams and p.covers_ahead):
        return Blocked.UNSEEN
    beam = 0
    for each in range(e.beams):
        ends_it = _steps_to(p, each, width_m / 2, AHEAD) <= free_m * _STEPS_PER_M
        beam = max(beam, each if ends_it else 0)
    verdicts, at = e.inputs.report.verdicts, np.int64(view(p.bins)[beam])
    # An edge shares its bin, so the bins beside it count too.
    verdict = verdicts[at] or verdicts[at - 1] or verdicts[(at + 1) % BINS]
    beams, own = e.beams, False
    if verdict and view(p.returned_slots)[beam] < p.kept_since <= view(p.measured_slots)[beam]:
        return Blocked.UNSEEN if verdict == DARK_GAP else Blocked.VANISHED
    for near in range(beam - p.stray_beams, beam + p.stray_beams + 1):  # Edges flicker.
        own |= _never_changes(p, near % beams)
    for beyond in (beam - p.narrow_beams, beam + p.narrow_beams):  # A wall is no part of it.
        own &= not _never_changes(p, beyond % beams)
    if own and p.turns >= _OWN_TURNS:
        return Blocked.ITSELF
    return Blocked.UNSEEN if view(p.sure_m)[beam] == UNKNOWN_M else Blocked.OBSTACLE


def explain(blocked: Blocked, engine: Block) -> str | None:
    """A sentence for the user. It reads the engine's block, which may be changing."""
    sight = engine.children["sight"]
    if blocked == Blocked.OBSTACLE:
        return "an obstacle is in its lane"
    if blocked == Blocked.VANISHED:
        return "something in its lane no longer returns, and may be dark or too near to measure"
    if blocked == Blocked.UNSEEN and not sight["covers_ahead"]:
        return "the sensor's view does not span 45 degrees to each side of the front"
    if blocked == Blocked.UNSEEN:
        return "there is a gap in the sensor's view ahead. If that is open space, set open_space"
    return _suggest_body(engine, sight) if blocked == Blocked.ITSELF else None


def _suggest_body(engine: Block, sight: Block) -> str:
    beams, outline = engine["beams"], sight["outline"]
    farthest_m, angles_rad = sight["farthest_m"][:beams], sight["angles_rad"][:beams]
    own = (farthest_m < _OWN_M) & (np.abs(farthest_m - sight["seen_m"][:beams]) < _OWN_CHANGE_M)
    own &= (farthest_m == 0) | (sight["returning_turns"][:beams] > sight["turns"] // 2)
    starts = np.flatnonzero(own & ~np.roll(own, 1))
    bearings = ", ".join(f"{each:.0f}" for each in np.degrees(angles_rad[starts[:_MOST_NAMED]]))
    cause = f"beams at {bearings} degrees never change, and may be the robot itself. If so, give"
    if not (own & (farthest_m > _MEASURED_M)).any():
        return f"{cause} its size in metres: --body FRONT,BACK,WIDTH"
    centre_m = complex(outline["centre_x_m"], outline["centre_y_m"])
    body = Body.around((farthest_m * np.exp(1j * angles_rad))[own] - centre_m)
    return f"{cause} it a body of at least --body {body.front_m:g},{body.back_m:g},{body.width_m:g}"
