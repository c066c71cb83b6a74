"""The host's end of the link: one step that touches no port, and a compiled loop around it."""

from firmware_bridge.rig.firmware.rig_protocol import QUEUE_LINES
from firmware_bridge.rig.receiving import receive, report_loss
from firmware_bridge.rig.sending import has_work, make_safe, send, take_commands
from firmware_bridge.rig.state import LINK, MAX_COUNT, NS_PER_MS, end_session
from rtclock.primitives.atomics import load_acquire
from rtclock.primitives.block import Bytes
from rtclock.primitives.jit import kernel, long_kernel
from rtclock.primitives.libc import POLLIN, monotonic_ns, poll, read_bytes, write_bytes
from rtclock.primitives.memory import header, view

UNPLUGGED = -1  # in place of a count of bytes
FINISHED = -1  # in place of a time to wait

_SILENCE_NS = 1000 * NS_PER_MS
_FAREWELL_NS = 200 * NS_PER_MS
_BUSY_WAIT_MS, _IDLE_WAIT_MS = 1, 50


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
    if now_ns - min(s.heard_ns, oldest_ns) > _SILENCE_NS or max(s.queued, s.received) > MAX_COUNT:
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
