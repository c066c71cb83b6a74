import numpy as np
import pytest

from rtclock import OULikelihood, sample_ou
from rtclock.models.ou import likelihood_kernel as kernels
from rtclock.models.ou import nodes
from rtclock.models.ou.filters import NARROW, WIDE
from rtclock.models.ou.fit import ou_deviance
from rtclock.testing.likelihood import assert_matches, assert_matches_cholesky

pytestmark = pytest.mark.bounds


@pytest.mark.parametrize("noise", [0.0, 0.1, 0.45, 30.0])
def test_a_full_interval_with_a_long_quiet_run_matches(noise):
    y = sample_ou(np.arange(1024) * 0.01, 3, 0.65, noise, seed=1)
    y[200:] = y[200]
    ou = OULikelihood(3, 0.65, noise, np.geomspace(1e-3, 1e3, 5))
    ou.extend(y)
    assert_matches_cholesky(ou, y)


@pytest.mark.parametrize("lanes", [NARROW, WIDE])
def test_groups_of_either_width_work_on_any_processor(lanes, monkeypatch):
    monkeypatch.setattr(nodes, "fastest_lanes", lambda: lanes)
    y = sample_ou(np.arange(15) * 0.1, 11, 0.65, 0.1, seed=1)
    ou = OULikelihood(11, 0.65, 0.1, np.geomspace(0.1, 10, 5))
    assert ou.block["filters"].shape[2] == lanes
    ou.extend(y)
    assert_matches_cholesky(ou, y)


@pytest.mark.parametrize("noise", [0.0, 0.1, 30.0])
def test_a_million_samples_match_an_exact_filter(noise):
    count = 1_000_000
    y = np.cos(np.linspace(0, 50, count))[:, None] + np.random.default_rng(1).normal(
        0, noise, (count, 1)
    )
    ou = OULikelihood(1, 1.0, noise, np.geomspace(1e-1, 1e5, 5), max_samples=10**9)
    ou.extend(y)
    deviances = [ou_deviance(y, x, noise**2, np.empty((3, 1)))[0] for x in ou.taus_s / (count - 1)]
    assert_matches(
        ou.log_likelihood(), -(np.array(deviances) + count * np.log(2 * np.pi)) / 2, count
    )


@pytest.mark.parametrize("level", [0.0, 1e-310, 3.0])
def test_quiet_channels_leave_no_subnormal_state(level):
    y = np.full((20_000, 5), level)
    y[:3] = np.random.default_rng(0).normal(size=(3, 5))
    ou = OULikelihood(5, 0.65, 0.1, [0.1, 10], max_samples=len(y))
    ou.extend(y)
    for name in "smoothed", "filters", "change":
        values = abs(ou.block[name])
        assert not ((values > 0) & (values < np.finfo(float).tiny)).any()


def test_compiled_callers_get_a_flat_result_under_two_samples():
    ou, out = OULikelihood(2, 1.0, 0.1, [1, 2]), np.ones(2)
    ou.update([1, 2])
    assert kernels.ou_log_likelihood(ou.block.bytes, out) == kernels.TOO_FEW
    assert not out.any()
    assert kernels.ou_log_likelihood(ou.block.bytes, np.ones(3)) == kernels.WRONG_SIZE
