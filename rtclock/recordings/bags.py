"""ROS 1 bags, ROS 2 bags and MCAP files, without ROS.

rosbags opens .bag and .db3. MCAP is read here, since libraries give up a cut-off file's last chunk.
"""

import array
import itertools
import struct
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from rtclock.errors import InputError, RtclockError, printable, require_extra
from rtclock.recordings import mcap
from rtclock.recordings.reading import Reading, count_of
from rtclock.recordings.sweeps import (
    Sweeps,
    chosen,
    has_geometry,
    one_sensor,
    to_recording,
    with_nans_settled,
)
from rtclock.scans import Recording
from rtclock.storage import LOG, kind_of
from rtclock.transforms import MESSAGE_TYPES, Placement, Transforms, decode_steps, static_topics

_ROS1_REMEDY = "run rosbag reindex on a copy, or copy the file again"
_ROS2_REMEDY = "copy it again, or mend a copy with sqlite3's .recover and then ros2 bag reindex"
_PACKED_SUFFIX = ".zstd"
_PROGRESS_EVERY = 1024
TYPE_NAMES = ("sensor_msgs/msg/LaserScan", "sensor_msgs/LaserScan")

# Four bytes (ROS 1's sequence number, or CDR's encoding), the stamp and the frame name's length;
# then the name; then the angles, two times, the range limits and the count; then the ranges.
_LITTLE, _BIG = ((struct.Struct(f"{o}4xIII"), struct.Struct(f"{o}f4xf8xffI")) for o in "<>")
_CDR_BIG_ENDIAN, _CDR_ALIGNMENT = b"\0\0", 4
_RANGE_BYTES = 4
_FIELDS = 7  # Kept of a scan: two stamps, and the five numbers of its body.


