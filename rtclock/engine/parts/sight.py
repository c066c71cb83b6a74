"""The one rule for what may be taken as free space. Control laws and zones see only by it.

`seen_m` is a law's scan: each beam's latest measurement, and 0 where nothing is known. `sure_m`
also weighs a beam against its neighbours. docs/laws.md gives the rules in words.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import LONG_AGO, NO_SCAN
from rtclock.feed import SECTOR, SECTOR_BEAMS
from rtclock.primitives.block import Block, Record, array, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, view
from rtclock.scans import MAX_BEAMS

SIGHT = layout(
    open_space=rebuilt(np.bool_),
    angles_rad=array(np.float64),  # From -pi to pi.
    cosines=array(np.float32),
    sines=array(np.float32),
    spacing_rad=np.float64,
    circular=np.bool_,  # The last beam lies next to the first.
    seen_m=array(np.float32),
    sure_m=array(np.float32),
    returned_m=array(np.float32),  # Each beam's latest return,
    returned_slots=array(np.int64),  # and when it came.
    measured_slots=array(np.int64),  # With or without a return.
    scan_slots=array(np.int64),  # of the latest three scans, oldest first
    sector_slot=np.int64,
    kept_since=np.int64,  # Earlier measurements no longer count.
    oldest_slot=np.int64,  # None that counts is earlier.
    changed=np.bool_,  # Some return of this tick differs from the beam's one before.
    blind=np.bool_,  # The latest scan has no return at all.
)
UNKNOWN_M = 0.0
CLOSE_M = 0.35  # What vanishes from this near may have come too close for the sensor to measure.
STRAY_RAD = math.radians(3.0)
DARK_RAD = math.radians(20.0)  # About what something as wide as a small robot covers at 1 m.
_TOUCHING_M = 0.001
_ROUNDING = 0.999  # Three beams a degree apart are 3 degrees wide, however their angles round.
_PER_BEAM = ("angles_rad", "cosines", "sines", "seen_m", "sure_m", "returned_m")


def build_sight(s: EngineSettings) -> Block:
    per_beam = dict.fromkeys((*_PER_BEAM, "returned_slots", "measured_slots"), MAX_BEAMS)
    return Block(SIGHT, open_space=s.open_space, scan_slots=3, **per_beam)


def aim_sight(part: Block, angles_rad: NDArray[np.float64]) -> None:
    """Look through these beams, and forget all that was seen."""
    beams, directions = angles_rad.size, np.exp(1j * angles_rad)
    part["angles_rad"][:beams] = np.angle(directions)
    part["cosines"][:beams], part["sines"][:beams] = directions.real, directions.imag
    spacing_rad = np.median(np.abs(np.diff(np.unwrap(angles_rad)))) if beams > 1 else 0.0
    part["spacing_rad"], part["circular"] = spacing_rad, spacing_rad * (beams + 0.5) >= math.tau
    part["seen_m"][:beams] = part["sure_m"][:beams] = UNKNOWN_M
    part["returned_m"][:beams] = math.inf
    part["returned_slots"][:beams] = part["measured_slots"][:beams] = LONG_AGO
    part["scan_slots"] = part["sector_slot"] = part["kept_since"] = part["oldest_slot"] = LONG_AGO
    part["blind"] = False


@helper
def _measure(p: Record, beam: int, range_m: float, slot: int) -> None:
    returned_m = view(p.returned_m)
    if range_m == math.inf:
        kept = view(p.returned_slots)[beam] >= p.kept_since or returned_m[beam] <= CLOSE_M
        view(p.seen_m)[beam] = returned_m[beam] if kept else math.inf
    elif range_m == 0:  # Drivers use it for "failed" and for "too close" alike.
        view(p.seen_m)[beam] = UNKNOWN_M
    elif math.isnan(range_m):
        return
    else:
        before_m = returned_m[beam]
        view(p.seen_m)[beam] = returned_m[beam] = max(range_m, _TOUCHING_M)
        view(p.returned_slots)[beam] = slot
        p.changed |= returned_m[beam] != before_m
    view(p.measured_slots)[beam] = slot


@helper
def _forget_the_old(p: Record, beams: int, slot: int) -> None:
    seen_m, kept_since, oldest = view(p.seen_m), p.kept_since, slot
    for beam in range(beams):
        measured, returned = view(p.measured_slots)[beam], view(p.returned_slots)[beam]
        if measured < kept_since:
            seen_m[beam] = UNKNOWN_M
            continue
        if returned < kept_since and seen_m[beam] > CLOSE_M:
            seen_m[beam] = math.inf
        oldest = min(oldest, measured if returned < kept_since else returned)
    p.oldest_slot = oldest


@helper
def _judge_runs(p: Record, beams: int) -> None:
    """Fill `sure_m`, by the width of each run of beams that have no return."""
    seen_m, sure_m = view(p.seen_m), view(p.sure_m)
    first = 0
    while p.circular and first < beams and not UNKNOWN_M < seen_m[first] < math.inf:
        first += 1  # Start at a return, so that no run is cut in two.
    run, before_m = 0, math.inf
    for step in range(first, first + beams + 1):
        beam = step if step < beams else (step - beams) % beams
        range_m = seen_m[beam] if step < beams or p.circular else math.inf
        returned = UNKNOWN_M < range_m < math.inf
        if not returned and step < first + beams:
            run += 1
            continue
        if run:
            beside_m = min(before_m, range_m if returned else math.inf)
            width_rad = _ROUNDING * run * p.spacing_rad
            stray = (run == 1 or width_rad <= STRAY_RAD) and beside_m < math.inf
            dark = width_rad > DARK_RAD and not p.open_space
            for back in range(1, run + 1):
                hole = (step - back) % beams
                sure_m[hole] = UNKNOWN_M if dark else beside_m if stray else seen_m[hole]
        if returned:
            sure_m[beam], before_m = range_m, range_m
        run = 0


@helper
def look(e: Record, watched: bool, limit_slots: int) -> None:
    """Take in this tick's sectors and scan. Unless `watched`, only blindness is worked out."""
    p, slot, beams, scan_m = header(view(e.sight), SIGHT), e.out.slot, e.beams, view(e.scan_m)
    has_scan, p.changed = e.inputs.scan_index != NO_SCAN, False
    if has_scan:
        p.blind = True
        for beam in range(beams):
            if scan_m[beam] != 0 and scan_m[beam] < math.inf:
                p.blind = False
                break
    if not (watched and beams):
        return
    slots, came = view(p.scan_slots), slot - e.out.elapsed + 1  # It may have waited out an overrun.
    if has_scan:
        slots[0], slots[1], slots[2] = slots[1], slots[2], slot
    # A measurement stands in through one turn that misses its beam, and never outlasts a hole.
    p.kept_since = max(p.kept_since, slots[0] + 1, slot - limit_slots)
    for index in range(e.inputs.sector_count):
        sector = header(view(e.sectors)[index], SECTOR)
        for offset in range(min(sector.count, SECTOR_BEAMS)):
            _measure(p, (sector.first + offset) % beams, sector.ranges_m[offset], came)
        p.sector_slot = slot
    if has_scan:
        # After sectors, the whole turn only fills their gaps, and is as old as its beginning.
        by_sectors, measured_slots = p.sector_slot > slots[1], view(p.measured_slots)
        came = slots[1] + 1 if by_sectors else came
        for beam in range(beams):
            if not by_sectors or measured_slots[beam] < p.kept_since <= came:
                _measure(p, beam, scan_m[beam], came)
    if has_scan or p.oldest_slot < p.kept_since:
        _forget_the_old(p, beams, slot)
    elif not e.inputs.sector_count:
        return
    _judge_runs(p, beams)
