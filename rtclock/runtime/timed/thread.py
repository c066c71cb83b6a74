"""Owns the timed thread and its two workers. Other threads reach it only through rings and mail."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rtclock.engine.background import serve_background
from rtclock.engine.estimator import Estimator, TimerBank, serve_estimates
from rtclock.engine.harness import CLOCK_SLACK_S
from rtclock.errors import RtclockError
from rtclock.events import Command
from rtclock.perception.model import TimeModel
from rtclock.primitives import libc
from rtclock.primitives.block import Bytes, aligned_bytes
from rtclock.primitives.jit import compiled
from rtclock.primitives.ring import Ring
from rtclock.runtime.services import log
from rtclock.runtime.timed.paced import (
    Mail,
    PacedHarness,
    compile_soft_loop,
    mail_served,
    post_mail,
    run_hard_loop,
    run_soft_loop,
)
from rtclock.runtime.timed.realtime import Realtime, demote, favour_this_thread
from rtclock.runtime.timed.simulated import SimulatedClock, run_simulated_loop
from rtclock.runtime.timed.worker import Worker

_MAIL_POLL_S = 0.001
_STUCK_S = _CLOCK_PATIENCE_S = 3.0


class StateCopy(NamedTuple):
    ticks: int  # that had run
    model_number: int  # How many models came before it in this run.
    model: TimeModel | None
    bytes: Bytes  # the engine's, then the timers'


class TimedThread(PacedHarness):
    def __init__(self, *wiring: Any) -> None:
        super().__init__(*wiring)
        self.clock: SimulatedClock | None = getattr(self.source, "clock", None)
        if self.clock and not self.clock.started.wait(_CLOCK_PATIENCE_S):
            log.warning("use_sim_time is set, so the loop waits for /clock to run")
            while not self.clock.started.wait(_CLOCK_PATIENCE_S):
                pass
        self.hard = libc.AVAILABLE and not (self.settings.soft or self.clock)
        self.realtime = Realtime()
        self.error: BaseException | None = None
        # Called with each new model and its number, before any tick uses it.
        self.on_model: Callable[[int, TimeModel | None], None] = lambda number, model: None
        priority = max(0, self.settings.priority - 1) if self.hard else 0
        self._estimating = Worker("estimates", serve_estimates, priority)
        self._following = Worker("motion and schedules", serve_background)
        self.block["wake_fds"][1:] = self._estimating.wake_fd, self._following.wake_fd
        self._mail_lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="rtclock: ticks", daemon=True)
        # Not `Thread.is_alive`, which a KeyboardInterrupt during a join can leave wrong.
        self.finished = threading.Event()
        self.started = False

    @property
    def running(self) -> bool:
        return self.started and not self.finished.is_set()

    @property
    def paused(self) -> bool:
        """Whether it is only waiting for a simulator."""
        return self.clock is not None and self.clock.now_ns() < self.pacing["deadline_ns"]

    def follow_wall_clock(self, time_s: float) -> None:
        if not (clock := self.clock):
            super().follow_wall_clock(time_s)
            return
        began_ns = clock.now_ns()
        if (entry := self.latest_entry()) is not None:
            began_ns, time_s = int(entry["began_ns"]), float(entry["out"]["time_s"])
        epoch_s = (clock.epoch_ns + began_ns) / 1e9 - time_s
        if entry is None or abs(epoch_s - self.slot["epoch_s"]) > CLOCK_SLACK_S:
            self.slot["epoch_s"] = epoch_s

    def compile_threads(self) -> None:
        """Compile or load all that the loop and its readers will call."""
        if self.hard:
            compiled(run_hard_loop, "(uint8[::1],)")
        else:
            compile_soft_loop()
        if self.engine.settings.perceives_time:
            self._estimating.compile()
        self._following.compile()
        ring = Ring(1, np.int64)
        ring.write(0, 0)
        ring.read(0, 1)
        self._post(Mail.NONE, ring.block.bytes)

    def start(self) -> None:
        if self.engine.settings.perceives_time:
            self._estimating.start(self.estimator.block.address)
        self._following.start(self.engine.background.block.address)
        self.skip_the_past()
        self.started = True
        self._thread.start()

    def stop(self) -> None:
        self.block["stop"] = 1
        if self.started and not self.finished.wait(_STUCK_S):
            self.give_up()
        with self._mail_lock:
            self._estimating.stop()
            self._following.stop()

    def give_up(self) -> None:
        """For a thread that no longer ticks. Should it ever return, it sends nothing more."""
        _STUCK.append(self)
        self.block["stop"], self.slot.children["commands"]["ring"] = 1, 0
        if libc.AVAILABLE and self._thread.native_id:
            demote(self._thread.native_id)
        cause = f"the control law {self.law.name} does not return" if self.law else "it is stuck"
        self._finish(RtclockError(f"the timed thread stopped ticking: {cause}"))

    def _run(self) -> None:
        try:
            if self.hard:
                priority, cpu = favour_this_thread(self.settings.priority, self.settings.cpu)
                self.realtime = Realtime(True, priority, cpu, spinning=self.settings.spin)
                self.pacing["preemptible"] = priority is None
                run_hard_loop(self.block.bytes)
            elif self.clock:
                run_simulated_loop(self.block, self.clock)
            else:
                run_soft_loop(self.block)
        except BaseException as error:
            self._finish(RtclockError(f"the timed thread died: {error!r}"))
        else:
            self._finish(None)

    def _finish(self, error: BaseException | None) -> None:
        if self.finished.is_set():
            return
        self.error = error
        if self.link:
            self.link.commands.write(time.monotonic_ns(), (Command.SAFE, 0, 0, 0.0))
            if self.link.wake_fd >= 0:
                with suppress(OSError):
                    os.write(self.link.wake_fd, self.block["wake_bytes"])
        self.finished.set()

    def copy_state(self) -> StateCopy:
        """The engine and its timers as they are between two ticks. Waits for the next tick."""
        with self._mail_lock:
            engine, timers = self.engine.block.bytes, self.estimator.timers
            copy = aligned_bytes(engine.size + timers.bytes.size)
            if self._post(Mail.COPY_STATE, copy):
                ticks = self.block["mail_ticks"]
            else:
                copy[: engine.size], copy[engine.size :] = engine, timers.bytes
                ticks = self.journal.written
            return StateCopy(ticks, self.slot["models"], timers.model, copy)

    def swap_timers(self, timers: TimerBank) -> bool:
        """Perceive with another model from the next tick on. False if the loop has ended."""
        estimator, background = Estimator(timers, self.engine.estimates), self.engine.background
        clock = background.new_clock(timers.model)  # It may compile, so not while the worker waits.
        self.switch_on_timers()
        with self._mail_lock:
            self.on_model(self.slot["models"] + 1, timers.model)
            self.block["mail_ring"] = estimator.requests.block.address
            if not self._post(Mail.SWAP_TIMERS, timers.bytes):
                return False
            self._estimating.stop()  # It answers the old model's last requests first.
            self._estimating.start(estimator.block.address)
            self.estimator = estimator
            self.engine.timers = timers
            with self._following.paused():
                background.use_clock(clock)
            return True

    def _post(self, mail: Mail, memory: Bytes) -> bool:
        """Have the timed thread serve `mail`. False if it is not running."""
        self._mail_memory = memory  # Alive for as long as the timed thread might use it.
        post_mail(self.block.bytes, mail.value, memory)
        while self.running and not mail_served(self.block.bytes):
            time.sleep(_MAIL_POLL_S)
        served = mail_served(self.block.bytes)
        self.block["mail"] = Mail.NONE
        return served


_STUCK: list[TimedThread] = []  # A thread that never returns must keep its memory.