class LaserScans:
    """Gathers one topic's messages. Their layout has never changed, so no schema is needed."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._fields = array.array("d")
        self._ranges = bytearray()
        self._frames: list[bytes] = []
        self._malformed = 0

    def add(self, data: bytes, received_ns: int, is_cdr: bool) -> None:
        is_big = is_cdr and data[:2] == _CDR_BIG_ENDIAN
        head, body = _BIG if is_big else _LITTLE
        try:
            seconds, nanoseconds, name_size = head.unpack_from(data)
            at = head.size + name_size + (-name_size % _CDR_ALIGNMENT if is_cdr else 0)
            fields = body.unpack_from(data, at)
        except struct.error:
            self._malformed += 1
            return
        at, size = at + body.size, fields[-1] * _RANGE_BYTES
        if at + size > len(data):
            self._malformed += 1
            return
        ranges = data[at : at + size]
        self._ranges += np.frombuffer(ranges, ">f4").astype("<f4").tobytes() if is_big else ranges
        self._fields.fromlist([seconds + nanoseconds / 1e9, received_ns / 1e9, *fields])
        self._frames.append(data[head.size : head.size + name_size])
        self._reading.check_size(len(self._ranges) // _RANGE_BYTES)

    def sweeps(self, topic: str) -> tuple[Sweeps, str]:
        """And their frame."""
        fields = np.frombuffer(self._fields).reshape(-1, _FIELDS)
        counts, ranges_m = fields[:, -1].astype(np.int64), np.frombuffer(self._ranges, "<f4")
        usable = has_geometry(fields[:, 2], fields[:, 3], counts)
        if not usable.any():
            raise self._reading.error("holds no whole scan")
        if dropped := self._malformed + int((~usable).sum()):
            self._reading.warn(f"has empty or malformed scans: dropped {count_of(dropped, 'scan')}")
            ranges_m = ranges_m[np.repeat(usable, counts)]
        per_scan = (fields[:, :2], *fields[:, 2:6].T, counts)
        names = {each: each.rstrip(b"\0").decode(errors="replace") for each in set(self._frames)}
        frames = [names[each] for each in itertools.compress(self._frames, usable.tolist())]
        return one_sensor(chosen(usable, per_scan, ranges_m), frames, topic, self._reading)


class _Contents:
    """A bag's scans by topic, each namespace's /tf_static, and what a listener wants."""

    def __init__(self, reading: Reading) -> None:
        self._reading, self._trees = reading, defaultdict[str, Transforms](Transforms)
        self.scans = defaultdict[str, LaserScans](partial(LaserScans, reading))
        self.listened_for = reading.listener.types if reading.listener else ()

    def add(self, topic: str, kind: str, time_ns: int, data: bytes, is_cdr: bool) -> None:
        if kind in TYPE_NAMES:
            self.scans[topic].add(data, time_ns, is_cdr)
        elif _is_static(topic, kind):
            self._trees["/" + topic.strip("/")].add(decode_steps(data, is_cdr), static=True)
        if self._reading.listener and kind in self.listened_for:
            self._reading.listener.add(topic, kind, data, is_cdr)

    def recording(self, topic: str, *, is_log: bool = False) -> Recording:
        """In the robot's directions. A run's log has those already, and its NaN is unmeasured."""
        (sweeps, frame), reading = self.scans[topic].sweeps(topic), self._reading
        if reading.listener:
            reading.listener.frame = frame
        if is_log:  # Its only fixed step is to the sensor, whatever its robot's base is called.
            base = next((each for each in self._trees["/tf_static"].frames if each != frame), None)
            found = self._mounting(frame, base, topic) if base else None
        else:
            sweeps = with_nans_settled(sweeps)
            is_stated = reading.yaw_rad is not None or reading.upside_down
            found = None if is_stated else self._mounting(frame, reading.base_frame, topic)
            if found:
                reading = replace(reading, yaw_rad=found.yaw_rad, upside_down=found.upside_down)
        return replace(to_recording(sweeps, reading), offset_m=found[:2] if found else (0.0, 0.0))

    def _mounting(self, frame: str, base: str | None, topic: str) -> Placement | None:
        errors = []
        for name in filter(self._trees.__contains__, static_topics(topic)):
            try:
                return self._trees[name].mounting(frame, base)
            except InputError as error:
                errors.append(f"on {name} {error}")
        if errors:
            self._reading.warn(
                f"does not say how its sensor is mounted, since {errors[0]}. It is taken to face "
                "the front: otherwise set base_frame (--base-frame) or yaw_rad (--yaw-deg)"
            )
        return None


def _is_static(topic: str, kind: str) -> bool:
    return kind in MESSAGE_TYPES and topic.endswith("tf_static")


def _choose_topic(scan_topics: Iterable[str], all_topics: Iterable[str], reading: Reading) -> str:
    topics = sorted(set(scan_topics))
    if not topics:
        others = ", ".join(sorted(set(all_topics))) or "none"
        raise reading.error(f"holds no whole sensor_msgs/LaserScan message (its topics: {others})")
    if len(topics) == 1:
        return topics[0]  # What else the user named may be one of its sensors.
    wanted = reading.topic and reading.topic.partition(":")[0].strip("/")
    choices = [topic for topic in topics if topic.strip("/") == wanted]
    if len(choices) != 1:
        problem = f"no scan topic {reading.topic}" if wanted else "several scan topics"
        raise reading.error(f"has {problem}: set topic (--topic) to one of {', '.join(topics)}")
    return choices[0]


@contextmanager
def _unpacked(part: Path, reading: Reading) -> Iterator[Path]:
    """A part of a bag that was compressed file by file, for as long as it is read."""
    if part.suffix != _PACKED_SUFFIX:
        yield part
        return
    require_extra("zstandard", "ros")
    import zstandard

    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, part.stem)
        with part.open("rb") as packed, plain.open("wb") as file:
            try:
                zstandard.ZstdDecompressor().copy_stream(packed, file)
            except zstandard.ZstdError as error:
                raise reading.error(f"has a damaged part, {part.name}: copy it again") from error
        yield plain


def read_mcap(files: Collection[Path], reading: Reading) -> Recording:
    damage: list[str] = []
    read = partial(mcap.read_messages, on_damage=damage.append, progress=reading.progress)

    def messages(schemas: Collection[str] | None) -> Iterator[mcap.Message]:
        for file in files:
            with _unpacked(file, reading) as plain:
                yield from read(plain, schemas=schemas)

    contents = _Contents(reading)
    kinds = *TYPE_NAMES, *MESSAGE_TYPES, *contents.listened_for
    for topic, encoding, kind, time_ns, data in messages(kinds):
        if encoding in ("cdr", "ros1"):
            contents.add(topic, kind, time_ns, data, encoding == "cdr")
    if damage and not contents.scans:
        raise InputError(f"{damage[0]} It has no whole scan: copy or record it again.")
    topic = _choose_topic(contents.scans, (message.topic for message in messages(None)), reading)
    recording = contents.recording(topic, is_log=kind_of(next(iter(files))) == LOG)
    if damage:
        kept = count_of(len(recording), "whole scan")
        warnings.warn(printable(f"{' '.join(damage)} Kept {kept}."), stacklevel=2)
    return recording


def _add_messages(bag: Any, contents: _Contents, is_cdr: bool, reading: Reading) -> None:
    """Of several scan topics, only the chosen one is read."""
    lasers = [c for c in bag.connections if c.msgtype in TYPE_NAMES and c.msgcount]
    for each in lasers:
        contents.scans.setdefault(each.topic, LaserScans(reading))
    topic = _choose_topic(contents.scans, (), reading) if lasers else None
    wanted = [c for c in lasers if c.topic == topic]
    kinds = contents.listened_for
    wanted += [c for c in bag.connections if c.msgtype in kinds or _is_static(c.topic, c.msgtype)]
    total = max(1, sum(each.msgcount for each in wanted))
    for count, (each, time_ns, data) in enumerate(bag.messages(wanted) if wanted else ()):
        contents.add(each.topic, each.msgtype, time_ns, bytes(data), is_cdr)
        if count % _PROGRESS_EVERY == 0:
            reading.progress(count / total)


def read_bag(paths: Iterable[Path], reading: Reading, *, ros2: bool) -> Recording:
    require_extra("rosbags", "ros")
    reader: Any
    if ros2:
        from rosbags.rosbag2 import Reader as reader
    else:
        from rosbags.rosbag1 import Reader as reader
    all_topics: set[str] = set()
    contents = _Contents(reading)
    try:
        for path in paths:
            with _unpacked(path, reading) as plain, reader(plain) as bag:
                all_topics |= {each.topic for each in bag.connections}
                _add_messages(bag, contents, ros2, reading)
    except (RtclockError, PermissionError):
        raise
    except Exception as error:  # Damage surfaces as errors of SQLite, YAML, bz2, struct and more.
        reason = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        remedy = _ROS2_REMEDY if ros2 else _ROS1_REMEDY
        raise reading.error(f"is a damaged or unfinished bag ({reason}): {remedy}") from error
    return contents.recording(_choose_topic(contents.scans, all_topics, reading))


def _plain_name(name: str) -> str:
    return PurePath(name).name.removesuffix(_PACKED_SUFFIX)


def _metadata(file: Path, reading: Reading) -> tuple[list[str], str]:
    """The names of a bag's parts, and what was compressed: "file", "message" or nothing."""
    if not file.is_file():
        return [], ""
    require_extra("rosbags", "ros")
    from ruamel.yaml import YAML, YAMLError

    try:
        facts = YAML(typ="safe").load(file.read_bytes())["rosbag2_bagfile_information"]
        names = [_plain_name(name) for name in facts["relative_file_paths"]]
        return names, (facts.get("compression_mode") or "").lower()
    except (YAMLError, LookupError, TypeError, AttributeError, ValueError, RecursionError):
        reading.warn(f"has a damaged {file.name}: read every part in the folder")
        return [], ""


