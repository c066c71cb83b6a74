"""The sensor's own motion between two scans, however it is mounted."""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.perception.matching.align import agreement, align
from rtclock.perception.matching.outline import (
    BEARING_BINS,
    MATCHER,
    MAX_CHANNELS,
    MIN_PICKS,
    REFINE,
    TRACE,
    UNSEEN,
    find_chords,
    find_normals,
    find_points,
    pick_points,
)
from rtclock.perception.matching.search import (
    GRID,
    MAX_TURNS,
    PATCH,
    SEARCH_POINTS,
    search,
    take_peak,
)
from rtclock.primitives.block import Block, Record
from rtclock.primitives.jit import entry_point, helper
from rtclock.primitives.memory import record_at
from rtclock.scans import Floats

_MAX_PEAKS = 5
_MIN_PEAKS = 2
_CONVINCING = 0.7  # With a quality this high, no more than _MIN_PEAKS poses are tried.
_RIVAL = 0.85  # A peak with less than this share of the first one's score is not tried,
_PLAUSIBLE = 0.45  # unless no quality has reached this.
# The lead in quality that a pose needs over standing still. Noise alone can give a pose some.
_SMALL_LEAD, _LEAD = 0.005, 0.07
_SLACK_CELLS = 1.5


def run_matcher(address: int) -> int:
    """Do the job that the MATCHER block at this address holds."""
    m = record_at(address, MATCHER)
    if m.job == TRACE:
        find_points(m, m.later)
        find_chords(m.later, m.chords)
        find_normals(m.later, m.chords)
        pick_points(m.later)
    elif m.job == REFINE:
        m.x_m, m.y_m, m.turn_rad = align(m, (m.x_m, m.y_m, m.turn_rad), m.slack_m, m.first_round)
    else:
        m.x_m, m.y_m, m.turn_rad, m.quality = _best_match(m)
    return 1


@helper
def _best_match(m: Record) -> tuple[float, float, float, float]:
    a, b = m.earlier, m.later
    best = (0.0, 0.0, 0.0, 0.0)  # A pose, and its quality.
    if min(a.pick_count, b.pick_count) < MIN_PICKS:
        return best
    search(m, a, b)
    top, tries = 0, _MIN_PEAKS
    for peak in range(_MAX_PEAKS):
        if peak >= tries and best[3] > _CONVINCING:
            break
        if peak == 1 and _is_small(m, best):
            # On noisy scans, ICP may not get all the way back to standing still.
            pose, tries = (0.0, 0.0, 0.0), tries + 1
        else:
            score, pose = take_peak(m)
            top = max(top, score)
            if score < _RIVAL * top and best[3] > _PLAUSIBLE:
                break
        x, y, turn = align(m, pose, _SLACK_CELLS * m.cell_m, np.int64(0))
        cos, sin = math.cos(turn), math.sin(turn)
        inverse = (-cos * x - sin * y, sin * x - cos * y, -turn)
        quality = agreement(m, a, b, (x, y, turn)) / 2
        quality += agreement(m, b, a, inverse) / 2
        if quality > best[3]:
            best = (x, y, turn, quality)
    # Along a bare wall or in a round room many poses fit, and none of them is evidence of motion.
    still = agreement(m, a, b, (0.0, 0.0, 0.0))
    needed = _SMALL_LEAD if _is_small(m, best) else _LEAD
    return (0.0, 0.0, 0.0, still) if still > max(best[3] - needed, _PLAUSIBLE) else best


@helper
def _is_small(m: Record, match: tuple[float, float, float, float]) -> bool:
    return math.hypot(match[0], match[1]) < m.cell_m and abs(match[2]) < m.step_rad


_BEAM_WIDTHS = 1.01  # A bearing further than this from every beam is out of view.


def ordered_beams(angles_rad: Floats, measured: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Counter-clockwise from the end of the widest blind sector, with no bearing twice."""
    bearings, firsts = np.unique((angles_rad[measured] % (2 * np.pi)).round(6), return_index=True)
    blind_rad = np.diff(bearings, prepend=bearings[-1] - 2 * np.pi)
    beams = np.roll(np.flatnonzero(measured)[firsts], -blind_rad.round(4).argmax())
    return beams[:: -(-beams.size // MAX_CHANNELS)]


def matcher_block(
    angles_rad: Floats, reach_m: float, turn_rad: float, nearest_m: Floats, farthest_m: float
) -> Block:
    """For channels at these angles, in the order of `ordered_beams`."""
    return Block(
        MATCHER,
        entry=entry_point(run_matcher),
        ranges_m=angles_rad.size,
        farthest_m=farthest_m,
        nearest_m=nearest_m,
        directions=np.column_stack([np.cos(angles_rad), np.sin(angles_rad)]),
        channel_at=_channel_at(angles_rad),
        reach_m=reach_m,
        widest_turn_rad=turn_rad,
        grid=(GRID, GRID),
        scores=(MAX_TURNS, PATCH**2),
        peaks=MAX_TURNS,
        points=(2, SEARCH_POINTS),
        corners=SEARCH_POINTS,
    )


def _channel_at(angles_rad: Floats) -> NDArray[np.int64]:
    """The channel nearest to the middle of each of the kernels' bearing bins."""
    quarters = (np.arange(BEARING_BINS) + 0.5) * 4 / BEARING_BINS
    slope = np.where(quarters < 2, quarters - 1, 3 - quarters)
    bearings = np.arctan2(slope, np.sign(2 - quarters) * (1 - np.abs(slope)))
    turned = (angles_rad - angles_rad[0]) % (2 * np.pi)
    channels = np.r_[np.arange(turned.size), turned.size]
    place = np.interp((bearings - angles_rad[0]) % (2 * np.pi), np.r_[turned, 2 * np.pi], channels)
    nearest = np.rint(place).astype(np.int64) % turned.size
    apart_rad = np.abs((bearings - angles_rad[nearest] + np.pi) % (2 * np.pi) - np.pi)
    width_rad = np.median(np.diff(turned)) if turned.size > 1 else 0.0
    return np.where(apart_rad <= _BEAM_WIDTHS * width_rad, nearest, UNSEEN)
