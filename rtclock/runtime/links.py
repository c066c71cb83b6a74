"""A link made of plain callbacks, for motors and rigs that Python can reach."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from typing_extensions import Self

from rtclock.errors import DeviceError, InputError, check_integer, check_number
from rtclock.events import EVENT, Channel, Event
from rtclock.primitives.ring import Ring
from rtclock.runtime import delivery
from rtclock.runtime.delivery import Delivery, Wiring, split_name
from rtclock.runtime.guard import Guard

CUES = 8
_EVENTS, _COMMANDS = 256, 8192
_COMPLAINT_NS = 5_000_000_000


def new_wake_fd(link: object) -> int:
    """A link's `wake_fd`. It outlives `close`, so that a Loop never writes to a reused number."""
    if not hasattr(os, "eventfd"):
        return -1
    fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
    weakref.finalize(link, os.close, fd).atexit = False
    return fd


class CallbackLink:
    """While open, turns a Loop's commands into calls. `tone`, `reward` and `cue` send it events.

    Name the callbacks that drive motors, as "motors.py:drive". They then run in a guard process,
    which shares no variables with this one. It gives `on_commands` zeros as it starts, when the
    loop's heartbeat has stopped for 0.4 s, and as it leaves. "motors.py" alone names each of its
    functions that is called as a keyword here is. Functions that are given as such run in this
    process, and cannot stop a motor once it is killed or stuck.

    - `on_commands(outputs)` gets a law's eight outputs when they change. With `repeat` it gets them
      ten times a second too, which feeds a driver's own time-out. It must return quickly.
    - `on_act(number)`, `on_answer(action, number)` and `on_cue_action(action, number)` get the
      actions of the loop's `task`. `number` counts actions. An answer is 2 for short and 3 for
      long, and a cue action is from 1 to 7. Return the action's reward, or return None and call
      `reward` later. With `reports_outcomes`, silence never counts as no reward.
    - `on_tone(number)` and `on_reward(size)` are for trials that the host schedules.

    `on_commands` has a thread to itself, so the others cannot hold up a stop. If any callback
    raises, the outputs stay at zero.
    """

    def __init__(
        self,
        on_commands: Callable[[tuple[float, ...]], object] | str | None = None,
        *,
        on_act: Callable[[int], object] | str | None = None,
        on_answer: Callable[[int, int], object] | str | None = None,
        on_cue_action: Callable[[int, int], object] | str | None = None,
        on_tone: Callable[[int], object] | str | None = None,
        on_reward: Callable[[float], object] | str | None = None,
        reports_outcomes: bool = False,
        repeat: bool = False,
    ) -> None:
        given = {k: v for k, v in locals().items() if k in delivery.CALLBACKS and v is not None}
        self._names = {k: split_name(v) for k, v in given.items() if isinstance(v, str)}
        self._callbacks = {k: v for k, v in given.items() if k not in self._names}
        for name, callback in self._callbacks.items():
            if not callable(callback):
                raise InputError(f"{name} must be a function or FILE.py:NAME, not {callback!r}.")
        if self._names and self._callbacks:
            raise InputError("A link's callbacks run in one process: name them all, or none.")
        self.reports_outcomes, self.wake_fd = reports_outcomes, new_wake_fd(self)
        self.events, self.commands = Ring(_EVENTS, EVENT), Ring(_COMMANDS, EVENT)
        ring = self.commands.block
        places = (ring[name].ctypes.data - ring.address for name in ("stamps", "items"))
        self._wiring = Wiring(ring["stamps"].size, next(places), next(places), self.wake_fd, repeat)
        self.guard = Guard(ring.bytes.size) if self._names else None
        if self.guard:
            self.guard.memory[:] = ring.bytes.data
            self.commands.block = ring.over(np.frombuffer(self.guard.memory, np.uint8))
        self.failure = ""  # Why outputs are at zero for good.
        self._is_open = self._owes_lost = False
        self._delivery: Delivery | None = None
        self._event_lock = threading.Lock()  # A ring has one writer at a time.
        self._cues: dict[int, float] = {}
        self._dropped_ns: int | None = None

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    def open(self) -> Self:
        """Start to deliver, as a `with` block does. It waits until the guard is ready."""
        if not self._is_open:
            Ring(1, EVENT).write(0, (0, 0, 0, 0.0))  # Compile now, and not while a command waits.
            self.failure = ""
            if self.guard and self._names:
                duty, fds = (delivery.__file__, "serve_named"), [self.wake_fd]
                self.guard.start(duty, [self._wiring, self._names], self._hear, fds)
            else:
                ring = self.commands.block.bytes.data
                self._delivery = Delivery(ring, self._wiring, self._callbacks, self._hear)
                self._delivery.start()
            self._is_open = True
        return self

    def close(self) -> None:
        """Put the outputs to zero. If a callback raised, this raises too."""
        was_open, self._is_open = self._is_open, False
        if was_open and self._delivery:
            self._delivery.stop()
            if self._delivery.error:
                raise self._delivery.error
        elif was_open and self.guard:
            self.guard.stop()
            if self.failure:
                raise DeviceError(f"The link's {self.failure}")

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
        if self.failure or not self._is_open:
            return self.failure or "closed"
        if self.guard and not self.guard.ready:
            return "its guard process does not respond"
        if self._dropped_ns and time.monotonic_ns() - self._dropped_ns < _COMPLAINT_NS:
            return "commands were dropped: a callback is too slow"
        return "ok"

    def tone(self, number: int = 0) -> None:
        """A trial's first tone (1), its second (2), or whichever is due (0)."""
        self._send(Event.TONE, Channel.DISCRIMINATION, check_integer("number", number, 0, 2), 0.0)

    def reward(self, value: float = 1.0, number: int = 0, channel: int = Channel.ANY) -> None:
        """The outcome of the action with this number, or of the latest. 0 is no reward."""
        channel = check_integer("channel", channel, 0, max(Channel))
        number, value = check_integer("number", number), check_number("value", value)
        self._send(Event.REWARD, channel, number, value)

    def cue(self, which: int, on: bool = True) -> None:
        """Turn a cue on or off. It stays so, even for a loop that starts later."""
        self._cues[check_integer("which", which, 0, CUES - 1)] = float(bool(on))
        self._send(Event.CUE, which, 0, float(bool(on)))

    def lost(self) -> None:
        """Say that events may have been missed, so that nothing under way is learned from."""
        self._owes_lost = True
        self._report_loss()

    def _send(self, *event: float) -> None:
        self._report_loss()
        with self._event_lock:
            self._owes_lost = self._owes_lost or not self._write(event)

    def _write(self, event: tuple[float, ...]) -> bool:
        return self.events.write(time.monotonic_ns(), event, lossless=True)

    def _report_loss(self) -> None:
        with self._event_lock:
            if self._owes_lost and self._write((Event.LOST, 0, 0, 0.0)):
                self._owes_lost = False
                self._repeat_cues()

    def _repeat_cues(self) -> None:
        for which, level in list(self._cues.items()):
            self._owes_lost |= not self._write((Event.CUE, which, 1, level))

    def _hear(self, news: str, *details: Any) -> None:
        if news == "passed":  # At least ten times a second.
            self._report_loss()
        elif news == "reward":
            self.reward(*details)
        elif news == "began":  # A loop skips the events from before its start.
            with self._event_lock:
                self._repeat_cues()
        else:
            if news == "dropped":
                self._dropped_ns = time.monotonic_ns()
            elif news == "failed":
                (self.failure,) = details
            self.lost()
