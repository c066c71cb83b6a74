"""A simulated robot that speaks ROS 2 as a TurtleBot3 does."""

import math
import time
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import numpy as np
from typing_extensions import Self

from rtclock.errors import InputError
from rtclock.feed import ScanFeed
from rtclock.primitives.ring import RingReader
from rtclock.ros.node import RosNode, message_type, qos, ros_module
from rtclock.runtime.services import repeating
from rtclock.simulation.robot import SimulatedRobot, door_scene

_STEP_S, _COMMAND_LIFE_S = 0.02, 0.5
_MAX_SPEED_M_S, _MAX_TURN_RAD_S = 0.26, 1.82  # A Waffle Pi's.
_RANGE_M = (0.16, 8.0)
_BEAMS, _LENGTHS = 1440, (350, 371)  # Each scan is sampled afresh from a finer one.
_BASE, _SENSOR = "base_footprint", "base_scan"


def room_robot(seed: int = 0, door_period_s: float | None = None) -> SimulatedRobot:
    return SimulatedRobot(seed, _BEAMS, max_range_m=_RANGE_M[1], **door_scene(door_period_s))


class RosRobot:
    """While open, publishes `scan` and its true pose as `odom`, and obeys `cmd_vel`.

    Its scans are best effort, vary in length, and have 0 for no return.
    """

    def __init__(self, robot: SimulatedRobot, node: RosNode, *, stamped: bool = True) -> None:
        self.robot, self._node, self._stamped = robot, node, stamped
        self._feed = ScanFeed(robot.angles_rad)
        self._scans, self._rng = RingReader(self._feed), np.random.default_rng(robot.seed)
        self._command, self._commands = (0.0, 0.0, -math.inf), 0

    def __enter__(self) -> Self:
        self.robot.drive(0.0, 0.0)
        self.robot.advance(0)  # Compiles.
        with ExitStack() as stack:
            node = stack.enter_context(self._node)
            if node.on_sim_time:
                raise InputError("The emulated robot runs in real time: leave out use_sim_time.")
            self._scan = node.publisher("sensor_msgs/LaserScan", "scan", qos(5, reliable=False))
            self._odom = node.publisher("nav_msgs/Odometry", "odom", qos(10))
            if find_spec("tf2_msgs"):
                self._publish_mounting()
            kind = "geometry_msgs/TwistStamped" if self._stamped else "geometry_msgs/Twist"
            stack.enter_context(node.subscribed(kind, "cmd_vel", self._obey, qos(10)))
            self._played_s = time.monotonic()
            stack.enter_context(repeating("the robot", self._step, _STEP_S, node.warn))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def summary(self) -> dict[str, Any]:
        return {
            "scans": self._feed.written,
            "commands": self._commands,
            "last_command": list(self._command[:2]),
            "distance_m": round(self.robot.distance_m, 3),
            "collisions": self.robot.collisions,
        }

    def _publish_mounting(self) -> None:
        step = message_type("geometry_msgs/TransformStamped")(child_frame_id=_SENSOR)
        step.header.frame_id, step.transform.translation.z = _BASE, 0.18
        publisher = self._node.publisher("tf2_msgs/TFMessage", "/tf_static", qos(1, latched=True))
        message = publisher.msg_type()
        message.transforms = [step]
        publisher.publish(message)

    def _obey(self, message: Any) -> None:
        twist = message.twist if self._stamped else message
        limits = np.array([_MAX_SPEED_M_S, _MAX_TURN_RAD_S])
        speed, turn = np.clip(np.nan_to_num([twist.linear.x, twist.angular.z]), -limits, limits)
        self._command = float(speed), float(turn), time.monotonic()
        self._commands += 1

    def _step(self) -> None:
        (*velocity, heard_s), now_s = self._command, time.monotonic()
        self.robot.drive(*(velocity if now_s - heard_s < _COMMAND_LIFE_S else (0.0, 0.0)))
        self.robot.advance(now_s - self._played_s, self._feed)
        self._played_s = now_s
        if scan := self._feed.latest(self._scans):
            self._publish_scan(scan.ranges_m)
            self._publish_pose()

    def _publish_scan(self, fine_m: np.ndarray) -> None:
        count, turn_s = int(self._rng.integers(*_LENGTHS)), 1 / self.robot.scan_hz
        beams = np.rint(np.arange(count) * (fine_m.size / count)).astype(int)
        ranges_m = fine_m[beams % fine_m.size]
        scan = self._scan.msg_type(
            angle_increment=math.tau / count,
            angle_max=math.tau * (1 - 1 / count),
            time_increment=turn_s / count,
            scan_time=turn_s,
            range_min=_RANGE_M[0],
            range_max=_RANGE_M[1],
            ranges=np.where(np.isfinite(ranges_m), ranges_m, 0.0).tolist(),
        )
        began = self._node.now() - ros_module("rclpy.duration").Duration(seconds=turn_s)
        scan.header.stamp, scan.header.frame_id = began.to_msg(), _SENSOR
        self._scan.publish(scan)

    def _publish_pose(self) -> None:
        message, true = self._odom.msg_type(child_frame_id=_BASE), self.robot.pose
        message.header.stamp, message.header.frame_id = self._node.now().to_msg(), "odom"
        at, facing = message.pose.pose.position, message.pose.pose.orientation
        at.x, at.y = true.x_m, true.y_m
        facing.z, facing.w = math.sin(true.heading_rad / 2), math.cos(true.heading_rad / 2)
        self._odom.publish(message)
