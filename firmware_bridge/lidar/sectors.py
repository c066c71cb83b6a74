"""Points into beams, and into sectors: the beams that a control law sees while the turn goes on.

Beside its range, a beam has a label: its point's intensity, or one of the two codes below. A point
that is not believed still competes for its beam, which is unknown if it wins. So a point that is
dropped never uncovers the free space behind it.

A beam takes the nearest range among its points. One that has come nearer is published at once. Any
other waits until the head has left it, because its next point could be the obstacle that it held a
turn ago.

Beams are numbered here as `places`, in the order in which the head passes them, and on through
every turn.
"""

import math
from typing import Any

import numpy as np

from firmware_bridge.lidar import stream
from firmware_bridge.lidar.stream import ANGLE, INTENSITY, MARK, RANGE, TIME
from rtclock.feed import publish_sectors
from rtclock.primitives.block import Block, Bytes, Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import view
from rtclock.scans import (
    Floats,
    Ranges,
    clean_range,
    fill_between_samples,
    keep_nearest,
    nearest_beam,
)

UNKNOWN, NO_INTENSITY = -1.0, -2.0
_FAILED_M = 3e38  # A failed measurement loses to every return, but not to no return.

for _shared in clean_range, fill_between_samples, keep_nearest, nearest_beam:
    helper(_shared)


@helper
def clean_point(s: Record, row: Floats) -> tuple[float, float, float]:
    """The direction, range and label with which a point of the stream `s` is binned."""
    range_m, doubted = clean_range(row[RANGE], 0.0, math.inf), int(row[MARK]) & stream.DOUBTED
    if math.isnan(range_m):
        return row[ANGLE], 0.0 if doubted else _FAILED_M, UNKNOWN
    if doubted:
        return row[ANGLE], range_m, UNKNOWN
    angle_rad = (row[ANGLE] + s.no_return_rad) % math.tau if range_m == math.inf else row[ANGLE]
    return angle_rad, range_m, NO_INTENSITY if math.isnan(row[INTENSITY]) else row[INTENSITY]


@helper
def keep_point(ranges_m: Ranges, labels: Ranges, beam: int, range_m: float, label: float) -> None:
    if keep_nearest(ranges_m, beam, range_m):
        labels[beam] = label


@helper
def fill_holes(ranges_m: Ranges, labels: Ranges, step_beams: float, first: Any, count: int) -> int:
    fill_between_samples(labels, step_beams, first, count)
    return fill_between_samples(ranges_m, step_beams, first, count)


_MAX_BACKSTEP_RAD = math.radians(stream.MAX_BACKSTEP_DEG)
_LONGEST_WAIT_S = 0.03  # Across a longer gap, a beam that still waits is no longer fresh.
_NOWHERE = -(2**62)

SWEEP = layout(
    nearest_m=array(np.float32),  # These two are by place, going round.
    labels=array(np.float32),
    known_m=array(np.float32),  # By beam: what it was last found to hold.
    unsent_m=array(np.float32),
    first_unsent=np.int64,
    last_unsent=np.int64,
    sense=np.int64,  # 1 if the head passes the beams in their order, or else -1.
    disorder_rad=np.float64,
    step_beams=np.float64,  # From one sample to the next.
    travel_rad=np.float64,
    return_rad=np.float64,  # The travel at the latest return.
    time_s=np.float64,
    stamp_ns=np.int64,
    front=np.int64,  # The furthest place with a point.
    waiting=np.int64,  # The first place that is not settled.
    measured=np.int64,  # The last settled place that had a point.
)


def new_sweep(beams: int) -> Block:
    return Block(
        SWEEP,
        nearest_m=2 * beams + 2,
        labels=2 * beams + 2,
        known_m=np.full(beams, np.inf),
        unsent_m=np.full(beams, np.nan),
        first_unsent=-_NOWHERE,
        last_unsent=_NOWHERE,
        time_s=-math.inf,
        return_rad=-math.inf,
    )


@helper
def _send(w: Record, sectors: Bytes) -> None:
    """Publish the beams that have gathered."""
    unsent_m, count = view(w.unsent_m), w.last_unsent - w.first_unsent + 1
    if w.last_unsent != _NOWHERE:
        first = (w.first_unsent if w.sense > 0 else -w.last_unsent) % unsent_m.size
        publish_sectors(sectors, w.stamp_ns, unsent_m, first, count)
        for beam in range(first - unsent_m.size, first - unsent_m.size + count):
            unsent_m[beam] = math.nan  # Negative indices go round the circle.
    w.first_unsent, w.last_unsent = -_NOWHERE, _NOWHERE


