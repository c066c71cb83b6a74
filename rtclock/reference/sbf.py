"""Both SBF models and the fixed-interval task, straight from their equations."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def active_units(periods: ArrayLike, step: int) -> NDArray[np.bool_]:
    return np.array([period > 0 and step % period == 0 for period in np.asarray(periods).tolist()])


def action_probability(periods: ArrayLike, weights: Floats, step: int) -> float:
    return float(weights[active_units(periods, step)].sum())


def acts(periods: ArrayLike, weights: Floats, step: int, draw: float) -> bool:
    """Lay the weights end to end, and act if `draw`, from [0, 1), falls on an active unit's."""
    unit = np.searchsorted(np.cumsum(weights)[:-1], draw, side="right")
    return bool(active_units(periods, step)[unit])


def updated_weights(
    periods: ArrayLike, weights: Floats, step: int, rewarded: bool, rate: float, rule: str
) -> Floats:
    """After an action at `step`. `rate` is alpha if it was rewarded, and beta if not."""
    active = active_units(periods, step)
    receives = active if rewarded else ~active
    if not receives.any():
        return weights
    shares = receives * 1.0
    if rule == "proportional" and weights[receives].any():
        shares *= weights
    given = rate * weights * ~receives
    return weights - given + given.sum() * shares / shares.sum()


def sinusoidal_weights(
    frequencies_hz: Floats, remembered_s: ArrayLike, learning_rate: float
) -> Floats:
    """The memory after a reward at each of the (already noisy) times."""
    weights = np.zeros(frequencies_hz.size)
    for count, time_s in enumerate(np.atleast_1d(remembered_s), 1):
        values = 2 / frequencies_hz.size * np.cos(2 * np.pi * frequencies_hz * time_s)
        weights += max(1 / count, learning_rate) * (values - weights)
    return weights


def sinusoidal_output(frequencies_hz: Floats, weights: Floats, time_s: float) -> float:
    return float(weights @ np.cos(2 * np.pi * frequencies_hz * time_s))


def reward_steps(
    period: float,
    draws: Iterator[float],
    until: int,
    reward_probability: float = 1.0,
    jitter: float = 0.0,
    probe_probability: float = 0.0,
    probe_periods: int = 3,
) -> list[int]:
    """When the task's rewards come, up to the step `until`. Each interval takes three draws."""
    steps: list[int] = []
    due = 0.0
    while True:
        is_probe = next(draws) < probe_probability
        pays = next(draws) < reward_probability and not is_probe
        due += period * (probe_periods if is_probe else 1)
        step = math.floor(due + period * jitter * (2 * next(draws) - 1) + 0.5)
        if step > until:
            return steps
        if pays:
            steps.append(step)
