"""One tick: a pure function of the engine's state, the slots elapsed and the inputs.

Its work is bounded, whatever `elapsed` is. This module also puts its parts together in one block.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rtclock.engine.parts.acts import build_acts, interrupt_acts, serve_acts
from rtclock.engine.parts.cues import build_cues, interrupt_cues, serve_cues, set_cue
from rtclock.engine.parts.law import build_law, run_law, set_parameter, take_ask
from rtclock.engine.parts.safety import build_safety, find_faults, forget_arrivals, note_arrival
from rtclock.engine.parts.sight import build_sight, look
from rtclock.engine.parts.timers import build_timers, interrupt_timers, timers_have_work
from rtclock.engine.parts.trial import build_trial, serve_trial
from rtclock.engine.parts.turns import give_turn
from rtclock.engine.parts.zones import build_zones, interrupt_zones, serve_zones
from rtclock.engine.settings import EngineSettings
from rtclock.engine.state import (
    ENGINE,
    INPUT_EVENT,
    MAX_CUES,
    MAX_SECTORS,
    MAX_ZONES,
    NO_ACTION,
    NO_SCAN,
    EngineEvent,
    News,
    as_int,
    unknown_report,
)
from rtclock.errors import InputError
from rtclock.events import Event
from rtclock.feed import SECTOR
from rtclock.primitives.block import Block, Record
from rtclock.primitives.jit import entry_point, helper
from rtclock.primitives.memory import header, record_at, stack_record
from rtclock.scans import MAX_BEAMS


def build_block(s: EngineSettings, learners: Mapping[str, Any]) -> Block:
    """`learners` are those that are on. Their own blocks move into it."""
    blocks = {name: learner.block for name, learner in learners.items()}
    cues = learners["cue_agent"].settings["cues"] if "cue_agent" in learners else 0
    if cues > MAX_CUES:
        raise InputError(f"An engine has at most {MAX_CUES} cues, and this cue agent has {cues}.")
    block = Block(
        ENGINE,
        scan_m=np.full(MAX_BEAMS, np.nan, np.float32),
        sectors=(MAX_SECTORS, SECTOR.itemsize),
        tick_s=s.tick_s,
        sight=build_sight(s),
        safety=build_safety(s),
        zones=build_zones(s),
        timers=build_timers(s),
        trial=build_trial(s, blocks.get("agent")),
        acts=build_acts(s, blocks.get("automaton") or blocks.get("period_learner")),
        cues=build_cues(s, blocks.get("cue_agent"), cues),
        law=build_law(),
    )
    block["inputs"]["scan_index"], block["inputs"]["report"] = NO_SCAN, unknown_report()
    out = block["out"]
    out["action"] = NO_ACTION
    for name in ("interval_s", "seconds", "low", "high", "reward", "intervals", "pace"):
        out[name] = math.nan
    return block


def switch_on_parts(call: np.ndarray, s: EngineSettings) -> None:
    """Compile or load the parts that are on, and put their addresses into a CALL."""
    for serve, on in (
        (serve_zones, s.zones),
        (serve_trial, s.perceives_time),
        (serve_acts, {"period", "automaton"} & set(s.learners)),
        (serve_cues, "cue" in s.learners),
    ):
        call[serve.__name__] = entry_point(serve) if on else 0


def interrupt(block: Block) -> None:
    """An unknown time has passed since the last tick, so nothing under way carries over."""
    forget_arrivals(block.children["safety"])
    interrupt_timers(block.children["timers"])
    interrupt_acts(block.children["acts"])
    interrupt_cues(block)
    interrupt_zones(block)


@helper
def _set_wall_clock(e: Record, epoch_s: float) -> None:
    for zone in range(MAX_ZONES):  # How long ago each changed is as true as before.
        e.out.zone_since_s[zone] += epoch_s - e.epoch_s
    e.epoch_s, e.out.wall_s = epoch_s, epoch_s + e.out.time_s


@helper
def _take_event(call: Record, e: Record, event: Record) -> None:
    if event.kind == Event.CUE:
        set_cue(e, as_int(event.channel), event.value > 0.5, event.number == 0)
    elif event.kind == EngineEvent.SET_PARAMETER:
        set_parameter(e, event)
    elif event.kind == EngineEvent.SET_CLOCK:
        _set_wall_clock(e, event.value)
    elif event.kind:
        for part in (call.serve_trial, call.serve_cues, call.serve_acts, call.serve_zones):
            if give_turn(call, part, event):
                return
        e.out.unclaimed_rewards += event.kind == Event.REWARD and event.value > 0


@helper
def tick(call: Record) -> bool:
    """Advance by `elapsed` slots, take `inputs` and write `out`. Says whether workers have work."""
    e = record_at(call.engine, ENGINE)
    out, faults_before = e.out, e.out.faults
    e.has_model = call.timers_size > 0
    out.slot += call.elapsed
    out.elapsed, out.elapsed_s = call.elapsed, call.elapsed * e.tick_s
    out.time_s = out.slot * e.tick_s
    out.wall_s, out.pace = e.epoch_s + out.time_s, e.inputs.report.pace
    # Felt time runs on between scans at the latest pace, and like a clock until there is one.
    out.felt_s += out.elapsed_s * (1.0 if math.isnan(out.pace) else out.pace)
    out.news = out.requests = 0
    look(e, call.serve_zones != 0 or call.law != 0, int(note_arrival(e)))
    find_faults(e)

    asked, asks = stack_record(INPUT_EVENT), 0
    while call.law and take_ask(e, asks, asked):
        _take_event(call, e, asked)
        asks += 1
    for index in range(e.inputs.event_count):
        _take_event(call, e, header(e.inputs.events[index], INPUT_EVENT))
    advance = stack_record(INPUT_EVENT)
    zones_have_work = give_turn(call, call.serve_zones, advance)
    give_turn(call, call.serve_trial, advance)
    if e.has_model and timers_have_work(e):
        give_turn(call, call.serve_timers, advance)
    give_turn(call, call.serve_acts, advance)
    give_turn(call, call.serve_cues, advance)
    if call.law:
        run_law(e, call.law)
    if out.faults != faults_before:
        out.news |= News.FAULT
    return zones_have_work or e.inputs.scan_index != NO_SCAN
