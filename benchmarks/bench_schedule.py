"""Schedule beside a streaming FreMEn in NumPy, and an array beside a loop of calls."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from benchmarks.harness import Result, interleave
from rtclock.models.schedule.learner import Schedule
from rtclock.models.schedule.search import CELLS, LONGEST_PERIOD_S, SHORTEST_PERIOD_S

Clock = Callable[[], float]
_START_S, _PERIOD_S, _HOUR = 1.8e9, 47.0, 3600
_COMPONENTS = 10


class Fremen:
    """Krajnik et al. (2017): a running Fourier sum for each period, and the strongest few to
    forecast. It has as many periods as one of Schedule's transforms, over the same range."""

    def __init__(self) -> None:
        self.angular = 2 * np.pi / np.geomspace(SHORTEST_PERIOD_S, LONGEST_PERIOD_S, CELLS // 2)
        self.sums, self.looks = np.zeros((2, self.angular.size), complex)
        self.count = self.opened = 0

    def observe(self, time_s: float, is_open: bool) -> None:
        turns = np.exp(-1j * self.angular * (time_s - _START_S))
        self.count, self.opened = self.count + 1, self.opened + is_open
        self.looks += turns
        if is_open:
            self.sums += turns

    def probability(self, times_s: NDArray[np.float64]) -> NDArray[np.float64]:
        mean = self.opened / self.count
        spectrum = self.sums - mean * self.looks
        best = np.argpartition(np.abs(spectrum), -_COMPONENTS)[-_COMPONENTS:]
        angles = np.outer(times_s - _START_S, self.angular[best]) + np.angle(spectrum[best])
        return np.clip(mean + np.cos(angles) @ np.abs(spectrum[best]) * 2 / self.count, 0, 1)


class _Watcher:
    """Shows a forecaster a jittered door, once a second or in glimpses of five seconds."""

    def __init__(self, forecaster: Schedule | Fremen, glimpses: bool = False) -> None:
        self.forecaster, self.glimpses = forecaster, glimpses
        self.now_s, self.random = _START_S, np.random.default_rng(0)

    def watch(self, count: int, ahead: int = 0) -> None:
        """With `ahead`, forecast so many times in the next cycle after each observation."""
        away_s = self.random.exponential(_PERIOD_S, count) * (np.arange(count) % 5 == 0)
        times_s = self.now_s + np.cumsum(1 + away_s * self.glimpses)
        cycles, phases = np.divmod(times_s / _PERIOD_S, 1)
        states = np.abs(phases - 0.5 + 0.05 * np.sin(cycles**2)) < 0.1
        ahead_s, forecaster = np.linspace(0, _PERIOD_S, ahead), self.forecaster
        for time_s, is_open in zip(times_s.tolist(), states.tolist(), strict=True):
            forecaster.observe(time_s, is_open)
            if ahead:
                forecaster.probability(time_s + ahead_s)
        self.now_s = times_s[-1]

    def ask(self, count: int, ahead: int) -> None:
        times_s = self.now_s + np.linspace(0, _PERIOD_S, ahead)
        for _ in range(count):
            self.forecaster.probability(times_s)


def _beside_fremen(
    work: str,
    job: Callable[[_Watcher, int], None],
    count: int,
    clock: Clock,
    glimpses: bool = False,
) -> Result:
    """Our rounds are longer, so that each includes its share of fits."""
    ours, theirs = _Watcher(Schedule(), glimpses), _Watcher(Fremen(), glimpses)
    ours.watch(_HOUR)
    theirs.watch(_HOUR)
    jobs = {"ours": lambda: job(ours, count), "theirs": lambda: job(theirs, 200)}
    seconds = interleave(jobs, clock=clock)
    our_us, their_us = list(1e6 * seconds["ours"] / count), list(1e6 * seconds["theirs"] / 200)
    return Result(f"Schedule: {work}", "FreMEn in NumPy", our_us, their_us, "us", must=10)


def _array_beside_loop(clock: Clock) -> Result:
    times_s = _START_S + 60.0 * np.arange(40_000)
    states = times_s % 86_400 < 30_000
    pairs = list(zip(times_s.tolist(), states.tolist(), strict=True))

    def loop() -> None:
        observe = Schedule().observe
        for time_s, is_open in pairs:
            observe(time_s, is_open)

    jobs = {"array": lambda: Schedule().observe(times_s, states), "loop": loop}
    array, calls = (list(1e6 * each / len(pairs)) for each in interleave(jobs, 5, clock).values())
    return Result("Schedule: observe an array", "a loop of calls", array, calls, "us", must=3)


def run(clock: Clock = time.perf_counter) -> list[Result]:
    return [
        _beside_fremen("observe", _Watcher.watch, 20_000, clock),
        _beside_fremen(
            "observe in glimpses, then 1 time", lambda w, n: w.watch(n, 1), 2000, clock, True
        ),
        _beside_fremen("probability of 1 time", lambda w, n: w.ask(n, 1), 2000, clock),
        _beside_fremen("probability of 1,000 times", lambda w, n: w.ask(n, 1000), 2000, clock),
        _beside_fremen("observe, then 100 times", lambda w, n: w.watch(n, 100), 3000, clock),
        _array_beside_loop(clock),
    ]
