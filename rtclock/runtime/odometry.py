"""The odometer's motion as the fields of nav_msgs/Odometry and of transforms."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtclock.engine.output import Motion
from rtclock.transforms import SENSOR_FRAME, Placement

Matrix = NDArray[np.float64]
Fields = dict[str, Any]  # A message's, by name.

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
    covariance[_PLANAR] = planar.astype(np.float32)
    return covariance.ravel()


def _vector(*values: float) -> Fields:
    """In single precision, whose zeros compress in a log."""
    return dict(zip("xyzw", np.array(values, np.float32).tolist(), strict=False))


def _pose(x_m: float, y_m: float, yaw_rad: float, upside_down: bool) -> Fields:
    cos, sin = math.cos(yaw_rad / 2), math.sin(yaw_rad / 2)
    turn = _vector(cos, sin, 0, 0) if upside_down else _vector(0, 0, sin, cos)
    return {"position": _vector(x_m, y_m, 0), "orientation": turn}


def header_of(time_ns: int, frame: str) -> Fields:
    seconds, nanoseconds = divmod(max(0, time_ns), 10**9)
    return {"stamp": {"sec": seconds, "nanosec": nanoseconds}, "frame_id": frame}


def transform_of(header: Fields, child: str, pose: Fields) -> Fields:
    """A tf2_msgs/TFMessage."""
    move = {"translation": pose["position"], "rotation": pose["orientation"]}
    return {"transforms": [{"header": header, "child_frame_id": child, "transform": move}]}


def sensor_transform(mounting: Placement, frame: str) -> Fields | None:
    """From `frame`, the mounting's base or else the sensor's own, to SENSOR_FRAME."""
    x_m, y_m, yaw_rad, flipped, base = mounting
    back_rad = yaw_rad if flipped else -yaw_rad  # Turning over undoes itself.
    pose = _pose(x_m, y_m, 0, False) if base else _pose(0, 0, back_rad, flipped)
    return None if frame == SENSOR_FRAME else transform_of(header_of(0, frame), SENSOR_FRAME, pose)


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

    def fields(self, mounting: Placement) -> Fields:
        """The pose and twist of the mounting's base, or without one, of the sensor's own frame.

        The odometer follows SENSOR_FRAME, which sits at the sensor and faces the robot's front.
        """
        m, arm_m = self._motion, np.array([-mounting.x_m, -mounting.y_m, 0.0])
        reach_m = _turned(m.heading_rad) @ arm_m
        x_m, y_m = np.add(m[:2], (reach_m - arm_m)[:2])
        yaw_rad, flipped = (0.0, False) if mounting.base else mounting[2:4]
        way, to_pose = -1 if flipped else 1, _levered(*reach_m[:2])
        to_twist = np.diag([1, way, way]) @ _turned(-yaw_rad) @ _levered(*arm_m[:2])
        ahead, left, turn = to_twist @ (m.forward_m_s, m.left_m_s, m.turn_rad_s)
        return {
            "pose": {
                "pose": _pose(x_m, y_m, m.heading_rad + yaw_rad, flipped),
                "covariance": _in_six(to_pose @ self._covariance @ to_pose.T),
            },
            "twist": {
                "twist": {"linear": _vector(ahead, left, 0), "angular": _vector(0, 0, turn)},
                "covariance": _in_six(to_twist @ np.diag(m[-3:]) @ to_twist.T),
            },
        }
