"""A matcher's memory, and a scan as it sees it: points, their surface normals, and its picks.

Callers reach the matcher by its address, so that it is compiled once for all of them.
A pose (x, y, turn) is the later scan's sensor in the earlier one's frame.
"""

import math

import numpy as np

from rtclock.primitives.block import Record, array, layout
from rtclock.primitives.jit import helper, vector_helper
from rtclock.primitives.memory import address_of, call_address, view

Pose = tuple[float, float, float]
Whole = int | np.int64  # A helper is compiled again for each literal, so those are passed as int64.

MAX_CHANNELS = 384
MAX_PICKS = 120
MIN_PICKS = 6  # Scans with fewer are not matched.
ROUNDS = 6  # Of an alignment.
BEARING_BINS = 2048
UNSEEN = -1  # Outside the field of view, or hidden by the robot.
NEIGHBOURS = 2  # Channels to each side in which a point's partner is sought.
BLIND_M = 0.02  # Drivers report a failed measurement as zero or next to it.
FARTHEST_M = 1000.0

_POINTS = np.dtype((np.float32, (MAX_CHANNELS,)))
_PLACES = MAX_CHANNELS + 2 * NEIGHBOURS
OUTLINE = layout(
    count=np.int64,
    pick_count=np.int64,
    mean_range_m=np.float64,  # Of the picks.
    x=_POINTS,
    y=_POINTS,
    range_m=_POINTS,
    normal_x=_POINTS,  # The normal is zero where no straight surface shows.
    normal_y=_POINTS,
    weight=_POINTS,
    # By place, which is the channel plus NEIGHBOURS. Without a return, `x_at` is infinite.
    x_at=np.dtype((np.float32, (_PLACES,))),
    y_at=np.dtype((np.float32, (_PLACES,))),
    point_at=np.dtype((np.uint16, (_PLACES,))),
    picks=np.dtype((np.uint16, (MAX_PICKS,))),
)

_PER_PAIR = np.dtype((np.float64, (MAX_PICKS,)))
PAIRS = layout(
    x=_PER_PAIR,  # The pick, turned into the other scan's frame but not shifted.
    y=_PER_PAIR,
    range_m=_PER_PAIR,
    seen=_PER_PAIR,  # 1 if it is in the other scan's view,
    found=_PER_PAIR,  # and 1 if it has a partner there. If not, the rest is finite but idle.
    apart_x=_PER_PAIR,  # From the partner to the pick.
    apart_y=_PER_PAIR,
    normal_x=_PER_PAIR,  # The partner's.
    normal_y=_PER_PAIR,
    partner_range_m=_PER_PAIR,
    pick=np.dtype((np.uint16, (MAX_PICKS,))),  # The numbers of the two points.
    partner=np.dtype((np.uint32, (MAX_PICKS,))),
    count=np.int64,
)
_STEPS = np.dtype((np.int32, (MAX_CHANNELS + 1,)))
CHORDS = layout(ahead=_STEPS, behind=_STEPS, joined=_STEPS)  # See find_chords.

# The jobs.
TRACE = 0  # Make `later` from `ranges_m`.
REFINE = 1  # Improve the pose, which is at most about `slack_m` out. Leaves its `pairs`.
SEARCH = 2  # Find the pose and its quality with no first guess.

MATCHER = layout(
    entry=np.int64,  # The address of `run_matcher`.
    job=np.int64,
    ranges_m=array(np.float32),  # Per channel.
    slack_m=np.float64,
    first_round=np.int64,  # A good guess needs only the last rounds.
    x_m=np.float64,
    y_m=np.float64,
    turn_rad=np.float64,
    quality=np.float64,  # 1 if all points agree, and 0 if nothing shows.
    earlier=OUTLINE,
    later=OUTLINE,
    pairs=PAIRS,
    chords=CHORDS,
    # The sensor.
    farthest_m=np.float64,
    nearest_m=array(np.float32),  # Per channel: anything nearer is the robot itself.
    directions=array(np.float32, ndim=2),  # Per channel, counter-clockwise: cosine and sine.
    channel_at=array(np.int16),  # Per bearing bin, or UNSEEN.
    # The search: see search.py.
    reach_m=np.float64,  # It covers moves up to this far,
    widest_turn_rad=np.float64,  # and turns up to this wide.
    cell_m=np.float64,
    step_rad=np.float64,
    turns=np.int64,
    grid=array(np.uint8, ndim=2),  # GRID x GRID
    scores=array(np.uint8, ndim=2),  # MAX_TURNS x PATCH^2
    peaks=array(np.uint8),  # The best score of each turn.
    points=array(np.float32, ndim=2),  # 2 x SEARCH_POINTS
    corners=array(np.int32),
)


@helper
def ask_matcher(m: Record, job: int) -> None:
    m.job = job
    call_address(m.entry, address_of(m))


_CHORD_M2 = np.float32(0.08**2)  # A normal comes from points this far off, to average out noise.
_CHORD_POINTS = 10
_BEND = 0.2  # A point is on a chord if it is within this share of the nearer end's distance.
_BALANCE = 0.1  # A point nearer than this to its chord's end is at the edge of a jump.
_NOISE_M = 0.01
_ON_LINE_M = 0.04
_SPACING_CAP_M = 0.4
_LEVERAGE_FLOOR = 0.1


