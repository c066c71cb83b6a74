"""All the memory of a schedule, in fixed sizes, and the arithmetic that its parts share.

Only the history and the calendar's counts are knowledge. The model is worked out from them when
it is first asked for, so observing is cheap, asking changes no later answer, and files are small.
"""

from typing import Any

import numpy as np

from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import vector_helper

MAX_TIME_S = 1e11  # Unix time in milliseconds is past it.
DAY_S = 86_400.0
STAYS = 512
SLOTS = 288  # in a day
SLOT_S = DAY_S / SLOTS
WATCHES = 4  # in a day. The calendar takes in each as it ends.
TALLIES = 10  # of the calendar: seven days of the week, recent workdays and weekends, the last day
TERMS = 12  # of the calendar
OFFSETS = 320  # changes of a time zone's offset
RHYTHMS = 4
BINS = 128  # in a rhythm's cycle; a power of two
WAVES = 12  # in the chord
PACES = 24
ECHOES = 50  # past stays like the present one
NODES = 128  # of the time since the last sight
CALENDAR, CHORD, CLOCKS = 0, 1, 2  # The first forecasters. The rhythms follow.
FORECASTERS = CLOCKS + RHYTHMS
# Rows of `levels`, after the clocks'. The last two leave the echo out. Openings are per second.
CHANCE, UNECHOED, OPENINGS = 2, 4, 3
PERIODS = 3 + WAVES
SUREST = 0.002  # No level is nearer than this to 0 or 1.
NOTHING = -1  # As `observed`.

f32: Any = np.float32
f64: Any = np.float64
as_bool: Any = np.bool_
as_int: Any = np.int64  # For a literal argument, Numba would compile the callee again.


def floats(*shape: int) -> np.dtype:
    return np.dtype((np.float32, shape))


def doubles(*shape: int) -> np.dtype:
    return np.dtype((np.float64, shape))


# An oscillator, and what it has seen at each phase. Phases are in bins.
RHYTHM = layout(
    period_s=np.float64,  # 0 while it is not in use
    drift=np.float64,  # The SD of the phase's random walk over one cycle, in cycles.
    cycles=np.float64,  # over which the period was measured
    error=np.float64,  # of the period, in cycles over all of those
    edge=np.float64,  # How blurred the edges of `template` are.
    born=np.int64,  # Its first stay.
    offset=np.float64,  # The mean of `belief` as the latest stay began, and how sure that is.
    sureness=np.float64,
    seen_bins=np.float64,
    reshape_at=np.float64,
    watched_bins=np.float64,
    openings=np.float64,
    refresh=np.float64,  # How often in a cycle the state is drawn anew from the profile.
    strength=np.float64,  # The share of the variance that the profile explains.
    belief=floats(BINS),  # How likely the world is to be so many bins ahead of the oscillator.
    belief_now=floats(BINS),  # With the stay that is still going on.
    template=floats(BINS),  # The profile that it starts from.
    seen=floats(BINS),
    seen_open=floats(BINS),
    profile=floats(2 * BINS + 2),  # The chance of "open". Two turns, so that none need wrap.
    hazards=floats(2, 2 * BINS + 2),  # Running totals, of leaving "closed" and leaving "open".
    outlook=doubles(2, BINS + 2),  # The profile and its openings as believed: see `look_ahead`.
)

