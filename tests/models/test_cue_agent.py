"""What the cue agent learns, on tasks of our own."""

import numpy as np
import pytest

from benchmarks import cue_tasks
from rtclock import InputError
from rtclock.models.agents.cue_agent import CueAgent

OFF, A, B = (0, 0), (1, 0), (0, 1)


def play(agent, stretches, wanted, opens, closes, *, step=1.0, miss=0.0, hit=1.0):
    """A trial that the first act ends. `stretches` are (cues, length). True if it was right."""
    ends = np.cumsum([length for _, length in stretches]).tolist()
    action, time, index = agent.start(stretches[0][0]), 0.0, 0
    while not action and time + step < ends[-1]:
        time += step
        index += time >= ends[index]
        action = agent.step(0.0, stretches[index][0], step)
    right = action == wanted and (not action or opens <= time <= closes)
    agent.end(0.0 if not action else hit if right else miss)
    return right


def wait(rng):
    return [(A, 3), (OFF, 100)], 1, 40, 45


def wait_from_the_onset(rng):
    return [(A, rng.integers(3, 30)), (OFF, 80)], 1, 40, 46


def scale(gain):
    def trial(rng):
        shown = rng.integers(12, 36)
        due = shown + 2 + gain * shown
        stretches = [(A, 2), (OFF, shown - 2), (B, 2), (OFF, 3 * gain * shown)]
        return stretches, 1, due - 0.15 * gain * shown - 3, due + 0.15 * gain * shown - 1

    return trial


def compare(rng):
    first, gap, second = rng.integers(5, 15, 3)
    end = first + gap + second
    return [(A, first), (OFF, gap), (B, second), (OFF, 4)], 1 + (first > second), end, end + 4


def a_time_for_each_cue(rng):
    cue, action, opens = ((A, 1, 15), (B, 2, 40))[rng.integers(2)]
    return [(cue, 3), (OFF, 60)], action, opens, opens * 1.2


def train(agent, task, trials, seed=0, **options):
    rng = np.random.default_rng(seed)
    return np.array([play(agent, *task(rng), **options) for _ in range(trials)])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("task", "actions", "trials"),
    [
        (wait, 2, 100),
        (wait_from_the_onset, 2, 150),
        (scale(1), 2, 200),
        (scale(2), 2, 200),
        (compare, 3, 300),
        (a_time_for_each_cue, 3, 250),
    ],
)
def test_it_learns_when_to_act(task, actions, trials, seed):
    assert train(CueAgent(2, actions, seed), task, trials, seed)[-40:].mean() >= 0.95


@pytest.mark.parametrize("options", [{"step": 0.3}, {"step": 2.5}, {"miss": -1.0}, {"miss": 0.1}])
def test_neither_the_step_nor_the_reward_for_a_miss_matters(options):
    assert train(CueAgent(2), wait, 90, **options)[-20:].all()


def test_it_stops_acting_after_a_cue_that_only_brings_punishment():
    def go_or_not(rng):
        return ([(A, 30)], 1, 10, 14) if rng.random() < 0.5 else ([(B, 30)], 0, 0, 0)

    assert train(CueAgent(2), go_or_not, 350, miss=-1.0)[-100:].mean() >= 0.95


@pytest.mark.parametrize(("opens", "trials"), [(47, 50), (12, 90)])
def test_it_relearns_a_time_that_moves(opens, trials):
    agent = CueAgent(2)
    train(agent, wait, 100)
    assert train(agent, lambda rng: (wait(rng)[0], 1, opens, opens * 1.15), trials)[-10:].all()


def test_a_first_trial_that_was_cut_short_does_not_limit_the_search():
    agent = CueAgent(2)
    play(agent, [(A, 2)], 1, 0, 0)
    assert train(agent, wait, 120)[-20:].all()


def test_it_acts_at_last_in_a_trial_that_waits_for_an_act():
    agent = CueAgent(2)
    assert train(agent, lambda rng: ([(A, 1e9)], 1, 0, 1e9), 5, step=1000.0).all()


def test_a_late_reward_is_credited_and_needless_acts_are_dropped():
    agent = CueAgent(2)
    for _ in range(150):
        actions = [agent.start(A)]
        actions += [agent.step(0, A if t < 20 else B if t < 40 else OFF) for t in range(1, 60)]
        agent.end(any(actions[25:30]))
    assert sum(actions) == sum(actions[25:30]) == 1
    assert [window.situation for window in agent.windows] == [((0,), (1,))]


