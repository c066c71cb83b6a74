"""System calls for compiled code on 64-bit Linux.

They are linked by name, since ctypes would defeat the cache, and only when a caller compiles, so
this module imports anywhere.
"""

import sys
from typing import Any

import numpy as np
from numba import types

from rtclock.primitives.block import Bytes, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import address_of, stack_record

AVAILABLE = sys.platform == "linux" and sys.maxsize > 2**32
POLLIN, POLLOUT, POLLERR, POLLHUP, POLLNVAL = 1, 4, 8, 16, 32

_CLOCK_MONOTONIC, _CLOCK_THREAD_CPUTIME = 1, 3
_TIMER_ABSTIME = 1
_EINTR = 4
_NS_PER_S = 1_000_000_000
_TIMESPEC = layout(seconds=np.int64, nanoseconds=np.int64)
_POLL_PAIR = layout(
    fd=np.int32,
    events=np.int16,
    revents=np.int16,
    wake_fd=np.int32,
    wake_events=np.int16,
    wake_revents=np.int16,
)


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return types.ExternalFunction(name, result(*arguments))


_int, _long = types.int32, types.int64
_clock_gettime = _function("clock_gettime", _int, _int, _long)
_clock_nanosleep = _function("clock_nanosleep", _int, _int, _int, _long, _long)
_poll = _function("poll", _int, _long, _long, _int)
_read = _function("read", _long, _int, _long, _long)
_write = _function("write", _long, _int, _long, _long)


@helper
def _clock_ns(clock: int) -> int:
    now = stack_record(_TIMESPEC)
    _clock_gettime(clock, address_of(now))
    return now.seconds * _NS_PER_S + now.nanoseconds


@helper
def monotonic_ns() -> int:
    """The clock of Python's `time.monotonic_ns`."""
    return _clock_ns(_CLOCK_MONOTONIC)


@helper
def thread_cpu_ns() -> int:
    return _clock_ns(_CLOCK_THREAD_CPUTIME)


@helper
def sleep_until(deadline_ns: int) -> None:
    deadline = stack_record(_TIMESPEC)
    deadline.seconds, deadline.nanoseconds = deadline_ns // _NS_PER_S, deadline_ns % _NS_PER_S
    while _clock_nanosleep(_CLOCK_MONOTONIC, _TIMER_ABSTIME, address_of(deadline), 0) == _EINTR:
        pass


@helper
def poll(fd: int, events: int, wake_fd: int, timeout_ms: int) -> tuple[int, int]:
    """Wait for `events` on `fd`, or input on `wake_fd` unless it is -1. Returns their POLL flags.

    A hang-up ends the wait even if `events` is 0.
    """
    pair = stack_record(_POLL_PAIR)
    pair.fd, pair.events, pair.wake_fd, pair.wake_events = fd, events, wake_fd, POLLIN
    _poll(address_of(pair), 2, timeout_ms)
    return pair.revents, pair.wake_revents


@helper
def read_bytes(fd: int, buffer: Bytes) -> int:
    return _read(fd, address_of(buffer), buffer.size)


@helper
def write_bytes(fd: int, data: Bytes) -> int:
    return _write(fd, address_of(data), data.size)
