"""A building's doors on the localiser's map: where they are, their states and their timetables."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from typing_extensions import Self

from rtclock.building import judging, kernel
from rtclock.building.finding import same_doorway
from rtclock.building.floor import BEAMS, CELL_M, FREE, MAPPED_M, MOST_FREE, MOST_SOLID, SOLID
from rtclock.building.judging import DOOR
from rtclock.building.kernel import DOOR_MAP, update_doors
from rtclock.errors import InputError, check_integer, check_number, printable
from rtclock.models.learner import FINITE, FLAG, Bounds, Learner, SavedFields, read_knowledge
from rtclock.models.schedule.learner import Schedule
from rtclock.models.schedule.state import MAX_TIME_S
from rtclock.perception.zones import OPEN, ZoneState
from rtclock.primitives.block import Block
from rtclock.scans import Scan, check_angles
from rtclock.storage import Arrays, FilePath, bring_up_to_date, save_archive

Point = tuple[float, float]

_SPARE_ROWS = 64  # For candidates, and for doors that were removed and must not be found again.
_WIDTHS_M = (0.2, 12.0)
_SAME_DOOR_M = 0.5  # A door that is corrected by more has to bear out its timetable again.
_TELL_EVERY_S = 0.4  # A schedule takes a shorter gap as unbroken watching.
_LOOK_AHEAD_S = np.linspace(0.0, 900.0, 128)
_FIELDS = len(DOOR.names or ())
_NO_POSE = (math.nan,) * 3
_STATES = tuple(ZoneState)
_TROUBLES = {
    kernel.NO_POSE: "There is no pose.",
    kernel.DOUBTED: "The pose jumped or did not fit, and has not yet been borne out.",
    kernel.MISFIT: "The scan does not fit the walls at this pose: the localiser is lost or late.",
    kernel.REPEATED: "The same scan comes over and over: the sensor or its driver is stuck.",
    kernel.OFF_FLOOR: "The floor is full, so it finds no doors here: raise floor_m.",
}
_FULL = "The map is full, so it finds no more doors: remove some, or raise max_doors."
_log = logging.getLogger(__name__)


class NoDoorError(InputError, KeyError):
    def __str__(self) -> str:
        return printable(self.args[0])  # A KeyError would put it in quotes.


class MappedDoor:
    """One door of a `DoorMap`. Its `schedule` holds its timetable."""

    def __init__(self, row: int, fields: Any, schedule: Schedule) -> None:
        self.name, self.schedule = "", schedule
        self._row, self._fields = row, fields

    @property
    def ends(self) -> tuple[Point, Point]:
        """Each is (x, y) on the map, in metres."""
        _, x0, y0, x1, y1, *_ = self._fields.item()
        return (x0, y0), (x1, y1)

    @property
    def state(self) -> ZoneState:
        """As of the latest scan; BLOCKED if shut. It lags by half a second: never steer by it."""
        return _STATES[int(self._fields["state"])]

    @property
    def found(self) -> bool:
        """False if it was typed in, or has been corrected."""
        return bool(self._fields["kind"] == judging.FOUND)

    def __repr__(self) -> str:
        (x0, y0), (x1, y1) = self.ends
        return f"<{self.name}: ({x0:.2f}, {y0:.2f}) to ({x1:.2f}, {y1:.2f}), {self.state.name}>"


class DoorMap(Learner, MutableMapping[str, MappedDoor]):
    """Judges doors from scans and poses, wherever the robot is, and learns their timetables.

    `doors` gives each name its two ends on the map, in metres. With `find` it adds those that it
    sees open and shut, as "door1", "door2" and so on. `doors[name] = ends` adds or corrects one,
    and `del doors[name]` removes one for good. It has room for `max_doors`, on a floor whose sides
    are up to `floor_m`. Past either, it warns, finds no more, and goes on judging those it has.
    `timezone` is the schedules': by default, the machine's.

    `doors[name]` has `ends`, `state`, `found` and a `schedule`. A door that is corrected by over
    0.5 m must bear out its timetable again. Use one map for one sensor, from one thread at a time.

    A door is judged from 0.2 to 7 m away, and up to 63 degrees from straight on. It is shut if 85%
    of the beams that cross it end on it, and open if over half pass well beyond. A state must last
    half a second, but driving through counts at once. Each scan is first matched to a grid of the
    walls seen so far, which trims errors in the pose of up to about 0.5 m.
    """

    KIND = "door map"

    def __init__(
        self,
        doors: Mapping[str, ArrayLike] | None = None,
        *,
        find: bool = True,
        max_doors: int = 64,
        floor_m: float = 200.0,
        timezone: str = "local",
    ) -> None:
        self.max_doors = check_integer("max_doors", max_doors, 1, 4096)
        floor_m, rows = check_number("floor_m", floor_m, 20, 1600), self.max_doors + _SPARE_ROWS
        side = 2 ** math.ceil(math.log2(floor_m / CELL_M))
        block = Block(
            DOOR_MAP,
            find=bool(find),
            floor_m=floor_m,
            pose=math.nan,
            cells=(side, side),
            doors=(rows, _FIELDS),
            news=(2 * rows, 4),
            extent_m=[MAX_TIME_S, -MAX_TIME_S],
            **dict.fromkeys(("time_s", "mapped"), -MAX_TIME_S),
        )
        super().__init__(block, {"max_doors": self.max_doors, "floor_m": floor_m})
        self.revision = 0  # Goes up whenever a door is added, moved, renamed or removed.
        self._rows, self._news = block["doors"].view(DOOR)[:, 0], block["news"]
        self._status = block.field("status")
        self._named: dict[str, MappedDoor] = {}
        self._in_row: dict[int, MappedDoor] = {}  # Candidates too, with no name yet.
        self._numbered, self._refused = 0, False
        self._angles, self._shape, self._warned = b"", (0,), ""
        self.timezone = timezone
        if not isinstance(doors, Mapping | None):
            raise InputError('doors must give names to ends, as in {"lab": ((0, 2), (1, 2))}.')
        for name, ends in (doors or {}).items():
            self[name] = ends

    @property
    def find(self) -> bool:
        """Whether it looks for more doors."""
        return self.block["find"]

    @find.setter
    def find(self, find: bool) -> None:
        self.block["find"] = bool(find)

    @property
    def timezone(self) -> str | None:
        """That of every door's schedule."""
        return self._timezone

    @timezone.setter
    def timezone(self, name: str | None) -> None:
        self._timezone = Schedule(name).timezone  # Which refuses a name that it does not know.
        for door in self._in_row.values():
            door.schedule.timezone = name

    @property
    def time_s(self) -> float:
        """Of the latest scan. Before any, it is the present."""
        return self.block["time_s"] if self.block["time_s"] > -MAX_TIME_S else time.time()

    def __len__(self) -> int:
        return len(self._named)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._named))

    def __getitem__(self, name: str) -> MappedDoor:
        if name not in self._named:
            raise NoDoorError(f"There is no door {name!r}. It has: {', '.join(self) or 'none'}.")
        return self._named[name]

    def __repr__(self) -> str:
        return f"DoorMap({list(self._named.values())})"

    def __setitem__(self, name: str, ends: Any) -> None:
        points = _check_ends(name, ends.ends if isinstance(ends, MappedDoor) else ends)
        if name in self._named:
            door = self._named[name]
            if math.dist(points.mean(axis=0), np.mean(door.ends, axis=0)) > _SAME_DOOR_M:
                door.schedule.doubt()
        elif len(self) < self.max_doors:
            self._check_free(name)
            self._name(door := self._start(int(np.argmin(self._rows["kind"]))), name)
        else:
            raise InputError(f"There is no room for {name!r}: max_doors is {self.max_doors}.")
        self.block["doors"][door._row] = np.pad([judging.TYPED, *points.flat], (0, _FIELDS - 5))
        rows = self._rows.view(np.recarray)
        for row in np.flatnonzero(rows.kind == judging.CANDIDATE):
            if same_doorway(rows[row], rows[door._row]):  # Or else it would be found once more.
                rows.kind[row] = judging.EMPTY
        self.revision += 1

    def __delitem__(self, name: str) -> None:
        door = self[name]
        del self._named[name], self._in_row[door._row]
        door._fields["kind"], door._fields["state"] = judging.REMOVED, ZoneState.UNSEEN
        door._fields = door._fields.copy()  # Its row may go to another door.
        self.revision, self._refused = self.revision + 1, False

    def rename(self, name: str, new_name: str) -> None:
        """The door keeps its place and its timetable."""
        door = self[name]
        self._check_free(new_name)
        door.name = new_name
        self._named = {door.name: door for door in self._named.values()}
        self.revision += 1

    def _check_free(self, name: str) -> None:
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"A door's name must be printable text, not {name!r:.60}.")
        if name in self._named:
            raise InputError(f"There is already a door {name!r}.")

    def _start(self, row: int, schedule: Schedule | None = None) -> MappedDoor:
        self._in_row[row] = MappedDoor(row, self._rows[row], schedule or Schedule(self.timezone))
        return self._in_row[row]

    def _name(self, door: MappedDoor, name: str) -> None:
        self._check_free(name)
        door.name, self._named[name] = name, door

    def update(self, scan: Scan, pose: ArrayLike | None) -> None:  # type: ignore[override]
        """Take a scan, and the sensor's (x_m, y_m, heading_rad) on the map at that moment.

        Give None while the localiser has no pose. Use Unix time, if it is to outlive a restart.
        """
        try:
            ranges_m = np.array(scan.ranges_m, np.float32)
            angles_rad, time_s = np.asarray(scan.angles_rad, np.float64), float(scan.time_s)
            x_m, y_m, heading_rad = _NO_POSE if pose is None else np.asarray(pose, float).tolist()
            x_m, y_m, heading_rad = float(x_m), float(y_m), float(heading_rad)
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"update takes a Scan, and a pose of (x_m, y_m, heading_rad) or None: {error}."
            ) from error
        if angles_rad.tobytes() != self._angles:
            self._use_angles(angles_rad)
        if ranges_m.shape != self._shape:
            raise InputError(f"The scan has {ranges_m.size} ranges for {self._shape[0]} angles.")
        if not abs(time_s) < MAX_TIME_S:
            raise InputError(f"A scan's time_s must be in seconds, and finite, not {time_s}.")
        count = update_doors(self.block.bytes, ranges_m, time_s, x_m, y_m, heading_rad)
        for what, row, from_s, since_s in self._news[:count].tolist() if count else ():
            if what == judging.SEEN:
                _teach(self._in_row.get(row) or self._start(int(row)), from_s, since_s, time_s)
            elif what == judging.PROPOSED:
                self._in_row.pop(row, None)
            elif what == judging.CONFIRMED:
                self._confirm(self._in_row[row])
            elif what == judging.REPEATS:
                self._merge(row, from_s)
            else:
                self.revision += int(self._rows[int(row)]["kind"] == judging.FOUND)
        if self._status.item() == kernel.OFF_FLOOR:
            self._warn(_TROUBLES[kernel.OFF_FLOOR])

    def _use_angles(self, angles_rad: NDArray[np.float64]) -> None:
        if np.ptp(check_angles(angles_rad)) > 2 * math.tau:
            raise InputError("The angles span over two turns, as degrees would: give radians.")
        order = np.argsort(angles_rad)[:: math.ceil(angles_rad.size / BEAMS)]
        block, angles, count = self.block, angles_rad[order], order.size
        block["beams"], block["source"][:count] = count, order
        block["beam_x"][:count], block["beam_y"][:count] = np.cos(angles), np.sin(angles)
        block["step_rad"] = max(np.ptp(angles) / count, 1e-3)
        self._angles, self._shape = angles_rad.tobytes(), (angles_rad.size,)

    def _confirm(self, door: MappedDoor) -> None:
        if len(self) >= self.max_doors:
            self._refused = True
            self._warn(_FULL)
            return
        self._numbered += 1  # A removed door's number is never given again.
        while f"door{self._numbered}" in self._named:
            self._numbered += 1
        self._name(door, f"door{self._numbered}")
        door._fields["kind"] = judging.FOUND
        self.revision += 1

    def _merge(self, *rows: float) -> None:
        """Of two that are one door, keep one that was renamed, or else the first to be found."""
        names = [name for name, door in self._named.items() if door._row in rows]
        if len(names) > 1:
            door = self[max(reversed(names), key=lambda name: name.startswith("door"))]
            del self[door.name]
            self._rows["kind"][door._row] = judging.EMPTY

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned += message
            _log.warning(message)

    @property
    def trouble(self) -> str | None:
        """Why the latest scan taught it nothing, or why it can find no more doors; or None."""
        return _TROUBLES.get(self._status.item(), _FULL if self._refused else None)

    def look_next(self, time_s: float) -> str | None:
        """The door whose forecast would gain most from a look at that time; None if it has none.

        The gain is the expected fall in squared error over the quarter of an hour that follows.
        """
        times_s, scratch = check_number("time_s", time_s) + _LOOK_AHEAD_S, Schedule()

        def gain(name: str) -> float:
            schedule, total = self[name].schedule, 0.0
            before = schedule.probability(times_s)
            for is_open, chance in (True, before[0]), (False, 1 - before[0]):
                scratch.block.bytes[:] = schedule.block.bytes
                scratch.observe(times_s[0], is_open)
                total += chance * np.mean((scratch.probability(times_s) - before) ** 2)
            return total

        return max(self, key=gain, default=None)

    def floor_plan(self) -> tuple[NDArray[np.int8], Point]:
        """The floor as it has seen it, and the map position of its corner.

        Rows go up y and columns along x, in cells of 10 cm: 1 is solid, -1 free and 0 unknown.
        """
        cells, extent_m = self.block["cells"], self.block["extent_m"]
        if extent_m[0, 0] > extent_m[0, 1]:
            return np.zeros((0, 0), np.int8), (0.0, 0.0)
        spans = np.floor((extent_m + np.array([-MAPPED_M, MAPPED_M])) / CELL_M).astype(int)
        xs, ys = (np.arange(low, min(high, low + 2 * len(cells))) for low, high in spans)
        part = cells[np.ix_(xs % len(cells), ys % len(cells))].T
        return (part >= SOLID).astype(np.int8) - (part <= FREE), (xs[0] * CELL_M, ys[0] * CELL_M)

    def saved_fields(self) -> SavedFields:
        return {
            "frozen": FLAG,
            "find": FLAG,
            "time_s": Bounds(-MAX_TIME_S, MAX_TIME_S),
            "cells": Bounds(MOST_FREE, MOST_SOLID),
            "extent_m": Bounds(-MAX_TIME_S, MAX_TIME_S),
            "doors": FINITE,
        }

    def _knowledge(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        arrays = read_knowledge(self.block, self.saved_fields())
        for door in self._named.values():
            fields = read_knowledge(door.schedule.block, door.schedule.saved_fields())
            arrays |= {f"{door._row}.{name}": value for name, value in fields.items()}
        return self.settings | {
            "rows": {name: door._row for name, door in self._named.items()},
            "timezone": self.timezone,
            "numbered": self._numbered,
            "schedule_format": len(Schedule.MIGRATIONS) + 1,
        }, arrays

    def save(self, path: FilePath) -> None:
        """Write its doors, their names and timetables, and what it knows of the floor."""
        save_archive(path, self.KIND, len(self.MIGRATIONS) + 1, *self._knowledge())

    @classmethod
    def from_knowledge(cls, settings: Mapping[str, Any], knowledge: Arrays) -> Self:
        own = dict(settings)
        rows, numbered = own.pop("rows", None), own.pop("numbered", None)
        version = own.pop("schedule_format", None)
        doors = super().from_knowledge(own, knowledge)
        doors._numbered, table = check_integer("numbered", numbered), doors._rows
        table["state"] = table["shown"] = table["side"] = 0
        named = np.flatnonzero(table["kind"] > judging.CANDIDATE).tolist()
        whole = np.isin(table["kind"], range(judging.TYPED + 1)).all()
        if not (whole and isinstance(rows, dict) and sorted(rows.values()) == named):
            raise InputError("its names do not fit its doors.")
        for name, row in rows.items():
            keys = (key for key in knowledge if key.startswith(f"{row}."))
            arrays = {key.partition(".")[2]: knowledge[key] for key in keys}
            bring_up_to_date(f"the schedule of {name!r}", version, Schedule.MIGRATIONS, {}, arrays)
            doors._name(doors._start(row, Schedule.from_knowledge({}, arrays)), name)
            _check_ends(name, doors[name].ends)
        return doors

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_knowledge, self._knowledge()


def _check_ends(name: str, ends: ArrayLike) -> NDArray[np.float64]:
    try:
        points = np.array(ends, np.float64)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape != (2, 2) or not np.isfinite(points).all():
        raise InputError(f"The door {name!r} needs two ends, ((x, y), (x, y)), not {ends!r:.80}.")
    check_number(f"The width of the door {name!r}, in metres,", math.dist(*points), *_WIDTHS_M)
    return points


def _teach(door: MappedDoor, from_s: float, since_s: float, now_s: float) -> None:
    """It has been in view from `from_s`, and in its present state from `since_s`."""
    observe, is_open = door.schedule.observe, bool(door._fields["state"] == OPEN)
    if from_s < since_s or now_s - since_s > _TELL_EVERY_S:
        for start_s, end_s, state in (from_s, since_s, not is_open), (since_s, now_s, is_open):
            for step in range(math.ceil((end_s - start_s) / _TELL_EVERY_S)):
                observe(start_s + step * _TELL_EVERY_S, state)
    observe(now_s, is_open)
