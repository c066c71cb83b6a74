"""The device's end of the rig link, as docs/rig.md specifies it. It touches no pin and no port.

It runs on the board under MicroPython, and in the emulator. Times are milliseconds, passed in.
"""

from binascii import crc32

VERSION = 1
CLOCK_WRAP = 1 << 30
MAX_LINE = 100  # bytes before the line feed
MAX_DIGITS = 12
FULL_SCALE = 1000  # Values travel in thousandths.
QUEUE_LINES = 16
RESEND_MS = 30
STATUS_MS = 100
COMMAND_LIFE_MS = 250
WATCHDOG_MS = 500
DISCRIMINATION, FIXED_INTERVAL = 1, 2
OVERFLOW, STALE, REFUSED, VOID = 1, 2, 3, 4  # why a LOST line was sent

_HURRY_MS = 1000  # An event older than this is resent only as often as a status.
_ACTION_OUTPUTS = {(DISCRIMINATION, 2): "short", (DISCRIMINATION, 3): "long"}
_ACTION_OUTPUTS[FIXED_INTERVAL, 0] = "act"


def encode(mark: str, kind: str, *fields: int) -> bytes:
    """A line. The fields are session, seq, ack, time, channel, number and value."""
    body = (mark + kind + " " + " ".join([str(field) for field in fields])).encode()
    return body + f"*{crc32(body):08X}\n".encode()


def decode(mark: str, line: bytes) -> list | None:
    """The kind and seven fields of the line's text from its last `mark` on, or None if corrupt."""
    start = line.rfind(mark.encode())
    line = line[start:].rstrip(b"\r\n")
    body = line[:-9]
    if start < 0 or line[-9:] != f"*{crc32(body):08X}".encode():
        return None
    try:
        kind, *fields = body[1:].decode().split(" ")
        return [kind] + [int(field) for field in fields] if len(fields) == 7 else None
    except ValueError:
        return None


class Outputs:
    """What a Device drives."""

    def pulse(self, name: str, size: int, now_ms: int) -> bool:
        """Fire "short", "long", "act", "tone" or "reward". False if that is refused."""
        raise NotImplementedError

    def drive(self, channel: int, value: int) -> None:
        """Hold a control law's output at `value` thousandths."""
        raise NotImplementedError

    def make_safe(self) -> None:
        raise NotImplementedError


