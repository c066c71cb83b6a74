"""What goes into the tick (events) and what comes out of it to a rig (commands), over a link."""

from enum import IntEnum
from typing import Protocol

import numpy as np

from rtclock.primitives.block import layout
from rtclock.primitives.ring import Ring

# `number` and `value` mean what each kind says below.
EVENT = layout(kind=np.int32, channel=np.int32, number=np.int64, value=np.float64)


class Channel(IntEnum):
    """Which learner an action comes from, or a reward is for."""

    ANY = 0
    DISCRIMINATION = 1
    FIXED_INTERVAL = 2
    CUE = 3


class Event(IntEnum):
    TONE = 1  # number: 1 or 2 if the sender knows which of a trial's tones it is, else 0
    REWARD = 2  # channel; number: the action it answers, 0 for the latest; value: 0 is no reward
    LOST = 3  # Events may have been lost: whatever is under way is dropped, not learned from.
    CUE = 4  # channel: which cue, from 0 to 7; value: over 0.5 is on; number: 1 if not just now


class Command(IntEnum):
    ACTION = 1  # channel; number: counts actions from 1; value: which action, or 0 for an act
    TONE = 2  # Sound the rig's tone. number: 1 or 2
    REWARD = 3  # Deliver the rig's reward. channel; value: its size
    OUTPUT = 4  # A control law's output. channel: which; value: from -1 to 1, and 0 is safe
    SAFE = 5  # Put every output to its safe value now.
    ALIVE = 6  # Ten a second, for as long as the timed thread runs.


class Link(Protocol):
    """Both rings hold `EVENT` records, stamped in monotonic nanoseconds.

    A link usually has a thread of its own. One that is compiled may have a `job` instead: the
    addresses of an entry point and of its argument, which the slot calls after each tick.
    """

    @property
    def events(self) -> Ring:
        """The link writes an `Event` only when there is room; the timed thread acknowledges."""

    @property
    def commands(self) -> Ring:
        """The timed thread writes each `Command`."""

    @property
    def wake_fd(self) -> int:
        """A non-blocking descriptor that gets eight bytes after new commands, or -1."""

    @property
    def reports_outcomes(self) -> bool:
        """Every action gets a REWARD or a LOST, so silence must not count as no reward."""

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
