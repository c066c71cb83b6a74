"""How a robot in an experiment perceives intervals: simulated scans, and the streaming timer."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Literal

import msgspec
import numpy as np

from rtclock.errors import InputError, check_integer, check_number
from rtclock.perception.calibration.calibrate import calibrate
from rtclock.perception.model import Method, TimeModel
from rtclock.perception.timer.interval_timer import IntervalTimer
from rtclock.scans import MAX_BEAMS, Floats, Recording
from rtclock.simulation.ou_process import sample_ou
from rtclock.simulation.robot import SimulatedRobot
from rtclock.trial_table import Table, table

MAX_SCANS = 10**8  # in one experiment
_MAX_CALIBRATION_RANGES = 10**8
_OU_MEAN_M = 20.0  # OU samples pass as ranges, which must be positive.
_CALIBRATION_SEED = 2**40  # Added to the run's, so that no trial is in a world that was fitted.
_CALIBRATION_INTERVALS = 80  # The recording lasts this many of the model's longest intervals.
_HEADROOM = 2.5  # The model's longest interval over the task's; estimates scatter beyond the truth.


class Senses(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`world` is a simulated LIDAR, or the Ornstein-Uhlenbeck process that the paper assumes."""

    world: Literal["lidar", "ou"] = "lidar"
    estimator: Literal["default", "paper"] = "default"
    channels: int = 180  # M: beams, or independent OU processes
    scan_hz: float = 16.0
    samples: int | None = None  # N: scans kept from each interval; None takes the estimator's own
    ou_decay_per_s: float = 0.65  # lambda
    ou_noise: float = 0.05  # sigma

    def __post_init__(self) -> None:
        check_integer("channels", self.channels, 1, MAX_BEAMS)
        check_number("scan_hz", self.scan_hz, 0.1, 1000)
        check_number("ou_decay_per_s", self.ou_decay_per_s, 0, above=True)
        check_number("ou_noise", self.ou_noise, 0, 3)

    @property
    def method(self) -> Method:
        """The OU world has no walls to match, so there the paper's estimator is the default."""
        return "paper" if self.estimator == "paper" or self.world == "ou" else "motion"

    @property
    def label(self) -> str:
        world = "simulated LIDAR" if self.world == "lidar" else f"{self.channels} OU channels"
        return f"{world}, {'the paper' if self.method == 'paper' else 'rtclock'}'s estimator"

    def check_intervals(self, intervals_s: tuple[float, ...], trials: int) -> None:
        if min(intervals_s) * self.scan_hz < 1:
            raise InputError(
                f"An interval of {min(intervals_s):g} s holds under two scans at scan_hz = "
                f"{self.scan_hz:g}: raise scan_hz, or lengthen the interval."
            )
        if trials * max(intervals_s) * self.scan_hz > MAX_SCANS:
            raise InputError(f"This needs over {MAX_SCANS:,} scans: use fewer trials or seeds.")
        if self.calibration_scans(max(intervals_s)) * self.channels > _MAX_CALIBRATION_RANGES:
            raise InputError(
                f"Calibrating for intervals of {max(intervals_s):g} s needs over "
                f"{_MAX_CALIBRATION_RANGES:,} ranges: lower scan_hz or channels."
            )

    def calibration_scans(self, longest_s: float) -> int:
        return round(_CALIBRATION_INTERVALS * _HEADROOM * longest_s * self.scan_hz)


def _open_world(senses: Senses, seed: int, speed: float) -> Callable[[int], Recording]:
    """A function that gives the next so many scans."""
    if senses.world == "lidar":
        robot = SimulatedRobot(seed, senses.channels, senses.scan_hz, speed)
        return lambda scans: robot.record(scans / senses.scan_hz)
    rng = np.random.default_rng(seed)
    angles_rad = np.linspace(0, math.tau, senses.channels, endpoint=False)

    def record(scans: int) -> Recording:
        times_s = np.arange(scans) / senses.scan_hz
        y = sample_ou(times_s * speed, senses.channels, senses.ou_decay_per_s, senses.ou_noise, rng)
        return Recording(times_s, _OU_MEAN_M + y, angles_rad)

    return record


@lru_cache(maxsize=8)
def fitted_model(senses: Senses, longest_s: float, seed: int) -> TimeModel:
    """A model for intervals up to `longest_s`, calibrated at normal speed in a world of its own."""
    record = _open_world(senses, _CALIBRATION_SEED + seed, 1.0)
    recording = record(senses.calibration_scans(longest_s))
    return calibrate(recording, _HEADROOM * longest_s, method=senses.method, samples=senses.samples)


def perceive(
    senses: Senses, model: TimeModel, intervals_s: Floats, seed: int, speed: float = 1.0
) -> Table:
    """Time the intervals one after another. Each lasts the nearest whole number of scan periods."""
    record, timer = _open_world(senses, seed, speed), IntervalTimer(model)
    estimates = []
    for periods in np.rint(intervals_s * senses.scan_hz).astype(int).tolist():
        timer.start()
        for ranges_m in record(periods + 1).ranges_m:
            timer.update(ranges_m)
        estimates.append(timer.estimate())
    seconds, low, high, informative = zip(*estimates, strict=True)
    return table(perceived_s=seconds, low_s=low, high_s=high, informative=informative)
