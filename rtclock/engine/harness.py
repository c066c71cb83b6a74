"""The one way to run an engine: a slot takes inputs from rings, ticks, and passes the results on.

`Engine.step`, a Loop, a Simulation and replay all call it, and differ only in their clocks. Rings
and timers are known by address, and their Python owners keep them alive.
"""

import math
import time
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rtclock.engine.background import BACKGROUND, post_work, serve_background
from rtclock.engine.commands import COMMANDS, build_commands, send_commands
from rtclock.engine.control_law import ControlLaw
from rtclock.engine.estimator import REQUEST_TIMERS, Estimator, TimerBank, serve_estimates
from rtclock.engine.parts.law import LAW
from rtclock.engine.parts.timers import TIMERS, serve_timers
from rtclock.engine.state import (
    CALL,
    ENGINE,
    INPUT_EVENT,
    MAX_EVENTS,
    MAX_SECTORS,
    NO_SCAN,
    REPORT,
    EngineEvent,
    as_int,
)
from rtclock.engine.tick import switch_on_parts, tick
from rtclock.events import Link
from rtclock.feed import ScanFeed
from rtclock.primitives.block import BLOCK, Block, Record, array, layout
from rtclock.primitives.jit import compiled, entry_point, helper, kernel, long_kernel
from rtclock.primitives.memory import (
    address_of,
    bytes_at,
    call_address,
    copy_bytes,
    header,
    load_acquire,
    record_at,
    stack_record,
    view,
)
from rtclock.primitives.ring import (
    GONE,
    RING,
    Ring,
    ring_acknowledge,
    ring_read,
    ring_write,
    ring_written,
)

if TYPE_CHECKING:
    from rtclock.engine.engine import Engine

SLOT = layout(
    call=CALL,
    now_ns=np.int64,
    inputs_given=np.bool_,  # The caller writes the tick's inputs itself, as replay does.
    serve=np.int64,  # These three are entry points.
    serve_estimates=np.int64,
    serve_background=np.int64,
    feed=np.int64,  # These seven are addresses, or 0.
    sectors=np.int64,
    disconnected=np.int64,
    offset=np.int64,
    background=np.int64,
    estimator=np.int64,
    requests=np.int64,
    scans_seen=np.int64,
    sectors_seen=np.int64,
    models=np.int64,  # These two are set between ticks, or from another thread,
    epoch_s=np.float64,
    models_told=np.int64,  # and a change becomes the next tick's first event.
    epoch_told_s=np.float64,
    event_rings=array(np.int64),  # in the order in which they are served
    jobs=array(np.int64, ndim=2),  # of compiled links
    commands=BLOCK,
    report=REPORT,
)
CLOCK_SLACK_S = 0.1  # How far the wall clock may stray before it is set again.
_WORD = layout(value=np.int64)
_OFFSET = layout(ahead_m=np.float64, left_m=np.float64)


class Served(IntEnum):
    """What a slot returns, beside the tick's news. 0 would mean that it raised."""

    FOR_LINK = 1 << 24  # These three say who has new work.
    FOR_ESTIMATOR = 1 << 25
    FOR_BACKGROUND = 1 << 26
    NEW_COMMANDS = 1 << 27
    DONE = 1 << 28


@helper
def _take_scans(s: Record, e: Record) -> None:
    inputs = e.inputs
    inputs.scan_index, inputs.sector_count, inputs.disconnected = NO_SCAN, 0, 0
    if not s.feed:
        return
    feed = bytes_at(s.feed, 0)
    written = ring_written(feed)
    if written > s.scans_seen and ring_read(feed, written - 1, view(e.scan_m)) != GONE:
        inputs.scan_index = written - 1
    s.scans_seen = written
    inputs.disconnected = load_acquire(record_at(s.disconnected, _WORD), "value")
    offset = record_at(s.offset, _OFFSET)
    inputs.sensor_ahead_m, inputs.sensor_left_m = offset.ahead_m, offset.left_m
    if s.sectors:  # After the scan, so that they are never the older.
        sectors = bytes_at(s.sectors, 0)
        written = ring_written(sectors)
        first = max(s.sectors_seen, written - MAX_SECTORS)
        whole = first < written
        for index in range(first, written):
            whole &= ring_read(sectors, index, view(e.sectors)[index - first]) != GONE
        if whole:
            inputs.first_sector, inputs.sector_count = first, written - first
        s.sectors_seen = written


