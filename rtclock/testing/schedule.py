"""What must hold of a Schedule's answers, whatever it has observed."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from rtclock.models.learner import read_knowledge
from rtclock.models.schedule.kernel import LONGEST_WAIT_S
from rtclock.models.schedule.learner import Schedule
from rtclock.testing.properties import SEEDS, for_all

_START_S = 1.8e9
_SLACK = 0.1  # A walk takes steps, and reads the chance only at their ends.


def _watched(seed: int) -> tuple[Schedule, float, float]:
    """It has watched or glimpsed a door of any kind. Also the period, and the time now."""
    random, schedule = np.random.default_rng(seed), Schedule()
    period_s, share = 10 ** random.uniform(1, 5), random.uniform(0.1, 0.7)
    jitter, drift = random.choice([0, 0.03, 0.3], 2)
    opens = np.sort(np.cumsum(random.normal(1, drift, 300)) + random.normal(0, jitter, 300))
    cycles = np.arange(2, random.uniform(5, 90), 0.02)
    cycles = cycles[(np.sin(cycles * 2.3) > random.choice([-2, 0.7])) | (cycles < 2.1)]
    is_open = np.searchsorted(opens, cycles) > np.searchsorted(opens + share, cycles)
    schedule.observe(_START_S + cycles * period_s, is_open)
    return schedule, period_s, _START_S + cycles[-1] * period_s


def knowledge_of(schedule: Schedule) -> Any:
    return read_knowledge(schedule.block, schedule.saved_fields())


def answers(schedule: Schedule, now_s: float) -> Any:
    """All that it says about the time after `now_s`, checked for sense."""
    times_s = now_s + np.array([0, 0.3, 7, 400, 1e5, 1e9, -50])
    chances, waits_s = schedule.probability(times_s), schedule.expected_wait(times_s)
    opening, arrival_s = schedule.next_opening(now_s), schedule.best_arrival(now_s)
    assert ((chances >= 0) & (chances <= 1)).all()
    assert ((waits_s >= 0) & (waits_s <= LONGEST_WAIT_S)).all()
    assert (opening is None) == (arrival_s is None)
    if opening:
        assert now_s <= opening.low_s <= opening.time_s <= opening.high_s
        assert now_s <= arrival_s < np.inf
    assert all(1 < period_s < 1e6 for period_s in schedule.periods)
    return chances.tolist(), waits_s.tolist(), opening, arrival_s, schedule.periods


@for_all(SEEDS, st.floats(0, 3), examples=40)
def every_answer_agrees_with_the_probability(seed: int, cycles_ahead: float) -> None:
    schedule, period_s, now_s = _watched(seed)
    from_s = now_s + cycles_ahead * period_s
    times_s = from_s + np.linspace(0, 2, 400) * period_s
    chances, wait_s = schedule.probability(times_s), schedule.expected_wait(from_s)
    # Nobody is still waiting at a time when the door is open; anybody who finds it shut waits.
    waiting = np.minimum.accumulate(1 - chances)
    assert (wait_s > 0) == (chances[0] < 0.98)
    if waiting[-1] < 0.02:
        assert wait_s <= 2 * period_s * (waiting.mean() + 0.02)
    opening = schedule.next_opening(from_s)
    risen = np.maximum.accumulate(chances - np.minimum.accumulate(chances))
    for time_s, chance in zip(opening or [np.inf] * 3, (0.5, 0.05, 0.95), strict=True):
        assert (risen[times_s < time_s - period_s / 50] <= chance + _SLACK).all()
    if opening:
        assert schedule.expected_wait(schedule.best_arrival(from_s)) <= wait_s


GAPS = st.sampled_from([0, 1e-6, 0.2, 1, 7, 60, 3600, 1e5, 1e9, -0.1, -3600, -1e9])


@for_all(
    seed=st.none() | SEEDS,
    bursts=st.lists(
        st.tuples(GAPS, st.integers(1, 90), st.integers(1, 9), st.booleans()),
        min_size=1,
        max_size=8,
    ),
    frozen=st.booleans(),
    examples=20,
)
def any_observations_leave_sound_answers_and_a_copy_that_carries_on(
    seed: int | None, bursts: list[tuple[float, int, int, bool]], frozen: bool
) -> None:
    schedule = Schedule() if seed is None else _watched(seed)[0]
    now_s, schedule.frozen = schedule.block["last_s"], frozen
    for gap_s, count, run, holds in bursts:
        loaded = Schedule.from_knowledge({}, knowledge_of(schedule))
        for k in range(count):
            now_s += gap_s if abs(gap_s) < 1e9 or k == 0 else 3
            for each in (schedule, loaded):
                each.observe(now_s, k // run % 2 == 1, holds=holds)
            if k % 7 == 0:
                schedule.probability(now_s)  # Being asked must change nothing.
        assert answers(loaded, now_s) == answers(schedule, now_s)
