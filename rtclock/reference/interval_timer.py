"""The interval timer from its whole history: which scans it samples, and its posterior."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import t as student

Floats = NDArray[np.float64]


def sample_numbers(scans: int, samples: int, room: int) -> list[int]:
    """Of `scans` scans, those nearest to even spacing that a store of `room` would have kept."""
    stride = 1
    while scans > room * stride:
        stride *= 2
    kept = np.array([scans - 1, *reversed(range(0, scans, stride))])  # A tie goes to the later.
    gaps = max(min(samples, scans) - 1, 1)
    return [int(kept[abs(kept - i / gaps * (scans - 1)).argmin()]) for i in range(gaps + 1)]


def paper_channels(ranges_m: ArrayLike, means: ArrayLike, scales: ArrayLike) -> Floats:
    """Z-scores, with 0 for no return. `ranges_m` has a row per sample."""
    ranges = np.asarray(ranges_m, float)
    return np.where(np.isfinite(ranges), (ranges - means) * scales, 0.0)


def robust_channels(
    ranges_m: ArrayLike, means: ArrayLike, scales: ArrayLike, squash_m: float, valid: ArrayLike
) -> Floats:
    """Z-scores of r / (r + squash_m). A missing one is the last before it, or else the first."""
    ranges, valid = np.where(valid, ranges_m, 1.0).astype(float), np.asarray(valid)
    values, held = (ranges / (ranges + squash_m) - means) * scales, np.zeros(ranges.shape)
    for sample, channel in np.ndindex(*ranges.shape):
        if (present := np.flatnonzero(valid[:, channel])).size:
            held[sample, channel] = values[
                max(present[present <= sample], default=present[0]), channel
            ]
    return held


def cue_log_likelihood(
    taus_s: Floats, centre: float, log_spread: float, skew: float, least_spread: float, stops: float
) -> Floats:
    """A t distribution in log tau with a scale for each side, up to a constant.

    `stops` widens the upper side alone.
    """
    excess = np.log(taus_s) - centre
    scale = np.hypot(np.exp(log_spread + np.sign(excess) * skew), least_spread)
    return student.logpdf(excess / np.hypot(scale, stops * (excess > 0)), df=2)


def posterior(taus_s: Floats, prior: Floats, log_likelihood: ArrayLike) -> Floats:
    """Equation 3, as the probability of each cell of a grid that is even in log tau."""
    with np.errstate(divide="ignore"):
        log_mass = np.log(prior * taus_s) + log_likelihood
    mass = np.exp(log_mass - log_mass.max())
    return mass / mass.sum()


def quantiles(taus_s: Floats, probabilities: Floats, shares: ArrayLike) -> Floats:
    """With each cell's probability spread evenly over it."""
    step = np.log(taus_s[1] / taus_s[0])
    edges = np.log(taus_s[0]) + step * (np.arange(taus_s.size + 1) - 0.5)
    found = np.exp(np.interp(np.asarray(shares, float), np.r_[0, probabilities.cumsum()], edges))
    return found.clip(taus_s[0], taus_s[-1])
