"""The agent that learns to call an interval short or long, by TD learning on microstimuli.

`allowed` is a bit mask of actions. It limits the choice, and the maximum in the TD target.
"""

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents import td_kernel as td
from rtclock.models.agents.microstimuli import (
    MICROSTIMULI,
    SILENT,
    Integer,
    Microstimuli,
    fade,
    microstimuli_advance,
    read_out,
)
from rtclock.models.agents.td_kernel import TD, TD_FIELDS, td_abort, td_end, td_step
from rtclock.models.agents.td_learner import (
    PROBLEMS,
    EpisodicLearner,
    action_mask,
    check_reward,
    td_fields,
)
from rtclock.models.learner import Bounds, SavedFields
from rtclock.primitives.block import BLOCK, Block, Bytes, layout
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import header, view


class State(IntEnum):
    """What a `TimingAgent` is shown: nothing yet, a tone, or the interval after the first tone."""

    INIT = 0
    TONE = 1
    INTERVAL = 2


class Action(IntEnum):
    """What a `TimingAgent` does: start a trial, wait, or call the interval short or long."""

    START = 0
    WAIT = 1
    SHORT = 2
    LONG = 3


class Progress(IntEnum):
    NO_EPISODE = 0
    BEFORE_TONES = 1
    AFTER_A_TONE = 2


SECOND_TONE = len(State)  # The second tone has weights of its own, after each State's.
_INIT, _TONE = int(State.INIT), int(State.TONE)

# It begins with a TD learner's fields, so the TD kernels work on its block.
AGENT = layout(**TD_FIELDS, stimuli=BLOCK)

agent_end, agent_abort = td_end, td_abort


@kernel
def agent_step(
    block: Bytes,
    reward: float,
    state: Integer,
    perceived_steps: float,
    elapsed_steps: Integer,
    allowed: Integer,
) -> int:
    """Learn from the last action's reward, and choose the next action.

    `perceived_steps` is NaN except at the second tone. Any `elapsed_steps` costs the same.
    """
    t, s = header(block, TD), header(view(header(block, AGENT).stimuli), MICROSTIMULI)
    heights = view(s.heights)  # The first tone's and, in the paper's form, the second's.
    fade(s, elapsed_steps)
    if state == _INIT:
        heights[0] = heights[-1] = SILENT
    elif state == _TONE and math.isnan(perceived_steps):
        heights[0] = 1.0
    elif state == _TONE:
        heights[-1] = 1.0
        heights[0] = math.exp(-s.fade_per_step * max(perceived_steps, 0.0))
        state = SECOND_TONE
    read_out(s)
    weight_set = min(state, view(t.base).shape[0] - 1)  # In the paper's form there is only one.
    return td_step(t, reward, weight_set, view(s.features)[: s.size], elapsed_steps, allowed)


@kernel
def agent_start(block: Bytes, allowed: int) -> int:
    """Begin an episode in State.INIT. One still under way is aborted."""
    td_abort(block)
    return agent_step(block, 0.0, np.int64(_INIT), math.nan, np.int64(1), allowed)


@kernel
def agent_td_error(block: Bytes) -> float:
    return header(block, TD).td_error


@kernel
def agent_progress(block: Bytes) -> int:
    agent = header(block, AGENT)
    if not agent.in_episode:
        return Progress.NO_EPISODE.value
    heard = view(header(view(agent.stimuli), MICROSTIMULI).heights)[0] != SILENT
    return Progress.AFTER_A_TONE.value if heard else Progress.BEFORE_TONES.value


_ACTIONS = tuple(Action)
_NO_EPISODE, _AFTER_A_TONE = int(Progress.NO_EPISODE), int(Progress.AFTER_A_TONE)
_MAX_MICROSTIMULI = 100_000
_BIAS = 0.6  # Against microstimuli of length 1. It applies a share of each lesson to all times.
_TIE_BREAK = 0.01  # The spread of first values, so that the seed sets the order of first tries.
_HALVING_VISITS = 10.0

