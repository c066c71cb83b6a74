"""A lock-free ring of stamped items, with one writer and any number of readers.

The writer never waits: it overwrites the oldest item, and a reader that fell behind finds out.
Where nothing may be lost, the one reader acknowledges and the writer asks for room first.
"""

import time
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rtclock.primitives.block import Block, Bytes, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import (
    as_bytes,
    copy_bytes,
    fence,
    header,
    load_acquire,
    store_release,
    view,
)

RING = layout(
    written=np.int64,
    acknowledged=np.int64,
    stamps=array(np.int64),
    items=array(np.uint8, ndim=2),
)
GONE = -(2**63)
_POLL_S = 0.002


@helper
def ring_written(ring: Bytes) -> int:
    """How many items were ever written, which is the index of the next one."""
    return load_acquire(header(ring, RING), "written")


@helper
def ring_oldest(ring: Bytes) -> int:
    """The lowest index that can still be read. One slot is always the writer's."""
    return max(0, ring_written(ring) - view(header(ring, RING).stamps).size + 1)


@helper
def _append(ring: Bytes, stamp: int, item: Bytes) -> None:
    r = header(ring, RING)
    stamps = view(r.stamps)
    slot = r.written % stamps.size
    fence()  # A reader that sees any of these bytes also sees the count that reserves their slot.
    stamps[slot] = stamp
    copy_bytes(view(r.items)[slot], item)
    store_release(r, "written", r.written + 1)


@helper
def _copy_out(ring: Bytes, index: int, item: Bytes) -> int:
    r = header(ring, RING)
    stamps = view(r.stamps)
    stamp = stamps[index % stamps.size]
    copy_bytes(item, view(r.items)[index % stamps.size])
    fence()
    return stamp if index >= ring_oldest(ring) else GONE


# These two are compiled for each kind of item, so they do no more than take its bytes.
@helper
def ring_write(ring: Bytes, stamp: int, item: Any) -> None:
    """Append a record or a contiguous array."""
    _append(ring, stamp, as_bytes(item))


@helper
def ring_read(ring: Bytes, index: int, item: Any) -> int:
    """Copy item `index` (below `ring_written`) out. Returns its stamp, or GONE if overwritten."""
    return _copy_out(ring, index, as_bytes(item))


@helper
def ring_acknowledge(ring: Bytes, count: int) -> None:
    store_release(header(ring, RING), "acknowledged", count)


@helper
def ring_has_room(ring: Bytes) -> bool:
    """Whether one more item leaves every unacknowledged item readable."""
    r = header(ring, RING)
    return r.written - load_acquire(r, "acknowledged") < view(r.stamps).size - 1


@kernel
def _write(ring: Bytes, stamp: int, item: Bytes, lossless: bool) -> bool:
    if lossless and not ring_has_room(ring):
        return False
    ring_write(ring, stamp, item)
    return True


@kernel
def _read(ring: Bytes, index: int, stamps: NDArray[np.int64], items: Bytes) -> tuple[int, int]:
    """Copy consecutive items, from the oldest at or after `index`. Returns the first and count."""
    end = ring_written(ring)
    first = max(index, ring_oldest(ring))
    count = 0
    while count < stamps.size and first + count < end:
        stamps[count] = ring_read(ring, first + count, items[count])
        if stamps[count] != GONE:
            count += 1
        elif count:
            break
        else:
            first += 1
    return first, count


class Ring:
    """Python's end of a ring of `capacity` items of one dtype, such as `(np.float32, (360,))`."""

    def __init__(self, capacity: int, dtype: DTypeLike) -> None:
        self.capacity = capacity
        self.dtype = np.dtype(dtype)
        self.block = Block(RING, stamps=capacity + 1, items=(capacity + 1, self.dtype.itemsize))

    @property
    def written(self) -> int:
        return self.block["written"]

    def write(self, stamp: int, item: Any, *, lossless: bool = False) -> bool:
        """Append an item. With `lossless`, returns False rather than overwrite an unread one."""
        data = np.array(item, self.dtype.base, ndmin=1, order="C").reshape(-1).view(np.uint8)
        return _write(self.block.bytes, stamp, data, lossless)

    def read(self, index: int, most: int) -> tuple[int, NDArray[np.int64], NDArray[Any]]:
        """Up to `most` items from `index` on: the first one's index, the stamps and the items."""
        most = max(0, min(most, self.capacity, self.written - index))
        stamps, items = np.empty(most, np.int64), np.empty(most, self.dtype)
        rows = items.reshape(-1).view(np.uint8).reshape(most, self.dtype.itemsize)
        first, count = _read(self.block.bytes, index, stamps, rows)
        return first, stamps[:count], items[:count]

    def skip_unread(self) -> NDArray[Any]:
        """Acknowledge all that waits, and return it. No other reader may be at work."""
        first, self.block["acknowledged"] = self.block["acknowledged"], self.written
        return (
            self.read(first, self.capacity)[2] if first < self.written else np.empty(0, self.dtype)
        )


class RingReader:
    """One reader's place in a ring. It starts after what was already written."""

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.index = ring.written
        self.dropped = 0

    def drain(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """The stamps and items not yet seen. The last one's index is then `index - 1`."""
        return self._take(self.index, self.ring.capacity)

    def newest(self) -> tuple[NDArray[np.int64], NDArray[Any]]:
        """As `drain`, but at most the newest item; older unseen ones count as dropped."""
        return self._take(max(self.index, self.ring.written - 1), 1)

    def wait(self, timeout_s: float) -> bool:
        """Whether an unseen item is there, or came in time."""
        deadline_s = time.monotonic() + timeout_s
        while self.ring.written <= self.index and time.monotonic() < deadline_s:
            time.sleep(_POLL_S)
        return self.ring.written > self.index

    def _take(self, index: int, most: int) -> tuple[NDArray[np.int64], NDArray[Any]]:
        first, stamps, items = self.ring.read(index, most)
        self.dropped += first - self.index
        self.index = first + len(stamps)
        return stamps, items
