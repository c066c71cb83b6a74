"""Everyday doors, real clocks, and the promise that every answer comes from one forecast."""

import sys
import threading
import time
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from rtclock import InputError, Schedule
from tools.schedule_trials import interval_held

HOUR_S, DAY_S, WEEK_S = 3600, 86_400, 604_800
MONDAY_S = 1_767_571_200.0  # 5 January 2026, in UTC
BERLIN = ZoneInfo("Europe/Berlin")


def fed(times_s, is_open, schedule=None):
    schedule = schedule or Schedule()
    schedule.observe(times_s, is_open(times_s))
    return schedule


def between(first_h, last_h):
    return lambda times_s: (
        (times_s % DAY_S >= first_h * HOUR_S) & (times_s % DAY_S < last_h * HOUR_S)
    )


def door(times_s):
    return times_s % 20 < 5


def in_berlin(times_s):
    hours = pd.to_datetime(times_s, unit="s", utc=True).tz_convert(BERLIN).hour
    return np.asarray((hours >= 9) & (hours < 17))


def test_a_door_that_opens_at_nine_is_promised_for_nine_every_midnight():
    schedule = Schedule()
    for day in range(90):
        fed(MONDAY_S + day * DAY_S + np.arange(0, DAY_S, 60), between(9, 9.25), schedule)
        if day >= 4:
            midnight_s = MONDAY_S + (day + 1) * DAY_S
            opening = schedule.next_opening(midnight_s)
            assert opening.time_s - midnight_s == pytest.approx(9 * HOUR_S, abs=300), day
    assert schedule.expected_wait(midnight_s) == pytest.approx(9 * HOUR_S, rel=0.03)
    assert schedule.expected_wait(midnight_s + 9.12 * HOUR_S) == 0


@pytest.mark.parametrize("is_open", [False, True])
def test_a_rhythm_that_has_stopped_is_not_believed(is_open):
    schedule, now_s = fed(np.arange(0, 400, 0.5), door), 400 + 6 * HOUR_S
    schedule.observe(np.arange(400, now_s, 0.5), is_open)
    opening = schedule.next_opening(now_s)
    assert opening is None or (opening.time_s > now_s + HOUR_S and opening.low_s > now_s + 300)
    assert schedule.periods == []
    assert schedule.probability(now_s + np.arange(60)) == pytest.approx(+is_open, abs=0.05)
    wait_s = schedule.expected_wait(now_s)
    assert wait_s == 0 if is_open else HOUR_S < wait_s < np.inf


def test_it_is_not_sure_of_hours_that_it_has_not_seen():
    times_s = MONDAY_S + np.arange(0, 5 * WEEK_S, 60)
    schedule = fed(times_s[between(7, 19)(times_s)], between(9, 17))
    midnight_s = MONDAY_S + 5 * WEEK_S
    assert schedule.periods == [DAY_S]
    assert 0.02 < schedule.probability(midnight_s + 3 * HOUR_S) < 0.7
    opening = schedule.next_opening(midnight_s - 5 * HOUR_S)
    assert opening.low_s < midnight_s + 9 * HOUR_S < opening.high_s + 300


def test_a_gate_that_cycles_by_day_opens_next_in_the_morning():
    def gate(times_s):
        return between(8, 18)(times_s) & (times_s % 90 < 30)

    starts_s = MONDAY_S + np.cumsum(30 + np.random.default_rng(0).exponential(600, 2500))
    times_s, schedule, held = (starts_s[:, None] + np.arange(0, 10, 0.5)).ravel(), Schedule(), []
    for now_s in MONDAY_S + DAY_S * np.arange(14, 17, 1 / 12):
        fed(times_s[(times_s < now_s) & (times_s > schedule.block["last_s"])], gate, schedule)
        if not between(7, 19)(now_s):
            morning_s = now_s + (8 * HOUR_S - now_s) % DAY_S
            opening = schedule.next_opening(now_s)
            assert opening.time_s == pytest.approx(morning_s, abs=HOUR_S / 2)
            held.append(opening.low_s <= morning_s <= opening.high_s)
    assert np.mean(held) > 0.8


def test_the_best_time_to_arrive_at_an_open_door_is_now():
    schedule = fed(np.arange(0, 1201.1, 0.25), lambda times_s: times_s % 60 < 20)
    assert (schedule.best_arrival(1201), schedule.expected_wait(1201)) == (1201, 0)
    assert schedule.expected_wait([1230, 1255, 1270]) == pytest.approx([30, 5, 0], abs=1)


