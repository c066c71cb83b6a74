"""Living on a real ROS system: its time, its arguments, its packages and its service manager."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import rtclock
from rtclock.cli.main import main
from rtclock.cli.ros_options import fold_ros_arguments
from rtclock.errors import MissingExtraError, require_extra
from rtclock.ros import RosNode, RosSource, RosTopics
from rtclock.ros.node import message_type as kind
from tests.ros.environment import ROOT
from tests.ros.test_node import ROW, room, scan_of, wait_until
from tests.runtime.logs import at_a_door

UNIT = ROOT / "deploy" / "rtclock-ros@.service"


@pytest.mark.deadline
@pytest.mark.parametrize("rate", [0.5, 2])
def test_speeds_forecasts_and_stamps_are_by_ros_time(peer, rate):
    robot, zones = at_a_door(360), {"door": rtclock.Zone(-10, 10, near_m=1.0, far_m=2.5)}
    robot.drive(0.2, 0.0)
    scans = [scan_of(row, frame="base_link") for row in robot.record(4).ranges_m]
    for name, each in ("odom", "nav_msgs/Odometry"), ("zones/door/forecast", ROW):
        peer.subscribe(f"/rtclock/{name}", kind(each))
    peer.simulate(rate, 1000.0)
    engine = rtclock.Engine(tick_s=0.01, learners=[], zones=zones, perceives_time=False)
    with (
        RosSource(node=RosNode(["--ros-args", "-p", "use_sim_time:=true"])) as source,
        rtclock.Loop(engine, source) as loop,
        RosTopics(loop),
    ):
        wait_until(lambda: peer.messages("/rtclock/zones/door/forecast"))
        began, began_s = loop.snapshot(), time.monotonic()
        peer.stream("/scan", scans, 0.1 / rate)
        wait_until(lambda: len(peer.heard["/rtclock/odom"]) >= 20)
        now, took_s, ros_s = loop.snapshot(), time.monotonic() - began_s, peer.now_s()
    odoms = peer.messages("/rtclock/odom")[5:20]
    assert np.median([m.twist.twist.linear.x for m in odoms]) == pytest.approx(0.2, rel=0.25)
    assert (now.time_s - began.time_s) / took_s == pytest.approx(rate, rel=0.25)
    since_s = peer.messages("/rtclock/zones/door/forecast")[-1].data[0]
    times_s = now.wall_s, odoms[-1].header.stamp.sec, since_s
    assert times_s == pytest.approx([ros_s] * 3, abs=8)


@pytest.mark.parametrize(
    ("typed", "ours", "theirs"),
    [
        ("--ros-args --param a:=b --disable-stdout-logs", "", "--param a:=b --disable-stdout-logs"),
        ("--param x=1 --ros-args -r a:=b --param y=2", "--param x=1 --param y=2", "-r a:=b"),
        ("--ros-args -e /x --new-flag -- --json --ros-args", "--json", "-e /x --new-flag"),
        ("--ros-args --log-level=warn --ros-args -p a:=1", "", "--log-level warn -p a:=1"),
        ("--ros-args --log-file-name a --json", "--json", "--log-file-name a"),
    ],
)
def test_ros_arguments_are_told_from_rtclocks(typed, ours, theirs):
    expected = ours.split() + [f"--ros-args={word}" for word in theirs.split()]
    assert fold_ros_arguments(typed.split()) == expected


def test_all_of_ros_arguments_reach_it(peer, tmp_path, capsys):
    peer.stream("/c/scan", room("base_link"))
    theirs = "--ros-args --param a:=b --disable-stdout-logs --enable-rosout-logs -r __ns:=/c --"
    with pytest.raises(SystemExit, match=r"^0$"):
        main(f"record ros2:scan {theirs} -o {tmp_path}/s.npz --duration 2 --json".split())
    assert json.loads(capsys.readouterr().out)["scans"]


def test_a_matplotlib_that_does_not_load_gets_one_line(tmp_path, monkeypatch, capsys):
    fails = "import sys; print('Traceback', file=sys.stderr); raise ImportError('multiarray')"
    (tmp_path / "matplotlib.py").write_text(fails)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "matplotlib", raising=False)
    with pytest.raises(MissingExtraError, match=r"newer matplotlib: run pip install .\.\[plot"):
        require_extra("matplotlib", "plot")
    assert not capsys.readouterr().err


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_unit_verifies():
    command = ["systemd-analyze", "verify", "--recursive-errors=no", UNIT]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_the_units_command_finds_ros_with_only_the_units_environment(peer, tmp_path):
    text, setup = (
        UNIT.read_text().replace("/var/log/rtclock", f"{tmp_path}/log"),
        tmp_path / "setup",
    )
    given = dict(re.findall(r"(\w+)=(\S+)", " ".join(re.findall("Environment=(.*)", text))))
    kept = [name for name in os.environ if re.search("PATH$|^NUMBA|^ROS_(?!LOG)|^RMW", name)]
    setup.write_text("".join(f"export {n}={shlex.quote(os.environ[n])}\n" for n in kept))
    del given["NUMBA_CACHE_DIR"]  # It would compile everything afresh.
    line = re.search("ExecStart=(.*)", text)[1].replace("${ROS_SETUP}", str(setup))
    line = line.replace("/opt/rtclock/bin/rtclock", f"{sys.executable} -m rtclock")
    (tmp_path / "rtclock.toml").write_text('source = "ros2:/scan"\nlock_all_memory = false')
    peer.stream("/scan", room("base_link"))
    peer.subscribe("/diagnostics", kind("diagnostic_msgs/DiagnosticArray"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(given.setdefault("NOTIFY_SOCKET", str(tmp_path / "notify")))
        systemd.settimeout(180)
        command = shlex.split(line.replace("/etc/", ""))
        with subprocess.Popen(command, cwd=tmp_path, env=given) as service:
            try:
                assert systemd.recv(64) == b"READY=1"
                wait_until(lambda: "key='sensor', value='ok'" in str(peer.messages("/diagnostics")))
            finally:
                service.terminate()
    assert service.returncode == 0
