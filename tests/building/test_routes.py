import copy
import gc
import json
import math
import pickle
from itertools import pairwise, permutations

import numpy as np
import pytest

from rtclock.building.door_map import DoorMap
from rtclock.building.routes import NoWayError, Routes
from rtclock.errors import InputError
from rtclock.models.schedule.learner import Schedule

pytestmark = pytest.mark.bounds

# A wall along x = 5 has a near door and a far one.
ENDS = {"near": ((5, -0.5), (5, 0.5)), "far": ((5, 4.5), (5, 5.5))}
PLACES = {"dock": (0, 0), "a": (4, 0), "b": (4, 5), "c": (6, 5), "d": (6, 0), "lab": (10, 0)}
EDGES = [("dock", "a"), ("a", "d"), ("d", "lab"), ("a", "b"), ("b", "c"), ("c", "d")]
SHORT, LONG = ["dock", "a", "d", "lab"], ["dock", "a", "b", "c", "d", "lab"]


def teach(door, period_s, open_s, phase_s=0, until_s=2400):
    times_s = np.arange(float(until_s))
    door.schedule.observe(times_s, (times_s - phase_s) % period_s < open_s)


def two_ways(*names):
    doors = DoorMap({name: ENDS[name] for name in names}, find=False)
    return doors, Routes(doors, PLACES, EDGES)


def test_without_doors_it_is_the_shortest_way():
    assert two_ways()[1].best("dock", "lab", 100) == (SHORT, [100, 108, 112, 120], {})
    assert two_ways()[1].best("lab", "lab", 100) == (["lab"], [100], {})


def test_the_way_depends_on_when_it_would_reach_the_door():
    doors, routes = two_ways("near")
    teach(doors["near"], 120, 30)
    assert routes.best("dock", "lab", 2400).waypoints == SHORT
    assert routes.best("dock", "lab", 2425).waypoints == LONG  # It is open now, but not in 10 s.
    route = routes.best("dock", "lab", 2500)
    assert route.waypoints == SHORT
    assert route.waits_s == {"near": pytest.approx(10, abs=2)}
    assert route.times_s == pytest.approx([2500, 2508, 2522, 2530], abs=2)


@pytest.mark.parametrize("seed", range(4))
def test_no_other_way_is_expected_sooner(seed):
    rng = np.random.default_rng(seed)
    places = dict(enumerate(rng.uniform(0, 20, (7, 2))))
    pairs = [pair for pair in permutations(places, 2) if rng.random() < 0.4]
    edges = [(*pair, rng.uniform(1, 40)) if rng.random() < 0.3 else pair for pair in pairs]
    doors = DoorMap({f"d{k}": rng.uniform(6, 14, (2, 2)) for k in range(3)}, find=False)
    for door in doors.values():
        teach(door, rng.uniform(40, 120), 15, rng.uniform(0, 100))
    routes, waited = Routes(doors, places, one_way=edges), 0
    for goal in range(1, 7):
        time_s, others = rng.uniform(2400, 2600), set(places) - {0, goal}
        ways = [[0, *middle, goal] for n in range(6) for middle in permutations(others, n)]
        ways = [routes.along(way, time_s) for way in ways if set(pairwise(way)) <= set(pairs)]
        if not ways:
            with pytest.raises(NoWayError):
                routes.best(0, goal, time_s)
            continue
        route = routes.best(0, goal, time_s)
        assert route.arrival_s == pytest.approx(min(way.arrival_s for way in ways), abs=0.5)
        assert route.times_s == pytest.approx(routes.along(route.waypoints, time_s).times_s)
        waited += sum(bool(way.waits_s) for way in ways)
    assert waited


def test_which_doors_lie_on_an_edge():
    ends = {"inner": ((6, -1), (6, 1)), "outer": ((2, 1), (2, -1)), "side": ((3, 1), (5, 1))}
    places = {"a": (0, 0), "b": (9, 0), "c": (0, 1.1), "d": (3, 1.1), "e": (0, 2), "f": (9, 2)}
    routes = Routes(DoorMap(ends), places, [("a", "b"), ("c", "d"), ("e", "f")])
    assert routes.doors_on("a", "b") == ["outer", "inner"]
    assert routes.doors_on("b", "a") == ["inner", "outer"]
    assert routes.doors_on("c", "d") == ["outer"]  # Its ends were placed a little short.
    assert routes.doors_on("e", "f") == []


@pytest.mark.parametrize("x_m", [4.99, 5, 5.01])
def test_a_waypoint_in_a_doorway_meets_the_door_once(x_m):
    places = {"a": (0, 0), "sill": (x_m, 0), "b": (9, 0)}
    routes = Routes(DoorMap(ENDS), places, list(pairwise(places)))
    for way in (list(places), list(places)[::-1]):
        assert [door for pair in pairwise(way) for door in routes.doors_on(*pair)] == ["near"]


