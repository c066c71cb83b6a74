"""The first guesses of an interval's length: from the sensor's motion, and from passers-by."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial.distance import cdist

Floats = NDArray[np.float64]
_FLOOR_S = 0.01


def motion_seconds(
    poses: ArrayLike,
    shares: ArrayLike,
    speed_m_s: float,
    turn_rad_s: float,
    norm: float,
    pivot_m: complex,
) -> Floats:
    """For each gap's (x, y, turn), the interval's length at the usual pace."""
    x_m, y_m, turn_rad = np.asarray(poses, float).T
    chord_m = np.abs(x_m + 1j * y_m + pivot_m * (np.exp(1j * turn_rad) - 1))
    arc_m = chord_m * (1 + turn_rad**2 / 24)  # The first terms of (turn / 2) / sin(turn / 2).
    parts_s = np.array([arc_m / speed_m_s, np.abs(turn_rad) / turn_rad_s]) / shares + _FLOOR_S
    return np.linalg.norm(parts_s, norm, axis=0)


def motion_guess(seconds: Floats, weights: Floats, power: float) -> tuple[float, float]:
    """The log of the gaps' power mean, and their coefficient of variation."""
    mean_s = np.average(seconds, weights=weights)
    deviation_s = np.sqrt(np.average((seconds - mean_s) ** 2, weights=weights))
    return np.log(np.average(seconds**power, weights=weights)) / power, deviation_s / mean_s


def mover_steps_m(
    ranges_m: ArrayLike, angles_rad: ArrayLike, stands_out_m: float = 0.25, body_m: float = 0.35
) -> Floats:
    """How far each mover is from the nearest one of the sample before, in a closed room."""
    ranges, directions = np.asarray(ranges_m, float), np.exp(1j * np.asarray(angles_rad))
    steps_m: list[float] = []
    before = np.empty((0, 2))
    for sample in ranges:
        in_front = (sample * directions)[sample < ranges.max(axis=0) - stands_out_m]
        points = np.column_stack([in_front.real, in_front.imag])
        groups = fclusterdata(points, body_m, "distance") if len(points) > 1 else np.empty(0)
        now = np.array([points[groups == group].mean(axis=0) for group in np.unique(groups)])
        if len(now) and len(before):
            steps_m.extend(cdist(now, before).min(axis=1))
        before = now
    return np.array(steps_m)
