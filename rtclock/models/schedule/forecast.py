"""The one forecast: the chance of "open" at any time, and the rate at which openings come then.

The calendar, the chord and the rhythms are weighted by how well each foresaw the stays. Their mean
is the level. The last sight pulls the forecast away from it for a while, and so does the echo:
what followed the past stays that were like the present one.
"""

import math

import numpy as np

from rtclock.models.schedule.history import lay_out_week
from rtclock.models.schedule.rhythm import (
    dwell,
    edge_s,
    enter,
    evidence,
    follow,
    look_ahead,
    phase_at,
    prepare_outlook,
    wander,
    width_of,
)
from rtclock.models.schedule.search import (
    GOLDEN,
    SEARCH,
    awake,
    calendar_at,
    finish_chord,
    liveliness,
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
    OPENINGS,
    PACES,
    RHYTHMS,
    SLOTS,
    SUREST,
    as_int,
    blur,
    clip,
    f32,
    f64,
    fade,
    floats,
    rescale,
)
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import vector_helper
from rtclock.primitives.memory import copy_bytes, stack_record

_EXCESS, _FADING, _LEVEL, _ECHO_SAY, _ECHO_CHANCE, _ECHO_OPENINGS = range(6)  # Rows of `near`.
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
_LOST = 0.25  # The variance, in cycles squared, at which a rhythm has lost half of its say.
PROVEN = 6.0  # log odds
LEAST_STRENGTH = 0.03  # of the variance, for a period to be named
_DAWN_S = 3600.0
_SHAKEN_STAYS, _SEEKING_STAYS = 4, 32  # between fits
_ECHOES, _ECHO_NODES = 50, 3 * NODES // 4
_ECHO_KEPT = 0.99  # from one echo to the next older
_ALIKE = 0.25  # The SD of a microstimulus of the last stay's length, as a share of it.
_ECHO_DOUBT, _ECHO_BLUR, _TRUST_BLUR = 2.0, 1.0, 12.0  # echoes, nodes and nodes
_REHEARSALS = 128  # stays
# On the stack, where the compiler can tell that writing to them changes nothing else.
_RHYTHM_WORK = layout(**dict.fromkeys(("places", "widths", "says", "levels"), floats(NODES)))
_NEAR_WORK = layout(
    **dict.fromkeys(("places", "says", "levels", "chances", "echoes"), floats(NODES))
)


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
def _churn_hz(s: Record, time_s: float, level: float) -> float:
    """The calendar's openings. Where it is low, or about to double, its doubt is whether the busy
    hours have begun, and so is no sign of flicker."""
    begun = clip(4.0 * level / calendar_at(s, time_s + _DAWN_S) - 2.0, 0.0, 1.0)
    return s.pace_hz[CALENDAR] * level * (1.0 - level) * (begun * liveliness(s, level) + SUREST)


@vector_helper
def read_levels(s: Record, count: int, rows: int) -> None:
    """Fill `levels` for `at_s`, as if nothing were known of the state now. OPENINGS need 2 rows."""
    chord = s.weights_now[CHORD]
    read_clocks(s, count, as_int(CLOCKS if chord else CHORD))
    levels, churn, calendar, w = s.levels, s.rows[4], 1.0 - chord, stack_record(_RHYTHM_WORK)
    for k in range(count):
        levels[CHANCE, k] = f32(calendar) * levels[CALENDAR, k] + f32(chord) * levels[CHORD, k]
    for k in range(count * (rows > 1)):
        churn[k], b = _churn_hz(s, s.at_s[k], f64(levels[CALENDAR, k])), levels[CHORD, k]
        levels[OPENINGS, k] = calendar * churn[k] + chord * s.pace_hz[CHORD] * b * (1.0 - b)
    for each in range(RHYTHMS):
        r, weight = rhythm_at(s, each), s.weights_now[CLOCKS + each]
        if not weight:
            continue
        for k in range(count):  # Apart from the look-ups, so that it uses vector instructions.
            variance = f32(wander(r, abs(s.at_s[k] - s.now_s) * (1.0 / r.period_s)))
            lost, say = variance * f32(1 / _LOST), weight * awake(s, r, f64(levels[CALENDAR, k]))
            w.says[k], w.widths[k] = f32(say) / (f32(1) + lost * lost), width_of(variance)
            w.places[k] = phase_at(s, r, s.at_s[k])
        for row in range(rows):
            table, target = r.outlook[row], levels[CHANCE + row]
            plain, unit = (churn, f32(1 / r.period_s)) if row else (levels[CALENDAR], f32(1))
            for k in range(count):
                w.levels[k] = look_ahead(table, w.places[k], w.widths[k])
            for k in range(count):
                target[k] += w.says[k] * (unit * w.levels[k] - plain[k])


