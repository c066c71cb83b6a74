"""What a user's code may tell and ask an engine, whether it steps it or a Loop does."""

from abc import ABC, abstractmethod
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.engine.control_law import ControlLaw
from rtclock.engine.harness import Harness
from rtclock.engine.output import Snapshot
from rtclock.engine.parts.lane import explain
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import MAX_CUES, MAX_REWARD, EngineEvent
from rtclock.errors import InputError, RtclockError, check_integer, check_number
from rtclock.events import Channel, Event
from rtclock.models.schedule.learner import Schedule
from rtclock.perception.model import TimeModel
from rtclock.scans import MAX_BEAMS, Scan

MAX_WAITING_EVENTS = 1024
_READ_INTERVAL = int(EngineEvent.READ_INTERVAL)


class Controls(ABC):
    """Any thread may call these. Each takes effect on the next tick, in the order given.

    A tick takes up to 8 events, and up to 1,024 may wait. These go before a link's.
    """

    def __init__(self, settings: EngineSettings, law: ControlLaw | None) -> None:
        self.settings, self.law = settings, law
        self.params = dict(law.params) if law else {}  # as last set
        self.follows_wall_clock = True  # until `set_clock`
        self._readings: dict[int, int] = {}  # By interval, the event that last asked to read it.
        if law:
            law.compile(settings.zones)

    @abstractmethod
    def _running_harness(self, what: str) -> Harness:
        """Raises if `what` cannot be done now."""

    def snapshot(self) -> Snapshot:
        """The whole state after the latest tick. It never makes a loop wait."""
        out, report, events_taken = self._running_harness("snapshot").latest()
        for index, asked in list(self._readings.items()):
            if events_taken < asked:  # The reading there is the one before.
                out["intervals"][index] = np.nan
        return Snapshot.of(out, report, self.settings, self.law.state if self.law else ())

    def why_standing(self) -> str | None:
        """What blocks the lane of a law that does not drive ahead, in words."""
        return explain(self.snapshot().blocked, self._running_harness("snapshot").engine.block)

    def schedule(self, zone: str) -> Schedule:
        """A copy of a zone's schedule, to ask about any time."""
        self._zone(zone)
        return self._running_harness("schedule").engine.background.copy_schedule(zone)

    def set(self, **params: float) -> None:
        """Change the control law's parameters, as in `set(speed=0.2)`. A log keeps each change."""
        if not self.law:
            raise InputError("Parameters are a control law's, and there is none.")
        for name, value in self.law.check_params(params).items():
            self._push(EngineEvent.SET_PARAMETER, list(self.params).index(name), 0, value)
            self.params[name] = value

    def push_tone(self, number: int | None = None) -> None:
        """A trial's first and second tone by turns; or say which with `number`, 1 or 2."""
        if self.settings.discrimination:
            raise InputError("This engine sounds its own tones: build it without `discrimination`.")
        self.settings.require_timing("Tones")
        self._push(Event.TONE, 0, 0 if number is None else check_integer("number", number, 1, 2))

    def push_reward(self, value: float = 1.0, *, answers: int | None = None) -> None:
        """The outcome of an action, where 0 is no reward.

        It goes to the timing agent if that awaits one, else to the cue agent, else to the latest
        act that is `reward_delay_s` old. `answers`, the number of an action in an Output, names the
        action instead. Each action is credited once, and a reward that none awaits is only counted.
        """
        number = 0 if answers is None else check_integer("answers", answers, 1)
        value = float(value) if isinstance(value, np.bool_) else value
        value = check_number("The reward", value, -MAX_REWARD, MAX_REWARD)
        self._push(Event.REWARD, Channel.ANY, number, value)

    def start_interval(self, index: int = 0) -> None:
        """Start, or start again, one of the user's own timers. They may overlap freely."""
        self._push(EngineEvent.START_INTERVAL, self._timer(index))

    def read_interval(self, index: int = 0) -> None:
        """Ask how long it has felt so far. `intervals[index]` is None until the answer is ready."""
        self._push(EngineEvent.READ_INTERVAL, self._timer(index))

    def push_cue(self, cue: int = 0, on: bool = True) -> None:
        """Turn one of the cue agent's cues on or off. It stays so until it is changed."""
        self._push(Event.CUE, check_integer("cue", cue, 0, MAX_CUES - 1), 0, _flag("on", on))

    def in_view(self, zone: str, seen: bool = True) -> None:
        """For a robot that moves: whether the zone's region of the scan now lies on the zone."""
        self._push(EngineEvent.ZONE_IN_VIEW, self._zone(zone), 0, _flag("seen", seen))

    def observe(self, zone: str, is_open: bool) -> None:
        """Say how a zone is now, as known by other means than its region of the scan."""
        self._push(EngineEvent.ZONE_OBSERVED, self._zone(zone), 0, _flag("is_open", is_open))

    def set_clock(self, time_s: float) -> None:
        """Give schedules this time for the latest tick, and count on from it by ticks alone."""
        epoch_s = check_number("time_s", time_s, -1e12, 1e12) - self.snapshot().time_s
        self._push(EngineEvent.SET_CLOCK, 0, 0, epoch_s)
        self.follows_wall_clock = False

    def _zone(self, name: str) -> int:
        if name not in (names := list(self.settings.zones)):
            raise InputError(f"There is no zone {name!r}: the engine's zones are {names}.")
        return names.index(name)

    def _timer(self, index: int) -> int:
        self.settings.require_timing("Intervals")
        if check_integer("index", index) >= self.settings.intervals:
            raise InputError(
                f"There is no interval {index}: the engine has intervals={self.settings.intervals}."
            )
        return 1 + index

    def _push(self, kind: int, channel: int, number: int = 0, value: float = 0.0) -> None:
        engine = self._running_harness("an event").engine
        with engine.push_lock:  # A ring has one writer at a time.
            if not engine.events.write(0, (kind, channel, number, value), lossless=True):
                raise RtclockError(
                    f"{MAX_WAITING_EVENTS:,} events are waiting: push fewer, or let it tick."
                )
            if kind == _READ_INTERVAL:
                self._readings[channel - 1] = engine.events.written


def _flag(name: str, value: bool) -> float:
    if not isinstance(value, Real | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return float(value)


def checked_ranges(scan: Scan | ArrayLike, model: TimeModel | None) -> NDArray[np.float32]:
    """A copy of a scan's ranges, if they fit the model."""
    if isinstance(scan, Scan):
        if model is not None:
            model.check_geometry(scan.angles_rad)
        scan = scan.ranges_m
    try:
        ranges_m = np.array(scan, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"A scan is a Scan, or a row of ranges in metres: {error}") from error
    if ranges_m.ndim != 1 or not 1 <= ranges_m.size <= MAX_BEAMS:
        raise InputError(
            f"A scan is one row of 1 to {MAX_BEAMS:,} ranges; this has the shape {ranges_m.shape}."
        )
    if model is not None and ranges_m.size != model.angles_rad.size:
        raise InputError(
            f"This scan has {ranges_m.size} beams, but the model was calibrated on "
            f"{model.angles_rad.size}: calibrate on this sensor's scans."
        )
    return ranges_m
