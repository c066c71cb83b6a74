import pytest

from rtclock.perception.timer.cues import Cue
from rtclock.testing.timers import describe, usual_gait
from tests.perception import scenes

pytestmark = scenes.BOUNDS_CHECKED


@pytest.mark.parametrize(
    ("move", "steps", "cue"),
    [
        ((0.01, 0, 0, 0.9), 0, Cue.MOTION),  # Too little in one gap, but enough in four.
        ((0, 0, 0.01, 0.9), 2, Cue.MOTION),
        ((0.01, 0, 0, 0.5), 0, Cue.NONE),  # As much, from a noisy sensor.
        ((0, 0, 0, 0.9), 2, Cue.MOVERS),
        ((1, 0, 0, 0.1), 2, Cue.OU),
    ],
)
def test_the_cue_follows_what_was_seen(move, steps, cue):
    assert describe(usual_gait(), [(0.25, *move)] * 4, steps)[0] == cue
