"""The cue agent's trial: mark the cues' changes, act as windows fall due, and probe for new ones.

Windows say when an action pays. Whether to take it then, or to wait for something better, is
learned by Watkins's Q(1) over the trial's choices. `c` is the CUE_AGENT header.
"""

import math

import numpy as np

from rtclock.models.agents import window_kernel as wk
from rtclock.models.agents.microstimuli import Integer
from rtclock.models.agents.td_kernel import trailing_zeros
from rtclock.models.agents.window_kernel import ACTION, FIRST, NEVER, PASSES, TRIES, WAIT, draw
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header, view

MAX_STEPS = MAX_REWARD = 1e12
MAX_ACTS, MAX_CHOICES, PATH = 16, 64, 16  # In one trial. PATH stretches are kept to describe it.
OVERDUE_STEPS = 100_000.0  # After this long, a trial is taken to be waiting for an act.
OUTLYING = 3.0  # A reward counts as at most so many good ones.
SEARCH_KNEE_STEPS = 30.0  # Probes are even in time below this, and in log time above it.
FINE_GAP = 0.03  # In log time. Once they are this close together, they become rare.
WATCHING = 0.06  # The share of probes that only watch, in case trials have grown.
NEW_TRIES = 15  # For about so many, acts feel for a window's edges.
LOST_HITS = 6.0  # A window is lost when a run of misses should have held so many hits.
PATIENCE = 0.15  # Probes are this much rarer while a new window falls short, as it may improve.
LEAST_GAIN = 0.03  # Of a good reward. An act that gains less is needless.
_GOLDEN = (math.sqrt(5) - 1) / 2

_FLOATS, _SINGLES, _WHOLES = array(np.float64), array(np.float32), array(np.int64)
# For each window: its `run` of hits, or of misses if negative; the trial when it was `last_due`;
# the `steps` from a change to its latest hit; and the anchor that it has `handled` in this trial.
PER_WINDOW = dict.fromkeys(("tries", "hits", "run", "last_due", "steps", "handled"), _FLOATS)
# For each mark: how long trials last after it, the probes spent on it, and if it needs no act.
PER_MARK = {"marks": _SINGLES, **dict.fromkeys(("reaches", "searches", "unprompted"), _FLOATS)}
PER_TRY = {
    # `shares` are gains over a good reward. `weights` say which tries are the draft's to fit.
    **dict.fromkeys(("times", "shares", "weights", "inside", "drafted"), _SINGLES),
    **dict.fromkeys(("gains", "since_change"), _FLOATS),
    **dict.fromkeys(("actions", "owners", "anchors", "verdicts", "depths"), _WHOLES),
}
CUE_AGENT = layout(
    **PER_WINDOW | PER_MARK | PER_TRY,
    parts=array(np.int64, ndim=2),
    shapes=array(np.float64, ndim=2),
    paths=array(np.int64, ndim=2),  # The cues before each window's latest hit, then -1.
    **dict.fromkeys(("values", "visits"), array(np.float64, ndim=3)),  # (window, verdict, acts)
    tried=array(np.float32, ndim=2),  # (marks, TRIES), as they stood at each try
    random=array(np.uint64),
    **dict.fromkeys(("rows", "trials", "next_try", "overflows"), np.int64),
    # Rewards: a good one, a punishment, what every act earns, and what a trial usually does.
    **dict.fromkeys(("good", "goods", "bad", "floor", "usual", "usuals", "td_error"), np.float64),
    # The review: the window in the draft or 0 for a new one, and the fit that the draft must beat.
    **{"reviewed": np.int64, "changes_left": np.int64, "fit": np.float64, "bar": np.float64},
    # The next probe: its mark or -1, how far after that, and whether windows must wait for it.
    **{"probe_mark": np.int64, "phase": np.float64, "alone": np.bool_, "harmless": np.float64},
    **dict.fromkeys(("ever_on", "always_on"), np.int64),  # Cues: in any trial, and before all acts.
    # The trial under way.
    **dict.fromkeys(("frozen", "settled", "in_trial", "probing", "just_acted"), np.bool_),
    **dict.fromkeys(("now", "changed", "earned", "jitter"), np.float64),
    **dict.fromkeys(("cues", "came", "unsettled"), np.int64),  # Bit masks of cues.
    **dict.fromkeys(("depth", "act_count", "probes", "chosen"), np.int64),
    path=_WHOLES,
    q_values=_FLOATS,
    readings=array(np.float64, ndim=2),  # Each one's changes, its doubt, and when that began.
    choices=array(np.int64, ndim=2),  # The window, the verdict, if it acted, and if greedily.
    earned_before=_FLOATS,
)


