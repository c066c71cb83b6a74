"""The memory behind free space, given an odometer's word. tests/engine has its effect on a law."""

import ctypes
import math
from types import SimpleNamespace

import numpy as np
import pytest

from rtclock import Body
from rtclock.perception.body import body_record, is_inside, place_outline
from rtclock.perception.recall import VANISHED, build_recall, recall
from rtclock.primitives.jit import entry_point
from rtclock.scans import full_circle

pytestmark = pytest.mark.bounds
AHEAD = 0  # The bin.
NOTHING = np.full(360, math.inf)


def arc(from_deg, to_deg, range_m):
    degrees = (np.arange(360) + 180) % 360 - 180
    return np.where((from_deg <= degrees) & (degrees <= to_deg), range_m, math.inf)


class Memory:
    def __init__(self, beams=360):
        self.block = build_recall(full_circle(beams))
        self._recall = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(entry_point(recall))

    def show(self, ranges_m, scans=1, x_m=0.0, quality=0.9):
        block = self.block
        block["scan_m"], block["odometer_x_m"], block["quality"] = ranges_m, x_m, quality
        for _ in range(scans):
            assert self._recall(block.address)
        return block["verdicts"].copy()


@pytest.mark.parametrize(("quality", "verdict"), [(0.9, 0), (0.1, VANISHED)])
def test_only_an_odometer_that_is_sure_carries_the_robot_away_from_what_vanished(quality, verdict):
    memory = Memory()
    memory.show(arc(-20, 20, 1.0), 5)
    assert memory.show(NOTHING)[AHEAD] == VANISHED
    for x_m in np.arange(0, -3, -0.1):
        verdicts = memory.show(NOTHING, x_m=x_m, quality=quality)
    assert verdicts[AHEAD] == verdict


def test_an_odometer_that_jumps_does_not_take_the_robot_into_what_came_too_near():
    memory = Memory()
    memory.show(arc(-4, 4, 0.3), 5)
    assert memory.show(NOTHING)[AHEAD] in (29, 30)  # Centimetres.
    for x_m in (0.05, 0.1):
        assert memory.show(NOTHING, x_m=x_m)[AHEAD] in (29, 30)


@pytest.mark.parametrize(("beside_m", "verdict"), [(1.2, 0), (0.5, VANISHED)])
def test_what_is_gone_has_stepped_aside_only_if_it_is_no_nearer(beside_m, verdict):
    memory = Memory()
    memory.show(arc(-12, 12, 1.0), 5)
    assert memory.show(arc(14, 38, beside_m))[AHEAD] == verdict


def test_what_the_first_scan_saw_is_missed_in_the_second():
    memory = Memory()
    memory.show(arc(-20, 20, 1.0))
    assert memory.show(NOTHING)[AHEAD] == VANISHED


def test_a_coarse_sensor_misses_what_vanishes_too():
    memory = Memory(beams=45)
    memory.show(arc(-20, 20, 1.0)[::8], 5)
    assert memory.show(NOTHING[::8])[AHEAD] == VANISHED


def test_a_body_ends_at_each_of_its_four_sides():
    outline = SimpleNamespace()
    place_outline(outline, body_record(Body(0.2, 0.4, 0.6)).view(np.recarray), 0.1, 0.05)
    for x_m, y_m in ((0.2, 0), (-0.4, 0), (0, 0.3), (0, -0.3)):  # From the robot's centre.
        assert is_inside(outline, 0.95 * x_m - 0.1, 0.95 * y_m - 0.05)
        assert not is_inside(outline, 1.05 * x_m - 0.1, 1.05 * y_m - 0.05)