@helper
def _take_report(s: Record, e: Record) -> None:
    reports = view(record_at(s.background, BACKGROUND).reports)
    written = ring_written(reports)
    if written > header(reports, RING).acknowledged:
        if ring_read(reports, written - 1, s.report) != GONE:
            copy_bytes(e.inputs.report, s.report)
        ring_acknowledge(reports, written)


@helper
def _add_event(inputs: Record, event: Record) -> None:
    copy_bytes(inputs.events[inputs.event_count], event)
    inputs.event_count += 1


@helper
def _take_events(s: Record, inputs: Record) -> None:
    inputs.event_count = 0
    if s.models != s.models_told:
        event = stack_record(INPUT_EVENT)
        event.kind = EngineEvent.NEW_MODEL.value
        event.number = s.models_told = s.models
        _add_event(inputs, event)
    if s.epoch_s != s.epoch_told_s:
        event = stack_record(INPUT_EVENT)
        event.kind = EngineEvent.SET_CLOCK.value
        event.value = s.epoch_told_s = s.epoch_s
        _add_event(inputs, event)
    for address in view(s.event_rings):
        ring = bytes_at(address, 0)
        taken = header(ring, RING).acknowledged
        while taken < ring_written(ring) and inputs.event_count < MAX_EVENTS:
            event = stack_record(INPUT_EVENT)
            if ring_read(ring, taken, event) != GONE:
                _add_event(inputs, event)
            taken += 1
            ring_acknowledge(ring, taken)


@helper
def _send_requests(s: Record, e: Record) -> None:
    timers = bytes_at(s.call.timers, s.call.timers_size)
    count = view(header(view(e.timers), TIMERS).fed_slots).size
    size = timers.size // count
    for timer in range(count):
        if e.out.requests >> timer & 1:
            block = timers[timer * size : (timer + 1) * size]
            ring_write(bytes_at(s.requests, 0), e.out.slot * REQUEST_TIMERS + timer, block)


@helper
def _serve_links(s: Record, out: Record) -> bool:
    """Returns whether a link has new commands."""
    c, jobs, written = header(view(s.commands), COMMANDS), view(s.jobs), 0
    if c.ring:
        written = ring_written(bytes_at(c.ring, 0))
        send_commands(c, out, s.now_ns)
    for job in range(jobs.shape[0]):
        call_address(jobs[job, 0], jobs[job, 1])
    return c.ring != 0 and ring_written(bytes_at(c.ring, 0)) > written


def _serve(address: int) -> int:
    s = record_at(address, SLOT)
    engine = bytes_at(s.call.engine, 0)
    e, served = header(engine, ENGINE), Served.DONE.value
    if not s.inputs_given:
        _take_scans(s, e)
        _take_report(s, e)
        _take_events(s, e.inputs)
    has_work = tick(s.call)
    if e.out.requests:
        _send_requests(s, e)
        served |= Served.FOR_ESTIMATOR
    if s.call.law and header(view(e.law), LAW).has_new_commands:
        served |= Served.NEW_COMMANDS
    if not s.inputs_given:
        if _serve_links(s, e.out):
            served |= Served.FOR_LINK
        if has_work and post_work(bytes_at(s.background, 0), engine, s.call.law != 0):
            served |= Served.FOR_BACKGROUND
    return served | e.out.news


@helper
def serve_slot(s: Record, elapsed: int, now_ns: int) -> int:
    """Returns the tick's news and `Served` bits."""
    s.call.elapsed, s.now_ns = elapsed, now_ns
    served = call_address(s.serve, address_of(s))
    if not served:
        raise RuntimeError("the tick failed")
    return served


@helper
def work_now(s: Record, served: int) -> None:
    """For a caller with no workers. The next tick has the results."""
    if served & Served.FOR_ESTIMATOR:
        call_address(s.serve_estimates, s.estimator)
    if served & Served.FOR_BACKGROUND:
        call_address(s.serve_background, s.background)
        _take_report(s, record_at(s.call.engine, ENGINE))


@kernel
def _step(address: int) -> int:
    s = record_at(address, SLOT)
    served = serve_slot(s, s.call.elapsed, as_int(0))
    s.call.elapsed = 1
    if served != Served.DONE:
        work_now(s, served)
    return served & ~(Served.FOR_ESTIMATOR | Served.FOR_BACKGROUND)


@long_kernel
def _step_without_gil(address: int) -> int:
    return _step(address)


