"""What an experiment is made of. Each is a module with a docstring, `Settings` and `run`.

    class Settings(BaseSettings, frozen=True): ...   # all with defaults
    def run(settings: Settings) -> Findings: ...

It writes no file and does not import matplotlib: `reproduce` does both.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from msgspec import Meta, Struct

from rtclock.experiments.claims import Claim
from rtclock.trial_table import Table

Job = TypeVar("Job")
Answer = TypeVar("Answer")
Figure = Any  # A matplotlib Figure, with constrained layout.

MAX_SEEDS = 10_000
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(ge=1e-12, le=1e12)]
Positives = Annotated[tuple[Positive, ...], Meta(min_length=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seeds = Annotated[int, Meta(ge=1, le=MAX_SEEDS)]


class BaseSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """A setting's type holds its bounds. Those that involve others are in `__post_init__`."""

    seed: Annotated[int, Meta(ge=0, le=2**32)] = 0  # The runs take seed, seed + 1, and so on.
    seeds: Seeds = 4

    @property
    def each_seed(self) -> range:
        return range(self.seed, self.seed + self.seeds)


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
