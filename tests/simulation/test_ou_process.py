import numpy as np
import pytest

from rtclock import InputError, sample_ou
from rtclock.reference.ou import covariance


def test_uneven_times_have_the_papers_covariance():
    times_s = [0, 0.1, 0.15, 1.0, 4.0]
    y = sample_ou(times_s, 200_000, 0.65, 0.45, seed=1)
    assert y @ y.T / y.shape[1] == pytest.approx(covariance(times_s, 0.65, 0.45), abs=0.012)


def test_the_seed_decides_the_draw():
    first, again, other = (sample_ou([0, 1], 3, 1, 0.1, seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.parametrize("times_s", [[1, 0], [0, np.nan], [[0, 1]], 3.0])
def test_bad_times_are_refused(times_s):
    with pytest.raises(InputError, match="times_s"):
        sample_ou(times_s, 3, 1, 0.1)
