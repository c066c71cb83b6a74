"""The work beside the tick whose cost varies: the odometer, the felt clock and the schedules.

The tick's caller posts scans and sightings into rings. Whoever serves them publishes a REPORT,
which a later tick takes as an input.
"""

import math

import numpy as np

from rtclock.engine.parts.zones import SIGHTING, ZONE, ZONES
from rtclock.engine.state import ENGINE, FORECAST, NO_SCAN, REPORT, ZoneState
from rtclock.models.schedule.state import SCHEDULE
from rtclock.perception.felt_clock import FELT_CLOCK
from rtclock.perception.odometer.kernel import ODOMETER
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import (
    bytes_at,
    call_address,
    copy_bytes,
    fence,
    header,
    load_acquire,
    stack_record,
    store_release,
    view,
)
from rtclock.primitives.ring import GONE, ring_oldest, ring_read, ring_write, ring_written

RECENT_GAPS = 31
RHYTHM = layout(
    scan_slot=np.int64,  # of the latest scan, or 0
    gap_count=np.int64,
    gaps=array(np.float64),  # in slots
    owed=np.float64,  # Scan periods that passed uncounted. A burst makes it negative.
    mean_gap=np.float64,
    mean_periods=np.float64,
)
BACKGROUND = layout(
    rounds=np.int64,  # Odd while it is being served.
    tick_s=np.float64,
    scans_ring=np.int64,  # These four are addresses, or 0.
    odometer=np.int64,
    clock=np.int64,
    serve_schedule=np.int64,
    schedules=array(np.int64),
    scans_seen=np.int64,
    sightings_seen=np.int64,
    report=REPORT,
    rhythm=BLOCK,
    sightings=BLOCK,
    reports=BLOCK,
)
_SIGHTING_AT = ZONE.itemsize - SIGHTING.itemsize
_MOST_LOST_PERIODS = 30  # A longer gap says nothing of the scan rate.
_MOST_EARLY_PERIODS = 4.0


@helper
def post_work(background: Bytes, engine: Bytes) -> bool:
    """After a tick that HAS_WORK. Returns whether anything was posted."""
    b, e, posted = header(background, BACKGROUND), header(engine, ENGINE), False
    if b.scans_ring and e.inputs.scan_index != NO_SCAN:
        ring_write(bytes_at(b.scans_ring, 0), e.out.slot, view(e.scan_m))
        posted = True
    zones = view(header(view(e.zones), ZONES).zones)
    for index in range(zones.shape[0]):
        zone = header(zones[index], ZONE)
        if zone.asked_slot == e.out.slot:
            ring_write(view(b.sightings), e.out.slot, zones[index][_SIGHTING_AT:])
            posted = True
    return posted


@helper
def _median_gap(gaps: np.ndarray) -> float:
    median = math.inf
    for candidate in gaps:
        at_most = 0
        for gap in gaps:
            at_most += gap <= candidate
        if 2 * at_most > gaps.size:
            median = min(median, candidate)
    return median


@helper
def _periods_passed(r: Record, slot: int) -> float:
    """How many scan periods this scan comes after the last: more than 1 if some were lost."""
    gap, first = float(slot - r.scan_slot), r.scan_slot == 0
    r.scan_slot = slot
    if first:
        return 1.0
    view(r.gaps)[r.gap_count % RECENT_GAPS] = gap
    r.gap_count += 1
    usual = max(_median_gap(view(r.gaps)[: r.gap_count]), r.mean_gap / 2)
    r.owed += gap / usual
    periods = max(1.0, np.floor(r.owed + 0.25))
    r.owed = max(0.9 * (r.owed - periods), -_MOST_EARLY_PERIODS)
    if periods <= _MOST_LOST_PERIODS:
        rate = 1 / min(r.gap_count, RECENT_GAPS)
        r.mean_gap += rate * (gap - r.mean_gap)
        r.mean_periods += rate * (periods - r.mean_periods)
    return periods


