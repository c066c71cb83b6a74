"""Microstimuli: each cue leaves a decaying trace, read through a row of Gaussians.

    h = exp(-(1 - xi) t),    x_j = h exp(-(h - j / m)^2 / (2 beta^2)) / sqrt(2 pi),    j = 1 ... m

(Lourenco et al. 2020, equations 10 to 12). `s` is the MICROSTIMULI header.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel, vector_helper
from rtclock.primitives.memory import header, view

SILENT = -1.0  # The height of a cue that has not come.
NEGLIGIBLE = 1e-30  # Decaying values below this become zero, long before they turn subnormal.

MICROSTIMULI = layout(
    fade_per_step=np.float64,  # 1 - xi
    kept_per_step=np.float64,  # exp(-(1 - xi))
    width=np.float64,  # beta
    unit_norm=np.bool_,
    count=np.int64,  # m
    heights=array(np.float64),
    features=array(np.float64),  # m for each cue, then any constants that the owner adds
)


@helper
def silence(s: Record) -> None:
    heights = view(s.heights)
    for cue in range(heights.size):
        heights[cue] = SILENT


@helper
def fade(s: Record, steps: float) -> None:
    kept = s.kept_per_step if steps == 1.0 else math.exp(-s.fade_per_step * steps)
    heights = view(s.heights)
    for cue in range(heights.size):
        if heights[cue] > 0.0:
            height = heights[cue] * kept
            heights[cue] = height if height > NEGLIGIBLE else 0.0


@helper
def set_age(s: Record, cue: int, age_steps: float) -> None:
    height = math.exp(-s.fade_per_step * age_steps)
    view(s.heights)[cue] = height if height > NEGLIGIBLE else 0.0


@vector_helper
def read_out(s: Record) -> None:
    heights, features, m = view(s.heights), view(s.features), s.count
    for cue in range(heights.size):
        h = heights[cue]
        total = 0.0
        for j in range(m):
            x = math.exp(-0.5 * ((h - (j + 1) / m) / s.width) ** 2)
            features[cue * m + j] = x
            total += x * x
        scale = 1 / math.sqrt(total) if s.unit_norm else h / math.sqrt(2 * math.pi)
        for j in range(m):
            features[cue * m + j] *= scale if h >= 0 else 0.0


@kernel
def microstimuli_step(block: Bytes, steps: float, onsets: NDArray[np.int64]) -> None:
    s = header(block, MICROSTIMULI)
    fade(s, steps)
    for cue in onsets:
        view(s.heights)[cue] = 1.0
    read_out(s)
