"""Aligns each scan to a keyframe, starting from the pose that steady motion would give.

Poses are those of the middles of scans, which straightening by a wrong motion hardly shifts. Only
the pose that is given out is carried on to the scan's end.
"""

import math

import numpy as np

from rtclock.perception.follower import FOLLOWER_FIELDS, periods_elapsed
from rtclock.perception.matching.outline import (
    FARTHEST_M,
    MATCHER,
    MAX_CHANNELS,
    MIN_PICKS,
    OUTLINE,
    TRACE,
    Pose,
    ask_matcher,
)
from rtclock.perception.odometer.evidence import find_body
from rtclock.perception.odometer.locate import SUSPECT, believe, match_scan, stay_put
from rtclock.perception.odometer.poses import (
    NO_MOVE,
    POSE,
    apart_m,
    arc_between,
    arc_end,
    compose,
    dot,
    plus,
    pose_of,
    set_pose,
    wrap,
)
from rtclock.perception.odometer.spin import hold_contest, straighten
from rtclock.primitives.block import BLOCK, Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import copy_bytes, header, record_at, view

ODOMETER: np.dtype = layout(
    **FOLLOWER_FIELDS,
    scans_stamped=np.float64,  # Periods that the stamps show, if more. It is used once.
    scans=np.int64,
    # The sensor's pose, in the frame of its first scan.
    x_m=np.float64,
    y_m=np.float64,
    heading_rad=np.float64,
    # Its latest motion per scan period, in its own frame, and the variance of each part.
    motion_x_m=np.float64,
    motion_y_m=np.float64,
    motion_turn_rad=np.float64,
    variance_x_m2=np.float64,
    variance_y_m2=np.float64,
    variance_turn_rad2=np.float64,
    quality=np.float64,  # From 0 if it is blind in some direction, to 1.
    searches=np.int64,
    keyframe=POSE,  # Where the matcher's earlier scan was taken.
    offset=POSE,  # The sensor in the keyframe's frame.
    lead=POSE,  # The same, unless it is parked and follows a move that is not yet proved.
    momentum=POSE,  # The lead's motion. A copy of a scan leaves it alone.
    usual_fit=np.float64,
    blank_periods=np.float64,
    crept=POSE,  # The motion in the latest `still_scans`.
    still_scans=np.int64,
    unrest=np.int64,  # Scans for which it has yet to see its keyframe stand still.
    unproved=np.bool_,  # It has set off on the word of one thing, and no other has yet agreed.
    repeats=np.int64,
    beams=array(np.uint16),  # The beam behind each channel.
    steady_m=array(np.float32),  # Per channel: see find_body.
    steady_turn_rad=array(np.float32),
    grip=array(np.float64, ndim=3),
    fits=array(np.float64, ndim=2),
    axes=array(np.float64, ndim=2),
    # Orders of measurement: see spin.py. The first `rivals` compete, unless the source has told.
    order=np.int64,
    rivals=np.int64,
    contests=np.int64,
    moments=array(np.float32, ndim=2),
    ends=array(np.float64),
    senses=array(np.float64),
    votes=array(np.float64),
    owed_rad=array(np.float64),  # What each would have added to the heading in the contests.
    scan=OUTLINE,  # These two are as measured,
    keyframe_scan=OUTLINE,
    keyframe_motion=POSE,  # and this straightened the second.
    first_motion=POSE,
    bend=POSE,  # The motion during the latest scan,
    kept_bend=np.bool_,  # which was left as it had been.
    straightening=layout(
        moment=np.dtype((np.float32, (MAX_CHANNELS,))),
        bearing=np.dtype((np.uint32, (MAX_CHANNELS,))),
    ),
    matcher=BLOCK,
)

_KEYFRAME_M, _KEYFRAME_RAD = 0.7, 0.5
_PARKING_SHARE = 0.2  # Of those, so that from a parked sensor a search reaches far every way.
_BLIND_SUSPECT = 0.95  # Moving blind, it takes in whatever comes into view, to hold on to.
_CLEAN_FIT = 0.7  # Noisier scans fit that much worse by chance.
_FIT_RATE = 0.1
_COASTING = 0.98  # The share of its speed that is kept for each scan period without sight.
_MAX_COASTED = 10.0  # Scan periods of a gap over which motion is taken to go on.
_PASSES = 4
_BENT_M = 0.05  # A scan is straightened again if the motion was out by more than this.
_WORSE = 0.9  # Of the fit.
_JERK_RAD = 0.3  # So sudden a turn can bend a scan until no pose fits it.
_STILL_M, STILL_SCANS = 0.008, 3  # A sensor that stays so near for so long is parked.
# One thing alone may show that a parked sensor sets off, at no quality. Unlike a passer-by, it must
# have stood still in the keyframe, and then move gently: so far in a scan period at most.
_CALM_M, _CALM_SCANS, _SET_OFF_M, _GENTLE_M = 0.03, 5, 0.1, 0.06
_TELLING_M = 0.06  # In a scan period. Slower motion bends scans too little to show their order.
_EAGER_CONTESTS, _CONTEST_EVERY = 24, 8  # After the first, only some keyframes hold a contest.


