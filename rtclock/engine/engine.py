"""The engine: perception, the learners and a law, advanced by one compiled call for each tick."""

import threading
import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.engine.background import Background
from rtclock.engine.control_law import ControlLaw, LawFunction, as_law
from rtclock.engine.controls import MAX_WAITING_EVENTS, Controls, checked_ranges
from rtclock.engine.estimator import TimerBank
from rtclock.engine.harness import Harness, Served
from rtclock.engine.memory import Memory, read_state, write_state
from rtclock.engine.output import CUE_OVERFLOW, Output
from rtclock.engine.parts.law import load_law
from rtclock.engine.parts.safety import clear_faults
from rtclock.engine.parts.sight import aim_sight
from rtclock.engine.parts.trial import interrupt_trial
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import INPUT_EVENT, EngineEvent, Fault, News
from rtclock.engine.tasks import Tasks
from rtclock.engine.tick import build_block, interrupt
from rtclock.errors import InputError, RtclockError, check_integer
from rtclock.events import EVENT
from rtclock.feed import ScanFeed
from rtclock.models.learner import Learner
from rtclock.perception.body import Body, body_record
from rtclock.perception.model import TimeModel
from rtclock.primitives.ring import Ring
from rtclock.scans import Scan, Spin, check_angles, full_circle
from rtclock.settings import check_settings
from rtclock.storage import FilePath

_MAX_ELAPSED = 2**40
_CUE_OUTCOME = int(News.CUE_OUTCOME)
_DONE, _ONLY_COMMANDS = int(Served.DONE), int(Served.DONE | Served.NEW_COMMANDS)


def _settings_for(
    model: TimeModel | None, law: ControlLaw | None, given: dict[str, Any]
) -> EngineSettings:
    """Beside a law, the laboratory is off unless something asks for it."""
    if law and not (given.get("discrimination") or given.get("fixed_interval")):
        given = {"learners": ()} | given
    s = check_settings("An engine", EngineSettings, given)
    if s.perceives_time is not None:
        return s
    wanted = not law or law.reads_time or model is not None or s.needs_timing
    return msgspec.structs.replace(s, perceives_time=wanted)


def _are_alike(a: np.ndarray, b: np.ndarray) -> bool:
    return a is b or a.tobytes() == b.tobytes()


