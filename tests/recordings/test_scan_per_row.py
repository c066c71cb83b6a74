"""CARMEN logs, CSV exports of ROS topics, and bare tables of ranges."""

import bz2
import csv
import gzip
import io
import lzma
import math
import re

import numpy as np
import pytest

from rtclock import InputError, Recording, read_recording
from tests.recordings.checks import assert_same
from tests.recordings.writers import EXPORTS, FAILING, carmen_text, exported, rostopic_text

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        path = tmp_path / "scans"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_recording(path, **settings)

    return read


def robot_laser(first_deg, ranges, time_s, name="ROBOTLASER1", max_m=81.9):
    motion = "0 " * 11 if name.startswith("ROBOT") else ""
    head = f"{name} 0 {np.radians(first_deg)} 3.14 {np.radians(1)} {max_m} 0.01 0 {len(ranges)}"
    return f"{head} {' '.join(map(str, ranges))} 2 7 7 {motion}{time_s} host 0.5\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_carmen_plain_or_compressed(read, sick, pack):
    assert_same(read(pack(carmen_text(sick).encode())), sick)


def test_a_long_log_that_starts_without_scans_and_spans_blocks(read, sick):
    long = Recording(np.arange(1200) / 10, np.tile(sick.ranges_m, (40, 1)), sick.angles_rad)
    text, shares = "ODOM 0 0 0 0 0 0 1 host 1\n" * 30_000 + carmen_text(long), []
    assert_same(read(text, progress=shares.append), long)
    assert shares == sorted(shares)
    assert shares[0] < shares[-1] == 1


@pytest.mark.parametrize("write", [carmen_text, rostopic_text])
@pytest.mark.parametrize("lost_bytes", [30, 60, 700])
def test_a_cut_off_file_gives_its_whole_scans(read, sick, write, lost_bytes):
    with pytest.warns(UserWarning, match="dropped 1 "):
        assert_same(read(write(sick)[:-lost_bytes]), sick[:-1])