# The paper gives no values, so the numbers in both columns are ours. Those for its method learn
# the task as soon as `printed_order` is turned off.
_DEFAULT_AND_PAPER: dict[str, tuple[Any, Any]] = {
    "microstimuli": (16, 8),
    "width": (0.07, 0.1),
    "decay": (0.92, 0.87),
    "learning_rate": (0.05, 0.2),
    "first_rate": (0.5, 0.0),
    "discount": (0.98, 0.98),
    "trace_decay": (0.0, 0.3),
    "exploration": (0.0, 1.0),
    "exploration_decay": (1.0, 0.999),
    "optimism": (0.6, 0.0),
    "patience": (0.3, 0.0),
    "printed_order": (False, True),
    "weights_per_state": (True, False),
    "normalised": (True, False),
    "ramps": (True, False),
}
# The settings that are numbers of the TD header. All lie from 0 to 1.
_FRACTIONS = [name for name in _DEFAULT_AND_PAPER if TD_FIELDS.get(name) is np.float64]


class AgentSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """TimingAgent's keyword arguments. None takes the method's own value.

    The paper gives no values, so both methods' are ours. The first of each pair is the default's.

    - `microstimuli` (m; 16, 8) Gaussians of SD `width` (beta; 0.07, 0.1) read each tone's trace,
      which is exp(-(1 - decay) t) high after t steps (xi; 0.92, 0.87).
    - `learning_rate` (alpha; 0.05, 0.2), `discount` (gamma; 0.98) and `trace_decay` (eta; 0, 0.3)
      are those of TD learning.
    - `exploration` (epsilon; 0, 1) is the chance of a random action. Each step multiplies it by
      `exploration_decay` (rho; 1, 0.999).

    The rest are the default's departures from the paper, whose method has none of them.

    - Without `printed_order`, traces take in a step's features before its TD error is applied, and
      are cut after an exploratory action.
    - `weights_per_state`: shared weights would have to fit both waiting and answering with the
      first tone's features. The second tone then needs no microstimuli.
    - `optimism` (0.6) is every first value, on a constant feature, in place of random weights.
    - `normalised` gives microstimuli a length of 1, and divides updates by the features' squared
      length, so a lesson's size does not depend on m, beta or how far the trace has faded.
    - `first_rate` (0.5) / (1 + visits / 10) is the rate of each state and action, down to alpha.
    - `ramps` adds running sums of the microstimuli to the features.
    - With `patience` (0.3), it acts at random while even the best action keeps under that share of
      its usual value, counted from the worst reward seen. With half the rewards withheld, 1 seed in
      500 stuck at chance without it, and none with it.
    """

    method: Literal["default", "paper"] = "default"
    microstimuli: int | None = None  # m
    width: float | None = None  # beta
    decay: float | None = None  # xi
    learning_rate: float | None = None  # alpha
    first_rate: float | None = None
    discount: float | None = None  # gamma
    trace_decay: float | None = None  # eta
    exploration: float | None = None  # epsilon
    exploration_decay: float | None = None  # rho
    optimism: float | None = None
    patience: float | None = None
    printed_order: bool | None = None
    weights_per_state: bool | None = None
    normalised: bool | None = None
    ramps: bool | None = None

    def build(self, seed: int) -> "TimingAgent":
        return TimingAgent(seed, **msgspec.structs.asdict(self))


def _resolve(given: dict[str, Any]) -> dict[str, Any]:
    plain = {name: v.item() if isinstance(v, np.generic) else v for name, v in given.items()}
    try:
        chosen = msgspec.structs.asdict(msgspec.convert(plain, AgentSettings))
    except msgspec.ValidationError as error:
        known = ", ".join(_DEFAULT_AND_PAPER)
        raise InputError(
            f'{str(error).replace("$.", "")}. TimingAgent takes a seed, a method ("default" or '
            f'"paper"), and {known}.'
        ) from error
    for name, (default, paper) in _DEFAULT_AND_PAPER.items():
        if chosen[name] is None:
            chosen[name] = paper if chosen["method"] == "paper" else default
    return chosen


def _is_state_number(value: object) -> bool:
    """An Action is a whole number too, but not one that was meant as a state."""
    return (type(value) is int or isinstance(value, np.integer)) and value in tuple(State)


def _first_weights(seed: int, chosen: dict[str, Any], features: int) -> NDArray[np.float64]:
    states = SECOND_TONE + 1 if chosen["weights_per_state"] else 1
    weights = np.random.default_rng(seed).random((states, len(Action), features))
    if chosen["optimism"]:
        weights[..., :-1] = 0.0
        weights[..., -1] = chosen["optimism"] * (1 + _TIE_BREAK * weights[..., -1]) / _BIAS
    return weights


