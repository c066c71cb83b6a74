"""One scan's work: check the pose, judge the doors in view, and look for new ones.

A straight surface that appears where the floor was free, and reaches from wall to wall, is a
candidate. It is judged like any door, and becomes one if it is shut and the robot later drives
through, or watches it open. Nothing less will do: to a robot that moves, glass comes and goes with
the viewpoint, and so does furniture at just the height of the beams.
"""

import math

import numpy as np

from rtclock.building.floor import (
    CELL_M,
    FLOOR_FIELDS,
    FREE,
    SOLID,
    cell_at,
    fit_scan,
    lay_scan,
    map_scan,
    take_scan,
)
from rtclock.perception.zones import BLOCKED, OPEN, UNSEEN, judge_beams
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import copy_bytes, header, stack_record, view
from rtclock.scans import Ranges

EMPTY, REMOVED, CANDIDATE, FOUND, TYPED = range(5)  # What a row holds.
FINE, NO_POSE, DOUBTED, MISFIT, OFF_FLOOR, REPEATED = range(6)  # What came of a scan.
SEEN, PROPOSED, CONFIRMED, MOVED = range(4)  # News of a row.
TELL_EVERY_S = 0.4  # A schedule takes a shorter gap as unbroken watching.

_SHORTEST_GAP_S = 0.07  # Of a faster sensor's scans, only some are used.
_SETTLE_S, _LAPSE_S = 0.5, 2.0
_JUMP_M, _FASTEST_M_S, _JUMP_RAD, _FASTEST_RAD_S = 0.6, 3.0, 0.3, 4.0
# A jump, or a second of scans that do not fit, puts the pose in doubt. The doubt passes in 10 s,
# or five times as fast while scans fit well. So a lost pose that fits by chance is not believed.
_LEAST_FIT, _GOOD_FIT = 0.7, 0.85
_MOST_DOUBT_S, _SOME_DOUBT_S, _DOUBT_GROWS, _DOUBT_CLEARS = 12.0, 2.0, 10.0, 5.0
_MAP_EVERY_S, _STEADY_RAD_S = 0.35, 0.4  # A faster turn bends the scan.
_REMAP_EVERY_M = 1.0  # A room that no longer fits is mapped anew, but never from a stuck pose.
_TRIM_KEPT = 0.6  # Not all of it, so that the grid cannot drift from the localiser's map.

_NEAREST_M, _FARTHEST_M = 0.2, 7.0
_LEAST_FACING = 0.45  # The cosine of the most glancing view.
_SQUARELY = 0.8  # From further aside, one person can seem to fill a doorway.
_ON_M, _ON_PER_M = 0.2, 0.02  # A beam that ends this near the door's line is on it.
_BEYOND_M, _DEEP_M = 0.6, 1.2
_FRAME_INSIDE_M, _FRAME_OUTSIDE_M = 0.25, 0.5  # Where a jamb is looked for, about each end.
_SHUT_SHARE, _OPEN_SHARE = 0.85, 0.5
_LEAST_BEAMS = 3
_SWEEP_S = 0.1  # A beam may be this much older or newer than its scan's pose.

_FIND_M = 4.5
_NARROWEST_M, _WIDEST_M = 0.6, 4.0
_RUN_GAP_M, _STRAIGHT_M, _UNCOVERED_M = 0.3, 0.06, 0.35
_SAME_M, _PARALLEL = 0.4, 0.3
_FIXED_AFTER = 100  # measurements of a found door's ends
_NARROWER = 0.15  # People in a doorway only ever narrow it, so such a measurement counts for less.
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
DOOR_MAP = layout(
    frozen=np.bool_,
    find=np.bool_,
    floor_m=np.float64,
    status=np.int64,
    time_s=np.float64,
    pose=np.dtype((np.float64, (3,))),  # As it was last given.
    turn_rad_s=np.float64,
    doubt_s=np.float64,
    mapped=np.dtype((np.float64, (3,))),  # When, and at what x and y, it last mapped a scan.
    extent_m=np.dtype((np.float64, (2, 2))),  # The least and greatest x, and y, that it mapped at.
    doors=array(np.float64, ndim=2),
    news=array(np.float64, ndim=2),  # Rows of: what, the door's row, and for SEEN two times.
    news_count=np.int64,
    **FLOOR_FIELDS,
)
# A door as the sensor sees it. The normal points from the sensor through the door.
_VIEW = layout(**dict.fromkeys(("nx", "ny", "across_m", "along_m", "half_m", "side"), np.float64))