class Device:
    """Give it bytes and inputs as they come, and send what `poll` returns."""

    def __init__(self, outputs: Outputs, trial_answer_ms: int, act_answer_ms: int) -> None:
        self.outputs = outputs
        self.answer_ms = {DISCRIMINATION: trial_answer_ms, FIXED_INTERVAL: act_answer_ms}
        self.stray_rewards = 0
        self._partial = b""
        self._fed_ms: int | None = None
        # The action that awaits its outcome. Its number is 0 once the host must not hear of it.
        self._awaiting: tuple[int, int] | None = None
        self._window_end_ms = 0
        self._begin(0)

    def _begin(self, session: int) -> None:
        self.session = session
        self._seq = self._ack = 0
        self._queue: list[list] = []  # seq, when to send, kind, time, (channel, number, value)
        self._overflowed = False
        self._status_ms = 0
        self._disown_action()
        self.outputs.make_safe()

    def _disown_action(self) -> bool:
        """Its window stays open, so that its reward cannot be taken for a later action's."""
        if not (self._awaiting and self._awaiting[1]):
            return False
        self._awaiting = (self._awaiting[0], 0)
        return True

    def tone(self, number: int, at_ms: int) -> None:
        if number == 1:
            self._end_trial(at_ms)
        self._report("TONE", at_ms, DISCRIMINATION, number, 0)

    def reward(self, at_ms: int) -> None:
        self.stray_rewards += self._awaiting is None
        self.answer(FULL_SCALE, at_ms)

    def answer(self, value: int, at_ms: int) -> None:
        """Give the awaited action its outcome, and close its window."""
        if self._awaiting and self._awaiting[1]:
            self._report("REWARD", at_ms, self._awaiting[0], self._awaiting[1], value)
        self._awaiting = None

    def void_action(self, now_ms: int) -> None:
        """Tell the host that the awaited action will have no outcome."""
        if self._disown_action():
            self._lose(VOID, now_ms)

    def _end_trial(self, at_ms: int) -> None:
        if self._awaiting and self._awaiting[0] == DISCRIMINATION:
            self.answer(0, at_ms)

    def _report(self, kind: str, at_ms: int, channel: int, number: int, value: int) -> None:
        if len(self._queue) >= QUEUE_LINES:
            self._overflowed = True
        elif self.session:
            self._seq += 1
            self._queue.append([self._seq, None, kind, at_ms, (channel, number, value)])

    def _lose(self, reason: int, now_ms: int) -> None:
        self._report("LOST", now_ms, 0, reason, 0)

    def receive(self, data: bytes, now_ms: int) -> None:
        lines = (self._partial + data).split(b"\n")
        self._partial = lines.pop()[-MAX_LINE:]
        for line in lines:
            fields = decode(">", line[-MAX_LINE:])
            if fields:
                self._take(fields, now_ms)

    def _take(self, fields: list, now_ms: int) -> None:
        kind, session, seq, ack, time_ms, channel, number, value = fields
        if kind == "HELLO":
            if session != self.session:
                self._begin(session if number == VERSION else 0)
            self._status_ms = now_ms
        if not session or session != self.session:
            return
        self._queue = [entry for entry in self._queue if entry[0] > ack]
        if self._overflowed and len(self._queue) < QUEUE_LINES:
            self._overflowed = False
            self._lose(OVERFLOW, now_ms)
        if seq:
            self._status_ms = now_ms  # A repeat is acknowledged again.
            # SAFE withdraws the commands before it, so it may skip numbers.
            if seq <= self._ack or (seq > self._ack + 1 and kind != "SAFE"):
                return
            self._ack = seq
        age_ms = (now_ms - time_ms + CLOCK_WRAP // 2) % CLOCK_WRAP - CLOCK_WRAP // 2
        if kind == "SAFE":
            self._stop(now_ms)
        elif abs(age_ms) > COMMAND_LIFE_MS:
            if seq:
                self._lose(STALE, now_ms)
        elif seq or kind in ("ALIVE", "OUTPUT"):
            self._fed_ms = now_ms
            if not self._obey(kind, channel, number, value, now_ms):
                self._lose(REFUSED, now_ms)

    def _obey(self, kind: str, channel: int, number: int, value: int, now_ms: int) -> bool:
        if kind == "OUTPUT":
            self.outputs.drive(channel, value)
        elif kind == "TONE":
            self._end_trial(now_ms)
            return self.outputs.pulse("tone", FULL_SCALE, now_ms)
        elif kind == "REWARD":
            return self.outputs.pulse("reward", value, now_ms)
        elif kind == "ACTION":
            self._close_window(now_ms)
            name = _ACTION_OUTPUTS.get((channel, value))
            # One action at a time, or the reward input could not say which one it answers.
            if self._awaiting or not name or not self.outputs.pulse(name, FULL_SCALE, now_ms):
                return False
            self._awaiting = (channel, number)
            self._window_end_ms = now_ms + self.answer_ms[channel]
        return True

    def _stop(self, now_ms: int) -> None:
        self._fed_ms = None
        self.outputs.make_safe()
        self.void_action(now_ms)  # Its pulse may have been cut short.

    def _close_window(self, now_ms: int) -> None:
        if now_ms >= self._window_end_ms:
            self.answer(0, now_ms)

    def poll(self, now_ms: int) -> bytes:
        """Act on the passing of time. Returns the bytes to send."""
        self._close_window(now_ms)
        if self._fed_ms is not None and now_ms - self._fed_ms > WATCHDOG_MS:
            self._stop(now_ms)
        data = b""
        for entry in self._queue:
            seq, due_ms, kind, at_ms, details = entry
            if due_ms is None or (entry is self._queue[0] and now_ms >= due_ms):
                entry[1] = now_ms + (RESEND_MS if now_ms - at_ms < _HURRY_MS else STATUS_MS)
                data += self._line(kind, seq, at_ms, details)
        if now_ms >= self._status_ms:
            self._status_ms = now_ms + STATUS_MS
            data += self._line("STATUS", 0, now_ms, (0, VERSION, self.stray_rewards))
        return data

    def _line(self, kind: str, seq: int, at_ms: int, details: tuple) -> bytes:
        return encode("<", kind, self.session, seq, self._ack, at_ms % CLOCK_WRAP, *details)
