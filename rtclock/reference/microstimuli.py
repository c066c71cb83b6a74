"""Microstimuli straight from elapsed time (Lourenço et al. 2020, equations 10 to 12)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def microstimuli(
    ages_steps: Sequence[float | None],
    count: int,
    width: float,
    decay: float,
    *,
    unit_norm: bool = False,
    ramps: bool = False,
    bias: float = 0.0,
) -> NDArray[np.float64]:
    """The features of cues that came `ages_steps` ago. None is a cue that has not come."""
    centres = np.arange(1, count + 1) / count
    features = []
    for age in ages_steps:
        height = np.exp(-(1 - decay) * (age or 0))
        bells = np.exp(-((height - centres) ** 2) / (2 * width**2)) / np.sqrt(2 * np.pi)
        row = bells / np.linalg.norm(bells) if unit_norm else height * bells
        if ramps:
            shares = bells / bells.sum()
            row = np.append(row, (2 * (np.cumsum(shares) - shares / 2) - 1) / np.sqrt(count))
        features.append(row * (age is not None))
    return np.concatenate([*features, [bias] if bias else []])
