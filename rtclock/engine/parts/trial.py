"""A trial: from two tones, through the timing agent's answer, to its reward.

Real tones come whatever the agent does, so it is only offered the actions that fit: it waits until
the second tone, then answers.
"""

import math
from enum import IntEnum

import numpy as np

from rtclock.engine.parts.timers import (
    TRIAL_TIMER,
    hear_interval,
    judge_estimate,
    note_new_model,
    request_estimate,
    start_timer,
    stop_timer,
)
from rtclock.engine.parts.turns import ADVANCE, CLAIMED, PASSED, TURN
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import ENGINE, INPUT_EVENT, NO_ACTION, EngineEvent, News, Outcome, as_int
from rtclock.events import Channel, Event
from rtclock.models.agents.timing_agent import (
    Action,
    State,
    agent_abort,
    agent_end,
    agent_start,
    agent_step,
    agent_td_error,
)
from rtclock.primitives.block import BLOCK, Block, Record, bounded, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, record_at, view

TRIAL = layout(
    agent_on=rebuilt(np.bool_),
    made_up=rebuilt(np.bool_),  # The built-in task makes the tones, and no others count.
    decision_s=rebuilt(np.float64),
    wait_slots=rebuilt(np.int64),
    phase=np.int64,
    phase_slot=bounded(np.int64),
    decisions=bounded(np.int64),
    agent=rebuilt(BLOCK),
)


class Phase(IntEnum):
    IDLE = 0
    OPENING = 1  # The first tone has come; the outputs still describe the trial before.
    TIMING = 2
    AWAITING_ESTIMATE = 3
    AWAITING_REWARD = 4


MADE_UP = 1.0  # The value of a built-in task's tones.
_TIMER = as_int(TRIAL_TIMER)
_ONLY_START = as_int(1 << Action.START)
_ONLY_WAIT = 1 << Action.WAIT
_ANSWERS = 1 << Action.SHORT | 1 << Action.LONG
_TONE, _INTERVAL = int(State.TONE), int(State.INTERVAL)


def build_trial(s: EngineSettings, agent: Block | None) -> Block:
    return Block(
        TRIAL,
        agent_on=agent is not None,
        made_up=s.discrimination is not None,
        decision_s=s.decision_s,
        wait_slots=max(2, s.slots(s.answer_wait_s)),
        agent=agent or 0,
    )


def interrupt_trial(part: Block) -> None:
    """A reward or an estimate that it awaits will never come. The agent drops its episode later."""
    if part["phase"] >= Phase.AWAITING_ESTIMATE:
        part["phase"] = Phase.IDLE


@helper
def _step_agent(e: Record, state: int, perceived_steps: float, steps: int, allowed: int) -> int:
    agent = view(header(view(e.trial), TRIAL).agent)
    action = agent_step(agent, 0.0, state, perceived_steps, steps, allowed)
    e.out.td_error = agent_td_error(agent)
    e.out.news |= News.TD_ERROR
    return action


@helper
def _end_trial(e: Record, outcome: Outcome) -> None:
    """End the trial under way, if any. A LEARNED one has its `reward` and `was_correct` set."""
    p = header(view(e.trial), TRIAL)
    if p.phase == Phase.IDLE or p.phase == Phase.OPENING:
        p.phase = Phase.IDLE.value
        return
    if outcome == Outcome.LEARNED:
        agent_end(view(p.agent), e.out.reward)
        e.out.td_error = agent_td_error(view(p.agent))
        e.out.news |= News.TD_ERROR
        e.out.episodes += 1
        e.out.correct += e.out.was_correct
    else:
        if p.agent_on:
            agent_abort(view(p.agent))
        e.out.skipped += outcome != Outcome.PROBE and outcome != Outcome.TIMED_ONLY
    e.out.outcome = outcome.value
    e.out.news |= News.TRIAL_END
    stop_timer(e, _TIMER)
    p.phase, p.phase_slot = Phase.IDLE.value, e.out.slot


@helper
def _reward_trial(e: Record, p: Record, event: Record) -> bool:
    mine = event.channel == Channel.ANY or event.channel == Channel.DISCRIMINATION
    named = event.number == 0 or event.number == e.out.action_number
    # The answer goes out after its tick, so a reward within that tick is for something else.
    awaited = p.phase == Phase.AWAITING_REWARD and e.out.slot > p.phase_slot
    if not (awaited and mine and named):
        return False
    e.out.reward = event.value
    e.out.was_correct |= event.value > 0
    _end_trial(e, Outcome.LEARNED)
    return True


@helper
def _stop_waiting(e: Record, p: Record) -> None:
    outcome = Outcome.INTERRUPTED
    if p.phase == Phase.AWAITING_REWARD:
        outcome = Outcome.UNANSWERED
        if e.silence_punishes:
            e.out.reward, outcome = 0.0, Outcome.LEARNED
    _end_trial(e, outcome)


