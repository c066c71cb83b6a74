"""What sending and receiving share: the state of the host's end, and the protocol's lines."""

import secrets
from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from firmware_bridge.rig.firmware import rig_protocol as wire
from rtclock.primitives.block import Block, Bytes, Record, array, layout
from rtclock.primitives.jit import helper


def _packed(word: str) -> int:
    return int.from_bytes(word.encode(), "little")


class Kind(IntEnum):
    """A line's first word, with its letters packed into one integer."""

    HELLO = _packed("HELLO")
    ACK = _packed("ACK")
    ALIVE = _packed("ALIVE")
    OUTPUT = _packed("OUTPUT")
    PAIR = _packed("PAIR")
    ACTION = _packed("ACTION")
    SAFE = _packed("SAFE")
    TONE = _packed("TONE")
    REWARD = _packed("REWARD")
    CUE = _packed("CUE")
    STATUS = _packed("STATUS")
    LOST = _packed("LOST")


_NAMES = ("kind", "session", "seq", "ack", "time_ms", "channel", "number", "value")
LINE = layout(**dict.fromkeys(_NAMES, np.int64))
LINE_WORDS = layout(words=np.dtype((np.int64, (len(_NAMES),))))  # the same bytes, by position
FROM_RIG, TO_RIG, LINE_FEED, CARRIAGE_RETURN = b"<>\n\r"

_FIELDS = len(_NAMES) - 1
_SPACE, _STAR, _MINUS, _ZERO, _NINE, _A, _Z = b" *-09AZ"
_MAX_LETTERS = 7
_CRC_DIGITS = 8
_CRC_POLYNOMIAL = 0xEDB88320
LONGEST_WRITTEN = 1 + _MAX_LETTERS + _FIELDS * len(f" {-(2**63)}") + 1 + _CRC_DIGITS + 1


@helper
def _crc32(text: Bytes, start: int, end: int) -> int:
    crc = 0xFFFFFFFF
    for index in range(start, end):
        crc ^= text[index]
        for _ in range(8):
            crc = crc >> 1 ^ -(crc & 1) & _CRC_POLYNOMIAL
    return crc ^ 0xFFFFFFFF


@helper
def _crc_digit(crc: int, place: int) -> int:
    digit = crc >> 4 * (_CRC_DIGITS - 1 - place) & 15
    return digit + (_ZERO if digit < 10 else _A - 10)


@helper
def parse_line(text: Bytes, size: int, line: Record) -> bool:
    """Fill a LINE_WORDS record from `size` bytes, mark to checksum. False if they are corrupt."""
    end = size - _CRC_DIGITS - 1
    if end < 1 or text[end] != _STAR:
        return False
    crc = _crc32(text, 0, end)
    for place in range(_CRC_DIGITS):
        if text[end + 1 + place] != _crc_digit(crc, place):
            return False
    at, kind = 1, 0  # From here on, the star stops every scan.
    while _A <= text[at] <= _Z and at <= _MAX_LETTERS:
        kind += text[at] * (1 << 8 * (at - 1))
        at += 1
    line.words[0] = kind
    for field in range(1, _FIELDS + 1):
        if text[at] != _SPACE:
            return False
        negative = text[at + 1] == _MINUS
        at = first = at + 1 + negative
        value = 0
        while _ZERO <= text[at] <= _NINE and at - first < wire.MAX_DIGITS:
            value = 10 * value + text[at] - _ZERO
            at += 1
        if at == first:
            return False
        line.words[field] = -value if negative else value
    return at == end


@helper
def format_line(line: Record, text: Bytes, start: int) -> int:
    """Write a LINE_WORDS record at `start`, in at most LONGEST_WRITTEN bytes. Returns the end."""
    text[start] = TO_RIG
    at, kind = start + 1, line.words[0]
    while kind:
        text[at] = kind & 255
        at, kind = at + 1, kind >> 8
    for field in range(1, _FIELDS + 1):
        value = line.words[field]
        text[at], text[at + 1] = _SPACE, _MINUS
        at += 1 + (value < 0)
        value, power = abs(value), 1
        while power <= value // 10:
            power *= 10
        while power:
            text[at] = _ZERO + value // power % 10
            at, power = at + 1, power // 10
    crc = _crc32(text, start, at)
    text[at] = _STAR
    for place in range(_CRC_DIGITS):
        text[at + 1 + place] = _crc_digit(crc, place)
    text[at + 1 + _CRC_DIGITS] = LINE_FEED
    return at + _CRC_DIGITS + 2


NS_PER_MS = 1_000_000
OUTPUT_CHANNELS = CUES = 8
INBOX_BYTES = 4096
MAX_COUNT = 999_999_999  # of sessions, and of lines in one: any board holds it in a word
_OUTBOX_LINES = wire.QUEUE_LINES + OUTPUT_CHANNELS + 2  # with a resend and a heartbeat
_BITS_PER_BYTE = 10
_SLOWEST_BYTES_PER_S = 1000
_SLOWEST_RIG_CLOCK = 0.98  # relative to the host's; an RC oscillator is within this