def test_it_follows_doors_that_are_added_renamed_retaught_and_removed():
    doors, routes = two_ways()
    assert routes.best("dock", "lab", 2430).waypoints == SHORT
    doors["near"] = ENDS["near"]
    teach(doors["near"], 120, 30)
    assert routes.best("dock", "lab", 2430).waypoints == LONG
    doors.rename("near", "gate")
    assert routes.doors_on("a", "d") == ["gate"]
    doors["gate"].schedule = Schedule()
    teach(doors["gate"], 120, 60)
    assert routes.best("dock", "lab", 2430).waypoints == SHORT
    del doors["gate"]
    assert routes.best("dock", "lab", 2470).waits_s == {}


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_plans_by_its_own_doors(clone):
    doors, routes = two_ways("near")
    routes.best("dock", "lab", 0)
    twin = clone(routes)
    del doors, routes
    gc.collect()
    teach(twin.doors["near"], 120, 30)
    assert twin.best("dock", "lab", 2430).waypoints == LONG


def test_the_latest_departure_arrives_no_later():
    doors, routes = two_ways("near", "far")
    for door in doors.values():
        teach(door, 120, 30)
    assert routes.latest_departure("dock", "lab", 2405) == 2405  # It is open.
    leave_s = routes.latest_departure("dock", "lab", 2440)
    assert leave_s == pytest.approx(2508, abs=3)  # It reaches the door as that opens.
    now, later = (routes.best("dock", "lab", time_s, keep=False) for time_s in (2440, leave_s))
    assert later.arrival_s <= now.arrival_s + 1
    by_s = routes.latest_departure("dock", "lab", 2440, arrive_by_s=2600)
    assert by_s == pytest.approx(2540, abs=3)
    with pytest.raises(NoWayError, match="within 30 s"):
        routes.latest_departure("dock", "lab", 2440, arrive_by_s=2470)


def turns_while_both_stay_shut(seed, keep):
    """Two doors open at random. Then they stay shut, and the robot thinks again each second."""
    rng, doors = np.random.default_rng(seed), DoorMap(ENDS, find=False)
    for door in doors.values():
        times_s = np.arange(6000.0)
        door.schedule.observe(times_s, np.cumsum(rng.random(6000) < 1 / 100) % 2 == 1)
    places = PLACES | {"lab": (10, 2.5), "half": (4, 2.5)}
    edges = [("a", "half"), ("half", "b"), ("a", "d"), ("b", "c"), ("c", "lab"), ("d", "lab")]
    routes, here, time_s, path = Routes(doors, places, edges), "a", 6000.0, ["a"]
    while time_s < 6400:
        if here != "half":
            doors[{"a": "near", "b": "far"}[here]].schedule.observe(time_s, False)
        route = routes.best(here, "lab", time_s, keep=keep)
        if route.waypoints[1] in "cd":
            time_s += 1
        else:
            path.append(here := route.waypoints[1])
            time_s = route.times_s[1]
    return sum(a == b for a, b in zip(path, path[2:], strict=False))


def test_it_does_not_dither_between_two_shut_doors():
    kept, afresh = ([turns_while_both_stay_shut(s, keep) for s in range(4)] for keep in (1, 0))
    assert max(kept) <= 4
    assert sum(afresh) > 3 * sum(kept)


def test_it_does_give_up_a_door_that_stays_shut():
    doors, routes = two_ways("near")
    teach(doors["near"], 30, 20)
    for time_s in range(2400, 2700):
        doors["near"].schedule.observe(time_s, False)
        ways = routes.best("a", "lab", time_s).waypoints
        assert time_s > 2400 or ways == SHORT[1:]
    assert ways == LONG[1:]


def test_it_does_not_keep_to_a_way_that_would_miss_the_deadline():
    doors, places = DoorMap({"near": ENDS["near"]}), {"a": (4, 0), "b": (6, 0), "round": (5, 9)}
    routes = Routes(doors, places, [("a", "b", 4), ("a", "round", 2), ("round", "b", 2.5)])
    teach(doors["near"], 120, 30, until_s=600)
    assert routes.best("a", "b", 650).waypoints == ["a", "round", "b"]
    del doors["near"]
    assert routes.best("a", "b", 650).waypoints == ["a", "round", "b"]  # Half a second is no cause.
    assert routes.best("a", "b", 650, within_s=4.2).waypoints == ["a", "b"]


def test_a_given_way_must_follow_edges():
    with pytest.raises(InputError, match="No edge leads from 'dock' to 'lab'"):
        two_ways()[1].along(["dock", "lab"], 0)


def test_a_caller_may_use_up_its_route():
    routes = two_ways()[1]
    routes.best("dock", "lab", 0).waypoints.reverse()
    assert routes.best("a", "lab", 8).waypoints == SHORT[1:]


