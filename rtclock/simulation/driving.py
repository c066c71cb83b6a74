"""The simulated world: walls, doors, rays, and wandering bodies, of which the robot is body 0.

Lengths are in metres, and directions are unit vectors.

Each body heads for a goal that it could reach in a straight line, and picks the next before it
arrives, so that its path curves. No step is longer than the room ahead, so nothing enters a wall.
"""

import math

import numpy as np

from rtclock.primitives.jit import helper
from rtclock.primitives.random import RandomState, normal, uniform
from rtclock.scans import Floats

STEP_S = 0.025  # Fixed, so that a seed gives one path whatever the scan rate and the world's speed.

# The columns of `bodies`. PATH is the length travelled. The WAS_ values are those of one step ago.
X, Y, HEADING, PATH, WAS_X, WAS_Y, WAS_HEADING, WAS_PATH = range(8)
RADIUS, CRUISE, SPEED, TURN, PACE, GOAL_X, GOAL_Y, PATIENCE_S = range(8, 16)
# STEERED is 1 once the autopilot has ended. CONTACT is how far through the step something stops it.
STEERED, CONTACT, COLLISIONS, CLEAR_AT_PATH = range(16, 20)
BODY_COLUMNS = 20
# The columns of `walls`. AWAY is 1 for a door that is open.
X0, Y0, X1, Y1, AWAY = range(5)
# The columns of `doors`, whose rows go with the last rows of `walls`.
PERIOD_S, OPEN_S, JITTER_S, OPENED_S, CYCLE_S = range(5)
# The rows of `rays`, which has a column per beam. SHARE is how far through a step it is cast.
FROM_X, FROM_Y, ALONG_X, ALONG_Y, SHARE, REACH = range(6)
RAY_ROWS = 6

_GOAL_TRIES = 24
_LONGEST_LEG_M = 6.0
_BERTH_M = 0.3  # Goals are chosen with up to this much to spare on either side.
_ARRIVED_M = 0.8
_PATIENCE_S = 12.0
_ALIGNED_RAD = 0.1
_TURN_GAIN_PER_S = 1.5
_FASTEST_TURN_RAD_S = 1.0
_LAG_S = 0.25  # Of speed and turn rate behind their targets.
_BRAKING_S = 0.6  # A body goes no faster than would use up the room ahead in this time.
_PACE_SPREAD, _PACE_MEMORY_S = 0.1, 4.0  # Pace is an OU process about the cruising speed.
_COURTESY_M, _FORESIGHT_S = 0.3, 1.0  # People keep this far from this much of a steered path.
_CLEAR_M = 0.05  # Contacts with less travel between them are one collision.


@helper
def between(before: float, after: float, share: float) -> float:
    return before + (after - before) * share


@helper
def reach_of_disc(x: float, y: float, dx: float, dy: float, radius: float) -> float:
    """From the origin along (dx, dy) to a disc centred on (x, y); inf if it is not approached."""
    ahead, aside = x * dx + y * dy, x * dy - y * dx
    depth = radius * radius - aside * aside
    reach = max(0.0, ahead - math.sqrt(abs(depth)))
    return reach if (ahead > 0.0) & (depth > 0.0) else math.inf


@helper
def _cut_rays_at_walls(rays: Floats, first: int, end: int, walls: Floats) -> None:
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


@helper
def cast_rays(
    bodies: Floats, walls: Floats, angles: Floats, rays: Floats, first: int, end: int
) -> None:
    """Fill in the REACH of some rays of the present step, given their SHARE."""
    for ray in range(first, end):
        share = rays[SHARE, ray]
        angle = between(bodies[0, WAS_HEADING], bodies[0, HEADING], share) + angles[ray]
        rays[FROM_X, ray] = between(bodies[0, WAS_X], bodies[0, X], share)
        rays[FROM_Y, ray] = between(bodies[0, WAS_Y], bodies[0, Y], share)
        rays[ALONG_X, ray], rays[ALONG_Y, ray] = math.cos(angle), math.sin(angle)
        rays[REACH, ray] = math.inf
        for person in range(1, len(bodies)):
            x = between(bodies[person, WAS_X], bodies[person, X], share) - rays[FROM_X, ray]
            y = between(bodies[person, WAS_Y], bodies[person, Y], share) - rays[FROM_Y, ray]
            dx, dy, radius = rays[ALONG_X, ray], rays[ALONG_Y, ray], bodies[person, RADIUS]
            rays[REACH, ray] = min(rays[REACH, ray], reach_of_disc(x, y, dx, dy, radius))
    _cut_rays_at_walls(rays, first, end, walls)


