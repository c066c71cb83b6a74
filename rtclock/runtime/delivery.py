"""Turns a link's ring of commands into calls, in the loop's own process or in a guard's.

A guard must start at once, so this imports neither NumPy nor Numba, and reads the ring's bytes.
"""

import os
import runpy
import select
import struct
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from rtclock.errors import InputError, check_number
from rtclock.runtime.guard import BEAT_S, SILENCE_NS, Post
from rtclock.runtime.services import log

CALLBACKS = ("on_commands", "on_act", "on_answer", "on_cue_action", "on_tone", "on_reward")
ZEROS = (0.0,) * 8
# These three lines are EVENT, Command and Channel of events.py.
_COMMAND = struct.Struct("iiqd")
_ACTION, _TONE, _REWARD, _OUTPUT, _SAFE, _ALIVE = range(1, 7)
_FIXED_INTERVAL, _CUE = 2, 3
_COMMAND_LIFE_NS = 250_000_000
_WAITING_CALLS = 256
_POLL_S, _CLOSING_S = 0.002, 2.0


class Wiring(NamedTuple):
    slots: int  # of the ring, whose first word counts the commands
    stamps_at: int
    commands_at: int
    wake_fd: int
    repeat: bool


class Delivery:
    """`on_commands` has one thread and the other callbacks a second, so none holds up a stop.

    `tell` gets the name and the arguments of what the link must know: see `CallbackLink._hear`.
    """

    def __init__(
        self,
        ring: memoryview,
        wiring: Wiring,
        callbacks: Mapping[str, Any],
        tell: Callable[..., None],
    ) -> None:
        self._ring, self._wiring, self._callbacks, self._tell = ring, wiring, callbacks, tell
        self._written, self._stamps_ns = ring[:8].cast("q"), ring[wiring.stamps_at :].cast("q")
        self._taken = self._written[0]
        self._stopping, self._call_waits = threading.Event(), threading.Event()
        self._calls: deque[tuple[Any, ...]] = deque()
        self._outputs: tuple[float, ...] | None = None  # as last delivered
        self.heard_ns: int | None = None  # None while the loop is silent
        self.error: BaseException | None = None
        self._threads = [
            threading.Thread(None, work, "rtclock: link", daemon=True)
            for work in (self._serve, self._make_calls)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """The outputs go to zero."""
        self._end()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(_CLOSING_S)
                if thread.is_alive():
                    self._fail("a callback", TimeoutError("A link's callback has not returned."))

    def _end(self) -> None:
        self._stopping.set()
        self._call_waits.set()
        if self._wiring.wake_fd >= 0:
            os.eventfd_write(self._wiring.wake_fd, 1)

    def _serve(self) -> None:
        wake_fd = self._wiring.wake_fd
        if poller := select.poll() if wake_fd >= 0 else None:
            poller.register(wake_fd, select.POLLIN)
        try:
            while not self._stopping.is_set():
                self.take_commands(time.monotonic_ns())
                if not poller:
                    self._stopping.wait(_POLL_S)
                elif poller.poll(BEAT_S * 1000):
                    os.eventfd_read(wake_fd)
        except BaseException as error:
            self._outputs = None  # What it did before it raised is unknown.
            self._fail("on_commands", error)
        try:
            self.deliver(ZEROS)
        except BaseException as error:
            self._fail("on_commands", error)
        if self.error:  # Only now, since a log may block.
            log.error("a link's callback failed", exc_info=self.error)

    def _fresh_commands(self, now_ns: int) -> list[tuple[Any, ...]]:
        slots, _, at, *_ = self._wiring
        first, self._taken = self._taken, self._written[0]
        places = [index % slots for index in range(first, self._taken)[-slots:]]
        commands = [
            (self._stamps_ns[i], *_COMMAND.unpack_from(self._ring, at + i * _COMMAND.size))
            for i in places
        ]
        overwritten = self._written[0] - first >= slots
        fresh = [] if overwritten else [c for c in commands if now_ns - c[0] <= _COMMAND_LIFE_NS]
        if len(fresh) < len(commands):  # Among the others may be a SAFE or a zero.
            self.deliver(ZEROS)
            self._tell("dropped")
        return fresh

    def take_commands(self, now_ns: int) -> None:
        commands, again = self._fresh_commands(now_ns), False
        outputs = list(self._outputs or ZEROS)
        for command in commands:
            stamp_ns, kind, channel, _, value = command
            if kind == _SAFE:
                outputs, self.heard_ns = list(ZEROS), None
                if self._calls:
                    self._calls.clear()
                    self._tell("lost")
                continue
            if self.heard_ns is None:
                self._tell("began")
            self.heard_ns = stamp_ns
            if kind == _ALIVE:
                again = self._wiring.repeat
            elif kind == _OUTPUT:
                if 0 <= channel < len(ZEROS):
                    outputs[channel] = min(max(value, -1.0), 1.0) if value == value else 0.0
            elif len(self._calls) < _WAITING_CALLS:
                self._calls.append(command)
                self._call_waits.set()
            else:
                self._tell("dropped")
        if self.heard_ns is not None and now_ns - self.heard_ns > SILENCE_NS:
            self.heard_ns = None
            self.deliver(ZEROS)
        elif commands and not self.error:
            self.deliver(tuple(outputs), again)
        self._tell("passed")

    def deliver(self, outputs: tuple[float, ...], again: bool = False) -> None:
        if again or outputs != self._outputs:
            self._outputs = outputs
            if callback := self._callbacks.get("on_commands"):
                callback(outputs)

    def _make_calls(self) -> None:
        while not self._stopping.is_set():
            try:
                stamp_ns, *command = self._calls.popleft()
            except IndexError:
                self._call_waits.wait()
                self._call_waits.clear()
                continue
            if time.monotonic_ns() - stamp_ns > _COMMAND_LIFE_NS:
                self._tell("dropped")
            else:
                self._call(*command)

    def _call(self, kind: int, channel: int, number: int, value: float) -> None:
        arguments: tuple[float, ...]
        if kind != _ACTION:
            name, arguments = ("on_tone", (number,)) if kind == _TONE else ("on_reward", (value,))
        elif channel == _FIXED_INTERVAL:
            name, arguments = "on_act", (number,)
        else:
            name = "on_cue_action" if channel == _CUE else "on_answer"
            arguments = int(value), number
        try:
            result: Any = callback(*arguments) if (callback := self._callbacks.get(name)) else None
            if kind == _ACTION and (isinstance(result, Real) or getattr(result, "shape", 0) == ()):
                self._tell("reward", check_number("A reward", float(result)), number, channel)
        except BaseException as error:
            self._fail(name, error)

    def _fail(self, name: str, error: BaseException) -> None:
        if not self.error:
            self.error = error
            self._tell("failed", f"{name} failed, so outputs stay at zero: {error!r}")
            self._end()


def split_name(name: str) -> tuple[str, str]:
    """The file and the function of FILE.py:NAME. FILE.py alone has "" for a function."""
    file, _, function = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"A callback is named as FILE.py:NAME, and {name!r} names no file.")
    return str(Path(file).resolve()), function


@cache
def _run_file(file: str) -> dict[str, Any]:
    sys.path.append(str(Path(file).parent))  # It may import its neighbours, as a script could.
    return runpy.run_path(file)


def serve_named(post: Post, wiring: list[Any], names: dict[str, tuple[str, str]]) -> None:
    """A guard's duty: to deliver to functions that it loads itself."""
    callbacks: dict[str, Any] = {}
    for role, (file, function) in names.items():
        defined = _run_file(file)
        wanted = {role: function} if function else dict(zip(CALLBACKS, CALLBACKS, strict=True))
        found = {key: defined[name] for key, name in wanted.items() if callable(defined.get(name))}
        if not found:
            raise InputError(f"{file} defines no function {function or role!r}.")
        callbacks |= found

    def tell(*news: Any) -> None:
        post.beat() if news == ("passed",) else post.tell(*news)

    delivery = Delivery(post.memory, Wiring(*wiring), callbacks, tell)
    delivery.deliver(ZEROS)  # The guard before this one may have died while it drove.
    delivery.start()
    while post.run_goes_on() and not delivery.error:
        pass
    delivery.stop()