@helper
def _door(m: Record, row: int) -> Record:
    return header(view(m.doors)[row], DOOR)


@helper
def _turn_rad(from_rad: float, to_rad: float) -> float:
    return abs((to_rad - from_rad + math.pi) % math.tau - math.pi)


@helper
def _report(m: Record, what: float, row: int, from_s: float, since_s: float) -> None:
    if m.news_count < view(m.news).shape[0] and not m.frozen:
        news = view(m.news)[m.news_count]
        news[0], news[1], news[2], news[3] = what, row, from_s, since_s
        m.news_count += 1


@helper
def _in_view(m: Record, d: Record, v: Record) -> bool:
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
def _excuse_beams(m: Record, v: Record) -> None:
    for beam in range(m.beams):
        facing = v.nx * m.beam_x[beam] + v.ny * m.beam_y[beam]
        aside = (v.nx * m.beam_y[beam] - v.ny * m.beam_x[beam]) * v.across_m - v.along_m * facing
        reaches = m.range_m[beam] * facing > v.across_m - 2 * _ON_M
        m.at_door[beam] |= reaches & (abs(aside) < v.half_m * facing)


@helper
def _look(m: Record, d: Record, v: Record) -> tuple[int, bool]:
    """What this scan shows, and whether plainly: sealed, or a doorway with a room behind it."""
    range_m = math.sqrt(v.across_m**2 + v.along_m**2)
    blurred = range_m * m.turn_rad_s * _SWEEP_S > v.half_m
    if v.across_m < _NEAREST_M or v.across_m < _LEAST_FACING * range_m or blurred:
        return UNSEEN, False
    on_m = _ON_M + _ON_PER_M * range_m
    in_reach = range_m + v.half_m < 0.9 * m.reach_m or range_m < d.shut_m + 0.5 * CELL_M
    hidden = on = beyond = deep = stopped = jambs = passed = (
        0  # The last three: a bit for each end.
    )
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
    if on + beyond < _LEAST_BEAMS or passed & ~stopped:
        return UNSEEN, False
    if shown == BLOCKED:
        d.shut_m = max(d.shut_m, range_m * (d.state == BLOCKED))
        return shown, beyond == 0 and range_m < _FIND_M and v.across_m > _SQUARELY * range_m
    return shown, jambs == 3 and deep >= _OPEN_SHARE * (hidden + on + beyond)


@helper
def _drove_through(d: Record, v: Record) -> bool:
    before, outside_m = d.side, abs(v.along_m) - v.half_m
    if v.across_m > _NEAREST_M:
        d.side = v.side
    elif outside_m > 0:
        d.side = 0.0
    return before * d.side < 0 and outside_m < _NEAREST_M


