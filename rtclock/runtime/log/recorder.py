"""Copies a loop's journal and scans into a log. If it falls behind, the loop overwrites them."""

import time
import uuid

import msgspec
import numpy as np
from numpy.lib.format import drop_metadata

from rtclock.engine.estimator import TimerBank
from rtclock.engine.state import NO_SCAN
from rtclock.errors import RtclockError
from rtclock.feed import SECTOR
from rtclock.perception.model import TimeModel
from rtclock.primitives.ring import Ring, RingReader
from rtclock.runtime.build import describe_build
from rtclock.runtime.log import format
from rtclock.runtime.log.batch import Batch
from rtclock.runtime.log.edits import LoggedLaw
from rtclock.runtime.log.format import Digest, End, Outgoing, pack, pack_archive
from rtclock.runtime.log.keyframe import digest_of, keyframe_of
from rtclock.runtime.log.messages import encode_blob
from rtclock.runtime.log.rotation import Rotation
from rtclock.runtime.log.topics import Topics
from rtclock.runtime.services import Warnings, log
from rtclock.runtime.timed.paced import JOURNAL
from rtclock.runtime.timed.thread import StateCopy, TimedThread

_WRITE_EVERY_S, _DIGEST_EVERY_S = 0.5, 60.0
_WRITES_A_JOURNAL = 8  # At high rates, when the journal holds little time.
_LONGEST_TURN_S = 0.25


