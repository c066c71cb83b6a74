"""Keeps the model up to date with the stays: fits the forecasters, and weighs them by Bayes' rule.

A pace is how often a clock's state is drawn anew from its level. Each clock has a belief in each.
"""

import math

import numpy as np

from rtclock.models.schedule.forecast import (
    ECHO_CHANCE,
    ECHO_KEPT,
    ECHO_NODES,
    ECHO_SAY,
    EXCESS,
    FADING,
    LEVEL,
    listen_for_echo,
    read_levels,
    sight_kept,
)
from rtclock.models.schedule.history import lay_out_week
from rtclock.models.schedule.rhythm import dwell, edge_s, enter, evidence, follow, prepare_outlook
from rtclock.models.schedule.search import (
    GOLDEN,
    SEARCH,
    awake,
    calendar_at,
    finish_chord,
    looks_in,
    read_clocks,
    rhythm_at,
    search,
)
from rtclock.models.schedule.state import (
    BINS,
    CALENDAR,
    CHANCE,
    CHORD,
    CLOCKS,
    FORECASTERS,
    NODES,
    PACES,
    RHYTHMS,
    SLOTS,
    as_int,
    blur,
    clip,
    f32,
    f64,
    fade,
    rescale,
)
from rtclock.primitives.block import Record
from rtclock.primitives.jit import vector_helper
from rtclock.primitives.memory import copy_bytes, stack_record

_FIRST_CYCLE_S = 60.0  # What it expects of a door that it has not seen.
# How often the state is drawn anew from a clock's level: from twice a second to once in 48 days.
_PACES_HZ = 2.0 * 0.5 ** np.arange(PACES)
_PACE_RETURN, _HABIT = 0.05, 0.1  # The habit is the mean over about a tenth of the stays.
# The chance, at each stay, that the lead passes: to the calendar; to a forecaster that has proved
# itself, from the calendar; and to anything else, as a share of its prior.
_RELAPSE, _RETURN, _SURPRISE = 1e-3, 1e-2, 3e-4
_CHORD_PRIOR = 0.1
_PAUSE = 6.0  # cycles
_REGULARITY = 0.85
_STEPS = 12  # along a stay, to score a clock
_WAVE_COST = 3.0  # The log-likelihood that a wave gains from having seen the stays beforehand.
_NEGLIGIBLE, _HOPELESS = 0.02, 1e-5  # weights: after the present stay, and before it
PROVEN = 6.0  # log odds
LEAST_STRENGTH = 0.03  # of the variance, for a period to be named
_SHAKEN_STAYS, _SEEKING_STAYS = 4, 32  # between fits
_REHEARSALS = 128  # stays
_TRUST_BLUR = 12.0  # nodes


@vector_helper
def _trace(s: Record, from_s: float, to_s: float) -> None:
    for k in range(_STEPS + 1):
        s.at_s[k] = from_s + (to_s - from_s) * k / _STEPS
    read_clocks(s, as_int(_STEPS + 1), as_int(CLOCKS if s.waves else CHORD))


@vector_helper
def _lasting(s: Record, clock: int, state: bool) -> tuple[float, float]:
    """Along a trace: the chance that the level lets a state last, and the other state's share."""
    lasts, other, shut = 1.0, 0.0, 1.0 - state
    for k in range(_STEPS):
        now, then = abs(shut - s.levels[clock, k]), abs(shut - s.levels[clock, k + 1])
        lasts *= clip(then / now, 0.0, 1.0)
        other += (1.0 - 0.5 * (now + then)) / _STEPS
    return lasts, other


