"""A loop's settings."""

from typing import Annotated

import msgspec

from rtclock.errors import InputError, check_integer, check_number
from rtclock.settings import about

TASKS = ("discrimination", "fixed-interval", "both", "cue")


def view_address(view: str) -> tuple[str, int]:
    """The host, which is loopback unless it is named, and the port. Port 0 is any free one."""
    host, _, port = str(view).rpartition(":")
    if not (port.isascii() and port.isdigit() and len(port) <= 5 and int(port) < 2**16):
        raise InputError(f"view is PORT or HOST:PORT, such as 8765 or 0.0.0.0:8765: {view!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


class LoopSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    duration_s: Annotated[
        float | None, about("How long to run. Default: until it is stopped.", "--duration", "S")
    ] = None
    task: Annotated[
        str | None,
        about("The task to act in: discrimination, fixed-interval, both or cue.", "--task", "NAME"),
    ] = None
    state: Annotated[
        str | None, about("Resume from this file, and keep saving to it.", "--state", "FILE")
    ] = None
    save_every_s: Annotated[float, about("How often the state file is saved.")] = 5.0
    record: Annotated[str | None, about("Write a log, as MCAP.", "--record", "FILE")] = None
    overwrite: Annotated[
        bool, about("Replace the log if it exists already.", "--overwrite/--no-overwrite")
    ] = False
    append: Annotated[bool, about("Carry on an existing log.", "--append/--no-append")] = False
    record_mb: Annotated[
        float, about("Past this size, the log's oldest parts are deleted.", "--record-mb", "MB")
    ] = 2000.0
    view: Annotated[
        str | None, about("Serve Foxglove or Lichtblick here.", "--view", "[HOST:]PORT")
    ] = None
    priority: Annotated[
        int, about("The SCHED_FIFO priority to ask for, or 0 for none.", "--priority", "N")
    ] = 50
    cpu: Annotated[
        int | None,
        about("Pin the ticks to this CPU. Default: the last, if realtime.", "--cpu", "N"),
    ] = None
    spin: Annotated[
        bool,
        about("Spin before each deadline, which is prompter but costs power.", "--spin/--no-spin"),
    ] = True
    soft: Annotated[
        bool,
        about("Pace the ticks from Python, as on systems other than Linux.", "--soft/--no-soft"),
    ] = False
    lock_all_memory: Annotated[
        bool, about("Keep the whole process in RAM, and not only the loop's state.")
    ] = False
    max_interval_s: Annotated[
        float, about("The longest interval that a model made during the run can time.")
    ] = 7.5

    def __post_init__(self) -> None:
        if self.duration_s is not None:
            check_number("The duration", self.duration_s, 0, 1e9, above=True)
        if self.task not in (None, *TASKS):
            raise InputError(f"There is no task {self.task!r}; the tasks are {', '.join(TASKS)}.")
        check_integer("priority", self.priority, 0, 99)
        if self.cpu is not None:
            check_integer("cpu", self.cpu, 0, 8191)
        check_number("save_every_s", self.save_every_s, 0.01, 86_400)
        check_number("max_interval_s", self.max_interval_s, 0, 600, above=True)
        check_number("record_mb", self.record_mb, 1, 1e9)
        if self.append and self.overwrite:
            raise InputError("A log is either appended to or overwritten: choose one.")
        if self.view is not None:
            view_address(self.view)
