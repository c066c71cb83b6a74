"""A base with no time-out, as a TurtleBot3 is, stops whatever happens to the program."""

import os
import signal
import time

import pytest

from rtclock.ros.node import message_type
from tests.runtime import endings

pytestmark = pytest.mark.deadline

SETUP = "from rtclock.ros import RosLink\nlink = RosLink()"
SPINNING = """
import rclpy, rtclock
from rtclock.ros import RosLink
{law}
engine = rtclock.Engine(tick_s=0.02, learners=[], perceives_time=False, motion=False, miss_budget=1)
{early}
with RosLink() as link, rtclock.Loop(engine, None, link, ahead):
    {late}
    node = rclpy.create_node("mine")
    open("spinning", "w").close()
    rclpy.spin(node)
"""


def base(peer, kind="TwistStamped", reliable=True):
    peer.subscribe("/cmd_vel", message_type(f"geometry_msgs/{kind}"), reliable=reliable)
    return lambda: [(t, getattr(m, "twist", m).linear.x) for t, m in list(peer.heard["/cmd_vel"])]


@pytest.mark.parametrize("number", endings.FATAL, ids=lambda number: number.name)
def test_a_signal_to_the_terminals_group_stops_the_base(peer, tmp_path, number):
    heard = base(peer, *("Twist", False) * (number == signal.SIGQUIT))
    with endings.program(tmp_path, SETUP) as run:
        endings.check_ending(run, heard, lambda: os.killpg(run.pid, number))


def test_so_do_a_suspension_a_held_gil_and_a_killed_guard(peer, tmp_path):
    with endings.program(tmp_path, SETUP) as run:
        endings.check_freezes(run, base(peer))


def test_a_stalled_terminal_delays_neither_the_stop_nor_the_exit(peer, tmp_path):
    endings.check_stalled_terminal(tmp_path, base(peer), "ros2:/cmd_vel", signal.SIGHUP)


def test_the_guard_costs_little_and_falls_silent_beside_a_frozen_program(peer, tmp_path):
    heard = base(peer)
    with endings.program(tmp_path, SETUP) as run:
        endings.wait_to_drive(run, heard)
        assert endings.cpu_share(endings.guard_of(run), 2) < 0.01
        endings.stops(run, heard, lambda: run.send_signal(signal.SIGSTOP))
        time.sleep(1.2)
        assert time.monotonic() - heard()[-1][0] > 0.6
        assert heard()[-1][1] == 0


@pytest.mark.parametrize(("when", "number"), [("early", signal.SIGTERM), ("late", signal.SIGINT)])
def test_a_signal_that_rclpy_catches_stops_the_base_and_the_spin(peer, tmp_path, when, number):
    starts = {"early": "", "late": ""} | {when: "rclpy.init()"}
    (tmp_path / "program.py").write_text(SPINNING.format(law=endings.LAW, **starts))
    with endings.started(tmp_path, "program.py") as run:
        endings.wait_until((tmp_path / "spinning").exists, 180)
        endings.check_ending(run, base(peer), lambda: run.send_signal(number))
