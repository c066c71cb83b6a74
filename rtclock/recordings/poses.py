"""Where a scan was taken on a localiser's map: by ROS's tree of frames, or by a pose topic."""

import heapq
import math
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np

from rtclock.errors import InputError
from rtclock.scans import Recording, Scan
from rtclock.transforms import (
    MESSAGE_TYPES,
    NoTransformError,
    Placement,
    Step,
    Transforms,
    decode_steps,
    static_topics,
)

Pose = tuple[float, float, float]

POSE_TYPES = (
    "geometry_msgs/PoseWithCovarianceStamped",
    "geometry_msgs/PoseStamped",
    "nav_msgs/Odometry",
)
_READ_AHEAD_S = 3.0  # So that a scan lies between two steps.
_HOLD_S = 0.2  # A transform that has not been renewed for longer says nothing.
_NOT_THE_ROBOT = ("goal", "initial")  # Pose topics that a person sends.
_ROBOT = "the robot"


class Poses:
    """Give it tf's steps in `tree`, and a pose topic's, if there is one, by `add_pose`.

    Scans are in their sensor's own directions or, if the user has `turned` them, in the robot's.
    """

    def __init__(self, map_frame: str, base_frame: str | None, turned: bool) -> None:
        self.map_frame, self._base_frame, self._turned = map_frame.strip("/"), base_frame, turned
        self.tree, self._track = Transforms(), Transforms()
        self.topic: str | None = None

    def add_pose(self, step: Step) -> None:
        self.map_frame = step.parent.strip("/") or self.map_frame
        self._track.add([step._replace(parent=self.map_frame, child=_ROBOT)])

    def place(self, scan: Scan, frame: str, *, can_wait: bool = False) -> tuple[Scan, Pose]:
        """The scan, the right way up, and its sensor's pose. Raises InputError if there is none.

        If the caller `can_wait` for a later step, it does not make do with the last.
        """
        # AMCL sends no pose while the robot stands, so a pose topic's last one holds for good.
        hold_s = 0.0 if can_wait else math.inf if self.topic else _HOLD_S
        base, on = Placement(), Placement()
        if self.topic is None:
            frame = (self._base_frame or "base_link") if self._turned else frame
            on = self.tree.lookup(self.map_frame, frame, scan.time_s, hold_s=hold_s)
        elif not self._track.frames:
            raise NoTransformError(f"no pose has come on {self.topic}")
        else:
            base = self._track.lookup(self.map_frame, _ROBOT, scan.time_s, hold_s=hold_s)
            with suppress(NoTransformError):
                on = on if self._turned else self.tree.mounting(frame, self._base_frame)
        cos, sin = math.cos(base.yaw_rad), math.sin(base.yaw_rad)
        x_m, y_m = base.x_m + cos * on.x_m - sin * on.y_m, base.y_m + sin * on.x_m + cos * on.y_m
        scan = scan._replace(angles_rad=-scan.angles_rad) if on.upside_down else scan
        return scan, (x_m, y_m, base.yaw_rad + on.yaw_rad)

    def advice(self, error: InputError, pose_topics: Iterable[str]) -> str:
        topics = ", ".join(sorted(pose_topics))
        found = f"The pose topics are {topics}" if topics else "There are no pose topics"
        remedy = "Run a localiser, or give --map-frame or --pose-topic"
        return f"the scans have no pose, since {str(error).rstrip('.')}. {found}. {remedy}"


