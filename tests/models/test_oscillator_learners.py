"""The oscillator learners as a user meets them."""

from functools import partial

import numpy as np
import pytest

from rtclock import FixedIntervalTask, InputError, PeriodLearner, SbfAutomaton, SbfSinusoidal
from rtclock.experiments.fixed_interval_targets import play
from rtclock.models.periodic.fixed_interval_task import interval_advance, interval_collect
from rtclock.models.sbf_automaton import draw_periods

BOTH = pytest.mark.parametrize(
    "make", [partial(SbfAutomaton, [0, 1, 5, 7, 25]), partial(PeriodLearner, 100)]
)


def drive(learner, period, steps):
    """The steps at which it acts, with rewards at the multiples of `period`."""
    actions = []
    for _ in range(steps):
        if learner.step():
            actions.append(learner.now)
            learner.feedback(learner.now % period == 0)
    return actions


def exact(period):
    return FixedIntervalTask(period, 0).build(1, 0)


@pytest.mark.parametrize("period", [2, 3, 7, 1009, 9973, 20_000])
def test_any_period_is_learned_in_three_intervals(period):
    learner = PeriodLearner(20_000)
    run = play(learner, exact(period), 103)
    assert learner.period == period
    assert run.recall == 1
    assert run[3:].actions <= 1.2


@pytest.mark.parametrize(
    ("later", "intervals"), [(1200, 10), (900, 10), (400, 10), (300, 21), (200, 200)]
)
def test_periods_in_a_simple_ratio_to_the_old_are_found(later, intervals):
    learner, world = PeriodLearner(), exact(600)
    play(learner, world, 99)
    world["period"] = later
    play(learner, world, 1 + intervals)
    assert learner.period == later


@pytest.mark.parametrize("before", [10, 20, 50])
def test_an_early_change_to_two_thirds_is_found_though_half_the_windows_still_pay(before):
    learner, world = PeriodLearner(), exact(600)
    play(learner, world, before)
    world["period"] = 400
    play(learner, world, 1 + 10)
    assert learner.period == 400


def test_a_reward_on_every_step_is_collected_on_every_step():
    assert play(PeriodLearner(20), exact(1), 100).recall == 1


