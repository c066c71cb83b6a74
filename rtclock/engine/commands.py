"""Turns a tick's outputs into the commands that go out over a link."""

import numpy as np

from rtclock.engine.state import LAW_COMMANDS, News, as_int
from rtclock.events import EVENT, Channel, Command, Link
from rtclock.primitives.block import Block, Record, array, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import bytes_at, stack_record, view
from rtclock.primitives.ring import ring_write

COMMANDS = layout(
    ring=np.int64,  # The link's, by its address; or 0.
    drives=np.bool_,  # anything at all
    drives_trials=np.bool_,
    drives_acts=np.bool_,
    drives_cues=np.bool_,
    now_ns=np.int64,
    next_alive_ns=np.int64,
    sent=array(np.float64),  # the law's outputs
)
_ALIVE_NS = 100_000_000
_ANY, TRIALS, ACTS, _CUES = (as_int(channel) for channel in Channel)
NONE = as_int(0)


def build_commands(link: Link | None, task: str | None, has_law: bool) -> Block:
    return Block(
        COMMANDS,
        ring=link.commands.block.address if link else 0,
        drives=bool(task or has_law),
        drives_trials=bool(link) and task in ("discrimination", "both"),
        drives_acts=bool(link) and task in ("fixed-interval", "both"),
        drives_cues=task == "cue",
        sent=LAW_COMMANDS,
    )


@helper
def send(c: Record, kind: Command, channel: int, number: int, value: float) -> None:
    command = stack_record(EVENT)
    command.kind, command.channel = kind.value, channel
    command.number, command.value = number, value
    ring_write(bytes_at(c.ring, 0), c.now_ns, command)


@helper
def _send_actions(c: Record, out: Record) -> None:
    if c.drives_trials and out.news & News.ANSWER:
        send(c, Command.ACTION, TRIALS, out.action_number, float(out.action))
    if c.drives_acts and out.act_now:
        send(c, Command.ACTION, ACTS, out.act_number, 0.0)
    if c.drives_cues and out.cue_action:
        send(c, Command.ACTION, _CUES, out.cue_action_number, float(out.cue_action))


@helper
def send_commands(c: Record, out: Record, now_ns: int) -> None:
    c.now_ns, sent = now_ns, view(c.sent)
    heartbeat = c.drives and now_ns >= c.next_alive_ns
    if heartbeat:
        c.next_alive_ns = now_ns + _ALIVE_NS
        send(c, Command.ALIVE, _ANY, NONE, 0.0)
    if not out.faults:
        _send_actions(c, out)
    elif heartbeat or out.news & News.FAULT:
        send(c, Command.SAFE, _ANY, NONE, 0.0)
    for channel in range(LAW_COMMANDS):
        # Repeated with each heartbeat, so that a rig that restarted catches up.
        due = out.commands[channel] != sent[channel] or (heartbeat and sent[channel] != 0)
        sent[channel] = out.commands[channel]
        if due and not out.faults:
            send(c, Command.OUTPUT, channel, NONE, sent[channel])
