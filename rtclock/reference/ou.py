"""The likelihood of Lourenco et al. (2020), equations 4 and 6, by dense Cholesky."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import cholesky, solve_triangular


def covariance(times_s: ArrayLike, decay_per_s: float, noise: float) -> NDArray[np.float64]:
    """Equation 6."""
    times = np.asarray(times_s, float)
    return np.exp(-decay_per_s * np.abs(times[:, None] - times)) + noise**2 * np.eye(times.size)


def log_density(samples: ArrayLike, times_s: ArrayLike, decay_per_s: float, noise: float) -> float:
    """The logarithm of equation 4, summed over channels. `samples` has a row per time."""
    y = np.asarray(samples, float)
    factor = cholesky(covariance(times_s, decay_per_s, noise), lower=True)
    white = solve_triangular(factor, y, lower=True)
    log_det = 2 * np.log(np.diag(factor)).sum()
    return float(-0.5 * ((white**2).sum() + y.shape[1] * log_det + y.size * np.log(2 * np.pi)))


def log_likelihood(
    samples: ArrayLike, decay_per_s: float, noise: float, taus_s: ArrayLike
) -> NDArray[np.float64]:
    """log p(samples | tau) for each tau, with the samples spread evenly from 0 to tau."""
    y = np.asarray(samples, float)
    grids = (np.linspace(0, tau_s, len(y)) for tau_s in np.asarray(taus_s, float))
    return np.array([log_density(y, times_s, decay_per_s, noise) for times_s in grids])


def gradient(
    samples: ArrayLike, times_s: ArrayLike, decay_per_s: float, noise: float
) -> NDArray[np.float64]:
    """Equation 5, with its sign corrected: `log_density` derived by lambda and by sigma squared."""
    y, times = np.asarray(samples, float), np.asarray(times_s, float)
    inverse = np.linalg.inv(covariance(times, decay_per_s, noise))
    phi, lags_s = inverse @ y, np.abs(times[:, None] - times)
    derivatives = (-lags_s * np.exp(-decay_per_s * lags_s), np.eye(times.size))
    return np.array([0.5 * np.trace((phi @ phi.T - y.shape[1] * inverse) @ d) for d in derivatives])
