import numpy as np
import pytest

from rtclock import FixedIntervalTask, InputError
from rtclock.models.periodic.fixed_interval_task import interval_advance, interval_collect

pytestmark = pytest.mark.bounds


def test_an_enormous_jump_keeps_the_phase_and_the_count():
    world = FixedIntervalTask(3, 0).build(0.001, 0)
    interval_advance(world.bytes, 3000 * 10**11 - 1)
    assert not interval_collect(world.bytes)
    interval_advance(world.bytes, 1)
    assert interval_collect(world.bytes)
    assert world["offered"] == 10**11


@pytest.mark.parametrize(
    "bad",
    [
        {"period_s": 0},
        {"period_s": 1e-4},
        {"hold_s": np.nan},
        {"jitter": 0.5},
        {"probe_periods": 0},
    ],
)
def test_an_impossible_task_is_refused_by_name(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        FixedIntervalTask(**bad).build(0.001, 0)
