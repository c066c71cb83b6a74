"""Psychometric curves: how often each interval is called long."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.experiments.experiment import Figure
from rtclock.trial_table import Table, table

Floats = NDArray[np.float64]

_STEEPEST = 1e3  # In units of 1 / the intervals' mean. A perfect step has no finite slope.


class Curve(NamedTuple):
    """`points` has `interval_s` and `share_long`. The logistic fit is NaN if they do not rise."""

    points: Table
    midpoint_s: float
    slope_per_s: float

    @property
    def weber_ratio(self) -> float:
        """Half the distance from 25% to 75% long answers, over the midpoint."""
        return math.log(3) / (self.slope_per_s * self.midpoint_s)


def choices(trials: Table) -> Table:
    """The share of long answers at each interval, among the trials that had an answer."""
    kept = trials["answered"] & np.isin(trials["action"], ("short", "long"))
    intervals_s, which = np.unique(trials["interval_s"][kept], return_inverse=True)
    shares = np.bincount(which, trials["action"][kept] == "long") / np.bincount(which)
    return table(interval_s=intervals_s, share_long=shares)


def fit_curve(points: Table) -> Curve:
    """By maximum likelihood, with each interval counting alike."""
    from scipy.optimize import minimize

    seconds, shares = points["interval_s"], points["share_long"]
    if seconds.size < 2 or shares[-1] <= shares[0]:
        return Curve(points, math.nan, math.nan)
    unit_s = seconds.mean()

    def cost(guess: Floats) -> float:
        logits = guess[1] * (seconds / unit_s - guess[0])
        return float(np.sum(np.logaddexp(0, logits) - shares * logits))

    bounds = [(1 / _STEEPEST, _STEEPEST)] * 2
    midpoint, slope = minimize(cost, [1.0, 5.0], bounds=bounds, method="Nelder-Mead").x
    return Curve(points, midpoint * unit_s, slope / unit_s)


def draw_curve(axes: Figure, curve: Curve, label: str) -> None:
    seconds = curve.points["interval_s"]
    (dots,) = axes.plot(seconds, curve.points["share_long"], "o", label=label)
    fine_s = np.linspace(seconds[0], seconds[-1], 200) if seconds.size else seconds
    fitted = 0.5 + 0.5 * np.tanh(0.5 * curve.slope_per_s * (fine_s - curve.midpoint_s))
    axes.plot(fine_s, fitted, color=dots.get_color())
    axes.set(xlabel="True interval (s)", ylabel="Share of long answers", ylim=(-0.03, 1.03))
