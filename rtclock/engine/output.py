"""What an engine tells its user."""

import math
from collections import namedtuple
from collections.abc import Iterable
from typing import Any, NamedTuple

from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import NO_ACTION, OUTPUTS, Blocked, Fault, News, Outcome
from rtclock.models.agents.timing_agent import Action
from rtclock.perception.timer.interval_timer import Estimate
from rtclock.perception.zones import ZoneState

_by_name: Any = namedtuple("Outputs", OUTPUTS.names or ())._make  # type: ignore[attr-defined]
CUE_OVERFLOW = (
    "the cue agent has given up something that it had learned, for want of room. "
    "Raise `situations` in the setting cue_agent"
)
_ANSWER, _TRIAL_END = int(News.ANSWER), int(News.TRIAL_END)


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
    cue_action: int | None  # on the tick that the cue agent acts; never 0, which is waiting
    cue_action_number: int
    zones: dict[str, ZoneState]
    commands: tuple[float, ...]  # the control law's

    @classmethod
    def of(cls, record: Any, settings: EngineSettings) -> "Output":
        out = _by_name(record.item())
        return cls(
            _estimate(out.seconds, out.low, out.high, out.informative),
            Action(out.action) if out.news & _ANSWER else None,
            out.td_error,
            bool(out.act_now),
            out.action_number,
            out.act_number,
            Outcome(out.outcome) if out.news & _TRIAL_END else None,
            _intervals(out, settings.intervals),
            faults_in(out.faults),
            out.cue_action or None,
            out.cue_action_number,
            {name: ZoneState(out.zone_states[i]) for i, name in enumerate(settings.zones)},
            tuple(out.commands.tolist()),
        )

    def afterwards(self) -> "Output":
        """The output of each following tick at which nothing happens."""
        if self.act_now or not (self.action is self.outcome is self.cue_action is None):
            return self._replace(action=None, act_now=False, outcome=None, cue_action=None)
        return self


class Motion(NamedTuple):
    """The sensor's pose since its first scan, and its velocity in its own frame."""

    x_m: float
    y_m: float
    heading_rad: float
    forward_m_s: float
    left_m_s: float
    turn_rad_s: float
    quality: float  # from 0, where the scans do not show some direction, to 1
    forward_variance: float
    left_variance: float
    turn_variance: float


class ZoneStatus(NamedTuple):
    """Times are the wall clock's. The forecast is NaN where the schedule knows none."""

    state: ZoneState
    since_s: float
    probability: float  # that it is open now
    opens_s: float  # The next opening,
    low_s: float  # and its 90% interval.
    high_s: float
    arrive_s: float  # The best moment to be there.
    period_s: float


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
    state: dict[str, float]  # the control law's
    motion: Motion | None
    felt_s: float
    pace: float  # felt over real time; NaN until it is known
    wall_s: float
    zones: dict[str, ZoneStatus]
    cue_trials: int  # These two are over the cue agent's life.
    rewarded_cue_trials: int
    skipped_cue_trials: int
    cue_overflows: int  # Windows that the cue agent has given up for want of room.
    blocked: Blocked

    @classmethod
    def of(
        cls, record: Any, report: Any, settings: EngineSettings, state_names: Iterable[str] = ()
    ) -> "Snapshot":
        out, motion = _by_name(record.item()), Motion(*report["motion"].item())
        zones = zip(out.zone_states, out.zone_since_s.tolist(), report["forecasts"], strict=True)
        fields = out._asdict() | {
            "estimate": _estimate(out.seconds, out.low, out.high, out.informative),
            "action": None if out.action == NO_ACTION else Action(out.action),
            "intervals": _intervals(out, settings.intervals),
            "commands": tuple(out.commands.tolist()),
            "faults": faults_in(out.faults),
            "blocked": Blocked(out.blocked),
            "state": dict(zip(state_names, out.named_state.tolist(), strict=False)),
            "motion": motion if math.isfinite(motion.turn_variance) else None,
            "zones": {
                name: ZoneStatus(ZoneState(state), since_s, *forecast.tolist())
                for name, (state, since_s, forecast) in zip(settings.zones, zones, strict=False)
            },
        }
        return cls._make(fields[name] for name in cls._fields)


def faults_in(bits: int) -> tuple[Fault, ...]:
    return tuple(fault for fault in Fault if bits & fault) if bits else ()


def _estimate(seconds: float, low: float, high: float, informative: float) -> Estimate | None:
    return None if math.isnan(seconds) else Estimate(seconds, low, high, bool(informative))


def _intervals(out: Any, count: int) -> tuple[Estimate | None, ...]:
    return tuple([_estimate(*row) for row in out.intervals[:count].tolist()]) if count else ()
