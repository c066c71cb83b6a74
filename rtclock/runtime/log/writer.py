"""An MCAP file that grows by whole, compressed chunks, so that no full disk or kill spoils it.

The library's writer would keep an index of the chunks in memory, and could not take one back.
"""

import os
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from io import FileIO

import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder

from rtclock import __version__
from rtclock.recordings.mcap import LABEL_RECORD, MAGIC, Label
from rtclock.runtime.log.format import TICKS, Outgoing
from rtclock.runtime.log.messages import definition, type_of

PROFILE, LIBRARY = "ros2", f"rtclock {__version__}"
CHANNEL_METADATA = {"offered_qos_profiles": ""}
_LEVEL = 13  # From here on, zstd looks for matches as short as a range, at least in small chunks.
_LARGE_BYTES, _LARGE_LEVEL = 2**16, 3  # A higher level would take megabytes of tables.


def _bytes(parts: Iterable[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for part in parts:
        part.write(builder)
    return bytes(builder.end())


class PartWriter:
    """A part begins with `chunk` and `append`, as it goes on."""

    def __init__(self, label: Label) -> None:
        self.label, self.size = label, 0
        self._schemas: dict[str, records.Schema] = {}
        self._channels: dict[str, records.Channel] = {}
        self._counts: Counter[int] = Counter()  # by channel, of the messages in the file
        self._pending: Counter[int] = Counter()
        self._chunks = self._first_ns = self._latest_ns = 0

    def _channel(self, topic: str) -> tuple[records.Schema, records.Channel]:
        name = str(type_of(topic))
        if name not in self._schemas:
            number = len(self._schemas) + 1
            self._schemas[name] = records.Schema(number, definition(name), "ros2msg", name)
        schema = self._schemas[name]
        channel = records.Channel(len(self._channels), topic, "cdr", CHANNEL_METADATA, schema.id)
        return schema, self._channels.setdefault(topic, channel)

    def chunk(self, messages: list[Outgoing]) -> bytes:
        """The bytes to append for these messages, which keep their order."""
        pieces: list[list[records.McapRecord]] = [[]]
        declared = {c.schema_id for c in self._channels.values() if c.id in self._counts}
        self._pending, start_ns = Counter(), max(self._latest_ns, messages[0].time_ns)
        for time_ns, topic, data in messages:
            if topic == TICKS:  # It is compressed already, and would spoil the others' statistics.
                pieces.append([])
            schema, channel = self._channel(topic)
            if channel.id not in self._counts and channel.id not in self._pending:
                pieces[-1] += [channel] if schema.id in declared else [schema, channel]
                declared.add(schema.id)
            # Readers want a file without an index to be in time order.
            self._latest_ns = max(self._latest_ns, time_ns)
            pieces[-1].append(
                records.Message(channel.id, self._latest_ns, data, self._latest_ns, 0)
            )
            self._pending[channel.id] += 1
        plain = [_bytes(piece) for piece in pieces]
        size, checksum, packed = sum(map(len, plain)), 0, b""
        level = _LEVEL if size < _LARGE_BYTES else _LARGE_LEVEL
        packer = zstandard.ZstdCompressor(level).compressobj(size)
        for piece in plain:
            checksum = zlib.crc32(piece, checksum)
            packed += packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) + packer.compress(piece)
        packed += packer.flush()
        chunk = records.Chunk("zstd", packed, self._latest_ns, start_ns, checksum, size)
        if self.size:
            return _bytes([chunk])
        self._first_ns = start_ns
        label = {"log": self.label.log, "part": str(self.label.part)}
        head = records.Header(PROFILE, LIBRARY), records.Metadata(LABEL_RECORD, label)
        return MAGIC + _bytes([*head, chunk])

    def append(self, file: FileIO, chunk: bytes) -> None:
        """Write the latest chunk, or raise OSError and leave the file as it was."""
        self._write(file, chunk)
        self._counts += self._pending
        self._chunks += 1

    def finish(self, file: FileIO) -> None:
        """Add the summary, which lists the topics and has no index."""
        end = _bytes([records.DataEnd(0)])
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts={c.id: self._counts[c.id] for c in self._channels.values()},
            chunk_count=self._chunks,
            message_count=self._counts.total(),
            message_end_time=self._latest_ns,
            message_start_time=self._first_ns,
            metadata_count=1,
            schema_count=len(self._schemas),
        )
        footer = records.Footer(self.size + len(end), 0, 0)
        summary = [*self._schemas.values(), *self._channels.values(), statistics, footer]
        self._write(file, end + _bytes(summary) + MAGIC)

    def _write(self, file: FileIO, data: bytes) -> None:
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            with suppress(OSError):
                file.seek(self.size)
                file.truncate()
            raise
        self.size += len(data)


def sync(file: FileIO) -> None:
    with suppress(OSError):  # Pipes and some file systems cannot.
        os.fsync(file.fileno())
