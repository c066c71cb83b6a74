"""What the oscillator learners save, and what a new run takes over from it."""

from functools import partial

import numpy as np
import pytest

from rtclock import InputError, PeriodLearner, SbfAutomaton, SbfSinusoidal
from rtclock.models.learner import read_knowledge
from rtclock.models.sbf_automaton import draw_periods

EVERY_KIND = pytest.mark.parametrize(
    "make",
    [
        partial(PeriodLearner, 100),
        partial(PeriodLearner, 100, 8, min_gap=2, search_budget=20),
        partial(SbfAutomaton, range(40), rule="proportional"),
        partial(SbfSinusoidal, 20, memory_noise=0.1),
    ],
)


def drive(learner, period, steps, hold=1):
    """What it put out on each step. A reward waits `hold` steps, and is paid once."""
    outputs, collected = [], 0
    for now in range(1, steps + 1):
        outputs.append(learner.step())
        if isinstance(learner, SbfSinusoidal):
            if now % period == 0:
                learner.reinforce()
        elif outputs[-1]:
            rewarded = now % period < hold and now // period > collected
            collected = now // period if rewarded else collected
            learner.feedback(rewarded)
    return outputs


def knowledge_of(learner):
    return read_knowledge(learner.block, learner.saved_fields())


@EVERY_KIND
def test_a_copy_loaded_at_any_moment_carries_on_identically(make):
    learner = make()
    for period in np.random.default_rng(0).integers(5, 60, 30).tolist():
        loaded = type(learner).from_knowledge(learner.settings, knowledge_of(learner))
        assert drive(loaded, period, 333, hold=4) == drive(learner, period, 333, hold=4)


@pytest.mark.bounds
@EVERY_KIND
def test_whatever_a_file_holds_is_refused_or_runs_and_stays_finite(make):
    learner, random, refused = make(), np.random.default_rng(0), 0
    drive(learner, 30, 400, hold=8)
    saved = learner.saved_fields()
    for _ in range(600):
        knowledge = knowledge_of(learner)
        for name in random.choice(list(saved), random.integers(1, 4)):
            values = [*saved[name][:2], 0, 1, -1, 0.5, 1e-320, 1e6, 1e300, np.nan, np.inf]
            with np.errstate(all="ignore"):
                value = np.array(float(random.choice(values))).astype(knowledge[name].dtype)
            knowledge[name].flat[random.integers(knowledge[name].size)] = value
        try:
            loaded = type(learner).from_knowledge(learner.settings, knowledge)
        except InputError:
            refused += 1
            continue
        assert np.isfinite(drive(loaded, 30, 100, hold=8)).all()
        assert all(np.isfinite(value).all() for value in knowledge_of(loaded).values())
    assert 100 < refused < 580


@EVERY_KIND
def test_sizes_and_settings_are_not_taken_from_the_arrays(make):
    learner = make()
    fields = {name: np.full_like(value, 77) for name, value in learner.block.export().items()}
    loaded = type(learner).from_knowledge(learner.settings, fields | knowledge_of(learner))
    assert drive(loaded, 30, 300) == drive(learner, 30, 300)


def test_an_automatons_weights_must_add_up():
    learner = SbfAutomaton([1, 2, 3])
    with pytest.raises(InputError, match="add up to 3"):
        SbfAutomaton.from_knowledge(
            learner.settings, knowledge_of(learner) | {"weights": np.ones(3)}
        )


def trained_automaton(criterion):
    learner = SbfAutomaton(draw_periods(900, criterion))
    drive(learner, criterion, 200 * criterion, hold=criterion // 6)
    return learner


def test_an_automaton_at_the_same_rate_takes_the_weights_exactly():
    saved, new = trained_automaton(150), SbfAutomaton(draw_periods(900, 150), seed=1)
    new.carry_over(saved, 1)
    np.testing.assert_array_equal(new.weights, saved.weights)


@pytest.mark.parametrize("ratio", [0.2, 0.5, 2, 20])
def test_an_automaton_at_another_rate_weighs_the_same_times(ratio):
    saved, new = trained_automaton(150), SbfAutomaton(draw_periods(900, int(150 * ratio)))
    new.carry_over(saved, ratio)
    assert new.weights.sum() == pytest.approx(1)
    for limit in (17, 42, 77, 112):
        below = new.weights[new.periods <= (limit + 0.5) * ratio].sum()
        assert below == pytest.approx(saved.weights[saved.periods <= limit].sum(), abs=0.02)
    SbfAutomaton.from_knowledge(new.settings, knowledge_of(new))


def test_carrying_over_is_refused_where_knowledge_would_be_lost():
    short = SbfAutomaton([0, 1, 2])
    with pytest.raises(InputError, match="periods that this one lacks"):
        short.carry_over(trained_automaton(150), 1)
    short.carry_over(SbfAutomaton([500, 600]), 1)  # which knows nothing
    assert short.weights.tolist() == [1 / 3] * 3
    saved = PeriodLearner()
    drive(saved, 30, 200)
    with pytest.raises(InputError, match=r"0\.3 steps"):
        PeriodLearner().carry_over(saved, 0.01)
    with pytest.raises(InputError, match="run already"):
        saved.carry_over(PeriodLearner(), 1)
    with pytest.raises(InputError, match="SbfAutomaton"):
        PeriodLearner().carry_over(short, 1)


@pytest.mark.parametrize("ratio", [0.5, 1, 20])
def test_a_period_is_carried_over_in_the_new_steps_and_survives_another_save(ratio):
    saved, new = PeriodLearner(), PeriodLearner(50)
    drive(saved, 30, 200)
    new.carry_over(saved, ratio)
    assert PeriodLearner.from_knowledge(new.settings, knowledge_of(new)).period == 30 * ratio
