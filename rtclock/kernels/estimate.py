"""An interval's estimate: scan matching, then the posterior. Too uneven in cost for the tick."""

import math

import numpy as np

from rtclock.kernels.cues import (
    FEATURES,
    GOOD_QUALITY,
    OPENNESS,
    OU_PEAK,
    QUALITY,
    SHARE,
    SLIGHT,
    STEP_DEVIATION,
    STEP_MEAN,
    STEPS,
    TURN,
    Cue,
    Floats,
    X,
    Y,
    choose_cue,
    describe,
)
from rtclock.kernels.movers import follow_movers
from rtclock.kernels.scan_match import MATCH_WORK, NO_ROW, match_scans
from rtclock.kernels.scan_outline import MATCHER
from rtclock.kernels.timer import BLIND_M, TIMER, gap_count, kept_near
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, long_kernel
from rtclock.primitives.memory import copy_bytes, header, view

SCRATCH = layout(
    gaps=np.int64,
    cue=np.int64,
    moves=array(np.float64, ndim=2),  # These three are described in cues.py.
    scene=array(np.float64),
    features=array(np.float64),
    posterior=array(np.float64),  # The probability of each tau.
    background_m=array(np.float32),
    times_open=array(np.int32),
    movers=array(np.float64, ndim=3),
    match=BLOCK,
)
TAIL = 0.05  # Of the posterior, on each side of the reported interval.
CENTRE, LOG_SPREAD, SKEW = range(3)  # The rows of a cue's weights.
MAX_SPREAD = 0.6  # In log seconds. A vaguer cue is not informative.
_FAR_PAST = 1.3  # Times max_interval_s.
_PAUSE_SHARE = 0.4  # Of max_interval_s: the longer an interval, the rarer for all to stay still.
_SURE = 1.3  # Times the quality at which a match is half trusted.
_MAX_PIECES = 3


@long_kernel
def timer_estimate(block: Bytes, scratch: Bytes) -> tuple[float, float, float, bool]:
    """(seconds, low, high, informative), once `timer_weigh_ou` has run. Writes only to scratch."""
    s, w = header(block, TIMER), header(scratch, SCRATCH)
    taus_s, log_prior, posterior = view(s.taus_s), view(s.log_prior), view(w.posterior)
    w.gaps, w.cue = gap_count(s), Cue.NONE.value
    for i in range(posterior.size):
        posterior[i] = 0.0
    informative = w.gaps > 0
    if informative and s.paper:
        w.cue = Cue.OU.value
        copy_bytes(posterior, view(s.ou_log_likelihood))
    elif informative:
        _observe(s, w)
        informative = _weigh_cues(s, w)
    mode = 0
    for i in range(posterior.size):
        posterior[i] += log_prior[i]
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
    if not informative:
        low, high = min(low, s.prior_low_s), max(high, s.prior_high_s)
    return seconds, min(low, seconds), max(high, seconds), informative


@helper
def _observe(s: Record, w: Record) -> None:
    """Fill in `moves` and `scene`."""
    moves, scene = view(w.moves), view(w.scene)
    header(view(w.match), MATCH_WORK).later_row = NO_ROW
    for gap in range(moves.shape[0]):
        for column in range(moves.shape[1]):
            moves[gap, column] = 0.0
        if gap < w.gaps and not s.ou_only:
            _measure_move(s, w, gap)
    matcher = header(view(s.matcher), MATCHER)
    scene[STEPS], scene[STEP_MEAN], scene[STEP_DEVIATION] = follow_movers(s, matcher, w)
    scene[OPENNESS] = _openness(s, w.gaps)
    values, best = view(s.ou_log_likelihood), 1
    for i in range(2, values.size - 1):
        if values[i] > values[best]:
            best = i
    before, after = values[best] - values[best - 1], values[best] - values[best + 1]
    shift = 0.5 * (before - after) / max(before + after, abs(before - after), 1e-12)
    scene[OU_PEAK] = s.ou_first + s.ou_spacing * (best + shift)


