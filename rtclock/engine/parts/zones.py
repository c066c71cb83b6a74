"""Follows each zone's state, sounds its tones and cues, and says what its schedule is to hear."""

import math

import numpy as np

from rtclock.engine.parts.cues import set_cue
from rtclock.engine.parts.sight import SIGHT
from rtclock.engine.parts.turns import ADVANCE, CLAIMED, PASSED, TURN, give_turn
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import (
    CALL,
    ENGINE,
    INPUT_EVENT,
    LONG_AGO,
    NO_SCAN,
    EngineEvent,
    Fault,
    News,
    as_int,
)
from rtclock.events import Event
from rtclock.perception.zones import ZoneState, count_beams, judge_beams
from rtclock.primitives.block import Block, Record, array, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, record_at, stack_record, view

# For a zone's schedule: an observation, unless `state` is UNSEEN, and a time to forecast from.
# `was_told` says that it came from the user, and not from the scan.
SIGHTING = layout(
    zone=rebuilt(np.int64), state=np.int64, time_s=np.float64, now_s=np.float64, was_told=np.int64
)
ZONE = layout(
    from_rad=rebuilt(np.float64),
    width_rad=rebuilt(np.float64),  # 0 without a region
    near_m=rebuilt(np.float64),
    far_m=rebuilt(np.float64),
    blocked_share=rebuilt(np.float64),
    settle_slots=rebuilt(np.int64),
    active=rebuilt(np.int64),
    tones=rebuilt(np.int64),
    cue=rebuilt(np.int64),  # -1 for none
    in_view=np.int64,
    shown=np.int64,  # What the latest scan showed,
    shown_slot=np.int64,  # since when,
    agreed_slot=np.int64,  # and when that last agreed with the zone's state.
    observed_slot=np.int64,
    asked_slot=np.int64,
    sighting=SIGHTING,  # Last: it is posted as the row's tail.
)
ZONES = layout(every_slots=rebuilt(np.int64), zones=array(np.uint8, ndim=2))
_TELL_EVERY_S = 0.25
_UNSEEN, _OPEN, _BLOCKED = (as_int(state) for state in ZoneState)
_NO_SIGHT = Fault.STALE_SCANS | Fault.BLIND_SCANS | Fault.FROZEN_SCANS


def build_zones(s: EngineSettings) -> Block:
    rows = np.zeros(len(s.zones), ZONE)
    for index, (row, zone) in enumerate(zip(rows, s.zones.values(), strict=True)):
        if zone.from_deg is not None and zone.to_deg is not None:
            row["from_rad"] = math.radians(zone.from_deg)
            row["width_rad"] = math.radians(zone.to_deg - zone.from_deg)
            row["near_m"], row["far_m"] = zone.near_m, zone.far_m
        row["blocked_share"], row["settle_slots"] = zone.blocked_share, s.slots(zone.settle_s)
        row["active"], row["in_view"] = ZoneState[zone.active.upper()], zone.in_view
        row["tones"], row["cue"] = zone.tones, -1 if zone.cue is None else zone.cue
        row["observed_slot"] = row["asked_slot"] = LONG_AGO
        row["sighting"]["zone"] = index
    zones = rows.view(np.uint8).reshape(-1, ZONE.itemsize)
    return Block(ZONES, every_slots=s.slots(_TELL_EVERY_S), zones=zones)


def interrupt_zones(engine: Block) -> None:
    rows = engine.children["zones"]["zones"].reshape(-1).view(ZONE)
    rows["shown"] = engine["out"]["zone_states"] = _UNSEEN
    rows["asked_slot"] = LONG_AGO


@helper
def _tell(e: Record, z: Record, state: int, slot: int) -> None:
    if state != _UNSEEN:
        z.observed_slot = e.out.slot
    z.asked_slot = e.out.slot
    z.sighting.was_told = False
    z.sighting.state, z.sighting.now_s = state, e.out.wall_s
    z.sighting.time_s = e.out.wall_s - (e.out.slot - slot) * e.tick_s


