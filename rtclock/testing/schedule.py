"""Schedule beside its reference, and under observations of any kind."""

import copy
from functools import cache
from random import Random
from typing import Any, NamedTuple

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from rtclock.models.learner import read_knowledge
from rtclock.models.schedule.learner import Schedule
from rtclock.models.schedule.state import CELLS, STAYS
from rtclock.reference import schedule as reference
from rtclock.testing.properties import SEEDS, assert_close, for_all


class Door(NamedTuple):
    period_s: float
    jitter: float  # These two are shares of the period.
    open_for: float
    omitted: float = 0.0

    def is_open(self, time_s: float) -> bool:
        cycle, phase = divmod(time_s / self.period_s, 1)
        chance = Random(cycle)
        late = self.jitter * chance.random()
        return chance.random() >= self.omitted and late <= phase < late + self.open_for


DOORS = (Door(47.0, 0.1, 0.3), Door(610.0, 0.04, 0.15, omitted=0.2))


@cache
def _trained(door: Door) -> Schedule:
    schedule = Schedule()
    for time_s in (1.8e9 + np.arange(3000) * door.period_s / 50.3).tolist():
        schedule.observe(time_s, door.is_open(time_s))
    return schedule


def knowledge_of(schedule: Schedule) -> Any:
    return read_knowledge(schedule.block, schedule.saved_fields())


def answers(schedule: Schedule, now_s: float) -> Any:
    """All that it says about the time after `now_s`, checked for sense."""
    chances = schedule.probability(now_s + np.array([0, 0.3, 7, 400, 1e5, 1e9, -50]))
    opening, arrival_s = schedule.next_opening(now_s), schedule.best_arrival(now_s)
    assert ((chances >= 0) & (chances <= 1)).all()
    assert (opening is None) == (arrival_s is None)
    if opening:
        assert now_s - 1e-3 <= opening.low_s <= opening.time_s <= opening.high_s
        assert arrival_s is not None
        assert now_s <= arrival_s < np.inf
    assert all(1 < period_s < 1e6 for period_s in schedule.periods)
    return chances.tolist(), opening, arrival_s, schedule.periods, schedule.open_for_s


@for_all(
    st.lists(st.tuples(st.sampled_from([0.125, 0.25, 0.5, 9, 700]), st.booleans()), max_size=11)
)
def observations_are_joined_into_stays(steps: list[tuple[float, bool]]) -> None:
    times_s = np.cumsum([0, *(gap_s * (1 + k * (gap_s > 1)) for k, (gap_s, _) in enumerate(steps))])
    states, schedule = [False, *(is_open for _, is_open in steps)], Schedule()
    for time_s, is_open in zip(times_s, states, strict=True):
        schedule.observe(time_s, is_open)
    kept = [
        schedule.block[name][1 : schedule.block["stays"] + 1] for name in reference.Stay._fields
    ]
    assert list(zip(*kept, strict=True)) == reference.stays(times_s, states, 0.5)


@for_all(SEEDS, examples=10)
def the_transform_gives_the_response_of_a_bank_of_oscillators(seed: int) -> None:
    schedule, random = Schedule(), np.random.default_rng(seed)
    for time_s in np.cumsum(random.uniform(2, 30, 5)):  # The fifth look starts a search.
        schedule.observe(time_s, time_s % 31 < 12)
    s = schedule.block
    whole_s, points = 3 * s["points_span_s"], slice(s["points"])
    impulses = s["point_weight"][points] * s["point_error"][points]
    on_cells_s = np.rint(s["point_s"][points] / whole_s * CELLS) * whole_s / CELLS
    expected = reference.bank_response(on_cells_s, impulses, np.arange(1, CELLS // 2) / whole_s)
    found = s["real"][1 : CELLS // 2]
    assume(expected.max() > 0)  # Looks that all agree leave nothing to transform.
    assert_close(found / found.max(), expected / expected.max(), within=1e-3)


@for_all(
    door=st.sampled_from(DOORS),
    looks=st.lists(st.tuples(st.floats(0.2, 2.5), st.integers(1, 40)), min_size=1, max_size=3),
    examples=12,
)
def a_rhythm_follows_the_phase_and_forecasts_as_its_reference(
    door: Door, looks: list[tuple[float, int]]
) -> None:
    schedule = copy.deepcopy(_trained(door))
    s, step_s = schedule.block, door.period_s / 50
    schedule.frozen, s["background_weight"], s["overlays"], s["age_hazard_hz"] = True, 0, 0, 0
    *others, rhythm = sorted(list(s.children.values())[1:], key=lambda each: each["weight"])
    for each in others:
        each["period_s"] = each["weight"] = 0
    numbers = [rhythm[name] for name in ("period_s", "origin_s", "drift", "baseline", "refresh")]
    arrays = [rhythm["profile"][:128].astype(float), rhythm["belief"].copy()]
    twin = reference.Rhythm(*numbers, *arrays)

    def present() -> tuple[reference.Stay, float]:
        stay = s["stays"] % STAYS
        fields = (s[name][stay].item() for name in reference.Stay._fields)
        return reference.Stay(*fields), s["vague_s"][stay].item()

    for gap, count in looks:
        for time_s in s["last_s"] + gap * door.period_s + step_s * np.arange(count):
            stay, vague_s = present()
            schedule.observe(time_s, door.is_open(time_s))
            if (new := present()[0]).start_s != stay.start_s:
                twin.follow(stay._replace(length_s=new.start_s - new.gap_s - stay.start_s), vague_s)
                assert np.abs(twin.belief - rhythm["belief"]).sum() < 0.2
    twin.follow(*present())
    times_s = s["last_s"] + np.linspace(0, 1.5, 100) * door.period_s
    found = schedule.probability(times_s)
    errors = np.abs(found - twin.forecast(s["last_s"], present()[0].is_open, times_s))
    assert errors.mean() < 0.015


GAPS = st.sampled_from([0, 1e-6, 0.2, 1, 7, 60, 3600, 1e5, 1e9, -0.1, -3600, -1e9])


@for_all(
    door=st.sampled_from([None, *DOORS]),
    bursts=st.lists(st.tuples(GAPS, st.integers(1, 40), st.integers(1, 9)), min_size=1, max_size=8),
    frozen=st.booleans(),
    examples=30,
)
def any_observations_leave_sound_answers_and_a_copy_that_carries_on(
    door: Door | None, bursts: list[tuple[float, int, int]], frozen: bool
) -> None:
    schedule = copy.deepcopy(_trained(door)) if door else Schedule()
    now_s, schedule.frozen = schedule.block["last_s"], frozen
    for gap_s, count, run in bursts:
        loaded = Schedule.from_knowledge({}, knowledge_of(schedule))
        for k in range(count):
            now_s += gap_s if abs(gap_s) < 1e9 or k == 0 else 3
            for each in (schedule, loaded):
                each.observe(now_s, k // run % 2 == 1)
            schedule.probability(now_s)  # Being asked must change nothing.
        assert answers(loaded, now_s) == answers(schedule, now_s)