def test_a_cut_off_archive_gives_its_whole_scans(read, sick):
    packed = gzip.compress(carmen_text(sick).encode())
    with pytest.warns(UserWarning, match="cut off"):
        found = read(packed[: len(packed) // 2])
    assert len(found) > 10
    assert_same(found, sick[: len(found)])


@pytest.mark.parametrize("damage", [" 1.x ", " "])
def test_a_damaged_line_is_dropped_not_shifted(read, sick, damage):
    lines = carmen_text(sick).splitlines()
    lines[-1] = re.sub(r" \d\.\d{3} ", damage, lines[-1], count=1)
    with pytest.warns(UserWarning, match="dropped 1 FLASER line"):
        assert_same(read("\n".join(lines)), sick[:-1])


def test_a_log_without_stamps_asks_for_the_rate(read, sick):
    text = re.sub(r" \S+ nohost \S+", "", carmen_text(sick))
    with pytest.raises(InputError, match="--scan-hz"):
        read(text)
    assert_same(read(text, scan_hz=10), sick)


def test_varying_scans_fall_into_fixed_bins(read):
    text = robot_laser(-2, [1, 2, 3, 4], 5) + robot_laser(-2, [5, 81.91, 0, 8], 6)
    found = read(text + robot_laser(-0.9, [9, 10], 7))
    np.testing.assert_allclose(np.degrees(found.angles_rad), [-2, -1, 0, 1], atol=1e-9)
    expected = [[1, 2, 3, 4], [5, np.inf, np.inf, 8], [np.nan, 9, 10, np.nan]]
    np.testing.assert_array_equal(found.ranges_m, expected)


def test_the_front_laser_is_read_once_and_others_by_name(read):
    scans = [robot_laser(0, [1, 2], t) + robot_laser(0, [3, 4], t, "RAWLASER2") for t in (1, 2)]
    text = "".join(scans) + "FLASER 2 1 2 0 0 0 0 0 0 2 host 2\n"
    assert read(text).ranges_m.tolist() == [[1, 2]] * 2
    assert read(text, topic="rawlaser2").ranges_m.tolist() == [[3, 4]] * 2
    with pytest.raises(InputError, match="FLASER, RAWLASER2, ROBOTLASER1"):
        read(text, topic="RLASER")


@pytest.mark.parametrize(("code", "settings"), [(51.06, {}), (8.183, {"max_range_m": 8.1})])
def test_other_codes_for_no_return(read, sick, code, settings):
    near = Recording(
        sick.times_s, np.where(sick.ranges_m > 8.1, np.inf, sick.ranges_m), sick.angles_rad
    )
    assert_same(read(carmen_text(near).replace("81.830", str(code)), **settings), near)


def test_mounting_turns_and_mirrors(read, sick):
    found = read(carmen_text(sick), yaw_rad=1, upside_down=True)
    assert_same(found, Recording(sick.times_s, sick.ranges_m[:, ::-1], sick.angles_rad + 1))


@pytest.mark.parametrize(
    "respell",
    [
        str,
        str.upper,
        lambda text: "\ufeffExport of 2024\n\n" + text.replace("\n", ",,\r\n"),
        lambda text: re.sub(r"(?<=\d)\.", ",", text.replace(",", ";")),
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
        lambda text: re.sub(r"(?m)^(\d+,\d+),\d+", r"\1,0", text),  # The driver set no stamps.
    ],
)
def test_rostopic_as_people_save_it(read, spinning, respell):
    assert_same(read(respell(rostopic_text(spinning))), spinning)


def test_rostopic_rows_may_differ_from_their_header(read, spinning):
    fewer = Recording(spinning.times_s, spinning.ranges_m[:, :300], spinning.angles_rad[:300])
    found = read(rostopic_text(fewer[:1]) + rostopic_text(spinning[1:]).partition("\n")[2])
    np.testing.assert_array_equal(found.ranges_m[1:], spinning.ranges_m[1:])
    np.testing.assert_array_equal(found.ranges_m[0], [*fewer.ranges_m[0], *[np.nan] * 60])


@pytest.mark.parametrize("name", ["rosbag-to-csv.csv", "ros2-topic-echo.csv"])
def test_small_exports(name):
    found = read_recording(FAILING / name)
    np.testing.assert_allclose(found.times_s, np.arange(5) / 10, atol=1e-6)
    np.testing.assert_allclose(np.degrees(found.angles_rad), np.arange(0, 360, 4), atol=1e-3)
    np.testing.assert_allclose(found.ranges_m[:2, :2], [[2.3, 2.431], [2.34, 2.47]], 1e-6)


@pytest.mark.parametrize("tool", EXPORTS)
def test_each_tools_export_whole_cut_off_or_of_two_sensors(read, spinning, tool):
    text = exported(tool, spinning)
    assert_same(read(text), spinning)
    assert_same(read(text.rstrip()), spinning)
    last_line = text.rindex("\n", 0, -1)
    for kept in 30, 300, 3000:
        with pytest.warns(UserWarning, match="dropped 1 row"):
            assert_same(read(text[: last_line + kept]), spinning[:-1])
    mixed = exported(tool, spinning, ("front", "rear"))
    with pytest.raises(InputError, match=r"--topic.*front, rear"):
        read(mixed)
    assert_same(read(mixed, topic="rear"), spinning)


@pytest.mark.parametrize("tool", ["rostopic", "bagpy", "bag2csv", "rosbag_to_csv", "array.array"])
def test_columns_in_any_order_are_read_by_their_names(read, spinning, tool):
    text = rostopic_text(spinning) if tool == "rostopic" else exported(tool, spinning)
    rows = list(csv.reader(text.splitlines()))
    if "intensities" in rows[0]:
        rows[1:] = [[*row[:-1], str([47.0] * 360)] for row in rows[1:]]
    places = np.arange(len(rows[0]))
    for order in places[::-1], np.argsort(rows[0]), np.random.default_rng(0).permutation(places):
        shuffled = io.StringIO()
        csv.writer(shuffled).writerows([row[place] for place in order] for row in rows)
        assert_same(read(shuffled.getvalue()), spinning)


def test_a_missing_column_of_ranges_shifts_no_beam(read, spinning):
    with pytest.raises(InputError, match="lacks or repeats"):
        read(rostopic_text(spinning).replace("field.ranges7,", "other,"))


def test_an_export_that_ros2_shortened_says_how_to_get_it_whole(read):
    row = f"17,0,laser,0.0,6.28,0.0175,0.0,0.1,0.1,12.0,{'1.5,' * 128}...,{'47.0,' * 128}...\n"
    with pytest.raises(InputError, match="--full-length"):
        read(row * 3)


def test_a_scan_per_row_names_the_options_that_read_it():
    path = FAILING / "scan-per-row.txt"
    for columns in None, "-,-,time,angle,distance", "time,ranges:93":
        with pytest.raises(InputError, match=r"scan per row.*--fov-deg.*-,-,time,ranges"):
            read_recording(path, columns=columns, field_of_view_rad=columns and 1.0)
    found = read_recording(path, columns="-,-,time,ranges", field_of_view_rad=math.tau, units="mm")
    assert (found.ranges_m.shape, found.ranges_m[0, 0]) == ((30, 90), np.float32(2.301))
    np.testing.assert_allclose(np.diff(found.times_s), 0.18)


def test_a_scan_per_row_among_other_cells_and_rows(read, sick):
    rows = [
        f"L 1 2 {' '.join(f'{cm:.1f}' for cm in scan)} {time_s * 1e6:.0f} 9\nO 1 2 3"
        for time_s, scan in zip(
            sick.times_s, np.nan_to_num(sick.ranges_m * 100, posinf=0.7), strict=True
        )
    ]
    layout = {"columns": "-:3,ranges:181,time", "field_of_view_rad": math.pi, "units": "cm"}
    with pytest.warns(UserWarning, match="another length.*30 rows"):
        assert_same(read("\n".join(rows), **layout), sick)


@pytest.mark.parametrize("stamp", ["0", "-1"])
def test_a_wild_stamp_in_a_log_is_closed_up(read, sick, stamp):
    with pytest.warns(UserWarning, match="clock that jumps.*after scan 10: closed up 2 jumps"):
        assert_same(read(carmen_text(sick).replace("1700000001.000000", stamp)), sick)


def _read_rows(path, header, row, columns, **settings):
    """Six scans of 30 beams, 0.2 s apart."""
    names, ranges = ",".join(f"r{beam}" for beam in range(30)), ",".join(["2.25"] * 30)
    rows = [row.format(time=f"{0.2 * scan:.1f}", ranges=ranges) for scan in range(6)]
    path.write_text("\n".join([header.format(ranges=names), *rows]).replace("0.4,", "n/a,"))
    return read_recording(path, columns=columns, field_of_view_rad=2 * np.pi, **settings)


def test_a_row_without_its_time_costs_only_itself(tmp_path):
    with pytest.warns(UserWarning, match="without a time: dropped 1 row"):
        found = _read_rows(tmp_path / "a.csv", "time,{ranges}", "{time},{ranges}", "time,ranges")
    np.testing.assert_allclose(found.times_s, [0, 0.2, 0.6, 0.8, 1.0])
    assert len(_read_rows(tmp_path / "a.csv", "", "{time},{ranges}", "time,ranges", scan_hz=5)) == 6


def test_rows_that_are_slow_in_unix_time_are_not_read_silently(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("".join(f"{1_700_000_000 + 60 * scan}{',2.25' * 30}\n" for scan in range(6)))
    with pytest.warns(UserWarning, match="they are 60 s apart"):
        read_recording(path, columns="time,ranges", field_of_view_rad=2 * np.pi)


@pytest.mark.parametrize(
    ("header", "row", "problem"),
    [
        ("{ranges},time", "{ranges},{time}", "its times in column 31"),
        ("time,{ranges},note", "{time},{ranges},fine", "no numbers in column 32"),
    ],
)
def test_times_and_words_are_not_taken_for_a_beam(tmp_path, header, row, problem):
    with pytest.raises(InputError, match=f"{problem}.*--columns"):
        _read_rows(tmp_path / "a.csv", header, row, "time,ranges")
