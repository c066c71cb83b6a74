"""Tries Schedule on made-up doors: skill, calibration, intervals, and a robot's waits.

python -m tools.schedule_trials [FIRST_SEED [SEEDS]]

If RTCLOCK_DATA names a folder, it also checks the intervals on the real streams in it.
"""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.models.learner import read_knowledge
from rtclock.models.schedule.learner import Schedule

Times = NDArray[np.float64]
KINDS = ("exact", "jitter", "drift", "omissions", "flicker", "two doors", "change", "no schedule")
LOOKS = ("watched", "glimpsed", "single looks", "regular glimpses")
CYCLES = 200
_SAMPLES_A_CYCLE = 50
_EPOCH_S = 1.8e9


class Door(NamedTuple):
    period_s: float
    opens_s: Times
    closes_s: Times

    def is_open(self, times_s: ArrayLike) -> NDArray[np.bool_]:
        return np.searchsorted(self.opens_s, times_s, "right") > np.searchsorted(
            self.closes_s, times_s, "right"
        )

    def next_opening_s(self, after_s: float) -> float:
        return self.opens_s[np.searchsorted(self.opens_s, after_s, "right")]


def make_door(kind: str, period_s: float, duty: float, random: np.random.Generator) -> Door:
    count = 20 * CYCLES
    opens = np.arange(count) - random.random()
    lengths = np.full(count, duty)
    if kind == "jitter":
        opens += random.uniform(-1, 1, count) * random.uniform(0.03, 0.1)
    elif kind == "drift":
        opens += np.cumsum(random.normal(0, random.uniform(0.01, 0.07), count))
    elif kind == "omissions":
        opens += random.normal(0, 0.02, count)
        lengths *= random.uniform(0.7, 1.3, count) * (random.random(count) > 0.2)
    elif kind == "flicker":
        opens, lengths = (
            np.r_[opens, random.uniform(0, count, count)],
            np.r_[lengths, [0.03] * count],
        )
    elif kind == "two doors":
        opens, lengths = np.r_[opens, opens * random.uniform(1.2, 3.8)], np.tile(lengths / 1.5, 2)
    elif kind == "change":
        at = random.uniform(0.5, 0.7) * CYCLES
        opens = np.where(opens < at, opens, at + (opens - at) * random.choice([0.73, 1.19, 1.6]))
    elif kind == "no schedule":
        opens = np.cumsum(random.exponential(1.0, count))
        lengths *= random.exponential(1.0, count) if random.random() < 0.5 else 1.0
    order = np.argsort(opens)[lengths[np.argsort(opens)] > 0]
    opens, closes = opens[order], np.maximum.accumulate((opens + lengths)[order])
    apart = opens[1:] > closes[:-1]
    opens, closes = opens[np.r_[True, apart]], closes[np.r_[apart, True]]
    return Door(period_s, _EPOCH_S + opens * period_s, _EPOCH_S + closes * period_s)


def make_looks(looks: str, period_s: float, random: np.random.Generator) -> Times:
    """A glimpse lasts a tenth of a cycle. All but `watched` look about once a cycle."""
    if looks == "watched":
        cycles = np.arange(CYCLES * _SAMPLES_A_CYCLE) / (_SAMPLES_A_CYCLE + random.random())
    elif looks == "single looks":
        cycles = np.cumsum(random.exponential(0.7, 2 * CYCLES))
    else:
        gaps = 0.1 + random.exponential(1.1, 2 * CYCLES)
        gaps = np.full_like(gaps, random.uniform(0.6, 1.9)) if looks == "regular glimpses" else gaps
        cycles = (np.cumsum(gaps)[:, None] + np.arange(5) / _SAMPLES_A_CYCLE).ravel()
    return _EPOCH_S + cycles[cycles < CYCLES] * period_s


def make_trial(kind: str, looks: str, seed: int) -> tuple[Door, Times]:
    """Periods are log-uniform from 8 s to an hour, and a door is open for 8 to 60% of one."""
    random = np.random.default_rng([seed, KINDS.index(kind), LOOKS.index(looks)])
    period_s, duty = np.exp(random.uniform(np.log([8, 0.08]), np.log([3600, 0.6])))
    return make_door(kind, period_s, duty, random), make_looks(looks, period_s, random)


def watch(schedule: Schedule, door: Door, times_s: Times) -> None:
    schedule.observe(times_s, door.is_open(times_s))


class Outcome(NamedTuple):
    forecasts: NDArray[np.float64]  # Over the next cycle, from 40 moments in the second half.
    truths: NDArray[np.bool_]
    inside: NDArray[np.bool_]  # Whether the next opening fell in its interval.
    share_seen: NDArray[np.float64]
    has_period: NDArray[np.bool_]

    @property
    def skill(self) -> float:
        """Brier skill: 1 is perfect, and 0 is as good as the share of "open" seen so far."""
        plain = np.mean((self.share_seen[:, None] - self.truths) ** 2)
        return 1 - np.mean((self.forecasts - self.truths) ** 2) / plain


def run_trial(door: Door, times_s: Times) -> Outcome:
    schedule, rows, fed = Schedule(), [], 0
    moments = np.random.default_rng(0).uniform(CYCLES / 2, CYCLES - 5, 40)
    for now_s in _EPOCH_S + np.sort(moments) * door.period_s:
        watch(schedule, door, times_s[fed : (fed := np.searchsorted(times_s, now_s))])
        ahead_s = now_s + np.linspace(0, door.period_s, _SAMPLES_A_CYCLE)
        opening = schedule.next_opening(now_s)
        inside = opening and opening.low_s <= door.next_opening_s(now_s) <= opening.high_s
        rows.append(
            (
                schedule.probability(ahead_s),
                door.is_open(ahead_s),
                bool(inside),
                door.is_open(times_s[:fed]).mean(),
                schedule.periods != [],
            )
        )
    return Outcome(*map(np.array, zip(*rows, strict=True)))


