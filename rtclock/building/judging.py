"""One door: its row in the map, and how a scan shows it to be open, shut or unseen.

`m` is the DOOR_MAP header, `d` a DOOR, and `v` the VIEW of that door from the sensor.
"""

import math

import numpy as np

from rtclock.building.floor import CELL_M
from rtclock.perception.zones import BLOCKED, OPEN, UNSEEN, judge_beams
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, view

EMPTY, REMOVED, CANDIDATE, FOUND, TYPED = range(5)  # What a row holds.
SEEN, PROPOSED, CONFIRMED, MOVED, REPEATS = range(5)  # News of a row.

SHORTEST_GAP_S = 0.07  # Of a faster sensor's scans, only some are used.
_SETTLE_S, LAPSE_S = 0.5, 2.0  # A state must last the first, and is forgotten after the second.
_NEAREST_M, _FARTHEST_M = 0.2, 7.0
_LEAST_FACING = 0.45  # The cosine of the most glancing view.
_SQUARELY = 0.8  # From further aside, one person can seem to fill a doorway.
ON_M, _ON_PER_M = 0.2, 0.02  # A beam that ends this near the door's line is on it.
_BEYOND_M, _DEEP_M = 0.6, 1.2
_FRAME_INSIDE_M, _FRAME_OUTSIDE_M = 0.25, 0.5  # Where a jamb is looked for, about each end.
_SHUT_SHARE, _OPEN_SHARE = 0.85, 0.5
LEAST_BEAMS = 3
_SWEEP_S = 0.1  # A beam may be this much older or newer than its scan's pose.
_BOTH_ENDS = 0b11

FIND_M = 4.5
_PROOFS = 2  # So many openings, watched from a standstill, are as good as driving through.
_SEALED_S = 2.5  # People who pass together can fill a doorway, but not for so long.
_STILL_M = 0.2  # A radian counts as a metre.

_DOOR_FIELDS = (
    *("kind", "x0", "y0", "x1", "y1"),
    *("state", "agreed_s"),  # And when a scan last showed it.
    *("shown", "shown_s"),  # What the latest scan showed, and since when.
    "side",  # Where the robot last stood: 1, -1, or 0 if it may have gone round.
    "shut_m",  # The furthest from which it has been seen shut.
    *("stood_x", "stood_y", "stood_rad"),  # Where it was last seen from.
    *("measured", "measured_s"),  # How often its ends were, and when last.
    *("sealed_s", "proofs"),  # For how long no beam passed it; and its openings since.
)
DOOR = layout(**dict.fromkeys(_DOOR_FIELDS, np.float64))  # A row of numbers, as files hold it.
# A door as the sensor sees it. The normal points from the sensor through the door.
VIEW = layout(**dict.fromkeys(("nx", "ny", "across_m", "along_m", "half_m", "side"), np.float64))


@helper
def door_at(m: Record, row: int) -> Record:
    return header(view(m.doors)[row], DOOR)


@helper
def angle_between(from_rad: float, to_rad: float) -> float:
    return abs((to_rad - from_rad + math.pi) % math.tau - math.pi)


@helper
def report(m: Record, what: float, row: int, from_s: float, since_s: float) -> None:
    if m.news_count < view(m.news).shape[0] and not m.frozen:
        news = view(m.news)[m.news_count]
        news[0], news[1], news[2], news[3] = what, row, from_s, since_s
        m.news_count += 1


@helper
def in_view(m: Record, d: Record, v: Record) -> bool:
    """Whether the door is near enough to judge. If so, fills in `v`."""
    x, y = 0.5 * (d.x0 + d.x1) - m.x_m, 0.5 * (d.y0 + d.y1) - m.y_m
    if d.kind < CANDIDATE or not x * x + y * y < _FARTHEST_M**2:
        return False
    v.half_m = 0.5 * math.sqrt((d.x1 - d.x0) ** 2 + (d.y1 - d.y0) ** 2)
    nx, ny = 0.5 * (d.y1 - d.y0) / v.half_m, 0.5 * (d.x0 - d.x1) / v.half_m
    v.side = math.copysign(1.0, nx * x + ny * y)
    nx, ny = v.side * nx, v.side * ny
    v.across_m, v.along_m = nx * x + ny * y, nx * y - ny * x
    v.nx, v.ny = m.cos * nx + m.sin * ny, m.cos * ny - m.sin * nx
    return True


@helper
def excuse_beams(m: Record, v: Record) -> None:
    """Keep the beams that reach a doorway from counting against the pose."""
    for beam in range(m.beams):
        facing = v.nx * m.beam_x[beam] + v.ny * m.beam_y[beam]
        aside = (v.nx * m.beam_y[beam] - v.ny * m.beam_x[beam]) * v.across_m - v.along_m * facing
        reaches = m.range_m[beam] * facing > v.across_m - 2 * ON_M
        m.at_door[beam] |= reaches & (abs(aside) < v.half_m * facing)


