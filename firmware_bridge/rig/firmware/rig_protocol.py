"""The device's end of the rig link, as firmware_bridge.rig specifies it. It touches no pin or port.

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
BYTES_PER_S = 8000  # A Pico keeps up with about 9,800.
DISCRIMINATION, FIXED_INTERVAL, CUE = TASKS = 1, 2, 3
OVERFLOW, STALE, REFUSED, VOID, AMBIGUOUS = 1, 2, 3, 4, 5  # why a LOST line was sent

_HURRY_MS = 1000  # An event older than this is resent only as often as a status.
_WATCHDOG_EARLY_MS = 20  # for the pass of the board's loop in which it falls due
_UNHEARD_BYTES = 200  # A Pico's USB takes 256 that nobody reads, and then a write blocks.
ACTION_OUTPUTS = {(CUE, action): "action" + str(action) for action in range(1, 8)}
ACTION_OUTPUTS[DISCRIMINATION, 2], ACTION_OUTPUTS[DISCRIMINATION, 3] = "short", "long"
ACTION_OUTPUTS[FIXED_INTERVAL, 0] = "act"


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
        """Fire "tone", "reward" or one of ACTION_OUTPUTS. False if that is refused."""
        raise NotImplementedError

    def drive(self, channel: int, value: int) -> None:
        """Hold a control law's output at `value` thousandths."""
        raise NotImplementedError

    def make_safe(self) -> None:
        raise NotImplementedError


