"""Psychometric curves: how often each interval is called long."""

import math
from typing import NamedTuple

import numpy as np

from rtclock.experiments.experiment import Figure
from rtclock.scans import Floats
from rtclock.trial_table import Table, table, where

# The fit counts time in the intervals' mean.
_FIRST_GUESS = (1.0, 5.0)  # midpoint and slope
_STEEPEST = 1e3  # A perfect step has no finite slope.


class Curve(NamedTuple):
    """`points` are as from `choices`. The logistic fit is NaN if they do not rise."""

    points: Table
    midpoint_s: float
    slope_per_s: float

    @property
    def weber_ratio(self) -> float:
        """Half the distance from 25% to 75% long answers, over the midpoint."""
        return math.log(3) / (self.slope_per_s * self.midpoint_s)


def answers(trials: Table) -> Table:
    """The trials that ended with "short" or "long" at the second tone."""
    return where(trials, np.isin(trials["action"], ("short", "long")), answered=True)


def choices(trials: Table) -> Table:
    """At each interval, the share of answers that were long, and its 95% Wilson interval."""
    from scipy.stats import binomtest

    given = answers(trials)
    intervals_s, which = np.unique(given["interval_s"], return_inverse=True)
    counts, longs = np.bincount(which), np.bincount(which, given["action"] == "long")
    bounds = [
        binomtest(int(k), n).proportion_ci(method="wilson")
        for k, n in zip(longs, counts.tolist(), strict=True)
    ]
    low, high = np.reshape(bounds, (-1, 2)).T
    return table(
        interval_s=intervals_s, share_long=longs / counts, low=low, high=high, trials=counts
    )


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


def share_differences(curve: Curve, other: Curve) -> Floats:
    """In long answers, at each of the first curve's intervals."""
    seconds, shares = other.points["interval_s"], other.points["share_long"]
    return curve.points["share_long"] - np.interp(curve.points["interval_s"], seconds, shares)


def error_bars(points: Table) -> Floats:
    return np.abs([points["low"], points["high"]] - points["share_long"])


def draw_curve(axes: Figure, curve: Curve, label: str) -> None:
    """Points with their error bars, if they have any, and the fit. The label gains the counts."""
    seconds, counts = curve.points["interval_s"], curve.points["trials"]
    if counts.size and np.isfinite(counts).all():
        least, most = f"{counts.min():,}", f"{counts.max():,}"
        label += f"; {least if least == most else f'{least} to {most}'} trials a point"
    bars = error_bars(curve.points)
    dots = axes.errorbar(
        seconds, curve.points["share_long"], bars, fmt="o", ms=4, capsize=3, label=label
    )
    fine_s = np.linspace(seconds[0], seconds[-1], 200) if seconds.size else seconds
    axes.plot(
        fine_s, _logistic(fine_s, curve.midpoint_s, curve.slope_per_s), color=dots[0].get_color()
    )
    axes.set(
        xlabel="True interval (s)",
        ylabel="Share of long answers, with 95% interval",
        ylim=(-0.03, 1.03),
    )
