"""From the rig's bytes to events. `s` is the LINK header."""

from firmware_bridge.rig import state
from firmware_bridge.rig.firmware import rig_protocol as wire
from firmware_bridge.rig.state import CUES, LINE, LINE_WORDS, Kind
from rtclock.events import EVENT, Channel, Event
from rtclock.primitives.block import Bytes, Record
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, stack_record, view
from rtclock.primitives.ring import ring_has_room, ring_write


@helper
def report_loss(s: Record, events: Bytes, now_ns: int) -> None:
    """And then the level of each cue, which is also owed to a loop that has just started."""
    event = stack_record(EVENT)
    if s.owes_lost and ring_has_room(events):
        event.kind = Event.LOST.value
        ring_write(events, now_ns, event)
        s.owes_lost, s.cues_owed = False, s.cues_known
        s.counters.losses += 1
    for cue in range(CUES):
        if s.cues_owed >> cue & 1 and ring_has_room(events):
            event.kind, event.channel, event.value = Event.CUE.value, cue, s.cues_on >> cue & 1
            event.number = 1
            ring_write(events, now_ns, event)
            s.cues_owed &= ~(1 << cue)


@helper
def _delay_ms(s: Record, time_ms: int, now_ns: int) -> int:
    """How much longer this line took to arrive than the quickest of late, which sets the clock."""
    half_ms = wire.CLOCK_WRAP // 2
    delay_ms = (state.rig_time_ms(s, now_ns) - time_ms + half_ms) % wire.CLOCK_WRAP - half_ms
    if delay_ms <= 0:
        s.clock_ms, s.clock_ns = time_ms, now_ns
    return delay_ms


@helper
def _take_event(s: Record, line: Record, delay_ms: int, events: Bytes, now_ns: int) -> None:
    event = stack_record(EVENT)
    if line.kind == Kind.TONE and 0 <= line.number <= 2:
        if delay_ms <= s.max_tone_delay_ms:
            event.kind, event.channel = Event.TONE.value, Channel.DISCRIMINATION.value
            event.number = line.number
        else:
            s.counters.late_tones += 1
            s.late_tone_ns = now_ns
    elif line.kind == Kind.CUE and 0 <= line.channel < CUES:
        bit, on = 1 << line.channel, 2 * line.value > wire.FULL_SCALE
        s.cues_known, s.cues_on = s.cues_known | bit, s.cues_on & ~bit | bit * on
        if line.number or delay_ms <= s.max_tone_delay_ms:  # A repeat has no moment to be late for.
            event.kind, event.channel, event.value = Event.CUE.value, line.channel, on
            event.number = line.number != 0
        else:
            s.counters.late_tones += 1
            s.late_tone_ns = now_ns
    elif line.kind == Kind.REWARD:
        # Without its action's number, a reward that was resent could go to the wrong action.
        if line.number > 0 and 0 <= line.channel <= Channel.CUE.value:
            event.kind, event.channel = Event.REWARD.value, line.channel
            event.number, event.value = line.number, line.value / wire.FULL_SCALE
    elif line.kind == Kind.LOST and line.number == wire.STALE:
        s.counters.dropped_commands += 1
    elif line.kind == Kind.LOST and line.number == wire.REFUSED:
        s.counters.refused_commands += 1
        s.refusal_ns = now_ns
    elif line.kind == Kind.LOST and line.number == wire.AMBIGUOUS:
        s.ambiguity_ns = now_ns
    if event.kind:
        ring_write(events, now_ns, event)
        s.counters.events += 1
    else:
        s.owes_lost = True


@helper
def _take_line(s: Record, line: Record, events: Bytes, now_ns: int) -> None:
    if line.kind == Kind.STATUS:
        s.rig_version = line.number
        if line.session == s.session and line.number == wire.VERSION and not s.connected:
            s.connected, s.clock_ms, s.clock_ns = True, line.time_ms, now_ns
            s.rig_bytes_per_s = line.channel
            s.counters.sessions += 1
    if line.session == 0:  # The rig has restarted.
        state.end_session(s)
    if line.session != s.session or not s.connected:
        return
    s.heard_ns = now_ns
    if s.acked < line.ack <= s.sent:
        s.acked = line.ack
    delay_ms = _delay_ms(s, line.time_ms, now_ns)
    if line.kind == Kind.STATUS:
        s.counters.stray_rewards = line.value
        return
    s.owes_ack = True
    s.counters.repeated_lines += line.seq <= s.received
    if line.seq == s.received + 1 and not s.owes_lost and ring_has_room(events):
        s.received = line.seq
        _take_event(s, line, delay_ms, events, now_ns)


@helper
def receive(s: Record, count: int, events: Bytes, now_ns: int) -> None:
    """Take the first `count` bytes of the inbox."""
    inbox, text, words = view(s.inbox), view(s.text), stack_record(LINE_WORDS)
    for index in range(count):
        byte = inbox[index]
        if byte == state.LINE_FEED:
            if s.text_size and state.parse_line(text, s.text_size, words):
                report_loss(s, events, now_ns)
                _take_line(s, header(words, LINE), events, now_ns)
            else:
                s.counters.bad_lines += 1
            s.text_size = 0
        elif byte == state.FROM_RIG:
            s.counters.bad_lines += s.text_size > 0
            text[0], s.text_size = byte, 1
        elif s.text_size == wire.MAX_LINE:
            s.text_size = 0
        elif s.text_size and byte != state.CARRIAGE_RETURN:
            text[s.text_size] = byte
            s.text_size += 1
