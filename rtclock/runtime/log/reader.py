"""Reads a run log and its parts in order, whole or cut off, without holding it in memory."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rtclock.errors import InputError
from rtclock.perception.model import TimeModel
from rtclock.recordings.mcap import Message, earlier_parts, read_file
from rtclock.runtime.log import format
from rtclock.runtime.log.batch import Batch
from rtclock.runtime.log.format import Count, Digest, End, unpack, unpack_archive
from rtclock.storage import Arrays, FilePath

DAMAGE = (ValueError, LookupError, TypeError, OverflowError, msgspec.ValidationError)
_MAX_TICK_BYTES = 2**13


class Run(msgspec.Struct):
    format: int
    build: str
    run: str  # Drawn at random.
    part: Count
    first_tick: Count
    engine: dict[str, Any]
    law: dict[str, Any] | None


class Header(NamedTuple):
    """Begins each part."""

    run: Run
    tick_layout: np.dtype  # JOURNAL, as the rtclock that wrote the log had it
    out: np.ndarray  # of the tick before


class Ticks(NamedTuple):
    batch: Batch
    time_ns: int  # of the last one
    messages: list[Message]  # for viewers, since the batch before


class Version1Ticks(NamedTuple):
    first: int
    entries: np.ndarray


class Keyframe(NamedTuple):
    ticks: int
    model_number: int | None
    state: Arrays


class LoggedModel(NamedTuple):
    number: int
    model: TimeModel


Item = Header | Ticks | Version1Ticks | Keyframe | LoggedModel | Digest | End


def _read_header(data: bytes, name: str) -> Header:
    settings, arrays = unpack_archive(data, name)
    try:
        layout = arrays["tick"].dtype
        out = arrays.get("out", np.zeros((), layout["out"]))
        if layout.itemsize > _MAX_TICK_BYTES or (out.shape, out.dtype) != ((), layout["out"]):
            raise ValueError("its ticks have an impossible layout")
        return Header(msgspec.convert(settings, Run), layout, out)
    except DAMAGE as error:
        raise InputError(f"{name} is damaged: its header does not fit ({error}).") from error


class RunLog:
    def __init__(self, path: FilePath, alone: bool = False) -> None:
        self.path = path
        self.files = [path] if alone else [*earlier_parts(path), path]
        self.damaged = 0  # places found so far
        self.cut_off = False
        first = next(read_file(path, None, lambda _: None, lambda _: None), None)
        if first is None or first.topic != format.HEADER:
            raise InputError(
                f"{path} is not a run log, or lacks its start: `rtclock run --record FILE` "
                "writes those."
            )
        _read_header(first.data, str(path))  # Refuses a newer format by name.

    def note_damage(self, sentence: str) -> None:
        self.damaged += 1
        if self.damaged == 1:
            warnings.warn(sentence, stacklevel=1)

    def _note_cut(self, sentence: str) -> None:
        self.cut_off = True
        warnings.warn(sentence, stacklevel=1)

    def __iter__(self) -> Iterator[Item]:
        """The first item is a Header."""
        for file in self.files:
            header: Header | None = None
            shown: list[Message] = []
            for message in read_file(file, None, self.note_damage, self._note_cut):
                try:
                    if message.topic == format.HEADER:
                        yield (header := _read_header(message.data, str(file)))
                        shown = []
                    elif not header:
                        raise ValueError("a part lacks its header")
                    elif header.run.format == 1:
                        if message.topic == format.TICKS:
                            first, records = format.unpack_version_1_ticks(message.data)
                            yield Version1Ticks(first, np.frombuffer(records, header.tick_layout))
                    elif not message.topic.startswith(format.REPLAY):
                        shown.append(message)
                    elif message.topic == format.TICKS:
                        batch_messages, shown = shown, []
                        yield Ticks(unpack(message.data, Batch), message.log_time, batch_messages)
                    else:
                        yield _read_item(message)
                except DAMAGE as error:
                    self.note_damage(f"{file} is damaged ({error})")


def _read_item(message: Message) -> Item:
    if message.topic == format.DIGEST:
        return unpack(message.data, Digest)
    if message.topic == format.END:
        return unpack(message.data, End)
    if message.topic == format.KEYFRAME:
        head, arrays = format.unpack_keyframe(message.data)
        numbers = msgspec.convert([head["ticks"], head["model"]], tuple[Count, Count | None])
        return Keyframe(*numbers, arrays)
    head, arrays = unpack_archive(message.data, "a model")
    return LoggedModel(int(head["number"]), TimeModel.from_archive(head["model"], arrays))
