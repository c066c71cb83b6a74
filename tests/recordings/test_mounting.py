"""What ROS's messages mean beyond their ranges: /tf_static, and NaN."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from rosbags import rosbag2

from rtclock import InputError, read_recording
from rtclock.feed import ScanFeed
from rtclock.recordings.collector import ScanCollector
from rtclock.recordings.npz import save_recording
from rtclock.scans import Recording, Spin, full_circle
from tests.recordings.writers import (
    EPOCH_S,
    LASER_SCAN,
    ROS2,
    exported,
    laser_scans,
    write_mcap,
    write_ros1,
)

TF = "tf2_msgs/msg/TFMessage"
BACKWARDS, FLIPPED, UPRIGHT = (0, 0, 1, 0), (1, 0, 0, 0), (0, 0, 0, 1)


def room():
    """With a post 30 degrees to the sensor's left."""
    ranges_m = np.full((5, 360), 3.0)
    ranges_m[:, 30] = 1.0
    return Recording(np.arange(5) / 10, ranges_m, full_circle(360))


def post_deg(recording):
    return round(math.degrees(recording.angles_rad[recording.ranges_m[0].argmin()])) % 360


def write_bag(path, turns, topic="/scan", base="base_link", storage="SQLITE3"):
    """`turns` has the sensor's rotation on each topic."""

    def new(name, *fields):
        return ROS2.types[f"geometry_msgs/msg/{name}"](*fields)

    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage]) as bag:
        scans = bag.add_connection(topic, LASER_SCAN, typestore=ROS2)
        for time_ns, scan in laser_scans(room()):
            bag.write(scans, time_ns, ROS2.serialize_cdr(scan, LASER_SCAN))
        for name, turn in turns.items():
            move = new("Transform", new("Vector3", 0.1, -0.2, 0.3), new("Quaternion", *turn))
            step = new("TransformStamped", replace(scan.header, frame_id=base), "laser", move)
            data = ROS2.serialize_cdr(ROS2.types[TF]([step]), TF)
            bag.write(bag.add_connection(name, TF, typestore=ROS2), time_ns, data)
    return path


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
@pytest.mark.parametrize(("turn", "expected_deg"), [(BACKWARDS, 210), (FLIPPED, 330)])
def test_a_bags_mounting_counts_unless_the_user_gives_one(tmp_path, storage, turn, expected_deg):
    bag = write_bag(tmp_path / "bag", {"/tf_static": turn}, storage=storage)
    found, stated = read_recording(bag), read_recording(bag, yaw_rad=0)
    assert (post_deg(found), found.offset_m) == (expected_deg, (0.1, -0.2))
    assert (post_deg(stated), stated.offset_m) == (30, (0, 0))
    assert post_deg(read_recording(bag, upside_down=True)) == 330


def test_a_robot_in_a_namespace_has_its_own_mounting(tmp_path):
    turns = {"/tf_static": UPRIGHT, "/a/tf_static": BACKWARDS, "/b/tf_static": FLIPPED}
    assert post_deg(read_recording(write_bag(tmp_path / "bag", turns, "/a/front/scan"))) == 210


def test_an_unusual_base_must_be_named(tmp_path):
    bag = write_bag(tmp_path / "bag", {"/tf_static": BACKWARDS}, base="chassis")
    with pytest.warns(UserWarning, match="frames are chassis, laser.*--base-frame"):
        assert post_deg(read_recording(bag)) == 30
    assert post_deg(read_recording(bag, base_frame="chassis")) == 210


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_a_listener_gets_other_messages_and_the_scans_own_stamps(tmp_path, storage):
    heard, bag = [], write_bag(tmp_path / "bag", {"/tf": BACKWARDS}, storage=storage)
    listener = SimpleNamespace(types=[TF], add=lambda topic, *_: heard.append(topic))
    assert post_deg(read_recording(bag, listener=listener)) == 30
    assert (heard, listener.frame) == (["/tf"], "laser")
    assert listener.stamps_s - EPOCH_S == pytest.approx(room().times_s, abs=1e-6)


def test_a_live_sensors_place_and_spin_are_saved(tmp_path):
    feed, path = ScanFeed(full_circle(360), spin=Spin(0.5, True)), tmp_path / "a.npz"
    collector, feed.offset_m[:] = ScanCollector(feed), (0.1, -0.2)
    feed.write(0, room().ranges_m[0])
    collector.collect()
    save_recording(path, collector.recording())
    for found in read_recording(path), read_recording(path, beams=90)[:1]:
        assert (found.offset_m, found.spin) == ((0.1, -0.2), (0.5, True))
    assert read_recording(path, yaw_rad=1, upside_down=True).spin == (0.5, False)
    np.savez(path, times_s=[0], ranges_m=[[1]], angles_rad=[0], offset_m=[math.nan, 0])
    with pytest.raises(InputError, match="offset_m must be two finite"):
        read_recording(path)


def write_csv(path, recording):
    path.write_text(exported("bagpy", recording))


@pytest.mark.parametrize("write", [write_ros1, write_mcap, write_csv])
def test_a_drivers_nan_is_no_return(tmp_path, write):
    corridor = room()
    corridor.ranges_m[:, 100:160] = np.nan
    write(tmp_path / "scans", corridor)
    assert np.isposinf(read_recording(tmp_path / "scans").ranges_m[:, 100:160]).all()


def test_beside_inf_a_wide_run_of_nan_is_a_mask(tmp_path):
    masked = room()
    masked.ranges_m[:, 100:160] = masked.ranges_m[:, 200:205] = np.nan
    masked.ranges_m[0, 300] = np.inf
    write_csv(tmp_path / "scans", masked)
    found = read_recording(tmp_path / "scans").ranges_m
    assert np.isnan(found[:, 100:160]).all()
    assert np.isposinf(found[:, 200:205]).all()
