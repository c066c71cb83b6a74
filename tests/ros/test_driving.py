"""The README's law on real robots' scans, through the node."""

import re

import numpy as np
import pytest

import rtclock
from rtclock.ros import RosLink, RosSource, RosTopics
from rtclock.ros.guard import READERS
from rtclock.ros.node import message_type as kind
from tests.ros.environment import ROOT
from tests.ros.test_node import PLAIN, mount, scan_of, wait_until

DRIVE_S, SETTLING_S, STOPPING_S, HAZARD_S = 4.0, 1.5, 0.65, 4.0


@pytest.fixture(scope="module")
def wander():
    law = re.search(r"@rtclock.control_law.*?\n\n\n", (ROOT / "README.md").read_text(), re.S)[0]
    exec(law, names := {"rtclock": rtclock})
    return names["wander"]


def free_stretch(data, count):
    """The first scans in a row on which the robot drove ahead, with its lane empty."""
    front_m = data["body_m"][0] if "body_m" in data else 0.0
    points_m = np.minimum(data["ranges_m"], 100) * np.exp(1j * data["angles_rad"])
    in_lane = (abs(points_m.real - front_m - 0.4) < 0.4) & (abs(points_m.imag) < 0.3)
    free = data["drove_ahead"] & ~in_lane.any(axis=1)
    first = np.convolve(free, np.ones(count), "valid").argmax()
    return data["ranges_m"][first : first + count]


@pytest.mark.deadline
@pytest.mark.parametrize("name", ["rplidar-posts", "urg-corridor-1"])
def test_it_drives_and_then_stops_for_a_box_and_says_so(peer, data, wander, name):
    found = dict(np.load(data / "driving" / f"{name}.npz"))
    angles_rad, gap_s = found["angles_rad"], float(np.median(np.diff(found["times_s"])))
    driving = free_stretch(found, round(DRIVE_S / gap_s))
    noise_m = np.random.default_rng(0).normal(0, 0.004, (round(HAZARD_S / gap_s), angles_rad.size))
    standing = driving[-1] + noise_m
    standing[:, np.cos(angles_rad) > np.cos(np.arctan2(0.1, 0.45))] = 0.45
    # As a sensor that is fitted backwards, whose driver sends NaN for no return.
    view_rad = float(angles_rad[1] - angles_rad[0]) * angles_rad.size
    rows = np.nan_to_num(np.r_[driving, standing], nan=np.nan, posinf=np.nan)
    scans = [scan_of(row, float(angles_rad[0]) - np.pi, view_rad) for row in rows]
    for scan in scans:
        scan.range_min, scan.range_max = 0.02, 30.0
    mount(peer, "/tf_static", 180, "base_link", 0.0)
    peer.subscribe("/cmd_vel", kind(PLAIN))
    peer.subscribe("/rtclock/blocked", kind("std_msgs/String"))
    peer.subscribe("/diagnostics", kind("diagnostic_msgs/DiagnosticArray"))
    peer.advertise("/scan", type(scans[0]), reliable=False)
    body = rtclock.Body(*found["body_m"].tolist()) if "body_m" in found else None
    with (
        RosSource() as source,
        RosLink() as link,
        rtclock.Loop(rtclock.Engine(tick_s=0.02, law=wander, body=body), source, link) as loop,
        RosTopics(loop),
    ):
        wait_until(lambda: peer.readers("/scan") and peer.heard["/cmd_vel"])
        wait_until(lambda: link.guard.ready and link.guard.board[READERS])
        peer.stream("/scan", scans, gap_s)
        wait_until(lambda: len(peer.heard["sent /scan"]) >= len(scans) - 1)
        sent_s = np.array([time_s for time_s, _ in peer.heard["sent /scan"][: len(scans) - 1]])
        heard_s, speeds = np.array([(t, m.linear.x) for t, m in list(peer.heard["/cmd_vel"])]).T
    held, box_s = speeds[heard_s.searchsorted(sent_s) - 1], sent_s[len(driving)]
    assert np.mean(held[(sent_s > sent_s[0] + SETTLING_S) & (sent_s < box_s)] > 0) >= 0.8
    assert not held[sent_s > box_s + STOPPING_S].any()
    assert "obstacle: an obstacle is in its lane" in str(peer.messages("/rtclock/blocked"))
    assert "message='stands: an obstacle" in str(peer.messages("/diagnostics"))
