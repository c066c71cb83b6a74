"""Asks Linux for realtime treatment. Each request may be refused, and the loop runs regardless."""

import ctypes
import mmap
import os
import platform
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rtclock.primitives.block import Bytes
from rtclock.runtime.host_checks import process_status, read_text

_PR_SET_TIMERSLACK = 29
_SYS_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # Older C libraries have no function for it.
_SCHED_ATTR = struct.Struct("IIQiIQQQ")
_SHORTEST_SLICE_NS = 100_000
# ONFAULT locks pages as they are touched, rather than all that the compiler has mapped.
_MCL_CURRENT_FUTURE_ONFAULT = 1 | 2 | 4
_COMPILER_MAPPING = re.compile(
    r"^(?P<start>\w+)-(?P<end>\w+) r-.p .*libllvmlite.*\n(?:.*\n)*?Anonymous: +(?P<changed_kb>\d+)",
    re.MULTILINE,
)


class Realtime(NamedTuple):
    """What took effect."""

    hard_timed: bool = False
    fifo_priority: int | None = None
    cpu: int | None = None
    locked_memory: str = "none"  # or "state", or "all"
    spinning: bool = False

    def __str__(self) -> str:
        if not self.hard_timed:
            return "soft-timed (paced by Python)"
        return ", ".join(
            [
                "hard-timed",
                f"SCHED_FIFO {self.fifo_priority}" if self.fifo_priority else "ordinary priority",
                "not pinned" if self.cpu is None else f"pinned to CPU {self.cpu}",
                f"memory locked: {self.locked_memory}",
                "spinning" if self.spinning else "not spinning",
            ]
        )


def _ask_for_short_slices() -> None:
    """Since Linux 6.12 anyone may, and the thread then displaces others as soon as it wakes."""
    if number := _SYS_SCHED_SETATTR.get(platform.machine()):
        size, nice = _SCHED_ATTR.size, os.nice(0)
        attributes = _SCHED_ATTR.pack(size, os.SCHED_OTHER, 0, nice, 0, _SHORTEST_SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)


def favour_this_thread(priority: int, cpu: int | None) -> tuple[int | None, int | None]:
    """Returns the SCHED_FIFO priority and the CPU that the calling thread got, or None for each."""
    ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))
    got_priority = got_cpu = None
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
        got_priority = priority
    if got_priority is None:
        _ask_for_short_slices()
    # An ordinary thread does better when it is free to move away from a busy core.
    if cpu is None and got_priority:
        cpu = max(os.sched_getaffinity(0))
    if cpu is not None:
        with suppress(OSError):
            os.sched_setaffinity(0, {cpu})
            got_cpu = cpu
    return got_priority, got_cpu


def favour_this_worker(priority: int) -> None:
    """For a thread that the timed one wakes. It stays free to run on any core."""
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(priority))
    except OSError:
        _ask_for_short_slices()


def demote(native_id: int) -> None:
    """A thread that will never sleep again must not keep its core from the others."""
    with suppress(OSError):
        os.sched_setscheduler(native_id, os.SCHED_IDLE, os.sched_param(0))


def release_compiler_code() -> None:
    """Give back the 50 MB of LLVM's own code that loading kernels read in, and no tick needs.

    They are clean pages of a file, which the system reads again if anything compiles later.
    """
    libc = ctypes.CDLL(None)
    for found in _COMPILER_MAPPING.finditer(read_text(Path("/proc/self/smaps"))):
        if found["changed_kb"] == "0":
            start, end = int(found["start"], 16), int(found["end"], 16)
            span = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
            libc.munlock(*span)  # Locked pages cannot be given back.
            libc.madvise(*span, mmap.MADV_DONTNEED)


def _locked_bytes() -> int:
    kilobytes, *_ = process_status(Path("/"), "VmLck") or ["0"]
    return 1024 * int(kilobytes)


@contextmanager
def locked_memory(state: Sequence[Bytes], whole_process: bool) -> Iterator[str]:
    """Keep the state in RAM, or the whole process for good. Yields "all", "state" or "none"."""
    import resource

    libc = ctypes.CDLL(None)
    # Under a finite limit, locking future pages would make some later allocation fail.
    unlimited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY
    may_lock_all = whole_process and (unlimited or os.geteuid() == 0)
    release_compiler_code()
    if may_lock_all and libc.mlockall(_MCL_CURRENT_FUTURE_ONFAULT) == 0:
        yield "all"
        return
    spans = [(ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.size)) for part in state]
    host_locked = _locked_bytes()
    locked = all(libc.mlock(*span) == 0 for span in spans)
    ours = _locked_bytes()
    try:
        yield "state" if locked else "none"
    finally:
        # Locks do not nest, so if the host has made any, ours go only when the memory is freed.
        if not host_locked and _locked_bytes() <= ours:
            for span in spans:
                libc.munlock(*span)
