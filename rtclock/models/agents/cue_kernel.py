"""The cue agent: one decision for each stretch of time between two changes of the cues.

A situation is the sequence of cues in the trial so far, so situations form a tree and a trial
passes through each at most once. On entering one, a TD learner values *what* to do there, from
microstimuli of the latest stretches' lengths and ratios, and the chosen action's window says
*when*. Other steps only count time, so their size does not matter.

The TD learner's states are the situations. Its choices are waiting, each other action in its
window, and last a search for a window. `c` is the CUE_AGENT header, and `here` a situation.
"""

import math

import numpy as np

from rtclock.models.agents.microstimuli import MICROSTIMULI, SILENT, read_out
from rtclock.models.agents.td_kernel import (
    TD,
    TD_FIELDS,
    Vector,
    evaluate,
    td_abort,
    td_end,
    td_step,
)
from rtclock.models.agents.window_kernel import (
    OVERDUE_STEPS,
    PAST,
    WINDOWS,
    aimed_age,
    learn_try,
    search_age,
    weariness,
)
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header, view
from rtclock.primitives.random import uniform

WAIT = 0
NOWHERE = -1  # Before a trial's first situation.
AIMING, SEARCHING, OMITTING = range(3)  # How a planned action is timed.
COMPARISONS = PAST * (PAST + 1) // 2  # Each length with its usual value, and with each other.
MAX_STEPS = MAX_REWARD = 1e12
HOPE = 0.6  # What a search is worth, as a share of the largest reward or of 1.
LEAST_GAIN = 0.05  # Of the best reward. Less may be an error in the value of waiting.
EVEN_RATIO = 0.2  # The log ratio that takes up half of the microstimuli on its side of 0.
NEW_TRIES = 15.0  # For about this long, a window is valued at its top gain.
OMITTED = 0.3  # The chance that a new window's act is left out, if it may be superstition.
# An aim that the stretch did not last for is surely mistimed. Other misses may be the action's.
TOO_LATE_TRIES = 10.0
REACH_KEPT = 0.7  # One short stretch shrinks the search to no less than this share.

# It begins with a TD learner's fields, so the TD kernels work on its block.
CUE_AGENT = layout(
    **TD_FIELDS,
    stimuli=BLOCK,
    windows=BLOCK,
    best_reward=np.float64,
    overflows=np.int64,  # Trials that met a situation for which there was no room.
    # The trial under way.
    in_trial=np.bool_,
    astray=np.bool_,  # It has left the situations that are known.
    overdue=np.bool_,  # It acted only because the trial seemed never to end.
    situation=np.int64,
    states_before=np.int64,
    cues=np.int64,
    # For each situation, what is known...
    parents=array(np.int64),
    cue_masks=array(np.int64),
    passes=array(np.float64),
    reaches=array(np.float64),  # How long it has lately lasted, in steps.
    promises=array(np.float64),  # What searches further on make waiting worth.
    doubtful=array(np.bool_),  # The trial went on after its last act, which may have done nothing.
    usual_logs=array(np.float64, ndim=2),  # (situations, PAST): of the lengths before it
    usual_features=array(np.float64, ndim=2),
    # ...and what happened there in this trial.
    pasts=array(np.float64, ndim=2),  # (situations, PAST + 1)
    ages=array(np.float64),
    plans=array(np.int64),
    manners=array(np.int64),
    aims=array(np.float64),  # The age at which to act, and then at which it did.
    acted=array(np.bool_),
    rewards=array(np.float64),
    wait_values=array(np.float64),
    prospects=array(np.float64),  # The value of the plan, with its hopes.
    seen_features=array(np.float64, ndim=2),
    # Workspace.
    logs=array(np.float64),
    features=array(np.float64),
)


@helper
def _within(value: float, low: float, high: float) -> float:
    """NaN counts as 0."""
    return 0.0 if math.isnan(value) else low if value < low else high if value > high else value


@helper
def _find_or_add(c: Record, cues: int) -> int:
    parents, cue_masks, new = view(c.parents), view(c.cue_masks), c.states
    for known in range(new):
        if parents[known] == c.situation and cue_masks[known] == cues:
            return known
    c.overflows += new == parents.size
    if new == parents.size or c.frozen:
        return NOWHERE
    parents[new], cue_masks[new] = c.situation, cues
    c.states += 1
    return new


