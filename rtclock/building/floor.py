"""An occupancy grid, which checks and trims each pose, and shows what has newly appeared.

A cell counts up when a beam ends in it and down when one passes, so 0 is unknown. The grid wraps
round, so that the floor may lie anywhere on the localiser's map.
"""

import math
from typing import Any

import numpy as np

from rtclock.primitives.block import Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import stack_record, view
from rtclock.scans import CODES_BELOW_M, Ranges

CELL_M = 0.1
BEAMS = 720  # A finer scan is thinned to at most these.
MAPPED_M = 6.0  # Further off, a small error of heading would smear the walls.
SOLID, FREE = 6, -6  # A cell counts as such from here on.
MOST_SOLID, MOST_FREE = 60, -40
_COUNT = 2  # for each beam
_BODY_M = 0.25  # Nearer returns may be the robot's own.
_SPARED_M = 0.12  # A beam clears no cell that is this near the surface that it ends on.
_CLEAR_EVERY_RAD = 0.03
_LEAST_FACING = 0.2  # As a cosine. A more glancing beam is spared no more.
_TANGENT_M, _FLAT_M, _EXACT_M = 0.15, 0.1, 1e-5
_PICKS = 72
_SEARCH_CELLS = 6  # either side of a point
_EDGE_M = 0.03  # A surface lies about this far behind the first solid cell.
_FITS_M = 0.2
_TRUST_IN_POSE = 2.0  # As so many metres of wall, it holds what the scene does not.
_LEVER_M = 3.0  # Turns are solved for as movements at this range.
_TELLING = 0.25  # With less of its view on the grid, a scan can neither bear out nor belie a pose.

_ROW = np.dtype((np.float64, (BEAMS,)))
FLOOR_FIELDS: dict[str, Any] = {
    "cells": array(np.int8, ndim=2),  # By x, then y. Its side is a power of two.
    # The beams, in order of angle, and all else about the scan, are in the sensor's frame.
    "beams": np.int64,
    "source": np.dtype((np.int64, (BEAMS,))),
    "step_rad": np.float64,
    "first_beam": np.int64,  # The beams take turns at clearing cells.
    "beam_x": _ROW,
    "beam_y": _ROW,
    "range_m": _ROW,
    "at_door": np.dtype((np.uint8, (BEAMS,))),  # It may differ from the grid whatever the pose.
    "reach_m": np.float64,  # The longest range of late.
    "points": np.int64,
    "beam_of": np.dtype((np.int64, (BEAMS,))),
    "point_x": _ROW,
    "point_y": _ROW,
    "normal_x": _ROW,  # Away from the sensor; 0 where the surface is not flat.
    "normal_y": _ROW,
    # Where the scan is laid on the map.
    **dict.fromkeys(("x_m", "y_m", "heading_rad", "cos", "sin", "cell_x", "cell_y"), np.float64),
}
_PAIRS = layout(terms=np.dtype((np.float64, (2 * _PICKS, 5))))
_SYSTEM = layout(sums=np.dtype((np.float64, (3, 4))))


