"""A stretch of a robot's life, as a few numbers that print well, and strategies that draw them."""

import math
from typing import Any

import msgspec
import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from rtclock.engine.parts.sight import STRAY_RAD
from rtclock.errors import InputError
from rtclock.perception.recall import DARK_RAD

AHEAD_DEG = 44  # Further to the side, what is in the lane is beside the robot and not before it.
SECTORS = 12  # in a turn
MISHAPS = ("dropouts", "front sector lost", "odd sectors lost", "no sectors", "no packets")
EVENTS = ("tone", "reward", "cue on", "cue off")
NO_RANGES = (math.inf, math.nan, 0.0, -math.inf)
NOISE = 0.001  # of a range. Scans that never change would be taken for a frozen sensor's.
_DROPOUT_SHARE = 0.2


def beam_angles_rad(beams: int) -> NDArray[np.float64]:
    return np.linspace(0, math.tau, beams, endpoint=False)


def _arc(beams: int, bearing_deg: float, width_deg: float, least: int = 1) -> NDArray[np.int64]:
    count = min(max(round(width_deg * beams / 360), least), beams)
    middle = round(bearing_deg * beams / 360)
    return (middle - count // 2 + np.arange(count)) % beams


class _Printable(msgspec.Struct, frozen=True):
    def __repr__(self) -> str:
        fields = [(f.name, getattr(self, f.name), f.default) for f in msgspec.structs.fields(self)]
        said = (f"{name}={value!r}" for name, value, usual in fields if value != usual)
        return f"{type(self).__name__}({', '.join(said)})"


class Obstacle(_Printable, frozen=True):
    """An arc, at least a beam wide. Its beams give `range_m`, or else what it `reads`."""

    bearing_deg: float
    range_m: float
    width_deg: float = 0
    reads: float | None = None

    @classmethod
    def in_lane(
        cls, stop_m: float, width_m: float, bearing_deg: float, depth: float, **more: Any
    ) -> "Obstacle":
        """`depth` is a share of the way to the lane's end or side, whichever comes first."""
        bearing_rad = math.radians(bearing_deg)
        edge = max(math.cos(bearing_rad) / stop_m, abs(math.sin(bearing_rad)) / (width_m / 2))
        return cls(bearing_deg, float(f"{depth / edge:.3g}"), **more)

    def beams(self, beams: int) -> NDArray[np.int64]:
        """One without a range is widened until it can be told from dropouts, or open space."""
        least = 1
        if self.reads is not None and not self.reads < 0:
            least = 2 + int((DARK_RAD if self.reads == math.inf else STRAY_RAD) * beams / math.tau)
        return _arc(beams, self.bearing_deg, self.width_deg, least)

    def __str__(self) -> str:
        bearing_rad = math.radians(self.bearing_deg)
        side = "left" if self.bearing_deg > 0 else "right"
        text = f"an obstacle {self.range_m * math.cos(bearing_rad):.2f} m ahead"
        if self.bearing_deg:
            aside_m = self.range_m * abs(math.sin(bearing_rad))
            text += f" and {aside_m:.2f} m ({abs(self.bearing_deg):g} deg) to the {side}"
        return text if self.reads is None else f"{text}, whose beams read {self.reads}"


class Scene(_Printable, frozen=True):
    """What the sensor and the engine give a law for some turns. None is unknown."""

    turns: int = 1
    walls_m: tuple[float, float, float, float] = (3.0, 1.5, 3.0, 1.5)  # ahead, left, behind, right
    patches: tuple[tuple[float, float, float], ...] = ()  # bearing_deg, width_deg, what they read
    obstacle: Obstacle | None = None
    mishap: str | None = None  # from MISHAPS
    overrun_s: float = 0.0  # The first tick comes this late.
    velocity: tuple[float, float, float] | None = None  # forward_m_s, left_m_s, turn_rad_s
    pace: float | None = None
    zones_open: tuple[bool | None, ...] = ()  # Repeated, if there are more zones.
    forecast: tuple[float, float | None] | None = None  # probability, and seconds to an opening
    estimate_s: float | None = None  # of the trial and the intervals
    events: tuple[str, ...] = ()  # from EVENTS

    def __post_init__(self) -> None:
        if self.mishap not in (None, *MISHAPS) or not set(self.events) <= set(EVENTS):
            raise InputError(f"A scene's mishap is from {MISHAPS}, and its events from {EVENTS}.")

    def scan_m(self, angles_rad: NDArray[np.float64], turn: int = 0) -> NDArray[np.float32]:
        beams, random = angles_rad.size, np.random.default_rng(turn)
        facing = np.cos(angles_rad - np.arange(4)[:, None] * math.pi / 2)
        ranges_m = (np.array(self.walls_m)[:, None] / np.maximum(facing, 1e-12)).min(axis=0)
        ranges_m[ranges_m > 100] = math.inf
        for bearing_deg, width_deg, range_m in self.patches:
            ranges_m[_arc(beams, bearing_deg, width_deg)] = range_m
        if self.mishap == "dropouts":
            lost = random.random(beams) < _DROPOUT_SHARE
            ranges_m[lost] = random.choice([math.inf, math.nan, 0.0], lost.sum())
        if obstacle := self.obstacle:
            reads = obstacle.range_m if obstacle.reads is None else obstacle.reads
            ranges_m[obstacle.beams(beams)] = reads
        sectors = np.arange(beams) * SECTORS // beams
        if self.mishap == "front sector lost":
            ranges_m[sectors == 0] = math.nan
        elif self.mishap == "odd sectors lost":
            ranges_m[sectors % 2 == 1] = math.nan
        return (ranges_m * (1 + NOISE * (turn % 5) / 4)).astype(np.float32)


def _tenths(low: float, high: float) -> st.SearchStrategy[float]:
    """Round numbers make a failure easy to read, and meet a law's thresholds exactly."""
    return st.integers(round(10 * low), round(10 * high)).map(lambda tenths: tenths / 10)


def _seldom(strategy: st.SearchStrategy, usual: object = None) -> st.SearchStrategy:
    """Two times in three it is the usual value, so that a law is not always held up."""
    return st.integers(0, 2).flatmap(lambda draw: strategy if draw == 2 else st.just(usual))


def ranges() -> st.SearchStrategy[float]:
    """What a sensor may say of one beam, in metres: also no return, nothing, 0 and "too close"."""
    return st.one_of(_tenths(0.1, 4), st.sampled_from(NO_RANGES), st.floats(0.001, 100))


def obstacles(stop_m: float, width_m: float) -> st.SearchStrategy[Obstacle]:
    """Each is less than `stop_m` ahead, in a lane of this width. Some give no range."""
    return st.builds(
        Obstacle.in_lane,
        st.just(stop_m),
        st.just(width_m),
        bearing_deg=st.integers(-AHEAD_DEG, AHEAD_DEG),
        depth=st.sampled_from([0.97, 0.8, 0.5, 0.25, 0.05]),
        width_deg=st.sampled_from([0, 3, 10, 30, 90]),
        reads=_seldom(st.sampled_from(NO_RANGES)),
    )


def scenes(obstacle: st.SearchStrategy[Obstacle] | None = None) -> st.SearchStrategy[Scene]:
    """Some turns of the sensor in a room, perhaps with a mishap or one of these obstacles."""
    usual, wall_m = Scene(), _tenths(0.2, 8) | st.just(math.inf)
    patch = st.tuples(st.integers(-180, 180), st.sampled_from([0, 3, 10, 30, 90, 360]), ranges())
    chance, later_s = st.sampled_from([0.5, 0.0, 1.0]), _tenths(0, 12) | st.just(86_400.0)
    return st.builds(
        Scene,
        turns=st.sampled_from([1, 2, 3, 10, 15]),
        walls_m=st.just(usual.walls_m) | st.tuples(wall_m, wall_m, wall_m, wall_m),
        patches=_seldom(st.lists(patch, min_size=1, max_size=3).map(tuple), ()),
        obstacle=st.none() if obstacle is None else st.none() | obstacle,
        mishap=_seldom(st.sampled_from(MISHAPS)),
        overrun_s=_seldom(st.sampled_from([0.001, 0.02, 0.15, 5.0]), 0.0),
        velocity=st.none() | st.tuples(_tenths(-2, 2), _tenths(-1, 1), _tenths(-3, 3)),
        pace=st.none() | _tenths(0, 4),
        zones_open=st.just(()) | st.lists(st.none() | st.booleans(), max_size=3).map(tuple),
        forecast=st.none() | st.tuples(chance, st.none() | later_s),
        estimate_s=_seldom(_tenths(0, 20)),
        events=_seldom(st.lists(st.sampled_from(EVENTS), max_size=4).map(tuple), ()),
    )


def histories(stop_m: float | None = None, width_m: float = 0.3) -> st.SearchStrategy[list[Scene]]:
    """Scenes one after another. With `stop_m`, obstacles appear within that distance."""
    obstacle = None if stop_m is None else obstacles(stop_m, width_m)
    return st.lists(scenes(obstacle), min_size=1, max_size=6)


def scans(beams: int = 360) -> st.SearchStrategy[NDArray[np.float32]]:
    """Rows of ranges as a sensor gives them, counter-clockwise from the front."""
    angles_rad = beam_angles_rad(beams)
    return scenes().map(lambda scene: scene.scan_m(angles_rad))
