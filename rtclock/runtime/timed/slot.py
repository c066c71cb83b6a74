"""One slot of the loop: take inputs from rings, tick, and put the results into rings.

Rings and timers are known by address, and their Python owners keep them alive. Only the timed
thread writes the LOOP block while it runs, except for `stop` and the mail.
"""

from enum import IntEnum

import numpy as np

from rtclock.engine.background_kernel import BACKGROUND, post_work
from rtclock.engine.parts.timers import TIMERS
from rtclock.engine.state import (
    CALL,
    ENGINE,
    INPUT_EVENT,
    INPUTS,
    MAX_EVENTS,
    MAX_SECTORS,
    NO_SCAN,
    OUTPUTS,
    EngineEvent,
)
from rtclock.engine.tick import HAS_WORK
from rtclock.primitives.block import BLOCK, Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import (
    address_of,
    bytes_at,
    call_address,
    copy_bytes,
    header,
    load_acquire,
    stack_record,
    store_release,
    view,
)
from rtclock.primitives.ring import GONE, ring_acknowledge, ring_read, ring_write, ring_written
from rtclock.runtime.timed.commands import send_commands
from rtclock.runtime.timed.estimator import REQUEST_TIMERS
from rtclock.runtime.timed.pacing import PACING, begin_slot, end_slot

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
    call=CALL,
    engine_size=np.int64,
    tick=np.int64,  # These two are functions.
    serve=np.int64,
    new_model=np.int64,
    model_count=np.int64,
    feed_ring=np.int64,
    scans_seen=np.int64,
    sector_ring=np.int64,
    sectors_seen=np.int64,
    disconnected=np.int64,  # The address of the feed's word.
    background=np.int64,
    reports_seen=np.int64,
    event_rings=array(np.int64),  # The user's is first.
    events_seen=array(np.int64),
    request_ring=np.int64,
    journal_ring=np.int64,
    wake_fds=array(np.int64),  # for each Sleeper, or -1
    wake_bytes=array(np.uint8),
    commands=BLOCK,
    cpu_ns=np.int64,
    entry=JOURNAL,
    pacing=BLOCK,
)


class Mail(IntEnum):
    """What another thread asks to have done between two ticks."""

    NONE = 0
    COPY_STATE = 1  # to mail_address: the engine, then the timers
    SWAP_TIMERS = 2  # for those at mail_address, whose requests go to mail_ring


class Sleeper(IntEnum):
    """The threads that a slot may have to wake. `serve_slot` returns a bit for each."""

    LINK = 0
    ESTIMATOR = 1
    BACKGROUND = 2


SERVED = 1 << len(Sleeper)
_WORD = layout(value=np.int64)


@helper
def _take_scans(loop: Record, e: Record) -> None:
    inputs = e.inputs
    inputs.scan_index, inputs.sector_count = NO_SCAN, 0
    if not loop.feed_ring:
        return
    feed = bytes_at(loop.feed_ring, 0)
    written = ring_written(feed)
    if written > loop.scans_seen and ring_read(feed, written - 1, view(e.scan_m)) != GONE:
        inputs.scan_index = written - 1
    loop.scans_seen = written
    inputs.disconnected = load_acquire(header(bytes_at(loop.disconnected, 0), _WORD), "value")
    if loop.sector_ring:  # After the scan, so that they are never the older.
        sectors = bytes_at(loop.sector_ring, 0)
        written = ring_written(sectors)
        first = max(loop.sectors_seen, written - MAX_SECTORS)
        whole = first < written
        for index in range(first, written):
            whole &= ring_read(sectors, index, view(e.sectors)[index - first]) != GONE
        if whole:
            inputs.first_sector, inputs.sector_count = first, written - first
        loop.sectors_seen = written


@helper
def _take_report(loop: Record, e: Record) -> None:
    reports = view(header(bytes_at(loop.background, 0), BACKGROUND).reports)
    written = ring_written(reports)
    if written > loop.reports_seen:
        if ring_read(reports, written - 1, loop.entry.inputs.report) != GONE:
            copy_bytes(e.inputs.report, loop.entry.inputs.report)
        loop.reports_seen = written


