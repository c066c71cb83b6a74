"""A door map of format 1, as it was written."""

from pathlib import Path

import pytest

from rtclock import DoorMap
from tests.building.scenes import patrol


def test_a_saved_map_knows_its_doors_and_its_floor():
    """Until 400 s it drove through a door that is open for the first 15 s of every 40."""
    doors = DoorMap.load(Path(__file__).parent / "version_1" / "door_map.npz")
    assert (list(doors), doors.timezone) == (["store", "lab"], "Europe/Berlin")
    assert (doors["store"].ends, doors["lab"].found) == (((20, 0), (21, 0)), True)
    assert doors["lab"].schedule.probability([447, 467]) == pytest.approx([1, 0], abs=0.1)
    assert (doors.floor_plan()[0] > 0).sum() > 200
    assert list(patrol(doors, 480, 600)) == ["store", "lab"]
