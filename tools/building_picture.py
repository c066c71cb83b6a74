"""Draws docs/building.png from a run of examples/deliveries.py."""

import math
from itertools import permutations, product
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

import rtclock
from examples import deliveries as job
from rtclock.building.report import draw_floor

SEED, COLOURS = 0, 32


def two_ways(courier: job.Courier, building: job.Building) -> tuple[rtclock.Route, rtclock.Route]:
    """The shortest and the soonest way, for the long order that would soon gain most."""
    plain = rtclock.Routes(rtclock.DoorMap(), building.waypoints, building.edges)
    rooms, routes, ways = (
        [name for name in building.waypoints if "room" in name],
        courier.routes,
        [],
    )
    for ends, time_s in product(
        permutations(rooms, 2), courier.robot.time_s + np.arange(0, 300, 10)
    ):
        shortest = routes.along(plain.best(*ends, time_s).waypoints, time_s)
        if math.dist(*map(building.waypoints.get, ends)) > 2 * job.ROOM_M:
            ways.append((shortest, routes.best(*ends, time_s, keep=False)))
    return max(ways, key=lambda pair: pair[0].arrival_s - pair[1].arrival_s)


def main() -> None:
    building = job.make_building(SEED)
    courier = job.Courier(job.make_robot(building, SEED), building.waypoints, building.edges)
    courier.work(building.first_orders + building.later_orders)
    for name, door in list(courier.doors.items()):
        if periods_s := door.schedule.periods:
            courier.doors.rename(name, f"every {periods_s[0]:.0f} s")
    figure = Figure((6.4, 4.9), layout="constrained")
    axes = figure.subplots()
    draw_floor(axes, courier.doors)
    for label in axes.texts:
        label.set_text(label.get_text().replace(" ", "\n", 1))
    styles = [("The shortest way", "--", "C1"), ("rtclock's way", "-", "C0")]
    for way, (name, line, colour) in zip(two_ways(courier, building), styles, strict=True):
        points = np.array([building.waypoints[each] for each in way.waypoints])
        taken_s, waited_s = way.arrival_s - way.times_s[0], sum(way.waits_s.values())
        label = f"{name}: it expects {taken_s:.0f} s, of which {waited_s:.0f} s is waiting"
        axes.plot(*points.T, line, color=colour, linewidth=2, label=label)
    for name, point in ("from", points[0]), ("to", points[-1]):
        axes.plot(*point, "ko")
        axes.annotate(name, point, (-8, -3), textcoords="offset points", ha="right")
    axes.plot([], [], "C3", linewidth=3, label="A door that it found, and how often that opens")
    axes.set(xlim=(-0.3, 3 * job.ROOM_M + 0.3), ylim=(-0.3, 2 * job.ROOM_M + 0.3))
    axes.set_axis_off()
    figure.legend(loc="outside lower center", frameon=False)
    path = Path(__file__).parents[1] / "docs" / "building.png"
    figure.savefig(path, dpi=110)
    Image.open(path).convert("RGB").quantize(COLOURS, Image.Quantize.FASTOCTREE).save(path)


if __name__ == "__main__":
    main()