@helper
def take_scan(m: Record, ranges_m: Ranges) -> bool:
    """False for a repeat of the last scan, unless it is from a simulator that has no noise."""
    count, longest_m, changed, exact = 0, 0.0, False, 0
    for beam in range(m.beams):
        range_m = 1.0 * ranges_m[m.source[beam]]
        changed |= range_m > 0 and abs(range_m - m.range_m[beam]) > 0
        m.range_m[beam], m.at_door[beam] = math.inf if range_m == 0 else range_m, False
        if CODES_BELOW_M < range_m < math.inf:
            longest_m = range_m if range_m > longest_m else longest_m
            m.point_x[count], m.point_y[count] = range_m * m.beam_x[beam], range_m * m.beam_y[beam]
            m.beam_of[count] = beam
            count += _BODY_M < range_m < MAPPED_M
    m.points, m.reach_m = count, longest_m if longest_m > m.reach_m else 0.999 * m.reach_m
    for k in range(count):
        x, y = m.point_x[k], m.point_y[k]
        apart = 1 + int(_TANGENT_M / (m.range_m[m.beam_of[k]] * m.step_rad))
        m.normal_x[k] = m.normal_y[k] = 0.0
        if apart <= k < count - apart:
            ax, ay = m.point_x[k - apart] - x, m.point_y[k - apart] - y
            bx, by = m.point_x[k + apart] - x, m.point_y[k + apart] - y
            length_m = math.sqrt((bx - ax) ** 2 + (by - ay) ** 2)
            if abs(ax * by - ay * bx) < _FLAT_M * length_m and length_m < 8 * _TANGENT_M:
                m.normal_x[k], m.normal_y[k] = (by - ay) / length_m, (ax - bx) / length_m
            exact += abs(ax * by - ay * bx) < _EXACT_M * length_m
    return changed or 4 * exact >= count


@helper
def lay_scan(m: Record, x_m: float, y_m: float, heading_rad: float) -> None:
    side = view(m.cells).shape[0]
    m.x_m, m.y_m, m.heading_rad = x_m, y_m, heading_rad
    m.cos, m.sin = math.cos(heading_rad), math.sin(heading_rad)
    m.cell_x, m.cell_y = x_m / CELL_M % side + side, y_m / CELL_M % side + side


@helper
def _index(m: Record, ahead_m: float, left_m: float) -> tuple[int, int]:
    mask = view(m.cells).shape[0] - 1
    x, y = m.cos * ahead_m - m.sin * left_m, m.sin * ahead_m + m.cos * left_m
    return int(m.cell_x + x * (1 / CELL_M)) & mask, int(m.cell_y + y * (1 / CELL_M)) & mask


@helper
def cell_at(m: Record, ahead_m: float, left_m: float) -> int:
    return view(m.cells)[_index(m, ahead_m, left_m)]


@helper
def _to_face(m: Record, x_m: float, y_m: float, nx: float, ny: float) -> float:
    """How far along its normal a point is from the nearest face that looks its way; or inf."""
    nearest_m, was_solid = math.inf, True
    for step in range(-_SEARCH_CELLS, _SEARCH_CELLS + 1):
        along_m = step * CELL_M
        is_solid = cell_at(m, x_m + along_m * nx, y_m + along_m * ny) >= SOLID
        if is_solid and not was_solid and abs(along_m) < abs(nearest_m):
            nearest_m = along_m
        was_solid = is_solid
    return nearest_m + _EDGE_M