@helper
def _enter(c: Record, cues: int) -> bool:
    """Begin a stretch with these cues. False if its situation is unknown and must stay so."""
    before, here = c.situation, _find_or_add(c, cues)
    if here == NOWHERE:
        return False
    pasts, ages, first = view(c.pasts), view(c.ages), before == NOWHERE
    for back in range(PAST):
        pasts[here, back] = 0.0 if first else pasts[before, back - 1] if back else ages[before]
    pasts[here, PAST] = 0.0 if first else min(pasts[before, PAST] + ages[before], MAX_STEPS)
    ages[here], view(c.rewards)[here], view(c.acted)[here] = 0.0, 0.0, False
    c.situation, c.cues = here, cues
    return True


@helper
def _compare(c: Record, here: int, past: Vector, heights: Vector) -> None:
    """Give each ratio between the latest lengths, and of each to its usual, a height of 0 to 1."""
    logs, row, known = view(c.logs), 0, view(c.passes)[here] > 0.0
    for a in range(PAST):
        logs[a] = math.log(1 + past[a])
        usual_log = view(c.usual_logs)[here, a] if known else logs[a]
        for b in range(a + 1):
            ratio = logs[a] - (logs[b] if b < a else usual_log)
            height = 0.5 + 0.5 * (ratio / (abs(ratio) + EVEN_RATIO))
            heights[row] = height if past[a] > 0.0 else SILENT
            row += 1


@helper
def _centre(c: Record, here: int, stimuli: Vector, x: Vector) -> None:
    """Features are what is unusual in the stimuli, so that constant ones do not slow learning."""
    seen, usual, known = view(c.seen_features), view(c.usual_features), view(c.passes)[here] > 0.0
    for j in range(x.size - 1):
        seen[here, j] = stimuli[j]
        x[j] = (stimuli[j] - usual[here, j]) * known
    x[-1] = 1.0


@helper
def _hope(c: Record) -> float:
    return HOPE * max(max(1.0, c.best_reward), -c.worst_reward)


@helper
def _plan(c: Record, here: int, past: Vector, q: Vector) -> int:
    """From the choices' values `q`, pick an action and its time. Returns the choice."""
    w, hope, search = header(view(c.windows), WINDOWS), _hope(c), q.size - 1
    reach, learning = view(c.reaches)[here], not c.frozen and view(c.passes)[here] > 0.0
    plan, choice, newness = WAIT, WAIT, 0.0
    prospect = max(q[WAIT], view(c.promises)[here]) if learning else q[WAIT]
    fruitless = min(min(q[search], q[WAIT]), hope / 2)
    before_first = here * (search - 1) - 1
    for action in range(1, search):
        i = before_first + action
        tries, top = view(w.tries)[i] / NEW_TRIES, q[WAIT] + view(w.tops)[i]
        new = 1 / (1 + tries * tries)
        value = q[action] + new * max(top - q[action], 0.0)
        if tries > 0.0 and value > prospect:
            plan, choice, prospect, newness = action, action, value, new
        if learning and (tries == 0.0 or top < hope):
            value = hope - (hope - fruitless) * weariness(w, i, reach)
            if value > prospect:
                plan, choice, prospect = action, search, value
    manner, aim = AIMING, 0.0
    if choice == search:
        manner, aim = SEARCHING, search_age(w, before_first + plan, reach)
    elif choice != WAIT:
        draw = uniform(view(c.random)) if learning else 0.5
        aim = aimed_age(w, before_first + plan, past, 2 * draw - 1)
        if learning and view(c.doubtful)[here] and draw < OMITTED * newness:
            manner, aim, choice = OMITTING, OVERDUE_STEPS, WAIT
    view(c.plans)[here], view(c.manners)[here] = plan, manner
    view(c.aims)[here] = _within(aim, 0.0, MAX_STEPS)
    view(c.wait_values)[here], view(c.prospects)[here] = q[WAIT], prospect
    return choice


@helper
def _take_reward(c: Record, reward: float) -> None:
    if c.situation != NOWHERE and math.isfinite(reward):
        rewards = view(c.rewards)
        rewards[c.situation] = _within(rewards[c.situation] + reward, -MAX_REWARD, MAX_REWARD)


