"""How every benchmark measures. A benchmark module has `run()`, which gives Results and Figures."""

import ctypes
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DATA = Path(os.environ.get("RTCLOCK_DATA", Path(__file__).parents[2] / "shared" / "data"))
C_FLAGS = ("-O3", "-march=native", "-ffast-math")


class SkippedError(Exception):
    """A peer, a permission or a recording is missing; the message says which."""


@dataclass(frozen=True)
class Result:
    """Our cost and a peer's, round by round. Lower is better, so a ratio above 1 is a lead."""

    work: str
    peer: str
    ours: Sequence[float]
    theirs: Sequence[float]
    unit: str
    must: float = math.nan
    aim: float = math.nan
    most: float = math.nan  # A limit on our own cost.

    @property
    def ratios(self) -> np.ndarray:
        return np.divide(self.theirs, self.ours)

    @property
    def missed(self) -> bool:
        return bool(np.median(self.ratios) < self.must or np.median(self.ours) > self.most)

    @property
    def short_of_aim(self) -> bool:
        return bool(np.median(self.ratios) < self.aim)

    def __str__(self) -> str:
        """A row of a Markdown table."""
        low, middle, high = (_figure(ratio) for ratio in np.percentile(self.ratios, [0, 50, 100]))
        ours, theirs = (f"{_figure(np.median(c))} {self.unit}" for c in (self.ours, self.theirs))
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | **{middle}x** ({low}-{high}) |"


@dataclass(frozen=True)
class Figure:
    """A cost that has no peer, or none that it is fair to divide by. Its targets are ceilings."""

    work: str
    values: Sequence[float]
    unit: str
    must: float = math.nan
    aim: float = math.nan

    @property
    def missed(self) -> bool:
        return bool(np.median(self.values) > self.must)

    @property
    def short_of_aim(self) -> bool:
        return bool(np.median(self.values) > self.aim)

    def __str__(self) -> str:
        low, high = _figure(min(self.values)), _figure(max(self.values))
        spread = f" ({low}-{high})" if len(self.values) > 1 else ""
        return f"| {self.work} | {_figure(np.median(self.values))} {self.unit}{spread} | | | |"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def interleave(
    jobs: Mapping[str, Callable[[], object]],
    rounds: int = 9,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, np.ndarray]:
    """Seconds per call of each job. They take turns, so that noise falls on all alike."""
    seconds = {name: np.empty(rounds) for name in jobs}
    for job in jobs.values():
        job()
    for index in range(rounds):
        for name, job in jobs.items():
            start = clock()
            job()
            seconds[name][index] = clock() - start
    return seconds


def build_c(name: str) -> ctypes.CDLL:
    """Compile and load benchmarks/baselines/NAME.c."""
    source = Path(__file__).parent / "baselines" / f"{name}.c"
    with tempfile.TemporaryDirectory() as folder:
        code, library = f"{folder}/{name}.o", f"{folder}/{name}.so"
        # Linked apart: linking with -ffast-math would flush subnormals for our side too.
        subprocess.run(["cc", *C_FLAGS, "-fPIC", "-c", source, "-o", code], check=True)
        subprocess.run(["cc", "-shared", code, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(library)
