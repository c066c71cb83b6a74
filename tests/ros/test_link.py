"""What a RosLink publishes, as a real rclpy in another process hears it."""

import os
import signal
import time
from types import SimpleNamespace

import pytest

from rtclock.events import Command
from rtclock.ros import RosLink, RosNode
from rtclock.ros.guard import KIND, REACHED_KIND, READERS
from rtclock.ros.node import message_type
from tests.runtime.fakes import wait_until
from tests.runtime.test_links import command

STAMPED = "geometry_msgs/TwistStamped"


@pytest.fixture
def link(peer):
    peer.subscribe("/cmd_vel", message_type(STAMPED))
    with RosLink(node=RosNode([]), max_speed_m_s=0.3, max_turn_rad_s=0.8) as link:
        yield link


def velocities(peer):
    return [(m.twist.linear.x, m.twist.angular.z) for m in peer.messages("/cmd_vel")]


def drive(link, peer):
    command(link, Command.OUTPUT, 0, 0, 0.5)
    command(link, Command.OUTPUT, 1, 0, -1.0)
    wait_until(lambda: velocities(peer)[-1:] == [(0.15, -0.8)])


def falls_silent(peer, link):
    """Though the loop's heartbeat goes on."""

    def is_silent():
        command(link, Command.ALIVE)
        return time.monotonic() - peer.heard["/cmd_vel"][-1][0] > 0.5

    wait_until(lambda: velocities(peer)[-1] == (0, 0) and is_silent(), 10)


def test_outputs_are_shares_of_both_limits_and_are_stamped_with_zero(link, peer):
    drive(link, peer)
    header = peer.messages("/cmd_vel")[-1].header
    assert (header.stamp.sec, header.stamp.nanosec, header.frame_id) == (0, 0, "base_link")


def test_after_a_stop_or_a_fault_the_base_is_left_to_others(link, peer):
    drive(link, peer)
    for channel in (0, 1):
        command(link, Command.OUTPUT, channel, 0, 0.0)
    falls_silent(peer, link)
    drive(link, peer)
    command(link, Command.SAFE)
    falls_silent(peer, link)
    peer.heard.clear()
    link.close()
    peer.topics()  # The peer has had its turn to listen.
    assert not velocities(peer)


def test_nothing_drives_while_the_guard_is_frozen_and_a_new_one_takes_its_place(link, peer):
    drive(link, peer)
    os.kill(frozen := link.guard.pid, signal.SIGSTOP)
    wait_until(lambda: velocities(peer)[-1] == (0, 0) and "guard" in link.health())
    wait_until(lambda: velocities(peer)[-1] == (0.15, -0.8))
    assert link.guard.pid != frozen


@pytest.mark.parametrize("lacking", [READERS, REACHED_KIND])
def test_nothing_drives_until_the_guards_stop_would_reach_the_base(link, peer, lacking):
    drive(link, peer)
    command(link, Command.SAFE)
    falls_silent(peer, link)
    board = link.guard.board.tolist()
    board[lacking] = 0
    link.guard = SimpleNamespace(ready=True, board=board)  # It beats, but has found no base.
    peer.heard.clear()
    command(link, Command.OUTPUT, 0, 0, 0.5)
    wait_until(lambda: "nothing drives" in link.health() or velocities(peer))
    assert not velocities(peer)
    board[READERS], board[REACHED_KIND] = 1, board[KIND]
    wait_until(lambda: velocities(peer)[-1:] == [(0.15, 0)])


def test_a_base_that_an_earlier_run_left_moving_is_stopped_however_late_it_is_found(
    peer, monkeypatch
):
    def slow_publisher(*arguments, usual=RosNode.publisher, **keywords):
        time.sleep(0.5)  # As on a busy board, which must first load the message's type.
        return usual(*arguments, **keywords)

    monkeypatch.setattr(RosNode, "publisher", slow_publisher)
    monkeypatch.setattr("rtclock.ros.link._DISCOVERY_S", 600)
    with RosLink(node=RosNode([])) as link:
        command(link, Command.ALIVE)
        time.sleep(1)  # Longer than a stop is repeated for.
        peer.subscribe("/cmd_vel", message_type(STAMPED))
        assert set(wait_until(lambda: velocities(peer), 15)) == {(0, 0)}