@helper
def _gather(w: Record, sectors: Bytes, place: int) -> None:
    unsent_m, slot = view(w.unsent_m), place % view(w.labels).size
    range_m, beam = view(w.nearest_m)[slot], w.sense * place % unsent_m.size
    blind = w.travel_rad - w.return_rad > math.tau + _MAX_BACKSTEP_RAD
    if math.isnan(range_m) or (blind and range_m == math.inf):
        return  # A blind sensor must not be taken to see free space.
    if max(w.last_unsent, place) - min(w.first_unsent, place) >= unsent_m.size:
        _send(w, sectors)
    view(w.known_m)[beam] = range_m
    unsent_m[beam] = math.nan if view(w.labels)[slot] == UNKNOWN else range_m
    w.first_unsent, w.last_unsent = min(w.first_unsent, place), max(w.last_unsent, place)


@helper
def _settle(w: Record, sectors: Bytes, end: int) -> None:
    """No more points will fall before the place `end`."""
    nearest_m = view(w.nearest_m)
    for place in range(w.waiting, end):
        if not math.isnan(nearest_m[place % nearest_m.size]):
            if place > w.measured + 1:
                fill_holes(nearest_m, view(w.labels), w.step_beams, place % nearest_m.size, 1)
            for settled in range(max(w.measured, place - view(w.known_m).size), place):
                _gather(w, sectors, settled + 1)
            w.measured = place
    w.waiting = max(w.waiting, end)


@helper
def _place_of(w: Record, travel_rad: float) -> int:
    return math.floor(travel_rad * (view(w.known_m).size / math.tau) + 0.5)


@helper
def _take_point(
    w: Record, sectors: Bytes, angle_rad: float, range_m: float, label: float, time_s: float
) -> None:
    nearest_m, labels, known_m = view(w.nearest_m), view(w.labels), view(w.known_m)
    step_rad = (w.sense * angle_rad - w.travel_rad + _MAX_BACKSTEP_RAD) % math.tau
    w.travel_rad += step_rad - _MAX_BACKSTEP_RAD
    if time_s - w.time_s > _LONGEST_WAIT_S:
        _send(w, sectors)
        w.return_rad -= w.travel_rad - w.sense * angle_rad
        w.travel_rad = w.sense * angle_rad
        w.waiting = _place_of(w, w.travel_rad - _MAX_BACKSTEP_RAD)
        w.front, w.measured = w.waiting - labels.size, w.waiting - 1  # So every place is cleared.
    w.time_s = time_s
    if range_m < math.inf and label != UNKNOWN:
        w.return_rad = w.travel_rad
    # From the angle itself, so that a point between two beams falls as it does in the whole turn.
    beam = nearest_beam(angle_rad, known_m.size)
    laps = math.floor(w.travel_rad / math.tau - w.sense * beam / known_m.size + 0.5)
    place = w.sense * beam + laps * known_m.size
    for ahead in range(w.front + 1, place + 1):
        nearest_m[ahead % labels.size] = labels[ahead % labels.size] = math.nan
    w.front = max(w.front, place)
    _settle(w, sectors, min(place, _place_of(w, w.travel_rad - w.disorder_rad)))
    keep_point(nearest_m, labels, place % labels.size, range_m, label)
    if range_m < known_m[beam] or place < w.waiting:
        _gather(w, sectors, place)


@helper
def publish_points(w: Record, s: Record, sectors: Bytes, clock_offset_ns: int) -> None:
    """Take in the points that the stream `s` last decoded, and publish what they show."""
    w.sense, w.disorder_rad = s.sense, s.disorder_rad
    for index in range(s.count):
        row = view(s.rows)[index]
        if int(row[MARK]) & stream.BREAKS_TURN:
            w.time_s = -math.inf
        angle_rad, range_m, label = clean_point(s, row)
        _take_point(w, sectors, angle_rad, range_m, label, row[TIME])
        w.stamp_ns = max(w.stamp_ns, clock_offset_ns + int(row[TIME] * 1e9))
        if int(row[MARK]) & stream.ENDS_SCAN:
            _settle(w, sectors, w.front + 1)
    _send(w, sectors)
