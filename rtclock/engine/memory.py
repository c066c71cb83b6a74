"""An engine's learners, and how all that it knows goes into a saved state and out of one.

A new learner needs a row in MEMBERS, and a part that steps it.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rtclock.engine.background import Background
from rtclock.engine.control_law import ControlLaw
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import MAX_CUES
from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.agents.cue_agent import CueAgent
from rtclock.models.agents.timing_agent import TimingAgent
from rtclock.models.learner import Learner, read_knowledge
from rtclock.models.period_learner.learner import PeriodLearner
from rtclock.models.periodic.fixed_interval_task import FixedIntervalTask
from rtclock.models.periodic.learner import PeriodicLearner
from rtclock.models.sbf_automaton import SbfAutomaton, draw_periods
from rtclock.models.schedule.learner import Schedule
from rtclock.perception.model import TimeModel
from rtclock.primitives.block import Block
from rtclock.storage import Arrays, FilePath, bring_up_to_date, load_archive, save_archive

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


KIND = "state"
TALLIES = ("episodes", "correct", "cue_trials", "rewarded_cue_trials")
ZONE_PREFIX = "zones."


class SavedLearner(NamedTuple):
    learner: Learner
    step_s: float = 1.0  # How long the steps that it counts in are.
    region: list[float | None] | None = None  # What a zone's schedule was learned on.


class SavedState(NamedTuple):
    model: TimeModel | None
    learners: dict[str, SavedLearner]  # by their names in MEMBERS, or ZONE_PREFIX and a zone's
    tallies: dict[str, int]
    kept: dict[str, float]  # the numbers that control laws asked to keep


def _from_version_1(settings: dict[str, Any], arrays: dict[str, NDArray[Any]]) -> None:
    flat = settings.pop("engine")
    steps = {"agent": "step_s", "period_learner": "tick_s", "automaton": "tick_s"}
    settings["learners"] = {
        name: {"version": 1, "settings": _within(flat, name), "step_s": flat[step]}
        for name, step in steps.items()
    }
    settings["tallies"] = {name: settings.pop(name) for name in ("episodes", "correct")}
    settings["kept"] = {}


_MIGRATIONS = (_from_version_1,)


def _within(values: Any, name: str) -> dict[str, Any]:
    return {k.removeprefix(f"{name}."): v for k, v in values.items() if k.startswith(f"{name}.")}


def write_state(path: FilePath, state: SavedState) -> None:
    parts: dict[str, Arrays] = {}
    settings: dict[str, Any] = {"learners": {}, "tallies": state.tallies, "kept": state.kept}
    for name, (learner, step_s, region) in state.learners.items():
        parts[name] = read_knowledge(learner.block, learner.saved_fields())
        version = len(learner.MIGRATIONS) + 1
        entry = {"version": version, "settings": learner.settings, "step_s": step_s}
        settings["learners"][name] = entry | {"region": region}
    if state.model is not None:
        settings["model"], parts["model"] = state.model.to_archive()
    arrays = {f"{part}.{k}": v for part, fields in parts.items() for k, v in fields.items()}
    save_archive(path, KIND, len(_MIGRATIONS) + 1, settings, arrays)


def _read_learner(name: str, entry: dict[str, Any], arrays: Arrays) -> SavedLearner:
    kind = Schedule if name.startswith(ZONE_PREFIX) else MEMBERS[name].kind
    settings, knowledge = dict(entry["settings"]), _within(arrays, name)
    bring_up_to_date(f"its {kind.KIND}", entry["version"], kind.MIGRATIONS, settings, knowledge)
    step_s = check_number("step_s", entry["step_s"], 0, above=True)
    return SavedLearner(kind.from_knowledge(settings, knowledge), step_s, entry.get("region"))


def read_state(path: FilePath) -> SavedState:
    settings, arrays = load_archive(path, KIND, _MIGRATIONS)
    try:
        model = settings.get("model")
        return SavedState(
            model and TimeModel.from_archive(model, _within(arrays, "model")),
            {name: _read_learner(name, v, arrays) for name, v in settings["learners"].items()},
            {name: check_integer(name, settings["tallies"].get(name, 0)) for name in TALLIES},
            {name: float(value) for name, value in settings["kept"].items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The state in {path} is damaged: {error}") from error


class Memory:
    def __init__(
        self, s: EngineSettings, background: Background, trained: dict[str, Learner]
    ) -> None:
        self._settings, self._background = s, background
        # The cue agent is large, so it exists only if it is used.
        wanted = [name for name in MEMBERS if name != "cue_agent" or "cue" in s.learners]
        self.learners: dict[str, Any] = dict.fromkeys(MEMBERS)
        self.learners |= {name: build_learner(name, s) for name in wanted}
        self.in_use = {k: v for k, v in self.learners.items() if MEMBERS[k].switch in s.learners}
        for name, learner in trained.items():
            if (own := self.learners[name]) is None:
                raise InputError(f"To use this {learner.KIND}, name it in `learners`.")
            own.block.restore(learner.block.export())
            own.frozen |= s.frozen
        # What a state held that this engine has no use for. It is saved again as it was.
        self.dormant: dict[str, SavedLearner] = {}
        self.kept: dict[str, float] = {}
        self.law: ControlLaw | None = None

    def take(self, state: SavedState, engine: Block) -> None:
        """Take all of a state's knowledge, or none."""
        heirs, dormant = [], {}
        for name, saved in state.learners.items():
            if name.startswith(ZONE_PREFIX):
                own = self._background.schedules.get(name.removeprefix(ZONE_PREFIX))
                heir = self._zone_heir(name.removeprefix(ZONE_PREFIX), saved) if own else None
            else:
                own, heir = self.learners[name], self._heir(name, saved)
            if own and heir:
                heirs.append((own, heir))
            else:
                dormant[name] = saved
        for own, heir in heirs:
            heir.frozen = own.frozen
            own.block.restore(heir.block.export())
        for name, count in state.tallies.items():
            engine["out"][name] = count
        self.dormant, self.kept = dormant, state.kept

    def _region(self, name: str) -> list[float | None]:
        zone = self._settings.zones[name]
        return [zone.from_deg, zone.to_deg, zone.near_m, zone.far_m]

    def _zone_heir(self, name: str, saved: SavedLearner) -> Learner:
        schedule: Any = saved.learner
        schedule.timezone = self._settings.timezone
        if saved.region not in (None, self._region(name)):  # It may show another door now.
            schedule.doubt()
        return schedule

    def _heir(self, name: str, saved: SavedLearner) -> Learner | None:
        own, own_step_s = self.learners[name], step_s(name, self._settings)
        if own is None or (
            name not in self.in_use
            and difference(name, own, own_step_s, saved.learner, saved.step_s)
        ):
            return None
        return take_over(name, own, own_step_s, saved.learner, saved.step_s)

    def gather(self, engine: Block, copy: Block, model: TimeModel | None) -> SavedState:
        """`copy` is the engine's block itself, or its bytes as they were between two ticks."""
        learners = {}
        for name, own in self.learners.items():
            if own:
                learners[name] = SavedLearner(twin := deepcopy(own), step_s(name, self._settings))
            if name in self.in_use:
                start = own.block.address - engine.address
                twin.block.bytes[:] = copy.bytes[start : start + own.block.bytes.size]
        for zone in self._background.schedules:
            schedule = self._background.copy_schedule(zone)
            learners[ZONE_PREFIX + zone] = SavedLearner(schedule, region=self._region(zone))
        tallies = {name: int(copy["out"][name]) for name in TALLIES}
        return SavedState(model, learners | self.dormant, tallies, self._kept_by(copy))

    def export(self, engine: Block) -> tuple[dict[str, SavedLearner], dict[str, float]]:
        return self.dormant, self._kept_by(engine)

    def change_law(self, law: ControlLaw | None, engine: Block) -> list[float]:
        """Keep what the last law asked to. Returns the new one's first state."""
        self.kept, self.law = self._kept_by(engine), law
        return self.first_state()

    def first_state(self) -> list[float]:
        if not (law := self.law):
            return []
        return [self.kept.get(k, v) if k in law.keep else v for k, v in law.state.items()]

    def _kept_by(self, engine: Block) -> dict[str, float]:
        if not (law := self.law):
            return self.kept
        values = dict(zip(law.state, engine["out"]["named_state"].tolist(), strict=False))
        return self.kept | {name: values[name] for name in law.keep}
