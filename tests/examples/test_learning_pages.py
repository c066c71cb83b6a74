"""Runs the code of docs/doors.md, forecast.md and cue-agent.md as it is written.

The commands of doors.md are run in tests/building and tests/ros, which make bags and nodes.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from rtclock import DoorMap, Schedule
from rtclock.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a page's blocks in order, and gives the names that they made."""
    monkeypatch.chdir(tmp_path)

    def follow(page):
        names = {}
        for kind, code in re.findall(
            r"(?s)```(python|console)\n(.*?)```", (DOCS / page).read_text()
        ):
            if kind == "python":
                exec(code, names)
                continue
            command, shown = code.split("\n", 1)
            with pytest.raises(SystemExit) as stop:
                main(shlex.split(command)[2:])
            assert not stop.value.code
            assert to_the_day(capsys.readouterr().out) == to_the_day(shown)
        return names

    return follow


def to_the_day(printed):
    """Without the digits that another processor's rounding may change."""
    return re.sub(r"T\d\d:\d\d:\d\d|(?<=0\.\d)\d", "", printed)


def test_the_doors_page_finds_the_door_and_goes_round_it_when_it_will_be_shut(follow):
    names = follow("doors.md")
    (door,) = DoorMap.load("doors.npz").values()
    assert door.schedule.periods == pytest.approx([40], rel=0.01)
    assert names["in_time"].waypoints == ["dock", "lab"]
    assert names["too_late"].waypoints == ["dock", "gap", "lab"]


def test_the_forecast_page_foresees_the_shop_and_the_door(follow):
    names = follow("forecast.md")
    assert names["shop"].next_opening(names["friday"]).time_s.strftime("%a") == "Mon"
    assert Schedule.load("door.npz").expected_wait(410) == pytest.approx(10, abs=1)
    assert Path("shop.png").exists()


def test_the_cue_agents_page_learns_to_scale_the_interval(follow):
    names = follow("cue-agent.md")
    assert np.mean(names["paid"][100:]) > 0.9
    assert any(window.scales for window in names["agent"].windows)
