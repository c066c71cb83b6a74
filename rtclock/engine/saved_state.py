"""The state file: an engine's model, what its learners know, its tallies and a law's numbers."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from rtclock.engine.learners import MEMBERS
from rtclock.errors import InputError, check_integer, check_number
from rtclock.models.learner import Learner, read_knowledge
from rtclock.models.schedule.learner import Schedule
from rtclock.perception.model import TimeModel
from rtclock.storage import Arrays, FilePath, bring_up_to_date, load_archive, save_archive

KIND = "state"
TALLIES = ("episodes", "correct", "cue_trials", "rewarded_cue_trials")
ZONE_PREFIX = "zones."


class SavedLearner(NamedTuple):
    learner: Learner
    step_s: float = 1.0  # How long the steps that it counts in are.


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
    for name, (learner, step_s) in state.learners.items():
        parts[name] = read_knowledge(learner.block, learner.saved_fields())
        version = len(learner.MIGRATIONS) + 1
        entry = {"version": version, "settings": learner.settings, "step_s": step_s}
        settings["learners"][name] = entry
    if state.model is not None:
        settings["model"], parts["model"] = state.model.to_archive()
    arrays = {f"{part}.{k}": v for part, fields in parts.items() for k, v in fields.items()}
    save_archive(path, KIND, len(_MIGRATIONS) + 1, settings, arrays)


def _read_learner(name: str, entry: dict[str, Any], arrays: Arrays) -> SavedLearner:
    kind = Schedule if name.startswith(ZONE_PREFIX) else MEMBERS[name].kind
    settings, knowledge = dict(entry["settings"]), _within(arrays, name)
    bring_up_to_date(f"its {kind.KIND}", entry["version"], kind.MIGRATIONS, settings, knowledge)
    step_s = check_number("step_s", entry["step_s"], 0, above=True)
    return SavedLearner(kind.from_knowledge(settings, knowledge), step_s)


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