class Device:
    """Give it bytes and inputs as they come, and send what `poll` returns."""

    def __init__(
        self,
        outputs: Outputs,
        trial_answer_ms: int,
        act_answer_ms: int,
        bytes_per_s: int = BYTES_PER_S,
    ) -> None:
        self.outputs, self.bytes_per_s = outputs, bytes_per_s
        self.answer_ms = {DISCRIMINATION: trial_answer_ms, CUE: trial_answer_ms}
        self.answer_ms[FIXED_INTERVAL] = act_answer_ms
        self.stray_rewards = 0
        self._partial = b""
        self._fed_ms: int | None = None  # None while the outputs are safe
        self._unheard_bytes = 0  # sent since the last byte from the host
        self._cues: dict[int, bool] = {}
        # By task, the number of the action that awaits its outcome, and when its window ends.
        # The number is 0 once the host must not hear of it.
        self._awaiting: dict[int, list[int]] = {}
        self._begin(0, 0)

    def _begin(self, session: int, now_ms: int) -> None:
        self.session = session
        self._seq = self._ack = 0
        self._queue: list[list] = []  # seq, when to send, kind, time, (channel, number, value)
        self._overflowed = False
        self._status_ms = 0
        self._disown(TASKS)
        self.outputs.make_safe()
        self._repeat_cues(now_ms)

    def _disown(self, tasks: tuple) -> bool:
        """Their windows stay open, so that a reward cannot be taken for a later action's."""
        owned = False
        for task, window in self._awaiting.items():
            if task in tasks and window[0]:
                owned, window[0] = True, 0
        return owned

    def tone(self, number: int, at_ms: int) -> None:
        if number == 1:
            self.answer(0, at_ms, (DISCRIMINATION,))
        self._report("TONE", at_ms, DISCRIMINATION, number, 0)

    def cue(self, which: int, on: bool, at_ms: int) -> None:
        self._cues[which] = on
        self._report("CUE", at_ms, which, 0, FULL_SCALE * on)

    def _repeat_cues(self, now_ms: int) -> None:
        for which, on in self._cues.items():
            self._report("CUE", now_ms, which, 1, FULL_SCALE * on)

    def reward(self, at_ms: int, tasks: tuple = TASKS) -> None:
        """A reward came on an input that serves these tasks."""
        waiting = sum([task in self._awaiting for task in tasks])
        self.stray_rewards += not waiting
        if waiting > 1:
            self.void_action(at_ms, tasks, AMBIGUOUS)
        else:
            self.answer(FULL_SCALE, at_ms, tasks)

    def answer(self, value: int, at_ms: int, tasks: tuple = TASKS) -> None:
        """Give the awaited actions of these tasks their outcome, and close their windows."""
        for task in tasks:
            window = self._awaiting.pop(task, None)
            if window and window[0]:
                self._report("REWARD", at_ms, task, window[0], value)

    def void_action(self, now_ms: int, tasks: tuple = TASKS, reason: int = VOID) -> None:
        """Tell the host that the awaited actions of these tasks will have no outcome."""
        if self._disown(tasks):
            self._lose(reason, now_ms)

    def miss_inputs(self, now_ms: int) -> None:
        self._lose(OVERFLOW, now_ms)

    def _report(self, kind: str, at_ms: int, channel: int, number: int, value: int) -> None:
        if len(self._queue) >= QUEUE_LINES:
            self._overflowed = True
        elif self.session:
            self._seq += 1
            self._queue.append([self._seq, None, kind, at_ms, (channel, number, value)])

    def _lose(self, reason: int, now_ms: int) -> None:
        self._report("LOST", now_ms, 0, reason, 0)

    def receive(self, data: bytes, now_ms: int) -> None:
        if data:
            self._unheard_bytes = 0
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
                self._begin(session if number == VERSION else 0, now_ms)
            self._status_ms = now_ms
        if not session or session != self.session:
            return
        while self._queue and self._queue[0][0] <= ack:
            self._queue.pop(0)
        if self._overflowed and len(self._queue) + len(self._cues) < QUEUE_LINES:
            self._overflowed = False
            self._lose(OVERFLOW, now_ms)
            self._repeat_cues(now_ms)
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
        elif seq or kind in ("ALIVE", "OUTPUT", "PAIR"):
            self._fed_ms = now_ms
            if not self._obey(kind, channel, number, value, now_ms):
                self._lose(REFUSED, now_ms)

    def _obey(self, kind: str, channel: int, number: int, value: int, now_ms: int) -> bool:
        if kind == "OUTPUT":
            self.outputs.drive(channel, value)
        elif kind == "PAIR":
            self.outputs.drive(channel, number)
            self.outputs.drive(channel + 1, value)
        elif kind == "TONE":
            self.answer(0, now_ms, (DISCRIMINATION,))
            return self.outputs.pulse("tone", FULL_SCALE, now_ms)
        elif kind == "REWARD":
            return self.outputs.pulse("reward", value, now_ms)
        elif kind == "ACTION":
            return self._act(channel, number, value, now_ms)
        return True

    def _act(self, task: int, number: int, action: int, now_ms: int) -> bool:
        self._close_windows(now_ms)
        name, window = ACTION_OUTPUTS.get((task, action)), self._awaiting.get(task)
        # One action of a task at a time, or the reward input could not say which it answers.
        # The cue agent is rewarded for its latest action, so its next one ends the wait.
        busy = window and not (task == CUE and window[0])
        if busy or not name or not self.outputs.pulse(name, FULL_SCALE, now_ms):
            return False
        self.answer(0, now_ms, (task,))
        self._awaiting[task] = [number, now_ms + self.answer_ms[task]]
        return True

    def _stop(self, now_ms: int) -> None:
        self._fed_ms = None
        self.outputs.make_safe()
        self.void_action(now_ms)  # Its pulse may have been cut short.

    def _close_windows(self, now_ms: int) -> None:
        for task in TASKS:
            if task in self._awaiting and now_ms >= self._awaiting[task][1]:
                self.answer(0, now_ms, (task,))

    def poll(self, now_ms: int) -> bytes:
        """Act on the passing of time. Returns the bytes to send."""
        if self._awaiting:
            self._close_windows(now_ms)
        if self._fed_ms is not None and now_ms - self._fed_ms >= WATCHDOG_MS - _WATCHDOG_EARLY_MS:
            self._stop(now_ms)
        data = b""
        for entry in self._queue:
            seq, due_ms, kind, at_ms, details = entry
            if due_ms is None or (entry is self._queue[0] and now_ms >= due_ms):
                line = self._line(kind, seq, at_ms, details)
                if not line:
                    return data
                entry[1] = now_ms + (RESEND_MS if now_ms - at_ms < _HURRY_MS else STATUS_MS)
                data += line
        if now_ms >= self._status_ms:
            line = self._line("STATUS", 0, now_ms, (self.bytes_per_s, VERSION, self.stray_rewards))
            if line:
                self._status_ms = now_ms + STATUS_MS
            data += line
        return data

    def _line(self, kind: str, seq: int, at_ms: int, details: tuple) -> bytes:
        """Empty if writing it could block while an output may be on."""
        line = encode("<", kind, self.session, seq, self._ack, at_ms % CLOCK_WRAP, *details)
        if self._fed_ms is not None and self._unheard_bytes + len(line) > _UNHEARD_BYTES:
            return b""
        self._unheard_bytes += len(line)
        return line
