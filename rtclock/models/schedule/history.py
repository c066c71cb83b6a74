"""What a schedule remembers: its latest stays, and a calendar of the day and the week.

The calendar's forecast is the plain share of "open" plus a part of each of several terms. The parts
are those that would best have foreseen each past day, so a term that does not repeat gets none.
"""

import math

import numpy as np

from rtclock.models.schedule.state import (
    DAY_S,
    OFFSETS,
    SLOT_S,
    SLOTS,
    STAYS,
    TALLIES,
    TERMS,
    WATCHES,
    as_int,
    blur,
    clip,
    doubles,
    f32,
    f64,
    floats,
    rescale,
    solve,
    total_of,
)
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import vector_helper
from rtclock.primitives.memory import copy_bytes, stack_record

_INSTANT_S = 0.5  # A gap this short hides nothing, and a step back this short is a late stamp.
_CLOSE = 3.0  # times the usual gap
_RESTLESS = 0.6  # Looks that tell nothing of the next one have 1.
_UNEVEN_PAIRS = 4.0
_PAIRS_KEPT = 1 - 1 / 256
_NEVER_SUBNORMAL = 1e-20  # Added to what decays.
# The model is fitted again when the stays have grown by a share, which rises with their number, or
# when a share of their time is new. Once they half fill the memory, it waits until they fill it.
_GROWTH, _NEW_TIME = 1 / 8, 0.6
_FROZEN_STAYS = 64  # that it follows, after those that it learned from
_LONGEST_HOLD_S = 60 * DAY_S  # The calendar forgets most of what is older.

_WORKDAYS, _WEEKENDS, _LAST_DAY = 7, 8, 9  # Tallies, after those of the days from Thursday on.
_ALL, _KIND, _WEEKDAY, _RECENT, _RECENT_KIND, _LAST = range(6)
_KEPT = np.array([1 - 1 / 120] * 7 + [0.36, 0.36, 0.04])  # of each tally, from day to day
_HOUR, _WATCH = SLOTS // 24, SLOTS // WATCHES
_PRODUCTS_KEPT = 1 - 1 / 60
_FULL_WATCH = 2.0  # Slots seen. A watch with fewer makes it forget less.
_LARGEST_PART = 1.2
_BROAD_PART, _FINE_PART = 0.7, 0.2  # A term's part at first...
_PART_HOURS = 4.0  # ...and the hours of looking that this is worth.
# Each term is the smoothed error that an earlier one leaves on some of the days. The columns are
# the days, the earlier term plus 1, the SD in slots, and the days of doubt that it starts with.
# A term of the _WHOLE day scales it: a quiet Sunday changes the busy hours, and not the night.
_WHOLE = -1
_TERMS = np.array(
    [
        (_ALL, 0, 24, 0.04),
        (_ALL, 1, 6, 0.6),
        (_ALL, 2, 0, 2.0),
        (_KIND, 3, _WHOLE, 0.003),
        (_KIND, 4, 6, 1.0),
        (_KIND, 5, 0, 2.0),
        (_WEEKDAY, 6, _WHOLE, 0.02),
        (_WEEKDAY, 7, 6, 1.0),
        (_WEEKDAY, 8, 0, 2.0),
        (_RECENT, 6, _WHOLE, 0.003),
        (_RECENT_KIND, 10, 3, 0.6),
        (_LAST, 10, 1, 0.6),
    ]
)
DAILY_TERMS, WEEKLY_TERMS = 3, 9  # Where each sort ends.
_WORK = layout(
    guesses=floats(TERMS + 1, SLOTS),
    terms=floats(TERMS + 1, SLOTS),
    sums=floats(3, SLOTS),
    system=doubles(TERMS + 1, TERMS + 1),
    parts=doubles(TERMS),
)


@vector_helper
def local_s(s: Record, time_s: float) -> float:
    while s.offset_at > 0 and time_s < s.offset_from_s[s.offset_at]:
        s.offset_at -= 1
    while s.offset_at < OFFSETS - 1 and time_s >= s.offset_from_s[s.offset_at + 1]:
        s.offset_at += 1
    return time_s + s.offset_s[s.offset_at]


@vector_helper
def _is_weekend(day: int) -> bool:
    return day == 2 or day == 3  # Day 0 was a Thursday.


@vector_helper
def _counts(days: float, tally: int, day: int) -> bool:
    if tally < _WORKDAYS:
        same_kind = _is_weekend(tally) == _is_weekend(day)
        return days == _ALL or (days == _KIND and same_kind) or (days == _WEEKDAY and tally == day)
    if tally == _LAST_DAY:
        return days == _LAST
    return days == _RECENT or (days == _RECENT_KIND and tally == _WORKDAYS + _is_weekend(day))


