"""The link to a microcontroller that senses tones, cues and rewards, and drives outputs.

The wire protocol, version 1, is lines of ASCII at 8N1, without flow control. Here is a trial,
without most status lines and acknowledgements:

    <STATUS 0 0 0 5200 8000 1 0*80C2A059                  a rig with no session
    >HELLO 482913077 0 0 0 0 1 0*2B1302AB
    <STATUS 482913077 0 0 5262 8000 1 0*BC5CDFB2          connected
    <TONE 482913077 1 0 6000 1 1 0*4780AE72               first tone
    >ACK 482913077 0 1 6001 0 0 0*EF4783BF
    <TONE 482913077 2 0 8250 1 2 0*417823A1               second tone
    >ACTION 482913077 1 2 8261 1 17 3*ADD6E473            action 17 is "long"
    <REWARD 482913077 3 1 8340 1 17 1000*EDAFCC80         it was rewarded

A line is a mark, a kind, seven decimal integers that each follow one space, a star, a CRC and a
line feed. It has at most 100 bytes, and a field at most 12 digits. Unused fields are 0, and a
carriage return before the line feed is ignored.

    mark     > to the rig, < from it. It starts a line, whatever came before.
    session  The host draws it for each connection, from 1 to 999,999,999. 0 from a rig with none.
    seq      Counts each side's numbered lines from 1, and is 0 on others. It never wraps: the host
             starts a new session first.
    ack      The last seq taken in order from the other side.
    time     The rig's milliseconds, modulo 2^30, when the thing happened; a resent line keeps it.
             The host estimates this clock, which must be within 2% of true.
    CRC      zlib's CRC-32 from the mark to the last field, as eight upper-case hex digits.

The last three fields depend on the kind. Kinds with # are numbered, and sizes are thousandths.

    kind        channel               number                     value
    <STATUS     bytes a second, or 0  protocol version           stray rewards
    <TONE #     1                     1 or 2; 0 if unknown
    <CUE #      0 to 7                0 a change, 1 a repeat     1000 on, 0 off
    <REWARD #   the action's          the action's               size; 0 for no reward
    <LOST #                           the reason
    >HELLO                            protocol version
    >ACTION #   the task              counts actions             the action
    >TONE #     1                     1 or 2
    >REWARD #   the task                                         size
    >OUTPUT     0 to 7                                           -1000 to 1000
    >PAIR       0, 2, 4 or 6          that output                the next output
    >SAFE #, >ACK and >ALIVE use none of the three.

The tasks are 1 for discrimination, whose actions are 2 (short) and 3 (long); 2 for the fixed
interval, whose act is 0; and 3 for the cue agent, with actions 1 to 7. The reasons for LOST are
1 overflow, 2 a stale command, 3 refused, 4 the action has no outcome, 5 a reward fits two actions.

A rig follows these rules, as firmware/rig_protocol.py does:

1. Send STATUS every 100 ms, and at once after HELLO or any numbered line. Only a rig that states
   its pace is sent PAIR; one that states 0 is sent up to 8,000 bytes a second.
2. On HELLO with a new session, adopt it, make the outputs safe, forget all events, set seq and ack
   to 0, and repeat each cue's level. Ignore other lines that are corrupt or of another session.
3. Take a numbered line only if its seq is ack + 1. Take SAFE with any higher seq: it withdraws the
   commands before it.
4. Keep each numbered line until it is acknowledged, and resend the oldest every 30 ms. If an event
   does not fit, send LOST once there is room, and repeat the cues.
5. Except for SAFE, do not obey a line whose time is more than 250 ms from yours. If it was
   numbered, acknowledge it and send LOST.
6. Answer every ACTION with one REWARD or one LOST. Silence is never taken for a punishment.
7. Make the outputs safe within 500 ms of the last fresh ALIVE, OUTPUT, PAIR or numbered line. ACK
   does not count: it shows only that the link's thread lives.
8. Let no write hold up rule 7. While an output may be on, this firmware writes at most 200 bytes
   after the last byte that it heard.
"""

from pathlib import Path

FIRMWARE = Path(__file__).with_name("firmware")  # The MicroPython files, to copy to a board.
