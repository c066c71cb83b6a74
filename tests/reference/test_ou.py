import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal

from rtclock.reference import ou

Y = np.random.default_rng(0).normal(size=(3, 4))


def test_it_is_the_gaussian_of_equation_4():
    a = np.exp(-0.65 * 2.0 / 2)
    kernel = [[1.01, a, a * a], [a, 1.01, a], [a * a, a, 1.01]]
    expected = multivariate_normal(cov=kernel).logpdf(Y.T).sum()
    assert ou.log_likelihood(Y, 0.65, 0.1, [2.0]) == pytest.approx([expected], rel=1e-12)


def test_the_gradient_is_the_slope_of_the_density():
    times_s = [0, 0.3, 1]
    slope = approx_fprime([0.65, 0.04], lambda at: ou.log_density(Y, times_s, at[0], at[1] ** 0.5))
    assert ou.gradient(Y, times_s, 0.65, 0.2) == pytest.approx(slope, rel=1e-5)
