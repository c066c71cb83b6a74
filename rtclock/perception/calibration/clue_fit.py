"""Fit the clues of timer/clues.py to windows of known length, by penalised maximum likelihood.

A minute of driving holds few independent windows. So every parameter starts at a value that suits
wheeled robots in general, and moves from it only as far as the recording's length justifies. The
values are round figures that did well across the recordings named in docs/perception.md.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.perception.calibration.channels import CalibrationError, Timeline, Windows
from rtclock.perception.model import Clues, TimeModel
from rtclock.perception.timer.clues import (
    CENTRE,
    FEATURE_COUNT,
    FEATURES,
    GAIT,
    GAIT_SIZE,
    LOG_SPREAD,
    SCENE,
    SKEW,
    T2_AT_90,
    WEIGHTS_SHAPE,
    Clue,
    describe_scenes,
    named,
)
from rtclock.perception.timer.estimate import FINER
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.scans import Floats, Recording

Progress = Callable[[float], None]


class Observations(NamedTuple):
    """In the order of the recording."""

    scenes: NDArray[Any]  # Of SCENE.
    lengths_s: Floats
    duration_s: float


def observe(
    model: TimeModel, recording: Recording, timeline: Timeline, windows: Windows, report: Progress
) -> Observations:
    if not windows.first.size:
        raise CalibrationError(
            "The scans are too unevenly spaced in time: calibration needs the sensor's whole "
            "stream, not scans picked by distance or with many dropped."
        )
    timer, order = IntervalTimer(model), np.argsort(windows.first + windows.last, kind="stable")
    scenes, scene = np.empty(order.size, SCENE), timer.scratch["scene"]
    for i, (first, last) in enumerate(zip(windows.first[order], windows.last[order], strict=True)):
        # Users give the timer all the scans or only a few, so the windows take turns.
        gaps = min((model.samples - 1) * (FINER if i % 2 else 1), last - first)
        timer.measure(recording.ranges_m[first + np.arange(gaps + 1) * (last - first) // gaps])
        scenes[i] = scene
        report((i + 1) / order.size)
    return Observations(scenes, windows.lengths_s[order], timeline.duration_s)


# (clue, row, feature): (usual value, how much robots differ). All other weights are fixed at zero.
_USUAL = {
    (Clue.MOTION, CENTRE, "guess"): (1.0, 0.0),
    (Clue.MOTION, CENTRE, "one"): (0.0, 3.0),
    (Clue.MOTION, CENTRE, "size"): (-0.02, 0.03),
    (Clue.MOTION, CENTRE, "ou_excess"): (0.1, 0.1),
    (Clue.MOTION, CENTRE, "uneven"): (0.1, 0.15),
    (Clue.MOTION, CENTRE, "rough"): (0.03, 0.03),
    (Clue.MOTION, CENTRE, "swerve"): (0.0, 0.06),
    (Clue.MOTION, CENTRE, "slight"): (0.3, 0.3),
    (Clue.MOTION, CENTRE, "room"): (-0.12, 0.06),
    (Clue.MOTION, CENTRE, "turning"): (0.0, 0.15),
    (Clue.MOTION, CENTRE, "doubt"): (0.0, 0.3),
    (Clue.MOTION, LOG_SPREAD, "one"): (-2.4, 1.5),
    (Clue.MOTION, LOG_SPREAD, "size"): (0.0, 0.2),
    (Clue.MOTION, LOG_SPREAD, "log_uneven"): (0.5, 0.3),
    (Clue.MOTION, LOG_SPREAD, "rough"): (0.15, 0.3),
    (Clue.MOTION, LOG_SPREAD, "turning"): (0.5, 0.7),
    (Clue.MOTION, LOG_SPREAD, "doubt"): (1.0, 0.7),
    (Clue.MOTION, LOG_SPREAD, "slight"): (2.2, 0.5),
    (Clue.MOTION, SKEW, "one"): (0.05, 0.3),
    (Clue.MOTION, SKEW, "uneven"): (0.0, 0.7),
    (Clue.MOVERS, CENTRE, "guess"): (1.0, 0.0),
    (Clue.MOVERS, CENTRE, "one"): (0.0, 1.0),
    (Clue.MOVERS, CENTRE, "size"): (0.2, 0.4),
    (Clue.MOVERS, CENTRE, "ou_excess"): (0.0, 0.3),
    (Clue.MOVERS, CENTRE, "uneven"): (0.0, 0.3),
    (Clue.MOVERS, LOG_SPREAD, "one"): (-1.8, 0.5),
    (Clue.MOVERS, LOG_SPREAD, "uneven"): (0.7, 0.5),
    (Clue.MOVERS, LOG_SPREAD, "doubt"): (0.3, 0.5),
    (Clue.MOVERS, LOG_SPREAD, "slight"): (3.0, 0.5),
    (Clue.MOVERS, LOG_SPREAD, "size"): (0.3, 0.4),
    (Clue.MOVERS, SKEW, "one"): (0.0, 0.3),
    (Clue.OU, CENTRE, "guess"): (1.0, 0.0),
    (Clue.OU, CENTRE, "one"): (0.0, 3.0),
    (Clue.OU, CENTRE, "size"): (0.0, 0.5),
    (Clue.OU, LOG_SPREAD, "one"): (-0.7, 1.5),
    (Clue.OU, LOG_SPREAD, "size"): (0.0, 0.2),
}
# As above, for the shape of the gait.
USUAL_SHAPE = {
    "log_turn_rate": (0.0, 0.7),
    "log_norm": (1.2, 0.6),
    "log_power": (1.3, 0.6),
    "pivot_x_m": (0.0, 0.4),
    "pivot_y_m": (0.0, 0.4),
}
USUAL_CEILINGS = [1e9, 1.2, 1e9]  # Movers that step further cannot be told apart.
MIN_GOOD_QUALITY = 0.15
_MOVING_M = 0.25  # The most that a fitted `still_m` can be.


def usual_weights() -> Floats:
    """The usual values, and the freedom of each."""
    table = np.zeros((2, *WEIGHTS_SHAPE))
    for (clue, row, feature), values in _USUAL.items():
        named(table, FEATURES)[feature][:, clue, row] = values
    return table


def usual_clues(ou_only: bool = False) -> Clues:
    """Enough for a timer to observe with, before anything is fitted."""
    gait = np.ones(GAIT_SIZE)
    fields = named(gait, GAIT)
    for name, (value, _) in USUAL_SHAPE.items():
        fields[name] = value
    fields["good_quality"], fields["still_m"] = MIN_GOOD_QUALITY, _MOVING_M
    return Clues(gait.tolist(), usual_weights()[0].tolist(), USUAL_CEILINGS, ou_only)


_INDEPENDENT_S = 3.0  # A recording holds about one independent window in this many seconds.
_MIN_WINDOWS = 12  # With fewer, a clue keeps its usual weights.
_MOSTLY = 0.7  # Of the windows.

_GOOD_QUALITY_SHARE = 0.45  # Of the median quality.
_SPEED_PERCENT, _TURN_PERCENT, _UNEVEN_PERCENT = 70, 97, 75
_MIN_SPEED_M_S, _MIN_TURN_RAD_S = 0.03, 0.4
_TURNING_RADIUS_M = 0.3  # Gives a speed to a robot that only ever turned on the spot.
_STILL_M, _STILL_PER_REACH = 0.025, 0.02
_VAGUE_LOG_SPREAD = 2.0  # For motion, if the robot never moved.

_OU_ADVANTAGE = 0.9  # With this share of the other clues' error, OU is used alone.
_OU_CORRELATION = 0.7
_QUIET_PERCENT, _QUIET_MARGIN = 2, 1.0
_PERFECT_STANDSTILL = (1.0, 0.0, 0.0, 0.0, 1.0)  # A MOVE that takes the whole interval.
_CHANCE_PERCENT = {Clue.OU: 0, Clue.MOVERS: 5}  # Movers' steps vary far more by chance.

_LEAST_SPREAD = 0.015
_RESCALE = (0.7, 1.3)
_DRIFT, _DRIFT_BLOCKS = 0.6, 4
_UNSEEN_DRIFT, _UNSEEN_MISSES = 0.25, 7.0

_RANGE_MARGIN = 0.05
_MAX_FREEDOMS = 3.0
# The search converges soonest in units that each change the fit by about as much.
_SHAPE_UNITS = np.array([0.3, 1.0, 1.0, 0.3, 0.3])
_ROW_UNITS = np.array([[0.1], [1.0], [1.0]])
_STEP, _TOLERANCE, _ITERATIONS = 1e-5, 1e-5, 25


class Fit(NamedTuple):
    clues: Clues
    changing_s: float  # For how long the recording shows any change.
    error: float  # Over the windows that do,
    guess_error: float  # beside that of the best constant answer.


def fit_clues(seen: Observations, unrelated: NDArray[Any], reach_m: float) -> Fit:
    """`unrelated` has the scenes of scans drawn at random, as an endless interval would show."""
    gait, (weights, _) = _first_gait(seen, reach_m), usual_weights()
    truth, clues = np.log(seen.lengths_s), _describe(gait, seen)[0]
    changed = (clues != Clue.NONE) | _ou_leads(seen, clues == Clue.NONE)
    if not changed.any():
        return Fit(usual_clues(), 0.0, np.inf, np.inf)
    for clue in Clue.MOTION, Clue.MOVERS, Clue.OU:
        chosen = changed if clue == Clue.OU else clues == clue
        if chosen.sum() >= _MIN_WINDOWS:
            gait, weights[clue] = _fit_clue(clue, gait, seen, chosen)
        elif clue == Clue.MOTION:
            named(weights, FEATURES)["one"][clue, LOG_SPREAD] = _VAGUE_LOG_SPREAD

    if (moving := clues == Clue.MOTION).any():
        uneven = named(_describe(gait, seen)[1], FEATURES)["uneven"][moving]
        named(gait, GAIT)["known_uneven"] = np.percentile(uneven, _UNEVEN_PERCENT)

    misses, ou_misses = (_misses(gait, weights, seen, alone)[changed] for alone in (False, True))
    shares = np.bincount(clues[changed], minlength=len(Clue)) / changed.sum()
    ou_better = np.abs(ou_misses).mean() < _OU_ADVANTAGE * np.abs(misses).mean()
    if ou_only := bool(ou_better or shares[Clue.OU] > _MOSTLY):
        misses = ou_misses
    fitted = Clues(
        gait.tolist(),
        weights.tolist(),
        _ceilings(gait, unrelated, still_sensor=shares[Clue.MOVERS] > _MOSTLY),
        ou_only,
        float(np.percentile(seen.scenes["ou_peak"][changed], _QUIET_PERCENT) - _QUIET_MARGIN),
        _least_spread(misses, seen.duration_s),
    )
    guess_error = np.abs(truth[changed] - np.median(truth[changed])).mean()
    return Fit(fitted, seen.duration_s * changed.mean(), np.abs(misses).mean(), guess_error)


def _misses(gait: Floats, weights: Floats, seen: Observations, ou_only: bool) -> Floats:
    truth, (clues, features) = np.log(seen.lengths_s), _describe(gait, seen, ou_only)
    centres = (weights[clues.clip(max=Clue.OU), CENTRE] * features).sum(axis=1)
    centres[clues == Clue.NONE] = np.median(truth)
    return truth - centres.clip(truth.min(), truth.max())


def _ou_leads(seen: Observations, quiet: NDArray[np.bool_]) -> bool:
    """Whether most windows show no motion and no movers, yet change more the longer they are."""
    peaks = seen.scenes["ou_peak"][quiet]
    if peaks.size < max(_MIN_WINDOWS, quiet.size / 2) or not np.ptp(peaks):
        return False
    return bool(np.corrcoef(peaks, np.log(seen.lengths_s[quiet]))[0, 1] > _OU_CORRELATION)


def _describe(
    gait: Floats, seen: Observations, ou_only: bool = False
) -> tuple[NDArray[np.int64], Floats]:
    """Each window's clue, and its row of features."""
    clues = np.empty(len(seen.scenes), np.int64)
    features = np.empty((clues.size, FEATURE_COUNT))
    records = features.view(FEATURES).ravel()
    describe_scenes(named(gait, GAIT)[()], seen.scenes, ou_only, clues, records)
    return clues, features


