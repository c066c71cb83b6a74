"""Maximum-likelihood lambda and sigma, by a Kalman filter.

The letters are those of likelihood_kernel.py, with x = -log a.
A suffix _x or _v marks a derivative.

The search runs on the axes log x and log(1 + v / change), where x is lambda times the step, v is
sigma squared, and `change` is half the mean squared change in a step. There the likelihood is
nearly round, and a noise of zero is a bound rather than an endless plateau.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtclock.errors import InputError, check_number
from rtclock.models.ou.likelihood import MAX_NOISE, real_array
from rtclock.models.ou.likelihood_kernel import Floats, floored_difference
from rtclock.primitives.jit import long_kernel, vector_helper

_SETTLED = 1e-15  # A relative change in p this small is rounding.


@long_kernel
def ou_deviance(y: Floats, x: float, v: float, state: Floats) -> tuple[float, float, float]:
    """-2 log p(y) without its constant, and the derivatives of that by x and by v.

    y is (samples, channels); `state` is scratch space of (3, channels).
    """
    channels = y.shape[1]
    m, m_x, m_v = state[0], state[1], state[2]  # The predictions.
    for c in range(channels):
        m[c] = m_x[c] = m_v[c] = 0.0
    a, q = math.exp(-x), -math.expm1(-2.0 * x)
    p, p_x, p_v = 1.0, 0.0, 0.0
    b = b_x = b_v = precision = log_s = log_s_x = log_s_v = 0.0
    total = total_x = total_v = 0.0
    settled = False
    for t in range(y.shape[0]):
        if not settled:
            precision, log_s = 1.0 / (p + v), math.log(p + v)
            log_s_x, log_s_v = p_x * precision, (p_v + 1.0) * precision
            b = a * v * precision
            b_x, b_v = -b * (1.0 + log_s_x), a * precision - b * log_s_v
            following = q + a * b * p
            p_x = 2.0 * a * (a - b * p) + b * b * p_x
            p_v = (a * p * precision) ** 2 + b * b * p_v
            settled = t >= 2 and abs(following - p) <= _SETTLED * p
            p = following
        ee, em_x, em_v = _predict(y[t], m, m_x, m_v, a, b, b_x, b_v)
        surprise = channels - ee * precision
        total += channels * log_s + ee * precision
        total_x += surprise * log_s_x - 2.0 * em_x * precision
        total_v += surprise * log_s_v - 2.0 * em_v * precision
    return total, total_x, total_v


@vector_helper
def _predict(
    y: Floats, m: Floats, m_x: Floats, m_v: Floats, a: float, b: float, b_x: float, b_v: float
) -> tuple[float, float, float]:
    """Step m' = a y - b e, where e = y - m, and its derivatives. Returns e.e, e.m_x and e.m_v."""
    ee = em_x = em_v = 0.0
    for c in range(y.size):
        now, old_x, old_v = y[c], m_x[c], m_v[c]
        e, kept = floored_difference(now, m[c]), a * now
        ee += e * e
        em_x += e * old_x
        em_v += e * old_v
        m[c], m_x[c], m_v[c] = kept - b * e, b * old_x - b_x * e - kept, b * old_v - b_v * e
    return ee, em_x, em_v


@long_kernel
def ou_moments(y: Floats) -> tuple[float, float]:
    """The sum of squares of y, and that of its changes from one row to the next."""
    return _moments(y)


@vector_helper
def _moments(y: Floats) -> tuple[float, float]:
    yy = dd = 0.0
    for t in range(y.shape[0]):
        row, before = y[t], y[max(t - 1, 0)]
        for c in range(row.size):
            yy += row[c] * row[c]
            dd += (row[c] - before[c]) ** 2
    return yy, dd


_LEAST_DECAY, _MOST_DECAY = 1e-12, 20.0  # Of x. Past the upper end, samples are independent.
_PROCESS_SHARES = (0.9, 0.3, 0.02, 0.0005)  # Guesses at how much of the change is not noise.
_SURVEY_CHANNELS = 16  # Enough to rank the starting points.
_NEAR_TIE = 30.0  # A start whose deviance is this close to the best may lead to a higher peak.
_STOP = {"ftol": 1e-12, "gtol": 1e-7}  # On the deviance per value.


