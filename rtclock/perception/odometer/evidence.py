"""What a match shows: how firmly it holds the pose, and which of its points cannot be trusted.

The grip is the 3 x 3 sum, over the picks, of how each one's distance from its surface changes with
(x, y, turn * mean range). One wall point that faces along a direction adds 1 to it. Each product
takes one normal from each scan, so that noise in the normals cancels rather than adding up to a
false hold along a bare corridor.
"""

import math

import numpy as np

from rtclock.perception.matching.align import SLIDE
from rtclock.perception.matching.outline import Pose
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper, vector_helper
from rtclock.primitives.memory import view
from rtclock.scans import Floats

NEAREST_M = 0.25  # What is nearer is more likely a post of the robot than the world.
_BODY_M = 2.0
_STEADY_M = 0.04
_TELLING_RAD = 0.7  # Only turns tell: a wall that the robot follows keeps its range too.


@helper
def find_body(o: Record, m: Record, turn_rad: float) -> None:
    """Hide each channel that has kept one short range through a turn, until it sees further."""
    ranges_m, nearest_m = view(m.ranges_m), view(m.nearest_m)
    steady_m, turned_rad = view(o.steady_m), view(o.steady_turn_rad)
    for channel in range(ranges_m.size):
        range_m = ranges_m[channel]
        turned_rad[channel] += turn_rad
        if not NEAREST_M < range_m < m.farthest_m:
            continue
        if not (range_m < _BODY_M and abs(range_m - steady_m[channel]) < _STEADY_M):
            steady_m[channel], turned_rad[channel], nearest_m[channel] = range_m, 0.0, NEAREST_M
        elif abs(turned_rad[channel]) > _TELLING_RAD:
            nearest_m[channel] = steady_m[channel] + np.float32(2 * _STEADY_M)


_NOISE_M, _NOISE_PER_M = 0.04, 0.008
_LONE_POINT = 0.1
# Points that have a normal in one scan and none in the other show how noisy the scans are.
_CHANCE_PER_FLICKER = 0.005
_SWEEPS = 3


@vector_helper
def measure_grip(m: Record, grip: Floats, fits: Floats) -> tuple[float, float, float]:
    """Fill in `grip` from the matcher's pairs, and `fits` with how well each fits, up to 1.

    A pair whose pick has no partner gets -1.

    Returns the share of the picks in view that fit, their mean squared error, and the grip that
    noise alone could give.
    """
    p, b = m.pairs, m.later
    cos, sin, per_m = math.cos(m.turn_rad), math.sin(m.turn_rad), 1.0 / b.mean_range_m
    xx = xy = yy = xt = yt = tt = seen = fitting = squares = flicker = 0.0
    for k in range(p.count):
        dx, dy, ax, ay, j = p.apart_x[k], p.apart_y[k], p.normal_x[k], p.normal_y[k], p.pick[k]
        bx = cos * b.normal_x[j] - sin * b.normal_y[j]
        by = sin * b.normal_x[j] + cos * b.normal_y[j]
        apart, across, lone = dx * dx + dy * dy, ax * dx + ay * dy, (ax == 0) & (ay == 0)
        error, scale = across * across + 0.5 * lone * apart, _NOISE_M + _NOISE_PER_M * p.range_m[k]
        fit = scale * scale / (scale * scale + error + SLIDE * apart)
        weight = p.found[k] * fit * fit
        fits[k] = weight + p.found[k] - 1.0
        seen, fitting, squares = seen + p.seen[k], fitting + weight, squares + weight * error
        rx, ry, ax, ay = p.x[k] * per_m, p.y[k] * per_m, weight * ax, weight * ay
        at, bt = rx * ay - ry * ax, rx * by - ry * bx
        also_lone = (bx == 0) & (by == 0)
        post = (lone & also_lone) * weight * _LONE_POINT  # It holds every way.
        flicker += (lone != also_lone) * weight
        xx, yy, xy = xx + ax * bx + post, yy + ay * by + post, xy + ax * by + ay * bx
        xt, yt = xt + ax * bt + at * bx - 2 * post * ry, yt + ay * bt + at * by + 2 * post * rx
        tt += at * bt + post * (rx * rx + ry * ry)
    grip[0, 0], grip[1, 1], grip[2, 2] = xx, yy, tt
    grip[0, 1] = grip[1, 0] = xy / 2
    grip[0, 2] = grip[2, 0] = xt / 2
    grip[1, 2] = grip[2, 1] = yt / 2
    chance = _CHANCE_PER_FLICKER * flicker * flicker
    return fitting / max(seen, 1.0), squares / (fitting + 1e-9), chance


