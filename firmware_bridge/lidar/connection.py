"""Keeps one sensor streaming into a station: opens, starts and reads, again after each fault."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import serial

from firmware_bridge import ports
from firmware_bridge.lidar.dialogue import Driver, Line, NoAnswerError, Timeouts, log
from firmware_bridge.lidar.identify import LOOK_ALIKES, describe_bytes
from firmware_bridge.lidar.models import MODELS
from firmware_bridge.lidar.station import BACKLOG_BYTES, Station
from firmware_bridge.lidar.stream import CHUNK_BYTES
from rtclock.errors import DeviceError
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.realtime import favour_this_thread

_LONGEST_NAP_MS = 25
_NAP_BITS = 10 * CHUNK_BYTES // 4  # A quarter of what the kernel holds before it throttles a port.
_PYTHON_NAP_S = 0.005
_LEAST_NAP_S = 0.001  # Bounds the work where bytes come one at a time.
_PYTHON_WAKE_S = 0.05
_LAST_WORDS_S = 0.02  # For the stop command to leave the adapter before the port closes.
_FIFO_PRIORITY = LoopSettings().priority - 2  # Below the timed thread and the rig's link.


@contextmanager
def _favoured() -> Iterator[None]:
    """A law reacts no sooner than the reader runs, so it must not queue behind other programs."""
    policy, parameters = os.sched_getscheduler(0), os.sched_getparam(0)
    cpus = os.sched_getaffinity(0)
    favour_this_thread(_FIFO_PRIORITY, None)
    os.sched_setaffinity(0, cpus)  # Pinned, it would share the timed thread's CPU.
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, policy, parameters)


class Connection:
    """`connect` once from the owner's thread, `run` on another, and `disconnect` when that ends."""

    def __init__(
        self,
        model: str,
        path: str,
        driver: Driver,
        station: Station,
        timeouts: Timeouts,
        stopping: threading.Event,
    ) -> None:
        self.model, self.path, self.driver, self.station = model, path, driver, station
        self.timeouts, self._stopping = timeouts, stopping
        self.problem = ""  # The latest, which holds until a turn arrives after `problem_ns`.
        self.problem_ns = 0
        self.reconnects = 0
        self.line: Line | None = None
        self._target = ""
        self._started = self._was_scanning = False

    def connect(self, wait_for_port: bool, was_there: bool) -> None:
        """Raises for what waiting will not mend. A port that `was_there` may come back."""
        deadline_s = time.monotonic() + self.timeouts.busy_s
        while True:
            try:
                return self._start()
            except DeviceError as error:
                if wait_for_port or (was_there and isinstance(error, ports.PortMissingError)):
                    return self._report(str(error))
                if not isinstance(error, ports.PortBusyError) or time.monotonic() > deadline_s:
                    raise
                time.sleep(self.timeouts.retry_s)
            except OSError:  # It was there a moment ago, and may come back.
                return self._lose_port()

    def run(self, bell_fd: int | None, ring: Callable[[], None]) -> None:
        """With `bell_fd`, compiled code reads the port and rings that; without, Python does."""
        while not self._stopping.is_set():
            try:
                if not self._started:
                    self._start()
                    self.reconnects += self._was_scanning
                    self._was_scanning = False
                self._read(bell_fd, ring)
                continue
            except DeviceError as error:
                self._report(str(error))
            except OSError:
                self._lose_port()
            self._stopping.wait(self.timeouts.retry_s)

    def rest(self) -> None:
        """Stop the sensor, but keep the port. Not while `run` runs."""
        self._started = self._was_scanning = False
        if self.line is not None:
            with suppress(OSError):
                self.driver.stop(self.line)
                time.sleep(_LAST_WORDS_S)

    def wake(self) -> None:
        """Start it again after `rest`. If its port is away, `run` will."""
        try:
            if self.line is not None:
                with suppress(*ports.SETTING_ERRORS):
                    self.line.port.reset_input_buffer()  # Not every sensor obeys a stop.
                self.line.set_dtr(self.driver.dtr)
                self._start()
        except DeviceError:
            raise
        except OSError:
            self._lose_port()

    def disconnect(self) -> None:
        self.rest()
        self._close_port()

    def _start(self) -> None:
        if self.line is not None and os.path.realpath(self.path) != self._target:
            self._close_port()  # The name now stands for another device.
        if self.line is None:
            self._target = os.path.realpath(self.path)
            port = ports.open_port(self.path, self.driver.bauds[0], dtr=self.driver.dtr)
            self.line = Line(port, self.timeouts, self._stopping)
            self.station.decoder.block["misfit"] = False
        line = self.line
        line.heard.clear()
        try:
            started = self.driver.start(line)
        except NoAnswerError as error:
            advice = "The port is silent: check the sensor's power and its cables."
            if line.heard:
                advice = describe_bytes(bytes(line.heard), self.model)
            seen = f"{len(line.heard):,} bytes seen, 0 valid packets"
            raise DeviceError(f"{self._name}: {error} ({seen}). {advice}") from None
        except DeviceError as error:
            raise DeviceError(f"{self._name}: {error}") from None
        now_ns = time.monotonic_ns()
        self.station.begin(started.decoder, started.samples_per_s, now_ns)
        self.station.block["deadline_ns"] = now_ns + int(self.timeouts.start_s * 1e9)
        self.station.block["stall_ns"] = int(self.timeouts.stall_s * 1e9)
        self.station.receive(started.preamble + line.unread, now_ns)
        line.unread.clear()
        self._started = True

    def _read(self, bell_fd: int | None, ring: Callable[[], None]) -> None:
        assert self.line is not None
        port, station = self.line.port, self.station
        before, began_ns = station.counters, time.monotonic_ns()
        try:
            if bell_fd is None:
                self._read_in_python(port, ring)
            else:
                self._read_compiled(port, bell_fd)
        finally:
            self._started = False
            self._was_scanning |= station.block["turn_ns"] > began_ns
        if station.block["unplugged"]:
            raise serial.SerialException
        if self._stopping.is_set():
            return
        if station.decoder.block["misfit"]:
            raise DeviceError(f"{self._name}: the sensor is another model. {LOOK_ALIKES}")
        if station.block["turn_ns"] > began_ns:
            self._report(f"{self._name} stopped sending scans. Check its power supply.")
            return
        after = station.counters
        advice = f"The port is silent. {self.driver.silence_advice}"
        if after.bytes > before.bytes:
            advice = describe_bytes(station.sample, self.model, port.baudrate)
        self._report(
            f"{self._name}: no scan in {self.timeouts.start_s:g} s at {port.baudrate} baud "
            f"({after.bytes - before.bytes:,} bytes seen, {after.packets - before.packets:,} "
            f"valid packets). {advice}"
        )

    def _read_compiled(self, port: serial.Serial, bell_fd: int) -> None:
        nap_ms = min(_LONGEST_NAP_MS, 1 + 1000 * _NAP_BITS // port.baudrate)
        while self.station.pump(port.fileno(), bell_fd, nap_ms):
            with _favoured():
                if not self.station.pump(port.fileno(), bell_fd, 0):
                    return

    def _read_in_python(self, port: serial.Serial, ring: Callable[[], None]) -> None:
        block, stream = self.station.block, self.station.decoder.block
        while time.monotonic_ns() < block["deadline_ns"] and not stream["misfit"]:
            data = port.read(CHUNK_BYTES)
            if self.station.receive(data, time.monotonic_ns()):
                ring()
            nap_s = 0.0 if len(data) >= BACKLOG_BYTES else _PYTHON_NAP_S
            if nap_s and self.station.feed.wants_sectors[0]:
                time.sleep(_LEAST_NAP_S)
                ports.await_input(port, _PYTHON_WAKE_S)
                nap_s = 0.0
            if self._stopping.wait(nap_s):
                return

    def _lose_port(self) -> None:
        self._report(
            f"{self.path} has gone. Check the cable; if it vanishes just after plugging in, the "
            "brltty service has claimed the adapter."
        )
        self._close_port()

    def _close_port(self) -> None:
        line, self.line = self.line, None
        if line is not None:
            ports.close_port(line.port)

    def _report(self, problem: str) -> None:
        """Logged once for each outage, however many attempts it takes."""
        self.station.feed.disconnected[0] = 1  # Until points come again.
        if self._stopping.is_set():
            return
        if self.problem_ns <= self.station.block["turn_ns"]:
            log.warning("%s", problem)
        self.problem, self.problem_ns = problem, time.monotonic_ns()

    @property
    def _name(self) -> str:
        return f"{MODELS[self.model].title} on {ports.describe_path(self.path)}"