SCHEDULE = layout(
    # The request
    observed=np.int64,  # 1 for open, 0 for closed, or NOTHING
    observed_s=np.float64,
    holds=np.bool_,  # until the next observation
    forecast_wanted=np.bool_,
    forecast_from_s=np.float64,
    job=np.int64,  # What to do with `count` float64 times, and as many bytes of states.
    count=np.int64,
    times_address=np.int64,
    states_address=np.int64,
    # The forecast: NaN where it knows none
    probability=np.float64,
    opening_s=np.float64,
    opening_low_s=np.float64,
    opening_high_s=np.float64,
    arrival_s=np.float64,
    open_for_s=np.float64,
    period_s=np.float64,
    periods_s=doubles(PERIODS),
    strengths=doubles(PERIODS),
    # The history. A stay is a stretch in view and in one state. The last is still going on.
    frozen=np.bool_,
    stays=np.int64,
    start_s=doubles(STAYS),
    end_s=doubles(STAYS),
    vague_s=floats(STAYS),  # Between the observations on either side of its start.
    is_open=np.dtype((np.uint8, (STAYS,))),
    joined=np.dtype((np.uint8, (STAYS,))),  # It was seen to begin, as the one before it ended.
    settled=np.int64,  # The stays that the model is fitted to.
    doubted=np.int64,  # What came before this stay must be borne out again.
    last_s=np.float64,
    held=np.bool_,
    usual_gap_s=np.float64,
    unevenness=np.float64,  # How far gaps are from the usual one, as a share of it.
    pairs=doubles(2),  # Of observations at about the usual gap, by the first one's state.
    pairs_changed=doubles(2),
    # The calendar. A tally is of slots seen, and of slots seen open.
    timezone=np.dtype((np.uint8, (64,))),
    offset_from_s=doubles(OFFSETS),
    offset_s=floats(OFFSETS),
    offset_at=np.int64,
    watch=np.int64,  # The one that `today` holds, counted from 1970.
    days=np.float64,
    hours=np.float64,  # in which it looked, as `products` remembers them
    today=floats(2, SLOTS),
    tallies=floats(TALLIES, 2, SLOTS),
    products=doubles(TERMS + 1, TERMS + 1),  # Of the terms, and last of what they were to foresee.
    # The model
    fitted=np.int64,  # The stays that it was fitted to, plus 1; or 0 if it is out of date.
    fitted_frozen=np.bool_,
    followed=np.int64,  # The stays that it has taken in.
    shaken=np.int64,  # The stay, plus 1, from which it has cause to fit more often; or 0.
    week=floats(2, 7 * SLOTS + 1),  # What the calendar adds to the share: as a rule, and lately.
    has_calendar=np.bool_,
    day_strength=np.float64,
    week_strength=np.float64,
    liveliest=np.float64,
    share=np.float64,
    cycle_s=np.float64,  # from one opening to the next, on average
    regularity=np.float64,
    seen_open_for_s=np.float64,  # The mean of the openings that were seen whole, or NaN.
    waves=np.int64,
    wave_hz=doubles(WAVES),
    wave_origin_s=np.float64,
    chord_strength=np.float64,
    chord=doubles(1 + 3 * WAVES),
    rhythms=doubles(RHYTHMS, RHYTHM.itemsize // 8),
    weights=doubles(FORECASTERS),
    priors=doubles(FORECASTERS),
    leads=doubles(FORECASTERS),  # Log-likelihood gained on the calendar.
    paces=doubles(CLOCKS, PACES),  # The belief in each pace of change.
    pace_priors=doubles(PACES),
    habits=doubles(CLOCKS, PACES),  # The mean of `paces` lately, to which they return.
    echo_trust=floats(2, NODES),
    # The forecast from the last sight
    prepared=np.bool_,
    has_openings=np.bool_,  # in the rhythms' outlooks
    now_s=np.float64,
    scale_s=np.float64,
    step_s=np.float64,
    weights_now=doubles(FORECASTERS),
    paces_now=doubles(CLOCKS, PACES),
    pace_hz=doubles(CLOCKS),
    near=floats(5, NODES + 1),
    echoes=np.int64,
    echo_stays=np.dtype((np.int32, (ECHOES,))),
    echo_shares=floats(ECHOES),
    # Workspace
    scores=doubles(FORECASTERS),
    at_s=doubles(NODES),
    levels=floats(5, NODES),
    rows=floats(5, BINS),
    padded=floats(2 * SLOTS),
)


@vector_helper
def clip(value: float, low: float, high: float) -> float:
    """NaN gives `low`."""
    return (value if value < high else high) if value > low else low


@vector_helper
def fade(x: float) -> float:
    """exp(-x) for x >= 0, within 0.001, in a form that uses vector instructions."""
    y = f32(1) / (f32(1) + x * (f32(1 / 16) + x * f32(1 / 500)))
    y = y if y > f32(0.3) else f32(0.3)  # So that no product turns subnormal.
    y *= y
    y *= y
    y *= y
    return y * y


@vector_helper
def sine(turns: float) -> float:
    """sin(2 pi turns), within 0.001, likewise."""
    x = turns - np.floor(turns + f32(0.5))
    y = x * (f32(8) - f32(16) * abs(x))
    return y + f32(0.225) * y * (abs(y) - f32(1))


@vector_helper
def total_of(values: np.ndarray) -> float:
    total = f32(0)
    for k in range(values.size):
        total += values[k]
    return np.float64(total)


@vector_helper
def rescale(values: np.ndarray, scale: float, plus: float) -> None:
    for k in range(values.size):
        values[k] = values[k] * f32(scale) + f32(plus)


@vector_helper
def blur(s: Record, source: np.ndarray, target: np.ndarray, sd: float) -> None:
    """Spread each value round a circle, much as a Gaussian does. The two arrays may be one.

    Each pass mixes in two neighbours, ever further away. The calendar is blurred less often than a
    rhythm, and its narrow peaks need a truer bell.
    """
    size, padded, variance = source.size, s.padded, sd * sd
    passes, most = (2, 1 / 4) if size == BINS else (6, 1 / 6)  # at each distance
    for turn in range(8 * passes):
        step = np.uint32(1 << turn // passes)
        tap, back = f32(clip(0.5 * variance / (step * step), 0.0, most)), np.uint32(size - step)
        for k in range(size):
            padded[k] = padded[k + size] = source[k]
        for k in range(size):
            own = (f32(1) - tap - tap) * padded[k]
            target[k] = own + tap * (padded[step + k] + padded[back + k])
        source, variance = target, variance - 2.0 * most * step * step
        if variance <= 0:
            break


@vector_helper
def solve(system: np.ndarray, size: int, result: np.ndarray, low: float, high: float) -> None:
    """Least squares within bounds, by coordinate descent. Row `size` is the right-hand side."""
    for a in range(size):
        result[a] = 0.0
    for turn in range(24 * size):
        a = turn % size
        rest = system[size, a]
        for b in range(size):
            rest -= system[a, b] * result[b]
        result[a] = clip(result[a] + rest / (system[a, a] + 1e-9), low, high)
