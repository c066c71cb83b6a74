"""The agent that learns what to do after any cues, and when. docs/cue-agent.md explains it."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents import td_kernel as td
from rtclock.models.agents.cue_kernel import (
    AIMING,
    COMPARISONS,
    CUE_AGENT,
    MAX_REWARD,
    MAX_STEPS,
    NOWHERE,
    OMITTING,
    cue_abort,
    cue_end,
    cue_start,
    cue_step,
)
from rtclock.models.agents.microstimuli import Microstimuli
from rtclock.models.agents.td_learner import (
    PROBLEMS,
    VALUE,
    EpisodicLearner,
    check_reward,
    td_fields,
)
from rtclock.models.agents.window_kernel import PAST, RULERS, TEMPLATES, WINDOWS
from rtclock.models.learner import COUNT, FLAG, SHARE, Bounds, SavedFields
from rtclock.primitives.block import Block

MAX_CUES, MAX_ACTIONS = 63, 62
MAX_WINDOWS = 16_384
_MICROSTIMULI, _WIDTH = 8, 0.1
_RULE = {"learning_rate": 0.15, "first_rate": 0.7, "discount": 1.0, "trace_decay": 0.5}
_HALVING_VISITS = 10.0

Situation = tuple[tuple[int, ...], ...]  # The cues that were on, stretch by stretch.

_STEPS = Bounds(0, MAX_STEPS)
_NUMBER = (float, int, np.floating, np.integer, np.bool_)
_IN_TRIAL = CUE_AGENT.fields["in_trial"][1]  # type: ignore[index]
_LOG_STEPS = 2 * math.log(MAX_STEPS)


class Window(NamedTuple):
    """A time at which an action has been found to pay."""

    situation: Situation
    action: int
    steps: float  # From the last change of the cues to the latest act that paid.
    scales: bool  # Whether that time follows an interval that was shown.
    hit_rate: float
    tries: int


def _check_reward(reward: float) -> float:
    reward = check_reward(reward)
    if abs(reward) > MAX_REWARD:
        raise InputError(f"reward must be within {MAX_REWARD:g} of 0, not {reward}.")
    return reward


class CueAgent(EpisodicLearner):
    """Sees which cues are on, and learns from rewards what to do and when. Action 0 is waiting.

    It acts at most once between two changes of the cues. `situations` is how many sequences of
    cues it can hold, counting each beginning of a longer one.
    """

    KIND = "cue agent"

    def __init__(self, cues: int, actions: int = 2, seed: int = 0, *, situations: int = 64) -> None:
        self.cues = check_integer("cues", cues, 1, MAX_CUES)
        self.actions = check_integer("actions (waiting is one)", actions, 2, MAX_ACTIONS)
        room = check_integer("situations", situations, 1, MAX_WINDOWS // (self.actions - 1))
        seed = check_integer("seed", seed)
        stimuli = Microstimuli(COMPARISONS, _MICROSTIMULI, _WIDTH, unit_norm=True)
        count = room * (self.actions - 1)
        windows = Block(
            WINDOWS,
            **dict.fromkeys(("searches", "tries", "hits", "misses", "tops", "best"), count),
            phases=np.random.default_rng(seed).random(count),
            found_ages=np.full(count, -1.0),
            origins=(count, len(RULERS)),
            sums=(count, 2, len(RULERS), TEMPLATES),
            fits=TEMPLATES,
        )
        weights = np.zeros((room, self.actions + 1, stimuli.size + 1))  # With search, and a bias.
        block = Block(
            CUE_AGENT,
            **td_fields(seed, weights, **_RULE) | {"states": 0},
            normalised=True,
            halving_visits=_HALVING_VISITS,
            stimuli=stimuli.block,
            windows=windows,
            **dict.fromkeys(("cue_masks", "passes", "reaches", "promises"), room),
            **dict.fromkeys(("doubtful", "ages", "plans", "aims", "acted", "manners"), room),
            **dict.fromkeys(("rewards", "wait_values", "prospects"), room),
            **dict.fromkeys(("usual_features", "seen_features"), (room, stimuli.size)),
            parents=np.full(room, NOWHERE),
            usual_logs=(room, PAST),
            pasts=(room, PAST + 1),
            logs=PAST,
            features=stimuli.size + 1,
        )
        super().__init__(
            block, {"cues": self.cues, "actions": self.actions, "seed": seed, "situations": room}
        )

    def start(self, observation: ArrayLike) -> int:
        """Begin a trial, and choose its first action. A cue is on if its number is over 0.5."""
        cues = self._mask(observation)
        if self._in_trial():
            raise InputError(PROBLEMS[td.IN_EPISODE])
        return cue_start(self.block.bytes, cues)

    def step(self, reward: float, observation: ArrayLike, elapsed: float = 1.0) -> int:
        """Take the last action's reward and the cues `elapsed` steps after it; choose the next."""
        reward, cues = _check_reward(reward), self._mask(observation)
        if type(elapsed) is not float or not 0 <= elapsed <= MAX_STEPS:
            elapsed = check_number("elapsed", elapsed, 0, MAX_STEPS)
        if not self._in_trial():
            raise InputError(PROBLEMS[td.NO_EPISODE])
        return cue_step(self.block.bytes, reward, cues, elapsed)

    def end(self, reward: float) -> None:
        """End the trial with the reward for its last action, and learn from it."""
        if not cue_end(self.block.bytes, _check_reward(reward)):
            raise InputError(PROBLEMS[td.NO_EPISODE])
        if self.block["astray"] and self.block["states"] == self.settings["situations"]:
            warnings.warn(
                f"This task has more than the {self.settings['situations']} situations that the "
                "CueAgent has room for, and in the others it only waits. Make one with more "
                "`situations`, or leave out cues that flicker or do not matter.",
                RuntimeWarning,
                stacklevel=2,
            )

    def abort(self) -> None:
        """Drop the trial, if one is under way, and all that was learned during it."""
        cue_abort(self.block.bytes)

    @property
    def q_values(self) -> NDArray[np.float64]:
        """Each action's value, in its window, as of the latest change of the cues."""
        return super().q_values[: self.actions]

    @property
    def overflows(self) -> int:
        """How many trials met a situation for which there was no room."""
        return self.block["overflows"]

    @property
    def situations(self) -> list[Situation]:
        """Those that it knows, in the order of the first axis of `weights`."""
        known: list[Situation] = []
        for index in range(self.block["states"]):
            parent, mask = self.block["parents"][index], int(self.block["cue_masks"][index])
            on = tuple(cue for cue in range(self.cues) if mask >> cue & 1)
            known.append((on,) if parent == NOWHERE else (*known[parent], on))
        return known

    @property
    def windows(self) -> list[Window]:
        """What it has found to pay, and when."""
        w, situations = self.block.children["windows"], self.situations
        return [
            Window(
                situations[i // (self.actions - 1)],
                i % (self.actions - 1) + 1,
                float(w["found_ages"][i]),
                bool(RULERS[w["best"][i] // TEMPLATES, 1]),
                float(w["hits"][i] / w["tries"][i]),
                int(w["tries"][i]),
            )
            for i in np.flatnonzero(w["tries"][: len(situations) * (self.actions - 1)]).tolist()
        ]

    def saved_fields(self) -> SavedFields:
        room = self.settings["situations"]
        counts = ("searches", "tries", "hits", "misses")
        return {
            **super().saved_fields(),
            **dict.fromkeys(("in_trial", "astray", "overdue"), FLAG),
            **dict.fromkeys(("doubtful", "acted"), FLAG),
            **dict.fromkeys(
                ("overflows", "passes", *(f"windows.{each}" for each in counts)), COUNT
            ),
            **dict.fromkeys(("states", "states_before"), Bounds(0, room)),
            **dict.fromkeys(("situation", "parents"), Bounds(NOWHERE, room - 1)),
            **dict.fromkeys(("cues", "cue_masks"), Bounds(0, 2**self.cues - 1)),
            **dict.fromkeys(("reaches", "pasts", "ages", "aims"), _STEPS),
            **dict.fromkeys(("promises", "wait_values", "prospects"), VALUE),
            **dict.fromkeys(("usual_features", "seen_features"), Bounds(-2, 2)),
            "best_reward": Bounds(0, MAX_REWARD),
            "rewards": Bounds(-MAX_REWARD, MAX_REWARD),
            "plans": Bounds(0, self.actions - 1),
            "manners": Bounds(AIMING, OMITTING),
            "usual_logs": Bounds(0, _LOG_STEPS),
            "windows.phases": SHARE,
            "windows.found_ages": Bounds(-1, MAX_STEPS),
            "windows.tops": Bounds(0, VALUE.high),
            "windows.best": Bounds(0, len(RULERS) * TEMPLATES - 1),
            "windows.origins": Bounds(-_LOG_STEPS, _LOG_STEPS),
            "windows.sums": Bounds(0, 1e6),
        }

    def after_loading(self) -> None:
        super().after_loading()
        parents = self.block["parents"]
        if (parents >= np.arange(parents.size)).any():
            raise InputError("a situation follows itself or a later one.")

    def _in_trial(self) -> bool:
        return bool(self.block.bytes[_IN_TRIAL])

    def _mask(self, observation: ArrayLike) -> int:
        values = (
            np.asarray(observation, object) if type(observation) is not np.ndarray else observation
        )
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
