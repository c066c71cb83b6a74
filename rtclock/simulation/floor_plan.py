"""Random floor plans: rooms joined by doorways, with furniture. A wall is (x0, y0, x1, y1)."""

from itertools import pairwise, product

import numpy as np

from rtclock.errors import InputError
from rtclock.scans import Floats

_ROOMS = (3, 2)
_ROOM_SIDE_M = (4.5, 8.0)
_DOORWAY_M = (1.2, 1.8)
_CORNER_M = 1.2  # Doorways keep this far from corners, where the cabinets stand.
_CABINET_SIDE_M = (0.4, 1.1)
_FURNITURE_SIDES_M = ((0.2, 0.2), (1.2, 0.6))
_FURNITURE_TRIES = 3  # In each room.
_AISLE_M = 1.0
_STANDING_ROOM_M = 0.45  # More than half the furniture's depth, so that none starts inside it.
_PLACE_TRIES = 256


def distances_to_walls(points: Floats, walls: Floats) -> Floats:
    """From each (x, y) to its nearest wall."""
    along = walls[:, 2:4] - walls[:, :2]
    offsets = points[:, None] - walls[:, :2]
    shares = np.clip((offsets * along).sum(2) / (along * along).sum(1), 0, 1)
    return np.linalg.norm(offsets - shares[..., None] * along, axis=2).min(1)


def _box(centre: Floats, sides: Floats, angle_rad: float = 0.0) -> Floats:
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * sides / 2
    corners = centre + corners @ [[cos, sin], [-sin, cos]]
    return np.hstack([corners, np.roll(corners, -1, axis=0)])


def _wall_with_doorway(start: Floats, end: Floats, rng: np.random.Generator) -> Floats:
    length_m, width_m = np.linalg.norm(end - start), rng.uniform(*_DOORWAY_M)
    near_m = rng.uniform(_CORNER_M, length_m - _CORNER_M - width_m)
    near, far = (start + (end - start) * at_m / length_m for at_m in (near_m, near_m + width_m))
    return np.array([[*start, *near], [*far, *end]])


def _cabinet(low: Floats, high: Floats, rng: np.random.Generator) -> Floats:
    """Its two faces that show, in one of the room's corners."""
    at_high = rng.random(2) < 0.5
    x0, y0 = corner = np.where(at_high, high, low)
    x1, y1 = corner + np.where(at_high, -1, 1) * rng.uniform(*_CABINET_SIDE_M, 2)
    return np.array([[x0, y1, x1, y1], [x1, y1, x1, y0]])


def random_walls(rng: np.random.Generator) -> Floats:
    xs, ys = (np.append(0, np.cumsum(rng.uniform(*_ROOM_SIDE_M, count))) for count in _ROOMS)
    size = np.array([xs[-1], ys[-1]])
    rooms = [np.transpose(spans) for spans in product(pairwise(xs), pairwise(ys))]
    parts = [_box(size / 2, size)]
    for low, high in rooms:
        parts.append(_cabinet(low, high, rng))
        if high[0] < size[0]:
            parts.append(_wall_with_doorway(np.array([high[0], low[1]]), high, rng))
        if high[1] < size[1]:
            parts.append(_wall_with_doorway(np.array([low[0], high[1]]), high, rng))
    walls = np.vstack(parts)
    for low, high in rooms * _FURNITURE_TRIES:
        centre = rng.uniform(low + _AISLE_M, high - _AISLE_M)
        sides = rng.uniform(*_FURNITURE_SIDES_M)
        if distances_to_walls(centre[None], walls)[0] > _AISLE_M + np.linalg.norm(sides) / 2:
            walls = np.vstack([walls, _box(centre, sides, rng.uniform(0, np.pi))])
    return walls


def standing_places(walls: Floats, taken: Floats, count: int, rng: np.random.Generator) -> Floats:
    """`taken` and then random points, `count` in all, clear of the walls and of each other."""
    ends = walls[:, :4].reshape(-1, 2)
    points = rng.uniform(ends.min(0), ends.max(0), (_PLACE_TRIES, 2))
    # A cabinet hides a corner of its room, so a place must also be far from every corner.
    off_corners = np.linalg.norm(points[:, None] - ends, axis=2).min(1) > 2 * _STANDING_ROOM_M
    places = list(taken)
    for point in points[off_corners & (distances_to_walls(points, walls) > _STANDING_ROOM_M)]:
        if len(places) < count and all(np.hypot(*(point - p)) > _STANDING_ROOM_M for p in places):
            places.append(point)
    if len(places) < count:
        raise InputError(
            f"These walls leave standing room for {len(places)} of {count} bodies: "
            "give a start pose, and fewer people."
        )
    return np.array(places)
