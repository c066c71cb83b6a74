"""An MCAP file that grows by whole batches, so that a full disk or a kill never spoils it."""

import io
import os
from contextlib import suppress
from pathlib import Path

from mcap.writer import Writer

from rtclock import __version__
from rtclock.recordings.mcap import read_messages
from rtclock.runtime.log.messages import TYPES, definition
from rtclock.runtime.log.reader import RunLog
from rtclock.storage import FilePath, replace_atomically

_MAX_REWRITE_BYTES = 2**29  # A few seconds' work: a run must stop promptly.


class _Batch(io.BytesIO):
    """Bytes on their way to the file. MCAP's writer asks it for positions in the file."""

    committed = 0

    def tell(self) -> int:
        return self.committed + super().tell()


def _start(mcap: Writer) -> dict[str, int]:
    """Begin a log. Returns each topic's channel."""
    mcap.start("ros2", f"rtclock {__version__}")
    schemas = {
        name: mcap.register_schema(name, "ros2msg", definition(name))
        for name in dict.fromkeys(TYPES.values())
    }
    return {
        topic: mcap.register_channel(topic, "cdr", schemas[name], {"offered_qos_profiles": ""})
        for topic, name in TYPES.items()
    }


def rewrite_log(path: FilePath, output: FilePath) -> int:
    """Copy a log's whole messages into a chunked, indexed file. Returns how many there were."""
    RunLog(path)  # Refuses any other file.
    count = 0
    with replace_atomically(output) as file:
        mcap = Writer(file)
        channels = _start(mcap)
        for message in read_messages(path):
            if channel := channels.get(message.topic):
                mcap.add_message(channel, message.log_time, message.data, message.log_time)
                count += 1
        mcap.finish()
    return count


class LogWriter:
    def __init__(self, path: str, overwrite: bool) -> None:
        self._path = Path(path)
        self._file = self._path.open("wb" if overwrite else "xb", buffering=0)
        self._batch = _Batch()
        # Chunks would be indexed in memory, which would then grow for as long as the run lasts.
        self._mcap = Writer(self._batch, use_chunking=False)
        self._channels = _start(self._mcap)
        self._messages: list[tuple[int, str, bytes]] = []
        self._latest_ns = 0

    def add(self, topic: str, time_ns: int, data: bytes) -> None:
        self._messages.append((time_ns, topic, data))

    def commit(self, sync: bool = False) -> None:
        """Write the batch, or raise OSError and leave the file as it was."""
        # Readers want a file without an index to be in time order.
        for time_ns, topic, message in sorted(self._messages, key=lambda each: each[0]):
            self._latest_ns = max(self._latest_ns, time_ns)
            self._mcap.add_message(self._channels[topic], self._latest_ns, message, time_ns)
        self._messages.clear()
        data = memoryview(self._batch.getvalue())
        self._batch.seek(0)
        self._batch.truncate()
        try:
            rest = data
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            with suppress(OSError):
                self._file.seek(self._batch.committed)
                self._file.truncate()
            raise
        self._batch.committed += len(data)
        if sync:
            with suppress(OSError):  # Pipes and some file systems cannot.
                os.fsync(self._file.fileno())

    def abandon(self) -> None:
        """Close the file without an end, or remove it if nothing was written."""
        self._file.close()
        if not self._batch.committed and self._path.is_file():
            self._path.unlink()

    def close(self) -> None:
        with self._file:
            self.commit()
            self._mcap.finish()
            self.commit(sync=True)
        # Some viewers need chunks. Without room for the copy, the log stays whole as it is.
        if self._path.is_file() and self._batch.committed <= _MAX_REWRITE_BYTES:
            with suppress(OSError):
                rewrite_log(self._path, self._path)