def _unmarked(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy would warn that it cannot save a layout's marks."""
    return {name: each.view(drop_metadata(each.dtype)) for name, each in arrays.items()}


class _Backlog:
    """The items of a ring that have been read and not yet written. They are consecutive."""

    def __init__(self, ring: Ring) -> None:
        self._reader = RingReader(ring)
        self.first, self.lost = ring.written, 0
        self.stamps, self.items = self._reader.ring.read(0, 0)[1:]

    def fill(self) -> None:
        stamps, items = self._reader.drain()
        if (first := self._reader.index - len(items)) != self.first + len(self.items):
            self.first, self.lost = first, self.lost + first - self.first
        elif len(self.items):
            stamps, items = np.append(self.stamps, stamps), np.concatenate([self.items, items])
        self.stamps, self.items = stamps, items

    def take(self, end: int) -> tuple[int, np.ndarray, np.ndarray]:
        """Those before number `end`: the first one's number, their stamps and themselves."""
        first, count = self.first, min(max(0, end - self.first), len(self.items))
        taken = self.stamps[:count], self.items[:count]
        self.first += count
        self.stamps, self.items = self.stamps[count:], self.items[count:].copy()
        return first, *taken


class Recorder:
    """Keyframes, digests and the ends of parts all fall between two batches."""

    def __init__(self, path: str, thread: TimedThread, warn: Warnings) -> None:
        self._path, self._thread, self._warn = path, thread, warn
        journal_s = thread.journal.capacity * thread.engine.settings.tick_s
        self.every_s = min(_WRITE_EVERY_S, journal_s / _WRITES_A_JOURNAL)
        self._run, self._topics = uuid.uuid4().hex, Topics(thread)
        self._ticks = _Backlog(thread.journal)
        self._scans = _Backlog(thread.feed or Ring(1, np.dtype((np.float32, (1,)))))
        self._sectors = _Backlog(thread.sectors or Ring(1, SECTOR))
        self._models: dict[int, TimeModel | None] = {}  # not yet written
        thread.on_model = self._models.__setitem__
        self._needs_keyframe = False
        self._now_ns = self._topics.now_ns()  # of the latest tick written
        self._digested_s = time.monotonic()
        self._rotation = Rotation(path, thread.settings)
        try:
            self._rotation.start_part(self._opening(thread.copy_state()), [])
        except OSError as error:
            self._rotation.abandon()
            raise RtclockError(f"Cannot write {path}: {error.strerror or error}") from error

    @property
    def dropped_ticks(self) -> int:
        return self._ticks.lost

    @property
    def dropped_scans(self) -> int:
        return self._scans.lost

    def write(self, last: bool = False) -> None:
        now_s, lost = time.monotonic(), self._lost()
        rotating = self._rotation.full and not last
        digesting = last or rotating or now_s - self._digested_s >= _DIGEST_EVERY_S
        copy = self._copy_state() if digesting or self._needs_keyframe else None
        for backlog in (self._ticks, self._scans, self._sectors):
            backlog.fill()
        first, _, entries = self._ticks.take(copy.ticks if copy else self._batch_end(last))
        if copy and copy.ticks != self._ticks.first:
            copy = None
        models, scans_before = dict(self._models), self._scans.first
        messages = [blob for each in models.items() for blob in self._model(*each)]
        if len(entries):
            messages += self._batch(first, entries)
        if copy:
            digest = Digest(copy.ticks, digest_of(self._thread.engine, copy.bytes))
            messages.append(self._blob(format.DIGEST, pack(digest)))
            messages += self._keyframe(copy) if self._needs_keyframe and not last else []
            self._digested_s, self._needs_keyframe = now_s, False
        cause = "the disk is too slow"
        try:
            if messages:
                self._rotation.write(messages)
            for number in models:  # One that is newer than the copy belongs in the next part too.
                if not (rotating and copy and number > copy.model_number):
                    del self._models[number]
        except OSError as error:
            self._ticks.lost += len(entries)
            self._scans.lost += self._scans.first - scans_before
            self._needs_keyframe, cause = True, error.strerror or str(error)
            self._topics.repeat_all()
        if self._lost() > lost:
            self._needs_keyframe = True
            self._warn("log", f"{self._losses()}: {cause}")
        if rotating and copy:
            try:
                self._rotation.start_part(self._opening(copy), self._closing(copy.ticks, False))
            except OSError as error:
                cause = error.strerror or str(error)
                self._warn("parts", f"{self._path} cannot begin a new part: {cause}")

    def close(self) -> None:
        try:
            self.write(last=True)
        finally:
            try:
                self._rotation.finish(self._closing(self._thread.journal.written, last=True))
            except OSError as error:
                log.warning("%s has no end (%s), so it reads as cut off", self._path, error)
        if self.dropped_ticks or self.dropped_scans:
            log.warning("%s in all", self._losses())

    def _lost(self) -> int:
        return self._ticks.lost + self._scans.lost + self._sectors.lost

    def _losses(self) -> str:
        return f"{self._path} lacks {self.dropped_ticks:,} ticks and {self.dropped_scans:,} scans"

    def _copy_state(self) -> StateCopy | None:
        """Once the journal has caught up with it. None if the thread stopped in mid-tick."""
        thread = self._thread
        copy = thread.copy_state()
        while thread.running and thread.journal.written < copy.ticks:
            time.sleep(0.001)
        return None if thread.error else copy

    def _batch_end(self, last: bool) -> int:
        """Sectors wait for the scan that ends their turn, because they are coded against it."""
        entries, thread = self._ticks.items, self._thread
        recent = entries[-thread.engine.settings.slots(_LONGEST_TURN_S) :]
        with_scans = np.flatnonzero(recent["inputs"]["scan_index"] != NO_SCAN)
        waits = thread.sectors and with_scans.size and not last
        waiting = len(recent) - 1 - int(with_scans[-1]) if waits else 0
        return self._ticks.first + len(entries) - waiting

    def _batch(self, first: int, entries: np.ndarray) -> list[Outgoing]:
        inputs, end_ns = entries["inputs"], int(entries["began_ns"][-1])
        first_scan, stamps_ns, scans = self._scans.take(int(inputs["scan_index"].max()) + 1)
        # Replay counts on the scans keeping their order, and coming before their ticks.
        stamps_ns = np.maximum.accumulate(np.minimum(stamps_ns, end_ns))
        messages = self._topics.scans(stamps_ns, scans) + self._topics.ticks(entries)
        messages.sort(key=lambda message: message.time_ns)
        if not self._thread.law:  # Nothing else in a tick reads these.
            inputs["report"]["motion"] = inputs["report"]["forecasts"] = 0
        batch = Batch.of(first, entries, first_scan, scans, self._take_sectors(inputs))
        self._now_ns = self._topics.epoch_ns + end_ns
        return [*messages, self._blob(format.TICKS, pack(batch))]

    def _take_sectors(self, inputs: np.ndarray) -> np.ndarray | None:
        counts = inputs["sector_count"]
        numbers = np.repeat(inputs["first_sector"] - (counts.cumsum() - counts), counts)
        numbers += np.arange(numbers.size)
        first, _, sectors = self._sectors.take(int(numbers.max(initial=-1)) + 1)
        whole = not numbers.size or first <= numbers[0] <= numbers[-1] < first + len(sectors)
        return sectors[numbers - first] if whole else None

    def _blob(self, topic: str, data: bytes) -> Outgoing:
        return Outgoing(self._now_ns, topic, encode_blob(data))

    def _opening(self, copy: StateCopy) -> list[Outgoing]:
        engine, law = self._thread.engine, self._thread.law
        settings = {
            "format": format.VERSION,
            "build": describe_build(),
            "run": self._run,
            "part": self._rotation.next_part,
            "first_tick": copy.ticks,
            "engine": msgspec.to_builtins(engine.settings, enc_hook=lambda value: value.tolist()),
            "law": law and msgspec.to_builtins(LoggedLaw.of(law)),
        }
        arrays = {"tick": np.empty(0, JOURNAL), "out": engine.block.over(copy.bytes)["out"]}
        self._topics.repeat_all()
        header = pack_archive(settings, _unmarked(arrays))
        return [self._blob(format.HEADER, header), *self._keyframe(copy)]

    def _closing(self, ticks: int, last: bool) -> list[Outgoing]:
        return [self._blob(format.END, pack(End(ticks, last)))]

    def _model(self, number: int, model: TimeModel | None) -> list[Outgoing]:
        if model is None:
            return []
        settings, arrays = model.to_archive()
        archive = pack_archive({"number": number, "model": settings}, arrays)
        return [self._blob(format.MODEL, archive)]

    def _keyframe(self, copy: StateCopy) -> list[Outgoing]:
        timer = TimerBank(copy.model, 0).timer
        arrays = keyframe_of(self._thread.engine, copy.bytes, timer.block if timer else None)
        settings = {"ticks": copy.ticks, "model": copy.model_number if copy.model else None}
        keyframe = self._blob(format.KEYFRAME, format.pack_keyframe(settings, _unmarked(arrays)))
        return [*self._model(copy.model_number, copy.model), keyframe]
