import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import CompressionType

from rtclock import InputError, Recording, read_recording
from rtclock.recordings.mcap import read_messages
from tests.recordings.checks import assert_same
from tests.recordings.writers import write_mcap, write_ros1, write_ros2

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
            (c.topic, c.message_encoding, m.sequence, m.log_time, m.data) for _, c, m in records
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