@helper
def _follow(m: Record, row: int, shown: int, plainly: bool, driven: bool) -> None:
    """Settle a door's state, and report it for all the time since it was last reported."""
    d, now_s = _door(m, row), m.time_s
    if shown != d.shown:
        d.shown, d.shown_s = shown, now_s
    if shown == UNSEEN or not (shown == d.state or driven or now_s - d.shown_s >= _SETTLE_S):
        d.state *= now_s - d.agreed_s <= _LAPSE_S
        return
    from_s = since_s = d.shown_s if d.state == UNSEEN else d.agreed_s
    if d.state != UNSEEN and shown != d.state:  # While it moves, it counts as shut.
        since_s = d.shown_s if shown == OPEN else d.agreed_s + _SHORTEST_GAP_S
    moved_m = abs(m.x_m - d.stood_x) + abs(m.y_m - d.stood_y)
    watched = d.state == BLOCKED and moved_m + _turn_rad(d.stood_rad, m.heading_rad) < _STILL_M
    d.sealed_s += (now_s - since_s) * (shown == BLOCKED and plainly)
    d.state, d.agreed_s = shown, now_s
    d.stood_x, d.stood_y, d.stood_rad = m.x_m, m.y_m, m.heading_rad
    _report(m, 1.0 * SEEN, row, from_s, since_s)
    if d.kind != CANDIDATE or shown != OPEN or not m.find:
        return
    if d.sealed_s < _SEALED_S:
        d.sealed_s = 0.0
    elif driven or (watched and plainly):
        d.proofs += _PROOFS if driven else 1
        if d.proofs >= _PROOFS:
            _report(m, 1.0 * CONFIRMED, row, now_s, now_s)


@helper
def _holds_middle(d: Record, other: Record) -> bool:
    dx, dy, width2 = d.x1 - d.x0, d.y1 - d.y0, (d.x1 - d.x0) ** 2 + (d.y1 - d.y0) ** 2
    x, y = 0.5 * (other.x0 + other.x1) - d.x0, 0.5 * (other.y0 + other.y1) - d.y0
    return (dx * y - dy * x) ** 2 < _SAME_M**2 * width2 and 0 < dx * x + dy * y < width2


@helper
def _propose(m: Record, new: Record) -> None:
    """Add a candidate, unless these ends are one more measurement of a door that it knows."""
    ux, uy = new.x1 - new.x0, new.y1 - new.y0
    spare, same, least = -1, -1, math.inf
    for row in range(view(m.doors).shape[0]):
        d = _door(m, row)
        # An empty row goes first; then the oldest candidate; and last a door that was removed.
        worth = -math.inf if d.kind == EMPTY else d.measured_s + 1e12 * (d.kind == REMOVED)
        if d.kind <= CANDIDATE and worth < least:
            spare, least = row, worth
        if d.kind == EMPTY or not (_holds_middle(d, new) or _holds_middle(new, d)):
            continue
        dx, dy = d.x1 - d.x0, d.y1 - d.y0
        parallel = abs(dx * uy - dy * ux) < _PARALLEL * abs(dx * ux + dy * uy)
        if d.kind == CANDIDATE:
            if parallel and same >= 0:
                d.kind = EMPTY
            same = row if parallel and same < 0 else same
        else:
            if same >= 0 and _door(m, same).kind == CANDIDATE:
                _door(m, same).kind = EMPTY
            same, new.measured = row, new.measured * parallel  # Or it is the leaf in mid-swing.
    d = _door(m, same)
    if same < 0 <= spare:
        copy_bytes(_door(m, spare), new)
        _report(m, 1.0 * PROPOSED, spare, m.time_s, m.time_s)
    elif same >= 0 and new.measured and CANDIDATE <= d.kind < TYPED and d.measured < _FIXED_AFTER:
        dx, dy = d.x1 - d.x0, d.y1 - d.y0
        if dx * ux + dy * uy < 0:
            new.x0, new.y0, new.x1, new.y1 = new.x1, new.y1, new.x0, new.y0
        d.measured, d.measured_s = d.measured + 1, m.time_s
        part = (_NARROWER if ux * ux + uy * uy < dx * dx + dy * dy else 1.0) / math.sqrt(d.measured)
        d.x0, d.y0 = d.x0 + part * (new.x0 - d.x0), d.y0 + part * (new.y0 - d.y0)
        d.x1, d.y1 = d.x1 + part * (new.x1 - d.x1), d.y1 + part * (new.y1 - d.y1)
        _report(m, 1.0 * MOVED, same, m.time_s, m.time_s)


