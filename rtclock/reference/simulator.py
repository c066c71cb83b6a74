"""The simulator's geometry, slowly. A wall is (x0, y0, x1, y1); a disc is (x, y, radius)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


def _cross(a: Floats, b: Floats) -> Floats:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def cast_rays(
    pose: ArrayLike, angles_rad: ArrayLike, walls: ArrayLike, discs: ArrayLike = ()
) -> Floats:
    """For each angle from the pose (x, y, heading), the least t >= 0 that puts t d on a shape."""
    x, y, heading = np.asarray(pose, float)
    angles = heading + np.asarray(angles_rad, float)
    d = np.stack([np.cos(angles), np.sin(angles)], axis=1)[:, None]
    ends, circles = np.reshape(walls, (-1, 2, 2)) - (x, y), np.reshape(discs, (-1, 3)) - (x, y, 0)
    with np.errstate(all="ignore"):
        # t d = start + u (end - start), by Cramer's rule.
        start, along = ends[:, 0], ends[:, 1] - ends[:, 0]
        determinant = _cross(d, along)
        t, u = _cross(start, along) / determinant, _cross(start, d) / determinant
        to_walls = np.where((t >= 0) & (u >= 0) & (u <= 1), t, np.inf)
        # |t d - centre| = radius: the smaller root.
        b, c = (d * circles[:, :2]).sum(2), (circles[:, :2] ** 2).sum(1) - circles[:, 2] ** 2
        t = b - np.sqrt(b * b - c)
        to_discs = np.where(t >= 0, t, np.inf)
    return np.hstack([to_walls, to_discs]).min(1, initial=np.inf)


def room_ahead(pose: ArrayLike, radius_m: float, walls: ArrayLike, discs: ArrayLike = ()) -> float:
    """How far a disc that touches nothing can go: a ray among the shapes, grown by its radius."""
    ends = np.reshape(walls, (-1, 2, 2)).astype(float)
    along = ends[:, 1] - ends[:, 0]
    aside = (radius_m * along[:, ::-1] * (1, -1) / np.hypot(*along.T)[:, None])[:, None]
    corners = np.pad(ends.reshape(-1, 2), ((0, 0), (0, 1)))
    grown = np.vstack([corners, np.reshape(discs, (-1, 3))]) + np.array([0, 0, radius_m])
    return float(cast_rays(pose, [0.0], np.vstack([ends + aside, ends - aside]), grown)[0])


def steer(
    pose: ArrayLike, speed_m_s: float, turn_rad_s: float, step_s: float, room_m: float
) -> Floats:
    """The pose one step later: straight on for as far as there is room, then the turn."""
    x, y, heading = np.asarray(pose, float)
    travel = np.clip(speed_m_s * step_s, -room_m, room_m)
    return np.array(
        [x + travel * np.cos(heading), y + travel * np.sin(heading), heading + turn_rad_s * step_s]
    )
