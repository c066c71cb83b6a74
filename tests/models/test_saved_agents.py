"""What the TD learners save, and what a damaged file can do to them."""

import copy
import pickle

import numpy as np
import pytest

from rtclock import InputError, Microstimuli, OULikelihood, State, TDLearner, TimingAgent
from rtclock.models.agents.cue_agent import CueAgent
from rtclock.models.learner import read_knowledge

pytestmark = pytest.mark.bounds

ODD_VALUES = [np.nan, np.inf, -np.inf, 1e300, 1e49, -1e49, 1e6, 4, 1, 0.5, 1e-320, 0, -0.5, -1]


def td_step(learner, rng):
    x = rng.normal(size=3) / 2
    return learner.step(rng.normal(), x) if learner.block["in_episode"] else learner.start(x)


def timing_step(agent, rng):
    if not agent.block["in_episode"]:
        return agent.start()
    heard = agent.block.children["stimuli"]["heights"][0] >= 0
    state = State(rng.choice(3, p=[0.1, 0.4, 0.5]))
    return agent.step(rng.normal(), state, 3.5 if heard and state == State.TONE else None)


def cue_step(agent, rng):
    cues = [rng.random() < 0.2]
    return agent.step(rng.random(), cues, 3.5) if agent.block["in_trial"] else agent.start(cues)


LEARNERS = {
    "cue": (lambda: CueAgent(1, 3, situations=40), cue_step),
    "td": (lambda: TDLearner(3, 2, exploration_decay=0.99), td_step),
    "default": (TimingAgent, timing_step),
    "paper": (lambda: TimingAgent(method="paper"), timing_step),
}


@pytest.fixture(params=LEARNERS)
def learner_and_play(request):
    """A learner in the middle of an episode, and a way to carry on."""
    make, step = LEARNERS[request.param]

    def play(learner, steps):
        rng, seen = np.random.default_rng(steps), []
        for index in range(steps):
            seen += [step(learner, rng), *learner.q_values, learner.td_error]
            if index % 7 == 3:
                learner.end(rng.normal()) if index > 3 else learner.abort()
        return seen

    learner = make()
    play(learner, 100)
    assert learner.block["in_trial" if request.param == "cue" else "in_episode"]
    return learner, play


def knowledge_of(learner):
    return read_knowledge(learner.block, learner.saved_fields())


def test_a_copy_loaded_in_mid_episode_carries_on_identically(learner_and_play, tmp_path):
    learner, play = learner_and_play
    learner.save(tmp_path / "learner.npz")
    loaded = type(learner).load(tmp_path / "learner.npz")
    assert np.array_equal(getattr(loaded, "features", 0), getattr(learner, "features", 0))
    copied = copy.deepcopy(learner)
    assert play(loaded, 60) == play(copied, 60) == play(learner, 60)


def test_sizes_and_settings_are_never_loaded():
    agent = TimingAgent()
    knowledge = agent.block.export() | {
        "stimuli.count": np.array(10**6),
        "discount": np.array(np.nan),
    }
    loaded = TimingAgent.from_knowledge(agent.settings, knowledge)
    assert (loaded.block.children["stimuli"]["count"], loaded.block["discount"]) == (16, 0.98)


def test_any_saved_value_is_refused_or_harmless(learner_and_play):
    learner, play = learner_and_play
    refused = 0
    for name, field in knowledge_of(learner).items():
        for value in ODD_VALUES:
            with np.errstate(invalid="ignore", over="ignore"):
                odd = np.full(field.shape, value).astype(field.dtype)
            try:
                loaded = learner.from_knowledge(
                    learner.settings, knowledge_of(learner) | {name: odd}
                )
            except InputError:
                refused += 1
                continue
            assert np.isfinite(getattr(loaded, "weights", 0)).all(), (name, value)
            assert np.isfinite(play(loaded, 5)).all(), (name, value)
    assert refused > 50


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies_of_stimuli_and_likelihoods_are_independent(twin_of):
    stimuli, likelihood = Microstimuli(2), OULikelihood(5, 0.5, 0.3, [1.0, 2.0])
    samples = np.random.default_rng(0).normal(size=(6, 5))
    stimuli.step([1])
    likelihood.update(samples[0])

    def carry_on(stimuli, likelihood):
        for sample in samples[1:]:
            likelihood.update(sample)
        return [*stimuli.step([0], elapsed=3), *likelihood.log_likelihood()]

    twins = [twin_of((stimuli, likelihood)) for _ in range(8)]
    expected = carry_on(stimuli, likelihood)
    assert all(carry_on(*twin) == expected for twin in twins)
