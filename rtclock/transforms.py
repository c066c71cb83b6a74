"""ROS's tree of frames (tf), for live topics and bags alike. It needs no ROS.

    tree = Transforms()
    tree.add(steps_of(message), static=True)       # from /tf_static; or `decode_steps`, for a bag
    tree.add(steps_of(message))                    # from /tf
    tree.lookup("map", "laser", stamp_s)           # where the laser then was on the map
    tree.mounting("laser")                         # where it sits on the robot

Steps are joined in three dimensions, and only the result is laid on the floor.
"""

import math
import struct
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from rtclock.errors import InputError

Vector = tuple[float, float, float]
Quaternion = tuple[float, float, float, float]  # x, y, z, w

MESSAGE_TYPES = ("tf2_msgs/msg/TFMessage", "tf2_msgs/TFMessage", "tf/msg/tfMessage", "tf/tfMessage")
SENSOR_FRAME = "rtclock_sensor"  # It sits at the sensor, and faces the robot's front.
_USUAL_BASES = ("base_link", "base_footprint")
_MOST_TILT_DEG = 30
_MOST_FRAMES, _MOST_NAMED = 4096, 12
_RESTART_S = 5.0  # A stamp that goes back by more is of a bag or simulator that has begun again.
_NOWHERE, _UNTURNED = (0.0, 0.0, 0.0), (0.0, 0.0, 0.0, 1.0)


class NoTransformError(InputError):
    """The tree cannot say. It is `pending` if all that it lacks is a later step."""

    def __init__(self, message: str, *, pending: bool = False) -> None:
        super().__init__(message)
        self.pending = pending


class Step(NamedTuple):
    """One TransformStamped: where `child` is in `parent`."""

    stamp_s: float
    parent: str
    child: str
    place_m: Vector = _NOWHERE
    turn: Quaternion = _UNTURNED


class Placement(NamedTuple):
    """A frame as seen from above, in the frame `base`, which is None if only a user has said so.

    A beam at the angle `a` points along `yaw_rad + a`, or `yaw_rad - a` if it is upside down.
    """

    x_m: float = 0.0
    y_m: float = 0.0
    yaw_rad: float = 0.0
    upside_down: bool = False
    base: str | None = None

    def __str__(self) -> str:
        return (
            f"sits at ({self.x_m:.2f}, {self.y_m:.2f}) m in {self.base}, and faces "
            f"{round(math.degrees(self.yaw_rad))} degrees left of its front"
            + (", upside down" if self.upside_down else "")
        )


class Transforms:
    """Keeps the latest `most_steps` of each moving frame. One thread at a time may use it."""

    def __init__(self, most_steps: int = 4096) -> None:
        self._most_steps = most_steps
        self._steps: dict[str, list[Step]] = {}  # by child, oldest first
        self._static: set[str] = set()

    @property
    def frames(self) -> list[str]:
        return sorted({*self._steps, *(steps[-1].parent for steps in self._steps.values())})

    def add(self, steps: Iterable[Step], *, static: bool = False) -> None:
        for step in steps:
            child = step.child.strip("/")
            if child not in self._steps and len(self._steps) >= _MOST_FRAMES:
                continue
            step = Step(step.stamp_s, step.parent.strip("/"), child, step.place_m, step.turn)
            kept = self._steps.setdefault(child, [])
            if static or child in self._static or (kept and _begins_again(kept[-1], step)):
                kept.clear()
            (self._static.add if static else self._static.discard)(child)
            insort(kept, step)
            del kept[: -self._most_steps]

    def lookup(
        self, base: str, frame: str, stamp_s: float | None = None, *, hold_s: float = 0.0
    ) -> Placement:
        """Where `frame` was in `base` at `stamp_s`, or without one, by each frame's latest step.

        Between two steps it interpolates. The first and last hold for `hold_s`, and no longer.
        """
        base, frame = base.strip("/"), frame.strip("/")
        ups, downs = self._lineage(frame), self._lineage(base)
        shared = next((each for each in ups if each in downs), None)
        if shared is None:
            raise NoTransformError(f"no transform leads from {frame} to {base}{self._found()}")
        place_m, turn = self._joined(ups[: ups.index(shared)], stamp_s, hold_s)
        if shared != base:
            origin_m, (x, y, z, w) = self._joined(downs[: downs.index(shared)], stamp_s, hold_s)
            back = (-x, -y, -z, w)
            place_m, turn = _turned(back, _moved(place_m, origin_m, -1)), _product(back, turn)
        front, up = _turned(turn, (1, 0, 0)), _turned(turn, (0, 0, 1))
        if abs(up[2]) < math.cos(math.radians(_MOST_TILT_DEG)):
            raise InputError(f"{frame} is tilted by over {_MOST_TILT_DEG} degrees in {base}")
        return Placement(place_m[0], place_m[1], math.atan2(front[1], front[0]), up[2] < 0, base)

    def mounting(self, frame: str, base: str | None = None) -> Placement:
        """In `base`; or in the topmost base_link or base_footprint above, whatever its prefix."""
        if not base:
            own, *above = self._lineage(frame.strip("/"))  # A lidar_base_link is not the robot's.
            bases = [own] * (own.rpartition("/")[2] in _USUAL_BASES)
            bases += [each for each in above if each.endswith(_USUAL_BASES)]
            if not bases:
                raise NoTransformError(
                    f"no transform leads from {frame} to {_USUAL_BASES[0]}{self._found()}"
                )
            base = bases[-1]
        return self.lookup(base, frame)

    def _found(self) -> str:
        frames = sorted(self.frames, key=self._steps.__contains__)  # The roots say most.
        more = f" and {len(frames) - _MOST_NAMED} more" if len(frames) > _MOST_NAMED else ""
        return f" (the frames are {', '.join(frames[:_MOST_NAMED])}{more})" if frames else ""

    def _lineage(self, frame: str) -> list[str]:
        """The frame, its parent, and so on. A tree with a loop in it ends too."""
        frames = [frame]
        while (steps := self._steps.get(frames[-1])) and steps[-1].parent not in frames:
            frames.append(steps[-1].parent)
        return frames

    def _joined(
        self, children: list[str], stamp_s: float | None, hold_s: float
    ) -> tuple[Vector, Quaternion]:
        place_m, turn = _NOWHERE, _UNTURNED
        for child in children:
            step_m, step_turn = self._at(child, stamp_s, hold_s)
            place_m, turn = _moved(_turned(step_turn, place_m), step_m), _product(step_turn, turn)
        return place_m, turn

    def _at(self, child: str, stamp_s: float | None, hold_s: float) -> tuple[Vector, Quaternion]:
        steps = self._steps[child]
        if stamp_s is None or child in self._static:
            return _checked(steps[-1])
        first_s, last_s = steps[0].stamp_s, steps[-1].stamp_s
        if not first_s - hold_s <= stamp_s <= last_s + hold_s:
            raise NoTransformError(
                f"{child} is known in {steps[-1].parent} from {first_s:.3f} s to {last_s:.3f} s, "
                f"but not at {stamp_s:.3f} s",
                pending=stamp_s > last_s,
            )
        index = bisect_left(steps, (stamp_s,))
        if index in (0, len(steps)):
            return _checked(steps[0 if index == 0 else -1])
        before, after = steps[index - 1], steps[index]
        share = (stamp_s - before.stamp_s) / (after.stamp_s - before.stamp_s)
        (from_m, from_turn), (to_m, to_turn) = _checked(before), _checked(after)
        place_m = _moved(from_m, _moved(to_m, from_m, -1), share)
        return place_m, _between(from_turn, to_turn, share)


