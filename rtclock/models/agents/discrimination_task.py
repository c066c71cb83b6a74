"""The temporal discrimination task: which interval comes next, and what an answer earns."""

import msgspec
import numpy as np

from rtclock.errors import InputError, check_number
from rtclock.models.agents.timing_agent import Action
from rtclock.primitives.block import Block, Bytes, array, layout
from rtclock.primitives.jit import kernel
from rtclock.primitives.memory import header, view
from rtclock.primitives.random import random_state, uniform

DISCRIMINATION = layout(
    boundary_s=np.float64,
    reward_probability=np.float64,
    probe_probability=np.float64,
    intervals_s=array(np.float64),
    probes_s=array(np.float64),
    random=array(np.uint64),
)

_SHORT, _LONG = int(Action.SHORT), int(Action.LONG)


@kernel
def draw_trial(block: Bytes) -> tuple[float, bool]:
    """The next interval in seconds, and whether it is a probe. Takes two random draws."""
    task = header(block, DISCRIMINATION)
    is_probe = uniform(view(task.random)) < task.probe_probability
    choices = view(task.probes_s) if is_probe else view(task.intervals_s)
    return choices[int(uniform(view(task.random)) * choices.size)], is_probe


@kernel
def judge(block: Bytes, interval_s: float, is_probe: bool, action: int) -> tuple[bool, float]:
    """Whether the answer is correct, and its reward. Takes one random draw."""
    task = header(block, DISCRIMINATION)
    correct = action == (_LONG if interval_s > task.boundary_s else _SHORT)
    paid = uniform(view(task.random)) < task.reward_probability
    return correct, 1.0 if correct and paid and not is_probe else 0.0


_RANDOM_STREAM = 41
_MAX_SECONDS = 86_400.0


class DiscriminationTask(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Two tones, then an answer: LONG is correct above `boundary_s`, and SHORT up to it.

    The defaults are Lourenco's eight intervals of up to 3 s. A share `probe_probability` of trials
    are probes, which are never rewarded or learned from. They take their intervals from
    `probes_s`, or from `intervals_s` if that is empty. The agent decides every `step_s`, trials
    are `pause_s` apart, and a share `reward_probability` of correct answers are rewarded.
    """

    intervals_s: tuple[float, ...] = (0.375, 0.75, 1.125, 1.5, 1.875, 2.25, 2.625, 3.0)
    boundary_s: float = 1.6875
    step_s: float = 0.375  # between the agent's decisions
    pause_s: float = 0.5  # between trials
    reward_probability: float = 1.0  # of a correct answer
    probe_probability: float = 0.0
    probes_s: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        for name in ("intervals_s", "probes_s"):
            given = getattr(self, name)
            if not np.iterable(given):
                raise InputError(f"{name} must be a list of seconds, not {given!r}.")
            seconds = (check_number(name, each, 0, _MAX_SECONDS, above=True) for each in given)
            msgspec.structs.force_setattr(self, name, tuple(seconds))
        for name, high, above in (
            ("boundary_s", _MAX_SECONDS, True),
            ("step_s", _MAX_SECONDS, True),
            ("pause_s", _MAX_SECONDS, False),
            ("reward_probability", 1.0, False),
            ("probe_probability", 1.0, False),
        ):
            value = check_number(name, getattr(self, name), 0, high, above=above)
            msgspec.structs.force_setattr(self, name, value)
        if not self.intervals_s:
            raise InputError("intervals_s must hold at least one interval.")
        if not min(self.intervals_s) <= self.boundary_s < max(self.intervals_s):
            raise InputError(
                f"boundary_s ({self.boundary_s:g}) leaves only one correct answer: put it between "
                f"the shortest and the longest of intervals_s {list(self.intervals_s)}."
            )
        if self.probes_s and not self.probe_probability:
            raise InputError("probes_s would never be played: set probe_probability above 0.")

    @property
    def longest_s(self) -> float:
        """The longest interval that it can play."""
        return max(self.intervals_s + self.probes_s)

    def build(self, seed: int) -> Block:
        """The state that `draw_trial` and `judge` work on."""
        return Block(
            DISCRIMINATION,
            boundary_s=self.boundary_s,
            reward_probability=self.reward_probability,
            probe_probability=self.probe_probability,
            intervals_s=np.array(self.intervals_s),
            probes_s=np.array(self.probes_s or self.intervals_s),
            random=random_state(seed, _RANDOM_STREAM),
        )
