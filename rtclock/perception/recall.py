"""Tells open space from something that has vanished, by what the sensor saw a moment ago.

A beam without a return usually looks past the sensor's range. But it may have met something dark,
or something too near to measure. So the latest return in each direction is carried along by the
odometer, and a direction is suspect where it should still return and does not.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.perception.body import OUTLINE, is_inside
from rtclock.primitives.block import Block, Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import copy_bytes, header, record_at, view
from rtclock.scans import TOO_CLOSE_M

BINS = 180  # Directions, counter-clockwise from the front.
# What is found in each: nothing; one of these two; or else the centimetres to something too near.
VANISHED, DARK_GAP = np.int64(1), np.int64(2)
CLOSE_GAP = np.int64(255)  # One of those two, where something also came too near.
VERDICTS = np.dtype((np.uint8, (BINS,)))
CLOSE_M = 0.35  # What vanishes from this near may have come too close for the sensor to measure.
DARK_RAD = math.radians(20.0)  # About what something as wide as a small robot covers at 1 m.

_BIN_RAD = math.tau / BINS
_DARK_BINS = round(DARK_RAD / _BIN_RAD)
_WIDEST_BINS, _WIDEST_AT_START_BINS = BINS // 4, 2 * BINS // 5
_STEADY_SCANS = 3  # A direction that returned in so many scans in a row is expected to go on.
_CLOSE_SIGHTINGS = 3  # Fewer, over neighbouring directions and scans, are specks.
_VANISHED_SHARE = 1 / 3  # A dark thing that is approached hides more only at its two edges.
_SURE_RANGE_M = 2.0  # Within this, a surface still returns when the robot has backed away.
_SAME_M, _SAME_SHARE = 0.1, 0.05  # Ranges that differ by less are of one surface.
_STRIDE_M = 0.4  # How far someone may step between two scans.
_FORGET_M = 1.5  # What vanished is forgotten once the robot is this far from where it saw it go.
_TRUSTED_QUALITY = 0.2  # Below it the odometer may be coasting, and must carry nothing away.
_LEAST_REACH_M, _WELL_WITHIN = 3.5, 0.8  # No common sensor has a shorter range.
_REACH_OVER_MEAN = 1.5  # A range that most beams return from is not near the limit.
_CLOSED, _ALL_CLOSED = 0.88, 0.95  # Shares of the other directions that return, in a room.
_STARTING_M, _NEAR_EDGES_M = 0.3, 1.5

# The latest return in one direction. Places are in the frame of the first scan.
_POINT = layout(
    x_m=np.float64,
    y_m=np.float64,
    seen_at_m=np.float64,  # its range then
    range_m=np.float64,  # and now
    scans=np.int64,  # in a row that had a return here; 0 for no point
    gone=np.bool_,
    gone_x_m=np.float64,  # where the sensor was when it went
    gone_y_m=np.float64,
)
RECALL = layout(
    scan_m=array(np.float32),  # The caller fills these seven, and then calls `recall`.
    outline=OUTLINE,
    odometer_x_m=np.float64,
    odometer_y_m=np.float64,
    heading_rad=np.float64,
    quality=np.float64,
    is_held=np.bool_,  # Its law tells it to go neither ahead nor back.
    verdicts=VERDICTS,
    before_m=array(np.float32),  # For the caller's own use.
    angles_rad=array(np.float64),
    bins=array(np.uint8),  # of each beam
    measured=array(np.uint8),  # A beam that has only ever been NaN is outside the view.
    spread=np.int64,  # A coarse sensor's beam also stands for so many bins to each side.
    before_x_m=np.float64,  # The odometer's, at the scan before.
    before_y_m=np.float64,
    before_rad=np.float64,
    x_m=np.float64,  # The sensor's place, by the motion that is trusted.
    y_m=np.float64,
    has_moved=np.bool_,
    reach_m=np.float64,
    scans=np.int64,
    now_m=array(np.float64),  # Each bin's nearest return; inf for none; NaN if it is not in view.
    points=array(np.uint8, ndim=2),
    before=array(np.uint8, ndim=2),
)


def bins_of(angles_rad: NDArray[np.float64]) -> NDArray[np.uint8]:
    return (np.floor(angles_rad / _BIN_RAD + 1e-6) % BINS).astype(np.uint8)


def beam_spacing_rad(angles_rad: NDArray[np.float64]) -> float:
    return float(np.median(np.abs(np.diff(np.unwrap(angles_rad))))) if angles_rad.size > 1 else 0.0


def build_recall(angles_rad: NDArray[np.float64]) -> Block:
    return Block(
        RECALL,
        scan_m=angles_rad.size,
        before_m=angles_rad.size,
        angles_rad=np.array(angles_rad),
        bins=bins_of(angles_rad),
        measured=angles_rad.size,
        spread=min(math.ceil(beam_spacing_rad(angles_rad) / _BIN_RAD / 2 - 0.501), _WIDEST_BINS),
        reach_m=_LEAST_REACH_M,
        now_m=BINS,
        points=(BINS, _POINT.itemsize),
        before=(BINS, _POINT.itemsize),
    )


@helper
def _bin_scan(r: Record) -> None:
    now_m, scan_m = view(r.now_m), view(r.scan_m)
    for at in range(BINS):
        now_m[at] = math.nan
    for beam in range(scan_m.size):
        range_m, angle_rad = 1.0 * scan_m[beam], view(r.angles_rad)[beam]
        view(r.measured)[beam] |= not math.isnan(range_m)
        if not view(r.measured)[beam]:
            continue
        if not 2 * TOO_CLOSE_M < range_m < math.inf:
            range_m = math.inf
        elif range_m < 2 * r.outline.radius_m + abs(r.outline.centre_x_m) and is_inside(
            r.outline, range_m * math.cos(angle_rad), range_m * math.sin(angle_rad)
        ):
            continue
        else:
            r.reach_m = max(r.reach_m, range_m)
        middle = np.int64(view(r.bins)[beam])
        for at in range(middle - r.spread, middle + r.spread + 1):
            if not now_m[at % BINS] <= range_m:
                now_m[at % BINS] = range_m


@helper
def _carry_points(r: Record) -> None:
    """Move the sensor, and put each point into the bin that it now lies in."""
    is_trusted = r.quality > _TRUSTED_QUALITY
    step_x_m = is_trusted * (r.odometer_x_m - r.before_x_m)
    step_y_m = is_trusted * (r.odometer_y_m - r.before_y_m)
    r.x_m, r.y_m = r.x_m + step_x_m, r.y_m + step_y_m
    r.before_x_m, r.before_y_m = r.odometer_x_m, r.odometer_y_m
    r.has_moved |= not r.is_held and math.hypot(r.odometer_x_m, r.odometer_y_m) > _STARTING_M
    copy_bytes(view(r.before), view(r.points))
    for at in range(BINS):
        empty = header(view(r.points)[at], _POINT)
        empty.scans, empty.range_m, empty.gone = 0, math.inf, False
    for at in range(BINS):
        p = header(view(r.before)[at], _POINT)
        if r.is_held and r.verdicts[at]:  # People who keep pace in a corridor look like motion.
            p.x_m, p.gone_x_m = p.x_m + step_x_m, p.gone_x_m + step_x_m
            p.y_m, p.gone_y_m = p.y_m + step_y_m, p.gone_y_m + step_y_m
        left_behind = p.gone and math.hypot(r.x_m - p.gone_x_m, r.y_m - p.gone_y_m) > _FORGET_M
        if not p.scans or left_behind:
            continue
        x_m, y_m = p.x_m - r.x_m, p.y_m - r.y_m
        p.range_m, bearing_rad = math.hypot(x_m, y_m), math.atan2(y_m, x_m)
        if p.gone and p.seen_at_m <= CLOSE_M:  # No doubtful motion takes the robot past it.
            p.range_m = max(p.range_m, p.seen_at_m)
            bearing_rad += 0.0 if is_trusted else r.heading_rad - r.before_rad
            p.x_m = r.x_m + p.range_m * math.cos(bearing_rad)
            p.y_m = r.y_m + p.range_m * math.sin(bearing_rad)
        new_bin = math.floor((bearing_rad - r.heading_rad) / _BIN_RAD) % BINS
        to = header(view(r.points)[new_bin], _POINT)
        if p.range_m < to.range_m:
            copy_bytes(to, p)
    r.before_rad = r.heading_rad
    for at in range(BINS):  # Points spread out as they come nearer, and must leave no holes.
        right, p = header(view(r.points)[at - 1], _POINT), header(view(r.points)[at], _POINT)
        left = header(view(r.points)[(at + 1) % BINS], _POINT)
        is_hole = not p.scans and right.scans > 0 and left.scans > 0
        if is_hole and abs(left.range_m - right.range_m) < _SAME_M + _SAME_SHARE * left.range_m:
            copy_bytes(p, left if left.scans < right.scans else right)
            p.x_m, p.y_m = (left.x_m + right.x_m) / 2, (left.y_m + right.y_m) / 2


@helper
def _has_just_gone(r: Record, at: int) -> bool:
    p = header(view(r.points)[at % BINS], _POINT)
    return view(r.now_m)[at % BINS] == math.inf and p.scans > 0 and not p.gone


@helper
def _forget_what_moved(r: Record) -> None:
    """What is gone from here has stepped aside, if as much has appeared next to it, no nearer."""
    for first in range(BINS):
        if not _has_just_gone(r, first) or _has_just_gone(r, first - 1):
            continue
        end, range_m, appeared = first, 0.0, 0
        while _has_just_gone(r, end):
            range_m += header(view(r.points)[end % BINS], _POINT).range_m
            end += 1
        range_m /= end - first
        side = int(min(_STRIDE_M / range_m / _BIN_RAD + 1, _WIDEST_BINS))
        for at in range(first - side, end + side):
            now_m = view(r.now_m)[at % BINS]
            was_m = header(view(r.points)[at % BINS], _POINT).range_m
            is_new = abs(now_m - was_m) > _SAME_M + _SAME_SHARE * range_m
            appeared += is_new and -_SAME_M < now_m - range_m < _STRIDE_M
        if 2 * appeared >= end - first:
            for at in range(first, end):
                header(view(r.points)[at % BINS], _POINT).scans = 0


@helper
def _take_returns(r: Record) -> None:
    copy_bytes(view(r.before), view(r.points))
    for at in range(BINS):
        p, now_m = header(view(r.points)[at], _POINT), view(r.now_m)[at]
        if now_m == math.inf and not p.gone:
            p.gone, p.gone_x_m, p.gone_y_m = True, r.x_m, r.y_m
        elif now_m < math.inf:
            scans = 0 if r.scans else _STEADY_SCANS  # The first scan is all that there is to go by.
            for near in range(at - 1, at + 2):  # The odometer may be a little off.
                was = header(view(r.before)[near % BINS], _POINT)
                if not was.gone and (near == at or not p.scans):
                    scans = max(scans, was.scans)
            bearing_rad = r.heading_rad + (at + 0.5) * _BIN_RAD
            p.x_m = r.x_m + now_m * math.cos(bearing_rad)
            p.y_m = r.y_m + now_m * math.sin(bearing_rad)
            p.seen_at_m, p.range_m, p.scans, p.gone = now_m, now_m, scans + 1, False


@helper
def _is_wall(r: Record, at: int) -> bool:
    """A return with another beside it. A stray one does not split a gap."""
    now_m = view(r.now_m)
    beside = now_m[(at - 1) % BINS] < math.inf or now_m[(at + 1) % BINS] < math.inf
    return beside and now_m[at % BINS] < math.inf


@helper
def _is_missed(r: Record, at: int) -> bool:
    p = header(view(r.points)[at % BINS], _POINT)
    in_range = p.range_m < max(_SURE_RANGE_M, p.seen_at_m) + _SAME_M
    return view(r.now_m)[at % BINS] == math.inf and p.scans >= _STEADY_SCANS and in_range


@helper
def _mark(r: Record, first: int, end: int, verdict: np.int64) -> None:
    for at in range(first, end):
        r.verdicts[at % BINS] = verdict


@helper
def _find_dark_gaps(r: Record) -> None:
    """A hole in the walls of a room: near by, or before the robot has learned more by moving."""
    now_m, in_view, returns, total_m = view(r.now_m), 0, 0, 0.0
    for range_m in now_m:
        in_view += not math.isnan(range_m)
        if range_m < math.inf:
            returns, total_m = returns + 1, total_m + range_m
    for edge in range(BINS):
        if not _is_wall(r, edge) or _is_wall(r, edge + 1):
            continue
        end, dark = edge + 1, 0
        while not _is_wall(r, end):
            dark += now_m[end % BINS] == math.inf
            end += 1
        nearer_m = min(now_m[edge], now_m[end % BINS])
        further_m = max(now_m[edge], now_m[end % BINS])
        closed = returns / (in_view - dark)
        reach_m = _WELL_WITHIN * max(r.reach_m, _REACH_OVER_MEAN * total_m / returns)
        if r.has_moved:
            suspect = further_m < _NEAR_EDGES_M and end - edge <= _WIDEST_BINS
        else:
            edge_m = nearer_m if closed > _ALL_CLOSED else further_m
            suspect = edge_m < reach_m and dark <= _WIDEST_AT_START_BINS
        if suspect and closed > _CLOSED and dark >= _DARK_BINS:
            _mark(r, edge + 1, end, DARK_GAP)


@helper
def _find_vanished(r: Record) -> None:
    for first in range(BINS):
        missed = 0
        for at in range(first, first + _WIDEST_BINS * _is_missed(r, first)):
            if _is_wall(r, at):
                break
            if _is_missed(r, at):
                missed += 1
                if missed >= max(_DARK_BINS, _VANISHED_SHARE * (at + 1 - first)):
                    _mark(r, first, at + 1, VANISHED)


@helper
def _find_too_near(r: Record) -> None:
    for at in range(BINS):
        sightings = 0
        for near in range(at - 1, at + 2):
            p = header(view(r.points)[near % BINS], _POINT)
            sightings += min(p.scans, _CLOSE_SIGHTINGS - 1) * (p.gone and p.seen_at_m <= CLOSE_M)
        p = header(view(r.points)[at], _POINT)
        is_close = p.scans > 0 and p.gone and p.seen_at_m <= CLOSE_M
        if is_close and sightings >= _CLOSE_SIGHTINGS:
            range_cm = min(max(100 * p.range_m, DARK_GAP + 1.0), CLOSE_GAP - 1.0)
            r.verdicts[at] = CLOSE_GAP if r.verdicts[at] else range_cm


def recall(address: int) -> int:
    """Take the next scan, and fill `verdicts`. Its cost varies, so it runs beside the tick."""
    r = record_at(address, RECALL)
    _bin_scan(r)
    _carry_points(r)
    _forget_what_moved(r)
    _take_returns(r)
    for at in range(BINS):
        r.verdicts[at] = 0
    _find_dark_gaps(r)
    _find_vanished(r)
    _find_too_near(r)
    r.scans += 1
    return 1
