"""The search for the soonest arrival: A*, in which a door's cost depends on when it is reached.

A door is a node of its own, so its forecast is asked for only if a promising way gets there. To
arrive later at a door is never to pass it sooner, so the first time at each node is the best.
"""

import math

import numpy as np
from numpy.typing import NDArray

from rtclock.models.schedule.kernel import expected_wait_at
from rtclock.primitives.block import Bytes, Record, array, layout
from rtclock.primitives.jit import helper, kernel
from rtclock.primitives.memory import header, view

GRAPH = layout(
    serve=np.int64,
    fastest_m_s=np.float64,
    points=array(np.float64, ndim=2),
    schedules=array(np.int64),  # For each node, the address of its door's schedule, or 0.
    first_edges=array(np.int64),  # A node's edges end where the next node's begin.
    targets=array(np.int64),
    drives_s=array(np.float64),
    # The rest is workspace.
    reached_s=array(np.float64),
    waits_s=array(np.float64),
    sources=array(np.int64),
    done=array(np.bool_),
    queued=np.int64,
    keys_s=array(np.float64),  # A binary heap, with room for each edge and the start.
    nodes=array(np.int64),
)


@helper
def _push(g: Record, key_s: float, node: int) -> None:
    keys_s, nodes, at = view(g.keys_s), view(g.nodes), g.queued
    g.queued += 1
    while at and keys_s[(at - 1) >> 1] > key_s:
        parent = (at - 1) >> 1
        keys_s[at], nodes[at], at = keys_s[parent], nodes[parent], parent
    keys_s[at], nodes[at] = key_s, node


@helper
def _pop(g: Record) -> int:
    g.queued -= 1
    keys_s, nodes, last = view(g.keys_s), view(g.nodes), g.queued
    first, at, child = nodes[0], 0, 1
    while child < last:
        child += keys_s[child + 1] < keys_s[child]
        if keys_s[last] <= keys_s[child]:
            break
        keys_s[at], nodes[at], at, child = keys_s[child], nodes[child], child, 2 * child + 1
    keys_s[at], nodes[at] = keys_s[last], nodes[last]
    return first


@kernel
def find_way(block: Bytes, start: int, goal: int, time_s: float, way: NDArray[np.float64]) -> int:
    """Fill `way`, from the goal back, with rows of: the node, when it is reached, the wait there.

    Returns how many rows, or 0 if no edges lead to the goal.
    """
    g = header(block, GRAPH)
    points, reached_s, waits_s = view(g.points), view(g.reached_s), view(g.waits_s)
    sources, done = view(g.sources), view(g.done)
    for node in range(done.size):
        reached_s[node], waits_s[node], done[node] = math.inf, 0.0, False
    reached_s[start], sources[start] = time_s, -1
    view(g.nodes)[0], g.queued = start, 1
    while g.queued:
        node = _pop(g)
        if node == goal:
            break
        if done[node]:
            continue
        done[node], schedule = True, view(g.schedules)[node]
        for edge in range(view(g.first_edges)[node], view(g.first_edges)[node + 1]):
            target, then_s = view(g.targets)[edge], reached_s[node] + view(g.drives_s)[edge]
            if schedule and then_s < reached_s[target]:  # A door has one edge.
                waits_s[node] = expected_wait_at(g.serve, schedule, reached_s[node])
                then_s += waits_s[node]
            if then_s < reached_s[target] and not done[target]:
                reached_s[target], sources[target] = then_s, node
                x_m, y_m = points[goal, 0] - points[target, 0], points[goal, 1] - points[target, 1]
                _push(g, then_s + math.sqrt(x_m * x_m + y_m * y_m) / g.fastest_m_s, target)
    count, node = 0, goal if reached_s[goal] < math.inf else -1
    while node >= 0:
        way[count, 0], way[count, 1], way[count, 2] = node, reached_s[node], waits_s[node]
        count, node = count + 1, sources[node]
    return count
