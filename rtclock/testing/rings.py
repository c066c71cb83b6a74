"""A ring's writer and reader on two threads at once, compiled and without the GIL.

A processor that reorders memory more than the ring allows for shows here as a torn or stale item.
"""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.block import Block, Bytes, layout
from rtclock.primitives.jit import long_kernel
from rtclock.primitives.memory import header, load_acquire
from rtclock.primitives.ring import (
    GONE,
    Ring,
    ring_acknowledge,
    ring_has_room,
    ring_oldest,
    ring_read,
    ring_write,
    ring_written,
)
from rtclock.testing.properties import Check

RACE = layout(stop=np.int64, lossless=np.bool_, salt=np.int64, read=np.int64, overtaken=np.int64)
_CAPACITIES = (1, 3, 64)
_WORDS = (1, 9, 512)  # Within a cache line, across two, and long enough to be caught half written.
_RACE_S = 0.1
_POLL_S = 0.005


@long_kernel
def write_items(race: Bytes, ring: Bytes, item: NDArray[np.int64]) -> None:
    r, index = header(race, RACE), 0
    while not load_acquire(r, "stop"):
        if not r.lossless or ring_has_room(ring):
            for word in range(item.size):
                item[word] = index ^ r.salt
            ring_write(ring, index, item)
            index += 1


@long_kernel
def _read_items(race: Bytes, ring: Bytes, item: NDArray[np.int64]) -> tuple[int, int]:
    """Returns the index and stamp of a wrong item, or -1 twice."""
    r, index = header(race, RACE), 0
    while not load_acquire(r, "stop"):
        written = ring_written(ring)
        if index >= written:
            continue
        if not r.lossless:  # By turns the item just written, and the one next to be overwritten.
            index = written - 1 if (r.read + r.overtaken) % 2 else ring_oldest(ring)
        stamp = ring_read(ring, index, item)
        if stamp == GONE and not r.lossless:
            r.overtaken += 1
            continue
        whole = stamp == index
        for word in range(item.size):
            whole &= item[word] == index ^ r.salt
        if not whole:
            return index, stamp
        index += 1
        r.read += 1
        if r.lossless:
            ring_acknowledge(ring, index)
    return -1, -1


def _race(race: Block, capacity: int, words: int, duration_s: float) -> None:
    ring, (sent, got) = Ring(capacity, (np.int64, (words,))), np.zeros((2, words + 16), np.int64)
    arguments = race.bytes, ring.block.bytes
    race["stop"] = 1
    write_items(*arguments, sent[:words])  # Compiled now, so that the threads start together.
    _read_items(*arguments, got[:words])
    race["stop"], read_before, end_s = 0, race["read"], time.monotonic() + duration_s
    with ThreadPoolExecutor(2) as threads:
        try:
            writer = threads.submit(write_items, *arguments, sent[:words])
            reader = threads.submit(_read_items, *arguments, got[:words])
            while not (reader.done() or writer.done()) and (
                time.monotonic() < end_s + 10 * (race["read"] == read_before)
            ):
                time.sleep(_POLL_S)
        finally:
            race["stop"] = 1
    writer.result()
    (index, stamp), case = reader.result(), f"In a ring of {capacity} items of {8 * words} bytes"
    held = np.unique(got[:words] ^ race["salt"]).tolist()
    what = "was lost" if stamp == GONE else f"had the stamp of {stamp} and the bytes of {held}"
    assert index < 0, f"{case}, item {index} {what}."
    assert race["read"] > read_before, f"{case}, nothing reached the reader."


def _races(lossless: bool, seed: int, effort: float) -> str:
    race = Block(RACE, lossless=lossless, salt=np.random.default_rng(seed).integers(2**62))
    began_s, cpu_s = time.monotonic(), time.process_time()
    for capacity, words in itertools.product(_CAPACITIES, _WORDS):
        _race(race, capacity, words, _RACE_S * effort)
    cores = (time.process_time() - cpu_s) / (time.monotonic() - began_s)
    return f"{race['read']:,} items read, {race['overtaken']:,} overtaken, on {cores:.1f} cores"


no_item_is_torn = Check("no_item_is_torn", partial(_races, False))
a_lossless_ring_loses_nothing = Check("a_lossless_ring_loses_nothing", partial(_races, True))
