"""What an experiment is made of. Each is a module with a docstring, `Settings` and `run`.

    class Settings(BaseSettings, frozen=True): ...   # all with defaults, checked in __post_init__
    def run(settings: Settings) -> Findings: ...

It writes no file and does not import matplotlib: `reproduce` does both.
"""

import math
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from rtclock.errors import check_integer
from rtclock.trial_table import Table

Job = TypeVar("Job")
Answer = TypeVar("Answer")
Figure = Any  # A matplotlib Figure, with constrained layout.

MAX_SEEDS = 10_000


class BaseSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    seed: int = 0  # The runs take seed, seed + 1, and so on.
    seeds: int = 10

    def __post_init__(self) -> None:
        check_integer("seed", self.seed, high=2**32)
        check_integer("seeds", self.seeds, 1, MAX_SEEDS)

    @property
    def each_seed(self) -> range:
        return range(self.seed, self.seed + self.seeds)


@dataclass(frozen=True)
class Claim:
    """A statement beside our measurement. `holds` is computed, or None if this run cannot tell."""

    source: str  # such as "Lourenço et al., figure 3", or "rtclock" for our own
    claim: str
    measured: str
    holds: bool | np.bool_ | None
    depends_on: str = ""  # What the paper does not give, if the verdict turns on it.

    def __post_init__(self) -> None:
        if self.holds is not None:  # NumPy's booleans would not survive JSON or `is True`.
            object.__setattr__(self, "holds", bool(self.holds))


def either(parameter: str, outcomes: Mapping[str, Claim]) -> Claim:
    """One claim, from its outcomes at several values of a parameter that the paper leaves out."""
    first, verdicts = next(iter(outcomes.values())), {each.holds for each in outcomes.values()}
    if len(verdicts) == 1:
        return first
    words: dict[object, str] = {True: "holds", False: "does not hold", None: "has no verdict"}
    told = [f"With {value} it {words[c.holds]}: {c.measured}." for value, c in outcomes.items()]
    return Claim(first.source, first.claim, " ".join(told), None, parameter)


@dataclass(frozen=True)
class Findings:
    claims: list[Claim]
    measures: dict[str, float]  # The few headline numbers, which a sweep plots.
    tables: dict[str, Table]  # Each becomes a CSV file; "trials" has a row per trial.
    figures: Mapping[str, Callable[[Figure], None]]  # Each fills, and may resize, an empty figure.


def spread(work: Callable[[Job], Answer], jobs: Iterable[Job]) -> list[Answer]:
    """`work` on each job, in order, on a thread per core. Its long kernels run side by side."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(work, jobs))


Verdict = bool | np.bool_ | None  # None if the run cannot tell.


class Gap(NamedTuple):
    """A mean over seeds, and half its 95% confidence interval, which is NaN with one seed."""

    mean: float
    margin: float

    @property
    def above_zero(self) -> Verdict:
        """None if it is, but not clear of its margin: more seeds might tell."""
        return True if self.mean > self.margin else None if self.mean > 0 else False

    def __str__(self) -> str:
        return f"{self.mean:+.3f}" + ("" if math.isnan(self.margin) else f" ± {self.margin:.3f}")


def gap(by_seed: ArrayLike) -> Gap:
    """From each seed's own difference, by Student's t."""
    from scipy.special import stdtrit

    values = np.asarray(by_seed, np.float64)
    error = values.std(ddof=1) / math.sqrt(values.size) if values.size > 1 else math.nan
    return Gap(float(values.mean()), float(stdtrit(values.size - 1, 0.975) * error))


def all_hold(*verdicts: Verdict) -> Verdict:
    told = [each for each in verdicts if each is not None]
    return None if all(told) and len(told) < len(verdicts) else all(told)
