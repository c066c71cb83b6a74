"""Both ends of the link on a fake clock, with a wire between them that tests can damage."""

from firmware_bridge.rig.firmware.rig_protocol import VERSION, Device, Outputs, decode, encode
from firmware_bridge.rig.link import exchange
from firmware_bridge.rig.state import INBOX_BYTES, NS_PER_MS, link_block
from rtclock.events import EVENT
from rtclock.primitives.ring import Ring, RingReader

SESSION = 4711


class Host:
    def __init__(self, capacity=256, baud=115200, session=SESSION):
        self.block = link_block(baud, 0.05)
        self.block["session"] = session
        self.events, self.commands = Ring(capacity, EVENT), Ring(256, EVENT)
        self.reader = RingReader(self.events)
        self.now_ms = 5000

    def exchange(self, data=b"", count=None):
        self.block["inbox"][: len(data)] = memoryview(data)
        rings = self.events.block.bytes, self.commands.block.bytes
        count = len(data) if count is None else count
        self.wait_ms = exchange(self.block.bytes, *rings, count, self.now_ms * NS_PER_MS)
        return self.block["outbox"][: self.block["outbox_size"]].tobytes()

    def feed(self, data):
        starts = range(0, len(data), INBOX_BYTES)
        return b"".join(self.exchange(data[start : start + INBOX_BYTES]) for start in starts)

    def connect(self):
        self.feed(rig_line("STATUS", number=VERSION))
        return self

    def command(self, kind, channel=0, number=0, value=0.0, age_ms=0):
        self.commands.write((self.now_ms - age_ms) * NS_PER_MS, (kind, channel, number, value))

    def take_events(self):
        events = self.reader.drain()[1].tolist()
        self.events.block["acknowledged"] = self.reader.index
        return events

    def count(self, name):
        return int(self.block["counters"][name])


def rig_line(kind, seq=0, channel=0, number=0, value=0, time_ms=0, session=SESSION):
    return encode("<", kind, session, seq, 0, time_ms, channel, number, value)


class Recorder(Outputs):
    def __init__(self):
        self.pulses, self.levels = [], {}

    def pulse(self, name, size, now_ms):
        self.pulses.append((name, size))
        return True

    def drive(self, channel, value):
        self.levels[channel] = value

    def make_safe(self):
        self.levels.clear()


class Wire:
    """`to_host` and `to_rig` take each line and return what arrives."""

    def __init__(self, host=None, rig_clock_ms=0, rig_rate=1.0):
        self.host, self.outputs = host or Host(), Recorder()
        self.rig_clock_ms, self.rig_rate = rig_clock_ms, rig_rate
        self.restart_rig()
        self.mend()
        self.sent = b""
        self.run(5)

    def mend(self):
        self.to_host = self.to_rig = lambda line: line

    def restart_rig(self):
        self.rig = Device(self.outputs, trial_answer_ms=500, act_answer_ms=150)

    @property
    def rig_ms(self):
        return self.rig_clock_ms + int(self.host.now_ms * self.rig_rate)

    def run(self, milliseconds):
        for _ in range(milliseconds):
            self.host.now_ms += 1
            lines = self.rig.poll(self.rig_ms).splitlines(keepends=True)
            sent = self.host.exchange(b"".join(map(self.to_host, lines)))
            self.sent += sent
            for line in sent.splitlines(keepends=True):
                self.rig.receive(self.to_rig(line), self.rig_ms)

    def sent_kinds(self):
        return [decode(">", line)[0] for line in self.sent.splitlines()]


def cut(line):
    return b""
