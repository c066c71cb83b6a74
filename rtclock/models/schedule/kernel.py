"""The answers, all read from one forecast; and the entry point that Python and workers share."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.models.schedule.fit import LEAST_STRENGTH, PROVEN, bring_up_to_date
from rtclock.models.schedule.forecast import WAITS, read_forecast, recall_waits, still_waiting
from rtclock.models.schedule.history import observe
from rtclock.models.schedule.search import rhythm_at
from rtclock.models.schedule.state import (
    BINS,
    CHANCE,
    CHORD,
    CLOCKS,
    DAY_S,
    MAX_TIME_S,
    NODES,
    NOTHING,
    OPENINGS,
    PERIODS,
    RHYTHMS,
    SCHEDULE,
    SLOT_S,
    UNECHOED,
    as_bool,
    as_int,
    clip,
    doubles,
    f64,
)
from rtclock.primitives.block import Bytes, Record, layout
from rtclock.primitives.jit import kernel, vector_helper
from rtclock.primitives.memory import (
    address_of,
    bytes_at,
    call_address,
    copy_bytes,
    header,
    record_at,
    stack_record,
)

SERVED, BAD_TIME = 1, 2
OBSERVE, PROBABILITY, WAIT = 1, 2, 3  # Jobs.
LONGEST_WAIT_S = 15 * DAY_S
_UNLIKELY = 0.02  # The shortest and the longest waits, each up to this chance, are left out.
_PATIENCE = 0.01  # Arriving 100 s later must save 1 s of waiting.
_BATCH = 32  # steps of a walk
_QUANTILES = np.array([0.05, 0.5, 0.95])
_LEAST_DAYS = 3.0
_SAME = 0.003  # How near a period must be to a whole multiple, as a share of it.
_TIME = layout(value=np.float64)
_MOMENTS = layout(times_s=doubles(5))  # The quantiles, the start, and when it is most likely open.
_ANSWERS_AT = SCHEDULE.fields["probability"][1]  # type: ignore[index]
ANSWERS = 7 + 2 * PERIODS  # The numbers of the forecast in the header.


@vector_helper
def _skew(share: float, regularity: float) -> float:
    """The share of the changes that falls to those cases that have not had one yet."""
    share = clip(share, 0.0, 1.0)
    return share * regularity / (1.0 + (regularity - 1.0) * share)


@vector_helper
def _walk(s: Record, from_s: float, moments: Record, to_opening: bool) -> float:
    """Follow the cases that have not opened since `from_s`. Returns how long they wait, in all.

    With `to_opening` the cases that are open at first must close and open again, and it fills in
    `moments`. Steps lengthen as it goes on, but never pass over a slot of the calendar. The echoes
    are cases whose waits are known, and the `rest` follow the chance and the rate of openings.
    """
    step_s, time_s, wait_s = s.step_s, from_s, 0.0
    longest_s = 0.5 * SLOT_S if s.has_calendar else LONGEST_WAIT_S
    w = stack_record(WAITS)
    recall_waits(s, from_s, to_opening, w)
    recalled = still_waiting(w, 0.0)
    shut = still_open = peak = left = rest = trough = 0.0
    batch = found = 0
    while time_s < from_s + LONGEST_WAIT_S:
        step_s = clip(step_s * (2.0 if batch * _BATCH > 2 * BINS else 1.0), 1e-3, longest_s)
        for k in range(_BATCH + 1):
            s.at_s[k] = time_s + k * step_s
        read_forecast(s, as_int(_BATCH + 1), as_int(2))
        chances, openings = s.levels[UNECHOED], s.levels[OPENINGS]
        if batch == 0:
            shut, still_open = 1.0 - chances[0], chances[0] * to_opening
            trough = s.levels[CHANCE, 0] * to_opening
            left = 1.0 - s.levels[CHANCE, 0] + trough
            rest = clip((left - recalled) / (shut + still_open), 0.0, 1.0)
        for k in range(_BATCH):
            now, then = f64(chances[k]), f64(chances[k + 1])
            if left <= _UNLIKELY or time_s >= from_s + LONGEST_WAIT_S:
                return wait_s
            opens = clip(0.5 * (openings[k] + openings[k + 1]) * step_s, then - now, math.inf)
            opens = clip(opens, 0.0, math.inf)
            closing = (opens + now - then) * _skew(still_open / now, s.regularity)
            closing = clip(closing, clip(still_open - then, 0.0, 1.0), still_open)
            opening = opens * _skew(shut / (1.0 - now), s.regularity)
            shut = clip(shut + closing - opening, 0.0, 1.0 - then)
            still_open -= closing
            recalled = still_waiting(w, time_s + step_s - from_s) if recalled else 0.0
            trough = clip(f64(s.levels[CHANCE, k + 1]), 0.0, trough)
            most = 1.0 - s.levels[CHANCE, k + 1] + trough  # Every rise of the chance is an opening.
            after = clip(recalled + rest * (shut + still_open), 0.0, left if left < most else most)
            wait_s += step_s * clip(
                (0.5 * (left + after) - _UNLIKELY) / (1 - 2 * _UNLIKELY), 0.0, 1.0
            )
            while to_opening and found < _QUANTILES.size and 1.0 - after >= _QUANTILES[found]:
                part = (_QUANTILES[found] - 1.0 + left) / (left - after)
                moments.times_s[found] = time_s + step_s * clip(part, 0.0, 1.0)
                found += 1
            time_s, left = time_s + step_s, after
            if to_opening and then > peak + _PATIENCE:
                moments.times_s[4], peak = time_s + step_s, then
        batch += 1
    return wait_s


@vector_helper
def _forecast_opening(s: Record, from_s: float) -> None:
    moments, seen_open = stack_record(_MOMENTS), 0
    times_s = moments.times_s
    for stay in range(s.stays):
        seen_open += s.is_open[stay]
    if not 0 < seen_open < s.stays:
        return
    times_s[0] = times_s[1] = times_s[2] = times_s[4] = math.inf
    times_s[3], least = from_s, math.inf
    _walk(s, from_s, moments, as_bool(1))
    if times_s[1] < math.inf:
        s.opening_low_s, s.opening_s, s.opening_high_s = times_s[0], times_s[1], times_s[2]
        for k in range(1, times_s.size):
            cost = _PATIENCE * (times_s[k] - from_s)
            if cost < least:
                cost += _walk(s, times_s[k], moments, as_bool(0))
            if cost < least:
                s.arrival_s, least = times_s[k], cost


@vector_helper
def _name(s: Record, period_s: float, strength: float) -> None:
    """Add a period to the list, unless it is weak, or a stronger one accounts for it."""
    at = 0
    while s.strengths[at]:
        turns = s.periods_s[at] / period_s
        turns = turns if turns > 1 else 1 / turns
        if abs(turns - np.rint(turns)) < _SAME * turns < 0.1 and period_s != 7 * DAY_S:
            return
        at += 1
    if strength >= LEAST_STRENGTH:
        s.periods_s[at], s.strengths[at] = period_s, strength


@vector_helper
def _list_periods(s: Record) -> None:
    """Those that it is sure of, with the share of the variance that each explains."""
    best, power, rhythms, s.open_for_s = 0, 0.0, 0.0, s.seen_open_for_s
    for k in range(RHYTHMS):
        best = k if s.weights_now[CLOCKS + k] > s.weights_now[CLOCKS + best] else best
        rhythms += s.weights_now[CLOCKS + k]
    r, sure = rhythm_at(s, best), rhythms + s.weights_now[CHORD] > 0.5
    if sure and s.weights_now[CHORD] > rhythms:
        for k in range(1, 1 + 3 * s.waves):
            power += s.chord[k] ** 2
        for k in range(s.waves * (s.leads[CHORD] > PROVEN)):
            share = (s.chord[1 + 3 * k] ** 2 + s.chord[2 + 3 * k] ** 2) / power
            _name(s, 1.0 / s.wave_hz[k], share * s.chord_strength)
    elif sure and s.leads[CLOCKS + best] + math.log(s.priors[CLOCKS + best]) > PROVEN:
        _name(s, r.period_s, r.strength)
        if not s.open_for_s > 0:
            s.open_for_s = r.period_s * r.outlook[0, BINS + 1]
    if s.days >= _LEAST_DAYS:
        _name(s, DAY_S, s.day_strength)
        _name(s, 7 * DAY_S, s.week_strength)
    for k in range(PERIODS):
        best = k if k == 0 or s.strengths[k] > s.strengths[best] else best
    if s.strengths[best]:
        s.period_s = s.periods_s[best]


@vector_helper
def _time_at(address: int, index: int) -> Record:
    return record_at(address + 8 * index, _TIME)


def schedule_serve(address: int) -> int:
    """Answer the request in the header of the block at `address`, and clear the request.

    It observes `observed` at `observed_s`, unless that is NOTHING. Then it does any `job`, whose
    answers replace its times. Then, if `forecast_wanted`, it forecasts from `forecast_from_s`.
    Returns SERVED, or BAD_TIME and does nothing if a time is NaN or too large.
    """
    s = record_at(address, SCHEDULE)
    observed, wanted, job, count = s.observed, s.forecast_wanted, s.job, s.count * (s.job != 0)
    s.observed, s.forecast_wanted, s.job = NOTHING, False, 0
    bad = observed != NOTHING and not abs(s.observed_s) <= MAX_TIME_S
    for k in range(count):
        bad |= not abs(_time_at(s.times_address, k).value) <= MAX_TIME_S
    if wanted:
        s.probability = s.opening_s = s.opening_low_s = s.opening_high_s = math.nan
        s.arrival_s = s.period_s = s.open_for_s = math.nan
        for k in range(PERIODS):
            s.strengths[k] = 0.0
    if bad or (wanted and not abs(s.forecast_from_s) <= MAX_TIME_S):
        return BAD_TIME
    for k in range(-(observed != NOTHING), count * (job == OBSERVE)):
        time_s = s.observed_s if k < 0 else _time_at(s.times_address, k).value
        observe(s, time_s, (observed if k < 0 else bytes_at(s.states_address, count)[k]) > 0)
    s.holds = False
    if wanted or job > OBSERVE:
        bring_up_to_date(s, wanted or job == WAIT)
    for first in range(0, count * (job == PROBABILITY), NODES):
        size = count - first if count - first < NODES else NODES
        copy_bytes(s.at_s, bytes_at(s.times_address + 8 * first, 8 * size))
        read_forecast(s, size, as_int(1))
        for k in range(size):
            _time_at(s.times_address, first + k).value = s.levels[CHANCE, k]
    for k in range(count * (job == WAIT)):
        time = _time_at(s.times_address, k)
        time.value = _walk(s, time.value, stack_record(_MOMENTS), as_bool(0))
    if wanted and s.stays:
        s.at_s[0] = s.forecast_from_s
        read_forecast(s, as_int(1), as_int(1))
        s.probability = s.levels[CHANCE, 0]
        _forecast_opening(s, s.forecast_from_s)
        _list_periods(s)
    return SERVED


@vector_helper
def expected_wait_at(serve: int, address: int, time_s: float) -> float:
    """For compiled callers, who give `entry_point(schedule_serve)` and a schedule's address."""
    s, time = record_at(address, SCHEDULE), stack_record(_TIME)
    time.value, s.job, s.count, s.times_address = time_s, WAIT, 1, address_of(time)
    return time.value if call_address(serve, address) == SERVED else math.nan


# Each call from Python is one kernel, which keeps the GIL, so threads cannot mix their requests.


@kernel
def schedule_observe(block: Bytes, serve: int, time_s: float, is_open: bool, holds: bool) -> int:
    s = header(block, SCHEDULE)
    s.observed_s, s.observed, s.holds = time_s, is_open, holds
    return call_address(serve, address_of(block))


@kernel
def schedule_ask(
    block: Bytes, serve: int, job: int, values: NDArray[np.float64], states: int, holds: bool
) -> int:
    """Do a job on the times in `values`; or else forecast from the first, and fill in ANSWERS."""
    s = header(block, SCHEDULE)
    s.job, s.count, s.times_address, s.states_address = job, values.size, address_of(values), states
    s.holds, s.forecast_wanted = holds, job == 0
    if job == 0:
        s.forecast_from_s = values[0]
    status = call_address(serve, address_of(block))
    if job == 0:
        copy_bytes(values, bytes_at(address_of(block) + _ANSWERS_AT, 8 * ANSWERS))
    return status
