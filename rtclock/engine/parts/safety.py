"""Notes when scans arrive, and decides when outputs must be held at their safe values, and why."""

import numpy as np

from rtclock.cadence import CADENCE, note_gap, periods_in
from rtclock.engine.parts.sight import SIGHT
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import LAW_COMMANDS, LONG_AGO, NO_SCAN, Fault
from rtclock.primitives.block import Block, Record, bounded, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, view

SAFETY = layout(
    least_limit_slots=rebuilt(np.float64),
    most_limit_slots=rebuilt(np.float64),
    miss_budget=rebuilt(np.float64),
    frozen_slots=rebuilt(np.int64),
    scan_slot=bounded(np.int64, LONG_AGO),  # of the latest scan, unless the sensor is gone
    arrived_slot=bounded(np.int64),  # of the latest scan, or 0
    scan_periods=np.float64,  # between the latest two scans
    cadence=CADENCE,  # in slots
    limit_slots=np.float64,  # A longer gap is a hole, during which scans are stale.
    miss_debt=np.float64,
    driven_slots=np.int64,  # with a command other than 0, since the scans last changed
)
_LIMIT_PERIODS = 3.5
_MOST_LIMIT_S = 0.9  # However slowly scans come, unless `hole_s` is longer.
_FROZEN_S = 1.0


def build_safety(s: EngineSettings) -> Block:
    least = s.slots(s.hole_s)
    return Block(
        SAFETY,
        least_limit_slots=least,
        most_limit_slots=max(least, _MOST_LIMIT_S / s.tick_s),
        miss_budget=s.miss_budget,
        frozen_slots=s.slots(_FROZEN_S),
        scan_slot=LONG_AGO,
        limit_slots=least,
    )


def clear_faults(engine: Block) -> None:
    part = engine.children["safety"]
    engine["out"]["faults"] = part["miss_debt"] = part["driven_slots"] = 0


def forget_arrivals(part: Block) -> None:
    part["scan_slot"], part["arrived_slot"] = LONG_AGO, 0


@helper
def note_arrival(e: Record) -> float:
    """Returns the longest gap between scans that is no hole, in slots."""
    p = header(view(e.safety), SAFETY)
    if e.inputs.scan_index != NO_SCAN:
        gap, p.scan_periods = float(e.out.slot - p.arrived_slot), 1.0
        if p.arrived_slot:
            p.scan_periods = periods_in(p.cadence, gap)
        if p.arrived_slot and gap <= p.most_limit_slots:  # It must not learn what it is to catch.
            note_gap(p.cadence, gap)
            wanted = max(p.least_limit_slots, _LIMIT_PERIODS * p.cadence.period)
            p.limit_slots = min(wanted, p.most_limit_slots)
        p.scan_slot = p.arrived_slot = e.out.slot
        e.out.scans += 1
    if e.inputs.disconnected:
        p.scan_slot = LONG_AGO
    return p.limit_slots


@helper
def _scan_faults(e: Record, p: Record) -> int:
    sight = header(view(e.sight), SIGHT)
    if not e.out.scans:
        return Fault.STALE_SCANS.value if e.expects_scans else 0
    driven = False
    for channel in range(LAW_COMMANDS):
        driven |= e.out.commands[channel] != 0
    p.driven_slots = 0 if sight.changed else p.driven_slots + driven * e.out.elapsed
    if e.out.slot - p.scan_slot > p.limit_slots:
        return Fault.STALE_SCANS.value
    if sight.blind:
        return Fault.BLIND_SCANS.value
    return Fault.FROZEN_SCANS.value if p.driven_slots >= p.frozen_slots else 0


@helper
def find_faults(e: Record) -> None:
    """The law's fault lasts; the others end with their cause."""
    p = header(view(e.safety), SAFETY)
    faults = (e.out.faults & Fault.LAW) | _scan_faults(e, p)
    # A leaky bucket: it holds one second's budget, and takes up to two seconds to empty.
    budget = p.miss_budget / e.tick_s
    p.miss_debt = min(max(0.0, p.miss_debt + e.out.elapsed - 1 - p.miss_budget), 2 * budget + 1)
    if p.miss_debt > (0.0 if e.out.faults & Fault.MISSED_DEADLINES else budget):
        faults |= Fault.MISSED_DEADLINES
    e.out.faults = faults
