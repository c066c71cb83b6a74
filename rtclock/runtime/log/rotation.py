"""Keeps a log within its budget, and leaves room on its disk, by deleting its own oldest parts.

The part being written always has the log's name. recordings/mcap.py says where the others are.
A new one begins at 32 MB or an eighth of the budget, and at each restart. Each is a whole log.
"""

import errno
import shutil
import sys
import time
import uuid
from contextlib import suppress
from io import FileIO
from pathlib import Path

from rtclock.errors import InputError
from rtclock.recordings.mcap import Label, earlier_parts, part_path, read_label, stored_parts
from rtclock.runtime.log.format import Outgoing
from rtclock.runtime.log.writer import PartWriter, sync
from rtclock.runtime.services import log
from rtclock.runtime.settings import LoopSettings

if sys.platform != "win32":
    import fcntl

_PARTS, _MAX_PART_BYTES = 8, 32_000_000
# Left free: a share of the disk, within limits; and on top of that, room to save the state.
_FREE_SHARE, _LEAST_FREE_BYTES, _MOST_FREE_BYTES = 0.1, 1_000_000, 64_000_000
_STATE_COPIES = 2
_SYNC_EVERY_S = 10.0


def _claim(file: FileIO, path: Path) -> None:
    """The system frees the lock if we are killed."""
    if sys.platform != "win32":
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise InputError(
                f"{path} is being written by another run: stop that run, or name another log."
            ) from None
        except OSError:
            pass  # Some file systems cannot lock.


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


class Rotation:
    """Methods that write raise OSError if they cannot, and leave the log whole."""

    def __init__(self, path: str, settings: LoopSettings) -> None:
        self._settings = settings
        self._is_stream = Path(path).exists() and not Path(path).is_file()
        self._path = Path(path) if self._is_stream else Path(path).resolve()
        may_exist = settings.overwrite or settings.append
        self._file = FileIO(self._path, "a" if may_exist else "x")
        self._older: dict[Path, int] = {}  # and their sizes
        self._opening_bytes, self._part_bytes, self._has_deleted = 0, _MAX_PART_BYTES, False
        self._synced_s, label = time.monotonic(), Label(uuid.uuid4().hex, 0)
        if not self._is_stream:
            _claim(self._file, self._path)
            label = self._take_over(label.log)
        self._writer = PartWriter(label)
        self._writer.size = _size(self._path)

    def _take_over(self, new_name: str) -> Label:
        """The log to carry on, and the number of the part before the next."""
        path, own = self._path, read_label(self._path)
        if self._settings.overwrite:
            for part in earlier_parts(path):
                part.unlink()
            with suppress(OSError):
                part_path(path, 0).parent.rmdir()
            self._file.truncate(0)
        elif own:
            return own
        elif _size(path):
            self._file.close()
            raise InputError(
                f"{path} is of an older format or was rewritten, so it cannot be appended to: "
                "move it away, or name another log."
            )
        # With `append`, a run was killed just as it changed parts. Others' parts keep their names.
        latest = [Label(new_name, 0), *stored_parts(path).values()][-1]
        return latest if self._settings.append else Label(new_name, latest.part)

    @property
    def next_part(self) -> int:
        return self._writer.label.part + 1

    @property
    def full(self) -> bool:
        limit = max(self._part_bytes, 2 * self._opening_bytes)
        return not self._is_stream and self._writer.size >= limit

    def start_part(self, opening: list[Outgoing], closing: list[Outgoing]) -> None:
        """`closing` ends the part before, if this run wrote it."""
        writer = PartWriter(Label(self._writer.label.log, self.next_part))
        chunk = writer.chunk(opening)
        self._find_older()
        self._make_room(len(chunk), kept_bytes=2 * len(chunk))
        if self._writer.size:
            self._change_file(writer, chunk, closing)
            self._find_older()
        else:
            writer.append(self._file, chunk)
            sync(self._file)
        self._writer, self._opening_bytes = writer, len(chunk)
        self._make_room(0, kept_bytes=0)

    def _change_file(self, writer: PartWriter, chunk: bytes, closing: list[Outgoing]) -> None:
        stored = part_path(self._path, self._writer.label.part)
        stored.parent.mkdir(exist_ok=True)
        while stored.exists():  # It is not ours to replace.
            stored = stored.with_stem(f"{stored.stem}+")
        coming = stored.with_name(".next.partial")
        file = FileIO(coming, "w")
        try:
            _claim(file, self._path)
            writer.append(file, chunk)
            sync(file)
            if read_label(self._path) == self._writer.label:
                self._path.rename(stored)
            elif self._path.exists():
                raise OSError(errno.EEXIST, "another file has taken its name")
            coming.rename(self._path)
        except OSError:
            file.close()
            coming.unlink()
            raise
        with suppress(OSError):
            self.finish(closing)
        self._file = file

    def _find_older(self) -> None:
        parts = stored_parts(self._path).items()
        self._older = {file: _size(file) for file, at in parts if at.log == self._writer.label.log}

    def _make_room(self, new_bytes: int, kept_bytes: int) -> None:
        """Deletes nothing unless that can make room for both."""
        if self._is_stream:
            return
        total, _, free = shutil.disk_usage(self._path.parent)
        spare = min(max(_FREE_SHARE * total, _LEAST_FREE_BYTES), _MOST_FREE_BYTES)
        if state := self._settings.state:
            spare += _STATE_COPIES * _size(Path(state))
        budget, used = 1e6 * self._settings.record_mb, self._writer.size + sum(self._older.values())
        allowed = min(budget, used + free - spare)
        self._part_bytes = min(_MAX_PART_BYTES, int(allowed / _PARTS))
        limit = f"record_mb = {budget / 1e6:g}" if allowed == budget else "the room on its disk"
        if new_bytes and kept_bytes + new_bytes > allowed:
            free_mb = f", of which {spare / 1e6:.0f} MB stay free" * (allowed < budget)
            raise OSError(errno.ENOSPC, f"it would not fit {limit}{free_mb}")
        while self._older and used + new_bytes > allowed:
            oldest = next(iter(self._older))
            if (label := read_label(oldest)) and label.log == self._writer.label.log:
                oldest.unlink()
            used -= self._older.pop(oldest)
            if not self._has_deleted:
                self._has_deleted = True
                log.warning("%s has reached %s, so its oldest parts are deleted", self._path, limit)

    def write(self, messages: list[Outgoing]) -> None:
        chunk = self._writer.chunk(messages)
        self._make_room(len(chunk), kept_bytes=self._writer.size)
        self._writer.append(self._file, chunk)
        if time.monotonic() - self._synced_s >= _SYNC_EVERY_S:
            self._synced_s = time.monotonic()
            sync(self._file)

    def finish(self, closing: list[Outgoing]) -> None:
        """Close the part. Its few last bytes may come out of the room that is left free."""
        with self._file:
            if closing:
                self._writer.append(self._file, self._writer.chunk(closing))
                self._writer.finish(self._file)
                sync(self._file)

    def abandon(self) -> None:
        """For a log that could not be begun."""
        self._file.close()
        if not self._is_stream and not _size(self._path):
            self._path.unlink(missing_ok=True)