class Harness:
    """Wires an engine to a feed, a link and a law. One at a time may run the engine."""

    def __init__(
        self,
        engine: "Engine",
        feed: ScanFeed | None = None,
        link: Link | None = None,
        law: ControlLaw | None = None,
        task: str | None = None,
    ) -> None:
        self.engine, self.link, self.law = engine, link, law
        self.compiled_law = law.compile(engine.settings.zones) if law else None
        tasks = engine.tasks
        rings = [tasks and tasks.events, engine.estimates, engine.events, link and link.events]
        self.slot: Block = Block(
            SLOT,
            background=engine.background.block.address,
            event_rings=np.array([ring.block.address for ring in rings if ring]),
            jobs=(bool(tasks) + hasattr(link, "job"), 2),
            commands=build_commands(link, task, bool(law)),
        )
        self.call = self.slot["call"]
        self.call["engine"], self.call["elapsed"] = engine.block.address, 1
        self.call["law"] = self.compiled_law.address if self.compiled_law else 0
        self.use_feed(feed)
        self.use_timers(engine.timers)
        # The machine's time when it was started, which only setting its clock changes.
        self.booted_s = math.inf
        self._epoch_s = engine.block.field("epoch_s")

    def use_feed(self, feed: ScanFeed | None) -> None:
        slot = self.slot
        self.feed: ScanFeed | None = feed
        self.sectors: Ring | None = feed.sectors if feed and self.law else None
        slot["feed"] = feed.block.address if feed else 0
        slot["sectors"] = self.sectors.block.address if self.sectors else 0
        slot["disconnected"] = feed.disconnected.ctypes.data if feed else 0
        slot["offset"] = feed.offset_m.ctypes.data if feed else 0
        slot["scans_seen"] = slot["sectors_seen"] = 0

    def use_timers(self, timers: TimerBank) -> None:
        self.estimator = Estimator(timers, self.engine.estimates)
        self.call["timers"], self.call["timers_size"] = timers.address, timers.bytes.size
        self.slot["estimator"] = self.estimator.block.address
        self.slot["requests"] = self.estimator.requests.block.address
        if timers.model:
            self.switch_on_timers()

    def switch_on_timers(self) -> None:
        self.call["serve_timers"] = entry_point(serve_timers)
        self.slot["serve_estimates"] = entry_point(serve_estimates)

    def compile(self) -> None:
        """Compile or load what is on, and nothing else."""
        engine, slot = self.engine, self.slot
        switch_on_parts(self.call, engine.settings)
        slot["serve"], slot["serve_background"] = entry_point(_serve), entry_point(serve_background)
        jobs = [engine.tasks.job(engine.block, slot.children["commands"])] if engine.tasks else []
        jobs += [job] if (job := getattr(self.link, "job", None)) else []
        slot["jobs"] = np.reshape(jobs, (-1, 2))

    def stepper(self, *, keep_gil: bool = True) -> Callable[[], int]:
        """Serves a slot and does the workers' work. It skips Numba's type check, which is slow."""
        self.compile()
        return partial(
            compiled(_step if keep_gil else _step_without_gil, "(int64,)"), self.slot.address
        )

    def skip_the_past(self) -> None:
        """A scan or a tone from before the start would be taken for a fresh one."""
        self.slot["scans_seen"] = self.feed.written if self.feed else 0
        self.slot["sectors_seen"] = self.sectors.written if self.sectors else 0
        if self.link:
            self.link.events.block["acknowledged"] = self.link.events.written

    def follow_wall_clock(self, time_s: float) -> None:
        """Given the engine's time now, set its wall clock if the machine's has got away from it.

        Ticks that outrun the machine are a simulation's, so it goes back only if that clock did.
        """
        now_s = time.time()
        booted_s, epoch_s = now_s - time.monotonic(), now_s - time_s
        was_set_back = booted_s < self.booted_s - CLOCK_SLACK_S
        if was_set_back or epoch_s > self._epoch_s.item() + CLOCK_SLACK_S:
            self.slot["epoch_s"], self.booted_s = epoch_s, booted_s

    def latest(self) -> tuple[np.ndarray, np.ndarray, int]:
        """The latest tick's outputs and report, and how many of the user's events it had taken."""
        block, events = self.engine.block, self.engine.events.block
        return block["out"].copy(), block["inputs"]["report"], events["acknowledged"]
