"""Schedule's kernel under files of any kind, and as a worker calls it."""

import copy
import ctypes
import functools

import numpy as np
import pytest

from rtclock import InputError, Schedule
from rtclock.models.schedule.kernel import BAD_TIME, SERVED, expected_wait_at, schedule_serve
from rtclock.models.schedule.state import NOTHING
from rtclock.primitives.jit import entry_point, kernel
from rtclock.testing.schedule import answers, knowledge_of
from tools.schedule_trials import make_trial, watch

pytestmark = pytest.mark.bounds


@functools.cache
def _trained(kind):
    schedule, (door, times_s) = Schedule(), make_trial(kind, "watched", 1)
    watch(schedule, door, times_s[:3000])
    return schedule, door


def trained(kind):
    return copy.deepcopy(_trained(kind))


def test_whatever_a_file_holds_is_refused_or_gives_sound_answers():
    (schedule, door), random, refused = trained("two doors"), np.random.default_rng(0), 0
    saved, now_s = schedule.saved_fields(), schedule.block["last_s"]
    for name in [*saved] * 8:
        knowledge = knowledge_of(schedule)
        value = random.choice([*saved[name][:2] * 3, 0, 1, -1, 1e-300, 1e6, np.nan])
        with np.errstate(all="ignore"):
            knowledge[name][...] = np.array(value).astype(knowledge[name].dtype)
        try:
            loaded = Schedule.from_knowledge({}, knowledge)
        except InputError:
            refused += 1
            continue
        answers(loaded, now_s)
        watch(loaded, door, now_s + door.period_s * np.arange(0, 1.5, 0.02))
        answers(loaded, now_s + 2 * door.period_s)
        assert all(np.isfinite(each).all() for each in knowledge_of(loaded).values()), name
    assert 20 < refused < 7 * len(saved)


def test_a_file_with_a_stay_that_ends_before_it_starts_is_refused():
    knowledge = knowledge_of(trained("exact")[0])
    knowledge["start_s"][0] = knowledge["end_s"][0] + 1
    with pytest.raises(InputError, match="end_s"):
        Schedule.from_knowledge({}, knowledge)


def test_a_worker_is_served_through_the_header():
    schedule, door = trained("exact")
    s, now_s = schedule.block, schedule.block["last_s"] + 0.1
    serve = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(entry_point(schedule_serve))
    s["observed"], s["observed_s"] = door.is_open(now_s), now_s
    s["forecast_wanted"], s["forecast_from_s"] = True, now_s
    assert serve(s.address) == SERVED
    assert (s["observed"], s["forecast_wanted"], s["last_s"]) == (NOTHING, False, now_s)
    assert s["opening_low_s"] < door.next_opening_s(now_s) < s["opening_high_s"]
    assert s["period_s"] == pytest.approx(door.period_s, rel=0.001)
    assert s["probability"] == pytest.approx(float(door.is_open(now_s)), abs=0.1)
    s["forecast_wanted"], s["forecast_from_s"] = True, np.nan
    assert serve(s.address) == BAD_TIME
    assert np.isnan([s["probability"], s["opening_s"]]).all()


@kernel
def _wait_at(serve, address, time_s):
    return expected_wait_at(serve, address, time_s)


def test_compiled_code_gets_the_same_wait():
    schedule, door = trained("exact")
    serve, time_s = entry_point(schedule_serve), door.next_opening_s(schedule.block["last_s"]) - 2
    assert _wait_at(serve, schedule.block.address, time_s) == schedule.expected_wait(time_s) > 1
    assert np.isnan(_wait_at(serve, schedule.block.address, np.nan))
