"""A model's interval timers, and the worker's job that answers the tick's requests for estimates.

The cost of scan matching varies, so it is no part of the tick.
"""

import numpy as np

from rtclock.engine.state import INPUT_EVENT, EngineEvent
from rtclock.perception.model import TimeModel
from rtclock.perception.timer.estimate import SCRATCH
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.primitives.block import Block, Bytes, aligned_bytes, array, layout
from rtclock.primitives.memory import (
    address_of,
    bytes_at,
    call_address,
    record_at,
    stack_record,
    view,
)
from rtclock.primitives.ring import GONE, Ring, ring_has_room, ring_read, ring_write, ring_written

ESTIMATOR = layout(
    requests=np.int64,  # These three are addresses.
    results=np.int64,
    scratch=np.int64,
    seen=np.int64,
    dropped=np.int64,
    timer=array(np.uint8),
)
# A request's stamp is its slot and its timer, as slot * REQUEST_TIMERS + timer.
REQUEST_TIMERS = 16


def serve_estimates(address: int) -> int:
    w = record_at(address, ESTIMATOR)
    requests, results = bytes_at(w.requests, 0), bytes_at(w.results, 0)
    while w.seen < ring_written(requests):
        stamp = ring_read(requests, w.seen, view(w.timer))
        w.seen += 1
        if stamp == GONE or not ring_has_room(results):
            w.dropped += 1
            continue
        scratch, event = record_at(w.scratch, SCRATCH), stack_record(INPUT_EVENT)
        scratch.timer = address_of(view(w.timer))
        call_address(scratch.entry, w.scratch)
        event.kind, event.channel = EngineEvent.ESTIMATE.value, stamp % REQUEST_TIMERS
        event.number, event.informative = stamp // REQUEST_TIMERS, scratch.informative
        event.value, event.low, event.high = scratch.seconds, scratch.low, scratch.high
        ring_write(results, event.number, event)
    return 1


class TimerBank:
    """`count` timers of one model, side by side; without a model it is empty."""

    def __init__(self, model: TimeModel | None, count: int) -> None:
        self.model = model
        self.timer = None if model is None else IntervalTimer(model)
        one = np.empty(0, np.uint8) if self.timer is None else self.timer.block.bytes
        self.bytes = aligned_bytes(count * one.size)
        self.timers = self.bytes.reshape(count, one.size)
        self.timers[:] = one
        self.address = self.bytes.ctypes.data

    def restore(self, memory: Bytes) -> None:
        if self.timer is not None:
            block = self.timer.block
            for own, saved in zip(self.timers, memory.reshape(self.timers.shape), strict=True):
                block.over(own).restore(block.over(saved).export())


class Estimator:
    """A model's timers, and the ring in which the timed thread asks for their estimates."""

    def __init__(self, timers: TimerBank, results: Ring) -> None:
        count, size = timers.timers.shape
        self.timers = timers
        self.requests = Ring(2 * count + 2, np.dtype((np.uint8, (max(size, 1),))))
        self.block = Block(
            ESTIMATOR,
            requests=self.requests.block.address,
            results=results.block.address,
            scratch=timers.timer.scratch.address if timers.timer else 0,
            timer=size,
        )