def odometer_update(address: int) -> int:
    """Take the scan in the ODOMETER block at this address. For `call_address`."""
    o = record_at(address, ODOMETER)
    m = header(view(o.matcher), MATCHER)
    _trace(o, m)
    if o.repeats == 1 and o.scans > 1 and m.later.pick_count >= MIN_PICKS:
        # Some drivers send each turn twice. Only a third copy shows that the sensor stands still.
        o.motion_x_m = o.motion_y_m = o.motion_turn_rad = 0.0
        return 1
    pose, fit, motion, used = _follow(o, m)
    o.motion_x_m, o.motion_y_m, o.motion_turn_rad = motion
    set_pose(o.crept, plus(pose_of(o.crept), 1.0, motion))
    o.still_scans += 1
    if apart_m(pose_of(o.crept), NO_MOVE, m.later.mean_range_m) > _STILL_M:
        set_pose(o.crept, NO_MOVE)
        o.still_scans = 0
    end = view(o.ends)[o.order]
    if o.scans == 1:  # The origin is the end of the first scan, whose motion is only now known.
        set_pose(o.first_motion, motion)
        set_pose(o.keyframe_motion, motion)
        set_pose(o.keyframe, arc_end(*plus(NO_MOVE, -end, motion)))
    middle = compose(pose_of(o.keyframe), pose)
    o.x_m, o.y_m, o.heading_rad = compose(middle, arc_end(*plus(NO_MOVE, end, pose_of(o.bend))))
    set_pose(o.offset, pose)
    far = max(math.hypot(pose[0], pose[1]) / _KEYFRAME_M, abs(pose[2]) / _KEYFRAME_RAD)
    due = far > (_PARKING_SHARE if o.still_scans == STILL_SCANS else 1.0)
    groping = o.quality == 0 and o.still_scans < STILL_SCANS and o.usual_fit > _CLEAN_FIT
    changed = fit <= (_BLIND_SUSPECT if groping else SUSPECT) * o.usual_fit
    if (due or changed) and m.later.pick_count >= MIN_PICKS:
        find_body(o, m, pose[2] * o.quality)
        if o.order == 0:
            copy_bytes(o.scan, m.later)
        telling = apart_m(motion, NO_MOVE, m.later.mean_range_m) > _TELLING_M
        if o.rivals and telling and o.quality > 0:
            o.contests += 1
            if o.contests <= _EAGER_CONTESTS or o.contests % _CONTEST_EVERY == 0:
                middle = compose(middle, hold_contest(o, m, pose, motion))
        set_pose(o.keyframe, middle)
        set_pose(o.offset, NO_MOVE)
        set_pose(o.lead, NO_MOVE)
        o.unrest = _CALM_SCANS if o.scans and o.still_scans > STILL_SCANS else 0
        set_pose(o.keyframe_motion, used)
        copy_bytes(o.keyframe_scan, o.scan)
        copy_bytes(m.earlier, o.scan)
        if o.order:
            straighten(o, m, o.scan, m.earlier, o.order, used)
    if fit > 0:
        o.usual_fit += _FIT_RATE * (fit - o.usual_fit)
    o.scans, o.scans_stamped = o.scans + 1, 0.0
    return 1


