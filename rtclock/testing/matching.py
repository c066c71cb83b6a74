"""Scan matching and the odometer, beside their references and the true poses."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from hypothesis import strategies as st
from msgspec.structs import replace
from numpy.typing import NDArray

from rtclock.perception.matching.search import PATCH, add_patches
from rtclock.perception.model import Search
from rtclock.perception.odometer.evidence import diagonalise
from rtclock.perception.odometer.odometer import Odometer
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.primitives.jit import kernel
from rtclock.reference import odometer as reference
from rtclock.testing.properties import SEEDS, assert_close, for_all
from rtclock.testing.rooms import ANGLES_RAD, ROOM, model, scan, spoil


def match(
    earlier_m: NDArray[Any], later_m: NDArray[Any], reach_m: float = 1.5, turn_rad: float = np.pi
) -> tuple[tuple[float, float, float], float]:
    fitted = model()
    searching = replace(fitted.settings, search=Search(reach_m, turn_rad))
    timer = IntervalTimer(dataclasses.replace(fitted, settings=searching))
    timer.measure([earlier_m, later_m])
    move = timer.scratch["scene"]["moves"][0]
    return (move["x_m"], move["y_m"], move["turn_rad"]), move["quality"]


@for_all(st.floats(-1.3, 1.3), st.floats(-1.3, 1.3), st.floats(-3, 3))
def any_move_within_reach_is_found_without_a_first_guess(
    x_m: float, y_m: float, turn_rad: float
) -> None:
    pose, quality = match(scan(ROOM, (0, 0, 0)), scan(ROOM, (x_m, y_m, turn_rad)))
    assert_close(pose, (x_m, y_m, turn_rad), within=0.01)
    assert quality > 0.7


@for_all(
    st.floats(-0.6, 0.6),
    st.floats(-0.6, 0.6),
    st.floats(-0.5, 0.5),
    st.integers(0, 99),
    examples=10,
)
def noisy_matches_agree_with_the_reference(
    x_m: float, y_m: float, turn_rad: float, seed: int
) -> None:
    rng = np.random.default_rng(seed)
    pair_m = np.array([scan(ROOM, (0, 0, 0)), scan(ROOM, (x_m, y_m, turn_rad))])
    pair_m += rng.normal(0, 0.01, pair_m.shape)
    pair_m[rng.random(pair_m.shape) < 0.2] = np.inf
    expected = reference.match(pair_m[0], pair_m[1], model().angles_rad, 0.7, 0.6)
    assert_close(match(*pair_m)[0], expected, within=0.02)


@kernel
def _add_patches(total: NDArray[Any], grid: NDArray[Any], corners: NDArray[Any]) -> None:
    add_patches(total, grid, corners)


@for_all(
    st.lists(st.tuples(st.integers(0, 18), st.integers(0, 38)), max_size=70), st.integers(0, 99)
)
def patches_add_up_as_slices_do(corners: list[Any], seed: int) -> None:
    grid = np.random.default_rng(seed).integers(0, 5, (50, 70), np.uint8)
    expected = np.ones((PATCH, PATCH), np.uint8)
    for row, column in corners:
        expected += grid[row : row + PATCH, column : column + PATCH]
    flat = np.array([row * 70 + column for row, column in corners], np.int64)
    total = np.ones(PATCH**2, np.uint8)
    _add_patches(total, grid, flat)
    assert (total == expected.ravel()).all()


def follow(ranges_m: Iterable[Any], angles_rad: NDArray[Any] = ANGLES_RAD) -> Odometer:
    odometer = Odometer(angles_rad)
    for scan_m in ranges_m:
        odometer.update(scan_m)
    return odometer


@for_all(SEEDS, examples=4)
def the_odometer_agrees_with_the_reference(seed: int) -> None:
    rng, odometer = np.random.default_rng(seed), Odometer(ANGLES_RAD)
    path = rng.uniform(-0.2, 0.2, (6, 3)).cumsum(axis=0)
    ranges_m = np.array([scan(ROOM, pose) for pose in path]) + rng.normal(0, 0.005, (6, 360))
    ranges_m[rng.random(ranges_m.shape) < 0.1] = np.inf
    for scan_m, pose in zip(ranges_m, reference.poses(ranges_m, ANGLES_RAD, 0.3, 0.2), strict=True):
        before = odometer.pose
        odometer.update(scan_m)
        assert_close(odometer.pose, pose, within=0.02)
        assert_close(odometer.motion, reference.steady_motion(before, odometer.pose))


@for_all(st.floats(-0.9, 0.9), st.floats(-0.9, 0.9), st.floats(-1.1, 1.1))
def a_sudden_move_is_found(x_m: float, y_m: float, turn_rad: float) -> None:
    odometer = follow([scan(ROOM, (0, 0, 0))] * 30 + [scan(ROOM, (x_m, y_m, turn_rad))])
    assert_close(odometer.pose, (x_m, y_m, turn_rad), within=0.02)


@for_all(SEEDS)
def the_axes_of_the_grip_are_its_eigenvectors(seed: int) -> None:
    rng = np.random.default_rng(seed)
    half, axes = rng.normal(size=(3, 3)) * rng.choice([0, 1, 30], (3, 3)), np.empty((3, 3))
    diagonal = half + half.T
    diagonalise(diagonal, axes)
    assert_close(axes.T @ np.diag(np.diag(diagonal)) @ axes, half + half.T, within=1e-3)


@for_all(SEEDS, st.sampled_from([1, 2, 7, 360, 385, 8192]), st.floats(0, 1))
def any_ranges_give_a_finite_pose(seed: int, beams: int, odd_share: float) -> None:
    rng = np.random.default_rng(seed)
    odometer = Odometer(np.linspace(0, rng.uniform(0, 7), beams))
    for _ in range(8):
        ranges_m = rng.lognormal(rng.uniform(-3, 5), rng.choice([0.001, 0.1, 2]), beams)
        spoil(ranges_m, odd_share, rng)
        for _ in range(rng.integers(1, 3)):
            odometer.update(ranges_m, scans_elapsed=rng.choice([0.01, 1, 1, 3, 1e9]))
            assert np.isfinite([odometer.pose, odometer.motion, odometer.motion_variance]).all()
            assert min(odometer.motion_variance) > 0
            assert 0 <= odometer.quality <= 1
