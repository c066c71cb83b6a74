"""What calibration learned about one robot and sensor, and its file.

Every limit here is far outside what calibration gives.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError, check_number
from rtclock.models.ou.likelihood import MAX_DECAY, MAX_NOISE, MIN_DECAY
from rtclock.perception.matching.outline import BLIND_M, FARTHEST_M, MAX_CHANNELS
from rtclock.perception.timer.clues import (
    GAIT,
    GAIT_SIZE,
    MAX_SAMPLES,
    WEIGHTS_SHAPE,
    Clue,
    Method,
    named,
)
from rtclock.scans import MAX_BEAMS, Floats, Scan, check_angles
from rtclock.storage import Arrays, FilePath, load_archive, save_archive

_SAME_ANGLE_RAD = 2e-3


def describe_geometry(angles_rad: NDArray[np.float64]) -> str:
    first, last = np.degrees(angles_rad[[0, -1]])
    return f"{angles_rad.size} beams from {first:.1f} to {last:.1f} degrees"


class Geometry:
    """A refusal reads "`made` for these beams, but ...: `remedy` for this sensor"."""

    def __init__(self, angles_rad: NDArray[np.float64], made: str, remedy: str) -> None:
        self._angles_rad, self._angle_bytes = angles_rad, angles_rad.tobytes()
        self._made, self._remedy = f"{made} for {describe_geometry(angles_rad)}", remedy

    def check(self, angles_rad: ArrayLike) -> None:
        angles = np.asarray(angles_rad, np.float64)
        if angles.ndim == 1 and angles.tobytes() == self._angle_bytes:  # Quick, for every scan.
            return
        if check_angles(angles).shape == self._angles_rad.shape:
            apart_rad = np.abs((angles - self._angles_rad + np.pi) % (2 * np.pi) - np.pi)
            if apart_rad.max() <= _SAME_ANGLE_RAD:
                return
        raise InputError(
            f"{self._made}, but these scans have {describe_geometry(angles)}: "
            f"{self._remedy} for this sensor."
        )

    def ranges_of(self, scan: ArrayLike | Scan) -> NDArray[np.float32]:
        """A copy of one scan's ranges, as kernels take them."""
        if isinstance(scan, Scan):
            self.check(scan.angles_rad)
            scan = scan.ranges_m
        try:
            ranges_m = np.array(scan, np.float32, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"A scan must be an array of ranges in metres: {error}") from None
        if ranges_m.shape != self._angles_rad.shape:
            raise InputError(
                f"{self._made}, but this scan has the shape {ranges_m.shape}: "
                "give one of that sensor's scans."
            )
        return ranges_m


MAX_INTERVAL_S = 600.0
_MAX_TAUS = 4096
_TINY, _HUGE = 1e-9, 1e12
_Seconds = Annotated[float, Meta(ge=_TINY, le=MAX_INTERVAL_S)]


class OUChannels(msgspec.Struct, frozen=True):
    """How ranges become the OU process's channels, and that process's lambda and sigma."""

    decay_per_s: Annotated[float, Meta(ge=_TINY**2, le=_HUGE)]
    noise: Annotated[float, Meta(ge=0, le=MAX_NOISE)]
    step: Annotated[int, Meta(ge=1, le=MAX_BEAMS)]
    squash_m: Annotated[float, Meta(ge=0, le=FARTHEST_M)]


class Search(msgspec.Struct, frozen=True):
    """How far the scan matcher looks between two samples."""

    reach_m: Annotated[float, Meta(ge=_TINY, le=_HUGE)]
    turn_rad: Annotated[float, Meta(ge=_TINY, le=np.pi)]


class Clues(msgspec.Struct, frozen=True):
    """How the default method turns what it saw into a likelihood: see timer/clues.py."""

    gait: list[float]
    weights: list[list[list[float]]]  # By clue, then centre, log spread and skew, then feature.
    ceilings: list[float]  # By clue: scans that are unrelated give a SIZE above this.
    ou_only: bool = False  # Whether scan matching is of no use on these scans.
    # An OU likelihood that peaks below this saw only noise.
    quiet_ou_peak: Annotated[float, Meta(ge=-_HUGE, le=_HUGE)] = 0.0
    least_spread: Annotated[float, Meta(ge=1e-3, le=_HUGE)] = 0.0


class Settings(msgspec.Struct, frozen=True):
    method: Method
    max_interval_s: _Seconds
    samples: Annotated[int, Meta(ge=2, le=MAX_SAMPLES)]
    farthest_m: Annotated[float, Meta(gt=0, le=FARTHEST_M)]  # From here on is no return.
    ou: OUChannels
    search: Search | None = None
    clues: Clues | None = msgspec.field(default=None, name="cues")  # As saved models spell it.
    scan_period_s: _Seconds = 0.1  # Where a felt clock starts from. Older files do not say.


