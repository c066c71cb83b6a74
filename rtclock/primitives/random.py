"""SplitMix64 random numbers. The state is an `array(np.uint64)` field, so a snapshot holds it."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.errors import check_integer
from rtclock.primitives.jit import helper

RandomState = NDArray[np.uint64]


def random_state(seed: int, stream: int = 0) -> RandomState:
    """Components that share a seed take different streams, to stay independent."""
    sequence = np.random.SeedSequence([check_integer("seed", seed), stream])
    return np.asarray(sequence.generate_state(1, np.uint64), np.uint64)


@helper
def uniform(state: RandomState) -> float:
    """In [0, 1)."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@helper
def normal(state: RandomState) -> float:
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(state)))
    return radius * math.cos(2.0 * math.pi * uniform(state))