@helper
def _mark_changes(c: Record, cues: int, elapsed: float) -> None:
    """A reading changes once its doubt has mounted up, and is dated from when that began."""
    marks, left = view(c.marks), c.unsettled | (cues ^ c.cues)
    if cues != c.cues or not c.depth:
        view(c.path)[min(c.depth, PATH - 1)], c.depth, c.changed = cues, c.depth + 1, c.now
    c.cues, c.came, c.unsettled = cues, c.came | cues, 0
    while left:
        cue, left = trailing_zeros(left), left & (left - 1)
        for index in range(cue * wk.HOLDS.size, (cue + 1) * wk.HOLDS.size):
            reading, first = view(c.readings)[index], 1 + index * wk.PER_READING
            edges, since = int(reading[0]), reading[2] if reading[1] > 0.0 else c.now
            differs = (cues >> cue ^ edges) & 1
            reading[1], reading[2] = max(reading[1] + (2 * differs - 1) * elapsed, 0.0), since
            if differs and reading[1] >= wk.HOLDS[index % wk.HOLDS.size]:
                latest = wk.EDGES + (edges & 1)
                marks[first + latest] = marks[first + min(edges, latest)] = since
                reading[0], reading[1], differs = edges + 1, 0.0, 0
            c.unsettled |= (differs | (reading[1] > 0.0)) << cue


@helper
def _take_reward(c: Record, reward: float) -> None:
    """One that follows an act at once is that act's alone, unless another brought on its anchor."""
    reward = wk.within(reward, -MAX_REWARD, MAX_REWARD) if math.isfinite(reward) else 0.0
    last, c.earned = (c.next_try + c.act_count - 1) % TRIES, c.earned + reward
    for act in range(c.act_count * (reward != 0.0)):
        i, mark = (c.next_try + act) % TRIES, view(c.anchors)[last]
        led = not view(c.unprompted)[mark] and view(c.times)[i] < view(c.tried)[mark, last]
        view(c.gains)[i] += reward * (i == last or led or not c.just_acted)


@helper
def _act(c: Record, action: int, row: Integer, anchor: Integer, verdict: Integer) -> int:
    i, marks, tried = (c.next_try + c.act_count) % TRIES, view(c.marks), view(c.tried)
    view(c.actions)[i], view(c.owners)[i], view(c.anchors)[i] = -action, row, anchor  # Unjudged.
    view(c.verdicts)[i], view(c.depths)[i], view(c.weights)[i] = verdict, c.depth, 0.0
    view(c.times)[i], view(c.gains)[i], view(c.since_change)[i] = c.now, 0.0, c.now - c.changed
    for mark in range(marks.size):
        tried[mark, i] = marks[mark]
    c.act_count, c.just_acted = c.act_count + 1, True
    c.always_on &= -1 if c.frozen else c.came
    return action


