"""Copies of an engine's learners, for the reference tick to teach.

If it tells them what the engine tells its own, at the same times, the two stay alike.
"""

import math
from copy import deepcopy
from typing import Any

import numpy as np

from rtclock.models.agents import cue_kernel
from rtclock.models.agents import timing_agent as timing
from rtclock.models.agents.timing_agent import Action, State
from rtclock.models.learner import Learner


class Twin:
    def __init__(self, original: Learner) -> None:
        self.original = original
        self.copy: Any = deepcopy(original)
        self.bytes = self.copy.block.bytes

    def assert_alike(self) -> None:
        if self.bytes.tobytes() != self.original.block.bytes.tobytes():
            own = self.copy.block.fields()
            for name, value in self.original.block.fields().items():
                # A kernel that is compiled into the tick may round otherwise.
                alike = np.allclose(value, own[name], rtol=1e-9, atol=1e-12, equal_nan=True)
                assert alike, f"the {self.original.KIND} was taught otherwise: see its {name}"


class TimingTwin(Twin):
    def _step(self, state: State, perceived_steps: float, steps: int, *allowed: Action) -> int:
        mask = sum(1 << action for action in allowed)
        return timing.agent_step(self.bytes, 0.0, int(state), perceived_steps, steps, mask)

    def begin(self) -> None:
        timing.agent_start(self.bytes, 1 << Action.START)
        self._step(State.TONE, math.nan, 1, Action.WAIT)

    def wait(self, steps: int) -> None:
        self._step(State.INTERVAL, math.nan, steps, Action.WAIT)

    def answer(self, perceived_steps: float) -> int:
        return self._step(State.TONE, perceived_steps, 1, Action.SHORT, Action.LONG)

    def end(self, reward: float) -> None:
        timing.agent_end(self.bytes, float(reward))

    def abort(self) -> None:
        timing.agent_abort(self.bytes)


class PeriodicTwin(Twin):
    def step(self, elapsed: int) -> bool:
        return self.copy.step(elapsed)

    def feedback(self, rewarded: bool, steps_ago: int) -> None:
        self.copy._feedback(self.bytes, rewarded, steps_ago)  # `feedback` refuses the very late.


class CueTwin(Twin):
    @property
    def cues(self) -> int:
        return self.copy.cues

    @property
    def overflows(self) -> int:
        return self.copy.overflows

    def start(self, cues: set[int]) -> int:
        return cue_kernel.cue_start(self.bytes, sum(1 << cue for cue in cues))

    def step(self, cues: set[int], steps: float) -> int:
        return cue_kernel.cue_step(self.bytes, 0.0, sum(1 << cue for cue in cues), steps)

    def end(self, reward: float) -> None:
        cue_kernel.cue_end(self.bytes, float(reward))

    def abort(self) -> None:
        cue_kernel.cue_abort(self.bytes)
