"""From commands to bytes, no faster than the line and the rig take them. `s` is the LINK header."""

from firmware_bridge.rig import state
from firmware_bridge.rig.firmware import rig_protocol as wire
from firmware_bridge.rig.state import LINE, LINE_WORDS, NS_PER_MS, OUTPUT_CHANNELS, Kind
from rtclock.events import EVENT, Command
from rtclock.primitives.block import Bytes, Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, stack_record, view
from rtclock.primitives.ring import GONE, ring_oldest, ring_read, ring_written

_MAX_BACKLOG_NS = 15 * NS_PER_MS  # in the port, where SAFE cannot overtake it
# Outputs take at most half of the line, but may run ahead, so that a lone change never waits.
_OUTPUT_SPACING, _OUTPUT_BURST_NS = 2, 25 * NS_PER_MS
_REPEAT_NS = 50 * NS_PER_MS  # Sooner than this, an unchanged value is not sent again.
_RESEND_NS = wire.RESEND_MS * NS_PER_MS
_LOOP_GONE_NS = 300 * NS_PER_MS
_LARGEST_REWARD = 1000.0


@helper
def _queued(s: Record, seq: int) -> Record:
    return header(view(s.queue)[seq % wire.QUEUE_LINES], LINE)


@helper
def _enqueue(s: Record, kind: int, command: Record, value: int, stamp_ns: int) -> None:
    s.queued += 1
    line = _queued(s, s.queued)
    line.kind, line.seq = kind, s.queued
    line.channel, line.number, line.value = command.channel, command.number, value
    view(s.queued_ns)[s.queued % wire.QUEUE_LINES] = stamp_ns


@helper
def make_safe(s: Record, now_ns: int) -> None:
    """Withdraw all that is waiting, and put SAFE in its place."""
    s.loop_heard_ns = 0
    for channel in range(OUTPUT_CHANNELS):
        view(s.outputs)[channel] = view(s.outputs_sent)[channel] = view(s.output_ns)[channel] = 0
    if not s.connected:  # A new session begins safe.
        return
    waiting = s.queued - s.acked
    if waiting and _queued(s, s.acked + 1).kind == Kind.SAFE:
        waiting -= 1
        if not waiting:
            return
    s.counters.dropped_commands += waiting
    s.owes_lost |= waiting > 0
    s.acked = s.sent = s.queued
    _enqueue(s, Kind.SAFE.value, stack_record(EVENT), 0, now_ns)


@helper
def _thousandths(value: float, largest: float) -> int:
    return round(min(max(value, -largest), largest) * wire.FULL_SCALE) if value == value else 0


@helper
def _take_command(s: Record, command: Record, stamp_ns: int, now_ns: int) -> None:
    usable = s.connected and now_ns - stamp_ns <= wire.COMMAND_LIFE_MS * NS_PER_MS
    if command.kind == Command.SAFE:
        make_safe(s, now_ns)
    elif command.kind == Command.OUTPUT:
        if 0 <= command.channel < OUTPUT_CHANNELS:
            level = _thousandths(command.value, 1.0) if usable else 0
            view(s.outputs)[command.channel] = level
            old = now_ns - view(s.output_sent_ns)[command.channel] >= _REPEAT_NS
            if old or level != view(s.outputs_sent)[command.channel]:
                view(s.output_ns)[command.channel] = now_ns
            s.outputs_used |= 1 << command.channel
    elif command.kind == Command.ALIVE:
        if usable:
            if not s.loop_heard_ns or stamp_ns - s.loop_heard_ns > _LOOP_GONE_NS:
                s.cues_owed = s.cues_known  # A loop skips the events from before its start.
            s.alive_ns = s.loop_heard_ns = stamp_ns
            # The engine repeats the other values itself, but a lost zero would leave a motor on.
            for channel in range(OUTPUT_CHANNELS):
                if s.outputs_used >> channel & 1 and view(s.outputs)[channel] == 0:
                    view(s.output_ns)[channel] = now_ns
    elif not usable or s.queued - s.acked == wire.QUEUE_LINES:
        s.counters.dropped_commands += 1
        s.owes_lost = True
    else:
        kind, value = Kind.TONE.value, 0
        if command.kind == Command.ACTION:
            kind, value = Kind.ACTION.value, int(command.value)
        elif command.kind == Command.REWARD:
            kind, value = Kind.REWARD.value, _thousandths(command.value, _LARGEST_REWARD)
        _enqueue(s, kind, command, value, stamp_ns)


@helper
def take_commands(s: Record, commands: Bytes, now_ns: int) -> None:
    command, written = stack_record(EVENT), ring_written(commands)
    while s.commands_seen < written and not s.end_ns:
        stamp_ns = ring_read(commands, s.commands_seen, command)
        if stamp_ns == GONE:  # What was overwritten may have been a SAFE.
            oldest = ring_oldest(commands)
            s.counters.dropped_commands += oldest - s.commands_seen
            s.commands_seen, s.owes_lost = oldest, True
            make_safe(s, now_ns)
        else:
            s.commands_seen += 1
            _take_command(s, command, stamp_ns, now_ns)


