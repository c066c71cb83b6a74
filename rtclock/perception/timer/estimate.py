"""An interval's estimate: how the sensor and passers-by moved, then the posterior.

Its cost varies, so it never runs on the tick.

`s` is a TIMER header and `w` a SCRATCH header.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.perception.matching.outline import BLIND_M, MATCHER, SEARCH, TRACE, ask_matcher
from rtclock.perception.timer.clues import FEATURES, SCENE, Clue, choose_clue, weigh_clues
from rtclock.perception.timer.kernel import TIMER, gap_count, kept_near
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, long_kernel, vector_helper
from rtclock.primitives.memory import (
    address_of,
    call_address,
    copy_bytes,
    header,
    record_at,
    stack_record,
    view,
)

MAX_MOVERS = 24
_STANDS_OUT_M = 0.25  # A mover is at least this far in front of the background.
_BODY_M = 0.35  # Returns this close together are one mover, as two legs are.
_MIN_RETURNS = 3  # Fewer may be a beam that grazes an edge.
_OPEN_SIDE = 3  # No return is open space, not a dropout, if this many channels each side agree,
_OPEN_SAMPLES = 2  # in this many samples.
_JITTER_M = 0.03


@helper
def follow_movers(s: Record, m: Record, w: Record, gaps: int) -> tuple[float, float, float]:
    """The steps seen per gap, and the mean and deviation of log(step / the gap's share).

    A mover's step is its distance from the nearest one in the sample before.
    """
    kept_m, movers = view(s.kept_m), view(w.movers)
    steps = total = squares = 0.0
    count = number = 0
    for sample in range(gaps + 1):
        now, before = movers[sample % 2], movers[1 - sample % 2]
        count_before, number_before = count, number
        row, number = kept_near(s, sample / gaps)
        count = _find_movers(m, kept_m[row], view(w.background_m), now)
        for i in range(count if count_before else 0):
            least = math.inf
            for j in range(count_before):
                dx, dy = now[i, 0] - before[j, 0], now[i, 1] - before[j, 1]
                least = min(least, dx**2 + dy**2)
            share = max(number - number_before, 1) / (s.scans - 1)
            value = math.log((math.sqrt(least) + _JITTER_M) / share)
            steps, total, squares = steps + 1, total + value, squares + value * value
    mean = total / max(steps, 1.0)
    return steps / gaps, mean, math.sqrt(max(squares / max(steps, 1.0) - mean * mean, 0.0))


@helper
def find_background(s: Record, w: Record) -> None:
    """Each channel's greatest range in the interval."""
    background_m, times_open = view(w.background_m), view(w.times_open)
    for channel in range(background_m.size):
        background_m[channel] = times_open[channel] = 0
    for sample in range(w.scene.gaps + 1):
        ranges_m, missing = view(s.kept_m)[kept_near(s, sample / w.scene.gaps)[0]], 0
        for channel in range(ranges_m.size):
            if BLIND_M < ranges_m[channel] < s.farthest_m:
                background_m[channel], missing = max(background_m[channel], ranges_m[channel]), 0
                continue
            missing += 1
            if missing > 2 * _OPEN_SIDE:
                times_open[channel - _OPEN_SIDE] += 1
                if times_open[channel - _OPEN_SIDE] >= _OPEN_SAMPLES:
                    background_m[channel - _OPEN_SIDE] = s.farthest_m


@helper
def _find_movers(
    m: Record,
    ranges_m: NDArray[np.float32],
    background_m: NDArray[np.float32],
    centres: NDArray[np.float64],
) -> int:
    """Write the centre of each group of returns in front of the background, and count them."""
    directions, nearest_m = view(m.directions), view(m.nearest_m)
    count = returns = last = 0
    x = y = 0.0
    for channel in range(ranges_m.size):
        range_m = ranges_m[channel]
        if not nearest_m[channel] < range_m < background_m[channel] - _STANDS_OUT_M:
            continue
        dx, dy = range_m * directions[channel, 0] - x, range_m * directions[channel, 1] - y
        unbroken = returns >= _MIN_RETURNS or channel == last + 1
        returns = returns + 1 if unbroken and dx * dx + dy * dy < _BODY_M**2 else 1
        x, y, last = x + dx / returns, y + dy / returns, channel
        if returns == _MIN_RETURNS:
            if count == MAX_MOVERS:
                break
            count += 1
        if returns >= _MIN_RETURNS:
            centres[count - 1, 0], centres[count - 1, 1] = x, y
    return count


FINER = 4  # Where samples are too far apart, up to this many steps are taken between two.
_SURE = 1.35  # Times the quality at which a match is half trusted.
_LONG_STEP_M = 0.4  # Movers that step further may be mistaken for each other.


@helper
def observe_move(s: Record, w: Record, gap: int) -> None:
    """Match the gap's two samples; if they match badly, go by way of the scans between them."""
    m, gaps = header(view(w.matcher), MATCHER), w.scene.gaps
    kept_m, move = view(s.kept_m), w.scene.moves[gap]
    if gap == 0:
        w.traced_row = -1
    span = kept_near(s, (gap + 1) / gaps)[1] - kept_near(s, gap / gaps)[1]
    move.share = span / (s.scans - 1)
    for pieces in (1, min(span // s.stride, FINER - 1)):
        x = y = turn = 0.0
        worst = 1.0
        for piece in range(pieces):
            first = kept_near(s, (gap + piece / pieces) / gaps)[0]
            second = kept_near(s, (gap + (piece + 1) / pieces) / gaps)[0]
            for row in (first, second):
                copy_bytes(m.earlier, m.later)
                if row != w.traced_row:
                    copy_bytes(view(m.ranges_m), kept_m[row])
                    ask_matcher(m, TRACE)
                    w.traced_row = row
            ask_matcher(m, SEARCH)
            cos, sin = math.cos(turn), math.sin(turn)
            x, y = x + cos * m.x_m - sin * m.y_m, y + sin * m.x_m + cos * m.y_m
            turn, worst = turn + m.turn_rad, min(worst, m.quality)
        if worst > move.quality:
            move.x_m, move.y_m, move.turn_rad, move.quality = x, y, turn, worst
        if worst >= _SURE * s.gait.good_quality or span < 2 * s.stride:
            break


@helper
def observe_scene(s: Record, w: Record) -> None:
    scene = w.scene
    scene.steps, scene.step_mean, scene.step_deviation, scene.step_gaps = 0, 0, 0, scene.gaps
    if choose_clue(s.gait, scene) != Clue.MOTION:
        find_background(s, w)
        for gaps in (scene.gaps, min(FINER * scene.gaps, (s.scans - 1) // s.stride)):
            steps, mean, deviation = follow_movers(s, header(view(w.matcher), MATCHER), w, gaps)
            scene.steps, scene.step_mean, scene.step_deviation = steps, mean, deviation
            scene.step_gaps = gaps
            if math.exp(mean) / gaps < _LONG_STEP_M:
                break
    scene.openness = _openness(s, scene.gaps)
    values, best = view(s.ou_log_likelihood), 1
    for i in range(2, values.size - 1):
        if values[i] > values[best]:
            best = i
    before, after = values[best] - values[best - 1], values[best] - values[best + 1]
    shift = 0.5 * (before - after) / max(before + after, abs(before - after), 1e-12)
    scene.ou_peak = s.ou_first + s.ou_spacing * (best + shift)


@vector_helper
def _openness(s: Record, gaps: int) -> float:
    """The samples' mean squashed range, times 4 so that it changes about as log range does."""
    total = count = 0.0
    for sample in range(gaps + 1):
        for range_m in view(s.kept_m)[kept_near(s, sample / gaps)[0]]:
            if range_m > BLIND_M:
                total, count = total + 1.0 - s.squash_m / (range_m + s.squash_m), count + 1
    return 4 * total / max(count, 1.0)


SCRATCH = layout(
    entry=np.int64,  # The address of `estimate_at`.
    timer=np.int64,  # The address of the TIMER block to read.
    seconds=np.float64,
    low=np.float64,
    high=np.float64,
    informative=np.bool_,
    # The likelihood of log seconds, before the prior: its peak, and its scale on each side.
    centre=np.float64,
    below=np.float64,
    above=np.float64,
    traced_row=np.int64,  # The kept scan whose outline the matcher has.
    clue=np.int64,
    scene=SCENE,
    features=FEATURES,
    feature_values=array(np.float64),  # The same, for weighing.
    posterior=array(np.float64),  # The probability of each tau.
    background_m=array(np.float32),
    times_open=array(np.int32),
    movers=array(np.float64, ndim=3),
    matcher=BLOCK,
)
TAIL = 0.05  # Of the posterior, on each side of the reported interval.
_PAPER_SPREAD = 0.2  # Its own likelihood is far too narrow to be believed.
_MAX_WIDTH = 10.0  # Past this high / low, an estimate is not informative.


@long_kernel
def timer_estimate(block: Bytes, scratch: Bytes) -> tuple[float, float, float, bool]:
    """(seconds, low, high, informative), once `timer_weigh_ou` has run. Writes only to scratch."""
    w = header(scratch, SCRATCH)
    w.timer = address_of(block)
    call_address(w.entry, address_of(scratch))
    return w.seconds, w.low, w.high, w.informative


def estimate_at(address: int) -> int:
    """`timer_estimate` for `call_address`, given the address of a scratch whose `timer` is set."""
    w = record_at(address, SCRATCH)
    s = record_at(w.timer, TIMER)
    taus_s, log_prior, posterior = view(s.taus_s), view(s.log_prior), view(w.posterior)
    copy_bytes(w.scene, stack_record(SCENE))
    w.scene.gaps, w.clue = gap_count(s), Clue.NONE.value
    for i in range(posterior.size):
        posterior[i] = 0.0
    informative = w.scene.gaps > 0
    if informative and s.paper:
        w.clue = Clue.OU.value
        copy_bytes(posterior, view(s.ou_log_likelihood))
    elif informative:
        for gap in range(0 if s.ou_only else w.scene.gaps):
            observe_move(s, w, gap)
        observe_scene(s, w)
        informative = weigh_clues(s, w)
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
    informative &= s.paper or high < _MAX_WIDTH * low
    if not informative:
        low, high = min(low, s.prior_low_s), max(high, s.prior_high_s)
    w.seconds, w.low, w.high = seconds, min(low, seconds), max(high, seconds)
    w.informative = informative
    if s.paper:
        w.centre, w.below, w.above = math.log(seconds), _PAPER_SPREAD, _PAPER_SPREAD
    return 1


@helper
def _quantile(taus_s: NDArray[np.float64], posterior: NDArray[np.float64], share: float) -> float:
    i = 0
    while i < posterior.size - 1 and share > posterior[i]:
        share -= posterior[i]
        i += 1
    tau_s = taus_s[i] * math.exp(math.log(taus_s[1] / taus_s[0]) * (share / posterior[i] - 0.5))
    return min(max(tau_s, taus_s[0]), taus_s[-1])