@pytest.mark.parametrize(("name", "days"), [("Europe/Berlin", 0), (None, 7)])
def test_daylight_saving_is_followed_at_once_with_a_time_zone_and_soon_without(name, days):
    change_s = datetime(2026, 10, 25, 3, tzinfo=BERLIN).timestamp()
    schedule, now_s = Schedule(timezone=name), change_s - 10 * WEEK_S
    for weeks in (0, 5, 11):
        until_s = change_s + weeks * WEEK_S + days * DAY_S
        fed(np.arange(now_s, now_s := until_s, 300), in_berlin, schedule)
        chances = schedule.probability(now_s + HOUR_S * np.array([5.5, 6.5, 13.5, 14.5]))
        assert chances == pytest.approx([0, 1, 1, 0], abs=0.15 if days else 0.03)


def test_a_time_zone_is_saved_and_changing_it_keeps_todays_forecast(tmp_path, monkeypatch):
    schedule = fed(MONDAY_S + np.arange(0, 3 * WEEK_S, 300), in_berlin)
    ahead_s = MONDAY_S + 3 * WEEK_S + np.arange(1800, WEEK_S, HOUR_S)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Berlin")
        time.tzset()
        schedule.timezone = "local"
        schedule.save(tmp_path / "shop")
        loaded = Schedule.load(tmp_path / "shop")
    time.tzset()
    assert loaded.timezone == "local"
    for times_s in (ahead_s, ahead_s + 26 * WEEK_S):
        assert loaded.probability(times_s) == pytest.approx(in_berlin(times_s) * 1.0, abs=0.05)
    with pytest.raises(InputError, match="no time zone 'Berlin'"):
        Schedule(timezone="Berlin")


def test_a_doubted_schedule_is_trusted_again_only_if_it_is_borne_out():
    for period_s in (20, 33):
        schedule = fed(np.arange(0, 2000, 0.5), door)
        schedule.doubt()
        assert schedule.periods == []
        assert np.ptp(schedule.probability(np.arange(2040, 2100))) < 0.1
        fed(np.arange(2000, 2090, 0.5), lambda t, period_s=period_s: t % period_s < 5, schedule)
        assert (schedule.periods == pytest.approx([20], rel=0.01)) == (period_s == 20)


def test_a_doubted_calendar_comes_back_in_a_few_days():
    schedule = fed(MONDAY_S + np.arange(0, 3 * WEEK_S, 300), between(9, 17))
    schedule.doubt()
    ahead_s = MONDAY_S + 3 * WEEK_S + 3 * DAY_S + np.arange(1800, DAY_S, HOUR_S)
    assert np.ptp(schedule.probability(ahead_s)) < 0.1
    fed(MONDAY_S + 3 * WEEK_S + np.arange(0, 3 * DAY_S, 300), between(9, 17), schedule)
    assert schedule.probability(ahead_s) == pytest.approx(between(9, 17)(ahead_s) * 1.0, abs=0.1)


