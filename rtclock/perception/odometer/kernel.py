"""Aligns each scan to a keyframe, starting from the pose that steady motion would give.

The grip is the 3 x 3 sum, over the picks, of how each one's distance from its surface changes with
(x, y, turn * mean range). One wall point that faces along a direction adds 1 to it. Each product
takes one normal from each scan, so that noise in the normals cancels rather than adding up to a
false hold along a bare corridor.

The match is believed only in the directions in which the scene holds it. In the others, as along
a bare corridor, the odometer coasts and says so.
"""

import math

import numpy as np

from rtclock.perception.follower import FOLLOWER_FIELDS, periods_elapsed
from rtclock.perception.matching.align import SLIDE
from rtclock.perception.matching.outline import (
    BLIND_M,
    FARTHEST_M,
    MATCHER,
    MIN_PICKS,
    REFINE,
    ROUNDS,
    SEARCH,
    TRACE,
    Pose,
    ask_matcher,
)
from rtclock.primitives.block import BLOCK, Record, array, layout
from rtclock.primitives.jit import helper, vector_helper
from rtclock.primitives.memory import copy_bytes, header, record_at, view
from rtclock.scans import Floats


@helper
def compose(a: Pose, b: Pose) -> Pose:
    """`b`, which is given in the frame of `a`, in the frame that `a` is given in."""
    cos, sin = math.cos(a[2]), math.sin(a[2])
    return a[0] + cos * b[0] - sin * b[1], a[1] + sin * b[0] + cos * b[1], wrap(a[2] + b[2])


@helper
def wrap(angle_rad: float) -> float:
    return (angle_rad + math.pi) % math.tau - math.pi


@helper
def arc_end(x: float, y: float, turn: float) -> Pose:
    """Where a steady motion ends, that covers so much in its own turning frame."""
    half = turn / 2
    shrink = math.sin(half) / half if half else 1.0
    cos, sin = shrink * math.cos(half), shrink * math.sin(half)
    return cos * x - sin * y, sin * x + cos * y, turn


@helper
def arc_between(a: Pose, b: Pose) -> Pose:
    """The steady motion from one pose to another: the inverse of `arc_end`."""
    half = wrap(b[2] - a[2]) / 2
    stretch = half / math.sin(half) if half else 1.0
    cos, sin = stretch * math.cos(a[2] + half), stretch * math.sin(a[2] + half)
    x, y = b[0] - a[0], b[1] - a[1]
    return cos * x + sin * y, cos * y - sin * x, 2 * half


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
        if not BLIND_M < range_m < m.farthest_m:
            continue
        if not (range_m < _BODY_M and abs(range_m - steady_m[channel]) < _STEADY_M):
            steady_m[channel], turned_rad[channel], nearest_m[channel] = range_m, 0.0, BLIND_M
        elif abs(turned_rad[channel]) > _TELLING_RAD:
            nearest_m[channel] = steady_m[channel] + np.float32(2 * _STEADY_M)


_NOISE_M, _NOISE_PER_M = 0.04, 0.008
_LONE_POINT = 0.1
# Points that have a normal in one scan and none in the other show how noisy the scans are.
_CHANCE_PER_FLICKER = 0.005
_SWEEPS = 3


