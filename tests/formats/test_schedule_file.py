"""Files as they were written: schedules of formats 1 and 2, and a period learner of format 2."""

from datetime import datetime
from pathlib import Path

import pytest

from rtclock import PeriodLearner, Schedule

FILES = Path(__file__).parent


def test_a_saved_schedule_knows_its_door():
    """It watched, until 1,010 s, a door that is open for the first 4 s of every 20."""
    schedule = Schedule.load(FILES / "version_1" / "schedule.npz")
    assert schedule.periods == pytest.approx([20], rel=0.001)
    assert schedule.probability([1015, 1022, 1402]) == pytest.approx([0, 1, 1], abs=0.05)


def test_a_period_learner_saved_while_resuming_still_looks_for_the_phase():
    learner = PeriodLearner.load(FILES / "version_2" / "period_learner.npz")
    assert learner.period == 30
    assert all(learner.step() for _ in range(60))


def test_a_saved_schedule_knows_its_shop():
    """For three weeks it watched a shop that is open from 09:00 to 17:00 UTC."""
    schedule = Schedule.load(FILES / "version_1" / "daily_schedule.npz")
    midnight_s = 1767225600 + 21 * 86400
    assert schedule.periods == pytest.approx([86400])
    hours = [midnight_s + hour * 3600 for hour in (3, 12, 20)]
    assert schedule.probability(hours) == pytest.approx([0, 1, 0], abs=0.05)


def test_a_schedule_of_format_2_keeps_its_time_zone():
    """For three weeks of January it watched a shop in Berlin that is open from 09:00 to 17:00."""
    schedule = Schedule.load(FILES / "version_2" / "schedule.npz")
    summer = [datetime(2026, 7, 1, hour, 30) for hour in (8, 9, 16, 17)]
    assert schedule.timezone == "Europe/Berlin"
    assert schedule.probability(summer) == pytest.approx([0, 1, 1, 0], abs=0.05)
