"""Finds an rclpy, and keeps all that it sends on this machine."""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]
NO_ROS = "no rclpy: source ROS 2's setup.bash, or run .ci/ros"
_WHEELS = Path(os.environ.get("RTCLOCK_ROS", Path(sys.prefix, "jazzy")))
_NEW_NETWORK = 0x40000000
_SECOND_TRACER = "libtracetools[-_]*"  # In Python 3.10's wheel. To load it too aborts the process.


def has_ros():
    return bool(find_spec("rclpy")) or (_WHEELS / "installed").exists()


def _load(libraries):
    """LD_LIBRARY_PATH is read only when a process starts. Each needs some others loaded first."""
    while libraries:
        left = []
        for library in libraries:
            try:
                ctypes.CDLL(str(library))
            except OSError:
                left.append(library)
        assert len(left) < len(libraries), f"cannot load {left}"
        libraries = left


@cache
def _find_ros():
    """Makes ROS importable here, and returns what other processes need for the same."""
    paths, folders = [], []
    if not find_spec("rclpy"):
        (site,) = _WHEELS.glob("lib/python*/site-packages")
        paths, folders = [site], [*site.glob("ros_*.libs"), _WHEELS / "lib"]
        libraries = sorted(library for folder in folders for library in folder.glob("*.so*"))
        _load([library for library in libraries if not library.match(_SECOND_TRACER)])
        sys.path.append(str(site))
    if not find_spec("tf2_msgs"):
        paths.append(Path(__file__).parent / "stand_ins")
        sys.path.append(str(paths[-1]))
    added = {"PYTHONPATH": [ROOT, *paths], "LD_LIBRARY_PATH": folders}
    return {
        name: os.pathsep.join(filter(None, [os.environ.get(name), *map(str, more)]))
        for name, more in added.items()
    }


@contextmanager
def _only_loopback():
    """As `unshare -n`, where it is allowed: for this thread, and for all that it starts."""
    if sys.platform != "linux" or not shutil.which("ip"):
        yield
        return
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open() as usual:
        moved = libc.unshare(_NEW_NETWORK) == 0
        try:
            if moved:
                subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert not moved or libc.setns(usual.fileno(), _NEW_NETWORK) == 0


@contextmanager
def private_ros():
    local = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}
    local |= {"ROS_DOMAIN_ID": str(40 + os.getpid() % 60), "ROS_DISCOVERY_SERVER": ""}
    if os.environ.get("ROS_DISTRO") == "humble":
        local["ROS_LOCALHOST_ONLY"] = "1"
    with (
        tempfile.TemporaryDirectory() as logs,
        mock.patch.dict(os.environ, _find_ros() | local, ROS_LOG_DIR=logs),
        _only_loopback(),
    ):
        yield
