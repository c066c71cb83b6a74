"""The objective of the fit of lambda and sigma: one Kalman filter over a stretch of samples."""

import math

from rtclock.kernels.ou import Floats
from rtclock.primitives.jit import long_kernel


@long_kernel
def ou_deviance(y: Floats, x: float, v: float, m: Floats) -> float:
    a, q = math.exp(-x), -math.expm1(-2.0 * x)
    p, total = 1.0, 0.0
    for c in range(m.size):
        m[c] = 0.0
    for t in range(y.shape[0]):
        k, ee = p / (p + v), 0.0
        for c in range(m.size):
            e = y[t, c] - m[c]
            ee += e * e
            m[c] = a * (m[c] + k * e)
        total += ee / (p + v) + m.size * math.log(p + v)
        p = q + a * a * v * k
    return total
