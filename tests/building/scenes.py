"""Two rooms with a door between them, and a robot that is put wherever a test wants it."""

import math

import numpy as np

from rtclock import Scan

ENDS = ((6.0, 2.0), (6.0, 3.2))
LEAF = (*ENDS[0], *ENDS[1])
OUTER = [(0, 0, 12, 0), (12, 0, 12, 5), (12, 5, 0, 5), (0, 5, 0, 0)]
WALLS = [*OUTER, (6, 0, 6, 2), (6, 3.2, 6, 5), (1, 4, 2, 4), (2, 4, 2, 5), (9, 0, 9, 1)]
ANGLES = np.radians(np.arange(360.0))
BEFORE, PERIOD_S, OPEN_S = (4.0, 2.6, 0.3), 40, 15


def cast(pose, walls, angles=ANGLES):
    start, along = (np.array(walls, float).reshape(-1, 2, 2) @ [1, 1j]).T[:, :, None]
    start, along, beams = start - complex(*pose[:2]), along - start, np.exp(1j * (angles + pose[2]))
    with np.errstate(all="ignore"):
        across = (beams.conj() * along).imag
        ranges_m, share = (start.conj() * along).imag / across, (start.conj() * beams).imag / across
    return np.where((ranges_m > 0) & (share >= 0) & (share <= 1), ranges_m, np.inf).min(axis=0)


def scan_at(time_s, pose, is_open, walls=WALLS, angles=ANGLES):
    ranges_m = cast(pose, walls if is_open else [*walls, LEAF], angles)
    return Scan(ranges_m.astype(np.float32), angles, time_s, 0)


def is_open(time_s):
    return time_s % PERIOD_S < OPEN_S


def shuttle(time_s):
    """Waits 2 m before the door, and drives through each time that it opens."""
    cycle, phase_s = divmod(time_s, PERIOD_S)
    driven_m = min(max(phase_s - 2, 0) * 0.5, 4.0)
    return (8 - driven_m if cycle % 2 else 4 + driven_m), 2.6, 0.3 * math.sin(time_s / 5)


def times(from_s, to_s, every_s=0.2):
    return np.arange(from_s, to_s, every_s).tolist()


def patrol(doors, from_s, to_s, where=shuttle, **scene):
    for time_s in times(from_s, to_s):
        doors.update(scan_at(time_s, where(time_s), is_open(time_s), **scene), where(time_s))
    return doors
