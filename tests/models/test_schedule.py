"""Schedule as a user meets it."""

import numpy as np
import pytest

from rtclock import InputError, Schedule
from rtclock.models.learner import read_knowledge
from tools.schedule_trials import make_trial, robot_waits, run_trial

HOUR_S, DAY_S, WEEK_S = 3600, 86_400, 604_800
NOW_S = 1_800_000_000.0


def fed(times_s, is_open, schedule=None):
    schedule = schedule or Schedule()
    schedule.observe(times_s, is_open(times_s))
    return schedule


def door(times_s):
    return times_s % 20 < 4


def office(times_s):
    return (times_s % WEEK_S < 5 * DAY_S) & (np.abs(times_s % DAY_S - 13 * HOUR_S) < 4 * HOUR_S)


def error(schedule, times_s, is_open):
    return np.mean((schedule.probability(times_s) - is_open(times_s)) ** 2)


def test_a_watched_door_is_forecast_also_after_loading(tmp_path):
    schedule = fed(np.arange(0, 410, 0.25), door)
    schedule.save(tmp_path / "door")
    assert (tmp_path / "door").stat().st_size < 60_000
    for each in (schedule, Schedule.load(tmp_path / "door")):
        assert each.periods == pytest.approx([20], rel=0.005)
        assert each.probability([415, 422]) == pytest.approx([0, 1], abs=0.05)
        assert each.next_opening(410) == pytest.approx([420] * 3, abs=1)
        assert each.next_opening(421).time_s == pytest.approx(440, abs=1)
        assert 420 <= each.best_arrival(410) < 423
        assert each.best_arrival(421.5) == 421.5
        assert each.open_for_s == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("period_s", [2, 7.3, 333, HOUR_S, 44_712, DAY_S, 3.3 * DAY_S, WEEK_S])
def test_one_default_finds_periods_from_seconds_to_a_week(period_s):
    def is_open(times_s):
        return times_s / period_s % 1 < 0.3

    schedule = fed(NOW_S + np.arange(0, 30, 0.013) * period_s, is_open)
    assert schedule.periods == pytest.approx([period_s], rel=0.005)
    assert error(schedule, NOW_S + np.linspace(30, 32, 200) * period_s, is_open) < 0.025


def test_two_doors_give_two_periods():
    def either(times_s):
        return door(times_s) | (times_s % 53 < 9)

    schedule = fed(np.arange(0, 2000, 0.5), either)
    assert sorted(schedule.periods) == pytest.approx([20, 53], rel=0.005)
    assert error(schedule, np.arange(2000, 2100, 0.5), either) < 0.03


def test_an_office_gives_the_day_and_the_week():
    schedule = fed(np.arange(0, 8 * WEEK_S - 1.5 * DAY_S, 300.0), office)
    assert schedule.periods == [DAY_S, WEEK_S]
    monday_s = 8 * WEEK_S + 9 * HOUR_S
    assert schedule.next_opening(monday_s - 1.8 * DAY_S).time_s == pytest.approx(monday_s, abs=1200)
    assert error(schedule, np.arange(8 * WEEK_S, 9 * WEEK_S, 600), office) < 0.01


def test_a_fast_door_that_works_in_office_hours_gives_both_periods():
    def by_day(times_s):
        return (times_s % 290 < 90) & (np.abs(times_s % DAY_S - 13 * HOUR_S) < 4 * HOUR_S)

    now_s = 9 * DAY_S + 15 * HOUR_S
    schedule = fed(np.arange(0, now_s, 10.0), by_day)
    assert sorted(schedule.periods) == pytest.approx([290, DAY_S], rel=0.005)
    assert error(schedule, now_s + np.arange(0, 1000, 10), by_day) < 0.03
    assert schedule.probability(now_s + np.arange(4 * HOUR_S, 9 * HOUR_S, 10)).max() < 0.1


def test_a_door_that_rests_at_night_is_known_again_in_the_morning():
    schedule = fed(np.arange(0, 2000, 0.5), door)
    fed(np.arange(2000, 40_000, 0.5), lambda times_s: times_s < 0, schedule)
    assert schedule.probability(40_000 + np.arange(40)).max() < 0.1
    fed(np.arange(40_000, 40_070, 0.5), door, schedule)
    assert error(schedule, np.arange(40_070, 40_110, 0.5), door) < 0.03