def _first_gait(seen: Observations, reach_m: float) -> Floats:
    values = np.array(usual_clues().gait)
    moves = seen.scenes["moves"][:, : seen.scenes["gaps"].max()]  # Zero past a scene's own gaps.
    gait, used = named(values, GAIT), moves["share"] > 0
    quality = np.median(moves["quality"][used])
    gait["good_quality"] = max(_GOOD_QUALITY_SHARE * quality, MIN_GOOD_QUALITY)
    gait["still_m"] = np.clip(_STILL_PER_REACH * reach_m, _STILL_M, gait["still_m"])
    gait["ou_lag"] = np.median(np.log(seen.lengths_s) - seen.scenes["ou_peak"])
    gait["usual_openness"] = np.median(seen.scenes["openness"])
    moving = _describe(values, seen)[0] == Clue.MOTION
    if moving.any():
        used &= moving[:, None]
        moves, gaps_s = moves[used], (moves["share"] * seen.lengths_s[:, None])[used]
        turns_rad_s = np.abs(moves["turn_rad"]) / gaps_s
        speeds_m_s = np.hypot(moves["x_m"], moves["y_m"]) / gaps_s
        speeds_m_s = np.maximum(speeds_m_s, _TURNING_RADIUS_M * turns_rad_s)
        gait["speed_m_s"] = max(np.percentile(speeds_m_s, _SPEED_PERCENT), _MIN_SPEED_M_S)
        turn_rad_s = np.percentile(turns_rad_s, _TURN_PERCENT)
        gait["log_turn_rate"] = np.log(max(turn_rad_s, _MIN_TURN_RAD_S))
    return values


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


