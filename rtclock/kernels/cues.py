"""From what the scans showed to the likelihood of each duration."""

import math

import numpy as np

from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import view

CUES = layout(speed=np.float64, turn_rate=np.float64, spread=np.float64, good_quality=np.float64)
SHARE, X, Y, TURN, QUALITY = range(5)
MOVE_COLUMNS = 5


@helper
def weigh_cues(c: Record, s: Record, w: Record) -> bool:
    moves, taus, out = view(w.moves), view(s.taus_s), view(w.posterior)
    total = 0.0
    for gap in range(w.gaps):
        total += math.hypot(
            math.hypot(moves[gap, X], moves[gap, Y]) / c.speed, moves[gap, TURN] / c.turn_rate
        )
    if total < 0.1:
        return False
    for i in range(taus.size):
        out[i] = -2.5 * math.log(1 + (math.log(taus[i] / total) / c.spread) ** 2 / 4)
    return True
