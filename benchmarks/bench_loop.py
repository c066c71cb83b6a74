"""Lateness at 1 kHz, beside cyclictest and loop-rate-limiters. Needs the right to SCHED_FIFO.

A spinning thread is late by one reading of the clock, so lateness is never given as a ratio.
"""

import math
import os
import resource
import threading
import time
from collections.abc import Callable

import numpy as np

from benchmarks.harness import Figure, SkippedError
from rtclock.errors import RtclockError
from rtclock.runtime.latency import find_cyclictest, measure_loop, run_cyclictest, under_load
from rtclock.runtime.timed.realtime import Realtime, favour_this_thread
from rtclock.runtime.timing import Percentiles

PERIOD_S, DURATION_S, ROUNDS = 0.001, 4.0, 5
FAST_PERIOD_S = 0.0001


def rate_limiter(like: Realtime) -> list[float]:
    """From each of its own deadlines, which slip after an overrun, so it misses none."""
    from loop_rate_limiters import RateLimiter

    lateness_s, cpu_s = [], []

    def loop() -> None:
        favour_this_thread(like.fifo_priority or 0, like.cpu)
        limiter, end_s = RateLimiter(1 / PERIOD_S, warn=False), time.perf_counter() + DURATION_S
        while time.perf_counter() < end_s:
            deadline_s = limiter.next_tick
            limiter.sleep()
            lateness_s.append(time.perf_counter() - deadline_s)
        cpu_s.append(time.thread_time())

    with under_load("python"):
        thread = threading.Thread(target=loop)
        thread.start()
        thread.join()
    return [*1e6 * np.percentile(lateness_s, [50, 99, 99.9, 100]), 100 * cpu_s[0] / DURATION_S]


def with_cpu_percent(job: Callable[[], Percentiles], whose: int) -> list[float]:
    def spent_s() -> float:
        return sum(resource.getrusage(whose)[:2])

    before_s = spent_s()
    return [*job(), 100 * (spent_s() - before_s) / DURATION_S]


def run() -> list[Figure]:
    try:
        find_cyclictest()
    except RtclockError as error:
        raise SkippedError(str(error)) from None
    if not (like := measure_loop(PERIOD_S, PERIOD_S).realtime).fifo_priority:
        raise SkippedError(f"user {os.getuid()} may not use SCHED_FIFO")
    step_us = []

    def ours(*loads: str, **settings: object) -> list[float]:
        timing = measure_loop(PERIOD_S, DURATION_S, loads, **settings)
        if not (loads or settings):
            step_us.append(timing.step_us.p999)
        return [*timing.lateness_us, 100 * timing.cpu_share]

    jobs = {
        "rtclock": ours,
        "rtclock, spinning off": lambda: ours(spin=False),
        "cyclictest": lambda: with_cpu_percent(
            lambda: run_cyclictest(PERIOD_S, DURATION_S, like).percentiles(),
            resource.RUSAGE_CHILDREN,
        ),
        "rtclock, busy Python thread": lambda: ours("python"),
        "loop-rate-limiters, busy Python thread": lambda: rate_limiter(like),
    }
    rounds = np.array([[job() for job in jobs.values()] for _ in range(ROUNDS)])
    found = dict(zip(jobs, rounds.transpose(1, 2, 0).tolist(), strict=True))
    _, cyclic_us, _, limiter_us = np.median(rounds[:, 1:, 1], axis=0)
    limits = {
        ("rtclock", "p99"): cyclic_us / 2,
        ("rtclock", "CPU"): 12.0,
        ("rtclock, spinning off", "p99"): 1.25 * cyclic_us,
        ("rtclock, busy Python thread", "p99"): limiter_us / 50,
    }
    units = {"p50": "us", "p99": "us", "p99.9": "us", "worst": "us", "CPU": "%"}
    fast = [measure_loop(FAST_PERIOD_S, DURATION_S) for _ in range(3)]
    missed = [100 * each.missed / (each.ticks + each.missed) for each in fast]
    return [
        *(
            Figure(f"{name}: {what}", values, unit, limits.get((name, what), math.nan))
            for name, columns in found.items()
            for (what, unit), values in zip(units.items(), columns, strict=True)
        ),
        Figure("p99.9 step time with every part on", step_us, "us", must=20),
        Figure("Slots missed at 10 kHz with every part on", missed, "%", must=0.1),
    ]