class Engine(Controls):
    """Perceives free space, motion, time and zones from scans, learns when to act, and runs a law.

    Call `push_scan` as scans come and `step` every `tick_s`, or hand it to a Loop or a Simulation.
    The keywords are the settings of `[engine]`, and a learner's setting also takes a trained
    learner, which is copied. `model` comes from `calibrate` or `load_model`. Without one it cannot
    time intervals until `set_model`, or a Loop's calibration, gives it one.

    Only the parts that are on are compiled and run. With a law there are no learners unless you
    name them, and tones and intervals are timed only if the law reads them, there is a model, or
    `perceives_time` is set. The learners are the attributes `agent`, `period_learner`, `automaton`
    and `cue_agent`, and `schedules[name]` is a zone's Schedule. If the law fails under `step`,
    `failure` says why.

    The wall clock, by which zones are forecast, is set whenever it falls 0.1 s behind the
    machine's, or the machine's is set back. Ticks that outrun the machine keep their own time.

    `copy.deepcopy` and pickle give an independent engine that carries on identically, except while
    a Loop runs it.
    """

    __slots__ = ("_needs_care", "_quiet", "_step")  # The quickest for `step` to read.
    harness: Harness
    _step: Callable[[], int] | Any
    _needs_care: bool  # Until it is False, `step` has more to do than serve the slot.
    _feed: ScanFeed | None  # of the scans that are pushed
    _quiet: Output  # of a tick at which nothing happens

    def __init__(
        self,
        model: TimeModel | None = None,
        *,
        law: ControlLaw | LawFunction | None = None,
        **settings: Any,
    ) -> None:
        trained = {name: v for name, v in settings.items() if isinstance(v, Learner)}
        settings |= {name: learner.settings for name, learner in trained.items()}
        law = as_law(law)
        super().__init__(s := _settings_for(model, law, settings), law)
        self.background = Background(s)
        self.schedules = self.background.schedules
        self.memory = Memory(s, self.background, trained)
        learners = self.memory.learners
        self.agent, self.cue_agent = learners["agent"], learners["cue_agent"]
        self.period_learner, self.automaton = learners["period_learner"], learners["automaton"]
        self.block = build_block(s, self.memory.in_use)
        self.tasks = Tasks(s) if s.discrimination or s.fixed_interval else None
        self.timers = TimerBank(None, 1) if model is None else self.new_timers(model)
        self.events = Ring(MAX_WAITING_EVENTS, EVENT)  # the user's
        self.estimates = Ring(MAX_WAITING_EVENTS, INPUT_EVENT)
        self.push_lock = threading.Lock()
        self.angles_rad: NDArray[np.float64] | None = None
        self.borrower: object = None  # The Loop or Simulation that it was last lent to.
        self.in_loop = False
        self.saved_as: object = None  # Identifies the state file that a loop last left.
        self.failure: str | None = None  # Why the law failed under `step`, if it has.
        self._out, self._overflowed = self.block["out"], False
        self._time_s = self._out["time_s"]
        self.take_back()

    @classmethod
    def from_settings(
        cls, model: TimeModel | None, settings: EngineSettings, law: ControlLaw | None = None
    ) -> "Engine":
        return cls(model, law=law, **msgspec.structs.asdict(settings))

    @property
    def model(self) -> TimeModel | None:
        """The model by which it perceives time, if it has one yet."""
        return self.timers.model

    def new_timers(self, model: TimeModel) -> TimerBank:
        if not isinstance(model, TimeModel):
            raise InputError(f"The model comes from calibrate() or load_model(), not {model!r}.")
        return TimerBank(model, 1 + self.settings.intervals)

    def set_model(self, model: TimeModel) -> None:
        """Perceive with another model. The learners keep what they know."""
        harness = self._running_harness("set_model")
        self.timers = self.new_timers(model)
        harness.use_timers(self.timers)
        harness.slot["models"] += 1
        if self._feed and self._feed.angles_rad.size != model.angles_rad.size:
            self._feed = None
            harness.use_feed(None)
        if self.block["beams"] != model.angles_rad.size:  # No timer may be fed the old scans.
            self.aim(None)
        self.background.use_clock(self.background.new_clock(model))

    def aim(self, angles_rad: NDArray[np.float64] | None, spin: Spin | None = None) -> None:
        """Expect scans with these beams, and forget the scans so far."""
        self.angles_rad, s = angles_rad, self.settings
        self.block["beams"] = 0 if angles_rad is None else angles_rad.size
        self.block["scan_m"] = np.nan
        if angles_rad is not None:
            aim_sight(self.block.children["sight"], angles_rad)
        else:
            interrupt(self.block)
        watched = self.memory.law is not None or any(zone.far_m for zone in s.zones.values())
        wanted = watched or self.borrower is not None or s.cue_clock == "felt"
        self.background.follow(angles_rad, spin, wanted if s.motion is None else s.motion, watched)
        self.background.use_clock(self.background.new_clock(self.model))
        self.block["inputs"]["report"] = self.background.block["report"]

    def push_scan(self, scan: Scan | ArrayLike) -> None:
        """A Scan, or a row of ranges in metres. A step takes the newest one pushed before it."""
        self._claim("push_scan")
        ranges_m = checked_ranges(scan, self.timers.model)
        angles_rad = self._angles_of(scan, ranges_m.size)
        with self.push_lock:
            feed, spin = self._feed, scan.spin if isinstance(scan, Scan) else None
            if not (feed and _are_alike(angles_rad, feed.angles_rad)):
                feed = ScanFeed(angles_rad if self.timers.model else angles_rad.copy(), spin=spin)
            if isinstance(scan, Scan):
                feed.set_offset(scan.offset_m)
            feed.write(0, ranges_m)
            self._feed = feed
            if feed is not self.harness.feed:
                self._needs_care = True

    def _angles_of(self, scan: Scan | ArrayLike, beams: int) -> NDArray[np.float64]:
        s = self.settings
        if model := self.timers.model:
            return model.angles_rad
        if isinstance(scan, Scan):
            if (angles_rad := check_angles(scan.angles_rad)).size != beams:
                raise InputError(f"{beams} ranges need as many angles, not {angles_rad.size}.")
            return angles_rad
        if self.law or s.motion or any(zone.far_m for zone in s.zones.values()):
            raise InputError(
                "Laws, zones and motion need the beams' angles: push a Scan, or give a model."
            )
        return full_circle(beams)  # Nothing depends on them.

    def step(self, elapsed: int = 1) -> Output:
        """Run one tick. After an overrun, `elapsed` is how many periods passed since the last.

        The oscillators and traces then advance that far at the cost of one tick, and the periods in
        between neither act nor learn. Scan matching, odometry and forecasts, which a Loop does on
        other threads, follow the tick here. The next step has their results.
        """
        if self._needs_care or elapsed != 1:
            self._prepare(elapsed)
        served = self._step()
        return self._quiet if served == _DONE else self._read_news(served)

    def _prepare(self, elapsed: int) -> None:
        self._claim("step")
        harness, reads_clock = self.harness, bool(self.law or self.schedules)
        if elapsed != 1:
            harness.call["elapsed"] = check_integer("elapsed", elapsed, 1, _MAX_ELAPSED)
        # Before the feed is looked at, so that a push from another thread is never overlooked.
        self._needs_care = reads_clock and self.follows_wall_clock
        self._step = self._step or harness.stepper()
        if (feed := self._feed) and feed is not harness.feed:
            if self.angles_rad is None or not np.array_equal(feed.angles_rad, self.angles_rad):
                self.aim(feed.angles_rad, feed.spin)
            harness.use_feed(feed)
        if reads_clock and self.follows_wall_clock:
            harness.follow_wall_clock(self._time_s.item() + elapsed * self.settings.tick_s)

    def _read_news(self, served: int) -> Output:
        if served == _ONLY_COMMANDS:
            self._quiet = self._quiet._replace(commands=tuple(self._out["commands"].tolist()))
            return self._quiet
        if served & _CUE_OUTCOME and self._out["cue_overflows"] and not self._overflowed:
            self._overflowed = True
            warnings.warn(CUE_OVERFLOW, RuntimeWarning, stacklevel=3)
        output, law = Output.of(self._out, self.settings), self.harness.compiled_law
        if law and Fault.LAW in output.faults and not self.failure:
            self.failure = law.explain_failure(self.block)
            warnings.warn(f"outputs are held safe: {self.failure}", RuntimeWarning, stacklevel=3)
        self._quiet = output.afterwards()
        return output

    def save(self, path: FilePath) -> None:
        """Write the model and all that the learners know, replacing `path` atomically.

        The file is an .npz of named arrays with a versioned header.json. Nothing in it is executed.
        """
        self._refuse_in_loop("save")
        write_state(path, self.memory.gather(self.block, self.block, self.model))

    def resume(self, path: FilePath) -> None:
        """Take the learners from a saved state, and its model if this engine has none.

        Call it before the first step. A trial that was under way is forgotten, and the period
        learner has to find its phase again. The tick rate may differ, and what this engine has no
        use for is saved again as it was. A file is refused if it is damaged, newer, or learned with
        other settings of an agent that is in use.
        """
        self._refuse_in_loop("resume")
        state = read_state(path)
        if self._out["slot"]:
            raise InputError(
                f"This engine has run already, and {path} would undo that: use a new one."
            )
        try:
            self.memory.take(state, self.block)
        except InputError as error:
            raise InputError(f"The state in {path} does not fit: {error}") from error
        self._load_state()
        if self.model is None and state.model is not None:
            self.set_model(state.model)

    def _load_state(self) -> None:
        first = self.memory.first_state()
        self._out["named_state"][: len(first)] = first

    def set_body(self, body: Body | None) -> None:
        """Change the setting `body`, as when the robot has taken on a load."""
        self._refuse_in_loop("set_body")
        self.settings = check_settings(
            "An engine", EngineSettings, msgspec.structs.asdict(self.settings) | {"body": body}
        )
        self.block.children["sight"]["body"] = body_record(body)

    def law_for(self, law: ControlLaw | LawFunction | None) -> ControlLaw | None:
        """What a borrower runs: the law that it was given, or else this engine's own."""
        if law is None:
            return self.law and self.law.with_params(**self.params)
        own = as_law(law)
        if own and own.reads_time:
            self.settings.require_timing(f"The felt time and intervals of {own.name}")
        return own

    def lend(
        self,
        borrower: object,
        angles_rad: NDArray[np.float64] | None,
        law: ControlLaw | None,
        *,
        needs_scans: bool = True,
        silence: bool = True,
        spin: Spin | None = None,
    ) -> None:
        """Hand the engine to another harness, until `take_back`."""
        self._refuse_in_loop("a second Loop")
        self._start_afresh(law, needs_scans, silence)
        self.harness.use_timers(TimerBank(None, 1))  # The borrower may replace them.
        self.borrower, self.block["faults_stop_actions"] = borrower, True
        self.aim(angles_rad, spin)

    def take_back(self) -> None:
        law = self.law_for(None)
        self._start_afresh(law, needs_scans=bool(law), silence=True)
        self.borrower, self.in_loop, self.block["faults_stop_actions"] = None, False, bool(law)
        self.angles_rad = self.failure = None  # The next pushed scan says what to expect.
        self.harness = Harness(self, law=law)
        self._step = None
        self._quiet = Output.of(self._out, self.settings).afterwards()

    def _start_afresh(self, law: ControlLaw | None, needs_scans: bool, silence: bool) -> None:
        """Of the events that wait, it keeps the user's, unless they are for the law before."""
        self._needs_care, self._feed = True, None
        self.estimates.skip_unread()
        for event in self.events.skip_unread():
            if event["kind"] != EngineEvent.SET_PARAMETER:
                self.events.write(0, event)
        interrupt(self.block)
        interrupt_trial(self.block.children["trial"])
        clear_faults(self.block)
        self.block["silence_punishes"], self.block["expects_scans"] = silence, needs_scans
        state = self.memory.change_law(law, self.block)
        load_law(self.block, state, [*law.params.values()] if law else [])

    def _running_harness(self, what: str) -> Harness:
        self._refuse_in_loop(what)
        return self.harness

    def _claim(self, what: str) -> None:
        if self.borrower:
            self._refuse_in_loop(what)
            self.take_back()  # from a Simulation

    def _refuse_in_loop(self, what: str) -> None:
        if self.in_loop:
            raise RtclockError(
                f"A Loop is running this engine: {what} must go through it, or wait for its end."
            )

    def _blocks(self) -> list[Any]:
        owners = (self, self.events, self.estimates, self.tasks, *self.memory.learners.values())
        return [owner.block for owner in owners if owner]

    def __getstate__(self) -> dict[str, Any]:
        # Its arrays are views of one another and its blocks hold addresses, so a copy is rebuilt.
        self._refuse_in_loop("a copy")
        harness, feed = self.harness, self._feed
        unread = feed and (feed is not harness.feed or feed.written > harness.slot["scans_seen"])
        plain = ("angles_rad", "follows_wall_clock", "params", "failure", "_readings")
        return {
            "arguments": (self.model, self.settings, self.law),
            "blocks": [block.export() for block in self._blocks()],
            "timers": self.timers.bytes,
            "background": self.background.export(),
            "memory": self.memory.export(self.block),
            "scan": feed and unread and (feed.read(feed.written - 1, 1)[2][0], feed.angles_rad),
            "mounting": feed and {"spin": feed.spin, "offset_m": feed.offset_m.tolist()},
            "harness": (harness.slot["models"] - harness.slot["models_told"], harness.booted_s),
            "was_lent": bool(self.borrower),
            "plain": {name: getattr(self, name) for name in plain},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        model, settings, law = state["arguments"]
        Engine.__init__(self, model, law=law, **msgspec.structs.asdict(settings))
        for block, fields in zip(self._blocks(), state["blocks"], strict=True):
            block.restore(fields)
        self.timers.restore(state["timers"])
        self.background.restore(state["background"])
        self.memory.dormant, self.memory.kept = deepcopy(state["memory"])
        self.harness.slot["models"], self.harness.booted_s = state["harness"]
        vars(self).update(deepcopy(state["plain"]))
        if state["was_lent"]:
            self._load_state()
            self.take_back()
        if state["scan"]:
            self.push_scan(Scan(state["scan"][0], state["scan"][1], 0.0, 0, **state["mounting"]))
        self._quiet = Output.of(self._out, self.settings).afterwards()
