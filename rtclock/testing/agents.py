"""The agents and their parts, beside their references after every step."""

import math
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from rtclock.models.agents.cue_agent import CueAgent
from rtclock.models.agents.cue_kernel import cue_abort, cue_end, cue_start, cue_step
from rtclock.models.agents.discrimination_task import DiscriminationTask, draw_trial, judge
from rtclock.models.agents.microstimuli import Microstimuli
from rtclock.models.agents.td_learner import TDLearner
from rtclock.models.agents.timing_agent import State, TimingAgent
from rtclock.models.learner import read_knowledge
from rtclock.reference import td as reference
from rtclock.reference.microstimuli import microstimuli
from rtclock.reference.td import QLearning
from rtclock.testing.properties import SEEDS, for_all
from rtclock.testing.splitmix import draws_of


@for_all(
    cues=st.integers(1, 4),
    count=st.one_of(st.integers(1, 60), st.just(500)),
    spacings=st.one_of(st.floats(0.151, 10), st.just(900.0)),
    decay=st.one_of(st.floats(0, 1), st.floats(0.9, 1)),
    shape=st.fixed_dictionaries(
        {"unit_norm": st.booleans(), "ramps": st.booleans(), "bias": st.sampled_from([0.0, 0.6])}
    ),
    events=st.lists(
        st.tuples(
            st.sets(st.integers(0, 3)),
            st.sampled_from([1, 1, 1, 2, 17, 10**12]),
            st.none() | st.floats(0, 200),
        ),
        min_size=5,
        max_size=30,
    ),
)
def microstimuli_match_the_equations(
    cues: int, count: int, spacings: float, decay: float, shape: dict[str, Any], events: list[Any]
) -> None:
    stimuli = Microstimuli(cues, count, spacings / count, decay, **shape)
    ages: list[float | None] = [None] * cues
    for onsets, elapsed, perceived in events:
        features = stimuli.step([cue for cue in onsets if cue < cues], elapsed)
        ages = [age if age is None else age + elapsed for age in ages]
        ages = [0 if cue in onsets else age for cue, age in enumerate(ages)]
        if perceived is not None:
            stimuli.deploy(0, perceived)
            ages[0], features = perceived, stimuli.features
        expected = microstimuli(ages, count, spacings / count, decay, **shape)
        np.testing.assert_allclose(features, expected, rtol=1e-9, atol=1e-11)


fractions = st.one_of(st.floats(0, 1), st.sampled_from([0.0, 0.95, 1.0]))
RULE: dict[str, Any] = {
    "learning_rate": st.floats(0, 0.2),
    "discount": fractions,
    "trace_decay": fractions,
    "exploration": st.sampled_from([0.0, 0.05, 1.0]),
    "exploration_decay": fractions,
    "normalised": st.booleans(),
}
AGENT_RULE = RULE | {
    "first_rate": st.floats(0, 0.5),
    "patience": st.sampled_from([0.0, 0.3, 0.99]),
    "printed_order": st.booleans(),
}
AGENT_FEATURES: dict[str, Any] = {
    "microstimuli": st.integers(2, 20),
    "width": st.floats(0.08, 0.5),
    "decay": st.floats(0.8, 1),
    "optimism": st.sampled_from([0.0, 0.6]),
    "ramps": st.booleans(),
    "weights_per_state": st.booleans(),
}


def twin(ours: Any, rule: dict[str, Any]) -> QLearning:
    weights = np.array(ours.weights, ndmin=3)
    return QLearning(weights, partial(next, draws_of(ours.block)), **rule)


def assert_alike(ours: Any, theirs: Any) -> None:
    tolerance = 1e-9 * max(1, abs(theirs.weights).max())
    for name in ("weights", "q_values", "td_error", "exploration"):
        assert np.abs(getattr(ours, name) - getattr(theirs, name)).max() < tolerance, name


def some_actions(rng: np.random.Generator, actions: int) -> Any:
    if rng.random() < 0.7:
        return None
    return rng.choice(min(actions, 63), rng.integers(1, min(actions, 63) + 1), replace=False)


def maybe_finish(rng: np.random.Generator, ours: Any, theirs: Any, chance: float) -> bool:
    """Sometimes freezes, thaws, ends or aborts. True if the episode is over."""
    if rng.random() < 0.05:
        ours.frozen = theirs.frozen = rng.random() < 0.3
    if rng.random() >= chance:
        return False
    finish, *reward = ("abort",) if rng.random() < 0.3 else ("end", rng.normal())
    for each in (ours, theirs):
        getattr(each, finish)(*reward)
    assert_alike(ours, theirs)
    return True


