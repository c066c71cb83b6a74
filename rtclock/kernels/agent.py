"""The temporal discrimination agent: two tones' microstimuli feeding a TD learner.

`allowed` is a bit mask of actions. It limits the choice, and the maximum in the TD target.
"""

import math
from enum import IntEnum

import numpy as np

from rtclock.kernels.microstimuli import MICROSTIMULI, fade, read_out, set_age, silence
from rtclock.kernels.td import TD, TD_FIELDS, td_abort, td_end, td_step
from rtclock.primitives.block import BLOCK, Bytes, layout
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import header, view


class State(IntEnum):
    INIT = 0
    TONE = 1
    INTERVAL = 2


class Action(IntEnum):
    START = 0
    WAIT = 1
    SHORT = 2
    LONG = 3


ALL_ACTIONS = (1 << len(Action)) - 1
SECOND_TONE = len(State)  # The two tones have weights of their own.
_INIT, _TONE = int(State.INIT), int(State.TONE)

# It begins with a TD learner's fields, so the TD kernels work on its block.
AGENT = layout(**TD_FIELDS, stimuli=BLOCK)


@kernel
def agent_step(
    block: Bytes,
    reward: float,
    state: int,
    perceived_steps: float,
    elapsed_steps: int,
    allowed: int,
) -> int:
    """Learn from the last action's reward, and choose the next action.

    `perceived_steps` is NaN except at the second tone. The cost is the same for any `elapsed_steps`.
    """
    stimuli = header(view(header(block, AGENT).stimuli), MICROSTIMULI)
    fade(stimuli, float(elapsed_steps))
    if state == _TONE and math.isnan(perceived_steps):
        set_age(stimuli, 0, 0.0)
    elif state == _TONE:
        set_age(stimuli, 0, perceived_steps)
        set_age(stimuli, 1, 0.0)
        state = SECOND_TONE
    read_out(stimuli)
    return td_step(header(block, TD), reward, state, view(stimuli.features), allowed)


@kernel
def agent_abort(block: Bytes) -> None:
    """Drop the episode under way, if any, and all that was learned during it."""
    td_abort(header(block, TD))


@kernel
def agent_start(block: Bytes, allowed: int) -> int:
    """Begin an episode in State.INIT. One still under way is aborted."""
    agent_abort(block)
    silence(header(view(header(block, AGENT).stimuli), MICROSTIMULI))
    return agent_step(block, 0.0, np.int64(_INIT), math.nan, np.int64(1), allowed)


@kernel
def agent_end(block: Bytes, reward: float) -> None:
    td_end(header(block, TD), reward)


@kernel
def agent_td_error(block: Bytes) -> float:
    return header(block, TD).td_error
