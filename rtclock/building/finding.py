"""Finds doors that nobody has typed in.

A straight surface that appears where the floor was free, and reaches from wall to wall, is a
candidate. It is judged like any door, and becomes one if it is shut and the robot later drives
through, or watches it open. Nothing less will do: to a robot that moves, glass comes and goes with
the viewpoint, and so does furniture at just the height of the beams.
"""

import math

from rtclock.building.floor import CELL_M, FREE, SOLID, cell_at
from rtclock.building.judging import (
    CANDIDATE,
    DOOR,
    EMPTY,
    FIND_M,
    FOUND,
    LEAST_BEAMS,
    MOVED,
    ON_M,
    PROPOSED,
    REMOVED,
    REPEATS,
    TYPED,
    door_at,
    report,
)
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import copy_bytes, stack_record, view

_NARROWEST_M, _WIDEST_M = 0.6, 4.0
_RUN_GAP_M, _STRAIGHT_M, _UNCOVERED_M = 0.3, 0.06, 0.35
_SAME_M, _PARALLEL = 0.4, 0.3
_FIXED_AFTER = 100  # measurements of a found door's ends
_NARROWER = 0.15  # People in a doorway only ever narrow it, so such a measurement counts for less.
_LATER_THAN_ANY_S = 1e12


@helper
def _holds_middle(d: Record, other: Record) -> bool:
    dx, dy, width2 = d.x1 - d.x0, d.y1 - d.y0, (d.x1 - d.x0) ** 2 + (d.y1 - d.y0) ** 2
    x, y = 0.5 * (other.x0 + other.x1) - d.x0, 0.5 * (other.y0 + other.y1) - d.y0
    return (dx * y - dy * x) ** 2 < _SAME_M**2 * width2 and 0 < dx * x + dy * y < width2


@helper
def same_doorway(a: Record, b: Record) -> bool:
    return _holds_middle(a, b) or _holds_middle(b, a)


@helper
def _propose(m: Record, new: Record) -> None:
    """Add a candidate, unless these ends are one more measurement of a door that it knows."""
    ux, uy = new.x1 - new.x0, new.y1 - new.y0
    spare, same, least = -1, -1, math.inf
    for row in range(view(m.doors).shape[0]):
        d = door_at(m, row)
        # An empty row goes first; then the oldest candidate; and last a door that was removed.
        measured_s = d.measured_s + _LATER_THAN_ANY_S * (d.kind == REMOVED)
        worth = -math.inf if d.kind == EMPTY else measured_s
        if d.kind <= CANDIDATE and worth < least:
            spare, least = row, worth
        if d.kind == EMPTY or not same_doorway(d, new):
            continue
        dx, dy = d.x1 - d.x0, d.y1 - d.y0
        parallel = abs(dx * uy - dy * ux) < _PARALLEL * abs(dx * ux + dy * uy)
        if d.kind == CANDIDATE:
            if parallel and same >= 0:
                d.kind = EMPTY
            same = row if parallel and same < 0 else same
        else:
            other = door_at(m, same)
            if same >= 0 and other.kind == CANDIDATE:
                other.kind = EMPTY
            # Something in the doorway can split a door in two, until one part grows over the other.
            if same >= 0 and parallel and d.kind == other.kind == FOUND and same_doorway(d, other):
                report(m, 1.0 * REPEATS, row, 1.0 * same, m.time_s)
            same, new.measured = row, new.measured * parallel  # Or it is the leaf in mid-swing.
    d = door_at(m, same)
    if same < 0 <= spare:
        copy_bytes(door_at(m, spare), new)
        report(m, 1.0 * PROPOSED, spare, m.time_s, m.time_s)
    elif same >= 0 and new.measured and CANDIDATE <= d.kind < TYPED and d.measured < _FIXED_AFTER:
        dx, dy = d.x1 - d.x0, d.y1 - d.y0
        if dx * ux + dy * uy < 0:
            new.x0, new.y0, new.x1, new.y1 = new.x1, new.y1, new.x0, new.y0
        d.measured, d.measured_s = d.measured + 1, m.time_s
        part = (_NARROWER if ux * ux + uy * uy < dx * dx + dy * dy else 1.0) / math.sqrt(d.measured)
        d.x0, d.y0 = d.x0 + part * (new.x0 - d.x0), d.y0 + part * (new.y0 - d.y0)
        d.x1, d.y1 = d.x1 + part * (new.x1 - d.x1), d.y1 + part * (new.y1 - d.y1)
        report(m, 1.0 * MOVED, same, m.time_s, m.time_s)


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
    if not 0.7 * _NARROWEST_M < length_m < _WIDEST_M or count <= LEAST_BEAMS:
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
def find_doors(m: Record) -> None:
    """Try each run of points that lie, with what is just behind them, on free floor."""
    first, last = 0, -1
    for k in range(m.points + 1):
        fresh = joins = False
        if k < m.points:
            x, y, range_m = m.point_x[k], m.point_y[k], m.range_m[m.beam_of[k]]
            behind = 1 + ON_M / range_m
            fresh = range_m < FIND_M and cell_at(m, x, y) <= FREE
            fresh = fresh and cell_at(m, behind * x, behind * y) <= FREE
            if not fresh:
                continue
            joins = (x - m.point_x[last]) ** 2 + (y - m.point_y[last]) ** 2 < _RUN_GAP_M**2
        if last < 0 or not joins:
            if last > first:
                _try_run(m, first, last)
            first = k
        last = k
