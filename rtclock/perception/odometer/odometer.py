"""Where the sensor is and how it moves, from its scans alone."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rtclock.cadence import Cadence
from rtclock.errors import InputError, check_number
from rtclock.perception.follower import Follower, floats_at, follow
from rtclock.perception.matching.match import matcher_block, ordered_beams
from rtclock.perception.matching.outline import FARTHEST_M, MAX_PICKS
from rtclock.perception.model import Geometry
from rtclock.perception.odometer.evidence import NEAREST_M
from rtclock.perception.odometer.kernel import ODOMETER, STILL_SCANS, odometer_update
from rtclock.perception.odometer.locate import BLIND_VARIANCE_M2, BLIND_VARIANCE_RAD2
from rtclock.perception.odometer.spin import MOST_ORDERS, likely_spins, order_of
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point
from rtclock.scans import Scan, Spin, check_angles

_REACH_M, _TURN_RAD = 1.0, 1.2  # From the keyframe, when the guess fails.
_MAX_VIEW_RAD = 2 * math.tau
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


class Odometer(Follower):
    """Follows a sensor whose beams are at `angles_rad`, in fixed memory and with no calibration.

    `spin` is the order in which it measures them. A `Scan` may tell it too; if neither does, the
    odometer works it out from the scans, and corrects its heading once when it has. Returns within
    0.25 m are ignored, and beams that end on the robot further out are found in its first turn.
    """

    def __init__(self, angles_rad: ArrayLike, spin: Spin | None = None) -> None:
        angles = check_angles(angles_rad).copy()
        if np.ptp(angles) > _MAX_VIEW_RAD:
            raise InputError("The angles span over two turns, as degrees would: give radians.")
        super().__init__(angles, spin)
        self._geometry = Geometry(angles, "The odometer was made", "make another")
        self._time_s: float | None = None
        self._cadence = Cadence()
        beams = ordered_beams(angles, np.ones(angles.size, bool))
        nearest_m = np.full(beams.size, NEAREST_M)
        self.block = Block(
            ODOMETER,
            entry=entry_point(odometer_update),
            scan_m=angles.size,
            scans_elapsed=1.0,
            variance_x_m2=BLIND_VARIANCE_M2,
            variance_y_m2=BLIND_VARIANCE_M2,
            variance_turn_rad2=BLIND_VARIANCE_RAD2,
            beams=beams,
            steady_m=beams.size,
            steady_turn_rad=beams.size,
            still_scans=STILL_SCANS,
            grip=(2, 3, 3),
            fits=(2, MAX_PICKS),
            moments=(MOST_ORDERS, beams.size),
            ends=MOST_ORDERS,
            senses=MOST_ORDERS,
            votes=MOST_ORDERS,
            owed_rad=MOST_ORDERS,
            axes=(3, 3),
            matcher=matcher_block(angles[beams], _REACH_M, _TURN_RAD, nearest_m, FARTHEST_M),
        )
        self._channels_rad = angles[beams]
        self._use_spin(spin)

    def _use_spin(self, spin: Spin | None) -> None:
        if spin is not None:
            if not isinstance(spin, Spin):
                raise InputError(f"spin must be a Spin(first_rad, clockwise), not {spin!r}.")
            check_number("The spin's first_rad", spin.first_rad, -_MAX_VIEW_RAD, _MAX_VIEW_RAD)
        block, spins = self.block, [spin] if spin else likely_spins(self._channels_rad)
        for order, each in enumerate(spins, 1):
            block["moments"][order], block["ends"][order] = order_of(each, self._channels_rad)
            block["senses"][order] = -1 if each.clockwise else 1
        block["order"], block["rivals"] = (1, 0) if spin else (0, 1 + len(spins))
        self._spin = spin

    def update(
        self,
        ranges_m: ArrayLike | Scan,
        time_s: float | None = None,
        *,
        scans_elapsed: float | None = None,
    ) -> None:
        """Take the next scan: a `Scan`, or its ranges in metres. Only `velocity` needs `time_s`.

        NaN, inf, 0 and a greatest range that recurs are left out. Any thread may call it.
        `scans_elapsed` is 2 after one lost scan, and so on. Without it, a `Scan`'s `sequence` or
        the times tell.
        """
        if time_s is None and isinstance(ranges_m, Scan):
            time_s = ranges_m.time_s
        if time_s is not None:
            time_s = check_number("time_s", time_s)
        with self._lock:
            ranges, elapsed = self._take(ranges_m, scans_elapsed)
            if isinstance(ranges_m, Scan) and ranges_m.spin not in (None, self._spin):
                self._use_spin(ranges_m.spin)
            if time_s is not None and self._time_s is not None:
                periods = self._cadence.note(max(time_s - self._time_s, 0.0) / elapsed)
                if scans_elapsed is None and elapsed == 1 < periods:
                    self.block["scans_stamped"] = periods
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
            period_s = self._cadence.period
            scan_hz = 1 / period_s if period_s > 0 else 0.0
            return Velocity(*(part * scan_hz for part in self.motion))

    @property
    def quality(self) -> float:
        """From 0, if the latest scan left it blind in some direction, to 1."""
        return self._read(_QUALITY)[0]
