"""The agent that learns what to do after any cues, and when. docs/cue-agent.md explains it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents import cue_kernel as ck
from rtclock.models.agents import td_kernel as td
from rtclock.models.agents import window_kernel as wk
from rtclock.models.agents.cue_kernel import MAX_REWARD, MAX_STEPS
from rtclock.models.agents.cue_migration import carry_over
from rtclock.models.agents.td_learner import PROBLEMS, VALUE, check_reward
from rtclock.models.learner import (
    COUNT,
    FLAG,
    RANDOM,
    SHARE,
    Bounds,
    Learner,
    SavedFields,
    read_knowledge,
)
from rtclock.primitives.block import Block
from rtclock.primitives.random import random_state

MAX_CUES, MAX_ACTIONS, MAX_WINDOWS = 63, 62, 16_384
_SPARE_WINDOWS = 4  # For guesses, which would otherwise push out what is known.

Situation = tuple[tuple[int, ...], ...]  # The cues that were on, stretch by stretch.

_NUMBER = (float, int, np.floating, np.integer, np.bool_)
_IN_TRIAL = ck.CUE_AGENT.fields["in_trial"][1]  # type: ignore[index]


class Window(NamedTuple):
    """A time at which an action has been found to pay."""

    situation: Situation  # Before the latest act that paid.
    action: int
    steps: float  # From the last change of the cues to that act.
    scales: bool  # Whether its time follows an interval that was shown.
    hit_rate: float
    tries: int


def _check_reward(reward: float) -> float:
    reward = check_reward(reward)
    if abs(reward) > MAX_REWARD:
        raise InputError(f"reward must be within {MAX_REWARD:g} of 0, not {reward}.")
    return reward


def _from_version_1(settings: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    agent = CueAgent(**settings)
    carry_over(arrays, agent.block)
    arrays |= read_knowledge(agent.block, agent.saved_fields())


class CueAgent(Learner):
    """Sees which cues are on, and learns from rewards what to do and when. Action 0 is waiting.

    Call `start`, then `step` every 10 to 100 ms, then `end`. A reward may come at any step, and
    must be within 1e12 of 0. While `frozen` it neither explores nor learns, and it waits if it sees
    a cue that it has never met, or lacks one that always came.

    There may be 63 `cues` and 62 `actions`. It has room for a window for each action in each of so
    many `situations`, up to 16,384 in all, and then gives up the one that was unused for longest.
    It can tell apart a cue's first four pulses and its latest, and acts at most 16 times in a
    trial. While it learns, it takes a trial with no act in 100,000 steps to be waiting for one.
    """

    KIND = "cue agent"
    MIGRATIONS = (_from_version_1,)

    def __init__(self, cues: int, actions: int = 2, seed: int = 0, *, situations: int = 64) -> None:
        self.cues = check_integer("cues", cues, 1, MAX_CUES)
        self.actions = check_integer("actions (waiting is one)", actions, 2, MAX_ACTIONS)
        room = check_integer("situations", situations, 1, MAX_WINDOWS // (self.actions - 1))
        seed = check_integer("seed", seed)
        rows, marks = wk.FIRST + room * (self.actions - 1) + _SPARE_WINDOWS, 1 + cues * wk.PER_CUE
        block = Block(
            ck.CUE_AGENT,
            **dict.fromkeys(ck.PER_WINDOW, rows),
            **dict.fromkeys(ck.PER_MARK, marks),
            **dict.fromkeys(ck.PER_TRY, wk.TRIES),
            **dict.fromkeys(("values", "visits"), (rows, 3, 2)),
            tried=(marks, wk.TRIES),
            parts=(rows, wk.PARTS),
            shapes=(rows, wk.SHAPES),
            paths=(rows, ck.PATH),
            path=ck.PATH,
            q_values=self.actions,
            choices=(ck.MAX_CHOICES, 4),
            earned_before=ck.MAX_CHOICES,
            rows=wk.FIRST,
            good=1.0,
            floor=MAX_REWARD,
            probe_mark=-1,
            always_on=-1,
            readings=(cues * wk.HOLDS.size, 3),
            phase=np.random.default_rng(seed).random(),
            random=random_state(seed),
        )
        settings = {"cues": self.cues, "actions": self.actions, "seed": seed, "situations": room}
        super().__init__(block, settings)

    def start(self, observation: ArrayLike) -> int:
        """Begin a trial, and choose its first action. A cue is on if its number is over 0.5."""
        cues = self._mask(observation)
        if self.block.bytes[_IN_TRIAL]:
            raise InputError(PROBLEMS[td.IN_EPISODE])
        return ck.cue_start(self.block.bytes, cues)

    def step(self, reward: float, observation: ArrayLike, elapsed: float = 1.0) -> int:
        """Take the last action's reward and the cues `elapsed` steps after it; choose the next."""
        reward, cues = _check_reward(reward), self._mask(observation)
        if type(elapsed) is not float or not 0 <= elapsed <= MAX_STEPS:
            elapsed = check_number("elapsed", elapsed, 0, MAX_STEPS)
        if not self.block.bytes[_IN_TRIAL]:
            raise InputError(PROBLEMS[td.NO_EPISODE])
        return ck.cue_step(self.block.bytes, reward, cues, elapsed)

    def end(self, reward: float) -> None:
        """End the trial with the reward for its last action, and learn from it."""
        if not ck.cue_end(self.block.bytes, _check_reward(reward)):
            raise InputError(PROBLEMS[td.NO_EPISODE])

    def abort(self) -> None:
        """Drop the trial, if one is under way, and learn nothing from it."""
        ck.cue_abort(self.block.bytes)

    @property
    def q_values(self) -> NDArray[np.float64]:
        """The value of each action, and of waiting, when a window last fell due."""
        return self.block["q_values"].copy()

    @property
    def td_error(self) -> float:
        """In the value of the last trial's first choice."""
        return self.block["td_error"]

    @property
    def overflows(self) -> int:
        """How many windows it has given up to make room for new ones."""
        return self.block["overflows"]

    @property
    def windows(self) -> list[Window]:
        """What it has found to pay more than waiting does, and when."""
        b, cues = self.block, range(self.cues)
        return [
            Window(
                tuple(tuple(c for c in cues if on >> c & 1) for on in b["paths"][row] if on >= 0),
                int(b["parts"][row, wk.ACTION]),
                float(b["steps"][row]),
                bool(b["shapes"][row, wk.SLOPE]),
                float(b["hits"][row] / max(b["tries"][row], 1)),
                int(b["tries"][row]),
            )
            for row in self._paying_rows()
        ]

    @property
    def situations(self) -> list[Situation]:
        """Those in which its windows last paid."""
        return list(dict.fromkeys(window.situation for window in self.windows))

    @property
    def heeded_cues(self) -> list[int]:
        """Those that its windows depend on."""
        marks = self.block["parts"][self._paying_rows(), wk.ANCHOR :]
        return np.unique((marks[marks > 0] - 1) // wk.PER_CUE).tolist()

    def saved_fields(self) -> SavedFields:
        rows, marks = self.block["hits"].size, self.block["marks"].size
        ends = {"owners": rows, "reviewed": rows, "choices": rows, "next_try": wk.TRIES}
        ends |= {"anchors": marks, "parts": max(marks, self.actions), "depth": 2**62}
        ends |= {"act_count": ck.MAX_ACTS + 1, "chosen": ck.MAX_CHOICES + 1}
        return {
            **dict.fromkeys(self.block.fields(), VALUE),
            **dict.fromkeys(("visits", "usuals", "goods", "readings", "hits"), COUNT),
            **dict.fromkeys(("cues", "unsettled"), Bounds(0, 2**self.cues - 1)),
            **{name: Bounds(0, end - 1) for name, end in ends.items()},
            **{"rows": Bounds(wk.FIRST, rows), "probe_mark": Bounds(-1, marks - 1)},
            **{"phase": SHARE, "frozen": FLAG, "good": Bounds(1e-30, 1e30), "random": RANDOM},
            "actions": Bounds(1 - self.actions, self.actions - 1),
        }

    def after_loading(self) -> None:
        parts, most = self.block["parts"], self.block["choices"].max(axis=0)
        beyond = parts[:, wk.ANCHOR :].max() >= self.block["marks"].size
        if beyond or parts[:, wk.ACTION].max() >= self.actions or most[1] > 2 or most[2] > 1:
            raise InputError("a window names a cue or an action that the agent does not have.")

    def _paying_rows(self) -> list[int]:
        waiting, acting = self.block["values"][:, wk.PASSES].T
        pays = acting - waiting > ck.LEAST_GAIN * self.block["good"]
        return np.flatnonzero(pays & (self.block["parts"][:, wk.ACTION] > 0)).tolist()

    def _mask(self, observation: ArrayLike) -> int:
        values = observation if type(observation) is np.ndarray else np.asarray(observation, object)
        if values.size != self.cues:
            raise InputError(
                f"observation must have one number for each of {self.cues} cues, not {values.size}."
            )
        mask = 0
        for cue, value in enumerate(values.ravel().tolist()):
            if not isinstance(value, _NUMBER) or value != value:
                raise InputError(f"observation must hold numbers, but cue {cue} is {value!r}.")
            if value > 0.5:
                mask |= 1 << cue
        return mask
