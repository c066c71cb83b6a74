"""Fine scan matching: refine a pose by point-to-line ICP, and judge how well it explains both scans."""

import math

from rtclock.kernels.scan_outline import NO_POINT, UNSEEN, EMPTY, bearing_bin
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper, vector_helper
from rtclock.primitives.memory import view

_NEIGHBOURS = 2
_DAMPING = 0.02
_SETTLED = 0.02
_NOISE_M = 0.03
_NOISE_PER_M = 0.006


@vector_helper
def nearest_point(m: Record, o: Record, x: float, y: float) -> int:
    """The closest of the points seen in about the direction of (x, y), or UNSEEN or EMPTY."""
    channel = view(m.channel_at)[bearing_bin(x, y)]
    if channel == UNSEEN:
        return UNSEEN
    best, least = EMPTY, math.inf
    last = view(m.nearest_m).size - 1
    for offset in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
        i = o.point_at[min(max(channel + offset, 0), last)]
        if i != NO_POINT:
            dx, dy = o.x[i] - x, o.y[i] - y
            if dx * dx + dy * dy < least:
                best, least = int(i), dx * dx + dy * dy
    return best


@vector_helper
def align(
    m: Record,
    a: Record,
    b: Record,
    x: float,
    y: float,
    turn: float,
    slack_m: float,
    rounds: int,
    stride: int,
) -> tuple[float, float, float]:
    """Gauss-Newton steps that bring b's picks onto a's surfaces, from within about `slack_m`."""
    for _ in range(rounds):
        cos, sin = math.cos(turn), math.sin(turn)
        hxx = hyy = _DAMPING
        htt = _DAMPING * b.mean_range_m * b.mean_range_m
        hxy = hxt = hyt = gx = gy = gt = 0.0
        for pick in range(0, b.pick_count, stride):
            j = b.picks[pick]
            rx, ry = cos * b.x[j] - sin * b.y[j], sin * b.x[j] + cos * b.y[j]
            i = nearest_point(m, a, rx + x, ry + y)
            if i < 0:
                continue
            dx, dy = rx + x - a.x[i], ry + y - a.y[i]
            nx, ny = float(a.normal_x[i]), float(a.normal_y[i])
            scale = slack_m + _NOISE_PER_M * b.range_m[j]
            apart, trust = dx * dx + dy * dy, 1.0
            if nx == 0 and ny == 0:
                length = math.sqrt(apart) + 1e-9
                nx, ny, trust = dx / length, dy / length, 0.3
            error = nx * dx + ny * dy
            misfit = 1.0 + (error * error + 0.02 * apart) / (scale * scale)
            weight, lever = trust / (misfit * misfit), rx * ny - ry * nx
            hxx += weight * nx * nx
            hxy += weight * nx * ny
            hyy += weight * ny * ny
            hxt += weight * nx * lever
            hyt += weight * ny * lever
            htt += weight * lever * lever
            gx += weight * nx * error
            gy += weight * ny * error
            gt += weight * lever * error
        # Eliminate the turn, and solve the 2 x 2 system that is left.
        sxx, sxy, syy = hxx - hxt * hxt / htt, hxy - hxt * hyt / htt, hyy - hyt * hyt / htt
        ex, ey = gx - hxt * gt / htt, gy - hyt * gt / htt
        determinant = sxx * syy - sxy * sxy
        step_x, step_y = (syy * ex - sxy * ey) / determinant, (sxx * ey - sxy * ex) / determinant
        x, y, turn = x - step_x, y - step_y, turn - (gt - hxt * step_x - hyt * step_y) / htt
        slack_m = max(0.7 * slack_m, _NOISE_M)
    return x, y, turn


@vector_helper
def compare(
    m: Record, a: Record, b: Record, x: float, y: float, turn: float
) -> tuple[float, float, float]:
    """Of b's picks, the shares that lie on a's surfaces, in space a saw as free, and out of view."""
    cos, sin = math.cos(turn), math.sin(turn)
    agree = clash = unseen = 0.0
    for pick in range(b.pick_count):
        j = b.picks[pick]
        px, py = cos * b.x[j] - sin * b.y[j] + x, sin * b.x[j] + cos * b.y[j] + y
        i = nearest_point(m, a, px, py)
        if i < 0:
            unseen += i == UNSEEN
            continue
        dx, dy = px - a.x[i], py - a.y[i]
        nx, ny = a.normal_x[i], a.normal_y[i]
        error = dx * dx + dy * dy
        if nx != 0 or ny != 0:
            error = (nx * dx + ny * dy) ** 2 + 0.02 * error
        else:
            error *= 0.5
        scale = _NOISE_M + _NOISE_PER_M * b.range_m[j]
        fit = 1.0 / (1.0 + error / (scale * scale))
        agree += fit
        if px * px + py * py < a.range_m[i] * a.range_m[i]:
            clash += (1.0 - fit) ** 4
    return agree / b.pick_count, clash / b.pick_count, unseen / b.pick_count