@helper
def _choose(c: Record, row: int) -> int:
    """Act or wait. Even a window whose tests fail may act, which shows if they are too strict."""
    m, p = view(c.marks), view(c.parts)[row]
    verdict: Integer = PASSES
    for at in range(wk.TESTS, wk.PARTS, 4):
        span, limit = m[p[at]] - m[p[at + 1]], view(c.shapes)[row, wk.LIMITS + (at > wk.TESTS)]
        margin, slack = span - (m[p[at + 2]] - m[p[at + 3]]) - limit, 1 + 0.05 * abs(span)
        verdict = min(verdict, PASSES if p[at] == p[at + 1] or margin > 0 else margin > -slack)
    q, visits = view(c.values)[row, verdict], view(c.visits)[row, verdict]
    gain, choice = (q[1] - q[0]) / c.good - LEAST_GAIN, view(c.choices)[c.chosen]
    hope = wk.HOPE / (visits[1] + 0.3) - wk.HOPE / (visits[0] + 0.3)
    if verdict == PASSES and view(c.tries)[row] < 3 * NEW_TRIES:  # Tries may yet improve it.
        hope += 0.5 * (1 - wk.content(c, c.good))
    acts = gain + (not c.frozen) * hope > 0.0
    choice[0], choice[1], choice[2], choice[3] = row, verdict, acts, acts == (gain > 0.0)
    view(c.q_values)[WAIT], view(c.q_values)[p[ACTION]] = q[0], q[1]
    view(c.earned_before)[c.chosen], c.chosen = c.earned, c.chosen + 1
    return _act(c, p[ACTION], row, p[wk.ANCHOR], verdict) if acts else WAIT


@kernel
def cue_step(block: Bytes, reward: float, cues: int, elapsed: float) -> int:
    """Take the reward since the last call and the cues now, `elapsed` steps later; choose."""
    c, elapsed = header(block, CUE_AGENT), wk.within(elapsed, 0.0, MAX_STEPS)
    if not c.in_trial:
        return WAIT
    _take_reward(c, reward)
    c.now, c.just_acted, m = min(c.now + elapsed, MAX_STEPS), False, view(c.marks)
    _mark_changes(c, cues, min(elapsed, 1.0) if c.depth else 1.0)
    soon = c.now + 0.5 * min(elapsed, 1.0)  # Beyond it, the next step will be nearer.
    strange = c.came & ~c.ever_on | c.always_on & ~c.came
    if c.act_count == MAX_ACTS or (c.frozen and strange):
        return WAIT
    if not c.frozen:
        wk.review(c)
        mark, kinds, none = c.probe_mark, view(c.q_values).size - 1, np.int64(0)
        if c.now > (c.act_count + 1) * max(OVERDUE_STEPS, 2 * view(c.reaches)[0]):
            return _act(c, 1 + int(draw(c) * kinds), none, none, none)
        if mark >= 0 and m[mark] < NEVER:
            share, knee = c.phase / (1 - WATCHING) * kinds, SEARCH_KNEE_STEPS
            due = m[mark] - knee + knee * math.pow(1 + view(c.reaches)[mark] / knee, share % 1)
            if share < kinds and soon >= due and (not c.probes or due > soon - elapsed):
                c.probing, c.probes, c.phase = True, c.probes + 1, (c.phase + _GOLDEN) % 1
                return _act(c, 1 + int(share), none, mark, none)
            if c.alone and not c.probes:
                c.probing = True
                return WAIT
    for row in range(FIRST, c.rows):
        p, shape = view(c.parts)[row], view(c.shapes)[row]
        anchor, a, b = m[p[wk.ANCHOR]], m[p[wk.UNIT]], m[p[wk.UNIT + 1]]
        if p[ACTION] != WAIT and anchor != view(c.handled)[row] and anchor + a + b < NEVER:
            delay = shape[wk.BASE] + shape[wk.SLOPE] * (a - b)
            half = shape[wk.WIDTH] * (abs(delay) + wk.KNEE_STEPS)
            lack = 0.7 * wk.within(1 - view(c.values)[row, PASSES, 1] / c.good, 0.0, 1.0)
            jitter = c.jitter * max(lack, 1 / (1 + view(c.tries)[row] / NEW_TRIES))
            if soon >= anchor + delay + jitter * half and c.chosen < MAX_CHOICES:
                view(c.handled)[row] = anchor
                if c.now - elapsed <= anchor + delay + half and _choose(c, row):
                    return p[ACTION]
    return WAIT


@kernel
def cue_abort(block: Bytes) -> None:
    """Drop the trial under way, if any. Nothing is learned from a trial before its end."""
    header(block, CUE_AGENT).in_trial = False