@dataclass(frozen=True)
class LinkCounters:
    """Totals since the link was made."""

    events: int  # Tones, cues and rewards taken.
    commands: int  # Numbered ones sent.
    bad_lines: int  # From the rig, and corrupt.
    repeated_lines: int
    resent_commands: int
    dropped_commands: int  # Given up by the host.
    refused_commands: int  # By the rig.
    late_tones: int  # And cues: too late to time.
    stray_rewards: int  # Outside any answer window. If this grows, lengthen the window.
    losses: int  # Reported to the engine.
    sessions: int  # Connections made.


LINK = layout(
    stop=np.int64,  # The one field that another thread writes.
    end_ns=np.int64,  # Once stopping: how long to wait for SAFE to be acknowledged.
    wire_byte_ns=np.int64,
    max_tone_delay_ms=np.int64,
    counters=layout(**{field.name: np.int64 for field in fields(LinkCounters)}),
    # The session
    session=np.int64,
    connected=np.bool_,
    rig_version=np.int64,
    rig_bytes_per_s=np.int64,  # 0 from a rig that states no pace, and so knows no PAIR
    heard_ns=np.int64,
    hello_ns=np.int64,
    clock_ms=np.int64,  # The rig's clock read at least this at clock_ns.
    clock_ns=np.int64,
    # From the rig
    inbox=array(np.uint8),
    text=array(np.uint8),
    text_size=np.int64,
    received=np.int64,
    owes_ack=np.bool_,
    owes_lost=np.bool_,
    cues_known=np.int64,  # These three have a bit per cue.
    cues_on=np.int64,
    cues_owed=np.int64,
    late_tone_ns=np.int64,  # when the latest came
    refusal_ns=np.int64,
    ambiguity_ns=np.int64,
    # To the rig. Commands acked + 1 to queued wait in `queue`, at their seq modulo its length.
    commands_seen=np.int64,
    queue=array(np.uint8, ndim=2),
    queued_ns=array(np.int64),
    sent_ns=array(np.int64),
    queued=np.int64,
    sent=np.int64,
    acked=np.int64,
    alive_ns=np.int64,  # when the heartbeat not yet forwarded came, or 0
    loop_heard_ns=np.int64,  # when the latest heartbeat came, or 0 after SAFE
    outputs=array(np.int64),
    output_ns=array(np.int64),  # likewise for each output
    outputs_sent=array(np.int64),
    output_sent_ns=array(np.int64),
    outputs_used=np.int64,  # a bit per channel
    next_output=np.int64,
    line_free_ns=np.int64,  # when all that was written will have been read by the rig
    output_free_ns=np.int64,
    outbox=array(np.uint8),
    outbox_size=np.int64,
)


def link_block(baud: int, max_tone_delay_s: float) -> Block:
    return Block(
        LINK,
        wire_byte_ns=_BITS_PER_BYTE * 1000 * NS_PER_MS // baud,
        max_tone_delay_ms=round(max_tone_delay_s * 1000),
        session=1 + secrets.randbelow(MAX_COUNT),  # Unseeded: it must differ from the last run's.
        inbox=INBOX_BYTES,
        text=wire.MAX_LINE,
        queue=(wire.QUEUE_LINES, LINE.itemsize),
        queued_ns=wire.QUEUE_LINES,
        sent_ns=wire.QUEUE_LINES,
        outputs=OUTPUT_CHANNELS,
        output_ns=OUTPUT_CHANNELS,
        outputs_sent=OUTPUT_CHANNELS,
        output_sent_ns=OUTPUT_CHANNELS,
        outbox=_OUTBOX_LINES * LONGEST_WRITTEN,
    )


@helper
def byte_ns(s: Record) -> int:
    """The slower of the wire and the rig. USB ignores the baud, so only the rig can say."""
    pace = max(s.rig_bytes_per_s, _SLOWEST_BYTES_PER_S) if s.rig_bytes_per_s else wire.BYTES_PER_S
    return max(s.wire_byte_ns, 1000 * NS_PER_MS // pace)


@helper
def rig_time_ms(s: Record, host_ns: int) -> int:
    """The least that the rig's clock can read at a moment near the present."""
    passed_ms = int((host_ns - s.clock_ns) * _SLOWEST_RIG_CLOCK / NS_PER_MS)
    return (s.clock_ms + passed_ms) % wire.CLOCK_WRAP


@helper
def end_session(s: Record) -> None:
    """Forget all that is under way. The next session has a new number, so nothing carries over."""
    if s.connected:
        s.connected, s.owes_lost, s.owes_ack = False, True, False
        s.session = s.session % MAX_COUNT + 1
        s.counters.dropped_commands += s.queued - s.acked
        s.received = s.queued = s.sent = s.acked = s.alive_ns = s.hello_ns = 0
        s.cues_known = s.cues_owed = 0
