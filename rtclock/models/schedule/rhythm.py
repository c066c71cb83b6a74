"""One phasic oscillator: a filter for the world's phase, and a profile learned at that phase.

The world is a two-state Markov chain whose chance of "open" follows the profile. Where the profile
rises or falls, just enough cases change to keep up with it; besides, the state is drawn anew
`refresh` times a cycle. The phase takes a random walk, and on rare occasions jumps anywhere.
"""

import math

import numpy as np

from rtclock.models.schedule.state import (
    BINS,
    SUREST,
    blur,
    clip,
    f32,
    f64,
    fade,
    rescale,
    total_of,
)
from rtclock.primitives.block import Record
from rtclock.primitives.jit import vector_helper

_LAST_BIN = BINS - 1  # As a mask, it wraps an index.
_LONGEST_STAY = 3.0  # cycles. More of one stay teaches nothing, so a night off erases little.
_JUMPS = 3e-4  # a cycle
_STRAYS = 0.02  # Changes a cycle that fit no phase, and so should not move the belief.
_EDGE = 0.02  # of a cycle: no change is timed more finely, so a hairline wins nothing
_FIRST_REFRESH, _REFRESH_ROOM = 4.0, 0.1  # A prior, and the cycles of doubt that it is worth.
_TEMPLATE_DOUBT, _FIRST_BINS = 0.05, 10.0
_WIDE_PRIOR = 0.4  # The wider a scale, the fewer looks it needs at each phase.
_SCALES = np.array([16, 16 / 3, 16 / 9, 16 / 27])  # SDs in bins, at which the profile is smoothed
_CLEAN_PRIOR, _NOISY_PRIOR = 0.3, 40.0  # The looks that the profile so far is worth.
_RESHAPE_GROWTH = 1.15
_CIRCLE = np.array([wave(np.arange(BINS) * math.tau / BINS) for wave in (np.cos, np.sin)], f32)


@vector_helper
def wrap(bins: float) -> float:
    return bins - BINS * np.floor(bins / BINS)


@vector_helper
def phase_at(s: Record, r: Record, time_s: float) -> float:
    """Of the oscillator, to which the world's offset adds."""
    return wrap((time_s - s.start_s[r.born]) * (BINS / r.period_s))


@vector_helper
def wander(r: Record, cycles: float) -> float:
    """The variance that the phase gains, in cycles squared."""
    period_error = (r.error + r.drift * math.sqrt(r.cycles)) * (1.0 / r.cycles)
    return (r.drift * r.drift + period_error * period_error * cycles) * cycles


@vector_helper
def _let_pass(s: Record, r: Record, belief: np.ndarray, cycles: float) -> None:
    """`cycles` is negative if the clock stepped back, and then it may have been wrong."""
    blur(s, belief, belief, BINS * math.sqrt(wander(r, abs(cycles))))
    jumps = _JUMPS * cycles if cycles >= 0 else 1.0
    rescale(belief, 1.0 / (1.0 + jumps), jumps / (1.0 + jumps) / BINS)


@vector_helper
def _normalise(belief: np.ndarray) -> float:
    total = total_of(belief) + 1e-25
    rescale(belief, 1.0 / total, 1e-10)
    return math.log(total)


@vector_helper
def _read(table: np.ndarray, phase: float, target: np.ndarray) -> None:
    """The table at `phase` plus each offset."""
    at, part = int(phase) & _LAST_BIN, f32(phase - np.floor(phase))
    for k in range(BINS):
        target[k] = table[at + k] + part * (table[at + k + 1] - table[at + k])


@vector_helper
def _gather(s: Record, hazard: np.ndarray, phase: float, bins: float, target: np.ndarray) -> None:
    """The hazard met in `bins` from `phase`, for each offset."""
    whole, before = f32(np.floor((phase + bins) / BINS) * hazard[BINS]), s.rows[0]
    _read(hazard, phase, before)
    _read(hazard, wrap(phase + bins), target)
    for k in range(BINS):
        target[k] = abs(target[k] + whole - before[k])


