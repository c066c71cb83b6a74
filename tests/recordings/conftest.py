import math

import pytest

from rtclock import Recording, SimulatedRobot


def _scans(**settings):
    recording = SimulatedRobot(2, **settings).record(3)
    times_s = recording.times_s - recording.times_s[0]
    return Recording(times_s, recording.ranges_m.round(3), recording.angles_rad)


@pytest.fixture(scope="session")
def spinning():
    """Thirty scans of 360 beams, in whole millimetres."""
    return _scans()


@pytest.fixture(scope="session")
def sick():
    return _scans(beams=181, field_of_view_rad=math.pi)
