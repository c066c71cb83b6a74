"""Faults that people report in what the data mean."""

import math
import re

import numpy as np
import pytest

from firmware_bridge import MODELS, Faults, decoder
from firmware_bridge.emulators.hokuyo import base64, scan_reply
from firmware_bridge.emulators.lidar import SENDERS, make_sensor
from firmware_bridge.lidar.models import FORMATS
from firmware_bridge.lidar.station import Station
from rtclock.testing.lidar import oval, sensor_for, stream, table
from tests.firmware_bridge.lidar.support import assert_sees_oval
from tests.firmware_bridge.waiting import side_by_side

POST_RAD, POST_M = math.atan2(0.5, 1.0), math.hypot(1.0, 0.5)


def room_with_post(angles_rad):
    return np.where(np.abs(angles_rad - POST_RAD) < 0.06, POST_M, 2.0)


def post_position(seen):
    on_post = seen.ranges_m < 1.5
    position = np.mean(seen.ranges_m[on_post] * np.exp(1j * seen.angles_rad[on_post]))
    return position.real, position.imag


def test_every_model_puts_a_post_ahead_and_to_the_left(emulate, connect):
    def check(model):
        emulate(model, room=room_with_post)
        lidar = connect(model)
        scan, points = lidar.read(10), lidar.points()
        assert post_position(scan) == pytest.approx((1.0, 0.5), abs=0.02)
        assert post_position(points) == pytest.approx((1.0, 0.5), abs=0.02)
        assert (np.diff(points.times_s) > 0).all()
        assert points.times_s[-1] + lidar.clock_offset_s == pytest.approx(scan.time_s, abs=1.0)

    side_by_side(check, [name for name, model in MODELS.items() if not model.lds2d])


@pytest.mark.parametrize(
    ("mounting", "expected"),
    [
        ({"yaw_rad": math.pi / 2}, (-0.5, 1.0)),
        ({"upside_down": True}, (1.0, -0.5)),
        ({"yaw_rad": math.pi / 2, "upside_down": True}, (0.5, 1.0)),
    ],
)
def test_mounting_is_a_setting(emulate, connect, mounting, expected):
    emulate("ld06", room=room_with_post)
    assert post_position(connect("ld06", **mounting).read(10)) == pytest.approx(expected, abs=0.02)


def test_scans_keep_their_size_as_the_speed_wanders(emulate, connect):
    def check(model):
        emulate(model, {"spin_up_s": 0.4, "speed_wander": 0.05})
        lidar = connect(model, beams=720)
        for _ in range(5):
            scan = lidar.read(10)
            np.testing.assert_allclose(np.degrees(scan.angles_rad), np.arange(720) / 2)
            assert_sees_oval(scan, least_share=0.99)
        assert len(set(np.diff(np.flatnonzero(lidar.points().begins_turn)))) > 1

    side_by_side(check, ["ld06", "rplidar-a2", "ydlidar-x2"])


@pytest.mark.parametrize("name", ["ld06", "lds01", "rplidar-standard", "ydlidar"])
def test_the_first_partial_turn_is_withheld(name):
    station = Station(decoder(name), 360)
    station.receive(stream(name)[200:], 1)
    assert station.counters.scans >= 2
    assert np.isfinite(station.feed.read(0, 99)[2]).all()


def test_a_lost_start_flag_never_joins_two_turns():
    data = bytearray(stream("rplidar-standard", 1.0))
    starts = np.flatnonzero(decoder("rplidar-standard").feed(data).begins_turn)
    data[7 + 5 * starts[2]] ^= 3
    station = Station(decoder("rplidar-standard"), 360)
    station.receive(bytes(data), 1)
    assert (station.counters.scans, station.counters.dropped_scans) == (len(starts) - 3, 1)


@pytest.mark.parametrize(
    ("model", "nothing", "too_near"), [("hokuyo", [0, 6], []), ("hokuyo-utm30lx", [1], [2])]
)
def test_hokuyo_error_codes_stay_distinct_and_are_no_obstacles(model, nothing, too_near):
    sensor, decoding = make_sensor(model, room=oval), decoder("hokuyo")
    sensor.receive(b"PP\n")
    decoding.feed(sensor.advance(0))
    points = decoding.feed(scan_reply(b"GD0100012001", 0, base64([*range(20), 70_000], 3)))
    expected = np.full(21, np.nan)
    expected[[*nothing, 20]], expected[too_near] = np.inf, -np.inf
    np.testing.assert_array_equal(points.ranges_m, expected)