@helper
def _openness(s: Record, gaps: int) -> float:
    """The mean squashed range of the samples' returns: robots hurry where there is room."""
    total = count = 0.0
    for sample in range(gaps + 1):
        for range_m in view(s.kept_m)[kept_near(s, sample / gaps)[0]]:
            if BLIND_M < range_m < s.farthest_m:
                total, count = total + range_m / (range_m + s.squash_m), count + 1
            elif range_m > 1:
                total, count = total + 1, count + 1
    return 4 * total / max(count, 1.0)


@helper
def _measure_move(s: Record, w: Record, gap: int) -> None:
    """Match the gap's two samples; if they match badly, go by way of the scans between them."""
    matcher, work = header(view(s.matcher), MATCHER), header(view(w.match), MATCH_WORK)
    kept_m, move = view(s.kept_m), view(w.moves)[gap]
    span = kept_near(s, (gap + 1) / w.gaps)[1] - kept_near(s, gap / w.gaps)[1]
    move[SHARE] = span / (s.scans - 1)
    for pieces in (1, min(span // s.stride, _MAX_PIECES)):
        x = y = turn = 0.0
        worst = 1.0
        for piece in range(pieces):
            first = kept_near(s, (gap + piece / pieces) / w.gaps)[0]
            second = kept_near(s, (gap + (piece + 1) / pieces) / w.gaps)[0]
            dx, dy, turned, quality = match_scans(matcher, work, kept_m, first, second)
            cos, sin = math.cos(turn), math.sin(turn)
            x, y, turn = x + cos * dx - sin * dy, y + sin * dx + cos * dy, turn + turned
            worst = min(worst, quality)
        if worst > move[QUALITY]:
            move[X], move[Y], move[TURN], move[QUALITY] = x, y, turn, worst
        if worst >= _SURE * view(s.gait)[GOOD_QUALITY] or span < 2 * s.stride:
            break


@helper
def _weigh_cues(s: Record, w: Record) -> bool:
    """Put the log-likelihood of each tau in `posterior`, and say whether it is informative.

    It is a Student t in log tau with 2 degrees of freedom, and a scale of its own on each side.
    """
    gait, moves, scene, f = view(s.gait), view(w.moves), view(w.scene), view(w.features)
    taus_s, out = view(s.taus_s), view(w.posterior)
    cue = Cue.OU if s.ou_only else choose_cue(gait, moves, scene)
    if cue == Cue.NONE or (cue == Cue.OU and scene[OU_PEAK] < s.quiet_ou_peak):
        for i in range(out.size):
            out[i] = -taus_s[i] / (_PAUSE_SHARE * s.max_interval_s)
        return False
    w.cue = cue.value
    describe(cue, gait, moves, scene, f)
    weights = view(s.weights)[w.cue]
    centre = log_spread = skew = 0.0
    for i in range(FEATURES):
        centre += weights[CENTRE, i] * f[i]
        log_spread += weights[LOG_SPREAD, i] * f[i]
        skew += weights[SKEW, i] * f[i]
    below = math.hypot(math.exp(log_spread - skew), s.least_spread)
    above = math.hypot(math.exp(log_spread + skew), s.least_spread)
    for i in range(out.size):
        excess = math.log(taus_s[i]) - centre
        out[i] = -1.5 * math.log(2.0 + (excess / (above if excess > 0 else below)) ** 2)
        out[i] -= f[SLIGHT] * taus_s[i] / (_PAUSE_SHARE * s.max_interval_s)
    matching_failed = cue == Cue.OU and not s.ou_only  # As it does when the interval is too long.
    in_range = math.exp(centre) < _FAR_PAST * s.max_interval_s
    return in_range and math.sqrt(below * above) < MAX_SPREAD and not matching_failed


@helper
def _quantile(taus_s: Floats, posterior: Floats, share: float) -> float:
    i = 0
    while i < posterior.size - 1 and share > posterior[i]:
        share -= posterior[i]
        i += 1
    tau_s = taus_s[i] * math.exp(math.log(taus_s[1] / taus_s[0]) * (share / posterior[i] - 0.5))
    return min(max(tau_s, taus_s[0]), taus_s[-1])
