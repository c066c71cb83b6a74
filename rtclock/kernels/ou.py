"""The streaming likelihood of Lourenco et al. (2020), equations 4 and 6, over a grid of intervals.

With n samples, K[i, j] = a^|i - j| + v [i = j], where a = exp(-lambda tau / (n - 1)) and
v = sigma^2. Since n is not known in advance, Kalman filters run at fixed nodes of
z = (1 - a) / (1 + a), and the read-out interpolates their quadratic forms y' K^-1 y (see
models/ou_nodes.py). The determinant needs no data and has a closed form.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import header, view

Floats = NDArray[np.float64]

OU = layout(
    samples=np.int64,
    max_samples=np.int64,
    noise_variance=np.float64,
    decays=array(np.float64),  # lambda tau, for each interval
    nodes=array(np.float64),
    weights=array(np.float64),
    filters=array(np.float64, ndim=2),  # (FILTER_ROWS, nodes)
    previous=array(np.float64),
    change=array(np.float64),
    smoothed=array(np.float64, ndim=2),  # (nodes, channels)
)
FILTER_ROWS = 8
_P, _G, _H, _BETA, _WD, _WW, _WY, _QUADRATIC = range(FILTER_ROWS)

OK, WRONG_SIZE, NOT_FINITE, FULL, TOO_FEW = range(5)
MAX_NORM = 1e100
_MAX_SQUARES = MAX_NORM**2
_TINY = 1e-100
_LOG_TWO_PI = math.log(2.0 * math.pi)


@kernel
def ou_reset(block: Bytes) -> None:
    header(block, OU).samples = 0


@kernel
def ou_update(block: Bytes, y: Floats) -> int:
    """Take one sample of every channel. Unless it returns OK, nothing has changed."""
    s = header(block, OU)
    previous, change, smoothed = view(s.previous), view(s.change), view(s.smoothed)
    f, nodes, v = view(s.filters), view(s.nodes), s.noise_variance
    if y.size != previous.size:
        return WRONG_SIZE
    if s.samples >= s.max_samples:
        return FULL
    yy = dd = dy = 0.0
    for c in range(y.size):
        yy += y[c] * y[c]
    if not yy <= _MAX_SQUARES:
        return NOT_FINITE
    for c in range(y.size):
        d = y[c] - previous[c] + _TINY
        change[c], previous[c] = d, y[c]
        dd += d * d
        dy += d * y[c]
    s.samples += 1
    for j in range(nodes.size):
        if s.samples == 1:
            f[_P, j], f[_G, j], f[_H, j], f[_QUADRATIC, j] = 1.0, 0.0, 1.0, yy / (1.0 + v)
            continue
        z, p = nodes[j], f[_P, j]
        a = (1.0 - z) / (1.0 + z)
        b = a * v / (p + v)
        g, h = a * p / (p + v) + b * f[_G, j], z * (1.0 + a) + b * f[_H, j]
        beta = b * f[_G, j] / (g + _TINY)
        p = z * (1.0 + a) ** 2 + a * b * p
        wd = _smooth(smoothed[j], change, beta)
        ww = beta * (beta * f[_WW, j] + 2.0 * wd) + dd
        wy = beta * (f[_WY, j] + wd) + dy
        f[_QUADRATIC, j] += (g * g * ww + 2.0 * g * h * wy + h * h * yy) / (p + v)
        f[_P, j], f[_G, j], f[_H, j], f[_WW, j], f[_WY, j] = p, g, h, ww, wy
    return OK


@vector_helper
def _smooth(w: Floats, d: Floats, beta: float) -> float:
    wd = 0.0
    for c in range(w.size):
        wd += w[c] * d[c]
        w[c] = beta * w[c] + d[c]
    return wd


@kernel
def ou_log_likelihood(block: Bytes, out: Floats) -> int:
    """Write log p(samples | tau) for each tau. Under two samples that is flat: zeros, TOO_FEW."""
    s = header(block, OU)
    decays, n, v, channels = view(s.decays), s.samples, s.noise_variance, view(s.previous).size
    if out.size != decays.size:
        return WRONG_SIZE
    if n < 2:
        for i in range(out.size):
            out[i] = 0.0
        return TOO_FEW
    for i in range(out.size):
        u = -math.expm1(-decays[i] / (n - 1))
        log_det = _log_determinant(u, v, n)
        out[i] = -0.5 * (_interpolate(s, u / (2.0 - u)) + channels * (log_det + n * _LOG_TWO_PI))
    return OK


@vector_helper
def _interpolate(s: Record, z: float) -> float:
    nodes, weights, quadratic = view(s.nodes), view(s.weights), view(s.filters)[_QUADRATIC]
    above = below = 0.0
    for j in range(nodes.size):
        term = weights[j] / (z - nodes[j] if z != nodes[j] else _TINY)
        above += term * quadratic[j]
        below += term
    return above / below


@helper
def _log_determinant(u: float, v: float, n: int) -> float:
    q = u * (2.0 - u)
    gap = math.sqrt((q + v * u * u) * (q + v * (2.0 - u) ** 2))
    p = 0.5 * (q * (1.0 - v) + gap)
    settled = -math.expm1(n * math.log1p(-min(1.0, gap / (p + v))))
    return n * math.log(p + v) + math.log(1.0 + (1.0 - p) / gap * settled)
