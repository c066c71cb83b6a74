"""Gathers a live feed's scans into a recording."""

import numpy as np

from rtclock.feed import ScanFeed
from rtclock.primitives.ring import RingReader
from rtclock.scans import Recording


class ScanCollector:
    """Keeps every scan written to `feed` from now on, if `collect` is called every few seconds."""

    def __init__(self, feed: ScanFeed) -> None:
        self._feed, self._reader = feed, RingReader(feed)
        self._stamps_ns: list[int] = []
        self._ranges = bytearray()

    def __len__(self) -> int:
        return len(self._stamps_ns)

    @property
    def dropped(self) -> int:
        return self._reader.dropped

    @property
    def duration_s(self) -> float:
        return (self._stamps_ns[-1] - self._stamps_ns[0]) / 1e9 if self._stamps_ns else 0.0

    def collect(self) -> None:
        stamps_ns, ranges_m = self._reader.drain()
        self._stamps_ns += stamps_ns.tolist()
        self._ranges += ranges_m.tobytes()

    def recording(self) -> Recording:
        """A copy of the scans so far, timed from the first."""
        stamps_ns = np.array(self._stamps_ns, np.int64)
        feed, times_s = self._feed, (stamps_ns - stamps_ns[:1]) / 1e9
        ranges_m = np.frombuffer(self._ranges.copy(), np.float32).reshape(-1, feed.angles_rad.size)
        ahead_m, left_m = feed.offset_m.tolist()
        return Recording(times_s, ranges_m, feed.angles_rad, (ahead_m, left_m), feed.spin)
