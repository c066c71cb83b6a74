"""The work beside the tick whose cost varies: odometry, recall, felt time and schedules.

The tick's caller posts scans and sightings into rings. Whoever serves them publishes a REPORT,
which a later tick takes as an input.
"""

import math
import time
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.parts.safety import SAFETY
from rtclock.engine.parts.sight import SIGHT
from rtclock.engine.parts.zones import SIGHTING, ZONE, ZONES
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import ENGINE, FORECAST, NO_SCAN, REPORT, unknown_report
from rtclock.errors import RtclockError
from rtclock.models.schedule.kernel import schedule_serve
from rtclock.models.schedule.learner import Schedule
from rtclock.models.schedule.state import SCHEDULE
from rtclock.perception.body import OUTLINE
from rtclock.perception.felt_clock import FELT_CLOCK, FeltClock
from rtclock.perception.model import TimeModel
from rtclock.perception.odometer.kernel import ODOMETER
from rtclock.perception.odometer.odometer import Odometer
from rtclock.perception.recall import RECALL, build_recall, recall
from rtclock.perception.zones import ZoneState
from rtclock.primitives.block import BLOCK, Block, Bytes, Record, array, layout
from rtclock.primitives.jit import entry_point, helper, kernel
from rtclock.primitives.memory import (
    bytes_at,
    call_address,
    copy_bytes,
    fence,
    header,
    load_acquire,
    record_at,
    stack_record,
    store_release,
    view,
)
from rtclock.primitives.ring import GONE, Ring, ring_oldest, ring_read, ring_write, ring_written
from rtclock.scans import MAX_BEAMS, Spin

# What the tick knows of a scan. Its ranges follow it.
POSTED_SCAN = layout(periods=np.float64, scan_hz=np.float64, outline=OUTLINE, is_held=np.bool_)
BACKGROUND = layout(
    rounds=np.int64,  # Odd while it is being served.
    scans_ring=np.int64,  # These six are addresses, or 0.
    odometer=np.int64,
    recall=np.int64,
    serve_recall=np.int64,
    clock=np.int64,
    serve_schedule=np.int64,
    schedules=array(np.int64),
    scans_seen=np.int64,
    sightings_seen=np.int64,
    noisy_scans=np.int64,  # that a sensor at rest has given,
    same_scans=np.int64,  # and repeats since the last that differed.
    places=array(np.uint8, ndim=2),  # a _PLACE for each zone
    report=REPORT,
    posting=array(np.uint8),  # A POSTED_SCAN, written by the tick's thread,
    taken=array(np.uint8),  # and another by the worker.
    sightings=BLOCK,
    reports=BLOCK,
)
# Where the sensor first watched a zone at rest. From elsewhere, its region shows something else.
_PLACE = layout(
    is_known=np.bool_,
    x_m=np.float64,
    y_m=np.float64,
    heading_rad=np.float64,
    is_away=np.bool_,
    there_s=np.float64,  # when the sensor was last there
)
_PLACE_M, _PLACE_RAD = 0.3, math.radians(10)
_AT_REST_M_S, _AT_REST_RAD_S = 0.05, 0.05
_NOISY_SHARE, _STUCK_SCANS = 0.25, 10
_RANGES_AT = POSTED_SCAN.itemsize
_SIGHTING_AT = ZONE.itemsize - SIGHTING.itemsize


@helper
def post_work(background: Bytes, engine: Bytes, has_law: bool) -> bool:
    """After a tick that left work. Returns whether anything was posted."""
    b, e, posted = header(background, BACKGROUND), header(engine, ENGINE), False
    if b.scans_ring and e.inputs.scan_index != NO_SCAN:
        safety, timing = header(view(e.safety), SAFETY), header(view(b.posting), POSTED_SCAN)
        period_s = safety.cadence.period * e.tick_s
        timing.periods, timing.scan_hz = safety.scan_periods, 1 / period_s if period_s else 0.0
        timing.is_held = has_law and e.out.commands[0] == 0
        copy_bytes(timing.outline, header(view(e.sight), SIGHT).outline)
        copy_bytes(view(b.posting)[_RANGES_AT:], view(e.scan_m)[: e.beams])
        ring_write(bytes_at(b.scans_ring, 0), e.out.slot, view(b.posting))
        posted = True
    zones = view(header(view(e.zones), ZONES).zones)
    for index in range(zones.shape[0]):
        zone = header(zones[index], ZONE)
        if zone.asked_slot == e.out.slot:
            ring_write(view(b.sightings), e.out.slot, zones[index][_SIGHTING_AT:])
            posted = True
    return posted


