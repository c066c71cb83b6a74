"""What starting and stopping a sensor needs, whoever made it."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import NamedTuple

import serial

from firmware_bridge.ports import SETTING_ERRORS, keep_dtr_after_close, write_what_fits
from rtclock.errors import DeviceError, check_number

log = logging.getLogger("firmware_bridge")

SAMPLE_BYTES = 8192  # Enough of a stream to tell which sensor sent it.
_POLL_S = 0.002
_QUIET_SHARE = 0.2  # Of the time allowed for a reply.
_SEARCH_ROUNDS = 2  # The first may meet a sensor that is booting, or holds half a request.
_LONGEST_TIMEOUT_S = 86_400


@dataclass(frozen=True)
class Timeouts:
    """How many seconds a `Lidar` waits for each thing."""

    start_s: float = 8.0  # From the start command to the first turn.
    stall_s: float = 2.0  # Without a turn, before the sensor is started again.
    reply_s: float = 0.4
    reset_s: float = 2.0  # For a sensor to boot.
    busy_s: float = 6.0  # For a system service to let go of the port.
    retry_s: float = 0.25  # Between attempts to reconnect.

    def __post_init__(self) -> None:
        for field in fields(self):
            check_number(field.name, getattr(self, field.name), 0, _LONGEST_TIMEOUT_S, above=True)


class NoAnswerError(DeviceError):
    """The sensor did not answer at any rate."""


class Line:
    """Requests and replies on an open port. A pulled cable raises OSError."""

    def __init__(self, port: serial.Serial, timeouts: Timeouts, cancelled: threading.Event) -> None:
        self.port = port
        self.timeouts = timeouts
        self.unread = bytearray()
        self.heard = bytearray()  # The first bytes, for explaining a failure.
        self._cancelled = cancelled

    def send(self, request: bytes) -> None:
        write_what_fits(self.port, request)

    def set_baud(self, baud: int) -> bool:
        """False if the adapter cannot do this rate."""
        usable = self.port.baudrate
        try:
            self.port.baudrate = baud
        except SETTING_ERRORS:
            with suppress(*SETTING_ERRORS):
                self.port.baudrate = usable
            return False
        return True

    def set_dtr(self, asserted: bool) -> None:
        with suppress(OSError):  # Pseudo-terminals and bare UARTs have no such line.
            self.port.dtr = asserted

    def listen(self, duration_s: float) -> Iterator[None]:
        """Gather bytes in `unread`, yielding after each look, until the time is up."""
        deadline_s = time.monotonic() + duration_s
        while True:
            late = time.monotonic() > deadline_s
            data = self.port.read(SAMPLE_BYTES)
            self.unread += data
            self.heard += data[: SAMPLE_BYTES - len(self.heard)]
            yield
            if late:
                return
            if self._cancelled.wait(_POLL_S):
                raise DeviceError("The port was closed.")

    def drain(self) -> None:
        """Discard input until the line is quiet, or for as long as a reply may take."""
        heard_s = time.monotonic()
        for _ in self.listen(self.timeouts.reply_s):
            if self.unread:
                self.unread.clear()
                heard_s = time.monotonic()
            elif time.monotonic() - heard_s > _QUIET_SHARE * self.timeouts.reply_s:
                return

    def expect(self, prefix: bytes, size: int, wait_s: float = 0.0) -> bytes | None:
        """The `size` bytes after `prefix`. Whatever comes before it is skipped."""
        for _ in self.listen(wait_s or self.timeouts.reply_s):
            _, found, rest = self.unread.partition(prefix)
            if found and len(rest) >= size:
                self.unread = rest[size:]
                return bytes(rest[:size])
        return None


class Started(NamedTuple):
    """What a sensor is about to send."""

    decoder: str
    samples_per_s: float | None = None  # If the sensor has said.
    preamble: bytes = b""  # Replies that the decoder needs to see.


@dataclass
class Driver:
    """Starts and stops one sensor. This one is for those that stream unasked and cannot stop."""

    decoder: str
    bauds: Sequence[int]
    mode: str | None = None
    invert_dtr: bool = False
    scan_hz: float | None = None

    can_stop = False
    scan_range_hz = (0.0, 0.0)  # What `scan_hz` may be, if it can be set.
    running_dtr = True  # The level of DTR that lets the motor turn.
    silence_advice = "Check its power, and that its TX wire goes to the adapter's RX."

    @property
    def dtr(self) -> bool:
        return self.running_dtr != self.invert_dtr

    def answers(self, line: Line) -> bool:
        """Whether such a sensor replies at the port's present rate. It is left idle."""
        return False

    def start(self, line: Line) -> Started:
        return Started(self.decoder)

    def stop(self, line: Line) -> None:
        pass

    def find_baud(self, line: Line) -> None:
        """Leave the port at the rate where the sensor answers, which is tried first next time."""
        for baud in [*self.bauds] * _SEARCH_ROUNDS:
            if line.set_baud(baud) and self.answers(line):
                self.bauds = sorted(self.bauds, key=lambda other: other != baud)
                return
        line.drain()  # Raises if it is the port that has failed.
        raise NoAnswerError(f"no answer at {', '.join(map(str, self.bauds))} baud")

    def halt_motor(self, line: Line) -> None:
        line.set_dtr(not self.dtr)
        keep_dtr_after_close(line.port)


class UnansweringDriver(Driver):
    """For a sensor that starts and stops when it is told to, but acknowledges nothing."""

    can_stop = True
    start_request: bytes
    stop_request: bytes
    heads: Sequence[bytes]  # How three packets in a row begin.
    body_size: int  # The bytes that follow each head.

    def answers(self, line: Line) -> bool:
        line.unread.clear()
        self.start(line)
        try:
            wait_s = line.timeouts.reset_s
            return all(line.expect(head, self.body_size, wait_s) for head in self.heads)
        finally:
            self.stop(line)

    def start(self, line: Line) -> Started:
        line.send(self.start_request)
        return Started(self.decoder)

    def stop(self, line: Line) -> None:
        line.send(self.stop_request)
