"""The fixed-interval task: when the periodic learner acts, and which act a reward is for.

The latest acts are remembered, so an outcome may come late.
"""

from enum import IntEnum

import numpy as np

from rtclock.engine.settings import REMEMBERED_ACTS, EngineSettings
from rtclock.engine.state import News
from rtclock.events import Channel
from rtclock.models.period_learner.kernel import period_feedback, period_step
from rtclock.models.periodic.fixed_interval_task import (
    FIXED_INTERVAL,
    FixedIntervalTask,
    interval_advance,
    interval_collect,
)
from rtclock.models.sbf_automaton import automaton_feedback, automaton_step
from rtclock.primitives.block import BLOCK, Block, Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, view

ACTS = layout(
    actor=np.int64,
    built_in=np.bool_,  # The task makes the rewards.
    delay_slots=np.int64,
    wait_slots=np.int64,
    learner_slot=np.int64,  # when the learner last stepped
    waited=np.int64,  # None of the first this many acts awaits an outcome.
    numbers=array(np.int64),  # 0 once the act has its outcome
    slots=array(np.int64),
    period_learner=BLOCK,
    automaton=BLOCK,
    task=BLOCK,
)


class Actor(IntEnum):
    NONE = 0
    PERIOD_LEARNER = 1
    AUTOMATON = 2


def build_acts(s: EngineSettings, period_learner: Block, automaton: Block) -> Block:
    otherwise = Actor.AUTOMATON if "automaton" in s.learners else Actor.NONE
    return Block(
        ACTS,
        actor=Actor.PERIOD_LEARNER if "period" in s.learners else otherwise,
        built_in=s.fixed_interval is not None,
        delay_slots=int(s.reward_delay_s / s.tick_s),
        wait_slots=s.slots(s.reward_wait_s),
        numbers=REMEMBERED_ACTS,
        slots=REMEMBERED_ACTS,
        period_learner=period_learner,
        automaton=automaton,
        task=(s.fixed_interval or FixedIntervalTask()).build(s.tick_s, s.seed),
    )


def interrupt_acts(part: Block) -> None:
    part["numbers"] = 0


@helper
def _settle(e: Record, p: Record, place: int, reward: float) -> None:
    """Tell the learner the outcome of the act remembered at `place`."""
    steps_ago = p.learner_slot - view(p.slots)[place]
    if p.actor == Actor.AUTOMATON:
        automaton_feedback(view(p.automaton), reward > 0, steps_ago)
    else:
        period_feedback(view(p.period_learner), reward > 0, steps_ago)
    view(p.numbers)[place] = 0
    e.out.act_reward = reward
    e.out.rewarded_acts += reward > 0
    e.out.news |= News.ACT_OUTCOME


@helper
def reward_act(e: Record, event: Record) -> bool:
    """Credit the act of the event's number or, for 0, the latest old enough to have earned it."""
    p = header(view(e.acts), ACTS)
    if p.built_in or not (event.channel == Channel.ANY or event.channel == Channel.FIXED_INTERVAL):
        return False
    numbers, slots = view(p.numbers), view(p.slots)
    for age in range(1, min(e.out.acts, REMEMBERED_ACTS) + 1):
        place = (e.out.acts - age) % REMEMBERED_ACTS
        old_enough = e.out.slot - slots[place] >= p.delay_slots
        if numbers[place] == event.number if event.number else old_enough:
            awaited = numbers[place] != 0
            if awaited:
                _settle(e, p, place, event.value)
            return awaited
    return False


@helper
def drop_acts(e: Record) -> None:
    numbers = view(header(view(e.acts), ACTS).numbers)
    for place in range(numbers.size):
        numbers[place] = 0


@helper
def advance_acts(e: Record) -> None:
    p = header(view(e.acts), ACTS)
    if p.actor == Actor.NONE:
        return
    numbers, slots = view(p.numbers), view(p.slots)
    if e.silence_punishes and p.waited < e.out.acts:  # Acts fall due in order, one a tick.
        p.waited = max(p.waited, e.out.acts - REMEMBERED_ACTS)
        place = p.waited % REMEMBERED_ACTS
        if numbers[place] and e.out.slot - slots[place] >= p.wait_slots:
            _settle(e, p, place, 0.0)
        p.waited += numbers[place] == 0
    if p.actor == Actor.AUTOMATON:
        e.out.act_now = automaton_step(view(p.automaton), e.out.elapsed)
    else:
        e.out.act_now = period_step(view(p.period_learner), e.out.elapsed)
    p.learner_slot = e.out.slot
    if e.out.faults and e.faults_stop_actions:
        e.out.act_now = False  # The learner hears of no outcome, and so learns nothing from it.
    if p.built_in:
        interval_advance(view(p.task), e.out.elapsed)
        e.out.offered = header(view(p.task), FIXED_INTERVAL).offered
    if e.out.act_now:
        place = e.out.acts % REMEMBERED_ACTS
        e.out.actions += 1
        e.out.acts += 1
        numbers[place] = e.out.act_number = e.out.actions
        slots[place] = e.out.slot
        e.out.news |= News.ACT
        if p.built_in:
            _settle(e, p, place, 1.0 if interval_collect(view(p.task)) else 0.0)
