"""A driver says in which order it measured a scan's beams."""

import math

import numpy as np
import pytest

from firmware_bridge import decoder
from firmware_bridge.lidar.models import FORMATS
from firmware_bridge.lidar.station import Station
from rtclock.testing.lidar import stream


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("mounting", [{}, {"yaw_rad": 2.0}, {"upside_down": True, "yaw_rad": 1.0}])
def test_the_spin_dates_each_point_within_its_turn(name, mounting):
    first_rad, clockwise = Station(decoder(name, **mounting), 360).feed.spin
    decoding = decoder(name, **mounting)
    points = decoding.feed(stream(name))
    turn = slice(*np.flatnonzero(points.begins_turn)[:2])
    turned = (points.angles_rad[turn] - first_rad) * (-1 if clockwise else 1) % math.tau / math.tau
    late = turned - points.times_s[turn] / decoding.block["turn_s"]
    assert np.mean(np.abs(late - np.median(late)) < 0.03) > 0.96