@pytest.mark.parametrize(
    ("kind", "looks", "least"),
    [
        ("exact", "single looks", 0.85),
        ("exact", "regular glimpses", 0.85),
        ("jitter", "watched", 0.6),
        ("jitter", "glimpsed", 0.5),
        ("drift", "watched", 0.65),
        ("change", "watched", 0.8),
        ("change", "glimpsed", 0.5),
        ("flicker", "watched", 0.7),
    ],
)
def test_it_forecasts_made_up_doors(kind, looks, least):
    assert np.mean([run_trial(*make_trial(kind, looks, seed)).skill for seed in range(3)]) > least


@pytest.mark.parametrize("looks", ["watched", "glimpsed"])
def test_it_says_when_there_is_no_schedule(looks):
    outcomes = [run_trial(*make_trial("no schedule", looks, seed)) for seed in range(3)]
    assert np.mean([each.has_period for each in outcomes]) < 0.05
    assert np.mean([each.skill for each in outcomes]) > -0.03


def test_probabilities_and_intervals_hold_as_often_as_they_say():
    kinds = ("jitter", "drift", "omissions", "no schedule")
    outcomes = [run_trial(*make_trial(k, "watched", seed)) for k in kinds for seed in range(8)]
    assert 0.85 < np.mean([each.inside for each in outcomes]) < 0.95
    forecasts, truths = (np.ravel([each[k] for each in outcomes]) for k in range(2))
    for fifth in range(5):
        chosen = np.minimum(forecasts * 5, 4).astype(int) == fifth
        assert truths[chosen].mean() == pytest.approx(forecasts[chosen].mean(), abs=0.07)


def test_a_robot_that_times_its_trips_waits_a_quarter_as_long_also_after_a_restart():
    plain, planned, restarted = np.mean([robot_waits(seed) for seed in range(6)], axis=0)
    assert max(planned, restarted) < plain / 4


def test_a_drifting_door_seen_only_in_glimpses_gets_a_period_and_a_length():
    (door, times_s), schedule = make_trial("drift", "glimpsed", 1), Schedule()
    schedule.observe(times_s, door.is_open(times_s))
    assert schedule.periods == pytest.approx([door.period_s], rel=0.03)
    assert schedule.open_for_s == pytest.approx(np.mean(door.closes_s - door.opens_s), rel=0.3)


def test_a_timer_is_learned_though_openings_come_at_random():
    opens_s = np.cumsum(6 + np.random.default_rng(0).exponential(40, 60))

    def is_open(times_s):
        return np.searchsorted(opens_s, times_s) > np.searchsorted(opens_s + 5, times_s)

    schedule = fed(np.arange(0, opens_s[-1] + 1, 0.25), is_open)
    assert schedule.probability(opens_s[-1] + np.array([4, 6.5])) == pytest.approx([1, 0], abs=0.15)


def test_looks_at_uneven_times_are_enough_for_a_slow_door():
    def slow(times_s):
        return times_s % 1800 < 400

    times_s = np.cumsum(np.random.default_rng(0).uniform(0.6, 3, 12_000))
    assert fed(times_s, slow).periods == pytest.approx([1800], rel=0.01)


@pytest.mark.parametrize("leap_s", [0.2, -7, 3607, -3607, -NOW_S + 13, 1e9 + 9])
def test_a_leap_of_the_clock_costs_two_cycles(leap_s):
    schedule = fed(NOW_S + np.arange(0, 1000, 0.5), door)

    def by_new_clock(times_s):
        return door(times_s - leap_s)

    later_s = NOW_S + leap_s + np.arange(1000, 1090, 0.5)
    fed(np.repeat(later_s[:90], 2), by_new_clock, schedule)
    assert schedule.periods == pytest.approx([20], rel=0.005)
    assert error(schedule, later_s[90:], by_new_clock) < 0.03


def test_an_hour_on_a_clock_without_a_battery_leaves_the_calendar_whole():
    schedule = fed(NOW_S + np.arange(0, 5 * WEEK_S, 600.0), office)
    fed(np.arange(0, HOUR_S, 600.0), lambda times_s: times_s >= 0, schedule)
    later_s = NOW_S + 5 * WEEK_S + np.arange(HOUR_S, WEEK_S, 600.0)
    assert error(fed(later_s[:2], office, schedule), later_s, office) < 0.015


