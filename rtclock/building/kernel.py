"""One scan's work: check the pose, judge the doors in view, and add to the floor's map."""

import math

import numpy as np

from rtclock.building.finding import find_doors
from rtclock.building.floor import FLOOR_FIELDS, fit_scan, lay_scan, map_scan, take_scan
from rtclock.building.judging import (
    LAPSE_S,
    SHORTEST_GAP_S,
    VIEW,
    angle_between,
    door_at,
    drove_through,
    excuse_beams,
    follow,
    in_view,
    look,
)
from rtclock.perception.zones import BLOCKED, OPEN, UNSEEN
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header, stack_record, view
from rtclock.scans import Ranges

FINE, NO_POSE, DOUBTED, MISFIT, OFF_FLOOR, REPEATED = range(6)  # What came of a scan.

_JUMP_M, _FASTEST_M_S, _JUMP_RAD, _FASTEST_RAD_S = 0.6, 3.0, 0.3, 4.0
# A jump, or a second of scans that do not fit, puts the pose in doubt. The doubt passes in 10 s,
# or five times as fast while scans fit well. So a lost pose that fits by chance is not believed.
_LEAST_FIT, _GOOD_FIT = 0.7, 0.85
_MOST_DOUBT_S, _SOME_DOUBT_S, _DOUBT_GROWS, _DOUBT_CLEARS = 12.0, 2.0, 10.0, 5.0
_MAP_EVERY_S, _STEADY_RAD_S = 0.35, 0.4  # A faster turn bends the scan.
_REMAP_EVERY_M = 1.0  # A room that no longer fits is mapped anew, but never from a stuck pose.
_TRIM_KEPT = 0.6  # Not all of it, so that the grid cannot drift from the localiser's map.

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
    news=array(np.float64, ndim=2),  # Rows of: what, the door's row, and two times or another row.
    news_count=np.int64,
    **FLOOR_FIELDS,
)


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
            if in_view(m, door_at(m, row), v):
                excuse_beams(m, v)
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
        find_doors(m)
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
    m, v = header(block, DOOR_MAP), stack_record(VIEW)
    gap_s, m.news_count = time_s - m.time_s, 0
    if abs(gap_s) < SHORTEST_GAP_S:
        return 0
    moved_m = math.sqrt((x_m - m.pose[0]) ** 2 + (y_m - m.pose[1]) ** 2)
    turn_rad = angle_between(m.pose[2], heading_rad)
    unbroken = 0 < gap_s <= LAPSE_S and not math.isnan(moved_m + turn_rad)
    too_far = moved_m > _JUMP_M + _FASTEST_M_S * gap_s
    if unbroken and (too_far or turn_rad > _JUMP_RAD + _FASTEST_RAD_S * gap_s):
        m.doubt_s, unbroken = _MOST_DOUBT_S, False
    m.turn_rad_s = turn_rad / (gap_s if gap_s > 0.2 else 0.2) if unbroken else 0.0
    m.time_s, m.pose[0], m.pose[1], m.pose[2] = time_s, x_m, y_m, heading_rad
    m.status = _check_pose(m, ranges_m, v, gap_s if unbroken else 0.0)
    believed = m.status == FINE or m.status == OFF_FLOOR
    for row in range(view(m.doors).shape[0]):
        d, shown, plainly, driven = door_at(m, row), UNSEEN, False, False
        if not unbroken:
            d.state = d.shown = d.side = 0.0
        if believed and in_view(m, d, v):
            shown, plainly = look(m, d, v)
            driven = drove_through(d, v) and shown != BLOCKED
        else:
            d.side = 0.0
        if driven or shown or d.shown or d.state:
            follow(m, row, OPEN if driven else shown, plainly, driven)
    if m.turn_rad_s < _STEADY_RAD_S:
        _map(m)
    return m.news_count
