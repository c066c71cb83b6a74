"""How a source's thread hands its scans to the loop and to other readers."""

from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import check_number
from rtclock.primitives.block import Bytes, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import stack_record
from rtclock.primitives.ring import Ring, RingReader, ring_write
from rtclock.scans import Offset, Recording, Scan, Spin, check_angles

SECTOR_BEAMS = 30
# Beams first, first + 1... of the turn under way, going round past the last. NaN says nothing.
SECTOR = layout(first=np.int32, count=np.int32, ranges_m=np.dtype((np.float32, (SECTOR_BEAMS,))))
_FEED_SCANS = 256  # Six seconds of the fastest sensors, for readers that a slow disk holds up.
_FEED_SECTORS = 8192


@helper
def publish_sectors(
    sectors: Bytes, stamp_ns: int, turn_m: NDArray[np.float32], first: int, count: int
) -> None:
    """Publish `count` beams of a turn, from `first` on, as soon as they are measured."""
    for start in range(0, count, SECTOR_BEAMS):
        sector = stack_record(SECTOR)
        sector.first, sector.count = (first + start) % turn_m.size, min(SECTOR_BEAMS, count - start)
        for index in range(sector.count):
            sector.ranges_m[index] = turn_m[(sector.first + index) % turn_m.size]
        ring_write(sectors, stamp_ns, sector)


class ScanFeed(Ring):
    """A ring of whole scans, stamped in monotonic nanoseconds at their end.

    A source that has `sectors` publishes every measurement there too, and a control law then sees
    those instead of waiting for the turn.
    """

    def __init__(
        self, angles_rad: ArrayLike, *, sectors: bool = False, spin: Spin | None = None
    ) -> None:
        self.angles_rad, self.spin = check_angles(angles_rad), spin
        super().__init__(_FEED_SCANS, np.dtype((np.float32, self.angles_rad.shape)))
        self.sectors = Ring(_FEED_SECTORS, SECTOR) if sectors else None
        self.offset_m = np.zeros(2)  # An `Offset`. A source that learns it sets it before a scan.
        # A driver sets [0] while it knows that no scan can come, and outputs go safe at once.
        self.disconnected = np.zeros(1, np.int64)
        # A loop with a law sets [0]. Until then a driver may save CPU by reading in batches.
        self.wants_sectors = np.zeros(1, np.int64)

    def set_offset(self, offset_m: Offset) -> None:
        self.offset_m[:] = [check_number("offset_m", each) for each in offset_m]

    def latest(self, reader: RingReader) -> Scan | None:
        """The newest scan, if `reader` has not had it."""
        stamps_ns, ranges_m = reader.newest()
        if not len(stamps_ns):
            return None
        time_s = float(stamps_ns[0]) / 1e9
        return Scan(ranges_m[0], self.angles_rad, time_s, reader.index - 1, spin=self.spin)


class Source(Protocol):
    """While open, a source's own thread writes scans into `feed`.

    It may also have a method `begin()`, which a Loop calls just before its first tick.
    """

    @property
    def feed(self) -> ScanFeed: ...

    @property
    def finished(self) -> bool:
        """No scan will come again, as at the end of a recording."""

    def calibration_scans(self) -> Recording | None:
        """Scans to calibrate on straight away, or None if they must be listened for."""

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
