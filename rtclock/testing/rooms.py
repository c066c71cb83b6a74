"""Simulated recordings and their models, made once for all the checks of perception."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.model import TimeModel
from rtclock.scans import Recording
from rtclock.simulation.robot import SimulatedRobot

ANGLES_RAD = np.radians(np.arange(360))
ODD_RANGES = [np.inf, -np.inf, np.nan, 0.0, -1.0, 1e-30, 0.03, 999.0, 1e30]


@cache
def drive(seed: int = 1, duration_s: float = 60.0, **settings: Any) -> Recording:
    return SimulatedRobot(seed, **settings).record(duration_s)


@cache
def model(method: Any = "motion", samples: int | None = None, **settings: Any) -> TimeModel:
    return calibrate(drive(**settings), method=method, samples=samples)


def spoil(
    ranges_m: NDArray[Any], share: float, rng: np.random.Generator, odd_m: Any = ODD_RANGES
) -> NDArray[Any]:
    """Put odd readings in place of this share of the ranges."""
    chosen = rng.random(ranges_m.shape) < share
    ranges_m[chosen] = rng.choice(odd_m, chosen.sum())
    return ranges_m


def walls(*corners: Any) -> list[tuple[float, ...]]:
    return [(*a, *b) for a, b in zip(corners, corners[1:] + corners[:1], strict=True)]


ROOM = walls((-4, -3), (5, -3), (5, 1), (3, 1), (2.5, 4), (-3, 3)) + walls(
    (-3, -1), (-2.4, -1), (-3, 0)
)


def scan(plan: Any, pose: Any) -> NDArray[Any]:
    return SimulatedRobot(walls=plan, start=pose, people=0).cast(ANGLES_RAD)
