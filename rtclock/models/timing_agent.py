"""The agent that learns to call an interval short or long."""

import math

import numpy as np

from rtclock.kernels.agent import (
    AGENT,
    ALL_ACTIONS,
    Action,
    State,
    agent_abort,
    agent_end,
    agent_start,
    agent_step,
)
from rtclock.kernels.microstimuli import MICROSTIMULI
from rtclock.models.learner import Learner
from rtclock.primitives.block import Block
from rtclock.primitives.random import random_state


class TimingAgent(Learner):
    KIND = "timing agent"

    def __init__(self, seed: int = 0) -> None:
        features = np.zeros(25)
        features[-1] = 1
        stimuli = Block(
            MICROSTIMULI,
            fade_per_step=0.1,
            kept_per_step=math.exp(-0.1),
            width=0.1,
            unit_norm=True,
            count=12,
            heights=2,
            features=features,
        )
        weights = np.zeros((4, 4, 25))
        weights[..., -1] = 0.6
        block = Block(
            AGENT,
            learning_rate=0.05,
            first_rate=0.5,
            halving_visits=10,
            discount=0.95,
            q_values=4,
            last_features=25,
            weights=weights,
            visits=(4, 4),
            weights_before=weights,
            visits_before=(4, 4),
            random=random_state(seed),
            stimuli=stimuli,
        )
        super().__init__(block, {"seed": seed})

    def start(self) -> Action:
        return Action(agent_start(self.block.bytes, ALL_ACTIONS))

    def step(self, reward: float, state: State, perceived_steps: float = math.nan) -> Action:
        return Action(
            agent_step(
                self.block.bytes, float(reward), int(state), float(perceived_steps), 1, ALL_ACTIONS
            )
        )

    def end(self, reward: float) -> None:
        agent_end(self.block.bytes, float(reward))

    def abort(self) -> None:
        agent_abort(self.block.bytes)
