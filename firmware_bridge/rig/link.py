"""The host's end of the rig link: one step that touches no port, and the thread for a port."""

import os
import threading
import time
import warnings
from contextlib import suppress

import serial
from typing_extensions import Self

from firmware_bridge import ports
from firmware_bridge.rig import state
from firmware_bridge.rig.firmware.rig_protocol import QUEUE_LINES, VERSION
from firmware_bridge.rig.receiving import receive, report_loss
from firmware_bridge.rig.sending import has_work, make_safe, send, take_commands
from firmware_bridge.rig.state import LINK, NS_PER_MS, LinkCounters, end_session, link_block
from rtclock.errors import DeviceError, InputError, check_integer, check_number
from rtclock.events import EVENT
from rtclock.primitives import libc
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import kernel, long_kernel
from rtclock.primitives.libc import POLLIN, monotonic_ns, poll, read_bytes, write_bytes
from rtclock.primitives.memory import header, load_acquire, view
from rtclock.primitives.ring import Ring
from rtclock.runtime.links import new_wake_fd
from rtclock.runtime.settings import LoopSettings

MIN_BAUD = 38_400  # Below it, a lost tone could not be resent in time.
UNPLUGGED = -1  # in place of a count of bytes
FINISHED = -1  # in place of a time to wait

_SILENCE_NS = 1000 * NS_PER_MS
_FAREWELL_NS = 200 * NS_PER_MS
_BUSY_WAIT_MS, _IDLE_WAIT_MS = 1, 50
_EVENTS, _COMMANDS = 256, 8192
_FIFO_PRIORITY = LoopSettings().priority - 1  # just below the timed thread
_RETRY_S = 0.2
_POLL_S = 0.002
_COMPLAINT_NS = 5_000_000_000


@kernel
def exchange(block: Bytes, events: Bytes, commands: Bytes, count: int, now_ns: int) -> int:
    """Take `count` bytes from the inbox and any new commands; write events and fill the outbox.

    Returns how many milliseconds may pass before the next call, or FINISHED.
    """
    s = header(block, LINK)
    if count == UNPLUGGED:
        end_session(s)
    receive(s, count, events, now_ns)
    oldest_ns = view(s.queued_ns)[(s.acked + 1) % QUEUE_LINES] if s.queued > s.acked else now_ns
    is_silent = now_ns - min(s.heard_ns, oldest_ns) > _SILENCE_NS
    if is_silent or max(s.queued, s.received) > state.MAX_COUNT:
        end_session(s)
    take_commands(s, commands, now_ns)
    if load_acquire(s, "stop") and not s.end_ns:
        s.end_ns = now_ns + _FAREWELL_NS
        make_safe(s, now_ns)
    report_loss(s, events, now_ns)
    send(s, now_ns)
    if s.end_ns and (s.acked == s.queued or now_ns > s.end_ns):
        return FINISHED
    return _BUSY_WAIT_MS if has_work(s) else _IDLE_WAIT_MS


@long_kernel
def serve_port(block: Bytes, events: Bytes, commands: Bytes, fd: int, wake_fd: int) -> None:
    """Exchange over a non-blocking descriptor until it fails or the link is finished."""
    s = header(block, LINK)
    inbox, wait_ms = view(s.inbox), 0
    while wait_ms != FINISHED:
        port_ready, woken = poll(fd, POLLIN, wake_fd, wait_ms)
        if woken:
            read_bytes(wake_fd, inbox)
        count = read_bytes(fd, inbox) if port_ready else 0
        if port_ready and count <= 0:
            return
        wait_ms = exchange(block, events, commands, count, monotonic_ns())
        if s.outbox_size:
            # What a full port does not take is lost as if to noise, rather than sent late.
            write_bytes(fd, view(s.outbox)[: s.outbox_size])


