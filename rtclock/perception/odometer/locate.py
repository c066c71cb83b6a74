"""Finds a scan's pose in the keyframe, and decides how far to believe it.

The match is believed only in the directions in which the scene holds it. In the others, as along
a bare corridor, the odometer coasts and says so.
"""

import math

from rtclock.perception.matching.outline import REFINE, ROUNDS, SEARCH, Pose, ask_matcher
from rtclock.perception.odometer.evidence import (
    diagonalise,
    grip_of_a_person,
    measure_grip,
    world_has_moved,
)
from rtclock.perception.odometer.poses import apart_m, wrap
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import copy_bytes, view

Match = tuple[Pose, float, float, float]  # A pose, and what `measure_grip` says. Lost has fit 0.

# How wrong a scan period's motion may be, where nothing shows it.
BLIND_VARIANCE_M2, BLIND_VARIANCE_RAD2 = 0.1**2, 0.2**2
_SLACK_M = 0.07
_QUICK_ROUNDS = 2
_SETTLED_M = 0.03
_TRIES = 20
SUSPECT = 0.8  # Of the usual fit. Below this the matcher searches.
_SEARCH_LEAD = 0.1  # In fit, which the search's pose needs over the guess's.
_LOST_FIT, _SURE_FIT = 0.15, 0.4
_BELIEVED_GRIP, _FAIR_GRIP = 0.2, 1.5  # These give half the correction, and half the quality.
_LEAST_GRIP = 0.3
_AMPLE_GRIP = 25.0  # More than a person can give.
_LIKELY = 0.5  # Over this share of what chance could give, a match is better than coasting.
_SMEAR = 0.3  # Of a change in motion: a spinning sensor takes its beams one after another.
_LEAST_NOISE_M2 = 0.004**2


@helper
def refine(m: Record, pose: Pose) -> Pose:
    """A few rounds are enough for a good guess. More follow for as long as the pose moves."""
    m.x_m, m.y_m, m.turn_rad = pose
    m.slack_m, m.first_round = _SLACK_M, ROUNDS - _QUICK_ROUNDS
    for _ in range(_TRIES):
        ask_matcher(m, REFINE)
        before, pose = pose, (m.x_m, m.y_m, m.turn_rad)
        if apart_m(pose, before, m.later.mean_range_m) < _SETTLED_M:
            break
    return pose


@helper
def match_scan(o: Record, m: Record, start: Pose) -> Match:
    """From `start`, or if that fits badly from a search. Leaves its grip and fits in row 0."""
    grips, fits, found, fit, noise_m2, chance = view(o.grip), view(o.fits), start, 0.0, 0.0, 0.0
    for attempt in range(2):
        if attempt:
            ask_matcher(m, SEARCH)
            o.searches, start = o.searches + 1, (m.x_m, m.y_m, m.turn_rad)
        pose = refine(m, start)
        measured = measure_grip(m, grips[attempt], fits[attempt])
        if fit <= _LOST_FIT or measured[0] > fit + _SEARCH_LEAD:
            found, (fit, noise_m2, chance) = pose, measured
            copy_bytes(grips[0], grips[attempt])
            copy_bytes(fits[0], fits[attempt])
        if fit >= max(SUSPECT * o.usual_fit, _SURE_FIT):
            break
    return found, fit if fit > _LOST_FIT else 0.0, noise_m2, chance


@helper
def stay_put(o: Record, m: Record, pose: Pose) -> tuple[bool, bool, float, Match]:
    """What `world_has_moved` says, the fit of staying at `pose`, and that match less a mover."""
    grip, moved, still = view(o.grip)[0], view(o.fits)[0], view(o.fits)[1]
    (m.x_m, m.y_m, m.turn_rad), m.first_round = pose, ROUNDS - 1
    ask_matcher(m, REFINE)  # For the pairs alone.
    whole_fit = measure_grip(m, grip, still)[0]
    proved, unopposed = world_has_moved(m.pairs, moved, still)
    fit, noise_m2, chance = measure_grip(m, grip, moved)
    return proved, unopposed, whole_fit, (pose, fit if fit > _LOST_FIT else 0.0, noise_m2, chance)


@helper
def believe(o: Record, m: Record, guess: Pose, match: Match) -> Pose:
    """The guess, corrected as far as the match holds it. Sets the quality and the variances."""
    o.quality, o.variance_turn_rad2 = 0.0, BLIND_VARIANCE_RAD2
    o.variance_x_m2 = o.variance_y_m2 = BLIND_VARIANCE_M2
    found, fit, noise_m2, chance = match
    if not fit:
        return guess
    grip, axes, lever_m = view(o.grip)[0], view(o.axes), m.later.mean_range_m
    noise_m2 += _LEAST_NOISE_M2
    diagonalise(grip, axes)
    trust = min((fit - _LOST_FIT) / (_SURE_FIT - _LOST_FIT), 1.0)
    dx, dy, dt = found[0] - guess[0], found[1] - guess[1], wrap(found[2] - guess[2]) * lever_m
    cos, sin = math.cos(found[2]), math.sin(found[2])
    x, y, turn = guess
    weakest, least = 0, math.inf
    o.variance_turn_rad2 = (_SMEAR * dt / lever_m) ** 2.0
    o.variance_x_m2 = o.variance_y_m2 = _SMEAR * _SMEAR * (dx * dx + dy * dy)
    for axis in range(3):
        ax, ay, at = axes[axis, 0], axes[axis, 1], axes[axis, 2]
        held = max(grip[axis, axis] - _LEAST_GRIP - chance, 0.0)
        likely = max(grip[axis, axis] - _LEAST_GRIP - _LIKELY * chance, 0.0)
        along = likely / (likely + _BELIEVED_GRIP) * (ax * dx + ay * dy + at * dt)
        x, y, turn = x + along * ax, y + along * ay, turn + along * at / lever_m
        variance = 1.0 / (trust * held / (2 * noise_m2) + 1.0 / BLIND_VARIANCE_M2)
        o.variance_x_m2 += variance * (cos * ax + sin * ay) ** 2.0
        o.variance_y_m2 += variance * (cos * ay - sin * ax) ** 2.0
        o.variance_turn_rad2 += variance * (at / lever_m) ** 2.0
        if held < least:
            weakest, least = axis, held
    if 0 < least < _AMPLE_GRIP:  # It is not sure of what one passer-by could account for.
        move, fits = (axes[weakest, 0], axes[weakest, 1], axes[weakest, 2] / lever_m), view(o.fits)
        least = max(least - grip_of_a_person(m.pairs, fits[0], fits[1], move), 0.0)
    o.quality = trust * least / (least + _FAIR_GRIP)
    return x, y, turn
