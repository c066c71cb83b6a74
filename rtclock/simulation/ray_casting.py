"""How far a ray, or a moving disc, gets among walls. Lengths are metres; directions are unit."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.primitives.jit import helper
from rtclock.primitives.random import RandomState, uniform

Floats = NDArray[np.float64]

# The columns of `walls`. AWAY is 1 for a door that is open.
X0, Y0, X1, Y1, AWAY = range(5)
# The rows of `rays`, which has a column per beam. SHARE is how far through a step it is cast.
FROM_X, FROM_Y, ALONG_X, ALONG_Y, SHARE, REACH = range(6)


@helper
def reach_of_disc(x: float, y: float, dx: float, dy: float, radius: float) -> float:
    """From the origin along (dx, dy) to a disc centred on (x, y); inf if it is not approached."""
    ahead, aside = x * dx + y * dy, x * dy - y * dx
    depth = radius * radius - aside * aside
    reach = max(0.0, ahead - math.sqrt(abs(depth)))
    return reach if (ahead > 0.0) & (depth > 0.0) else math.inf


@helper
def cut_rays_at_walls(rays: Floats, first: int, end: int, walls: Floats) -> None:
    """Shorten the REACH of rays first to end - 1. Rays are the inner loop, which vectorises."""
    for wall in range(len(walls)):
        if walls[wall, AWAY]:
            continue
        x0, y0 = walls[wall, X0], walls[wall, Y0]
        ex, ey = walls[wall, X1] - x0, walls[wall, Y1] - y0
        # Unsigned, since the wrap-around of negative indices would keep the loop scalar.
        for ray in range(np.uint64(first), np.uint64(end)):
            x, y = x0 - rays[FROM_X, ray], y0 - rays[FROM_Y, ray]
            dx, dy = rays[ALONG_X, ray], rays[ALONG_Y, ray]
            scale = 1.0 / (dx * ey - dy * ex)
            reach, along = (x * ey - y * ex) * scale, (x * dy - y * dx) * scale
            nearest = rays[REACH, ray]
            hit = (reach >= 0.0) & (reach < nearest) & (along >= 0.0) & (along <= 1.0)
            rays[REACH, ray] = reach if hit else nearest


@helper
def room_among_walls(
    x: float, y: float, dx: float, dy: float, radius: float, walls: Floats
) -> float:
    """How far a disc at (x, y) can go along (dx, dy). If it touches a wall, it may leave it."""
    room = math.inf
    for wall in range(len(walls)):
        x0, y0 = walls[wall, X0] - x, walls[wall, Y0] - y
        x1, y1 = walls[wall, X1] - x, walls[wall, Y1] - y
        aside0, aside1 = x0 * dy - y0 * dx, x1 * dy - y1 * dx
        passed_by = (min(aside0, aside1) > radius) | (max(aside0, aside1) < -radius)
        if passed_by or walls[wall, AWAY]:
            continue
        room = min(room, reach_of_disc(x0, y0, dx, dy, radius))
        room = min(room, reach_of_disc(x1, y1, dx, dy, radius))
        length = math.sqrt((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0))
        ex, ey = (x1 - x0) / length, (y1 - y0) / length
        gap, closing = x0 * ey - y0 * ex, dx * ey - dy * ex
        if gap * closing > 0.0:
            reach = max(0.0, (abs(gap) - radius) / abs(closing))
            if 0.0 <= (reach * dx - x0) * ex + (reach * dy - y0) * ey <= length:
                room = min(room, reach)
    return room


# The columns of `doors`, whose rows go with the last rows of `walls`.
PERIOD_S, OPEN_S, JITTER_S, OPENED_S, CYCLE_S = range(5)


@helper
def move_doors(doors: Floats, walls: Floats, time_s: float, random: RandomState) -> None:
    for door in range(len(doors)):
        d = doors[door]
        if d[JITTER_S] == 0.0:
            d[OPENED_S] = math.floor(time_s / d[PERIOD_S]) * d[PERIOD_S]
        elif time_s >= d[OPENED_S] + d[CYCLE_S]:
            d[OPENED_S] += d[CYCLE_S]
            d[CYCLE_S] = d[PERIOD_S] + d[JITTER_S] * (2.0 * uniform(random) - 1.0)
        walls[len(walls) - len(doors) + door, AWAY] = time_s - d[OPENED_S] < d[OPEN_S]
