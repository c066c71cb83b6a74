"""An interval's estimate: scan matching, then the posterior. Too uneven in cost for the tick."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.kernels.cues import CUES, QUALITY, SHARE, TURN, X, Y, weigh_cues
from rtclock.kernels.scan_match import MATCH_WORK, match_scans
from rtclock.kernels.scan_outline import MATCHER
from rtclock.kernels.timer import TIMER, gap_count, kept_near
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, long_kernel
from rtclock.primitives.memory import copy_bytes, header, view

SCRATCH = layout(
    gaps=np.int64,
    moves=array(np.float64, ndim=2),  # A row per gap between samples; see cues.py.
    posterior=array(np.float64),  # The probability of each tau.
    match=BLOCK,
)
TAIL = 0.05  # Of the posterior, on each side of the reported interval.
_MAX_PIECES = 3


@long_kernel
def timer_estimate(block: Bytes, scratch: Bytes) -> tuple[float, float, float, bool]:
    """(seconds, low, high, informative), once `timer_weigh_ou` has run. Writes only to scratch."""
    s, w = header(block, TIMER), header(scratch, SCRATCH)
    taus_s, log_prior, posterior = view(s.taus_s), view(s.log_prior), view(w.posterior)
    w.gaps = gap_count(s)
    informative = w.gaps > 0
    if informative and s.paper:
        copy_bytes(posterior, view(s.ou_log_likelihood))
    elif informative:
        for gap in range(w.gaps):
            _measure_move(s, w, gap)
        informative = weigh_cues(header(view(s.cues), CUES), s, w)
    mode = 0
    for i in range(posterior.size):
        posterior[i] = log_prior[i] + (posterior[i] if informative else 0.0)
        if posterior[i] > posterior[mode]:
            mode = i
    peak, total = posterior[mode], 0.0
    for i in range(posterior.size):
        posterior[i] = math.exp(posterior[i] - peak) * taus_s[i]  # A cell is as wide as its tau.
        total += posterior[i]
    for i in range(posterior.size):
        posterior[i] /= total
    low, high = _quantile(taus_s, posterior, TAIL), _quantile(taus_s, posterior, 1 - TAIL)
    seconds = taus_s[mode] if s.paper and informative else _quantile(taus_s, posterior, 0.5)
    return seconds, min(low, seconds), max(high, seconds), informative


@helper
def _measure_move(s: Record, w: Record, gap: int) -> None:
    """Match the gap's two samples; if they match badly, go by way of the scans between them."""
    matcher, work = header(view(s.matcher), MATCHER), header(view(w.match), MATCH_WORK)
    kept_m, move = view(s.kept_m), view(w.moves)[gap]
    good_quality = header(view(s.cues), CUES).good_quality
    span = kept_near(s, (gap + 1) / w.gaps)[1] - kept_near(s, gap / w.gaps)[1]
    move[SHARE], move[QUALITY] = span / (s.scans - 1), -1.0
    for pieces in (1, min(span // s.stride, _MAX_PIECES)):
        x = y = turn = 0.0
        worst = 1.0
        for piece in range(pieces):
            first = kept_near(s, (gap + piece / pieces) / w.gaps)[0]
            second = kept_near(s, (gap + (piece + 1) / pieces) / w.gaps)[0]
            dx, dy, turned, quality = match_scans(matcher, work, kept_m[first], kept_m[second])
            cos, sin = math.cos(turn), math.sin(turn)
            x, y, turn = x + cos * dx - sin * dy, y + sin * dx + cos * dy, turn + turned
            worst = min(worst, quality)
        if worst > move[QUALITY]:
            move[X], move[Y], move[TURN], move[QUALITY] = x, y, turn, worst
        if worst >= good_quality or span < 2 * s.stride:
            break


@helper
def _quantile(taus_s: NDArray[np.float64], posterior: NDArray[np.float64], share: float) -> float:
    i = 0
    while i < posterior.size - 1 and share > posterior[i]:
        share -= posterior[i]
        i += 1
    tau_s = taus_s[i] * math.exp(math.log(taus_s[1] / taus_s[0]) * (share / posterior[i] - 0.5))
    return min(max(tau_s, taus_s[0]), taus_s[-1])
