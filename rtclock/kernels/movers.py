"""How far the things that pass a still sensor go from one sample to the next."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.kernels.timer import kept_near
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import view

MAX_MOVERS = 24
_STANDS_OUT_M = 0.25  # A mover is at least this far in front of the background.
_BODY_M = 0.35  # Returns this close together are one mover, as two legs are.
_MIN_RETURNS = 3  # Fewer may be a beam that grazes an edge.
_JITTER_M = 0.03


@helper
def follow_movers(s: Record, m: Record, w: Record) -> tuple[float, float, float]:
    """The steps seen per gap, and the mean and deviation of log(step / the gap's share).

    The background is each channel's greatest range in the interval, and a mover's step is to
    the nearest one in the sample before.
    """
    kept_m, background_m, movers = view(s.kept_m), view(w.background_m), view(w.movers)
    for sample in range(w.gaps + 1):
        ranges_m = kept_m[kept_near(s, sample / w.gaps)[0]]
        for channel in range(ranges_m.size):
            if sample == 0:
                background_m[channel] = 0.0
            if background_m[channel] < ranges_m[channel] < m.farthest_m:
                background_m[channel] = ranges_m[channel]
    steps = total = squares = 0.0
    count = number = 0
    for sample in range(w.gaps + 1):
        now, before = movers[sample % 2], movers[1 - sample % 2]
        count_before, number_before = count, number
        row, number = kept_near(s, sample / w.gaps)
        count = _find_movers(m, kept_m[row], background_m, now)
        for i in range(count if count_before else 0):
            step_m = math.inf
            for j in range(count_before):
                step_m = min(step_m, math.hypot(now[i, 0] - before[j, 0], now[i, 1] - before[j, 1]))
            value = math.log((step_m + _JITTER_M) * (s.scans - 1) / (number - number_before))
            steps, total, squares = steps + 1, total + value, squares + value * value
    mean = total / max(steps, 1.0)
    return steps / w.gaps, mean, math.sqrt(max(squares / max(steps, 1.0) - mean * mean, 0.0))


@helper
def _find_movers(
    m: Record,
    ranges_m: NDArray[np.float32],
    background_m: NDArray[np.float32],
    centres: NDArray[np.float64],
) -> int:
    directions, nearest_m = view(m.directions), view(m.nearest_m)
    count = returns = 0
    centre_x = centre_y = 0.0
    for channel in range(ranges_m.size):
        range_m = ranges_m[channel]
        if not nearest_m[channel] < range_m < background_m[channel] - _STANDS_OUT_M:
            continue
        dx = range_m * directions[channel, 0] - centre_x
        dy = range_m * directions[channel, 1] - centre_y
        returns = returns + 1 if dx * dx + dy * dy < _BODY_M**2 else 1
        centre_x, centre_y = centre_x + dx / returns, centre_y + dy / returns
        if returns == _MIN_RETURNS:
            if count == MAX_MOVERS:
                break
            count += 1
        if returns >= _MIN_RETURNS:
            centres[count - 1, 0], centres[count - 1, 1] = centre_x, centre_y
    return count
