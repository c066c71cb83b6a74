"""The periodic learners and their task, beside their references after every step."""

from typing import Any

import numpy as np
from hypothesis import strategies as st

from rtclock.models.period_learner.learner import PeriodLearner
from rtclock.models.periodic.fixed_interval_task import (
    FixedIntervalTask,
    interval_advance,
    interval_collect,
)
from rtclock.models.sbf_automaton import SbfAutomaton
from rtclock.models.sbf_sinusoidal import SbfSinusoidal
from rtclock.reference import sbf
from rtclock.reference.period_learner import CountingLearner
from rtclock.testing.properties import SEEDS, assert_close, for_all
from rtclock.testing.splitmix import draws_of

SHARES = st.sampled_from([0.0, 0.3, 1.0])


@for_all(
    period=st.integers(1, 20) | st.floats(1, 20),
    hold=st.integers(0, 30),
    chances=st.fixed_dictionaries(
        {"reward_probability": SHARES, "probe_probability": SHARES, "jitter": st.floats(0, 0.45)}
    ),
    seed=SEEDS,
)
def the_task_matches_the_reference(
    period: float, hold: int, chances: dict[str, Any], seed: int
) -> None:
    world = FixedIntervalTask(period, hold, **chances).build(1, seed)
    random, now, collected = np.random.default_rng(seed), 0, set()
    jumps = random.choice([1, 1, 1, 2, 40], 100).tolist()
    rewards = sbf.reward_steps(period, draws_of(world), sum(jumps), **chances)
    for elapsed in jumps:
        now += elapsed
        interval_advance(world.bytes, elapsed)
        come = [step for step in rewards if step <= now]
        if random.random() < 0.5:
            waits = bool(come) and now - come[-1] < max(hold, 1) and len(come) not in collected
            assert interval_collect(world.bytes) == waits
            collected |= {len(come)} if waits else set()
        assert (world["offered"], world["collected"]) == (len(come), len(collected))


@for_all(
    count=st.integers(1, 300) | st.just(15_000),
    step_s=st.sampled_from([0.001, 0.02]),
    low_hz=st.floats(0, 10),
    learning_rate=st.floats(0, 1),
    events=st.lists(st.sampled_from([1, 1, 1, 2, 1022, 10**6, "reset", "reward"]), max_size=40),
)
def the_sinusoidal_model_matches_the_reference(
    count: int, step_s: float, low_hz: float, learning_rate: float, events: list[Any]
) -> None:
    model = SbfSinusoidal(count, step_s, low_hz=low_hz, learning_rate=learning_rate)
    frequencies_hz, now = np.linspace(low_hz, 13, count), 0
    remembered_s: list[float] = []
    events = [3, "reward", *events, 1]
    for event in events:
        if event == "reset":
            model.reset()
            now = 0
        elif event == "reward":
            model.reinforce()
            remembered_s.append(now * step_s)
        else:
            now += event
            weights = sbf.sinusoidal_weights(frequencies_hz, remembered_s, learning_rate)
            exact = sbf.sinusoidal_output(frequencies_hz, weights, now * step_s)
            assert_close(model.step(event), exact, within=2e-6)


RATES = st.sampled_from([0.0, 1.0]) | st.floats(0.01, 0.99)
RULES = st.sampled_from(["uniform", "proportional"])


@for_all(
    periods=st.lists(st.integers(0, 6) | st.integers(0, 2**40), min_size=1, max_size=80),
    rates=st.tuples(RATES, RATES),
    rule=RULES,
    min_gap=st.integers(1, 4),
    seed=SEEDS,
)
def the_automaton_matches_the_reference(
    periods: list[Any], rates: tuple[float, float], rule: Any, min_gap: int, seed: int
) -> None:
    learner = SbfAutomaton(
        periods, seed, reward_rate=rates[1], punishment_rate=rates[0], rule=rule, min_gap=min_gap
    )
    draws, random = draws_of(learner.block), np.random.default_rng(seed)
    weights, now, last = np.full(len(periods), 1 / len(periods)), 0, -min_gap
    waiting: list[int] = []
    for elapsed in random.choice([1, 2, 7, 2**40], 100, p=[0.8, 0.1, 0.08, 0.02]):
        now += int(elapsed)
        acts = sbf.acts(periods, weights, now, next(draws)) and now - last >= min_gap
        assert learner.step(elapsed) == acts
        assert_close(learner.probability, sbf.action_probability(periods, weights, now))
        if acts:
            last, waiting = now, [*waiting, now]
        if waiting and random.random() < 0.5:
            step, rewarded = waiting.pop(random.integers(len(waiting))), random.random() < 0.5
            learner.feedback(rewarded, now - step)
            weights = sbf.updated_weights(periods, weights, step, rewarded, rates[rewarded], rule)
        np.testing.assert_allclose(learner.weights, weights, rtol=1e-9, atol=1e-15)