def _fit_clue(
    clue: Clue, gait: Floats, seen: Observations, chosen: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """The gait and this clue's weights."""
    from scipy.optimize import minimize

    independent = min(seen.duration_s * chosen.mean() / _INDEPENDENT_S, chosen.sum())
    seen = Observations(seen.scenes[chosen], seen.lengths_s[chosen], 0.0)
    truth, (usual, freedom) = np.log(seen.lengths_s), usual_weights()[:, clue]
    free, shapes = freedom > 0, len(USUAL_SHAPE) if clue == Clue.MOTION else 0

    units = np.r_[_SHAPE_UNITS[:shapes], np.broadcast_to(_ROW_UNITS, free.shape)[free]]
    limits = np.r_[[each for _, each in USUAL_SHAPE.values()][:shapes], freedom[free]] / units
    # Weights turn about their features' means. Otherwise a feature that hardly varies here stands
    # in for the constant, and misleads once it does vary.
    means = _describe(gait, seen, clue == Clue.OU)[1].mean(axis=0)
    named(means, FEATURES)["one"] = 0.0

    def unpack(x: Floats) -> tuple[Floats, Floats]:
        shaped, weights = gait.copy(), usual.copy()
        shaped[:shapes] += (x * units)[:shapes]
        weights[free] += (x * units)[shapes:]
        named(weights, FEATURES)["one"] -= (weights - usual) @ means
        return shaped, weights

    def cost(x: Floats) -> tuple[float, Floats]:
        shaped, weights = unpack(x)
        features = _describe(shaped, seen, clue == Clue.OU)[1]
        rows = weights @ features.T
        nudges = np.eye(3, 4, 1)[..., None] * _STEP  # None, and then one to each row in turn.
        surprise, *nudged = _surprise(rows[:, None] + nudges, truth)
        slopes = (np.array(nudged) - surprise) / _STEP / truth.size
        gradient = np.r_[np.zeros(shapes), (slopes @ (features - means))[free]] * units
        for i in range(shapes):
            moved = _describe(unpack(x + _STEP * (np.arange(x.size) == i))[0], seen)[1]
            gradient[i] = np.vdot(slopes, weights @ (moved - features).T) / _STEP
        pull = x / limits**2 / independent
        return surprise.mean() + x @ pull / 2, gradient + pull

    bounds = np.outer(limits, [-_MAX_FREEDOMS, _MAX_FREEDOMS])
    options = {"maxiter": _ITERATIONS, "ftol": _TOLERANCE}
    found = minimize(cost, np.zeros(units.size), jac=True, bounds=bounds, options=options)
    shaped, weights = unpack(found.x)
    # Real misses have lighter or heavier tails than the t distribution: make it hold 90% of them.
    centre, log_spread, skew = weights @ _describe(shaped, seen, clue == Clue.OU)[1].T
    misses = np.abs(truth - centre) / np.exp(log_spread + np.sign(truth - centre) * skew)
    rescale = np.clip(np.percentile(misses, 90) / T2_AT_90, *_RESCALE)
    named(weights, FEATURES)["one"][LOG_SPREAD] += np.log(rescale)
    return shaped, weights


def _ceilings(gait: Floats, unrelated: NDArray[Any], still_sensor: bool) -> list[float]:
    ceilings, count = list(USUAL_CEILINGS), len(unrelated)
    still = unrelated.copy()
    still["gaps"], still["moves"][:, 0] = 1, _PERFECT_STANDSTILL
    chance = Observations(still, np.ones(count), 0.0)
    for clue in (Clue.OU, Clue.MOVERS) if still_sensor else (Clue.OU,):
        clues, features = _describe(gait, chance, clue == Clue.OU)
        if np.sum(clues == clue) >= _MIN_WINDOWS:
            sizes = named(features, FEATURES)["size"][clues == clue]
            ceilings[clue] = float(np.percentile(sizes, _CHANCE_PERCENT[clue]))
    return ceilings


def _least_spread(misses: Floats, duration_s: float) -> float:
    """A robot whose speed drifted from one part of the recording to the next will drift again.

    And a short recording may have caught it at a steady speed by luck, unless that is very steady.
    """
    blocks = np.array_split(misses, min(_DRIFT_BLOCKS, misses.size))
    drift = _DRIFT * np.std([np.median(block) for block in blocks])
    unseen = min(_UNSEEN_DRIFT, _UNSEEN_MISSES * np.median(np.abs(misses)))
    return math.hypot(_LEAST_SPREAD, drift, unseen / math.sqrt(duration_s / _INDEPENDENT_S))
