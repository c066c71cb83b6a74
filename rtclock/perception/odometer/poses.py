"""Arithmetic on poses and moves, which are both (x, y, turn)."""

import math

import numpy as np

from rtclock.perception.matching.outline import Pose
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import helper

POSE = layout(x=np.float64, y=np.float64, turn=np.float64)
NO_MOVE = (0.0, 0.0, 0.0)


@helper
def compose(a: Pose, b: Pose) -> Pose:
    """`b`, which is given in the frame of `a`, in the frame that `a` is given in."""
    cos, sin = math.cos(a[2]), math.sin(a[2])
    return a[0] + cos * b[0] - sin * b[1], a[1] + sin * b[0] + cos * b[1], wrap(a[2] + b[2])


@helper
def wrap(angle_rad: float) -> float:
    return (angle_rad + math.pi) % math.tau - math.pi


@helper
def arc_end(x: float, y: float, turn: float) -> Pose:
    """Where a steady motion ends, that covers so much in its own turning frame."""
    half = turn / 2
    shrink = math.sin(half) / half if half else 1.0
    cos, sin = shrink * math.cos(half), shrink * math.sin(half)
    return cos * x - sin * y, sin * x + cos * y, turn


@helper
def arc_between(a: Pose, b: Pose) -> Pose:
    """The steady motion from one pose to another: the inverse of `arc_end`."""
    half = wrap(b[2] - a[2]) / 2
    stretch = half / math.sin(half) if half else 1.0
    cos, sin = stretch * math.cos(a[2] + half), stretch * math.sin(a[2] + half)
    x, y = b[0] - a[0], b[1] - a[1]
    return cos * x + sin * y, cos * y - sin * x, 2 * half


@helper
def plus(a: Pose, times: float, b: Pose) -> Pose:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@helper
def dot(a: Pose, b: Pose, lever_m: float) -> float:
    """Of two small moves. A turn counts by how far it swings a point at `lever_m`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] * lever_m * lever_m


@helper
def apart_m(a: Pose, b: Pose, lever_m: float) -> float:
    apart = plus(a, -1.0, b)
    return math.sqrt(dot(apart, apart, lever_m))


@helper
def pose_of(p: Record) -> Pose:
    return p.x, p.y, p.turn


@helper
def set_pose(p: Record, pose: Pose) -> None:
    p.x, p.y, p.turn = pose