@kernel
def cue_step(block: Bytes, reward: float, cues: int, elapsed: float) -> int:
    """Take the reward since the last call and the cues now, `elapsed` steps later; choose."""
    c = header(block, CUE_AGENT)
    if not c.in_trial:
        return WAIT
    _take_reward(c, reward)
    if c.astray:
        return WAIT
    here, ages, acted = c.situation, view(c.ages), view(c.acted)
    elapsed = _within(elapsed, 0.0, MAX_STEPS)
    if here != NOWHERE:
        ages[here] = min(ages[here] + elapsed, MAX_STEPS)
    if here == NOWHERE or cues != c.cues:
        earned = 0.0 if here == NOWHERE else view(c.rewards)[here]
        c.astray = not _enter(c, cues)
        if c.astray:
            return WAIT
        here, t, s = c.situation, header(block, TD), header(view(c.stimuli), MICROSTIMULI)
        past, x, q = view(c.pasts)[here], view(c.features), view(c.q_values)
        _compare(c, here, past, view(s.heights))
        read_out(s)
        _centre(c, here, view(s.features), x)
        expected = q[t.action]
        evaluate(t, here, x)
        choice = _plan(c, here, past, q)
        q[t.action] = expected  # The TD error is measured from it.
        td_step(t, earned, here, x, np.int64(1), 1 << choice)
    if acted[here]:
        return WAIT
    action, age = view(c.plans)[here], ages[here]
    if action == WAIT:
        if c.frozen or age <= OVERDUE_STEPS or age <= 2 * view(c.reaches)[here]:
            return WAIT
        c.overdue, action = True, 1 + int(uniform(view(c.random)) * (view(c.q_values).size - 2))
    elif age + 0.5 * min(elapsed, 1.0) < view(c.aims)[here]:  # The next step will be nearer.
        return WAIT
    acted[here], view(c.aims)[here] = True, age
    return action


@kernel
def cue_abort(block: Bytes) -> None:
    """Drop the trial under way, if any, and all that was learned during it."""
    c = header(block, CUE_AGENT)
    if c.in_trial:
        td_abort(block)
        c.in_trial, c.states = False, c.states_before


@kernel
def cue_start(block: Bytes, cues: int) -> int:
    """Begin a trial with these cues on, as a bit mask. One still under way is aborted."""
    cue_abort(block)
    c = header(block, CUE_AGENT)
    c.in_trial, c.astray, c.overdue = True, False, False
    c.situation, c.states_before = NOWHERE, c.states
    return cue_step(block, 0.0, cues, 0.0)


@helper
def _note_pass(c: Record, here: int, cut_short: bool) -> None:
    passes, reaches = view(c.passes), view(c.reaches)
    reaches[here] = max(view(c.ages)[here], reaches[here] * (1.0 if cut_short else REACH_KEPT))
    passes[here] += 1
    share, logs, pasts = 1 / passes[here], view(c.usual_logs), view(c.pasts)
    for back in range(PAST):
        logs[here, back] += share * (math.log(1 + pasts[here, back]) - logs[here, back])
    usual, seen = view(c.usual_features), view(c.seen_features)
    for j in range(usual.shape[1]):
        usual[here, j] += share * (seen[here, j] - usual[here, j])


@helper
def _judge_try(c: Record, here: int, earned: float) -> None:
    """Tell the planned action's window what was `earned` from this stretch on."""
    w, plan, manner = header(view(c.windows), WINDOWS), view(c.plans)[here], view(c.manners)[here]
    i, waiting = here * (view(c.q_values).size - 2) + plan - 1, view(c.wait_values)[here]
    gain, acted, tops = earned - waiting, view(c.acted)[here], view(w.tops)
    paid_anyway = not acted and gain >= tops[i] / 2
    if manner == OMITTING:
        if paid_anyway:
            view(w.tries)[i] = tops[i] = 0.0
    elif manner == SEARCHING or not paid_anyway:
        gain = gain if acted and gain > LEAST_GAIN * max(c.best_reward, abs(waiting)) else 0.0
        weight, searching = 1.0 if acted else TOO_LATE_TRIES, manner == SEARCHING
        if learn_try(w, i, view(c.pasts)[here], view(c.aims)[here], gain, weight, searching):
            view(c.visits)[here, plan] = 0.0  # A new window's value is learned afresh.


@kernel
def cue_end(block: Bytes, reward: float) -> bool:
    """End the trial, and learn from it. False if there is no trial."""
    c = header(block, CUE_AGENT)
    if not c.in_trial:
        return False
    _take_reward(c, reward)
    c.in_trial, here, rewards = False, c.situation, view(c.rewards)
    if c.overdue:  # Its plan was to wait, and waiting did not earn this.
        td_abort(block)
    td_end(block, rewards[here])
    earned = further_on = 0.0
    while here != NOWHERE and not c.frozen:
        earned += rewards[here]
        c.best_reward = max(c.best_reward, rewards[here])
        acted, last, hope = view(c.acted)[here], here == c.situation and not c.astray, _hope(c)
        if acted:
            view(c.doubtful)[here] = not last or view(c.ages)[here] > view(c.aims)[here]
        else:
            view(c.promises)[here] = min(rewards[here] + further_on, hope)
        further_on = view(c.prospects)[here] if view(c.passes)[here] > 0.0 else hope
        _note_pass(c, here, acted and last)
        if view(c.plans)[here] != WAIT and not c.overdue:
            _judge_try(c, here, earned)
        here = view(c.parents)[here]
    return True
