"""A LIDAR as its user sees it. Open ones are closed when the program ends, so that motors stop."""

import atexit
import math
import os
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from typing_extensions import Self

from firmware_bridge.lidar.capture import Capture
from firmware_bridge.lidar.connection import Connection
from firmware_bridge.lidar.decoding import Counters, Points, decoder
from firmware_bridge.lidar.dialogue import Timeouts
from firmware_bridge.lidar.models import MODELS, look_up
from firmware_bridge.lidar.station import DEFAULT_BEAMS, Station, compile_station
from firmware_bridge.ports import open_port
from rtclock.errors import DeviceError, InputError, check_number
from rtclock.feed import ScanFeed
from rtclock.primitives import libc
from rtclock.primitives.ring import RingReader
from rtclock.runtime.signals import stop_signals
from rtclock.scans import Recording, Scan

_closers: list[Callable[[], None]] = []
_sigterm = ExitStack()  # Held while any sensor is open: SIGTERM would otherwise skip `atexit`.


def close_at_exit(close: Callable[[], None]) -> None:
    _closers.append(close)
    _sigterm.enter_context(stop_signals())


def forget(close: Callable[[], None]) -> None:
    if close in _closers:
        _closers.remove(close)
    if not _closers and threading.current_thread() is threading.main_thread():
        _sigterm.close()


@atexit.register
def _close_all() -> None:
    for close in list(_closers):
        close()


State = Literal[
    "starting",
    "scanning",
    "stale",
    "no returns",
    "disconnected",
    "wrong model",
    "paused",
    "finished",
]

_STALE_TURNS = 2.5
_BLIND_TURNS = 5
_LONGEST_WAIT_S = 0.25  # Between looks at the state, while waiting for a scan.