@vector_helper
def measure_grip(m: Record, grip: Floats) -> tuple[float, float, float]:
    """Fill in `grip` from the matcher's pairs.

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
    return (
        fitting / max(seen, 1.0),
        squares / (fitting + 1e-9),
        _CHANCE_PER_FLICKER * flicker * flicker,
    )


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


_POSE = layout(x=np.float64, y=np.float64, turn=np.float64)
ODOMETER: np.dtype = layout(
    **FOLLOWER_FIELDS,
    scans=np.int64,
    # The sensor's pose, in the frame of its first scan.
    x_m=np.float64,
    y_m=np.float64,
    heading_rad=np.float64,
    # Its latest motion per scan period, in its own frame, and the variance of each part.
    motion_x_m=np.float64,
    motion_y_m=np.float64,
    motion_turn_rad=np.float64,
    variance_x_m2=np.float64,
    variance_y_m2=np.float64,
    variance_turn_rad2=np.float64,
    quality=np.float64,  # From 0 if it is blind in some direction, to 1.
    searches=np.int64,
    keyframe=_POSE,  # Where the matcher's earlier scan was taken.
    offset=_POSE,  # The sensor in the keyframe's frame.
    usual_fit=np.float64,
    blank_periods=np.float64,
    beams=array(np.uint16),  # The beam behind each channel.
    steady_m=array(np.float32),  # Per channel: see body.py.
    steady_turn_rad=array(np.float32),
    grip=array(np.float64, ndim=3),  # Of the pose from the guess, and of that from a search.
    axes=array(np.float64, ndim=2),
    matcher=BLOCK,
)

BLIND_SPREAD_M = 0.1  # How wrong a scan period's motion may be, where nothing shows it.
BLIND_SPREAD_RAD = 0.2
_SLACK_M = 0.1
_QUICK_ROUNDS = 2
_SETTLED_M = 0.03
_TRIES = 20
_KEYFRAME_M, _KEYFRAME_RAD = 0.4, 0.2
_SUSPECT = 0.8  # Of the usual fit. Below this the matcher searches.
_SEARCH_LEAD = 0.1  # In fit, which the search's pose needs over the guess's.
_LOST_FIT, _SURE_FIT = 0.15, 0.4
_FIT_RATE = 0.1
_BELIEVED_GRIP, _FAIR_GRIP = 0.2, 1.5  # These give half the correction, and half the quality.
_LEAST_GRIP = 0.3
_LIKELY = 0.5  # Over this share of what chance could give, a match is better than coasting.
_SMEAR = 0.3  # Of a change in motion: a spinning sensor takes its beams one after another.
_LEAST_NOISE_M = 0.004
_COASTING = 0.98  # The share of its speed that is kept for each scan period without sight.
_MAX_COASTED = 10.0  # Scan periods of a gap over which motion is taken to go on.


def odometer_update(address: int) -> int:
    """Take the scan in the ODOMETER block at this address. For `call_address`."""
    o = record_at(address, ODOMETER)
    m = header(view(o.matcher), MATCHER)
    _trace(o, m)
    elapsed = periods_elapsed(o.scans_elapsed)
    coasted = _COASTING * min(elapsed, _MAX_COASTED)
    before = (o.offset.x, o.offset.y, o.offset.turn)
    step = arc_end(coasted * o.motion_x_m, coasted * o.motion_y_m, coasted * o.motion_turn_rad)
    pose, fit = compose(before, step), 0.0
    o.quality, o.variance_turn_rad2 = 0.0, BLIND_SPREAD_RAD**2
    o.variance_x_m2 = o.variance_y_m2 = BLIND_SPREAD_M**2
    if min(m.earlier.pick_count, m.later.pick_count) >= MIN_PICKS:
        pose, fit = _locate(o, m, pose)
    x, y, turn = arc_between(before, pose)
    # The surprise has built up since the last scan that showed anything.
    periods, kept = elapsed + o.blank_periods, coasted / elapsed
    o.motion_x_m = kept * o.motion_x_m + (x - coasted * o.motion_x_m) / periods
    o.motion_y_m = kept * o.motion_y_m + (y - coasted * o.motion_y_m) / periods
    o.motion_turn_rad = (
        kept * o.motion_turn_rad + wrap(turn - coasted * o.motion_turn_rad) / periods
    )
    o.blank_periods = periods if m.later.pick_count < MIN_PICKS <= m.earlier.pick_count else 0.0
    o.x_m, o.y_m, o.heading_rad = compose((o.keyframe.x, o.keyframe.y, o.keyframe.turn), pose)
    o.offset.x, o.offset.y, o.offset.turn = pose
    moved = pose[0] ** 2 + pose[1] ** 2 > _KEYFRAME_M**2 or abs(pose[2]) > _KEYFRAME_RAD
    if m.later.pick_count >= MIN_PICKS and (moved or fit <= _SUSPECT * o.usual_fit):
        find_body(o, m, pose[2] * o.quality)
        copy_bytes(m.earlier, m.later)
        o.keyframe.x, o.keyframe.y, o.keyframe.turn = o.x_m, o.y_m, o.heading_rad
        o.offset.x = o.offset.y = o.offset.turn = 0.0
    if fit > 0:
        o.usual_fit += _FIT_RATE * (fit - o.usual_fit)
    o.scans += 1
    return 1


@helper
def _trace(o: Record, m: Record) -> None:
    """A greatest range that recurs is left out: many drivers send their limit for no return."""
    scan_m, beams, ranges_m = view(o.scan_m), view(o.beams), view(m.ranges_m)
    greatest_m, recurs = np.float32(0), False
    for channel in range(beams.size):
        range_m = ranges_m[channel] = scan_m[beams[channel]]
        if greatest_m <= range_m < FARTHEST_M:
            greatest_m, recurs = range_m, range_m == greatest_m
    m.farthest_m = greatest_m if recurs else FARTHEST_M
    ask_matcher(m, TRACE)


@helper
def _refine(m: Record) -> None:
    """A few rounds are enough for a good guess. More follow for as long as the pose moves."""
    m.slack_m, m.first_round = _SLACK_M, ROUNDS - _QUICK_ROUNDS
    for _ in range(_TRIES):
        x, y, turn = m.x_m, m.y_m, m.turn_rad
        ask_matcher(m, REFINE)
        swing_m = (m.turn_rad - turn) * m.later.mean_range_m
        if (m.x_m - x) ** 2 + (m.y_m - y) ** 2 + swing_m**2 < _SETTLED_M**2:
            break


@helper
def _locate(o: Record, m: Record, guess: Pose) -> tuple[Pose, float]:
    """The sensor's pose in the keyframe, and its fit. Sets the quality and the variances."""
    grip, axes = view(o.grip)[0], view(o.axes)
    m.x_m, m.y_m, m.turn_rad = found = guess
    fit = noise_m2 = chance = 0.0
    for attempt in range(2):
        if attempt:
            ask_matcher(m, SEARCH)
            o.searches += 1
        _refine(m)
        new_fit, new_noise_m2, new_chance = measure_grip(m, view(o.grip)[attempt])
        if attempt == 0 or new_fit > fit + _SEARCH_LEAD:
            found, grip = (m.x_m, m.y_m, m.turn_rad), view(o.grip)[attempt]
            fit, noise_m2, chance = new_fit, new_noise_m2 + _LEAST_NOISE_M**2, new_chance
        if fit >= max(_SUSPECT * o.usual_fit, _SURE_FIT):
            break
    if not fit > _LOST_FIT:
        return guess, 0.0
    diagonalise(grip, axes)
    trust, lever_m = min((fit - _LOST_FIT) / (_SURE_FIT - _LOST_FIT), 1.0), m.later.mean_range_m
    dx, dy, dt = found[0] - guess[0], found[1] - guess[1], wrap(found[2] - guess[2]) * lever_m
    cos, sin = math.cos(found[2]), math.sin(found[2])
    x, y, turn = guess
    o.quality, o.variance_turn_rad2 = trust, (_SMEAR * dt / lever_m) ** 2
    o.variance_x_m2 = o.variance_y_m2 = _SMEAR**2 * (dx * dx + dy * dy)
    for axis in range(3):
        ax, ay, at = axes[axis, 0], axes[axis, 1], axes[axis, 2]
        held = max(grip[axis, axis] - _LEAST_GRIP - chance, 0.0)
        likely = max(grip[axis, axis] - _LEAST_GRIP - _LIKELY * chance, 0.0)
        along = likely / (likely + _BELIEVED_GRIP) * (ax * dx + ay * dy + at * dt)
        x, y, turn = x + along * ax, y + along * ay, turn + along * at / lever_m
        variance = 1.0 / (trust * held / (2 * noise_m2) + 1.0 / BLIND_SPREAD_M**2)
        o.variance_x_m2 += variance * (cos * ax + sin * ay) ** 2
        o.variance_y_m2 += variance * (cos * ay - sin * ax) ** 2
        o.variance_turn_rad2 += variance * (at / lever_m) ** 2
        o.quality = min(o.quality, trust * held / (held + _FAIR_GRIP))
    return (x, y, turn), fit
