"""What a door map knows, as plain values, as words and as a figure."""

from datetime import datetime
from typing import Any

import numpy as np

from rtclock.building.door_map import DoorMap, MappedDoor
from rtclock.building.floor import CELL_M
from rtclock.models.schedule.times import in_words

WAITS_AFTER_S = np.array([0.0, 10, 20, 30, 45, 60, 90, 120, 180, 300, 600])
_CYCLES_DRAWN, _DRAWN_WITHOUT_PERIOD_S = 3, 600.0


def describe(door: MappedDoor, time_s: float) -> dict[str, Any]:
    """`waits_s` are for a robot that arrives each of WAITS_AFTER_S after `time_s`."""
    schedule = door.schedule
    opening = schedule.next_opening(time_s)
    return {
        "name": door.name,
        "ends": np.round(door.ends, 3).tolist(),
        "found": door.found,
        "state": door.state.name.lower(),
        "periods_s": schedule.periods,
        "open_for_s": schedule.open_for_s,
        "next_opening_s": opening and opening.time_s,
        "waits_s": schedule.expected_wait(time_s + WAITS_AFTER_S).round(1).tolist(),
    }


def summary(doors: DoorMap, time_s: float) -> dict[str, Any]:
    return {
        "time_s": time_s,
        "waits_after_s": WAITS_AFTER_S.tolist(),
        "doors": [describe(door, time_s) for door in doors.values()],
    }


def timetable(door: MappedDoor) -> str:
    periods_s, open_for_s = door.schedule.periods, door.schedule.open_for_s
    every = f"every {' and '.join(map(in_words, periods_s))}" if periods_s else "no period"
    return every + (f", open for {in_words(open_for_s)}" if open_for_s else "")


def table(doors: DoorMap) -> str:
    if not doors:
        return "No doors. One is found once the robot has seen it shut and then drives through it."
    width = max(map(len, doors))
    line = "{:{}}  ({:6.2f}, {:6.2f}) to ({:6.2f}, {:6.2f})  {}"
    return "\n".join(
        line.format(name, width, *np.ravel(door.ends), timetable(door))
        for name, door in doors.items()
    )


def draw_floor(axes: Any, doors: DoorMap) -> None:
    """The floor and its doors, on Matplotlib's axes, in metres."""
    plan, (x_m, y_m) = doors.floor_plan()
    if plan.size:
        extent = (x_m, x_m + plan.shape[1] * CELL_M, y_m, y_m + plan.shape[0] * CELL_M)
        shades = np.array([0.88, 0.15, 1.0])[plan]  # unknown, solid, free
        axes.imshow(shades, "gray", vmin=0, vmax=1, origin="lower", extent=extent)
    for name, door in doors.items():
        axes.plot(*np.transpose(door.ends), "C3" if door.found else "C0", linewidth=3)
        style = {"textcoords": "offset points", "fontsize": 9, "parse_math": False}
        axes.annotate(name, np.mean(door.ends, axis=0), (5, 5), **style)
    axes.set(aspect="equal", xlabel="x (m)", ylabel="y (m)")


def draw_doors(doors: DoorMap, time_s: float) -> Any:
    """The map, and beside it each door's chance of being open over its next few cycles."""
    from matplotlib.figure import Figure

    figure = Figure((14, max(7.0, 0.45 * len(doors))), layout="constrained")
    floor, table = figure.subplots(1, 2, width_ratios=(3, 2))
    draw_floor(floor, doors)
    floor.set_title("Doors: red if found, blue if typed in")
    shares = np.linspace(0, 1, 400)
    for row, door in enumerate(doors.values()):
        span_s = _CYCLES_DRAWN * max(door.schedule.periods, default=0) or _DRAWN_WITHOUT_PERIOD_S
        chances = door.schedule.probability(time_s + span_s * shares)
        table.fill_between(shares, -row, 0.55 - row, color="0.92", linewidth=0)
        table.fill_between(shares, -row, 0.55 * chances - row, color="C2", linewidth=0)
        table.text(0, 0.6 - row, f"{door.name}: {timetable(door)}", parse_math=False)
        table.text(1, 0.6 - row, f"+{in_words(span_s)}", ha="right", color="0.4")
    table.set(xlim=(0, 1), ylim=(1 - max(len(doors), 8), 1))
    table.set_title(f"The chance of open, from {datetime.fromtimestamp(time_s):%Y-%m-%d %H:%M:%S}")
    table.set_axis_off()
    return figure
