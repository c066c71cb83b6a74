"""Compiled waiting for chosen events on one descriptor, on 64-bit Linux."""

import numpy as np
from numba import types

from rtclock.primitives.block import layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import address_of, stack_record

_POLL_ENTRY = layout(fd=np.int32, events=np.int16, revents=np.int16)
_poll = types.ExternalFunction("poll", types.int32(types.int64, types.int64, types.int32))


@helper
def poll_events(fd: int, events: int, timeout_ms: int) -> int:
    """Returns the POLL flags that came. A hang-up ends the wait even if `events` is 0."""
    entry = stack_record(_POLL_ENTRY)
    entry.fd, entry.events = fd, events
    _poll(address_of(entry), 1, timeout_ms)
    return entry.revents
