"""Reads a run log in order, whole or cut off, without holding it in memory."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rtclock.errors import InputError
from rtclock.perception.model import TimeModel
from rtclock.recordings.mcap import read_messages
from rtclock.runtime.log.format import HEADER, KEYFRAME, MODEL, SCAN, TICKS, unpack, unpack_archive
from rtclock.storage import FilePath


class Ticks(NamedTuple):
    first: int
    entries: np.ndarray  # JOURNAL records, in the layout of the rtclock that wrote them


class Keyframe(NamedTuple):
    ticks: int
    model_number: int
    data: bytes


class LoggedModel(NamedTuple):
    number: int
    model: TimeModel


class LoggedScan(NamedTuple):
    number: int
    message: bytes


class RunLog:
    """Iterate over it once. `damaged` then counts the messages that failed their checksums."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self.damaged = 0
        self._messages = read_messages(path)
        first = next(self._messages, None)
        if first is None or first.topic != HEADER:
            raise InputError(f"{path} is not a run log: `rtclock run --record FILE` writes those.")
        self.settings, arrays = unpack_archive(first.data, str(path))
        self.tick_layout: np.dtype = arrays["tick"].dtype
        self.angles_rad = arrays["angles_rad"]

    def __iter__(self) -> Iterator[Ticks | Keyframe | LoggedModel | LoggedScan]:
        for message in self._messages:
            try:
                if part := self._decode(message):
                    yield part
            except ValueError as error:
                self.damaged += 1
                if self.damaged == 1:
                    warnings.warn(
                        f"{self.path} is damaged in {message.topic}: {error}", stacklevel=1
                    )

    def _decode(self, message: Any) -> Ticks | Keyframe | LoggedModel | LoggedScan | None:
        if message.topic == SCAN:
            return LoggedScan(message.sequence, message.data)
        if message.topic == TICKS:
            first, data = unpack(message.data)
            return Ticks(first, np.frombuffer(data, self.tick_layout))
        if message.topic == KEYFRAME:
            ticks, data = unpack(message.data)
            return Keyframe(ticks, message.sequence, data)
        if message.topic == MODEL:
            archive = unpack_archive(message.data, "a model")
            return LoggedModel(message.sequence, TimeModel.from_archive(*archive))
        return None
