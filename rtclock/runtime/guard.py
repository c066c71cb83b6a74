"""A small process beside a run, which stops the motors whatever becomes of the run's own.

`Guard` starts one and keeps it alive, and `Post` is its own end. What it does there is its duty:
`serve_named` in delivery.py, or `stop_base` in ros/guard.py. Neither imports NumPy or Numba.

It is outside the terminal's process group, ignores the signals that end a run, and leaves once the
run has ended and the motors have been stopped. Nothing drives until it is ready.
"""

import io
import json
import mmap
import os
import runpy
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rtclock.errors import DeviceError, InputError, RtclockError
from rtclock.runtime.services import Warnings, unblock_output

BEAT_S = 0.025
SILENCE_NS = 400_000_000  # With a beat to notice it, that leaves 75 ms of the promised 0.5 s.
# The shared memory begins with a board of words. The guard writes the first, and its duty names
# the others.
BEAT_NS, _BOARD_BYTES = 0, 64
_LOOK_S = 0.1
_HUNG_LOOKS, _STARTING_LOOKS = 10, 600  # Not by the clock, which runs on while both are paused.
_RETRY_S, _LEAVING_S = 0.25, 2.0
_LONGEST_TEXT = 300  # A pipe takes a short line whole, or not at all.
_START = "import sys; sys.path[:] = sys.argv[2:]; from rtclock.runtime.guard import main; main()"


def _map(fd: int) -> tuple[memoryview, memoryview]:
    shared = memoryview(mmap.mmap(fd, 0))
    return shared[:_BOARD_BYTES].cast("q"), shared[_BOARD_BYTES:]


class Guard:
    """`board` and `memory` are shared with the process."""

    def __init__(self, size: int = 0) -> None:
        if Post.taken:
            raise InputError(
                "A file of named callbacks must not open the link itself: move them to a file of "
                'their own, or put the rest under `if __name__ == "__main__":`.'
            )
        if hasattr(os, "memfd_create"):  # A write to a file's pages may wait for its disk.
            self._fd = os.memfd_create("rtclock")
        else:
            with tempfile.TemporaryFile() as file:
                self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd).atexit = False
        os.ftruncate(self._fd, _BOARD_BYTES + size)
        self.board, self.memory = _map(self._fd)
        self.pid = 0
        self._keeper: threading.Thread | None = None

    @property
    def ready(self) -> bool:
        return time.monotonic_ns() - self.board[BEAT_NS] < SILENCE_NS

    def start(
        self,
        duty: tuple[str, str],
        arguments: Sequence[Any],
        hear: Callable[..., None],
        fds: Sequence[int] = (),
    ) -> None:
        """Returns once it is ready. `duty` is a file and a function; `hear` gets what it tells."""
        self._orders = [self._fd, os.getpid(), *duty, arguments]
        self._hear, self._fds = hear, [self._fd, *(fd for fd in fds if fd >= 0)]
        self._stopping, self._settled = threading.Event(), threading.Event()
        self._served, self._cause = False, ""
        self._keeper = threading.Thread(None, self._keep, "rtclock: guard", daemon=True)
        self._keeper.start()
        try:
            self._settled.wait()
            if not self._served:
                raise DeviceError(f"The link's guard process could not start: {self._cause}")
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Waits until it has stopped the motors and left."""
        if keeper := self._keeper:
            self._stopping.set()
            self._dismiss()
            keeper.join()
            self._keeper = None

    def _dismiss(self) -> None:
        """By a byte, since a forked child may hold the pipe open."""
        with suppress(AttributeError, OSError, ValueError):
            self._process.stdin.write(b"\0")

    def _keep(self) -> None:
        """Even as the run ends, one that died is replaced: the motors may still be turning."""
        warn = Warnings()
        while True:
            is_last, began_s = self._stopping.is_set(), time.monotonic()
            try:
                self._cause = self._run_process()
            except OSError as error:
                self._cause = str(error)
            self.board[BEAT_NS] = 0
            self._settled.set()
            if is_last or not (self._served and self._cause):
                return
            self._hear("lost")
            again = f"the link's guard process is started again: {self._cause}"
            # On a thread of its own, since a log may block.
            threading.Thread(None, warn, args=("guard", again), daemon=True).start()
            self._stopping.wait(began_s + _RETRY_S - time.monotonic())

    def _run_process(self) -> str:
        """Returns why it ended, or "" if it had done its duty."""
        heard, told = os.pipe()
        with io.FileIO(heard) as reports:
            with io.FileIO(told, "w"):
                self._process: Any = subprocess.Popen(
                    [sys.executable, "-c", _START, json.dumps([told, *self._orders]), *sys.path],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    pass_fds=[told, *self._fds],
                    start_new_session=True,  # Beyond the reach of the terminal's signals.
                )
            with self._process as process:
                self.pid = process.pid
                try:
                    if (cause := self._attend(reports)) == "":
                        with suppress(subprocess.TimeoutExpired):
                            process.wait(_LEAVING_S)
                finally:
                    process.kill()
        return f"it died with status {process.returncode}" if cause is None else cause

    def _attend(self, reports: io.FileIO) -> str | None:
        beat_ns = looks = 0
        unread, poller = b"", select.poll()
        poller.register(reports, select.POLLIN)
        while looks <= (_HUNG_LOOKS if beat_ns else _STARTING_LOOKS):
            if self._stopping.is_set():
                if not self._served:
                    break
                self._dismiss()
            if poller.poll(_LOOK_S * 1000):
                if not (more := reports.read(select.PIPE_BUF)):
                    return None
                *lines, unread = (unread + more).split(b"\n")
                for news, *details in map(json.loads, lines):
                    if news == "ended":
                        return details[0]
                    if news == "ready":
                        self._served = True
                        self._settled.set()
                    else:
                        self._hear(news, *details)
            elif self._process.poll() is not None:  # A child of its own holds the pipe open.
                return None
            else:
                looks += 1
            if beat_ns != (beat_ns := self.board[BEAT_NS]):
                looks = 0
            self._hear("passed")
        return "it did not respond"


class Post:
    taken = False  # Whether this process is a guard.

    def __init__(self, told_fd: int, memory_fd: int, run_pid: int) -> None:
        Post.taken, self._told_fd, self._run_pid = True, told_fd, run_pid
        os.set_blocking(told_fd, False)
        self.board, self.memory = _map(memory_fd)

    def beat(self) -> None:
        """The first says that the guard is ready."""
        before_ns, self.board[BEAT_NS] = self.board[BEAT_NS], time.monotonic_ns()
        if not before_ns:
            self.tell("ready")

    def tell(self, *news: Any) -> None:
        """Never waits: the run may be frozen."""
        news = tuple(each[:_LONGEST_TEXT] if isinstance(each, str) else each for each in news)
        with suppress(OSError):
            os.write(self._told_fd, f"{json.dumps(news)}\n".encode())

    def run_goes_on(self, wait_s: float = _LOOK_S) -> bool:
        """Waits a moment, or until the run ends."""
        dismissed = select.select([0], [], [], min(wait_s, _LOOK_S))[0]
        return not dismissed and os.getppid() == self._run_pid


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda *_: None)  # systemd signals all of a service's processes.
    *ends, file, function, arguments = json.loads(sys.argv[1])
    del sys.argv[1:]
    post = Post(*ends)
    unblock_output()
    try:
        runpy.run_path(file)[function](post, *arguments)
    except BaseException as error:
        post.tell("ended", str(error) if isinstance(error, RtclockError) else repr(error))
    else:
        post.tell("ended", "")
