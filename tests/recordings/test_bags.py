from dataclasses import replace

import numpy as np
import pytest
import zstandard
from mcap.reader import make_reader
from mcap.writer import CompressionType

from rtclock import InputError, Recording, read_recording
from rtclock.recordings.mcap import read_messages
from rtclock.scans import TOO_CLOSE_M
from tests.recordings.checks import assert_same
from tests.recordings.writers import laser_scans, write_mcap, write_messages, write_ros1, write_ros2

pytestmark = pytest.mark.filterwarnings("error")

MCAP_LAYOUTS = [{"use_chunking": False}, *({"compression": kind} for kind in CompressionType)]


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(share * len(data))])


@pytest.mark.parametrize("changes", [{}, {"frame": ""}, {"frame": "base_scan"}, {"stamp": 0}])
def test_ros1(tmp_path, spinning, changes):
    write_ros1(tmp_path / "a.bag", spinning, **changes)
    assert_same(read_recording(tmp_path / "a.bag"), spinning)


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
@pytest.mark.parametrize("packing", ["", "FILE", "MESSAGE"])
def test_ros2_folders(tmp_path, spinning, storage, packing):
    write_ros2(tmp_path / "bag", spinning, storage, packing)
    assert_same(read_recording(tmp_path / "bag"), spinning)
    assert_same(read_recording(tmp_path / "bag" / "metadata.yaml"), spinning)


@pytest.mark.parametrize("storage", ["SQLITE3", "MCAP"])
def test_ros2_without_its_metadata(tmp_path, spinning, storage):
    write_ros2(tmp_path / "bag", spinning, storage)
    (tmp_path / "bag" / "metadata.yaml").unlink()
    assert_same(read_recording(tmp_path / "bag"), spinning)
    assert_same(read_recording(next((tmp_path / "bag").iterdir())), spinning)


def test_a_split_bag_is_read_in_order(tmp_path, spinning):
    for part in range(15):
        write_mcap(tmp_path / f"bag_{part}.mcap", spinning[2 * part : 2 * part + 2])
    assert_same(read_recording(tmp_path), spinning)


def test_several_topics_need_a_choice(tmp_path, spinning):
    write_ros1(tmp_path / "a.bag", spinning, ("/front", "/rear"))
    for topic in (None, "/scan"):
        with pytest.raises(InputError, match=r"--topic.*/front, /rear"):
            read_recording(tmp_path / "a.bag", topic=topic)
    assert_same(read_recording(tmp_path / "a.bag", topic="rear"), spinning)


def test_a_file_without_scans_lists_its_topics(tmp_path, spinning):
    write_mcap(tmp_path / "a.mcap", spinning, use_chunking=False)
    (tmp_path / "a.mcap").write_bytes(
        (tmp_path / "a.mcap").read_bytes().replace(b"LaserScan", b"OtherScan")
    )
    with pytest.raises(InputError, match="/note, /scan"):
        read_recording(tmp_path / "a.mcap")


@pytest.mark.parametrize("share", [0.001, 0.5, 0.9])
def test_damaged_bags_are_refused_with_a_remedy(tmp_path, spinning, share):
    write_ros1(tmp_path / "a.bag", spinning)
    write_ros2(tmp_path / "b", spinning)
    for path in (tmp_path / "a.bag", next((tmp_path / "b").glob("*.db3"))):
        cut(path, share)
        with pytest.raises(InputError, match=f"{path.name} is a damaged.*reindex"):
            read_recording(path)


@pytest.mark.parametrize("layout", [*MCAP_LAYOUTS, {"little_endian": False}, {"chunk_size": 9000}])
def test_mcap_agrees_with_its_own_library(tmp_path, spinning, layout):
    path = tmp_path / "a.mcap"
    write_mcap(path, spinning, **layout)
    assert_same(read_recording(path), spinning)
    with path.open("rb") as file:
        records = make_reader(file).iter_messages(log_time_order=False)
        expected = [
            (c.topic, c.message_encoding, s.name if s else "", m.log_time, m.data)
            for s, c, m in records
        ]
    assert list(read_messages(path)) == expected


@pytest.mark.parametrize("layout", MCAP_LAYOUTS)
@pytest.mark.parametrize("tail", [b"", bytes(100_000)], ids=["killed", "power cut"])
def test_cut_off_mcap_gives_whole_scans_even_from_its_only_chunk(tmp_path, spinning, layout, tail):
    path = tmp_path / "a.mcap"
    long = Recording(np.arange(300) / 10, np.tile(spinning.ranges_m, (10, 1)), spinning.angles_rad)
    long.ranges_m[:] += np.random.default_rng(0).random(long.ranges_m.shape, np.float32)
    write_mcap(path, long, **layout)
    cut(path, 0.6)
    path.write_bytes(path.read_bytes() + tail)
    with pytest.warns(UserWarning, match="cut off.*Kept"):
        found = read_recording(path)
    assert len(found) > 120
    assert_same(found, long[: len(found)])


@pytest.mark.parametrize("layout", MCAP_LAYOUTS)
def test_mcap_cut_anywhere_never_gives_a_wrong_scan(tmp_path, spinning, layout):
    path = tmp_path / "a.mcap"
    small = Recording(spinning.times_s[:4], spinning.ranges_m[:4, :3], spinning.angles_rad[:3])
    write_mcap(path, small, chunk_size=300, **layout)
    data, whole, damage = path.read_bytes(), list(read_messages(path)), []
    sizes = range(8, len(data) - 8, 7)
    for size in sizes:
        path.write_bytes(data[:size])
        found = list(read_messages(path, on_damage=damage.append))
        assert found == whole[: len(found)]
    assert len(damage) == len(sizes)


