"""Fits a control law, which may have been edited, to a log, and finds where its commands differ."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
import numpy as np

from rtclock.engine.control_law import ControlLaw, LawFunction
from rtclock.engine.state import EngineEvent
from rtclock.primitives.block import Block
from rtclock.runtime.log.batch import COMMAND_STEPS, in_steps

_SPAN_GAP_S = 0.25  # Differences that are closer together make one span.


class LoggedLaw(msgspec.Struct):
    name: str
    state: dict[str, float]  # its first values
    params: dict[str, float]  # as the run began
    defaults: dict[str, float]  # as its file gave them

    @classmethod
    def of(cls, law: ControlLaw) -> "LoggedLaw":
        return cls(law.name, law.state, law.params, law.defaults)

    def wrap(self, function: LawFunction) -> ControlLaw:
        """A plain function takes the logged law's names and first values."""
        return ControlLaw(function, self.state, self.params)


class Edit:
    """State and parameters are matched by name. A changed first value replaces the logged one."""

    def __init__(self, logged: LoggedLaw, law: ControlLaw, params: Mapping[str, float]) -> None:
        self._logged, self._law = logged, law
        self._new_params = {
            name: value
            for name, value in law.params.items()
            if value not in (logged.defaults.get(name), logged.params.get(name))
        } | law.check_params(params)
        self._was_at = {name: i for i, name in enumerate(logged.state)}
        self.same_state = [*logged.state] == [*law.state]
        self.keeps_state = set(logged.state) <= set(law.state)

    def changes(self) -> list[str]:
        logged, law, found = self._logged, self._law, []
        for name, value in self._new_params.items():
            if name in logged.params and value != logged.params[name]:
                found.append(f"the parameter {name} was {logged.params[name]:g}, and is {value:g}")
        for what, was, now in (
            ("parameter", logged.params, law.params),
            ("state", logged.state, law.state),
        ):
            found += [f"the {what} {name} is new" for name in now if name not in was]
            found += [f"the {what} {name} is gone" for name in was if name not in now]
        return found

    def take_over(self, engine: Block, at_start: bool) -> None:
        """Rearrange the numbers that a keyframe has put into the engine."""
        logged, law, part = self._logged, self._law, engine.children["law"]
        state = dict(law.state)
        for name, value in zip(logged.state, engine["out"]["named_state"].tolist(), strict=False):
            if name in state and not (at_start and value == logged.state[name]):
                state[name] = value
        params = dict(zip(logged.params, part["parameters"].tolist(), strict=False))
        for name, value in self._new_params.items():
            if params.get(name) == logged.params.get(name):  # Else the run had set it since.
                params[name] = value
        engine["out"]["named_state"] = 0
        engine["out"]["named_state"][: len(state)] = [*state.values()]
        part["parameters"][: len(law.params)] = [params.get(k, v) for k, v in law.params.items()]

    def redirect(self, events: np.ndarray) -> None:
        """Send each change of a parameter to where that parameter now is."""
        names = list(self._law.params)
        now_at = {i: names.index(n) for i, n in enumerate(self._logged.params) if n in names}
        for event in events:
            if event["kind"] == EngineEvent.SET_PARAMETER:
                event["channel"] = now_at.get(int(event["channel"]), -1)

    def as_logged(self, named_state: np.ndarray) -> None:
        """Put the columns into the logged law's order, without the new ones."""
        if self.keeps_state and not self.same_state:
            kept = named_state[:, [[*self._law.state].index(name) for name in self._was_at]]
            named_state[:] = 0
            named_state[:, : kept.shape[1]] = kept


@dataclass
class CommandDifference:
    """A span of time in which one command differs from the logged one by 0.0001 or more."""

    run: int  # from 1, in a log that was appended to
    channel: int
    from_s: float
    to_s: float
    largest: float
    at_s: float  # These three are where it is largest.
    logged: float
    new: float


class CommandDifferences:
    def __init__(self) -> None:
        self.spans: list[CommandDifference] = []
        self._latest: dict[tuple[int, int], CommandDifference] = {}

    def add(self, run: int, times_s: np.ndarray, logged: np.ndarray, commands: np.ndarray) -> None:
        """`logged` is in COMMAND_STEPS."""
        new, found = in_steps(commands), []
        gaps = np.abs(new - logged)
        for channel in np.flatnonzero(gaps.any(axis=0)).tolist():
            ticks = np.flatnonzero(gaps[:, channel])
            for span in np.split(ticks, 1 + np.flatnonzero(np.diff(times_s[ticks]) > _SPAN_GAP_S)):
                at = span[gaps[span, channel].argmax()]
                from_s, to_s, at_s = times_s[[span[0], span[-1], at]].tolist()
                largest, *values = (
                    int(a[at, channel]) / COMMAND_STEPS for a in (gaps, logged, new)
                )
                found.append(CommandDifference(run, channel, from_s, to_s, largest, at_s, *values))
        for each in sorted(found, key=lambda each: each.from_s):
            before = self._latest.get((run, each.channel))
            if before and each.from_s - before.to_s <= _SPAN_GAP_S:
                worst = each if each.largest > before.largest else before
                vars(before).update(vars(worst) | {"from_s": before.from_s, "to_s": each.to_s})
            else:
                self._latest[run, each.channel] = each
                self.spans.append(each)