def test_no_way_through_says_why():
    doors = DoorMap(ENDS)
    routes = Routes(doors, PLACES, EDGES[:2], one_way=[("lab", "d")])
    assert routes.best("lab", "a", 0).waypoints == ["lab", "d", "a"]
    with pytest.raises(NoWayError, match="No edges lead from 'dock' to 'lab'"):
        routes.best("dock", "lab", 0)
    with pytest.raises(NoWayError, match="No edges"):
        Routes(doors, PLACES).latest_departure("dock", "lab", 0)
    doors["near"].schedule.observe(np.arange(0.0, 3 * 86_400, 10), False)
    with pytest.raises(NoWayError, match="at the door 'near'"):
        routes.best("dock", "d", 3 * 86_400)
    assert routes.best("dock", "d", 3 * 86_400, within_s=math.inf).waits_s["near"] > 86_400


def test_the_nearest_waypoint_is_on_this_side_of_the_door():
    routes = Routes(DoorMap(ENDS), {"here": (2, 0), "beyond": (5.5, 0)})
    assert (routes.nearest((4.5, 0)), routes.nearest([5.1, 0])) == ("here", "beyond")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"doors": ENDS}, "needs an rtclock.DoorMap"),
        ({"waypoints": [(0, 0)]}, "must give names to points"),
        ({"waypoints": PLACES | {"a": (0, math.nan)}}, "waypoint 'a' must be"),
        ({"waypoints": PLACES | {"a": (0, 1, 2)}}, "waypoint 'a' must be"),
        ({"edges": ("dock", "a")}, "An edge is two names"),
        ({"edges": [("Dock", "a")]}, "no waypoint 'Dock'. The most alike: 'dock'"),
        ({"edges": [("dock", "a", -1)]}, "seconds from 'dock' to 'a'"),
        ({"speed_m_s": 0}, "speed_m_s"),
    ],
)
def test_a_bad_graph_is_named(change, message):
    with pytest.raises(InputError, match=message):
        Routes(**{"doors": DoorMap(), "waypoints": PLACES, "edges": EDGES} | change)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (((0, 0), "lab", 0), "no waypoint"),
        (("dock", ["lab"], 0), "no waypoint"),
        (("dock", "lab", math.nan), "time_s"),
        (("dock", "lab", 1.8e12), "time_s"),
    ],
)
def test_a_bad_question_is_named(question, message):
    with pytest.raises(InputError, match=message):
        two_ways("near")[1].best(*question)


def feature(kind, coordinates, **properties):
    geometry = {"type": kind} | ({"coordinates": coordinates} if coordinates else {})
    return {"type": "Feature", "properties": properties, "geometry": geometry}


def nav2_graph(tmp_path, *more, encoding="utf-8"):
    features = [
        feature("MultiLineString", None, id=10, startid=0, endid=1),
        feature("Point", [0.0, 0.0], id=0, frame="map", metadata={"class": "dock"}),
        feature("Point", [10, 0, 0], id=1),
        *more,
    ]
    path = tmp_path / "graph.geojson"
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}), encoding)
    return path


def test_a_nav2_graph_is_one_way(tmp_path):
    routes = Routes.from_nav2(DoorMap(ENDS), nav2_graph(tmp_path, encoding="utf-8-sig"))
    assert routes.waypoints == {0: (0, 0), 1: (10, 0)}
    assert list(routes.best(0, 1, 0).waits_s) == ["near"]
    with pytest.raises(NoWayError):
        routes.best(1, 0, 0)


@pytest.mark.parametrize(
    ("metadata", "drive_s"),
    [
        (None, 20),
        ({"speed_limit": 50.0}, 40),
        ({"speed_limit": 0.5}, 40),
        ({"abs_speed_limit": 0.1}, 100),
        ({"abs_speed_limit": 2}, 20),
        ({"abs_time_taken": 7, "abs_speed_limit": 0.1}, 7),
    ],
)
def test_a_nav2_edges_limits_set_its_time(tmp_path, metadata, drive_s):
    back = feature("LineString", [[10, 0], [0, 0]], id=11, startid=1, endid=0, metadata=metadata)
    routes = Routes.from_nav2(DoorMap(), nav2_graph(tmp_path, back))
    assert routes.best(1, 0, 0).arrival_s == pytest.approx(drive_s)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (feature("Point", [1, 1], id=1), "an id of its own"),
        (feature("Point", [1], id=2), "point 2 must be"),
        (feature("Point", [1, 1], id=2, frame="floor2"), "one frame"),
        (feature("LineString", None, id=11, startid=1, endid=7), "edge 11 must join"),
        (feature("LineString", None, id=11, startid="dock"), r"features\[3\].properties.startid"),
    ],
)
def test_a_bad_nav2_graph_is_named(tmp_path, extra, message):
    with pytest.raises(InputError, match=f"graph.geojson.*{message}"):
        Routes.from_nav2(DoorMap(), nav2_graph(tmp_path, extra))


@pytest.mark.parametrize("text", [None, "", "nodes:", "[]", '{"features": []}', "[" * 9999])
def test_a_file_that_is_no_graph_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=r"Cannot use .*other\.json"):
        Routes.from_nav2(DoorMap(), tmp_path / "other.json")