def trips(
    door: Door, schedule: Schedule, plans: bool, now_s: float, random: np.random.Generator
) -> Iterator[tuple[float, float]]:
    """A robot works for 1 to 3 periods, goes to the door, and sees it from a second before it
    arrives until a second after it gets through. Yields each trip's wait, and when it ended."""
    while True:
        now_s += random.uniform(1, 3) * door.period_s
        now_s = (plans and schedule.best_arrival(now_s)) or now_s
        through_s = now_s if door.is_open(now_s) else door.next_opening_s(now_s)
        watch(schedule, door, np.arange(now_s - 1, through_s + 1, 0.2))
        yield through_s - now_s, (now_s := through_s + 1)


def robot_waits(seed: int, kind: str = "jitter", learning_trips: int = 15) -> NDArray[np.float64]:
    """Mean waits in periods: just going; planning; and the first trip after 10 minutes off."""
    random = np.random.default_rng(seed)
    door, schedule = make_door(kind, random.uniform(20, 60), 0.2, random), Schedule()

    def go(schedule: Schedule, plans: bool, now_s: float, count: int) -> tuple[float, float]:
        each = trips(door, schedule, plans, now_s, random)
        waits_s, ends_s = zip(*(next(each) for _ in range(count)), strict=True)
        return np.mean(waits_s) / door.period_s, ends_s[-1]

    plain, _ = go(Schedule(), False, _EPOCH_S, 40)
    _, now_s = go(schedule, True, _EPOCH_S, learning_trips)
    planned, now_s = go(schedule, True, now_s, 25)
    knowledge = read_knowledge(schedule.block, schedule.saved_fields())
    restarts = [
        go(Schedule.from_knowledge({}, knowledge), True, now_s + 600, 1)[0] for _ in range(10)
    ]
    return np.array([plain, planned, np.mean(restarts)])


def interval_held(path: Path, moments: int = 200) -> tuple[float, float]:
    """For a watched stream: how often the next opening fell in its interval, give or take the
    sampling, and how many of the forecasts that were over 95% sure were wrong."""
    stream = np.load(path)
    times_s, values, cycle_s = stream["times_s"], stream["values"] > 0, float(stream["cycle_s"])
    schedule = Schedule(str(stream["timezone"]) if "timezone" in stream else None)
    opens, step_s = np.flatnonzero(values[1:] > values[:-1]) + 1, np.median(np.diff(times_s))
    gaps = np.cumsum(np.diff(times_s, prepend=times_s[0]) > 1.5 * step_s)
    fed, held, wrong = 0, [], []
    for now in np.sort(np.random.default_rng(0).integers(len(values) // 2, opens[-1], moments)):
        schedule.observe(times_s[fed : now + 1], values[fed : now + 1])
        fed, first = now + 1, opens[np.searchsorted(opens, now, "right")]
        opening = schedule.next_opening(times_s[now])
        if gaps[first] == gaps[now]:  # Or else it may have opened unrecorded.
            held.append(
                bool(opening) and opening.low_s <= times_s[first] <= opening.high_s + step_s
            )
        ahead = slice(fed, np.searchsorted(times_s, times_s[now] + cycle_s))
        chances = schedule.probability(times_s[ahead])
        wrong += list(((chances > 0.5) != values[ahead])[np.abs(chances - 0.5) > 0.45])
    return np.mean(held), np.mean(wrong or [0])


def _table(title: str, outcomes: dict, measure: Callable[[Outcome], float]) -> None:
    print(f"\n| {title} | {' | '.join(LOOKS)} |\n{'|---' * (len(LOOKS) + 1)}|")
    for kind in KINDS:
        cells = (np.mean([measure(each) for each in outcomes[kind, looks]]) for looks in LOOKS)
        print(f"| {kind:11} | {' | '.join(f'{cell:.2f}' for cell in cells)} |")


def main(first_seed: int = 1000, count: int = 10) -> None:
    seeds = range(first_seed, first_seed + count)
    outcomes = {
        (kind, looks): [run_trial(*make_trial(kind, looks, seed)) for seed in seeds]
        for kind in KINDS
        for looks in LOOKS
    }
    _table("Skill", outcomes, lambda each: each.skill)
    _table("Interval held", outcomes, lambda each: each.inside.mean())
    _table("Names a period", outcomes, lambda each: each.has_period.mean())
    every = [each for some in outcomes.values() for each in some]
    forecasts = np.ravel([each.forecasts for each in every])
    truths = np.ravel([each.truths for each in every])
    print(f"\nMean skill {np.mean([each.skill for each in every]):.3f}", end="; ")
    print(f"lowest {min(each.skill for each in every):.2f}", end="; ")
    print(f"intervals held {np.mean([each.inside for each in every]):.3f}\nForecast: was open")
    for tenth in range(10):
        chosen = np.minimum(forecasts * 10, 9).astype(int) == tenth
        print(f"{forecasts[chosen].mean():.2f}: {truths[chosen].mean():.2f}", end="  ")
    for kind in ("exact", "jitter", "drift"):
        plain, *planned = np.mean(
            [robot_waits(first_seed + k, kind) for k in range(3 * count)], axis=0
        )
        print(f"\nRobot's wait, {kind}: {np.round(planned / plain, 2)} of just going", end="")
    print()
    for path in sorted(Path(os.environ.get("RTCLOCK_DATA", ".")).glob("streams/*.npz")):
        print("{}: held {:.0%}; sure and wrong {:.1%}".format(path.stem, *interval_held(path)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
