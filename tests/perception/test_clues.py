import pytest

from rtclock.perception.timer.clues import Clue
from rtclock.testing.timers import describe, usual_gait
from tests.perception import scenes

pytestmark = scenes.BOUNDS_CHECKED


@pytest.mark.parametrize(
    ("move", "steps", "clue"),
    [
        ((0.01, 0, 0, 0.9), 0, Clue.MOTION),  # Too little in one gap, but enough in four.
        ((0, 0, 0.01, 0.9), 2, Clue.MOTION),
        ((0.01, 0, 0, 0.5), 0, Clue.NONE),  # As much, from a noisy sensor.
        ((0, 0, 0, 0.9), 2, Clue.MOVERS),
        ((1, 0, 0, 0.1), 2, Clue.OU),
    ],
)
def test_the_clue_follows_what_was_seen(move, steps, clue):
    assert describe(usual_gait(), [(0.25, *move)] * 4, steps)[0] == clue
