"""The messages of a run log that only rtclock reads: what replay needs.

Each is an rtclock_msgs/Blob, whose bytes are an archive (see storage.py) or MessagePack in a zstd
frame. A part begins with HEADER, any MODEL and a KEYFRAME, and ends with END. Between them, each
TICKS (see batch.py) follows the scans that it took, and a DIGEST comes once a minute.
"""

import io
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import zstandard

from rtclock.storage import Arrays, read_archive, write_archive

VERSION = 3
SCAN, REPLAY = "/scan", "/rtclock/replay/"
HEADER = "/rtclock/replay/header"  # an archive: the run's settings, and the layout of a tick
MODEL = "/rtclock/replay/model"  # an archive: a model and its number
KEYFRAME = "/rtclock/replay/keyframe"  # a compressed archive: the engine's state
TICKS = "/rtclock/replay/ticks"  # a Batch
DIGEST = "/rtclock/replay/digest"
END = "/rtclock/replay/end"

Count = Annotated[int, msgspec.Meta(ge=0, le=2**50)]
Packed = TypeVar("Packed")

_BLOB_START = 8  # after CDR's marker and the array's length
_VERSION_1_COUNTS_BYTES = 16
_MAX_UNPACKED_BYTES = 2**27
_LEVEL = 6


class Outgoing(NamedTuple):
    time_ns: int  # Unix time
    topic: str
    data: bytes


class Digest(msgspec.Struct):
    """A checksum of each of the engine's parts, after this many ticks."""

    ticks: Count
    checksums: dict[str, int]


class End(msgspec.Struct):
    """The last message of a part."""

    ticks: Count  # that had run
    last: bool  # The run ended too.


def _decompress(frame: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(frame) <= _MAX_UNPACKED_BYTES:
            raise ValueError("a message's size is impossible")
        return zstandard.decompress(frame)
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from error


def pack(value: msgspec.Struct) -> bytes:
    packer = zstandard.ZstdCompressor(_LEVEL, write_checksum=True)
    return packer.compress(msgspec.msgpack.encode(value))


def unpack(message: bytes, kind: type[Packed]) -> Packed:
    """Raises ValueError if the message is damaged."""
    try:
        return msgspec.msgpack.decode(_decompress(message[_BLOB_START:]), type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def unpack_version_1_ticks(message: bytes) -> tuple[int, bytes]:
    """The number of the first tick, and each one's whole record."""
    first = int.from_bytes(message[_BLOB_START : _BLOB_START + 8], "little")
    return first, _decompress(message[_BLOB_START + _VERSION_1_COUNTS_BYTES :])


def pack_archive(settings: Mapping[str, Any], arrays: Arrays) -> bytes:
    file = io.BytesIO()
    write_archive(file, "log", VERSION, settings, arrays)
    return file.getvalue()


def pack_keyframe(settings: Mapping[str, Any], arrays: Arrays) -> bytes:
    """Compressed at once: it is megabytes of zeros, which each later step would copy."""
    return zstandard.compress(pack_archive(settings, arrays), 1)


def unpack_keyframe(message: bytes) -> tuple[dict[str, Any], Arrays]:
    return unpack_archive(bytes(_BLOB_START) + _decompress(message[_BLOB_START:]), "a keyframe")


def _from_version_1(settings: dict[str, Any], _: object) -> None:
    settings |= {"format": 1, "run": "", "part": 1, "first_tick": 0}


def _from_version_2(settings: dict[str, Any], _: object) -> None:
    """Topics name their own types, and a log is replayed by the build that wrote it."""


def unpack_archive(message: bytes, name: str) -> tuple[dict[str, Any], Arrays]:
    return read_archive(
        io.BytesIO(message[_BLOB_START:]), name, "log", [_from_version_1, _from_version_2]
    )