@vector_helper
def edge_s(s: Record, stay: int) -> float:
    return clip(s.cycle_s * _EDGE, f64(s.vague_s[stay]), math.inf) + 1e-6


@vector_helper
def enter(s: Record, r: Record, belief: np.ndarray, stay: int) -> float:
    """Take in how a stay began. Returns its log-likelihood: a density, for a change seen."""
    phase, was_open = phase_at(s, r, s.start_s[stay]), np.int64(s.is_open[stay - 1])
    met, also_met, then, now = s.rows[1], s.rows[2], s.rows[3], s.rows[4]
    if s.joined[stay]:
        # Averaged over the time between the two looks, or their own rhythm would seem a schedule.
        bins = clip(edge_s(s, stay) / r.period_s * BINS, 1.0, float(BINS))
        _gather(s, r.hazards[was_open], wrap(phase - 0.5 * bins), bins, met)
        for k in range(BINS):
            belief[k] *= met[k]
        return _normalise(belief) + math.log(BINS / bins / r.period_s)
    cycles = (s.start_s[stay] - s.end_s[stay - 1]) / r.period_s
    _let_pass(s, r, belief, cycles)
    bins = (cycles if 0 <= cycles < _LONGEST_STAY else _LONGEST_STAY) * BINS
    before, closed = wrap(phase - bins), f32(not s.is_open[stay])
    _gather(s, r.hazards[0], before, bins, met)
    _gather(s, r.hazards[1], before, bins, also_met)
    _read(r.profile[:], before, then)
    _read(r.profile[:], phase, now)
    for k in range(BINS):
        chance = now[k] + fade(met[k] + also_met[k]) * (f32(was_open) - then[k])
        belief[k] *= abs(chance - closed) + f32(1e-4)
    return _normalise(belief)


@vector_helper
def dwell(s: Record, r: Record, belief: np.ndarray, stay: int, end_s: float) -> float:
    """Take in that a stay lasted until `end_s`. Returns the log-likelihood of that."""
    whole = (end_s - s.start_s[stay]) / r.period_s
    if whole <= 0:
        return 0.0
    cycles = clip(whole, 0.0, _LONGEST_STAY)
    pieces, score, met = int(2.0 * cycles) + 1, 0.0, s.rows[1]
    phase, bins = phase_at(s, r, s.start_s[stay]), cycles / pieces * BINS
    for piece in range(pieces):
        _let_pass(s, r, belief, cycles / pieces)
        _gather(s, r.hazards[int(s.is_open[stay])], wrap(phase + piece * bins), bins, met)
        for k in range(BINS):
            belief[k] *= fade(met[k])
        score += _normalise(belief)
    if whole > cycles:  # It has paused, and may start again at any phase.
        _let_pass(s, r, belief, cycles - whole)
    return score - (whole - cycles)


@vector_helper
def _log(x: float) -> float:
    """Within 0.1% from 1 to 500, in a form that uses vector instructions."""
    root = np.sqrt(np.sqrt(np.sqrt(x)))
    y = (root - f32(1)) / (root + f32(1))
    return y * (f32(16) + y * y * (f32(16 / 3) + y * y * f32(16 / 5)))


