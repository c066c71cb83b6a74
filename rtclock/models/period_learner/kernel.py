"""A phasic oscillator learner for periodic rewards. `PeriodLearner` gives the rules in words.

It searches until two intervals between rewards agree. From then on each reward resets a bank of
oscillators, and it acts only in the window where their phases match the remembered ones. Phases
are computed from the steps since the reset, so they cannot drift and skipped steps cost nothing.
"""

import math

import numpy as np

from rtclock.models.periodic.learner import ACTION_FIELDS, answer, may_act
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header, view

PERIOD_LEARNER = layout(
    **ACTION_FIELDS,
    max_period=np.int64,
    max_delay=np.int64,
    search_budget=np.int64,
    given_hold=np.int64,  # or 0
    one_try=np.bool_,  # A reward is gone before `min_gap` allows a second action.
    hold=np.float64,  # How long a reward can be counted on to wait.
    hold_growth=np.float64,
    last_reward=np.int64,
    # The search, while `period` is 0 or `resuming`
    resuming=np.bool_,  # `period` is from an earlier run: its phase is lost, and it may be stale.
    search_began=np.int64,  # The step of its first action, or 0.
    search_reach=np.int64,  # If not 0, a limit on the reach, for a hold that is much of a period.
    onset=np.int64,  # The first action that the latest reward paid, or 0 if that tells no time.
    paid_for=np.int64,  # How long the one before it went on paying.
    last_interval=np.int64,
    search_actions=np.int64,  # since the last reward
    next_search=np.int64,
    # The bank, slowest oscillator first
    frequencies=array(np.float64),
    weights=array(np.float64),  # The remembered phases, in cycles.
    reset_step=np.float64,
    period=np.float64,
    variance=np.float64,
    first_variance=np.float64,  # at the end of probation
    hits=np.int64,  # since the search ended
    misses=np.int64,  # in a row
    alternations=np.int64,  # Hits in a row that each came two periods after the last.
    # The window, in steps from the match
    opens=np.float64,
    closes=np.float64,
    spacing=np.int64,
    window_acted=np.bool_,
    audit_step=np.int64,
    audit_divisor=np.float64,
    # The window on trial: it is a miss once it has closed and every action in it has failed.
    trial_first=np.int64,
    trial_last=np.int64,
    trial_open=np.bool_,
    trial_awaited=np.int64,
    skipped_to=np.int64,
    # Has the period changed?
    windows=np.int64,
    miss_rate=np.float64,
    usual_miss_rate=np.float64,
    evidence=np.float64,
)

FIRST_MISS_RATE = 0.2
FIRST_HOLD_GROWTH = 1.25
_LATER_HOLD_GROWTH = 1.005
_HOLD_CUT = 0.6
_AGREEMENT = 0.15  # of the shorter interval
_BACK_OFF = 10  # A search past its budget acts this many times less often.
_GAP_DITHER = 0.125
_FINE_SEARCH = 0.1  # of an interval: the spacing, once the hold has proved too coarse a measure
_GOLDEN = 0.6180339887498949  # Its multiples cover the unit interval evenly.
_WINDOW_SDS = 3.0
_WIDEST = 0.2  # of the period, on either side
_SHORTEST_PAUSE = 0.05  # of the period, from the end of one hold to the next reward
_WIDEST_FOR_GAP = 0.33  # where `min_gap` would otherwise leave no room for a second action
_STRADDLE = 0.7  # of a longer gap: two actions, and neither so near the match as to teach nothing
_PROBATION_HITS = 6  # Until then the spread is barely known, so the window reaches...
_PROBATION_WIDTH = 0.05  # ...at least this share of the period.
_LONG_SKIP = 0.05  # of the period
_PERIOD_MEMORY = 32  # intervals
_SPREAD_MEMORY = 16
_NEGLIGIBLE_VARIANCE = 1e-6
_RATE_MEMORY = 128
_RATE_PRIOR_WINDOWS = 4
LOWEST_MISS_RATE: float = 0.01
_HIGHEST_MISS_RATE, _CHANGED_MISS_RATE = 0.5, 0.75
_CHANGE_EVIDENCE = 8.0  # A log-likelihood ratio.
_SWELLING = 3.0  # times the first variance
_AUDIT_HITS = 10
_EARLY_EDGE = 1  # In place of a divisor: open one action early, to see if rewards come sooner.
_RARE_AUDITS = (3, _EARLY_EDGE, 5, 3, _EARLY_EDGE, 7)
_TWO_THIRDS = 1.5  # As a divisor. Rewards at that share of the period fill every second window.


