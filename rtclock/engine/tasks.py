"""The built-in tasks: a link that makes up tones and rewards, as a rig would sense them.

The slot serves it after each tick, and the next tick takes its events. If the loop drives a real
rig with the same task, the tones and rewards go out to that rig too.
"""

from enum import IntEnum

import numpy as np

from rtclock.engine.commands import ACTS, COMMANDS, NONE, TRIALS, send
from rtclock.engine.parts.trial import MADE_UP
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import ENGINE, EngineEvent, News, as_int
from rtclock.events import EVENT, Command, Event
from rtclock.models.agents.discrimination_task import draw_trial, judge
from rtclock.models.periodic.fixed_interval_task import (
    FIXED_INTERVAL,
    interval_advance,
    interval_collect,
)
from rtclock.primitives.block import BLOCK, Block, Record, layout
from rtclock.primitives.jit import entry_point, helper
from rtclock.primitives.memory import header, record_at, stack_record, view
from rtclock.primitives.ring import Ring, ring_write

_TASKS = layout(
    engine=np.int64,  # These two are addresses.
    commands=np.int64,
    pause_slots=np.int64,
    wait_slots=np.int64,
    phase=np.int64,
    phase_slot=np.int64,
    drawn_s=np.float64,
    is_probe=np.bool_,
    events=BLOCK,
    discrimination=BLOCK,  # These two are empty for a task that is off.
    fixed_interval=BLOCK,
)
_EVENTS_A_TICK = 8


class _Phase(IntEnum):
    PAUSE = 0
    INTERVAL = 1
    AWAITING_ANSWER = 2


class Tasks:
    def __init__(self, s: EngineSettings) -> None:
        trials, acts = s.discrimination, s.fixed_interval
        self.events = Ring(_EVENTS_A_TICK, EVENT)
        self.block = Block(
            _TASKS,
            pause_slots=s.slots(trials.pause_s) if trials else 0,
            wait_slots=max(2, s.slots(s.answer_wait_s)),
            events=self.events.block,
            discrimination=trials.build(s.seed) if trials else 0,
            fixed_interval=acts.build(s.tick_s, s.seed) if acts else 0,
        )

    def job(self, engine: Block, commands: Block) -> tuple[int, int]:
        self.block["engine"], self.block["commands"] = engine.address, commands.address
        return entry_point(serve_tasks), self.block.address


@helper
def _tell(t: Record, kind: int, channel: int, number: int, value: float) -> None:
    event = stack_record(EVENT)
    event.kind, event.channel, event.number, event.value = kind, channel, number, value
    ring_write(view(t.events), NONE, event)


@helper
def _run_trials(t: Record, e: Record, rig: Record) -> None:
    out, phase, tone = e.out, t.phase, NONE
    waited = out.slot - t.phase_slot
    if phase == _Phase.PAUSE:
        if waited >= t.pause_slots and e.has_model and not out.faults:
            t.drawn_s, t.is_probe = draw_trial(view(t.discrimination))
            t.phase, tone = _Phase.INTERVAL.value, 1
    elif phase == _Phase.INTERVAL:
        if (waited + 0.5) * e.tick_s >= t.drawn_s:
            t.phase, tone = _Phase.AWAITING_ANSWER.value, 2
    elif out.news & News.ANSWER:
        correct, reward = judge(view(t.discrimination), t.drawn_s, t.is_probe, out.action)
        _tell(t, EngineEvent.JUDGED.value, TRIALS, as_int(t.is_probe), 1.0 * correct)
        _tell(t, Event.REWARD.value, TRIALS, out.action_number, reward)
        if rig.drives_trials and reward > 0 and not out.faults:
            send(rig, Command.REWARD, TRIALS, NONE, reward)
        t.phase = _Phase.PAUSE.value
    elif out.news & News.TRIAL_END or waited > t.wait_slots:
        t.phase = _Phase.PAUSE.value
    if tone:
        _tell(t, Event.TONE.value, TRIALS, tone, MADE_UP)
        if rig.drives_trials and not out.faults:
            send(rig, Command.TONE, TRIALS, tone, 0.0)
    if t.phase != phase:
        t.phase_slot = out.slot


@helper
def _run_acts(t: Record, out: Record, rig: Record) -> None:
    block = view(t.fixed_interval)
    offered = header(block, FIXED_INTERVAL).offered
    interval_advance(block, out.elapsed)
    offers = header(block, FIXED_INTERVAL).offered - offered
    if offers:
        _tell(t, EngineEvent.OFFERED.value, ACTS, offers, 0.0)
    if out.act_now:
        reward = 1.0 if interval_collect(block) else 0.0
        _tell(t, Event.REWARD.value, ACTS, out.act_number, reward)
        if rig.drives_acts and reward > 0 and not out.faults:
            send(rig, Command.REWARD, ACTS, NONE, reward)


def serve_tasks(address: int) -> int:
    t = record_at(address, _TASKS)
    e, rig = record_at(t.engine, ENGINE), record_at(t.commands, COMMANDS)
    if view(t.discrimination).size:
        _run_trials(t, e, rig)
    if view(t.fixed_interval).size:
        _run_acts(t, e.out, rig)
    return 1
