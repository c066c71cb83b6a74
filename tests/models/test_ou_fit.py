import numpy as np
import pytest
from scipy.optimize import minimize

from rtclock import InputError, fit_ou, sample_ou
from rtclock.reference.ou import log_density

STEP_S = 0.1


def draw(count, channels, decay_per_s=0.65, noise=0.1, seed=0):
    return sample_ou(np.arange(count) * STEP_S, channels, decay_per_s, noise, seed)


@pytest.mark.parametrize(("decay_per_s", "noise"), [(0.65, 0.1), (0.02, 0.45), (5, 0.5), (1, 2)])
def test_it_recovers_the_parameters(decay_per_s, noise):
    fit = fit_ou(draw(2000, 200, decay_per_s, noise), STEP_S)
    assert fit == pytest.approx((decay_per_s, noise), rel=0.05)


@pytest.mark.parametrize(
    "stretches",
    [
        [draw(60, 4)],
        [draw(60, 1, noise=0)],
        [draw(60, 3, 50, 0.3)],
        [draw(40, 3, 0.001, 1)],
        [draw(40, 2), draw(1, 5, seed=1), draw(25, 3, seed=2)],
        [draw(50, 3) * 30],
        [draw(50, 3) / 100 + 2],
    ],
)
def test_a_search_of_the_dense_likelihood_finds_nothing_better(stretches):
    def loss(decay_per_s, noise):
        return -sum(
            log_density(y, np.arange(len(y)) * STEP_S, decay_per_s, noise) for y in stretches
        )

    grid = [(a, b) for a in range(-12, 6, 2) for b in range(-7, 5)]
    start = min(grid, key=lambda point: loss(*np.exp(point)))
    best = minimize(lambda point: loss(*np.exp(point)), start, method="Nelder-Mead")
    assert loss(*fit_ou(stretches, STEP_S)) < best.fun + 1e-3


def test_every_spelling_of_the_samples_gives_one_answer():
    y = draw(50, 4).astype(np.float32)
    frozen = np.frombuffer(y.astype(float).tobytes()).reshape(y.shape)
    for samples in y.tolist(), [y, y[:0]], y[None], np.asfortranarray(y), frozen:
        assert fit_ou(samples, STEP_S) == fit_ou(y, STEP_S)


@pytest.mark.parametrize(
    ("samples", "step_s", "message"),
    [
        (draw(9, 2), 0, "step_s"),
        (np.arange(9.0), 1, r"samples\[:, None\]"),
        ([], 1, "shape"),
        (draw(1, 9), 1, "at least 2 samples"),
        ([draw(9, 2), [[np.nan]]], 1, "finite"),
        (draw(9, 2) * 1e200, 1, "standardise"),
        (np.ones((9, 2)), 1, "never change"),
        ([[1, 2], [3]], 1, "real numbers"),
    ],
)
def test_bad_input_is_explained(samples, step_s, message):
    with pytest.raises(InputError, match=message):
        fit_ou(samples, step_s)