@vector_helper
def _score_clocks(s: Record, paces: np.ndarray, stay: int, end_s: float) -> None:
    """Fill their `scores` with a stay's evidence, and update the belief in each pace."""
    start_s, state, clocks = s.start_s[stay], s.is_open[stay] > 0, CLOCKS if s.waves else CHORD
    gap_s = abs(start_s - s.end_s[stay - 1]) if stay else 1 / _PACES_HZ[-1]
    if s.joined[stay]:
        gap_s = edge_s(s, stay)
    from_s = start_s - gap_s * (0.5 if s.joined[stay] else 1.0)
    _trace(s, from_s, from_s + gap_s)
    for clock in range(clocks):
        lasts, other = _lasting(s, clock, not state)
        kept = lasts * _lasting(s, clock, state)[0]
        excess = kept * (s.is_open[stay - 1] * 1.0 - s.levels[clock, 0])
        for k in range(PACES):
            if s.joined[stay]:
                paces[clock, k] *= _PACES_HZ[k] * other - math.log(lasts) / gap_s
            else:
                chance = s.levels[clock, _STEPS] + excess * fade(f32(_PACES_HZ[k] * gap_s))
                paces[clock, k] *= abs(chance - (not state)) + 1e-4
    _trace(s, start_s, end_s)
    for clock in range(clocks):
        lasts, other = _lasting(s, clock, state)
        entered = total = 1e-300
        for k in range(PACES):
            entered += paces[clock, k]
            paces[clock, k] *= math.exp(-clip(_PACES_HZ[k] * other * (end_s - start_s), 0.0, 99.0))
            total += paces[clock, k]
        for k in range(PACES):
            paces[clock, k] /= total
        stayed = math.log(total / entered * lasts)
        s.scores[clock] = evidence(s, stay, end_s, math.log(entered), stayed)
    s.scores[CHORD] -= _WAVE_COST * s.waves / s.fitted


@vector_helper
def _weigh(s: Record, weights: np.ndarray, floor: float) -> None:
    """By Bayes' rule, from `scores`. Weights under `floor` are dropped."""
    top = -math.inf
    for k in range(FORECASTERS):
        weights[k] = math.log(weights[k]) + s.scores[k] if weights[k] else -math.inf
        top = weights[k] if weights[k] > top else top
    total = 0.0
    for k in range(FORECASTERS):
        weights[k] = math.exp(weights[k] - top)
        weights[k] *= weights[k] >= floor
        total += weights[k]
    for k in range(FORECASTERS):
        weights[k] /= total


@vector_helper
def _take_in(s: Record, stay: int) -> None:
    """Learn from a stay that is over, and let each forecaster have a fresh chance."""
    _score_clocks(s, s.paces, stay, s.end_s[stay])
    level, learns = calendar_at(s, s.start_s[stay - 1]), not s.frozen or stay < s.settled
    for k in range(RHYTHMS):
        r = rhythm_at(s, k)
        if r.period_s and stay >= r.born:
            s.scores[CLOCKS + k] = follow(s, r, stay, learns * awake(s, r, level))
    _weigh(s, s.weights, 0.0)
    shaken = (s.settled + 1) * (stay + 1 >= s.settled + _SEEKING_STAYS)
    fresh = 1.0 if stay + 1 == s.doubted else _RELAPSE
    for k in range(FORECASTERS):
        r = rhythm_at(s, k - CLOCKS)
        if k == CALENDAR or (s.waves > 0 if k == CHORD else r.period_s and stay >= r.born):
            if k != CALENDAR and stay > (r.born if k != CHORD else 0):
                s.leads[k] += clip(s.scores[k] - s.scores[CALENDAR], -PROVEN, math.inf)
            s.weights[k] *= 1.0 - fresh
            born = stay == (r.born if k >= CLOCKS else 0)
            s.weights[k] += (fresh if k == CALENDAR else 1.0 if born else _SURPRISE) * s.priors[k]
            if s.leads[k] > 2 * PROVEN:
                s.weights[k] += _RETURN * s.weights[CALENDAR]
                shaken = stay + 2
    if not s.shaken and s.weights[CALENDAR] > 0.5 and stay + 1 >= s.settled:
        s.shaken = shaken
    for clock in range(CLOCKS):
        for k in range(PACES):
            s.habits[clock, k] += (s.paces[clock, k] - s.habits[clock, k]) / (stay * _HABIT + 2.0)
            s.paces[clock, k] += (
                _PACE_RETURN * (s.habits[clock, k] - s.paces[clock, k])
                + _SURPRISE * s.pace_priors[k]
            )
    s.followed = stay + 1


@vector_helper
def _prepare_outlooks(s: Record, row: int) -> None:
    for k in range(RHYTHMS):
        if s.weights_now[CLOCKS + k]:
            prepare_outlook(s, rhythm_at(s, k), row)