@helper
def _searching(s: Record) -> bool:
    return s.resuming or s.period == 0


@helper
def _reach(s: Record) -> int:
    """An action collects a reward that came in this many steps, its own included."""
    if not _searching(s):
        pause = max(s.period - s.given_hold, _SHORTEST_PAUSE * s.period)  # Never step over it.
        return max(1, int(min(s.hold, _WIDEST * s.period, pause)))
    if s.resuming and not s.given_hold:  # The hold may have changed too.
        return 1
    return s.search_reach if s.search_reach else int(s.hold)


@helper
def _audit(s: Record) -> float:
    """The divisor of the period to try in this interval, or 0."""
    hits = s.hits
    if s.alternations >= 2:
        return _TWO_THIRDS
    if hits < (_PROBATION_HITS if s.variance else 2):  # One try can fail if the times vary.
        return 2 + hits % 2
    if hits % _AUDIT_HITS == 0:
        return 2
    if hits % (2 * _AUDIT_HITS) == _AUDIT_HITS + _AUDIT_HITS // 2:
        return _RARE_AUDITS[hits // (2 * _AUDIT_HITS) % len(_RARE_AUDITS)]
    return 0


@helper
def _plan_window(s: Record) -> None:
    reach, limit = _reach(s), _WIDEST_FOR_GAP * s.period
    room = s.min_gap if s.min_gap <= limit else min(_STRADDLE * s.min_gap, limit)
    widest = max(_WIDEST * s.period, room)
    s.spacing = max(reach, s.min_gap)
    early = _WINDOW_SDS * math.sqrt(s.variance * (1 + s.misses))
    late = max(2.0 * early, s.spacing if s.spacing > 1 else 0.0)
    if s.hits < _PROBATION_HITS:
        width = (_PROBATION_WIDTH * s.period + reach - 1) * math.sqrt(1 + s.misses)
        late = max(late, width)
        if s.misses or s.variance or reach > 1:  # Else it may be exact, and one action will do.
            early = max(early, width)
        if s.spacing > 1:
            early = max(early, s.spacing)
    if _audit(s) == _EARLY_EDGE or s.evidence > _CHANGE_EVIDENCE / 2:
        early, late = max(early, s.spacing), max(late, s.spacing)
    # The first action comes as late as will still collect the earliest reward.
    s.opens = min(0.0, reach - 1 - min(early, widest)) - 0.5
    s.closes = min(late, widest) + reach - 0.5
    if s.one_try:  # Aim where it last worked and, after misses, to either side in turn.
        side = (s.misses + 1) // 2 * (1 if s.misses % 2 else -1)
        s.opens = (reach - 1) / 2 + max(-widest, min(side * reach, widest)) - 0.5
        s.closes = s.opens + reach


@helper
def _phases_match(s: Record) -> bool:
    """Whether every oscillator slower than the window is within it of its remembered phase."""
    frequencies, weights = view(s.frequencies), view(s.weights)
    for k in range(weights.size):
        if 2.0 * max(s.closes, -s.opens) * frequencies[k] >= 1.0:
            break
        cycles = (s.now - s.reset_step) * frequencies[k] - weights[k]
        if not s.opens * frequencies[k] <= cycles - np.rint(cycles) <= s.closes * frequencies[k]:
            return False
    return True


@helper
def _judge_window(s: Record, missed: bool) -> None:
    """Count a hit or a miss, and search again if misses say that the period has changed."""
    s.misses = s.misses + 1 if missed else 0
    if s.frozen:
        return
    if missed and not s.given_hold and s.hold > 1:
        s.hold, s.hold_growth = max(1.0, s.hold * _HOLD_CUT), _LATER_HOLD_GROWTH
    s.windows += 1
    s.miss_rate += (missed - s.miss_rate) / min(s.windows + _RATE_PRIOR_WINDOWS, _RATE_MEMORY)
    s.miss_rate = max(s.miss_rate, LOWEST_MISS_RATE)
    usual = min(s.usual_miss_rate, _HIGHEST_MISS_RATE)
    odds = _CHANGED_MISS_RATE / usual if missed else (1 - _CHANGED_MISS_RATE) / (1 - usual)
    s.evidence = max(0.0, s.evidence + math.log(odds))
    if s.evidence == 0:
        s.usual_miss_rate = s.miss_rate
    # A window that has swollen to its widest catches rewards of any period by chance. But actions
    # a gap apart see even exact rewards as spread out.
    widest_sd = max(_WIDEST * s.period / _WINDOW_SDS, s.min_gap / 2)
    swollen = s.variance > max(_SWELLING * s.first_variance, widest_sd**2)
    if s.evidence > _CHANGE_EVIDENCE or swollen:
        s.usual_miss_rate = s.miss_rate
        s.period = s.evidence = 0.0
        s.last_reward = s.last_interval = s.search_actions = s.next_search = 0
        s.search_began = s.search_reach = 0
        s.trial_first, s.trial_open = 0, False  # A late failure in it says nothing of a new period.


@helper
def _settle_trial(s: Record) -> None:
    if s.trial_first and not s.trial_open and s.trial_awaited == 0:
        s.trial_first = 0
        _judge_window(s, True)
        _plan_window(s)


@helper
def _search(s: Record) -> bool:
    if s.now < s.next_search:
        return False
    s.search_actions += 1
    s.search_began = s.search_began if s.search_began else s.now
    reach = _reach(s)
    spacing = max(reach, s.min_gap)
    # Where rewards can slip between actions, even spacing could miss them for ever.
    dither = s.search_actions * _GOLDEN % 1.0
    if s.search_actions >= s.search_budget:
        spacing = int(spacing * _BACK_OFF * (0.5 + dither))
    elif spacing > reach:
        spacing += int((spacing * _GAP_DITHER + 1.0) * dither)
    s.next_search = s.now + spacing
    return True


@helper
def _act_in_window(s: Record) -> bool:
    if s.now == s.audit_step:
        return True
    if not _phases_match(s) or (s.window_acted and s.now - s.last_action < s.spacing):
        return False
    trial_pending = s.trial_first > 0 and s.now - s.trial_last <= s.max_delay
    if not (s.window_acted or trial_pending or s.now == s.skipped_to):
        s.trial_first, s.trial_awaited, s.trial_open = s.now, 0, True
    if s.trial_open:
        s.trial_last = s.now
        s.trial_awaited += 1
    s.window_acted = True
    return True


@kernel
def period_step(block: Bytes, elapsed: int) -> bool:
    """Advance by `elapsed` steps, and say whether to act on the last."""
    s = header(block, PERIOD_LEARNER)
    s.now += elapsed
    if elapsed > max(s.spacing, _LONG_SKIP * s.period):
        # The reward may have come and gone meanwhile, so this window proves nothing.
        s.trial_first = 0 if s.trial_open else s.trial_first
        s.trial_open, s.skipped_to = False, s.now
    overdue = s.now - s.reset_step - s.period - s.closes
    if overdue > 0 and not _searching(s):  # Carry on as if each reward had come on time.
        s.reset_step += s.period * np.ceil(overdue / s.period)
        s.window_acted = s.trial_open = False
        _settle_trial(s)
    if may_act(s) and (_search(s) if _searching(s) else _act_in_window(s)):
        s.last_action = s.now
        return True
    return False


@helper
def _compare_intervals(s: Record, interval: int) -> None:
    """End the search if this interval and the last are whole numbers of one period."""
    short, long = min(interval, s.last_interval), max(interval, s.last_interval)
    s.last_interval = interval
    spacing = max(_reach(s), s.min_gap)
    as_before = abs(interval - s.period) < _WINDOW_SDS * math.sqrt(s.variance) + spacing
    if s.resuming and as_before and interval <= (1 + _AGREEMENT) * s.max_period + spacing:
        s.resuming = False
        return
    tolerance = _AGREEMENT * short + spacing - 1
    if short == 0 or short > s.max_period + tolerance:
        return
    periods = np.rint(long / short)
    error = long - periods * short
    if abs(error) <= tolerance:
        s.period, s.variance = (short + long) / (periods + 1), error * error / 2
        s.first_variance, s.hits, s.misses, s.alternations = s.variance, 0, 0, 0
        s.resuming = False
        if not s.given_hold:
            s.hold, s.hold_growth = 1.0, FIRST_HOLD_GROWTH


@helper
def _learn_from_search(s: Record, step: int) -> None:
    """A reward may pay every action while it lasts, so only the first of a run marks a time."""
    reach = _reach(s)
    spacing = max(reach, s.min_gap)
    in_a_run = s.last_reward > 0 and step - s.last_reward <= reach
    timed = s.last_reward > 0 and s.onset > 0
    s.search_actions = 0
    if s.frozen:
        s.resuming = False
    elif step == s.search_began and not s.last_reward:  # It may have been waiting for long.
        s.onset = 0
    elif in_a_run:
        if spacing > s.min_gap and step - max(s.onset, s.search_began) > s.hold + reach:
            s.search_reach = max(1, reach // 4)
            s.onset = s.last_interval = 0  # These were many rewards, not one.
    elif timed and spacing > s.min_gap and reach > _WIDEST * (step - s.onset):
        s.search_reach = max(1, int(_FINE_SEARCH * (step - s.onset)))
        s.onset = s.last_interval = 0  # Both were measured too coarsely.
    else:
        if timed:
            s.paid_for = s.last_reward - s.onset
            _compare_intervals(s, step - s.onset)
        s.onset = step
    s.next_search = min(s.next_search, s.last_action + _reach(s))


@helper
def _learn_from_hit(s: Record, step: int) -> None:
    since = step - (_reach(s) - 1) / 2 - s.reset_step
    # A late outcome can find the bank already carried past its window.
    error = since - s.period * np.rint(since / s.period)
    periods = np.rint((step - s.last_reward) / s.period)
    s.hits += 1
    s.alternations = s.alternations + 1 if periods == 2 else 0
    if s.frozen:
        return
    s.period = max(1.0, s.period + error / max(periods, 1.0) / min(s.hits + 2, _PERIOD_MEMORY))
    s.variance += (error * error - s.variance) / min(s.hits + 1, _SPREAD_MEMORY)
    if s.variance < _NEGLIGIBLE_VARIANCE:
        s.variance = 0.0
    if s.hits <= _PROBATION_HITS:
        s.first_variance = s.variance
    if not s.given_hold:
        s.hold = max(1.0, min(s.hold * s.hold_growth, math.sqrt(s.variance)))


@helper
def _reset_bank(s: Record, step: int) -> None:
    """Restart the oscillators from the reward collected at `step`, and plan the next interval."""
    frequencies, weights = view(s.frequencies), view(s.weights)
    for k in range(weights.size):
        cycles = s.period * frequencies[k]
        weights[k] = cycles - np.floor(cycles)
    s.reset_step = step - (_reach(s) - 1) / 2
    s.window_acted = s.trial_open = False
    s.trial_first = s.audit_step = 0
    _plan_window(s)
    # Rewards that came twice as often would never cause a miss, so look for them now and then.
    s.audit_divisor = 0 if s.frozen else _audit(s)
    if s.audit_divisor > _EARLY_EDGE:
        audit_step = step + int(s.period / s.audit_divisor + 0.5)
        in_time = audit_step + s.min_gap <= s.reset_step + s.period + s.opens + 0.5
        if in_time and audit_step > step + max(s.paid_for, s.given_hold - 1):
            s.audit_step = audit_step


@kernel
def period_feedback(block: Bytes, rewarded: bool, steps_ago: int) -> bool:
    """Learn from the action of `steps_ago` steps ago. False if it awaits no outcome."""
    s = header(block, PERIOD_LEARNER)
    step = answer(s, steps_ago)
    if step <= s.last_reward:
        return step > 0
    if not rewarded:
        if s.trial_first and s.trial_first <= step <= s.trial_last:
            s.trial_awaited -= 1
            _settle_trial(s)
        return True
    if _searching(s):
        _learn_from_search(s, step)
    elif step == s.audit_step and not s.frozen:
        s.period = max(1.0, s.period / s.audit_divisor)
        s.hits = s.alternations = 0
    else:
        _learn_from_hit(s, step)
        _judge_window(s, False)
        s.onset = step  # A search may begin here.
    s.last_reward = step
    if not _searching(s):
        _reset_bank(s, step)
    return True