@helper
def _follow_scan(b: Record) -> None:
    o, m, posted = record_at(b.odometer, ODOMETER), b.report.motion, view(b.taken)
    timing = header(posted, POSTED_SCAN)
    copy_bytes(view(o.scan_m), posted[_RANGES_AT:])
    o.scans_elapsed, scan_hz = timing.periods, timing.scan_hz
    squared = scan_hz * scan_hz
    if b.clock:
        c = record_at(b.clock, FELT_CLOCK)
        copy_bytes(view(c.scan_m), view(o.scan_m))
        c.scans_elapsed = o.scans_elapsed
    call_address(o.entry, b.odometer)
    m.x_m, m.y_m, m.heading_rad, m.quality = o.x_m, o.y_m, o.heading_rad, o.quality
    if scan_hz:
        m.forward_m_s, m.forward_variance = o.motion_x_m * scan_hz, o.variance_x_m2 * squared
        m.left_m_s, m.left_variance = o.motion_y_m * scan_hz, o.variance_y_m2 * squared
        m.turn_rad_s, m.turn_variance = o.motion_turn_rad * scan_hz, o.variance_turn_rad2 * squared
    if b.clock:
        c = record_at(b.clock, FELT_CLOCK)
        call_address(c.entry, b.clock)
        if c.has_evidence and scan_hz:
            b.report.pace = c.seconds_per_scan * scan_hz


@helper
def _is_at_rest(motion: Record) -> bool:
    return abs(motion.forward_m_s) < _AT_REST_M_S and abs(motion.turn_rad_s) < _AT_REST_RAD_S


@helper
def _recall_scan(b: Record, slot: int) -> None:
    r, m, posted = record_at(b.recall, RECALL), b.report.motion, view(b.taken)
    scan_m, before_m, changes = view(r.scan_m), view(r.before_m), 0
    copy_bytes(before_m, scan_m)
    copy_bytes(scan_m, posted[_RANGES_AT:])
    copy_bytes(r.outline, header(posted, POSTED_SCAN).outline)
    r.is_held = header(posted, POSTED_SCAN).is_held
    r.odometer_x_m, r.odometer_y_m = m.x_m, m.y_m
    r.heading_rad, r.quality = m.heading_rad, m.quality
    call_address(b.serve_recall, b.recall)
    copy_bytes(b.report.verdicts[:], r.verdicts[:])
    b.report.recalled_slot = slot
    for beam in range(scan_m.size):
        changes += abs(scan_m[beam] - before_m[beam]) > 0
    # A simulator without noise repeats a still scene, and is not stuck.
    b.noisy_scans += _is_at_rest(m) and changes > _NOISY_SHARE * scan_m.size
    b.same_scans = 0 if changes else b.same_scans + 1
    b.report.is_stuck = min(b.noisy_scans, b.same_scans) >= _STUCK_SCANS


@helper
def _is_from_its_place(b: Record, sighting: Record) -> bool:
    place, m = header(view(b.places)[sighting.zone], _PLACE), b.report.motion
    there = place.is_known and math.hypot(m.x_m - place.x_m, m.y_m - place.y_m) < _PLACE_M
    there &= math.cos(m.heading_rad - place.heading_rad) > math.cos(_PLACE_RAD)
    is_back = there and place.is_away  # Each return there undoes the odometer's drift.
    if (is_back or not place.is_known) and sighting.state != ZoneState.UNSEEN and _is_at_rest(m):
        place.x_m, place.y_m, place.heading_rad = m.x_m, m.y_m, m.heading_rad
        place.is_known, place.is_away, there = True, False, True
    place.is_away |= not there
    if there:
        place.there_s = sighting.now_s
    return place.is_known and sighting.time_s <= place.there_s


@helper
def _forecast(b: Record, sighting: Record) -> None:
    address = view(b.schedules)[sighting.zone]
    s = record_at(address, SCHEDULE)
    is_trusted = sighting.was_told or _is_from_its_place(b, sighting)
    if is_trusted and sighting.state != ZoneState.UNSEEN:
        s.observed, s.observed_s = sighting.state == ZoneState.OPEN, sighting.time_s
    s.forecast_wanted, s.forecast_from_s = True, sighting.now_s
    call_address(b.serve_schedule, address)
    f = header(b.report.forecasts[sighting.zone], FORECAST)
    f.probability, f.arrive_s, f.period_s = s.probability, s.arrival_s, s.period_s
    f.opens_s, f.low_s, f.high_s = s.opening_s, s.opening_low_s, s.opening_high_s


def serve_background(address: int) -> int:
    """Do all that has been posted to the BACKGROUND block at this address."""
    b = record_at(address, BACKGROUND)
    store_release(b, "rounds", b.rounds + 1)
    fence()
    if b.scans_ring:
        scans = bytes_at(b.scans_ring, 0)
        first, b.scans_seen = max(b.scans_seen, ring_oldest(scans)), ring_written(scans)
        for index in range(first, b.scans_seen):
            slot = ring_read(scans, index, view(b.taken))
            if slot == GONE:
                continue
            if b.odometer:
                _follow_scan(b)
            if b.recall:
                _recall_scan(b, slot)
    sightings, sighting = view(b.sightings), stack_record(SIGHTING)
    first, b.sightings_seen = max(b.sightings_seen, ring_oldest(sightings)), ring_written(sightings)
    for index in range(first, b.sightings_seen):
        if ring_read(sightings, index, sighting) != GONE:
            _forecast(b, sighting)
    ring_write(view(b.reports), 0, b.report)
    store_release(b, "rounds", b.rounds + 1)
    return 1