@vector_helper
def _shape(s: Record, r: Record) -> None:
    """Bring the profile and the hazards up to date with the counts.

    Each scale corrects what the wider ones left, and more warily the less the cycles agree.
    """
    profile, near, near_open = s.rows[0], s.rows[1], s.rows[2]
    share = (total_of(r.seen_open[:]) + 0.5) / (r.seen_bins + 1.0)
    mixed = repeats = f32(0)
    for k in range(BINS):
        count, opened = r.seen[k], r.seen_open[k]
        mixed += abs(opened * (count - opened)) / (count + f32(1e-6))
        repeats += count - f32(1) if count > f32(1) else f32(0)
        profile[k] = r.template[k]
    noise = clip((mixed / (share * (1.0 - share)) + 0.2) / (repeats + _FIRST_BINS), 0.0, 1.0)
    for sd in _SCALES:
        blur(s, r.seen[:], near, sd)
        for k in range(BINS):
            near_open[k] = r.seen_open[k] - r.seen[k] * profile[k]
        blur(s, near_open, near_open, sd)
        prior = f32((_CLEAN_PRIOR + _NOISY_PRIOR * noise) / (1.0 + _WIDE_PRIOR * sd))
        for k in range(BINS):
            profile[k] = clip(f64(profile[k] + near_open[k] / (near[k] + prior)), 0.0, 1.0)
    doubt = SUREST + 0.2 / (r.seen_bins + _FIRST_BINS)
    rescale(profile, 1.0 - 2.0 * doubt, doubt)
    for k in range(BINS):
        r.profile[k] = r.profile[k + BINS] = profile[k]
    r.profile[-2], r.profile[-1] = profile[0], profile[1]
    forced = room = mean = square = 0.0
    for k in range(BINS):
        now = f64(r.profile[k])
        forced += r.seen[k] * clip(r.profile[k + 1] - now, 0.0, 1.0)
        room += r.seen[k] * now * (1.0 - now) / BINS
        mean, square = mean + now / BINS, square + now * now / BINS
    # The openings that the profile's rises do not account for tell how restless the state is.
    in_view = r.watched_bins / (r.seen_bins + 1e-9)
    unforced = clip(r.openings - forced * in_view, 0.0, math.inf)
    r.refresh = (unforced + _FIRST_REFRESH * _REFRESH_ROOM) / (room * in_view + _REFRESH_ROOM)
    r.strength = (square - mean * mean) / (mean * (1.0 - mean))
    r.reshape_at = _RESHAPE_GROWTH * r.seen_bins
    for state in range(2):
        hazard, total, other, steps = r.hazards[state], 0.0, f32(1 - state), s.rows[1]
        for k in range(BINS):
            now, then = abs(other - r.profile[k]), abs(other - r.profile[k + 1])
            drawn = (f32(r.refresh) * (f32(1) - now) + f32(_STRAYS)) * f32(1 / BINS)
            steps[k] = drawn + _log(now / then if then < now else f32(1))
        for k in range(BINS):
            hazard[k] = total
            total += steps[k]
        for k in range(BINS + 2):
            hazard[k + BINS] = hazard[k] + total


@vector_helper
def _learn(s: Record, r: Record, stay: int, weight: float) -> None:
    """After `enter`: count the stay before, stretched between the world's phases at its ends."""
    x = y = f32(0)
    for k in range(BINS):
        x += r.belief[k] * _CIRCLE[0, k]
        y += r.belief[k] * _CIRCLE[1, k]
    moved = wrap(math.atan2(y, x) * (BINS / (2.0 * math.pi)) - r.offset + BINS / 2) - BINS / 2
    ended, weight = stay - 1, weight * r.sureness
    first = wrap(phase_at(s, r, s.start_s[ended]) + r.offset)
    bins = (s.end_s[ended] - s.start_s[ended]) / r.period_s * BINS
    bins += clip(moved * s.joined[stay], -0.5 * bins, 0.5 * bins)
    bins = clip(bins, 0.0, _LONGEST_STAY * BINS)
    # Bin k is centred on phase k. A look says something of half a bin to either side.
    low, high = first + 0.5 * s.joined[ended], first + bins + 1.0 - 0.5 * s.joined[stay]
    opened = f32(s.is_open[ended])
    for k in range(int(low), int(high) + 1):
        part = f32(weight * (clip(high - k, 0.0, 1.0) - clip(low - k, 0.0, 1.0)))
        r.seen[k & _LAST_BIN] += part
        r.seen_open[k & _LAST_BIN] += part * opened
    r.seen_bins += weight * (high - low)
    r.watched_bins += weight * bins
    r.openings += weight * opened * s.joined[ended]
    r.offset, r.sureness = r.offset + moved, clip(f64(x * x + y * y), 0.0, 1.0)
    if r.seen_bins > r.reshape_at:
        _shape(s, r)