@helper
def _follow(o: Record, m: Record) -> tuple[Pose, float, Pose, Pose]:
    """The pose in the keyframe, its fit, the motion, and the motion that straightened the scan.

    That starts as the `bend` of the scan before, and is corrected until it agrees with the match.
    """
    elapsed, before = periods_elapsed(o.scans_elapsed), pose_of(o.lead)
    was = motion = pose_of(o.momentum)
    parked, lever_m = o.still_scans >= STILL_SCANS, m.later.mean_range_m
    coasted = _COASTING * min(elapsed, _MAX_COASTED)
    pose = guess = compose(before, arc_end(*plus(NO_MOVE, coasted, was)))
    visible = min(m.earlier.pick_count, m.later.pick_count) >= MIN_PICKS
    match, periods, jerks = (guess, 0.0, 0.0, 0.0), elapsed, 2 * (visible and o.quality > 0)
    first = bend = used = pose_of(o.bend)
    first_pose, first_fit, may_keep, o.kept_bend = pose, 0.0, not o.kept_bend, False
    for each in range(_PASSES):
        used = bend
        if o.order:
            straighten(o, m, o.scan, m.later, o.order, used)
            if o.scans == 1:
                straighten(o, m, o.keyframe_scan, m.earlier, o.order, used)
        if visible:
            match = match_scan(o, m, pose)
        pose = believe(o, m, guess, match)
        motion, periods = _motion(o, was, arc_between(before, pose), elapsed, lever_m)
        # From rest, all of the step between the two middles was made in this scan's first half.
        bend = plus(motion, 1.0 * (parked and o.scans > 1), motion)
        if o.kept_bend:
            bend = used
        elif each == 0:
            first_pose, first_fit = pose, match[1]
        elif each == 1 and may_keep and match[1] < _WORSE * first_fit:
            # The step was not made during the scan, as when scans were lost.
            # Twice in a row, it would only be agreeing with a keyframe that is wrongly bent.
            pose, bend, o.kept_bend = first_pose, first, True
        if jerks and not (match[1] or first_fit):  # Lost: try a sudden turn left, and then right.
            jerks, bend = jerks - 1, plus(first, 1.0 if jerks == 2 else -1.0, (0.0, 0.0, _JERK_RAD))
        if o.order == 0 or apart_m(bend, used, lever_m) < _BENT_M:
            break
    set_pose(o.lead, pose)
    set_pose(o.momentum, motion)
    if parked or o.unproved:
        held = pose_of(o.offset) if parked else NO_MOVE
        proved, unopposed, still_fit, still = False, False, 0.0, match
        if visible:
            if o.order:
                straighten(o, m, o.scan, m.later, o.order, plus(NO_MOVE, 0.0, used))
            proved, unopposed, still_fit, still = stay_put(o, m, held)
        lead_m, gentle = apart_m(pose, held, lever_m), apart_m(motion, NO_MOVE, lever_m) < _GENTLE_M
        o.unrest -= lead_m < _CALM_M
        sets_off = unopposed & gentle & (o.unrest <= 0) & (lead_m > _SET_OFF_M) & (o.quality == 0)
        o.unproved = not proved and (sets_off or not parked)
        if o.unproved:
            believe(o, m, pose, (pose, 0.0, 0.0, 0.0))  # As if it were lost.
        elif not proved:
            pose, motion, bend, used = believe(o, m, held, still), NO_MOVE, NO_MOVE, NO_MOVE
            if match[1] <= still_fit:  # The lead lasts only while it fits better.
                match = still
                set_pose(o.lead, pose)
                set_pose(o.momentum, motion)
    if not (o.order and match[1]):
        bend = used = motion
    set_pose(o.bend, bend)
    o.blank_periods = periods if m.later.pick_count < MIN_PICKS <= m.earlier.pick_count else 0.0
    return pose, match[1], motion, used


@helper
def _motion(o: Record, was: Pose, step: Pose, elapsed: float, lever_m: float) -> tuple[Pose, float]:
    """The motion per scan period, and the periods since the last scan that showed anything."""
    speed, most = dot(was, was, lever_m), max(elapsed, o.scans_stamped)
    if elapsed <= _MAX_COASTED and speed > 0:  # Only the step tells a late scan from a lost one.
        elapsed = min(max(np.rint(dot(step, was, lever_m) / speed), min(elapsed, 1.0)), most)
    coasted, periods = _COASTING * min(elapsed, _MAX_COASTED), elapsed + o.blank_periods
    x, y, turn = plus(step, -coasted, was)
    return plus(plus(NO_MOVE, coasted / elapsed, was), 1 / periods, (x, y, wrap(turn))), periods


@helper
def _trace(o: Record, m: Record) -> None:
    """A greatest range that recurs is left out: many drivers send their limit for no return."""
    scan_m, beams, ranges_m = view(o.scan_m), view(o.beams), view(m.ranges_m)
    greatest_m, recurs, changed = np.float32(0), False, False
    for channel in range(beams.size):
        range_m = scan_m[beams[channel]]
        changed |= abs(range_m - ranges_m[channel]) > 0
        ranges_m[channel] = range_m
        if greatest_m <= range_m < FARTHEST_M:
            greatest_m, recurs = range_m, range_m == greatest_m
    o.repeats = 0 if changed or not m.later.pick_count else o.repeats + 1
    m.farthest_m = greatest_m if recurs else FARTHEST_M
    ask_matcher(m, TRACE)
    if o.order:
        copy_bytes(o.scan, m.later)
