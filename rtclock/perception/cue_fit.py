"""Fit the cues of kernels/cues.py to windows of known length, by penalised maximum likelihood.

A minute of driving holds few independent windows. So every parameter starts at a value that suits
wheeled robots in general, and moves from it only as far as the recording's length justifies.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.kernels import cues as c
from rtclock.kernels.cues import Cue, describe_windows
from rtclock.kernels.estimate import CENTRE, LOG_SPREAD, SKEW, T2_AT_90
from rtclock.perception.model import Cues, Floats

# (cue, row, feature): (usual value, how much robots differ). All other weights are fixed at zero.
_USUAL = {
    (Cue.MOTION, CENTRE, c.GUESS): (1.0, 0.0),
    (Cue.MOTION, CENTRE, c.ONE): (0.0, 3.0),
    (Cue.MOTION, CENTRE, c.SIZE): (0.0, 0.05),
    (Cue.MOTION, CENTRE, c.OU_EXCESS): (0.0, 0.1),
    (Cue.MOTION, CENTRE, c.UNEVEN): (0.1, 0.3),
    (Cue.MOTION, CENTRE, c.ROUGH): (0.02, 0.05),
    (Cue.MOTION, CENTRE, c.ROOM): (-0.2, 0.1),
    (Cue.MOTION, CENTRE, c.TURNING): (0.0, 0.3),
    (Cue.MOTION, CENTRE, c.DOUBT): (0.0, 0.3),
    (Cue.MOTION, LOG_SPREAD, c.ONE): (-2.4, 1.5),
    (Cue.MOTION, LOG_SPREAD, c.SIZE): (0.0, 0.2),
    (Cue.MOTION, LOG_SPREAD, c.LOG_UNEVEN): (0.5, 0.3),
    (Cue.MOTION, LOG_SPREAD, c.ROUGH): (0.15, 0.3),
    (Cue.MOTION, LOG_SPREAD, c.TURNING): (0.5, 0.7),
    (Cue.MOTION, LOG_SPREAD, c.DOUBT): (1.0, 0.7),
    (Cue.MOTION, LOG_SPREAD, c.SLIGHT): (3.0, 0.5),
    (Cue.MOTION, SKEW, c.ONE): (0.05, 0.3),
    (Cue.MOTION, SKEW, c.UNEVEN): (0.0, 0.7),
    (Cue.MOVERS, CENTRE, c.GUESS): (1.0, 0.0),
    (Cue.MOVERS, CENTRE, c.ONE): (0.0, 1.0),
    (Cue.MOVERS, CENTRE, c.SIZE): (0.2, 0.4),
    (Cue.MOVERS, CENTRE, c.OU_EXCESS): (0.0, 0.3),
    (Cue.MOVERS, CENTRE, c.UNEVEN): (0.0, 0.3),
    (Cue.MOVERS, LOG_SPREAD, c.ONE): (-1.8, 0.5),
    (Cue.MOVERS, LOG_SPREAD, c.UNEVEN): (0.7, 0.5),
    (Cue.MOVERS, LOG_SPREAD, c.DOUBT): (0.3, 0.5),
    (Cue.MOVERS, LOG_SPREAD, c.SLIGHT): (3.0, 0.5),
    (Cue.MOVERS, LOG_SPREAD, c.SIZE): (0.3, 0.4),
    (Cue.MOVERS, SKEW, c.ONE): (0.0, 0.3),
    (Cue.OU, CENTRE, c.GUESS): (1.0, 0.0),
    (Cue.OU, CENTRE, c.ONE): (0.0, 3.0),
    (Cue.OU, CENTRE, c.SIZE): (0.0, 0.5),
    (Cue.OU, LOG_SPREAD, c.ONE): (-0.7, 1.5),
    (Cue.OU, LOG_SPREAD, c.SIZE): (0.0, 0.2),
}
_SHAPE_FREEDOM = np.array([0.7, 1.0, 1.0, 0.3, 0.3])  # As above, for the fitted part of the gait.
_USUAL_LOG_NORM, _USUAL_LOG_POWER = 1.2, 1.3
_INDEPENDENT_S = 3.0  # A recording holds about one independent window in this many seconds.
_SHORTFALL = 4.0  # With n independent windows, spreads are widened by 1 + _SHORTFALL / n.
# Real misses have lighter or heavier tails than the t distribution, so the spread is rescaled,
# within these limits, to hold 90% of them.
_RESCALE = (0.7, 1.3)
_LEAST_SPREAD = 0.015
_DRIFT = 0.8
_DRIFT_BLOCKS = 4
_MIN_WINDOWS = 12
_GOOD_QUALITY_SHARE, _MIN_GOOD_QUALITY = 0.45, 0.15
_MIN_SPEED_M_S, _MIN_TURN_RAD_S = 0.03, 0.4
_TURNING_RADIUS_M = 0.3
_STILL_M, _STILL_PER_REACH = 0.025, 0.02
_OU_ADVANTAGE = 0.9
_USUAL_CEILINGS = [1e9, 1.0, 1e9]
_CHANCE_PERCENT = 20
_MOSTLY = 0.7
_OU_CORRELATION = 0.7
_VAGUE_LOG_SPREAD = 2.0
_RANGE_MARGIN = 0.05
_QUIET_MARGIN = 1.0
_MAX_FREEDOMS = 3.0
# The search converges soonest in units that each change the fit by about as much.
_SHAPE_UNITS = np.array([0.3, 1.0, 1.0, 0.3, 0.3])
_ROW_UNITS = np.array([[0.1], [1.0], [1.0]])
_TOLERANCE = 1e-5
_STEP = 1e-5
_ITERATIONS = 25


class Observations(NamedTuple):
    """What the timer saw in each window, in the order of the recording."""

    moves: Floats
    scenes: Floats
    lengths_s: Floats
    duration_s: float


class Fit(NamedTuple):
    cues: Cues
    changing_s: float  # For how long the recording shows any change.
    error: float  # Over the windows that do,
    guess_error: float  # beside that of the best constant answer.


def usual_cues(ou_only: bool = False) -> Cues:
    """Enough for a timer to observe with, before anything is fitted."""
    gait = np.ones(c.GAIT_SIZE)
    gait[c.GOOD_QUALITY] = _MIN_GOOD_QUALITY
    return Cues(gait.tolist(), _usual_weights()[0].tolist(), _USUAL_CEILINGS, ou_only)


def fit_cues(seen: Observations, unrelated: Floats, reach_m: float) -> Fit:
    """`unrelated` has the scenes of scans drawn at random, as an endless interval would show."""
    gait, (weights, _) = _first_gait(seen, reach_m), _usual_weights()
    truth, cues = np.log(seen.lengths_s), _describe(gait, seen)[0]
    ou_features = _describe(gait, seen, ou_only=True)[1]
    changed = (cues != Cue.NONE) | _ou_leads(ou_features, cues, truth)
    for cue in Cue.MOTION, Cue.MOVERS, Cue.OU:
        chosen = changed if cue == Cue.OU else cues == cue
        if chosen.sum() >= _MIN_WINDOWS:
            gait, weights[cue] = _fit_cue(cue, gait, seen, chosen)
        elif cue == Cue.MOTION:
            weights[cue, LOG_SPREAD, c.ONE] = (
                _VAGUE_LOG_SPREAD  # Nothing is known of this robot's pace.
            )
    if not changed.any():
        return Fit(usual_cues(), 0.0, np.inf, np.inf)

    features, guess = _describe(gait, seen)[1], np.median(truth[changed])
    centres = (weights[cues.clip(max=Cue.OU), CENTRE] * features).sum(axis=1)
    misses, ou_misses = (
        truth - estimates.clip(truth.min(), truth.max())
        for estimates in (
            np.where(cues == Cue.NONE, guess, centres),
            ou_features @ weights[Cue.OU, CENTRE],
        )
    )
    error, ou_error = (np.abs(each[changed]).mean() for each in (misses, ou_misses))
    ou_only = ou_error < _OU_ADVANTAGE * error or np.mean(cues[changed] == Cue.OU) > _MOSTLY
    fitted = Cues(
        gait.tolist(),
        weights.tolist(),
        _ceilings(gait, unrelated, np.mean(cues[changed] == Cue.MOVERS) > _MOSTLY),
        bool(ou_only),
        float(np.percentile(seen.scenes[changed, c.OU_PEAK], 2) - _QUIET_MARGIN),
        _least_spread((ou_misses if ou_only else misses)[changed]),
    )
    guess_error = np.abs(truth[changed] - guess).mean()
    return Fit(fitted, seen.duration_s * changed.mean(), min(error, ou_error), guess_error)


def _ou_leads(ou_features: Floats, cues: NDArray[np.int64], truth: Floats) -> bool:
    """Whether the windows with no motion and no movers still change more the longer they are."""
    guesses = ou_features[cues == Cue.NONE, c.GUESS]
    if guesses.size < max(_MIN_WINDOWS, cues.size / 2) or not np.ptp(guesses):
        return False
    return bool(np.corrcoef(guesses, truth[cues == Cue.NONE])[0, 1] > _OU_CORRELATION)


def _usual_weights() -> Floats:
    """The usual values, and the freedom of each."""
    table = np.zeros((2, Cue.NONE, 3, c.FEATURES))
    for index, values in _USUAL.items():
        table[:, *index] = values
    return table


def _describe(
    gait: Floats, seen: Observations, ou_only: bool = False
) -> tuple[NDArray[np.int64], Floats]:
    cues, features = np.empty(len(seen.moves), np.int64), np.empty((len(seen.moves), c.FEATURES))
    describe_windows(gait, seen.moves, seen.scenes, ou_only, cues, features)
    return cues, features


def _first_gait(seen: Observations, reach_m: float) -> Floats:
    gait, used = np.ones(c.GAIT_SIZE), seen.moves[..., c.SHARE] > 0
    gait[: c.SHAPE_SIZE] = 0.0, _USUAL_LOG_NORM, _USUAL_LOG_POWER, 0.0, 0.0
    quality = np.median(seen.moves[used, c.QUALITY])
    gait[c.GOOD_QUALITY] = max(_GOOD_QUALITY_SHARE * quality, _MIN_GOOD_QUALITY)
    gait[c.STILL_M] = max(_STILL_M, _STILL_PER_REACH * reach_m)
    gait[c.OU_LAG] = np.median(np.log(seen.lengths_s) - seen.scenes[:, c.OU_PEAK])
    gait[c.USUAL_OPENNESS] = np.median(seen.scenes[:, c.OPENNESS])
    moving = _describe(gait, seen)[0] == Cue.MOTION
    if moving.any():
        gaps_s = seen.moves[..., c.SHARE] * seen.lengths_s[:, None]
        used &= moving[:, None]
        rates = np.abs(seen.moves[used] / gaps_s[used, None])
        speeds = np.maximum(
            np.hypot(rates[:, c.X], rates[:, c.Y]), _TURNING_RADIUS_M * rates[:, c.TURN]
        )
        gait[c.SPEED] = max(np.percentile(speeds, 70), _MIN_SPEED_M_S)
        gait[c.LOG_TURN_RATE] = np.log(max(np.percentile(rates[:, c.TURN], 97), _MIN_TURN_RAD_S))
    return gait


def _surprise(rows: Floats, truth: Floats) -> Floats:
    """-log p(truth), given the centre, log spread and skew in `rows`.

    The density is normalised over the lengths that were tried, since the fit would otherwise learn
    that range as a prior and pull every estimate towards its middle.
    """
    centre, log_spread, skew = rows
    below, above = (
        np.hypot(np.exp((log_spread + side * skew).clip(-9, 9)), _LEAST_SPREAD) for side in (-1, 1)
    )

    def mass_to(end: float) -> Floats:
        excess = end - centre
        return excess / np.sqrt(2 + (excess / np.where(excess > 0, above, below)) ** 2)

    z = (truth - centre) / np.where(truth > centre, above, below)
    mass = mass_to(truth.max() + _RANGE_MARGIN) - mass_to(truth.min() - _RANGE_MARGIN)
    return 1.5 * np.log(2 + z * z) + np.log(mass + 1e-12)


def _fit_cue(
    cue: Cue, gait: Floats, seen: Observations, chosen: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The gait and this cue's weights."""
    from scipy.optimize import minimize

    independent = min(seen.duration_s * chosen.mean() / _INDEPENDENT_S, chosen.sum())
    seen = Observations(seen.moves[chosen], seen.scenes[chosen], seen.lengths_s[chosen], 0.0)
    truth, (usual, freedom) = np.log(seen.lengths_s), _usual_weights()[:, cue]
    free, shapes = freedom > 0, c.SHAPE_SIZE if cue == Cue.MOTION else 0

    units = np.r_[_SHAPE_UNITS[:shapes], np.broadcast_to(_ROW_UNITS, free.shape)[free]]
    limits = np.r_[_SHAPE_FREEDOM[:shapes], freedom[free]] / units

    def unpack(x: Floats) -> tuple[Floats, Floats]:
        shaped, weights = gait.copy(), usual.copy()
        shaped[:shapes] += (x * units)[:shapes]
        weights[free] += (x * units)[shapes:]
        return shaped, weights

    def cost(x: Floats) -> tuple[float, Floats]:
        shaped, weights = unpack(x)
        features = _describe(shaped, seen, cue == Cue.OU)[1]
        rows = weights @ features.T
        nudges = np.eye(3, 4, 1)[..., None] * _STEP
        surprise, *nudged = _surprise(rows[:, None] + nudges, truth)
        slopes = (np.array(nudged) - surprise) / _STEP / truth.size
        gradient = np.r_[np.zeros(shapes), (slopes @ features)[free]] * units
        for i in range(shapes):
            moved = _describe(unpack(x + _STEP * (np.arange(x.size) == i))[0], seen)[1]
            gradient[i] = np.vdot(slopes, weights @ (moved - features).T) / _STEP
        pull = x / limits**2 / independent
        return surprise.mean() + x @ pull / 2, gradient + pull

    bounds = np.outer(limits, [-_MAX_FREEDOMS, _MAX_FREEDOMS])
    options = {"maxiter": _ITERATIONS, "ftol": _TOLERANCE}
    found = minimize(cost, np.zeros(units.size), jac=True, bounds=bounds, options=options)
    shaped, weights = unpack(found.x)
    centre, log_spread, skew = weights @ _describe(shaped, seen, cue == Cue.OU)[1].T
    misses = np.abs(truth - centre) / np.exp(log_spread + np.sign(truth - centre) * skew)
    weights[LOG_SPREAD, c.ONE] += np.log(np.clip(np.percentile(misses, 90) / T2_AT_90, *_RESCALE))
    weights[LOG_SPREAD, c.ONE] += np.log1p(_SHORTFALL / max(independent, _SHORTFALL))
    return shaped, weights


def _ceilings(gait: Floats, unrelated: Floats, still_sensor: np.bool_) -> list[float]:
    ceilings, count = list(_USUAL_CEILINGS), len(unrelated)
    still = np.tile([1.0, 0.0, 0.0, 0.0, 1.0], (count, 1, 1))  # One gap, perfectly matched.
    chance = Observations(still, unrelated, np.ones(count), 0.0)
    for cue in (Cue.OU, Cue.MOVERS) if still_sensor else (Cue.OU,):
        cues, features = _describe(gait, chance, cue == Cue.OU)
        if np.sum(cues == cue) >= _MIN_WINDOWS:
            ceilings[cue] = float(np.percentile(features[cues == cue, c.SIZE], _CHANCE_PERCENT))
    return ceilings


def _least_spread(misses: Floats) -> float:
    """A robot whose pace drifted from one part of the recording to the next will drift again."""
    blocks = np.array_split(misses, min(_DRIFT_BLOCKS, misses.size))
    return float(np.hypot(_LEAST_SPREAD, _DRIFT * np.std([np.median(block) for block in blocks])))