@vector_helper
def _node_of(s: Record, ahead_s: float) -> float:
    """Nodes crowd near the last sight, and the last of them is infinitely far."""
    return NODES * ahead_s / (ahead_s + s.scale_s)


@vector_helper
def _kept(now: float, then: float) -> float:
    """Each rise or fall of the level takes with it a part of what the last sight says."""
    top = f32(then > now)
    return abs(top - then) / (abs(top - now) + f32(1e-9))


@vector_helper
def read_forecast(s: Record, count: int, rows: int) -> None:
    """`read_levels`, with what the last sight and the echo add."""
    read_levels(s, count, rows)
    near, levels, w = s.near, s.levels, stack_record(_NEAR_WORK)
    for k in range(count):
        ahead_s = s.at_s[k] - s.now_s
        w.places[k] = clip(_node_of(s, ahead_s) if ahead_s >= 0 else f64(NODES), 0.0, NODES - 1e-3)
    for k in range(count):
        at = np.int32(w.places[k]) & (NODES - 1)
        part, say = w.places[k] - f32(at), near[_ECHO_SAY, at]
        excess = near[_EXCESS, at] * (f32(1) - part * near[_FADING, at])
        echo = near[_ECHO_CHANCE, at] + part * (near[_ECHO_CHANCE, at + 1] - near[_ECHO_CHANCE, at])
        w.says[k], w.chances[k], w.echoes[k], w.levels[k] = say, excess, echo, near[_LEVEL, at]
    for k in range(count):
        level = levels[CHANCE, k]
        chance = clip(f64(level + w.chances[k] * _kept(w.levels[k], level)), 0.0, 1.0)
        levels[CHANCE, k] = clip(chance + w.says[k] * (w.echoes[k] - chance), 0.0, 1.0)
        w.levels[k], w.chances[k] = level, chance
    for k in range(count * (rows > 1)):
        openings = levels[OPENINGS, k] * (1.0 - w.chances[k]) / (1.0 + SUREST - w.levels[k])
        echo = near[_ECHO_OPENINGS, int(w.places[k])]
        levels[OPENINGS, k] = openings + w.says[k] * (echo - openings)


