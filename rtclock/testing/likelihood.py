"""The OU likelihood and its fit, beside dense algebra."""

from typing import Any

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray
from scipy.linalg import cholesky

from rtclock.models.ou.fit import ou_deviance
from rtclock.models.ou.likelihood import OULikelihood
from rtclock.reference import ou as reference
from rtclock.testing.properties import SEEDS, for_all

PROMISE = 1e-7


def powers(low: float, high: float) -> st.SearchStrategy[float]:
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


noises = st.sampled_from([0.0, 0.1, 1.0]) | powers(-6, 4)


@st.composite
def signals(draw: st.DrawFn, most_samples: int) -> NDArray[Any]:
    count, channels = draw(st.integers(2, most_samples)), draw(st.sampled_from([1, 2, 7, 37]))
    random = np.random.default_rng(draw(SEEDS))
    steps, white = np.arange(count)[:, None], random.normal(size=(count, channels))
    shapes = [
        white,
        white.cumsum(axis=0),
        white[0] + 0 * steps,
        white[0] * steps,
        white[0] * (-1) ** steps,
        white * (steps == random.integers(count)),
        np.cos(random.uniform(0, np.pi) * steps + white[0]),
        0 * white,
    ]
    return shapes[draw(st.integers(0, len(shapes) - 1))] * draw(st.just(1.0) | powers(-6, 9))


def assert_matches(found: Any, expected: Any, size: float) -> None:
    assert (abs(found - expected) <= PROMISE * np.maximum(abs(expected), size)).all()


def assert_matches_cholesky(ou: OULikelihood, y: NDArray[Any]) -> None:
    expected = reference.log_likelihood(y, ou.decay_per_s, ou.noise, ou.taus_s)
    assert_matches(ou.log_likelihood(), expected, y.size)


@for_all(
    signals(16), noises, powers(-2, 2), powers(-4, 2), st.floats(0, 6), st.data(), examples=150
)
def it_matches_dense_cholesky_after_every_step(
    y: NDArray[Any], noise: float, decay: float, least: float, decades: float, data: st.DataObject
) -> None:
    taus_s = np.geomspace(least, least * 10**decades, data.draw(st.integers(1, 9))) / decay
    most = data.draw(st.sampled_from([len(y), 1024, 100_000]))
    ou = OULikelihood(y.shape[1], decay, noise, taus_s[::-1], most)
    restart, start = data.draw(st.integers(0, len(y))), 0
    for index, row in enumerate(y):
        if index == restart:
            ou.reset()
            start = index
        ou.update(row)
        if index > start:
            assert_matches_cholesky(ou, y[start : index + 1])


@for_all(
    noises,
    powers(-3, 1),
    st.floats(0, 6),
    st.integers(2, 24),
    st.sampled_from([0, 1000]),
    examples=25,
)
def no_data_at_all_could_break_the_promise(
    noise: float, least: float, decades: float, count: int, spare: int
) -> None:
    """One channel's quadratic form is a matrix, so an eigenvalue gives the worst relative error."""
    taus_s = np.geomspace(least, least * 10**decades, 12)
    ou = OULikelihood(1, 1.0, noise, taus_s, count + spare)
    scale = 1e12  # Leaves the determinant nothing to add.

    def quadratic(y: NDArray[Any]) -> NDArray[Any]:
        ou.reset()
        ou.extend(scale * y[:, None])
        return -2 * ou.log_likelihood() / scale**2

    for index, tau_s in enumerate(taus_s):
        basis = cholesky(reference.covariance(np.linspace(0, tau_s, count), 1.0, noise))
        form = [[quadratic(a + b)[index] - quadratic(a - b)[index] for a in basis] for b in basis]
        assert abs(np.linalg.eigvalsh(np.array(form) / 4) - 1).max() < PROMISE


@for_all(signals(80), powers(-3, 1), st.just(0.0) | powers(-3, 2))
def the_fits_objective_and_gradient_match_dense_algebra(
    y: NDArray[Any], decay: float, noise: float
) -> None:
    times_s = np.arange(len(y))
    deviance, *slopes = ou_deviance(y, decay, noise**2, np.empty((3, y.shape[1])))
    expected = reference.log_density(y, times_s, decay, noise)
    assert_matches(-(deviance + y.size * np.log(2 * np.pi)) / 2, expected, y.size)
    scales = np.array([decay, decay + noise**2])
    gradient = reference.gradient(y, times_s, decay, noise) * scales
    assert_matches(-np.array(slopes) * scales / 2, gradient, max(abs(expected), y.size))
