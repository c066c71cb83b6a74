"""The one forecast: the chance of "open" at any time, and the rate at which openings come then.

The calendar, the chord and the rhythms are weighted by how well each foresaw the stays. Their mean
is the level. The last sight pulls the forecast away from it for a while, and so does the echo:
what followed the past stays that were like the present one.
"""

import math

import numpy as np

from rtclock.models.schedule.rhythm import look_ahead, phase_at, wander, width_of
from rtclock.models.schedule.search import awake, calendar_at, liveliness, read_clocks, rhythm_at
from rtclock.models.schedule.state import (
    CALENDAR,
    CHANCE,
    CHORD,
    CLOCKS,
    ECHOES,
    NODES,
    OPENINGS,
    RHYTHMS,
    SUREST,
    UNECHOED,
    as_int,
    blur,
    clip,
    f32,
    f64,
    fade,
    floats,
)
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import vector_helper
from rtclock.primitives.memory import stack_record

EXCESS, FADING, LEVEL, ECHO_SAY, ECHO_CHANCE = range(5)  # Rows of `near`.
_LOST = 0.25  # The variance, in cycles squared, at which a rhythm has lost half of its say.
_DAWN_S = 3600.0
_LAST_NODE = NODES - 1e-3
ECHO_NODES = 3 * NODES // 4
ECHO_KEPT = 0.99  # from one echo to the next older
_ALIKE = 0.25  # The SD of a microstimulus of the last stay's length, as a share of it.
_ECHO_DOUBT, _ECHO_BLUR = 2.0, 1.0  # echoes, and nodes
# On the stack, where the compiler can tell that writing to them changes nothing else.
_RHYTHM_WORK = layout(**dict.fromkeys(("places", "widths", "says", "levels"), floats(NODES)))
_NEAR_WORK = layout(
    **dict.fromkeys(("places", "says", "levels", "chances", "echoes"), floats(NODES))
)
WAITS = layout(**dict.fromkeys(("ends_s", "slopes_hz", "says"), floats(ECHOES)))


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
def sight_kept(now: float, then: float) -> float:
    """Each rise or fall of the level takes with it a part of what the last sight says."""
    top = f32(then > now)
    return abs(top - then) / (abs(top - now) + f32(1e-9))


@vector_helper
def read_forecast(s: Record, count: int, rows: int) -> None:
    """`read_levels`, with what the last sight and the echo add."""
    read_levels(s, count, rows)
    near, levels, w = s.near, s.levels, stack_record(_NEAR_WORK)
    for k in range(count):
        ahead_s = s.at_s[k] - s.now_s  # The past is as far as the last node.
        w.places[k] = clip(_node_of(s, ahead_s), _LAST_NODE * (ahead_s < 0), _LAST_NODE)
    for k in range(count):
        at = np.int32(w.places[k]) & (NODES - 1)
        part, say = w.places[k] - f32(at), near[ECHO_SAY, at]
        excess = near[EXCESS, at] * (f32(1) - part * near[FADING, at])
        echo = near[ECHO_CHANCE, at] + part * (near[ECHO_CHANCE, at + 1] - near[ECHO_CHANCE, at])
        w.says[k], w.chances[k], w.echoes[k], w.levels[k] = say, excess, echo, near[LEVEL, at]
    for k in range(count):
        level = levels[CHANCE, k]
        chance = clip(f64(level + w.chances[k] * sight_kept(w.levels[k], level)), 0.0, 1.0)
        levels[CHANCE, k] = clip(chance + w.says[k] * (w.echoes[k] - chance), 0.0, 1.0)
        w.levels[k], levels[UNECHOED, k] = level, chance
    for k in range(count * (rows > 1)):
        levels[OPENINGS, k] *= (1.0 - levels[UNECHOED, k]) / (1.0 + SUREST - w.levels[k])


@vector_helper
def listen_for_echo(s: Record, present: int) -> None:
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
            last = node >= ECHO_NODES or not s.joined[stay + 1] or stay + 1 == present
            row = ends if last else closes if s.is_open[stay] else opens
            at = np.uint32(clip(node, 0.0, float(ECHO_NODES)))
            row[at] += weight
            if last:
                closes[at] += weight * s.is_open[stay]
                break
        s.echo_stays[found], s.echo_shares[found] = past, weight
        heard, found, recency = heard + weight, found + 1, recency * ECHO_KEPT
        if found == ECHOES:
            break
    s.echoes = found
    for k in range(found):
        s.echo_shares[k] /= heard
    for row in range(3 * (found > 0)):
        blur(s, rows[row], rows[row], _ECHO_BLUR)
        for k in range(NODES - 8, NODES):  # What was blurred to before the last sight.
            rows[row, NODES - 1 - k] += rows[row, k]
    opened = heard * s.is_open[present]
    for k in range(ECHO_NODES):
        known = clip(heard, 1e-6, math.inf)
        near[ECHO_SAY, k] = known / (known + _ECHO_DOUBT)
        near[ECHO_CHANCE, k] = clip(opened / known, 0.0, 1.0)
        opened, heard = opened + opens[k] - closes[k], heard - ends[k]
    near[ECHO_CHANCE, ECHO_NODES] = near[ECHO_CHANCE, ECHO_NODES - 1]


@vector_helper
def recall_waits(s: Record, from_s: float, to_opening: bool, w: Record) -> None:
    """Fill in how long each echo waited from this time, blurred as its chance of "open" is."""
    present, ahead_s = s.stays - 1, from_s - s.now_s
    for k in range(s.echoes * (ahead_s >= 0)):
        first = s.echo_stays[k]
        for stay in range(first + 1, s.stays):
            wait_s = s.start_s[stay] - s.start_s[first] - (from_s - s.start_s[present])
            node = _node_of(s, ahead_s + clip(wait_s, 0.0, math.inf))
            already = wait_s > 0 and not (s.is_open[stay] or to_opening)
            if already or node >= ECHO_NODES or not s.joined[stay]:
                break
            if wait_s > 0 and s.is_open[stay]:
                node_s = s.scale_s * NODES / (NODES - node) ** 2
                half_s = clip(math.sqrt(3) * _ECHO_BLUR * node_s, 0.0, wait_s)
                w.ends_s[k], w.slopes_hz[k] = wait_s + half_s, 0.5 / half_s
                w.says[k] = s.echo_shares[k] * s.near[ECHO_SAY, int(node)]
                break


@vector_helper
def still_waiting(w: Record, waited_s: float) -> float:
    """The say of the echoes that waited longer than this."""
    total = f32(0)
    for k in range(ECHOES):
        part = (w.ends_s[k] - f32(waited_s)) * w.slopes_hz[k]
        total += w.says[k] * (f32(1) if part > f32(1) else part if part > f32(0) else f32(0))
    return f64(total)