@helper
def _room_ahead(bodies: Floats, body: int, heading: float, berth: float, walls: Floats) -> float:
    x, y, radius = bodies[body, X], bodies[body, Y], bodies[body, RADIUS] + berth
    dx, dy = math.cos(heading), math.sin(heading)
    room = room_among_walls(x, y, dx, dy, radius, walls)
    for other in range(len(bodies)):  # A body is never ahead of itself.
        o = bodies[other]
        to_x, to_y, apart = o[X] - x, o[Y] - y, radius + o[RADIUS]
        room = min(room, reach_of_disc(to_x, to_y, dx, dy, apart))
        if o[STEERED] and other != body:
            cos, sin, ahead = math.cos(o[HEADING]), math.sin(o[HEADING]), o[SPEED] * _FORESIGHT_S
            nearest = min(max(-to_x * cos - to_y * sin, min(ahead, 0.0)), max(ahead, 0.0))
            to_x, to_y = to_x + nearest * cos, to_y + nearest * sin
            room = min(room, reach_of_disc(to_x, to_y, dx, dy, apart + _COURTESY_M))
    return room


@helper
def _choose_goal(bodies: Floats, body: int, walls: Floats, random: RandomState) -> None:
    """Of some random directions, take a long and nearly straight one. Doorways offer long ones."""
    best = -1.0
    for _ in range(_GOAL_TRIES):
        turn = math.pi * (2.0 * uniform(random) - 1.0)
        heading = bodies[body, HEADING] + turn
        berth = _BERTH_M * math.sqrt(uniform(random))
        leg = min(_LONGEST_LEG_M, _room_ahead(bodies, body, heading, berth, walls))
        score = math.sqrt(leg) * (1.2 + math.cos(turn)) * (berth + _BERTH_M) * min(leg, 2.0)
        if score > best:
            best = score
            bodies[body, GOAL_X] = bodies[body, X] + leg * math.cos(heading)
            bodies[body, GOAL_Y] = bodies[body, Y] + leg * math.sin(heading)
    bodies[body, PATIENCE_S] = _PATIENCE_S


@helper
def move_body(bodies: Floats, body: int, share: float, walls: Floats) -> float:
    """Plan the rest of this step, of which `share` has passed. Returns the room ahead."""
    b = bodies[body]
    for column in range(WAS_X):
        b[column] = between(b[WAS_X + column], b[column], share)
    if b[STEERED] and b[CONTACT] <= share:
        b[COLLISIONS] += b[PATH] >= b[CLEAR_AT_PATH]
        b[CLEAR_AT_PATH] = b[PATH] + _CLEAR_M
    course = b[HEADING] + (math.pi if b[SPEED] < 0.0 else 0.0)
    room, stride = _room_ahead(bodies, body, course, 0.0, walls), abs(b[SPEED]) * STEP_S
    b[CONTACT] = math.inf
    if stride * (1.0 - share) > room:
        b[CONTACT], stride = share + room / stride, room / (1.0 - share)
    changes = stride * math.cos(course), stride * math.sin(course), b[TURN] * STEP_S, stride
    for column in range(WAS_X):
        b[WAS_X + column] = b[column] - changes[column] * share
        b[column] += changes[column] * (1.0 - share)
    return room


@helper
def step_bodies(bodies: Floats, walls: Floats, random: RandomState) -> None:
    """Move all by STEP_S. A steered body keeps its speed and turn rate."""
    for body in range(len(bodies)):
        b = bodies[body]
        for column in range(WAS_X):
            b[WAS_X + column] = b[column]
        b[CONTACT] -= 1.0
        if not b[STEERED] and b[CRUISE] == 0.0:
            continue
        room = move_body(bodies, body, 0.0, walls)
        if b[STEERED]:
            continue

        x, y = b[GOAL_X] - b[X], b[GOAL_Y] - b[Y]
        cos, sin = math.cos(b[HEADING]), math.sin(b[HEADING])
        bearing = math.atan2(y * cos - x * sin, x * cos + y * sin)
        b[PACE] += _PACE_SPREAD * math.sqrt(2.0 * STEP_S / _PACE_MEMORY_S) * normal(random)
        b[PACE] *= 1.0 - STEP_S / _PACE_MEMORY_S
        speed = b[CRUISE] * math.exp(b[PACE]) * max(0.0, 0.3 + 0.7 * math.cos(bearing))
        turn = max(-_FASTEST_TURN_RAD_S, min(_FASTEST_TURN_RAD_S, _TURN_GAIN_PER_S * bearing))
        b[SPEED] += (min(speed, room / _BRAKING_S) - b[SPEED]) * (STEP_S / _LAG_S)
        b[TURN] += (turn - b[TURN]) * (STEP_S / _LAG_S)
        b[PATIENCE_S] -= STEP_S
        done = min(room, math.sqrt(x * x + y * y)) < _ARRIVED_M and abs(bearing) < _ALIGNED_RAD
        if done or b[PATIENCE_S] <= 0.0 or x * x + y * y < b[RADIUS] * b[RADIUS]:
            _choose_goal(bodies, body, walls, random)
