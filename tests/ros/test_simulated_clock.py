"""A loop on a simulator's time. It needs no ROS."""

import time

import numpy as np
import pytest

import rtclock
from rtclock.primitives.ring import RingReader
from rtclock.recordings.mcap import read_messages
from rtclock.runtime.timed.simulated import SimulatedClock
from tests.runtime.fakes import wait_until

MS = 10**6


@pytest.mark.parametrize("rate", [0.5, 1, 2])
def test_it_runs_on_between_coarse_steps_and_through_jumps_and_pauses(rate):
    machine_ns, readings_ns = [0], []
    clock, gap_ms = SimulatedClock(lambda: machine_ns[0]), round(100 / rate)
    for time_ms in [*range(5000, 7000, 100), *range(0, 2000, 100), *range(90_000, 92_000, 100)]:
        clock.tell(time_ms * MS)
        assert clock.epoch_ns + clock.now_ns() == pytest.approx(time_ms * MS, abs=100 * MS)
        for _ in range(gap_ms):
            machine_ns[0] += MS
            readings_ns.append(clock.now_ns())
    steps_ns = np.diff(readings_ns)
    assert steps_ns.min() >= 0
    assert steps_ns[-1000 // 2 :] == pytest.approx(rate * MS, rel=0.01)
    assert readings_ns[-1] == pytest.approx(5800 * MS, abs=10 * MS)
    machine_ns[0] += 60_000 * MS
    assert clock.now_ns() - readings_ns[-1] < MS


def test_a_loop_keeps_its_time_misses_nothing_and_outlasts_a_pause(tmp_path, monkeypatch):
    monkeypatch.setattr("rtclock.runtime.watch._STALL_S", 0.3)
    clock, link = SimulatedClock(), rtclock.CallbackLink((outputs := []).append)
    source = rtclock.PushedSource(clock=clock)
    source.clock, rng, path = clock, np.random.default_rng(0), tmp_path / "run.mcap"

    def play(first_ms, last_ms):
        for time_ms in range(first_ms, last_ms + 1, 100):
            source.push(rng.uniform(3, 3.01, 360))
            clock.tell(time_ms * MS)
            wait_until(lambda: loop.snapshot().time_s >= (time_ms - first_ms) / 1000 + began_s)  # noqa: B023

    def law(robot):
        robot.commands[0] = 1.0

    clock.tell(50_000 * MS)
    with link, rtclock.Loop(rtclock.Engine(tick_s=0.01), source, link, law, record=path) as loop:
        journal, began_s = RingReader(loop.journal), 0.0
        play(50_000, 53_000)
        wait_until(lambda: any(each[0] for each in outputs))
        assert loop.snapshot().wall_s == pytest.approx(53, abs=0.11)
        assert set(np.diff(journal.drain()[1]["began_ns"])) == {10 * MS}
        wait_until(lambda: outputs[-1][0] == 0)  # Motors stop by the machine's clock.
        time.sleep(0.5)
        assert (loop.running, loop.timing().missed) == (True, 0)
        began_s = 2.9
        play(1000, 2000)  # The bag begins again.
        time.sleep(0.2)
        began_s = 4.0
        play(2100, 2400)
        assert loop.snapshot().wall_s == pytest.approx(2.4, abs=0.21)
    stamps_s = [each.log_time / 1e9 for each in read_messages(path)]
    assert (min(stamps_s), max(stamps_s)) == pytest.approx((50, 54.4), abs=0.21)
    assert rtclock.replay(path, law).identical
