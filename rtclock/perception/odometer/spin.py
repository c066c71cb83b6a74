"""Straightens scans: a spinning sensor takes its beams one after another, while it moves.

An order of measurement is a row of moments: when each channel was measured, in scan periods from
the middle of the scan. Order 0 takes a scan for one moment. Where the source does not tell the
order, the likely ones compete on the scans themselves.
"""

import math

import numpy as np

from rtclock.perception.matching.align import bearing_bin
from rtclock.perception.matching.outline import NEIGHBOURS, UNSEEN, Pose
from rtclock.perception.odometer.evidence import measure_grip
from rtclock.perception.odometer.locate import refine
from rtclock.perception.odometer.poses import NO_MOVE, plus, pose_of
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper, vector_helper
from rtclock.primitives.memory import view
from rtclock.scans import Floats, Spin

_SEAMS = 4  # A sensor is nearly always mounted square to the robot.
_WIDEST_GAP_RAD = 0.5  # A view with a wider gap begins at the edge of that gap.
_ROUNDING = 1e-6
_MOST_TURN_RAD = 1.0  # In a scan. The series for the sine and cosine hold this far.
MOST_ORDERS = 1 + 2 * _SEAMS
# A vote is one pick that fits. An order needs two clear wins, or many narrow ones, to be taken up.
_VOTES_KEPT, _MOST_VOTES, _WINNING_VOTES = 0.98, 5.0, 8.0
_UNPAIRED_VOTE = 0.5  # A pick in the gap that a turn leaves is no evidence either way.


def likely_spins(angles_rad: Floats) -> list[Spin]:
    """For angles in the order of `ordered_beams`."""
    first, last = angles_rad[0], angles_rad[-1]
    seams = _SEAMS if (first - last) % math.tau < _WIDEST_GAP_RAD else 1
    turns = np.arange(seams) * (math.tau / seams)
    return [each for t in turns for each in (Spin(first + t, False), Spin(last + t, True))]


def order_of(spin: Spin, angles_rad: Floats) -> tuple[Floats, float]:
    """The moments of beams at these angles, and that of the end of the turn."""
    turned = (angles_rad - spin.first_rad) / (-math.tau if spin.clockwise else math.tau)
    phases = (turned + _ROUNDING) % 1.0
    return phases - phases.mean(), 1.0 - float(phases.mean())


@vector_helper
def straighten(
    o: Record, m: Record, bent: Record, straight: Record, order: int, motion: Pose
) -> None:
    """Put each point where it would be seen from the middle of the scan, given a steady motion.

    `straight` must already be an outline of the same scan as `bent`.
    """
    moments, channel_at, work = view(o.moments)[order], view(m.channel_at), o.straightening
    for channel in range(moments.size):
        place = channel + NEIGHBOURS
        straight.x_at[place] = math.inf
        if bent.x_at[place] < math.inf:
            work.moment[bent.point_at[place]] = moments[channel]
    turn_rad = min(max(motion[2], -_MOST_TURN_RAD), _MOST_TURN_RAD)
    for i in range(bent.count):
        moment = work.moment[i]
        a, dx, dy = moment * turn_rad, moment * motion[0], moment * motion[1]
        cos, sin = 1 - a * a * (1 / 2 - a * a * (1 / 24)), a * (1 - a * a * (1 / 6))
        x, y, nx, ny = bent.x[i], bent.y[i], bent.normal_x[i], bent.normal_y[i]
        x, y = cos * x - sin * y + dx - dy * a / 2, sin * x + cos * y + dy + dx * a / 2
        straight.x[i], straight.y[i], work.bearing[i] = x, y, bearing_bin(x, y)
        straight.normal_x[i], straight.normal_y[i] = cos * nx - sin * ny, sin * nx + cos * ny
    for i in range(bent.count):  # The matcher looks for a point in the channel that faces it.
        channel = channel_at[work.bearing[i]]
        if channel != UNSEEN:
            at = np.uint64(channel + NEIGHBOURS)
            straight.x_at[at], straight.y_at[at] = straight.x[i], straight.y[i]
            straight.point_at[at] = i


@helper
def hold_contest(o: Record, m: Record, pose: Pose, motion: Pose) -> Pose:
    """Match the scan to the keyframe in each rival order, and take up one that keeps winning.

    Returns what to add to the pose, as if that order had been used from the start.
    """
    votes, owed_rad, best = view(o.votes), view(o.owed_rad), o.order
    fits, scores = view(o.fits)[0], view(o.fits)[1]
    turn_rad = min(max(motion[2], -_MOST_TURN_RAD), _MOST_TURN_RAD)
    x, y, earlier_turn = pose_of(o.keyframe_motion)
    for order in range(o.rivals):
        # A head that turns with the robot makes the robot's turns seem smaller.
        scale = 1 / (1 + turn_rad / math.tau * (view(o.senses)[o.order] - view(o.senses)[order]))
        straighten(o, m, o.keyframe_scan, m.earlier, order, (x, y, scale * earlier_turn))
        straighten(o, m, o.scan, m.later, order, (motion[0], motion[1], scale * motion[2]))
        owed_rad[order] += refine(m, (pose[0], pose[1], scale * pose[2]))[2]
        measure_grip(m, view(o.grip)[0], fits)
        scores[order] = 0.0
        for k in range(m.pairs.count):
            scores[order] += fits[k] if fits[k] >= 0 else _UNPAIRED_VOTE
    for order in range(o.rivals):
        lead = min(max(scores[order] - scores[o.order], -_MOST_VOTES), _MOST_VOTES)
        votes[order] = _VOTES_KEPT * votes[order] + lead
    for order in range(o.rivals):
        if votes[order] > max(votes[best], votes[o.order] + _WINNING_VOTES):
            best = order
    later = view(o.ends)[best] - view(o.ends)[o.order]
    x, y, turn = plus(NO_MOVE, -later, pose_of(o.first_motion))
    if best != o.order:
        turn += owed_rad[best] - owed_rad[o.order]
        for order in range(o.rivals):
            owed_rad[order] = 0.0
        o.order, o.contests = best, 0
    return x, y, turn