@vector_helper
def _work_out_terms(s: Record, w: Record, day: int) -> None:
    seen, errors, room = w.sums[0], w.sums[1], w.sums[2]
    for term in range(TERMS):
        earlier = w.guesses[int(_TERMS[term, 1])]
        for k in range(SLOTS):
            seen[k] = errors[k] = 0
        for tally in range(TALLIES):
            if _counts(_TERMS[term, 0], tally, day):
                for k in range(SLOTS):
                    seen[k] += s.tallies[tally, 0, k]
                    errors[k] += s.tallies[tally, 1, k]
        if term == 0:
            rescale(earlier, 0.0, (total_of(errors) + 0.5) / (total_of(seen) + 1.0))
        for k in range(SLOTS):
            errors[k] -= seen[k] * earlier[k]
        sd, usual = _TERMS[term, 2], f32(w.guesses[0, 0] > 0.5)
        for k in range(SLOTS):
            room[k] = abs(earlier[k] - usual) if sd == _WHOLE else f32(1)
            seen[k] *= room[k]
        for row in range(2):
            if sd == _WHOLE:
                rescale(w.sums[row], 0.0, total_of(w.sums[row]) / SLOTS)
            else:
                blur(s, w.sums[row], w.sums[row], sd)
        doubt = f32(_TERMS[term, 3])
        for k in range(SLOTS):
            guess = earlier[k] + room[k] * errors[k] / (seen[k] + doubt)
            w.guesses[term + 1, k] = clip(f64(guess), 0.0, 2.0)
            w.terms[term, k] = w.guesses[term + 1, k] - earlier[k]


@vector_helper
def _end_watch(s: Record) -> None:
    """It forgets by what it has seen, not by the clock, so a leap of the clock erases nothing."""
    w, day, seen = stack_record(_WORK), s.watch // WATCHES % 7, s.today[0]
    fullness = clip(total_of(seen) / _FULL_WATCH, 0.0, 2.0)
    _work_out_terms(s, w, day)
    for k in range(SLOTS):
        w.terms[TERMS, k] = s.today[1, k] / (seen[k] + f32(1e-9)) - w.guesses[0, k]
    first = s.watch % WATCHES * _WATCH
    kept = _PRODUCTS_KEPT ** (fullness / WATCHES)
    s.hours *= kept
    for hour in range(24 if s.days >= 1 else 0):
        s.hours += clip(total_of(seen[hour * _HOUR : (hour + 1) * _HOUR]), 0.0, 2.0)
    for a in range(TERMS + 1 if s.days >= 1 else 0):
        for b in range(a + 1):
            total = f32(0)
            for k in range(SLOTS):
                total += seen[k] * w.terms[a, k] * w.terms[b, k]
            s.products[a, b] = s.products[b, a] = kept * s.products[a, b] + total
    for tally in range(TALLIES):
        own = tally in (day, _LAST_DAY, _WORKDAYS + _is_weekend(day))
        kept = _KEPT[tally] ** (fullness * (own or tally < _WORKDAYS))
        for row in range(2):
            for k in range(first, first + _WATCH):
                counted = f32(own) * s.today[row, k] + f32(_NEVER_SUBNORMAL)
                s.tallies[tally, row, k] = f32(kept) * s.tallies[tally, row, k] + counted
    for k in range(SLOTS):
        s.today[0, k] = s.today[1, k] = 0
    s.days += fullness / WATCHES
    s.fitted, s.settled = 0, s.stays - 1


@vector_helper
def lay_out_week(s: Record) -> None:
    """Fill `week` from the tallies."""
    w, variance = stack_record(_WORK), abs(s.products[TERMS, TERMS]) + 1e-9
    copy_bytes(w.system, s.products)
    doubt = _PART_HOURS * s.products[TERMS, TERMS] / (s.hours + 1.0)
    for term in range(TERMS):
        w.system[term, term] += doubt
        broad = _TERMS[term, 2] == _WHOLE or term < DAILY_TERMS - 1
        w.system[TERMS, term] += doubt * (_BROAD_PART if broad else _FINE_PART)
    solve(w.system, as_int(TERMS), w.parts, 0.0, _LARGEST_PART)
    for row in range(2):
        rescale(s.week[row], 0.0, 0.0)
    s.day_strength = s.week_strength = parts = 0.0
    for term in range(TERMS):
        explained = w.parts[term] * s.products[TERMS, term] / variance
        s.day_strength += explained * (term < DAILY_TERMS)
        s.week_strength += explained * (DAILY_TERMS <= term < WEEKLY_TERMS)
        parts += w.parts[term]
    s.has_calendar = parts > 0
    for day in range(7 * s.has_calendar):
        _work_out_terms(s, w, day)
        s.share = w.guesses[0, 0]
        for term in range(TERMS):
            for row in range(term >= WEEKLY_TERMS, 2):
                for k in range(SLOTS):
                    s.week[row, day * SLOTS + k] += f32(w.parts[term]) * w.terms[term, k]
    s.week[0, -1], s.week[1, -1] = s.week[0, 0], s.week[1, 0]