@helper
def find_points(m: Record, o: Record) -> None:
    """Keep the returns from the world, in the order of their channels."""
    ranges_m, directions, nearest_m = view(m.ranges_m), view(m.directions), view(m.nearest_m)
    for place in range(ranges_m.size + 2 * NEIGHBOURS):
        o.x_at[place] = math.inf
    count = 0
    for channel in range(ranges_m.size):
        range_m, place = ranges_m[channel], channel + NEIGHBOURS
        if nearest_m[channel] < range_m < m.farthest_m:
            o.x[count] = o.x_at[place] = range_m * directions[channel, 0]
            o.y[count] = o.y_at[place] = range_m * directions[channel, 1]
            o.range_m[count], o.point_at[place] = range_m, count
            count += 1
    o.count = count


@helper
def squared_gap(o: Record, i: int, j: int) -> float:
    a, b = np.uint64(i), np.uint64(j)  # A signed index may count from the end, which is slow.
    dx, dy = o.x[a] - o.x[b], o.y[a] - o.y[b]
    return dx * dx + dy * dy


@helper
def find_chords(o: Record, c: Record) -> None:
    """How many points `ahead` and `behind` each point is the first that is a chord away.

    A chord stops short of a jump. All grow a step at a time, which suits vector instructions.
    """
    count = o.count
    for i in range(count + 1):
        c.ahead[i], c.behind[i], c.joined[i] = 1, 1, 0
    for i in range(count - 1):
        c.joined[i + 1] = squared_gap(o, i, i + 1) <= 4 * _CHORD_M2
    for step in range(1, _CHORD_POINTS + 1):
        for i in range(count - step):
            short, j = squared_gap(o, i, i + step) < _CHORD_M2, np.uint64(i + step)
            c.ahead[i] += short & (c.ahead[i] == step) & c.joined[j + np.uint64(1)]
            c.behind[j] += short & (c.behind[j] == step) & c.joined[i]


@helper
def find_normals(o: Record, c: Record) -> None:
    """Meanwhile `weight` marks the points whose normal is their own."""
    last = max(o.count - 1, 0)
    o.normal_x[0] = o.normal_y[0] = o.weight[0] = 0.0
    o.normal_x[last] = o.normal_y[last] = o.weight[last] = 0.0
    for i in range(1, last):
        a, b = i - c.behind[i], i + c.ahead[i]
        length = math.sqrt(squared_gap(o, b, a)) + 1e-9
        nx, ny = (o.y[a] - o.y[b]) / length, (o.x[b] - o.x[a]) / length
        bend = abs(nx * (o.x[i] - o.x[a]) + ny * (o.y[i] - o.y[a]))
        side = math.sqrt(min(squared_gap(o, i, a), squared_gap(o, i, b)))
        own = (side > _BALANCE * length) & (bend < min(_BEND * side + _NOISE_M, 2 * _ON_LINE_M))
        o.normal_x[i], o.normal_y[i], o.weight[i] = own * nx, own * ny, own
    for i in range(o.count):  # The last point of a wall takes its neighbour's normal.
        if o.weight[i] == 0:
            for j in (max(i - 1, 0), min(i + 1, last)):
                nx, ny = o.normal_x[j], o.normal_y[j]
                on_line = abs(nx * (o.x[i] - o.x[j]) + ny * (o.y[i] - o.y[j])) < _ON_LINE_M
                if on_line & (o.weight[j] > 0):
                    o.normal_x[i], o.normal_y[i] = nx, ny


@vector_helper
def pick_points(o: Record) -> None:
    """Spread the picks along the outline, favouring surfaces that face a rare way.

    In a corridor these are the door frames, which alone show how far the robot has gone.
    """
    o.weight[0] = o.weight[max(o.count - 1, 0)] = 0.0
    for i in range(o.count - 2):
        o.weight[i + 1] = min(squared_gap(o, i, i + 1), squared_gap(o, i + 1, i + 2))
    xx = xy = yy = 0.0
    for i in range(o.count):
        weight = math.sqrt(min(math.sqrt(o.weight[i]), _SPACING_CAP_M) + _NOISE_M)
        o.weight[i] = weight
        xx += weight * o.normal_x[i] * o.normal_x[i]
        xy += weight * o.normal_x[i] * o.normal_y[i]
        yy += weight * o.normal_y[i] * o.normal_y[i]
    floor = _LEVERAGE_FLOOR * (xx + yy) + 1e-9
    xx, yy = xx + floor, yy + floor
    total = 0.0
    for i in range(o.count):
        nx, ny = o.normal_x[i], o.normal_y[i]
        leverage = yy * nx * nx - 2 * xy * nx * ny + xx * ny * ny
        o.weight[i] *= (leverage if leverage > 0 else 0.5 * (xx + yy)) / (xx + yy)
        total += o.weight[i]
    step, due, count, range_sum = total / MAX_PICKS, 0.0, 0, 0.0
    for i in range(o.count):
        due += o.weight[i]
        if due >= step and count < MAX_PICKS:
            due = min(due - step, step)
            o.picks[count] = i
            range_sum += o.range_m[i]
            count += 1
    o.pick_count, o.mean_range_m = count, range_sum / max(count, 1)