@helper
def _to_wall(m: Record, x: float, y: float, ux: float, uy: float, within_m: float) -> float:
    """How far a line runs from a point before it meets or brushes a solid cell; or NaN."""
    for step in range(int(2 * within_m / CELL_M) + 1):
        along_m = 0.5 * CELL_M * step
        for aside in range(-1, 2):
            ahead_m, left_m = x + along_m * ux, y + along_m * uy
            if cell_at(m, ahead_m - aside * CELL_M * uy, left_m + aside * CELL_M * ux) >= SOLID:
                return along_m
    return math.nan


@helper
def _try_run(m: Record, first: int, last: int) -> None:
    """Propose a door if these points are straight, and fill a gap between two walls."""
    ax, ay = m.point_x[last] - m.point_x[first], m.point_y[last] - m.point_y[first]
    length_m, count = math.sqrt(ax * ax + ay * ay), last - first + 1
    if not 0.7 * _NARROWEST_M < length_m < _WIDEST_M or count <= _LEAST_BEAMS:
        return
    x = y = xx = xy = yy = 0.0
    for k in range(first, last + 1):
        px, py = m.point_x[k], m.point_y[k]
        x, y, xx, xy, yy = x + px, y + py, xx + px * px, xy + px * py, yy + py * py
    x, y = x / count, y / count
    xx, xy, yy = xx / count - x * x, xy / count - x * y, yy / count - y * y
    angle = 0.5 * math.atan2(2 * xy, xx - yy)
    ux, uy = math.cos(angle), math.sin(angle)
    if xx * uy * uy - 2 * xy * ux * uy + yy * ux * ux > _STRAIGHT_M**2:
        return
    within_m = 0.5 * length_m + _UNCOVERED_M
    on_m, back_m = _to_wall(m, x, y, ux, uy, within_m), _to_wall(m, x, y, -ux, -uy, within_m)
    if on_m + back_m >= _NARROWEST_M and on_m + back_m > 0.8 * length_m:
        x, y = m.x_m + m.cos * x - m.sin * y, m.y_m + m.sin * x + m.cos * y
        ux, uy, new = m.cos * ux - m.sin * uy, m.sin * ux + m.cos * uy, stack_record(DOOR)
        new.x0, new.y0 = x - back_m * ux, y - back_m * uy
        new.x1, new.y1 = x + on_m * ux, y + on_m * uy
        new.kind, new.measured, new.measured_s = CANDIDATE, 1.0, m.time_s
        _propose(m, new)


@helper
def _find(m: Record) -> None:
    """Try each run of points that lie, with what is just behind them, on free floor."""
    first, last = 0, -1
    for k in range(m.points + 1):
        fresh = joins = False
        if k < m.points:
            x, y, range_m = m.point_x[k], m.point_y[k], m.range_m[m.beam_of[k]]
            behind = 1 + _ON_M / range_m
            fresh = range_m < _FIND_M and cell_at(m, x, y) <= FREE
            fresh = fresh and cell_at(m, behind * x, behind * y) <= FREE
            if not fresh:
                continue
            joins = (x - m.point_x[last]) ** 2 + (y - m.point_y[last]) ** 2 < _RUN_GAP_M**2
        if last < 0 or not joins:
            if last > first:
                _try_run(m, first, last)
            first = k
        last = k


@helper
def _on_floor(m: Record, x_m: float, y_m: float) -> bool:
    e = m.extent_m
    beyond_x = x_m - e[0, 0] > m.floor_m or e[0, 1] - x_m > m.floor_m
    return not (beyond_x or y_m - e[1, 0] > m.floor_m or e[1, 1] - y_m > m.floor_m)


