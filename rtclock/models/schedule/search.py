"""Finds periods: a bank of oscillators is driven by the stays, and those that resonate are tried.

A rhythm takes one period, and may drift. The chord is a sum of steady waves that opens the door
when it is high, as with a tide or two doors in one view. It is fitted as a logistic regression.
"""

import math

import numpy as np

from rtclock.models.schedule.history import local_s
from rtclock.models.schedule.rhythm import follow
from rtclock.models.schedule.state import (
    BINS,
    CALENDAR,
    CHORD,
    CLOCKS,
    DAY_S,
    RHYTHM,
    RHYTHMS,
    SLOT_S,
    SLOTS,
    STAYS,
    SUREST,
    WATCHES,
    WAVES,
    as_int,
    clip,
    doubles,
    f32,
    fade,
    floats,
    rescale,
    sine,
    solve,
)
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import vector_helper
from rtclock.primitives.memory import copy_bytes, header, stack_record

SHORTEST_PERIOD_S, LONGEST_PERIOD_S = 1.5, 10 * DAY_S
SLOW_S = DAY_S / 8.5  # Longer periods that divide the day are left to the calendar.
CELLS = 8192  # of the transform
_CELLS_A_CYCLE = 3  # Neighbouring oscillators part by a third of a cycle over the stays.
_POINTS = 1536
_POINTS_A_LOOK = _LOOKS_A_CYCLE = 6.0
_HEAVIEST_STAY = 8.0  # looks
_FEWEST_STAYS, _FEWEST_CYCLES = 4, 2.5
# The drift, and the blur of the edges in bins, with which a period is tried. For the third, it is
# first corrected by how far the phase slipped; for the rest, it is tuned as a wave.
_MANNERS = np.array([(0.02, 4), (0.06, 3), (0.02, 3), (0.002, 2), (0.002, 8)])
_CORRECTED, _TUNED = 2, 3
_STEPS = 4  # of Newton's method
_PERIOD_ERROR = 0.7  # cycles over the stays, if there were only one
_PRIOR, _NEW_PRIOR = 0.06, 0.006  # For each cycle: of a rhythm in all the stays, and in the latest.
_SIGNIFICANT, _OVERTONE = 4.0, 2.0  # The log odds that a wave needs, and an overtone's start.
_WORTH_A_TRY = 0.7  # of the best peak's log odds
_HELD_BACK = 0.1  # of the points
_WEAKEST_CHORD, _MARGIN = 0.2, 0.1  # shares of the variance
# The precision of a wave's height, in log odds, before any evidence. A few looks are often parted
# perfectly by a lone wave, and if it were free to grow, only the looks at its edges would tune it.
_WAVE_DOUBT, _LONE_DOUBT = 0.1, 0.5
_ASLEEP = 0.1  # of the liveliest
GOLDEN = 0.618034
_UNKNOWNS = 1 + 3 * WAVES  # A constant; each wave's cosine, sine and frequency.
SEARCH = layout(
    points=np.int64,
    middle_s=np.float64,
    span_s=np.float64,
    fastest_hz=np.float64,
    places=floats(_POINTS),  # from -0.5 to 0.5
    looks=floats(_POINTS),
    states=floats(_POINTS),
    errors=floats(_POINTS),
    rooms=floats(_POINTS),
    slopes=floats(_UNKNOWNS, _POINTS),
    system=doubles(_UNKNOWNS + 1, _UNKNOWNS + 1),
    steps=doubles(_UNKNOWNS),
    real=floats(CELLS),
    imaginary=floats(CELLS),
    turns=floats(2, CELLS // 2),
    odds=floats(CELLS // 2),
)
_REVERSED = np.arange(CELLS, dtype=np.uint16).reshape([2] * 13).T.ravel()


@vector_helper
def rhythm_at(s: Record, k: int) -> Record:
    return header(s.rhythms[k], RHYTHM)


@vector_helper
def calendar_at(s: Record, time_s: float) -> float:
    if not s.has_calendar:
        return s.share
    time_s = local_s(s, time_s)
    # What it learned of the last few days would foresee those very days too well.
    week = s.week[int(time_s >= s.watch * (DAY_S / WATCHES))]
    weeks = (time_s - 0.5 * SLOT_S) * (1 / (7 * DAY_S))
    slot = (weeks - np.floor(weeks)) * (7 * SLOTS - 1e-6)
    at = np.uint32(slot)
    level = s.share + week[at] + (slot - at) * (week[at + 1] - week[at])
    return clip(level, SUREST, 1.0 - SUREST)


@vector_helper
def liveliness(s: Record, level: float) -> float:
    """From 0 to 1: how much goes on while the calendar is at this level, beside its busiest."""
    return clip(level * (1.0 - level) * ((1.0 + _ASLEEP) / s.liveliest) - _ASLEEP, 0.0, 1.0)


@vector_helper
def awake(s: Record, r: Record, level: float) -> float:
    """A fast rhythm rests in the hours that the calendar is sure of."""
    return clip(liveliness(s, level), 1.0 * (r.period_s >= SLOW_S), 1.0)  # A branch is slower.


@vector_helper
def _chance(odds: float) -> float:
    less = fade(abs(odds))
    return (f32(1) if odds > 0 else less) / (f32(1) + less)


@vector_helper
def read_clocks(s: Record, count: int, clocks: int) -> None:
    """Fill `levels` with the calendar's chance at `at_s`, and with two clocks the chord's too."""
    odds = s.levels[CHORD]
    rescale(s.levels[CALENDAR], 0.0, s.share)
    for k in range(count * s.has_calendar):
        s.levels[CALENDAR, k] = calendar_at(s, s.at_s[k])
    if clocks <= CHORD:
        return
    for k in range(count):
        odds[k] = s.chord[0]
    for wave in range(s.waves):
        hz, across, along = s.wave_hz[wave], f32(s.chord[1 + 3 * wave]), f32(s.chord[2 + 3 * wave])
        for k in range(count):
            turns = (s.at_s[k] - s.wave_origin_s) * hz
            turn = f32(turns - np.floor(turns))
            odds[k] += across * sine(turn + f32(0.25)) + along * sine(turn)
    for k in range(count):
        odds[k] = f32(SUREST) + f32(1 - 2 * SUREST) * _chance(odds[k])


@vector_helper
def looks_in(s: Record, stay: int) -> float:
    """How many independent looks a stay is worth."""
    rate_hz = _LOOKS_A_CYCLE / s.cycle_s
    # A change that is seen in a glimpse says as much of the state after it as of the one before.
    first = stay - 1 if stay > 1 and s.joined[stay] and not s.joined[stay - 1] else stay
    gap_s = abs(s.start_s[first] - s.end_s[first - 1]) if first else math.inf
    watched = clip((s.end_s[stay] - s.start_s[stay]) * rate_hz, 0.0, _HEAVIEST_STAY)
    return watched + clip(gap_s * rate_hz, 0.0, 1.0) + 1e-3


@vector_helper
def _sample(s: Record, w: Record, first: int, end: int) -> bool:
    """Turn stays into points. Where a leap or a long absence parts them, take the larger part."""
    while True:
        widest, widest_s = first, 0.0
        for stay in range(first + 1, end):
            gap_s = s.start_s[stay] - s.end_s[stay - 1]
            if not 0 <= gap_s <= widest_s:
                widest, widest_s = stay, gap_s if gap_s > 0 else math.inf
        w.span_s = s.end_s[end - 1] - s.start_s[first]
        if end - first < _FEWEST_STAYS or widest_s <= 0.5 * w.span_s:
            break
        first, end = (first, widest) if widest - first > end - widest else (widest, end)
    if end - first < _FEWEST_STAYS or not w.span_s > SHORTEST_PERIOD_S:
        return False
    w.middle_s, w.points = s.start_s[first] + 0.5 * w.span_s, 0
    total = watched_s = changes = 0.0
    for stay in range(first, end):
        total += looks_in(s, stay)
        watched_s += s.end_s[stay] - s.start_s[stay]
        changes += s.joined[stay]
    w.fastest_hz = clip((changes + 3.0) / watched_s, 0.0, 1 / SHORTEST_PERIOD_S)
    density = clip((_POINTS - STAYS) / total, 0.0, _POINTS_A_LOOK)
    for stay in range(first, end):
        looks, length_s = looks_in(s, stay), s.end_s[stay] - s.start_s[stay]
        count = 1 + int(looks * density * (length_s > 0))
        for k in range(count):
            at = w.points
            time_s = s.start_s[stay] + length_s * (k + stay * GOLDEN % 1.0) / count
            w.places[at], w.looks[at] = (time_s - w.middle_s) / w.span_s, looks / count
            w.states[at], w.points = s.is_open[stay], at + 1
            w.slopes[0, at] = 1
    return True


@vector_helper
def _resonate(w: Record) -> None:
    """Fill `odds` with the log odds of a wave in the errors, for each oscillator: by an FFT."""
    real, imaginary, room = w.real[:], w.imaginary[:], 1.0
    rescale(real, 0.0, 0.0)
    rescale(imaginary, 0.0, 0.0)
    for k in range(w.points):
        cell = int((w.places[k] + 0.5) * (CELLS / _CELLS_A_CYCLE) + 0.5) & (CELLS - 1)
        real[_REVERSED[cell]] += w.errors[k]
        room += w.rooms[k]
    half = 1
    while half < CELLS:
        for k in range(half):
            turn = f32(k) * f32(0.5 / half)
            w.turns[0, k], w.turns[1, k] = sine(turn + f32(0.25)), sine(turn)
        for start in range(0, CELLS, 2 * half):
            for k in range(half):
                a, b = np.uint64(start + k), np.uint64(start + half + k)
                x = real[b] * w.turns[0, k] - imaginary[b] * w.turns[1, k]
                y = real[b] * w.turns[1, k] + imaginary[b] * w.turns[0, k]
                real[b], imaginary[b] = real[a] - x, imaginary[a] - y
                real[a], imaginary[a] = real[a] + x, imaginary[a] + y
        half *= 2
    for k in range(CELLS // 2):
        w.odds[k] = (real[k] * real[k] + imaginary[k] * imaginary[k]) / f32(room)


@vector_helper
def _take_peak(s: Record, w: Record) -> tuple[float, float, bool]:
    """Take out the best frequency: with its log odds, and whether it is a new tone."""
    odds, cell_hz, days = w.odds, 1.0 / (_CELLS_A_CYCLE * w.span_s), w.span_s / DAY_S
    slowest = 1.0 / (LONGEST_PERIOD_S * cell_hz)
    first = int(clip(slowest, _FEWEST_CYCLES * _CELLS_A_CYCLE, float(CELLS)))
    best, best_hz, best_odds, new = 0, 0.0, -math.inf, False
    fastest_hz = w.fastest_hz * (2 if s.waves else 1)  # Overtones sharpen a chord's edges.
    for k in range(first, int(clip(fastest_hz / cell_hz + 1.0, 0.0, CELLS / 2 - 1))):
        low, top, high = abs(odds[k - 1]), odds[k], abs(odds[k + 1])
        if top + _OVERTONE > best_odds and top > low and top >= high:
            hz = (k + 0.5 * (high - low) / (2.0 * top - low - high)) * cell_hz
            daily = hz < 1 / SLOW_S and abs(hz * DAY_S - np.rint(hz * DAY_S)) * days < 0.25
            # Each octave is as likely as the next, and a higher one has more peaks to share it.
            cost = math.log(k)
            for wave in range(s.waves):  # No search is needed for an overtone, or an undertone.
                ratio = clip(hz / s.wave_hz[wave], s.wave_hz[wave] / hz, math.inf)
                if 1.5 < ratio < 6.5 and abs(ratio - np.rint(ratio)) * s.wave_hz[wave] < cell_hz:
                    cost = -_OVERTONE
            if top - cost > best_odds and not daily:
                best, best_hz, best_odds, new = k, hz, top - cost, cost > 0
    odds[best] = -odds[best]
    return best_hz, best_odds, new


@vector_helper
def _tune(s: Record, w: Record, steps: int) -> None:
    """Newton's steps for the chord. Leaves the errors that remain."""
    size, odds = 1 + 3 * s.waves, w.errors
    doubt = _LONE_DOUBT if s.waves == 1 else _WAVE_DOUBT
    for step in range(steps + 1):
        for k in range(w.points):
            odds[k] = f32(s.chord[0])
        for wave in range(s.waves):
            at, cycles = 1 + 3 * wave, f32(s.wave_hz[wave] * w.span_s)
            across, along = f32(s.chord[at]), f32(s.chord[at + 1])
            for k in range(w.points):
                x, y = sine(cycles * w.places[k] + f32(0.25)), sine(cycles * w.places[k])
                odds[k] += across * x + along * y
                w.slopes[at, k], w.slopes[at + 1, k] = x, y
                w.slopes[at + 2, k] = (along * x - across * y) * w.places[k]
        for k in range(w.points):
            chance = _chance(odds[k])
            w.errors[k] = w.looks[k] * (w.states[k] - chance)
            w.rooms[k] = w.looks[k] * (chance * (f32(1) - chance) + f32(SUREST))
        if step == steps:
            return
        for a in range(size):
            total = f32(0)
            for k in range(w.points):
                total += w.slopes[a, k] * w.errors[k]
            w.system[size, a] = total - doubt * s.chord[a]
            for b in range(a + 1):
                total = f32(0)
                for k in range(w.points):
                    total += w.slopes[a, k] * w.slopes[b, k] * w.rooms[k]
                w.system[a, b] = w.system[b, a] = total + doubt * (a == b)
        solve(w.system, size, w.steps, -2.0, 2.0)
        for a in range(size):
            s.chord[a] += w.steps[a]
        for wave in range(s.waves):  # The third unknown was a change of frequency, in radians.
            s.wave_hz[wave] += s.chord[3 + 3 * wave] / (2.0 * math.pi * w.span_s)
            s.chord[3 + 3 * wave] = 0.0


@vector_helper
def _restart_chord(s: Record, w: Record) -> None:
    for k in range(_UNKNOWNS):
        s.chord[k] = 0.0
    s.chord[0], s.waves, s.wave_origin_s = math.log(s.share / (1.0 - s.share)), 0, w.middle_s
    _tune(s, w, as_int(0))


@vector_helper
def _replay(s: Record, r: Record, end: int) -> float:
    score = 0.0
    for stay in range(r.born, end):
        score += follow(s, r, stay, awake(s, r, calendar_at(s, s.start_s[stay - 1])))
    return score


@vector_helper
def _cycles_apart(s: Record, first: int, end: int, hz: float) -> int:
    """If it opened only in every nth cycle, n: the others may have gone unseen, and had none."""
    apart, count, last_s = 0, 0, math.nan
    for stay in range(first, end):
        if s.is_open[stay]:
            cycles = int(clip((s.start_s[stay] - last_s) * hz + 0.5, 0.0, 1e9))
            apart, last_s = math.gcd(apart, cycles), s.start_s[stay]
            count += s.joined[stay] * (cycles > 0)
    return apart if count >= _FEWEST_STAYS else 1


@vector_helper
def _find_rhythm(s: Record, w: Record, k: int, end: int) -> None:
    """Try the best peaks, and then the best of those in other manners."""
    r, best = rhythm_at(s, k), stack_record(RHYTHM)
    peaks, best_score, top = int(clip(STAYS / (end - r.born), 2.0, 12.0)), -math.inf, 0.0
    r.error = _PERIOD_ERROR / math.sqrt(end - r.born)
    _restart_chord(s, w)
    _resonate(w)
    for turn in range(peaks + len(_MANNERS) - 1):
        manner = turn - peaks + 1 if turn >= peaks else 0
        hz, odds, _ = (1.0 / best.period_s, top, False) if manner else _take_peak(s, w)
        top = odds if turn == 0 else top
        if r.born and odds < _WORTH_A_TRY * top - _SIGNIFICANT:
            continue
        hz /= _cycles_apart(s, r.born, end, hz) if not manner else 1
        for j in range(k):  # With too few stays to divide, it takes a runner-up.
            other = rhythm_at(s, j)
            hz *= other.born != r.born or abs(hz - 1.0 / other.period_s) * w.span_s > 0.5
        if not 0 < hz < math.inf:
            continue
        if manner == _CORRECTED:
            hz += clip(best.offset / BINS / w.span_s, -0.2 * hz, 0.2 * hz)
        if manner == _TUNED:
            s.waves, s.wave_hz[0] = 1, hz
            _tune(s, w, as_int(_STEPS))
        hz = s.wave_hz[0] if manner >= _TUNED else hz
        r.period_s, r.cycles = 1.0 / hz, hz * w.span_s
        r.drift, r.edge = _MANNERS[manner, 0], _MANNERS[manner, 1]
        if manner == _CORRECTED:
            r.drift = best.drift
        score = _replay(s, r, end) - math.log(r.cycles) + (manner >= _TUNED)
        if score > best_score:
            best_score = score
            copy_bytes(best, r)
    copy_bytes(r, best)
    s.priors[CLOCKS + k] = (_NEW_PRIOR if r.born else _PRIOR) / r.cycles


@vector_helper
def _find_chord(s: Record, w: Record) -> None:
    """It is kept if it has two tones, and then replaces the rhythms that explain less."""
    every, tones = w.points, 0
    held_back = int(every * _HELD_BACK)
    w.points -= held_back
    _restart_chord(s, w)
    while s.waves < WAVES:
        _resonate(w)
        hz, odds, new = _take_peak(s, w)
        if odds < _SIGNIFICANT:
            break
        s.wave_hz[s.waves] = hz
        s.waves, tones = s.waves + 1, tones + new
        _tune(s, w, as_int(_STEPS))
    s.waves = s.waves if tones > 1 else 0
    w.points, missed, plain = every, 0.0, 0.0
    _tune(s, w, as_int(0))
    for at in range(every - 2 * held_back, every):
        missed += w.errors[at] ** 2 / w.looks[at]
        plain += w.looks[at] * (w.states[at] - s.share) ** 2
    s.chord_strength = 1.0 - missed / plain
    s.waves = s.waves if s.chord_strength > _WEAKEST_CHORD else 0
    for k in range(RHYTHMS * (s.waves > 0)):
        rhythm_at(s, k).period_s *= rhythm_at(s, k).strength > s.chord_strength - _MARGIN


@vector_helper
def search(s: Record, w: Record, end: int) -> None:
    """Choose the rhythms and the chord. Each rhythm looks at a third as many stays as the last."""
    count = end
    for k in range(RHYTHMS):
        r = rhythm_at(s, k)
        r.period_s, r.born = 0.0, end - count if count >= 2 * _FEWEST_STAYS else 0
        count //= 3
        if _sample(s, w, r.born, end):
            _find_rhythm(s, w, k, end)
    s.waves = 0
    r = rhythm_at(s, as_int(0))
    complete = r.period_s > 0 and r.strength > 1.0 - _MARGIN and r.drift == _MANNERS[-1, 0]
    if not complete and _sample(s, w, as_int(0), end):
        _find_chord(s, w)


@vector_helper
def finish_chord(s: Record, w: Record) -> None:
    """The latest points were held back, so that the chord was judged on what it had not seen."""
    _tune(s, w, _STEPS * (s.waves > 0))
