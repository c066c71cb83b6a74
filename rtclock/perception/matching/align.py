"""Fine scan matching: pair points, refine a pose by point-to-line ICP, and judge the fit.

`a` and `b` are outlines, and a pose (x, y, turn) is b's sensor in a's frame.
"""

import math

import numpy as np

from rtclock.perception.matching.outline import (
    BEARING_BINS,
    NEIGHBOURS,
    ROUNDS,
    UNSEEN,
    Pose,
    Whole,
)
from rtclock.primitives.block import Record
from rtclock.primitives.jit import vector_helper
from rtclock.primitives.memory import view

# A candidate is ranked by one integer, its squared distance above its place, so that choosing
# among them takes no branch.
_PLACES = 512
_TICKS_PER_M2 = 2.0**28
_NOWHERE_M2 = 2.0**24


@vector_helper
def bearing_bin(x: float, y: float) -> np.int32:
    """It rises with the bearing as an arctangent would."""
    slope = y / (abs(x) + abs(y) + 1e-9)
    quarters = 1.0 + slope if x >= 0 else 3.0 - slope
    return np.int32(quarters * (BEARING_BINS / 4)) & (BEARING_BINS - 1)


@vector_helper
def pair_up(m: Record, a: Record, b: Record, pose: Pose, first: Whole, stride: Whole) -> None:
    """Fill `m.pairs` for every `stride`-th pick of `b`, whose pose in the frame of `a` this is.

    A partner is sought only among the points that `a` saw in about the same direction.
    """
    p, channel_at, (x, y, turn) = m.pairs, view(m.channel_at), pose
    cos, sin = math.cos(turn), math.sin(turn)
    p.count = count = (b.pick_count - first + stride - 1) // stride
    for k in range(count):
        j = p.pick[k] = b.picks[np.uint64(first + k * stride)]
        p.x[k], p.y[k] = cos * b.x[j] - sin * b.y[j], sin * b.x[j] + cos * b.y[j]
        p.range_m[k] = b.range_m[j]
    for k in range(count):
        p.partner[k] = bearing_bin(p.x[k] + x, p.y[k] + y)
    for k in range(count):
        px, py, channel = p.x[k] + x, p.y[k] + y, channel_at[p.partner[k]]
        best = np.uint64(2**63)
        for offset in range(2 * NEIGHBOURS + 1):
            place = np.uint64(max(channel, 0) + offset)
            dx, dy = px - a.x_at[place], py - a.y_at[place]
            apart = dx * dx + dy * dy
            ticks = np.int64((apart if apart < _NOWHERE_M2 else _NOWHERE_M2) * _TICKS_PER_M2)
            best = min(best, np.uint64(ticks * _PLACES) + place)
        i = p.partner[k] = a.point_at[best % np.uint64(_PLACES)]
        p.seen[k] = channel != UNSEEN
        p.found[k] = (channel != UNSEEN) & (best < np.uint64(_NOWHERE_M2 * _TICKS_PER_M2 * _PLACES))
        p.apart_x[k], p.apart_y[k] = px - a.x[i], py - a.y[i]
        p.normal_x[k], p.normal_y[k] = a.normal_x[i], a.normal_y[i]
        p.partner_range_m[k] = a.range_m[i]


_ROUGH_ROUNDS = 4  # These use every second pick.
_TIGHTENING = 0.7  # Of the slack, per round.
_DAMPING = 0.02  # Holds the pose where nothing constrains it, as along a bare corridor.
_NOISE_M, _NOISE_PER_M = 0.03, 0.006
_CLUTTER = 0.012  # Of the mean range: open places are lined with hedges and cars, not walls.
SLIDE = 0.02  # A squared distance along a surface counts this much beside one across it.
_LONE_POINT = 0.3  # The weight of a point with no normal, such as a leg or a leaf.
_UNSEEN_CREDIT = 0.4  # Without it the best pose would be the one that overlaps most: no motion.