@helper
def _follow_scan(b: Record, slot: int) -> None:
    """The scan is in the odometer's block."""
    o, r, m = (
        header(bytes_at(b.odometer, 0), ODOMETER),
        header(view(b.rhythm), RHYTHM),
        b.report.motion,
    )
    o.scans_elapsed = _periods_passed(r, slot)
    scan_hz = r.mean_periods / (r.mean_gap * b.tick_s) if r.mean_gap else 0.0
    squared = scan_hz * scan_hz
    if b.clock:
        c = header(bytes_at(b.clock, 0), FELT_CLOCK)
        copy_bytes(view(c.scan_m), view(o.scan_m))
        c.scans_elapsed = o.scans_elapsed
    call_address(o.entry, b.odometer)
    m.x_m, m.y_m, m.heading_rad, m.quality = o.x_m, o.y_m, o.heading_rad, o.quality
    if scan_hz:
        m.forward_m_s, m.forward_variance = o.motion_x_m * scan_hz, o.variance_x_m2 * squared
        m.left_m_s, m.left_variance = o.motion_y_m * scan_hz, o.variance_y_m2 * squared
        m.turn_rad_s, m.turn_variance = o.motion_turn_rad * scan_hz, o.variance_turn_rad2 * squared
    if b.clock:
        c = header(bytes_at(b.clock, 0), FELT_CLOCK)
        call_address(c.entry, b.clock)
        if c.has_evidence and scan_hz:
            b.report.pace = c.seconds_per_scan * scan_hz


@helper
def _forecast(b: Record, sighting: Record) -> None:
    address = view(b.schedules)[sighting.zone]
    s = header(bytes_at(address, 0), SCHEDULE)
    if sighting.state != ZoneState.UNSEEN:
        s.observed, s.observed_s = sighting.state == ZoneState.OPEN, sighting.time_s
    s.forecast_wanted, s.forecast_from_s = True, sighting.now_s
    call_address(b.serve_schedule, address)
    f = header(b.report.forecasts[sighting.zone], FORECAST)
    f.probability, f.arrive_s, f.period_s = s.probability, s.arrival_s, s.period_s
    f.opens_s, f.low_s, f.high_s = s.opening_s, s.opening_low_s, s.opening_high_s


def serve_background(address: int) -> int:
    """Do all that has been posted to the BACKGROUND block at this address."""
    b = header(bytes_at(address, 0), BACKGROUND)
    store_release(b, "rounds", b.rounds + 1)
    fence()
    if b.scans_ring:
        scans, odometer = bytes_at(b.scans_ring, 0), header(bytes_at(b.odometer, 0), ODOMETER)
        first, b.scans_seen = max(b.scans_seen, ring_oldest(scans)), ring_written(scans)
        for index in range(first, b.scans_seen):
            slot = ring_read(scans, index, view(odometer.scan_m))
            if slot != GONE:
                _follow_scan(b, slot)
    sightings, sighting = view(b.sightings), stack_record(SIGHTING)
    first, b.sightings_seen = max(b.sightings_seen, ring_oldest(sightings)), ring_written(sightings)
    for index in range(first, b.sightings_seen):
        if ring_read(sightings, index, sighting) != GONE:
            _forecast(b, sighting)
    ring_write(view(b.reports), 0, b.report)
    store_release(b, "rounds", b.rounds + 1)
    return 1


@kernel
def work_now(background: Bytes, address: int, serve: int, engine: Bytes) -> None:
    """For a caller with no worker: post, serve, and hand the report to the next tick."""
    if post_work(background, engine):
        call_address(serve, address)
        copy_bytes(header(engine, ENGINE).inputs.report, header(background, BACKGROUND).report)


@kernel
def copy_if_idle(background: Bytes, target: Bytes, source: Bytes) -> bool:
    """Copy something that the worker writes. False if it may have been writing."""
    b = header(background, BACKGROUND)
    rounds = load_acquire(b, "rounds")
    copy_bytes(target, source)
    fence()
    return rounds % 2 == 0 and rounds == load_acquire(b, "rounds")
