"""The way through a building's doors that arrives soonest."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from rtclock.building.door_map import DoorMap, Point
from rtclock.building.search import GRAPH, find_way
from rtclock.errors import InputError, RtclockError, check_number
from rtclock.models.schedule.kernel import schedule_serve
from rtclock.models.schedule.state import DAY_S, MAX_TIME_S
from rtclock.primitives.block import Block
from rtclock.primitives.jit import entry_point
from rtclock.storage import FilePath

Name = Any  # A waypoint's: text, or a number as in Nav2.
Edge = tuple[Name, Name] | tuple[Name, Name, float]

_MOST_EDGES, _MOST_FILE_BYTES = 1_000_000, 2**28
_FARTHEST_M = 1e8
_JAMB_M = 0.15  # An edge that misses a door by less would meet its frame, so it means the door.
_SAME_S = 1.0  # Arrivals this close are equally good.
_RELUCTANCE = 3.0  # From 0 to 3 deliveries take as long, and at 3 it seldom turns back.
_RESOLUTION_S = 0.1
_LATE_S = 60.0  # A journey is over if nobody has asked about it this long after it was due to end.


class NoWayError(RtclockError):
    """No edges lead to the goal, or its doors are not expected to open in time."""


class Route(NamedTuple):
    """Waypoints from start to goal, when it expects to reach each, and the wait at each door."""

    waypoints: list[Name]
    times_s: list[float]
    waits_s: dict[str, float]

    @property
    def arrival_s(self) -> float:
        """When it expects to reach the goal."""
        return self.times_s[-1]


class _Journey(NamedTuple):
    route: Route  # The latest answer.
    given_up: dict[str, float]  # For each door that it turned from, the seconds driven since.


class Routes:
    """Plans on a graph by the forecasts of `doors`, and follows that map as it changes.

    `waypoints` gives each name its (x, y) on the doors' map. `edges` are pairs of names, and are
    straight and two-way; those in `one_way` lead only from the first to the second. An edge takes
    its length at `speed_m_s`, the robot's mean speed, unless a third item gives its seconds.

    An edge has the doors that it crosses, or misses by under 15 cm. `Routes` knows no walls, so
    draw each edge through its doorway. There may be a million edges. It remembers the way that it
    last gave, so each robot needs its own.
    """

    def __init__(
        self,
        doors: DoorMap,
        waypoints: Mapping[Name, ArrayLike],
        edges: Iterable[Edge] = (),
        *,
        one_way: Iterable[Edge] = (),
        speed_m_s: float = 0.5,
    ) -> None:
        if not isinstance(doors, DoorMap):
            raise InputError(f"Routes needs an rtclock.DoorMap first, not {doors!r:.60}.")
        if not (isinstance(waypoints, Mapping) and waypoints):
            raise InputError('waypoints must give names to points, as in {"dock": (0, 2)}.')
        self.doors, self.speed_m_s = doors, check_number("speed_m_s", speed_m_s, 1e-3, 1e3)
        self._places = {name: _point(f"The waypoint {name!r}", p) for name, p in waypoints.items()}
        self._names = list(self._places)
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._points = np.array(list(self._places.values()))
        self._drives_s: dict[tuple[Name, Name], float] = {}
        for both_ways, group in (True, edges), (False, one_way):
            for edge in group:
                self._add_edge(edge, both_ways)
        self._journeys: dict[Name, _Journey] = {}  # by goal
        self._schedules: list[tuple[Any, Any]] = []  # Held, as the graph has their addresses.
        self._revision = -1

    @classmethod
    def from_nav2(cls, doors: DoorMap, path: FilePath, *, speed_m_s: float = 0.5) -> "Routes":
        """Read a Nav2 Route Server's GeoJSON graph. Waypoints are named by their numeric ids.

        As in Nav2, each edge is one-way. Its `abs_time_taken`, `abs_speed_limit` and `speed_limit`
        set its time. Costs, penalties and operations are ignored.
        """
        speed_m_s = check_number("speed_m_s", speed_m_s, 1e-3, 1e3)
        try:
            waypoints, edges = _read_nav2(Path(path), speed_m_s)
            return cls(doors, waypoints, one_way=edges, speed_m_s=speed_m_s)
        except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"Cannot use {path} as a Nav2 route graph: {error}") from error

    def _add_edge(self, edge: Any, both_ways: bool) -> None:
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) not in (2, 3):
            raise InputError(f'An edge is two names, as in ("dock", "hall"), not {edge!r:.60}.')
        a, b = (self._names[self._number(name)] for name in edge[:2])
        drive_s = math.dist(self._places[a], self._places[b]) / self.speed_m_s
        if len(edge) == 3:
            drive_s = check_number(f"The seconds from {a!r} to {b!r}", edge[2], 1e-6, 1e9)
        for pair in [(a, b), (b, a)] if both_ways else [(a, b)]:
            self._drives_s[pair] = min(drive_s, self._drives_s.get(pair, math.inf))
        if len(self._drives_s) > 2 * _MOST_EDGES:
            raise InputError(f"A graph may have at most {_MOST_EDGES:,} two-way edges.")

    def _number(self, name: Name) -> int:
        try:
            return self._numbers[name]
        except (KeyError, TypeError):
            known = {repr(each) for each in self._names}
            close = ", ".join(get_close_matches(f"{name!r:.60}", known, cutoff=0))
            raise InputError(
                f"There is no waypoint {name!r:.60}. The most alike: {close}."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_revision": -1}  # A copy must not keep the schedules' addresses.

    @property
    def waypoints(self) -> Mapping[Name, Point]:
        """Each one's (x, y), by name."""
        return MappingProxyType(self._places)

    def nearest(self, point: ArrayLike) -> Name:
        """The waypoint nearest to (x, y), of those with no door in between. It knows no walls."""
        here = np.array(_point("The point", point))
        distances_m = np.hypot(*(self._points - here).T)
        for door in self.doors.values():
            distances_m[_crossings(door.ends, here, self._points)[0]] += _FARTHEST_M
        return self._names[int(distances_m.argmin())]

    def doors_on(self, start: Name, end: Name) -> list[str]:
        """The doors on one edge, in the order that they are met."""
        return list(self.along([start, end], 0.0).waits_s)

    def _follow_doors(self) -> None:
        """If the doors have changed, split each edge at those that it crosses."""
        if self._revision == self.doors.revision and all(
            door.schedule is schedule for door, schedule in self._schedules
        ):
            return
        revision, doors, pairs = self.doors.revision, dict(self.doors), list(self._drives_s)
        ends = np.array([[self._numbers[name] for name in pair] for pair in pairs], int)
        starts, stops = self._points[ends.reshape(-1, 2).T]
        crossed: dict[tuple[Name, Name], list[tuple[float, str]]] = {}
        for name, door in doors.items():
            for edge, share in zip(*_crossings(door.ends, starts, stops), strict=True):
                crossed.setdefault(pairs[edge], []).append((float(share), name))
        points, gates, legs = list(self._points), [], []
        for edge, (pair, drive_s) in enumerate(self._drives_s.items()):
            (node, last), done = ends[edge].tolist(), 0.0
            crossed.get(pair, []).sort()
            for share, name in crossed.get(pair, ()):
                legs.append((node, len(points), (share - done) * drive_s))
                node, done = len(points), share
                points.append(starts[edge] + share * (stops[edge] - starts[edge]))
                gates.append(name)
            legs.append((node, last, (1 - done) * drive_s))
        sources, targets, drives_s = np.array(sorted(legs)).reshape(-1, 3).T
        speeds = np.hypot(*(stops - starts).T) / np.maximum(list(self._drives_s.values()), 1e-9)
        addresses = [doors[name].schedule.block.address for name in gates]
        self._graph = Block(
            GRAPH,
            serve=entry_point(schedule_serve) if gates else 0,
            fastest_m_s=speeds.max(initial=self.speed_m_s),
            points=np.array(points),
            schedules=np.array([0] * len(self._names) + addresses),
            first_edges=np.searchsorted(sources, np.arange(len(points) + 1)),
            targets=np.append(targets, 0).astype(np.int64),  # A block has no empty arrays.
            drives_s=np.append(drives_s, 0),
            **dict.fromkeys(("reached_s", "waits_s", "sources", "done"), len(points)),
            **dict.fromkeys(("keys_s", "nodes"), len(legs) + 1),
        )
        self._schedules = [(door, door.schedule) for door in doors.values()]
        self._crossed, self._gates, self._revision = crossed, gates, revision

    def along(self, waypoints: Sequence[Name], time_s: float) -> Route:
        """What to expect of a given way, for a robot that leaves at `time_s`."""
        self._follow_doors()
        names = [self._names[self._number(name)] for name in waypoints]
        route = Route(names, [_check_time(time_s)], {})
        for pair in pairwise(names):
            if pair not in self._drives_s:
                raise InputError("No edge leads from {!r} to {!r}.".format(*pair))
            left_s, drive_s = route.times_s[-1], self._drives_s[pair]
            for share, name in self._crossed.get(pair, ()):
                wait_s = float(self.doors[name].schedule.expected_wait(left_s + share * drive_s))
                route.waits_s[name], left_s = route.waits_s.get(name, 0) + wait_s, left_s + wait_s
            route.times_s.append(left_s + drive_s)
        return route

    def _soonest(self, start: Name, goal: Name, time_s: float) -> Route:
        self._follow_doors()
        names, gates, route = self._names, self._gates, Route([], [], {})
        way = np.empty((len(names) + len(gates), 3))
        count = find_way(self._graph.bytes, self._number(start), self._number(goal), time_s, way)
        if not count:
            raise NoWayError(f"No edges lead from {start!r} to {goal!r}.")
        for node, reached_s, wait_s in way[count - 1 :: -1].tolist():
            if node < len(names):
                route.waypoints.append(names[int(node)])
                route.times_s.append(reached_s)
            else:
                door = gates[int(node) - len(names)]
                route.waits_s[door] = route.waits_s.get(door, 0) + wait_s
        return route

    def best(
        self, start: Name, goal: Name, time_s: float, *, within_s: float = DAY_S, keep: bool = True
    ) -> Route:
        """The way expected to arrive soonest, for a robot that leaves at `time_s`.

        Ask again at each waypoint, and while waiting. It keeps to the way that it last gave to this
        goal unless another saves a second, and goes back to a door that it gave up only to save
        three times what it has driven since. `keep=False` asks "what if", and is not remembered.
        Raises NoWayError if there is no way, or none that is expected to take `within_s` or less.
        """
        within_s = math.inf if within_s == math.inf else check_number("within_s", within_s, 0)
        route = self._soonest(start, goal, time_s := _check_time(time_s))
        if route.arrival_s - time_s > within_s:
            why = f"the soonest takes {route.arrival_s - time_s:,.0f} s"
            if route.waits_s:
                door = max(route.waits_s, key=route.waits_s.__getitem__)
                why += f", with a wait of {route.waits_s[door]:,.0f} s at the door {door!r}"
            raise NoWayError(f"No way from {start!r} to {goal!r} within {within_s:,g} s: {why}.")
        return self._keep_or_change(route, time_s + within_s) if keep else route

    def _keep_or_change(self, route: Route, deadline_s: float) -> Route:
        (start, *_), goal, time_s = route.waypoints, route.waypoints[-1], route.times_s[0]
        last, given_up = self._journeys.get(goal, (None, {}))
        under_way = last and last.times_s[0] <= time_s < last.arrival_s + _LATE_S
        if last and under_way and start in last.waypoints:
            at = last.waypoints.index(start)
            driven_s = sum(self._drives_s[pair] for pair in pairwise(last.waypoints[: at + 1]))
            given_up = {door: since_s + driven_s for door, since_s in given_up.items()}
            if route.waypoints != last.waypoints[at:]:
                kept = self.along(last.waypoints[at:], time_s)
                back_s = [given_up.get(door, 0) for door in route.waits_s.keys() - kept.waits_s]
                worth_s = _SAME_S + _RELUCTANCE * max(back_s, default=0)
                if kept.arrival_s <= min(route.arrival_s + worth_s, deadline_s):
                    route = kept
                given_up = dict.fromkeys(kept.waits_s.keys() - route.waits_s, 0.0) | given_up
        else:
            given_up = {}
        own = Route(route.waypoints[:], route.times_s[:], {})  # The caller may use up its lists.
        self._journeys[goal] = _Journey(own, given_up)
        return route

    def latest_departure(
        self, start: Name, goal: Name, time_s: float, *, arrive_by_s: float | None = None
    ) -> float:
        """The latest time to leave that arrives as soon as leaving at `time_s`, within a second.

        With `arrive_by_s`, it is the latest that is expected to arrive by then, and NoWayError
        says that it is already too late. Both go by expected times, so leave a margin.
        """
        if arrive_by_s is None:
            spare_s, by_s = _SAME_S, self.best(start, goal, time_s, keep=False).arrival_s + _SAME_S
        else:
            spare_s, by_s = 0.0, check_number("arrive_by_s", arrive_by_s, _check_time(time_s))
            self.best(start, goal, time_s, within_s=_check_time(by_s) - time_s, keep=False)
        early_s, late_s = float(time_s), by_s
        while late_s - early_s > _RESOLUTION_S:
            middle_s = (early_s + late_s) / 2
            if self._soonest(start, goal, middle_s).arrival_s <= by_s:
                early_s = middle_s
            else:
                late_s = middle_s
        return max(early_s - spare_s, float(time_s))


