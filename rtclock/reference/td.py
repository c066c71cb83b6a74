"""Q(lambda) with dense weights and traces (Lourenço et al. 2020, equations 1, 2 and 7 to 9)."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

HALVING_VISITS = 10
USUAL_RATE = 0.01
LEAST_NORM = 0.01
LEAST_EXPLORATION = 1e-30  # Below it exploration stops, and takes no more draws.


@dataclass
class QLearning:
    """`weights` is (states, actions, features). `draw` gives uniform numbers in [0, 1)."""

    weights: Floats
    draw: Callable[[], float]
    learning_rate: float
    discount: float
    trace_decay: float
    exploration: float = 0.0
    exploration_decay: float = 1.0
    first_rate: float = 0.0
    patience: float = 0.0
    normalised: bool = False
    printed_order: bool = False
    frozen: bool = False

    def __post_init__(self) -> None:
        self.weights = np.array(self.weights, float)
        self.visits = np.zeros(self.weights.shape[:2])
        self.usual = np.zeros(len(self.weights))
        self.worst_reward = self.td_error = 0.0
        self.last: tuple[int, int, Floats] | None = None  # state, action and features

    def step(
        self, reward: float, state: int, x: Floats, allowed: Sequence[int], elapsed: int = 1
    ) -> int:
        """The first step of an episode ignores `reward`."""
        allowed = sorted(allowed)
        if self.last is None:
            self.before = copy.deepcopy((self.weights, self.visits, self.usual, self.exploration))
            self.traces, self.td_error = np.zeros_like(self.weights), 0.0
        else:
            self._learn(reward + self.discount**elapsed * (self.weights[state] @ x)[allowed].max())
        self.q_values = self.weights[state] @ x
        best = allowed[np.argmax(self.q_values[allowed])]
        explores = not self.frozen and self._explores(state, self.q_values[best])
        action = allowed[int(self.draw() * len(allowed))] if explores else best
        self.traces *= (self.discount * self.trace_decay) ** elapsed
        if not self.printed_order:
            self.traces *= action == best
            self._add_to_traces(state, action, x)
        elif self.last:
            self._add_to_traces(*self.last)
        self.last = (state, action, x)
        return action

    def end(self, reward: float) -> None:
        self._learn(reward)
        if not self.frozen:
            self.worst_reward = min(self.worst_reward, reward)
        self.last = None

    def abort(self) -> None:
        if self.last:
            self.weights, self.visits, self.usual, self.exploration = self.before
        self.last = None

    def _learn(self, target: float) -> None:
        assert self.last is not None
        state, action, x = self.last
        self.td_error = target - self.weights[state, action] @ x
        if not self.frozen:
            self.weights += self.td_error * self.traces

    def _explores(self, state: int, value: float) -> bool:
        worst, hopeless = self.worst_reward, False
        if self.patience:
            hopeless = value - worst < self.patience * (self.usual[state] - worst)
            self.usual[state] += USUAL_RATE * (value - self.usual[state])
        epsilon = self.exploration
        self.exploration *= self.exploration_decay * (epsilon > LEAST_EXPLORATION)
        return hopeless or (epsilon > 0 and self.draw() < epsilon)

    def _add_to_traces(self, state: int, action: int, x: Floats) -> None:
        """The learning rate goes into the trace, since it may differ by state and action."""
        early = self.first_rate / (1 + self.visits[state, action] / HALVING_VISITS)
        rate = max(self.learning_rate, early)
        self.visits[state, action] += not self.frozen
        if self.normalised:
            rate /= max(float(x @ x), LEAST_NORM)
        self.traces[state, action] += rate * x


INIT, TONE, INTERVAL, SECOND_TONE = range(4)
START, WAIT, SHORT, LONG = ACTIONS = range(4)


class Agent:
    """`features` maps the tones' ages to a vector. End or abort an episode on `learner`."""

    def __init__(
        self, learner: QLearning, features: Callable[[list[float | None]], Floats]
    ) -> None:
        self.learner, self.features = learner, features
        self.ages: list[float | None] = [None, None]

    def start(self, allowed: Sequence[int] = ACTIONS) -> int:
        return self.step(0.0, INIT, allowed=allowed)

    def step(
        self,
        reward: float,
        state: int,
        perceived_steps: float | None = None,
        elapsed: int = 1,
        allowed: Sequence[int] = ACTIONS,
    ) -> int:
        self.ages = [None if age is None or state == INIT else age + elapsed for age in self.ages]
        if state == TONE and perceived_steps is None:
            self.ages[0] = 0
        elif state == TONE:
            self.ages, state = [perceived_steps, 0], SECOND_TONE
        if len(self.learner.weights) == 1:  # Shared weights need the second tone's features.
            return self.learner.step(reward, 0, self.features(self.ages), allowed, elapsed)
        return self.learner.step(reward, state, self.features(self.ages[:1]), allowed, elapsed)


def draw_trial(
    intervals_s: Sequence[float],
    probes_s: Sequence[float],
    probe_probability: float,
    draw: Callable[[], float],
) -> tuple[float, bool]:
    is_probe = draw() < probe_probability
    choices = probes_s if is_probe and probes_s else intervals_s
    return choices[int(draw() * len(choices))], is_probe


def judge(
    interval_s: float,
    is_probe: bool,
    action: int,
    boundary_s: float,
    reward_probability: float,
    draw: Callable[[], float],
) -> tuple[bool, float]:
    correct = action == (SHORT if interval_s <= boundary_s else LONG)
    paid = draw() < reward_probability
    return correct, float(correct and paid and not is_probe)