@kernel
def cue_start(block: Bytes, cues: int) -> int:
    """Begin a trial with these cues on, as a bit mask. One still under way is dropped."""
    c = header(block, CUE_AGENT)
    c.in_trial, c.probing, c.just_acted, c.now, c.earned = True, False, False, 0.0, 0.0
    c.cues = c.came = c.unsettled = c.depth = c.chosen = c.act_count = c.probes = 0
    c.jitter = 0.0 if c.frozen else 2 * draw(c) - 1
    for mark in range(view(c.marks).size):
        view(c.marks)[mark] = NEVER * (mark > 0)
    for index in range(view(c.readings).size):
        view(c.readings).flat[index] = 0.0
    for row in range(c.rows):
        view(c.handled)[row] = NEVER
    return cue_step(block, 0.0, cues, 0.0)


@helper
def _tamed(c: Record, reward: float) -> float:
    return wk.within(reward, -max(c.good, 2 * c.bad), OUTLYING * c.good)


@helper
def _note_size(c: Record, gain: float, probed: bool) -> None:
    """`good` is a geometric mean that leans to the larger. Only a probe can move it far at once."""
    c.floor = min(gain, c.floor + 0.05 * probed * (gain - c.floor))
    if gain < 0.0:
        c.bad += 0.2 * (min(-gain, OUTLYING * max(c.bad, c.good)) - c.bad)
    elif probed and gain > max(2 * c.good * (c.goods > 0), 1 / MAX_REWARD):
        c.good, c.goods = gain, 1.0
    elif gain > max(1.2 * min(c.floor, c.good / 2), 1 / MAX_REWARD):
        ratio, c.goods = min(gain / c.good, OUTLYING), min(c.goods + 1, 30.0)
        c.good *= math.pow(ratio, min((4.0 if ratio > 1 else 1.0) / c.goods, 1.0))


@helper
def _judge(c: Record, i: int, last: bool) -> bool:
    """Count a try for its window, which a run of misses loses. True if it paid."""
    gains, tries, hits, run = view(c.gains), view(c.tries), view(c.hits), view(c.run)
    row = view(c.owners)[i]
    action = view(c.actions)[i] = abs(view(c.actions)[i])
    if not (row or last) and gains[i] > 0.0:
        gains[i] -= max(c.usual, 0.0)  # The later acts would have earned that without it.
    _note_size(c, gains[i], row == 0)
    c.harmless += 0.1 * (row == 0) * ((gains[i] >= 0.0) - c.harmless)
    hit, passed = wk.share_of(c, gains[i]) > wk.LEAST_HIT, view(c.verdicts)[i] == PASSES
    if passed:
        tries[row], hits[row] = tries[row] + 1, hits[row] + hit
        run[row] = max(run[row], 0.0) + 1 if hit else min(run[row], 0.0) - 1
    for other in range(FIRST, c.rows * (hit and not passed)):  # Any of them may be too strict.
        run[other] = min(run[other], 1.0)
    for depth in range(PATH * hit):
        view(c.paths)[row, depth] = view(c.path)[depth] if depth < view(c.depths)[i] else -1
        view(c.steps)[row] = view(c.since_change)[i]
    if row and -run[row] * hits[row] > LOST_HITS * (tries[row] + run[row] + 3):
        wk.weigh_tries(c, row, action)
        for each in range(TRIES):
            view(c.actions)[each] *= view(c.weights)[each] == 0
        for mark in range(view(c.searches).size):  # The reward may have moved anywhere.
            view(c.searches)[mark] = 0.0
        view(c.parts)[row, ACTION], c.usual = WAIT, 0.0
    return hit


