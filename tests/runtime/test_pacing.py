import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rtclock import Engine
from rtclock.primitives.block import Block
from rtclock.primitives.jit import kernel
from rtclock.runtime.timed.pacing import (
    BUCKETS,
    PACING,
    alarm_ns,
    begin_slot,
    bucket_tops_ns,
    count_values,
    note_wake_up,
)
from rtclock.runtime.timed.realtime import Realtime
from rtclock.runtime.timing import Timing
from tests.runtime.fakes import FakeClock, run_on

pytestmark = pytest.mark.bounds

MS = 1_000_000


def timing_of(thread):
    return Timing.of(thread.pacing, 0, 0, Realtime())


def test_a_late_wake_up_skips_slots_and_keeps_the_phase():
    engine = Engine()
    thread = run_on(FakeClock({5: 3 * MS + 400_000}), engine, duration_s=0.012)
    ticks, timing = thread.journal.read(0, 99)[2], timing_of(thread)
    assert (ticks["began_ns"] / MS).tolist() == [1, 2, 3, 4, 8.4, 9, 10, 11, 12]
    assert ticks["out"]["elapsed"].tolist() == [1, 1, 1, 1, 4, 1, 1, 1, 1]
    assert (timing.ticks, timing.missed_by_late_wake_up, timing.missed_by_long_step) == (9, 3, 0)
    assert engine.period_learner.now == 12


def test_a_long_step_is_blamed_for_its_misses():
    timing = timing_of(run_on(FakeClock(long_steps_ns={3: 3 * MS + 1}), Engine(), duration_s=0.01))
    assert (timing.missed_by_late_wake_up, timing.missed_by_long_step) == (0, 2)
    assert timing.step_us.max == pytest.approx(3000.001)


def test_missed_slots_count_in_the_percentiles_from_their_own_deadlines():
    timing = timing_of(run_on(FakeClock({1: 50 * MS}), Engine(), duration_s=1.0))
    assert timing.lateness.counts.sum() == 1000
    assert timing.lateness_us.p50 == 0
    assert 40_000 <= timing.lateness_us.p99 <= 40_000 * 1.032
    assert timing.lateness_us.max == 50_000


def test_a_stall_past_the_end_does_not_lengthen_the_run():
    timing = timing_of(run_on(FakeClock({2: 10**12}), Engine(), duration_s=0.01))
    assert (timing.ticks, timing.missed) == (2, 8)


@kernel
def count(counts, largest_ns, gap_ns, values):
    count_values(counts, largest_ns, gap_ns, values)


@given(st.integers(0, 10**10), st.integers(1, 10**9), st.integers(1, 3000))
def test_counting_a_run_of_values_equals_counting_each(smallest_ns, gap_ns, values):
    each_ns = smallest_ns + gap_ns * np.arange(values)
    counts = np.zeros(BUCKETS, np.int64)
    count(counts, int(each_ns[-1]), gap_ns, values)
    buckets = np.searchsorted(bucket_tops_ns(), each_ns)
    assert (counts == np.bincount(buckets, minlength=BUCKETS)).all()
    assert (bucket_tops_ns()[buckets] <= each_ns * 1.032).all()


@kernel
def lead_after_slot(block, wake_delay_ns, now_ns):
    note_wake_up(block, wake_delay_ns)
    begin_slot(block, now_ns)
    return alarm_ns(block)


@pytest.mark.parametrize("preemptible", [False, True])
def test_the_alarm_allows_for_wake_up_delay_and_an_ordinary_thread_rests_after_a_miss(preemptible):
    block = Block(
        PACING,
        period_ns=MS,
        slot_limit=10**9,
        spin_ns=80_000,
        preemptible=preemptible,
        lateness_counts=BUCKETS,
        step_counts=BUCKETS,
    )

    def lead_ns(late_ns=0):
        alarm = lead_after_slot(block.bytes, 30_000, block["deadline_ns"] + late_ns)
        return block["deadline_ns"] - alarm

    assert [lead_ns() for _ in range(500)][-1] == pytest.approx(110_000, abs=200)
    assert (lead_ns(late_ns=2 * MS) == 0) == preemptible
    assert [lead_ns() for _ in range(2100)][-1] > 0
