"""Scan matching by brute force, and an odometer that has no keyframes and makes no guess."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import logm
from scipy.optimize import least_squares
from scipy.spatial import KDTree

Floats = NDArray[np.float64]
_SEARCH_POINTS = 40
_STEP_M, _STEP_RAD = 0.15, 0.05
_NOISE_M = 0.02


def match(
    earlier_m: ArrayLike, later_m: ArrayLike, angles_rad: ArrayLike, reach_m: float, turn_rad: float
) -> Floats:
    """The later scan's sensor (x, y, turn) in the earlier one's frame."""
    directions = np.exp(1j * np.asarray(angles_rad))
    a, b = (
        np.asarray(ranges)[np.isfinite(ranges)] * directions[np.isfinite(ranges)]
        for ranges in (earlier_m, later_m)
    )
    tree, along = KDTree(np.column_stack([a.real, a.imag])), np.gradient(a)

    def nearest(points: NDArray[np.complex128]) -> tuple[Floats, NDArray[np.int64]]:
        return tree.query(np.stack([points.real, points.imag], axis=-1))

    shifts, turns = (
        np.arange(-limit, limit + step, step)
        for limit, step in ((reach_m, _STEP_M), (turn_rad, _STEP_RAD))
    )
    poses = np.stack(np.meshgrid(shifts, shifts, turns), axis=-1).reshape(-1, 3)
    x, y, turn = poses.T[..., None]
    few = b[:: max(len(b) // _SEARCH_POINTS, 1)]
    costs = nearest(few * np.exp(1j * turn) + x + 1j * y)[0].clip(max=2 * _STEP_M).sum(axis=1)

    def off_surface_m(pose: Floats) -> Floats:
        moved = b * np.exp(1j * pose[2]) + pose[0] + 1j * pose[1]
        partner = nearest(moved)[1]
        return ((moved - a[partner]) * np.conj(along[partner]) / np.abs(along[partner])).imag

    start = poses[costs.argmin()].round(9)  # Steps are scaled to the start, so 1e-17 would stall.
    return least_squares(off_surface_m, start, loss="cauchy", f_scale=_NOISE_M).x


def _matrix(pose: ArrayLike) -> Floats:
    x, y, turn = np.asarray(pose, float)
    return np.array([[np.cos(turn), -np.sin(turn), x], [np.sin(turn), np.cos(turn), y], [0, 0, 1]])


def poses(ranges_m: ArrayLike, angles_rad: ArrayLike, reach_m: float, turn_rad: float) -> Floats:
    """The sensor's (x, y, heading) at each scan, in the frame of the first."""
    frames = [np.eye(3)]
    for earlier_m, later_m in pairwise(np.asarray(ranges_m)):
        step = match(earlier_m, later_m, angles_rad, reach_m, turn_rad)
        frames.append(frames[-1] @ _matrix(step))
    return np.array([(f[0, 2], f[1, 2], np.arctan2(f[1, 0], f[0, 0])) for f in frames])


def steady_motion(before: ArrayLike, after: ArrayLike) -> Floats:
    """The (x, y, turn) in the sensor's own frame that, kept up, leads from one pose to another."""
    twist = logm(np.linalg.solve(_matrix(before), _matrix(after))).real
    return np.array([twist[0, 2], twist[1, 2], twist[1, 0]])
