"""Keeps a running engine's state in a file that no other run may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rtclock.engine.engine import Engine
from rtclock.engine.memory import write_state
from rtclock.errors import InputError, RtclockError
from rtclock.runtime.timed.thread import TimedThread
from rtclock.storage import locked


def _identity(path: Path) -> object:
    return (path, path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


@contextmanager
def claim_state(path: str, engine: Engine) -> Iterator[None]:
    """Lock `path`, and resume from it if it exists. The system frees the lock if we are killed."""
    target = Path(path).resolve()
    if engine.settings.frozen:  # It only reads, so it needs no lock.
        if not target.exists():
            raise InputError(f"A frozen run learns nothing, and there is no state in {path}.")
        if _identity(target) != engine.saved_as:
            engine.resume(path)
        engine.saved_as = _identity(target)
        yield
        return
    with locked(path):
        if target.exists() and _identity(target) != engine.saved_as:
            engine.resume(path)
        yield
        engine.saved_as = _identity(target)


def save_checkpoint(path: str, thread: TimedThread) -> None:
    if not thread.started:
        return
    copy, engine = thread.copy_state(), thread.engine
    state = engine.memory.gather(engine.block, engine.block.over(copy.bytes), copy.model)
    try:
        write_state(path, state)
    except OSError as error:
        raise RtclockError(f"{path} could not be saved: {error.strerror or error}") from error