@helper
def _value_choices(c: Record) -> None:
    later, after = 0.0, c.earned
    for index in range(c.chosen - 1, -1, -1):
        choice, before = view(c.choices)[index], view(c.earned_before)[index]
        q, visits = view(c.values)[choice[0], choice[1]], view(c.visits)[choice[0], choice[1]]
        later, after, acted = later + _tamed(c, after - before), before, choice[2]
        # What it does not do is tried again at last; and soon, if a near miss left it empty-handed.
        visits[1 - acted] *= 0.8 if choice[1] == wk.NEARLY and not c.act_count else 0.999
        visits[acted], c.td_error = min(visits[acted] + 1, 50.0), later - q[acted]
        q[acted] += c.td_error / visits[acted]
        later, view(c.last_due)[choice[0]] = later if choice[3] else max(q[0], q[1]), c.trials
    c.usuals = min(c.usuals + 1, 50.0)
    c.usual += (_tamed(c, c.earned) - c.usual) / c.usuals


@helper
def _plan_probe(c: Record, row: int) -> None:
    """After a poor trial, try another time, from a mark that has been searched little."""
    marks, searches, reaches, known = view(c.marks), view(c.searches), view(c.reaches), False
    for other in range(FIRST, c.rows):
        known |= view(c.parts)[other, ACTION] != WAIT
    hope, first = max(c.good, 1.0), view(c.times)[c.next_try] if c.act_count else c.now
    lingered, contentment = c.act_count > 0 and not c.just_acted, wk.content(c, hope)
    # Where a trial goes on after an act, probes cost little, so there can be more of them.
    thorough = (view(c.q_values).size - 1) * (3.0 if lingered and known else 1.1) / FINE_GAP
    timed, spent = marks[max(c.probe_mark, 0)], c.probing * (1.0 + (c.earned < -hope / 2))
    total, urge, pick = 0.0, 0.0, 0
    for mark in range(marks.size):
        if marks[mark] < NEVER:
            view(c.unprompted)[mark] += marks[mark] <= first
            reaches[mark] = max(c.now - marks[mark], reaches[mark] * (1.0 if c.just_acted else 0.9))
            searches[mark] += spent * (1.0 if marks[mark] == timed else 0.5)
            searches[mark] *= 0.98 if contentment == 1 and searches[mark] > 1 else 1.0
            if c.earned < 0.6 * hope or c.probing:
                span = 0.12 + math.log(1 + reaches[mark] / SEARCH_KNEE_STEPS)
                done = searches[mark] / (thorough * span)
                weight = (1.0 if mark else 4.0) / ((0.1 + done) * (0.1 + done))
                total, urge = total + weight, max(urge, 1 / (1 + math.pow(done, 8.0)))
                pick = mark if draw(c) * total < weight else pick
    if c.probing:
        c.probe_mark, c.phase = -1, (c.phase + _GOLDEN * (c.probes == 0)) % 1
    if known:
        urge *= (0.6 if c.probing else 1.0) * (1 - contentment if c.act_count else 1.0)
        if row and view(c.tries)[row] < 4 * NEW_TRIES and c.usual < 0.9 * c.good:
            urge *= PATIENCE
    if draw(c) < max(urge, c.harmless * (not known)):
        c.probe_mark, c.alone = pick, c.alone if c.probing else not lingered or draw(c) < 0.25


@kernel
def cue_end(block: Bytes, reward: float) -> bool:
    """End the trial, and learn from it. False if there is no trial."""
    c, found, row, news = header(block, CUE_AGENT), -1, 0, False
    was, c.in_trial = c.in_trial, False
    if c.frozen or not was:
        return was
    _take_reward(c, reward)
    wk.adopt(c)
    if c.bar < 0.1 + 2 * wk.content(c, c.good) * (view(c.run)[c.reviewed] < 0):
        view(c.parts)[c.reviewed, ACTION] = WAIT
    c.trials, c.ever_on = c.trials + 1, c.ever_on | c.came
    for act in range(c.act_count):
        i = (c.next_try + act) % TRIES
        hit, row = _judge(c, i, act + 1 == c.act_count), view(c.owners)[i]
        found = i if hit and not row else found
        news |= view(c.run)[row] <= wk.SETTLED_HITS or view(c.gains)[i] < 0.8 * c.good
    if not c.probing:
        _value_choices(c)
    wk.begin_review(c, found)
    _plan_probe(c, row)
    c.next_try = (c.next_try + c.act_count * (news or draw(c) < wk.KEPT_SHARE)) % TRIES
    return True