def read_bag_folder(folder: Path, reading: Reading) -> Recording:
    """A ROS 2 bag, as its metadata.yaml says. A recorder that was killed leaves none."""
    listed, packing = _metadata(folder / "metadata.yaml", reading)
    if packing == "message":
        return read_bag([folder], reading, ros2=True)
    # A part may be there twice: ros2 bag play leaves what it unpacked, perhaps unfinished.
    files = sorted(folder.iterdir(), reverse=packing != "file")
    parts = {_plain_name(file.name): file for file in files}
    parts = {name: file for name, file in parts.items() if name.endswith((".mcap", ".db3"))}
    names = [name for name in listed if name in parts]
    if not names:
        # In order, name_9 comes before name_10. A dot hides the notes that macOS leaves on drives.
        names = sorted((n for n in parts if n[0] != "."), key=lambda name: (len(name), name))
    elif missing := [name for name in listed if name not in parts]:
        reading.warn(f"lacks {count_of(len(missing), 'part')} of the bag, such as {missing[0]}")
    if mcaps := [parts[name] for name in names if name.endswith(".mcap")]:
        return read_mcap(mcaps, reading)
    if names:
        return read_bag([parts[name] for name in names], reading, ros2=True)
    raise reading.error("is a folder, but no ROS 2 bag: name a file in it")
