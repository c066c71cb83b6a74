"""Runs an engine in real time, in the background."""

import os
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from typing_extensions import Self

from rtclock.engine.control_law import ControlLaw, LawFunction
from rtclock.engine.controls import Controls, checked_ranges
from rtclock.engine.engine import Engine
from rtclock.engine.output import Output
from rtclock.errors import InputError, RtclockError, require_extra
from rtclock.events import Link
from rtclock.feed import ScanFeed, Source
from rtclock.perception.body import Body
from rtclock.perception.model import TimeModel
from rtclock.primitives.ring import Ring
from rtclock.runtime import watch
from rtclock.runtime.services import Warnings, repeating
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.signals import stop_signals
from rtclock.runtime.state_file import claim_state, save_checkpoint
from rtclock.runtime.timed.realtime import locked_memory
from rtclock.runtime.timed.thread import TimedThread
from rtclock.runtime.timing import Timing
from rtclock.scans import Scan
from rtclock.settings import check_settings
from rtclock.storage import LOG, check_replaceable


def _check_log_path(path: str, options: LoopSettings) -> None:
    require_extra("rosbags", "ros")
    check_replaceable(path, LOG, force=options.overwrite)
    if Path(path).exists() and not (options.overwrite or options.append):
        raise InputError(
            f"{path} exists already: name a new log, or ask to --append to it or --overwrite it."
        )
    if options.state and Path(options.state).resolve() == Path(path).resolve():
        raise InputError(f"{path} cannot be both the log and the state file.")


