"""Reads MCAP from front to back, without its index, so that a cut-off file gives all that it has.

The usual libraries give up a whole chunk, about a megabyte of messages, when its end is missing.

A run's log NAME keeps its earlier parts in the folder NAME.parts, and is read with them.
"""

import io
import mmap
import re
import struct
import warnings
import zlib
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rtclock.errors import InputError, require_extra
from rtclock.storage import FilePath

Buffer = bytes | mmap.mmap

MAGIC = b"\x89MCAP0\r\n"
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = 2, 3, 4, 5, 6
_RECORD_HEAD = struct.Struct("<BQ")
_MESSAGE_HEAD = struct.Struct("<H4xQ8x")
_CHUNK_HEAD = struct.Struct("<16xQI")
_FOOTER_BYTES = 20
_MAX_RECORD_BYTES = 2**30
_PIECE_BYTES = 2**17
# The metadata that follows a log's header, with the keys "log" and "part".
LABEL_RECORD = "rtclock"
_LABEL = re.compile(rb"\x07\0{3}rtclock.{4}\x03\0{3}log.{4}(\w{32})\x04\0{3}part.{4}(\d+)", re.S)
_LABEL_BYTES = 256


class Message(NamedTuple):
    topic: str
    encoding: str
    kind: str  # The name of its schema.
    log_time: int  # Nanoseconds.
    data: bytes


class Label(NamedTuple):
    log: str  # Drawn at random, and shared by all the parts of one log.
    part: int


def read_label(path: Path) -> Label | None:
    if path.is_file():
        with suppress(FileNotFoundError), path.open("rb") as file:
            start = file.read(_LABEL_BYTES)
            if start.startswith(MAGIC) and (found := _LABEL.search(start)):
                return Label(found[1].decode(), int(found[2]))
    return None


def part_path(path: Path, part: int) -> Path:
    return path.with_name(f"{path.name}.parts") / f"{part:06d}.mcap"


def stored_parts(path: Path) -> dict[Path, Label]:
    """The parts in this log's folder, oldest first. A copy under another name is none."""
    labels = {file: read_label(file) for file in part_path(path, 0).parent.glob("*.mcap")}
    parts = [(f, each) for f, each in labels.items() if each and f == part_path(path, each.part)]
    return dict(sorted(parts, key=lambda part: part[1].part))


def earlier_parts(path: FilePath) -> list[Path]:
    path = Path(path).resolve()
    if not (own := read_label(path)):
        return []
    parts = stored_parts(path).items()
    return [file for file, label in parts if label.log == own.log and label.part < own.part]


def _texts(body: Buffer, at: int, count: int) -> tuple[list[str], int]:
    """Consecutive strings, and the position after them."""
    texts = []
    for _ in range(count):
        end = at + 4 + struct.unpack_from("<I", body, at)[0]
        texts.append(body[at + 4 : end].decode())
        at = end
    return texts, at


def _unpack(compression: str, packed: bytes, size: int) -> bytes:
    """As much of a chunk's contents as can be had."""
    if not compression:
        return packed
    errors: tuple[type[Exception], ...]
    if compression == "zstd":
        require_extra("zstandard", "ros")
        import zstandard

        stream = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        read, errors = stream.read, (zstandard.ZstdError, EOFError)
    elif compression == "lz4":
        require_extra("lz4", "ros")
        import lz4.frame  # type: ignore[import-untyped]

        read, errors = lz4.frame.open(io.BytesIO(packed)).read1, (RuntimeError, EOFError)
    else:
        raise ValueError(f"its compression is {compression!r}")
    contents = bytearray()
    try:
        while len(contents) < min(size, _MAX_RECORD_BYTES) and (piece := read(_PIECE_BYTES)):
            contents += piece
    except errors:
        pass  # The caller compares the size.
    return bytes(contents)