@pytest.mark.parametrize("name", FORMATS)
def test_no_return_is_infinite(name):
    points = decoder(name).feed(sensor_for(name, faults=Faults(blind=True)).capture(0.3))
    assert set(points.ranges_m) == {math.inf}


@pytest.mark.parametrize("name", FORMATS)
def test_times_rise_evenly_however_the_bytes_come(name):
    data, decoding = stream(name, 0.25), decoder(name)
    bytewise_s = np.concatenate([decoding.feed(bytes([byte])).times_s for byte in data])
    points = decoder(name).feed(data)
    np.testing.assert_array_equal(points.times_s, bytewise_s)
    steps_s = np.diff(points.times_s)[~points.begins_turn[1:]]
    assert steps_s.max() < 1.05 * steps_s.min()


def test_bursts_do_not_show_in_the_times_of_scans(emulate, connect):
    sensor, station = sensor_for("ld06"), Station(decoder("ld06"), 360)
    for now_ms in range(16, 2000, 16):
        station.receive(sensor.advance(now_ms / 1000), now_ms * 1_000_000)
    assert np.diff(station.feed.read(0, 99)[1]) / 1e9 == pytest.approx(0.1, abs=0.003)
    emulate("ld06", {"burst_s": 0.016})  # Its port also refuses the low-latency setting.
    assert_sees_oval(connect("ld06").read(10))


def test_every_rplidar_stream_shows_the_same_room(emulate, connect):
    def check(mode):
        def spiral(angles_rad):
            return 0.4 + angles_rad

        emulate(SENDERS[f"rplidar-{mode}"][0], room=spiral)
        lidar = connect("rplidar", mode=mode)
        lidar.read(10)
        points = lidar.points()
        clear = np.isfinite(points.ranges_m) & (np.abs(points.angles_rad - math.pi) < 3.1)
        assert lidar._station.decoder.name == f"rplidar-{mode}"
        assert clear.mean() > 0.9
        assert np.degrees(np.abs(points.ranges_m - spiral(points.angles_rad))[clear]).max() < 1

    side_by_side(check, ["standard", "express", "ultra", "dense", "ultra-dense"])


@pytest.mark.parametrize(("name", "wrap_ms"), [("ld06", 30_000), ("hokuyo", 2**24)])
def test_a_wrap_of_the_clock_is_smooth_and_a_reset_is_a_restart(name, wrap_ms):
    sensor = sensor_for(name, faults=Faults(clock_offset_ms=wrap_ms - 500))
    decoding = decoder(name)
    before = decoding.feed(sensor.capture(1.0))
    turns_s = before.times_s[before.begins_turn]
    assert np.diff(turns_s) == pytest.approx(0.1, abs=0.002)
    assert decoding.counters.clock_restarts == 0
    sensor.faults.clock_offset_ms = wrap_ms - 990
    times_s = np.append(before.times_s, decoding.feed(sensor.capture(1.0)).times_s)
    assert 0 < np.diff(times_s).min() < np.diff(times_s).max() < 0.05
    assert decoding.counters.clock_restarts == 1


def test_a_gap_of_whole_turns_never_joins_two():
    data, station = stream("ld06"), Station(decoder("ld06"), 360)
    gap_at, two_turns = 47 * 90, 47 * 75
    station.receive(data[:gap_at] + data[gap_at + two_turns :], 1)
    assert station.counters.dropped_scans == 1


@pytest.mark.parametrize("name", FORMATS)
def test_any_kind_of_buffer_is_decoded_alike(name):
    data = stream(name)
    strided = memoryview(np.frombuffer(data, np.uint8).repeat(2))[::2]
    for buffer in bytearray(data), memoryview(data), strided:
        np.testing.assert_array_equal(
            table(decoder(name).feed(buffer)), table(decoder(name).feed(data))
        )
        assert len(decoder(name).feed(buffer[:0])) == 0


def test_the_emulated_hokuyo_tells_all_that_a_real_one_does():
    sensor = make_sensor("hokuyo", room=oval)
    sensor.receive(b"VV\nII\n")
    keys = b" ".join(re.findall(rb"^(\w{4}):", sensor.advance(0), re.MULTILINE))
    assert keys == b"VEND PROD FIRM PROT SERI MODL LASR SCSP MESM SBPS TIME STAT"
