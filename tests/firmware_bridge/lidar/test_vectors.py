"""Packets whose meaning is known: the makers' examples, real units' bytes and worked ones."""

import numpy as np
import pytest

from firmware_bridge import decoder, read_capture
from firmware_bridge.emulators.hokuyo import checked
from firmware_bridge.lidar.protocols import rplidar
from rtclock.testing.lidar import assert_points
from tests.firmware_bridge.lidar.support import unhex

pytestmark = pytest.mark.bounds


def feed(name, text):
    return decoder(name).feed(unhex(text))


@pytest.mark.parametrize(
    ("command", "payload", "expected"),
    [
        (rplidar.STOP, "", "A5 25"),
        (rplidar.EXPRESS_SCAN, "00 00 00 00 00", "A5 82 05 00 00 00 00 00 22"),
        (rplidar.EXPRESS_SCAN, "03 00 00 00 00", "A5 82 05 03 00 00 00 00 21"),
        (rplidar.SET_PWM, "94 02", "A5 F0 02 94 02 C1"),
        (rplidar.SET_PWM, "00 00", "A5 F0 02 00 00 57"),
        (rplidar.SET_RPM, "58 02", "A5 A8 02 58 02 55"),
        (rplidar.SET_RPM, "00 00", "A5 A8 02 00 00 0F"),
        (rplidar.GET_BOARD, "00 00 00 00", "A5 FF 04 00 00 00 00 5E"),
        (rplidar.GET_SETTING, "70 00 00 00", "A5 84 04 70 00 00 00 55"),
        (rplidar.GET_SETTING, "7C 00 00 00", "A5 84 04 7C 00 00 00 59"),
        (rplidar.GET_SETTING, "71 00 00 00 03 00", "A5 84 06 71 00 00 00 03 00 55"),
    ],
)
def test_rplidar_requests(command, payload, expected):
    assert rplidar.request(command, unhex(payload)) == unhex(expected)


def test_rplidar_descriptors():
    streams = b"".join(stream.descriptor for stream in rplidar.STREAMS.values())
    assert streams == unhex(
        "A55A0500004081 A55A5400004082 A55A8400004084 A55A5400004085 A55AAA00004086"
    )
    replies = rplidar.INFO_REPLY, rplidar.HEALTH_REPLY, rplidar.SAMPLE_RATE_REPLY
    assert b"".join(replies) == unhex("A55A1400000004 A55A0300000006 A55A0400000015")


@pytest.mark.parametrize("descriptor", ["", "A5 5A 05 00 00 40 81"])
def test_rplidar_standard(descriptor):
    points = feed("rplidar-standard", descriptor + "028F630000 3E5B680000 3D4100A10F BE012D1027")
    assert_points(points, [(199.109375, 0), (208.703125, 0), (0.5, 1000.25), (90, 2500)])
    assert points.intensities.tolist() == [0, 15, 15, 47]
    assert points.begins_turn.tolist() == [False, False, True, False]


def test_rplidar_express():
    points = feed(
        "rplidar-express",
        "AF 59 80 D7 A3 0F 00 00 06 (E9 03 23 4E E5)x15 A3 58 80 03 (E9 03 23 4E E5)x16",
    )
    expected = [(343.25, 1000), (350.75, 0), (348.875, 250), (344.5, 5000), (5.5, 5000)]
    assert len(points) == 32
    assert_points(points, expected, [0, 1, 2, 3, 31])


def test_rplidar_dense():
    points = feed(
        "rplidar-dense", "A5 5B C0 D8 E8 03 00 00 02 01 30 75 (D0 07)x36 A1 54 40 01 (D0 07)x40"
    )
    expected = [(355, 1000), (355.25, 0), (355.5, 258), (355.75, 30000), (0, 2000), (4.75, 2000)]
    assert_points(points, expected, [0, 1, 2, 3, 20, 39])
    assert np.flatnonzero(points.begins_turn).tolist() == [20]


