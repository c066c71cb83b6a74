"""Maximum-likelihood lambda and sigma."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtclock.errors import InputError, check_number
from rtclock.kernels.ou import Floats
from rtclock.kernels.ou_fit import ou_deviance, ou_moments
from rtclock.models.ou_likelihood import MAX_NOISE, real_array

# Of lambda times the step. Past the upper end, successive samples are independent.
_LEAST_DECAY, _MOST_DECAY = 1e-12, 20.0
_PROCESS_SHARES = (0.9, 0.3, 0.02, 0.0005)  # Guesses at how much of the change is not noise.
_STOP = {"ftol": 1e-13, "gtol": 1e-8}  # On the deviance per value.


class OUFit(NamedTuple):
    decay_per_s: float
    noise: float


def fit_ou(samples: ArrayLike | Sequence[ArrayLike], step_s: float) -> OUFit:
    """The paper's lambda and sigma that make `samples` most likely.

    `samples` has a row for every `step_s` seconds and a column per channel, or is a list of such
    stretches, taken to be independent. Each channel should have mean 0 and variance near 1.
    """
    from scipy.optimize import minimize

    step_s = check_number("step_s", step_s, 0, above=True)
    stretches = _check_stretches(samples)
    change = _semivariance(stretches)
    size = sum(y.size for y in stretches)
    state = np.empty((3, max(y.shape[1] for y in stretches)))

    # On these axes the likelihood is nearly round, and no noise is a bound rather than a plateau.
    def parameters(point: Floats) -> tuple[float, float]:
        return math.exp(point[0]), change * math.expm1(point[1])

    def objective(point: Floats) -> tuple[float, Floats]:
        x, v = parameters(point)
        total, by_x, by_v = np.sum([ou_deviance(y, x, v, state) for y in stretches], axis=0) / size
        return total, np.array([by_x * x, by_v * (v + change)])

    start = min(starting_points(change), key=lambda point: objective(point)[0])
    bounds = [np.log([_LEAST_DECAY, _MOST_DECAY]), (0, math.log1p(MAX_NOISE**2 / change))]
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=_STOP)
    x, v = parameters(found.x)
    return OUFit(x / step_s, min(math.sqrt(v), MAX_NOISE))


def starting_points(change: float) -> list[Floats]:
    """Ways to split the semivariance at one step, 1 - a + v, between process and noise."""
    parts = [max(share * min(change, 1.0), _LEAST_DECAY) for share in _PROCESS_SHARES]
    return [np.log([-math.log1p(-u), max(1.0, 2 - u / change)]) for u in parts]


def _check_stretches(samples: ArrayLike | Sequence[ArrayLike]) -> list[Floats]:
    if isinstance(samples, Sequence) and samples and real_array("samples", samples[0]).ndim == 2:
        parts = [real_array("samples", part) for part in samples]
    else:
        whole = real_array("samples", samples)
        parts = list(whole) if whole.ndim == 3 else [whole]
    for y in parts:
        if y.ndim != 2:
            raise InputError(
                f"samples must have the shape (samples, channels), not {y.shape}; "
                "for one channel, pass samples[:, None]."
            )
    return [np.require(y, requirements="AW") for y in parts]  # One signature, so one compilation.


def _semivariance(stretches: list[Floats]) -> float:
    """Half the mean squared change in one step."""
    changes = sum(y[1:].size for y in stretches)
    if not changes:
        raise InputError("The fit needs a stretch of at least 2 samples of at least 1 channel.")
    squares, squared_changes = np.sum([ou_moments(y) for y in stretches], axis=0)
    if not squares <= MAX_NOISE**2 * sum(y.size for y in stretches):
        raise InputError(
            f"samples must be finite, with a root mean square under {MAX_NOISE:g}: "
            "fill in missing values and standardise the channels."
        )
    if squared_changes / changes < _LEAST_DECAY**2:
        raise InputError("The samples never change, so they have no rate: record some motion.")
    return float(squared_changes / changes / 2)