@vector_helper
def _is_timed(s: Record, stay: int, end_s: float) -> bool:
    rarer = (s.is_open[stay] > 0) == (s.share < 0.5)
    return rarer and s.joined[stay] > 0 and end_s - s.start_s[stay] < s.cycle_s


@vector_helper
def evidence(s: Record, stay: int, end_s: float, entering: float, dwelling: float) -> float:
    """What counts of a stay's log-likelihood: not how long a brief one lasts from its start.

    A timer often sets that, and a phase that wanders would gain by following it from an opening.
    """
    ends_one = s.joined[stay] > 0 and _is_timed(s, stay - 1, s.start_s[stay])
    return entering * (not ends_one) + dwelling * (not _is_timed(s, stay, end_s))


@vector_helper
def follow(s: Record, r: Record, stay: int, weight: float) -> float:
    """Take in a stay that is over, and learn with this weight. Returns its log-likelihood."""
    belief, score = r.belief[:], 0.0
    if stay == r.born:
        for k in range(BINS):  # Until it sees otherwise: one opening a cycle, at any phase.
            r.seen[k], r.seen_open[k], r.template[k] = 0, 0, k < s.share * BINS
        blur(s, r.template[:], r.template[:], r.edge)
        rescale(r.template[:], 1.0 - _TEMPLATE_DOUBT, _TEMPLATE_DOUBT * s.share)
        r.offset = r.sureness = r.watched_bins = r.openings = r.seen_bins = 0.0
        _shape(s, r)
        for k in range(BINS):
            belief[k] = abs(1.0 - s.is_open[stay] - r.profile[k])
        _normalise(belief)
    else:
        score = enter(s, r, belief, stay)
        _learn(s, r, stay, weight)
    return evidence(s, stay, s.end_s[stay], score, dwell(s, r, belief, stay, s.end_s[stay]))


@vector_helper
def prepare_outlook(s: Record, r: Record, row: int) -> None:
    """The profile, or in row 1 its openings a cycle, under `belief_now` and summed twice over.

    The mean is taken out, and kept in the last place. `look_ahead` can then blur by any width.
    """
    believed, padded = s.rows[0], s.padded
    for k in range(2 * BINS):
        now, rise = r.profile[k], r.profile[k + 1] - r.profile[k]
        openings = f32(BINS / 2) * (rise + abs(rise)) + f32(r.refresh) * now * (f32(1) - now)
        padded[k] = openings if row else now
    rescale(believed, 0.0, 0.0)
    for j in range(0, BINS, 2):
        first, second = r.belief_now[j], r.belief_now[j + 1]
        if first + second > f32(2e-5):
            for k in range(BINS):
                believed[k] += first * padded[j + k] + second * padded[j + k + 1]
    mean, slope, height = total_of(believed) / BINS, 0.0, 0.0
    for k in range(BINS):
        r.outlook[row, k] = height
        slope += believed[k] - mean
        height += slope
    for k in range(BINS):
        r.outlook[row, k] -= height * k / BINS
    r.outlook[row, BINS], r.outlook[row, BINS + 1] = 0.0, mean


@vector_helper
def _at(table: np.ndarray, phase: float) -> float:
    at = int(phase) & _LAST_BIN
    return table[at] + (phase - np.floor(phase)) * (table[at + 1] - table[at])


@vector_helper
def width_of(variance: float) -> float:
    """Of the triangle, in bins, that has this variance in cycles squared."""
    return np.sqrt(f32(1) + f32(BINS * BINS) * (f32(6) * variance if variance < 1 / 6 else f32(1)))


@vector_helper
def look_ahead(table: np.ndarray, phase: float, width: float) -> float:
    """A row of the outlook, blurred by a triangle: that is the second difference of its sums."""
    phase = f64(phase) + 2 * BINS
    bend = _at(table, phase - width) + _at(table, phase + width) - 2.0 * _at(table, phase)
    return table[BINS + 1] + bend / (width * width)
