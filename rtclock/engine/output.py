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
    """The result of one tick.

    - `commands`: the control law's eight outputs.
    - `faults`: why outputs are held safe, if they are.
    - `zones`: each zone's ZoneState, by name.
    - `estimate`: the latest trial's Estimate, from when it is ready until the next trial begins.
    - `intervals`: the latest reading of each of your own timers. It is None until it is ready, and
      not informative if nothing was timed.
    - `action`: SHORT or LONG on the tick that the timing agent answers, and otherwise None.
    - `outcome`: an Outcome on the tick that a trial ends, and otherwise None.
    - `td_error`: the timing agent's latest.
    - `act_now`: whether the periodic learner acts on this tick.
    - `cue_action`: the cue agent's action, from 1 up, on the tick that it acts, and otherwise None.
    - `action_number`, `act_number`, `cue_action_number`: the number of the latest action of each
      kind, for `push_reward(answers=...)`.
    """

    estimate: Estimate | None
    action: Action | None
    td_error: float
    act_now: bool
    action_number: int
    act_number: int
    outcome: Outcome | None
    intervals: tuple[Estimate | None, ...]
    faults: tuple[Fault, ...]
    cue_action: int | None
    cue_action_number: int
    zones: dict[str, ZoneState]
    commands: tuple[float, ...]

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
    """The engine's state between two ticks.

    - `time_s`, `wall_s`: the engine's time since it was made, and Unix time.
    - `felt_s`, `pace`: felt time, and felt over real time. Until the pace is known it is NaN, and
      `felt_s` runs like a clock.
    - `commands`, `state`: the control law's outputs, and its own numbers by name.
    - `faults`, `blocked`: why outputs are held safe, and why the law stands.
    - `motion`: the sensor's pose since its first scan (`x_m`, `y_m`, `heading_rad`), its velocity
      (`forward_m_s`, `left_m_s`, `turn_rad_s`) with variances, and a `quality` from 0 to 1. It is
      None until two scans have been followed.
    - `zones`: by name, each zone's `state` and `since_s`, and its forecast. That is the
      `probability` that it is open now, the next opening `opens_s` with its 90% interval `low_s` to
      `high_s`, the best moment `arrive_s` to be there, and the strongest `period_s`. Times are the
      wall clock's, and NaN where the schedule knows none.
    - `estimate`, `interval_s`, `action`: how long the latest trial felt, how long it was by the
      clock, and its answer. They stand until the next trial begins.
    - `td_error`, `intervals`: as in an Output.

    The rest are counts. Those of learned trials are over the learner's life, across saved states.

    - `scans`: scans taken.
    - `episodes`, `correct`, `skipped`: the timing agent's trials that were learned from, those of
      them that were answered correctly, and those that could not be learned from.
    - `cue_trials`, `rewarded_cue_trials`, `skipped_cue_trials`: the same for the cue agent.
    - `cue_overflows`: windows that the cue agent has given up for want of room.
    - `acts`, `rewarded_acts`, `offered`: the periodic learner's acts, and the rewards that the
      built-in fixed-interval task has offered.
    - `unclaimed_rewards`: rewards that came when no action awaited one.
    """

    time_s: float
    scans: int
    estimate: Estimate | None
    interval_s: float
    action: Action | None
    td_error: float
    episodes: int
    correct: int
    skipped: int
    acts: int
    rewarded_acts: int
    offered: int
    unclaimed_rewards: int
    intervals: tuple[Estimate | None, ...]
    commands: tuple[float, ...]
    faults: tuple[Fault, ...]
    state: dict[str, float]
    motion: Motion | None
    felt_s: float
    pace: float
    wall_s: float
    zones: dict[str, ZoneStatus]
    cue_trials: int
    rewarded_cue_trials: int
    skipped_cue_trials: int
    cue_overflows: int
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