@for_all(
    features=st.one_of(st.integers(1, 20), st.just(100)),
    actions=st.sampled_from([1, 2, 3, 4, 7, 70]),
    rule=st.fixed_dictionaries(RULE),
    ending=st.sampled_from([0.0, 0.05, 0.5]),
    seed=SEEDS,
)
def the_td_learner_matches_the_reference(
    features: int, actions: int, rule: dict[str, Any], ending: float, seed: int
) -> None:
    rng, ours = np.random.default_rng(seed), TDLearner(features, actions, seed=seed, **rule)
    ours.weights = rng.normal(size=(actions, features))
    theirs, starting = twin(ours, rule), True
    for _ in range(150):
        x = rng.normal(size=features) / np.sqrt(features) * (rng.random() < 0.9)
        reward, allowed = rng.normal(), some_actions(rng, actions)
        action = ours.start(x, allowed) if starting else ours.step(reward, x, allowed)
        assert action == theirs.step(reward, 0, x, range(actions) if allowed is None else allowed)
        assert_alike(ours, theirs)
        starting = maybe_finish(rng, ours, theirs, ending)


@for_all(
    rule=st.fixed_dictionaries(AGENT_RULE),
    shape=st.fixed_dictionaries(AGENT_FEATURES),
    seed=SEEDS,
)
def the_timing_agent_matches_the_reference(
    rule: dict[str, Any], shape: dict[str, Any], seed: int
) -> None:
    rng, ours = np.random.default_rng(seed), TimingAgent(seed, **rule, **shape)
    features = partial(
        microstimuli,
        count=shape["microstimuli"],
        width=shape["width"],
        decay=shape["decay"],
        unit_norm=rule["normalised"],
        ramps=shape["ramps"],
        bias=0.6 if shape["optimism"] else 0.0,
    )
    theirs, starting = reference.Agent(twin(ours, rule), features), True
    for _ in range(100):
        allowed = some_actions(rng, 4)
        listed = range(4) if allowed is None else allowed
        if starting:
            assert ours.start(allowed) == theirs.start(listed)
        else:
            reward, state = rng.normal(), State(rng.choice(3, p=[0.1, 0.45, 0.45]))
            second = state == State.TONE and theirs.ages[0] is not None
            perceived, elapsed = rng.uniform(0, 20) if second else None, rng.choice([1, 1, 1, 5])
            action = ours.step(reward, state, perceived, elapsed=elapsed, allowed=allowed)
            assert action == theirs.step(reward, state, perceived, elapsed, listed)
        assert_alike(ours, theirs.learner)
        starting = maybe_finish(rng, ours, theirs.learner, 0.15)


@for_all(
    intervals_s=st.lists(st.floats(0.01, 10), min_size=2, max_size=9, unique=True),
    probes_s=st.lists(st.floats(0.01, 10), max_size=3),
    probe_probability=st.floats(0.01, 1),
    reward_probability=fractions,
    seed=SEEDS,
)
def the_task_matches_the_reference(
    intervals_s: list[float],
    probes_s: list[float],
    probe_probability: float,
    reward_probability: float,
    seed: int,
) -> None:
    boundary_s = sorted(intervals_s)[(len(intervals_s) - 1) // 2]
    block = DiscriminationTask(
        tuple(intervals_s),
        boundary_s,
        reward_probability=reward_probability,
        probe_probability=probe_probability,
        probes_s=tuple(probes_s),
    ).build(seed)
    draw = partial(next, draws_of(block))
    for action in [0, 1, 2, 3] * 8:
        trial = draw_trial(block.bytes)
        assert trial == reference.draw_trial(intervals_s, probes_s, probe_probability, draw)
        expected = reference.judge(*trial, action, boundary_s, reward_probability, draw)
        assert judge(block.bytes, *trial, action) == expected


@for_all(
    wait=st.integers(20, 120),
    flips=st.floats(0, 15),
    unit=st.sampled_from([1.0, 1000.0]),
    seed=SEEDS,
    examples=10,
)
def the_cue_agent_learns_a_wait_beside_any_flicker(
    wait: int, flips: float, unit: float, seed: int
) -> None:
    rng, block, paid = np.random.default_rng(seed), CueAgent(2, 2, seed).block.bytes, []
    for _ in range(300):
        shown = ((rng.random(2 * wait) < flips / 2 / wait).cumsum() % 2 * 2).tolist()
        action, step = cue_start(block, shown[0] + 1), 0
        while not action and (step := step + 1) < 2 * wait:
            action = cue_step(block, 0.0, shown[step] + (step < 5), 1.0)
        paid.append(abs(step / wait - 1) < 0.15)
        cue_end(block, unit * paid[-1])
    assert np.mean(paid[-100:]) > 0.7


ANY_NUMBER = st.one_of(st.floats(), st.sampled_from([0.0, 1.0, math.nan]))
CALLS = st.one_of(
    st.tuples(st.just(cue_step), ANY_NUMBER, st.integers(0, 1), ANY_NUMBER),
    st.tuples(st.just(cue_start), st.integers(0, 1)),
    st.tuples(st.just(cue_end), ANY_NUMBER),
    st.tuples(st.just(cue_abort)),
)


@for_all(st.lists(CALLS, min_size=10, max_size=30))
def any_calls_leave_a_cue_agent_that_loads(calls: list[Any]) -> None:
    agent = CueAgent(1, 3, situations=4)
    for function, *arguments in calls * 10:
        assert function(agent.block.bytes, *arguments) in (None, 0, 1, 2)
    CueAgent.from_knowledge(agent.settings, read_knowledge(agent.block, agent.saved_fields()))