def test_rplidar_ultra():
    points = feed(
        "rplidar-ultra",
        "A1 5A 80 D7 F4 52 40 FF EE F5 1F 80 00 E0 BF 02 (71 07 40 00)x29 "
        "A6 58 80 06 (90 01 00 00)x32",
    )
    degrees = 343.328125, 343.703125, 343.1875, 343.5625, 344, 344.375, 344.75, 344.84375, 345.21875
    mm = 1000, 1010, 2988, 3000, 0, 0, 0, 4984, 5080
    assert_points(points, [*zip(degrees, mm, strict=True), (21.03125, 401)], [*range(9), 95])


def test_ld06_makers_example():
    points = feed(
        "ld06",
        "542C6808AB7E E000E4 DC00E2 D900E5 D500E3 D300E4 D000E9 CD00E4 CA00E2 C700E9 C500E5 C200E5 "
        "C000E5 BE823A1A50",
    )
    mm = 224, 220, 217, 213, 211, 208, 205, 202, 199, 197, 194, 192
    assert_points(points, [*zip(np.linspace(324.27, 334.70, 12), mm, strict=True)])
    assert points.intensities.tolist()[:6] == [228, 226, 229, 227, 228, 233]


def test_ld06_across_zero():
    points = feed(
        "ld06",
        "542C100E108B E803C8 E903C8 EA03C8 000000 EC03C8 ED03C8 EE03C8 EF03C8 F003C8 F103C8 F203C8 "
        "F303C8 E0012F751F",
    )
    assert_points(points, [(356 + 0.8 * i, 0 if i == 3 else 1000 + i) for i in range(12)])
    assert np.flatnonzero(points.begins_turn).tolist() == [5]


def test_ydlidar():
    points = feed(
        "ydlidar",
        "AA55010153AE53AEAB540000 AA55010103420342AB540000 AA558D014100410027540000 "
        "AA55000441B3C1006FFFA00F0000E56F007D",
    )
    assert_points(points, [(348.640625, 0), (132.015625, 0), (0.5, 0)], slice(3))
    expected = [(351.7378, 1000), (359.5, 0), (352.6805, 7161.25), (353.6626, 8000)]
    assert_points(points, expected, slice(3, None), tolerance_deg=5e-5)
    assert points.begins_turn.tolist() == [True] * 3 + [False] * 4


@pytest.mark.parametrize(
    ("name", "degrees", "intensity"),
    [("ydlidar-g2", 348.640625 - 7.8195, 287), ("ydlidar-tmini-plus", 348.640625, 31)],
)
def test_ydlidar_makers_example_of_an_intensity(name, degrees, intensity):
    points = feed(name, "AA55 0101 53AE 53AE 513B 1FE56F")
    assert_points(points, [(degrees, 7161)], tolerance_deg=5e-5)
    assert points.intensities.tolist() == [intensity]


def test_a_tmini_plus_sh_sends_a_word_of_intensity_and_then_whole_millimetres():
    points = feed("ydlidar-tmini-plus-sh", "AA55 0002 0105 8105 B048 2C01 E903 0500 5A1D")
    assert_points(points, [(10, 1001), (11, 7514)])
    assert points.intensities.tolist() == [300, 5]


def test_rplidar_ultra_dense():
    """Each scale's first step, and the qualities 0x12, 0x34, 0x54 and 0x78."""
    points = feed(
        "rplidar-ultra-dense",
        "A4 56 000000000000 0080 0420 0540 31 0640 0780 75 (0000000000)x30 "
        "A2 50 000000000000 0002 (0000000000)x32",
    )
    assert_points(points, [(0, 2), (0.125, 2049), (0.25, 8191), (0.375, 24572), (0.5, 0)], slice(5))
    assert points.intensities.tolist()[:4] == [0x12, 0x34, 0x54, 0x78]


