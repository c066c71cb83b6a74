import numpy as np
import pytest

from rtclock.cadence import Cadence


def followed(stamps_s):
    cadence = Cadence()
    return np.array([(cadence.note(gap_s), cadence.period) for gap_s in np.diff(stamps_s)]).T


@pytest.mark.parametrize(
    "late_s",
    [[0], [0, 0, 0, 0.099], [0.3, 0.2, 0.1, 0], [0, 0.04, 0.01, 0.03, 0]],
    ids=["even", "every fourth", "bursts", "jitter"],
)
def test_late_scans_are_not_taken_for_lost_ones(late_s):
    periods, period_s = followed(0.1 * np.arange(200) + np.resize(late_s, 200))
    assert (periods[40:] == 1).all()
    assert period_s[40:] == pytest.approx(0.1, rel=0.02)


def test_lost_scans_and_a_pause_are_counted_and_leave_the_period_alone():
    numbers = np.flatnonzero(np.random.default_rng(0).random(300) > 0.25)
    numbers[150:] += 500
    periods, period_s = followed(0.1 * numbers)
    assert (periods[20:] == np.diff(numbers)[20:]).all()
    assert period_s[20:] == pytest.approx(0.1)


def test_a_new_rate_is_followed():
    assert followed(np.cumsum([0.1] * 50 + [0.18] * 40))[1][-1] == pytest.approx(0.18)