class Patrol:
    """A `listener` for `read_recording`, which then gives each scan of the bag its pose."""

    types: Collection[str] = (
        *MESSAGE_TYPES,
        *POSE_TYPES,
        *(each.replace("/", "/msg/") for each in POSE_TYPES),
    )

    def __init__(self, poses: Poses, scan_topic: str | None = None) -> None:
        self.poses, self._scan_topic = poses, scan_topic or ""
        self.frame, self.stamps_s = "", np.empty(0)  # Of the scans: the reader sets them.
        self._frames: dict[str, list[tuple[bytes, bool]]] = defaultdict(list)  # Small, undecoded.
        self._tracks: dict[str, list[Step]] = defaultdict(list)

    def add(self, topic: str, kind: str, data: bytes, is_cdr: bool) -> None:
        topic = "/" + topic.strip("/")
        if kind in MESSAGE_TYPES:
            self._frames[topic].append((data, is_cdr))
        else:
            with suppress(struct.error):
                self._tracks[topic].append(_decode_pose(data, is_cdr, kind.endswith("Odometry")))

    def scans(self, recording: Recording) -> Iterator[tuple[Scan, Pose | None]]:
        """Timed by their own stamps. Raises InputError at the end if none had a pose."""
        if not (self._frames or self._tracks):
            raise InputError(
                "The scans have no poses: this needs a ROS bag with /tf or a pose topic, recorded "
                "while a localiser ran. For poses from elsewhere, use rtclock.DoorMap in Python."
            )
        steps, error = self._steps(), InputError("the bag has no scans")
        step, missing = next(steps, None), 0
        for number, time_s in enumerate(self.stamps_s.tolist()):
            while step and step.stamp_s < time_s + _READ_AHEAD_S:
                if step.child:
                    self.poses.tree.add([step])
                else:
                    self.poses.add_pose(step)
                step = next(steps, None)
            scan = Scan(recording.ranges_m[number], recording.angles_rad, time_s, number)
            try:
                yield self.poses.place(scan, self.frame)
            except InputError as why:
                error, missing = why, missing + 1
                yield scan, None
        if missing == len(recording):
            raise InputError(f"In this bag {self.poses.advice(error, self._tracks)}.")

    def _steps(self) -> Iterator[Step]:
        """In order of time. Of several robots' trees, it takes the nearest to the scans' topic."""
        poses, others = self.poses, [t.removesuffix("_static") + "_static" for t in self._frames]
        statics = [*static_topics(self._scan_topic), *others]
        for topic in reversed(statics):
            for message in self._frames.get(topic, ()):
                poses.tree.add(decode_steps(*message), static=True)
        moving = next(filter(None, (self._frames.get(t[: -len("_static")]) for t in statics)), [])
        names = (poses.map_frame.encode() in data for data, _ in moving)
        if poses.topic is None and poses.map_frame not in poses.tree.frames and not any(names):
            topics = [
                topic
                for topic, track in self._tracks.items()
                if any(step.parent.strip("/") == poses.map_frame for step in track[:1])
                and not any(word in topic for word in _NOT_THE_ROBOT)
            ]
            poses.topic = topics[0] if len(topics) == 1 else None
        track = sorted(self._tracks.get("/" + (poses.topic or "").strip("/"), ()))
        frames = (step for each in sorted(moving, key=_stamp) for step in decode_steps(*each))
        return heapq.merge(frames, track)


def _decode_pose(data: bytes, is_cdr: bool, names_child: bool) -> Step:
    """Each of POSE_TYPES begins with a header, and then, perhaps after a frame, has the pose."""
    order = ">" if is_cdr and data[:2] == b"\0\0" else "<"
    seconds, nanoseconds, size = struct.unpack_from(f"{order}4xiII", data)
    frame, at = data[16 : 16 + size].rstrip(b"\0").decode(errors="replace"), 16 + size
    if names_child:
        at += -at % 4 * is_cdr
        at += 4 + struct.unpack_from(f"{order}I", data, at)[0]
    pose = struct.unpack_from(f"{order}7d", data, at + (4 - at) % 8 * is_cdr)
    return Step(seconds + nanoseconds / 1e9, frame, "", pose[:3], pose[3:])


def _stamp(message: tuple[bytes, bool]) -> list[float]:
    return [step.stamp_s for step in decode_steps(*message)[:1]]