@vector_helper
def align(m: Record, pose: Pose, slack_m: float, first_round: Whole) -> Pose:
    """Bring the later scan's picks onto the earlier one's surfaces, from `slack_m` away."""
    for each in range(first_round, ROUNDS):
        stride = 2 if each < _ROUGH_ROUNDS else 1
        pair_up(m, m.earlier, m.later, pose, each % stride, stride)
        x, y, turn = _step(m.pairs, slack_m, m.later.mean_range_m)
        pose = pose[0] - x, pose[1] - y, pose[2] - turn
        slack_m = max(_TIGHTENING * slack_m, _NOISE_M)
    return pose


@vector_helper
def _step(p: Record, slack_m: float, mean_range_m: float) -> Pose:
    """How far out the pose of these pairs is, by a robust Gauss-Newton step."""
    hxx = hyy = _DAMPING
    htt = _DAMPING * mean_range_m * mean_range_m
    hxy = hxt = hyt = gx = gy = gt = 0.0
    for k in range(p.count):
        dx, dy, nx, ny = p.apart_x[k], p.apart_y[k], p.normal_x[k], p.normal_y[k]
        apart, lone = dx * dx + dy * dy, (nx == 0) & (ny == 0)
        per_m = lone / (math.sqrt(apart) + 1e-9)
        nx, ny = nx + dx * per_m, ny + dy * per_m
        error, lever = nx * dx + ny * dy, p.x[k] * ny - p.y[k] * nx
        scale = slack_m + _NOISE_PER_M * p.range_m[k]
        fit = scale * scale / (scale * scale + error * error + SLIDE * apart)
        weight = p.found[k] * (1.0 - lone * (1.0 - _LONE_POINT)) * fit * fit
        wx, wy, wt = weight * nx, weight * ny, weight * lever
        hxx, hxy, hyy = hxx + wx * nx, hxy + wx * ny, hyy + wy * ny
        hxt, hyt, htt = hxt + wx * lever, hyt + wy * lever, htt + wt * lever
        gx, gy, gt = gx + wx * error, gy + wy * error, gt + wt * error
    # Eliminate the turn, and solve the 2 x 2 system that is left.
    sxx, sxy, syy = hxx - hxt * hxt / htt, hxy - hxt * hyt / htt, hyy - hyt * hyt / htt
    ex, ey = gx - hxt * gt / htt, gy - hyt * gt / htt
    determinant = sxx * syy - sxy * sxy
    x, y = (syy * ex - sxy * ey) / determinant, (sxx * ey - sxy * ex) / determinant
    return x, y, (gt - hxt * x - hyt * y) / htt


@vector_helper
def agreement(m: Record, a: Record, b: Record, pose: Pose) -> float:
    """The mean over b's picks of 1 on a's surfaces and -1 in space that a saw to be free."""
    pair_up(m, a, b, pose, np.int64(0), np.int64(1))
    p, total, noise_m = m.pairs, 0.0, max(_NOISE_M, _CLUTTER * b.mean_range_m)
    for k in range(p.count):
        dx, dy, nx, ny = p.apart_x[k], p.apart_y[k], p.normal_x[k], p.normal_y[k]
        across, lone = nx * dx + ny * dy, (nx == 0) & (ny == 0)
        error = across * across + (0.5 if lone else SLIDE) * (dx * dx + dy * dy)
        scale = noise_m + _NOISE_PER_M * p.range_m[k]
        fit = scale * scale / (scale * scale + error)
        px, py, misfit = p.x[k] + pose[0], p.y[k] + pose[1], (1.0 - fit) * (1.0 - fit)
        in_front = px * px + py * py < p.partner_range_m[k] * p.partner_range_m[k]
        total += p.found[k] * (fit - in_front * misfit * misfit)
        total += (1.0 - p.seen[k]) * _UNSEEN_CREDIT
    return total / p.count