def test_a_damaged_chunk_is_skipped(tmp_path, spinning):
    path = tmp_path / "a.mcap"
    write_mcap(path, spinning, chunk_size=1, compression=CompressionType.NONE)
    scan = np.nan_to_num(spinning.ranges_m[-1], posinf=0).tobytes()
    path.write_bytes(path.read_bytes().replace(scan, scan[::-1]))
    with pytest.warns(UserWarning, match="damaged: dropped 1 of"):
        assert_same(read_recording(path), spinning[:-1])


def test_scans_that_run_clockwise_or_vary_in_length(tmp_path, spinning):
    times_s, ranges_m, angles_rad = spinning.times_s, spinning.ranges_m, spinning.angles_rad
    backwards = Recording(times_s, ranges_m[:, ::-1], angles_rad[::-1])
    finer = Recording(times_s, ranges_m.repeat(3, 1), np.radians(np.arange(-1, 1079) / 3 - 360))
    write_mcap(tmp_path / "a.mcap", backwards[:20], finer[20:])
    assert_same(read_recording(tmp_path / "a.mcap"), spinning)


@pytest.fixture
def read(tmp_path):
    def read(messages, **settings):
        if not (tmp_path / "bag").exists():
            write_messages(tmp_path / "bag", messages)
        return read_recording(tmp_path / "bag", **settings)

    return read


def test_two_sensors_on_a_topic_are_chosen_by_name(read, spinning, sick):
    messages = [*laser_scans(spinning, frame="top"), *laser_scans(sick, frame="front")]
    for topic in None, "/scan", "/scan:rear":
        with pytest.raises(InputError, match=r"--topic.*/scan:front, /scan:top"):
            read(messages, topic=topic)
    assert_same(read(messages, topic="/scan:front"), sick)
    assert_same(read(messages, topic="top"), spinning)


@pytest.mark.parametrize("beams", [30, 180])
def test_sectors_are_joined_into_turns(read, spinning, beams):
    sectors = [
        (ns + at, replace(scan, angle_min=np.radians(at), ranges=scan.ranges[at : at + beams]))
        for ns, scan in laser_scans(spinning)
        for at in range(0, 360, beams)
    ]
    with pytest.warns(UserWarning, match="dropped 2 partial turns"):
        found = read(sectors[1:-1])
    assert_same(
        found, Recording(spinning.times_s[:-2], spinning.ranges_m[1:-1], spinning.angles_rad)
    )


@pytest.mark.parametrize(
    "stamp",
    [
        lambda scan, s, ns: (s, ns) if scan else (0, 0),
        lambda scan, s, ns: (s, ns) if scan else (-1, 0),
        lambda scan, s, ns: (s, ns) if scan != 9 else (-1, 0),
        lambda scan, s, ns: (s, ns) if scan > 2 else (0, 0),
        lambda scan, s, ns: (s if scan > 12 else s % 1000 + 40, ns),
    ],
)
def test_a_clock_that_jumps_is_closed_up_and_reported(read, spinning, stamp):
    messages = list(laser_scans(spinning))
    for scan, time in enumerate(message.header.stamp for _, message in messages):
        time.sec, time.nanosec = stamp(scan, time.sec, time.nanosec)
    with pytest.warns(UserWarning, match="clock that jumps"):
        np.testing.assert_allclose(read(messages).times_s, spinning.times_s, atol=1e-5)


def test_a_range_min_that_rules_out_much_is_reported_and_can_be_overridden(read, spinning):
    messages = [(ns, replace(scan, range_min=5.0)) for ns, scan in laser_scans(spinning)]
    with pytest.warns(UserWarning, match=r"range_min of 5 m.*\d\d%.*--min-range-m"):
        assert read(messages).ranges_m.min() >= 5
    assert_same(read(messages, min_range_m=0), spinning)


def test_what_is_too_close_stays_an_obstacle_for_a_law(read, spinning):
    messages = list(laser_scans(spinning))
    messages[0][1].ranges[:4] = -np.inf, 0.04, 0.007, 0
    assert read(messages).ranges_m[0, :4].tolist() == [np.inf] * 4
    near = read(messages, keep_too_close=True).ranges_m[0, :4]
    np.testing.assert_allclose(near, [TOO_CLOSE_M, TOO_CLOSE_M, np.inf, np.inf])


def test_a_compressed_split_bag_is_read_as_its_metadata_says(tmp_path, spinning):
    packed = [tmp_path / f"bag_{part}.mcap.zstd" for part in range(2)]
    for path, scans in zip(packed, (spinning[:15], spinning[15:]), strict=True):
        write_mcap(path, scans)
        path.write_bytes(zstandard.compress(path.read_bytes()))
    write_mcap(tmp_path / "bag_0.mcap", spinning[:15])
    assert_same(read_recording(tmp_path), spinning)
    cut(tmp_path / "bag_0.mcap", 0.5)
    write_mcap(tmp_path / "other.mcap", spinning)
    (tmp_path / "metadata.yaml").write_text(
        "rosbag2_bagfile_information:\n  compression_mode: FILE\n"
        f"  relative_file_paths: [{packed[0].name}, {packed[1].name}]"
    )
    assert_same(read_recording(tmp_path), spinning)
    with pytest.raises(InputError, match="name the bag's folder"):
        read_recording(packed[1])
    packed[1].unlink()
    with pytest.warns(UserWarning, match=r"lacks 1 part.*bag_1\.mcap"):
        assert_same(read_recording(tmp_path), spinning[:15])
