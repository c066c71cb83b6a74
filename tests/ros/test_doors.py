"""The node of docs/doors.md, against a real rclpy in another process."""

import json
import math
import re
import shlex
import signal
import time

import numpy as np
import pytest

from rtclock import DoorMap
from rtclock.ros import RosNode
from rtclock.ros.node import message_type as kind
from rtclock.ros.node import ros_module
from tests.building.scenes import ANGLES, BEFORE, ENDS, scan_at
from tests.ros.environment import ROOT
from tests.runtime import fakes

PAGE = (ROOT / "docs" / "doors.md").read_text()
PLACES = [(4, 2.6), (8, 2.6), (6, 9), (30, 30)]  # The third is on a way round; the last on none.


def wait_until(condition):
    return fakes.wait_until(condition, 120)  # A new process may have to compile.


def show(peer, is_open):
    scan = kind("sensor_msgs/LaserScan")(range_max=20.0, angle_increment=math.tau / ANGLES.size)
    scan.header.frame_id, scan.ranges = "laser", scan_at(0, BEFORE, is_open).ranges_m.tolist()
    peer.stream("/scan", [scan], 0.1)


def place(position, orientation):
    position.x, position.y, heading = BEFORE
    orientation.z, orientation.w = math.sin(heading / 2), math.cos(heading / 2)


def localise(peer, frame):
    step = kind("geometry_msgs/TransformStamped")(child_frame_id="laser")
    step.header.frame_id = frame
    place(step.transform.translation, step.transform.rotation)
    message = kind("tf2_msgs/TFMessage")()
    message.transforms = [step]
    peer.stream("/tf", [message])


def latest(peer):
    texts = peer.messages("/rtclock_doors/doors")[-1:]
    return json.loads(texts[0].data) if texts else {"trouble": "", "doors": [{"state": ""}]}


def wait_for_state(peer, state):
    wait_until(lambda: latest(peer)["doors"][0]["state"] == state)


def write_graph(path):
    points = [
        {"properties": {"id": k}, "geometry": {"type": "Point", "coordinates": point}}
        for k, point in enumerate(PLACES)
    ]
    lines = [
        {"properties": {"startid": a, "endid": b}, "geometry": {"type": "LineString"}}
        for a, b in ((0, 1), (0, 2), (2, 1))
    ]
    path.write_text(json.dumps({"features": points + lines}))


def plan(goal):
    service = ros_module("nav_msgs.srv").GetPlan
    request = service.Request()
    request.start.pose.position.x, request.start.pose.position.y = BEFORE[:2]
    request.goal.pose.position.x, request.goal.pose.position.y = map(float, goal)
    with RosNode([], name="asker") as node:
        client = node.raw.create_client(service, "/rtclock_doors/plan")
        wait_until(client.service_is_ready)
        answers = []  # A reply is lost if the server has not yet heard of the client.
        wait_until(
            lambda: answers.append(client.call_async(request)) or any(a.done() for a in answers)
        )
    return next(each for each in answers if each.done()).result().plan.poses


def test_the_node_judges_draws_plans_and_keeps_its_state(peer, start, tmp_path):
    doors, now_s = DoorMap({"lab": ENDS}), time.time()
    doors["lab"].schedule.observe(np.arange(now_s - 3600, now_s), np.arange(3600) % 1800 // 60 == 9)
    doors.save(tmp_path / "doors.npz")
    write_graph(tmp_path / "graph.geojson")
    peer.subscribe("/rtclock_doors/doors", kind("std_msgs/String"))
    peer.subscribe("/rtclock_doors/markers", kind("visualization_msgs/MarkerArray"))
    show(peer, False)
    localise(peer, "odom")
    node = start("-m", *shlex.split(re.search(r"(?m)^rtclock doors ros2.*", PAGE)[0]))
    wait_until(lambda: re.search("to map .*frames are .*odom", latest(peer)["trouble"] or ""))

    localise(peer, "map")
    wait_for_state(peer, "blocked")
    assert latest(peer)["doors"][0]["waits_s"][0] > 60
    wait_until(lambda: "blocked" in peer.messages("/rtclock_doors/markers")[-1].markers[-1].text)
    line = peer.messages("/rtclock_doors/markers")[-1].markers[1]
    assert (line.header.frame_id, *((p.x, p.y) for p in line.points)) == ("map", *ENDS)
    poses = plan(PLACES[1])
    assert [(p.pose.position.x, p.pose.position.y) for p in poses] == [PLACES[k] for k in (0, 2, 1)]
    taken_s = poses[-1].header.stamp.sec - poses[0].header.stamp.sec
    assert taken_s == pytest.approx(2 * math.dist(*PLACES[1:3]) / 0.5, abs=1)
    assert not plan(PLACES[3])

    show(peer, True)
    wait_for_state(peer, "open")
    peer.drop("/scan")
    wait_for_state(peer, "unseen")
    assert not any("cmd_vel" in topic for topic in peer.topics())
    node.send_signal(signal.SIGTERM)
    assert node.wait(60) == 0
    assert DoorMap.load(tmp_path / "doors.npz")["lab"].schedule.block["last_s"] > now_s


def test_a_pose_that_amcl_sent_once_places_a_robot_that_stands_still(peer, start):
    pose = kind("geometry_msgs/PoseWithCovarianceStamped")()
    pose.header.frame_id = "map"
    place(pose.pose.pose.position, pose.pose.pose.orientation)
    peer.advertise("/amcl_pose", type(pose), latched=True)
    peer.publish("/amcl_pose", pose)
    peer.subscribe("/rtclock_doors/doors", kind("std_msgs/String"))
    show(peer, False)
    options = ["--pose-topic", "amcl_pose", "--door", "lab=6,2,6,3.2"]
    start("-m", "rtclock", "doors", "ros2:/scan", *options)
    wait_for_state(peer, "blocked")
