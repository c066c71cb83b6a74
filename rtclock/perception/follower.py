"""What the timer, the odometer and the clock share: a lock, copying, and following every scan.

A compiled caller fills the block's `scan_m` and `scans_elapsed`, and then calls
`call_address(entry, address of the block)`. That allocates nothing and needs no GIL.
"""

import threading
from copy import deepcopy
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import check_number
from rtclock.perception.model import Geometry
from rtclock.primitives.block import Block, Bytes, array, layout
from rtclock.primitives.jit import helper, long_kernel
from rtclock.primitives.memory import address_of, call_address, copy_bytes, header, view
from rtclock.scans import Scan


class Perceiver:
    """A subclass passes on its constructor's arguments, and keeps its arrays in blocks.

    A block's field named `entry` holds the address of compiled code, which no copy takes over.
    """

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self._lock = threading.RLock()  # The kernels let go of the GIL.

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            state = {
                name: value.export() if isinstance(value, Block) else deepcopy(value)
                for name, value in vars(self).items()
                if name != "_lock"
            }
        return type(self), self._arguments, state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            if isinstance(block := getattr(self, name), Block):
                own = {k: v for k, v in block.fields().items() if k.split(".")[-1] == "entry"}
                block.restore(value | own)
            else:
                setattr(self, name, value)


_MIN_ELAPSED, _MAX_ELAPSED = 0.01, 1e9
# Every follower's layout begins with these.
FOLLOWER_FIELDS: dict[str, Any] = {
    "entry": np.dtype(np.int64),
    "scan_m": array(np.float32),
    "scans_elapsed": np.dtype(np.float64),  # Scan periods since the scan before: 1 if none is lost.
}
FOLLOWER = layout(**FOLLOWER_FIELDS)


@helper
def periods_elapsed(scans_elapsed: float) -> float:
    """One bad value from a compiled caller must not spoil the state for good."""
    return scans_elapsed if _MIN_ELAPSED <= scans_elapsed <= _MAX_ELAPSED else 1.0


@long_kernel
def follow(block: Bytes, ranges_m: NDArray[np.float32], scans_elapsed: float) -> None:
    f = header(block, FOLLOWER)
    copy_bytes(view(f.scan_m), ranges_m)
    f.scans_elapsed = scans_elapsed
    call_address(f.entry, address_of(block))


def floats_at(fields: np.dtype, first: str, count: int = 1) -> Struct:
    """Reads neighbouring fields in one go, which is much quicker than by name."""
    assert fields.fields
    return Struct(f"{fields.fields[first][1]}x{count}d")


class Follower(Perceiver):
    block: Block
    _geometry: Geometry
    _sequence: int | None

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self._sequence = None

    def _take(
        self, scan: ArrayLike | Scan, scans_elapsed: float | None
    ) -> tuple[NDArray[np.float32], float]:
        """The checked ranges, and the scan periods that passed. `Scan`s tell by their numbers."""
        ranges_m = self._geometry.ranges_of(scan)
        sequence, before = scan.sequence if isinstance(scan, Scan) else None, self._sequence
        if scans_elapsed is not None:
            elapsed = check_number("scans_elapsed", scans_elapsed, _MIN_ELAPSED, _MAX_ELAPSED)
        elif sequence is None or before is None:
            elapsed = 1.0
        else:
            elapsed = float(min(max(sequence - before, 1), _MAX_ELAPSED))
        self._sequence = sequence
        return ranges_m, elapsed

    def _read(self, fields: Struct) -> tuple[Any, ...]:
        with self._lock:
            return fields.unpack_from(self.block.bytes)  # type: ignore[arg-type]
