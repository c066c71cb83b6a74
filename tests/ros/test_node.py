"""The source, the link and the topics, against a real rclpy in another process."""

import json
import logging
import math
import re
import shlex
import signal
import time

import numpy as np
import pytest

import rtclock
from rtclock.cli.main import main
from rtclock.cli.ros_options import ros_node
from rtclock.primitives.ring import RingReader
from rtclock.recordings.reader import read_recording
from rtclock.ros import RosLink, RosNode, RosSource, RosTopics
from rtclock.ros.node import message_type as kind
from rtclock.ros.node import new_message, qos
from rtclock.runtime.services import repeating
from tests.ros.environment import ROOT
from tests.runtime import fakes

PAGE = (ROOT / "docs" / "ros.md").read_text()
PLAIN, STAMPED = "geometry_msgs/Twist", "geometry_msgs/TwistStamped"
ROW = "std_msgs/Float64MultiArray"


def wait_until(condition):
    return fakes.wait_until(condition, 90)  # A new process may have to compile.


def arc(robot):
    robot.commands[0] = 1.0 if robot.clearance(0.4) > 0.5 else 0.0
    robot.commands[1] = -0.5


def scan_of(ranges_m, first_rad=0.0, view_rad=math.tau, frame="laser"):
    scan = kind("sensor_msgs/LaserScan")(range_min=0.12, range_max=8.0, angle_min=first_rad)
    scan.angle_increment, scan.header.frame_id = view_rad / len(ranges_m), frame
    scan.ranges.extend(np.asarray(ranges_m, float).tolist())
    return scan