@for_all(
    periods=st.lists(st.integers(1, 60) | st.floats(1, 60), min_size=2, max_size=2),
    hold=st.sampled_from([1, 1, 3, 10, 100]),
    hold_given=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "min_gap": st.sampled_from([1, 1, 2, 6]),
            "max_delay": st.sampled_from([0, 3, 80]),
            "search_budget": st.none() | st.integers(1, 100),
        }
    ),
    jitter=st.sampled_from([0, 0.03, 0.3]),
    omitted=st.sampled_from([0, 0.3]),
    pays_again=st.booleans(),
    mishaps=st.sampled_from([0, 0.05]),
    seed=SEEDS,
    examples=100,
    also={  # A search begins while a window's failures are still on their way.
        "periods": [10, 12.0],
        "hold": 3,
        "hold_given": False,
        "options": {"min_gap": 2, "max_delay": 80, "search_budget": None},
        "jitter": 0,
        "omitted": 0,
        "pays_again": False,
        "mishaps": 0,
        "seed": 0,
    },
)
def the_period_learner_acts_as_a_tick_counter(
    periods: list[Any],
    hold: int,
    hold_given: bool,
    options: dict[str, Any],
    jitter: float,
    omitted: float,
    pays_again: bool,
    mishaps: float,
    seed: int,
) -> None:
    """Mishaps are skipped steps, lost outcomes and false rewards. Half of the runs restart."""
    arguments = (60, hold if hold_given else None)
    learner, counter = PeriodLearner(*arguments, **options), CountingLearner(*arguments, **options)
    world = FixedIntervalTask(periods[0], hold, 1 - omitted, jitter).build(1, seed)
    random, last, paid_until = np.random.default_rng(seed), -np.inf, 0
    waiting: list[tuple[float, int, bool]] = []
    for index, (skip, loss, false, delay) in enumerate(random.random((2500, 4)).tolist()):
        if index == 1000 and seed % 2:
            saved, ratio = (learner, counter), seed % 3 + 1
            waiting, last, paid_until = [], -np.inf, 0
            learner = PeriodLearner(*arguments, **options)
            counter = CountingLearner(*arguments, **options)
            learner.carry_over(saved[0], ratio)
            counter.carry_over(saved[1], ratio)
        if index == 1500:
            world["period"] = periods[1]
        elapsed = int(random.choice([2, 5, 1000])) if skip < mishaps / 4 else 1
        interval_advance(world.bytes, elapsed)
        acts, now = counter.step(elapsed), counter.now
        assert learner.step(elapsed) == acts
        if acts:
            assert now - last >= options["min_gap"]
            last, rewarded = now, interval_collect(world.bytes) or false < mishaps / 10
            paid_until = now + hold if rewarded and pays_again else paid_until
            rewarded = rewarded or now < paid_until
            if loss >= mishaps:
                waiting = sorted([*waiting, (now + delay * options["max_delay"], now, rewarded)])
        while waiting and waiting[0][0] <= now:
            _, step, rewarded = waiting.pop(0)
            learner.feedback(rewarded, now - step)
            counter.feedback(rewarded, step)
        assert abs((learner.period or 0) - counter.period) < 1e-9
    if counter.period and not counter.resuming:
        np.testing.assert_allclose(learner.weights, counter.period / learner.periods % 1)
        since = counter.now - counter.origin
        np.testing.assert_allclose(learner.phases, since / learner.periods % 1)