@vector_helper
def _prepare(s: Record, present: int, now_s: float) -> None:
    """Forecast from a stay that has lasted until `now_s`. Leaves the level at each node."""
    copy_bytes(s.weights_now, s.weights)
    copy_bytes(s.paces_now, s.paces)
    _score_clocks(s, s.paces_now, present, now_s)
    for k in range(RHYTHMS):
        r = rhythm_at(s, k)
        s.weights_now[CLOCKS + k] *= s.weights[CLOCKS + k] > _HOPELESS
        if s.weights_now[CLOCKS + k]:
            copy_bytes(r.belief_now, r.belief)
            entering = enter(s, r, r.belief_now[:], present)
            dwelling = dwell(s, r, r.belief_now[:], present, now_s)
            s.scores[CLOCKS + k] = evidence(s, present, now_s, entering, dwelling)
    # A lucky run is not enough: it must have done better over all its stays.
    needed = math.inf if present < s.doubted else PROVEN * (s.day_strength > LEAST_STRENGTH)
    for k in range(CHORD, FORECASTERS):
        s.scores[k] += clip(s.leads[k] - needed, -math.inf, 0.0)
    _weigh(s, s.weights_now, _NEGLIGIBLE)
    s.now_s, s.scale_s = now_s, clip(now_s - s.start_s[present], s.cycle_s, math.inf)
    s.step_s, excess, kept = s.scale_s / BINS, s.near[EXCESS], s.rows[0]
    for k in range(NODES):
        ahead_s = s.scale_s * k / (NODES - k)
        s.at_s[k], excess[k], kept[k] = now_s + ahead_s, 0, ahead_s
    for clock in range(CLOCKS):
        below = 0.0
        for each in range(PACES):
            belief = s.paces_now[clock, each]
            if below < 0.5 <= below + belief:  # The median, as a rare fast pace would rule a mean.
                s.pace_hz[clock] = _PACES_HZ[each] * 0.5 ** ((0.5 - below) / belief - 0.5)
            below += belief
            weight, pace_hz = f32(belief * s.weights_now[clock]), f32(_PACES_HZ[each])
            for k in range(NODES * (weight > 1e-3)):
                excess[k] += weight * fade(pace_hz * kept[k])
    for each in range(RHYTHMS):
        r, weight = rhythm_at(s, each), f32(s.weights_now[CLOCKS + each])
        if weight:
            s.step_s, pace_hz = clip(r.period_s / BINS, 0.0, s.step_s), f32(r.refresh / r.period_s)
            for k in range(NODES):
                excess[k] += weight * fade(pace_hz * kept[k])
    _prepare_outlooks(s, as_int(0))
    read_levels(s, as_int(NODES), as_int(1))
    level = s.levels[CHANCE]
    left = (s.is_open[present] * 1.0 - level[0]) / excess[0]
    for k in range(NODES):
        s.near[LEVEL, k], s.near[FADING, k] = level[k], f32(1) - excess[k + 1] / excess[k]
    for k in range(NODES - 1):
        kept[k] = sight_kept(level[k], level[k + 1])
    for k in range(NODES):
        excess[k] *= left if abs(left) > 1e-6 else 0.0
        left *= kept[k]
    listen_for_echo(s, present)


@vector_helper
def _rehearse(s: Record, stay: int, end: int) -> None:
    """Forecast from a moment in a past stay, and note how far the echo would have helped."""
    now_s = s.start_s[stay] + (s.end_s[stay] - s.start_s[stay]) * (stay * GOLDEN % 1.0)
    _prepare(s, stay, now_s)
    looks = looks_in(s, stay) * ECHO_KEPT ** (0.5 * (end - stay))
    for k in range(ECHO_NODES):
        while s.at_s[k] > s.end_s[stay]:
            stay += 1
            if stay == end or not s.joined[stay]:
                return
        chance = clip(f64(s.levels[CHANCE, k] + s.near[EXCESS, k]), 0.0, 1.0)
        change = s.near[ECHO_SAY, k] * (s.near[ECHO_CHANCE, k] - chance)
        s.echo_trust[0, k] += looks * change * (s.is_open[stay] - chance)
        s.echo_trust[1, k] += looks * change * change


