"""Correlative search: try every turn and shift of one scan on a grid made from the other.

After Olson, "Real-time correlative scan matching" (2009). A pose (x, y, turn) is the later scan's
sensor in the earlier one's frame.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from rtclock.perception.matching.outline import Pose, squared_gap
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import as_bytes, view

PATCH = 32
_ROWS_AT_ONCE = 8  # As many running sums as stay in registers, on x86-64 and on Arm.
_ROW = ir.VectorType(ir.IntType(8), PATCH)


@intrinsic
def add_patches(_: Any, total: Any, grid: Any, corners: Any) -> Any:
    """Add to `total` the PATCH x PATCH square of the 2-D `grid` at each flat index in `corners`.

    `total` and `grid` are contiguous uint8. Sums wrap, and nothing checks that a square fits.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums, cells, starts = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, args, strict=True)
        )
        width = builder.extract_value(cells.shape, 1)

        def row_at(start: Any, offset: Any) -> Any:
            return builder.bitcast(builder.gep(start, [offset]), _ROW.as_pointer())

        running = [cgutils.alloca_once(builder, _ROW) for _ in range(_ROWS_AT_ONCE)]
        with cgutils.for_range(builder, width.type(PATCH // _ROWS_AT_ONCE)) as band:
            first = builder.mul(band.index, width.type(_ROWS_AT_ONCE))
            rows = [builder.add(first, width.type(row)) for row in range(_ROWS_AT_ONCE)]
            targets = [row_at(sums.data, builder.mul(row, width.type(PATCH))) for row in rows]
            for slot, target in zip(running, targets, strict=True):
                builder.store(builder.load(target, align=1), slot)
            with cgutils.for_range(builder, starts.nitems) as loop:
                corner = builder.load(builder.gep(starts.data, [loop.index]))
                start = builder.gep(cells.data, [corner])
                for slot, row in zip(running, rows, strict=True):
                    values = builder.load(row_at(start, builder.mul(row, width)), align=1)
                    builder.store(builder.add(builder.load(slot), values), slot)
            for slot, target in zip(running, targets, strict=True):
                builder.store(builder.load(slot), target, align=1)

    return types.void(total, grid, corners), generate


GRID = 288  # Not a power of two, whose rows would all fall in the same cache sets.
MAX_TURNS = 97
_HALF = PATCH // 2
_CENTRE = GRID // 2
_RADIUS = _CENTRE - _HALF - 1
SEARCH_POINTS = 48
_HIT = 4  # SEARCH_POINTS hits fit in a byte.
_CELL_PER_RANGE = 0.025
_STEP_CELLS = 1.5  # From one turn to the next, a typical point moves this far.
_MAX_STEP_RAD = 0.08
_SAME_SURFACE = 0.9  # Neighbours whose normals have this cosine are joined by a line.
_SUPPRESSED = 2  # Around a peak, this many cells and turns belong to it.


@helper
def draw_map(m: Record, o: Record) -> None:
    """A cell on the outline scores _HIT, one beside it 1 less, and one diagonal to it 2 less."""
    cells, scale = as_bytes(view(m.grid)), 1.0 / m.cell_m
    for i in range(cells.size):
        cells[i] = 0
    last = -1
    for i in range(o.count):
        j, steps = min(i + 1, o.count - 1), 1
        if o.normal_x[i] * o.normal_x[j] + o.normal_y[i] * o.normal_y[j] > _SAME_SURFACE:
            steps = min(math.trunc(math.sqrt(squared_gap(o, i, j)) * scale) + 1, PATCH)
        for step in range(steps):
            x = (o.x[i] + (o.x[j] - o.x[i]) * step / steps) * scale + _CENTRE + 0.5
            y = (o.y[i] + (o.y[j] - o.y[i]) * step / steps) * scale + _CENTRE + 0.5
            if not (min(x, y) >= 1 and max(x, y) < GRID - 1):
                continue
            before, last = last, math.trunc(y) * GRID + math.trunc(x)
            if last == before:
                continue
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    cell = np.uint64(last + dy * GRID + dx)
                    cells[cell] = max(cells[cell], np.uint8(_HIT - dx * dx - dy * dy))


@helper
def note_peak(m: Record, turn: int) -> None:
    scores, peak = view(m.scores)[turn], np.uint8(0)
    for i in range(scores.size):
        peak = max(peak, scores[i])
    view(m.peaks)[turn] = peak


@helper
def search(m: Record, earlier: Record, later: Record) -> None:
    """Score every pose within the matcher's reach and turn."""
    m.cell_m = max(m.reach_m / (_HALF - 1), _CELL_PER_RANGE * later.mean_range_m)
    m.step_rad = max(
        _STEP_CELLS * m.cell_m / later.mean_range_m, m.widest_turn_rad / (MAX_TURNS // 2)
    )
    m.step_rad = min(m.step_rad, _MAX_STEP_RAD)
    half_turns = min(math.trunc(m.widest_turn_rad / m.step_rad + 0.5), MAX_TURNS // 2)
    m.turns = 2 * half_turns + 1
    draw_map(m, earlier)
    count = min(later.pick_count, SEARCH_POINTS)
    corners, xs, ys = view(m.corners)[:count], view(m.points)[0], view(m.points)[1]
    for point in range(count):
        i = later.picks[point * later.pick_count // count]
        xs[point], ys[point] = later.x[i] / m.cell_m, later.y[i] / m.cell_m
    for turn in range(m.turns):
        angle = (turn - half_turns) * m.step_rad
        cos, sin = math.cos(angle), math.sin(angle)
        for i in range(count):  # A point off the map is moved to its edge, which is mostly empty.
            x = min(max(cos * xs[i] - sin * ys[i], -_RADIUS), _RADIUS)
            y = min(max(sin * xs[i] + cos * ys[i], -_RADIUS), _RADIUS)
            corners[i] = np.int32(y + _RADIUS + 1.5) * GRID + np.int32(x + _RADIUS + 1.5)
        scores = view(m.scores)[turn]
        for i in range(scores.size):
            scores[i] = 0
        add_patches(scores, view(m.grid), corners)
        note_peak(m, turn)


@helper
def take_peak(m: Record) -> tuple[int, Pose]:
    """The best score left and its pose, which is then struck out with its neighbours."""
    scores, peaks, best, cell = view(m.scores), view(m.peaks), 0, 0
    for turn in range(m.turns):
        if peaks[turn] > peaks[best]:
            best = turn
    while scores[best, cell] != peaks[best]:
        cell += 1
    row, column, score = cell // PATCH, cell % PATCH, math.trunc(peaks[best])
    for turn in range(max(best - _SUPPRESSED, 0), min(best + _SUPPRESSED + 1, m.turns)):
        for y in range(max(row - _SUPPRESSED, 0), min(row + _SUPPRESSED + 1, PATCH)):
            for x in range(max(column - _SUPPRESSED, 0), min(column + _SUPPRESSED + 1, PATCH)):
                scores[turn, y * PATCH + x] = 0
        note_peak(m, turn)
    x_m, y_m = (column - _HALF) * m.cell_m, (row - _HALF) * m.cell_m
    return score, (x_m, y_m, (best - m.turns // 2) * m.step_rad)
