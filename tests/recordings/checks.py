import numpy as np


def assert_same(found, expected):
    np.testing.assert_allclose(found.times_s, expected.times_s, atol=2e-6)
    np.testing.assert_allclose(found.angles_rad, expected.angles_rad, atol=1e-5)
    np.testing.assert_allclose(found.ranges_m, expected.ranges_m, rtol=1e-6)