@helper
def _take_events(loop: Record, e: Record) -> None:
    count = 0
    if loop.new_model:
        event = stack_record(INPUT_EVENT)
        event.kind, event.number = EngineEvent.NEW_MODEL.value, loop.model_count
        copy_bytes(e.inputs.events[0], event)
        loop.new_model, count = 0, 1
    addresses, seen = view(loop.event_rings), view(loop.events_seen)
    for index in range(addresses.size):
        ring = bytes_at(addresses[index], 0)
        while count < MAX_EVENTS and seen[index] < ring_written(ring):
            count += ring_read(ring, seen[index], e.inputs.events[count]) != GONE
            seen[index] += 1
            ring_acknowledge(ring, seen[index])
    e.inputs.event_count = count


@helper
def _send_requests(loop: Record, e: Record) -> None:
    timers = bytes_at(loop.call.timers, loop.call.timers_size)
    count = view(header(view(e.timers), TIMERS).fed_slots).size
    size = timers.size // count
    for timer in range(count):
        if e.out.requests >> timer & 1:
            block = timers[timer * size : (timer + 1) * size]
            ring_write(bytes_at(loop.request_ring, 0), e.out.slot * REQUEST_TIMERS + timer, block)


def serve_slot(address: int) -> int:
    """Run the tick that is due at the LOOP's `entry.began_ns`. Returns SERVED, and whom to wake."""
    loop = header(bytes_at(address, 0), LOOP)
    engine = bytes_at(loop.call.engine, 0)
    e, wake = header(engine, ENGINE), SERVED
    loop.call.elapsed = begin_slot(view(loop.pacing), loop.entry.began_ns)
    _take_scans(loop, e)
    _take_report(loop, e)
    _take_events(loop, e)
    result = call_address(loop.tick, address_of(loop.call))
    if not result:
        return 0
    if send_commands(view(loop.commands), e.out, loop.entry.began_ns):
        wake |= 1 << Sleeper.LINK.value
    if e.out.requests:
        _send_requests(loop, e)
        wake |= 1 << Sleeper.ESTIMATOR.value
    if result & HAS_WORK and post_work(bytes_at(loop.background, 0), engine):
        wake |= 1 << Sleeper.BACKGROUND.value
    _serve_mail(loop, bytes_at(loop.call.engine, loop.engine_size))
    return wake


@helper
def open_slot(block: Bytes, now_ns: int) -> int:
    loop = header(block, LOOP)
    loop.entry.began_ns = now_ns
    wake = call_address(loop.serve, address_of(block))
    if not wake:
        raise RuntimeError("the tick failed")
    return wake


@kernel
def post_mail(block: Bytes, mail: int, memory: Bytes) -> None:
    loop = header(block, LOOP)
    loop.mail_address, loop.mail_size = address_of(memory), memory.size
    store_release(loop, "mail", mail)


@kernel
def mail_served(block: Bytes) -> bool:
    return load_acquire(header(block, LOOP), "mail") == Mail.NONE


@helper
def _serve_mail(loop: Record, engine: Bytes) -> None:
    mail = load_acquire(loop, "mail")
    if mail == Mail.NONE:
        return
    if mail == Mail.COPY_STATE:
        copy = bytes_at(loop.mail_address, loop.mail_size)
        copy_bytes(copy, engine)
        copy_bytes(copy[engine.size :], bytes_at(loop.call.timers, loop.call.timers_size))
    else:
        loop.call.timers, loop.call.timers_size = loop.mail_address, loop.mail_size
        loop.request_ring = loop.mail_ring
        loop.new_model = 1
        loop.model_count += 1
    loop.mail_ticks = header(view(loop.pacing), PACING).ticks + 1
    store_release(loop, "mail", Mail.NONE.value)


@helper
def close_slot(block: Bytes, now_ns: int) -> None:
    loop = header(block, LOOP)
    e = header(bytes_at(loop.call.engine, 0), ENGINE)
    pacing, entry = header(view(loop.pacing), PACING), loop.entry
    entry.lateness_ns, entry.step_ns = pacing.lateness_ns, now_ns - entry.began_ns
    entry.missed_by_long_step = pacing.missed_by_long_step
    entry.user_events = view(loop.events_seen)[0]
    copy_bytes(entry.inputs, e.inputs)
    copy_bytes(entry.out, e.out)
    ring_write(bytes_at(loop.journal_ring, 0), entry.out.slot, entry)
    end_slot(view(loop.pacing), now_ns)
