"""Sensors that share no code with ours and answer little, read with the default time-outs.

Those take their time, so the cases of a test run side by side.
"""

import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from firmware_bridge import Lidar, decoder
from rtclock import DeviceError
from tests.firmware_bridge.lidar import bare_sensors as bare
from tests.firmware_bridge.waiting import side_by_side, wait_until


@pytest.fixture
def reading(tmp_path):
    @contextmanager
    def start(name, model, kind, settings, mode=None):
        with (
            closing(kind(tmp_path / name, **settings)) as sensor,
            Lidar(model, sensor.path, mode=mode) as lidar,
        ):
            yield sensor, lidar

    return start


def assert_sees_post(scan):
    on_post = scan.ranges_m < 1.5
    position = np.mean(scan.ranges_m[on_post] * np.exp(1j * scan.angles_rad[on_post]))
    assert position == pytest.approx(1 + 0.5j, abs=0.02)


def test_each_gives_the_post_ahead_and_to_the_left(reading):
    def check(name):
        with reading(name, *cases[name]) as (_, lidar):
            scans = iter(lidar)
            first, second = next(scans), next(scans)
            assert_sees_post(first)
            assert (second.sequence, second.time_s) > (first.sequence, first.time_s)
            wait_until(lambda: lidar.latest())

    rplidar, hokuyo = ("rplidar", bare.Rplidar), ("hokuyo", bare.Hokuyo)
    cases = {
        "A1": (*rplidar, {}),
        "A2": (*rplidar, {"model": 0x28}),
        "S2": (*rplidar, {"model": 0x71}),
        "left streaming": (*rplidar, {"streaming": True}),
        "boot text": (*rplidar, {"health": 2, "banner": b"RP LIDAR System.\r\n" * 9}),
        "slow motor": (*rplidar, {"spin_up_s": 2.5}),
        "tells of express but ignores it": (*rplidar, {"extra": [0x59]}),
        "has express but does not tell": (*rplidar, {"extra": [0x82]}, "express"),
        "LD06": ("ld06", bare.Ld06, {}),
        "LD19 with a stuck clock": ("ld19", bare.Ld06, {"packet_ms": 0}),
        "LD06 that repeats one turn": ("ld06", bare.Ld06, {"turn_ms": -100}),
        "LD06 with one stamp a turn": ("ld06", bare.Ld06, {"packet_ms": 0, "turn_ms": 100}),
        "STL-27L": ("stl27l", bare.Ld06, {}),
        "X2": ("ydlidar-x2", bare.Ydlidar, {}),
        "X4 that only streams": ("ydlidar-x4", bare.Ydlidar, {}),
        "LDS-01": ("lds01", bare.Lds01, {}),
        "URG": (*hokuyo, {}),
        "URG in SCIP 1.1": (*hokuyo, {"in_scip1": True, "otherwise": b"E"}),
        "URG in SCIP 1.1, taken for clock mode": (
            *hokuyo,
            {"in_scip1": True, "otherwise": b"0Ee"},
        ),
        "URG that ignores QT": (*hokuyo, {"knows": (b"PP", b"MD")}),
    }
    side_by_side(check, cases)


def test_captured_hokuyo_replies_give_scans(reading, data):
    capture = (data / "serial" / "hokuyo-urg04lx.scip").read_bytes()

    def body(request):
        return capture.partition(request + b"\n00P\n")[2].partition(b"\n\n")[0] + b"\n"

    replies = {"parameters": body(b"PP"), "scan": body(b"GD0044072501"), "otherwise": b"0Ee"}
    with reading("URG", "hokuyo", bare.Hokuyo, replies) as (_, lidar):
        assert lidar.read(10).ranges_m[241] == pytest.approx(0.391, abs=0.002)


def test_a_hokuyo_that_refuses_to_scan_gives_its_status(reading):
    refuses = {"knows": (b"QT", b"PP"), "otherwise": b"04T"}
    with (
        pytest.raises(DeviceError, match="status 04"),
        reading("URG", "hokuyo", bare.Hokuyo, refuses),
    ):
        pass


def test_staleness_follows_the_real_speed_not_the_assumed_sample_rate(reading, monkeypatch):
    def state_after(lidar, turns, turn_s):
        now_ns = lidar._station.block["turn_ns"] + int(turns * turn_s * 1e9)
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic_ns", lambda: now_ns)
            return lidar.state

    with (
        reading("slow", "ydlidar-x2", bare.Ydlidar, {"turn_s": 0.4}) as (_, slow),
        reading("fast", "rplidar", bare.Rplidar, {"points": 720}) as (_, fast),
    ):
        wait_until(lambda: state_after(slow, 1.5, 0.4) == "scanning", 20)
        wait_until(lambda: state_after(fast, 3, 0.1) == "stale", 20)


def test_scans_resume_on_a_new_port_behind_the_same_name(reading):
    def check(model):
        with reading(model, model, kinds[model], {}) as (sensor, lidar):
            lidar.read(10)
            sensor.close()
            wait_until(lambda: lidar.state == "disconnected")
            lidar.latest()
            with closing(kinds[model](sensor.path)):
                assert_sees_post(lidar.read(10))
                assert lidar.counters.reconnects >= 1

    kinds = {"rplidar": bare.Rplidar, "ld06": bare.Ld06, "lds01": bare.Lds01, "hokuyo": bare.Hokuyo}
    side_by_side(check, kinds)


def test_replies_that_never_end_cost_no_more_than_other_bytes():
    def cost_s(data):
        decoding, before_s = decoder("hokuyo"), time.thread_time()
        assert len(decoding.feed(data)) == 0
        return time.thread_time() - before_s

    cost_s(b"")
    assert cost_s(b"VV\n00P\n" * 150_000) < 20 * cost_s(bytes(7 * 150_000))
