"""One learner on the fixed-interval task: its run, its scores, and PeriodLearner's targets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.experiments.claims import Claim
from rtclock.experiments.experiment import spread
from rtclock.models.period_learner.kernel import period_feedback, period_step
from rtclock.models.period_learner.learner import PeriodLearner
from rtclock.models.periodic.fixed_interval_task import (
    FIXED_INTERVAL,
    FixedIntervalTask,
    interval_advance,
    interval_collect,
)
from rtclock.models.sbf_automaton import SbfAutomaton, automaton_feedback, automaton_step
from rtclock.primitives.block import Block, Bytes, layout
from rtclock.primitives.jit import helper, long_kernel
from rtclock.primitives.memory import header
from rtclock.trial_table import Table, stack, table, where

_COUNTER = layout(since=np.int64, period=np.int64, rewarded=np.bool_, misses=np.int64)
_COUNTER_PATIENCE = 3  # misses in a row
_SETTLED_INTERVALS = 20
_SETTLED_RECALL = 0.9
_SETTLED_DUTY = 0.25  # actions per step
_ZERO: Any = np.int64(0)  # For a plain 0 or 1, Numba would compile each kernel a second time.
_ONE: Any = np.int64(1)


class TickCounter:
    """The plain peer: acts until two rewards, counts their distance, and restarts on 3 misses."""

    def __init__(self) -> None:
        self.block = Block(_COUNTER)


_KINDS = (SbfAutomaton, PeriodLearner, TickCounter)
_AUTOMATON, _PERIOD_LEARNER = 0, 1


@helper
def _count_tick(counter: Bytes, task: Bytes) -> bool:
    s = header(counter, _COUNTER)
    s.since += 1
    searching = s.period == 0
    if not searching and s.since < s.period:
        return False
    if interval_collect(task):
        s.period = s.since if searching and s.rewarded else s.period
        s.rewarded, s.since, s.misses = True, 0, 0
    elif not searching:
        s.since, s.misses = 0, s.misses + 1
        if s.misses == _COUNTER_PATIENCE:
            s.period, s.rewarded = 0, False
    return True


@long_kernel
def _play(learner: Bytes, kind: int, task: Bytes, rows: NDArray[np.int64]) -> None:
    """Fill a row per interval. Each ends half a period after its reward is due."""
    s = header(task, FIXED_INTERVAL)
    interval_advance(task, _ZERO)
    for row in range(len(rows)):
        start, offered, collected, actions = s.now, s.offered, s.collected, 0
        end = max(int(s.due + s.period / 2), s.onset)
        for now in range(start + 1, end + 1):
            if kind == _AUTOMATON:
                if automaton_step(learner, _ONE):
                    interval_advance(task, now - s.now)
                    automaton_feedback(learner, interval_collect(task), _ZERO)
                    actions += 1
            elif kind == _PERIOD_LEARNER:
                if period_step(learner, _ONE):
                    interval_advance(task, now - s.now)
                    period_feedback(learner, interval_collect(task), _ZERO)
                    actions += 1
            else:
                interval_advance(task, _ONE)
                actions += _count_tick(learner, task)
        interval_advance(task, end - s.now)
        rows[row, 0], rows[row, 1] = end - start, actions
        rows[row, 2], rows[row, 3] = s.offered - offered, s.collected - collected


@dataclass(frozen=True)
class Run:
    """A row for each interval: its steps, the actions taken, and rewards offered and collected."""

    rows: NDArray[np.int64]

    def __getitem__(self, intervals: slice) -> "Run":
        return Run(self.rows[intervals])

    @property
    def recall(self) -> float:
        """The share of the offered rewards that it collected."""
        _, _, offered, collected = self.rows.sum(axis=0)
        return collected / offered if offered else np.nan

    @property
    def actions(self) -> float:
        """Per interval."""
        return self.rows[:, 1].mean()

    @property
    def convergence(self) -> int:
        """Intervals before 20 in a row with 90% recall, none acting on over a quarter of its steps.

        The run's length if that never happens.
        """
        steps, actions, offered, collected = self.rows.T
        costly, offered, collected = (
            np.convolve(column, np.ones(min(_SETTLED_INTERVALS, len(steps))), "valid")
            for column in (actions > _SETTLED_DUTY * steps, offered, collected)
        )
        settled = (costly == 0) & (collected >= _SETTLED_RECALL * offered)
        return int(settled.argmax()) if settled.any() else len(steps)


def play(learner: SbfAutomaton | PeriodLearner | TickCounter, task: Block, intervals: int) -> Run:
    """Carry on for so many intervals of a built `FixedIntervalTask`."""
    rows = np.zeros((intervals, 4), np.int64)
    _play(learner.block.bytes, _KINDS.index(type(learner)), task.bytes, rows)
    return Run(rows)


_PERIODS = (200, 12_000)  # steps, drawn log-uniformly
_MAX_PERIOD = 24_000
_INTERVALS, _STEADY_FROM = 400, 200
_CHANGE_AT = range(100, 120)  # Varied, so as not to fall in step with the learner's own checks.
_ANY_CHANGE = (1.1, 2.0)


@dataclass(frozen=True)
class Condition:
    """A task, and the least recall, most actions and slowest convergence promised on it."""

    name: str
    recall: float
    actions: float
    convergence: float  # of the median run
    late_convergence: float = math.inf  # of 95% of runs
    omitted: float = 0.0
    jitter: float = 0.0
    hold: float = 0.0  # in periods
    hold_given: bool = False
    change: str = ""  # "any" or "halve"


_JITTER_TOLD: dict[str, Any] = {"jitter": 0.02, "hold": 0.05, "hold_given": True}
CONDITIONS = (
    Condition("exact", 0.99, 1.2, 3, 3),
    Condition("20% omitted", 0.99, 1.2, 4, 15, omitted=0.2),
    Condition("jitter, 5% hold given", 0.98, 4, 5, 5, **_JITTER_TOLD),
    Condition("jitter, 5% hold learned", 0.98, 6, 5, 5, jitter=0.02, hold=0.05),
    Condition("jitter, 1% hold given", 0.98, 10, 5, 5, jitter=0.02, hold=0.01, hold_given=True),
    Condition("jitter, 1% hold learned", 0.98, 10, 5, 5, jitter=0.02, hold=0.01),
    Condition("period changes", 0.99, 1.2, 10, 10, change="any"),
    Condition("period halves", 0.99, 1.2, 20, 20, change="halve"),
    Condition("everything at once", 0.98, 5, 15, omitted=0.2, change="any", **_JITTER_TOLD),
)


def _draw_periods(condition: Condition, seed: int) -> tuple[int, int]:
    """Before and after the change."""
    random = np.random.default_rng(seed)
    period = round(math.exp(random.uniform(*np.log(_PERIODS))))
    if condition.change == "halve":
        return period // 2 * 2, period // 2
    factor = random.uniform(*_ANY_CHANGE) ** random.choice([-1, 1]) if condition.change else 1
    return period, round(period * factor)


def score(condition: Condition, seed: int, counter: bool = False) -> Table:
    """A row for one run of `PeriodLearner` or the tick counter, which is never told the hold."""
    period, later_period = _draw_periods(condition, seed)
    task = FixedIntervalTask(
        period, condition.hold * period, 1 - condition.omitted, condition.jitter
    )
    world, change_at = task.build(1.0, seed), _CHANGE_AT[seed % len(_CHANGE_AT)]
    hold = task.hold_steps(1.0) if condition.hold_given else None
    learner = TickCounter() if counter else PeriodLearner(_MAX_PERIOD, hold)
    # The next reward is already scheduled, so a change shows one interval after it is made.
    rows = [play(learner, world, 1).rows]
    while not learner.block["period"] and len(rows) < change_at - 1:
        rows.append(play(learner, world, 1).rows)
    search_actions = int(np.concatenate(rows)[:, 1].sum())
    rows.append(play(learner, world, change_at - 1 - len(rows)).rows)
    world["period"] = later_period
    rows.append(play(learner, world, _INTERVALS - change_at + 1).rows)
    run = Run(np.concatenate(rows))
    return table(
        condition=condition.name,
        learner="tick counter" if counter else "PeriodLearner",
        seed=seed,
        period=period,
        recall=run[_STEADY_FROM:].recall,
        actions=run[_STEADY_FROM:].actions,
        convergence=run[change_at if condition.change else 0 :].convergence,
        search_actions=search_actions,  # before it first knew a period
    )


def judge(condition: Condition, scores: Table) -> Claim:
    recall = scores["recall"].mean()
    # With omissions, a rare run takes a string of them for a change, and searches again.
    average = np.median if condition.omitted and not condition.hold_given else np.mean
    actions = average(scores["actions"])
    median, late = np.percentile(scores["convergence"], [50, 95])
    return Claim(
        "rtclock",
        f"PeriodLearner, {condition.name}: at least {condition.recall:.0%} of rewards, at most "
        f"{condition.actions:g} actions an interval, within {condition.convergence:g} intervals",
        f"{recall:.2%} at a {average.__name__} of {actions:.2f} actions, after a median of "
        f"{median:g} intervals (95% of runs: {late:.3g})",
        recall >= condition.recall
        and actions <= condition.actions
        and median <= condition.convergence
        and late <= condition.late_convergence,
    )


def _search_claim(scores: Table) -> Claim:
    def cost(condition: str, learner: str) -> float:
        runs = where(scores, condition=condition, learner=learner)
        return float(np.median(runs["search_actions"] / runs["period"]))

    exact, given = CONDITIONS[0].name, CONDITIONS[2].name
    return Claim(
        "rtclock",
        "PeriodLearner's first search acts on every step for about 3 periods, unless told the hold",
        f"{cost(exact, 'PeriodLearner'):.2f} x period actions (tick counter: "
        f"{cost(exact, 'tick counter'):.2f}); with {given}, {cost(given, 'PeriodLearner'):.3f}",
        round(cost(exact, "PeriodLearner")) <= 3,
    )


def check_targets(seeds: Sequence[int]) -> tuple[list[Claim], Table]:
    """A verdict on each condition, and a row for each run."""
    jobs = [(c, seed, counter) for c in CONDITIONS for counter in (False, True) for seed in seeds]
    scores = stack(spread(lambda job: score(*job), jobs))
    ours = where(scores, learner="PeriodLearner")
    claims = [judge(each, where(ours, condition=each.name)) for each in CONDITIONS]
    return [*claims, _search_claim(scores)], scores
