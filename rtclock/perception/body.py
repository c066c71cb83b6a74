"""The robot's outline, which tells its own parts from obstacles and says where its lane begins."""

import math

import msgspec
import numpy as np
from numpy.typing import NDArray

from rtclock.errors import InputError, check_number
from rtclock.primitives.block import Record, layout
from rtclock.primitives.jit import helper

_LARGEST_M = 10.0
_MARGIN_M = 0.03  # For the noise in ranges.


class Body(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A rectangle that holds the whole robot: `front_m` ahead, `back_m` behind, `width_m` across.

    They are measured from the sensor, unless rtclock is told where that sits. Then they are from
    the centre that the robot turns about. ROS and bags tell it by /tf_static, and
    `sensor_ahead_m` and `sensor_left_m` take the place of that. Returns from inside the rectangle
    are the robot itself, and lanes begin at its front or its back.
    """

    front_m: float
    back_m: float
    width_m: float
    sensor_ahead_m: float | None = None
    sensor_left_m: float | None = None

    def __post_init__(self) -> None:
        for name in ("front_m", "back_m", "width_m"):
            check_number(name, getattr(self, name), 0, _LARGEST_M, above=name == "width_m")
        for name in ("sensor_ahead_m", "sensor_left_m"):
            check_number(name, getattr(self, name) or 0.0, -_LARGEST_M, _LARGEST_M)

    @classmethod
    def parse(cls, text: str) -> "Body":
        try:
            lengths_m = [float(each) for each in text.split(",")]
        except ValueError:
            lengths_m = []
        if not 3 <= len(lengths_m) <= len(cls.__struct_fields__):
            raise InputError(f"A body is FRONT,BACK,WIDTH in metres, as 0.15,0.4,0.6: {text!r}.")
        return cls(*lengths_m)

    @classmethod
    def around(cls, points_m: NDArray[np.complex128]) -> "Body":
        """The smallest that holds these points, which are given as x + iy."""
        reaches_m = points_m.real.max(), -points_m.real.min(), np.abs(points_m.imag).max()
        front_m, back_m, side_m = (
            math.ceil(100 * (max(each, 0) + _MARGIN_M)) / 100 for each in reaches_m
        )
        return cls(front_m, back_m, 2 * side_m)


# The body as the sensor sees it: x is ahead of the sensor, and y to its left.
OUTLINE = layout(
    centre_x_m=np.float32,
    centre_y_m=np.float32,
    front_x_m=np.float32,
    back_x_m=np.float32,
    half_width_m=np.float32,  # 0 without a body
    radius_m=np.float32,  # of the circle that its corners sweep
)
# A Body's fields, with NaN for None.
BODY = layout(**dict.fromkeys(Body.__struct_fields__, np.float64))


def body_record(body: Body | None) -> np.ndarray:
    fields = msgspec.structs.astuple(body) if body else (0, 0, 0, None, None)
    return np.array(tuple(math.nan if each is None else each for each in fields), BODY)


@helper
def place_outline(outline: Record, body: Record, ahead_m: float, left_m: float) -> None:
    """`ahead_m` and `left_m` are where the source says that the sensor sits."""
    x_m = -(ahead_m if math.isnan(body.sensor_ahead_m) else body.sensor_ahead_m)
    outline.centre_y_m = -(left_m if math.isnan(body.sensor_left_m) else body.sensor_left_m)
    outline.centre_x_m, outline.half_width_m = x_m, body.width_m / 2
    outline.front_x_m, outline.back_x_m = x_m + body.front_m, x_m - body.back_m
    outline.radius_m = math.hypot(max(body.front_m, body.back_m), body.width_m / 2)
    if not body.width_m:  # The robot reaches at least to its centre, and to its sensor.
        outline.front_x_m, outline.back_x_m = max(x_m, 0.0), min(x_m, 0.0)


@helper
def is_inside(outline: Record, x_m: float, y_m: float) -> bool:
    beside_m = abs(y_m - outline.centre_y_m)
    return (
        (outline.back_x_m <= x_m) & (x_m <= outline.front_x_m) & (beside_m < outline.half_width_m)
    )
