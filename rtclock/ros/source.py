"""Scans from a ROS 2 topic."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Self

from rtclock.errors import InputError, check_number
from rtclock.primitives.ring import RingReader
from rtclock.recordings.sweeps import settle_nans
from rtclock.ros.freshness import Freshness
from rtclock.ros.node import RosNode, qos, ros_module
from rtclock.runtime.services import log
from rtclock.runtime.sources import PushedSource
from rtclock.scans import CODES_BELOW_M, Scan, clean_in_place
from rtclock.transforms import (
    NoTransformError,
    Placement,
    Transforms,
    seconds_of,
    static_topics,
    steps_of,
)

_SCAN, _FRAMES = "sensor_msgs/msg/LaserScan", "/tf_static"
_SILENT_S = 1.0
_DISCOVERY_S, _FRAMES_WAIT_S = 1.0, 5.0  # For a publisher of transforms to appear, and to send.
_RIVALRY_S = 3.0  # How long publishers are watched after a sign that more than one is sending.
_AHEAD_RAD = math.pi / 2  # A law's `clearance` needs all of this to be known.
_LEAST_M = 1e-30


class RosSource(PushedSource):
    """While open, takes sensor_msgs/LaserScan from `topic`, in the robot's own directions.

    `node` is a RosNode or your own rclpy node. `beams` and `angles_rad` are as for a PushedSource.
    `frame` chooses among sensors that share the topic, and two publishers of one frame are refused.
    So are old scans; `unsynced` says that stamps are by another clock than ours.

    The mounting is read from tf_static, unless `yaw_rad` or `upside_down` is given. It is looked
    for in the scan's namespace, then the node's, then globally, from `base_frame`, base_footprint
    or base_link. A tilt of over 30 degrees is refused. While the mounting is unknown no scan
    passes, unless `guess_front` says that nothing will be driven by them.

    A range of 0, inf, `range_max` or more is no return, as is a code under both 2 cm and
    `range_min`. -inf, or any other range under `range_min`, is an obstacle too close to measure.
    `min_range_m` replaces `range_min`, and `max_range_m` lowers `range_max`. NaN is no return, as
    LDROBOT's and Hokuyo's drivers mean it. But if the topic also has inf, 20 degrees or more of NaN
    is a filter's mask, and is unmeasured.
    """

    def __init__(
        self,
        topic: str = "scan",
        *,
        node: Any = None,
        beams: int = 360,
        angles_rad: ArrayLike | None = None,
        yaw_rad: float | None = None,
        upside_down: bool = False,
        base_frame: str | None = None,
        frame: str | None = None,
        min_range_m: float | None = None,
        max_range_m: float | None = None,
        unsynced: bool = False,
        guess_front: bool = False,
    ) -> None:
        super().__init__(beams, angles_rad=angles_rad)
        self.topic, self.node = topic, RosNode.of(node)
        self.mounting: Placement | None = None
        self.frame = ""  # of the latest scan
        self.counters = {"received": 0, "refused": 0}
        self.clock: Any = None  # The simulator's, which a Loop then follows.
        # Called on the node's thread with each scan that passes, at its stamp by ROS's time.
        self.on_scan: Callable[[Scan], None] | None = None
        self._passed, self._unsynced = RingReader(self.feed), unsynced
        self._stated = yaw_rad is not None or upside_down
        if self._stated:
            yaw_rad = math.remainder(check_number("yaw_rad", yaw_rad or 0.0), math.tau)
            self.mounting = Placement(0.0, 0.0, yaw_rad, upside_down)
        self._min_range_m = min_range_m and check_number("min_range_m", min_range_m, 0)
        self._max_range_m = max_range_m and check_number("max_range_m", max_range_m, 0)
        self._wanted_frame, self._base_frame = frame and frame.strip("/"), base_frame
        self._guess_front, self._freshness = guess_front, Freshness(unsynced)
        self._trees: dict[str, Transforms] = {}  # by topic, nearest the scans' first
        self._mounted_frame: str | None = None  # None while the mounting must be looked up.
        self._first_s = self._heard_s = self._other_frame_s = self._rival_s = -math.inf
        self._number, self._sends_inf = math.inf, False
        self._objection = self._other_frame = self._name = ""
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._name:
            raise InputError("This source was opened before: make a new one.")
        with ExitStack() as stack:
            node = stack.enter_context(self.node)
            self._name = node.resolve(self.topic)
            self.clock, self._clock = node.clock, node.clock or self._clock
            if not self._stated and find_spec("tf2_msgs"):
                for topic in self._static_topics():
                    tree = self._trees[node.resolve(topic)] = Transforms()
                    take, latched = partial(self._take_frames, tree), qos(100, latched=True)
                    stack.enter_context(node.subscribed("tf2_msgs/TFMessage", topic, take, latched))
            # Before Iron, rclpy tells a callback nothing about a message's sender.
            has_info = hasattr(ros_module("rclpy.subscription").Subscription, "CallbackType")
            take = partial(self._take) if has_info else partial(self._take, info={})
            # Best effort matches every publisher, and a queue of one holds only the newest.
            newest = qos(1, reliable=False)
            stack.enter_context(node.subscribed("sensor_msgs/LaserScan", self.topic, take, newest))
            self._stack = stack.pop_all()
        return self

    def close(self) -> None:
        """Unsubscribe. A loop's outputs go safe at once."""
        super().close()
        self._stack.close()

    def _static_topics(self) -> list[str]:
        """Those of the scans' namespaces and of the node's, unless the user has remapped it."""
        if self.node.resolve(_FRAMES) != _FRAMES:
            return [_FRAMES]
        topics = [*static_topics(self._name)[:-1], *static_topics(self.node.resolve(_FRAMES[1:]))]
        return list({self.node.resolve(topic): topic for topic in topics}.values())

    def _take_frames(self, tree: Transforms, message: Any) -> None:
        tree.add(steps_of(message), static=True)
        self._mounted_frame = None

    def _take(self, scan: Any, info: dict[str, Any]) -> None:
        frame = scan.header.frame_id.strip("/")
        if self._wanted_frame not in (None, frame):
            self.frame = self.frame or frame
            return
        self.counters["received"] += 1
        try:
            self._check_frame(frame, time.monotonic())
            self._check_sender(info.get("publication_sequence_number"))
            self._check_age(scan)
            self._push_mounted(scan, mounting := self._find_mounting())
            self._objection = ""
            if self.on_scan and (passed := self.feed.latest(self._passed)):
                stamp_s = 0 if self._unsynced else seconds_of(scan.header.stamp)
                time_s = stamp_s or self._now_s()
                self.on_scan(passed._replace(time_s=time_s, offset_m=mounting[:2]))
        except InputError as error:
            self._objection = str(error).rstrip(".")
            self.counters["refused"] += 1

    def _check_frame(self, frame: str, now_s: float) -> None:
        if self._first_s == -math.inf:
            self._first_s = now_s
        elif frame != self.frame:
            self._other_frame, self._other_frame_s = self.frame, self._heard_s
        self.frame, self._heard_s = frame, now_s
        if now_s - self._other_frame_s < _SILENT_S:
            first, second = sorted((frame, self._other_frame))
            raise InputError(
                f"the sensors {first} and {second} share the topic. Choose a frame, as in "
                f"ros2:{self._name}:{first}"
            )

    def _check_sender(self, number: int | None) -> None:
        """Each publisher numbers its own messages, so with two the numbers keep going back.

        Counting alone would also refuse an idle one, or a driver that crashed and came back.
        """
        if self._wanted_frame and number is None:
            return
        if number is None or number <= self._number:
            self._rival_s = self._heard_s
        self._number = number or 0
        is_watched = self._heard_s - self._rival_s < _RIVALRY_S
        if is_watched and (count := self.node.raw.count_publishers(self._name)) > 1:
            raise InputError(
                f"{self._name} has {count} publishers, and more than one may be sending scans in "
                f"the frame {self.frame}. Stop one, or give it another topic"
            )

    def _now_s(self) -> float:
        """By ROS's time, which rclpy is slow to tell."""
        return self.node.now().nanoseconds / 1e9 if self.clock else time.time()

    def _check_age(self, scan: Any) -> None:
        stamp_s, now_s = seconds_of(scan.header.stamp), self._now_s()
        steady_s = self.clock.now_ns() / 1e9 if self.clock and now_s else self._heard_s
        if objection := self._freshness.objection(stamp_s, scan.scan_time, now_s, steady_s):
            raise InputError(objection)

    def _find_mounting(self) -> Placement:
        """No scan passes while it may yet turn out that the sensor faces backwards."""
        if self.mounting and (self._stated or self._mounted_frame == self.frame):
            return self.mounting
        try:
            found, told = self._look_up_mounting()
        except NoTransformError as error:
            if self._base_frame or not self._guess_front:
                raise InputError(
                    f"it is not known which way the sensor faces, since {error}. Publish its "
                    "transform, or give --base-frame, or --yaw-deg (0 if it faces the front)"
                ) from None
            found, told = Placement(), "is taken to face the front, for want of a transform"
        if found != self.mounting:
            log.info("%s %s", self.frame or "the sensor", told)
        self.mounting, self._mounted_frame, self.feed.offset_m[:] = found, self.frame, found[:2]
        return found

    def _look_up_mounting(self) -> tuple[Placement, str]:
        """A farther topic may be another robot's, so it counts only once the nearer have failed."""
        trees, errors = self._trees or {f"{_FRAMES} (which needs tf2_msgs)": Transforms()}, []
        for topic, tree in trees.items():
            try:
                found = tree.mounting(self.frame, self._base_frame)
            except NoTransformError as error:
                errors.append(f"on {topic} {error}")
            except InputError as error:
                raise InputError(f"on {topic} {error}. If that is wrong, give --yaw-deg") from None
            else:
                return found, f"{found}, by {topic}"
            has_publisher = self._trees and self.node.raw.count_publishers(topic)
            if self._heard_s - self._first_s < (_FRAMES_WAIT_S if has_publisher else _DISCOVERY_S):
                raise InputError(f"{topic} has not yet said how the sensor is mounted")
        raise NoTransformError(", and ".join(errors))

    def _push_mounted(self, scan: Any, mounting: Placement) -> None:
        ranges_m, step_rad = np.array(scan.ranges, np.float32), scan.angle_increment
        if not (ranges_m.size and step_rad):
            raise InputError("it has no ranges, or its angle_increment is 0")
        low_m = max(_LEAST_M, scan.range_min if self._min_range_m is None else self._min_range_m)
        high_m = min(scan.range_max if scan.range_max > 0 else math.inf, self._max_range_m or 1e9)
        if math.isnan(ranges_m[ranges_m.argmax()]):  # The quickest way to find one.
            self._sends_inf = self._sends_inf or math.inf in ranges_m
            settle_nans(ranges_m, step_rad, self._sends_inf)
        # Some drivers send their limit for no return, which must not pass for a far wall.
        clean_in_place(ranges_m, low_m, high_m, high_m, min(low_m, CODES_BELOW_M))
        way = -1 if mounting.upside_down else 1
        first_rad = mounting.yaw_rad + way * scan.angle_min
        self.push(ranges_m, angle_min_rad=first_rad, angle_increment_rad=way * step_rad)
        view_rad = abs(step_rad) * (ranges_m.size + 1)
        if self.feed.written == 1 and view_rad < _AHEAD_RAD < np.ptp(self.feed.angles_rad):
            log.warning(
                "the sensor covers only %d degrees, too few for a law's clearance unless you say "
                "so with --fov-deg",
                math.degrees(view_rad),
            )

    def health(self) -> str:
        """A few words for the user: "ok", or what is wrong."""
        if self.finished or not self._name:
            return "closed"
        if not self.node.alive:
            return "ROS has been shut down"
        if time.monotonic() - self._heard_s > _SILENT_S:
            return self._explain_silence()
        if self.clock and not self.clock.started.is_set():
            return "use_sim_time is set, but /clock is not running"
        if self._objection:
            return f"the latest scan was refused: {self._objection}"
        return super().health()

    def _explain_silence(self) -> str:
        node, name = self.node.raw, self._name
        kinds = {each.topic_type for each in node.get_publishers_info_by_topic(name)}
        if _SCAN in kinds and self.frame and self._wanted_frame not in (None, self.frame):
            return (
                f"no scan on {name} has the frame {self._wanted_frame}, but {self.frame} is there"
            )
        if _SCAN in kinds:
            return f"{name} has a publisher, but no scans are coming"
        trouble = f"{name} is a {min(kinds)}" if kinds else f"nothing publishes {name}"
        topics = sorted(
            topic
            for topic, types in node.get_topic_names_and_types()
            if _SCAN in types and topic != name and node.count_publishers(topic)
        )
        if topics:
            return f"{trouble}; the scan topics are {', '.join(topics)}"
        return f"{trouble}, and there are no scan topics with ROS_DOMAIN_ID={self.node.domain_id}"