@kernel
def copy_if_idle(background: Bytes, target: Bytes, source: Bytes) -> bool:
    """Copy something that the worker writes. False if it may have been writing."""
    b = header(background, BACKGROUND)
    rounds = load_acquire(b, "rounds")
    copy_bytes(target, source)
    fence()
    return rounds % 2 == 0 and rounds == load_acquire(b, "rounds")


_WAITING_SCANS, _WAITING_SIGHTINGS, _REPORTS = 16, 256, 4
_OWN_STATE = ("report", "places", "noisy_scans", "same_scans")
_COPY_TRIES, _COPY_POLL_S = 5000, 0.001


def _posted_bytes(beams: int) -> int:
    return POSTED_SCAN.itemsize + beams * np.dtype(np.float32).itemsize


class Background:
    """While a worker serves it, only `copy_schedule` may be called."""

    def __init__(self, settings: EngineSettings) -> None:
        self.schedules = {name: Schedule(settings.timezone) for name in settings.zones}
        for schedule in self.schedules.values():
            schedule.frozen = settings.frozen
        self.odometer: Odometer | None = None
        self.clock: FeltClock | None = None
        self._recall: Block | None = None
        self._scans: Ring | None = None
        self.block = Block(
            BACKGROUND,
            schedules=np.array([each.block.address for each in self.schedules.values()], np.int64),
            serve_schedule=entry_point(schedule_serve) if self.schedules else 0,
            places=(len(self.schedules), _PLACE.itemsize),
            report=unknown_report(),
            posting=_posted_bytes(MAX_BEAMS),
            taken=_posted_bytes(MAX_BEAMS),
            sightings=Ring(_WAITING_SIGHTINGS, SIGHTING).block,
            reports=Ring(_REPORTS, REPORT).block,
        )

    def follow(
        self, angles_rad: NDArray[np.float64] | None, spin: Spin | None, motion: bool, watched: bool
    ) -> None:
        """Start afresh: the odometer for `motion`, and recall if the beams are `watched`."""
        self.odometer = Odometer(angles_rad, spin) if angles_rad is not None and motion else None
        self._recall = build_recall(angles_rad) if angles_rad is not None and watched else None
        self._connect()
        self.use_clock(None)
        report, unknown = self.block["report"], unknown_report()
        for name in ("motion", "recalled_slot", "verdicts", "is_stuck"):
            report[name] = unknown[name]
        self.block["places"] = self.block["noisy_scans"] = 0

    def new_clock(self, model: TimeModel | None) -> FeltClock | None:
        return FeltClock(model) if model and self.odometer else None

    def use_clock(self, clock: FeltClock | None) -> None:
        self.clock = clock
        self.block["clock"] = self.clock.block.address if self.clock else 0
        self.block["report"]["pace"] = np.nan

    def _connect(self) -> None:
        block, odometer = self.block, self.odometer and self.odometer.block
        follower, self._scans = odometer or self._recall, None
        if follower:
            scan = np.dtype((np.uint8, _posted_bytes(follower["scan_m"].size)))
            self._scans = Ring(_WAITING_SCANS, scan)
        block["odometer"] = odometer.address if odometer else 0
        block["recall"] = self._recall.address if self._recall else 0
        block["serve_recall"] = entry_point(recall) if self._recall else 0
        block["scans_ring"] = self._scans.block.address if self._scans else 0
        block["scans_seen"] = 0

    def copy_schedule(self, zone: str) -> Schedule:
        twin, own = Schedule(), self.schedules[zone]
        for _ in range(_COPY_TRIES):
            if copy_if_idle(self.block.bytes, twin.block.bytes, own.block.bytes):
                return twin
            time.sleep(_COPY_POLL_S)
        raise RtclockError(f"The schedule of {zone} is never at rest: this machine is too slow.")

    def export(self) -> tuple[Any, ...]:
        """All its state, without addresses, for `restore`."""
        own = {name: self.block.field(name).copy() for name in _OWN_STATE}
        recalled = self._recall and self._recall.export()
        return self.odometer, self.clock, self.schedules, recalled, own

    def restore(self, exported: tuple[Any, ...]) -> None:
        self.odometer, self.clock, schedules, recalled, own = deepcopy(exported)
        self._recall = recalled and build_recall(recalled["angles_rad"])
        if self._recall:
            self._recall.restore(recalled)
        for name, value in own.items():
            self.block[name] = value
        self._connect()
        self.block["clock"] = self.clock.block.address if self.clock else 0
        for name, schedule in schedules.items():
            self.schedules[name].block.restore(schedule.block.export())