def room(frame="laser"):
    """Scans of several lengths, with a post at the sensor's left."""
    scans = []
    for count in 240, 360, 453, 300:  # Three in turn would count as frozen.
        ranges_m = np.full(count, 2 + count / 1e4)
        ranges_m[count // 4 - 2 : count // 4 + 3] = 1.0
        scans.append(scan_of(ranges_m, frame=frame))
    return scans


def next_scan(source):
    reader = RingReader(source.feed)
    return wait_until(lambda: source.feed.latest(reader)).ranges_m


def post_deg(source):
    return np.flatnonzero(next_scan(source) == 1).mean()


def velocity(peer, topic="/cmd_vel"):
    last = peer.messages(topic)[-1:]
    return [(t.linear.x, t.angular.z) for t in (getattr(m, "twist", m) for m in last)]


def engine(**settings):
    return rtclock.Engine(**{"tick_s": 0.01, "learners": [], "miss_budget": 1} | settings)


def test_a_late_driver_of_any_qos_is_found_and_silence_is_explained(peer):
    peer.stream("/front/scan", room())
    with RosSource("/scan", yaw_rad=0) as source:
        wait_until(lambda: "publishes /scan; the scan topics are /front/scan" in source.health())
        for reliable in False, True:
            peer.stream("/scan", room(), reliable=reliable)
            assert post_deg(source) == pytest.approx(90, abs=1)
            assert {round(float(next_scan(source)[200]), 3) for _ in range(3)} <= {
                2.024,
                2.03,
                2.036,
                2.045,
            }
            peer.drop("/scan")
            wait_until(lambda: "nothing publishes" in source.health())


def test_no_code_passes_for_a_range_and_nothing_unseen_for_free_space(peer):
    sent = [0.0, math.inf, 8.0, 9.0, 0.005, -1.0, 0.05, -math.inf, math.nan, 3.0]
    peer.stream("/scan", [scan_of(np.repeat(sent, 18), -math.pi / 2, math.pi)])
    with RosSource(yaw_rad=math.pi / 2) as source:
        scan_m = next_scan(source)
    np.testing.assert_allclose(scan_m[9:180:18], [*[math.inf] * 6, 0.001, 0.001, math.inf, 3])
    assert np.isnan(scan_m[181:359]).all()


def test_nan_is_no_return_unless_it_is_a_mask_beside_inf(peer):
    sent = np.full(360, 2.0)
    sent[:40] = math.nan
    peer.stream("/scan", [scan_of(sent)])
    with RosSource(yaw_rad=0) as source:
        assert np.isposinf(next_scan(source)[1:39]).all()
        sent[180] = math.inf
        peer.stream("/scan", [scan_of(sent)])
        wait_until(lambda: np.isnan(next_scan(source)[1:39]).all())


def mounted(yaw_deg, base="base_link", left_m=0.2):
    half_rad = math.radians(yaw_deg) / 2
    move = {"translation": {"y": left_m}, "rotation": {"z": math.sin(half_rad)}}
    move["rotation"]["w"] = math.cos(half_rad)
    step = {"header": {"frame_id": base}, "child_frame_id": "laser", "transform": move}
    return new_message(kind("tf2_msgs/TFMessage"), {"transforms": [step]})


def mount(peer, topic, *how):
    peer.advertise(topic, kind("tf2_msgs/TFMessage"), latched=True)
    peer.publish(topic, mounted(*how))


def test_no_scan_passes_before_the_mounting_is_known(peer):
    peer.advertise("/tf_static", kind("tf2_msgs/TFMessage"), latched=True)
    peer.stream("/scan", room())
    with RosSource() as source, RosSource(yaw_rad=0.5, upside_down=True) as stated:
        source.on_scan = (passed := []).append
        wait_until(lambda: "/tf_static" in source.health())
        assert not source.feed.written
        peer.publish("/tf_static", mounted(180))
        assert post_deg(source) == pytest.approx(270, abs=1)
        assert post_deg(stated) == pytest.approx(270 + math.degrees(0.5), abs=1)
        assert tuple(source.feed.offset_m) == wait_until(lambda: passed)[0].offset_m == (0, 0.2)
        assert passed[-1].time_s == pytest.approx(time.time(), abs=30)


def test_a_mounting_that_is_published_again_replaces_the_first(peer):
    mount(peer, "/tf_static", 0)
    peer.stream("/scan", room())
    with RosSource() as source:
        assert post_deg(source) == pytest.approx(90, abs=1)
        peer.publish("/tf_static", mounted(180))
        fakes.wait_until(lambda: post_deg(source) == pytest.approx(270, abs=1), 15)


@pytest.mark.parametrize(("topic", "namespace"), [("scan", "/robot1"), ("/robot1/scan", "/")])
def test_a_robot_in_a_namespace_has_its_own_mounting(peer, topic, namespace):
    mount(peer, "/tf_static", 0), mount(peer, "/robot1/tf_static", 90)
    peer.stream("/robot1/scan", room())
    with RosSource(topic, node=RosNode(["--ros-args", "-r", f"__ns:={namespace}"])) as source:
        wait_until(lambda: post_deg(source) == pytest.approx(180, abs=1))


def test_a_law_gets_no_scan_on_a_guess(peer, monkeypatch):
    monkeypatch.setattr("rtclock.ros.source._FRAMES_WAIT_S", 1.0)
    mount(peer, "/tf_static", 90, "chassis")
    peer.stream("/scan", room()), peer.stream("/base/scan", room("base_link"))
    with (
        RosSource() as unknown,
        RosSource(base_frame="chassis") as named,
        RosSource(guess_front=True) as watching,
        RosSource("/base/scan") as at_the_base,
    ):
        wait_until(lambda: re.search("frames are chassis, laser.*--yaw-deg", unknown.health()))
        found = [post_deg(each) for each in (named, watching, at_the_base)]
        assert found == pytest.approx([180, 90, 90], abs=1)
        assert not unknown.feed.written


def test_two_senders_of_one_frame_are_refused_but_an_idle_publisher_is_no_matter(peer):
    peer.stream("/scan", room())
    with RosSource(yaw_rad=0) as source:
        rival = source.node.publisher("sensor_msgs/LaserScan", "/scan", qos(1))
        wait_until(lambda: source.feed.written > 3 and source.health() == "ok")

        def send():
            scan = scan_of([5.0] * 90)
            scan.header.stamp = source.node.now().to_msg()
            rival.publish(scan)

        with repeating("rival", send, 0.05, print):
            wait_until(lambda: "has 2 publishers" in source.health())
            written, refused = source.feed.written, source.counters["refused"]
            wait_until(lambda: source.counters["refused"] > refused + 30)
            assert source.feed.written == written
        source.node.withdraw(rival)
        assert post_deg(source) == pytest.approx(90, abs=1)


def test_sensors_that_share_a_topic_are_chosen_by_name(peer):
    peer.stream("/scan", [room("rear")[0], scan_of([5.0] * 90, frame="front")])
    with RosSource(yaw_rad=0) as both, RosSource(yaw_rad=0, frame="front") as front:
        wait_until(lambda: "ros2:/scan:front" in both.health())
        assert all((next_scan(front) == 5).all() for _ in range(3))
        assert both.feed.written <= 1


def test_a_late_base_of_either_type_is_driven_and_stops_when_scans_are_old(peer):
    peer.stream("/scan", room())
    with (
        RosSource(yaw_rad=0) as source,
        RosLink(max_turn_rad_s=1.0) as link,
        rtclock.Loop(engine(), source, link, arc),
    ):
        for name in PLAIN, STAMPED:
            peer.drop("/cmd_vel")
            peer.heard.clear()
            peer.subscribe("/cmd_vel", kind(name))
            wait_until(lambda: velocity(peer) == [(0.2, -0.5)] and len(peer.heard["/cmd_vel"]) > 9)
            assert type(peer.messages("/cmd_vel")[-1]) is kind(name)
        assert np.median(np.diff([time_s for time_s, _ in peer.heard["/cmd_vel"]])) < 0.1
        peer.stream("/scan", room(), age_s=2.0)
        wait_until(lambda: velocity(peer) == [(0, 0)] and "s old" in source.health())
        peer.stream("/scan", room())
        wait_until(lambda: velocity(peer) == [(0.2, -0.5)])
    wait_until(lambda: velocity(peer) == [(0, 0)])


def test_topics_carry_a_trial_a_cue_and_the_odometry(peer, sim_model):
    robot = rtclock.SimulatedRobot(seed=1)
    peer.stream("/a/front", [scan_of(row) for row in robot.record(20).ranges_m], 0.1)
    taken = {"tone": "std_msgs/Int32", "reward": "std_msgs/Float64", "bumper": "std_msgs/Bool"}
    given = {"odom": "nav_msgs/Odometry", "estimate": ROW, "answer": "std_msgs/Int32"}
    given |= {"felt_time": "std_msgs/Float64"}
    for name, each in taken.items():
        peer.advertise(f"/a/rtclock/{name}", kind(each))
    for name, each in given.items():
        peer.subscribe(f"/a/rtclock/{name}", kind(each))
    peer.subscribe("/tf", kind("tf2_msgs/TFMessage"))
    peer.subscribe("/diagnostics", kind("diagnostic_msgs/DiagnosticArray"))

    def say(name, data):
        peer.publish(f"/a/rtclock/{name}", kind(taken[name])(data=data))

    def heard(name):
        return wait_until(lambda: peer.messages(f"/a/rtclock/{name}"))[-1]

    node = RosNode(shlex.split("--ros-args -r __ns:=/a -r scan:=front -r ~/cue2:=~/bumper"))
    learning = rtclock.Engine(sim_model, tick_s=0.01, learners=["agent"], miss_budget=1)
    with (
        RosSource(node=node, yaw_rad=0) as source,
        rtclock.Loop(learning, source) as loop,
        RosTopics(loop, tf=True),
    ):
        wait_until(lambda: all(peer.readers(f"/a/rtclock/{name}") for name in taken))
        wait_until(lambda: all(node.raw.count_subscribers(f"/a/rtclock/{name}") for name in given))
        odom = heard("odom")
        say("tone", 7), say("bumper", True), say("tone", 1)
        began_s = loop.snapshot().time_s
        wait_until(lambda: loop.snapshot().time_s > began_s + 1)
        say("tone", 2)
        assert heard("answer").data in (2, 3)
        say("reward", 1.0)
        wait_until(lambda: loop.snapshot().correct == 1)
        assert heard("estimate").data[0] == loop.snapshot().estimate.seconds
        wait_until(lambda: heard("felt_time").data > 1)
        assert any(output.action for output in loop.news())
        assert learning.block["out"]["cues"] == 0b100
        assert not {"/cmd_vel", "/a/cmd_vel"} & set(peer.topics())
        assert (odom.header.frame_id, odom.child_frame_id) == ("rtclock_odom", "laser")
        wait_until(lambda: heard("odom").pose.covariance[0] > odom.pose.covariance[0] > 0)
        assert wait_until(lambda: peer.messages("/tf"))[0].transforms[0].child_frame_id == "laser"
        assert abs(time.time() - heard("odom").header.stamp.sec) < 3
        peer.drop("/a/front")
        wait_until(lambda: "stale scans" in peer.messages("/diagnostics")[-1].status[0].message)


def test_actions_are_published_and_a_lossy_sender_is_named(peer, caplog):
    peer.advertise("/rtclock/reward", kind("std_msgs/Float64"), reliable=False)
    for name in "act", "cue_action":
        peer.subscribe(f"/rtclock/{name}", kind("std_msgs/Int32"))
    cues = [kind("std_msgs/Bool")(data=on) for on in (True, True, True, False)]
    peer.stream("/rtclock/cue0", cues, reliable=True)
    acting = engine(learners=["period", "cue"], answer_wait_s=0.05)
    with rtclock.Loop(acting) as loop, RosTopics(loop):
        wait_until(lambda: peer.heard["/rtclock/act"] and peer.heard["/rtclock/cue_action"])
        assert "/tf" not in peer.topics()
        made = {output.act_number for output in loop.news() if output.act_now}
        assert peer.messages("/rtclock/act")[0].data in made
        assert peer.messages("/rtclock/cue_action")[0].data == 1
        wait_until(lambda: "/rtclock/reward is not heard" in caplog.text)


def test_record_takes_the_same_source_and_silence_names_the_topics(peer, tmp_path, monkeypatch):
    peer.stream("/b/scan", room())
    record = f"record ros2:scan -o {tmp_path}/s.npz --duration 0.5 --yaw-deg 90 --fov-deg 100"
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*record.split(), "--ros-args", "-r", "__ns:=/b"])
    recording = read_recording(tmp_path / "s.npz")
    assert recording.ranges_m.shape[1] == 101
    assert len(recording) > 3
    monkeypatch.setattr("rtclock.cli.sources._DISCOVERY_S", 0)
    (config := tmp_path / "run.toml").write_text("lock_all_memory = false")
    monkeypatch.setattr(logging.getLogger("rtclock"), "handlers", [])
    with RosSource("/b/scan", node=ros_node(()), yaw_rad=0) as found:
        next_scan(found)
        for command in (
            f"calibrate -o {tmp_path}/m.npz",
            "evaluate",
            f"run --config {config} --source",
        ):
            with pytest.raises(SystemExit, match=r"No scan came.*the scan topics are /b/scan"):
                main([*command.split(), "ros2:/scan", "--duration", "0.1"])


