"""Keeps a running engine's state in a file that no other run may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rtclock.engine.engine import Engine
from rtclock.engine.saved_state import write_state
from rtclock.errors import InputError
from rtclock.runtime.timed_thread import TimedThread


@contextmanager
def claim_state(path: str, engine: Engine) -> Iterator[None]:
    """Lock `path`, and resume from it if it exists. The system frees the lock if we are killed."""
    import filelock

    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot keep the state in {path}: its folder does not exist.")
    # The file itself is replaced at each save, so the lock needs one of its own.
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"{path} is in use by another run: stop that run, or name another state file."
        ) from None
    try:
        if target.exists():
            engine.resume(path)
        yield
    finally:
        lock.release()


def save_checkpoint(path: str, thread: TimedThread) -> None:
    if not thread.started:
        return
    copy, engine = thread.copy_state(), thread.engine
    model = thread.senses[copy.model_number].timers.model
    write_state(path, engine, engine.block.over(copy.bytes), model)
