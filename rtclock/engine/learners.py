"""The learners that an engine has. A new one needs a row here, and a part that steps it."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import MAX_CUES
from rtclock.errors import InputError
from rtclock.models.agents.cue_agent import CueAgent
from rtclock.models.agents.timing_agent import TimingAgent
from rtclock.models.learner import Learner
from rtclock.models.period_learner.learner import PeriodLearner
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.models.periodic.learner import PeriodicLearner
from rtclock.models.sbf_automaton import SbfAutomaton, draw_periods

_AUTOMATON_UNITS = 900
_CUES = 4


class Member(NamedTuple):
    switch: str  # What turns it on, in the setting `learners`.
    kind: type[Learner]
    step_setting: str  # The setting that says how long its step is.
    arguments: Callable[[EngineSettings], dict[str, Any]]


def _for_period_learner(s: EngineSettings) -> dict[str, Any]:
    return {
        "max_period": s.slots(s.max_period_s),
        "hold": None if s.hold_s is None else s.slots(s.hold_s),
        "min_gap": s.slots(s.min_gap_s),
        "max_delay": s.slots(s.reward_wait_s),
        "search_budget": s.search_budget,
    }


def _for_automaton(s: EngineSettings) -> dict[str, Any]:
    periods = draw_periods(_AUTOMATON_UNITS, max(2, s.slots(FixedIntervalTask().period_s)))
    return {"periods": periods, "seed": s.seed, "min_gap": s.slots(s.min_gap_s)}


def _for_cue_agent(s: EngineSettings) -> dict[str, Any]:
    named = [*s.start_cues, *(zone.cue or 0 for zone in s.zones.values())]
    return {"cues": _CUES if max(named) < _CUES else MAX_CUES, "actions": 2, "seed": s.seed}


# By the name of the engine's attribute, and of the setting that holds more arguments.
MEMBERS = {
    "agent": Member("agent", TimingAgent, "decision_s", lambda s: {"seed": s.seed}),
    "period_learner": Member("period", PeriodLearner, "tick_s", _for_period_learner),
    "automaton": Member("automaton", SbfAutomaton, "tick_s", _for_automaton),
    "cue_agent": Member("cue", CueAgent, "cue_step_s", _for_cue_agent),
}


def build_learner(name: str, s: EngineSettings) -> Any:
    member = MEMBERS[name]
    try:
        learner = member.kind(**member.arguments(s) | getattr(s, name))
    except TypeError as error:
        raise InputError(f"The setting {name} does not fit its learner: {error}") from error
    learner.frozen = s.frozen
    return learner


def step_s(name: str, s: EngineSettings) -> float:
    return getattr(s, MEMBERS[name].step_setting)


def difference(name: str, own: Learner, own_step_s: float, saved: Learner, saved_s: float) -> str:
    """A setting in which two learners differ, in words; or nothing."""
    step = MEMBERS[name].step_setting.replace("decision", "step")
    pairs = {step: (saved_s, own_step_s)} | {
        f"{name}.{key}": (saved.settings.get(key), value)
        for key, value in own.settings.items()
        if key != "seed"
    }
    for setting, (was, now) in pairs.items():
        if was != now:
            return f"it was learned with {setting} = {was!r:.40}, and this run has {now!r:.40}"
    return ""


def take_over(name: str, own: Any, own_step_s: float, saved: Any, saved_s: float) -> Learner:
    """A learner with `own`'s settings and `saved`'s knowledge, for a run that starts afresh."""
    if isinstance(own, PeriodicLearner):
        heir = deepcopy(own)
        heir.carry_over(saved, saved_s / own_step_s)
    elif cause := difference(name, own, own_step_s, saved, saved_s):
        raise InputError(f"{cause}. Use the same settings, or another state file.")
    else:
        heir = deepcopy(saved)
        heir.abort()  # It may have been saved in mid-trial.
    heir.frozen = own.frozen
    return heir