def static_topics(scan_topic: str) -> list[str]:
    """Where a scan topic's mounting may be told, nearest first: many robots remap /tf_static."""
    parts = scan_topic.strip("/").split("/")[:-1]
    return ["/".join(["", *parts[:depth], "tf_static"]) for depth in range(len(parts), -1, -1)]


def seconds_of(stamp: Any) -> float:
    """Of a builtin_interfaces/Time."""
    return stamp.sec + stamp.nanosec / 1e9


def steps_of(message: Any) -> Iterator[Step]:
    """Of a live tf2_msgs/TFMessage."""
    for each in message.transforms:
        header, t, q = each.header, each.transform.translation, each.transform.rotation
        frames = header.frame_id, each.child_frame_id
        yield Step(seconds_of(header.stamp), *frames, (t.x, t.y, t.z), (q.x, q.y, q.z, q.w))


def decode_steps(data: bytes, is_cdr: bool) -> list[Step]:
    """Of a TFMessage as a bag holds it: ROS 2's CDR, or ROS 1's. A malformed one has none."""
    order = ">" if is_cdr and data[:2] == b"\0\0" else "<"
    body, at = data[4:] if is_cdr else data, 0

    def take(fields: str, alignment: int = 4) -> tuple[Any, ...]:
        nonlocal at
        start = at + (-at % alignment if is_cdr else 0)
        at = start + struct.calcsize(order + fields)
        return struct.unpack_from(order + fields, body, start)

    def name() -> str:
        return take(f"{take('I')[0]}s", 1)[0].rstrip(b"\0").decode(errors="replace")

    steps = []
    try:
        for _ in range(take("I")[0]):
            seconds, nanoseconds = take("iI" if is_cdr else "4xII")
            parent, child, pose = name(), name(), take("7d", 8)
            steps.append(Step(seconds + nanoseconds / 1e9, parent, child, pose[:3], pose[3:]))
    except struct.error:
        return []
    return steps


def _begins_again(last: Step, step: Step) -> bool:
    return step.parent != last.parent or step.stamp_s < last.stamp_s - _RESTART_S


def _checked(step: Step) -> tuple[Vector, Quaternion]:
    size, (x, y, z, w) = math.hypot(*step.turn), step.turn
    if not (0 < size < math.inf and math.isfinite(sum(step.place_m))):
        raise InputError(f"the transform from {step.parent} to {step.child} is not valid")
    return step.place_m, (x / size, y / size, z / size, w / size)


def _moved(a: Vector, b: Vector, times: float = 1.0) -> Vector:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


def _product(a: Quaternion, b: Quaternion) -> Quaternion:
    (ax, ay, az, aw), (bx, by, bz, bw) = a, b
    return (
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
        aw * bw - ax * bx - ay * by - az * bz,
    )


def _turned(turn: Quaternion, vector: Vector) -> Vector:
    x, y, z, w = turn
    return _product(_product(turn, (*vector, 0.0)), (-x, -y, -z, w))[:3]


def _between(a: Quaternion, b: Quaternion, share: float) -> Quaternion:
    """At an even pace, the shorter way round."""
    x, y, z, w = _product((-a[0], -a[1], -a[2], a[3]), b)
    sine = math.hypot(x, y, z)
    half_rad = share * math.atan2(sine, abs(w))
    scale = math.copysign(math.sin(half_rad) / sine, w) if sine else 0.0
    return _product(a, (x * scale, y * scale, z * scale, math.cos(half_rad)))
