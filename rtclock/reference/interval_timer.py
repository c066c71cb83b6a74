"""The interval timer from its whole history: the scans that it samples, and its first guesses."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial.distance import cdist
from scipy.stats import t as student

Floats = NDArray[np.float64]
_FLOOR_S = 0.01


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
            latest = max(present[present <= sample], default=present[0])
            held[sample, channel] = values[latest, channel]
    return held


def clue_log_likelihood(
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


def motion_seconds(
    poses: ArrayLike,
    shares: ArrayLike,
    speed_m_s: float,
    turn_rad_s: float,
    norm: float,
    pivot_m: complex,
) -> Floats:
    """For each gap's (x, y, turn), the interval's length at the usual speed."""
    x_m, y_m, turn_rad = np.asarray(poses, float).T
    chord_m = np.abs(x_m + 1j * y_m + pivot_m * (np.exp(1j * turn_rad) - 1))
    arc_m = chord_m * (1 + turn_rad**2 / 24)  # The first terms of (turn / 2) / sin(turn / 2).
    parts_s = np.array([arc_m / speed_m_s, np.abs(turn_rad) / turn_rad_s]) / shares + _FLOOR_S
    return np.linalg.norm(parts_s, norm, axis=0)


def motion_guess(seconds: Floats, weights: Floats, power: float) -> tuple[float, float]:
    """The log of the gaps' power mean, and their coefficient of variation."""
    mean_s = np.average(seconds, weights=weights)
    deviation_s = np.sqrt(np.average((seconds - mean_s) ** 2, weights=weights))
    return np.log(np.average(seconds**power, weights=weights)) / power, deviation_s / mean_s


def mover_steps_m(
    ranges_m: ArrayLike, angles_rad: ArrayLike, stands_out_m: float = 0.25, body_m: float = 0.35
) -> Floats:
    """How far each mover is from the nearest one of the sample before, in a closed room."""
    ranges, directions = np.asarray(ranges_m, float), np.exp(1j * np.asarray(angles_rad))
    steps_m: list[float] = []
    before = np.empty((0, 2))
    for sample in ranges:
        in_front = (sample * directions)[sample < ranges.max(axis=0) - stands_out_m]
        points = np.column_stack([in_front.real, in_front.imag])
        groups = fclusterdata(points, body_m, "distance") if len(points) > 1 else np.empty(0)
        now = np.array([points[groups == group].mean(axis=0) for group in np.unique(groups)])
        if len(now) and len(before):
            steps_m.extend(cdist(now, before).min(axis=1))
        before = now
    return np.array(steps_m)