def test_a_state_holds_only_if_the_caller_says_so():
    opens_s = np.cumsum(np.random.default_rng(0).uniform(200, 900, 60))
    told, untold = Schedule(), Schedule()
    for schedule in (told, untold):
        changes_s = (opens_s[:, None] + [0, 60]).ravel()
        schedule.observe(changes_s, [True, False] * 60, holds=schedule is told)
    assert told.open_for_s == pytest.approx(60)
    assert told.probability(opens_s[-1] + WEEK_S) == pytest.approx(0.11, abs=0.05)
    assert untold.probability(opens_s[-1] + WEEK_S) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_log_of_changes_teaches_as_much_as_every_sample(data, repeats):
    stream = np.load(data / "streams" / "office-occupied.npz")
    times_s, values = stream["times_s"], stream["values"] > 0
    kept = np.diff(values, prepend=~values[0]) | (repeats & (times_s % DAY_S < 60))
    errors = np.zeros(2)
    for now in range(len(values) // 2, len(values) - 1440, 720):
        for k, seen in enumerate((np.arange(now), np.flatnonzero(kept[:now]))):
            schedule, ahead = Schedule(str(stream["timezone"])), slice(now, now + 1440)
            schedule.observe(times_s[seen], values[seen], holds=k == 1)
            errors[k] += np.mean((schedule.probability(times_s[ahead]) - values[ahead]) ** 2)
    assert errors[1] < 1.4 * errors[0]


@pytest.mark.parametrize("name", ["lecture-room", "tide-honolulu"])
def test_it_is_calibrated_on_real_streams(data, name):
    held, sure_and_wrong = interval_held(data / "streams" / f"{name}.npz")
    assert held > 0.8
    assert sure_and_wrong < 0.05


def test_threads_that_only_ask_get_their_own_answers():
    schedule, wrong = fed(np.arange(0, 400, 0.5), door), []

    def ask(after_s):
        for _ in range(2000):
            if not 0 < schedule.next_opening(after_s).time_s - after_s < 20:
                wrong.append(after_s)

    threads = [threading.Thread(target=ask, args=(after_s,)) for after_s in (410, 450, 490)]
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    sys.setswitchinterval(usual_s)
    assert not wrong


def _dates(times_s):
    return pd.to_datetime(times_s, unit="s", utc=True)


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.tolist(),
        lambda t: t.astype(int),
        lambda t: t.astype("timedelta64[s]"),
        lambda t: [timedelta(seconds=each) for each in t],
        lambda t: [datetime.fromtimestamp(each, timezone.utc) for each in t],
        lambda t: [datetime.fromtimestamp(each, BERLIN).replace(tzinfo=None) for each in t],
        _dates,
        lambda t: pd.Series(_dates(t).tz_convert("Asia/Tokyo")),
        lambda t: _dates(t).tz_convert(BERLIN).tz_localize(None).to_numpy(),
    ],
)
def test_times_are_taken_as_people_hold_them_and_answered_in_kind(form):
    times_s = datetime(2026, 10, 25, tzinfo=BERLIN).timestamp() + np.arange(0, 5 * HOUR_S, 60.0)
    times, states = form(times_s), times_s % 900 < 300  # Through the hour that comes twice.
    schedule, plain = Schedule("Europe/Berlin"), Schedule("Europe/Berlin")
    schedule.observe(times[:-1], pd.Series(states[:-1]))
    last = list(times)[-1]
    schedule.observe(last, states[-1])
    for time_s, state in zip(times_s.tolist(), states.tolist(), strict=True):
        plain.observe(time_s, state)
    assert np.array_equal(schedule.expected_wait(times), plain.expected_wait(times_s))
    ahead = schedule.next_opening(last).time_s - last
    ahead_s = ahead if isinstance(ahead, float) else pd.Timedelta(ahead).total_seconds()
    assert ahead_s == pytest.approx(plain.next_opening(times_s[-1]).time_s - times_s[-1], abs=0.01)
    assert isinstance(ahead, float) == isinstance(last, float | np.int64) or type(last) is int


def test_the_interval_is_narrow_where_the_last_opening_tells_the_next():
    random = np.random.default_rng(0)
    long = random.random(300) < 0.6
    open_s, shut_s = np.where(long, 270, 120), random.normal(np.where(long, 4800, 3200), 200)
    times_s = np.cumsum(np.column_stack([open_s, shut_s]))  # It shuts, opens, shuts...
    schedule, held, widths_s = Schedule(), [], []
    schedule.observe(times_s[:400], [False, True] * 200, holds=True)
    for shuts_s, opens_s in times_s[400:].reshape(-1, 2):
        schedule.observe([shuts_s, shuts_s + 600], False, holds=True)
        _, low_s, high_s = schedule.next_opening(shuts_s + 600)
        held.append(low_s <= opens_s <= high_s)
        widths_s.append(high_s - low_s)
        schedule.observe(opens_s, True, holds=True)
    assert np.mean(held) > 0.8
    assert np.median(widths_s) < 3000


def test_a_shop_that_closed_early_is_not_expected_to_open_again_that_evening():
    days = np.flatnonzero(np.arange(47) % 7 < 5).repeat(2)
    minutes = np.random.default_rng(0).normal([540, 1020] * 35, 8)
    minutes[-1] = 1002
    schedule, times_s = Schedule(), MONDAY_S + days * DAY_S + 60 * minutes
    schedule.observe(times_s, [True, False] * 35, holds=True)
    assert schedule.probability(times_s[-1] + np.arange(0, HOUR_S, 30)).max() < 0.02
