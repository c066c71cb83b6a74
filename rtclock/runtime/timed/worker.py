"""A thread that sleeps until the timed one wakes it, and then does a compiled job."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from rtclock.primitives import libc
from rtclock.primitives.block import Block, Bytes, array, layout
from rtclock.primitives.jit import compiled, entry_point, long_kernel
from rtclock.primitives.libc import read_bytes
from rtclock.primitives.memory import call_address, header, load_acquire, view
from rtclock.runtime.timed.realtime import favour_this_worker

WORKER = layout(stop=np.int64, fd=np.int64, job=np.int64, argument=np.int64, bells=array(np.uint8))
_BELL_BYTES = 4096


@long_kernel
def _work_until_stopped(block: Bytes) -> None:
    w = header(block, WORKER)
    while not load_acquire(w, "stop"):
        read_bytes(w.fd, view(w.bells))
        call_address(w.job, w.argument)


@long_kernel
def _work_once(block: Bytes) -> None:
    w = header(block, WORKER)
    call_address(w.job, w.argument)


class Worker:
    """On 64-bit Linux it never takes the GIL. With `priority`, it asks for SCHED_FIFO."""

    def __init__(self, name: str, job: Callable[[int], int], priority: int = 0) -> None:
        self._name, self._job, self._priority = name, job, priority
        ear, self.wake_fd = os.pipe()
        os.set_blocking(self.wake_fd, False)
        for fd in (ear, self.wake_fd):  # Not sooner: the timed thread may be stuck, and wake later.
            weakref.finalize(self, os.close, fd).atexit = False
        self._block = Block(WORKER, fd=ear, bells=_BELL_BYTES)
        self._thread: threading.Thread | None = None

    def compile(self) -> None:
        self._block["job"] = entry_point(self._job)
        for function in (_work_once, _work_until_stopped)[: 1 + libc.AVAILABLE]:
            compiled(function, "(uint8[::1],)")

    def start(self, argument: int) -> None:
        self.compile()
        self._block["argument"], self._block["stop"] = argument, 0
        self._thread = threading.Thread(None, self._run, f"rtclock: {self._name}", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """It first finishes all that was posted."""
        if thread := self._thread:
            self._block["stop"], self._thread = 1, None
            with suppress(BlockingIOError):
                os.write(self.wake_fd, b"\0")
            thread.join()
            self.work_now()

    def work_now(self) -> None:
        _work_once(self._block.bytes)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_running = self._thread is not None
        self.stop()
        try:
            yield
        finally:
            if was_running:
                self.start(self._block["argument"])

    def _run(self) -> None:
        if libc.AVAILABLE:
            favour_this_worker(self._priority)
            _work_until_stopped(self._block.bytes)
        while not self._block["stop"]:
            os.read(self._block["fd"], _BELL_BYTES)
            self.work_now()