def block(language, containing):
    (found,) = [b for b in re.findall(f"```{language}\n(.*?)```", PAGE, re.S) if containing in b]
    return found


def test_the_page_leads_from_a_robot_to_a_learned_door(peer, start, tmp_path):
    (tmp_path / "door.py").write_text(block("python", "watch_door"))
    (tmp_path / "door.toml").write_text(block("toml", "zones.door"))
    peer.subscribe("/rtclock/zones/door/forecast", kind(ROW))
    peer.subscribe("/rtclock/odom", kind("nav_msgs/Odometry"))
    robot, run = (start("-m", *block("sh", word).split(), "--json") for word in ("--door", "--law"))

    def knows_the_period():
        assert run.poll() is None, run.communicate()[1]
        rows = peer.messages("/rtclock/zones/door/forecast")[-1:]
        return rows and rows[0].data[-1] == pytest.approx(3, rel=0.1)

    fakes.wait_until(knows_the_period, 90)
    results = []
    for process in run, robot:
        process.send_signal(signal.SIGINT)
        results.append(json.loads(process.communicate(timeout=30)[0]))
    ran, played = results
    assert ran["zones"]["door"]["opens_s"] == pytest.approx(time.time(), abs=10)
    assert (played["collisions"], played["last_command"]) == (0, [0, 0])
    assert 0.45 < played["distance_m"] < 0.7
    odom = peer.messages("/rtclock/odom")[-1]
    assert odom.child_frame_id == "base_footprint"
    assert odom.pose.pose.position.x == pytest.approx(played["distance_m"], abs=0.05)
    assert (tmp_path / "door.state").exists()
