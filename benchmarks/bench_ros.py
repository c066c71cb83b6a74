"""From a scan to the `cmd_vel` that answers it, and the loop's lateness while ROS is busy.

Another process publishes 40 scans a second, each with a range that names it, and times the first
command that carries that range. Busy, it also sends 500 cues a second. The peer is the least that
a plain rclpy node can do: it answers in the scan's callback, and keeps time with a 1 kHz timer.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import rtclock
from benchmarks.harness import Figure, Result, SkippedError
from rtclock.ros import RosLink, RosNode, RosSource, RosTopics
from rtclock.ros.node import message_type, qos
from tests.ros.environment import NO_ROS, has_ros, private_ros
from tests.ros.peer import Peer

ROUNDS, ROUND_S, LEAD_IN_S = 3, 10.0, 3.0
SCANS, BEAMS, CUE_S, TICK_S = 100, 1080, 0.002, 0.001
SCAN_S = 0.02513  # No whole number of ticks, or every scan of a round would wait as long for one.
FULL_SCALE_M, STEP_M = 10.0, 0.05
TWIST, SCAN, BOOL = "geometry_msgs/Twist", "sensor_msgs/LaserScan", "std_msgs/Bool"


def nearest(robot: rtclock.Robot) -> None:
    robot.commands[0] = robot.nearest(-0.5, 0.5) / FULL_SCALE_M


def _play(peer: Peer, busy: bool) -> None:
    scan = message_type(SCAN)
    shape = {"angle_increment": math.tau / BEAMS, "range_max": FULL_SCALE_M}
    peer.reset()
    peer.subscribe("/cmd_vel", message_type(TWIST))
    scans = [scan(ranges=[1 + index * STEP_M] * BEAMS, **shape) for index in range(SCANS)]
    peer.stream("/scan", scans, SCAN_S)
    if busy:
        cues = [message_type(BOOL)(data=on) for on in (True, False)]
        peer.stream("/rtclock/cue0", cues, CUE_S, reliable=True)


def _delays_ms(peer: Peer) -> np.ndarray:
    """A scan that is skipped waits for the answer to a later one."""
    time.sleep(LEAD_IN_S)
    peer.heard.clear()
    time.sleep(ROUND_S)
    sent, heard = list(peer.heard["sent /scan"]), list(peer.heard["/cmd_vel"])
    answers = [(at_s, round((m.linear.x - 1) / STEP_M)) for at_s, m in heard if m.linear.x]
    delays_s = [
        next(
            (at_s - sent_s for at_s, n in answers if at_s > sent_s and (n - index) % SCANS < 40),
            ROUND_S,
        )
        for sent_s, index in sent[:-20]
    ]
    return 1e3 * np.array(delays_s)


def _ours(peer: Peer, law: rtclock.ControlLaw) -> tuple[np.ndarray, float]:
    node = RosNode([])
    with (
        RosSource(node=node, yaw_rad=0) as source,
        RosLink(node=node, max_speed_m_s=FULL_SCALE_M) as link,
        rtclock.Loop(rtclock.Engine(tick_s=TICK_S), source, link, law) as loop,
        RosTopics(loop),
    ):
        return _delays_ms(peer), loop.timing().lateness_us.p99


@contextmanager
def _plain_node(ticks_s: list[float] | None) -> Iterator[None]:
    with RosNode([], name="plain") as node:
        publisher = node.publisher(TWIST, "cmd_vel", qos(1))

        def answer(scan: Any) -> None:
            twist = publisher.msg_type()
            twist.linear.x = float(np.min(scan.ranges))
            publisher.publish(twist)

        if ticks_s is not None:
            node.raw.create_timer(TICK_S, lambda: ticks_s.append(time.monotonic()))
        with (
            node.subscribed(SCAN, "scan", answer, qos(1, reliable=False)),
            node.subscribed(BOOL, "/rtclock/cue0", lambda _: None, qos(100)),
        ):
            yield


def _theirs(peer: Peer) -> tuple[np.ndarray, float]:
    """The timer runs apart, so that it does not slow the answers. Its phase is the kindest."""
    with _plain_node(None):
        delays_ms = _delays_ms(peer)
    ticks_s: list[float] = []
    with _plain_node(ticks_s):
        time.sleep(ROUND_S)
    ticks = np.array(ticks_s)
    phases_s = ticks[0] + np.linspace(0, TICK_S, 20, endpoint=False)
    slots_s = phases_s[:, None] + TICK_S * np.arange(int(np.ptp(ticks) / TICK_S) - 1)
    late_s = ticks[ticks.searchsorted(slots_s)] - slots_s
    return delays_ms, 1e6 * float(np.percentile(late_s, 99, axis=1).min())


def run() -> list[Result | Figure]:
    if not has_ros():
        raise SkippedError(NO_ROS)
    law, results, plain = rtclock.ControlLaw(nearest), [], "a plain rclpy callback"
    with private_ros(), Peer() as peer:
        for busy in False, True:
            _play(peer, busy)
            rounds = [(*_ours(peer, law), *_theirs(peer)) for _ in range(ROUNDS)]
            ours_ms, ours_us, theirs_ms, theirs_us = zip(*rounds, strict=True)
            state = "busy" if busy else "quiet"
            for share in 50, 99:
                work = f"Scan to cmd_vel, ROS {state}, p{share}"
                ours, theirs = ([np.percentile(r, share) for r in s] for s in (ours_ms, theirs_ms))
                results.append(Result(work, plain, ours, theirs, "ms"))
            late = f"Lateness at 1 kHz, ROS {state}, p99"
            results += [
                Figure(late, ours_us, "us", must=float(np.median(theirs_us)) / 2),
                Figure(f"{late}, of an rclpy timer", theirs_us, "us"),
            ]
    return results