@helper
def _take_tone(e: Record, p: Record, number: int) -> None:
    """`number` is 1 or 2, or 0 to take first and second tones by turns."""
    if p.phase == Phase.TIMING and number != 1:
        e.out.tone = 2
        e.out.news |= News.TONE
        e.out.interval_s = (e.out.slot - p.phase_slot) * e.tick_s
        p.phase, p.phase_slot = Phase.AWAITING_ESTIMATE.value, e.out.slot
        if e.has_model:
            request_estimate(e, _TIMER)
        else:
            _end_trial(e, Outcome.NO_MODEL)
    elif p.phase == Phase.OPENING and number != 1:  # Both tones at once: nothing to time.
        e.out.skipped += 1
        e.out.news |= News.TONE
        p.phase, p.phase_slot = Phase.IDLE.value, e.out.slot
    elif number != 2:
        _stop_waiting(e, p)
        start_timer(e, _TIMER)
        p.phase, p.phase_slot = Phase.OPENING.value, e.out.slot


@helper
def _take_estimate(e: Record, p: Record, event: Record) -> None:
    if p.phase != Phase.AWAITING_ESTIMATE or event.number != p.phase_slot:
        return
    informative, holed = judge_estimate(e, event)
    e.out.seconds, e.out.low, e.out.high = event.value, event.low, event.high
    e.out.informative = informative
    e.out.news |= News.ESTIMATE
    if not informative:
        _end_trial(e, Outcome.HOLE if holed else Outcome.UNINFORMATIVE)
    elif not p.agent_on:
        _end_trial(e, Outcome.TIMED_ONLY)
    elif e.out.faults and e.faults_stop_actions:  # No answer goes out, so none may be judged.
        _end_trial(e, Outcome.INTERRUPTED)
    else:
        e.out.action = _step_agent(e, _TONE, event.value / p.decision_s, 1, _ANSWERS)
        e.out.actions += 1
        e.out.action_number = e.out.actions
        e.out.news |= News.ANSWER
        p.phase, p.phase_slot = Phase.AWAITING_REWARD.value, e.out.slot


@helper
def _begin_trial(e: Record, p: Record) -> None:
    e.out.tone, e.out.action, e.out.informative, e.out.was_correct = 1, NO_ACTION, 0, 0
    e.out.interval_s = e.out.seconds = e.out.low = e.out.high = e.out.reward = math.nan
    e.out.news |= News.TONE
    p.phase, p.decisions = Phase.TIMING.value, 0
    if p.agent_on:
        agent_start(view(p.agent), _ONLY_START)
        _step_agent(e, _TONE, math.nan, 1, _ONLY_WAIT)


@helper
def _advance(e: Record, p: Record) -> None:
    waited = e.out.slot - p.phase_slot
    if p.phase == Phase.OPENING:
        if not e.out.news & News.TRIAL_END:  # Else the last trial's results stand for this tick.
            _begin_trial(e, p)
    elif p.phase == Phase.TIMING:
        due = int(waited * e.tick_s / p.decision_s)
        if p.agent_on and due > p.decisions:
            _step_agent(e, _INTERVAL, math.nan, due - p.decisions, _ONLY_WAIT)
            p.decisions = due
    elif p.phase != Phase.IDLE and waited > p.wait_slots:
        _stop_waiting(e, p)


def serve_trial(address: int) -> int:
    """It also serves the user's own intervals, which share the trial's timers."""
    turn = record_at(address, TURN)
    e, event = record_at(turn.engine, ENGINE), record_at(turn.event, INPUT_EVENT)
    p, kind = header(view(e.trial), TRIAL), event.kind
    if kind == ADVANCE:
        _advance(e, p)
    elif kind == Event.TONE and (event.value == MADE_UP or not p.made_up):
        _take_tone(e, p, event.number)
    elif kind == Event.REWARD and _reward_trial(e, p, event):
        return CLAIMED
    elif kind == Event.LOST:
        _end_trial(e, Outcome.INTERRUPTED)
    elif kind == EngineEvent.JUDGED and p.phase == Phase.AWAITING_REWARD:
        e.out.was_correct, e.out.reward = event.value > 0, 0.0
        if event.number:
            _end_trial(e, Outcome.PROBE)
    elif kind == EngineEvent.NEW_MODEL:
        note_new_model(e)  # The trial goes on, so that its second tone is not taken for a first.
    elif kind == EngineEvent.ESTIMATE and event.channel == TRIAL_TIMER:
        _take_estimate(e, p, event)
    elif EngineEvent.ESTIMATE <= kind <= EngineEvent.READ_INTERVAL:
        hear_interval(e, event)
    return PASSED