@helper
def _change(call: Record, e: Record, z: Record, state: int, since_slot: int) -> None:
    """Only a change from one seen state to the other has a known time, and can start a trial."""
    index = z.sighting.zone
    watched = e.out.zone_states[index] != _UNSEEN and state != _UNSEEN
    _tell(e, z, state, since_slot)
    e.out.zone_states[index], e.out.zone_since_s[index] = state, z.sighting.time_s
    e.out.news |= News.ZONE
    event = stack_record(INPUT_EVENT)
    event.kind = Event.TONE.value if watched else Event.LOST.value
    event.number = 1 if state == z.active else 2
    if z.tones:
        give_turn(call, call.serve_trial, event)
    if z.cue >= 0:
        set_cue(e, z.cue, state == z.active, watched)
        if not watched:
            give_turn(call, call.serve_cues, event)


@helper
def _hear(call: Record, e: Record, p: Record, event: Record) -> None:
    if not 0 <= event.channel < view(p.zones).shape[0]:
        return
    z, now = header(view(p.zones)[event.channel], ZONE), e.out.slot
    if event.kind == EngineEvent.ZONE_IN_VIEW:
        if z.in_view and event.value <= 0 and z.shown != _UNSEEN:
            # A robot that leaves as soon as the way is clear never sees the opening settle.
            last = _read(e, z)
            if last != _UNSEEN and last != e.out.zone_states[event.channel]:
                _tell(e, z, last, z.shown_slot if last == z.shown else now)
        z.in_view = event.value > 0
        return
    state = _OPEN if event.value > 0 else _BLOCKED
    z.shown_slot = z.agreed_slot = now
    if state != e.out.zone_states[event.channel]:
        _change(call, e, z, state, now)
    elif now - z.observed_slot >= p.every_slots:
        _tell(e, z, state, now)
    z.sighting.was_told = True


@helper
def _read(e: Record, z: Record) -> int:
    sight = header(view(e.sight), SIGHT)
    ranges_m, angles_rad = view(sight.sure_m)[: e.beams], view(sight.angles_rad)
    hidden, inside, through = count_beams(
        ranges_m, angles_rad, z.from_rad, z.width_rad, z.near_m, z.far_m
    )
    return judge_beams(hidden, inside, through, z.blocked_share, z.blocked_share)


@helper
def _advance(call: Record, e: Record, p: Record) -> bool:
    """Returns whether any schedule is to hear something: those whose `asked_slot` is now."""
    now, asking = e.out.slot, False
    for index in range(view(p.zones).shape[0]):
        z = header(view(p.zones)[index], ZONE)
        state, shown = e.out.zone_states[index], z.shown
        if e.out.faults & _NO_SIGHT or e.inputs.report.is_stuck or not (z.in_view and z.width_rad):
            shown = _UNSEEN
        elif e.inputs.scan_index != NO_SCAN:
            shown = _read(e, z)
        if shown != z.shown:
            z.shown, z.shown_slot = shown, now
        if shown == state:
            z.agreed_slot = now
            if state != _UNSEEN and now - z.observed_slot >= p.every_slots:
                _tell(e, z, state, now)
        elif now - z.shown_slot >= z.settle_slots:
            _change(call, e, z, shown, z.shown_slot)
            z.agreed_slot = now
        elif state != _UNSEEN and now - z.agreed_slot > 2 * z.settle_slots:  # It will not settle.
            _change(call, e, z, _UNSEEN, z.agreed_slot)
        if now - z.asked_slot >= p.every_slots:
            _tell(e, z, _UNSEEN, now)
        asking |= z.asked_slot == now
    return asking


def serve_zones(address: int) -> int:
    """At ADVANCE, CLAIMED says that some schedule has work."""
    turn = record_at(address, TURN)
    call, e = record_at(turn.call, CALL), record_at(turn.engine, ENGINE)
    p, event = header(view(e.zones), ZONES), record_at(turn.event, INPUT_EVENT)
    if event.kind == ADVANCE:
        return CLAIMED if _advance(call, e, p) else PASSED
    if EngineEvent.ZONE_IN_VIEW <= event.kind <= EngineEvent.ZONE_OBSERVED:
        _hear(call, e, p, event)
    return PASSED
