"""`rtclock doors` on bags of a robot whose sensor is upside down, off centre and faces left."""

import json
import math
import re
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import get_types_from_msg

from rtclock import DoorMap, Recording, save_recording
from rtclock.cli.main import main
from rtclock.storage import PICTURE, kind_of, locked
from tests.building.scenes import ANGLES, is_open, scan_at, shuttle, times
from tests.recordings.writers import EPOCH_S, ROS1, ROS2, laser_scans

PAGE = (Path(__file__).parents[2] / "docs" / "doors.md").read_text()
TF, AHEAD_M = "tf2_msgs/msg/TFMessage", 0.7
AMCL, POSE, ODOMETRY = "PoseWithCovarianceStamped", "PoseStamped", "Odometry"
ROS1.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF))


@cache
def recording():
    times_s = times(0, 330, 0.4)
    ranges_m = [scan_at(t, shuttle(t), is_open(t), angles=math.pi / 2 - ANGLES)[0] for t in times_s]
    return Recording(times_s, ranges_m, ANGLES)


def messages(store, poses, top, prefix):
    def make(name, *fields):
        return store.types[next(k for k in store.types if k.endswith(f"/msg/{name}"))](*fields)

    def header(time_s, frame):
        stamp = make("Time", *divmod(EPOCH_S * 10**9 + round(time_s * 1e9), 10**9))
        return make("Header", *[0] * (store is ROS1), stamp, frame)

    def step(time_s, parent, child, x_m, y_m, *turn):
        place = make("Transform", make("Vector3", x_m, y_m, 0), make("Quaternion", *turn))
        return make("TFMessage", [make("TransformStamped", header(time_s, parent), child, place)])

    for time_ns, scan in laser_scans(recording(), store):
        yield time_ns / 1e9 - EPOCH_S, f"{prefix}/scan", scan
    mount = ("base_link", "laser", AHEAD_M, 0, 0.5**0.5, 0.5**0.5, 0, 0)
    yield from [(0, f"{prefix}/tf_static", step(0, *mount))] * (store is ROS2)
    goal = make("Pose", make("Point", 0, 0, 0), make("Quaternion", 0, 0, 0, 1))
    yield 1, "/goal_pose", make(POSE, header(1, "map"), goal)
    for time_s in times(0, 331, 0.27):
        x_m, y_m, heading = shuttle(time_s)
        x_m, y_m = x_m - AHEAD_M * math.cos(heading), y_m - AHEAD_M * math.sin(heading)
        turn = (0, 0, math.sin(heading / 2), math.cos(heading / 2))
        steps = [("odom", "base_link", x_m - 10, y_m, *turn), *[mount] * (store is ROS1)]
        steps += [(top, "odom", 10, 0, 0, 0, 0, 1)] * (poses == "tf")
        yield from ((time_s + 0.1, f"{prefix}/tf", step(time_s, *each)) for each in steps)
        pose = make("Pose", make("Point", x_m, y_m, 0), make("Quaternion", *turn))
        if poses in (AMCL, ODOMETRY):
            pose = make("PoseWithCovariance", pose, np.zeros(36))
        still = make("Twist", *[make("Vector3", 0, 0, 0)] * 2)
        more = ["base_link", pose, make("TwistWithCovariance", still, np.zeros(36))]
        if poses != "tf":
            fields = more if poses == ODOMETRY else [pose]
            yield time_s, "/where", make(poses, header(time_s, top), *fields)


def write(path, storage="SQLITE3", poses="tf", top="map", prefix=""):
    store, connections = ROS1 if storage == "ROS1" else ROS2, {}
    if store is ROS1:
        bag, encode = rosbag1.Writer(path), store.serialize_ros1
    else:
        bag = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage])
        encode = store.serialize_cdr
    with bag:
        for time_s, topic, each in sorted(messages(store, poses, top, prefix), key=lambda m: m[0]):
            if topic not in connections:
                connections[topic] = bag.add_connection(topic, each.__msgtype__, typestore=store)
            time_ns = round((EPOCH_S + time_s) * 1e9)
            bag.write(connections[topic], time_ns, encode(each, each.__msgtype__))
    return path


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives what was printed, or else the error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["doors", *map(str, arguments)])
        return ended.value.code or capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("name", "bag"),
    [
        ("a", {"storage": "MCAP", "prefix": "/robot"}),
        ("a", {"poses": AMCL}),
        ("a", {"poses": ODOMETRY, "storage": "MCAP"}),
        ("a.bag", {"storage": "ROS1", "poses": POSE}),
    ],
)
def test_each_kind_of_bag_gives_the_door_and_its_timetable(run, tmp_path, name, bag):
    (door,) = json.loads(run(write(tmp_path / name, **bag), "--json"))["doors"]
    assert np.mean(door["ends"], axis=0) == pytest.approx((6, 2.6), abs=0.15)
    assert door["periods_s"] == pytest.approx([40], rel=0.02)
    assert door["next_opening_s"] == pytest.approx(EPOCH_S + 360, abs=2)


def test_the_pages_commands_list_draw_keep_and_edit(run, tmp_path):
    write(tmp_path / "patrol.bag", "ROS1")
    lines = re.findall(r"(?m)^rtclock doors (?!ros2)(.*)", PAGE)
    first, second = (run(*shlex.split(line)) for line in lines)
    assert re.fullmatch(r"door1 .* every (40|39.9|40.1) s, open for 1\d.* s\n", first)
    assert kind_of("patrol-doors.png") == PICTURE
    assert re.findall(r"(?m)^\w+", second) == list(DoorMap.load("doors.npz")) == ["lab", "store"]
    assert "as lab=2,5,3,5" in run("doors.npz", "--remove", "lab", "--door", "x=1,2")
    assert "It has: lab, store" in run("doors.npz", "--remove", "lob")
    with locked("doors.npz"):
        assert "in use" in run("doors.npz", "--remove", "lab")
    assert "another kind" in run("doors.npz", "--state", "patrol.bag")
    assert run("doors.npz", "--remove", "store").startswith("lab ")
    assert list(DoorMap.load("doors.npz")) == ["lab"]


def test_one_map_does_not_replace_another(run):
    for name in "ab":
        DoorMap({name: ((0, 0), (1, 0))}).save(f"{name}.npz")
    assert "would be lost" in run("a.npz", "--state", "b.npz")
    assert run("a.npz", "--state", "a.npz") == run("a.npz", "--state", "c.npz") == run("c.npz")
    assert list(DoorMap.load("b.npz")) == ["b"]


def test_a_missing_map_frame_or_pose_names_what_is_there(run, tmp_path):
    bag = write(tmp_path / "a", top="world")
    assert re.search("to map .*frames are .*world.*/goal_pose.*--map-frame", run(bag))
    assert "no pose has come on /pose" in run(bag, "--pose-topic", "/pose")
    assert run(bag, "--map-frame", "world").startswith("door1")
    save_recording("scans.npz", recording())
    assert "needs a ROS bag" in run("scans.npz")