class Lidar:
    """A sensor on a serial port, or a file of its raw bytes played at its own pace.

    It opens at once, and from then on a thread of its own reads it, and reconnects after faults.
    While it is open, SIGTERM raises SystemExit, unless the program has its own handler.

    beams: scans have this many, evenly spaced counter-clockwise from the front.
    baud: only this rate, instead of the model's own or a search.
    yaw_rad: where the sensor's front points, counter-clockwise from the robot's.
    upside_down: mirrors left and right, before the yaw.
    mode: an RPLIDAR's mode or stream, by name. The default is the one that it recommends.
    scan_hz: turns a second, for a sensor that can be told.
    invert_dtr: for adapters whose motor switch works the other way round.
    wait_for_port: keep trying a port that is missing or unusable, instead of raising.
    compiled_reader: read the port without the GIL. That needs 64-bit Linux.
    """

    def __init__(
        self,
        model: str,
        port: str | os.PathLike[str],
        *,
        beams: int = DEFAULT_BEAMS,
        baud: int | None = None,
        yaw_rad: float = 0.0,
        upside_down: bool = False,
        mode: str | None = None,
        scan_hz: float | None = None,
        invert_dtr: bool = False,
        wait_for_port: bool = False,
        timeouts: Timeouts | None = None,
        compiled_reader: bool = libc.AVAILABLE,
    ) -> None:
        row = look_up("LIDAR model", model, MODELS)
        if mode is not None and len(row.formats) == 1:
            raise InputError(f"The {row.title} has no modes: leave out mode.")
        if compiled_reader and not libc.AVAILABLE:
            raise InputError("compiled_reader needs 64-bit Linux: leave it out.")
        was_there = os.access(port, os.F_OK)
        if os.name == "posix" and not (wait_for_port or was_there):
            open_port(port, row.bauds[0]).close()  # Says what is wrong, before anything compiles.
        self.model, self.port = model, os.fspath(port)
        capture = Capture(model, port, mode) if Path(port).is_file() else None
        if scan_hz is not None:
            self._check_scan_rate(scan_hz, live=not capture)
        name = capture.format if capture else model if len(row.formats) == 1 else row.formats[0]
        new_decoder = partial(decoder, name, yaw_rad=yaw_rad, upside_down=upside_down)
        self._station = Station(new_decoder(), beams)
        self._recording = None
        if capture:
            self._recording = capture.read(Station(new_decoder(), beams, sectors=False))
        self._scans, self._points = RingReader(self.feed), RingReader(self._station.points)
        self._patient = wait_for_port
        self._stopping = threading.Event()
        self._control = threading.RLock()  # Held while the reader is being stopped or started.
        self._paused = self._closed = False
        self._connection: Connection | None = None
        self._thread: threading.Thread | None = None
        self._ear, self._bell = socket.socketpair()  # Wakes a waiting `read` when a scan is ready.
        self._ear.setblocking(False)
        self._bell.setblocking(False)
        close_at_exit(self.close)
        try:
            if capture:
                self._begin(partial(capture.play, self._station, self._stopping, self._ring))
                return
            compiled_reader &= row.lds2d is None
            compile_station(model, pump=compiled_reader)
            bauds = row.bauds if baud is None else [baud]
            driver = row.driver(name, bauds, mode, invert_dtr, scan_hz)
            self._connection = Connection(
                model, self.port, driver, self._station, timeouts or Timeouts(), self._stopping
            )
            self._connection.connect(wait_for_port, was_there)
            bell_fd = self._bell.fileno() if compiled_reader else None
            self._begin(partial(self._connection.run, bell_fd, self._ring))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the sensor, as far as software can, and let go of the port."""
        with self._control:
            self._end_reading()
            self._closed = True
            if self._connection is not None:
                self._connection.disconnect()
        self._bell.close()
        self._ear.close()
        forget(self.close)

    def pause(self) -> None:
        """Stop the motor until `resume`. To a Loop, the sensor is disconnected meanwhile."""
        with self._control:
            connection = self._live()
            if not connection.driver.can_stop:
                raise InputError(f"The {MODELS[self.model].title} cannot be stopped over its port.")
            if not self._paused:
                self._paused = True
                self._end_reading()
                connection.rest()

    def resume(self) -> None:
        """Start the motor again. Raises DeviceError, and stays paused, if the sensor refuses."""
        with self._control:
            connection = self._live()
            if self._paused:
                self._stopping.clear()
                self._station.block["stopping"] = 0
                self.latest()  # From before the pause.
                connection.wake()
                self._begin(self._work)
                self._paused = False

    def set_scan_rate(self, scan_hz: float) -> None:
        """Restart at this many turns a second, which also hold after a pause or a reconnection."""
        with self._control:
            driver, was_paused = self._live().driver, self._paused
            self._check_scan_rate(scan_hz, live=True)
            self.pause()
            before_hz, driver.scan_hz = driver.scan_hz, scan_hz
            try:
                self.resume()  # Even if paused: only the sensor knows whether it can.
            except DeviceError:
                driver.scan_hz = before_hz
                if not was_paused:
                    self.resume()
                raise
            if was_paused:
                self.pause()

    @property
    def scan_hz(self) -> float:
        """Turns a second, as measured lately."""
        return 1e9 / self._station.period_ns

    def latest(self) -> Scan | None:
        """The newest scan, or None if it has been had already. Never blocks."""
        if (scan := self.feed.latest(self._scans)) is None:
            return None
        first, _, rows = self._station.intensities.read(scan.sequence, 1)
        has_them = first == scan.sequence and not np.isnan(rows).all()
        return scan._replace(intensities=rows[0]) if has_them else scan

    def read(self, timeout_s: float | None = None) -> Scan:
        """Wait for a scan that is new. Raises DeviceError, saying why, if none comes.

        Without a time-out, a sensor that has never worked is given `Timeouts.start_s`, and one
        that has is waited for until it is back.
        """
        timeout_s = math.inf if timeout_s is None else check_number("timeout_s", timeout_s, 0)
        scan = self._wait(timeout_s)
        if scan is None:
            raise DeviceError(f"No scan from {self.port}: {self.health()}")
        return scan

    def __iter__(self) -> Iterator[Scan]:
        """Scans as `read` gives them, until the Lidar is closed or its capture ends."""
        while (scan := self._wait(math.inf)) is not None:
            yield scan

    def points(self) -> Points:
        """The raw points since the last call: at most the newest 65,536. Never blocks."""
        return Points(self._points.drain()[1])

    @property
    def clock_offset_s(self) -> float:
        """Add this to the `times_s` of recent points to put them on the clock of `Scan.time_s`."""
        return self._station.block["clock_offset_ns"] / 1e9

    @property
    def counters(self) -> Counters:
        reconnects = self._connection.reconnects if self._connection else 0
        counted = self._station.counters
        return replace(counted, skipped_scans=self._scans.dropped, reconnects=reconnects)

    @property
    def state(self) -> State:
        """It is "stale" after 2.5 turns without one, and "no returns" after five blind turns."""
        block = self._station.block
        if self.finished:
            return "finished"
        if self._paused:
            return "paused"
        if self._station.decoder.block["misfit"]:
            return "wrong model"
        if block["unplugged"] or (self._connection and self._connection.line is None):
            return "disconnected"
        if not block["turn_ns"]:
            return "starting"
        if time.monotonic_ns() - block["turn_ns"] > _STALE_TURNS * self._station.period_ns:
            return "stale"
        return "no returns" if block["blind_turns"] >= _BLIND_TURNS else "scanning"

    def cpu_clock(self) -> int:
        """For `time.clock_gettime`: the CPU time of the thread that reads the sensor."""
        if self.finished or not (self._thread and self._thread.ident):
            raise DeviceError(f"{self.port} is no longer being read.")
        return time.pthread_getcpuclockid(self._thread.ident)

    def health(self) -> str:
        """The state and what is known of its cause, or just "ok"."""
        state = self.state
        if state == "scanning":
            return "ok"
        if state == "no returns":
            return "no returns: the sensor turns but sees nothing. Check its window and its power."
        problem = "" if state in ("paused", "finished") else self._problem
        return f"{state}: {problem}" if problem else state

    @property
    def feed(self) -> ScanFeed:
        """The ring of scans that a Loop reads."""
        return self._station.feed

    @property
    def finished(self) -> bool:
        """Whether it is closed, or its capture has ended."""
        thread = self._thread
        ended = thread is None or not thread.is_alive()
        return self._closed or (ended and not self._paused and thread is self._thread)

    def calibration_scans(self) -> Recording | None:
        """All the scans of a capture; None for a live sensor."""
        return self._recording

    @property
    def _problem(self) -> str:
        connection = self._connection
        current = connection and connection.problem_ns > self._station.block["turn_ns"]
        return connection.problem if connection and current else ""

    def _begin(self, work: Callable[[], None]) -> None:
        self._work, self._began_s = work, time.monotonic()
        thread = threading.Thread(target=work, name=f"{self.model} reader", daemon=True)
        thread.start()
        self._thread = thread

    def _end_reading(self) -> None:
        self._stopping.set()
        self._station.block["stopping"] = self.feed.disconnected[0] = 1
        if self._thread is not None:
            self._thread.join()
        self.feed.disconnected[0] = 1  # A last packet may have cleared it.

    def _check_scan_rate(self, scan_hz: float, *, live: bool) -> None:
        row = MODELS[self.model]
        if not (live and row.driver.scan_range_hz[1]):
            what = f"the {row.title}" if live else "a capture"
            raise InputError(f"The scan rate of {what} cannot be set: leave out scan_hz.")
        check_number("scan_hz", scan_hz, *row.driver.scan_range_hz)

    def _live(self) -> Connection:
        if self._connection is None or self._closed:
            raise InputError(f"{self.port} is a capture, or has been closed: it has no motor.")
        return self._connection

    def _ring(self) -> None:
        with suppress(BlockingIOError):
            self._bell.send(b"\0")

    def _wait(self, timeout_s: float) -> Scan | None:
        deadline_s = time.monotonic() + timeout_s
        while True:
            finished = self.finished  # Read first: the last scan may come just before the end.
            scan, left_s = self.latest(), deadline_s - time.monotonic()
            if scan is not None or finished or left_s <= 0:
                return scan
            if timeout_s == math.inf and self._is_hopeless():
                raise DeviceError(self._problem or f"No scan from {self.port}: {self.health()}")
            with suppress(OSError, ValueError):  # Another thread may close the sockets.
                select.select([self._ear], [], [], min(left_s, _LONGEST_WAIT_S))
                self._ear.recv(4096)

    def _is_hopeless(self) -> bool:
        if self.state == "wrong model":
            return bool(self._problem)
        if self._connection is None or self._patient or self._paused or self.feed.written:
            return False
        overdue = time.monotonic() - self._began_s > self._connection.timeouts.start_s
        return overdue and (bool(self._problem) or self.state == "no returns")
