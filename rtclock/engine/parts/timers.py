"""Starts, feeds and reads the interval timers, and marks those whose scans had a hole.

Timer 0 is the trial's; the rest are the user's intervals. Their blocks lie side by side.
"""

import math

import numpy as np

from rtclock.engine.parts.safety import SAFETY
from rtclock.engine.parts.turns import PASSED, TURN
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import CALL, ENGINE, NO_SCAN, EngineEvent, News, as_int
from rtclock.perception.timer.kernel import TIMER, timer_start, timer_update, timer_weigh_ou
from rtclock.primitives.block import Block, Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import bytes_at, header, record_at, view

TIMERS = layout(
    fed_slots=array(np.int64),
    started_slots=array(np.int64),
    read_slots=array(np.int64),
    running=np.int64,  # These five have a bit per timer.
    starting=np.int64,
    holed=np.int64,
    holed_when_read=np.int64,
    overlong_when_read=np.int64,
)
TRIAL_TIMER = 0
_RECENT_PERIODS = 1.5  # A scan no older than this is where an interval starts.
_OVERLONG = 1.5  # times the model's longest interval


def build_timers(s: EngineSettings) -> Block:
    count = 1 + s.intervals
    return Block(TIMERS, fed_slots=count, started_slots=count, read_slots=count)


def interrupt_timers(part: Block) -> None:
    part["holed"] = part["running"]


@helper
def start_timer(e: Record, timer: int) -> None:
    header(view(e.timers), TIMERS).starting |= 1 << timer


@helper
def stop_timer(e: Record, timer: int) -> None:
    header(view(e.timers), TIMERS).running &= ~(1 << timer)


@helper
def request_estimate(e: Record, timer: int) -> None:
    view(header(view(e.timers), TIMERS).read_slots)[timer] = e.out.slot
    e.out.requests |= 1 << timer
    e.out.news |= News.REQUEST


@helper
def judge_estimate(e: Record, estimate: Record) -> tuple[bool, bool]:
    """Whether it is informative, and whether its scans had a hole. The clock can only veto."""
    p = header(view(e.timers), TIMERS)
    vetoed = (p.holed_when_read | p.overlong_when_read) >> estimate.channel & 1
    return estimate.informative != 0 and not vetoed, p.holed_when_read >> estimate.channel & 1 != 0


@helper
def note_new_model(e: Record) -> None:
    """The new timers missed the start of each interval under way, which counts as a hole."""
    p = header(view(e.timers), TIMERS)
    p.running |= p.starting
    p.holed, p.starting = p.running, 0


@helper
def hear_interval(e: Record, event: Record) -> None:
    """The start, a reading or the estimate of one of the user's intervals."""
    p, timer = header(view(e.timers), TIMERS), as_int(event.channel)
    if not TRIAL_TIMER < timer < view(p.read_slots).size:
        return
    bit, result = 1 << timer, e.out.intervals[timer - 1]
    if event.kind == EngineEvent.START_INTERVAL:
        start_timer(e, timer)
        return
    if event.kind == EngineEvent.ESTIMATE:
        if event.number != view(p.read_slots)[timer]:
            return  # It has been read again since.
        result[0], result[1], result[2] = event.value, event.low, event.high
        result[3] = judge_estimate(e, event)[0]
    elif e.has_model and p.running & bit and not p.starting & bit:
        result[0] = result[1] = result[2] = result[3] = math.nan
        request_estimate(e, timer)
    else:  # Nothing was timed, so nothing is known, and an estimate on its way is not this one's.
        result[0], result[1], result[2], result[3] = 0.0, 0.0, math.inf, 0.0
        view(p.read_slots)[timer] = 0
    e.out.news |= News.INTERVAL


@helper
def timers_have_work(e: Record) -> bool:
    p = header(view(e.timers), TIMERS)
    return p.running | p.starting | e.out.requests != 0


def serve_timers(address: int) -> int:
    """Start, feed and read the timers as this tick's events asked.

    An interval runs from the latest scan at its start to the latest at its end, so the wait for a
    scan cancels on average. A timer that is read and started in one tick starts in the next, since
    its bytes must stay as they are until the caller has taken them.
    """
    turn = record_at(address, TURN)
    call, e = record_at(turn.call, CALL), record_at(turn.engine, ENGINE)
    p, safety = header(view(e.timers), TIMERS), header(view(e.safety), SAFETY)
    blocks = bytes_at(call.timers, call.timers_size)
    fed_slots, scan_m, now = view(p.fed_slots), view(e.scan_m)[: e.beams], e.out.slot
    size = blocks.size // fed_slots.size
    for timer in range(fed_slots.size):
        bit, block = 1 << timer, blocks[timer * size : (timer + 1) * size]
        feed = e.inputs.scan_index != NO_SCAN
        if p.starting & bit and not e.out.requests & bit:
            timer_start(block)
            p.starting &= ~bit
            p.running |= bit
            p.holed &= ~bit
            fed_slots[timer] = view(p.started_slots)[timer] = now
            recent = _RECENT_PERIODS * safety.cadence.period or safety.limit_slots
            feed = now - safety.scan_slot <= math.ceil(recent)
        if p.running & bit:
            if now - fed_slots[timer] > safety.limit_slots:
                p.holed |= bit
            if feed:
                timer_update(block, scan_m)
                fed_slots[timer] = now
        if e.out.requests & bit:
            timer_weigh_ou(block)
            p.holed_when_read = (p.holed_when_read & ~bit) | (p.holed & bit)
            lasted_s = (now - view(p.started_slots)[timer]) * e.tick_s
            overlong = lasted_s > _OVERLONG * header(block, TIMER).max_interval_s
            p.overlong_when_read = (p.overlong_when_read & ~bit) | (bit if overlong else 0)
    return PASSED