@helper
def diagonalise(matrix: Floats, axes: Floats) -> None:
    """Jacobi's method: leaves eigenvalues on the diagonal, and their vectors as `axes`' rows."""
    for p in range(3):
        for q in range(3):
            axes[p, q] = p == q
    for step in range(3 * _SWEEPS):
        p, q, r = step % 3, (step + 1) % 3, (step + 2) % 3
        off, half = matrix[p, q], (matrix[q, q] - matrix[p, p]) / 2
        tan = off / (half + math.copysign(math.sqrt(half * half + off * off) + 1e-30, half))
        cos = 1.0 / math.sqrt(1.0 + tan * tan)
        sin, pr, qr = tan * cos, matrix[p, r], matrix[q, r]
        matrix[p, p] -= tan * off
        matrix[q, q] += tan * off
        matrix[p, q] = matrix[q, p] = 0.0
        matrix[p, r] = matrix[r, p] = cos * pr - sin * qr
        matrix[q, r] = matrix[r, q] = sin * pr + cos * qr
        for i in range(3):
            u, v = axes[p, i], axes[q, i]
            axes[p, i], axes[q, i] = cos * u - sin * v, sin * u + cos * v


_THING_M = 0.8  # A door, a trolley or a board lies within this of its middle,
_PERSON_M = 0.4  # and a person within this of any of their points.
_MIDDLES = 4  # One pick in so many is tried as the middle of a thing.
_DEVIATIONS = 2.0  # By which a gain in fit must pass chance. That takes at least five picks.
_UNCOVERED_M = 0.25  # A pick so far behind its partner was hidden before, and so shows nothing.
_POOR_FIT = 0.35  # If the rest fits no better than this, that speaks for a move too.
_LEAST_GAIN, _CLEAR_CHANGE = 1.0, 8.0
_SPILL = 0.02  # Of a thing's gain, which may fall outside it.


@vector_helper
def _heaviest(p: Record, weights: Floats, radius_m: float) -> tuple[float, float, float]:
    """The greatest sum of the picks' weights within a disc, and that disc's middle."""
    best = (0.0, math.inf, math.inf)
    for middle in range(0, p.count, _MIDDLES):
        x, y, total = p.x[middle], p.y[middle], 0.0
        for k in range(p.count):
            dx, dy = p.x[k] - x, p.y[k] - y
            total += weights[k] * (dx * dx + dy * dy < radius_m * radius_m)
        if total > best[0]:
            best = (total, x, y)
    return best


@helper
def world_has_moved(p: Record, moved: Floats, still: Floats) -> tuple[bool, bool]:
    """Whether more than one thing fits a move better than rest, and whether none opposes it.

    `p` are the pairs of standing still, and `moved` is overwritten. If one thing has clearly
    moved, its pairs are struck out.
    """
    changes = moved  # The thing is where the move gains most, and standing still fits worst.
    for k in range(p.count):
        changes[k] = max(moved[k], 0.0) - max(still[k], 0.0) + p.found[k] * (1 - still[k]) / 2
    thing, x, y = _heaviest(p, changes, _THING_M)
    rest = squares = misfit = 0.0
    for k in range(p.count):
        dx, dy, gain = p.x[k] - x, p.y[k] - y, changes[k] - p.found[k] * (1 - still[k]) / 2
        if dx * dx + dy * dy < _THING_M * _THING_M:
            p.found[k] *= thing < _CLEAR_CHANGE
        elif not p.found[k] or p.range_m[k] < p.partner_range_m[k] + _UNCOVERED_M:
            rest, squares = rest + gain, squares + gain * gain
            misfit += p.found[k] * (_POOR_FIT - still[k])
    needed = _DEVIATIONS * math.sqrt(squares) + _SPILL * thing + _LEAST_GAIN
    return rest + max(misfit, 0.0) > needed, rest > -_LEAST_GAIN


@vector_helper
def grip_of_a_person(p: Record, fits: Floats, grips: Floats, move: Pose) -> float:
    """The most that anything of a person's size adds to the grip along a move. Fills in `grips`."""
    for k in range(p.count):
        nx, ny = p.normal_x[k], p.normal_y[k]
        across = nx * (move[0] - move[2] * p.y[k]) + ny * (move[1] + move[2] * p.x[k])
        grips[k] = max(fits[k], 0.0) * (_LONE_POINT if (nx == 0) & (ny == 0) else across * across)
    return _heaviest(p, grips, _PERSON_M)[0]
