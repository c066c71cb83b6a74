"""What an engine tells its user."""

import math
from typing import Any, NamedTuple

from rtclock.kernels.agent import Action
from rtclock.kernels.engine_state import NO_ACTION, Fault, News, Outcome
from rtclock.perception.timer import Estimate


class Output(NamedTuple):
    """The result of one tick."""

    estimate: Estimate | None  # of the latest trial, from when it is ready until the next begins
    action: Action | None  # SHORT or LONG, on the tick that the agent answers
    td_error: float  # the latest
    act_now: bool  # The periodic learner acts on this tick.
    action_number: int  # For `push_reward(answers=...)`: the number of the latest `action`,
    act_number: int  # and of the latest act.
    outcome: Outcome | None  # on the tick that a trial ends
    intervals: tuple[Estimate | None, ...]  # the latest reading of each of the user's intervals
    faults: tuple[Fault, ...]

    @classmethod
    def of(cls, out: Any, intervals: int) -> "Output":
        news = int(out["news"])
        return cls(
            _trial_estimate(out),
            Action(out["action"]) if news & News.ANSWER else None,
            float(out["td_error"]),
            bool(out["act_now"]),
            int(out["action_number"]),
            int(out["act_number"]),
            Outcome(out["outcome"]) if news & News.TRIAL_END else None,
            _intervals(out, intervals),
            faults_in(int(out["faults"])),
        )


class Snapshot(NamedTuple):
    """The engine's state between two ticks."""

    time_s: float
    scans: int
    estimate: Estimate | None  # These three describe the latest trial, until the next begins.
    interval_s: float  # by the clock
    action: Action | None
    td_error: float
    episodes: int  # Trials learned from, over the agent's life,
    correct: int  # and how many of them were answered correctly.
    skipped: int  # Trials that could not be learned from.
    acts: int
    rewarded_acts: int
    offered: int  # by the built-in fixed-interval task
    unclaimed_rewards: int  # They came when no action awaited one.
    intervals: tuple[Estimate | None, ...]
    commands: tuple[float, ...]  # the control law's
    faults: tuple[Fault, ...]

    @classmethod
    def of(cls, out: Any, intervals: int) -> "Snapshot":
        fields: dict[str, Any] = {
            "estimate": _trial_estimate(out),
            "action": None if out["action"] == NO_ACTION else Action(out["action"]),
            "intervals": _intervals(out, intervals),
            "commands": tuple(out["commands"].tolist()),
            "faults": faults_in(int(out["faults"])),
        }
        return cls(*(fields[name] if name in fields else out[name].item() for name in cls._fields))


def faults_in(bits: int) -> tuple[Fault, ...]:
    return tuple(fault for fault in Fault if bits & fault) if bits else ()


def _estimate(seconds: float, low: float, high: float, informative: float) -> Estimate | None:
    if math.isnan(seconds):
        return None
    return Estimate(float(seconds), float(low), float(high), bool(informative))


def _trial_estimate(out: Any) -> Estimate | None:
    return _estimate(out["seconds"], out["low"], out["high"], out["informative"])


def _intervals(out: Any, count: int) -> tuple[Estimate | None, ...]:
    return tuple([_estimate(*row) for row in out["intervals"][:count].tolist()])