class TimingAgent(EpisodicLearner):
    """Learns from rewards to start a trial, wait through two tones, and answer SHORT or LONG.

    `method="paper"` is Algorithm 1 of Lourenço et al. as printed. `settings` are the fields of
    AgentSettings. `weights` has a set for INIT, the first tone, INTERVAL and the second tone.

    `allowed` limits a choice, and the maximum in the TD target. A frozen agent takes the best
    action and learns nothing, but still reports `td_error`. A saved, copied or pickled one carries
    on identically, even in mid-episode.
    """

    KIND = "timing agent"

    def __init__(self, seed: int = 0, method: str = "default", **settings: Any) -> None:
        seed = check_integer("seed", seed)
        chosen = _resolve({"method": method, **settings})
        stimuli = Microstimuli(
            # With weights of its own, the second tone needs no features to announce it.
            1 if chosen["weights_per_state"] else 2,
            check_integer("microstimuli", chosen["microstimuli"], 1, _MAX_MICROSTIMULI),
            chosen["width"],
            chosen["decay"],
            unit_norm=chosen["normalised"],
            ramps=chosen["ramps"],
            bias=_BIAS if check_number("optimism", chosen["optimism"], 0) else 0.0,
        )
        weights = _first_weights(seed, chosen, stimuli.size)
        block = Block(
            AGENT,
            stimuli=stimuli.block,
            printed_order=chosen["printed_order"],
            normalised=chosen["normalised"],
            halving_visits=_HALVING_VISITS,
            **td_fields(seed, weights, **{name: chosen[name] for name in _FRACTIONS}),
        )
        super().__init__(block, {"seed": seed, **chosen})

    def saved_fields(self) -> SavedFields:
        return {**super().saved_fields(), "stimuli.heights": Bounds(SILENT, 1)}

    def after_loading(self) -> None:
        super().after_loading()
        stimuli = self.block.children["stimuli"]
        if any(SILENT < height < 0 for height in stimuli["heights"]):
            raise InputError("a tone's trace has a negative height.")
        microstimuli_advance(stimuli.bytes, 0)

    def start(self, allowed: Iterable[Action] | None = None) -> Action:
        """Begin an episode in State.INIT, and choose its first action from those `allowed`."""
        mask = action_mask(allowed, len(_ACTIONS))
        if agent_progress(self.block.bytes) != _NO_EPISODE:
            raise InputError(PROBLEMS[td.IN_EPISODE])
        return _ACTIONS[agent_start(self.block.bytes, mask)]

    def step(
        self,
        reward: float,
        state: State,
        perceived_steps: float | None = None,
        *,
        elapsed: int = 1,
        allowed: Iterable[Action] | None = None,
    ) -> Action:
        """Learn from the last action's reward and the state that followed; choose the next action.

        At the second tone, and only then, give the interval's perceived length in INTERVAL steps.
        `elapsed` counts the steps since the last call.
        """
        reward, mask = check_reward(reward), action_mask(allowed, len(_ACTIONS))
        if type(state) is not State and not _is_state_number(state):
            raise InputError(f"state must be State.INIT, TONE or INTERVAL, not {state!r}.")
        if type(elapsed) is not int or elapsed != 1:
            elapsed = check_integer("elapsed", elapsed, 1)
        code = int(state)
        perceived = self._check_perceived(code, perceived_steps)
        return _ACTIONS[agent_step(self.block.bytes, reward, code, perceived, elapsed, mask)]

    def _check_perceived(self, state: int, perceived_steps: float | None) -> float:
        progress = agent_progress(self.block.bytes)
        if progress == _NO_EPISODE:
            raise InputError(PROBLEMS[td.NO_EPISODE])
        second_tone = state == _TONE and progress == _AFTER_A_TONE
        if perceived_steps is None:
            if second_tone:
                raise InputError(
                    "The second tone needs perceived_steps: how long the interval felt, in steps."
                )
            return math.nan
        if not second_tone:
            raise InputError("perceived_steps belongs to the second State.TONE: leave it out here.")
        return check_number("perceived_steps", perceived_steps, 0)

    @property
    def features(self) -> NDArray[np.float64]:
        """Those of the latest choice: the microstimuli, then any ramps and bias."""
        stimuli = self.block.children["stimuli"]
        return stimuli["features"][: stimuli["size"]].copy()