class Loop(Controls):
    """`with Loop(engine, source, link, law) as loop:` ticks every `tick_s` until the block ends.

    Scans come from `source` and commands go to `link`. Both must be open already. `law` takes the
    place of the engine's own, and `body` sets the engine's. The other keywords are the settings
    from `duration_s` to `max_interval_s`, such as `state="robot.state"` and `record="run.mcap"`. A
    Loop runs once, and then the engine is free for another.

    No method ever makes the timed thread wait. Warnings go to the `rtclock` logger. Leaving the
    block stops the motors, ends all of the loop's threads and closes its files. It leaves your own
    signal handlers and memory locks as they are.
    """

    def __init__(
        self,
        engine: Engine,
        source: Source | None = None,
        link: Link | None = None,
        law: ControlLaw | LawFunction | None = None,
        *,
        body: Body | None = None,
        **settings: Any,
    ) -> None:
        if not isinstance(engine, Engine):
            raise InputError(f"A Loop needs an rtclock.Engine, not a {type(engine).__name__}.")
        if body is not None:
            engine.set_body(body)
        super().__init__(engine.settings, engine.law_for(law))
        self.engine, self.follows_wall_clock = engine, engine.follows_wall_clock
        for name in ("record", "state"):
            if settings.get(name) is not None:
                settings[name] = os.fspath(settings[name])
        self.options = check_settings("A loop", LoopSettings, settings)
        if record := self.options.record:
            _check_log_path(record, self.options)
        if self.options.view is not None:
            for module in ("foxglove", "rosbags"):
                require_extra(module, "view")
        if source is not None and not hasattr(source, "feed"):
            raise InputError(
                "A loop's source is a firmware_bridge.Lidar, a SimulatorSource, a RecordingSource "
                f"or a PushedSource, not a {type(source).__name__}."
            )
        if link is not None and not hasattr(link, "commands"):
            raise InputError(f"A loop's link is a RigLink or a CallbackLink, not {link!r}.")
        built_in = engine.settings.discrimination or engine.settings.fixed_interval
        if self.options.task and not (link or built_in):
            raise InputError(
                "A loop's task says what goes out over its link, and there is none. For a built-in "
                "task, give the Engine discrimination=DiscriminationTask(), or fixed_interval."
            )
        if self.options.task == "cue" and "cue" not in self.settings.learners:
            raise InputError("The task cue needs the cue agent: name 'cue' in `learners`.")
        self.source, self.link = source, link
        self.recorder: Any = None
        self.view_url: str | None = None  # Where a viewer connects, once the loop has started.
        self._warn = Warnings()
        self._calibrators: list[Any] = []
        self._locked = "none"
        self._timed: TimedThread | None = None

    def __enter__(self) -> Self:
        if self._timed:
            raise RtclockError("A Loop runs once: make a new one for the same engine.")
        with ExitStack() as stack:
            stack.enter_context(stop_signals())
            if self.options.state:
                stack.enter_context(claim_state(self.options.state, self.engine))
            feed = self._choose_feed()
            self.engine.lend(
                self,
                feed.angles_rad if feed else None,
                self.law,
                needs_scans=bool(self.source or (self.law and feed)),
                silence=not (self.link and getattr(self.link, "reports_outcomes", True)),
                spin=feed.spin if feed else None,
            )
            self.engine.in_loop = True
            stack.callback(self._give_engine_back)
            self._scans_before = int(self.engine.block["out"]["scans"])
            wiring = self.engine, self.options, feed, self.link, self.law, self.source
            self._timed = TimedThread(*wiring)
            self._timed.compile_threads()
            self._start(self._timed, stack)
            self._stack = stack.pop_all()
        return self

    def _choose_feed(self) -> ScanFeed | None:
        model = self.engine.model
        if self.source is None:
            return None if model is None else ScanFeed(model.angles_rad)
        if model is not None:
            try:
                model.check_geometry(self.source.feed.angles_rad)
            except InputError as error:
                where = f" (The state file is {self.options.state}.)" if self.options.state else ""
                raise InputError(f"{error}{where}") from None
        return self.source.feed

    def _give_engine_back(self) -> None:
        if self._timed and self._timed.started:
            self.engine.events.skip_unread()
        self.engine.follows_wall_clock = self.follows_wall_clock
        self.engine.take_back()

    def _start(self, thread: TimedThread, stack: ExitStack) -> None:
        """The stack unwinds in reverse: the timed thread stops first, and files close last."""
        options, warn = self.options, self._warn
        if options.view is not None:  # First, so that a port in use leaves no log behind.
            from rtclock.runtime.log.view import SEND_EVERY_S, View

            view = View(options.view, thread)
            self.view_url = view.url
            stack.callback(view.close)
            stack.enter_context(repeating("the view", view.send, SEND_EVERY_S, warn))
        if options.record:
            from rtclock.runtime.log.recorder import Recorder

            self.recorder = recorder = Recorder(options.record, thread, warn)
            stack.callback(recorder.close)
            stack.enter_context(repeating("recording", recorder.write, recorder.every_s, warn))
        if options.state and not self.settings.frozen:
            save = partial(save_checkpoint, options.state, thread)
            stack.callback(save)
            stack.enter_context(repeating("a checkpoint", save, options.save_every_s, warn))
        self._watch = watch.Watch(thread, self.source, warn)
        stack.callback(self._watch.look)
        stack.enter_context(repeating("watching", self._look, watch.POLL_S, warn))
        if thread.hard:
            blocks = (self.engine.block, self.engine.timers, thread.block, thread.journal.block)
            state = [block.bytes for block in blocks]
            self._locked = stack.enter_context(locked_memory(state, options.lock_all_memory))
        if thread.feed and thread.sectors:
            thread.feed.wants_sectors[0] = 1
            stack.callback(thread.feed.wants_sectors.fill, 0)
        stack.callback(self._end_calibration)
        stack.callback(thread.stop)
        self._follow_wall_clock()
        thread.start()
        if begin := getattr(self.source, "begin", None):
            begin()
        while thread.running and not thread.news.wait(0.0005):
            pass
        if self.settings.perceives_time and self.engine.model is None and thread.feed:
            self.recalibrate()

    def _look(self) -> None:
        self._watch.look()
        if self.running:
            self._follow_wall_clock()

    def _follow_wall_clock(self) -> None:
        if not self.follows_wall_clock:
            return
        if (entry := self._thread.latest_entry()) is None:
            time_s = self.snapshot().time_s
        else:  # It may be a tick or a stall old.
            began_s = (time.monotonic_ns() - entry["began_ns"]) / 1e9
            time_s = float(entry["out"]["time_s"] + began_s)
        self._thread.follow_wall_clock(time_s)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._stack.close()
        if kind is None and (error := self._thread.error):
            raise error

    @property
    def _thread(self) -> TimedThread:
        if self._timed is None:
            raise RtclockError("The loop has not started: use it in a `with` block.")
        return self._timed

    def _running_harness(self, what: str) -> TimedThread:
        if what == "an event" and self._thread.finished.is_set():
            raise RtclockError("The loop has ended, so nothing would take this event.")
        return self._thread

    @property
    def journal(self) -> Ring:
        """A JOURNAL record for each of the latest ticks."""
        return self._thread.journal

    @property
    def running(self) -> bool:
        """Whether it is ticking."""
        return self._timed is not None and self._timed.running

    @property
    def failure(self) -> str | None:
        """Why outputs are safe for good: the law, the timed thread or a link's callback failed."""
        error, of_link = self._thread.error, getattr(self.link, "failure", "")
        return str(error) if error else self._watch.law_failure or of_link or None

    def wait(self, timeout_s: float | None = None) -> bool:
        """Wait for the loop to reach its `duration_s`. Returns whether it has ended."""
        return self._thread.finished.wait(timeout_s)

    def push_scan(self, scan: Scan | ArrayLike) -> None:
        """For a loop with a model and no source: a scan from anywhere, such as a ROS callback."""
        if self.source is not None or self._thread.feed is None:
            raise InputError("push_scan is for a loop that has a model and no source.")
        ranges_m = checked_ranges(scan, self.engine.model)
        with self.engine.push_lock:
            if isinstance(scan, Scan):
                self._thread.feed.set_offset(scan.offset_m)
            self._thread.feed.write(time.monotonic_ns(), ranges_m)

    def set_model(self, model: TimeModel) -> None:
        """Perceive with another model from the next tick on. The learners keep what they know."""
        timers = self.engine.new_timers(model)
        if self._thread.feed is None:
            raise InputError("This loop has no scans: give it a source, or its engine a model.")
        model.check_geometry(self._thread.feed.angles_rad)
        self._cancel_calibration()
        if not self._thread.swap_timers(timers):
            raise RtclockError("The loop has ended: call set_model on its engine.")

    def recalibrate(self) -> None:
        """Calibrate in the background, and adopt the model once it beats a constant guess.

        A loop that times intervals and has no model does this by itself. It first listens to a live
        sensor for 45 s, so move the robot. The model is judged on the latest 30% of the scans,
        which it has not seen. If it fails, the loop tries again every 15 s, on up to the last 300
        s. These times scale with `max_interval_s`.
        """
        from rtclock.runtime.calibrator import Calibrator

        thread = self._thread
        self.settings.require_timing("Models")
        if thread.feed is None:
            raise InputError("This loop has no scans to calibrate on: give it a source.")
        self._cancel_calibration()
        longest_s = self.options.max_interval_s
        calibrator = Calibrator(thread, thread.feed, self.source, longest_s, self._warn)
        self._calibrators = [*(each for each in self._calibrators if each.is_alive()), calibrator]
        calibrator.start()

    @property
    def calibrating(self) -> bool:
        """Whether a model is being made in the background."""
        return any(each.is_alive() and not each.cancelled for each in self._calibrators)

    def _cancel_calibration(self) -> None:
        for calibrator in self._calibrators:
            calibrator.cancelled = True

    def _end_calibration(self) -> None:
        self._cancel_calibration()
        for calibrator in self._calibrators:
            calibrator.join()

    def news(self, timeout_s: float = 0.0) -> list[Output]:
        """The output of each tick at which something happened, since the last call.

        Waits up to `timeout_s` for one. Call it at least every few seconds, or the oldest are lost.
        """
        deadline_s = time.monotonic() + timeout_s
        while True:
            running, found = self.running, self._thread.unread_news()
            if found or not running or time.monotonic() >= deadline_s:
                return found
            self._thread.news.wait(deadline_s - time.monotonic())

    def timing(self) -> Timing:
        """Lateness, step times, missed slots and the realtime settings that took effect.

        Print it, or read `ticks`, `missed`, `lateness_us.p99` and `step_us.p99`. A miss is blamed
        on a long step if the tick before was still running, and otherwise on a late wake-up.
        """
        thread = self._thread
        realtime = thread.realtime._replace(locked_memory=self._locked)
        scans = self.snapshot().scans - self._scans_before
        return Timing.of(thread.pacing, scans, thread.block["cpu_ns"], realtime)
