"""A harness whose slots are due by a clock, and which keeps a journal of them.

Only the thread that ticks writes the LOOP block while it runs, except for `stop` and the mail.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np

from rtclock.engine.control_law import ControlLaw
from rtclock.engine.engine import Engine
from rtclock.engine.harness import SLOT, Harness, Served, serve_slot
from rtclock.engine.output import Output
from rtclock.engine.state import ENGINE, INPUTS, OUTPUTS
from rtclock.events import Link
from rtclock.feed import ScanFeed, Source
from rtclock.primitives.block import BLOCK, Block, Bytes, Record, array, layout
from rtclock.primitives.jit import compiled, helper, kernel, long_kernel
from rtclock.primitives.libc import monotonic_ns, sleep_until, thread_cpu_ns, write_bytes
from rtclock.primitives.memory import (
    address_of,
    bytes_at,
    copy_bytes,
    header,
    load_acquire,
    record_at,
    store_release,
    view,
)
from rtclock.primitives.ring import RING, Ring, RingReader, ring_write
from rtclock.runtime.settings import LoopSettings
from rtclock.runtime.timed.pacing import (
    BUCKETS,
    PACING,
    alarm_ns,
    begin_slot,
    end_slot,
    note_wake_up,
    out_of_slots,
)

# Everything about one tick. Snapshots, the live view and the log all read the ring of these.
JOURNAL = layout(
    began_ns=np.int64,
    lateness_ns=np.int64,  # from the deadline of the first slot that it missed, or else its own
    step_ns=np.int64,
    missed_by_long_step=np.int64,  # so far
    user_events=np.int64,  # taken so far
    inputs=INPUTS,
    out=OUTPUTS,
)
LOOP = layout(
    stop=np.int64,
    mail=np.int64,
    mail_address=np.int64,
    mail_size=np.int64,
    mail_ring=np.int64,
    mail_ticks=np.int64,  # how many had run when the mail was served
    engine_size=np.int64,
    slot=np.int64,  # These three are addresses.
    user_events=np.int64,
    journal=np.int64,
    wake_fds=array(np.int64),  # for each of SLEEPERS, or -1
    wake_bytes=array(np.uint8),
    cpu_ns=np.int64,
    machine_ahead_ns=np.int64,  # of a simulated clock
    entry=JOURNAL,
    pacing=BLOCK,
)
SLEEPERS = tuple(map(int, (Served.FOR_LINK, Served.FOR_ESTIMATOR, Served.FOR_BACKGROUND)))
_JOURNAL_S = 6.0  # How long a reader of the journal may stall without loss,
_MAX_JOURNAL_BYTES = 24 * 2**20  # as far as this allows.
_SPIN_SHARE = 0.08  # of a period; with the wake-up and the step, that stays under 12% of a core
_MAX_SPIN_NS = 500_000
# A tick with a scan is the longest, and waking a thread costs as much again. So the next tick wakes
# the background worker, if it comes this soon.
_SOON_NS, _FOR_BACKGROUND = 2_000_000, int(Served.FOR_BACKGROUND)
_TICKS_PER_CPU_READING = 64  # It is a real system call, unlike reading the time.


class Mail(IntEnum):
    """What another thread asks to have done between two ticks."""

    NONE = 0
    COPY_STATE = 1  # to mail_address: the engine, then the timers
    SWAP_TIMERS = 2  # for those at mail_address, whose requests go to mail_ring


class PacedHarness(Harness):
    """The engine must have been lent to it."""

    def __init__(
        self,
        engine: Engine,
        settings: LoopSettings,
        feed: ScanFeed | None,
        link: Link | None,
        law: ControlLaw | None,
        source: Source | None = None,
    ) -> None:
        super().__init__(engine, feed, link, law, settings.task)
        self.source = source
        s, self.settings = engine.settings, settings
        period_ns = round(s.tick_s * 1e9)
        self.journal = Ring(
            min(s.slots(_JOURNAL_S), _MAX_JOURNAL_BYTES // JOURNAL.itemsize), JOURNAL
        )
        self.news = RingReader(self.journal)
        self.pacing = Block(
            PACING,
            period_ns=period_ns,
            slot_limit=2**62 if settings.duration_s is None else s.slots(settings.duration_s),
            spin_ns=min(int(_SPIN_SHARE * period_ns), _MAX_SPIN_NS) if settings.spin else 0,
            lateness_counts=BUCKETS,
            step_counts=BUCKETS,
        )
        self.block: Block = Block(
            LOOP,
            engine_size=engine.block.bytes.size,
            slot=self.slot.address,
            user_events=engine.events.block.address,
            journal=self.journal.block.address,
            wake_fds=np.array([link.wake_fd if link else -1, -1, -1]),
            wake_bytes=np.frombuffer((1).to_bytes(8, sys.byteorder), np.uint8),
            pacing=self.pacing,
        )
        self.compile()

    def latest_entry(self) -> np.ndarray | None:
        entries = self.journal.read(max(0, self.journal.written - 1), 1)[2]
        return entries[0] if len(entries) else None

    def latest(self) -> tuple[np.ndarray, np.ndarray, int]:
        if (entry := self.latest_entry()) is None:
            return super().latest()
        return entry["out"], entry["inputs"]["report"], int(entry["user_events"])

    def unread_news(self) -> list[Output]:
        outs, settings = self.news.drain()[1]["out"], self.engine.settings
        return [Output.of(outs[index], settings) for index in np.flatnonzero(outs["news"])]


@kernel
def post_mail(block: Bytes, mail: int, memory: Bytes) -> None:
    loop = header(block, LOOP)
    loop.mail_address, loop.mail_size = address_of(memory), memory.size
    store_release(loop, "mail", mail)


@kernel
def mail_served(block: Bytes) -> bool:
    return load_acquire(header(block, LOOP), "mail") == Mail.NONE


@helper
def _serve_mail(loop: Record, s: Record) -> None:
    mail = load_acquire(loop, "mail")
    if mail == Mail.NONE:
        return
    if mail == Mail.COPY_STATE:
        copy = bytes_at(loop.mail_address, loop.mail_size)
        copy_bytes(copy, bytes_at(s.call.engine, loop.engine_size))
        copy_bytes(copy[loop.engine_size :], bytes_at(s.call.timers, s.call.timers_size))
    else:
        s.call.timers, s.call.timers_size = loop.mail_address, loop.mail_size
        s.requests = loop.mail_ring
        s.models += 1
    loop.mail_ticks = header(view(loop.pacing), PACING).ticks + 1
    store_release(loop, "mail", Mail.NONE.value)


@helper
def open_slot(block: Bytes, now_ns: int) -> int:
    """Run the tick that is due. Returns its `Served` bits."""
    loop = header(block, LOOP)
    s, loop.entry.began_ns = record_at(loop.slot, SLOT), now_ns
    served = serve_slot(s, begin_slot(view(loop.pacing), now_ns), now_ns + loop.machine_ahead_ns)
    _serve_mail(loop, s)
    return served


@helper
def close_slot(block: Bytes, now_ns: int) -> None:
    loop = header(block, LOOP)
    e = record_at(record_at(loop.slot, SLOT).call.engine, ENGINE)
    pacing, entry = header(view(loop.pacing), PACING), loop.entry
    entry.lateness_ns, entry.step_ns = pacing.lateness_ns, now_ns - entry.began_ns
    entry.missed_by_long_step = pacing.missed_by_long_step
    entry.user_events = record_at(loop.user_events, RING).acknowledged
    copy_bytes(entry.inputs, e.inputs)
    copy_bytes(entry.out, e.out)
    ring_write(bytes_at(loop.journal, 0), entry.out.slot, entry)
    end_slot(view(loop.pacing), now_ns)


@long_kernel
def run_hard_loop(block: Bytes) -> None:
    """The timed thread on 64-bit Linux: one call, without the GIL, from start to stop."""
    loop = header(block, LOOP)
    slots = view(loop.pacing)
    pacing = header(slots, PACING)
    first_cpu_ns, owed = thread_cpu_ns(), 0
    pacing.deadline_ns = monotonic_ns() + pacing.period_ns
    while not (load_acquire(loop, "stop") or out_of_slots(slots)):
        alarm, now_ns = alarm_ns(slots), monotonic_ns()
        if now_ns < alarm:
            sleep_until(alarm)
            now_ns = monotonic_ns()
            note_wake_up(slots, now_ns - alarm)
        while now_ns < pacing.deadline_ns:
            now_ns = monotonic_ns()
        served, fds = open_slot(block, now_ns), view(loop.wake_fds)
        if pacing.period_ns <= _SOON_NS:
            served, owed = served & ~_FOR_BACKGROUND | owed, served & _FOR_BACKGROUND
        for sleeper in range(fds.size):
            if served & SLEEPERS[sleeper] and fds[sleeper] >= 0:
                write_bytes(fds[sleeper], view(loop.wake_bytes))
        close_slot(block, monotonic_ns())
        if pacing.ticks % _TICKS_PER_CPU_READING == 0:
            loop.cpu_ns = thread_cpu_ns() - first_cpu_ns
    loop.cpu_ns = thread_cpu_ns() - first_cpu_ns


@long_kernel  # A law that never returns must not take the GIL with it.
def _open(block: Bytes, now_ns: int) -> int:
    return open_slot(block, now_ns)


@kernel
def _close(block: Bytes, now_ns: int) -> None:
    close_slot(block, now_ns)


def compile_soft_loop() -> None:
    for function in (_open, _close):
        compiled(function, "(uint8[::1], int64)")


def run_slot(loop: Block, now_ns: int, clock_ns: Callable[[], int]) -> None:
    served = _open(loop.bytes, now_ns)
    for sleeper, fd in zip(SLEEPERS, loop["wake_fds"].tolist(), strict=True):
        if served & sleeper and fd >= 0:
            with suppress(BlockingIOError):
                os.write(fd, loop["wake_bytes"])
    _close(loop.bytes, clock_ns())


def run_soft_loop(loop: Block, clock: Any = time) -> None:
    """The timed thread on any system: Python sleeps, and compiled code serves the same slots."""
    pacing = loop.children["pacing"]
    first_cpu_ns = time.thread_time_ns()
    pacing["deadline_ns"] = clock.monotonic_ns() + pacing["period_ns"]
    while not loop["stop"] and pacing["ticks"] + pacing["missed"] < pacing["slot_limit"]:
        deadline_ns = pacing["deadline_ns"]
        while (now_ns := clock.monotonic_ns()) < deadline_ns:
            clock.sleep((deadline_ns - now_ns) / 1e9)
        run_slot(loop, now_ns, clock.monotonic_ns)
        loop["cpu_ns"] = time.thread_time_ns() - first_cpu_ns