@helper
def _check_pose(m: Record, ranges_m: Ranges, v: Record, gap_s: float) -> int:
    """Lay the scan where it fits best, and say whether it can be believed."""
    x_m, y_m, heading_rad = m.pose[0], m.pose[1], m.pose[2]
    if not abs(x_m) + abs(y_m) + abs(heading_rad) < 1e9:
        return NO_POSE
    if not take_scan(m, ranges_m):
        return REPEATED
    lay_scan(m, x_m, y_m, heading_rad)
    fit, on_floor = math.nan, _on_floor(m, x_m, y_m)
    if on_floor:
        for row in range(view(m.doors).shape[0]):
            if _in_view(m, _door(m, row), v):
                _excuse_beams(m, v)
        fit = fit_scan(m)
    change = _DOUBT_GROWS if fit < _LEAST_FIT else -_DOUBT_CLEARS if fit > _GOOD_FIT else -1.0
    m.doubt_s = min(max(m.doubt_s + change * gap_s, 0.0), _MOST_DOUBT_S)
    if fit < _LEAST_FIT or m.doubt_s > _SOME_DOUBT_S:
        return MISFIT if fit < _LEAST_FIT else DOUBTED
    return FINE if on_floor else OFF_FLOOR


@helper
def _map(m: Record) -> None:
    x_m, y_m, heading_rad = m.pose[0], m.pose[1], m.pose[2]
    moved = (x_m - m.mapped[1]) ** 2 + (y_m - m.mapped[2]) ** 2 > _REMAP_EVERY_M**2
    due = m.status == FINE or (m.status == MISFIT and moved)
    if m.frozen or not due or 0 <= m.time_s - m.mapped[0] < _MAP_EVERY_S:
        return
    if m.find and m.status == FINE:
        _find(m)
    m.mapped[0], m.mapped[1], m.mapped[2] = m.time_s, x_m, y_m
    for axis in range(2):
        ends_m, at_m = m.extent_m[axis], m.pose[axis]
        ends_m[0] = ends_m[0] if ends_m[0] < at_m else at_m
        ends_m[1] = ends_m[1] if ends_m[1] > at_m else at_m
    kept = _TRIM_KEPT * (m.status == FINE)
    x_m, y_m = x_m + kept * (m.x_m - x_m), y_m + kept * (m.y_m - y_m)
    lay_scan(m, x_m, y_m, heading_rad + kept * (m.heading_rad - heading_rad))
    map_scan(m)


@kernel
def update_doors(
    block: Bytes, ranges_m: Ranges, time_s: float, x_m: float, y_m: float, heading_rad: float
) -> int:
    """Take a scan and its pose, which is NaN if there is none. Returns how much news there is."""
    m, v = header(block, DOOR_MAP), stack_record(_VIEW)
    gap_s, m.news_count = time_s - m.time_s, 0
    if abs(gap_s) < _SHORTEST_GAP_S:
        return 0
    moved_m = math.sqrt((x_m - m.pose[0]) ** 2 + (y_m - m.pose[1]) ** 2)
    turn_rad = _turn_rad(m.pose[2], heading_rad)
    unbroken = 0 < gap_s <= _LAPSE_S and not math.isnan(moved_m + turn_rad)
    too_far = moved_m > _JUMP_M + _FASTEST_M_S * gap_s
    if unbroken and (too_far or turn_rad > _JUMP_RAD + _FASTEST_RAD_S * gap_s):
        m.doubt_s, unbroken = _MOST_DOUBT_S, False
    m.turn_rad_s = turn_rad / (gap_s if gap_s > 0.2 else 0.2) if unbroken else 0.0
    m.time_s, m.pose[0], m.pose[1], m.pose[2] = time_s, x_m, y_m, heading_rad
    m.status = _check_pose(m, ranges_m, v, gap_s if unbroken else 0.0)
    believed = m.status == FINE or m.status == OFF_FLOOR
    for row in range(view(m.doors).shape[0]):
        d, shown, plainly, driven = _door(m, row), UNSEEN, False, False
        if not unbroken:
            d.state = d.shown = d.side = 0.0
        if believed and _in_view(m, d, v):
            shown, plainly = _look(m, d, v)
            driven = _drove_through(d, v) and shown != BLOCKED
        else:
            d.side = 0.0
        if driven or shown or d.shown or d.state:
            _follow(m, row, OPEN if driven else shown, plainly, driven)
    if m.turn_rad_s < _STEADY_RAD_S:
        _map(m)
    return m.news_count