@vector_helper
def _tally(s: Record, from_s: float, to_s: float, is_open: bool) -> None:
    at = local_s(s, from_s) / SLOT_S
    end = at + (to_s - from_s) / SLOT_S
    while at < end and not s.frozen:
        slot = int(np.floor(at))
        if slot // _WATCH != s.watch:
            _end_watch(s)
            s.watch = slot // _WATCH
        # A clock that repeats itself does not make a day count more.
        part = clip(clip(end, at, slot + 1.0) - at, 0.0, 1.0 - s.today[0, slot % SLOTS])
        s.today[0, slot % SLOTS] += abs(part)
        s.today[1, slot % SLOTS] += abs(part) * is_open
        at = slot + 1.0


@vector_helper
def _hides_nothing(s: Record, gap_s: float, was_open: int, changed: bool) -> bool:
    """Whether this gap is like the usual ones, and across those the state seldom changes."""
    close, usual_s = gap_s <= _CLOSE * s.usual_gap_s, s.usual_gap_s or gap_s
    s.usual_gap_s = clip(gap_s, usual_s / 1.1, usual_s * 1.1)  # It follows the median.
    if close:
        off = clip(abs(gap_s - usual_s) / usual_s, 0.0, 2.0)
        s.unevenness += (off - s.unevenness) / (s.pairs[0] + s.pairs[1] + 1.0)
        s.pairs[was_open] = _PAIRS_KEPT * s.pairs[was_open] + 1.0
        changes = _PAIRS_KEPT * s.pairs_changed[was_open] + changed
        s.pairs_changed[was_open] = changes + _NEVER_SUBNORMAL
    restless = _RESTLESS * s.unevenness
    # Even looks are trusted at once, and others once both states bear it out.
    for state in range(2):
        restless += (s.pairs_changed[state] + _UNEVEN_PAIRS * s.unevenness) / (s.pairs[state] + 1.0)
    return gap_s <= _INSTANT_S or (close and restless < _RESTLESS)


@vector_helper
def _make_room(s: Record) -> None:
    """Forget the oldest stays or, if frozen, the oldest of those that came since."""
    first = s.settled if s.frozen and s.settled < STAYS - _FROZEN_STAYS // 2 else 0
    count = _FROZEN_STAYS // 2 if s.frozen else STAYS // 2
    s.stays -= count
    for k in range(first, s.stays):
        s.start_s[k], s.end_s[k] = s.start_s[k + count], s.end_s[k + count]
        s.vague_s[k], s.is_open[k] = s.vague_s[k + count], s.is_open[k + count]
        s.joined[k] = s.joined[k + count] and k > first
    if s.doubted > first:
        s.doubted = int(clip(float(s.doubted - count), float(first), float(STAYS)))
    s.fitted, s.settled = 0, first if first or (s.frozen and not s.settled) else s.stays - s.frozen


@vector_helper
def observe(s: Record, time_s: float, is_open: bool) -> None:
    last = s.stays - 1
    was_open, gap_s = s.is_open[last] > 0, time_s - s.last_s if s.stays else math.inf
    if -_INSTANT_S <= gap_s < 0:
        time_s, gap_s = s.last_s, 0.0
    changed, joined = is_open != was_open, gap_s >= 0 and s.stays > s.doubted
    if joined and gap_s and not s.held:
        joined = _hides_nothing(s, gap_s, as_int(was_open), changed)
    start_s, vague_s = time_s, 0.0
    from_s = time_s - clip(abs(gap_s), 0.0, SLOT_S)  # What a look alone speaks for.
    if joined:
        vague_s = 0.0 if s.held else gap_s
        from_s = start_s = s.end_s[last] = time_s - 0.5 * vague_s * changed
        _tally(s, clip(s.last_s, time_s - _LONGEST_HOLD_S, time_s), start_s, was_open)
    _tally(s, from_s, time_s, is_open)
    if changed or not joined:
        if s.stays == STAYS or (s.frozen and s.stays > s.settled + _FROZEN_STAYS):
            _make_room(s)
        new = s.stays
        s.start_s[new], s.end_s[new], s.vague_s[new] = start_s, time_s, vague_s
        s.is_open[new], s.joined[new], s.stays = is_open, joined, new + 1
        due = new - s.settled >= int(s.settled * (_GROWTH + s.settled / STAYS))
        due &= s.settled < STAYS // 2
        due |= start_s - s.start_s[s.settled] > _NEW_TIME * abs(start_s - s.start_s[0])
        if due and not s.frozen:
            s.fitted, s.settled = 0, new
    s.last_s, s.held, s.prepared = time_s, s.holds, False
