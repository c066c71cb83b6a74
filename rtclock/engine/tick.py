"""One tick: a pure function of the engine's state, the slots elapsed and the inputs.

The loop, replay and `Engine.step` all call it. Its work is bounded, whatever `elapsed` is.

A learner's part joins it by three functions: `reward_*` claims a reward or declines it, `drop_*`
forgets what is under way, and `advance_*` lets the time pass.
"""

from collections.abc import Callable
from functools import partial

from rtclock.engine.parts.acts import advance_acts, drop_acts, reward_act
from rtclock.engine.parts.arrivals import note_arrival
from rtclock.engine.parts.clocks import advance_clocks, set_wall_clock
from rtclock.engine.parts.cues import advance_cues, drop_cue_trial, reward_cue_trial, set_cue
from rtclock.engine.parts.law import run_law, set_parameter, take_ask
from rtclock.engine.parts.safety import find_faults
from rtclock.engine.parts.sight import look
from rtclock.engine.parts.timers import TRIAL_TIMER, hear_interval, note_new_model, run_timers
from rtclock.engine.parts.trial import (
    advance_trial,
    drop_trial,
    hear_tone,
    hear_trial_estimate,
    reward_trial,
)
from rtclock.engine.parts.zones import ZONES, advance_zones, hear_zone
from rtclock.engine.state import CALL, ENGINE, INPUT_EVENT, NO_SCAN, EngineEvent, News, as_int
from rtclock.events import Event
from rtclock.primitives.block import Record
from rtclock.primitives.jit import compiled, entry_point, helper, kernel
from rtclock.primitives.memory import bytes_at, call_address, header, stack_record, view

# Beside its news, a tick returns these bits. 0 would mean that it raised.
DONE, HAS_WORK = 1 << 30, 1 << 31


@helper
def _take_event(e: Record, event: Record, has_model: bool) -> None:
    kind = event.kind
    if kind == Event.TONE:
        hear_tone(e, event.number, has_model)
    elif kind == Event.REWARD:
        if not (reward_trial(e, event) or reward_cue_trial(e, event) or reward_act(e, event)):
            e.out.unclaimed_rewards += event.value > 0
    elif kind == Event.LOST:
        drop_trial(e)
        drop_cue_trial(e)
        drop_acts(e)
    elif kind == Event.CUE:
        set_cue(e, as_int(event.channel), event.value > 0.5, event.number == 0)
    elif kind == EngineEvent.NEW_MODEL:
        note_new_model(e)  # The trial goes on, so that its second tone is not taken for a first.
    elif kind == EngineEvent.ESTIMATE and event.channel == TRIAL_TIMER:
        hear_trial_estimate(e, event)
    elif EngineEvent.ESTIMATE <= kind <= EngineEvent.READ_INTERVAL:
        hear_interval(e, event, has_model)
    elif kind == EngineEvent.SET_PARAMETER:
        set_parameter(e, event)
    elif kind == EngineEvent.SET_CLOCK:
        set_wall_clock(e, event.value)
    elif EngineEvent.ZONE_IN_VIEW <= kind <= EngineEvent.ZONE_OBSERVED:
        hear_zone(e, event, has_model)


def tick(address: int) -> int:
    """Given a CALL, advance by `elapsed` slots, take `inputs`, write `out` and return its news."""
    call = header(bytes_at(address, 0), CALL)
    e = header(bytes_at(call.engine, 0), ENGINE)
    out, has_model, faults_before = e.out, call.timers_size > 0, e.out.faults
    has_zones = view(header(view(e.zones), ZONES).zones).size > 0
    out.slot += call.elapsed
    out.elapsed, out.elapsed_s = call.elapsed, call.elapsed * e.tick_s
    out.time_s = out.slot * e.tick_s
    out.news = out.requests = 0
    advance_clocks(e)
    note_arrival(e)
    look(e, has_zones or call.law != 0)
    find_faults(e)

    asked, asks = stack_record(INPUT_EVENT), 0
    while call.law and take_ask(e, asks, asked):
        _take_event(e, asked, has_model)
        asks += 1
    for index in range(e.inputs.event_count):
        _take_event(e, header(e.inputs.events[index], INPUT_EVENT), has_model)
    has_work = (has_zones and advance_zones(e, has_model)) or e.inputs.scan_index != NO_SCAN
    advance_trial(e, has_model)
    if has_model:
        run_timers(e, bytes_at(call.timers, call.timers_size))
    advance_acts(e)
    advance_cues(e)
    if call.law:
        run_law(e, call.law)
    if out.faults != faults_before:
        out.news |= News.FAULT
    return out.news | DONE | (HAS_WORK if has_work else 0)


@kernel
def _call(function: int, argument: int) -> int:
    return call_address(function, argument)


def ticker(call_at: int) -> Callable[[], int]:
    """Ticks with the CALL at this address. Checking types would take longer than a quiet tick."""
    return partial(compiled(_call, "(int64, int64)"), entry_point(tick), call_at)