def _check_contents(settings: Settings, arrays: Arrays) -> None:
    """Raises a ValueError that names the first fault that the types' bounds cannot catch."""
    beams, taus_s = arrays["beams"], arrays["taus_s"]
    _require("angles_rad", arrays["angles_rad"].dtype == np.float64)
    _require("beams", beams.dtype.kind == "i" and beams.ndim == 1 and beams.size > 0)
    _require("beams", 0 <= beams.min() <= beams.max() < check_angles(arrays["angles_rad"]).size)
    _require("beams", np.unique(beams).size == beams.size)
    channels = beams[:: settings.ou.step].size
    sizes = {"nearest_m": beams.size, "ou_means": channels, "ou_scales": channels}
    for name, size in (sizes | {"taus_s": taus_s.size, "prior": taus_s.size}).items():
        values = arrays[name]
        _require(name, values.dtype == np.float64 and values.shape == (size,))
        _require(name, np.isfinite(values).all())
    _require("taus_s", 2 <= taus_s.size <= _MAX_TAUS and _TINY**2 <= taus_s[0] < taus_s[-1] < _HUGE)
    _require("taus_s", np.allclose(taus_s / np.geomspace(taus_s[0], taus_s[-1], taus_s.size), 1))
    _require("prior", arrays["prior"].min() >= 0 and _TINY**2 < arrays["prior"].max() < _HUGE)
    _require("nearest_m", np.abs(arrays["nearest_m"]).max() <= _HUGE)
    if settings.method == "paper":
        _require("decay_per_s", settings.ou.decay_per_s * taus_s[0] >= MIN_DECAY)
        _require("decay_per_s", settings.ou.decay_per_s * taus_s[-1] <= MAX_DECAY)
    else:
        _require("beams", beams.size <= MAX_CHANNELS)
        _require("nearest_m", arrays["nearest_m"].min() >= BLIND_M)
        _require("cues", settings.clues is not None and settings.search is not None)
    if clues := settings.clues:
        lists: dict[str, tuple[ArrayLike, tuple[int, ...]]] = {
            "gait": (clues.gait, (GAIT_SIZE,)),
            "weights": (clues.weights, WEIGHTS_SHAPE),
            "ceilings": (clues.ceilings, (Clue.NONE,)),
        }
        for name, (given, shape) in lists.items():
            _require(name, np.shape(given) == shape and (np.abs(given) <= _HUGE).all())
        for name in "speed_m_s", "good_quality", "still_m":
            check_number(name, float(named(clues.gait, GAIT)[name]), _TINY)


def _require(name: str, sound: bool | np.bool_) -> None:
    if not sound:
        raise ValueError(f"`{name}` does not fit")


_KIND, _VERSION = "time model", 1


@dataclass(frozen=True, eq=False, repr=False)
class TimeModel:
    """How fast one robot's scans change, for an `IntervalTimer` or a `FeltClock`.

    `calibrate` and `load_model` make one. It never changes, and refuses another sensor's beams.
    """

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

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(self.angles_rad, "The model was calibrated", "calibrate a model")

    def check_geometry(self, angles_rad: ArrayLike) -> None:
        """Refuse scans whose beams are not those of the calibration."""
        self.geometry.check(angles_rad)

    def to_archive(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return msgspec.to_builtins(self.settings), {name: getattr(self, name) for name in _ARRAYS}

    @classmethod
    def from_archive(cls, settings: Mapping[str, Any], arrays: Arrays) -> "TimeModel":
        try:
            model = cls(msgspec.convert(settings, Settings), *(arrays[name] for name in _ARRAYS))
            _check_contents(model.settings, arrays)
        except (msgspec.ValidationError, KeyError, ValueError, TypeError, OverflowError) as error:
            raise InputError(f"The time model is damaged ({error}): calibrate again.") from error
        return model

    def save(self, path: FilePath) -> None:
        """Write an `.npz` file with a versioned header and no pickle."""
        save_archive(path, _KIND, _VERSION, *self.to_archive())


_ARRAYS = [field.name for field in dataclasses.fields(TimeModel)[1:]]


def load_model(path: FilePath) -> TimeModel:
    """Read a model that `TimeModel.save` or `rtclock calibrate` wrote."""
    try:
        return TimeModel.from_archive(*load_archive(path, _KIND))
    except FileNotFoundError:
        raise InputError(f"There is no model at {path}: make one with rtclock calibrate.") from None


def check_model(user: str, model: object) -> TimeModel:
    if not isinstance(model, TimeModel):
        raise InputError(f"{user} needs a model from calibrate() or load_model(), not {model!r}.")
    return model