@helper
def _pair_up(m: Record, pairs: Record) -> tuple[int, float, float]:
    """Find how far each of some points is from a mapped surface, along its own normal.

    Returns how many have one, the surface that the rest contradict, and all the surface seen. A
    beam weighs as its range, so that a person close by counts for little.
    """
    count, against, seen = 0, 0.0, 0.0
    for k in range(0, m.points, m.points // _PICKS + 1):
        x, y, nx, ny, beam = m.point_x[k], m.point_y[k], m.normal_x[k], m.normal_y[k], m.beam_of[k]
        range_m = m.range_m[beam]
        if m.at_door[beam] or nx == ny == 0:
            continue
        seen += range_m
        gap_m, cell = _to_face(m, x, y, nx, ny), cell_at(m, x, y)
        # A face that lies beyond unknown floor is the wall's other side, seen from the next room.
        if gap_m < (math.inf if cell <= FREE else _FITS_M):
            row = pairs.terms[count]
            row[0], row[1], row[2] = nx, ny, (x * ny - y * nx) / _LEVER_M
            row[3], row[4] = gap_m, range_m
            count += 1
        elif cell <= FREE:
            against += range_m
        else:
            for step in range(int(range_m / CELL_M) - _SEARCH_CELLS):  # Did it pass a wall?
                along_m = step * CELL_M
                if cell_at(m, along_m * m.beam_x[beam], along_m * m.beam_y[beam]) >= SOLID:
                    against += along_m
                    break
    return count, against, seen


@helper
def _solve(pairs: Record, count: int, move: tuple[float, float, float], scale_m: float) -> Record:
    """A round of reweighted least squares; the surface that fitted `move`; and all the surface."""
    a, fitting, total = stack_record(_SYSTEM).sums, 0.0, 0.0
    for k in range(count):
        row = pairs.terms[k]
        error_m = row[3] - row[0] * move[0] - row[1] * move[1] - row[2] * move[2]
        weight = 1.0 / (1.0 + (error_m / scale_m) ** 2) ** 2
        fitting, total = fitting + row[4] * (abs(error_m) < _FITS_M), total + row[4]
        for i in range(3):
            for j in range(4):
                a[i, j] += weight * row[i] * row[j]
    for i in range(3):
        a[i, i] += _TRUST_IN_POSE
    for i in range(3):
        for other in range(3):
            factor = a[other, i] / a[i, i] * (other != i)
            for j in range(4):
                a[other, j] -= factor * a[i, j]
    return (a[0, 3] / a[0, 0], a[1, 3] / a[1, 1], a[2, 3] / a[2, 2]), fitting, total


@helper
def fit_scan(m: Record) -> float:
    """Move the scan onto the grid. Returns the share that then fits, or NaN if it cannot tell."""
    pairs, share = stack_record(_PAIRS), math.nan
    for _ in range(2):
        count, against, seen = _pair_up(m, pairs)
        move, fitting, total = (0.0, 0.0, 0.0), 0.0, 0.0
        for narrowing in range(3):
            move, fitting, total = _solve(pairs, count, move, 0.6 / (1 + narrowing))
        if total + against <= _TELLING * seen:
            return math.nan
        share = fitting / (total + against)
        x_m = m.x_m + m.cos * move[0] - m.sin * move[1]
        y_m = m.y_m + m.sin * move[0] + m.cos * move[1]
        lay_scan(m, x_m, y_m, m.heading_rad + move[2] / _LEVER_M)
        if abs(move[0]) + abs(move[1]) + abs(move[2]) < _FITS_M:
            break
    return share


@helper
def map_scan(m: Record) -> None:
    """Count down the cells that some of the beams pass, and count up those where any ends."""
    cells, stride = view(m.cells), int(_CLEAR_EVERY_RAD / m.step_rad) + 1
    m.first_beam = (m.first_beam + 1) % stride
    k = 0
    for beam in range(m.first_beam, m.beams, stride):
        dx, dy, range_m = m.beam_x[beam], m.beam_y[beam], m.range_m[beam]
        while k < m.points - 1 and m.beam_of[k] < beam:
            k += 1
        facing = abs(m.normal_x[k] * dx + m.normal_y[k] * dy) * (m.beam_of[k] == beam)
        clear_m = range_m - _SPARED_M / (facing if facing > _LEAST_FACING else _LEAST_FACING)
        if range_m == math.inf:  # One alone is a dropout. Among others, nothing is in reach.
            lost = m.range_m[beam - (beam > 0)] == m.range_m[(beam + 1) % m.beams] == math.inf
            clear_m = 0.8 * m.reach_m * lost
        clear_m = MAPPED_M if clear_m > MAPPED_M else clear_m
        for step in range(int(clear_m / CELL_M) if clear_m > 0 else 0):
            at = _index(m, step * CELL_M * dx, step * CELL_M * dy)
            cells[at] = cells[at] - _COUNT if cells[at] > MOST_FREE + _COUNT else MOST_FREE
    last = (-1, -1)
    for k in range(m.points):
        at = _index(m, m.point_x[k], m.point_y[k])
        if at != last:
            cells[at] = cells[at] + _COUNT if cells[at] < MOST_SOLID - _COUNT else MOST_SOLID
            last = at
