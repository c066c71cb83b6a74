"""Scans from a ROS 2 topic."""

import math
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import Self

from rtclock.errors import InputError, check_number
from rtclock.ros.freshness import Freshness
from rtclock.ros.node import RosNode, qos
from rtclock.runtime.services import log
from rtclock.runtime.sources import PushedSource
from rtclock.scans import CODES_BELOW_M, clean_in_place
from rtclock.transforms import NoTransformError, Placement, Transforms, steps_of

_SCAN, _FRAMES = "sensor_msgs/msg/LaserScan", "/tf_static"
_SILENT_S = 1.0
_DISCOVERY_S, _FRAMES_WAIT_S = 1.0, 5.0  # For a publisher of transforms to appear, and to send.
_AHEAD_RAD = math.pi / 2  # A law's `clearance` needs all of this to be known.
_LEAST_M = 1e-30


class RosSource(PushedSource):
    """While open, takes sensor_msgs/LaserScan from `topic`, in the robot's own directions.

    `node` is a RosNode or the user's rclpy node. The mounting is read from /tf_static, unless
    `yaw_rad` or `upside_down` is given. `frame` chooses among sensors that share the topic.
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
    ) -> None:
        super().__init__(beams, angles_rad=angles_rad)
        self.topic, self.node = topic, RosNode.of(node)
        self.mounting: Placement | None = None
        self.frame = ""  # of the latest scan
        self.counters = {"received": 0, "refused": 0}
        self._stated = yaw_rad is not None or upside_down
        if self._stated:
            yaw_rad = math.remainder(check_number("yaw_rad", yaw_rad or 0.0), math.tau)
            self.mounting = Placement(0.0, 0.0, yaw_rad, upside_down)
        self._min_range_m = min_range_m and check_number("min_range_m", min_range_m, 0)
        self._max_range_m = max_range_m and check_number("max_range_m", max_range_m, 0)
        self._wanted_frame, self._base_frame = frame and frame.strip("/"), base_frame
        self._frames, self._freshness = Transforms(), Freshness(unsynced)
        self._first_s = self._heard_s = self._other_frame_s = -math.inf
        self._objection = self._other_frame = self._name = ""
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._name:
            raise InputError("This source was opened before: make a new one.")
        with ExitStack() as stack:
            node = stack.enter_context(self.node)
            self._name = node.resolve(self.topic)
            self._reads_frames = not self._stated and find_spec("tf2_msgs") is not None
            if self._reads_frames:
                self._frames_name, latched = node.resolve(_FRAMES), qos(100, latched=True)
                stack.enter_context(
                    node.subscribed("tf2_msgs/TFMessage", _FRAMES, self._take_frames, latched)
                )
            # Best effort matches every publisher, and a queue of one holds only the newest.
            newest = qos(1, reliable=False)
            stack.enter_context(
                node.subscribed("sensor_msgs/LaserScan", self.topic, self._take, newest)
            )
            self._stack = stack.pop_all()
        return self

    def close(self) -> None:
        super().close()
        self._stack.close()

    def _take_frames(self, message: Any) -> None:
        self._frames.add(steps_of(message), static=True)

    def _take(self, scan: Any) -> None:
        frame = scan.header.frame_id.strip("/")
        if self._wanted_frame not in (None, frame):
            self.frame = self.frame or frame
            return
        self.counters["received"] += 1
        try:
            self._check_frame(frame, time.monotonic())
            self._check_age(scan)
            self._push_mounted(scan, self._find_mounting())
            self._objection = ""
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

    def _check_age(self, scan: Any) -> None:
        stamp_s = scan.header.stamp.sec + scan.header.stamp.nanosec / 1e9
        now_s = self.node.now().nanoseconds / 1e9
        steady_s = now_s if self.node.on_sim_time and now_s else self._heard_s
        if objection := self._freshness.objection(stamp_s, scan.scan_time, now_s, steady_s):
            raise InputError(objection)

    def _find_mounting(self) -> Placement:
        """No scan passes while it may yet turn out that the sensor faces backwards."""
        found = None
        with suppress(NoTransformError):
            found = None if self._stated else self._frames.mounting(self.frame, self._base_frame)
        if found:
            if found != self.mounting:
                log.info("by /tf_static, %s %s", self.frame, found)
            self.mounting = found
        if self.mounting:
            return self.mounting
        if self._base_frame:
            raise InputError(f"/tf_static does not lead from {self.frame} to {self._base_frame}")
        if self._reads_frames:
            wait_s = _FRAMES_WAIT_S if self.node.raw.count_publishers(self._frames_name) else 0.0
            if self._heard_s - self._first_s < max(wait_s, _DISCOVERY_S):
                raise InputError("/tf_static has not yet said how the sensor is mounted")
        log.info(
            "no transform says how %s is mounted, so it is taken to face the front: "
            "otherwise give --yaw-deg or --upside-down",
            self.frame or "the sensor",
        )
        self.mounting = Placement()
        return self.mounting

    def _push_mounted(self, scan: Any, mounting: Placement) -> None:
        ranges_m, step_rad = np.array(scan.ranges, np.float32), scan.angle_increment
        if not (ranges_m.size and step_rad):
            raise InputError("it has no ranges, or its angle_increment is 0")
        low_m = max(_LEAST_M, scan.range_min if self._min_range_m is None else self._min_range_m)
        high_m = min(scan.range_max if scan.range_max > 0 else math.inf, self._max_range_m or 1e9)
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
        if self.finished or not self._name:
            return "closed"
        if not self.node.alive:
            return "ROS has been shut down"
        if time.monotonic() - self._heard_s > _SILENT_S:
            return self._explain_silence()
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
