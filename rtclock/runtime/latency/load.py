"""Work that competes with the loop."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from rtclock.errors import InputError

LOADS = ("python", "cpu", "disk")

# Each ends by itself if its parent dies.
_CPU = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"
_DISK = """import os, sys, tempfile
with tempfile.TemporaryFile(dir=".") as file:
    data = os.urandom(1 << 24)
    while os.getppid() == int(sys.argv[1]):
        file.seek(0), file.write(data), file.flush(), os.fsync(file.fileno())
"""


@contextmanager
def _process(program: str) -> Iterator[None]:
    command = [sys.executable, "-I", "-c", program, str(os.getpid())]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def _busy_thread() -> Iterator[None]:
    stop = threading.Event()

    def work() -> None:
        while not stop.is_set():
            sum(range(1000))

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def check_loads(kinds: Iterable[str]) -> None:
    for kind in kinds:
        if kind not in LOADS:
            raise InputError(f"There is no load {kind!r}; the loads are {', '.join(LOADS)}.")
        if kind == "disk" and not os.access(".", os.W_OK):
            raise InputError("The disk load writes in the current folder: go to a writable one.")


@contextmanager
def under_load(*kinds: str) -> Iterator[None]:
    """A busy Python thread; a busy process per core; or 16 MB rewritten in the current folder."""
    check_loads(kinds)
    with ExitStack() as stack:
        if "python" in kinds:
            stack.enter_context(_busy_thread())
        for _ in range((os.cpu_count() or 1) if "cpu" in kinds else 0):
            stack.enter_context(_process(_CPU))
        if "disk" in kinds:
            stack.enter_context(_process(_DISK))
        yield