@vector_helper
def _measure(s: Record, end: int) -> None:
    """The stays' share of "open", their mean cycle, and how regular they are."""
    lone = changes = shut = shut_s = shut_squares = opened = opened_s = 0.0
    for stay in range(end):
        length_s = s.end_s[stay] - s.start_s[stay]
        lone, changes = lone + (length_s == 0), changes + s.joined[stay + 1]
        if s.joined[stay] and s.joined[stay + 1] and s.is_open[stay]:
            opened, opened_s = opened + 1.0, opened_s + length_s
        elif s.joined[stay] and s.joined[stay + 1]:
            shut, shut_s, shut_squares = shut + 1.0, shut_s + length_s, shut_squares + length_s**2
    # Before any change is seen: a minute or, for lone looks that are further apart, their gap.
    gap_s = abs(s.start_s[end] - s.start_s[0]) / end if end else _FIRST_CYCLE_S
    first_s = clip(gap_s, 1.0, math.inf if 2 * lone > end else _FIRST_CYCLE_S)
    s.cycle_s = math.inf
    for _ in range(4):  # Ever less of a long pause counts.
        watched_s = 0.0
        for stay in range(end):
            watched_s += clip(s.end_s[stay] - s.start_s[stay], 0.0, _PAUSE * s.cycle_s)
        s.cycle_s = (2.0 * watched_s + first_s) / (changes + 1.0)
    s.seen_open_for_s = opened_s / opened
    # 1 for openings at random, more for regular ones, and less for those that come in bursts.
    spread = clip(shut * shut_squares / (shut_s * shut_s) - 1.0, 0.0, 1e3)
    s.regularity = ((shut + 2.0) / (shut * spread + 2.0)) ** _REGULARITY
    seen, seen_open = 1.0, 0.5
    for stay in range(end):
        seen += looks_in(s, stay)
        seen_open += looks_in(s, stay) * s.is_open[stay]
    s.share = seen_open / seen


@vector_helper
def _fit(s: Record, end: int) -> None:
    """Build the model from the stays before `end`."""
    s.fitted, s.fitted_frozen, s.followed = end + 1, s.frozen, 0
    _measure(s, end)
    lay_out_week(s)
    s.liveliest = 1e-9
    for k in range(7 * SLOTS):
        level = s.share + s.week[1, k]
        s.liveliest = clip(0.5 * level * (1.0 - level), s.liveliest, 1.0)
    s.priors[CALENDAR], s.priors[CHORD] = 1.0, _CHORD_PRIOR
    w = stack_record(SEARCH)
    search(s, w, end)
    for k in range(FORECASTERS):
        s.weights[k], s.leads[k] = k == CALENDAR, 0.0
    for k in range(PACES):
        s.pace_priors[k] = 0.7 / (4.0 + math.log2(_PACES_HZ[k] * s.cycle_s / 4.0) ** 2)
        s.paces[CALENDAR, k] = s.paces[CHORD, k] = s.pace_priors[k]
    copy_bytes(s.habits, s.paces)
    for row in range(2):
        rescale(s.echo_trust[row], 0.0, 0.0)
    for stay in range(end):
        if s.joined[stay] and stay >= end - _REHEARSALS:
            _rehearse(s, stay, end)
        _take_in(s, stay)
    finish_chord(s, w)
    for row in range(2):
        blur(s, s.echo_trust[row], s.echo_trust[row], _TRUST_BLUR)


@vector_helper
def bring_up_to_date(s: Record, with_openings: bool) -> None:
    """Fit, follow the stays that came since, and forecast from the last sight.

    If a proven forecaster has lost the lead, the world has changed, so it fits to newer stays.
    It does so too, less often, while nothing leads the calendar.
    """
    present = s.stays - 1 if s.stays else 0
    if s.fitted_frozen != s.frozen:
        s.fitted = 0
    if not s.fitted:
        s.shaken = 0
    while not s.fitted or s.followed < present or not s.prepared:
        since = present + 1 - s.shaken
        newest = present - since % (_SHAKEN_STAYS if since < _SEEKING_STAYS else _SEEKING_STAYS)
        end = newest if s.shaken and not s.frozen else s.settled
        if s.fitted != end + 1:
            _fit(s, end)
            s.prepared = False
        elif s.followed < present:
            _take_in(s, s.followed)
        else:
            _prepare(s, present, s.end_s[present])
            for k in range(ECHO_NODES):
                trust = s.echo_trust[0, k] / (s.echo_trust[1, k] + 1e-3)
                s.near[ECHO_SAY, k] *= clip(f64(trust), 0.0, 1.0)
            if not s.stays:
                rescale(s.near[EXCESS], 0.0, 0.0)
            s.prepared, s.has_openings = True, False
    if with_openings and not s.has_openings:  # A plain probability needs none.
        _prepare_outlooks(s, as_int(1))
        s.has_openings = True