@helper
def look(m: Record, d: Record, v: Record) -> tuple[int, bool]:
    """What this scan shows, and whether plainly: sealed, or a doorway with a room behind it."""
    range_m = math.sqrt(v.across_m**2 + v.along_m**2)
    blurred = range_m * m.turn_rad_s * _SWEEP_S > v.half_m
    if v.across_m < _NEAREST_M or v.across_m < _LEAST_FACING * range_m or blurred:
        return UNSEEN, False
    on_m = ON_M + _ON_PER_M * range_m
    in_reach = range_m + v.half_m < 0.9 * m.reach_m or range_m < d.shut_m + 0.5 * CELL_M
    hidden = on = beyond = deep = 0  # Counts of beams.
    stopped = jambs = passed = 0  # A bit for each end of the door.
    for beam in range(m.beams):
        facing = v.nx * m.beam_x[beam] + v.ny * m.beam_y[beam]
        aside = (v.nx * m.beam_y[beam] - v.ny * m.beam_x[beam]) * v.across_m - v.along_m * facing
        if not abs(aside) < (v.half_m + _FRAME_OUTSIDE_M) * facing:
            continue
        depth_m = m.range_m[beam] * facing - v.across_m
        if depth_m == math.inf and not (in_reach and m.range_m[beam - (beam > 0)] == math.inf):
            continue  # One alone is a dropout.
        is_on, passes = abs(depth_m) < on_m, depth_m > _BEYOND_M
        if abs(aside) > (v.half_m - _FRAME_INSIDE_M) * facing:
            end = 1 + (aside > 0)
            passed, stopped = passed | end * passes, stopped | end * (depth_m <= _BEYOND_M)
            jambs |= end * is_on
        if abs(aside) < 0.9 * v.half_m * facing:
            on, beyond, hidden = on + is_on, beyond + passes, hidden + (not (is_on or passes))
            deep += depth_m > _DEEP_M
    shown = judge_beams(hidden, on, beyond, _SHUT_SHARE, 1 - _OPEN_SHARE)
    # With nothing at one of its ends, this is no doorway: the pose must be wrong.
    if on + beyond < LEAST_BEAMS or passed & ~stopped:
        return UNSEEN, False
    if shown == BLOCKED:
        d.shut_m = max(d.shut_m, range_m * (d.state == BLOCKED))
        return shown, beyond == 0 and range_m < FIND_M and v.across_m > _SQUARELY * range_m
    return shown, jambs == _BOTH_ENDS and deep >= _OPEN_SHARE * (hidden + on + beyond)


@helper
def drove_through(d: Record, v: Record) -> bool:
    before, outside_m = d.side, abs(v.along_m) - v.half_m
    if v.across_m > _NEAREST_M:
        d.side = v.side
    elif outside_m > 0:
        d.side = 0.0
    return before * d.side < 0 and outside_m < _NEAREST_M


@helper
def follow(m: Record, row: int, shown: int, plainly: bool, driven: bool) -> None:
    """Settle a door's state, and report it for all the time since it was last reported."""
    d, now_s = door_at(m, row), m.time_s
    if shown != d.shown:
        d.shown, d.shown_s = shown, now_s
    if shown == UNSEEN or not (shown == d.state or driven or now_s - d.shown_s >= _SETTLE_S):
        if now_s - d.agreed_s > LAPSE_S:
            d.state = UNSEEN
        return
    from_s = since_s = d.shown_s if d.state == UNSEEN else d.agreed_s
    if d.state != UNSEEN and shown != d.state:  # While it moves, it counts as shut.
        since_s = d.shown_s if shown == OPEN else d.agreed_s + SHORTEST_GAP_S
    moved_m = abs(m.x_m - d.stood_x) + abs(m.y_m - d.stood_y)
    watched = d.state == BLOCKED and moved_m + angle_between(d.stood_rad, m.heading_rad) < _STILL_M
    d.sealed_s += (now_s - since_s) * (shown == BLOCKED and plainly)
    d.state, d.agreed_s = shown, now_s
    d.stood_x, d.stood_y, d.stood_rad = m.x_m, m.y_m, m.heading_rad
    report(m, 1.0 * SEEN, row, from_s, since_s)
    if d.kind != CANDIDATE or shown != OPEN or not m.find:
        return
    if d.sealed_s < _SEALED_S:
        d.sealed_s = 0.0
    elif driven or (watched and plainly):
        d.proofs += _PROOFS if driven else 1
        if d.proofs >= _PROOFS:
            report(m, 1.0 * CONFIRMED, row, now_s, now_s)