def test_lds01():
    points = feed(
        "lds01",
        "FAA1C30B B0228B000000 2C3089000000 42278A000000 3C218C000000 C60E98000000 3F16A4000000 "
        "1313",
    )
    assert_points(points, [*enumerate([139, 137, 138, 140, 152, 164], 6)])
    assert points.intensities.tolist() == [8880, 12332, 10050, 8508, 3782, 5695]


def test_hokuyo_whole_reply():
    points = decoder("hokuyo").feed(b"GD0384038701\n00P\n3d900\n0CB1Dh00000D6\n\n")
    assert_points(points, [(-i * 360 / 1024, mm) for i, mm in enumerate([1234, 5432, 0, 20])])


def test_hokuyo_values_straddle_lines():
    """A real unit's first two lines, with an echo and a last digit that end the reply there."""
    points = decoder("hokuyo").feed(
        b"GD0044008601\n00P\nJUGnD\n"
        b"06806806706105m05m05h05c05c05c05`05]05Z05W05W05U05S05O05S05P05P0_\n"
        b"5P05P05K05G05G05F05D05D05D05A05A05>05>05?05?05?05?05?05?05<05>05k\n"
        + checked(b"8")
        + b"\n"
    )
    mm = dict(enumerate([392, 392, 391, 385, 381, 381, 376, 371])) | {21: 352}
    assert_points(points, [((340 - i) * 360 / 1024, value) for i, value in mm.items()], [*mm])


def test_hokuyo_intensities_two_digits_clusters_and_tags():
    pairs = checked(b"00]0LA00`0Kd00a0L0")
    points = decoder("hokuyo").feed(b"ME1078108001100\n99b\nBI9YM\n" + pairs + b"\n")
    assert_points(points, [(-134.5, 45), (-134.75, 48), (-135, 49)])
    assert points.intensities.tolist() == [1809, 1780, 1792]
    points = decoder("hokuyo").feed(b"GS0383038603;tag\n00P\n3d900\n" + checked(b"CBCC") + b"\n")
    assert_points(points, [(0, 1234), (-2 * 360 / 1024, 1235)])


@pytest.mark.parametrize(
    ("name", "file", "packets", "points", "stray_bytes"),
    [
        ("ld06", "ld06.bin", 8441, 8441 * 12, 179),
        ("ld19", "ld19-putty.log", 1700, 1700 * 12, 5576),
        ("ydlidar", "ydlidar-x4.bin", 21, 398, 11),
        ("ydlidar-x4", "ydlidar-x4-turns.bin", 455, 16721, 82),
        ("rplidar-standard", "rplidar-standard.bin", 10435, 10434, 21),
        ("hokuyo", "hokuyo-urg04lx.scip", 10, 682, 0),
        ("hokuyo", "hokuyo-utm30lx.scip", 11, 1081, 0),
    ],
)
def test_real_captures(data, name, file, packets, points, stray_bytes):
    decoding = decoder(name)
    assert len(decoding.feed((data / "serial" / file).read_bytes())) == points
    assert decoding.counters.packets == packets
    assert decoding.counters.skipped_bytes + decoding.block["end"] == stray_bytes


def test_a_real_capture_as_scans(data):
    recording = read_capture("ld06", data / "serial" / "ld06.bin")
    assert 220 <= len(recording) <= 225
    assert np.median(np.diff(recording.times_s)) == pytest.approx(0.1, abs=0.001)
    assert np.isnan(recording.ranges_m).mean() < 0.01


def test_a_real_units_angles_out_of_order_all_get_through(data):
    rows = [line.split() for line in (data / "text" / "record-measurements.tsv").open()][1:]
    nodes = [
        (int(quality) << 2 | 2 - (first == "True"), round(float(deg) * 64) << 1 | 1, float(mm) * 4)
        for first, quality, deg, mm in rows
    ]
    decoding = decoder("rplidar-standard")
    points = decoding.feed(np.array(nodes, "u1,<u2,<u2").tobytes())
    assert len(points) >= 0.999 * len(nodes)
    assert points.begins_turn.sum() == sum(row[0] == "True" for row in rows)