class OUFit(NamedTuple):
    decay_per_s: float
    noise: float


def fit_ou(samples: ArrayLike | Sequence[ArrayLike], step_s: float) -> OUFit:
    """The paper's lambda and sigma that make `samples` most likely.

    `samples` has a row for every `step_s` seconds and a column per channel, or is a list of such
    stretches, taken to be independent. Each channel should have mean 0 and variance near 1.

    They must be finite and not all constant, with a root mean square of at most 1e9. The search
    covers `decay_per_s * step_s` from 1e-12 to 20, from the most promising of five guesses.
    """
    from scipy.optimize import minimize

    step_s = check_number("step_s", step_s, 0, above=True)
    stretches = _check_stretches(samples)
    power, change = _pooled_moments(stretches)
    data = (stretches, change)
    bounds = [np.log([_LEAST_DECAY, _MOST_DECAY]), (0, math.log1p(MAX_NOISE**2 / change))]
    peaks = [
        minimize(_objective, start, data, "L-BFGS-B", jac=True, bounds=bounds, options=_STOP)
        for start in _promising(starting_points(power, change), stretches, change)
    ]
    x, v = parameters(min(peaks, key=lambda peak: peak.fun).x, change)
    return OUFit(x / step_s, min(math.sqrt(v), MAX_NOISE))


def parameters(point: Floats, change: float) -> tuple[float, float]:
    """x and v at a point of the search."""
    return math.exp(point[0]), change * math.expm1(point[1])


def starting_points(power: float, change: float) -> list[Floats]:
    """Ways to split the change, 1 - a + v, between process and noise; then noise alone."""
    parts = [max(share * min(change, 1.0), _LEAST_DECAY) for share in _PROCESS_SHARES]
    pairs = [(-math.log1p(-u), max(change - u, 0.0)) for u in parts] + [(parts[-1], power)]
    return [np.array([math.log(x), math.log1p(v / change)]) for x, v in pairs]


def _promising(starts: list[Floats], stretches: list[Floats], change: float) -> list[Floats]:
    survey = [np.ascontiguousarray(y[:, :: -(-y.shape[1] // _SURVEY_CHANNELS)]) for y in stretches]
    per_value = [_objective(start, survey, change)[0] for start in starts]
    limit = min(per_value) + _NEAR_TIE / sum(y.size for y in survey)
    return [start for start, value in zip(starts, per_value, strict=True) if value <= limit]


def _objective(point: Floats, stretches: list[Floats], change: float) -> tuple[float, Floats]:
    """The deviance per value, and its gradient."""
    x, v = parameters(point, change)
    sums = [ou_deviance(y, x, v, np.empty((3, y.shape[1]))) for y in stretches]
    size = sum(y.size for y in stretches)
    total, by_x, by_v = (math.fsum(column) / size for column in zip(*sums, strict=True))
    return total, np.array([by_x * x, by_v * (v + change)])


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
    # Aligned and writable, or Numba would compile the kernels a second time.
    return [np.require(y, requirements=["A", "W"]) for y in parts if y.size]


def _pooled_moments(stretches: list[Floats]) -> tuple[float, float]:
    """The mean square, and half the mean squared change in one step."""
    changes = sum(y[1:].size for y in stretches)
    if not changes:
        raise InputError("The fit needs a stretch of at least 2 samples of at least 1 channel.")
    squares, squared_changes = map(sum, zip(*map(ou_moments, stretches), strict=True))
    power, change = squares / sum(y.size for y in stretches), squared_changes / changes / 2
    if not power <= MAX_NOISE**2:
        raise InputError(
            f"samples must be finite, with a root mean square under {MAX_NOISE:g}: "
            "fill in missing values and standardise the channels."
        )
    if change < _LEAST_DECAY**2:
        raise InputError("The samples never change, so they have no rate: record some motion.")
    return power, change