class _Parser:
    def __init__(self, schemas: Collection[str] | None, progress: Callable[[int], None]) -> None:
        self.damaged_at: list[int] = []
        self._schemas, self._progress = schemas, progress
        self._schema_names: dict[int, str] = {0: ""}
        self._channels: dict[int, list[str]] = {}  # Topic, encoding and kind, if asked for.

    def messages(
        self, data: Buffer, at: int, in_chunk: bool
    ) -> Generator[Message, None, int | None]:
        """Returns where the whole records end, or None if that is at a footer."""
        channels, size = self._channels, len(data)
        while (start := at + _RECORD_HEAD.size) <= size:
            kind, length = _RECORD_HEAD.unpack_from(data, at)
            end = start + length
            if end > size and kind != _CHUNK:
                break
            if kind == 0 or (kind == _MESSAGE and end < size and data[end] == data[end - 1] == 0):
                break  # A power cut leaves zeros, which may begin inside a record.
            try:
                if kind == _MESSAGE:
                    channel_id, time_ns = _MESSAGE_HEAD.unpack_from(data, start)
                    if channel := channels[channel_id]:
                        payload = data[start + _MESSAGE_HEAD.size : end]
                        yield Message(channel[0], channel[1], channel[2], time_ns, payload)
                elif kind == _CHUNK and not in_chunk:
                    self._progress(at)
                    yield from self.messages(_chunk_contents(data, start, end), 0, True)
                elif kind == _FOOTER and length == _FOOTER_BYTES:
                    return None
                elif kind in (_SCHEMA, _CHANNEL):
                    self._declare(kind, data[start:end])
            except (ValueError, KeyError, struct.error):
                if in_chunk:
                    raise
                if end <= size:  # Or else it is only cut off.
                    self.damaged_at.append(at)
            if end > size:
                break
            at = end
        return at

    def _declare(self, kind: int, body: bytes) -> None:
        own_id, schema_id = struct.unpack_from("<HH", body)
        if kind == _SCHEMA:
            self._schema_names[own_id] = _texts(body, 2, 1)[0][0]
        else:
            name = self._schema_names.get(schema_id, "")
            wanted = self._schemas is None or self._schema_names[schema_id] in self._schemas
            self._channels[own_id] = [*_texts(body, 4, 2)[0], name] if wanted else []


def _chunk_contents(data: Buffer, start: int, end: int) -> bytes:
    size, checksum = _CHUNK_HEAD.unpack_from(data, start)
    (compression,), at = _texts(data, start + _CHUNK_HEAD.size, 1)
    packed_size = min(struct.unpack_from("<Q", data, at)[0], _MAX_RECORD_BYTES)
    contents = _unpack(compression, data[at + 8 : at + 8 + packed_size], size)
    is_whole = end <= len(data)
    if is_whole and (len(contents) != size or (checksum and zlib.crc32(contents) != checksum)):
        raise ValueError("the chunk fails its checksum")
    return contents


def read_file(
    path: FilePath,
    schemas: Collection[str] | None,
    on_damage: Callable[[str], None],
    on_cut: Callable[[str], None],
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Message]:
    with Path(path).open("rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError(f"{path} is not an MCAP file.")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            size = len(data)
            parser = _Parser(schemas, lambda at: progress(at / size))
            end = yield from parser.messages(data, len(MAGIC), False)
    if places := parser.damaged_at:
        on_damage(
            f"{path} is damaged: dropped {len(places):,} of its records, from byte {places[0]:,}."
        )
    if end is not None:
        on_cut(f"{path} is cut off: dropped any unfinished message after byte {end:,} of {size:,}.")


def read_messages(
    path: FilePath,
    *,
    schemas: Collection[str] | None = None,
    on_damage: Callable[[str], None] = warnings.warn,
    progress: Callable[[float], None] = lambda share: None,
) -> Iterator[Message]:
    """Every whole message, or those of the named schemas, in the order of the file.

    After a file's last, `on_damage` gets a sentence if records were damaged or the end is missing.
    """
    files = [*earlier_parts(path), path]
    for index, file in enumerate(files):

        def advance(share: float, done: int = index) -> None:
            progress((done + share) / len(files))

        yield from read_file(file, schemas, on_damage, on_damage, advance)
