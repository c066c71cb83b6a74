"""What an interval's scans showed, as a few features, and the likelihood of its length from them.

A model file holds a GAIT, and a weight for each of FEATURES, as plain lists in these orders.

Each clue gives a first guess of log(duration) and features by which calibration corrects that guess
and says how far to trust it: the likelihood's centre, log spread and skew are linear in them.

`s` is a TIMER header and `w` a SCRATCH header.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import helper, long_kernel
from rtclock.primitives.memory import copy_bytes, stack_record, view
from rtclock.scans import Floats

Method = Literal["motion", "paper"]
MAX_SAMPLES = 65


class Clue(IntEnum):
    MOTION = 0  # The sensor moved, and its scans match.
    MOVERS = 1  # The sensor was still, and things moved past it.
    OU = 2  # Only the OU likelihood is left.
    NONE = 3  # Nothing changed.


MOVE = layout(
    share=np.float64,  # Of the interval.
    x_m=np.float64,
    y_m=np.float64,
    turn_rad=np.float64,
    quality=np.float64,
)
SCENE = layout(
    gaps=np.int64,  # Between samples.
    moves=np.dtype((MOVE, (MAX_SAMPLES - 1,))),  # One for each gap.
    ou_peak=np.float64,  # The log(lambda tau) at which the OU likelihood is greatest.
    steps=np.float64,  # See follow_movers,
    step_mean=np.float64,
    step_deviation=np.float64,
    step_gaps=np.int64,  # which used this many gaps.
    openness=np.float64,
)
GAIT = layout(
    # Its shape, which is fitted together with the weights.
    log_turn_rate=np.float64,
    log_norm=np.float64,  # Of the norm that joins driving and turning: 1 if it does one at a time.
    log_power=np.float64,  # Of the mean over gaps.
    pivot_x_m=np.float64,  # The point that the robot turns about, in the sensor's frame.
    pivot_y_m=np.float64,
    # The rest is measured.
    speed_m_s=np.float64,
    good_quality=np.float64,  # A match of this quality is half trusted.
    still_m=np.float64,
    ou_lag=np.float64,  # From `ou_peak` to log seconds.
    usual_openness=np.float64,
    known_uneven=np.float64,  # Calibration saw few intervals more uneven than this.
)
# Most are about zero for a usual interval.
FEATURES = layout(
    guess=np.float64,  # Of log seconds.
    one=np.float64,
    size=np.float64,  # How large the guess is, or for movers their steps.
    ou_excess=np.float64,  # How much longer the OU likelihood finds the interval, squashed.
    uneven=np.float64,  # How much the robot's speed differs between gaps.
    log_uneven=np.float64,
    turning=np.float64,  # The share of the motion that is turning.
    doubt=np.float64,  # The share of the gaps that matched badly, or how few the movers are.
    slight=np.float64,  # Near 1 if there was hardly any motion.
    rough=np.float64,  # How much the velocity changes from gap to gap: more, the longer a gap.
    room=np.float64,  # How open the place is: robots hurry where there is room.
    swerve=np.float64,  # As `rough`, for the rate of turn alone.
)
GAIT_SIZE, FEATURE_COUNT = len(GAIT.names or ()), len(FEATURES.names or ())
# A clue's weights are a matrix, with these rows and a column for each feature.
CENTRE, LOG_SPREAD, SKEW = range(3)
WEIGHTS_SHAPE = (int(Clue.NONE), 3, FEATURE_COUNT)


def named(values: ArrayLike, fields: np.dtype) -> NDArray[Any]:
    """The last axis of an array of floats, by the names of `fields`. Writing goes through."""
    return np.asarray(values, np.float64).view(fields)[..., 0]


_USUAL_UNEVEN, _USUAL_ROUGH, _USUAL_TURNING = 0.2, 0.3, 0.3
_NOISE_SHARE = 0.03  # Unevenness below this is the matcher's own.
_FLOOR = 0.01  # Keeps powers and shares of nothing finite.
_NOISY = 6.0  # Where 1 - quality is over 1 / _NOISY, the limits of stillness grow with it.
_STILL_RAD = 0.02
_QUALITY_WIDTH = 0.13  # Trust in a match rises over this share of `good_quality`.
_MIN_TRUST = 0.3
_MIN_STEPS = 0.7
_STEP_DEVIATIONS = 0.3  # Steps between movers that were mistaken for each other also vary more.
_SLIGHT_S = 0.3


@helper
def _trust(quality: float, gait: Record) -> float:
    return 1.0 / (1.0 + math.exp((1.0 - quality / gait.good_quality) / _QUALITY_WIDTH))


@helper
def choose_clue(gait: Record, scene: Record) -> Clue:
    x = y = turn = trusted = extent = best = 0.0
    for gap in range(scene.gaps):
        move = scene.moves[gap]
        trust = _trust(move.quality, gait)
        trusted += trust * move.share
        # Summed, so that a slow drift shows and the noise of the samples in between cancels.
        x, y, turn = x + move.x_m, y + move.y_m, turn + move.turn_rad
        extent = max(extent, math.sqrt(x * x + y * y) / gait.still_m, abs(turn) / _STILL_RAD)
        best = max(best, move.quality)
    if trusted < _MIN_TRUST:
        return Clue.OU
    if extent > max(1.0, _NOISY * (1.0 - best)):
        return Clue.MOTION
    return Clue.MOVERS if scene.steps >= _MIN_STEPS else Clue.NONE


@helper
def _describe_motion(gait: Record, scene: Record, f: Record) -> None:
    """Each gap gives the interval's length if the robot moved at its usual speed throughout.

    Their power mean leans to the greatest, since a robot is more often held up than hurried.
    """
    turn_rate, norm = math.exp(gait.log_turn_rate), math.exp(gait.log_norm)
    power, pivot_x, pivot_y = math.exp(gait.log_power), gait.pivot_x_m, gait.pivot_y_m
    weights = total = squares = powers = turning = 0.0
    rough = swerve = pairs = last_x = last_y = last_turn = last_weight = 0.0
    for gap in range(scene.gaps):
        move = scene.moves[gap]
        share, turn = move.share, move.turn_rad
        if share == 0:
            break
        # The pivot's path, taken as an arc: its chord in the frame half-way round, lengthened.
        cos, sin = math.cos(turn / 2), math.sin(turn / 2)
        scale = (1.0 + turn * turn / 24) / (share * gait.speed_m_s)
        x = (cos * move.x_m + sin * move.y_m - 2 * sin * pivot_y) * scale
        y = (cos * move.y_m - sin * move.x_m + 2 * sin * pivot_x) * scale
        turn /= share * turn_rate
        drive_s, turn_s = math.sqrt(x * x + y * y) + _FLOOR, abs(turn) + _FLOOR
        seconds = (drive_s**norm + turn_s**norm) ** (1 / norm)
        weight = share * (_trust(move.quality, gait) + _FLOOR)
        weights, total = weights + weight, total + weight * seconds
        squares, powers = squares + weight * seconds**2, powers + weight * seconds**power
        turning += weight * seconds * turn_s / (drive_s + turn_s)
        pair = weight * last_weight
        rough += pair * math.sqrt((x - last_x) ** 2 + (y - last_y) ** 2 + (turn - last_turn) ** 2)
        swerve += pair * abs(turn - last_turn)
        pairs, last_x, last_y, last_turn, last_weight = pairs + pair, x, y, turn, weight
    mean_s = total / weights
    f.guess = math.log(powers / weights) / power
    f.uneven = math.sqrt(max(squares / weights / mean_s**2 - 1, 0.0)) if pairs else _USUAL_UNEVEN
    f.log_uneven = math.log((f.uneven + _NOISE_SHARE) / _USUAL_UNEVEN)
    if pairs:
        f.rough = math.log((rough / pairs / mean_s + _NOISE_SHARE) / _USUAL_ROUGH)
        f.swerve = math.log((swerve / pairs / mean_s + _NOISE_SHARE) / _USUAL_ROUGH)
    f.turning = turning / total - _USUAL_TURNING
    f.doubt = max(1.0 - weights, 0.0)
    f.slight = 1.0 / (1.0 + (mean_s / _SLIGHT_S) ** 2)


@helper
def describe(gait: Record, scene: Record, ou_only: bool, f: Record) -> Clue:
    """Choose the clue, and fill in its features."""
    clue = Clue.OU if ou_only else choose_clue(gait, scene)
    copy_bytes(f, stack_record(FEATURES))
    f.guess = ou_guess = scene.ou_peak + gait.ou_lag
    if clue == Clue.MOTION:
        _describe_motion(gait, scene, f)
        f.room = scene.openness - gait.usual_openness
    elif clue == Clue.MOVERS:
        f.guess, f.uneven = scene.step_mean, scene.step_deviation
        f.doubt = 1.0 / math.sqrt(scene.steps)
        f.slight = 1.0 / (1.0 + (math.exp(f.guess) / _SLIGHT_S) ** 4)
    step_m = math.exp(f.guess + _STEP_DEVIATIONS * f.uneven) / scene.step_gaps
    f.one, f.size = 1.0, step_m if clue == Clue.MOVERS else f.guess - 1.0
    f.ou_excess = math.tanh((ou_guess - f.guess) / 2)
    return clue


@long_kernel
def describe_scenes(
    gait: Record, scenes: NDArray[Any], ou_only: bool, clues: NDArray[np.int64], out: NDArray[Any]
) -> None:
    """The clue and the features of each of many intervals."""
    for i in range(clues.size):
        clues[i] = describe(gait, scenes[i], ou_only, out[i]).value


T2_AT_90 = 2.92  # The t distribution with 2 degrees of freedom holds 90% within this.

_PAUSE_SHARE = 0.4  # Of max_interval_s: the longer an interval, the rarer for all to stay still.
_STOP_SPREAD = 0.3  # Per unevenness that calibration never saw: stops hide time, never add it.
_ABSURD = 100.0  # In log seconds. Only an edited model gives so much, and it might overflow.
# Past any of these limits, an estimate is not informative.
_MAX_SPREAD = 0.6  # In log seconds.
_MAX_DOUBT = 0.45  # The share of the interval over which matching failed.
# The likelihood's centre and upper bound, over max_interval_s. The other clues level off sooner.
_MOTION_LIMITS, _OTHER_LIMITS = (1.3, 2.5), (1.1, 2.0)
# Over long gaps, matches fail and chords cut corners. Both hide this much more log time.
_HIDDEN_PER_DOUBT, _HIDDEN_PER_ROUGH = 0.5, 0.2


@helper
def weigh_clues(s: Record, w: Record) -> bool:
    """Put the log-likelihood of each tau in `posterior`, and say whether it is informative.

    It is a Student t in log tau with 2 degrees of freedom, and a scale of its own on each side.
    """
    gait, f, values = s.gait, w.features, view(w.feature_values)
    taus_s, out, pause_s = view(s.taus_s), view(w.posterior), _PAUSE_SHARE * s.max_interval_s
    clue = describe(gait, w.scene, s.ou_only, f)
    centre = log_spread = skew = 0.0
    if clue != Clue.NONE:
        weights = view(s.weights)[clue.value]
        copy_bytes(values, f)
        for i in range(values.size):
            centre += weights[CENTRE, i] * values[i]
            log_spread += weights[LOG_SPREAD, i] * values[i]
            skew += weights[SKEW, i] * values[i]
    quiet = clue == Clue.NONE or (clue == Clue.OU and w.scene.ou_peak < s.quiet_ou_peak)
    if quiet or not abs(centre) + abs(log_spread) + abs(skew) < _ABSURD:
        for i in range(out.size):
            out[i] = -taus_s[i] / pause_s
        return False
    w.clue = clue.value
    below = math.hypot(math.exp(log_spread - skew), s.least_spread)
    stops = _STOP_SPREAD * max(f.uneven - gait.known_uneven, 0.0) if clue == Clue.MOTION else 0.0
    above = math.sqrt(math.exp(2 * (log_spread + skew)) + s.least_spread**2 + stops**2)
    w.centre, w.below, w.above = centre, below, above
    for i in range(out.size):
        excess = math.log(taus_s[i]) - centre
        z = excess / (above if excess > 0 else below)
        out[i] = -1.5 * math.log(2.0 + z * z) - f.slight * taus_s[i] / pause_s
    # Failed matches are what an interval far past the longest looks like.
    if (clue == Clue.OU and not s.ou_only) or (clue == Clue.MOTION and f.doubt > _MAX_DOUBT):
        return False
    if f.size > view(s.ceilings)[w.clue]:
        return False
    share = math.exp(centre) / s.max_interval_s
    most, bound = _OTHER_LIMITS
    if clue == Clue.MOTION:
        most, bound = _MOTION_LIMITS
        most /= math.exp(_HIDDEN_PER_DOUBT * f.doubt + _HIDDEN_PER_ROUGH * max(f.rough, 0.0))
    in_range = share < most and share * math.exp(T2_AT_90 * above) < bound
    return in_range and below * above < _MAX_SPREAD**2


Prior = str | Callable[[Floats], ArrayLike]

_PRIORS: dict[str, Callable[[Floats], ArrayLike]] = {
    "uniform": np.ones_like,
    "log-uniform": np.reciprocal,
}
_TAUS = 256
_SHORTEST_S = 0.1
_SHORTEST_SHARE = 0.01
# The default's grid runs on past max_interval_s, under a prior that fades to a thin tail: with a
# hard end, every estimate of the longest interval would be low, and a longer one could not show.
_OVERHANG = 3.0
_FADE = 0.1  # In log seconds.
_TAIL = 0.01


def tau_grid(max_interval_s: float, method: Method) -> Floats:
    longest_s = max_interval_s * (1 if method == "paper" else _OVERHANG)
    return np.geomspace(min(_SHORTEST_SHARE * max_interval_s, _SHORTEST_S), longest_s, _TAUS)


def prior_density(prior: Prior, taus_s: Floats, max_interval_s: float) -> Floats:
    function = _PRIORS.get(prior) if isinstance(prior, str) else prior
    if not callable(function):
        raise InputError(
            f"prior must be {' or '.join(_PRIORS)}, or a function from durations to their "
            f"density, not {prior!r}."
        )
    density = np.asarray(function(taus_s.copy()), np.float64)
    if density.shape != taus_s.shape or not (density.min() >= 0 and 0 < density.max() < np.inf):
        raise InputError(
            "The prior must return a finite density, nowhere negative and somewhere positive, for "
            f"each of the durations it is given ({taus_s[0]:.3g} to {taus_s[-1]:.3g} s)."
        )
    past = np.log(taus_s / max_interval_s).clip(min=0)
    return density / density.max() * np.maximum(np.exp(-0.5 * (past / _FADE) ** 2), _TAIL)
