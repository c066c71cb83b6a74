"""Psychometric curves: how often each interval is called long."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rtclock.experiments.experiment import Figure
from rtclock.trial_table import Table, table

Floats = NDArray[np.float64]

# The fit counts time in the intervals' mean.
_FIRST_GUESS = (1.0, 5.0)  # midpoint and slope
_STEEPEST = 1e3  # A perfect step has no finite slope.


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


def _logistic(x: Floats, midpoint: float, slope: float) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * slope * (x - midpoint))


def fit_curve(points: Table) -> Curve:
    """By least squares, with each interval counting alike."""
    from scipy.optimize import least_squares

    seconds, shares = points["interval_s"], points["share_long"]
    if seconds.size < 2 or shares[-1] <= shares[0]:
        return Curve(points, math.nan, math.nan)
    unit_s = seconds.mean()
    midpoint, slope = least_squares(
        lambda guess: _logistic(seconds / unit_s, *guess) - shares,
        _FIRST_GUESS,
        bounds=(1 / _STEEPEST, _STEEPEST),
    ).x
    return Curve(points, midpoint * unit_s, slope / unit_s)


def draw_curve(axes: Figure, curve: Curve, label: str) -> None:
    seconds = curve.points["interval_s"]
    (dots,) = axes.plot(seconds, curve.points["share_long"], "o", label=label)
    fine_s = np.linspace(seconds[0], seconds[-1], 200) if seconds.size else seconds
    axes.plot(
        fine_s, _logistic(fine_s, curve.midpoint_s, curve.slope_per_s), color=dots.get_color()
    )
    axes.set(xlabel="True interval (s)", ylabel="Share of long answers", ylim=(-0.03, 1.03))
