"""A simulated robot with a spinning LIDAR, in rooms with furniture and people."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.errors import InputError, check_integer, check_number
from rtclock.feed import ScanFeed
from rtclock.primitives.block import Block
from rtclock.primitives.random import random_state
from rtclock.scans import MAX_BEAMS, Floats, Recording, Spin, check_angles, full_circle
from rtclock.simulation import driving
from rtclock.simulation.driving import AWAY, RAY_ROWS, REACH
from rtclock.simulation.floor_plan import random_walls, standing_places
from rtclock.simulation.sensor import SIMULATOR, cast_exactly, simulate

ROBOT_RADIUS_M = 0.18
PERSON_RADIUS_M = 0.2
_WALKING_M_S = (0.5, 1.1)
_MAX_WALLS = 10_000
_MAX_RANGES = 2**29  # 2 GiB: 41 hours at the default settings.
_MOTION_STREAM, _SENSOR_STREAM, _DOOR_STREAM = 101, 102, 103
_NO_TURNS = np.empty((0, 0), np.float32)


class Pose(NamedTuple):
    x_m: float
    y_m: float
    heading_rad: float


class Door(NamedTuple):
    """A wall that is away for the first `open_s` of every cycle.

    Each cycle lasts `period_s`, give or take up to `jitter_s`, so with jitter the phase wanders.
    """

    x0_m: float
    y0_m: float
    x1_m: float
    y1_m: float
    period_s: float
    open_s: float
    jitter_s: float = 0.0


def _table(name: str, rows: ArrayLike, fields: tuple[str, ...]) -> Floats:
    message = f"{name} must be up to {_MAX_WALLS:,} rows of finite ({', '.join(fields)})."
    try:
        table = np.array(rows, np.float64, ndmin=2)
    except (TypeError, ValueError):
        raise InputError(message) from None
    if table.size == 0:
        return np.empty((0, len(fields)))
    if table.shape[1:] != (len(fields),) or len(table) > _MAX_WALLS or not np.isfinite(table).all():
        raise InputError(message)
    return table


def _walls_and_doors(walls: ArrayLike, doors: Any) -> tuple[Floats, Floats]:
    with suppress(TypeError):  # What is not rows of a door's fields is left for `_table` to judge.
        doors = [Door(*door) for door in ([doors] if np.isscalar(next(iter(doors), ())) else doors)]
    fixed, moving = _table("walls", walls, Door._fields[:4]), _table("doors", doors, Door._fields)
    if not len(fixed):
        raise InputError("walls must hold at least one wall; leave it out for random rooms.")
    period_s, open_s, jitter_s = moving[:, 4:].T
    if not ((open_s > 0) & (open_s <= period_s)).all():
        raise InputError("A door's open_s must be above 0 and at most its period_s.")
    if not ((jitter_s >= 0) & (jitter_s <= period_s - open_s)).all():
        raise InputError("A door's jitter_s must be from 0 to its period_s less its open_s.")
    table = np.pad(np.vstack([fixed, moving[:, :4]]), ((0, 0), (0, 1)))
    table[len(fixed) :, AWAY] = 1
    if (table[:, :2] == table[:, 2:4]).all(axis=1).any():
        raise InputError("A wall or door has no length: its two ends must differ.")
    return table, np.pad(moving[:, 4:], ((0, 0), (0, 2)))


def _bodies(
    walls: Floats, start: Floats, people: int, cruise_m_s: float, rng: np.random.Generator
) -> Floats:
    bodies = np.zeros((1 + people, driving.BODY_COLUMNS))
    poses = bodies[:, driving.X : driving.HEADING + 1]
    poses[:, :2] = standing_places(walls, start[:, :2], len(bodies), rng)
    poses[:, 2] = rng.uniform(-math.pi, math.pi, len(bodies))
    poses[: len(start)] = start
    bodies[:, driving.WAS_X : driving.WAS_HEADING + 1] = poses
    bodies[:, driving.RADIUS] = [ROBOT_RADIUS_M] + [PERSON_RADIUS_M] * people
    bodies[:, driving.CRUISE] = [cruise_m_s, *rng.uniform(*_WALKING_M_S, people)]
    return bodies


class SimulatedRobot:
    """A spinning LIDAR that drives itself through random rooms, until `drive` takes over.

    The seed fixes the building, the paths and the noise. `walls` replaces the rooms with rows of
    (x0, y0, x1, y1), `doors` are rows like a `Door`, and `start` is (x, y, heading). `speed` scales
    the whole world against the sensor's clock. `robot_speed_m_s` is the robot's own cruising speed:
    0 gives a still sensor, and with `people=0` a still scene. People are discs 0.4 m across that
    walk at 0.5 to 1.1 m/s, and the robot is one of 0.36 m, with no inertia. There may be 50 people
    and 10,000 walls. The world advances in steps of 25 ms whatever the scan rate, so `speed=2` is
    the same path in half the time. `copy.deepcopy` gives an independent robot.

    Noise has a deviation of `noise_m * (1 + range / 5 m)`, and `dropout` is the chance that a beam
    has no return. A `field_of_view_rad` short of a circle is centred on the front. `clockwise` is
    the way that the head turns; the scans' angles rise either way. There is no wheel slip, glass,
    mirror or mixed pixel, so real scans are harder.
    """

    def __init__(
        self,
        seed: int = 0,
        beams: int = 360,
        scan_hz: float = 10.0,
        speed: float = 1.0,
        *,
        robot_speed_m_s: float = 0.5,
        people: int = 6,
        noise_m: float = 0.01,
        dropout: float = 0.02,
        max_range_m: float = 12.0,
        field_of_view_rad: float = math.tau,
        clockwise: bool = False,
        walls: ArrayLike | None = None,
        doors: ArrayLike = (),
        start: ArrayLike | None = None,
    ) -> None:
        self._settings: dict[str, Any] = {k: v for k, v in locals().items() if k != "self"}
        self.seed = check_integer("seed", seed)
        self.scan_hz = check_number("scan_hz", scan_hz, 0.1, 1000)
        check_integer("beams", beams, 1, MAX_BEAMS)
        check_integer("people", people, 0, 50)
        check_number("robot_speed_m_s", robot_speed_m_s, 0, 10)
        view_rad = check_number("field_of_view_rad", field_of_view_rad, 0, math.tau, above=True)
        sector_rad = np.linspace(-view_rad / 2, view_rad / 2, beams)
        self.angles_rad: Floats = full_circle(beams) if view_rad == math.tau else sector_rad
        measured_rad = self.angles_rad[:: -1 if clockwise else 1].copy()
        self.spin = Spin(float(measured_rad[0]), bool(clockwise))

        rng = np.random.default_rng(seed)
        table, cycles = _walls_and_doors(random_walls(rng) if walls is None else walls, doors)
        pose = _table("start", () if start is None else start, Pose._fields)[:1]
        self.block = Block(
            SIMULATOR,
            scan_hz=scan_hz,
            sweep=view_rad / math.tau,
            max_range_m=check_number("max_range_m", max_range_m, 0, above=True),
            noise_m=check_number("noise_m", noise_m, 0),
            dropout=check_number("dropout", dropout, 0, 1),
            angles_rad=measured_rad,
            clockwise=self.spin.clockwise,
            speed_m_s=math.nan,
            turn_m=beams,
            rays=(RAY_ROWS, beams),
            share=1.0,
            walls=table,
            doors=cycles,
            bodies=_bodies(table, pose, people, robot_speed_m_s, rng),
            motion_random=random_state(seed, _MOTION_STREAM),
            sensor_random=random_state(seed, _SENSOR_STREAM),
            door_random=random_state(seed, _DOOR_STREAM),
        )
        self.speed = speed

    def twin(self, seed: int) -> "SimulatedRobot":
        """A new robot on autopilot, with these settings and another seed."""
        return SimulatedRobot(**{**self._settings, "seed": seed})

    @property
    def speed(self) -> float:
        """The world's pace against the sensor's clock. It may be set at any time."""
        return self.block["speed"]

    @speed.setter
    def speed(self, speed: float) -> None:
        self.block["speed"] = self._settings["speed"] = check_number("speed", speed, 0, 100)

    @property
    def time_s(self) -> float:
        """By the sensor's clock, which `speed` does not change."""
        return (self.block["scans"] + self.block["phase"]) / self.scan_hz

    @property
    def pose(self) -> Pose:
        """The robot's true (x_m, y_m, heading_rad) among the walls."""
        x_m, y_m, heading_rad, _ = self._poses()[0].tolist()
        return Pose(x_m, y_m, math.remainder(heading_rad, math.tau))

    @property
    def distance_m(self) -> float:
        """The length of the robot's path so far."""
        return float(self._poses()[0, driving.PATH])

    @property
    def collisions(self) -> int:
        """How often the robot, while steered, has driven into a wall, a door or a person."""
        return int(self.block["bodies"][0, driving.COLLISIONS])

    @property
    def doors_open(self) -> tuple[bool, ...]:
        """For each of `doors`, whether it is open now."""
        walls = self.block["walls"]
        return tuple(map(bool, walls[len(walls) - len(self.block["doors"]) :, AWAY]))

    @property
    def people(self) -> Floats:
        """Where each is: rows of (x, y)."""
        return self._poses()[1:, :2]

    @property
    def walls(self) -> Floats:
        """Rows of (x0, y0, x1, y1), furniture and doors included."""
        return self.block["walls"][:, :4].copy()

    def scan(self) -> NDArray[np.float32]:
        """The ranges of the next turn, or of the one that `advance` left under way."""
        return self._turns(1)[0]

    def record(self, duration_s: float) -> Recording:
        """The next `duration_s` of scans, at once. Each is stamped with the time of its end."""
        count = round(check_number("duration_s", duration_s, 0, self._longest_s) * self.scan_hz)
        times_s = (self.block["scans"] + 1 + np.arange(count)) / self.scan_hz
        return Recording(times_s, self._turns(count), self.angles_rad, spin=self.spin)

    def advance(
        self, duration_s: float, feed: ScanFeed | None = None, end_ns: int | None = None
    ) -> int:
        """Let any time pass, even part of a turn. Returns how many turns that completed.

        `feed` gets those turns, and its sectors get every beam measured. They are stamped by the
        sensor's clock, or so that this call ends at `end_ns`.
        """
        duration_s = check_number("duration_s", duration_s, 0, self._longest_s)
        if end_ns is None:
            end_ns = round((self.time_s + duration_s) * 1e9)
        if feed is not None and feed.angles_rad.size != self.angles_rad.size:
            raise InputError("The feed has other beams: make it as ScanFeed(robot.angles_rad).")
        rings = (ring.block.address if ring else 0 for ring in (feed, feed and feed.sectors))
        return simulate(self.block.bytes, _NO_TURNS, duration_s, end_ns, *rings)

    def cast(self, angles_rad: ArrayLike) -> NDArray[np.float32]:
        """Exact ranges from the present pose. Nothing moves."""
        angles = check_angles(angles_rad).copy()
        rays = np.full((RAY_ROWS, angles.size), self.block["share"])
        cast_exactly(self.block.bytes, angles, rays)
        in_range = rays[REACH] <= self.block["max_range_m"]
        return np.where(in_range, rays[REACH], np.inf).astype(np.float32)

    def drive(self, speed_m_s: float, turn_rad_s: float) -> None:
        """Hold this speed and counter-clockwise turn rate. Walls and people stop the robot."""
        self.block["speed_m_s"], self.block["turn_rad_s"] = (
            check_number("speed_m_s", speed_m_s, -10, 10),
            check_number("turn_rad_s", turn_rad_s, -20, 20),
        )

    @property
    def _longest_s(self) -> float:
        return _MAX_RANGES / self.angles_rad.size / self.scan_hz

    def _poses(self) -> Floats:
        """Rows of (x, y, heading, path)."""
        bodies = self.block["bodies"].copy()
        now, was = bodies[:, : driving.WAS_X], bodies[:, driving.WAS_X : driving.WAS_PATH + 1]
        return now + (was - now) * (1 - self.block["share"])

    def _turns(self, count: int) -> NDArray[np.float32]:
        ranges_m = np.empty((count, self.angles_rad.size), np.float32)
        simulate(self.block.bytes, ranges_m, 0.0, 0, 0, 0)
        return ranges_m


_OPEN_SHARE = 0.4
_TWO_ROOMS = [
    *[(0, 0, 6, 0), (6, 0, 6, 3), (6, 3, 0, 3), (0, 3, 0, 0)],
    *[(3, 0, 3, 1), (3, 2, 3, 3), (0, 2.4, 0.7, 2.4), (0.7, 2.4, 0.7, 3)],
]


def door_scene(period_s: float | None) -> dict[str, Any]:
    """Settings for a robot at rest 2 m before a door 1 m wide; or, for None, random rooms."""
    if period_s is None:
        return {}
    period_s = check_number("The door's period", period_s, 1, 86_400)
    doors = [Door(3, 1, 3, 2, period_s, _OPEN_SHARE * period_s)]
    still = {"start": (1, 1.5, 0), "people": 0, "robot_speed_m_s": 0}
    return {"walls": _TWO_ROOMS, "doors": doors, **still}
