"""The cues that are on, and the cue agent's trials: from a cue, through one action, to a reward."""

from enum import IntEnum

import numpy as np

from rtclock.engine.parts.turns import ADVANCE, CLAIMED, PASSED, TURN
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import ENGINE, INPUT_EVENT, MAX_CUES, News
from rtclock.events import Channel, Event
from rtclock.models.agents.cue_kernel import CUE_AGENT, cue_abort, cue_end, cue_start, cue_step
from rtclock.primitives.block import BLOCK, Block, Record, bounded, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, record_at, view

CUES = layout(
    # These four have a bit per cue:
    heard=rebuilt(np.int64),  # those that the agent has, if it is on;
    starters=rebuilt(np.int64),  # those that start a trial;
    rose=np.int64,  # those that came on in this tick, and may be off again;
    shown=np.int64,  # and those that the agent last saw.
    on_felt_time=rebuilt(np.bool_),
    step_s=rebuilt(np.float64),
    longest_s=rebuilt(np.float64),
    wait_slots=rebuilt(np.int64),
    phase=np.int64,
    began_s=np.float64,  # These two are by the agent's clock.
    stepped_s=bounded(np.float64),
    acted_slot=np.int64,
    # Whether the start cues flicker, and what they show if each change must last. In steps.
    **dict.fromkeys(("read_at", "gap", "brief_gaps", "long_gaps", "doubt"), np.float64),
    steady=np.bool_,
    agent=rebuilt(BLOCK),
)
_WHOLE_STEP = 0.999  # However a sum of ticks rounds.
_BRIEF_STEPS = 4.5  # A shorter gap in the start cues is a brief one.
_FLICKERS, _KEPT = 2.5, 0.98  # Gaps of each kind that make a flicker, and how their counts fade.


class Phase(IntEnum):
    IDLE = 0
    RUNNING = 1
    AWAITING_REWARD = 2


def build_cues(s: EngineSettings, agent: Block | None, cues: int) -> Block:
    return Block(
        CUES,
        heard=(1 << cues) - 1,
        starters=sum({1 << cue for cue in s.start_cues}),
        on_felt_time=s.cue_clock == "felt",
        step_s=s.cue_step_s,
        longest_s=s.cue_trial_s,
        wait_slots=s.slots(s.answer_wait_s),
        agent=agent or 0,
    )


def interrupt_cues(engine: Block) -> None:
    """The agent drops its episode when the next one starts."""
    engine.children["cues"]["phase"] = Phase.IDLE
    engine["out"]["cues"] = 0


@helper
def set_cue(e: Record, cue: int, on: bool, may_start: bool) -> None:
    if 0 <= cue < MAX_CUES and on != (e.out.cues >> cue & 1):
        e.out.cues ^= 1 << cue
        e.out.news |= News.CUES
        if on and may_start:
            header(view(e.cues), CUES).rose |= 1 << cue


@helper
def _drop_trial(e: Record, p: Record) -> None:
    p.rose = 0  # A trial that was about to start goes too.
    if p.phase != Phase.IDLE:
        cue_abort(view(p.agent))
        p.phase = Phase.IDLE.value
        e.out.skipped_cue_trials += 1


@helper
def _end_trial(e: Record, p: Record, reward: float) -> None:
    cue_end(view(p.agent), reward)
    e.out.cue_overflows = header(view(p.agent), CUE_AGENT).overflows
    p.phase, e.out.cue_reward = Phase.IDLE.value, reward
    e.out.cue_trials += 1
    e.out.rewarded_cue_trials += reward > 0
    e.out.news |= News.CUE_OUTCOME


@helper
def _reward_trial(e: Record, p: Record, event: Record) -> bool:
    mine = event.channel == Channel.ANY or event.channel == Channel.CUE
    named = event.number == 0 or event.number == e.out.cue_action_number
    if p.phase != Phase.AWAITING_REWARD or not (mine and named):
        return False
    _end_trial(e, p, event.value)
    return True


@helper
def _start_lag(p: Record, on: bool, rose: bool, now: float) -> float:
    """How many steps ago a trial started, if that shows now; or else -1.

    Start cues that go off both briefly and for long flicker, and a rise must then last to count.
    """
    elapsed, p.read_at = min(max(now - p.read_at, 0.0), _BRIEF_STEPS / 2), now
    if rose and p.gap > 0.0:
        p.brief_gaps = p.brief_gaps + 1 if p.gap < _BRIEF_STEPS else p.brief_gaps * _KEPT
        p.long_gaps = p.long_gaps + 1 if p.gap >= _BRIEF_STEPS else p.long_gaps * _KEPT
    p.gap = 0.0 if on else p.gap + elapsed
    p.doubt, lag = max(p.doubt + (elapsed if on != p.steady else -elapsed), 0.0), -1.0
    if p.doubt > _BRIEF_STEPS:
        p.steady, p.doubt, lag = on, 0.0, p.doubt - elapsed if on else -1.0
    return lag if min(p.brief_gaps, p.long_gaps) > _FLICKERS else rose - 1.0


@helper
def _advance(e: Record, p: Record) -> None:
    out = e.out
    shown, starters = (out.cues | p.rose) & p.heard, p.starters & p.heard
    now_s = out.felt_s if p.on_felt_time else out.time_s
    lag = _start_lag(p, shown & starters != 0, p.rose & starters != 0, now_s / p.step_s)
    starts, p.rose, out.cue_action = lag >= 0.0, 0, 0
    if p.phase == Phase.AWAITING_REWARD and out.slot - p.acted_slot > p.wait_slots:
        if e.silence_punishes:
            _end_trial(e, p, 0.0)
        _drop_trial(e, p)
    held = out.faults != 0 and e.faults_stop_actions
    if p.phase == Phase.AWAITING_REWARD or held:  # A new trial would take the last one's reward.
        if p.phase == Phase.RUNNING:
            _drop_trial(e, p)
        out.skipped_cue_trials += starts
        return
    if p.phase == Phase.RUNNING and (starts or now_s - p.began_s > p.longest_s):
        _end_trial(e, p, 0.0)
    steps = (now_s - p.stepped_s) / p.step_s
    if not (starts or (p.phase == Phase.RUNNING and (shown != p.shown or steps > _WHOLE_STEP))):
        return
    if starts:
        action = cue_start(view(p.agent), shown)
        p.phase, p.began_s = Phase.RUNNING.value, now_s
    else:
        action = cue_step(view(p.agent), 0.0, shown, steps)
    p.shown, p.stepped_s = shown, max(now_s - max(lag, 0.0) * p.step_s, 0.0)
    if action > 0:
        p.phase, p.acted_slot = Phase.AWAITING_REWARD.value, out.slot
        out.actions += 1
        out.cue_action, out.cue_action_number = action, out.actions
        out.news |= News.CUE_ACTION


def serve_cues(address: int) -> int:
    turn = record_at(address, TURN)
    e, event = record_at(turn.engine, ENGINE), record_at(turn.event, INPUT_EVENT)
    p = header(view(e.cues), CUES)
    if event.kind == ADVANCE:
        _advance(e, p)
    elif event.kind == Event.REWARD and _reward_trial(e, p, event):
        return CLAIMED
    elif event.kind == Event.LOST:
        _drop_trial(e, p)
    return PASSED
