"""The part of an interval timer that runs on the tick: keeping scans, and the OU likelihood.

An interval of any length fits: every `stride`-th scan is kept, the stride doubles whenever the
store fills, and the latest scan has a row of its own. Estimates use a fixed number of evenly
spaced samples of these, both ends included, so the number of scans tells them nothing.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.models.ou.likelihood_kernel import ou_log_likelihood, ou_reset, ou_update
from rtclock.perception.matching.outline import BLIND_M
from rtclock.perception.timer.clues import GAIT
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import copy_bytes, header, view

TIMER = layout(
    scans=np.int64,  # How many the interval has had.
    stride=np.int64,
    samples=np.int64,
    paper=np.bool_,
    beams=array(np.uint16),  # The beam behind each channel.
    kept_m=array(np.float32, ndim=2),  # An even number of rows, then one for the latest scan.
    squash_m=np.float64,
    farthest_m=np.float64,
    ou_step=np.int64,  # The OU process sees every ou_step-th channel.
    ou_means=array(np.float64),
    ou_scales=array(np.float64),
    ou_sample=array(np.float64),
    ou_log_likelihood=array(np.float64),
    ou=BLOCK,
    taus_s=array(np.float64),  # Evenly spaced in their logarithm.
    log_prior=array(np.float64),  # A density per second.
    max_interval_s=np.float64,
    prior_low_s=np.float64,
    prior_high_s=np.float64,
    # The rest is for the default method: see estimate.py and clues.py.
    ou_first=np.float64,  # The OU likelihood's own grid, in log(lambda tau).
    ou_spacing=np.float64,
    ou_only=np.bool_,
    quiet_ou_peak=np.float64,
    least_spread=np.float64,
    gait=GAIT,
    weights=array(np.float64, ndim=3),
    ceilings=array(np.float64),
)


@kernel
def timer_start(block: Bytes) -> None:
    s = header(block, TIMER)
    s.scans, s.stride = 0, 1


@kernel
def timer_update(block: Bytes, ranges_m: NDArray[np.float32]) -> None:
    """Take the interval's next scan, which must have the model's number of beams."""
    s = header(block, TIMER)
    kept_m, beams = view(s.kept_m), view(s.beams)
    room = kept_m.shape[0] - 1
    latest_m = kept_m[room]
    for channel in range(beams.size):
        latest_m[channel] = ranges_m[beams[channel]]
    if s.scans == room * s.stride:
        for row in range(1, room // 2):
            copy_bytes(kept_m[row], kept_m[2 * row])
        s.stride *= 2
    if s.scans % s.stride == 0:
        copy_bytes(kept_m[s.scans // s.stride], latest_m)
    s.scans += 1


@helper
def gap_count(s: Record) -> int:
    return max(min(s.samples, s.scans) - 1, 0)


@helper
def kept_near(s: Record, share: float) -> tuple[int, int]:
    """The row and the number of the kept scan nearest to this share of the interval."""
    last = s.scans - 1
    row = min(int(share * last / s.stride + 0.5), last // s.stride)
    if last - share * last <= abs(row * s.stride - share * last):
        return view(s.kept_m).shape[0] - 1, last
    return row, row * s.stride


@kernel
def timer_weigh_ou(block: Bytes) -> None:
    """Store the OU log-likelihood of the samples so far. The interval may go on afterwards.

    The paper's channels are z-scored ranges, with 0 for no return. The default's are squashed
    first, so that a glimpse down a corridor does not outweigh the rest, and hold their value while
    a return is missing.
    """
    s = header(block, TIMER)
    kept_m, y, ou = view(s.kept_m), view(s.ou_sample), view(s.ou)
    means, scales = view(s.ou_means), view(s.ou_scales)
    gaps, step, squash_m, farthest_m = gap_count(s), s.ou_step, s.squash_m, s.farthest_m
    ou_reset(ou)
    for i in range(y.size):
        y[i] = 0.0
    # Backwards first, only so that a channel which starts without a return holds its first one.
    for sample in range(0 if s.paper else -gaps, gaps + 1 if gaps else 0):
        ranges_m = kept_m[kept_near(s, abs(sample) / gaps)[0]]
        for i in range(y.size):
            range_m = ranges_m[i * step]
            if s.paper:
                y[i] = (range_m - means[i]) * scales[i] if math.isfinite(range_m) else 0.0
            elif BLIND_M < range_m < farthest_m:
                y[i] = (range_m / (range_m + squash_m) - means[i]) * scales[i]
        if sample >= 0:
            ou_update(ou, y)
    ou_log_likelihood(ou, view(s.ou_log_likelihood))
