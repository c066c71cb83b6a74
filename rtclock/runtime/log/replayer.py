"""Runs a log's inputs through the tick again, and compares every output bit for bit."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec
import numpy as np

from rtclock.engine.control_law import ControlLaw, LawFunction
from rtclock.engine.engine import Engine
from rtclock.engine.estimator import TimerBank
from rtclock.engine.harness import Harness
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import (
    INPUT_EVENT,
    MAX_EVENTS,
    NO_SCAN,
    OUTPUTS,
    EngineEvent,
    InputEvent,
    News,
)
from rtclock.errors import InputError
from rtclock.perception.model import TimeModel
from rtclock.runtime.build import describe_build
from rtclock.runtime.log.batch import Batch, eventful, in_steps, take_out_law
from rtclock.runtime.log.edits import CommandDifference, CommandDifferences, Edit, LoggedLaw
from rtclock.runtime.log.format import SCAN, VERSION, Digest, End
from rtclock.runtime.log.keyframe import digest_of, restore_keyframe
from rtclock.runtime.log.messages import decode
from rtclock.runtime.log.reader import DAMAGE, Header, Item, Keyframe, LoggedModel, RunLog, Ticks
from rtclock.runtime.timed.paced import JOURNAL

_MAX_SLOT = 2**50
_REQUEST = int(News.REQUEST)


@dataclass
class Replay:
    """What a replay found. Each run's ticks count from 0."""

    matched: int = 0  # ticks
    unchecked: int = 0  # Ticks that the log lacks, or lacks the inputs of.
    damaged: int = 0  # places
    missing_parts: int = 0  # between the first and the last
    cut_off: bool = False  # A run has no end, as after kill -9, so what it lacks is unknown.
    first_tick: int = 0  # Above 0 for a later part, or once the oldest have been deleted.
    runs: int = 0
    first_difference: int | None = None
    difference: str | None = None
    changes: list[str] = field(default_factory=list)  # in the law's names and parameters
    commands: list[CommandDifference] = field(default_factory=list)

    @property
    def identical(self) -> bool:
        """Whether every tick was there, and matched."""
        lacks = self.unchecked or self.damaged or self.missing_parts or self.cut_off
        return self.matched > 0 and not (lacks or self.difference)


