"""What calibration learned about one robot and sensor, and its file format."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError
from rtclock.models.scans import check_angles
from rtclock.storage import Arrays, FilePath, load_archive, save_archive

Method = Literal["motion", "paper"]
Floats = NDArray[np.float64]

MAX_SAMPLES = 65
MAX_INTERVAL_S = 600.0
_KIND, _VERSION = "time model", 1
_SAME_ANGLE_RAD = 2e-3


class OUChannels(msgspec.Struct, frozen=True):
    """How ranges become the OU process's channels, and that process's lambda and sigma."""

    decay_per_s: float
    noise: float
    step: int
    squash_m: float


class Search(msgspec.Struct, frozen=True):
    """How far the scan matcher looks between two samples."""

    reach_m: float
    turn_rad: float


class Cues(msgspec.Struct, frozen=True):
    """How the default method turns what it saw into a likelihood: see kernels/cues.py."""

    gait: list[float]
    weights: list[list[list[float]]]  # By cue, then centre, log spread and skew, then feature.
    ou_only: bool = False  # Whether scan matching is of no use on these scans.
    quiet_ou_peak: float = 0.0  # An OU likelihood that peaks below this saw only noise.
    least_spread: float = 0.0


class Settings(msgspec.Struct, frozen=True):
    method: Method
    max_interval_s: float
    samples: int
    farthest_m: float  # A range from here on is no return.
    ou: OUChannels
    search: Search | None = None
    cues: Cues | None = None


@dataclass(frozen=True, eq=False, repr=False)
class TimeModel:
    """Made by `calibrate` or `load_model`, and used by `IntervalTimer`. It never changes."""

    settings: Settings
    angles_rad: Floats
    beams: NDArray[np.int64]  # The beams in use, which are the timer's channels.
    nearest_m: Floats  # Per channel: a nearer return is part of the robot.
    ou_means: Floats
    ou_scales: Floats
    taus_s: Floats
    prior: Floats  # A density over `taus_s`, up to a factor.

    @property
    def method(self) -> Method:
        return self.settings.method

    @property
    def max_interval_s(self) -> float:
        return self.settings.max_interval_s

    @property
    def samples(self) -> int:
        return self.settings.samples

    @property
    def decay_per_s(self) -> float:
        return self.settings.ou.decay_per_s

    @property
    def noise(self) -> float:
        return self.settings.ou.noise

    def __repr__(self) -> str:
        return (
            f"<TimeModel: {self.method}, up to {self.max_interval_s:g} s, "
            f"{describe_geometry(self.angles_rad)}>"
        )

    def check_geometry(self, angles_rad: ArrayLike) -> None:
        """Refuse scans whose beams are not those of the calibration."""
        angles = check_angles(angles_rad)
        if angles.shape == self.angles_rad.shape:
            apart_rad = np.abs((angles - self.angles_rad + np.pi) % (2 * np.pi) - np.pi)
            if apart_rad.max() <= _SAME_ANGLE_RAD:
                return
        raise InputError(
            f"The model was calibrated for {describe_geometry(self.angles_rad)}, but these scans "
            f"have {describe_geometry(angles)}: calibrate a model for this sensor."
        )

    def to_archive(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return msgspec.to_builtins(self.settings), {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def from_archive(cls, settings: Mapping[str, Any], arrays: Arrays) -> "TimeModel":
        try:
            model = cls(msgspec.convert(settings, Settings), *(arrays[name] for name in _ARRAYS))
        except (msgspec.ValidationError, KeyError) as error:
            raise InputError(f"The time model is damaged ({error}): calibrate again.") from error
        return model

    def save(self, path: FilePath) -> None:
        save_archive(path, _KIND, _VERSION, *self.to_archive())


_ARRAYS = [field.name for field in dataclasses.fields(TimeModel)[1:]]


def load_model(path: FilePath) -> TimeModel:
    try:
        return TimeModel.from_archive(*load_archive(path, _KIND, _VERSION))
    except FileNotFoundError:
        raise InputError(f"There is no model at {path}: make one with rtclock calibrate.") from None


def describe_geometry(angles_rad: Floats) -> str:
    first, last = np.degrees(angles_rad[[0, -1]])
    return f"{angles_rad.size} beams from {first:.1f} to {last:.1f} degrees"
