import copy
import pickle

import msgspec
import numpy as np
import pytest

from rtclock import (
    Action,
    DiscriminationTask,
    InputError,
    Microstimuli,
    State,
    TDLearner,
    TimingAgent,
)
from rtclock.experiments.learning_speed import episodes_to_criterion

ANSWERS = [Action.SHORT, Action.LONG]


def answer(agent, steps, perceived, guided=False):
    """The action at the second tone, or None if the agent went wrong before it."""
    start, wait, answers = ([Action.START], [Action.WAIT], ANSWERS) if guided else [None] * 3
    if agent.start(start) != Action.START:
        return None
    for state in [State.TONE, *[State.INTERVAL] * steps]:
        if agent.step(0, state, allowed=wait) != Action.WAIT:
            return None
    return agent.step(0, State.TONE, perceived_steps=perceived, allowed=answers)


def train(agent, episodes, seed=0, length=8, guided=False, wrong=0.0, paid=1.0):
    rng, correct = np.random.default_rng(seed), []
    for steps in rng.integers(1, length + 1, episodes).tolist():
        action = answer(agent, steps, steps * rng.normal(1, 0.15), guided)
        correct.append(action == ANSWERS[steps > length // 2])
        agent.end(float(rng.random() < paid) if correct[-1] else wrong)
    return np.array(correct)


@pytest.fixture
def trained():
    agent = TimingAgent()
    train(agent, 200)
    return agent


@pytest.mark.parametrize(
    ("options", "median"),
    [({}, 75), ({"wrong": -1.0}, 75), ({"guided": True}, 55), ({"guided": True, "length": 20}, 55)],
)
def test_it_learns_quickly_on_every_seed(options, median):
    runs = [train(TimingAgent(seed), 150, seed, **options) for seed in range(20)]
    episodes = [episodes_to_criterion(correct) for correct in runs]
    assert np.median(episodes) <= median
    assert max(episodes) <= 150


def test_it_learns_from_partial_reward():
    assert all(train(TimingAgent(s), 600, s, paid=0.5)[300:].mean() > 0.85 for s in range(5))


def test_durations_beyond_those_in_training_get_the_nearer_answer(trained):
    trained.frozen = True
    for perceived in (0.0, 0.5, 10, 14, 20, 50, 1e9):
        assert answer(trained, 1, perceived) == ANSWERS[perceived > 4]
        trained.abort()


def test_the_second_tone_may_follow_the_first_at_once(trained):
    assert answer(trained, 0, 0.4) == Action.SHORT


@pytest.mark.parametrize("method", ["default", "paper"])
def test_an_aborted_episode_leaves_nothing_learned(method):
    agent = TimingAgent(method=method)
    train(agent, 30)
    before = agent.weights, agent.exploration
    answer(agent, 6, 6.0, guided=True)
    assert (agent.weights != before[0]).any()
    agent.abort()
    np.testing.assert_array_equal(agent.weights, before[0])
    assert agent.exploration == before[1]


def test_a_frozen_agent_answers_but_does_not_learn(trained):
    trained.frozen, before = True, trained.weights
    assert train(trained, 100, seed=1).mean() > 0.85
    np.testing.assert_array_equal(trained.weights, before)


def test_saved_copied_and_pickled_agents_carry_on_identically(tmp_path):
    agent = TimingAgent(np.int64(3), exploration=np.float32(0.1), trace_decay=0.5)
    train(agent, 40)
    answer(agent, 3, 3.0, guided=True)
    agent.save(tmp_path / "agent")
    others = [TimingAgent.load(tmp_path / "agent"), copy.deepcopy(agent)]
    others.append(pickle.loads(pickle.dumps(agent)))
    for each in (agent, *others):
        each.end(1)
        train(each, 40)
        np.testing.assert_array_equal(each.weights, agent.weights)
    with pytest.raises(InputError, match="timing agent"):
        TDLearner.load(tmp_path / "agent")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda a: a.start(), "under way"),
        (lambda a: a.step(np.nan, State.INTERVAL), "reward"),
        (lambda a: a.step(0, 7), "state"),
        (lambda a: a.step(0, Action.WAIT), "state"),
        (lambda a: a.step(0, State.TONE), "needs perceived_steps"),
        (lambda a: a.step(0, State.TONE, np.nan), "finite"),
        (lambda a: a.step(0, State.TONE, -1), "at least 0"),
        (lambda a: a.step(0, State.INTERVAL, 2.0), "second"),
        (lambda a: a.step(0, State.INTERVAL, elapsed=0), "elapsed"),
        (lambda a: a.step(0, State.INTERVAL, allowed=[]), "at least one"),
        (lambda a: a.end("1"), "reward"),
        (lambda a: TimingAgent().step(0, State.TONE), "start"),
        (lambda a: TimingAgent().end(1), "start"),
        (lambda a: TimingAgent(gamma=0.9), "gamma.*discount"),
        (lambda a: TimingAgent(discount=1.1), "discount"),
        (lambda a: TimingAgent(method="best"), "paper"),
        (lambda a: TimingAgent(-1), "seed"),
    ],
)
def test_mistakes_are_named_and_change_nothing(call, words):
    agent = TimingAgent()
    agent.start()
    agent.step(0, State.TONE)
    before = agent.block.bytes.copy()
    with pytest.raises(InputError, match=words):
        call(agent)
    np.testing.assert_array_equal(agent.block.bytes, before)


def test_the_building_blocks_learn_a_task_of_ones_own():
    """Of three cues, each asks for its own action after five steps."""
    stimuli, rng = Microstimuli(3, 10, decay=0.9), np.random.default_rng(0)
    learner, correct = TDLearner(stimuli.size, 4, learning_rate=0.3), []
    for cue in rng.integers(3, size=600):
        stimuli.reset()
        learner.start(stimuli.step([cue]), allowed=[3])
        for _ in range(4):
            learner.step(0, stimuli.step(), allowed=[3])
        correct.append(learner.step(0, stimuli.step()) == cue)
        learner.end(correct[-1])
    assert np.mean(correct[-200:]) > 0.85


@pytest.mark.parametrize("features", [[1, 2], [1, np.inf, 0], "abc", [[1, 2, 3]]])
def test_bad_features_are_refused_and_change_nothing(features):
    learner = TDLearner(3)
    learner.start([1, 0, 0])
    before = learner.block.bytes.copy()
    with pytest.raises(InputError, match="features"):
        learner.step(1, features)
    np.testing.assert_array_equal(learner.block.bytes, before)


@pytest.mark.parametrize("steps", [0, 5000])
def test_divergence_is_reported(steps):
    learner = TDLearner(1, learning_rate=1, discount=0)

    def overdo():
        for _ in range(5000):
            learner.start([10])
            for _ in range(steps):
                learner.step(1, [10])
            learner.end(1)

    with pytest.raises(InputError, match="lower learning_rate"):
        overdo()


@pytest.mark.parametrize(
    "settings",
    [
        {"intervals_s": []},
        {"intervals_s": [1, -2]},
        {"boundary_s": 3.0},
        {"step_s": 0},
        {"reward_probability": 2},
        {"probes_s": [1.6]},
    ],
)
def test_an_impossible_task_is_refused_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        DiscriminationTask(**settings)


def test_a_task_made_of_numpy_values_survives_json():
    task = DiscriminationTask(np.array([1, 2]), np.float32(1.5))
    assert msgspec.json.decode(msgspec.json.encode(task), type=DiscriminationTask) == task
