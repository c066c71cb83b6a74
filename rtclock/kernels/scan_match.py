"""The sensor's own motion between two scans, however it is mounted and with no first guess."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.kernels.scan_align import align, compare
from rtclock.kernels.scan_outline import OUTLINE, find_normals, find_points, pick_points
from rtclock.kernels.scan_search import SEARCH, search, take_peak
from rtclock.primitives.block import BLOCK, Record, layout
from rtclock.primitives.jit import helper
from rtclock.primitives.memory import header, view

MATCH_WORK = layout(earlier=OUTLINE, later=OUTLINE, search=BLOCK)

_MIN_PICKS = 6
_MIN_PEAKS, _MAX_PEAKS = 2, 5
_CONVINCING = 0.7  # With a quality this high, no more than _MIN_PEAKS poses are tried.
_UNSEEN_CREDIT = 0.4  # Without it the best pose would be the one that overlaps most: no motion.
_SLACK_CELLS = 1.5


@helper
def match_scans(
    m: Record, work: Record, earlier_m: NDArray[np.float32], later_m: NDArray[np.float32]
) -> tuple[float, float, float, float]:
    """The later pose (x, y, turn), and its quality: 1 if all points agree, 0 if nothing shows."""
    a, b, s = work.earlier, work.later, header(view(work.search), SEARCH)
    for later in range(2):
        outline = b if later else a
        find_points(m, later_m if later else earlier_m, outline)
        find_normals(outline)
        pick_points(outline)
    best = (0.0, 0.0, 0.0, 0.0)
    if min(a.pick_count, b.pick_count) < _MIN_PICKS:
        return best
    search(m, s, a, b)
    for peak in range(_MAX_PEAKS):
        if peak >= _MIN_PEAKS and best[3] > _CONVINCING:
            break
        x, y, turn = take_peak(s)
        x, y, turn = align(m, a, b, x, y, turn, _SLACK_CELLS * s.cell_m, 6, 1)
        cos, sin = math.cos(turn), math.sin(turn)
        agree, clash, unseen = compare(m, a, b, x, y, turn)
        back = compare(m, b, a, -cos * x - sin * y, sin * x - cos * y, -turn)
        quality = 0.5 * (agree + back[0] - clash - back[1] + _UNSEEN_CREDIT * (unseen + back[2]))
        if quality > best[3]:
            best = (x, y, turn, quality)
    return best