def test_frozen_it_follows_the_phase_and_learns_nothing():
    schedule = fed(np.arange(0, 1000, 0.5), door)
    schedule.frozen = True

    def shifted(times_s):
        return door(times_s + 9)

    fed(np.arange(1000, 1100, 0.5), shifted, schedule)
    assert error(schedule, np.arange(1100, 1140, 0.5), shifted) < 0.03
    fed(np.arange(1100, 3000, 0.5), lambda times_s: times_s % 33 < 9, schedule)
    schedule.frozen = False
    fed(np.arange(3000, 3090, 0.5), door, schedule)
    assert schedule.periods == pytest.approx([20], rel=0.005)
    assert error(schedule, np.arange(3090, 3130, 0.5), door) < 0.03


@pytest.mark.parametrize("is_open", [None, False, True])
def test_what_never_changes_has_no_opening(is_open):
    schedule = Schedule()
    for time_s in range(0 if is_open is None else 5000):
        schedule.observe(time_s, is_open)
    assert schedule.probability(5010) == pytest.approx(
        0.5 if is_open is None else +is_open, abs=0.05
    )
    assert (schedule.next_opening(5000), schedule.periods, schedule.open_for_s) == (None, [], None)


def test_probabilities_keep_the_shape_of_the_times_and_leave_them_alone():
    schedule, times_s = fed(np.arange(0, 400, 0.5), door), np.arange(400.0, 1000).reshape(20, 30).T
    chances = schedule.probability(times_s)
    assert chances.shape == times_s.shape
    assert chances[7, 13] == pytest.approx(schedule.probability(times_s[7, 13]))
    assert times_s[0, 0] == 400
    assert schedule.probability([]).shape == (0,)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.8e12, "7", None])
def test_bad_input_is_refused_by_name_and_changes_nothing(bad):
    schedule = fed(np.arange(0, 200, 0.5), door)
    before = read_knowledge(schedule.block, schedule.saved_fields())
    for name, call in {
        "time_s": lambda: schedule.observe(bad, True),
        "is_open": lambda: schedule.observe(201, bad),
        "times_s": lambda: schedule.probability([201, bad]),
        "after_s": lambda: schedule.next_opening(bad),
    }.items():
        with pytest.raises(InputError, match=name):
            call()
    np.testing.assert_equal(read_knowledge(schedule.block, schedule.saved_fields()), before)


def test_one_state_in_a_list_is_not_taken_for_all_the_times():
    with pytest.raises(InputError, match="shape"):
        Schedule().observe([1, 2, 3], [True])


def test_a_table_that_is_newest_first_is_refused():
    with pytest.raises(InputError, match="oldest first"):
        fed(np.arange(400, 0, -0.5), door)


def test_a_real_office_door_shows_its_day_and_week(data):
    stream = np.load(data / "streams" / "office-door.npz")
    times_s, values, schedule, errors = stream["times_s"], stream["values"] > 0, Schedule(), []
    for day in range(len(values) // 1440):
        today = slice(1440 * day, 1440 * (day + 1))
        errors.append(np.mean((schedule.probability(times_s[today]) - values[today]) ** 2))
        fed(times_s[today], lambda _, today=today: values[today], schedule)
    assert schedule.periods == [DAY_S, WEEK_S]
    assert np.mean(errors[60:]) < 0.8 * values[60 * 1440 :].var()


def test_a_robot_that_leaves_as_the_door_opens_names_the_period_and_not_a_part_of_it():
    schedule = Schedule()
    for cycle in range(1, 30):
        times_s = 20 * cycle + np.arange(-4.99, 0.1, 0.1)
        schedule.observe(times_s, times_s % 20 < 4)
        if cycle >= 14:
            assert schedule.periods == pytest.approx([20], rel=0.01), cycle


@pytest.mark.parametrize("frozen", [False, True])
def test_a_rhythm_that_begins_after_the_memory_has_filled_is_found(frozen):
    schedule, changes_s = Schedule(), np.cumsum(np.random.default_rng(0).exponential(10, 520))
    schedule.observe(changes_s, np.arange(520) % 2, holds=True)
    times_s = changes_s[-1] + np.arange(1, 40 * 20, 0.5)
    schedule.observe(times_s, times_s % 20 < 4)
    schedule.frozen = frozen
    assert schedule.periods == pytest.approx([20], rel=0.01)
