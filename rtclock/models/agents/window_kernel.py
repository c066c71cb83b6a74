"""Windows, which say when an action pays, and the review that fits them to remembered tries.

A mark is the time of something in a trial, such as a cue's second onset, and a span is the time
between two marks. A window's middle is `anchor + base + slope * span`, and it holds while two
tests of the form `span - span > limit` pass. A mark that has not come is at NEVER, so a test can
ask whether, in which order, or for how long.

A review changes a draft of one window at random, and keeps each change that raises

    fit = (sum k y)^2 / (sum k + PRIOR_TRIES) - the cost of what it heeds

over the tries that no other window explains, where k is how far inside it a try was and y its
gain. A cue that does not matter cannot pay that cost. `c` is the CUE_AGENT header.
"""

import math

import numpy as np

from rtclock.models.agents.microstimuli import Integer
from rtclock.primitives.block import Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import copy_bytes, view
from rtclock.primitives.random import uniform

# Mark 0 is the trial's start. Each cue is then read once for each of HOLDS, the steps for which a
# change must last. A reading marks its first EDGES changes, then its latest onset and offset.
HOLDS, EDGES = np.array([0.0, 2.5, 6.5]), 8
PER_READING, PER_CUE = EDGES + 2, HOLDS.size * (EDGES + 2)
NEVER, TRIES, CHANGES_PER_STEP = 2.0**50, 256, 4
ACTION, ANCHOR, UNIT, TESTS, PARTS = 0, 1, 2, 4, 12  # Columns of `parts`: all but one are marks.
BASE, SLOPE, WIDTH, LIMITS, SHAPES = 0, 1, 2, 3, 5  # Columns of `shapes`.
CHANGED, DRAFT, FIRST = range(3)  # Rows of both. The windows begin at FIRST.
KNEE_STEPS = 5.0  # Half a window's width is WIDTH times the sum of this and its delay.
LEAST_WIDTH, USUAL_WIDTH, MOST_WIDTH = 0.03, 0.1, 0.7
PRIOR_TRIES, LEAST_HIT = 0.5, 0.05
MARK_COST, LATER_COST, UNIT_COST, TEST_COST, WIDTH_COST = 0.05, 0.02, 1.0, 2.5, 0.3  # In misses.
WAIT = 0
FAILS, NEARLY, PASSES = range(3)  # How a window's tests come out.
KEPT_SHARE = 0.12  # Of expected hits, which would soon push out the misses that bound a window.
SETTLED_HITS = 10  # After so many in a row, a window is only nudged, and few tries are kept.
HOPE, UNSURE = 1.2, 0.7  # With so few visits, hope has a choice made again, whatever its value.
FEW_CHANGES, MANY_CHANGES = 12, 400  # In a review, as all is well or not.
_STRIDE = 37  # Through the tries, as neighbours are too much alike.
_F = np.float32
_GRAIN = _F(2**20)


@helper
def draw(c: Record) -> float:
    return uniform(view(c.random))


@helper
def copy_window(c: Record, to: Integer, row: Integer) -> None:
    copy_bytes(view(c.parts)[to], view(c.parts)[row])
    copy_bytes(view(c.shapes)[to], view(c.shapes)[row])


