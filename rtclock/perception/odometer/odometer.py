"""Where the sensor is and how it moves, from its scans alone."""

import math
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtclock.errors import InputError, check_number
from rtclock.perception.follower import Follower, floats_at, follow
from rtclock.perception.matching.match import matcher_block, ordered_beams
from rtclock.perception.matching.outline import BLIND_M, FARTHEST_M
from rtclock.perception.model import Geometry
from rtclock.perception.odometer.kernel import (
    BLIND_SPREAD_M,
    BLIND_SPREAD_RAD,
    ODOMETER,
    odometer_update,
)
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point
from rtclock.scans import Scan, Spin, check_angles

_REACH_M, _TURN_RAD = 1.0, 1.2  # From the keyframe, when the guess fails.
_MAX_VIEW_RAD = 2 * math.tau
_PERIOD_SCANS = 30  # The scan period is judged from this many gaps between stamps.
_BURSTY = 0.5  # Stamps came in bursts if their median gap is under this share of the mean.
_LATE = 1.5  # A stamp this many periods after the last one means that scans were lost.
_POSE, _MOTION = floats_at(ODOMETER, "x_m", 3), floats_at(ODOMETER, "motion_x_m", 3)
_VARIANCE, _QUALITY = floats_at(ODOMETER, "variance_x_m2", 3), floats_at(ODOMETER, "quality")


class Pose(NamedTuple):
    x_m: float
    y_m: float
    heading_rad: float


class Motion(NamedTuple):
    """Over one scan period, in the sensor's own frame: x is ahead, and y is to the left."""

    x_m: float
    y_m: float
    turn_rad: float


class Velocity(NamedTuple):
    """In the sensor's own frame."""

    x_m_s: float
    y_m_s: float
    turn_rad_s: float


def _period_s(gaps_s: tuple[float, ...]) -> float:
    """How long the latest motion took. One stamp is too rough to say, unless it is very late."""
    usual_s = median(gaps_s)
    if len(gaps_s) > 2 and usual_s < _BURSTY * fmean(sorted(gaps_s)[:-1]):  # One may be a pause.
        return fmean(gaps_s)
    return gaps_s[-1] if gaps_s[-1] > _LATE * usual_s else usual_s


class Odometer(Follower):
    """Follows a sensor whose beams are at `angles_rad`, in fixed memory and with no calibration."""

    def __init__(self, angles_rad: ArrayLike, spin: Spin | None = None) -> None:
        angles = check_angles(angles_rad).copy()
        if np.ptp(angles) > _MAX_VIEW_RAD:
            raise InputError("The angles span over two turns, as degrees would: give radians.")
        super().__init__(angles, spin)
        self._geometry = Geometry(angles, "The odometer was made", "make another")
        self._time_s: float | None = None
        self._gaps_s: tuple[float, ...] = ()
        beams = ordered_beams(angles, np.ones(angles.size, bool))
        nearest_m = np.full(beams.size, BLIND_M)
        self.block = Block(
            ODOMETER,
            entry=entry_point(odometer_update),
            scan_m=angles.size,
            scans_elapsed=1.0,
            variance_x_m2=BLIND_SPREAD_M**2,
            variance_y_m2=BLIND_SPREAD_M**2,
            variance_turn_rad2=BLIND_SPREAD_RAD**2,
            beams=beams,
            steady_m=beams.size,
            steady_turn_rad=beams.size,
            grip=(2, 3, 3),
            axes=(3, 3),
            matcher=matcher_block(angles[beams], _REACH_M, _TURN_RAD, nearest_m, FARTHEST_M),
        )

    def update(
        self,
        ranges_m: ArrayLike | Scan,
        time_s: float | None = None,
        *,
        scans_elapsed: float | None = None,
    ) -> None:
        """Take the next scan: a `Scan`, or its ranges in metres. Only `velocity` needs `time_s`.

        `scans_elapsed` is 2 after one lost scan, and so on. `Scan`s tell it by their `sequence`.
        """
        if time_s is None and isinstance(ranges_m, Scan):
            time_s = ranges_m.time_s
        if time_s is not None:
            time_s = check_number("time_s", time_s)
        with self._lock:
            ranges, elapsed = self._take(ranges_m, scans_elapsed)
            if time_s is not None and self._time_s is not None:
                gap_s = (time_s - self._time_s) / elapsed
                self._gaps_s = (*self._gaps_s[1 - _PERIOD_SCANS :], gap_s)
            self._time_s = time_s
            follow(self.block.bytes, ranges, elapsed)

    @property
    def pose(self) -> Pose:
        """Of the sensor, in the frame of its first scan. The heading is from -pi to pi."""
        return Pose(*self._read(_POSE))

    @property
    def motion(self) -> Motion:
        """The latest motion per scan period."""
        return Motion(*self._read(_MOTION))

    @property
    def motion_variance(self) -> tuple[float, ...]:
        """Of each part of `motion`. It is large in any direction that the scans do not show."""
        return self._read(_VARIANCE)

    @property
    def velocity(self) -> Velocity:
        """`motion` per second. It is zero until two scans have come with different times."""
        with self._lock:
            if self._time_s is None and self.block["scans"]:
                raise InputError(
                    "A velocity needs times: call update(ranges_m, time_s), or read `motion`, "
                    "which is per scan."
                )
            period_s = _period_s(self._gaps_s) if self._gaps_s else 0.0
            scan_hz = 1 / period_s if period_s > 0 else 0.0
            return Velocity(*(part * scan_hz for part in self.motion))

    @property
    def quality(self) -> float:
        """From 0, if the latest scan left it blind in some direction, to 1."""
        return self._read(_QUALITY)[0]
