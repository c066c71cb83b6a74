"""A claim beside our measurement, and the statistics that give it a verdict."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Verdict = bool | np.bool_ | None  # None if the run cannot tell.


@dataclass(frozen=True)
class Claim:
    source: str  # such as "Lourenço et al., figure 3", or "rtclock" for our own
    claim: str
    measured: str
    holds: Verdict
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


def listed(values: Iterable[float], form: str) -> str:
    return ", ".join("never" if each == math.inf else format(each, form) for each in values)
