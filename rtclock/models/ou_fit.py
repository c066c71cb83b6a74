"""Maximum-likelihood lambda and sigma."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtclock.kernels.ou_fit import ou_deviance
from rtclock.models.ou_likelihood import real_array


class OUFit(NamedTuple):
    decay_per_s: float
    noise: float


def fit_ou(samples: ArrayLike | Sequence[ArrayLike], step_s: float) -> OUFit:
    from scipy.optimize import minimize

    parts = samples if np.ndim(samples[0]) == 2 else [samples]
    parts = [real_array("samples", part) for part in parts]
    size = sum(part.size for part in parts)
    found = minimize(
        lambda t: sum(ou_deviance(y, *np.exp(t), np.empty(y.shape[1])) for y in parts) / size,
        [-2.0, -2.0],
        bounds=[(-20, 3), (-25, 20)],
    )
    x, v = np.exp(found.x)
    return OUFit(float(x / step_s), float(v**0.5))
