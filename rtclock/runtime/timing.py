"""How well a loop kept time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Block
from rtclock.runtime.timed.pacing import bucket_tops_ns
from rtclock.runtime.timed.realtime import Realtime


class Percentiles(NamedTuple):
    """In microseconds. A percentile is the top of its bucket, so it is at most 3% too high."""

    p50: float
    p99: float
    p999: float
    max: float

    def __str__(self) -> str:
        return "p50 {:.1f}, p99 {:.1f}, p99.9 {:.1f}, max {:.1f} us".format(*self)


class Delays(NamedTuple):
    """From something in the world to the loop's response. One that never came is inf."""

    samples: int
    p50_ms: float
    p99_ms: float
    max_ms: float

    @classmethod
    def of(cls, delays_ns: Sequence[float]) -> "Delays":
        sample = np.divide(delays_ns or [np.nan], 1e6)
        return cls(len(delays_ns), *np.percentile(sample, [50, 99, 100], method="higher").tolist())

    def __str__(self) -> str:
        return "p50 {1:.2f}, p99 {2:.2f}, max {3:.2f} ms, of {0}".format(*self)


@dataclass(frozen=True)
class Distribution:
    """`counts[i]` values were at most `tops_us[i]`, and above the top before."""

    tops_us: NDArray[np.float64]
    counts: NDArray[np.int64]
    max_us: float

    def percentiles(self) -> Percentiles:
        reached = np.cumsum(self.counts)
        buckets = np.searchsorted(reached, np.array([0.5, 0.99, 0.999]) * reached[-1])
        p50, p99, p999 = np.minimum(self.tops_us[buckets], self.max_us).tolist()
        return Percentiles(p50, p99, p999, self.max_us)


@dataclass(frozen=True)
class Timing:
    ticks: int
    missed: int
    missed_by_long_step: int
    scans: int
    cpu_share: float  # of one core, the timed thread's
    lateness: Distribution  # Missed slots count, from their own deadlines to the next tick.
    step: Distribution
    realtime: Realtime

    @classmethod
    def of(cls, pacing: Block, scans: int, cpu_ns: int, realtime: Realtime) -> "Timing":
        lateness, step = (
            Distribution(
                bucket_tops_ns() / 1e3,
                pacing[f"{name}_counts"].copy(),
                pacing[f"max_{name}_ns"] / 1e3,
            )
            for name in ("lateness", "step")
        )
        by_step, missed = pacing["missed_by_long_step"], pacing["missed"]
        ticks = pacing["ticks"]
        cpu_share = cpu_ns / (max(1, ticks + missed) * pacing["period_ns"])
        return cls(ticks, missed, by_step, scans, cpu_share, lateness, step, realtime)

    @property
    def missed_by_late_wake_up(self) -> int:
        return self.missed - self.missed_by_long_step

    @property
    def lateness_us(self) -> Percentiles:
        return self.lateness.percentiles()

    @property
    def step_us(self) -> Percentiles:
        return self.step.percentiles()

    def as_dict(self) -> dict[str, Any]:
        counts = ("ticks", "missed", "missed_by_late_wake_up", "missed_by_long_step", "scans")
        return {
            **{name: getattr(self, name) for name in (*counts, "cpu_share")},
            "lateness_us": self.lateness_us._asdict(),
            "step_us": self.step_us._asdict(),
            "realtime": self.realtime._asdict(),
        }

    def __str__(self) -> str:
        return (
            f"ticks     {self.ticks:,}; {self.missed:,} missed ({self.missed_by_late_wake_up:,} "
            f"by a late wake-up, {self.missed_by_long_step:,} by a long step); "
            f"{self.scans:,} scans\n"
            f"lateness  {self.lateness_us}\n"
            f"step      {self.step_us}\n"
            f"thread    {self.cpu_share:.1%} of a core; {self.realtime}"
        )
