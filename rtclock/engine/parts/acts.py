"""When the periodic learner acts, and which act a reward is for.

The latest acts are remembered, so an outcome may come late.
"""

import numpy as np

from rtclock.engine.parts.turns import ADVANCE, CLAIMED, PASSED, TURN
from rtclock.engine.settings import REMEMBERED_ACTS, EngineSettings
from rtclock.engine.state import ENGINE, INPUT_EVENT, EngineEvent, News
from rtclock.events import Channel, Event
from rtclock.models.period_learner.kernel import period_feedback, period_step
from rtclock.models.sbf_automaton import automaton_feedback, automaton_step
from rtclock.primitives.block import BLOCK, Block, Record, array, bounded, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, record_at, view

ACTS = layout(
    is_automaton=rebuilt(np.bool_),  # Else it is the period learner.
    delay_slots=rebuilt(np.int64),
    wait_slots=rebuilt(np.int64),
    learner_slot=bounded(np.int64),  # when the learner last stepped
    waited=bounded(np.int64),  # None of the first this many acts awaits an outcome.
    numbers=array(np.int64),  # 0 once the act has its outcome
    slots=bounded(array(np.int64)),
    learner=rebuilt(BLOCK),
)


def build_acts(s: EngineSettings, learner: Block | None) -> Block:
    remembered = REMEMBERED_ACTS if learner else 0
    return Block(
        ACTS,
        is_automaton="automaton" in s.learners,
        delay_slots=int(s.reward_delay_s / s.tick_s),
        wait_slots=s.slots(s.reward_wait_s),
        numbers=remembered,
        slots=remembered,
        learner=learner or 0,
    )


def interrupt_acts(part: Block) -> None:
    part["numbers"] = 0


@helper
def _settle(e: Record, p: Record, place: int, reward: float) -> None:
    """Tell the learner the outcome of the act remembered at `place`."""
    steps_ago = p.learner_slot - view(p.slots)[place]
    if p.is_automaton:
        automaton_feedback(view(p.learner), reward > 0, steps_ago)
    else:
        period_feedback(view(p.learner), reward > 0, steps_ago)
    view(p.numbers)[place] = 0
    e.out.act_reward = reward
    e.out.rewarded_acts += reward > 0
    e.out.news |= News.ACT_OUTCOME


@helper
def _reward_act(e: Record, p: Record, event: Record) -> bool:
    """Credit the act of the event's number or, for 0, the latest old enough to have earned it."""
    if event.channel != Channel.ANY and event.channel != Channel.FIXED_INTERVAL:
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
def _advance(e: Record, p: Record) -> None:
    numbers, slots = view(p.numbers), view(p.slots)
    if e.silence_punishes and p.waited < e.out.acts:  # Acts fall due in order, one a tick.
        p.waited = max(p.waited, e.out.acts - REMEMBERED_ACTS)
        place = p.waited % REMEMBERED_ACTS
        if numbers[place] and e.out.slot - slots[place] >= p.wait_slots:
            _settle(e, p, place, 0.0)
        p.waited += numbers[place] == 0
    if p.is_automaton:
        e.out.act_now = automaton_step(view(p.learner), e.out.elapsed)
    else:
        e.out.act_now = period_step(view(p.learner), e.out.elapsed)
    p.learner_slot = e.out.slot
    if e.out.faults and e.faults_stop_actions:
        e.out.act_now = False  # The learner hears of no outcome, and so learns nothing from it.
    if e.out.act_now:
        place = e.out.acts % REMEMBERED_ACTS
        e.out.actions += 1
        e.out.acts += 1
        numbers[place] = e.out.act_number = e.out.actions
        slots[place] = e.out.slot
        e.out.news |= News.ACT


def serve_acts(address: int) -> int:
    turn = record_at(address, TURN)
    e, event = record_at(turn.engine, ENGINE), record_at(turn.event, INPUT_EVENT)
    p = header(view(e.acts), ACTS)
    if event.kind == ADVANCE:
        _advance(e, p)
    elif event.kind == Event.REWARD and _reward_act(e, p, event):
        return CLAIMED
    elif event.kind == Event.LOST:
        for place in range(REMEMBERED_ACTS):
            view(p.numbers)[place] = 0
    elif event.kind == EngineEvent.OFFERED:
        e.out.offered += event.number
    return PASSED
