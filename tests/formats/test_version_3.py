"""A log as format 3 wrote it, in the scene of test_version_2.py. Never write it again: migrate."""

from pathlib import Path

import pytest

import rtclock
from rtclock.runtime.log.history import read_history

LOG = Path(__file__).parent / "version_3" / "run.mcap"


def test_a_log_gives_its_law_its_zone_and_its_scans():
    history = read_history(LOG)
    assert history.series["/rtclock/state/openings"][-1, 1] == 3
    assert history.zones["door"][2:, 0] == pytest.approx([2.1, 6.1, 8.1, 12.1])
    assert len(rtclock.read_recording(LOG)) == 140
