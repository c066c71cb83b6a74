"""The messages that a log or a viewer gets: fewer of the values than ROS, but the scans too."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from rtclock.cadence import Cadence
from rtclock.runtime.log.batch import timing_of
from rtclock.runtime.log.format import Outgoing
from rtclock.runtime.log.messages import encode, encode_scan
from rtclock.runtime.odometry import sensor_transform
from rtclock.runtime.timed.paced import PacedHarness
from rtclock.runtime.topics import OWN, SAMPLE_S, SCAN, TF_STATIC, Message, Messages, topic_of

_REPEAT_S = 5.0  # What has not changed, for a viewer that comes late.
_NAMES_A_SAMPLE = 4  # A law with more state is sampled more slowly.


class Topics(Messages):
    def __init__(self, harness: PacedHarness) -> None:
        super().__init__(harness.engine, harness.law, harness.feed, harness.source)
        angles_rad = harness.feed.angles_rad if harness.feed else [0.0]
        self._span_rad = np.unwrap(angles_rad)[[0, -1]].tolist()
        self._cadence = Cadence()  # in nanoseconds
        self._ended_ns = self._began_ns = 0  # the latest scan
        self._sent: dict[str, Outgoing] = {}
        samples = math.ceil((len(self._state) + len(self._params)) / _NAMES_A_SAMPLE)
        self._names_every_s = SAMPLE_S * samples if samples > 1 else 0.0

    def repeat_all(self) -> None:
        self._sent.clear()

    def scans(self, stamps_ns: np.ndarray, scans: np.ndarray) -> list[Outgoing]:
        """A feed stamps a scan at its end. Its first ray is put one scan period before that."""
        ends_ns, (mounting, frame) = (stamps_ns + self.epoch_ns).tolist(), self.mounting()
        for end_ns in ends_ns:
            if self._ended_ns:
                self._cadence.note(max(0, end_ns - self._ended_ns))
            self._ended_ns = end_ns
        turn_ns, fixed = round(self._cadence.period), sensor_transform(mounting, frame)
        found = list(self._thinned(Message(t, TF_STATIC, fixed) for t in ends_ns[:1] if fixed))
        for end_ns, ranges_m in zip(ends_ns, scans, strict=True):
            self._began_ns = max(self._began_ns + 1000, end_ns - turn_ns)
            data = encode_scan(self._began_ns, turn_ns / 1e9, self._span_rad, ranges_m)
            found.append(Outgoing(end_ns, SCAN, data))
        return found

    def ticks(self, entries: np.ndarray) -> list[Outgoing]:
        """`entries` are JOURNAL records."""
        missed, lateness_ns, step_ns = timing_of(entries)
        timing = {"ticks": len(entries), "missed": missed}
        worst = {"max_lateness_us": lateness_ns / 1e3, "max_step_us": step_ns / 1e3}
        last = Message(self.epoch_ns + int(entries["began_ns"][-1]), OWN + "timing", timing | worst)
        return list(self._thinned([*self.of(entries), last]))

    def _thinned(self, messages: Iterable[Message]) -> Iterator[Outgoing]:
        for time_ns, name, fields in messages:
            every_s, before = topic_of(name).every_s, self._sent.get(name)
            if name.startswith((OWN + "state/", OWN + "params/")):
                every_s = self._names_every_s
            age_s = math.inf
            if before and every_s is not None:  # Half a sample early is on time.
                age_s = (time_ns - before.time_ns) / 1e9 + SAMPLE_S / 2
            if age_s >= (every_s or 0):
                message = Outgoing(time_ns, name, encode(name, fields))
                if not before or age_s >= _REPEAT_S or message.data != before.data:
                    self._sent[name] = message
                    yield message
