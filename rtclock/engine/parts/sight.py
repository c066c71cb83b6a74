"""The one rule for what may be taken as free space. Control laws and zones see only by it.

`seen_m` is a law's scan: each beam's latest measurement, and 0 where nothing is known. `sure_m`
also weighs a beam against its neighbours, the robot's body and what perception/recall.py has found.
docs/safety.md gives the rule in words.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import LONG_AGO, NO_SCAN
from rtclock.feed import SECTOR, SECTOR_BEAMS
from rtclock.perception.body import BODY, OUTLINE, body_record, is_inside, place_outline
from rtclock.perception.recall import (
    BINS,
    CLOSE_GAP,
    CLOSE_M,
    DARK_GAP,
    DARK_RAD,
    beam_spacing_rad,
    bins_of,
)
from rtclock.primitives.block import Block, Record, array, bounded, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import copy_bytes, header, view
from rtclock.scans import MAX_BEAMS, TOO_CLOSE_M

_TURNS = 3
SIGHT = layout(
    open_space=rebuilt(np.bool_),
    strict=rebuilt(np.bool_),
    body=rebuilt(BODY),
    outline=OUTLINE,
    angles_rad=array(np.float64),  # From -pi to pi.
    cosines=array(np.float32),
    sines=array(np.float32),
    bins=bounded(array(np.uint8), 0, BINS - 1),
    spacing_rad=np.float64,
    stray_beams=bounded(np.int64, 0, MAX_BEAMS),  # The most that make a run of this kind.
    narrow_beams=bounded(np.int64, 0, MAX_BEAMS),
    circular=np.bool_,  # The last beam lies next to the first.
    covers_ahead=np.bool_,
    covers_behind=np.bool_,
    seen_m=array(np.float32),
    sure_m=array(np.float32),
    returned_m=array(np.float32),  # Each beam's latest return,
    returned_slots=array(np.int64),  # and when it came.
    measured_slots=array(np.int64),  # With or without a return.
    farthest_m=array(np.float32),  # that each beam has ever returned, or 0
    returning_turns=array(np.int32),  # in which each has returned
    turns=bounded(np.int64),
    turns_m=array(np.float32, ndim=2),  # The latest whole scans, by `turns` modulo their number,
    turn_slots=array(np.int64),  # and when each came.
    sector_slot=np.int64,
    recalled_slot=np.int64,  # of the scan whose verdicts are in `sure_m`
    kept_since=np.int64,  # Earlier measurements no longer count.
    oldest_slot=np.int64,  # None that counts is earlier.
    changed=np.bool_,  # This tick has a scan, and it is no repeat.
    blind=np.bool_,  # The latest scan has no return at all.
)
UNKNOWN_M = 0.0
STRAY_RAD = math.radians(3.0)
AHEAD_COSINE = math.cos(math.pi / 4)  # Further to the side, a lane is beside the robot.
_HIDDEN_M = -1.0  # behind a part of the robot
_LONE_M = np.float32(0.15)  # A return this much nearer than both of its neighbours is alone.
_FRESH_SHARE = 0.05  # Of the returns ahead: if fewer are new, the scan is a repeat.
_FEW_RETURNS = 8
# The fields that have a value for each beam.
_AIMED = ("angles_rad", "cosines", "sines", "bins")
_RANGES = ("seen_m", "sure_m", "returned_m", "farthest_m")
_HISTORY = ("returned_slots", "measured_slots", "returning_turns")


def build_sight(s: EngineSettings) -> Block:
    return Block(
        SIGHT,
        open_space=s.open_space,
        strict=s.strict,
        body=body_record(s.body),
        turns_m=(_TURNS, MAX_BEAMS),
        turn_slots=_TURNS,
        **dict.fromkeys(_AIMED + _RANGES + _HISTORY, MAX_BEAMS),
    )


def _covers(directions: NDArray[np.complex128], spacing_rad: float) -> bool:
    """Whether no direction within 45 degrees of the front is far from a beam."""
    edge_rad, angles_rad = math.acos(AHEAD_COSINE), np.angle(directions)
    within_rad = np.sort(angles_rad[np.abs(angles_rad) < edge_rad])
    steps_rad = np.diff(within_rad, prepend=-edge_rad, append=edge_rad)
    return bool(within_rad.size and steps_rad.max() <= max(1.5 * spacing_rad, STRAY_RAD))


def aim_sight(part: Block, angles_rad: NDArray[np.float64]) -> None:
    """Look through these beams, and forget all that was seen."""
    beams, directions = angles_rad.size, np.exp(1j * angles_rad)
    part["angles_rad"][:beams], part["bins"][:beams] = np.angle(directions), bins_of(angles_rad)
    part["cosines"][:beams], part["sines"][:beams] = directions.real, directions.imag
    part["spacing_rad"] = spacing_rad = beam_spacing_rad(angles_rad)
    part["circular"] = spacing_rad * (beams + 0.5) >= math.tau
    part["covers_ahead"] = _covers(directions, spacing_rad)
    part["covers_behind"] = _covers(-directions, spacing_rad)
    # Three beams a degree apart are 3 degrees wide, however their angles round.
    part["stray_beams"], part["narrow_beams"] = (
        min(int(1.001 * width_rad / (spacing_rad or math.tau)), beams)
        for width_rad in (STRAY_RAD, DARK_RAD)
    )
    part["seen_m"] = part["sure_m"] = part["farthest_m"] = part["returning_turns"] = 0
    part["returned_m"], part["turns_m"], part["turns"], part["blind"] = math.inf, math.nan, 0, False
    for name in ("returned_slots", "measured_slots", "turn_slots", "sector_slot", "kept_since"):
        part[name] = LONG_AGO
    part["oldest_slot"] = LONG_AGO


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
        view(p.seen_m)[beam] = returned_m[beam] = max(range_m, TOO_CLOSE_M)
        view(p.farthest_m)[beam] = max(view(p.farthest_m)[beam], returned_m[beam])
        view(p.returned_slots)[beam] = slot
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
def _take_turn(p: Record, scan_m: NDArray[np.float32], slot: int) -> None:
    """Say whether a whole scan is blind or a repeat of a recent one, and keep it."""
    turns_m, cosines = view(p.turns_m), view(p.cosines)
    returns = changes = returns_ahead = changes_ahead = 0
    for beam in range(scan_m.size):
        range_m, ahead = scan_m[beam], cosines[beam] > 0
        returned = (range_m != 0) & (range_m < math.inf)
        new = (range_m != turns_m[0, beam]) & (range_m != turns_m[1, beam])
        new &= returned & (range_m != turns_m[2, beam])
        view(p.returning_turns)[beam] += returned
        returns, returns_ahead = returns + returned, returns_ahead + (returned & ahead)
        changes, changes_ahead = changes + new, changes_ahead + (new & ahead)
    if returns_ahead >= _FEW_RETURNS:
        returns, changes = returns_ahead, changes_ahead
    p.blind, p.changed = returns == 0, changes > _FRESH_SHARE * returns
    copy_bytes(turns_m[p.turns % _TURNS], scan_m)
    view(p.turn_slots)[p.turns % _TURNS] = slot
    p.turns += 1


@helper
def _was_there_before(p: Record, beam: int, beams: int) -> bool:
    """Whether a recent turn had a return like this beam's near by, or there was no such turn."""
    range_m, came, has_past = view(p.returned_m)[beam], view(p.returned_slots)[beam], False
    for turn in range(_TURNS):
        if LONG_AGO < view(p.turn_slots)[turn] < came:
            has_past = True
            for away in range(p.narrow_beams // 2 + 1):  # The robot may have turned.
                for other in (beam - away, beam + away):
                    was_m = view(p.turns_m)[turn, other % beams]
                    if abs((0.0 if was_m < 0 else was_m) - range_m) < _LONE_M:
                        return True
    return not has_past


@helper
def _drop_specks(p: Record, beams: int) -> None:
    """Sunlight and dust give lone returns that come once."""
    sure_m, blank_m = view(p.sure_m), np.float32(UNKNOWN_M)  # At a view's edge, none is alone.
    first_m = range_m = sure_m[0]
    before_m = sure_m[beams - 1] if p.circular else blank_m
    for beam in range(beams):
        after_m = sure_m[beam + 1] if beam + 1 < beams else first_m if p.circular else blank_m
        beside_m = min(before_m, after_m)
        is_lone = range_m < beside_m - _LONE_M and range_m == view(p.returned_m)[beam]
        if is_lone and not _was_there_before(p, beam, beams):
            sure_m[beam] = beside_m
        before_m, range_m = range_m, after_m


@helper
def _bridge(p: Record, beams: int, kind_m: float, bridged: int, kept: int) -> None:
    """Judge each run of beams that hold `kind_m` by its length.

    Up to `bridged`, it takes the nearer range beside it. Past `kept` as well, it is unknown.
    """
    sure_m, first = view(p.sure_m), 0
    while p.circular and first < beams and sure_m[first] == kind_m:
        first += 1  # So that no run is cut in two.
    run, before_m = 0, math.inf
    for step in range(first, first + beams + 1):
        beam = step if step < beams else (step - beams) % beams
        range_m = sure_m[beam] if step < beams or p.circular else math.inf
        if range_m == kind_m and step < first + beams:
            run += 1
            continue
        if run and not bridged < run <= kept:
            for hole in range(step - run, step):
                sure_m[hole % beams] = min(before_m, range_m) if run <= bridged else UNKNOWN_M
        run, before_m = 0, range_m


@helper
def _hide_the_body(p: Record, beams: int) -> None:
    sure_m, farthest_m = view(p.sure_m), view(p.farthest_m)
    cosines, sines = view(p.cosines), view(p.sines)
    for beam in range(beams):
        # A beam that a filter blanks has never reached past the body.
        end_m = farthest_m[beam] if sure_m[beam] == UNKNOWN_M else sure_m[beam]
        inside = is_inside(p.outline, end_m * cosines[beam], end_m * sines[beam])
        if inside | (end_m <= 2 * TOO_CLOSE_M):
            sure_m[beam] = _HIDDEN_M


@helper
def _apply_verdicts(p: Record, beams: int, verdicts: NDArray[np.uint8]) -> None:
    sure_m, bins = view(p.sure_m), view(p.bins)
    for beam in range(beams):
        verdict, range_m = verdicts[bins[beam]], sure_m[beam]
        if DARK_GAP < verdict < CLOSE_GAP and (range_m == math.inf or range_m == _HIDDEN_M):
            sure_m[beam] = verdict / 100  # It is the range of what vanished, in centimetres.
        elif verdict and range_m == math.inf and (verdict == CLOSE_GAP or not p.open_space):
            sure_m[beam] = UNKNOWN_M


@helper
def _weigh(p: Record, beams: int, verdicts: NDArray[np.uint8], is_strict: bool) -> None:
    """Fill `sure_m`. It runs for each packet, so quick loops find which slow ones are needed."""
    seen_m, sure_m, returned_slots = view(p.seen_m), view(p.sure_m), view(p.returned_slots)
    since = LONG_AGO if is_strict else p.kept_since  # Recall says what is still close by.
    unknown = hidden = empty = suspect = 0
    for beam in range(beams):
        is_old = (seen_m[beam] > UNKNOWN_M) & (returned_slots[beam] < since)
        sure_m[beam] = np.float32(math.inf) if is_old else seen_m[beam]
    for at in range(BINS):
        suspect += verdicts[at] != 0
    if p.outline.half_width_m:
        _hide_the_body(p, beams)
    if suspect:
        _apply_verdicts(p, beams, verdicts)
    for beam in range(beams):
        unknown += sure_m[beam] == UNKNOWN_M
        hidden += sure_m[beam] == _HIDDEN_M
        empty += sure_m[beam] == math.inf
    stray = max(p.stray_beams, min(p.narrow_beams, 1))
    if p.stray_beams and not is_strict:
        _drop_specks(p, beams)
    if unknown:
        _bridge(p, beams, UNKNOWN_M, stray, beams)
    if hidden:
        _bridge(p, beams, _HIDDEN_M, p.narrow_beams, p.narrow_beams)
    if empty:
        widest_free = p.narrow_beams if is_strict and not p.open_space else beams
        _bridge(p, beams, math.inf, stray, widest_free)


@helper
def look(e: Record, watched: bool, limit_slots: int) -> None:
    """Take in this tick's sectors and scan. Unless `watched`, only blindness is worked out."""
    p, slot, beams, scan_m = header(view(e.sight), SIGHT), e.out.slot, e.beams, view(e.scan_m)
    has_scan, report, p.changed = e.inputs.scan_index != NO_SCAN, e.inputs.report, False
    if has_scan and watched:
        _take_turn(p, scan_m[:beams], slot)
    elif has_scan:
        p.blind = True
        for beam in range(beams):
            if scan_m[beam] != 0 and scan_m[beam] < math.inf:
                p.blind = False
                break
    if not (watched and beams):
        return
    came = slot - e.out.elapsed + 1  # It may have waited out an overrun.
    slots = view(p.turn_slots)
    oldest_turn, turn_before = slots[p.turns % _TURNS], slots[(p.turns + 1) % _TURNS]
    # A measurement stands in through one turn that misses its beam, and never outlasts a hole.
    p.kept_since = max(p.kept_since, oldest_turn + 1, slot - limit_slots)
    for index in range(e.inputs.sector_count):
        sector = header(view(e.sectors)[index], SECTOR)
        for offset in range(min(sector.count, SECTOR_BEAMS)):
            _measure(p, (sector.first + offset) % beams, sector.ranges_m[offset], came)
        p.sector_slot = slot
    if has_scan and p.sector_slot <= turn_before:
        for beam in range(beams):
            _measure(p, beam, scan_m[beam], came)
    elif has_scan and turn_before + 1 >= p.kept_since:
        # This turn came in sectors too. The whole fills their gaps, and is as old as its start.
        for beam in range(beams):
            if view(p.measured_slots)[beam] < p.kept_since:
                _measure(p, beam, scan_m[beam], turn_before + 1)
    if has_scan or p.oldest_slot < p.kept_since:
        _forget_the_old(p, beams, slot)
    elif not e.inputs.sector_count and report.recalled_slot == p.recalled_slot:
        return
    p.recalled_slot = report.recalled_slot
    place_outline(p.outline, p.body, e.inputs.sensor_ahead_m, e.inputs.sensor_left_m)
    # Without fresh news of the turn before, nothing tells open space from what has vanished.
    is_behind = p.recalled_slot < max(turn_before, slot - limit_slots, 1)
    _weigh(p, beams, report.verdicts[:], p.strict or is_behind)