@pytest.mark.parametrize("hold", [2, 10, 40])
@pytest.mark.parametrize("given", [False, True])
def test_a_reward_that_pays_throughout_its_hold_counts_once(hold, given):
    learner = PeriodLearner(1000, hold if given else None)
    actions, paid = 0, set()
    for now in range(1, 200 * 211):
        if learner.step():
            rewarded = now >= 211 and now % 211 < hold
            learner.feedback(rewarded)
            actions += now > 20 * 211
            paid |= {now // 211} if rewarded else set()
    assert learner.period == pytest.approx(211, rel=0.05)
    assert len(paid) >= 197
    assert actions <= 180 * (3 if given else 1.2)


@pytest.mark.parametrize("period", [304, 341, 345, 350, 415, 520])
def test_a_period_of_a_few_gaps_is_followed_without_knowing_the_hold(period):
    world = FixedIntervalTask(period, 105).build(1, 0)
    assert play(PeriodLearner(min_gap=100), world, 200)[100:].recall > 0.97


def test_a_period_that_is_not_a_whole_number_of_steps_is_followed():
    steady = play(PeriodLearner(), exact(1000.3), 200)[50:]
    assert steady.recall > 0.99
    assert steady.actions < 4


@pytest.mark.parametrize(
    ("hold_s", "given", "least_recall"), [(0.5, True, 0.98), (0.5, False, 0.98), (0.1, True, 0.7)]
)
def test_it_is_frugal_with_a_gap_late_outcomes_and_skipped_steps(hold_s, given, least_recall):
    """With a hold of 0.1 s, acting as often as the gap allows would collect only 42%."""
    task, random = FixedIntervalTask(3.07, hold_s), np.random.default_rng(0)
    hold = task.hold_steps(0.02) if given else None
    learner = PeriodLearner(3000, hold, min_gap=12, max_delay=12, search_budget=300)
    world, waiting, actions, rewards = task.build(0.02, 0), [], [], []
    for elapsed in random.choice([1, 2], 25_000, p=[0.99, 0.01]).tolist():
        interval_advance(world.bytes, elapsed)
        if learner.step(elapsed):
            actions.append(learner.now)
            rewards.append(interval_collect(world.bytes))
            waiting.append((learner.now + random.integers(1, 11), learner.now, rewards[-1]))
        if waiting and waiting[0][0] <= learner.now:
            _, step, rewarded = waiting.pop(0)
            learner.feedback(rewarded, learner.now - step)
    last_hundred = np.array(actions) > learner.now - 100 * 153.5
    assert np.diff(actions).min() >= 12
    assert np.sum(rewards, where=last_hundred) >= 100 * least_recall
    assert last_hundred.sum() <= 230


def test_a_bound_and_a_hold_need_not_be_whole_numbers():
    assert PeriodLearner(1.5 * 1009, 0.05 * 1009).settings == PeriodLearner(1514, 50).settings


def test_outcomes_that_never_come_are_not_misses():
    learner = PeriodLearner(100)
    drive(learner, 50, 1000)
    for _ in range(5000):
        learner.step()
    assert learner.period == 50
    drive(learner, 10**6, 300)
    assert learner.period is None


def test_a_search_past_its_budget_slows_down_but_never_gives_up():
    learner = PeriodLearner(100, search_budget=200)
    actions = np.array(drive(learner, 10**6, 10_200))
    assert actions[199] == 200
    assert np.diff(actions[199:]).min() >= 5
    assert 900 < (actions > 200).sum() < 1100
    drive(learner, 97, 10_000)
    assert learner.period == 97


@BOTH
def test_a_loaded_learner_carries_on_identically(make, tmp_path):
    learner = make()
    drive(learner, 50, 480)
    learner.save(tmp_path / "learner")
    assert drive(type(learner).load(tmp_path / "learner"), 35, 900) == drive(learner, 35, 900)


@BOTH
def test_a_frozen_learner_acts_but_does_not_learn(make):
    learner = make()
    drive(learner, 50, 500)
    learner.frozen, weights = True, learner.weights
    assert drive(learner, 35, 2000)
    np.testing.assert_array_equal(learner.weights, weights)
    learner.frozen = False
    drive(learner, 35, 2000)
    assert (learner.weights != weights).any()


@BOTH
def test_misuse_is_refused_and_changes_nothing(make):
    learner = make()

    def refused(match, call, *arguments):
        before = learner.block.bytes.tobytes()
        with pytest.raises(InputError, match=match):
            call(*arguments)
        assert learner.block.bytes.tobytes() == before

    refused("No action", learner.feedback, True)
    refused("elapsed", learner.step, 0)
    refused("elapsed", learner.step, 1.5)
    while not learner.step():
        pass
    refused("rewarded", learner.feedback, np.nan)
    refused("rewarded", learner.feedback, "no")
    refused("No action", learner.feedback, True, 10**6)
    learner.feedback(False)
    refused("No action", learner.feedback, False)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        *((partial(SbfAutomaton, p), "periods") for p in ([], [[1]], [-1], [1.5], [np.nan], "ab")),
        (partial(SbfAutomaton, [1], rule="other"), "rule"),
        (partial(SbfAutomaton, [1], reward_rate=2), "reward_rate"),
        (partial(PeriodLearner, 0), "max_period"),
        (partial(PeriodLearner, hold=0), "hold"),
        (partial(PeriodLearner, min_gap=0), "min_gap"),
        (partial(SbfSinusoidal, 0), "count"),
        (partial(SbfSinusoidal, step_s=0.1), "step_s"),
        (partial(SbfSinusoidal, high_hz=5), "high_hz"),
    ],
)
def test_impossible_parameters_are_refused_by_name(make, name):
    with pytest.raises(InputError, match=name):
        make()


def test_the_papers_periods_are_distinct_and_short_of_the_criterion():
    assert draw_periods(901, 1000).tolist() == list(range(901))


def test_the_sinusoidal_model_saves_its_noise_too_and_freezes(tmp_path):
    model = SbfSinusoidal(200, memory_noise=0.1)
    model.step(2000)
    model.reinforce()
    model.save(tmp_path / "model")
    loaded, frozen = SbfSinusoidal.load(tmp_path / "model"), SbfSinusoidal.load(tmp_path / "model")
    frozen.frozen, weights = True, model.weights
    for each in (model, loaded, frozen):
        each.reinforce()
    np.testing.assert_array_equal(loaded.run(50), model.run(50))
    np.testing.assert_array_equal(frozen.weights, weights)
    assert (model.weights != weights).any()
