"""Plays discrimination trials in compiled code, to train an agent and to look inside it.

As in Lourenço's figure 2, the agent must START, WAIT at the first tone and in each INTERVAL state,
and answer at the second tone. Any other action ends the trial unrewarded.
"""

import copy
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer
from rtclock.experiments.experiment import BaseSettings
from rtclock.experiments.senses import Senses, fitted_model, perceive
from rtclock.models.agents.discrimination_task import DiscriminationTask, draw_trial, judge
from rtclock.models.agents.td_kernel import ANY_ACTION
from rtclock.models.agents.timing_agent import (
    Action,
    AgentSettings,
    State,
    TimingAgent,
    agent_abort,
    agent_end,
    agent_step,
    agent_td_error,
)
from rtclock.perception.model import TimeModel
from rtclock.primitives.block import Bytes, layout
from rtclock.primitives.jit import long_kernel
from rtclock.trial_table import DISCRIMINATION_COLUMNS, Table, table, trial_table

_INIT, _TONE, _INTERVAL = map(int, State)
_START, _WAIT = int(Action.START), int(Action.WAIT)
_ACTION_NAMES = np.array([action.name.lower() for action in Action] + [""])
_NO_ACTION = -1
_JUDGE_SEED = 2**41  # Added to the run's, so that rewards do not repeat the draws of intervals.

_EPISODE = layout(
    interval_s=np.float64,
    interval_steps=np.int64,
    perceived_steps=np.float64,  # NaN if the scans could not tell
    probe=np.bool_,
    answered=np.bool_,  # It got as far as the second tone.
    correct=np.bool_,
    action=np.int64,
    reward=np.float64,
    tone_error=np.float64,
    td_error=np.float64,
)


@long_kernel
def _play(agent: Bytes, task: Bytes, episodes: NDArray[np.void]) -> None:
    for e in episodes:
        second_tone = e.interval_steps + 2
        for step in range(second_tone + 1):
            state = _INIT if step == 0 else _TONE if step in (1, second_tone) else _INTERVAL
            perceived = e.perceived_steps if step == second_tone else math.nan
            if step == second_tone and math.isnan(perceived):
                e.action = _NO_ACTION
                break
            e.action = agent_step(agent, 0.0, state, perceived, np.int64(1), np.int64(ANY_ACTION))
            if step == second_tone:
                e.answered, e.tone_error = True, agent_td_error(agent)
                e.correct, e.reward = judge(task, e.interval_s, e.probe, e.action)
            elif e.action != (_START if step == 0 else _WAIT):
                break
        if e.probe or e.action == _NO_ACTION:
            agent_abort(agent)
        else:
            agent_end(agent, e.reward)
            e.td_error = agent_td_error(agent)


def draw_trials(task: DiscriminationTask, count: int, seed: int) -> Table:
    state = task.build(seed).bytes
    drawn = np.array([draw_trial(state) for _ in range(count)])
    return table(interval_s=drawn[:, 0], probe=drawn[:, 1] > 0)


def play(agent: TimingAgent, task: DiscriminationTask, trials: Table, seed: int) -> Table:
    """Play trials that have `interval_s`, `probe` and `perceived_s`; return the whole table."""
    interval_s = trials["interval_s"]
    e = np.zeros(interval_s.size, _EPISODE)
    e["interval_s"], e["probe"] = interval_s, trials["probe"]
    e["interval_steps"] = np.rint(interval_s / task.step_s)
    felt = trials["perceived_s"] / task.step_s
    e["perceived_steps"] = np.where(trials.get("informative", True), felt, math.nan)
    e["tone_error"] = e["td_error"] = math.nan
    _play(agent.block.bytes, task.build(_JUDGE_SEED + seed).bytes, e)
    dropped = e["action"] == _NO_ACTION
    return trial_table(
        DISCRIMINATION_COLUMNS,
        seed=seed,
        answered=e["answered"],
        second_tone_td_error=e["tone_error"],
        trial=np.arange(1, e.size + 1),
        time_s=np.cumsum(interval_s + task.pause_s),
        action=_ACTION_NAMES[e["action"]],
        correct=e["correct"],
        reward=e["reward"],
        td_error=e["td_error"],
        outcome=np.select([dropped, e["probe"]], ["uninformative", "probe"], "learned"),
        **{name: column for name, column in trials.items() if name != "probe"},
    )


_MAX_EPISODES = 10**7  # over all seeds
_MAX_INTERVAL_STEPS = 10_000


class TrainingSettings(BaseSettings, frozen=True):
    episodes: int = 500
    task: DiscriminationTask = DiscriminationTask()
    senses: Senses = Senses()
    agent: AgentSettings = AgentSettings()

    def __post_init__(self) -> None:
        check_integer("episodes", self.episodes, 1, _MAX_EPISODES // self.seeds)
        task = self.task
        self.senses.check_intervals(task.intervals_s + task.probes_s, self.episodes * self.seeds)
        if task.longest_s / task.step_s > _MAX_INTERVAL_STEPS:
            raise InputError(f"An interval has over {_MAX_INTERVAL_STEPS:,} steps: raise step_s.")
        self.agent.build(self.seed)

    def model(self) -> TimeModel:
        return fitted_model(self.senses, self.task.longest_s, self.seed)


@dataclass(frozen=True)
class Trained:
    agent: TimingAgent
    perceived: Table  # What `play` was given, to give to other agents.
    trials: Table


def train(settings: TrainingSettings, model: TimeModel, seed: int) -> Trained:
    """The robot moves whatever the agent does, so all the intervals can be timed first."""
    perceived = draw_trials(settings.task, settings.episodes, seed)
    perceived |= perceive(settings.senses, model, perceived["interval_s"], seed)
    agent = settings.agent.build(seed)
    return Trained(agent, perceived, play(agent, settings.task, perceived, seed))


def walk_through(agent: TimingAgent, task: DiscriminationTask, interval_s: float) -> Table:
    """What a frozen copy makes of a correct trial, perceived exactly: a row for each step.

    The last row is the reward's, and has no Q-values.
    """
    agent = copy.deepcopy(agent)
    agent.frozen = True
    steps = round(interval_s / task.step_s)
    answer = Action.LONG if interval_s > task.boundary_s else Action.SHORT
    states = [State.INIT, State.TONE, *[State.INTERVAL] * steps, State.TONE]
    actions = [Action.START, *[Action.WAIT] * (steps + 1), answer]
    agent.start([Action.START])
    errors, values = [agent.td_error], [agent.q_values]
    for state, action in zip(states[1:], actions[1:], strict=True):
        perceived = interval_s / task.step_s if action == answer else None
        agent.step(0.0, state, perceived, allowed=[action])
        errors.append(agent.td_error)
        values.append(agent.q_values)
    agent.end(1.0)
    q = np.vstack([*values, np.full(len(Action), np.nan)])
    return table(
        interval_s=interval_s,
        step=np.arange(len(q)),
        state=[state.name.lower() for state in states] + ["reward"],
        td_error=[*errors, agent.td_error],
        **{f"q_{action.name.lower()}": q[:, action] for action in Action},
        greedy_is_correct=[*(np.argmax(values, axis=1) == actions), True],
    )
