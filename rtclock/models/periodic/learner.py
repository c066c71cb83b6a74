"""What the learners of periodic rewards share: stepping, their latest acts, and taking over."""

import math
from numbers import Real

import numpy as np
from numpy.typing import DTypeLike
from typing_extensions import Self

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.learner import FLAG, Bounds, Learner, SavedFields
from rtclock.primitives.block import Bytes, Record
from rtclock.primitives.jit import helper

# The first fields of each learner's header. Steps count from 1, so 0 means none.
ACTION_FIELDS: dict[str, DTypeLike] = {
    "now": np.int64,
    "last_action": np.int64,
    "last_answered": np.int64,
    "min_gap": np.int64,
    "frozen": np.bool_,
}
LATEST = -1  # As `steps_ago`: the latest action, whenever it was.


@helper
def may_act(s: Record) -> bool:
    return (s.now - s.last_action >= s.min_gap) | (s.last_action == 0)


@helper
def answer(s: Record, steps_ago: int) -> int:
    """The step of the action that an outcome answers, or 0 if no action can be waiting there."""
    step = s.last_action if steps_ago == LATEST else s.now - steps_ago
    if step < 1 or step > s.last_action or step == s.last_answered:
        return 0
    s.last_answered = step
    return step


MAX_STEPS = 2**40  # in a period, a gap or one jump: 35 years at 1 kHz
STEP = Bounds(0, 2**52)  # A float holds any such count exactly.


class PeriodicLearner(Learner):
    _step: "staticmethod[[Bytes, int], bool]"
    _feedback: "staticmethod[[Bytes, bool, int], bool]"

    @property
    def now(self) -> int:
        """The current step; 0 before the first."""
        return self.block["now"]

    def saved_fields(self) -> SavedFields:
        return {"now": STEP, "last_action": STEP, "last_answered": STEP, "frozen": FLAG}

    def after_loading(self) -> None:
        self._check_past("last_action", "last_answered")

    def _check_past(self, *names: str) -> None:
        for name in names:
            if self.block[name] > self.now:
                raise InputError(f"the saved field '{name}' lies after the saved step, {self.now}.")

    def carry_over(self, saved: Self, step_ratio: float = 1.0) -> None:
        """Begin a new run, an unknown time later, with what `saved` knows.

        One of `saved`'s steps lasted `step_ratio` of this learner's. This one keeps its settings,
        and must not have stepped yet. If it raises, nothing has changed.
        """
        if type(saved) is not type(self):
            raise InputError(f"A {self.KIND} cannot take over from {type(saved).__name__}.")
        if self.now:
            raise InputError(f"This {self.KIND} has run already: carry over into a new one.")
        self._take_knowledge(saved, check_number("step_ratio", step_ratio, 1e-9, 1e9))

    def _take_knowledge(self, saved: Self, step_ratio: float) -> None:
        raise NotImplementedError

    def step(self, elapsed: int = 1) -> bool:
        """Advance by `elapsed` steps and say whether to act now. Skipped steps never act."""
        if type(elapsed) is not int or not 1 <= elapsed <= MAX_STEPS:
            elapsed = check_integer("elapsed", elapsed, 1, MAX_STEPS)
        return self._step(self.block.bytes, elapsed)

    def feedback(self, rewarded: bool, steps_ago: int | None = None) -> None:
        """Give the outcome of the latest action, or of the one taken `steps_ago` steps ago.

        An action whose outcome never comes teaches nothing.
        """
        if not isinstance(rewarded, bool | np.bool_ | Real) or math.isnan(rewarded):
            raise InputError(f"rewarded must be True or False, not {rewarded!r}.")
        ago = LATEST if steps_ago is None else check_integer("steps_ago", steps_ago)
        if not self._feedback(self.block.bytes, bool(rewarded > 0), ago):
            raise InputError(
                "No action is waiting for this outcome: call feedback once for each step that "
                "returned True."
            )
