"""The odometer's motion as nav_msgs/Odometry, for a frame that ROS knows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.output import Motion
from rtclock.transforms import Placement

Matrix = NDArray[np.float64]

_PLANAR = np.ix_([0, 1, 5], [0, 1, 5])  # x, y and yaw, among ROS's six
_UNMEASURED = 1e6
_LONGEST_STEP_S = 1.0
_UNSEEN_VARIANCE = 1.0  # Of each speed, through a longer gap in the scans.


def _turned(angle_rad: float) -> Matrix:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _levered(x_m: float, y_m: float) -> Matrix:
    """How a small motion of one point moves another point of the same body, this far from it."""
    return np.array([[1, 0, -y_m], [0, 1, x_m], [0, 0, 1]])


def _in_six(planar: Matrix) -> Matrix:
    covariance = np.eye(6) * _UNMEASURED
    covariance[_PLANAR] = planar
    return covariance.ravel()


class Track:
    """Follows the uncertainty of the pose, which grows by that of each step."""

    def __init__(self) -> None:
        self._covariance = np.zeros((3, 3))
        self._motion = Motion._make([0.0] * len(Motion._fields))
        self._time_s: float | None = None

    def add(self, motion: Motion, time_s: float, period_s: float = 0.1) -> None:
        step_s = period_s if self._time_s is None else time_s - self._time_s
        variances = np.array(motion[-3:]) + _UNSEEN_VARIANCE * (step_s > _LONGEST_STEP_S)
        carried = _levered(motion.x_m - self._motion.x_m, motion.y_m - self._motion.y_m)
        turn = _turned(motion.heading_rad)
        added = turn @ np.diag(variances * step_s**2) @ turn.T
        self._covariance = carried @ self._covariance @ carried.T + added
        self._motion, self._time_s = motion, time_s

    def fill(self, message: Any, mounting: Placement) -> None:
        """The pose and twist of the mounting's base, or without one, of the sensor's own frame.

        The odometer follows a frame that sits at the sensor and faces the robot's front.
        """
        m, turn = self._motion, _turned(self._motion.heading_rad)
        arm_m = np.array([-mounting.x_m, -mounting.y_m, 0.0])
        reach_m = turn @ arm_m
        pose, twist = message.pose.pose, message.twist.twist
        pose.position.x, pose.position.y = np.add(m[:2], (reach_m - arm_m)[:2]).tolist()
        to_pose = _levered(*reach_m[:2])
        message.pose.covariance = _in_six(to_pose @ self._covariance @ to_pose.T)

        yaw_rad, flipped = (0.0, False) if mounting.base else mounting[2:4]
        half_rad, q = (m.heading_rad + yaw_rad) / 2, pose.orientation
        cos, sin = math.cos(half_rad), math.sin(half_rad)
        q.x, q.y, q.z, q.w = (cos, sin, 0.0, 0.0) if flipped else (0.0, 0.0, sin, cos)
        way = -1 if flipped else 1
        to_twist = np.diag([1, way, way]) @ _turned(-yaw_rad) @ _levered(*arm_m[:2])
        velocity = to_twist @ (m.forward_m_s, m.left_m_s, m.turn_rad_s)
        twist.linear.x, twist.linear.y, twist.angular.z = velocity.tolist()
        message.twist.covariance = _in_six(to_twist @ np.diag(m[-3:]) @ to_twist.T)
