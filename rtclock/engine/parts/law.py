"""Calls the user's control law, and keeps its numbers. The law sees only copies of the rest."""

import math

import numpy as np

from rtclock.engine.parts.lane import what_blocks
from rtclock.engine.parts.sight import SIGHT
from rtclock.engine.state import (
    FORECAST,
    LAW_COMMANDS,
    MAX_EVENTS,
    MAX_NAMES,
    MAX_ZONES,
    MOTION,
    OUTPUTS,
    Blocked,
    Fault,
    News,
)
from rtclock.perception.zones import ZoneState
from rtclock.primitives.block import Block, Record, array, layout, rebuilt
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import address_of, call_address, copy_bytes, header, view
from rtclock.scans import MAX_BEAMS

_BLOCKING_M = 1.5  # With more room than this, a law stands for reasons of its own.
_OLDEST_SLOTS = 2**31 - 1

# The events that a law asked for, which the next tick takes.
ASKS = layout(
    count=np.int64,
    kinds=np.dtype((np.int64, (MAX_EVENTS,))),
    channels=np.dtype((np.int64, (MAX_EVENTS,))),
    numbers=np.dtype((np.int64, (MAX_EVENTS,))),
    values=np.dtype((np.float64, (MAX_EVENTS,))),
)
# A zone as a law sees it. It begins with a FORECAST's fields.
ZONE_VIEW = np.dtype(
    [*FORECAST.descr, ("since_s", "f8"), ("index", "i8"), ("open", "?"), ("blocked", "?")],
    align=True,
)
LAW = layout(
    parameters=array(np.float64),
    now=rebuilt(OUTPUTS),  # The law writes its commands and its state here.
    motion=rebuilt(MOTION),
    zones=rebuilt(array(np.uint8, ndim=2)),
    ages_s=rebuilt(array(np.float32)),
    asks=ASKS,
    has_new_commands=rebuilt(np.bool_),  # Other than the zeros of a fault, which is news.
    lane=rebuilt(layout(free_m=np.float64, width_m=np.float64)),  # The shortest that it was told.
    # These two are kept so that a failure can be explained.
    failed_seen_m=rebuilt(array(np.float32)),
    failed_sure_m=rebuilt(array(np.float32)),
)


def build_law() -> Block:
    return Block(
        LAW,
        parameters=MAX_NAMES,
        zones=(MAX_ZONES, ZONE_VIEW.itemsize),
        **dict.fromkeys(("ages_s", "failed_seen_m", "failed_sure_m"), MAX_BEAMS),
    )


def load_law(engine: Block, state: list[float], parameters: list[float]) -> None:
    part, out = engine.children["law"], engine["out"]
    part["asks"]["count"] = out["commands"] = out["named_state"] = out["blocked"] = 0
    out["named_state"][: len(state)] = state
    part["parameters"][: len(parameters)] = parameters


def rewind_failure(engine: Block) -> None:
    """Put a copy of an engine back to just before its law failed."""
    part, sight = engine.children["law"], engine.children["sight"]
    part["now"]["named_state"], part["now"]["commands"] = engine["out"]["named_state"], 0
    sight["seen_m"], sight["sure_m"] = part["failed_seen_m"], part["failed_sure_m"]


@helper
def set_parameter(e: Record, event: Record) -> None:
    if 0 <= event.channel < MAX_NAMES:
        view(header(view(e.law), LAW).parameters)[event.channel] = event.value


@helper
def take_ask(e: Record, index: int, event: Record) -> bool:
    """Fill `event` with what the law asked for in the tick before. False past the last."""
    asks = header(view(e.law), LAW).asks
    if index >= min(asks.count, MAX_EVENTS):
        asks.count = 0
        return False
    event.kind, event.channel = asks.kinds[index], asks.channels[index]
    event.number, event.value = asks.numbers[index], asks.values[index]
    return True


@helper
def _show_law(e: Record, p: Record) -> None:
    p.lane.free_m = math.inf
    copy_bytes(p.now, e.out)
    copy_bytes(p.motion, e.inputs.report.motion)
    for index in range(MAX_ZONES):
        zone, state = header(view(p.zones)[index], ZONE_VIEW), e.out.zone_states[index]
        copy_bytes(zone, e.inputs.report.forecasts[index])
        zone.since_s, zone.index = e.out.zone_since_s[index], index
        zone.open, zone.blocked = state == ZoneState.OPEN, state == ZoneState.BLOCKED
    ages_s, slots = view(p.ages_s), view(header(view(e.sight), SIGHT).measured_slots)
    slot, tick_s = e.out.slot, np.float32(e.tick_s)
    for beam in range(e.beams):
        ages_s[beam] = np.int32(min(slot - slots[beam], _OLDEST_SLOTS)) * tick_s


@helper
def run_law(e: Record, address: int) -> None:
    """A law that raises, or gives a command that is not a number, is not called again."""
    p, out = header(view(e.law), LAW), e.out
    p.has_new_commands = False
    if not out.faults:
        _show_law(e, p)
        succeeded = call_address(address, address_of(e)) != 0
        for channel in range(LAW_COMMANDS):
            succeeded &= math.isfinite(p.now.commands[channel])
            command = min(max(p.now.commands[channel], -1.0), 1.0)
            p.has_new_commands |= command != out.commands[channel]
            out.commands[channel] = command
        if not succeeded:
            sight = header(view(e.sight), SIGHT)
            copy_bytes(view(p.failed_seen_m), view(sight.seen_m))
            copy_bytes(view(p.failed_sure_m), view(sight.sure_m))
            p.asks.count = 0
            out.faults |= Fault.LAW
        else:
            for index in range(MAX_NAMES):
                out.named_state[index] = p.now.named_state[index]
    if out.faults:
        for channel in range(LAW_COMMANDS):
            out.commands[channel] = 0.0
    blocked = Blocked.NOTHING
    if not out.faults and out.commands[0] <= 0 and p.lane.free_m < _BLOCKING_M:
        blocked = what_blocks(e, header(view(e.sight), SIGHT), p.lane.width_m, p.lane.free_m)
    if blocked != out.blocked:
        out.blocked = blocked.value
        out.news |= News.BLOCKED