@helper
def cover(c: Record, row: Integer) -> float:
    """Write each try's k into `inside`. Returns the window's fit."""
    m, p, shape, inside = view(c.tried), view(c.parts)[row], view(c.shapes)[row], view(c.inside)
    base, slope, width, limit = _F(shape[BASE]), _F(shape[SLOPE]), _F(shape[WIDTH]), _F(NEVER)
    anchor, a, b, times = m[p[ANCHOR]], m[p[UNIT]], m[p[UNIT + 1]], view(c.times)
    for i in range(TRIES):
        delay = base + slope * (a[i] - b[i])
        off = abs(times[i] - anchor[i] - delay) / (width * (abs(delay) + _F(KNEE_STEPS)))
        k = min(_F(1) - _F(0.1) * off * off, _F(3) - _F(2.5) * off)  # A dome with steep sides.
        inside[i] = k if (k > _F(0)) & (anchor[i] + a[i] + b[i] < limit) else _F(0)
    cost = WIDTH_COST * max(1 - width / USUAL_WIDTH, 0.1 * width) + UNIT_COST * (slope != 0)
    for at in range(TESTS, PARTS, 4):
        if p[at] != p[at + 1]:
            cost, limit = cost + TEST_COST, _F(shape[LIMITS + (at > TESTS)])
            a, b, x, y = m[p[at]], m[p[at + 1]], m[p[at + 2]], m[p[at + 3]]
            for i in range(TRIES):
                inside[i] *= _F(a[i] - b[i] - (x[i] - y[i]) > limit)
    for part in range(ANCHOR, PARTS):  # Of marks that fit alike, the plainest wins.
        cost += (p[part] > 0) * (MARK_COST + LATER_COST * ((p[part] - 1) % PER_READING))
    weights, shares, gains, count = view(c.weights), view(c.shares), 0, 0
    for i in range(TRIES):  # Whole numbers add up alike in any order, so every build agrees.
        k = _GRAIN * weights[i] * inside[i]
        gains, count = gains + int(np.int32(k * shares[i])), count + int(np.int32(k))
    return gains * gains / (_GRAIN * (count + _GRAIN * PRIOR_TRIES)) - cost


@helper
def some_try(c: Record, hit_chance: float, inside_chance: float) -> int:
    """One that is the draft's to fit, by these chances a hit and inside it; failing that, any."""
    i, hit, least = int(draw(c) * TRIES), draw(c) < hit_chance, 0.5 * (draw(c) < inside_chance)
    weights, shares, drafted = view(c.weights), view(c.shares), view(c.drafted)
    for _ in range(TRIES):
        i = (i + _STRIDE) & (TRIES - 1)
        if (weights[i] > 0) & ((shares[i] > LEAST_HIT) == hit) & (drafted[i] >= least):
            break
    return i