def _check_time(time_s: float) -> float:
    return check_number("time_s", time_s, -MAX_TIME_S / 2, MAX_TIME_S / 2)


def _point(what: str, point: Any) -> Point:
    try:
        x_m, y_m = (check_number("", each, -_FARTHEST_M, _FARTHEST_M) for each in point)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be (x, y) in metres, not {point!r:.60}.") from None
    return x_m, y_m


def _crossings(
    ends: tuple[Point, Point], starts: NDArray[np.float64], stops: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Which straight lines pass through a door, and at what share of their length.

    A point in the doorway counts as on one side, so a way through it meets the door just once.
    """
    (x0, y0), (x1, y1), width_m = *ends, math.dist(*ends)
    axes = np.array([[x1 - x0, y0 - y1], [y1 - y0, x1 - x0]]) / width_m  # along, and across
    a, b = np.broadcast_arrays((starts - (x0, y0)) @ axes, (stops - (x0, y0)) @ axes)
    lines = np.flatnonzero((a[:, 1] > 1e-6) != (b[:, 1] > 1e-6))
    a, b = a[lines], b[lines]
    shares = np.clip(a[:, 1] / (a[:, 1] - b[:, 1]), 0, 1)
    through = abs(a[:, 0] + shares * (b[:, 0] - a[:, 0]) - width_m / 2) <= width_m / 2 + _JAMB_M
    return lines[through], shares[through]


class _Limits(msgspec.Struct):
    abs_time_taken: float | None = None
    abs_speed_limit: float | None = None
    speed_limit: float | None = None  # Nav2 has given it both as a share and as a percentage.


class _Properties(msgspec.Struct):
    id: int | None = None
    startid: int | None = None
    endid: int | None = None
    frame: str | None = None
    metadata: _Limits | None = None


class _Feature(msgspec.Struct):
    properties: _Properties
    geometry: dict[str, Any]


class _Collection(msgspec.Struct):
    features: list[_Feature]


def _read_nav2(path: Path, speed_m_s: float) -> tuple[dict[Name, Point], list[Edge]]:
    """As in Nav2, an edge is one-way, and straight between its nodes whatever its geometry."""
    with path.open("rb") as file:
        text = file.read(_MOST_FILE_BYTES + 1)
    if len(text) > _MOST_FILE_BYTES:
        raise InputError(f"it is over {_MOST_FILE_BYTES >> 20} MB.")
    waypoints: dict[Name, Point] = {}
    lines, frames = [], set()
    for feature in msgspec.convert(json.loads(text), _Collection, strict=False).features:
        kind, p = feature.geometry.get("type"), feature.properties
        if kind == "Point":
            if p.id is None or p.id in waypoints:
                raise InputError(f"each point needs an id of its own, but one has {p.id}.")
            point = feature.geometry.get("coordinates")
            waypoints[p.id] = _point(f"point {p.id}", point[:2] if type(point) is list else point)
            frames.add(p.frame or "map")
        elif kind in ("LineString", "MultiLineString"):
            lines.append(p)
    if not (waypoints and lines):
        raise InputError(f"it has {len(waypoints)} points and {len(lines)} lines, and needs both.")
    if len(frames) > 1:
        raise InputError(f"its points must be in one frame, not {sorted(frames)}.")
    edges: list[Edge] = []
    for p in lines:
        if p.startid not in waypoints or p.endid not in waypoints:
            raise InputError(f"edge {p.id} must join two points, not {p.startid} and {p.endid}.")
        limits = p.metadata or _Limits()
        share = limits.speed_limit or 1
        top_m_s = speed_m_s * (share / 100 if share > 1 else share)
        top_m_s = min(top_m_s, limits.abs_speed_limit or math.inf, speed_m_s)
        drive_s = math.dist(waypoints[p.startid], waypoints[p.endid]) / top_m_s
        edges.append((p.startid, p.endid, limits.abs_time_taken or drive_s or 1e-6))
    return waypoints, edges