@helper
def _send(s: Record, line: Record, stamp_ns: int, now_ns: int) -> int:
    """Returns how long the line will take."""
    line.session, line.ack = s.session, s.received
    line.time_ms = state.rig_time_ms(s, stamp_ns) if s.connected else 0
    end = state.format_line(header(line, LINE_WORDS), view(s.outbox), s.outbox_size)
    duration_ns = (end - s.outbox_size) * state.byte_ns(s)
    s.outbox_size, s.owes_ack = end, False
    s.line_free_ns = max(s.line_free_ns, now_ns) + duration_ns
    return duration_ns


@helper
def _has_room(s: Record, now_ns: int) -> bool:
    return s.line_free_ns - now_ns < _MAX_BACKLOG_NS


@helper
def _send_queued(s: Record, now_ns: int) -> None:
    """The oldest again if it is overdue, then those not yet sent."""
    for seq in range(s.acked + 1, s.queued + 1):
        place, is_new = seq % wire.QUEUE_LINES, seq > s.sent
        overdue = seq == s.acked + 1 and now_ns - view(s.sent_ns)[place] >= _RESEND_NS
        urgent = _queued(s, seq).kind == Kind.SAFE
        if (is_new or overdue) and (urgent or _has_room(s, now_ns)):
            _send(s, _queued(s, seq), view(s.queued_ns)[place], now_ns)
            view(s.sent_ns)[place], s.sent = s.line_free_ns, max(s.sent, seq)
            s.counters.commands += is_new
            s.counters.resent_commands += not is_new


@helper
def _send_output(s: Record, channel: int, may_pair: bool, now_ns: int) -> None:
    """With its partner if that waits too, so that two wheels take one line and change together."""
    outputs, waiting = view(s.outputs), view(s.output_ns)
    first = last = channel
    line = stack_record(LINE)
    line.kind = Kind.OUTPUT.value
    if waiting[channel ^ 1] and s.rig_bytes_per_s and may_pair:
        first, last = channel & ~1, channel | 1
        line.kind, line.number = Kind.PAIR.value, outputs[first]
    line.channel, line.value = first, outputs[last]
    duration_ns = _send(s, line, max(waiting[first], waiting[last]), now_ns)
    s.output_free_ns = max(s.output_free_ns, now_ns) + _OUTPUT_SPACING * duration_ns
    for each in range(first, last + 1):
        waiting[each], view(s.output_sent_ns)[each] = 0, now_ns
        view(s.outputs_sent)[each] = outputs[each]


@helper
def _send_stops(s: Record, now_ns: int) -> None:
    """A change to 0 never waits. It is charged to later values, so stops cannot flood the rig."""
    for channel in range(OUTPUT_CHANNELS):
        stops = view(s.outputs)[channel] == 0 and view(s.outputs_sent)[channel] != 0
        if stops and view(s.output_ns)[channel]:
            _send_output(s, channel, view(s.outputs)[channel ^ 1] == 0, now_ns)


@helper
def _send_outputs(s: Record, now_ns: int) -> None:
    """The newest value of each channel that has one, in turn, as far as the pace allows."""
    start = s.next_output
    for turn in range(OUTPUT_CHANNELS):
        channel = (start + turn) % OUTPUT_CHANNELS
        allowed = s.output_free_ns - now_ns < _OUTPUT_BURST_NS and _has_room(s, now_ns)
        if allowed and view(s.output_ns)[channel]:
            _send_output(s, channel, allowed, now_ns)
            s.next_output = (channel | 1 if s.rig_bytes_per_s else channel) + 1


@helper
def send(s: Record, now_ns: int) -> None:
    """Fill the outbox with what is due."""
    s.outbox_size = 0
    line, stamp_ns = stack_record(LINE), now_ns
    if s.connected:
        _send_stops(s, now_ns)
        _send_queued(s, now_ns)
        # Never past an unacknowledged SAFE, whose resending would undo it.
        safe_waits = s.queued > s.acked and _queued(s, s.acked + 1).kind == Kind.SAFE
        if not safe_waits:
            _send_outputs(s, now_ns)
        if not _has_room(s, now_ns):
            return
        if s.alive_ns:
            line.kind, stamp_ns, s.alive_ns = Kind.ALIVE.value, s.alive_ns, 0
        elif s.owes_ack:
            line.kind = Kind.ACK.value
    else:
        view(s.output_ns)[:] = 0
        if now_ns >= s.hello_ns:
            line.kind, line.number = Kind.HELLO.value, wire.VERSION
            s.hello_ns = now_ns + wire.STATUS_MS * NS_PER_MS
    if line.kind:
        _send(s, line, stamp_ns, now_ns)


@helper
def has_work(s: Record) -> bool:
    """Whether something waits for the line to clear, or for an acknowledgement."""
    waits = s.queued > s.acked or s.owes_ack or s.alive_ns != 0
    for channel in range(OUTPUT_CHANNELS):
        waits |= view(s.output_ns)[channel] != 0
    return waits