@vector_helper
def _listen_for_echo(s: Record, present: int) -> None:
    """What followed the past stays that lasted as long as the present one has.

    Each counts by a microstimulus of the length of the stay before it.
    """
    near, rows, age_s = s.near, s.rows, s.now_s - s.start_s[present]
    opens, closes, ends = rows[0], rows[1], rows[2]
    for k in range(NODES):
        opens[k] = closes[k] = ends[k] = 0
    before_s = s.start_s[present] - s.start_s[present - 1]
    heard, found, recency = 0.0, 0, 1.0
    for past in range(present - 1, s.doubted if s.joined[present] else present, -1):
        from_s = s.start_s[past] + age_s
        if not s.joined[past] or s.is_open[past] != s.is_open[present] or s.end_s[past] < from_s:
            continue
        other_s = s.start_s[past] - s.start_s[past - 1]
        unlike = 2.0 * (other_s - before_s) / (_ALIKE * (other_s + before_s) + 1e-9)
        weight = recency * (fade(f32(0.5 * unlike * unlike)) + 0.05)
        for stay in range(np.uint32(past), present):
            node = _node_of(s, s.end_s[stay] - from_s)
            last = node >= _ECHO_NODES or not s.joined[stay + 1] or stay + 1 == present
            row = ends if last else closes if s.is_open[stay] else opens
            at = np.uint32(clip(node, 0.0, float(_ECHO_NODES)))
            row[at] += weight
            if last:
                closes[at] += weight * s.is_open[stay]
                break
        heard, found, recency = heard + weight, found + 1, recency * _ECHO_KEPT
        if found == _ECHOES:
            break
    for row in range(3 * (found > 0)):
        blur(s, rows[row], rows[row], _ECHO_BLUR)
        for k in range(NODES - 8, NODES):  # What was blurred to before the last sight.
            rows[row, NODES - 1 - k] += rows[row, k]
    opened = heard * s.is_open[present]
    for k in range(_ECHO_NODES):
        known = clip(heard, 1e-6, math.inf)
        near[_ECHO_SAY, k] = known / (known + _ECHO_DOUBT)
        near[_ECHO_CHANCE, k] = clip(opened / known, 0.0, 1.0)
        near[_ECHO_OPENINGS, k] = opens[k] / known / (s.at_s[k + 1] - s.at_s[k] + 1e-9)
        opened, heard = opened + opens[k] - closes[k], heard - ends[k]
    near[_ECHO_CHANCE, _ECHO_NODES] = near[_ECHO_CHANCE, _ECHO_NODES - 1]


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
    s.step_s, excess, kept = s.scale_s / BINS, s.near[_EXCESS], s.rows[0]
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
        for k in range(NODES * (weight > 0)):
            excess[k] += weight * fade(f32(r.refresh / r.period_s) * kept[k])
        if weight:
            s.step_s = clip(r.period_s / BINS, 0.0, s.step_s)
            prepare_outlook(s, r)
    read_levels(s, as_int(NODES), as_int(1))
    level = s.levels[CHANCE]
    left = (s.is_open[present] * 1.0 - level[0]) / excess[0]
    for k in range(NODES):
        s.near[_LEVEL, k], s.near[_FADING, k] = level[k], f32(1) - excess[k + 1] / excess[k]
    for k in range(NODES):
        excess[k] *= left
        left *= _kept(level[k], level[k + (k < NODES - 1)])
        left *= abs(left) > 1e-6
    _listen_for_echo(s, present)


@vector_helper
def _rehearse(s: Record, stay: int, end: int) -> None:
    """Forecast from a moment in a past stay, and note how far the echo would have helped."""
    now_s = s.start_s[stay] + (s.end_s[stay] - s.start_s[stay]) * (stay * GOLDEN % 1.0)
    _prepare(s, stay, now_s)
    looks = looks_in(s, stay) * _ECHO_KEPT ** (0.5 * (end - stay))
    for k in range(_ECHO_NODES):
        while s.at_s[k] > s.end_s[stay]:
            stay += 1
            if stay == end or not s.joined[stay]:
                return
        chance = clip(f64(s.levels[CHANCE, k] + s.near[_EXCESS, k]), 0.0, 1.0)
        change = s.near[_ECHO_SAY, k] * (s.near[_ECHO_CHANCE, k] - chance)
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
def bring_up_to_date(s: Record) -> None:
    """Fit, follow the stays that came since, and forecast from the last sight.

    If a proven forecaster has lost the lead, the world has changed, so it fits to newer stays.
    It does so too, less often, while nothing leads the calendar.
    """
    present = s.stays - 1 if s.stays else 0
    if s.fitted_frozen != s.frozen:
        s.fitted = 0
    s.shaken *= s.fitted > 0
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
            for k in range(_ECHO_NODES):
                trust = s.echo_trust[0, k] / (s.echo_trust[1, k] + 1e-3)
                s.near[_ECHO_SAY, k] *= clip(f64(trust), 0.0, 1.0)
            if not s.stays:
                rescale(s.near[_EXCESS], 0.0, 0.0)
            s.prepared = True
