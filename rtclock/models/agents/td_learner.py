"""Temporal-difference learning over any features: a tool of its own, and TimingAgent's base."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents import td_kernel as td
from rtclock.models.learner import COUNT, FLAG, RANDOM, SHARE, Bounds, Learner, SavedFields
from rtclock.primitives.block import Block
from rtclock.primitives.random import random_state

MAX_WEIGHTS = 10_000_000
VALUE = Bounds(-1e50, 1e50)  # Leaves room to multiply several without overflow.
_RANDOM_STREAM = 42

PROBLEMS = {
    td.NO_EPISODE: "No episode is under way: call start() first.",
    td.IN_EPISODE: "An episode is under way: call end(reward) or abort() before start().",
    td.BAD_FEATURES: "features must be finite, but they hold NaN or inf.",
    td.DIVERGED: "Learning has diverged: make a new learner with a lower learning_rate.",
}


def td_fields(seed: int, weights: NDArray[np.float64], **fractions: float) -> dict[str, Any]:
    """Values for TD_FIELDS. `weights` is (states, actions, features); the rest are from 0 to 1."""
    states, actions, features = weights.shape
    learned = {"base": weights, "visits": (states, actions), "usual_values": states}
    return {
        **{name: check_number(name, value, 0, 1) for name, value in fractions.items()},
        **learned,
        **{f"{name}_before": value for name, value in learned.items()},
        "states": states,
        "scale": 1.0,
        "q_values": actions,
        "q_per_gain": actions,
        "traces": weights.shape,
        "late_features": features,
        "random": random_state(seed, _RANDOM_STREAM),
    }


def check_reward(reward: float) -> float:
    if type(reward) is float and math.isfinite(reward):  # The usual case, at a tenth of the cost.
        return reward
    return check_number("reward", int(reward) if isinstance(reward, np.bool_) else reward)


def action_mask(allowed: Iterable[int] | None, actions: int) -> int:
    if allowed is None:
        return td.ANY_ACTION
    last = min(actions, td.LAST_MASK_BIT) - 1
    chosen = allowed if isinstance(allowed, Iterable) else [allowed]
    if bits := {1 << check_integer("an allowed action", each, 0, last) for each in chosen}:
        return sum(bits)
    raise InputError("allowed must hold at least one action, or be None to allow them all.")


class EpisodicLearner(Learner):
    """What can be done with any block that begins with TD_FIELDS."""

    def saved_fields(self) -> SavedFields:
        states, actions, _ = self.block["base"].shape
        learned = {"base": VALUE, "visits": COUNT, "usual_values": VALUE, "exploration": SHARE}
        return {
            **learned,
            **{f"{name}_before": bounds for name, bounds in learned.items()},
            **dict.fromkeys(("gain", "traces", "td_error", "q_values", "late_features"), VALUE),
            "frozen": FLAG,
            "in_episode": FLAG,
            "worst_reward": Bounds(VALUE.low, 0),
            "scale": Bounds(td.LEAST_SCALE, 1),
            "state": Bounds(0, states - 1),
            "action": Bounds(0, actions - 1),
            "random": RANDOM,
        }

    def after_loading(self) -> None:
        block = self.block
        if not block["in_episode"] and (block["gain"] or block["traces"].any()):
            raise InputError("it has eligibility traces, but no episode is under way.")

    def end(self, reward: float) -> None:
        """End the episode, and learn from the reward for its last action."""
        if not td.td_end(self.block.bytes, check_reward(reward)):
            raise InputError(PROBLEMS[td.NO_EPISODE])

    def abort(self) -> None:
        """Drop the episode, if one is under way, and all that was learned during it."""
        td.td_abort(self.block.bytes)

    @property
    def q_values(self) -> NDArray[np.float64]:
        """Each action's value at the latest choice."""
        return self.block["q_values"].copy()

    @property
    def td_error(self) -> float:
        """From the latest `step` or `end`; 0 after `start`."""
        return self.block["td_error"]

    @property
    def exploration(self) -> float:
        """Epsilon, as far as it has decayed."""
        return self.block["exploration"]

    @property
    def weights(self) -> NDArray[np.float64]:
        """A copy, (actions, features), or with a first axis if states have their own."""
        weights = self.block["base"] + self.block["gain"] * self.block["traces"]
        return weights[0] if len(weights) == 1 else weights

    @weights.setter
    def weights(self, values: ArrayLike) -> None:
        if self.block["in_episode"]:
            raise InputError("Set weights between episodes: call end(reward) or abort() first.")
        shape = self.weights.shape
        try:
            self.block["base"] = np.broadcast_to(np.asarray_chkfinite(values, np.float64), shape)
        except (TypeError, ValueError) as error:
            raise InputError(f"weights must be finite numbers of the shape {shape}.") from error


class TDLearner(EpisodicLearner):
    """Q(lambda) with a weight vector for each action. With one action it is TD(lambda) prediction.

    `trace_decay` is lambda. `exploration` is epsilon, which shrinks by `exploration_decay` at each
    step. `normalised` divides each step's learning rate by the squared length of its features.
    A task without episodes calls `start` once and `step` ever after.

    Weights start at zero, and can be set between episodes. There may be ten million, and a saved
    one must be within 1e50 of 0. `allowed` can name the first 63 actions. A learner that diverges
    raises an error.
    """

    KIND = "TD learner"

    def __init__(
        self,
        features: int,
        actions: int = 1,
        *,
        learning_rate: float = 0.01,
        discount: float = 0.98,
        trace_decay: float = 0.95,
        exploration: float = 0.1,
        exploration_decay: float = 1.0,
        normalised: bool = False,
        seed: int = 0,
    ) -> None:
        self.features = check_integer("features", features, 1, MAX_WEIGHTS)
        self.actions = check_integer("actions", actions, 1, MAX_WEIGHTS // self.features)
        fractions = {
            "learning_rate": learning_rate,
            "discount": discount,
            "trace_decay": trace_decay,
            "exploration": exploration,
            "exploration_decay": exploration_decay,
        }
        fields = td_fields(seed, np.zeros((1, self.actions, self.features)), **fractions)
        settings = {"features": self.features, "actions": self.actions, "seed": int(seed)}
        settings |= {name: fields[name] for name in fractions} | {"normalised": bool(normalised)}
        super().__init__(Block(td.TD, normalised=bool(normalised), **fields), settings)

    def start(self, features: ArrayLike, allowed: Iterable[int] | None = None) -> int:
        """Begin an episode, and choose its first action from those `allowed`."""
        return self._step(True, 0.0, features, allowed)

    def step(self, reward: float, features: ArrayLike, allowed: Iterable[int] | None = None) -> int:
        """Learn from the last action's reward and the features that followed; choose the next."""
        return self._step(False, check_reward(reward), features, allowed)

    def _step(
        self, starting: bool, reward: float, features: ArrayLike, allowed: Iterable[int] | None
    ) -> int:
        try:
            x = np.array(features, np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"features must be {self.features} numbers: {error}.") from error
        if x.shape != (self.features,):
            raise InputError(f"features must have the shape ({self.features},), not {x.shape}.")
        mask = action_mask(allowed, self.actions)
        action = td.td_checked_step(self.block.bytes, starting, reward, x, mask)
        if action < 0:
            raise InputError(PROBLEMS[action])
        return action