class Replayer:
    def __init__(
        self, log: RunLog, law: ControlLaw | LawFunction | None, params: Mapping[str, float]
    ) -> None:
        self._log, self._law, self._params = log, law, params
        self._differences = CommandDifferences()
        self._result = Replay(commands=self._differences.spans)
        self._header: Header | None = None
        self._end: End | None = None  # of the part being read

    def run(self) -> Replay:
        """With a law it goes on past a difference, since the law may have been edited."""
        result = self._result
        for item in self._log:
            if isinstance(item, Header):
                self._begin_part(item)
                continue
            try:
                self._take(item)
            except DAMAGE as error:
                self._in_step = False
                self._log.note_damage(f"{self._log.path} is damaged ({error})")
            if result.difference and not self._law:
                break
        else:
            result.cut_off |= self._log.cut_off or not self._end
        result.damaged = self._log.damaged
        return result

    def _begin_part(self, header: Header) -> None:
        run, before, result = header.run, self._header, self._result
        if run.format != VERSION or header.tick_layout != JOURNAL:
            raise self._other_build(run.build)
        self._header, ended, self._end = header, self._end, None
        self._models: dict[int, TimeModel] = {}
        if not before or before.run.run != run.run:
            self._begin_run(header)
        if before:
            result.missing_parts += max(0, run.part - before.run.part - 1)
            result.cut_off |= not ended
        else:
            result.first_tick = self._next_tick = run.first_tick
        self._skip_to(run.first_tick)

    def _begin_run(self, header: Header) -> None:
        path, law = self._log.path, self._law
        try:
            logged = msgspec.convert(header.run.law, LoggedLaw | None)
            settings = msgspec.convert(header.run.engine, EngineSettings)
            self._engine = Engine.from_settings(None, settings)
        except DAMAGE as error:
            if header.run.build != describe_build():
                raise self._other_build(header.run.build) from error
            raise InputError(f"{path} is damaged: its settings do not fit ({error}).") from error
        if logged and law is None:
            raise InputError(
                f"{path} was recorded with the control law {logged.name!r}: name it again, "
                "with --law FILE.py:NAME or law=."
            )
        if not logged and (law is not None or self._params):
            raise InputError(f"{path} was recorded without a control law: leave it out.")
        self._edit = own_law = None
        if logged and law is not None:
            own_law = law if isinstance(law, ControlLaw) else logged.wrap(law)
            self._edit = Edit(logged, own_law, self._params)
            changes = self._result.changes
            changes += [each for each in self._edit.changes() if each not in changes]
        self._harness = Harness(self._engine, law=own_law)
        self._harness.slot["inputs_given"] = True
        self._step = self._harness.stepper()
        self._estimates: dict[tuple[int, int], InputEvent] = {}  # ours, by timer and slot
        self._owed: list[InputEvent] = []  # those that only an edited law asked for
        self._next_tick = 0
        self._in_step = False  # Whether our engine is where the run's was, before `_next_tick`.
        self._result.runs += 1

    def _skip_to(self, tick: int) -> None:
        if tick < self._next_tick:
            self._log.note_damage(f"{self._log.path} is damaged (its ticks are out of order)")
        if tick != self._next_tick:
            self._result.unchecked += max(0, tick - self._next_tick)
            self._next_tick, self._in_step = tick, False

    def _take(self, item: Item) -> None:
        if isinstance(item, LoggedModel):
            self._models[item.number] = item.model
        elif isinstance(item, Ticks):
            self._skip_to(item.batch.first)
            if self._in_step and self._run_batch(item):
                self._next_tick += item.batch.count
            self._skip_to(item.batch.first + item.batch.count)
        elif isinstance(item, Keyframe | Digest | End):
            self._skip_to(item.ticks)
        if isinstance(item, End):
            self._end = item
        elif isinstance(item, Digest) and self._in_step:
            self._compare_digest(item)
        elif isinstance(item, Keyframe) and not self._in_step:
            self._restore(item)

    def _restore(self, keyframe: Keyframe) -> None:
        engine, number = self._engine, keyframe.model_number
        self._use_model(number)
        restore_keyframe(engine, keyframe.state)
        if self._edit:
            self._edit.take_over(engine.block, at_start=keyframe.ticks == 0)
        self._estimates.clear()
        self._in_step = True

    def _use_model(self, number: int | None) -> None:
        engine = self._engine
        timers = TimerBank(None, 1) if number is None else engine.new_timers(self._models[number])
        engine.timers = timers
        self._harness.use_timers(timers)

    def _run_batch(self, ticks: Ticks) -> bool:
        """False if the log lacks something that its ticks took."""
        batch, engine = ticks.batch, self._engine
        elapsed, inputs = batch.read_inputs()
        scans = [decode(SCAN, each.data).ranges for each in ticks.messages if each.topic == SCAN]
        rows = inputs["scan_index"][inputs["scan_index"] != NO_SCAN] - batch.first_scan
        has_scans = len(scans) == batch.scan_count and ((rows >= 0) & (rows < len(scans))).all()
        if not (has_scans and batch.sectors):
            return False
        if engine.block["out"]["slot"] > _MAX_SLOT:
            raise ValueError("it is impossibly long")
        scans_m = np.array(scans, np.float32)
        sectors = batch.sectors.records(inputs, batch.first_scan, scans_m)
        outs = self._tick_through(batch, elapsed, inputs, scans_m, sectors)
        self._compare(batch, outs)
        return True

    def _tick_through(
        self,
        batch: Batch,
        elapsed: np.ndarray,
        inputs: np.ndarray,
        scans_m: np.ndarray,
        sectors: np.ndarray,
    ) -> np.ndarray:
        engine, block = self._engine, self._engine.block
        tick, elapsed_field = self._step, self._harness.call["elapsed"]
        own_inputs, own_sectors = _memory(block["inputs"]), _memory(block["sectors"])
        out, outs = _memory(block["out"]), np.empty(batch.count, OUTPUTS)
        all_inputs, all_sectors, all_outs = _memory(inputs), _memory(sectors), _memory(outs)
        size, out_size, scan_m = inputs.itemsize, outs.itemsize, block["scan_m"][: block["beams"]]
        ends = (inputs["sector_count"].cumsum() * sectors.itemsize).tolist()
        columns = elapsed, inputs["scan_index"], inputs["event_count"]
        logged_ticks, logged_outs = batch.read_eventful(OUTPUTS)
        logged_requests = dict(zip(logged_ticks.tolist(), logged_outs["requests"], strict=True))
        start = 0
        for index, (slots, scan, events) in enumerate(np.column_stack(columns).tolist()):
            own_inputs[:] = all_inputs[index * size : (index + 1) * size]
            if (end := ends[index]) > start:
                own_sectors[: end - start], start = all_sectors[start:end], end
            if scan != NO_SCAN:
                scan_m[:] = scans_m[scan - batch.first_scan]
            if events or self._owed:
                self._take_events(batch.first + index)
            elapsed_field[()] = slots
            try:
                news = tick()
            except RuntimeError as error:
                raise ValueError("a tick failed") from error
            all_outs[index * out_size : (index + 1) * out_size] = out
            if news & _REQUEST and engine.model:
                self._estimate(int(logged_requests.get(index, 0)))
        return outs

    def _estimate(self, logged_requests: int) -> None:
        for event in self._engine.estimates.skip_unread().tolist():
            if logged_requests >> event[1] & 1:
                self._estimates[event[1:3]] = event
            else:
                self._owed.append(event)

    def _take_events(self, tick: int) -> None:
        inputs = self._engine.block["inputs"]
        slots, count = inputs["events"].reshape(-1).view(INPUT_EVENT), int(inputs["event_count"])
        if self._edit:
            self._edit.redirect(slots[:count])
        for index, event in enumerate(slots[:count].tolist()):
            kind, timer, number, *_ = event
            if kind == EngineEvent.NEW_MODEL:
                self._use_model(number)
            elif kind == EngineEvent.ESTIMATE and (timer, number) in self._estimates:
                logged = slots[index].tobytes()
                slots[index] = ours = self._estimates.pop((timer, number))
                if slots[index].tobytes() != logged:
                    self._differs(tick, f"the estimate was {event[3:]}, and is now {ours[3:]}")
        while self._owed and count < MAX_EVENTS:
            slots[count], count = self._owed.pop(0), count + 1
        inputs["event_count"] = count

    def _compare(self, batch: Batch, outs: np.ndarray) -> None:
        edit, times_s, commands = self._edit, outs["time_s"], outs["commands"].copy()
        if edit:
            edit.as_logged(outs["named_state"])
        ours, logged = take_out_law(outs), batch.checksums
        if edit and not edit.keeps_state:
            ours.named_state = logged.named_state
        if ours == logged:
            self._result.matched += batch.count
            return
        found, logged_steps = _eventful_differences(batch, outs), batch.read_commands()
        self._differences.add(self._result.runs, times_s, logged_steps, commands)
        for index, channel in np.argwhere(in_steps(commands) != logged_steps)[:1].tolist():
            found.append((index, f"at {times_s[index]:.3f} s, commands[{channel}] differs"))
        if not found:
            if ours.commands != logged.commands:
                what = "the commands differ by under 0.0001"
            elif ours.engine != logged.engine:
                what = "the outputs differ"
            else:
                what = "the law's state differs"
            found = [(0, f"between {times_s[0]:.3f} and {times_s[-1]:.3f} s, {what}")]
        index, sentence = min(found)
        if not self._result.difference:
            self._result.matched += index
        self._differs(batch.first + index, sentence)

    def _compare_digest(self, digest: Digest) -> None:
        for part, checksum in digest_of(self._engine, self._engine.block.bytes).items():
            if digest.checksums.get(part) != checksum:
                self._differs(digest.ticks, f"the engine's state differs in {part}")

    def _differs(self, tick: int, sentence: str) -> None:
        if not self._result.difference and self._header:
            if (build := self._header.run.build) != describe_build():
                sentence += f". The log is from {build}; this is {describe_build()}"
            self._result.first_difference, self._result.difference = tick, sentence

    def _other_build(self, build: str) -> InputError:
        return InputError(
            f"{self._log.path} is from {build}, and only that can replay it; this is "
            f"{describe_build()}. `rtclock plot` and `rtclock trials` still read it."
        )


def _memory(values: np.ndarray) -> memoryview:
    return values.reshape(-1).view(np.uint8).data


def _eventful_differences(batch: Batch, outs: np.ndarray) -> list[tuple[int, str]]:
    """The first tick, if any, at which something else happens than the log says."""
    ticks, rows = batch.read_eventful(OUTPUTS)
    logged = dict(zip(ticks.tolist(), rows, strict=True))
    for index in np.union1d(ticks, eventful(outs)).tolist():
        ours, was = outs[index], logged.get(index)
        at = f"at {ours['time_s']:.3f} s"
        if was is None:
            return [(index, f"{at}, nothing happened, and now there is news ({ours['news']})")]
        for name in OUTPUTS.names or ():
            if ours[name].tobytes() != was[name].tobytes():
                return [(index, f"{at}, {name} was {was[name]}, and is now {ours[name]}")]
    return []
