"""When the loop ticks, and how well it kept to that. Time is passed in, so any clock will do.

Slot n is due at start + n periods, whatever happened before. A tick serves the latest slot that is
due; those it passes over are missed.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Bytes, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, view

_PER_OCTAVE = 32
BUCKETS = 40 * _PER_OCTAVE  # The last one starts after four hours.


@helper
def _bucket(value_ns: int) -> tuple[int, int]:
    """A value's bucket, and the lowest value in it."""
    shift = max(0, math.frexp(float(value_ns))[1] - 6)
    return min(shift * _PER_OCTAVE + (value_ns >> shift), BUCKETS - 1), value_ns >> shift << shift


@helper
def count_values(counts: NDArray[np.int64], largest_ns: int, gap_ns: int, values: int) -> None:
    """Count `values` values, `gap_ns` apart, down from `largest_ns`. One pass per bucket hit."""
    while values > 0:
        bucket, lowest_ns = _bucket(largest_ns)
        inside = min(values, (largest_ns - lowest_ns) // gap_ns + 1)
        counts[bucket] += inside
        values -= inside
        largest_ns -= inside * gap_ns


def bucket_tops_ns() -> NDArray[np.int64]:
    """The highest value in each bucket."""
    bucket = np.arange(BUCKETS)
    shift = np.maximum(0, bucket // _PER_OCTAVE - 1)
    return ((bucket - shift * _PER_OCTAVE + 1) << shift) - 1


PACING = layout(
    period_ns=np.int64,
    slot_limit=np.int64,
    spin_ns=np.int64,  # The mean time to spin before each deadline; 0 only sleeps.
    preemptible=np.bool_,
    deadline_ns=np.int64,  # of the next slot
    wake_delay_ns=np.int64,  # How late a sleep usually ends.
    no_spin_until_ns=np.int64,
    began_ns=np.int64,
    ended_ns=np.int64,
    ticks=np.int64,
    missed=np.int64,
    missed_by_long_step=np.int64,
    lateness_ns=np.int64,  # of the latest tick
    max_lateness_ns=np.int64,
    max_step_ns=np.int64,
    lateness_counts=array(np.int64),
    step_counts=array(np.int64),
)

_WAKE_DELAY_STEP_NS = 100
_SPIN_REST_NS = 2_000_000_000


@helper
def out_of_slots(block: Bytes) -> bool:
    s = header(block, PACING)
    return s.ticks + s.missed >= s.slot_limit


@helper
def alarm_ns(block: Bytes) -> int:
    """When to wake: early enough that a slow wake-up still leaves time to spin to the deadline."""
    s = header(block, PACING)
    if s.spin_ns == 0 or s.deadline_ns < s.no_spin_until_ns:
        return s.deadline_ns
    return s.deadline_ns - min(s.spin_ns + s.wake_delay_ns, s.period_ns // 2)


@helper
def note_wake_up(block: Bytes, delay_ns: int) -> None:
    """Follow the median delay, which one stall cannot move."""
    s = header(block, PACING)
    s.wake_delay_ns += _WAKE_DELAY_STEP_NS if delay_ns > s.wake_delay_ns else -_WAKE_DELAY_STEP_NS
    s.wake_delay_ns = max(0, s.wake_delay_ns)


@helper
def begin_slot(block: Bytes, now_ns: int) -> int:
    """Start a tick at `now_ns`, on or after the deadline. Returns the slots elapsed."""
    s = header(block, PACING)
    late_ns = now_ns - s.deadline_ns
    missed = min(late_ns // s.period_ns, s.slot_limit - s.ticks - s.missed - 1)
    count_values(view(s.lateness_counts), late_ns, s.period_ns, missed + 1)
    s.max_lateness_ns = max(s.max_lateness_ns, late_ns)
    s.lateness_ns = late_ns
    if missed:
        s.missed += missed
        s.missed_by_long_step += min(missed, max(0, s.ended_ns - s.deadline_ns) // s.period_ns)
        if s.preemptible:  # A busy scheduler favours threads that sleep over those that spin.
            s.no_spin_until_ns = now_ns + _SPIN_REST_NS
    s.deadline_ns += (missed + 1) * s.period_ns
    s.began_ns = now_ns
    return missed + 1


@helper
def end_slot(block: Bytes, now_ns: int) -> None:
    s = header(block, PACING)
    count_values(view(s.step_counts), now_ns - s.began_ns, 1, 1)
    s.max_step_ns = max(s.max_step_ns, now_ns - s.began_ns)
    s.ended_ns = now_ns
    s.ticks += 1