def test_windows_tell_what_it_has_learned():
    fixed, scaled = CueAgent(2), CueAgent(2)
    train(fixed, wait, 100)
    train(scaled, scale(1), 200)
    (window,) = fixed.windows
    assert (window.situation, window.action, window.scales) == (((0,), ()), 1, False)
    assert 37 <= window.steps <= 42
    assert fixed.q_values == pytest.approx([0, 1], abs=0.05)
    assert scaled.windows[-1].scales


def test_frozen_it_acts_on_what_it_knows_and_learns_nothing():
    agent = CueAgent(2)
    train(agent, wait, 100)
    agent.frozen, before = True, (agent.block["values"].tolist(), agent.windows)
    assert train(agent, wait, 30, hit=-1.0).all()
    for strange in (B, OFF, (1, 1)):
        assert play(agent, [(strange, 100)], 0, 0, 0)
    assert (agent.block["values"].tolist(), agent.windows) == before


def test_abort_takes_back_the_trial():
    agent = CueAgent(2)
    train(agent, wait, 60)
    before = (agent.block["values"].tolist(), agent.windows)
    agent.start(A)
    for cues in (OFF, B, A):
        agent.step(5.0, cues)
    agent.abort()
    assert (agent.block["values"].tolist(), agent.windows) == before


def learn(name, seed):
    task = cue_tasks.TASKS[name](np.random.default_rng(seed))
    agent = CueAgent(*task.sizes, seed)
    return agent, cue_tasks.play(agent, task)


@pytest.mark.parametrize("name", cue_tasks.TASKS)
def test_flicker_misreading_outliers_and_hidden_states_cost_it_little(name):
    assert np.mean([learn(name, seed)[1][-200:] for seed in range(100, 105)]) >= 0.9


@pytest.mark.parametrize("name", ["...after a reward of 20", "...after one of -100"])
def test_one_odd_reward_is_soon_forgotten(name):
    assert min(learn(name, seed)[1][301:400].mean() for seed in range(100, 105)) >= 0.9


def test_it_settles_on_the_better_of_two_times_on_every_seed():
    assert min(learn("The better of two times", seed)[1][-200:].mean() for seed in range(30)) > 0.6


def test_it_tries_the_early_lever_and_then_the_late_one():
    agent, _ = learn("The switch task", 100)
    agent.frozen = True
    actions = [agent.start([1])] + [agent.step(0, [1]) for _ in range(119)]
    assert [each for each in actions if each] == [1, 2]


def test_it_tells_which_cues_matter():
    assert learn("Reproduce, beside 5 flips", 100)[0].heeded_cues == [0, 1]


def test_it_learns_an_act_that_only_brings_on_the_cue_for_another():
    agent, paid = CueAgent(1, 3), []
    for _ in range(400):
        action, lit = agent.start([0]), 0
        for step in range(1, 40):
            if lit and action == 2:
                break
            lit = lit or (action == 1 and step > 5) * step
            action = agent.step(0, [lit > 0])
        paid.append(bool(lit) and action == 2)
        agent.end(paid[-1])
    assert np.mean(paid[-50:]) >= 0.9


def test_it_keeps_a_window_that_it_has_no_use_for_until_it_needs_the_room():
    def after(cue):
        def trial(rng):
            on = rng.integers(1, 30)
            return [((0,) * 8, on), (np.eye(8)[cue], 20)], 1, on + 6, on + 9

        return trial

    for room, kept in ((64, True), (1, False)):
        agent = CueAgent(8, situations=room)
        for cue in range(8):
            assert train(agent, after(cue), 150)[-50:].mean() >= 0.9 or not kept
        assert (agent.overflows == 0) == kept
        agent.frozen = True
        assert train(agent, after(0), 5).all() or not kept


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda a: a.start(A), "under way"),
        (lambda a: a.step(0, [1]), "each of 2 cues"),
        (lambda a: a.step(0, [1, np.nan]), "cue 1 is nan"),
        (lambda a: a.step(0, ["on", 0]), "cue 0 is 'on'"),
        (lambda a: a.step(np.inf, A), "reward"),
        (lambda a: a.end(1e13), "reward"),
        (lambda a: a.step(0, A, elapsed=-1.0), "elapsed"),
        (lambda a: (a.end(0), a.step(0, A)), "call start"),
        (lambda a: (a.abort(), a.end(0)), "call start"),
        (lambda a: CueAgent(64), "cues"),
        (lambda a: CueAgent(1, actions=1), "waiting is one"),
        (lambda a: CueAgent(1, situations=10**9), "situations"),
    ],
)
def test_bad_input_is_named(call, words):
    agent = CueAgent(2)
    agent.start(np.array([True, False]))
    with pytest.raises(InputError, match=words):
        call(agent)