class RigLink:
    """Carries a Loop's commands to the rig on `port`, and the rig's events back.

    Opening waits up to `wait_s` for the rig to answer, then warns and keeps trying. A tone that
    arrives more than `max_tone_delay_s` late is reported as lost. With `compiled=False`, and on
    systems other than 64-bit Linux, Python reads the port, and so waits its turn for the GIL.

    A law's output leaves at once if it changes to 0, or only now and then. Those that change on
    every tick share half of the rig's pace, so two wheels get about 80 values a second each.
    """

    reports_outcomes = True

    def __init__(
        self,
        port: str | os.PathLike[str],
        *,
        baud: int = 115_200,
        max_tone_delay_s: float = 0.05,
        wait_s: float = 2.0,
        compiled: bool = True,
    ) -> None:
        self.port = os.fspath(port)
        self.baud = check_integer("baud", baud, MIN_BAUD, ports.MAX_BAUD)
        self.events, self.commands = Ring(_EVENTS, EVENT), Ring(_COMMANDS, EVENT)
        self._wait_s = check_number("wait_s", wait_s, 0)
        self._compiled = compiled and libc.AVAILABLE
        max_tone_delay_s = check_number("max_tone_delay_s", max_tone_delay_s, 0.001, 10)
        self._block = link_block(baud, max_tone_delay_s)
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None
        self._port_trouble = ""
        self.wake_fd = new_wake_fd(self) if self._compiled else -1

    def __enter__(self) -> Self:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def connected(self) -> bool:
        return self._block["connected"]

    @property
    def counters(self) -> LinkCounters:
        return LinkCounters(*self._block["counters"].item())

    def health(self) -> str:
        """What is wrong, with its remedy, or just "ok"."""
        block, recent_ns = self._block, max(0, time.monotonic_ns() - _COMPLAINT_NS)
        if not (self._thread and self._thread.is_alive()):
            return "closed"
        if self.connected:
            if block["refusal_ns"] > recent_ns:
                return "the rig refuses commands: they come too fast, or an output is not wired"
            if block["ambiguity_ns"] > recent_ns:
                return "a reward fits two tasks' actions: give each task a reward pin of its own"
            return "tones arrive too late to time" if block["late_tone_ns"] > recent_ns else "ok"
        if block["rig_version"] not in (0, VERSION):
            return f"the rig speaks version {block['rig_version']}, not {VERSION}: flash it again"
        silence = f"no answer: check the firmware, and that it uses {self.baud} baud"
        return self._port_trouble or silence

    def open(self) -> Self:
        """Open the port and wait for the rig, as `with` does."""
        if self._thread:
            raise InputError(f"The link on {self.port} is already open.")
        compile_link(self._compiled)
        port = ports.open_port(self.port, self.baud)
        self._block["stop"] = self._block["end_ns"] = 0
        self._block["commands_seen"] = self.commands.written
        self._stopping.clear()
        self._thread = threading.Thread(target=self._run, args=[port], name="rig link", daemon=True)
        self._thread.start()
        try:
            self._await_rig()
        except BaseException:
            self.close()
            raise
        return self

    def _await_rig(self) -> None:
        deadline_s = time.monotonic() + self._wait_s
        while not self.connected and time.monotonic() < deadline_s:
            time.sleep(_POLL_S)
        if self._wait_s and not self.connected:
            warnings.warn(
                f"Still waiting for the rig on {self.port}: {self.health()}.", stacklevel=2
            )
        elif self.connected and not self._block["rig_bytes_per_s"]:
            warnings.warn(
                f"The rig on {self.port} has older firmware, which has no cues, can miss short "
                "tones, and can leave a drive on for 2 s after a pulled cable: flash it again.",
                stacklevel=2,
            )

    def close(self) -> None:
        """Make the rig's outputs safe, and let go of the port."""
        if self._thread:
            self._block["stop"] = 1
            self._stopping.set()
            if self._compiled:
                os.eventfd_write(self.wake_fd, 1)
            self._thread.join()
            self._thread = None

    def _run(self, port: serial.Serial | None) -> None:
        if self._compiled:
            with suppress(OSError):
                policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
                os.sched_setscheduler(0, policy, os.sched_param(_FIFO_PRIORITY))
        while True:
            if port:
                self._port_trouble = ""
                try:
                    with suppress(*ports.SETTING_ERRORS):
                        self._serve(port)
                finally:
                    ports.close_port(port)
                self._port_trouble = "unplugged"
            self._exchange(UNPLUGGED)
            if self._stopping.wait(_RETRY_S):
                return
            port = self._reopen()

    def _reopen(self) -> serial.Serial | None:
        try:
            return ports.open_port(self.port, self.baud)
        except DeviceError as error:
            is_missing = isinstance(error, ports.PortMissingError)
            self._port_trouble = "unplugged" if is_missing else str(error)
            return None

    def _exchange(self, count: int) -> int:
        rings = self.events.block.bytes, self.commands.block.bytes
        return exchange(self._block.bytes, *rings, count, time.monotonic_ns())

    def _serve(self, port: serial.Serial) -> None:
        """Until the port fails or the link is closed."""
        block = self._block
        if self._compiled:
            rings = self.events.block.bytes, self.commands.block.bytes
            serve_port(block.bytes, *rings, port.fileno(), self.wake_fd)
            return
        port.timeout = _POLL_S
        wait_ms = 0
        while wait_ms != FINISHED:
            data = port.read(min(max(1, port.in_waiting), state.INBOX_BYTES))
            block["inbox"][: len(data)] = memoryview(data)
            wait_ms = self._exchange(len(data))
            ports.write_what_fits(port, block["outbox"][: block["outbox_size"]].tobytes())


def compile_link(compiled: bool = libc.AVAILABLE) -> None:
    """Compile the link's kernels, or load them from the cache, without a port."""
    block, ring = link_block(MIN_BAUD, 1.0), Ring(1, EVENT).block.bytes
    block["stop"] = 1
    exchange(block.bytes, ring, ring, 0, 1)
    if compiled:
        serve_port(block.bytes, ring, ring, -1, -1)