@helper
def some_mark(c: Record, i: Integer) -> int:
    """One that had come by try `i`; most often of a cue just as it was read."""
    m = view(c.tried)
    for _ in range(16):
        first = 1 + PER_CUE * int(draw(c) * (m.shape[0] // PER_CUE))
        for _ in range(4 * (m[first, i] < NEVER)):
            mark = int(draw(c) * (PER_CUE + 2 * PER_READING))
            mark = first + (mark if mark < PER_CUE else mark % PER_READING)
            if m[mark, i] < NEVER:
                return mark
    return 0


@helper
def _some_span(c: Record, at: Integer, i: Integer) -> None:
    """From the same cue's change before, from the start, or from any mark."""
    p, mark, kind = view(c.parts)[CHANGED], some_mark(c, i), draw(c)
    p[at], p[at + 1] = mark, max(mark - 1, 0) if kind < 0.5 else (kind < 0.75) * some_mark(c, i)


@helper
def _span(c: Record, at: Integer, i: Integer) -> float:
    m, p = view(c.tried), view(c.parts)[CHANGED]
    return np.float64(m[p[at], i] - m[p[at + 1], i])


@helper
def _change_test(c: Record, hit: Integer) -> None:
    """Drop a test, or have it part a hit from another try: by one span, two, or its limit alone."""
    p, test, kind = view(c.parts)[CHANGED], int(draw(c) * 2), int(draw(c) * 8)
    at, other = TESTS + 4 * test, some_try(c, 0.12, 0.75)
    if kind < 6:
        p[at] = p[at + 1] = p[at + 2] = p[at + 3] = 0
    if 0 < kind < 6:
        _some_span(c, at, hit if draw(c) < 0.5 else other)
    if 2 < kind < 7:
        _some_span(c, at + 2 * (kind < 6 or draw(c) < 0.5), hit)
    ours = _span(c, at, hit) - _span(c, at + 2, hit)
    theirs = _span(c, at, other) - _span(c, at + 2, other)
    limit = int(draw(c) * 2) - 0.5 if 3 < kind < 7 else (ours + theirs) / 2
    if ours < theirs:
        p[at], p[at + 1], p[at + 2], p[at + 3] = p[at + 1], p[at], p[at + 3], p[at + 2]
    view(c.shapes)[CHANGED, LIMITS + test] = -limit if ours < theirs else limit


@helper
def _change_timing(c: Record, hit: Integer) -> None:
    """Nudge the line, or time it from other marks: as it was at a hit, or through that hit."""
    p, shape = view(c.parts)[CHANGED], view(c.shapes)[CHANGED]
    m, times = view(c.tried), view(c.times)
    kind, nudge, at = int(draw(c) * (2 if c.settled else 10)), 2 * draw(c) - 1, np.int64(UNIT)
    delay = shape[BASE] + shape[SLOPE] * _span(c, at, hit)
    half, slope = shape[WIDTH] * (abs(delay) + KNEE_STEPS), shape[SLOPE]
    due = m[p[ANCHOR], hit] + delay if view(c.drafted)[hit] > 0 and kind < 6 else times[hit]
    if kind < 2:
        nudge *= nudge * nudge
        due, slope = due + (1 - kind) * half * nudge, slope * (1 + kind * 0.3 * nudge)
    elif kind == 2:
        p[UNIT + (nudge > 0)] = some_mark(c, hit)
    elif kind < 5 or nudge > 0:
        p[ANCHOR] = some_mark(c, hit) * (draw(c) > 0.12)
    delay = due - m[p[ANCHOR], hit]
    if kind > 4:  # A new unit: the delay is in proportion to it, or on a line through two hits.
        _some_span(c, at, hit)
        p[UNIT], other = p[ANCHOR] if draw(c) < 0.33 else p[UNIT], some_try(c, 1.0, 0.0)
        two = draw(c) < 0.5
        rise = delay - two * (times[other] - m[p[ANCHOR], other])
        slope = rise / (_span(c, at, hit) - two * _span(c, at, other))
    if kind == 4 or not 0 < abs(slope * _span(c, at, hit)) < 1e13:
        p[UNIT], p[UNIT + 1], slope = 0, 0, 0.0
    width = half / (abs(delay) + KNEE_STEPS) * math.exp((draw(c) < 0.5) * (2 * draw(c) - 1))
    shape[BASE], shape[SLOPE] = delay - slope * _span(c, at, hit), slope
    shape[WIDTH] = min(max(width, LEAST_WIDTH), MOST_WIDTH)


@helper
def review(c: Record) -> None:
    changed, draft = np.int64(CHANGED), np.int64(DRAFT)
    for _ in range(min(CHANGES_PER_STEP, c.changes_left)):
        c.changes_left -= 1
        copy_window(c, changed, draft)
        if c.settled or draw(c) < 0.5:
            _change_timing(c, some_try(c, 1.0, 0.5))
        else:
            _change_test(c, some_try(c, 1.0, 0.5))
        fit = cover(c, changed)
        if fit > c.fit:
            c.fit = fit
            copy_bytes(view(c.drafted), view(c.inside))
            copy_window(c, draft, changed)


@helper
def within(value: float, low: float, high: float) -> float:
    """NaN counts as 0."""
    return 0.0 if math.isnan(value) else low if value < low else high if value > high else value


@helper
def content(c: Record, good: float) -> float:
    """From 0 to 1, as the usual trial comes to earn so much."""
    return within((c.usual / good - 0.75) / 0.2, 0.0, 1.0)


@helper
def share_of(c: Record, gain: float) -> float:
    return within((gain - within(c.floor, 0.0, c.good / 2)) / c.good, 0.0, 1.5)


@helper
def weigh_tries(c: Record, row: Integer, action: int) -> None:
    """Leave in `weights` the tries of this action that no other window explains."""
    weights, inside, shares, gains = view(c.weights), view(c.inside), view(c.shares), view(c.gains)
    actions, hits, owners = view(c.actions), view(c.hits), view(c.owners)
    for i in range(TRIES):
        weights[i], shares[i] = actions[i] == action, share_of(c, gains[i])
    for other in range(FIRST, c.rows):
        active = other != row and c.trials - view(c.last_due)[other] < TRIES / KEPT_SHARE
        if active and view(c.parts)[other, ACTION] == action:
            cover(c, other)
            keeper = row if hits[row] > hits[other] else -1  # It keeps its own from a newcomer.
            for i in range(TRIES):
                weights[i] *= (inside[i] < 0.3) | (owners[i] == keeper)


@helper
def _open_window(c: Record) -> int:
    """In a free row, or else in place of the window that has been unused for longest."""
    parts, last_due, visits, row = view(c.parts), view(c.last_due), view(c.visits), FIRST
    for other in range(FIRST, min(c.rows + 1, last_due.size)):
        if parts[row, ACTION] and (not parts[other, ACTION] or last_due[other] < last_due[row]):
            row = other
        if c.bar < 1:  # A probe found it, so waiting may be worth more than it was.
            visits[other, PASSES, 0] = min(visits[other, PASSES, 0], UNSURE)
    c.overflows += parts[row, ACTION] != WAIT
    c.rows, c.usuals, last_due[row] = max(c.rows, row + 1), min(c.usuals, 3.0), c.trials
    view(c.tries)[row] = view(c.hits)[row] = view(c.run)[row] = 1.0
    view(c.steps)[row] = view(c.steps)[0]
    copy_bytes(view(c.paths)[row], view(c.paths)[0])
    copy_bytes(view(c.values)[row], view(c.values)[DRAFT])  # Which is all 0.
    copy_bytes(visits[row], visits[DRAFT])
    view(c.values)[row, PASSES, 1] = c.good
    visits[row, PASSES, 0], visits[row, PASSES, 1] = 0.5, 1.0
    return row


@helper
def adopt(c: Record) -> None:
    """A draft that fits better replaces its window. If by far, its acts are valued anew."""
    if c.fit > c.bar + 0.003 * abs(c.bar):
        c.reviewed = row = c.reviewed if c.reviewed else _open_window(c)
        for verdict in range((PASSES + 1) * (c.fit > 1.05 * c.bar + 1)):
            most = 3.0 if verdict == PASSES else UNSURE
            view(c.visits)[row, verdict, 1] = min(view(c.visits)[row, verdict, 1], most)
        copy_window(c, row, np.int64(DRAFT))
        c.bar = c.fit


@helper
def begin_review(c: Record, found: int) -> None:
    """Of a new window around the try `found`; or else, most often, of one that just fell due."""
    parts, shape = view(c.parts), view(c.shapes)[DRAFT]
    row = FIRST + int(draw(c) * (c.rows - FIRST))
    due = view(c.choices)[int(draw(c) * c.chosen), 0]
    row = due if c.chosen and draw(c) < (0.75 if view(c.run)[due] < SETTLED_HITS else 0.25) else row
    action, troubled = parts[row, ACTION], c.usual < 0.99 * c.good or c.usuals < 20
    c.bar, c.fit, c.changes_left = 1.2 + 4 * content(c, c.good), 0.0, 0
    if found >= 0:
        row, action, c.bar = 0, view(c.actions)[found], 0.1
    elif action == WAIT or (troubled and draw(c) < 0.16):
        row, action = 0, 1 + int(draw(c) * (view(c.q_values).size - 1))
    weigh_tries(c, row, action)
    c.reviewed, c.settled = row, view(c.run)[row] >= SETTLED_HITS
    i = found if found >= 0 else some_try(c, 1.0, 0.0)
    if row:
        copy_window(c, np.int64(DRAFT), row)
        c.bar, support = cover(c, row), 0
        for each in range(TRIES):
            support += (view(c.inside)[each] > 0) & (view(c.actions)[each] == action)
        if support < min(view(c.hits)[row] / 2, 10.0) and view(c.run)[row] > -4:
            c.reviewed = 0  # Its tries have been forgotten, which is no evidence against it.
            c.bar = NEVER
            return
    elif view(c.shares)[i] * view(c.weights)[i] <= LEAST_HIT:
        return
    if not row or (troubled and not c.settled and draw(c) < 0.25):  # Afresh, from a plain one.
        anchor = view(c.anchors)[i] if found >= 0 else some_mark(c, i)
        for part in range(PARTS):
            parts[DRAFT, part] = action if part == ACTION else anchor * (part == ANCHOR)
        shape[BASE] = view(c.times)[i] - view(c.tried)[anchor, i]
        shape[SLOPE], shape[WIDTH] = 0.0, USUAL_WIDTH
    c.fit = cover(c, np.int64(DRAFT))
    c.changes_left = MANY_CHANGES if troubled else FEW_CHANGES
    copy_bytes(view(c.drafted), view(c.inside))
    adopt(c)
