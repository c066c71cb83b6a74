"""`Routes.best` with forecasts, beside networkx's Dijkstra with none."""

import math
from importlib.util import find_spec

import numpy as np

import rtclock
from benchmarks.harness import Figure, Result, SkippedError, interleave

QUESTIONS, WATCHED_S = 200, 3600


def floor(columns: int, rows: int, door_count: int, rng: np.random.Generator) -> tuple:
    """A jittered grid of 4 m that lacks a fifth of its edges. A quarter of the doors are random."""
    cells = [(i, j) for i in range(columns) for j in range(rows)]
    places = {cell: 4 * np.array(cell) + rng.uniform(-1, 1, 2) for cell in cells}
    edges = [((i - 1, j), (i, j)) for i, j in cells if i]
    edges += [((i, j - 1), (i, j)) for i, j in cells if j and (i == 0 or rng.random() < 0.6)]
    doors, times_s = rtclock.DoorMap(find=False), np.arange(float(WATCHED_S))
    for k in rng.permutation(len(edges))[:door_count]:
        a, b = (places[end] for end in edges[k])
        half = (b - a)[::-1] * (0.5, -0.5) / math.dist(a, b)
        doors[f"door{k}"] = (a + b) / 2 + [-half, half]
        period_s = 30 * 20 ** rng.random()
        is_open = (times_s / period_s + rng.random()) % 1 < 0.4
        if len(doors) % 4 == 0:
            is_open = np.cumsum(rng.random(WATCHED_S) < 2 / period_s) % 2 == 1
        doors[f"door{k}"].schedule.observe(times_s, is_open)
    return doors, places, edges


def compare(columns: int, rows: int, door_count: int, **targets: float) -> list[Result | Figure]:
    import networkx

    rng = np.random.default_rng(0)
    doors, places, edges = floor(columns, rows, door_count, rng)
    routes, graph = rtclock.Routes(doors, places, edges), networkx.Graph()
    graph.add_weighted_edges_from((a, b, math.dist(places[a], places[b])) for a, b in edges)
    names = list(places)
    pairs = [(names[a], names[b]) for a, b in rng.integers(len(names), size=(QUESTIONS, 2))]
    pairs = pairs[: 100_000 // len(names)]
    jobs = {
        "best": lambda: [routes.best(*pair, WATCHED_S + k) for k, pair in enumerate(pairs)],
        "dijkstra_path": lambda: [networkx.dijkstra_path(graph, *pair) for pair in pairs],
        "bidirectional_dijkstra": lambda: [
            networkx.bidirectional_dijkstra(graph, *p) for p in pairs
        ],
        "later": lambda: [routes.latest_departure(*pair, WATCHED_S) for pair in pairs],
        "new": lambda: rtclock.Routes(doors, places, edges).best(*pairs[0], WATCHED_S),
    }
    seconds = interleave(jobs, rounds=5)
    us = {name: list(each * 1e6 / len(pairs)) for name, each in seconds.items()}
    size = f"{len(places):,} waypoints and {door_count} doors"
    work = f"`Routes.best`, {size}"
    return [
        Result(
            work, "networkx's `dijkstra_path`", us["best"], us["dijkstra_path"], "us", **targets
        ),
        Result(work, "Its bidirectional one", us["best"], us["bidirectional_dijkstra"], "us"),
        Figure(f"`latest_departure`, {size}", us["later"], "us"),
        Figure(f"A new `Routes` and its first answer, {size}", list(seconds["new"] * 1e3), "ms"),
    ]


def run() -> list[Result | Figure]:
    if not find_spec("networkx"):
        raise SkippedError("pip install networkx")
    return [*compare(25, 20, 64, must=1, aim=3), *compare(5, 4, 5)[:1], *compare(100, 100, 64)[:1]]
